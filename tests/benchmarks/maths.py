"""Time the keyless graders and math-verify on the distinct pairs of reference and final answer in `reasoning_gym`.

python tests/benchmarks/maths.py [SAMPLE]

Each one's imports are timed with it. With SAMPLE, math-verify gets that many seeded pairs and its time is scaled up,
which overstates it, since its parser warms up and its cache holds fewer of the references.
"""

import logging
import os
import sys
import time
import warnings

import polars as pl

import qakit as qa


def timed(work, pairs):
    """Return the seconds of wall time and of CPU, with that of any child process."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    accepted = work(pairs)
    wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
    print(f"{work.__name__}: {pairs.height} pairs, {accepted} accepted, {wall:.1f} s, CPU {cpu:.1f} s", flush=True)
    return wall, cpu


def with_qakit(pairs):
    return qa.grade(pairs, [qa.Rules(), qa.Overlap()], progress=False)["correct"].sum()


def with_math_verify(pairs):
    from math_verify import parse, verify

    logging.disable(logging.WARNING)
    return sum(verify(parse(f"${a}$"), parse(f"${b}$")) for a, b in pairs.select("reference", "answer").rows())


def main(sample=None):
    warnings.simplefilter("ignore")
    runs = qa.load_example("reasoning_gym").with_columns(answer=pl.col("final_answer")).drop_nulls("answer")
    pairs = runs.unique(["reference", "answer"], keep="first", maintain_order=True).sort("task_id", maintain_order=True)
    theirs = pairs.sample(int(sample), seed=0) if sample else pairs
    ours, peer = timed(with_qakit, pairs), timed(with_math_verify, theirs)
    wall, cpu = (b * pairs.height / theirs.height / a for a, b in zip(ours, peer, strict=True))
    print(f"qakit is {wall:.1f} times as fast by wall time, and {cpu:.1f} by CPU.")


if __name__ == "__main__":
    main(*sys.argv[1:])
