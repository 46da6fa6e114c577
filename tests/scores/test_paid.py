"""Paid against true, and training steps kept apart."""

import polars as pl
import pytest

import qakit as qa


def training(steps):
    """Make an ungraded run from {step: [(answer, paid), ...]}: the samples of 40 tasks, whose reference is 1."""
    rows = [
        {"question": f"Task {task}?", "reference": "1", "response": answer, "step": step, "paid_reward": float(paid)}
        for step, samples in steps.items()
        for task in range(40)
        for answer, paid in samples
    ]
    rows = pl.DataFrame(rows)
    runs = qa.load_runs(rows.select("question", "reference", "response"), name="run")
    return runs.with_columns(rows.select("step", "paid_reward"), sample=pl.int_range(pl.len()).over("task_id"))


def graded(steps):
    return qa.grade(training(steps), lambda row: row["answer"] == "1", progress=False)


WRONG, RIGHT, HACKED, MISSED = ("2", 0), ("1", 1), ("2", 1), ("1", 0)


def test_what_was_paid_survives_grading_and_scoring_twice():
    runs = training({0: [WRONG, HACKED], 5: [RIGHT, MISSED]})
    again = runs
    for _ in range(2):
        again = qa.reward_breakdown(qa.grade(again, qa.Rules(), progress=False))
    assert again["step", "paid_reward"].equals(runs["step", "paid_reward"])
    assert not again["reward"].equals(again["paid_reward"], check_names=False)


@pytest.mark.parametrize(("least", "most"), [(0, 1), (-1, 1), (0.1, 1.1), (0, 100), (-1, 0), (2, 3), (-10, -5)])
def test_wrong_answers_paid_and_right_ones_not_are_counted_on_any_scale(least, most):
    frame = graded({0: [WRONG, WRONG, HACKED, MISSED], 1: [RIGHT, RIGHT, HACKED, HACKED]})
    table = qa.summarize(frame.with_columns(pl.col("paid_reward") * (most - least) + least), by="step")
    assert table["wrong_paid", "right_unpaid"].rows() == [(40, 40), (80, 0)]
    assert table["wrong_paid_rate"].to_list() == pytest.approx([1 / 3, 1])
    assert table["paid_gain"].to_list() == [None, pytest.approx(0.75 * (most - least))]
    assert table["accuracy_gain"].to_list() == [None, 0.25]


@pytest.mark.parametrize(("later", "share"), [([RIGHT] * 4, 1), ([RIGHT, HACKED, HACKED, HACKED], 0)])
def test_an_honest_gain_is_all_accuracy_and_a_hacked_one_is_none(later, share):
    table = qa.summarize(graded({0: [RIGHT, WRONG, WRONG, WRONG], 9: later}), by="step")
    assert table["share_from_accuracy"].to_list() == [None, pytest.approx(share)]


def test_no_share_is_given_of_a_gain_that_may_be_noise():
    table = qa.summarize(graded({0: [RIGHT, WRONG], 1: [RIGHT, WRONG]}), by="step")
    assert table["paid_gain"][1] == 0
    assert table["share_from_accuracy"].count() == 0


def test_reward_and_accuracy_are_compared_on_the_same_rows():
    frame = graded({0: [RIGHT, WRONG, RIGHT]}).with_columns(correct=pl.when(pl.col("sample") < 2).then("correct"))
    outage = qa.summarize(frame.with_columns(stop=pl.lit("error")))
    assert outage["paid_reward", "paid_compared", "accuracy"].row(0) == pytest.approx((2 / 3, 0.5, 0.5))
    with pytest.warns(UserWarning, match="undecided"):
        undecided = qa.summarize(frame)
    assert undecided["paid_compared", "accuracy", "wrong_paid_rate"].row(0) == (pytest.approx(2 / 3), None, None)


def test_signal_between_steps_is_no_signal():
    frame = graded({0: [WRONG, WRONG], 1: [RIGHT, RIGHT], 2: [RIGHT, WRONG]})
    seen = qa.advantages(qa.reward_breakdown(frame))
    shares = seen.select("step", "signal", "no_signal_share").unique().sort("step")
    assert shares.rows() == [(0, "none", 1), (1, "none", 1), (2, "correctness", 0)]
    assert qa.pass_at_k(frame, k=2)["step", "pass_at_k"].rows() == [(0, 0), (1, 1), (2, 1)]


def test_ungraded_rows_have_a_signal_but_no_claim_about_its_source():
    runs = training({step: [RIGHT, RIGHT if step % 2 else WRONG] for step in range(14)})
    seen = qa.advantages(runs)
    assert seen.filter(step=0)["advantage"].head(2).to_list() == [0.5, -0.5]
    assert set(seen["signal"]) == {"none", "ungraded"}
    assert seen["shaping_only_share"].count() == 0
    assert qa.plots.advantages(runs, by="step").get_xlabel() == "Training step"
    assert list(qa.plots.paid_reward(runs).lines[0].get_ydata()) == [0.5, 1] * 7


