"""The tables of any value: summarize, compare, leaderboard and summarize_tasks."""

import numpy as np
import polars as pl
import pytest
import value_simulations as sim
from simulations import graded
from value_simulations import valued

import qakit as qa


def test_a_flag_gets_the_interval_of_accuracy_and_rewards_get_their_own():
    frame = graded([True, False, True, None], reward=[1.0, 0.2, 0.7, None], stop="error")
    row = qa.summarize(frame, value="correct").row(0, named=True)
    assert [row[name] for name in ("mean", "mean_low", "mean_high")] == [row["accuracy"], row["low"], row["high"]]
    assert 0 <= row["reward_low"] < row["reward"] < row["reward_high"] <= 1
    assert (row["unscored"], row["missing"]) == (1, 1)


def test_an_ungraded_frame_is_summarised_and_copies_do_not_narrow_the_interval():
    values = [3.0, 10.0, 4.0, 80.0, 7.0, float("nan")]
    once, copies = (qa.summarize(valued(np.repeat(values, n), samples=n), value=pl.col("x") * 2) for n in (1, 8))
    assert once.select("mean", "missing", "accuracy").row(0) == (pytest.approx(41.6), 1, None)
    assert copies["mean_low", "mean_high"].row(0) == pytest.approx(once["mean_low", "mean_high"].row(0))
    assert qa.summarize(valued([5.0]), value="x")["mean", "mean_low", "mean_high"].row(0) == (5, None, None)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("nothing", "needs the column nothing"),
        (pl.col("nothing"), "could not work out"),
        ("run", "needs numbers"),
        (pl.col("x").mean(), "one number for each row"),
        (pl.col("x") / 0, "infinite"),
        (len, "name or a polars expression"),
    ],
)
def test_a_bad_value_is_explained(value, said):
    frame = valued([1.0, 2.0])
    for function, frames in ((qa.summarize, [frame]), (qa.compare, [frame, frame]), (qa.leaderboard, [frame])):
        with pytest.raises(qa.QakitError, match=said):
            function(*frames, value=value)


@pytest.mark.parametrize("name", sim.VALUES)
def test_intervals_cover(name):
    assert sim.mean_coverage(name, (30, 2), 400) >= 0.92
    assert sim.difference_coverage(name, (30, 2), 400) >= 0.92


def test_pairing_finds_a_small_change_in_a_long_tailed_value():
    lengths = np.random.default_rng(0).lognormal(6, 1, 200)
    table = qa.compare(valued(lengths), valued(lengths * 1.05, "b"), value="x")
    row = table.row(0, named=True)
    assert row["difference"] == pytest.approx(0.05 * lengths.mean())
    assert row["low"] > 0 and row["p_value"] < 0.01 and row["better"] == 200
    assert table.columns == qa.compare(graded([True]), graded([True], run="b")).columns
    ax = qa.plots.differences(table)
    assert ax.lines[-1].get_xdata()[0] == row["difference"] and "difference in x" in ax.get_xlabel()


def test_the_interval_excludes_zero_exactly_when_the_test_does():
    rng = np.random.default_rng(0)
    a, b = (sim.tries(rng, "lognormal, sigma 1", (30, 1), 300, run) for run in "ab")
    table = qa.compare(a, b.with_columns(pl.col("x") * 2), by="draw", value="x")
    found = table["p_unadjusted"] < 0.05
    assert 0 < found.mean() < 1
    assert found.to_list() == ((table["low"] > 0) | (table["high"] < 0)).to_list()


@pytest.mark.parametrize("rates", [True, False])
def test_a_detectable_difference_is_found_about_four_times_in_five(rates):
    assert 0.72 < sim.power_at_detectable(100, 400, rates) < 0.9


def board():
    right = {"weak": 20, "close": 79, "best": 80}
    return pl.concat(graded([task < count for task in range(100)], run=run) for run, count in right.items())


def test_the_leaderboard_claims_only_real_gaps():
    table = qa.leaderboard(board())
    assert table["run", "n", "mean", "beats", "rank"].rows() == [
        ("best", 100, 0.8, ["weak"], 1),
        ("close", 100, 0.79, ["weak"], 1),
        ("weak", 100, 0.2, [], 3),
    ]
    assert qa.leaderboard(board(), value=~pl.col("correct"))["beats"][0].to_list() == ["close", "best"]
    assert sim.false_gaps(6, 60, 15) <= 0.07
    assert [label.get_text() for label in qa.plots.leaderboard(table).get_yticklabels()] == ["best", "close", "weak"]


def test_the_leaderboard_uses_shared_tasks_and_outlives_a_run_that_failed():
    frame = pl.concat([board().slice(10), graded([None] * 100, run="down", stop="error")])
    with pytest.warns(UserWarning, match="90 of 100"):
        table = qa.leaderboard(frame)
    assert table["run", "n", "left_out", "rank"].rows() == [
        ("best", 90, 10, 1),
        ("close", 90, 10, 1),
        ("weak", 90, 0, 3),
        ("down", 0, 100, None),
    ]
    with pytest.raises(qa.QakitError, match="no task on which every run"):
        qa.leaderboard(board().with_columns(pl.col("task_id") + pl.col("run")))


