"""Measure how often `diagnose` quotes the step that MR-Ben's annotators marked as the first wrong one.

QAKIT_DATA=<folder> python tests/benchmarks/diagnosis.py --judge <model>
QAKIT_DATA=<folder> python tests/benchmarks/diagnosis.py --exchange <folder>

The solutions are read from <folder>/mr_ben/solutions.jsonl. With --exchange the judge can be anything that reads
files: each request is written to NAME.prompt.txt, and its reply is awaited in NAME.reply.txt. No label is in a request.
"""

import argparse
import json
import os
import re
from pathlib import Path

import polars as pl
from exchange import model_through_files
from scipy.stats import binomtest

import qakit as qa

STEP = re.compile(r"^Step (\d+):", re.MULTILINE)


def solutions():
    """Every solution is flawed, so all count as wrong, also the few that end on the right option."""
    lines = (Path(os.environ["QAKIT_DATA"]) / "mr_ben/solutions.jsonl").read_text().splitlines()
    records = [json.loads(line) for line in lines]
    rows = [
        {name: record[name] for name in ("run", "domain", "reference", "response", "first_error_step")}
        | {"question": f"{record['question']}\n\n{record['options']}"}
        for record in records
    ]
    return qa.load_runs(rows).with_columns(correct=False)


def quoted_step(row):
    """Give the one step in which the quote first stands, or None if it is missing or runs over several."""
    start = row["response"].find(row["cause_quote"]) if row["cause_quote"] else -1
    if start < 0:
        return None
    steps = [(found.start(), int(found[1])) for found in STEP.finditer(row["response"])]
    if any(start < place < start + len(row["cause_quote"]) for place, _ in steps):
        return None
    return [number for place, number in steps if place <= start][-1]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--judge")
    parser.add_argument("--exchange", type=Path)
    parser.add_argument("--n", type=int, default=60)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--out")
    args = parser.parse_args()
    arguments = {"n": args.n, "seed": args.seed, "out": args.out}
    if args.exchange:
        with model_through_files(args.exchange) as judge:
            diagnosed = qa.diagnose(solutions(), judge, concurrency=64, **arguments)
    else:
        diagnosed = qa.diagnose(solutions(), args.judge, **arguments)

    read = diagnosed.filter(pl.col("cause").is_not_null() | pl.col("cause_error").is_not_null())
    marked = [int(step) for step in read["first_error_step"]]
    hits = sum(quoted_step(row) == step for row, step in zip(read.iter_rows(named=True), marked, strict=True))
    low, high = binomtest(hits, read.height).proportion_ci()
    print(
        f"{hits} of {read.height} quotes lie in the first wrong step: {hits / read.height:.0%} ({low:.0%}-{high:.0%})."
    )
    print(f"Always naming step 2 gets {marked.count(2)}. Quotes that were found: {read['cause_quote'].count()}")
    causes = read.group_by("cause", "cause_description").agg(rows=pl.len(), weight=pl.sum("cause_weight"))
    for cause, description, rows, weight in causes.sort("weight", descending=True).iter_rows():
        print(f"{weight / diagnosed.height:4.0%} {rows:3} {cause}: {description}")


if __name__ == "__main__":
    main()
