import numpy as np
import polars as pl
import pytest

from qakit.training.trend.phases import FALL, RISE, phases

RIGHT = pl.col("right")


def run_of(chances, seed=0, tasks=32, samples=4):
    draw = np.random.default_rng(seed)
    ease = draw.normal(0, 0.15, (len(chances), tasks, 1))
    right = draw.random((len(chances), tasks, samples)) < np.array(chances)[:, None, None] + ease
    place = np.arange(right.size)
    return pl.DataFrame({"step": place // (tasks * samples), "task_id": place // samples, "right": right.ravel()})


@pytest.mark.parametrize(
    ("chances", "expected"),
    [
        ([0.2] * 20 + [0.7] * 20, [(RISE, 20)]),
        ([0.2] * 12 + [0.7] * 14 + [0.1] * 14, [(RISE, 12), (FALL, 26)]),
        ([0.7] * 12 + [0.1] * 14 + [0.7] * 14, [(FALL, 12), (RISE, 26)]),
        ([0.8, 0.2], [(FALL, 1)]),
    ],
)
def test_rises_and_falls_are_dated_in_order(chances, expected):
    run = run_of(chances)
    found = phases(run, FALL, RIGHT)
    assert [(move.direction, move.onset) for move in found] == expected
    for level in (level for move in found for level in (move.before, move.after)):
        rows = run.filter(pl.col("step").is_between(level.first, level.last))
        assert level.mean == pytest.approx(rows["right"].mean())


@pytest.mark.parametrize("jitter", [0, 0.05])
def test_noise_seldom_gives_a_move(jitter):
    chances = np.random.default_rng(0).normal(0.5, jitter, (40, 60))
    assert sum(bool(phases(run_of(each, seed), FALL, RIGHT)) for seed, each in enumerate(chances)) <= 2


def test_a_fall_that_undecided_rows_could_undo_is_not_claimed():
    lost = (pl.col("step") >= 20) & RIGHT & (pl.col("task_id") % 4 > 0)
    run = run_of([0.5] * 40).with_columns(right=pl.when(~lost).then(RIGHT))
    assert phases(run, FALL, RIGHT)
    assert not phases(run, FALL, RIGHT, (pl.lit(False), pl.lit(True)))
