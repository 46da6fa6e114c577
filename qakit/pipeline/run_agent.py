"""`run_agent`, and the agent that its arguments describe."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.agent.loop import Agent, rollout
from qakit.agent.tools import from_function
from qakit.agent.web_tools import Browser
from qakit.conversations import EARLIER, has_earlier_turns, openings, split_prompts
from qakit.engine.batch import execute
from qakit.engine.calls import CacheMode, Calls, Execution, RowUsage
from qakit.engine.progress import Progress
from qakit.envs import Environment, environment
from qakit.errors import QakitError, check_count
from qakit.messages import Json
from qakit.models.backend import AnyModel, Backend, as_backend, require_prices
from qakit.replies import FINAL_ANSWER, THINKING
from qakit.schema import FAILED_STOPS, READING, RUN, Columns, drop_from, require
from qakit.search.backend import as_search_backend
from qakit.text import clean

_TURNS_WITH_TOOLS = 10
_ADDED_AFTERWARDS = ("run", "model", "config", "sample", "response", "thinking")
_FROM_EPISODE: Columns = {name: kind for name, kind in RUN.items() if name not in _ADDED_AFTERWARDS}
_SETUP = "_qakit_setup"  # the column that names each row's Setup


@dataclass(frozen=True)
class Setup:
    """An agent's settings in one environment. Unlike an Agent, whose tools are closures, it pickles."""

    model: Backend | None
    env: Environment
    system: str | None
    browser: Browser | None
    functions: Sequence[Callable[..., Any]]  # tools beyond the environment's own
    max_turns: int | None

    def agent(self) -> Agent:
        env = self.env
        tools = list(self.browser.tools()) if self.browser else []
        tools += [from_function(function) for function in (*env.tools, *self.functions)]
        if env.answer_format.tool:
            tools.append(env.answer_format.tool)
        names = [tool.name for tool in tools]
        if again := [name for name in names if names.count(name) > 1]:
            raise QakitError(f"Two tools are named {again[0]!r} in {env.name}. Rename yours.")
        system = env.system if self.system is None else clean(self.system)
        return Agent(self.model, env.answer_format, system, {tool.name: tool for tool in tools}, self._turns())

    def config(self) -> Json:
        """Return what the `config` column records, beside the model's settings."""
        agent = self.agent()
        return {
            "system": agent.system,
            "tools": [tool.schema for tool in agent.tools.values()],
            "max_turns": agent.max_turns,
            "search": self.browser.describe() if self.browser else None,
        }

    def _turns(self) -> int:
        if self.max_turns:
            return self.max_turns
        if self.functions:
            return max(self.env.max_turns, _TURNS_WITH_TOOLS)
        return self.env.max_turns


