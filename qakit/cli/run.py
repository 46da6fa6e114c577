"""`qakit run`."""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

import polars as pl

from qakit.adapters.scorer import Scorer
from qakit.adapters.settings import read_search
from qakit.cli.environments import ENVIRONMENT_HELP, environment_flag, import_environment, is_reference
from qakit.cli.flags import (
    SEARCH_HELP,
    add_judge_flags,
    add_task_file_flags,
    chosen_grader,
    judge_address,
    pair,
    require_named_judges,
    require_named_search,
    task_file_options,
)
from qakit.engine.budget import Budget
from qakit.engine.calls import Execution
from qakit.engine.out_file import make_folder
from qakit.engine.out_folder import destination
from qakit.envs import BUILT_IN, Environment, environment
from qakit.errors import QakitError, check_count
from qakit.graders.judge import default_model
from qakit.graders.rules import Rules
from qakit.loading.load_tasks import load_tasks
from qakit.models.backend import require_prices
from qakit.models.credentials import is_default_service
from qakit.models.model import Model
from qakit.pipeline.estimate_cost import estimate_cost
from qakit.pipeline.grade import NOT_DECIDED, grade
from qakit.pipeline.reward_breakdown import choose_rubrics, reward_breakdown
from qakit.pipeline.run_agent import run_agent
from qakit.text import digest, printable
from qakit.views.terminal import show_estimate, show_scores

_PILOT_TASKS = 50
# The flags that change no saved answer.
_NEVER_NAMED = ("action", "estimate", "pilot", "service_tier", "api_key_env", "judge_api_key_env")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", help=f"{', '.join(BUILT_IN)}, or a file of tasks")
    add("--env", type=environment_flag, help=f"the environment of a file's tasks: {ENVIRONMENT_HELP}")
    add_task_file_flags(parser)
    add("--split", help="`starter` needs no download")
    add("-n", type=int, help="draw this many tasks")
    add("--seed", type=int, default=0, help="for that draw")

    add = parser.add_argument_group("the model").add_argument
    add("--model", required=True, help="a model's name, `local`, or `local:<hub id or folder>`")
    add("--base-url", metavar="URL", help="an OpenAI-compatible endpoint, also for a judge named by --judge")
    add("--api-key-env", metavar="NAME", help="the variable that holds that endpoint's key")
    add("--api", choices=["responses", "chat"], help="default: responses at OpenAI, chat elsewhere")
    add("--param", type=pair, action="append", default=[], metavar="NAME=VALUE", help="such as temperature=0.6")
    add("--price", type=float, nargs=2, metavar=("IN", "OUT"), help="in dollars per million tokens")
    add("--no-constrain", action="store_true", help="switch off the embedded model's constrained decoding")
    add("--samples", type=int, default=1, metavar="K", help="answers per task")
    add("--search", help=SEARCH_HELP)
    add("--max-turns", type=int)

    grading = parser.add_argument_group("grading")
    add_judge_flags(grading)
    add = grading.add_argument
    add("--judge-price", type=float, nargs=2, metavar=("IN", "OUT"), help="in dollars per million tokens")
    add("--rubric")

    add = parser.add_argument_group("the run").add_argument
    add("--name", help="the run's label (default: the model's name)")
    add("--out", metavar="PATH", help="a .parquet file, or a folder of parts (default: a file in runs/)")
    add("--concurrency", type=int, default=32)
    add("--service-tier", metavar="TIER", help="such as flex, at half price; for the model and the judge")
    add("--budget-usd", type=float, help="for running and grading together")
    add("--estimate", action="store_true", help="run a pilot, print what the full run would cost, and stop")
    add("--pilot", type=int, metavar="N", help=f"the number of tasks in that pilot (default: {_PILOT_TASKS})")
    add("--dask", metavar="ADDRESS", help="a Dask scheduler")


def run(args: argparse.Namespace) -> None:
    """Run a model on tasks, grade it, and save the rows."""
    if args.pilot is not None and not args.estimate:
        raise QakitError("--pilot is the size of the pilot that --estimate runs. Add --estimate, or use -n.")
    model = _model(args)
    tasks = _tasks(args)
    names = tasks["env"].unique(maintain_order=True).to_list()
    with_references = tasks.drop_nulls("reference")["env"].unique().to_list()  # the others need no grader
    is_own_model = model.base_url is None or not is_default_service(model.base_url)
    graders = {name: _grader(args, environment(name)) if name in with_references else Rules() for name in names}

    # What would fail later is found before the model is paid.
    for name, rubric in choose_rubrics(names, args.rubric).items():
        scorer = Scorer(environment(name), graders[name], rubric)
        if is_own_model:
            require_named_judges(scorer.judges(), args)
            if args.source not in BUILT_IN:
                require_named_search(scorer.env, args)
        scorer.require_keys(has_reference=True)
        require_prices(Execution(budget_usd=args.budget_usd), *scorer.judges())
    if args.estimate:
        _estimate(args, tasks, model, graders)
        return
    out = destination(args.out or _default_path(args), "reward_breakdown", {})
    if not args.out:
        make_folder(out.path.parent)

    scored = _run_and_score(args, tasks, model, graders, samples=args.samples, out=args.out)
    if not args.out:
        out.replace(scored)

    show_scores(scored)
    print(printable(f"\nSaved {scored.height} rows to {out.path}"))
    _require_a_grade(scored)
    if not (scored["reference"].count() or scored["reward"].count()):
        print("No task has a reference, so none was scored. Pass an --env whose rubric has a Checklist.")


