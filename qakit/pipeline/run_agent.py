"""`run_agent`."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.agent.loop import Agent, rollout
from qakit.agent.tools import from_function
from qakit.agent.web_tools import BLOCKED, Browser
from qakit.engine.batch import Execution, execute, require_prices
from qakit.engine.calls import CacheMode, Calls, Json, RowUsage
from qakit.engine.progress import Progress
from qakit.envs import environment
from qakit.envs.source_quality.tasks import LIBRARY
from qakit.errors import QakitError, check_count
from qakit.models.ask import AnyModel, as_model, describe, name_of, unpriced
from qakit.models.model import Model
from qakit.replies import THINKING
from qakit.schema import FAILED_STOPS, RUN, Columns, drop_from, message, require
from qakit.search.library import Library
from qakit.search.tavily import Tavily
from qakit.text import clean

_TURNS_WITH_TOOLS = 10
_FROM_EPISODE: Columns = {
    name: kind for name, kind in RUN.items() if name not in ("run", "model", "config", "sample", "response", "thinking")
}
_SETUP = "_qakit_setup"  # rows of one environment share their settings, except that starter tasks search elsewhere


@dataclass(frozen=True)
class Setup:
    """An agent's settings in one environment."""

    model: AnyModel
    env: str
    system: str | None
    browser: Browser | None
    functions: Sequence[Callable[..., Any]]
    max_turns: int | None

    def agent(self) -> Agent:
        env = environment(self.env)
        tools = [*(self.browser.tools() if self.browser else ()), *map(from_function, self.functions)]
        tools += [env.answer_tool] if env.answer_tool else []
        names = [tool.name for tool in tools]
        if again := [name for name in names if names.count(name) > 1]:
            raise QakitError(f"Two tools are named {again[0]!r} in {env.name}. Rename yours.")
        turns = self.max_turns or max(env.max_turns, _TURNS_WITH_TOOLS if self.functions else 0)
        system = env.system if self.system is None else clean(self.system)
        return Agent(self.model, env, system, dict(zip(names, tools, strict=True)), turns)

    def config(self) -> Json:
        agent = self.agent()
        return {
            **describe(self.model),
            "system": agent.system,
            "tools": [tool.schema for tool in agent.tools.values()],
            "max_turns": agent.max_turns,
            "search": self.browser and self.browser.describe(),
        }


@dataclass
class _Rollouts:
    setups: Mapping[str, Setup]
    stage = "run_agent"
    reads: Sequence[str] = (_SETUP, "prompt", "sample")
    adds = _FROM_EPISODE
    error_column = "error"

    def failed(self) -> pl.Expr:
        return pl.col("stop").is_in(FAILED_STOPS)

    async def __call__(self, row: Json, calls: Calls, usage: RowUsage) -> Json:
        setup = row[_SETUP]
        if setup not in calls.notes:
            calls.notes[setup] = self.setups[setup].agent()
        return await rollout(calls.notes[setup], row["prompt"], row["sample"], calls, usage)


