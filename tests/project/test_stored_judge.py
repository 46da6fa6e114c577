"""The stand-in judges of the notebooks answer what is stored, and nothing else."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import qakit as qa


@pytest.fixture(scope="module")
def stored():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "notebooks/stored_judge.py")))


def test_every_wrong_row_gets_its_cause_and_a_quote(stored):
    diagnosed = qa.diagnose(stored.wrong_rows(), stored.diagnosis_judge)
    causes = [reply.cause or "reference or grader is wrong" for reply in stored.WRONG_REPLIES]
    assert diagnosed["cause"].to_list() == causes
    assert diagnosed["cause_quote"].to_list() == [reply.quote for reply in stored.WRONG_REPLIES]


def test_the_rule_is_kept_and_fixes_the_held_out_rows(stored):
    aligned = qa.align_judge(stored.labelled_rows(), stored.alignment_judge)
    assert aligned.prompt.endswith(stored.RULE)
    assert aligned.held_out.select("compared", "fixed", "broken").row(0) == (12, 4, 0)


def test_an_unknown_request_is_refused(stored):
    wrong, labelled = stored.wrong_rows(), stored.labelled_rows()
    requests = [
        lambda: qa.diagnose(wrong.with_columns(messages=None, response=pl.lit("A guess.")), stored.diagnosis_judge),
        lambda: qa.diagnose(wrong, stored.diagnosis_judge, causes=["haste", "doubt"]),
        lambda: qa.grade(labelled.with_columns(answer=pl.lit("42")), qa.Judge(stored.alignment_judge)),
        lambda: qa.grade(labelled, qa.Judge(stored.alignment_judge, prompt="Be strict.")),
    ]
    for request in requests:
        with pytest.raises(qa.QakitError, match="no stored reply"):
            request()