def _estimate(args: argparse.Namespace, tasks: pl.DataFrame, model: Model, graders: dict[str, Any]) -> None:
    """Run the first sample of some tasks, as the full run will, so that it finds these calls in the cache."""
    size = _PILOT_TASKS if args.pilot is None else args.pilot
    check_count("--pilot", size, least=2)
    check_count("--samples", args.samples)
    drawn = load_tasks(tasks, n=size, seed=args.seed)
    pilot = _run_and_score(args, drawn, model, graders, samples=1, out=None)
    _require_a_grade(pilot)
    estimate = estimate_cost(pilot, tasks, samples=args.samples)
    print(f"\nEstimate for {tasks.height * args.samples:,} rollouts, from a pilot of {pilot.height}:")
    show_estimate(estimate)
    print("\nThe same command without --estimate does the full run, and finds the pilot's calls in the cache.")


def _run_and_score(
    args: argparse.Namespace,
    tasks: pl.DataFrame,
    model: Model,
    graders: dict[str, Any],
    *,
    samples: int,
    out: str | None,
) -> pl.DataFrame:
    execution = {"concurrency": args.concurrency, "dask": args.dask, "out": out, "budget_usd": Budget(args.budget_usd)}
    runs = run_agent(
        tasks,
        model,
        samples=samples,
        search=read_search(args.search),
        max_turns=args.max_turns,
        name=args.name,
        **execution,
    )
    return reward_breakdown(grade(runs, graders, **execution), args.rubric, **execution)


def _require_a_grade(graded: pl.DataFrame) -> None:
    """Fail if every row met a failure. One that the graders left undecided has met none."""
    has_reference = graded["reference"].is_not_null()
    failed = graded["correct"].is_null() & graded["grade_error"].ne(NOT_DECIDED).fill_null(False)
    if failed.any() and (failed.filter(has_reference) if has_reference.any() else failed).all():
        reason = graded.select(pl.coalesce("error", "grade_error").drop_nulls().first()).item()
        raise QakitError(f"No row could be graded. The first: {reason}")
    if "reward_error" in graded.columns and graded["reward_error"].count() and not graded["reward"].count():
        raise QakitError(f"No row could be given a reward. The first: {graded['reward_error'].drop_nulls()[0]}")


def _model(args: argparse.Namespace) -> Model:
    params = {name: _json_or_text(text) for name, text in args.param}
    params.setdefault("service_tier", args.service_tier)
    return Model(args.model, **_address(args), price=args.price, constrain=not args.no_constrain, **params)


def _address(args: argparse.Namespace) -> dict[str, Any]:
    return {"base_url": args.base_url, "api_key_env": args.api_key_env, "api": args.api}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _tasks(args: argparse.Namespace) -> pl.DataFrame:
    if is_reference(args.source) and not os.path.exists(args.source):
        raise QakitError(f"Your own environment needs a file of tasks: qakit run tasks.csv --env {args.source}")
    env = import_environment(args.env) if args.env else None
    tasks = load_tasks(args.source, split=args.split, n=args.n, seed=args.seed, env=env, **task_file_options(args))
    if tasks.is_empty():
        raise QakitError("There are no tasks to run. Check -n and --split.")
    return tasks


def _grader(args: argparse.Namespace, env: Environment) -> Any:
    """Look for the judge beside the model, unless it has an address of its own."""
    name = args.judge or default_model()
    price = args.judge_price
    if price is None and name == args.model:
        price = args.price
    if args.judge_base_url or Model(name).base_url is None:
        address = judge_address(args)
    else:
        address = _address(args) | {"api_key_env": args.judge_api_key_env or args.api_key_env}
    return chosen_grader(env, args.judge, price=price, service_tier=args.service_tier, **address)


def _default_path(args: argparse.Namespace) -> str:
    """Name a file after the flags, so that the same command replaces its file and another never does."""
    flags = {name: value for name, value in vars(args).items() if value is not None and name not in _NEVER_NAMED}
    label = re.sub(r"[^\w.-]+", "-", f"{Path(args.source).stem}-{args.name or args.model}")
    return f"runs/{label[:80]}-{digest(flags, 6)}.parquet"
