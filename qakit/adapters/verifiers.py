"""The environments in verifiers 0.3.1, for `vf-eval` and the trainers that read its environments."""

import functools
from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.adapters.scorer import Scorer
from qakit.adapters.settings import read_judge, read_search
from qakit.agent.loop import Agent
from qakit.envs import Environment, environment
from qakit.errors import QakitError, check_count, import_extra
from qakit.loading.load_tasks import load_tasks
from qakit.pipeline.reward_breakdown import Component
from qakit.pipeline.run_agent import agent_for
from qakit.schema import TASK

__all__ = ["load_environment"]

SERIES = "0.3."
WRONG_VERSION = (
    "This environment needs verifiers 0.3.1, not {}. Version 0.4 removed the load_environment API, and cannot be "
    'installed beside the current openai. Run: pip install "verifiers==0.3.1"'
)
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
    """Return an `Environment`, or the one of that name, as a verifiers environment with qakit's rewards.

    `split` is evaluated and `train_split` is trained on; for pubmedqa they default to the published holdout of
    `config_name`. The `num_` arguments keep the first rows (-1: all). `tasks`, a file or a frame, replaces the
    published tasks; your own environment needs it. `rubric`, `components` and `weights` are as in `reward_breakdown`;
    `search`, `system` and `max_turns` as in `run_agent`. `judge` is any grader, a model's name, "offline", or a dict of
    settings. When a judge or a search fails, the run stops; with `strict=False` the rollout gets an `error` instead.

    >>> load_environment("pubmedqa", split="test", weights={"thinking": 0})
    """
    version = import_extra("verifiers", "verifiers").__version__
    if not version.startswith(SERIES):
        raise QakitError(WRONG_VERSION.format(version))
    from qakit.adapters._verifiers_env import Episodes

    env = environment(name)
    check_count("num_train_examples", num_train_examples, _ALL)
    check_count("num_eval_examples", num_eval_examples, _ALL)
    if max_turns is not None:
        check_count("max_turns", max_turns)
    scorer = Scorer(env, read_judge(judge), rubric, components, weights, cache=cache, concurrency=concurrency)
    backend = read_search(search)

    options: dict[str, Any] = {} if config_name is None else {"config_name": config_name}
    if tasks is not None:
        load = functools.partial(load_tasks, tasks, env=env, **options)
    elif env.splits:
        load = functools.partial(load_tasks, env.name, **options)
        split, train_split = env.training_splits(split, train_split)
    else:
        raise QakitError(f"{env.name} has no tasks of its own. Pass tasks=, a file or a frame.")

    eval_tasks = load(split=split)
    env.check(eval_tasks)

    def train_dataset() -> Any:
        return _dataset(load(split=train_split), num_train_examples)

    @functools.cache
    def agent(task_split: str | None) -> Agent:
        return agent_for(env, search=backend, split=task_split, system=system, max_turns=max_turns)

    # The published training sets are large downloads, which an evaluation never needs.
    load_later = tasks is None and train_split == "train"
    return Episodes(
        agent,
        scorer,
        strict,
        dataset=train_dataset if load_later else train_dataset(),
        eval_dataset=_dataset(eval_tasks, num_eval_examples),
    )


def _dataset(tasks: pl.DataFrame, count: int) -> Any:
    """Carry each whole task in `info`, since rollouts are scored in other processes."""
    import datasets

    if count != _ALL:
        tasks = tasks.head(count)
    fields = [pl.col(name) for name in TASK if name not in ("prompt", "reference")]
    if tasks.width > len(TASK):
        # The source's own columns are nested, because verifiers gives some keys of `info` a meaning.
        fields.append(pl.struct(pl.exclude(*TASK)).alias("columns"))
    rows = tasks.select(question="prompt", answer="reference", info=pl.struct(fields).struct.json_encode())
    return datasets.Dataset(rows.to_arrow(compat_level=pl.CompatLevel.oldest()))
