"""A judge that is shown the labels is never measured against them."""

import polars as pl
import pytest
from servers import verdict

import qakit as qa

ROWS = [{"question": f"Q{n}?", "reference": "7", "answer": str(7 + n % 2), "label": n % 2 == 0} for n in range(40)]


def copying(messages):
    return verdict("correct" if "Hint: True" in messages[-1]["content"] else "incorrect")


def judge_shown(column):
    return qa.Judge(copying, prompt=f"Is {{answer}} the same as {{reference}}? Hint: {{{column}}}")


@pytest.fixture
def runs():
    return qa.with_labels(qa.load_runs(ROWS)).with_columns(human="label", hint=pl.lit("none"))


@pytest.mark.parametrize("column", ["label", "label_note", "source_label"])
def test_rows_graded_with_a_label_column_are_refused_also_once_saved(runs, column):
    fair = qa.grade(runs, qa.Rules(), progress=False)
    qa.grade(runs, judge_shown(column), progress=False, out="leaked.parquet")
    leaked = qa.load_runs("leaked.parquet")
    for measure in (
        lambda: qa.agreement(leaked),
        lambda: qa.agreement({"fair": fair, "leaked": leaked}),
        lambda: qa.corrected_accuracy(leaked),
        lambda: qa.flips(fair, leaked),
        lambda: qa.tune(leaked, qa.Judge(copying)),
    ):
        with pytest.raises(qa.QakitError, match=rf"Grade them again without \{{{column}\}}"):
            measure()
    assert qa.agreement(qa.grade(leaked, judge_shown("hint"), progress=False))["accuracy"].item() == 0.5


def test_the_column_that_is_measured_against_counts_whatever_its_name(runs):
    with pytest.raises(qa.QakitError, match=r"without \{human\}"):
        qa.agreement(qa.grade(runs, judge_shown("human"), progress=False), label="human")


def test_align_judge_refuses_before_any_call(runs, server):
    with pytest.raises(qa.QakitError, match=r"Remove \{label\}"):
        qa.align_judge(runs, qa.Judge(prompt="Say {label}."), progress=False)
    assert not server.seen
