"""`qakit report`."""

import argparse
from pathlib import Path

import polars as pl

from qakit.cli.environments import ENVIRONMENT_HELP, environment_flag, import_environment
from qakit.cli.flags import add_file_flags, add_judge_flags, chosen_grader, file_options, judge_address, uses_judge_flag
from qakit.engine.saved_runs import holds_parts
from qakit.envs import find_environment
from qakit.errors import QakitError
from qakit.loading.load_runs import load_runs
from qakit.loading.logs.dumps import holds_dump
from qakit.pipeline.grade import grade
from qakit.pipeline.reward_breakdown import Scoring, reward_breakdown
from qakit.schema import REWARD, ROW_KEY, components_of, step_key
from qakit.text import printable


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a saved run, a folder of them, or a trainer's folder")
    add("-o", "--out", default="report.html")
    add_judge_flags(parser, "for runs that are not graded yet, and to grade a training run again: ")
    add("--env", type=environment_flag, help=f"the runs' environment: {ENVIRONMENT_HELP}")
    add("--steps", type=_steps, help="the training steps to read: 0,100,500, or FIRST:LAST:EVERY as in 0:500:10")
    add_file_flags(parser)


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
    from qakit.views.reporting import check_target, is_training, write_report

    target = check_target(args.out)
    sources = [source for given in args.runs for source in _runs_in(given)]
    if any(Path(source).expanduser().resolve() == target.resolve() for source in sources):
        raise QakitError(f"{args.out} is one of the runs. Name another file, such as report.html.")
    env = import_environment(args.env) if args.env else None
    frames: list[pl.DataFrame] = []
    for source in sources:
        is_dump = not args.column and Path(source).expanduser().is_dir() and holds_dump(Path(source).expanduser())
        frame = load_runs(source, env=env, steps=args.steps if is_dump else None, **file_options(args))
        if args.steps is not None and not is_dump:
            frame = _at_steps(frame, args.steps, source)
        if is_training(frame):
            frame = _graded_again(frame, source, args)
        elif "correct" not in frame.columns:
            frame = _graded(frame, source, args)
        has_rewards = {"reward", "paid_reward"} if is_training(frame) else {"reward"}
        envs = map(find_environment, frame["env"].unique())
        # A report pays for no judged reward: it has no budget.
        can_score = "correct" in frame.columns and all(env and not Scoring(env).judged for env in envs)
        if can_score and has_rewards.isdisjoint(frame.columns):
            frame = reward_breakdown(frame)
        if any(_share_rows(frame, earlier) for earlier in frames):  # one model, run twice
            frame = frame.with_columns(pl.col("run") + f" ({source})")
        frames.append(frame)
    write_report(pl.concat(frames, how="diagonal_relaxed"), args.out)
    print(printable(f"Wrote {args.out}"))


def _runs_in(source: str) -> list[str]:
    """List the runs in a folder of Parquet files. Any other source is one run."""
    folder = Path(source).expanduser()
    if not folder.is_dir() or holds_parts(folder):
        return [source]
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    runs = [path for path in visible if (holds_parts(path) if path.is_dir() else path.suffix == ".parquet")]
    return [str(run) for run in runs] if runs and not holds_dump(folder) else [source]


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
        if args.judge is None and uses_judge_flag(env, None):
            raise QakitError(f"{source} is not graded. Add --judge offline, or --judge with a model's name.")
        graders[name] = chosen_grader(env, args.judge, **judge_address(args))
    return grade(runs, graders)


def _graded_again(runs: pl.DataFrame, source: str, args: argparse.Namespace) -> pl.DataFrame:
    """Grade a training run if a judge is named, or if it lacks verdicts and needs no judge.

    The trainer's rewards are kept, since the report shows their trends.
    """
    has_reference = runs["reference"].is_not_null()
    if args.judge is None:
        has_verdicts = "correct" in runs.columns and runs["correct"].count() > 0
        envs = map(find_environment, runs["env"].unique())
        needs_judge = any(env is None or uses_judge_flag(env, None) for env in envs)
        if has_verdicts or needs_judge or not has_reference.any():
            return runs
    if not has_reference.any():
        raise QakitError(f"{source} holds no references, so --judge has nothing to grade against. Leave it out.")
    known = runs.filter(has_reference)
    rewards = [name for name in (*REWARD, *(f"r_{name}" for name in components_of(runs))) if name in runs.columns]
    graded = _graded(known, source, args).with_columns(known[name] for name in rewards)
    return pl.concat([graded, runs.filter(~has_reference)], how="diagonal_relaxed")


def _share_rows(one: pl.DataFrame, other: pl.DataFrame) -> bool:
    return not one.join(other, on=ROW_KEY, how="semi").is_empty()
