"""How many of a grader's errors the first 50 rows of each queue hold, on nq301.

QAKIT_DATA=<folder> python tests/benchmarks/queues.py
"""

import statistics
import time
import warnings

import polars as pl

import qakit as qa
from qakit.labels.queues import in_queue_order, queue_places

FIRST, SEEDS = 50, range(10)


def errors_found(graded, queue, seed):
    rows = in_queue_order(pl.int_range(graded.height, eager=True), queue_places(graded.drop("label"), queue, seed))
    first = graded[rows.head(FIRST)]
    return (first["correct"] != first["label"]).sum()


def main():
    warnings.simplefilter("ignore")
    runs = qa.load_example("nq301")
    by_gpt4 = qa.grade(runs, lambda row: row["gpt-4"], progress=False)
    gradings = {
        "GPT-4, beside BEM": by_gpt4,
        "GPT-4 alone": by_gpt4.drop("BEM"),
        "BEM, beside GPT-4": qa.grade(runs, lambda row: row["BEM"], progress=False),
    }
    for name, graded in gradings.items():
        expected = FIRST * (graded["correct"] != graded["label"]).sum() / graded.height
        print(f"{name}: {expected:.1f} expected at random")
        for queue in ("random", "informative"):
            started = time.process_time()
            found = [errors_found(graded, queue, seed) for seed in SEEDS]
            seconds = (time.process_time() - started) / len(SEEDS)
            print(f"  {queue}: {statistics.mean(found):.1f}, from {min(found)} to {max(found)}; {seconds:.2f} s of CPU")


if __name__ == "__main__":
    main()
