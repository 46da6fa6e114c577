"""HELM's `scenario_state.json`, with the scores in the `per_instance_stats.json` beside it."""

import re
from collections.abc import Iterator
from pathlib import Path

from qakit.errors import QakitError
from qakit.loading.logs.log import Log, Question, Reader, Rollout
from qakit.loading.logs.opening import mentions
from qakit.loading.logs.values import as_number, error_text
from qakit.messages import Json, read_messages, with_thinking
from qakit.options import LETTERS
from qakit.tables.json_records import read_json
from qakit.tables.typed_values import as_text, as_texts

# The metrics that say whether an answer is right. The logs do not name a scenario's main one, so all must agree.
_METRICS = re.compile(r"(quasi_|final_number_)?exact_match|f1_score|math_equiv\w*|chain_of_thought_correctness")
_MOST_TOKENS_OF_A_LABEL = 5  # HELM asks for so few to get a bare label, so that limit cuts no answer off

Key = tuple[str | None, int, str | None]


def _is_state(path: Path) -> bool:
    return mentions(path, "adapter_spec", "request_states")


def _read(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout]:
    document = read_json(path, encoding)[0][1]
    method = document["adapter_spec"].get("method") or ""
    if method.startswith(("multiple_choice_separate", "language_modeling")):
        raise QakitError(f"{path.name} holds likelihoods ({method}), and no replies. Pass another scenario's file.")
    log.model = document["adapter_spec"].get("model")
    spec = path.with_name("run_spec.json")
    if spec.is_file():  # its name is such as mmlu:subject=anatomy,model=org_small
        log.task = re.sub(r"[:,]model(_deployment)?=[^,]*", "", read_json(spec)[0][1]["name"])
    scores = _scores(path.with_name("per_instance_stats.json"))
    log.headline = list(dict.fromkeys(name for each in scores.values() for name in each))
    for state in document["request_states"]:
        instance = state["instance"]
        yield from _rollouts(state, scores.get(_key(instance.get("id"), state, instance), {}), log.task)


def _key(instance_id: str | None, trial: Json, instance: Json) -> Key:
    return instance_id, trial.get("train_trial_index", 0), as_text(instance.get("perturbation"))


def _scores(path: Path) -> dict[Key, dict[str, float | None]]:
    scores: dict[Key, dict[str, float | None]] = {}
    for entry in read_json(path)[0][1] if path.is_file() else ():
        stats = {stat["name"]["name"]: as_number(stat.get("mean")) for stat in entry["stats"]}
        found = scores.setdefault(_key(entry["instance_id"], entry, entry), {})
        found |= {name: value for name, value in stats.items() if _METRICS.fullmatch(name)}
    return scores


def _rollouts(state: Json, scores: dict[str, float | None], task: str) -> Iterator[Rollout]:
    """Yield a rollout for each completion. HELM's scores are of its best, so several have none."""
    question = _question(state, task)
    result = state.get("result") or {}
    completions = result.get("completions") or []
    if not completions or result.get("success") is False:
        yield Rollout(question, [], error=error_text(result.get("error")) or "The request failed.")
        return
    letters = dict(zip(_options(state), LETTERS, strict=False))
    is_limited = state["request"].get("max_tokens", 0) > _MOST_TOKENS_OF_A_LABEL
    for completion in completions:
        is_cut_off = is_limited and (completion.get("finish_reason") or {}).get("reason") == "length"
        yield Rollout(
            question,
            with_thinking(completion["text"], (completion.get("thinking") or {}).get("text") or ""),
            scores=scores if len(completions) == 1 else {},
            weights={},
            answer=letters.get(completion["text"].strip()),
            stop="max_tokens" if is_cut_off else None,
        )


def _options(state: Json) -> dict[str, str]:
    """Return the options by their letters or numbers, in the order of those, whatever the file's."""
    return dict(sorted((state.get("output_mapping") or {}).items(), key=lambda pair: (len(pair[0]), pair[0])))


def _question(state: Json, task: str) -> Question:
    instance, request = state["instance"], state["request"]
    right = [each["output"]["text"] for each in instance.get("references") or () if "correct" in each["tags"]]
    options = list(_options(state).values())
    if options:
        right = [letter for letter, text in zip(LETTERS, options, strict=False) if text in right]
    info = {"question": instance["input"]["text"], "split": instance.get("split"), "domain": task}
    if instance.get("perturbation"):
        info["perturbation"] = instance["perturbation"].get("name")
    messages = read_messages(request.get("messages") or request["prompt"])
    return Question(messages, as_texts(right), info, instance.get("id"), options=options or None)


STATES = Reader("HELM", _is_state, _read, beside=["*.json"], has_file_per_task=True, has_rubric=False)
