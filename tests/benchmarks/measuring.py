"""What the benchmarks of the analyses share: real graded rows, and the time and memory that a call takes."""

import resource
import sys
import time

import polars as pl

import qakit as qa


def graded_mmlu_pro(columns, usage):
    """Return these columns of the Parquet file in the second argument, or else grade the example."""
    if len(sys.argv) < 2:
        sys.exit(usage)
    if len(sys.argv) > 2:
        return pl.read_parquet(sys.argv[2], columns=columns)
    return qa.grade(qa.load_example("mmlu_pro"), [qa.Rules(), qa.Overlap()], progress=False).select(columns)


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def measured(function, *arguments):
    """Return a call's result, and as text its time and the process's peak memory."""
    start, used = time.perf_counter(), time.process_time()
    result = function(*arguments)
    seconds, cpu = time.perf_counter() - start, time.process_time() - used
    return result, f"{seconds:.2f} s, {cpu:.2f} s of CPU, peak {peak_gigabytes():.2f} GB"
