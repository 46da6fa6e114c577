"""`qakit report`."""

import argparse

import polars as pl

from qakit.analysis.reward_breakdown import reward_breakdown
from qakit.cli.environments import ENVIRONMENT_HELP, environment_flag, import_environment
from qakit.cli.flags import JUDGE_HELP, add_file_flags, chosen_grader, file_options, uses_judge_flag
from qakit.envs import find_environment
from qakit.errors import QakitError
from qakit.pipeline.grade import grade
from qakit.pipeline.load_runs import load_runs
from qakit.schema import REWARD, ROW_KEY, components_of
from qakit.text import printable


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a saved file or folder, or a trainer's folder")
    add("-o", "--out", default="report.html")
    add("--judge", help=f"for runs that are not graded yet, and to grade a training run again: {JUDGE_HELP}")
    add("--env", type=environment_flag, help=f"the runs' environment: {ENVIRONMENT_HELP}")
    add_file_flags(parser)


def report(args: argparse.Namespace) -> None:
    """Write tables, figures and sample failures as one self-contained page."""
    from qakit.views.report import is_training, write_report

    env = import_environment(args.env) if args.env else None
    frames: list[pl.DataFrame] = []
    for source in args.runs:
        frame = load_runs(source, env=env, **file_options(args))
        if is_training(frame):
            frame = _graded_again(frame, source, args.judge)
        elif "correct" not in frame.columns:
            frame = _graded(frame, source, args.judge)
        has_rewards = {"reward", "paid_reward"} if is_training(frame) else {"reward"}
        can_score = "correct" in frame.columns and all(map(find_environment, frame["env"].unique()))
        if can_score and has_rewards.isdisjoint(frame.columns):
            frame = reward_breakdown(frame)
        if any(_share_rows(frame, earlier) for earlier in frames):  # one model, run twice
            frame = frame.with_columns(pl.col("run") + f" ({source})")
        frames.append(frame)
    write_report(pl.concat(frames, how="diagonal_relaxed"), args.out)
    print(printable(f"Wrote {args.out}"))


def _graded(runs: pl.DataFrame, source: str, judge: str | None) -> pl.DataFrame:
    graders = {}
    for name in runs["env"].unique(maintain_order=True):
        env = find_environment(name)
        if env is None:
            raise QakitError(f"{source} is not graded, and needs its environment {name!r}. Add --env module:attribute.")
        if judge is None and uses_judge_flag(env, judge):
            raise QakitError(f"{source} is not graded. Add --judge offline, or --judge with a model's name.")
        graders[name] = chosen_grader(env, judge)
    return grade(runs, graders)


def _graded_again(runs: pl.DataFrame, source: str, judge: str | None) -> pl.DataFrame:
    """Grade a training run if a judge is named, or if it lacks verdicts and needs no judge.

    The trainer's rewards are kept, since the report shows their trends.
    """
    has_reference = runs["reference"].is_not_null()
    if judge is None:
        has_verdicts = "correct" in runs.columns and runs["correct"].count() > 0
        envs = map(find_environment, runs["env"].unique())
        needs_judge = any(env is None or uses_judge_flag(env, None) for env in envs)
        if has_verdicts or needs_judge or not has_reference.any():
            return runs
    if not has_reference.any():
        raise QakitError(f"{source} holds no references, so --judge has nothing to grade against. Leave it out.")
    known = runs.filter(has_reference)
    rewards = [name for name in (*REWARD, *(f"r_{name}" for name in components_of(runs))) if name in runs.columns]
    graded = _graded(known, source, judge).with_columns(known[name] for name in rewards)
    return pl.concat([graded, runs.filter(~has_reference)], how="diagonal_relaxed")


def _share_rows(one: pl.DataFrame, other: pl.DataFrame) -> bool:
    return not one.join(other, on=ROW_KEY, how="semi").is_empty()
