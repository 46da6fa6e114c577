"""How many topics of MMLU-Pro differ from their domain, how often noise gives one, and how `with_topics` scales.

QAKIT_DATA=<folder> python tests/benchmarks/topics.py (findings | speed | distinct) [a Parquet file of graded mmlu_pro]

`distinct` gives every row a text of its own, in one domain. Pass a file to keep grading out of the peak memory.
"""

import sys

import numpy as np
import polars as pl
from measuring import graded_mmlu_pro, measured

import qakit as qa

COLUMNS = ["run", "task_id", "sample", "cluster", "domain", "question", "correct"]
TRIES = 200


def differing(frame):
    return qa.summarize(frame, by=["domain", "topic"]).filter(pl.col("versus_rest_p") <= 0.05)


def findings(graded):
    rng = np.random.default_rng(0)
    graded = qa.with_topics(graded)
    found = differing(graded)
    print(f"All runs: {found['topic'].n_unique()} of {graded['topic'].n_unique()} topics differ in some run.")
    for (name,), run in graded.sort("run").group_by("run", maintain_order=True):
        print(f"{name} alone: {differing(run).height}")
    for topic, gap in found.group_by("topic").agg(pl.mean("versus_rest")).sort("versus_rest").rows():
        questions = graded.filter(topic=topic)["question"].unique().sort().to_list()
        print(f"\n{topic}: {gap:+.0%}, {len(questions)} questions")
        for question in rng.permutation(questions)[:10]:
            print("   ", " ".join(question.split())[:90])

    def shuffled(frame):
        order = pl.Series(rng.random(frame.height))
        return frame.with_columns(order=order).with_columns(pl.col("correct").sort_by("order").over("run", "domain"))

    for name, frame in [("all runs", graded), ("one run", graded.filter(pl.col("run") == pl.min("run")))]:
        alarms = sum(differing(shuffled(frame)).height > 0 for _ in range(TRIES))
        print(f"Verdicts shuffled within domains, {name}: a finding in {alarms} of {TRIES} tries.")


def speed(graded):
    copies = (graded.with_columns(pl.col("run") + f" {copy}") for copy in range(2))
    measure(pl.concat(copies).head(100_000))


def distinct(graded):
    """Join the start of one real question to the end of another of its domain."""
    questions = graded.select("domain", "question").unique().sort("domain", "question")["question"]
    rng = np.random.default_rng(0)
    first = rng.integers(len(questions), size=100_000)
    second = (first + rng.integers(1, 300, size=len(first))) % len(questions)
    halves = pl.DataFrame({"start": questions.gather(first), "end": questions.gather(second)})
    middle = pl.col("start").str.len_chars() // 2, pl.col("end").str.len_chars() // 2
    measure(halves.select(question=pl.col("start").str.head(middle[0]) + pl.col("end").str.slice(middle[1])))


def measure(large):
    qa.with_topics(large.head(500))
    for frame in (large[np.random.default_rng(0).permutation(large.height)[:10_000]], large):
        found, cost = measured(qa.with_topics, frame)
        print(f"{frame.height} rows, {frame['question'].n_unique()} texts, {found['topic'].n_unique()} topics: {cost}")


if __name__ == "__main__":
    real = graded_mmlu_pro(COLUMNS, __doc__)
    {"findings": findings, "speed": speed, "distinct": distinct}[sys.argv[1]](real)
