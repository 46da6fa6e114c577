"""Scores claim only what holds whether the undecided rows are right or wrong, and compare only what is alike."""

import itertools

import numpy as np
import polars as pl
import pytest
import simulations as sim
from scipy.stats import fisher_exact
from simulations import graded

import qakit as qa
from qakit.views.terminal import show_scores

pytestmark = pytest.mark.filterwarnings("ignore:`.*` is null where")


def row_of(table):
    assert table.height == 1
    return table.row(0, named=True)


def answers(name, *given, reference="7"):
    rows = [{"question": f"Task {n}?", "reference": reference, "response": each} for n, each in enumerate(given)]
    return qa.load_runs(rows, name=name)


def test_rules_alone_give_a_range_on_nq301_that_holds_the_labels(data):
    frame = qa.grade(qa.load_example("nq301"), qa.Rules(), progress=False).with_columns(run=pl.lit("all"))
    frame = frame.with_columns(sample=pl.int_range(pl.len()))
    with pytest.warns(UserWarning, match=r"qa.grade\(runs, \[qa.Rules\(\), qa.Judge\(\)\]\)"):
        row = row_of(qa.summarize(frame))
    assert row["undecided"] == row["ungraded"] > 1000
    assert row["accuracy"] is row["precision"] is None
    assert row["low"] < frame["label"].mean() < row["high"]


def test_every_rate_and_the_reward_are_ranges_where_prose_is_undecided(capsys):
    runs = answers("m", *["Paris"] * 10, *["It lies on the Seine, I believe."] * 30, reference="Paris")
    scored = qa.reward_breakdown(qa.grade(runs, qa.Rules(), progress=False))
    row = row_of(qa.summarize(scored, value="correct"))
    assert (row["undecided"], row["accuracy"], row["reward"], row["mean"]) == (30, None, None, None)
    assert row["low"] == row["reward_low"] == row["mean_low"] < 0.25 and row["high"] == 1
    show_scores(scored)
    printed = capsys.readouterr().out
    assert "13% to 100%" in printed and "--judge" in printed and "100.0%" not in printed


@pytest.mark.parametrize(
    ("columns", "fix"),
    [
        ({}, "Judge"),
        ({"stop": "skipped"}, "budget_usd"),
        (
            {"grader": "judge j", "grade_error": "The budget was spent. Repeat the call with a larger budget_usd."},
            "bud",
        ),
        ({"grader": "check", "grade_error": "check raised ValueError: not a number"}, "Judge"),
        ({"stop": "error", "error": "m is not answering (no whole reply within timeout=5 seconds)."}, "timeout="),
        ({"stop": "error", "error": "m is not answering (SocketTimeoutError: Timeout on reading data)."}, "timeout="),
        ({"stop": "error", "error": "m is not answering (503)."}, None),
        ({"stop": "error", "error": "Tavily failed 2 times (no whole reply within timeout=60 seconds)."}, None),
        ({"grader": "judge j", "grade_error": "j is not answering (503)."}, None),
        ({"grader": "judge j", "grade_error": "j raised RuntimeError: down"}, None),
        ({"grade_error": "The task has no reference."}, None),
    ],
)
def test_an_outage_is_left_out_and_other_missing_verdicts_are_not(columns, fix):
    frame = graded([True] * 20 + [None] * 20, **columns)
    if fix:
        with pytest.warns(UserWarning, match=fix):
            assert qa.summarize(frame)["ungraded", "undecided", "accuracy"].row(0) == (20, 20, None)
    else:
        assert qa.summarize(frame)["ungraded", "undecided", "accuracy"].row(0) == (20, 0, 1)