def run_agent(
    tasks: pl.DataFrame,
    model: str | AnyModel,
    *,
    samples: int = 1,
    system: str | None = None,
    search: Any = None,
    tools: Sequence[Callable[..., Any]] = (),
    max_turns: int | None = None,
    name: str | None = None,
    find: bool = True,
    blocked: Sequence[str] | None = None,
    concurrency: int = 32,
    cache: CacheMode = True,
    cache_dir: str | os.PathLike[str] | None = None,
    budget_usd: float | None = None,
    out: str | os.PathLike[str] | None = None,
    dask: Any = None,
    progress: Progress = True,
) -> pl.DataFrame:
    """Have a model answer each task `samples` times. Every call is cached, so running again is free and resumes.

    Reads `prompt`. Adds `run`, `model`, `config`, `sample`, `messages`, `response`, `thinking`, `answer`, `stop`,
    `turns`, `tool_calls`, `input_tokens`, `output_tokens`, `cost_usd`, `seconds` and `error`.

    `model` is a name, a `Model`, or a function from messages to text or to an assistant message. `tools` are typed
    functions. For source_quality, `search` is `Tavily()`, `Library(...)`, your own back end, or False for closed-book;
    `find=False` leaves `fetch_url` only its pages; `blocked` replaces the list of sites kept from the agent.
    `cache` may also be False, "only" or "refresh". `out` is a .parquet file, or a folder that is saved as the run goes.

    >>> qa.run_agent(tasks, "gpt-6-luna", samples=4, budget_usd=2)
    """
    require(tasks, ["task_id", "env", "prompt"], "run_agent")
    check_count("samples", samples)
    if max_turns is not None:
        check_count("max_turns", max_turns)
        max_turns = int(max_turns)
    if not isinstance(system, str | None) or not isinstance(name, str | None):
        raise QakitError("system and name must be text.")
    model = as_model(model)
    if isinstance(model, Model) and model._embedded and dask is None:
        concurrency = 1  # it answers one request at a time, and turns of other episodes would evict its prefix cache
    execution = Execution(concurrency, cache, cache_dir, budget_usd, out, dask, progress)
    require_prices(unpriced(model), execution)
    tasks = _fresh(tasks)
    starter = pl.col("split").eq_missing("starter") if "split" in tasks.columns else pl.lit(False)
    tasks = tasks.with_columns(pl.when(starter).then(pl.col("env") + " starter").otherwise("env").alias(_SETUP))
    setups = {}
    for key, env in tasks.select(_SETUP, "env").unique(maintain_order=True).iter_rows():
        browser = browser_for(search, key != env, find, blocked) if environment(env).searches else None
        setups[key] = Setup(model, env, system, browser, [tools] if callable(tools) else list(tools or ()), max_turns)
    configs = {key: setup.config() for key, setup in setups.items()}
    name = name or name_of(model)
    rows = tasks.join(pl.DataFrame({"sample": range(samples)}), how="cross", maintain_order="left_right")

    def finish(done: pl.DataFrame) -> pl.DataFrame:
        """Put together here, the prompt and the reply share their memory with the transcript instead of doubling it."""

        def by_setup(texts: Mapping[str, str | None]) -> pl.Expr:
            return pl.col(_SETUP).replace_strict(texts, return_dtype=pl.String)

        told = by_setup({key: config["system"] or None for key, config in configs.items()})
        opening = [pl.when(told.is_not_null()).then(message("system", told)), message("user", pl.col("prompt"))]
        said = pl.element().struct["content"].filter(pl.element().struct["role"] == "assistant")
        return (
            done.with_columns(
                model=pl.lit(name_of(model)),
                config=by_setup({key: json.dumps(config) for key, config in configs.items()}),
                messages=pl.concat_list(*opening, "messages").list.drop_nulls(),
                response=pl.coalesce(
                    pl.col("messages").list.eval(said).list.last(), pl.when(stop="refused").then(pl.lit(""))
                ),
            )
            .with_columns(thinking=THINKING)
            .select(pl.exclude(_SETUP, *RUN), *RUN)
        )

    settings = {f"{setting} in {key}": value for key, config in configs.items() for setting, value in config.items()}
    return execute(
        _Rollouts(setups),
        rows.with_columns(run=pl.lit(name)),
        execution,
        settings={"name": name, "samples": int(samples), "model": describe(model), **settings},
        same=["prompt"],
        finish=finish,
    )


def _fresh(tasks: pl.DataFrame) -> pl.DataFrame:
    """Give each task once, without the columns of an earlier run."""
    if "run" in tasks.columns and "sample" in tasks.columns:
        tasks = tasks.unique("task_id", keep="first", maintain_order=True)
    if len(again := tasks["task_id"].filter(tasks["task_id"].is_duplicated())):
        raise QakitError(f"run_agent got the task {again[0]} more than once. Use samples= to repeat tasks.")
    if tasks["prompt"].dtype != pl.String or tasks["prompt"].has_nulls():
        raise QakitError("run_agent needs text in every row of `prompt`. Fill in or drop the rows that have none.")
    return drop_from(tasks, "run_agent")


def as_backend(search: Any) -> Any:
    """Read a search back end, also as the command line spells it."""
    if not isinstance(search, str | os.PathLike):
        return search
    if search in ("tavily", "keyless"):
        return Tavily(keyless=search == "keyless")
    return False if search == "none" else Library(search)


def browser_for(search: Any, starter: bool, find: bool = True, blocked: Sequence[str] | None = None) -> Browser | None:
    """Give the search tools that `run_agent`'s arguments ask for."""
    if search is False:
        return None
    if search is None or search is True:
        search = Library(LIBRARY) if starter else Tavily()
    return Browser(
        search, find, BLOCKED if blocked is None else (blocked,) if isinstance(blocked, str) else tuple(blocked or ())
    )