def test_each_group_has_its_own_ranking():
    frame = board().with_columns(easy=pl.col("task_id").cast(pl.Int64) < 20)
    table = qa.leaderboard(frame, by="easy")
    assert table["easy", "n", "rank"].rows() == [(False, 80, 1), (False, 80, 1), (False, 80, 3), *[(True, 20, 1)] * 3]


def answered(**runs):
    """Grade answers to tasks whose reference is 7."""
    frames = [
        graded([answer and answer == "7" for answer in answers], run=run, answer=answers, question="Q", reference="7")
        for run, answers in runs.items()
    ]
    return pl.concat(frames).with_columns(stop=pl.when(pl.col("answer").is_null()).then(pl.lit("error")))


def test_the_reference_is_not_proposed_in_its_own_place():
    frame = answered(a=["7"], b=["7"], c=["7"]).with_columns(correct=False)
    assert qa.summarize_tasks(frame)["suspicion", "proposed_reference"].row(0) == (0, None)


@pytest.mark.parametrize(
    ("answers", "proposed"),
    [
        (["1", "2", "3"], None),
        (["I cannot see the figure."] * 3, None),
        (["I don't know", "I don't know", "4"], None),
        (["N/A"] * 3, None),
        (["I don't know", "4", "4"], "4"),
    ],
)
def test_only_an_answer_that_runs_agree_on_is_proposed(answers, proposed):
    frame = answered(**{run: [answer] for run, answer in zip("abc", answers, strict=True)})
    assert qa.summarize_tasks(frame)["proposed_reference"].item() == proposed


def test_one_run_cannot_propose_by_repeating_itself_nor_two_against_runs_that_may_be_right():
    frame = graded([False] * 4, task_id="t", answer="4", question="Q", reference="7")
    assert qa.summarize_tasks(frame)["proposed_reference"].item() is None
    frame = answered(a=["4"], b=["4"], c=["seven"], d=["sept"], e=["VII"])
    task = qa.summarize_tasks(frame.with_columns(correct=pl.when(answer="4").then(False))).row(0, named=True)
    assert [task[name] for name in ("undecided", "solve_rate", "signal", "proposed_reference")] == [3, None, None, None]


@pytest.mark.parametrize("kind", ["costs", "flags", "scores", "penalties", "shifted"])
def test_the_test_does_not_depend_on_the_unit(kind):
    rng = np.random.default_rng(5)
    costs = rng.normal(0.3, 0.005, 120)
    a, b = {
        "costs": (costs, costs + rng.normal(0.004, 0.003, 120)),
        "flags": (1.0 * (rng.random(120) < 0.4), 1.0 * (rng.random(120) < 0.6)),
        "scores": (rng.choice([0.1, 0.3, 1], 120), rng.choice([0.1, 0.3, 1], 120, p=[0.2, 0.3, 0.5])),
        "penalties": (-rng.lognormal(0, 1, 120), -rng.lognormal(0.3, 1, 120)),
        "shifted": (costs, costs + 0.001),
    }[kind]
    a, b = valued(a, samples=3), valued(b, "b", samples=3)
    first = qa.compare(a, b, value="x")
    assert kind != "costs" or first["p_value"].item() < 1e-4
    for unit in (1e-7, 0.3, 1000):
        again = qa.compare(a, b, value=pl.col("x") * unit)
        assert again["p_value"].item() == pytest.approx(first["p_value"].item(), rel=1e-6)
        assert again["low"].item() == pytest.approx(unit * first["low"].item(), rel=1e-6)
        assert qa.leaderboard(pl.concat([a, b]), value=pl.col("x") * unit)["rank"].max() == 1 + (
            first["p_value"].item() < 0.05
        )


def test_strong_runs_count_more_against_a_reference_and_equal_answers_vote_together():
    strong, weak = ["7"] * 10, ["7"] * 4
    frame = answered(
        a=["7", "1/2", "1", None, *strong],
        b=["7", "0.5", "2", None, *strong],
        c=["9", "7", "3", None, *weak, *"111111"],
        d=["9", "7", "4", None, *weak, *"222222"],
    )
    table = qa.summarize_tasks(frame)
    tasks = {row["task_id"]: row for row in table.iter_rows(named=True)}
    assert tasks["1"]["suspicion"] > 0 > tasks["0"]["suspicion"] > tasks["4"]["suspicion"]
    assert [tasks[task]["proposed_reference"] for task in "014"] == [None, "0.5", None]
    assert [tasks[task]["signal"] for task in "1234"] == ["sometimes", "never", None, "always"]
    assert table["task_id", "suspicion", "ungraded"].row(-1) == ("3", None, 4)
    assert qa.summarize_tasks(frame.clear()).schema == table.schema
    assert qa.summarize_tasks(frame.filter("correct"))["proposed_reference"].count() == 0
