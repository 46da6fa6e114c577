import json
import warnings
from pathlib import Path

import ipywidgets
import polars as pl
import pytest
from exploring import choose, go, label, label_row, note, setting

import qakit as qa
from qakit.errors import QakitWarning


@pytest.fixture(autouse=True)
def closed():
    yield
    ipywidgets.Widget.close_all()


def graded(count=30):
    """Right and wrong answers in turn, all graded rightly."""
    rows = [
        {"question": f"Who is number {n}?", "reference": "Ada Lovelace", "answer": ["Ada Lovelace", "Turing"][n % 2]}
        for n in range(count)
    ]
    runs = qa.load_runs(rows, name="run").with_columns(n=pl.int_range(pl.len()))
    return qa.grade(runs, lambda row: row["answer"] == row["reference"], progress=False)


def order(frame, queue, seed=0):
    return qa.explore(frame, queue=queue, seed=seed).selection["n"].to_list()


def changed(frame, n, **values):
    return frame.with_columns(
        pl.when(pl.col("n") == n).then(pl.lit(value)).otherwise(name).alias(name) for name, value in values.items()
    )


@pytest.mark.parametrize("queue", ["random", "informative"])
def test_a_queue_depends_on_its_seed_and_not_on_row_order_or_labels(queue):
    frame = graded()
    first = order(frame, queue)
    assert sorted(first) == list(range(30)) != first
    assert order(frame.reverse(), queue) == first != order(frame, queue, seed=1)
    labels = pl.col("correct") != (pl.col("n") % 9 == 0)
    assert order(frame.with_columns(label=labels, human=labels, source_label=labels), queue) == first


def test_repeats_of_an_answer_go_last():
    frame = pl.concat([graded(), graded().with_columns(run=pl.lit("again"))])
    assert order(frame, "random") == order(graded(), "random") * 2


def test_each_kind_of_doubt_comes_first():
    frame = graded().with_columns(other="correct", is_long=pl.col("n") > 20)
    frame = changed(frame, 0, other=False)
    frame = changed(frame, 1, verdict="unsure")
    frame = changed(frame, 2, rationale="Votes: 2 correct, 1 incorrect. It is her.")
    frame = changed(frame, 4, rationale="Votes: 3 correct. It is her.")
    frame = changed(frame, 3, answer="It was Ada Lovelace")
    frame = changed(frame, 5, reference="9.81", answer="9.5")
    frame = changed(frame, 7, answer=None, verdict="no_answer")
    found = order(frame, "informative")
    assert (set(found[:5]), found[-1]) == ({0, 1, 2, 3, 5}, 7)


@pytest.mark.parametrize("queue", ["random", "informative"])
def test_frames_without_verdicts_answers_or_rows_have_a_queue(queue):
    frame = graded(4)
    for some in (frame.drop("correct", "verdict"), frame.select("task_id", "question", "n"), frame.clear()):
        assert sorted(order(some, queue)) == some["n"].to_list()


def test_labels_record_their_queue_and_the_corrected_score_leaves_informative_ones_out():
    frame = graded()
    explorer = qa.explore(frame, queue="informative")
    label(explorer, False)
    picked = explorer.row["n"]
    note(explorer, "too vague")
    setting(explorer, "queue", None)
    for n, correct in frame.filter(pl.col("n") != picked).head(10).select("n", "correct").rows():
        label_row(frame, n, correct, queue="random" if n % 2 else None)
    labelled = qa.with_labels(frame)
    assert labelled.filter(n=picked)["label", "label_note", "label_queue"].row(0) == (False, "too vague", "informative")

    labelled.select("task_id", "answer", "label", "label_queue").write_csv("labels.csv")
    assert qa.with_labels(frame, "labels.csv")["label_queue"].equals(labelled["label_queue"])
    with pytest.warns(QakitWarning, match="leaves out 1 of 11 labels"):
        score = qa.corrected_accuracy(labelled)
    without = qa.corrected_accuracy(changed(labelled, picked, label=None))
    assert score["compared", "informative_labels"].row(0) == (10, 1)
    assert score["accuracy", "low"].row(0) == pytest.approx(without["accuracy", "low"].row(0))
    assert qa.agreement(labelled)["compared"].item() == 11


