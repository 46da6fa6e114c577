"""lm-evaluation-harness: `samples_<task>_<time>.jsonl`, which has a line for each document and filter."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from qakit.errors import QakitError
from qakit.loading.logs.log import DOMAIN_KEYS, Log, Question, Reader, Rollout
from qakit.loading.logs.opening import mentions, records_with
from qakit.loading.logs.values import as_number, conversation, question_in
from qakit.messages import Json
from qakit.options import LETTERS
from qakit.tables import files
from qakit.tables.json_records import read_json
from qakit.tables.literals import unpacked
from qakit.tables.typed_values import as_text, as_texts

_KEYS = ("doc_id", "doc", "target", "arguments", "resps", "filtered_resps")
_FILE_NAME = re.compile(
    r"""
    samples_ (?P<task> .+ )                                    # samples_gsm8k
    _ (?P<time> \d{4}-\d\d-\d\d T \d\d-\d\d-\d\d (\.\d+)? )    # _2026-05-01T10-00-00.000000
    """,
    re.VERBOSE,
)
_LIKELIEST_WINS = "acc"  # the metric by which the answer is the option with the highest log-likelihood


def _is_samples(path: Path) -> bool:
    return mentions(path, "doc_id", "filtered_resps")


def _read(path: Path, encoding: str | None, log: Log) -> list[Rollout] | None:
    lines = records_with(path, encoding, *_KEYS)
    if lines is None:
        return None
    named = _FILE_NAME.search(path.name)
    log.task = named["task"] if named else files.stem_of(path).removeprefix("samples_")
    log.time = named["time"][:11] + named["time"][11:].replace("-", ":") if named else None
    documents: dict[Any, list[Json]] = {}
    for line in lines:
        documents.setdefault(line["doc_id"], []).append(line)
    firsts = [each[0] for each in documents.values()]
    if len(_requests(lines[0])[0]) < 2:
        raise NoAnswers(f"{path.name} measures perplexity, so it holds no answers. Pass another task's samples.")

    is_generated = isinstance(_requests(lines[0])[0][1], dict)  # settings such as `until`, and not a continuation
    rollouts = _generations(firsts) if is_generated else _choices(firsts)
    filters = dict.fromkeys(str(line.get("filter")) for line in lines)
    has_several_filters = len(filters) > 1
    for rollout, filtered in zip(rollouts, documents.values(), strict=True):
        rollout.scores = _scores(filtered, has_several_filters)
        _describe(rollout.question, filtered[0], log.task)
    headline = _headline(rollouts)
    for rollout in rollouts:
        rollout.reward = rollout.scores.get(headline) if headline else None
        rollout.weights = {headline: 1.0} if headline else {}
    log.headline = [headline] if headline else []
    if headline and has_several_filters:  # a strict filter can miss nearly every answer, so none decides alone
        metric = min((headline.removesuffix(name) for name in filters), key=len)
        log.headline = [metric + name for name in filters]
    if named and (results := path.with_name(f"results_{named['time']}.json")).is_file():
        log.model = as_text(read_json(results)[0][1].get("model_name"))
    if not is_generated:
        return rollouts
    return [sample for rollout, line in zip(rollouts, firsts, strict=True) for sample in _repeats(rollout, line)]


def _repeats(rollout: Rollout, line: Json) -> list[Rollout]:
    """With `repeats`, a document's scores are of all its replies together, and no verdict on any one."""
    replies = line["resps"][0]
    if not isinstance(replies, list) or len(replies) < 2:
        return [rollout]
    together = {f"source_{name}": score for name, score in rollout.scores.items()}
    return [replace(rollout, replies=as_text(each) or "", scores={}, reward=None, extras=together) for each in replies]


class NoAnswers(QakitError):
    """The task is not one of questions and answers."""


def _requests(line: Json) -> list[list[Any]]:
    """Return each request's arguments: a prompt, then settings or a continuation. Early versions store lists."""
    arguments = line["arguments"]
    if isinstance(arguments, dict):
        return [_in_order(request, "arg") for request in _in_order(arguments, "gen_args")]
    return list(arguments)


def _in_order(numbered: Json, prefix: str) -> list[Any]:
    """Go by the number in each key, since a program that sorts keys puts `gen_args_10` before `gen_args_2`."""
    return [numbered[f"{prefix}_{number}"] for number in range(len(numbered))]


def _scores(lines: list[Json], by_filter: bool) -> dict[str, float | None]:
    scores: dict[str, float | None] = {}
    for line in lines:
        for metric in line.get("metrics") or [key for key in line if key not in _KEYS]:
            value = as_number(line.get(metric))  # a metric over the whole corpus, such as BLEU, logs texts
            if value is not None:
                scores[f"{metric}_{line.get('filter')}" if by_filter else metric] = value
    return scores


def _headline(rollouts: list[Rollout]) -> str | None:
    """Return the first metric that is always 0 or 1, or else the first."""
    names = list(dict.fromkeys(name for rollout in rollouts for name in rollout.scores))
    binary = [name for name in names if all(each.scores.get(name) in (0, 1, None) for each in rollouts)]
    return next(iter(binary or names), None)


def _describe(question: Question, line: Json, task: str) -> None:
    document = line["doc"]
    question.source_id = f"{task}/{line['doc_id']}"
    question.info = {
        "question": question_in(document),
        "domain": next((document[key] for key in DOMAIN_KEYS if document.get(key)), task),
        "columns": question.info,
    }


