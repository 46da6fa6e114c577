"""Simulations of the intervals and tests for any value. Each try is a group of one frame."""

import numpy as np
import polars as pl

import qakit as qa

# name: (a function of the generator and a size, its true mean)
VALUES = {
    "normal": (lambda rng, size: rng.normal(0, 1, size), 0.0),
    "a score, rarely 0": (lambda rng, size: (rng.random(size) < 0.95) * rng.uniform(0.8, 1, size), 0.855),
    "a score, rarely 1": (lambda rng, size: 0.1 + 0.9 * (rng.random(size) < 0.05), 0.145),
    "lognormal, sigma 1": (lambda rng, size: rng.lognormal(5, 1, size), np.exp(5.5)),
    "lognormal, sigma 1.5": (lambda rng, size: rng.lognormal(-9, 1.5, size), np.exp(-9 + 1.125)),
}
# name: (tasks, samples of each)
SIZES = {"20 tasks": (20, 1), "50 tasks, 4 samples": (50, 4), "200 tasks": (200, 1)}


def valued(values, run="a", samples=1, **columns):
    """Make an ungraded frame whose column `x` holds the values."""
    row = pl.int_range(pl.len())
    frame = pl.DataFrame({"x": values, **columns})
    return frame.with_columns(run=pl.lit(run), task_id=(row // samples).cast(pl.String), sample=row % samples)


def tries(rng, name, size, draws, run="a"):
    """Draw a value many times. Half of a task's samples repeat one value, and the others are drawn anew."""
    tasks, samples = size
    rows = draws * tasks * samples
    draw = VALUES[name][0]
    values = np.where(rng.random(rows) < 0.5, np.repeat(draw(rng, draws * tasks), samples), draw(rng, rows))
    return valued(values, run, samples, draw=np.arange(rows) // (tasks * samples))


def mean_coverage(name, size, draws):
    table = qa.summarize(tries(np.random.default_rng(1), name, size, draws), by="draw", value="x")
    return table.select(pl.lit(VALUES[name][1]).is_between("mean_low", "mean_high").mean()).item()


def difference_coverage(name, size, draws):
    """Compare a run with another whose values are half as large."""
    rng = np.random.default_rng(2)
    a, b = (tries(rng, name, size, draws, run) for run in "ab")
    table = qa.compare(a, b.with_columns(pl.col("x") / 2), by="draw", value="x")
    return table.select(pl.lit(-VALUES[name][1] / 2).is_between("low", "high").mean()).item()


def power_at_detectable(tasks, draws, rates=True):
    """Give how often a true difference of the size that equal runs call `detectable` is found."""
    rng = np.random.default_rng(3)

    def run(name, gain):
        values = rng.random(tasks * draws) < 0.4 + gain if rates else rng.lognormal(5, 1, tasks * draws) + gain
        return valued(values, name, draw=np.arange(tasks * draws) // tasks)

    a = run("a", 0)
    gain = qa.compare(a, run("b", 0), by="draw", value="x")["detectable"].median()
    return (qa.compare(a, run("b", gain), by="draw", value="x")["p_unadjusted"] < 0.05).mean()


def false_gaps(runs, tasks, draws, rates=True):
    """Give how often a leaderboard of equal runs claims any gap. It corrects over its groups, so each try is a call."""
    rng = np.random.default_rng(4)
    frame = pl.concat(valued(np.zeros(tasks), f"run {number}") for number in range(runs))
    claimed = 0
    for _ in range(draws):
        ease = np.tile(rng.beta(2, 2, tasks), runs)
        values = rng.random(frame.height) < ease if rates else ease * rng.lognormal(5, 1, frame.height)
        claimed += qa.leaderboard(frame.with_columns(x=values), value="x")["rank"].max() > 1
    return claimed / draws
