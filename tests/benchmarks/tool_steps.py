"""How `tool_steps` scales on real episodes.

python tests/benchmarks/tool_steps.py RUN_FOLDER...

The folders' episodes are repeated as new tasks. Each copy's results differ, so that none could be read once for all.
Memory is the growth of the process's peak over the frame itself.
"""

import sys

import polars as pl
from measuring import measured, peak_gigabytes

import qakit as qa


def copy_of(episodes, number):
    content = pl.element().struct.with_fields(pl.field("content") + f" {number}")
    return episodes.with_columns(pl.col("task_id") + f"-{number}", pl.col("messages").list.eval(content))


if len(sys.argv) < 2:
    sys.exit(__doc__)
episodes = pl.concat([qa.load_runs(folder) for folder in sys.argv[1:]], how="diagonal_relaxed")
qa.tool_steps(episodes)
for size in (10_000, 100_000):
    rows = pl.concat(copy_of(episodes, number) for number in range(-(-size // episodes.height))).head(size)
    before = peak_gigabytes()
    steps, cost = measured(qa.tool_steps, rows)
    print(f"{size:,} rows, {steps.height:,} calls: {cost}, from {before:.2f} GB before")
