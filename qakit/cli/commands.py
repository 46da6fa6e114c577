"""What each command does. Their docstrings are the help text."""

import argparse
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import polars as pl

from qakit.adapters._episodes import as_grader
from qakit.analysis.reward_breakdown import choose_rubrics, reward_breakdown
from qakit.engine.batch import Execution, require_prices
from qakit.engine.cache import cache_info, clear_cache
from qakit.engine.folders import cache_folder
from qakit.engine.progress import Ledger
from qakit.engine.saved_runs import Destination
from qakit.envs import ENVIRONMENTS, environment
from qakit.errors import QakitError
from qakit.graders.judge import DEFAULT_MODEL, Judge, default_model
from qakit.models.ask import unpriced
from qakit.models.hosted import require_key
from qakit.models.model import Model
from qakit.pipeline.grade import grade
from qakit.pipeline.load_runs import load_runs
from qakit.pipeline.load_tasks import load_tasks
from qakit.pipeline.run_agent import as_backend, run_agent
from qakit.schema import ROW_KEY
from qakit.text import digest
from qakit.views.terminal import show_scores, show_table

# Sized for the embedded model on two cores. One search episode reads as much as ten of the other tasks.
_DEMO = {"pubmedqa": 4, "general_reasoner": 4, "source_quality": 1}
_DEMO_TURNS = 3


def _grader(judge: str | None, **where: Any) -> Any:
    return as_grader(judge) if judge == "offline" else Judge(Model(judge or default_model(), **where))


def _grader_of_run(args: argparse.Namespace) -> Any:
    """Look for a named judge beside the model. The default one is OpenAI's, which that server would not know."""
    name = args.judge or default_model()
    price = args.judge_price or (args.price if name == args.model else None)
    if args.judge_base_url or (not args.judge and name == DEFAULT_MODEL) or Model(name)._embedded:
        return _grader(name, base_url=args.judge_base_url, price=price)
    return _grader(name, base_url=args.base_url, api=args.api, price=price)


def _has_free_text(frame: pl.DataFrame) -> bool:
    return not all(environment(name).labels for name in frame["env"].unique())


def _for_free_text(grader: Any) -> dict[str, Any]:
    """Fixed labels need no judge, whatever the flag says."""
    return {name: grader for name, env in ENVIRONMENTS.items() if not env.labels}


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def run(args: argparse.Namespace) -> None:
    """Run a model on tasks, grade it, and save the rows."""
    params = {name: _value(text) for name, text in args.param}
    model = Model(
        args.model, base_url=args.base_url, api=args.api, price=args.price, constrain=not args.no_constrain, **params
    )
    tasks = load_tasks(args.source, split=args.split, n=args.n, seed=args.seed, env=args.env, columns=dict(args.column))
    if tasks.is_empty():
        raise QakitError("There are no tasks to run. Check -n and --split.")
    grader = _grader_of_run(args)
    # What would fail later is found before the model is paid.
    if isinstance(grader, Judge) and isinstance(grader.model, Model) and _has_free_text(tasks):
        require_key(grader.model, "judge")
        require_prices(unpriced(grader.model), Execution(budget_usd=args.budget_usd))
    choose_rubrics(tasks["env"].unique().to_list(), args.rubric)
    label = re.sub(r"[^\w.-]+", "-", f"{Path(args.source).stem}-{args.name or args.model}")[:80]
    flags = digest({name: value for name, value in vars(args).items() if name != "action"}, 6)
    out = Destination(args.out or f"runs/{label}-{flags}.parquet", "reward_breakdown", {})
    shared = {"concurrency": args.concurrency, "dask": args.dask, "out": out.path if out.is_folder else None}
    ledger = Ledger()
    runs = run_agent(
        tasks,
        model,
        samples=args.samples,
        search=as_backend(args.search),
        max_turns=args.max_turns,
        name=args.name,
        budget_usd=args.budget_usd,
        progress=ledger,
        **shared,
    )
    left = args.budget_usd and max(0.0, args.budget_usd - ledger.tally.usd)
    scored = reward_breakdown(grade(runs, _for_free_text(grader), budget_usd=left, **shared), args.rubric)
    out.replace(scored)
    show_scores(scored)
    print(f"\nSaved {scored.height} rows to {out.path}")
    if scored["reference"].is_not_null().any() and scored["correct"].is_null().all():
        reason = scored.select(pl.coalesce("error", "grade_error").drop_nulls().first()).item()
        raise QakitError(f"No row could be graded. The first: {reason}")


def demo(args: argparse.Namespace) -> None:
    """Run a few starter tasks of each environment on the embedded model, with no key."""
    print(f"Running model-written starter tasks on {args.model}. The embedded model is a 720 MB download, once.")
    tasks = pl.concat([load_tasks(name, split="starter", n=n) for name, n in _DEMO.items()], how="diagonal")
    runs = run_agent(tasks, args.model, max_turns=_DEMO_TURNS)
    show_scores(reward_breakdown(grade(runs, _for_free_text(_grader("offline")), progress=False)))
    program = "qakit" if shutil.which("qakit") else os.path.relpath(sys.argv[0])
    print(
        "\nThe embedded model is tiny and word overlap is a rough grader: this shows the tools, not a good score.\n"
        f"For real data:\n  {program} run pubmedqa --model local -n 20"
    )


def report(args: argparse.Namespace) -> None:
    """Write tables, figures and sample failures as one self-contained page."""
    from qakit.views.report import write_report

    frames: list[pl.DataFrame] = []
    for source in args.runs:
        frame = load_runs(source)
        if "correct" not in frame.columns:
            if not args.judge and _has_free_text(frame):
                raise QakitError(f"{source} is not graded. Add --judge offline, or --judge with a model's name.")
            frame = grade(frame, _for_free_text(_grader(args.judge)))
        if any(frame.join(other, on=ROW_KEY, how="semi").height for other in frames):
            frame = frame.with_columns(pl.col("run") + f" ({source})")  # one model, run twice
        frames.append(frame if "reward" in frame.columns else reward_breakdown(frame))
    write_report(pl.concat(frames, how="diagonal_relaxed"), args.out)
    print(f"Wrote {args.out}")


def cache(args: argparse.Namespace) -> None:
    """Show the cached calls, or clear them."""
    if args.verb == "clear":
        print(f"Removed {clear_cache(args.kind, args.model)} cached calls.")
        return
    chosen = {name: value for name in ("kind", "model") if (value := getattr(args, name))}
    print(cache_folder())
    show_table(cache_info().filter(True, **chosen))


def serve(args: argparse.Namespace) -> None:
    """Serve an environment by the Open Reward Standard."""
    from qakit.adapters.openreward import _serve

    grader = _for_free_text(_grader(args.judge)).get(args.environment)
    _serve(
        args.environment,
        host=args.host,
        port=args.port,
        token=args.token,
        splits=args.split,
        grader=grader,
        search=as_backend(args.search),
        rubric=args.rubric,
    )


def scaffold(args: argparse.Namespace) -> None:
    """Write an environment as a small installable package for verifiers."""
    from qakit.adapters.scaffold import _scaffold

    print(_scaffold(args.environment, Path(args.folder), args.name))
