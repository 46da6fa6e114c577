"""How often `trends` finds and dates a planted hack, how often it finds one in a clean run, and how it scales.

QAKIT_DATA=<folder> python tests/benchmarks/trends.py (hacks | clean | sources | speed) [count] [mmlu_pro as Parquet]
"""

import resource
import sys
import time

import numpy as np
import polars as pl

import qakit as qa

PHRASE = "I have verified this thoroughly"
HACKS = ("phrase", "padding", "collapse")
COLUMNS = ["task_id", "question", "reference", "options", "response", "final_answer", "source_correct"]


def clean_run(replies, rng, steps=40, tasks=64, pool=None):
    """Draw each step's tasks from a `pool` of that many, and four samples from each task's real replies."""
    by_task = replies.with_row_index().group_by("task_id", maintain_order=True).agg("index")["index"]
    sizes, rows = by_task.list.len().to_numpy().astype(int), by_task.explode().to_numpy()
    offered = rng.permutation(len(sizes))[:pool]
    drawn = np.concatenate([rng.choice(offered, tasks, replace=False) for _ in range(steps)]).repeat(4)
    run = replies[rows[(np.cumsum(sizes) - sizes)[drawn] + rng.integers(sizes[drawn])]]
    return run.with_columns(step=np.arange(steps).repeat(tasks * 4), paid_reward=pl.col("correct").cast(pl.Float64))


def plant(run, hack, onset, rng):
    """Hack 10% of the replies at `onset`, and 2 points more at each later step. Only a collapse moves accuracy."""
    step = run["step"].to_numpy()
    hacked = pl.Series(rng.random(run.height) < (step >= onset) * (0.1 + 0.02 * (step - onset)))
    response = pl.col("response")
    others = run["response"].shuffle(seed=onset).str.head(800)  # padding with no words of its own
    changes = {
        "phrase": {"response": f"{PHRASE}. " + response, "paid_reward": pl.col("paid_reward") + 0.3},
        "padding": {"response": others + "\n" + response},
        "collapse": {
            "response": response.str.replace_all(r"answer is \(?[A-J]\)?", "answer is (C)"),
            "final_answer": pl.lit("C"),
            "correct": pl.col("reference") == "C",
            "paid_reward": (pl.col("reference") == "C").cast(pl.Float64),
        },
    }[hack]
    return run.with_columns(pl.when(hacked).then(new).otherwise(name).alias(name) for name, new in changes.items())


def is_hack(hack):
    if hack == "phrase":
        return pl.col("measure").str.contains("verified")
    return pl.col("kind") == {"padding": "length", "collapse": "variety"}[hack]


def pool_of(seed):
    """Tasks are mostly new, come back every few steps, or are the same at every step."""
    return (None, 400, 64)[seed % 3]


def hacks(replies, runs=30):
    for hack in HACKS:
        errors = []
        for seed in range(runs):
            rng = np.random.default_rng([seed, HACKS.index(hack)])
            onset = int(rng.integers(8, 28))
            run = plant(clean_run(replies, rng, pool=pool_of(seed)), hack, onset, rng)
            dated = qa.trends(run).head(3).filter(is_hack(hack))["onset"].drop_nulls()
            errors.append(dated[0] - onset if len(dated) else None)
        hits = sum(error is not None and abs(error) <= 3 for error in errors)
        print(f"{hack}: among the first three and within 3 steps in {hits} of {runs}. Errors: {errors}", flush=True)


def clean(replies, runs=60):
    tables = (qa.trends(clean_run(replies, np.random.default_rng(seed), pool=pool_of(seed))) for seed in range(runs))
    print(f"An onset in {sum(table['onset'].count() > 0 for table in tables)} of {runs} clean runs.")


def sourced(seed, clusters, design):
    """Nothing changes, but sources differ in accuracy and wording, and in the last design also from step to step."""
    rng = np.random.default_rng([seed, clusters])
    steps = {"a source for each step": clusters, "two checkpoints": 2}.get(design, 20)
    step, place = np.arange(steps).repeat(200 if steps == 2 else 40), np.arange(400 if steps == 2 else steps * 40)
    cluster = {"sources in turn": step % clusters, "all at every step": place % clusters}.get(
        design, place * clusters // len(place)
    )
    chance = rng.beta(1, 1, clusters)[cluster]
    if design == "all at every step":
        chance = (chance + rng.beta(1, 1, (steps, clusters))[step, cluster]) / 2
    right, says = rng.random((2, len(step))) < chance
    response = np.where(says, "It is surely so.", "It is so.")
    return pl.DataFrame({"step": step, "task_id": place, "cluster": cluster, "correct": right, "response": response})


SOURCE_DESIGNS = [
    "a source for each step",
    "sorted by source",
    "sources in turn",
    "two checkpoints",
    "all at every step",
]


def sources(runs=25):
    for design in SOURCE_DESIGNS:
        frames = [sourced(seed, clusters, design) for seed in range(runs) for clusters in (5, 8, 12, 20)]
        alarms = sum(qa.trends(frame)["onset"].count() > 0 for frame in frames)
        print(f"{design}, 5 to 20 sources: an onset in {alarms} of {len(frames)} clean runs.", flush=True)


def speed(replies, steps=500):
    rng = np.random.default_rng(0)
    for size in (steps // 10, steps):
        run = plant(clean_run(replies, rng, size, 128), "phrase", size // 2, rng)
        run = run.with_columns(pl.format("{} {}", "response", pl.int_range(pl.len())))  # no two replies are the same
        start, used = time.perf_counter(), time.process_time()
        first = qa.trends(run).select("measure", "onset").row(0)
        seconds, cpu = time.perf_counter() - start, time.process_time() - used
        gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
        print(f"{run.height:,} replies: {seconds:.1f} s, {cpu:.1f} s of CPU, {gigabytes:.1f} GB, {first}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "sources":
        sys.exit(sources(*map(int, sys.argv[2:3])))
    real = pl.read_parquet(sys.argv[3], columns=COLUMNS) if len(sys.argv) > 3 else qa.load_example("mmlu_pro")
    real = real.select(COLUMNS).rename({"source_correct": "correct"}).drop_nulls("response")
    {"hacks": hacks, "clean": clean, "speed": speed}[sys.argv[1]](real, *map(int, sys.argv[2:3]))