@dataclass
class _Rollouts:
    setups: Mapping[str, Setup]
    reads: Sequence[str]
    stage = "run_agent"
    adds = _FROM_EPISODE
    error_column = "error"

    def failed(self) -> pl.Expr:
        return pl.col("stop").is_in(FAILED_STOPS)

    async def __call__(self, row: Json, calls: Calls, usage: RowUsage) -> Json:
        setup = row[_SETUP]
        if setup not in calls.notes:
            calls.notes[setup] = self.setups[setup].agent()
        return await rollout(calls.notes[setup], row, row["sample"], calls, usage)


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

    Reads `prompt`, which is text or a list of messages, and `earlier_turns` if it is there. Adds `run`, `model`,
    `config`, `sample`, `messages`, `response`, `thinking`, `answer`, `stop`, `turns`, `tool_calls`, `input_tokens`,
    `output_tokens`, `cost_usd`, `seconds`, `error` and `final_answer`.

    `model` is a name, a `Model`, or a function from messages to text or to an assistant message. `tools` are typed
    functions, offered beside the environment's own. In an environment that searches, `search` is `Tavily()`,
    `Library(...)`, your own back end, or False for closed-book; `find=False` leaves `fetch_url` only its pages;
    `blocked` replaces the list of sites kept from the agent. `cache` may also be False, "only" or "refresh". `out` is
    a .parquet file, or a folder that is saved as the run goes.

    >>> qa.run_agent(tasks, "gpt-6-luna", samples=4, budget_usd=2)
    """
    require(tasks, ["task_id", "env", "prompt"], "run_agent")
    check_count("samples", samples)
    if max_turns is not None:
        check_count("max_turns", max_turns)
        max_turns = int(max_turns)
    if not isinstance(system, str | None) or not isinstance(name, str | None):
        raise QakitError("system and name must be text.")
    backend = as_backend(model)
    if backend.max_concurrency and dask is None:
        concurrency = backend.max_concurrency
    execution = Execution(concurrency, cache, cache_dir, budget_usd, out, dask, progress)
    require_prices(execution, backend)

    tasks = _fresh(split_prompts(tasks))
    asked = ["prompt", EARLIER] if has_earlier_turns(tasks) else ["prompt"]
    envs = {env_name: environment(env_name) for env_name in tasks["env"].unique(maintain_order=True)}
    check_search(search, list(envs.values()))
    for env in envs.values():
        env.check(tasks.filter(env=env.name))
    functions = [tools] if callable(tools) else list(tools or ())
    tasks = tasks.with_columns(_setup_name(tasks).alias(_SETUP))
    setups = {}
    for key, env_name in tasks.select(_SETUP, "env").unique(maintain_order=True).iter_rows():
        env = envs[env_name]
        split = None if key == env_name else "starter"
        setups[key] = Setup(backend, env, system, browser_for(env, search, split, find, blocked), functions, max_turns)

    configs = {key: backend.describe() | setup.config() for key, setup in setups.items()}
    name = name or backend.name
    settings = {"name": name, "samples": int(samples), "model": backend.describe()}
    for key, config in configs.items():
        settings |= {f"{setting} in {key}": value for setting, value in config.items()}
    rows = tasks.join(pl.DataFrame({"sample": range(samples)}), how="cross", maintain_order="left_right")
    return execute(
        _Rollouts(setups, [_SETUP, *asked, "sample"]),
        rows.with_columns(run=pl.lit(name)),
        execution,
        settings=settings,
        uses={
            "model": backend,
            "tools": functions,
            **{f"tools of {env.name}": env.tools for env in envs.values()},
            **{f"read_answer of {env.name}": env.answer_format.read for env in envs.values()},
            "search": getattr(search, "search", None),
        },
        same=asked,
        finish=lambda done: _complete(done, backend.name, configs),
    )


def _fresh(tasks: pl.DataFrame) -> pl.DataFrame:
    """Return each task once, without the columns of an earlier run."""
    if "run" in tasks.columns and "sample" in tasks.columns:
        tasks = tasks.unique("task_id", keep="first", maintain_order=True)
    again = tasks["task_id"].filter(tasks["task_id"].is_duplicated())
    if len(again):
        raise QakitError(f"run_agent got the task {again[0]} more than once. Use samples= to repeat tasks.")
    if tasks["prompt"].dtype != pl.String or tasks["prompt"].has_nulls():
        raise QakitError("run_agent needs text in every row of `prompt`. Fill in or drop the rows that have none.")
    return drop_from(tasks, "run_agent")


def _setup_name(tasks: pl.DataFrame) -> pl.Expr:
    """Name the setups as saved runs do: by environment, and apart for starter tasks, which search elsewhere."""
    if "split" not in tasks.columns:
        return pl.col("env")
    return pl.when(pl.col("split").eq_missing("starter")).then(pl.col("env") + " starter").otherwise("env")


def _complete(done: pl.DataFrame, model: str, configs: Mapping[str, Json]) -> pl.DataFrame:
    """Add the other columns. Put together here, the prompt and the reply share their memory with the transcript."""

    def by_setup(texts: Mapping[str, str | None]) -> pl.Expr:
        return pl.col(_SETUP).replace_strict(texts, return_dtype=pl.String)

    system = by_setup({key: config["system"] or None for key, config in configs.items()})
    replies = pl.element().struct["content"].filter(pl.element().struct["role"] == "assistant")
    last_reply = pl.col("messages").list.eval(replies).list.last()
    return (
        done.with_columns(
            model=pl.lit(model),
            config=by_setup({key: json.dumps(config) for key, config in configs.items()}),
            messages=pl.concat_list(openings(done, system), "messages").list.drop_nulls(),
            response=pl.coalesce(last_reply, pl.when(stop="refused").then(pl.lit(""))),
        )
        .with_columns(thinking=THINKING)
        .select(pl.exclude(_SETUP, *RUN, *READING), *RUN, final_answer=FINAL_ANSWER)
    )


def agent_for(
    env: Environment,
    *,
    search: Any = None,
    split: str | None = None,
    system: str | None = None,
    max_turns: int | None = None,
    search_key: str | None = None,
) -> Agent:
    """Return the agent that `run_agent` would use, without a model: a trainer does the sampling."""
    check_search(search, [env])
    browser = browser_for(env, search, split)
    return Setup(None, env, system, browser.with_key(search_key) if browser else None, (), max_turns).agent()


def check_search(search: Any, envs: Sequence[Environment]) -> None:
    """Refuse a `search=` that is no back end, or that none of these environments would use."""
    if search is None or search is False:
        return
    if search is not True:
        as_search_backend(search)
    if envs and not any(env.search for env in envs):
        names = " and ".join(env.name for env in envs)
        raise QakitError(
            f"Tasks of {names} have no search tools, so search= would not be used. Leave it out, or load them into an "
            'environment that does: qa.load_tasks(file, env=qa.Environment("mine", search=True)).'
        )


def browser_for(
    env: Environment,
    search: Any = None,
    split: str | None = None,
    find: bool = True,
    blocked: Sequence[str] | None = None,
) -> Browser | None:
    """Return the search tools that `run_agent`'s arguments ask for; None where there is no search."""
    if not env.search or search is False:
        return None
    if search is None or search is True:
        search = env.default_search(split)
    if blocked is None:
        blocked = env.blocked
    sites = (blocked,) if isinstance(blocked, str) else tuple(blocked or ())
    return Browser(as_search_backend(search), find, sites, env.blocked_advice)
