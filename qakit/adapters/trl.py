"""A rubric as a reward function for TRL's trainers, and tasks as their dataset. Neither imports TRL."""

import json
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from qakit.adapters.scorer import Score, Scorer
from qakit.adapters.settings import read_judge
from qakit.agent.ending import outcome
from qakit.conversations import EARLIER, opening, split_prompts
from qakit.engine.calls import Json
from qakit.envs import Environment, environment
from qakit.errors import QakitError
from qakit.messages import read_messages, to_chat, turns_as_text
from qakit.pipeline.reward_breakdown import Component
from qakit.schema import RUN, TASK, drop_from, require

__all__ = ["prompt_dataset", "reward_function"]

# For an environment whose system message asks for a tool call: TRL's model has no tools unless it is given some.
_WITHOUT_TOOLS = "Work out the answer to the user's question. End with only the final answer inside \\boxed{}."
# What `load_runs` needs to grade a task again. TRL logs the prompt itself.
_LOGGED = (*(name for name in TASK if name != "prompt"), "options", "answer_type")


def prompt_dataset(tasks: pl.DataFrame, *, system: str | None = None, chat: bool = True) -> Any:
    """Return tasks as a `datasets.Dataset` whose `prompt` is a list of messages, or with `chat=False` plain text.

    Reads the columns added by `load_tasks`, and keeps them for the reward function. `system` defaults to the
    environment's system message; where that asks for a tool call, to one that asks for a boxed answer.

    >>> prompt_dataset(qa.load_tasks("pubmedqa", split="clean_train"))
    """
    import datasets

    require(tasks, TASK, "prompt_dataset")
    tasks = split_prompts(drop_from(tasks, "run_agent"))
    envs = [environment(name) for name in tasks["env"].unique()]
    if (
        (blank := tasks["reference"].null_count())
        and "criteria" not in tasks.columns
        and all(env.labels for env in envs)
    ):
        raise QakitError(f"{blank} tasks have no reference, so they cannot be rewarded. Use drop_nulls('reference').")
    usual = {env.name: _WITHOUT_TOOLS if env.answer_format.tool else env.system for env in envs}
    systems = usual if system is None else dict.fromkeys(usual, system)
    asked = tasks.select("env", "prompt", f"^{EARLIER}$").iter_rows(named=True)
    prompts = [(to_chat if chat else _as_plain_text)(opening(systems[task["env"]], task)) for task in asked]
    dataset = datasets.Dataset(tasks.drop("prompt").to_arrow(compat_level=pl.CompatLevel.oldest()))
    return dataset.add_column("prompt", prompts).select_columns(tasks.columns)


def _as_plain_text(messages: list[Json]) -> str:
    """Write a prompt for a model without a chat template. Only a conversation needs its speakers named."""
    if any(each["role"] == "assistant" for each in messages):
        return f"{turns_as_text(read_messages(messages))}\n\n[assistant]\n"
    return "".join(f"{each['content']}\n\n" for each in messages)


def reward_function(
    name: str | Environment,
    rubric: str | None = None,
    *,
    components: Mapping[str, Component] | None = None,
    weights: Mapping[str, float] | None = None,
    judge: Any = None,
    strict: bool = True,
    cache: bool = True,
    concurrency: int = 32,
) -> Callable[..., list[float | None]]:
    """Return an environment's rubric as a function from `completions` and dataset columns to a list of rewards.

    `name` is an `Environment` or its name. Completions are text or lists of messages. It reads the columns of
    `prompt_dataset`; of your own dataset it needs `reference` (or `answer`). `rubric`, `components` and `weights` are
    as in `reward_breakdown`. `judge` is any grader, a model's name, "offline", or a dict of settings. A completion that
    no grader decides is paid as a wrong one, and their share is logged as `<name>/undecided`. One whose grader fails
    raises `QakitError`; with `strict=False` its reward is None. With TRL's
    `log_completions=True`, the task, verdict and components are logged with each completion, for `load_runs`.

    >>> GRPOTrainer(model, reward_funcs=reward_function("pubmedqa"), train_dataset=prompt_dataset(tasks))
    """
    env = environment(name)
    scorer = Scorer(env, read_judge(judge), rubric, components, weights, cache=cache, concurrency=concurrency)
    return _Reward(scorer, strict)


