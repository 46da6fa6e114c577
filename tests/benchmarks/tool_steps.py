"""How `tool_steps` scales on real episodes.

python tests/benchmarks/tool_steps.py RUN_FOLDER...

The folders' episodes are repeated as new tasks. Each copy's results differ, so that none could be read once for all.
Memory is the growth of the process's peak over the frame itself.
"""

import resource
import sys
import time

import polars as pl

import qakit as qa


def copy_of(episodes, number):
    content = pl.element().struct.with_fields(pl.field("content") + f" {number}")
    return episodes.with_columns(pl.col("task_id") + f"-{number}", pl.col("messages").list.eval(content))


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


if len(sys.argv) < 2:
    sys.exit(__doc__)
episodes = pl.concat([qa.load_runs(folder) for folder in sys.argv[1:]], how="diagonal_relaxed")
qa.tool_steps(episodes)
for size in (10_000, 100_000):
    rows = pl.concat(copy_of(episodes, number) for number in range(-(-size // episodes.height))).head(size)
    before, wall, cpu = peak_gigabytes(), time.perf_counter(), time.process_time()
    steps = qa.tool_steps(rows)
    print(
        f"{size:,} rows, {steps.height:,} calls: {time.perf_counter() - wall:.1f} s,",
        f"{time.process_time() - cpu:.1f} s of CPU, {peak_gigabytes() - before:.2f} GB over the {before:.2f} GB before",
    )
