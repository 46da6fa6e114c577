import json
from pathlib import Path

import polars as pl
import pytest
from exploring import label_row
from simulations import covered, graded, judged_pairs, partly_labelled

import qakit as qa

STORE = Path("labels/labels.jsonl")


def answers():
    return graded([True, False, False, True], task_id=list("1122"), answer=["007", "b  c", "007", None])


@pytest.mark.parametrize(("judge", "kappa", "accepted"), [("gpt-4", 0.70, 0.13), ("BEM", 0.62, 0.11)])
def test_agreement_reproduces_the_published_kappa(data, judge, kappa, accepted):
    row = qa.agreement(judged_pairs(data, judge)).row(0, named=True)
    assert (row["kappa"], row["false_accept"]) == pytest.approx((kappa, accepted), abs=0.005)
    assert row["kappa_low"] < row["kappa"] < row["kappa_high"]


def test_agreement_reads_labels_as_typed_and_counts_the_rest():
    labels = ["Yes", " TRUE", "1", "correct", "no", "0", "Incorrect.", "", None, "WAHR"]
    frame = graded([True, True, True, False, True, False, False, True, True, None], human=labels)
    row = qa.agreement(frame, "human").row(0, named=True)
    assert [row[name] for name in ("n", "unlabelled", "ungraded", "compared")] == [10, 2, 1, 7]
    figures = [row[name] for name in ("accuracy", "kappa", "false_accept", "false_reject")]
    assert figures == pytest.approx([5 / 7, 10 / 24, 1 / 3, 1 / 4])


def test_agreement_with_one_class_has_no_kappa():
    row = qa.agreement(graded([True] * 3, label=[1.0, 1.0, float("nan")])).row(0, named=True)
    assert (row["accuracy"], row["kappa"], row["false_accept"], row["unlabelled"]) == (1, None, None, 1)


def test_agreement_takes_two_gradings_only_if_by_keeps_them_apart():
    both = pl.concat(graded([True, verdict], label=[True, False], grader=str(verdict)) for verdict in (False, True))
    assert qa.agreement(both, by="grader")["accuracy"].to_list() == [1, 0.5]
    with pytest.raises(qa.QakitError, match="more than once"):
        qa.agreement(both)


@pytest.mark.parametrize("function", [qa.agreement, qa.corrected_accuracy])
def test_missing_and_unreadable_labels_are_explained(function):
    with pytest.raises(qa.QakitError, match="with_labels"):
        function(graded([True]))
    with pytest.raises(qa.QakitError, match="Row 1 has 'maybe'"):
        function(graded([True, True], label=["yes", "maybe"]))


def test_flips_show_both_sides_and_whether_the_gain_is_noise():
    before = graded([False] * 7 + [True, True, True], answer="x", rationale="old", label=[True] * 10)
    after = graded([True] * 7 + [False, None, True], answer="x", rationale="new")
    flipped = qa.flips(before, after)
    assert flipped["change"].to_list() == ["fixed"] * 7 + ["broken", None]
    row = flipped.row(0, named=True)
    assert (row["verdict_before"], row["rationale_before"], row["rationale_after"]) == ("incorrect", "old", "new")
    assert (row["gain"], row["p_value"]) == pytest.approx((6 / 9, 18 / 256))
    assert "change" not in qa.flips(before.drop("label"), after).columns
    assert qa.flips(before, before).is_empty()


def test_flips_need_the_same_runs():
    frame = answers()
    with pytest.raises(qa.QakitError, match="call compare"):
        qa.flips(frame, frame.with_columns(answer=pl.lit("other")))
    with pytest.raises(qa.QakitError, match="same runs twice"):
        qa.flips(frame, frame.with_columns(run=pl.lit("b")))
    with pytest.warns(match="1 only in a"):
        qa.flips(frame, frame.head(3))


@pytest.mark.parametrize("judge", ["gpt-4", "BEM"])
def test_corrected_accuracy_covers_and_is_narrower_than_the_labels_alone(data, judge):
    frame = judged_pairs(data, judge).drop_nulls("correct")
    draws = partly_labelled(frame, labels=100, draws=600)
    assert draws["accuracy"].null_count() <= 6  # random draws that were taken for biased ones
    assert covered(draws, frame["label"].mean()) >= 0.92
    assert (draws["high"] - draws["low"]).mean() < 0.9 * (draws["labels_high"] - draws["labels_low"]).mean()


def test_corrected_accuracy_removes_a_lenient_judges_bias():
    label = [True, True, False, False] * 10 + [None] * 360
    row = qa.corrected_accuracy(graded([True, True, True, False] * 100, label=label)).row(0, named=True)
    assert (row["judged"], row["accuracy"]) == pytest.approx((0.75, 0.5))
    assert row["low"] < 0.5 < row["high"] < 0.75


def test_corrected_accuracy_is_the_labels_own_when_every_row_has_one():
    frame = graded([True, True, False, True], label=[True, False, False, None], run=list("aaab"))
    with pytest.warns(match="1 of 2 groups"):
        full, bare = qa.corrected_accuracy(frame).to_dicts()
    assert (full["accuracy"], full["low"]) == pytest.approx((full["labels"], full["labels_low"]))
    assert bare["accuracy"] is None


@pytest.mark.parametrize(
    ("picked", "trait"),
    [(~pl.col("correct"), "verdicts"), (pl.col("correct"), "verdicts"), (pl.col("domain") == "law", "domains")],
)
def test_corrected_accuracy_refuses_a_draw_that_is_plainly_not_random(picked, trait):
    frame = graded([True, False] * 300, domain=["law", "art", "art"] * 200)
    with pytest.raises(qa.QakitError, match=f"no random draw.*{trait}"):
        qa.corrected_accuracy(frame.with_columns(label=pl.when(picked & (picked.cum_sum() <= 30)).then("correct")))


