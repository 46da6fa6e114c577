"""Graded frames made by hand or by chance, and the simulations that check the statistics on them."""

import numpy as np
import polars as pl

import qakit as qa

# name: (clusters, tasks in each, samples of each)
DESIGNS = {
    "independent, 10 tasks": (10, 1, 1),
    "independent, 200 tasks": (200, 1, 1),
    "repeated, 10 tasks x 8": (10, 1, 8),
    "repeated, 50 tasks x 4": (50, 1, 4),
    "clustered, 5 x 10 tasks": (5, 10, 1),
    "clustered, 20 x 10 tasks x 2": (20, 10, 2),
}


def graded(correct, **columns):
    """Make a graded frame with one task for each row, unless the columns say otherwise."""
    frame = pl.DataFrame({"correct": pl.Series(correct, dtype=pl.Boolean)})
    given = {
        "run": "a",
        "env": "general_reasoner",
        "task_id": pl.int_range(pl.len()).cast(pl.String),
        "stop": "answered",
        "verdict": pl.col("correct").replace_strict({True: "correct", False: "incorrect"}, default=None),
    } | columns
    for name, value in given.items():
        column = pl.Series(value) if isinstance(value, list | np.ndarray) else value
        frame = frame.with_columns((pl.lit(value) if isinstance(value, str | float) else column).alias(name))
    return frame.with_columns(sample=pl.int_range(pl.len()).over("run", "task_id"))


def drawn(rng, design, accuracy, draws, run="a"):
    """Draw a design many times. Clusters differ in difficulty (rows correlate by 0.5) and, twofold, in size."""
    clusters, tasks, samples = design
    sizes = rng.integers(tasks - tasks // 3, tasks + tasks // 3 + 1, draws * clusters)
    cluster = np.repeat(np.arange(draws * clusters), sizes * samples)
    chance = rng.beta(accuracy, 1 - accuracy, draws * clusters)[cluster]
    task = np.arange(len(cluster)) // samples
    columns = {"task_id": task.astype(str), "cluster": cluster.astype(str), "draw": cluster // clusters}
    return graded(rng.random(len(cluster)) < chance, run=run, chance=chance, **columns)


def covered(table, truth):
    return table.select(((pl.col("low") <= truth) & (pl.col("high") >= truth)).mean()).item()


def summarize_coverage(design, accuracy, draws):
    frame = drawn(np.random.default_rng(1), design, accuracy, draws)
    return covered(qa.summarize(frame, by="draw"), accuracy)


def hide_verdicts(rng, frame, kind, share):
    """Leave a share of the rows undecided: of the right ones, the wrong ones, or any."""
    eligible = {"right": pl.col("correct"), "wrong": ~pl.col("correct"), "mixed": pl.lit(True)}[kind]
    hidden = eligible & pl.lit(pl.Series(rng.random(frame.height) < share))
    return frame.with_columns(pl.when(~hidden).then(pl.col("correct", "verdict")))


def undecided_coverage(design, kind, share, draws):
    rng = np.random.default_rng(5)
    return covered(qa.summarize(hide_verdicts(rng, drawn(rng, design, 0.6, draws), kind, share), by="draw"), 0.6)


def rest_alarms(clusters, layout, accuracy, draws):
    """Return how often equal domains are said to differ. Each try is a run, and its own table."""
    rng = np.random.default_rng(6)
    frame = drawn(rng, (clusters, 10, 2), accuracy, draws)
    cluster, task = pl.col("cluster").cast(pl.Int64) % clusters, pl.col("task_id").cast(pl.Int64)
    domain = {"halves": cluster % 2, "five": cluster % 5, "one apart": cluster == 0, "across": task % 3}[layout]
    tables = (qa.summarize(each, by="domain") for each in frame.with_columns(domain=domain).partition_by("draw"))
    return np.mean([table["versus_rest_p"].min() < 0.05 for table in tables])


def compared(design, gain, draws):
    """Compare two runs that differ by `gain` on average, though on any one cluster either may be much the better."""
    rng = np.random.default_rng(2)
    a = drawn(rng, design, 0.6, draws)
    cluster = a["cluster"].cast(pl.Int64).to_numpy()
    other = rng.beta(0.6 + gain, 0.4 - gain, cluster.max() + 1)[cluster]
    return qa.compare(a, a.with_columns(run=pl.lit("b"), correct=rng.random(a.height) < other), by="draw")


def false_alarms(design, draws):
    return (compared(design, 0, draws)["p_unadjusted"] < 0.05).mean()


def judged_pairs(data, judge):
    """Give nq301's labelled answers with one of the stored verdicts."""
    pairs = pl.read_ndjson(data / "nq301" / "pairs.jsonl")
    return graded(pairs["judges"].struct[judge], task_id=pairs["question"], label=pairs["label"])


def partly_labelled(frame, labels, draws):
    """Correct the score from a random few labels, many times, each on tasks drawn anew from the frame's."""
    rng = np.random.default_rng(3)
    tasks = frame.group_by("task_id", maintain_order=True).agg("correct", "label")
    rows = tasks[rng.integers(0, tasks.height, tasks.height * draws)].with_row_index("task")
    rows = rows.select("correct", "label", task_id="task", draw=pl.col("task") // tasks.height)
    rows = rows.explode("correct", "label")
    chosen = pl.lit(rng.random(rows.height)).alias("lot")
    rows = rows.with_columns(chosen).with_columns(
        label=pl.when(pl.col("lot").rank().over("draw") <= labels).then("label")
    )
    return qa.corrected_accuracy(rows, by="draw")