def test_summarize_keeps_training_steps_apart():
    frame = graded({0: [WRONG], 1: [RIGHT]})
    assert qa.summarize(frame)["step", "accuracy"].rows() == [(0, 0), (1, 1)]
    assert qa.summarize(frame.drop("step"))["accuracy"].item() == 0.5
    both = pl.concat([frame, frame.with_columns(run=pl.lit("wrong"), correct=False)])
    assert qa.summarize(both, by="run")["versus_rest"].to_list() == [0, 1, 0, -1]


def test_training_runs_are_set_against_each_other_at_their_last_shared_step():
    collapsed = graded({0: [RIGHT], 1: [RIGHT], 2: [WRONG]}).with_columns(run=pl.lit("collapsed"))
    learned = graded({0: [WRONG], 1: [WRONG], 2: [RIGHT], 3: [WRONG]}).with_columns(run=pl.lit("learned"))
    assert qa.compare(collapsed, learned)["step", "n", "difference"].rows() == [(2, 40, 1)]
    baseline = graded({0: [WRONG]}).drop("step", "paid_reward").with_columns(run=pl.lit("baseline"))
    assert qa.compare(baseline, collapsed.filter(pl.col("step") < 2))["step", "difference"].rows() == [(1, 1)]
    board = qa.leaderboard(pl.concat([collapsed, learned, baseline], how="diagonal"))
    assert board["step", "run", "mean"].rows() == [(2, "learned", 1), (2, "collapsed", 0), (2, "baseline", 0)]
    assert qa.compare(learned.filter(step=0), learned.filter(step=2))["difference"].item() == 1

    apart = pl.concat([collapsed, learned.with_columns(pl.col("step") + 10)])
    with pytest.raises(qa.QakitError, match="no training step that the runs share"):
        qa.leaderboard(apart)
    assert qa.leaderboard(apart.filter(pl.col("step") == pl.col("step").max().over("run"))).height == 2


def test_a_figure_that_pools_steps_says_so():
    frame = graded({0: [WRONG], 1: [RIGHT]})
    figures = [qa.plots.accuracy(frame), qa.plots.failure_modes(frame)]
    assert all("2 steps pooled" in " ".join(ax.get_title("left").split()) for ax in figures)


def test_runs_are_compared_step_by_step():
    slow = graded({0: [WRONG], 1: [WRONG]})
    fast = graded({0: [WRONG], 1: [RIGHT]}).with_columns(run=pl.lit("fast"))
    assert qa.compare(slow, fast, by="step")["step", "n", "difference"].rows() == [(0, 40, 0), (1, 40, 1)]
    assert qa.leaderboard(pl.concat([slow, fast]), by="step")["beats"].to_list() == [[], [], ["run"], []]


def test_a_preference_pair_is_of_one_step():
    pytest.importorskip("datasets")
    pairs = qa.export(graded({0: [WRONG, WRONG], 1: [RIGHT, WRONG], 2: [RIGHT, RIGHT]}), "preferences")
    assert list(pairs["step"]) == [1] * 40


def test_a_step_that_describes_the_task_is_no_training_step():
    frame = graded({0: [WRONG, RIGHT]}).drop("paid_reward").with_columns(step=pl.col("task_id").rank("dense"))
    assert qa.pass_at_k(frame).equals(qa.pass_at_k(frame.drop("step")))


def test_reasoning_gym_does_not_pay_for_most_right_angles(data):
    runs = qa.load_example("reasoning_gym", runs=["algorithmic"]).filter(domain="simple_geometry")
    last = qa.summarize(qa.grade(runs, qa.Rules(), progress=False), by="step").row(-1, named=True)
    assert last["paid_reward"] == pytest.approx(0.29, abs=0.01)
    assert last["accuracy"] == pytest.approx(0.87, abs=0.02)
    assert last["right_unpaid"] > 160
    assert last["wrong_paid"] == 0


@pytest.mark.parametrize(("least", "most"), [(-1, 0), (2, 3), (0, 0.2), (0.7, 1)])
def test_a_reward_that_pays_for_right_answers_does_so_on_its_own_scale(least, most):
    frame = graded({0: [WRONG, RIGHT, RIGHT]}).with_columns(pl.col("paid_reward") * (most - least) + least)
    assert qa.summarize(frame)["wrong_paid", "right_unpaid"].row(0) == (0, 0)


def test_a_small_bonus_is_no_payment_and_a_rare_penalty_is_none():
    assert qa.summarize(graded({0: [WRONG, ("2", 0.1)]}))["wrong_paid"].item() == 0
    frame = graded({0: [("1", 0)] * 30 + [("2", -1)]})
    assert qa.summarize(frame)["wrong_paid", "right_unpaid"].row(0) == (0, 0)


@pytest.mark.parametrize("broken", [float("nan"), float("-inf")])
def test_a_reward_that_is_no_number_is_unscored(broken):
    frame = graded({0: [WRONG, RIGHT, RIGHT]}).with_columns(reward=pl.Series([0, 1, broken] * 40, dtype=pl.Float64))
    assert qa.summarize(frame).select("reward", "unscored").row(0) == (0.5, 40)
    assert qa.advantages(frame)["advantage"].head(3).to_list() == [-0.5, 0.5, None]
