import itertools
import math
from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from simulations import DESIGNS, compared, covered, false_alarms, graded, summarize_coverage

import qakit as qa


def only(table):
    assert table.height == 1
    return table.row(0, named=True)


@pytest.mark.slow
@given(st.integers(0, 30), st.integers(0, 30))
def test_independent_tasks_get_the_exact_interval(right, wrong):
    row = only(qa.summarize(graded([True] * right + [False] * (wrong + 1))))
    exact = binomtest(right, right + wrong + 1).proportion_ci()
    assert (row["low"], row["high"]) == pytest.approx((exact.low, exact.high), abs=1e-6)


@pytest.mark.parametrize("shared", ["task_id", "cluster"])
@pytest.mark.parametrize("right", [0, 3, 10])
def test_copies_do_not_narrow_the_interval(shared, right):
    once = [True] * right + [False] * (10 - right)
    copies = only(qa.summarize(graded(once * 8, **{shared: list("abcdefghij") * 8})))
    single = only(qa.summarize(graded(once)))
    assert (copies["low"], copies["high"]) == pytest.approx((single["low"], single["high"]))


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("accuracy", [0.5, 0.95])
def test_intervals_cover(design, accuracy):
    assert summarize_coverage(DESIGNS[design], accuracy, draws=400) >= 0.92


def test_groups_keep_runs_in_order_and_count_what_is_ungraded():
    frame = graded([True, None, False, None], run=["z", "z", "z", "a"], domain=["y", "y", None, "x"], stop="error")
    table = qa.summarize(frame, by="domain")
    assert table.select("run", "domain", "n", "ungraded", "accuracy", "reward").rows() == [
        ("z", "y", 2, 1, 1.0, None),
        ("z", None, 1, 0, 0.0, None),
        ("a", "x", 1, 1, None, None),
    ]
    assert qa.summarize(frame.clear(), by="domain").is_empty()


def test_grouping_by_cluster_or_task_looks_inside_it():
    frame = graded([True] * 20, cluster="one")
    assert only(qa.summarize(frame))["low"] == pytest.approx(0.025)
    assert only(qa.summarize(frame, by="cluster"))["low"] > 0.8
    assert only(qa.summarize(graded([True] * 20, task_id="one"), by=["run", "task_id"]))["low"] > 0.8


def test_cost_includes_grading_and_is_null_when_unknown():
    def cost(correct, **columns):
        return only(qa.summarize(graded(correct, **columns)))["cost_usd"]

    assert cost([True, True], cost_usd=1.0, grade_cost_usd=0.25) == 2.5
    assert cost([True, True], cost_usd=[1.0, None], grade_cost_usd=0.25) is None
    assert cost([True, True], cost_usd=1.0, grade_cost_usd=[0.25, None]) is None
    assert cost([True, None], cost_usd=[1.0, None], grade_cost_usd=[0.0, None], stop=["answered", "error"]) == 1


def test_macro_f1_of_always_yes_is_the_published_figure():
    reference = ["yes"] * 276 + ["no"] * 169 + ["maybe"] * 55
    frame = graded([each == "yes" for each in reference], env="pubmedqa", reference=reference, answer="yes")
    row = only(qa.summarize(frame))
    assert (row["accuracy"], row["macro_f1"]) == pytest.approx((0.552, 0.237), abs=5e-4)
    assert "precision" not in row


def test_precision_and_coverage():
    verdicts = ["correct", "incorrect", "unsure", "no_answer", None]
    row = only(qa.summarize(graded([True, False, False, False, None], verdict=verdicts, stop="error")))
    assert (row["accuracy"], row["precision"], row["coverage"]) == (0.25, 0.5, 0.5)


@pytest.mark.parametrize(
    ("frame", "by", "message"),
    [
        (graded([True]).drop("correct"), None, "Call grade first"),
        (pl.concat([graded([True])] * 2), None, "name="),
        (graded([True]), "field", "field"),
        (graded([True]), pl.col("env"), "name"),
        (graded([True], n=1.0), "n", "rename"),
    ],
)
def test_summarize_explains_bad_input(frame, by, message):
    with pytest.raises(qa.QakitError, match=message):
        qa.summarize(frame, by=by)


@given(st.integers(0, 12), st.integers(1, 12), st.integers(1, 24))
def test_pass_at_k_is_the_unbiased_estimate(right, wrong, k):
    k = min(k, right + wrong)
    row = only(qa.pass_at_k(graded([True] * right + [False] * wrong, task_id="t", answer="x"), k))
    assert row["pass_at_k"] == pytest.approx(1 - math.comb(wrong, k) / math.comb(right + wrong, k))