class _Reward:
    """A class, so that it pickles for trainers that score in another process."""

    def __init__(self, scorer: Scorer, strict: bool) -> None:
        self._scorer = scorer
        self._strict = strict
        self.__name__ = scorer.env.name  # TRL logs the reward under this

    def __call__(self, completions: Sequence[Any], **given: Any) -> list[float | None]:
        if not completions:
            return []
        env = self._scorer.env
        rows = _dataset_rows(env, given, len(completions))
        episodes = [_episode(env, row, completion) for row, completion in zip(rows, completions, strict=True)]
        scores = self._scorer.score(episodes)
        failures = [score.failure for score in scores if score.failure]
        if failures and self._strict:
            raise QakitError(
                f"{len(failures)} of {len(scores)} completions have no reward. Pass strict=False to give them None "
                f"instead. The first: {failures[0]}"
            )
        if callable(log_metric := given.get("log_metric")):
            self._log_components(scores, log_metric)
        if callable(log_extra := given.get("log_extra")):
            self._log_rows(episodes, scores, log_extra)
        return [score.reward for score in scores]

    def _log_rows(self, episodes: list[Json], scores: list[Score], log_extra: Callable[[str, list[Any]], Any]) -> None:
        """Add columns to TRL's table of completions. `loading.logs.trl` reads them back."""
        log_extra("task_id", [episode.get("task_id") for episode in episodes])
        log_extra("reference", [episode["reference"] for episode in episodes])
        for name in self._scorer.weights:
            log_extra(f"{self.__name__}/{name}", [score.components[name] for score in scores])
        # Other reward functions may log `task_id` and `reference` too, so the record does not rely on those columns.
        records = [self._record(episode, score) for episode, score in zip(episodes, scores, strict=True)]
        log_extra(f"{self.__name__}/qakit", records)

    def _record(self, episode: Json, score: Score) -> str:
        task = {name: episode[name] for name in _LOGGED if episode.get(name) is not None}
        task["env"] = self._scorer.env.name
        record = {"task": task, "verdict": score.verdict, "weights": self._scorer.weights}
        return json.dumps(record, ensure_ascii=False, default=str)

    def _log_components(self, scores: list[Score], log_metric: Callable[[str, float], Any]) -> None:
        for name in self._scorer.weights:
            values = [value for score in scores if (value := score.components[name]) is not None]
            # Every process must log the same names, so a mean of nothing is logged too.
            log_metric(f"{self.__name__}/{name}", statistics.fmean(values) if values else math.nan)
        if self._scorer.may_be_undecided:
            log_metric(f"{self.__name__}/undecided", statistics.fmean(score.undecided for score in scores))


def _dataset_rows(env: Environment, given: Json, count: int) -> list[Json]:
    """Turn TRL's keyword arguments, a list for each column, into a row for each completion."""
    columns = {name: values for name, values in given.items() if isinstance(values, list | tuple)}
    columns.pop("environments", None)  # TRL's live objects
    if "reference" not in columns and "answer" in columns:  # in a dataset, `answer` can only be the reference
        columns["reference"] = columns["answer"]
    if "reference" not in columns and ("criteria" in columns or not env.may_read_reference):
        columns["reference"] = [None] * count
    if "reference" not in columns:
        raise QakitError("The reward needs the dataset's `reference` column. Make the dataset with prompt_dataset.")
    for name, values in columns.items():
        if len(values) != count:
            raise QakitError(f"There are {count} completions but {len(values)} values of `{name}`.")
    if others := set(columns.get("env", ())) - {env.name}:
        raise QakitError(f"This reward is {env.name}'s, but the tasks are {others.pop()}'s. Name that environment.")
    return [{name: values[number] for name, values in columns.items()} for number in range(count)]


def _episode(env: Environment, row: Json, completion: Any) -> Json:
    given = read_messages(row.get("prompts") or row.get("prompt") or row.get("question") or "", "user")
    replies = read_messages(completion, "assistant")
    last = max((at for at, each in enumerate(given) if each["role"] == "user"), default=None)
    prompt = "" if last is None else given[last]["content"]
    earlier = [each for each in given[: last or 0] if each["role"] != "system"]
    needs_question = not env.labels and env.grader is None
    if needs_question and not prompt:
        raise QakitError("The grader needs the question. Pass `prompts`, or a `question` column.")
    reference, *aliases = _references(row["reference"])
    tokens = row.get("completion_ids")
    task = {name: value for name, value in row.items() if name not in RUN and name not in ("prompts", "completion_ids")}
    return {
        "question": prompt,
        "aliases": aliases,
        **({EARLIER: earlier} if earlier else {}),
        **task,
        **outcome(env.answer_format, replies),
        "prompt": prompt,
        "reference": reference,
        "messages": given + replies,
        "output_tokens": None if tokens is None else len(tokens),
    }


def _references(cell: Any) -> list[str | None]:
    """Read a dataset's reference: one value, or a list whose later values are aliases."""
    values = cell if isinstance(cell, list) else [cell]
    return [None if value is None else str(value) for value in values] or [None]
