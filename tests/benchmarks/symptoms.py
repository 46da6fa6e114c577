"""How `failure_modes` scales, and how well `loop` agrees with compression, on real replies.

python tests/benchmarks/symptoms.py RUNS.parquet...

Each file holds loaded runs, such as those of `qa.load_example("mmlu_pro")`. Rows are repeated as new tasks.
"""

import sys
import zlib

import polars as pl
from measuring import measured

import qakit as qa


def repeated(frame, size):
    copies = [frame.with_columns(pl.col("task_id") + f"-{copy}") for copy in range(-(-size // frame.height))]
    return pl.concat(copies).sort("task_id").head(size).rechunk()


for path in sys.argv[1:]:
    runs = pl.read_parquet(path)
    if "correct" not in runs.columns:
        runs = runs.with_columns(correct="source_correct")
    for size in (10_000, 100_000):
        found, cost = measured(qa.failure_modes, repeated(runs, size))
        print(f"{path}, {size:,} rows: {cost}")
    print(found["failure_mode"].value_counts(sort=True).rows())
    replies = found.unique("response").filter(pl.col("response").str.len_bytes() > 600)
    shares = pl.Series([len(zlib.compress(text.encode())) / len(text.encode()) for text in replies["response"]])
    loops = replies["symptoms"].list.contains("loop")
    for name, among in {"a tenth or less": shares <= 0.1, "over a quarter": shares > 0.25}.items():
        print(f"  compress to {name}: {loops.filter(among).sum():,} loops in {among.sum():,}", flush=True)
