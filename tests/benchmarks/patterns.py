"""How often `patterns` finds a planted weak spot or something in noise, and how it scales.

QAKIT_DATA=<folder> python tests/benchmarks/patterns.py (statistics | speed) [a Parquet file of graded mmlu_pro]
"""

import sys

import numpy as np
import polars as pl
from measuring import graded_mmlu_pro, measured

import qakit as qa
from qakit.failures.phrase_effects import find_effects
from qakit.failures.phrases import count_phrases

COLUMNS = ["run", "task_id", "domain", "question", "response", "correct"]
TRIES = 100


def searcher(frame, text):
    """Tokenise once, and give the phrases with a function from values to the first three findings."""
    phrases = count_phrases(frame[text])
    strata, tasks = frame.select(pl.struct("run", "domain").rank("dense") - 1, pl.col("task_id").rank("dense") - 1)
    strata, tasks = strata.to_numpy().astype(int), tasks.to_numpy().astype(int)
    return phrases, lambda values: list(find_effects(phrases, values.astype(float), strata, tasks, tasks, 3))


def statistics(graded):
    rng = np.random.default_rng(0)
    one_run = graded.filter(pl.col("run") == pl.col("run").first())
    size = one_run.height
    phrases, search = searcher(one_run, "question")
    counts = np.diff(phrases.matrix.indptr)
    single = [each for each in np.flatnonzero((counts >= 50) & (counts <= 200)) if len(phrases.tokens(each)) == 1]
    words = [each for each in single if phrases.tokens(each)[0].isalpha()]
    hits = 0
    for word in rng.choice(words, TRIES):
        chances = np.full(size, 0.7)
        chances[phrases.rows(word)] = 0.19
        hits += any(phrases.tokens(word)[0] in phrases.tokens(each) for each in search(rng.random(size) < chances))
    print(f"A weak word (70% to 19%) in {size} questions is among the first three in {hits} of {TRIES} tries.")

    def false_alarms(name, search, draw, tries=TRIES // 2):
        print(f"{name}: a finding in {sum(bool(search(draw())) for _ in range(tries))} of {tries} tries.")

    correct = one_run["correct"].to_numpy()
    false_alarms("Questions, shuffled accuracy", search, lambda: rng.permutation(correct), TRIES)
    false_alarms("Questions, 98% accuracy", search, lambda: rng.random(size) < 0.98)
    false_alarms("Questions, log-normal values", search, lambda: rng.lognormal(0, 1.5, size))

    runs = graded.filter(pl.len().over("task_id") == graded["run"].n_unique()).sort("task_id", "run")
    runs = runs.head(1000 * graded["run"].n_unique())
    by_task = runs["correct"].to_numpy().reshape(1000, -1)
    search = searcher(runs, "response")[1]
    false_alarms("Replies of all runs, tasks shuffled", search, lambda: rng.permutation(by_task).ravel())


def speed(graded):
    # Each copy's text differs, so that none could be read once for all.
    copies = (graded.drop("question").with_columns(pl.col("task_id", "response") + f" {copy}") for copy in range(2))
    large = pl.concat(copies).head(100_000)
    qa.patterns(large.head(500))
    for frame in (large.sample(10_000, seed=0), large):
        found, cost = measured(qa.patterns, frame)
        print(f"{frame.height} rows, {found.height} findings: {cost}")


if __name__ == "__main__":
    real = graded_mmlu_pro(COLUMNS, __doc__).drop_nulls(["correct", "response"])
    {"statistics": statistics, "speed": speed}[sys.argv[1]](real)
