"""`qakit demo`."""

import argparse
import os
import shutil
import sys

import polars as pl

from qakit.cli.flags import chosen_grader
from qakit.envs import BUILT_IN
from qakit.errors import quietly
from qakit.loading.load_example import load_example
from qakit.loading.load_tasks import load_tasks
from qakit.pipeline.grade import grade
from qakit.pipeline.reward_breakdown import reward_breakdown
from qakit.pipeline.run_agent import run_agent
from qakit.scores.leaderboard import leaderboard
from qakit.scores.summary import summarize
from qakit.tables.downloads import Unavailable
from qakit.text import printable
from qakit.views.terminal import show_scores

# Sized for the embedded model on two cores. One search episode reads as much as ten of the other tasks.
_TASKS = 4
_SEARCH_TASKS = 1
_TURNS = 3
_REPORT = "runs/demo.html"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="local", help="default: the embedded one")


def demo(args: argparse.Namespace) -> None:
    """Run a few starter tasks of each environment with no key, show a finding on real models, and write a report."""
    from qakit.views.reporting.page import report

    scored = _run_starter_tasks(args.model)
    show_scores(scored, advice="Only a judge can decide those, and the demo uses none.")
    print("\nThe tasks are few: this shows the tools, and is no measure of a model.")

    published = _published_answers()
    if published is None:
        page = report(scored, _REPORT)
        subject = "these runs"
    else:
        print(_finding(published))
        page = report(published, _REPORT)
        subject = f"those {published['run'].n_unique()} models"
    print(printable(f"\nA report on {subject} is in {page.resolve()}. Open it in a browser."))

    program = "qakit" if shutil.which("qakit") else os.path.relpath(sys.argv[0])
    print(
        "\nTo try next:\n"
        f"  {program} run pubmedqa --model local -n 20              # real tasks\n"
        f"  {program} run quiz.csv --model local --judge offline    # your file, with a question and an answer column\n"
        f"  {program} report runs                                   # a report on what you ran"
    )


def _run_starter_tasks(model: str) -> pl.DataFrame:
    download = " The embedded model is a 720 MB download, once." if model == "local" else ""
    print(printable(f"Running model-written starter tasks on {model}.{download}"))
    tasks, graders = [], {}
    for name, env in BUILT_IN.items():
        tasks.append(load_tasks(name, split="starter", n=_SEARCH_TASKS if env.search else _TASKS))
        graders[name] = chosen_grader(env, "offline")
    runs = run_agent(pl.concat(tasks, how="diagonal"), model, max_turns=_TURNS)
    with quietly():  # the table counts the undecided rows
        return reward_breakdown(grade(runs, graders, progress=False))


def _published_answers() -> pl.DataFrame | None:
    """Return real models' graded answers on PubMedQA, or None if they cannot be fetched."""
    try:
        runs = load_example("pubmedqa_models")
    except Unavailable:
        return None
    return grade(runs, progress=False)


def _finding(graded: pl.DataFrame) -> str:
    """Say which models can be told apart, and on which reference answer they do worst."""
    board = leaderboard(graded)
    best = board.row(0, named=True)
    pooled = graded.with_columns(run=pl.lit("all"), sample=pl.int_range(pl.len()).over("task_id"))
    references = summarize(pooled, by="reference").sort("accuracy", descending=True)
    lines = [
        f"\nA real finding, from {board.height} models' published answers to {best['n']} PubMedQA questions:",
        f"  {best['run']} scores highest, at {best['mean']:.1%}. A paired test puts it above "
        f"{len(best['beats'])} of the other {board.height - 1}.",
        "  Together, the models are right on",
    ]
    for row in references.iter_rows(named=True):
        interval = f"95% interval {row['low']:.0%} to {row['high']:.0%}"
        questions = f'the {row["tasks"]} questions whose answer is "{row["reference"]}"'
        lines.append(f"    {row['accuracy']:.0%} of {questions} ({interval})")
    return "\n".join(lines)
