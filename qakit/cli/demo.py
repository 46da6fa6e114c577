"""`qakit demo`."""

import argparse
import os
import shutil
import sys

import polars as pl

from qakit.analysis.reward_breakdown import reward_breakdown
from qakit.cli.flags import chosen_grader
from qakit.envs import BUILT_IN
from qakit.pipeline.grade import grade
from qakit.pipeline.load_tasks import load_tasks
from qakit.pipeline.run_agent import run_agent
from qakit.views.terminal import show_scores

# Sized for the embedded model on two cores. One search episode reads as much as ten of the other tasks.
_TASKS = 4
_SEARCH_TASKS = 1
_TURNS = 3


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="local", help="default: the embedded one")


def demo(args: argparse.Namespace) -> None:
    """Run a few starter tasks of each environment on the embedded model, with no key."""
    print(f"Running model-written starter tasks on {args.model}. The embedded model is a 720 MB download, once.")
    tasks, graders = [], {}
    for name, env in BUILT_IN.items():
        tasks.append(load_tasks(name, split="starter", n=_SEARCH_TASKS if env.search else _TASKS))
        graders[name] = chosen_grader(env, "offline")
    runs = run_agent(pl.concat(tasks, how="diagonal"), args.model, max_turns=_TURNS)
    show_scores(reward_breakdown(grade(runs, graders, progress=False)))

    program = "qakit" if shutil.which("qakit") else os.path.relpath(sys.argv[0])
    print(
        "\nThe embedded model is tiny and word overlap is a rough grader: this shows the tools, not a good score.\n"
        f"For real data:\n  {program} run pubmedqa --model local -n 20"
    )