def test_corrected_accuracy_counts_the_labels_of_undecided_rows():
    label = [True, True, False, False] * 25 + [None] * 700
    row = qa.corrected_accuracy(graded([True, None, None, None] * 200, label=label)).row(0, named=True)
    assert (row["accuracy"], row["compared"], row["judged"]) == (pytest.approx(0.5), 100, None)
    assert row["judged_low"] < 0.25 < row["low"] < row["high"] < row["judged_high"] == 1


def test_corrected_accuracy_keeps_training_steps_apart():
    frame = graded([False] * 20 + [True] * 20, step=[0] * 20 + [1] * 20, paid_reward=1.0, label=pl.col("correct"))
    assert qa.corrected_accuracy(frame)["step", "accuracy"].rows() == [(0, 0), (1, 1)]


def test_label_files_join_by_task_and_answer():
    Path("l.csv").write_text("Task ID;Answer;Label;Note\n1;007;yes;sure\n1;b c;no;\n2;;0;\n9;x;no;\n")
    with pytest.warns(match="1 of 4 labels match no row"):
        frame = qa.with_labels(answers(), "l.csv")
    assert frame["label"].to_list() == [True, False, None, False]
    assert frame["label_note"][0] == "sure"


@pytest.mark.parametrize(("column", "value"), [("task_id", "s2"), ("id", "s2"), ("question", "Why?")])
def test_labels_can_name_a_task_by_source_id_or_question(column, value):
    frame = answers().with_columns(source_id="s" + pl.col("task_id"), question=pl.Series(["a", "a", "Why?", "Why?"]))
    labels = [{column: value, "candidate": "007", "ok": False}]
    assert qa.with_labels(frame, labels, columns={"label": "ok"})["label"].to_list() == [None, None, False, None]


def test_labels_survive_another_spelling_of_an_accent_but_not_another_case():
    frame = graded([True, True], task_id="t", answer=["Z\u00fcrich", "z\u00fcrich"])
    labels = [{"task_id": "t", "answer": "Zu\u0308rich", "label": "yes"}]
    assert qa.with_labels(frame, labels)["label"].to_list() == [True, None]


def test_bad_label_files_are_explained():
    Path("l.csv").write_text("task_id,answer,label\n1,007,yes\n1,007,perhaps\n")
    with pytest.raises(qa.QakitError, match=r"l\.csv, line 3 has 'perhaps'"):
        qa.with_labels(answers(), "l.csv")
    with pytest.raises(qa.QakitError, match="no answer column"):
        qa.with_labels(answers(), [{"task_id": "1", "label": True}])


def test_contradicting_labels_give_the_majority_and_none_on_a_tie():
    votes = [{"task_id": "1", "answer": "007", "label": each} for each in (True, True, False)]
    assert qa.with_labels(answers(), votes)["label"][0] is qa.with_labels(answers(), votes[::-1])["label"][0] is True
    with pytest.warns(match="contradict"):
        assert qa.with_labels(answers(), votes[1:])["label"][0] is None


def test_folds_depend_on_the_task_alone():
    frame = qa.with_labels(graded([True] * 400, answer="x"))
    assert 160 < (frame["fold"] == "tune").sum() < 240
    assert set(frame["fold"]) == {"tune", "held_out"}
    assert qa.with_labels(frame.drop("fold").tail(50).reverse())["fold"].equals(frame["fold"].tail(50).reverse())


def test_the_latest_saved_label_wins_and_none_removes():
    frame = answers().with_columns(label=pl.Series([None, True, True, None]))
    for at, label in [(0, True), (0, False), (1, False), (1, None), (3, True)]:
        label_row(frame, at, label, text="why" if at == 0 else None)
    labelled = qa.with_labels(frame)
    assert labelled["label"].to_list() == [False, True, True, True]
    assert labelled["label_note"][0] == "why"
    assert qa.with_labels(frame, STORE).equals(labelled)
    label_row(frame, 0, None)
    assert qa.with_labels(labelled)["label"][0] is None


def test_a_torn_line_loses_nothing_else():
    label_row(answers(), 0, True, text="é" * 50)
    stored = STORE.read_bytes()
    STORE.write_bytes(stored[: stored.rindex("é".encode()) + 1])
    with pytest.warns(match="line 2 cannot be read"):
        label_row(answers(), 2, False)
        labelled = qa.with_labels(answers())
    assert labelled["label", "label_note"].rows() == [(True, ""), (None, None), (False, ""), (None, None)]


@pytest.mark.parametrize(("opening", "closing", "depth"), [("[", "]", 5000), ('{"a":', "}", 100_000)])
def test_a_line_that_is_nested_too_deeply_is_named(opening, closing, depth):
    label_row(answers(), 0, True)
    line = STORE.read_text()
    STORE.write_text(line + line.replace("true", opening * depth + "1" + closing * depth))
    with pytest.warns(match=r"labels\.jsonl: line 2 cannot be read"):
        assert qa.with_labels(answers())["label"][0]


def test_a_newer_store_is_refused():
    label_row(answers(), 0, True)
    STORE.write_text(json.dumps(json.loads(STORE.read_text()) | {"qakit_labels": 3}))
    with pytest.raises(qa.QakitError, match="newer qakit"):
        qa.with_labels(answers())
