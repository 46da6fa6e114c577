"""A rubric as a reward function for TRL's trainers, and tasks as their dataset. Neither imports TRL."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from qakit.adapters._episodes import Scorer, as_grader
from qakit.agent.ending import outcome, transcript
from qakit.analysis.reward_breakdown import Component
from qakit.engine.calls import Json
from qakit.envs import environment
from qakit.errors import QakitError
from qakit.schema import RUN, TASK, components_of, drop_from, require

__all__ = ["prompt_dataset", "reward_function"]

# The environments' own system messages ask for a tool call, and TRL's model has no tools unless it is given some.
_WITHOUT_TOOLS = "Work out the answer to the user's question. End with only the final answer inside \\boxed{}."


def prompt_dataset(tasks: pl.DataFrame, *, system: str | None = None, chat: bool = True) -> Any:
    """Give tasks as a `datasets.Dataset` whose `prompt` is a list of messages, or with `chat=False` plain text.

    The other columns are kept for the reward function. `system` defaults to the environment's system message; where
    that asks for a tool call, to one that asks for a boxed answer.

    >>> prompt_dataset(qa.load_tasks("pubmedqa", split="dev"))
    """
    import datasets

    require(tasks, TASK, "prompt_dataset")
    if blank := tasks["reference"].null_count():
        raise QakitError(f"{blank} tasks have no reference, so they cannot be rewarded. Use drop_nulls('reference').")
    tasks = drop_from(tasks, "run_agent")
    usual = {env.name: _WITHOUT_TOOLS if env.answer_tool else env.system for env in map(environment, set(tasks["env"]))}
    opening = pl.col("env").replace_strict(usual, return_dtype=pl.String) if system is None else pl.lit(system)
    parts = {"user": pl.col("prompt")} if system == "" else {"system": opening, "user": pl.col("prompt")}
    if chat:
        prompt = pl.concat_list(pl.struct(role=pl.lit(role), content=text) for role, text in parts.items())
    else:
        prompt = pl.concat_str(parts.values(), separator="\n\n") + "\n\n"
    return datasets.Dataset(tasks.with_columns(prompt=prompt).to_arrow(compat_level=pl.CompatLevel.oldest()))


def reward_function(
    name: str,
    rubric: str | None = None,
    *,
    components: Mapping[str, Component] | None = None,
    weights: Mapping[str, float] | None = None,
    judge: Any = None,
    strict: bool = True,
    cache: bool = True,
) -> Callable[..., list[float | None]]:
    """Give an environment's rubric as a function from `completions` and dataset columns to a list of rewards.

    Completions are text or lists of messages. It reads the columns of `prompt_dataset`; of your own dataset it needs
    `reference` (or `answer`). `rubric`, `components` and `weights` are as in `reward_breakdown`. `judge` is any grader,
    a model's name, "offline", or a dict of settings. A completion that cannot be graded raises `QakitError`; with
    `strict=False` its reward is None.

    >>> GRPOTrainer(model, reward_funcs=reward_function("pubmedqa"), train_dataset=prompt_dataset(tasks))
    """
    scorer = Scorer(name, as_grader(judge), rubric, components, weights, cache)
    scorer.check()
    return _Reward(scorer, strict)


class _Reward:
    """A class, so that it pickles for trainers that score in another process."""

    def __init__(self, scorer: Scorer, strict: bool) -> None:
        self._scorer, self._strict = scorer, strict
        self.__name__ = scorer.env  # TRL logs the reward under this

    def __call__(self, completions: Sequence[Any], **given: Any) -> list[float | None]:
        if not completions:
            return []
        scored = self._scorer(self._rows(completions, given))
        if self._strict and len(failures := scored["failure"].drop_nulls()):
            raise QakitError(
                f"{len(failures)} of {scored.height} completions have no reward. Pass strict=False to give them None "
                f"instead. The first: {failures[0]}"
            )
        for name in components_of(scored) if callable(given.get("log_metric")) else ():
            # Every process must log the same names, so a mean of nothing is logged too.
            mean = scored[f"r_{name}"].mean()
            given["log_metric"](f"{self.__name__}/{name}", float("nan") if mean is None else mean)
        return scored["reward"].to_list()

    def _rows(self, completions: Sequence[Any], given: Json) -> list[Json]:
        env, count = self._scorer.env, len(completions)
        columns = {name: value for name, value in given.items() if isinstance(value, list | tuple)}
        columns.pop("environments", None)  # TRL's live objects
        if "reference" not in columns and "answer" in columns:  # in a dataset, `answer` can only be the reference
            columns["reference"] = columns["answer"]
        if "reference" not in columns:
            raise QakitError("The reward needs the dataset's `reference` column. Make the dataset with prompt_dataset.")
        if odd := [name for name, values in columns.items() if len(values) != count]:
            raise QakitError(f"There are {count} completions but {len(columns[odd[0]])} values of `{odd[0]}`.")
        if others := set(columns.get("env", ())) - {env}:
            raise QakitError(f"This reward is {env}'s, but the tasks are {others.pop()}'s. Name that environment.")
        rows = []
        for number, completion in enumerate(completions):
            row = {name: values[number] for name, values in columns.items()}
            asked = row.pop("prompts", None) or row.get("prompt") or row.get("question") or ""
            tokens = row.pop("completion_ids", None)
            opening, replies = transcript(_messages(asked, "user")), transcript(_messages(completion, "assistant"))
            prompt = next((each["content"] for each in reversed(opening) if each["role"] == "user"), "")
            if not (prompt or environment(env).labels):
                raise QakitError("The grader needs the question. Pass `prompts`, or a `question` column.")
            references = row["reference"] if isinstance(row["reference"], list) else [row["reference"]]
            reference, *aliases = [None if each is None else str(each) for each in references] or [None]
            rows.append(
                {"question": prompt, "aliases": aliases}
                | {name: value for name, value in row.items() if name not in RUN}
                | outcome(env, replies)
                | {"prompt": prompt, "reference": reference, "messages": opening + replies}
                | {"output_tokens": None if tokens is None else len(tokens)}
            )
        return rows


def _messages(text: Any, role: str) -> list[Json]:
    if isinstance(text, str):
        return [{"role": role, "content": text}]
    if not (isinstance(text, list | tuple) and all(isinstance(each, Mapping) for each in text)):
        raise QakitError(f"A prompt or completion must be text or a list of messages, not a {type(text).__name__}.")
    return [{"role": role, **each} for each in text]
