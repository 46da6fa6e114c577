"""The environments in verifiers 0.3.1, for `vf-eval` and the trainers that read its environments."""

import functools
from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.adapters._episodes import Scorer, agent_for, as_grader
from qakit.analysis.reward_breakdown import Component
from qakit.envs import environment
from qakit.errors import QakitError, check_count, import_extra
from qakit.pipeline.load_tasks import load_tasks
from qakit.pipeline.run_agent import as_backend, browser_for
from qakit.schema import TASK

__all__ = ["load_environment"]

_SERIES = "0.3."
_WRONG_VERSION = (
    "This environment needs verifiers 0.3.1, not {}. Version 0.4 removed the load_environment API, and cannot be "
    'installed beside the current openai. Run: pip install "verifiers==0.3.1"'
)


def load_environment(
    name: str,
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
) -> Any:
    """Give "pubmedqa", "general_reasoner" or "source_quality" as a verifiers environment, with qakit's rewards.

    `split` is evaluated and `train_split` is trained on; for pubmedqa they default to the published holdout of
    `config_name`. The `num_` arguments keep the first rows (-1: all). `tasks`, a file or a frame, replaces the
    published tasks. `rubric`, `components` and `weights` are as in `reward_breakdown`; `search`, `system` and
    `max_turns` as in `run_agent`. `judge` is any grader, a model's name, "offline", or a dict of settings.
    When a judge or a search fails, the run stops; with `strict=False` the rollout gets an `error` instead.

    >>> load_environment("pubmedqa", split="test", weights={"thinking": 0})
    """
    version = import_extra("verifiers", "verifiers").__version__
    if not version.startswith(_SERIES):
        raise QakitError(_WRONG_VERSION.format(version))
    from qakit.adapters._verifiers_env import Episodes

    env = environment(name)
    for argument, count in (("num_train_examples", num_train_examples), ("num_eval_examples", num_eval_examples)):
        check_count(argument, count, -1)
    if max_turns is not None:
        check_count("max_turns", max_turns)
    options: dict[str, Any] = {} if config_name is None else {"config_name": config_name}
    if tasks is not None:
        options["env"] = name
    elif name == "pubmedqa" and split in (None, "holdout_eval") and train_split in (None, "holdout_train"):
        split, train_split = "holdout_eval", "holdout_train"
    else:
        split, train_split = split or env.splits[0], train_split or ("starter" if split == "starter" else "train")
        if train_split not in env.splits:
            raise QakitError(f"{name} has no split {train_split!r}. Choose from: {', '.join(env.splits)}.")

    def dataset(split: str | None, count: int) -> Any:
        frame = load_tasks(name if tasks is None else tasks, split=split, **options)
        return _dataset(frame if count == -1 else frame.head(count))

    @functools.cache
    def agent(starter: bool) -> Any:
        return agent_for(name, browser_for(backend, starter) if env.searches else None, system, max_turns)

    backend = as_backend(search)
    train = functools.partial(dataset, train_split, num_train_examples)
    return Episodes(
        agent,
        Scorer(name, as_grader(judge), rubric, components, weights, cache),
        strict,
        # The published training sets are large downloads, which an evaluation never needs.
        dataset=train if train_split == "train" and tasks is None else train(),
        eval_dataset=dataset(split, num_eval_examples),
    )


def _dataset(tasks: pl.DataFrame) -> Any:
    """Carry each whole task in `info`, since rollouts are scored in other processes."""
    import datasets

    # The source's own columns are nested, because verifiers gives some keys of `info` a meaning.
    own = [pl.struct(pl.exclude(*TASK)).alias("columns")] if tasks.width > len(TASK) else []
    info = pl.struct(*(name for name in TASK if name not in ("prompt", "reference")), *own).struct.json_encode()
    rows = tasks.select(question="prompt", answer="reference", info=info)
    return datasets.Dataset(rows.to_arrow(compat_level=pl.CompatLevel.oldest()))