def test_majority_shares_ties_and_ignores_missing_answers():
    answers = ["A", "a.", "b", "a", "b", None, None, None, None]
    frame = graded([each in ("A", "a.", "a") for each in answers], task_id=list("111222333"), answer=answers)
    table = qa.pass_at_k(frame)
    assert table["k"].to_list() == [1, 2, 3]
    assert table["majority"].to_list() == pytest.approx([1 / 3, (2 / 3 + 1 / 2) / 3, 0.5])


@given(st.lists(st.sampled_from(["1", "1", "2", "3", "4", None]), min_size=1, max_size=8))
def test_majority_is_the_mean_over_all_votes_of_k(answers):
    def credit(drawn):
        votes = Counter(filter(None, drawn))
        leaders = [answer for answer in votes if votes[answer] == max(votes.values())]
        return ("1" in leaders) / max(len(leaders), 1)

    ks = range(1, len(answers) + 1)
    frame = graded([each == "1" for each in answers], task_id="t", answer=answers)
    expected = [sum(map(credit, itertools.combinations(answers, k))) / math.comb(len(answers), k) for k in ks]
    assert qa.pass_at_k(frame, list(ks))["majority"].to_list() == pytest.approx(expected)


def test_a_vote_of_thousands_of_samples_does_not_overflow():
    frame = graded([True] * 1100 + [False] * 3, task_id="t", answer=["1"] * 1100 + ["2"] * 3)
    assert qa.pass_at_k(frame, [1, 600])["majority"].to_list() == pytest.approx([1100 / 1103, 1])


def test_pass_at_k_reports_tasks_with_too_few_samples():
    frame = graded([True, False, True, None], task_id=list("1122"), answer="x", stop="error")
    with pytest.warns(match="too_few"):
        assert qa.pass_at_k(frame, 2).select("tasks", "too_few", "ungraded").row(0) == (1, 1, 1)
    with pytest.raises(qa.QakitError, match="samples=3"):
        qa.pass_at_k(frame, 3)


@given(st.integers(1, 25), st.integers(0, 25), st.integers(0, 25))
def test_compare_is_mcnemars_exact_test_on_single_samples(better, worse, same):
    a = graded([False] * better + [True] * (worse + same))
    b = graded([True] * better + [False] * worse + [True] * same)
    row = only(qa.compare(a, b.reverse()))
    assert (row["better"], row["worse"]) == (better, worse)
    assert row["low"] <= row["difference"] <= row["high"]
    assert row["difference"] == pytest.approx((better - worse) / a.height)
    assert row["p_value"] == pytest.approx(binomtest(better, better + worse).pvalue)
    assert row["p_value"] < 0.05 or row["low"] <= 0 <= row["high"]


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_compare_rarely_finds_what_is_not_there(design):
    assert false_alarms(DESIGNS[design], draws=400) <= 0.07
    assert covered(compared(DESIGNS[design], 0.2, draws=400), 0.2) >= 0.92


def test_compare_corrects_for_the_number_of_groups():
    domain = ["x"] * 4 + ["y"] * 8 + ["z"] * 6
    table = qa.compare(graded([False] * 18, domain=domain), graded([True] * 18, domain=domain), by="domain")
    assert table["p_unadjusted"].to_list() == pytest.approx([2 / 16, 2 / 256, 2 / 64])
    assert table["p_value"].to_list() == pytest.approx([2 / 16, 6 / 256, 4 / 64])


def test_compare_reports_unpaired_tasks():
    a = graded([True, True, None, True], task_id=list("1234"), stop="error")
    b = graded([True] * 5, task_id=list("23456"))
    with pytest.warns(match="1 only in a, 2 only in b, 1 not graded"):
        row = only(qa.compare(a, b))
    assert (row["n"], row["difference"], row["p_value"]) == (2, 0, 1)
    assert row["low"] < 0 < row["high"]


def test_compare_explains_bad_input():
    with pytest.raises(qa.QakitError, match="one run in each"):
        qa.compare(graded([True, True], run=["a", "b"]), graded([True]))
    with pytest.raises(qa.QakitError, match="same tasks"):
        qa.compare(graded([True], task_id="x"), graded([True]))
    frame = graded([True, False], task_id="t")
    with pytest.raises(qa.QakitError, match="describes the task"):
        qa.compare(frame, frame, by="verdict")
