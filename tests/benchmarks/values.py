"""How honest and how fast the tables are: the mean of any value, the leaderboard and suspect references.

QAKIT_DATA=... python tests/benchmarks/values.py statistics | references | speed GRADED.parquet
"""

import os
import sys
from pathlib import Path

import polars as pl
from measuring import measured

sys.path.insert(0, str(Path(__file__).parents[1]))
import value_simulations as sim

import qakit as qa

DRAWS = 1000


def statistics():
    print(f"| value ({DRAWS} draws) | mean, then difference, for: {'; '.join(sim.SIZES)}")
    for name in sim.VALUES:
        checks = (sim.mean_coverage, sim.difference_coverage)
        figures = [check(name, size, DRAWS) for check in checks for size in sim.SIZES.values()]
        print(f"| {name} |", *(f"{figure:.1%} |" for figure in figures))
    for rates in (True, False):
        powers = [f"{sim.power_at_detectable(tasks, DRAWS, rates):.1%}" for tasks in (50, 300)]
        print("rates" if rates else "lognormal", "found at `detectable`, 50 and 300 tasks:", *powers)
        print(f"  false gaps, 8 runs on 200 tasks, 300 draws: {sim.false_gaps(8, 200, 300, rates):.1%}")


def references():
    questions = pl.read_ndjson(Path(os.environ["QAKIT_DATA"]) / "mmlu_redux" / "questions.jsonl").rename(
        {"id": "task_id"}
    )
    about = ["task_id", "question", "options", "reference"]
    rows = questions.select(*about, pl.col("answers").struct.unnest())
    rows = rows.unpivot(index=about, variable_name="run", value_name="answer")
    graded = rows.with_columns(sample=0, correct=pl.col("answer").eq_missing(pl.col("reference")))
    flawed = questions.filter(~pl.col("error_type").is_in(["ok", "expert"]))["task_id"].to_list()
    share = qa.summarize_tasks(graded).head(50)["task_id"].is_in(flawed).mean()
    print(f"flawed among the first 50: {share:.0%}; among all: {len(flawed) / questions.height:.0%}")


def speed(path):
    real = pl.read_parquet(path).with_columns(length=pl.col("response").str.len_chars())
    calls = {
        "summarize": lambda frame: qa.summarize(frame, by="domain", value="length"),
        "compare": lambda frame: qa.compare(frame.filter(half=0), frame.filter(half=1), by="domain", value="length"),
        "leaderboard": lambda frame: qa.leaderboard(frame),
        "leaderboard of 100 runs": lambda frame: qa.leaderboard(_as_runs(frame, 100), value="length"),
        "summarize_tasks": qa.summarize_tasks,
    }
    for name, call in calls.items():
        runs = 2 if name == "compare" else real["run"].n_unique()
        times = []
        for size in (1_000, 10_000, 100_000):  # the first warms up
            times.append(f"{size:,} rows: {measured(call, _repeated(real, runs, size))[1]}")
        print(name, *times[1:], sep=" | ")


def _repeated(real, runs, size):
    """Give `size` real rows of the first runs, repeated as new tasks where there are too few."""
    names = real["run"].unique(maintain_order=True)[:runs].to_list()
    rows = real.filter(pl.col("run").is_in(names)).sort("task_id")
    copies = [
        rows.with_columns(pl.col("task_id", "cluster") + f"-{copy}", pl.col("question") + " " * copy)
        for copy in range(size // rows.height + 1)
    ]
    return pl.concat(copies).head(size).with_columns(half=(pl.col("run") != names[0]).cast(pl.Int8))


def _as_runs(frame, runs):
    row = pl.int_range(pl.len())
    return frame.drop("cluster").with_columns(run=(row % runs).cast(pl.String), task_id=(row // runs).cast(pl.String))


if __name__ == "__main__":
    {"statistics": statistics, "references": references, "speed": speed}[sys.argv[1]](*sys.argv[2:])