def test_a_filtered_draw_is_not_recorded_as_random():
    explorer = qa.explore(graded(), queue="random")
    choose(explorer, "verdict", "incorrect")
    label(explorer, True)
    assert explorer.row["label_queue"] is None
    choose(explorer, "verdict")
    label(explorer, True)
    assert explorer.row["label_queue"] == "random"


@pytest.mark.parametrize(
    ("saved", "queue"),
    [
        ([(True, "random"), (False, "informative")], "random"),
        ([(True, "informative"), (False, None)], "informative"),
        ([(True, "informative"), (True, "random")], "random"),
        ([(True, "informative"), (None, None), (True, None)], "informative"),  # cleared, and undone
        ([(True, "informative"), (None, None)], None),
    ],
)
def test_a_second_look_keeps_how_the_row_was_chosen(saved, queue):
    frame = graded(1)
    for value, source in saved:
        label_row(frame, 0, value, queue=source)
    assert qa.with_labels(frame)["label", "label_queue"].row(0) == (saved[-1][0], queue)
    assert {json.loads(line)["qakit_labels"] for line in Path("labels/labels.jsonl").read_text().splitlines()} == {2}


@pytest.mark.parametrize("wrong", [{"queue": "hardest"}, {"queue": ["random"]}, {"seed": "1"}])
def test_a_wrong_queue_or_seed_is_named(wrong):
    with pytest.raises(qa.QakitError, match=f"{next(iter(wrong))} must be"):
        qa.explore(graded(1), **wrong)


def test_the_informative_queue_finds_twice_the_errors_of_a_real_judge(data):
    frame = qa.grade(qa.load_example("nq301"), lambda row: row["gpt-4"], progress=False)
    frame = frame.with_columns(erred=pl.col("correct") != pl.col("label"))
    erred = frame.filter("erred").select("task_id", "answer")
    first = qa.explore(frame.drop("label", "erred"), queue="informative").selection.head(50)
    assert first.join(erred, on=["task_id", "answer"], how="semi").height >= 2 * 50 * erred.height / frame.height


def two_runs(count=300):
    """Run a is right on 80% of the tasks and b on 40%. They share only right answers. The grader accepts all."""
    rows = [
        {"run": run, "question": f"Who is {n}?", "reference": "Ada", "answer": "Ada" if n % 10 < right else run}
        for run, right in (("a", 8), ("b", 4))
        for n in range(count)
    ]
    return qa.grade(qa.load_runs(rows), lambda row: True, progress=False)


def label_next(explorer, count):
    for _ in range(count):
        go(explorer, explorer.selection["label"].is_null().arg_max())
        label(explorer, explorer.row["answer"] == "Ada")


def test_a_draw_from_one_run_corrects_no_other_until_that_runs_queue_passes_over_it():
    a, b = two_runs().partition_by("run")
    label_next(qa.explore(a, queue="random"), 15)
    assert set(qa.with_labels(a)["label_queue"]) == {"random", None}
    with warnings.catch_warnings(action="ignore"):  # a's other answers match no row of b
        assert set(qa.with_labels(b)["label_queue"]) == {"other_run", None}
        with pytest.raises(qa.QakitError, match="another run"):
            qa.corrected_accuracy(qa.with_labels(b))
        label_next(qa.explore(b, queue="random"), 12)
        assert set(qa.with_labels(b)["label_queue"]) == {"random", None}
        assert qa.corrected_accuracy(qa.with_labels(b))["labels"].item() > 0


def test_a_file_of_labels_from_one_run_corrects_no_other():
    both = two_runs()
    labels = both.filter(run="a").sample(100, seed=0).select("task_id", "answer", label=pl.col("answer") == "Ada")
    with pytest.warns(QakitWarning, match="how often another run gave their answer"):
        a, b = qa.corrected_accuracy(qa.with_labels(both, labels)).to_dicts()
    assert a["low"] < 0.8 < a["high"]
    assert b["accuracy"] is b["low"] is b["labels"] is None
    with pytest.warns(QakitWarning, match="match no row"), pytest.raises(qa.QakitError, match="another run"):
        qa.corrected_accuracy(qa.with_labels(both.filter(run="b"), labels))