def _generations(lines: list[Json]) -> list[Rollout]:
    rollouts = [_generation(line) for line in lines]
    if len(lines) > 2 and all(rollout.question.references == ["0"] for rollout in rollouts):
        for rollout in rollouts:  # a task that needs no target, such as IFEval, logs 0 for it
            rollout.question.references = []
    return rollouts


def _generation(line: Json) -> Rollout:
    references = _targets(line["target"])
    options = _options_in(line["doc"])
    is_lettered = options and references and references[0].strip("()") in list(LETTERS[: len(options)])
    question = Question(
        conversation(_requests(line)[0][0]),
        references,
        info={"source_answer": as_text(_first(line["filtered_resps"]))},
        options=options if is_lettered else None,
    )
    return Rollout(question, as_text(_first(line["resps"])) or "")


def _first(value: Any) -> Any:
    while isinstance(value, list):
        value = value[0] if value else None
    return value


def _targets(target: Any) -> list[str]:
    """Several accepted answers are logged as Python prints a list of texts."""
    return as_texts(unpacked(target) if str(target).startswith(("['", '["')) else target)


def _options_in(document: Json) -> list[str] | None:
    options = document.get("options") or document.get("choices")
    if isinstance(options, dict):
        options = options.get("text")
    return [as_text(option) or "" for option in options] if isinstance(options, list) else None


def _choices(lines: list[Json]) -> list[Rollout]:
    """Read a task that is scored by log-likelihood. It has no replies, and the likeliest option is the answer."""
    # With options such as "1", "2" and "3", the target "2" may be an index or a text. The tool's verdicts tell which.
    readings = [[_choice(line, prefer_index) for line in lines] for prefer_index in (True, False)]

    def agreement(rollouts: list[Rollout]) -> int:
        pairs = zip(rollouts, lines, strict=True)
        return sum(
            (rollout.answer in rollout.question.references) == as_number(line.get(_LIKELIEST_WINS))
            for rollout, line in pairs
        )

    by_index, by_text = readings
    if agreement(by_index) == agreement(by_text):  # where they do not tell, the reference is not known
        for one, other in zip(by_index, by_text, strict=True):
            if one.question.references != other.question.references:
                one.question.references = []
    return max(readings, key=agreement)


def _choice(line: Json, prefer_index: bool) -> Rollout:
    requests = _requests(line)
    if len(requests) == 1:
        return _completion(line)
    if requests[0][0]:  # mutual information asks for each option again, with no context
        requests = [request for request in requests if request[0]]
    likelihoods = [float(_first(response)) for response in line["filtered_resps"][: len(requests)]]
    likeliest = likelihoods.index(max(likelihoods))
    options = [continuation.strip() for _, continuation in requests]
    prompt = requests[0][0]
    if len(set(options)) == 1 and prompt != requests[1][0]:  # as in Winogrande: the beginnings differ, not the ending
        options = [f"{context}{ending}".rpartition("\n\n")[2] for context, ending in requests]
        prompt = question_in(line["doc"]) or "\n".join(options)
        right = _right_by_verdict(line, likeliest, len(options))
    else:
        right = _marked_right(line["doc"], options) or _right_options(line["target"], options, prefer_index)
    if len(right) == len(requests) and _LIKELIEST_WINS not in line:  # no choice: each is an accepted answer
        return _completion(line)
    marks = list(LETTERS) if len(options) <= len(LETTERS) else options
    if [option.strip("()") for option in options] == marks[: len(options)] and marks is not options:
        options = _options_in(line["doc"]) or []  # only the letters were scored
    question = Question(conversation(prompt), [marks[place] for place in right], {"log_likelihoods": likelihoods})
    question.options = options if len(options) == len(requests) <= len(LETTERS) else None
    return Rollout(question, [], answer=marks[likeliest])


def _marked_right(document: Json, options: list[str]) -> list[int]:
    """TruthfulQA's mc2 has several right options, of which its target names only the first."""
    marked = document.get("mc2_targets") or {}
    if as_texts(marked.get("choices")) != options:
        return []
    return [place for place, label in enumerate(marked["labels"]) if label]


def _right_options(target: Any, options: list[str], prefer_index: bool) -> list[int]:
    """Return the places of the options that a target names, by index or by text."""
    text = (as_text(target) or "").strip()
    by_text = [options.index(text)] if text in options else []
    by_index = [int(item) for item in as_texts(unpacked(text)) if item.isdecimal() and int(item) < len(options)]
    return (by_index or by_text) if prefer_index else (by_text or by_index)


def _right_by_verdict(line: Json, likeliest: int, count: int) -> list[int]:
    if as_number(line.get(_LIKELIEST_WINS)) == 1:
        return [likeliest]
    return [1 - likeliest] if count == 2 and as_number(line.get(_LIKELIEST_WINS)) == 0 else []


def _completion(line: Json) -> Rollout:
    """As in LAMBADA and WebQuestions: the log says whether greedy decoding gives a target, not what else it gives."""
    requests = _requests(line)
    targets = [continuation for _, continuation in requests]
    likelihoods, are_greedy = zip(*line["filtered_resps"], strict=True)
    given = [target for target, is_greedy in zip(targets, are_greedy, strict=True) if str(is_greedy) == "True"]
    info = {"log_likelihoods": list(map(float, likelihoods))}
    return Rollout(Question(conversation(requests[0][0]), as_texts(targets), info), [], answer=next(iter(given), None))


SAMPLES = Reader("lm-eval", _is_samples, _read, beside=["*results_*.json"], has_file_per_task=True)