@pytest.mark.parametrize(("undecided", "accuracy"), [(10, 0.5), (12, None)])
def test_the_ends_count_undecided_rows_as_wrong_and_as_right(undecided, accuracy):
    decided = [True, False] * (50 - undecided // 2)
    row, worst, best = (row_of(qa.summarize(graded(decided + [rest] * undecided))) for rest in (None, False, True))
    assert (row["accuracy"], row["low"], row["high"]) == (accuracy, worst["low"], best["high"])


@pytest.mark.parametrize("kind", ["right", "wrong", "mixed"])
@pytest.mark.parametrize("share", [0.08, 0.5])
def test_intervals_cover_whatever_is_undecided(kind, share):
    for design in ((200, 1, 1), (20, 10, 2)):
        assert sim.undecided_coverage(design, kind, share, draws=300) >= 0.93


def test_a_gap_is_claimed_only_if_it_holds_either_way():
    hidden = graded([True] * 50 + [None] * 50, run="hidden")
    even, poor = graded([True, False] * 50, run="even"), graded([True] * 10 + [False] * 90, run="poor")
    row = row_of(qa.compare(even, hidden))
    assert (row["difference"], row["accuracy_a"], row["accuracy_b"], row["undecided"]) == (None, 0.5, None, 50)
    assert row["low"] < 0 < 0.5 < row["high"] and row["p_value"] == 1
    row = row_of(qa.compare(hidden, poor))
    assert row["low"] < -0.9 and -0.4 < row["high"] < 0 and row["p_value"] < 1e-6
    board = qa.leaderboard(pl.concat([poor, even, hidden]))
    assert board["run", "mean", "beats", "undecided"].rows() == [
        ("hidden", None, ["poor"], 50),
        ("even", 0.5, ["poor"], 0),
        ("poor", 0.1, [], 0),
    ]


def test_pass_at_k_and_the_vote_hold_either_way():
    tasks = np.repeat(np.arange(200), 3).astype(str)
    frame = graded([False, None, None] * 200, task_id=tasks, answer=["1", "2", None] * 200)
    table = qa.pass_at_k(frame)
    assert table["pass_at_k"].count() == table["majority"].count() == 0
    assert table["low"].max() == table["majority_low"].max() == 0
    assert table["tasks", "undecided", "high", "majority_high"].row(-1) == (200, 400, 1, 1)
    assert 2 / 3 < table["high"][0] < 0.8


@pytest.mark.parametrize(
    ("figure", "known"),
    [
        *itertools.product(["accuracy", "heatmap", "differences", "leaderboard", "pass_at_k"], [None, True]),
        ("paid_reward", True),
    ],
)
def test_a_figure_shows_the_range_and_how_to_decide_the_rest(figure, known):
    runs = (graded([known, None] * 20, run=run, domain="d", answer="1", paid_reward=1.0) for run in "ab")
    ax = getattr(qa.plots, figure)(pl.concat(runs))
    assert "qa.Judge()" in " ".join(text.get_text() for text in ax.texts)
    assert any(each.get_paths() for each in ax.collections)


@pytest.mark.parametrize(("weak", "strong"), [((100, 100), (38, 2)), ((3, 7), (190, 10)), ((40, 60), (55, 45))])
def test_a_group_is_tested_against_the_rest_alone(weak, strong):
    correct = [verdict for counts in (weak, strong) for verdict in [True] * counts[0] + [False] * counts[1]]
    frame = graded(correct, domain=["a"] * sum(weak) + ["b"] * sum(strong))
    table = qa.summarize(frame, by="domain")
    gap = weak[0] / sum(weak) - strong[0] / sum(strong)
    assert table["versus_rest"].to_list() == pytest.approx([gap, -gap])
    exact = 2 * 2 * fisher_exact([weak, strong], alternative="less").pvalue  # two sides, two groups
    assert exact / 2 < table["versus_rest_p"][0] < exact * 2
    copies = pl.concat(frame.with_columns(sample=sample) for sample in range(4))
    assert qa.summarize(copies, by="domain")["versus_rest_p"][0] == pytest.approx(table["versus_rest_p"][0])
    assert "versus_rest" not in qa.summarize(frame).columns


def test_the_rest_shares_the_other_keys_and_may_be_undecided():
    frame = pl.concat(
        [
            graded([False] * 40 + [True] * 40, run="plain", domain=["a"] * 40 + ["b"] * 40),
            graded([True] * 40, run="alone", domain="a"),
            graded([False] * 10 + [None] * 30 + [True] * 40, run="open", domain=["a"] * 40 + ["b"] * 40),
            graded([False] * 10 + [None] * 30 + [True, False] * 20, run="unclear", domain=["a"] * 40 + ["b"] * 40),
        ]
    )
    table = qa.summarize(frame, by="domain").filter(domain="a")
    assert table["versus_rest"].to_list() == [-1, None, None, None]
    assert (table["versus_rest_p"] < 0.05).to_list() == [True, None, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["halves", "five", "one apart", "across"])
@pytest.mark.parametrize(("clusters", "accuracy"), [(5, 0.5), (10, 0.9), (20, 0.6)])
def test_equal_groups_are_seldom_said_to_differ(clusters, accuracy, layout):
    assert sim.rest_alarms(clusters, layout, accuracy, draws=60) <= 0.07


def says_correct(messages):
    return '{"reasoning": "Fine.", "verdict": "correct"}'


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (qa.Judge(says_correct, prompt="Be strict."), qa.Judge(says_correct, prompt="Be kind.")),
        (qa.Rules(), [qa.Rules(), qa.Overlap()]),
        (lambda row: row["answer"] == "7", lambda row: row["answer"] != "7"),
    ],
)
def test_runs_that_were_graded_differently_are_refused(one, other):
    a, b = (
        qa.grade(answers("a", "7", "8"), one, progress=False),
        qa.grade(answers("b", "7", "8"), other, progress=False),
    )
    for call in (lambda: qa.compare(a, b), lambda: qa.leaderboard(pl.concat([a, b]))):
        with pytest.raises(qa.QakitError, match=r"different graders.*qa.flips"):
            call()
    assert qa.compare(a, b, value=pl.col("response").str.len_chars())["difference"].item() == 0
    assert qa.compare(a, qa.grade(b, one, progress=False))["difference"].item() == 0


def test_saved_verdicts_without_a_list_are_refused_only_where_they_show_different_graders():
    a, b = graded([True] * 2, grader=["rules", "judge j #1"]), graded([True] * 2, grader=["rules", "judge j #2"])
    with pytest.raises(qa.QakitError, match="different graders"):
        qa.compare(a, b)
    assert qa.compare(a, graded([True, False], grader=["rules", "no_answer"]))["n"].item() == 2


@pytest.mark.parametrize("by", ["failure_mode", "verdict", "is_long"])
def test_groups_that_depend_on_the_answer_are_refused(by):
    frames = (answers("a", "7", "8", "100"), answers("b", "7", "100", "8"))
    a, b = (qa.failure_modes(qa.grade(each, qa.Rules(), progress=False)) for each in frames)
    a, b = (each.with_columns(is_long=pl.col("response").str.len_chars() > 1) for each in (a, b))
    for call in (lambda: qa.compare(a, b, by=by), lambda: qa.leaderboard(pl.concat([a, b]), by=by)):
        with pytest.raises(qa.QakitError, match=f"cannot group by {by}"):
            call()
    assert qa.compare(a, b.with_columns(domain=pl.lit("filed elsewhere")), by="domain").height == 1


def test_an_alias_is_a_right_label():
    runs = answers("m", "no", "yes", "maybe", reference="yes").with_columns(env=pl.lit("pubmedqa"), aliases=["No"])
    assert qa.grade(runs, progress=False)["correct"].to_list() == [True, True, False]
