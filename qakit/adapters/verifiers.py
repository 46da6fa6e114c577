"""The environments in verifiers 0.3.1 and 0.4, for `vf-eval` and the trainers that read its environments."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.adapters._verifiers_arguments import Rollouts, Source, earlier_turns
from qakit.conversations import EARLIER, opening
from qakit.envs import Environment, environment
from qakit.errors import QakitError, check_count, import_extra
from qakit.messages import to_chat
from qakit.pipeline.reward_breakdown import Component

__all__ = ["load_environment"]

REQUIREMENTS = {"0.3": "verifiers==0.3.1", "0.4": "verifiers==0.4.*"}
_ALL = -1


def load_environment(
    name: str | Environment,
    config_name: str | None = None,
    num_train_examples: int = -1,
    num_eval_examples: int = -1,
    *,
    split: str | None = None,
    train_split: str | None = None,
    tasks: Any = None,
    rubric: str | None = None,
    components: Mapping[str, Component] | None = None,
    weights: Mapping[str, float] | None = None,
    judge: Any = None,
    search: Any = None,
    system: str | None = None,
    max_turns: int | None = None,
    strict: bool = True,
    cache: bool = True,
    concurrency: int = 32,
) -> Any:
    """Return an `Environment`, or the one of that name, as the installed verifiers takes it, with qakit's rewards.

    That is an environment on 0.3.1, and on 0.4 a `Taskset` class whose settings default to these arguments.

    `split` is evaluated. `tasks`, a file or a frame, replaces the published tasks; your own environment needs it.
    `rubric`, `components` and `weights` are as in `reward_breakdown`; `search`, `system` and `max_turns` as in
    `run_agent`. `judge` is any grader, a model's name, "offline", or a dict of settings.

    Only for 0.3.1: `train_split` is trained on, and the `num_` arguments keep the first rows (-1: all). A rollout that
    fails stops the run; with `strict=False` it gets an `error` instead, as it always does on 0.4.

    >>> load_environment("pubmedqa", split="test", weights={"thinking": 0})
    """
    series = series_of(import_extra("verifiers", "verifiers").__version__)
    env = environment(name)
    check_count("num_train_examples", num_train_examples, _ALL)
    check_count("num_eval_examples", num_eval_examples, _ALL)
    source = Source(env, tasks, config_name, split, train_split)
    rollouts = Rollouts(env, rubric, components, weights, judge, search, system, max_turns, cache, concurrency)
    if series == "0.3":
        return _environment(source, rollouts, strict, num_train_examples, num_eval_examples)

    if train_split is not None or num_train_examples != _ALL or num_eval_examples != _ALL:
        raise QakitError(
            "A taskset of verifiers 0.4 has one split, and the run selects its rows. "
            "Pass split=, and leave out train_split, num_train_examples and num_eval_examples."
        )
    from qakit.adapters._verifiers_taskset import taskset_class

    return taskset_class(source, rollouts)


def series_of(version: str) -> str:
    """Return "0.3" or "0.4"."""
    series = ".".join(version.split(".")[:2])
    if series not in REQUIREMENTS:
        raise QakitError(f'qakit needs verifiers 0.3.1 or 0.4, not {version}. Run: pip install "verifiers==0.4.*"')
    return series


def _environment(source: Source, rollouts: Rollouts, strict: bool, train_count: int, eval_count: int) -> Any:
    from qakit.adapters._verifiers_env import Episodes

    split, train_split = source.splits()
    system = rollouts.agent(None).system
    evaluated = _dataset(source.rows(split, rollouts.scorer), eval_count, system)

    def trained_on() -> Any:
        return _dataset(source.rows(train_split, rollouts.scorer), train_count, system)

    # The published training sets are large downloads, which an evaluation never needs.
    load_later = source.tasks is None and train_split == "train"
    dataset = trained_on if load_later else trained_on()
    return Episodes(rollouts.agent, rollouts.scorer, strict, dataset=dataset, eval_dataset=evaluated)


def _dataset(rows: pl.DataFrame, count: int, system: str) -> Any:
    import datasets

    if count != _ALL:
        rows = rows.head(count)
    dataset = datasets.Dataset(rows.to_arrow(compat_level=pl.CompatLevel.oldest()))
    if not rows["info"].str.contains(EARLIER, literal=True).any():
        return dataset  # verifiers makes the prompts from `question`
    tasks = ({EARLIER: earlier_turns(json.loads(info)), "prompt": prompt} for prompt, _, info in rows.iter_rows())
    return dataset.add_column("prompt", [to_chat(opening(system, task)) for task in tasks])
