"""`qakit report`."""

import argparse
from pathlib import Path

import polars as pl

from qakit.cli import flags
from qakit.cli.environments import ENVIRONMENT_HELP, environment_flag, import_environment
from qakit.envs import find_environment
from qakit.errors import QakitError
from qakit.loading.load_runs import load_each
from qakit.loading.logs.dumps import is_dump
from qakit.loading.runs.paths import find_paths
from qakit.loading.runs.several import joined
from qakit.pipeline.grade import grade, graders_for
from qakit.pipeline.reward_breakdown import Scoring, reward_breakdown
from qakit.schema import REWARD, components_of, step_key
from qakit.text import printable


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="+",
        metavar="RUN",
        help="a saved run, a log, a trainer's folder, or a folder or glob of them",
    )
    add("-o", "--out", default="report.html")
    flags.add_judge_flags(parser, "for runs that are not graded yet, and to grade a training run again: ")
    add("--env", type=environment_flag, help=f"the runs' environment: {ENVIRONMENT_HELP}")
    add("--steps", type=_steps, help="the training steps to read: 0,100,500, or FIRST:LAST:EVERY as in 0:500:10")
    flags.add_file_flags(parser)


def _steps(text: str) -> range | list[int]:
    try:
        if ":" not in text:
            return [int(step) for step in text.split(",")]
        first, last, *every = map(int, text.split(":"))
        return range(first, last + 1, *every)
    except (ValueError, TypeError):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a list, as in 0,100,500, nor FIRST:LAST:EVERY") from None


def report(args: argparse.Namespace) -> None:
    """Write tables, figures and sample failures as one self-contained page."""
    from qakit.views.reporting import page

    target = page.check_target(args.out)
    paths = find_paths(args.runs) or {}
    if target.resolve() in map(Path.resolve, paths):
        raise QakitError(f"{args.out} is one of the runs. Name another file, such as report.html.")
    env = import_environment(args.env) if args.env else None
    steps = args.steps if not args.column and all(map(is_dump, paths)) else None
    loaded = load_each(args.runs, env=env, steps=steps, **flags.file_options(args))
    for each in loaded:
        frame, source = each.runs, str(each.path)
        if args.steps is not None and steps is None:
            frame = _at_steps(frame, args.steps, source)
        if page.is_training(frame):
            frame = _graded_again(frame, source, args)
        elif "correct" not in frame.columns:
            frame = _graded(frame, source, args)
        has_rewards = {"reward", "paid_reward"} if page.is_training(frame) else {"reward"}
        envs = map(find_environment, frame["env"].unique())
        # A report pays for no judged reward: it has no budget.
        can_score = "correct" in frame.columns and all(env and not Scoring(env).judged for env in envs)
        if can_score and has_rewards.isdisjoint(frame.columns):
            frame = reward_breakdown(frame)
        each.runs = frame
    page.report(joined(loaded), args.out)
    print(printable(f"Wrote {args.out}"))


def _at_steps(runs: pl.DataFrame, steps: range | list[int], source: str) -> pl.DataFrame:
    known = runs["step"].drop_nulls().unique().sort().to_list() if step_key(runs) else []
    if not known:
        raise QakitError(f"{source} has no training steps. Leave --steps out.")
    chosen = [step for step in known if step in steps]
    if not chosen:
        raise QakitError(f"{source} has none of those steps. Its steps run from {known[0]} to {known[-1]}.")
    return runs.filter(pl.col("step").is_in(chosen))


def _graded(runs: pl.DataFrame, source: str, args: argparse.Namespace) -> pl.DataFrame:
    graders = {}
    for name in runs["env"].unique(maintain_order=True):
        env = find_environment(name)
        if env is None:
            raise QakitError(f"{source} is not graded, and needs its environment {name!r}. Add --env module:attribute.")
        if args.judge is None and flags.uses_judge_flag(env, None):
            raise QakitError(f"{source} is not graded. Add --judge offline, or --judge with a model's name.")
        graders[name] = flags.chosen_grader(env, args.judge, **flags.judge_address(args))
        flags.require_named_judges([judge for each in graders_for(env, graders[name]) for judge in each.backends], args)
    return grade(runs, graders)


def _graded_again(runs: pl.DataFrame, source: str, args: argparse.Namespace) -> pl.DataFrame:
    """Grade a training run if a judge is named, or if it lacks verdicts and needs no judge.

    The trainer's rewards are kept, since the report shows their trends.
    """
    has_reference = runs["reference"].is_not_null()
    if args.judge is None:
        has_verdicts = "correct" in runs.columns and runs["correct"].count() > 0
        envs = map(find_environment, runs["env"].unique())
        needs_judge = any(env is None or flags.uses_judge_flag(env, None) for env in envs)
        if has_verdicts or needs_judge or not has_reference.any():
            return runs
    if not has_reference.any():
        raise QakitError(f"{source} holds no references, so --judge has nothing to grade against. Leave it out.")
    known = runs.filter(has_reference)
    rewards = [name for name in (*REWARD, *(f"r_{name}" for name in components_of(runs))) if name in runs.columns]
    graded = _graded(known, source, args).with_columns(known[name] for name in rewards)
    return pl.concat([graded, runs.filter(~has_reference)], how="diagonal_relaxed")
