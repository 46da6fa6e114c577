import re
import subprocess
import sys
from pathlib import Path

import ipywidgets
import polars as pl
import pytest
from panels import choose, click, controls, enter, markup, text, words
from scripted_runs import pubmedqa, searches

import qakit as qa

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(1)"> javascript:alert(1)'


@pytest.fixture(autouse=True)
def quick_and_closed(monkeypatch):
    yield
    ipywidgets.Widget.close_all()


def answers(count=12):
    """Labelled answers without transcripts: the reference, the reference in a sentence, and a wrong one, in turn."""
    tasks = qa.load_tasks("general_reasoner", split="starter").head(count)
    rows = [
        {"task_id": task, "answer": [right, f"It is {right}", "A banana"][at % 3], "label": at % 3 < 2}
        for at, (task, right) in enumerate(tasks.select("task_id", "reference").iter_rows())
    ]
    return qa.load_runs(rows, tasks=tasks)


def exact(runs):
    return qa.grade(runs, lambda row: row["answer"] == row["reference"], progress=False)


def mixed():
    return pl.concat([pubmedqa("a", 0.6), searches("s", 1, 4), qa.reward_breakdown(exact(answers()))], how="diagonal")


def static(panel):
    return panel._repr_mimebundle_()["text/html"]


def test_filters_combine_and_selection_follows():
    frame = mixed()
    explorer = qa.explore(frame)
    assert (
        explorer.selection.select(pl.exclude("label")).select(frame.drop("label").columns).equals(frame.drop("label"))
    )
    assert {controls(explorer, name)[0].label for name in ("Run", "Domain", "Verdict", "Failure mode")} == {"all"}
    modes = qa.failure_modes(frame)
    wanted = {}
    for name, column, value in [
        ("Run", "run", "a"),
        ("Verdict", "verdict", "incorrect"),
        ("Failure mode", "failure_mode", "opposite"),
        ("Domain", "domain", modes.filter(failure_mode="opposite")["domain"][0]),
    ]:
        choose(explorer, name, value)
        wanted[column] = value
        assert explorer.selection["task_id", "sample"].equals(modes.filter(**wanted)["task_id", "sample"])
    assert explorer.row["question"] in text(explorer)
    choose(explorer, "Environment", "source_quality")
    assert explorer.selection.is_empty() and explorer.row is None
    assert "No row passes" in text(explorer) and not controls(explorer, "Right")


def test_failure_modes_of_many_transcripts_wait_for_a_click(monkeypatch):
    monkeypatch.setattr("qakit.views.explorer._MODES_AT_ONCE", 10)
    explorer = qa.explore(searches("s", 0, 1))
    assert "failure_mode" not in explorer.selection.columns and not controls(explorer, "Failure mode")
    click(explorer, "Find failure modes")
    choose(explorer, "Failure mode", "never_searched")
    assert explorer.selection["failure_mode"].unique().to_list() == ["never_searched"]


def test_search_is_literal_and_reaches_tool_calls_and_results():
    frame = searches("s", 0, 1)
    explorer = qa.explore(frame)
    for typed, found in [("ZZZZ", 15), ("no  results", 15), (".*", 0), ("\\d{ (#&~<", 0), ("", 30)]:
        enter(explorer, "Search the text", typed)
        assert explorer.selection.height == found and "qk-error" not in markup(explorer)
    explorer = qa.explore(answers(2).with_columns(answer=pl.Series(["Non\u2010random\u00a0trial", "Other"])))
    enter(explorer, "Search the text", "non-random trial")
    assert explorer.selection.height == 1


def test_steps_through_rows_one_at_a_time():
    frame = answers(3)
    explorer = qa.explore(frame)
    assert controls(explorer, "Previous")[0].disabled
    for at, button in [(1, "Next"), (2, "Next"), (1, "Previous")]:
        click(explorer, button)
        assert [" ".join(q.split()) in text(explorer) for q in frame["question"]] == [n == at for n in range(3)]
        assert controls(explorer, "Next")[0].disabled == (at == 2)


def test_two_runs_stand_side_by_side_and_either_can_be_labelled():
    first = answers(2).drop("label")
    second = first.head(1).with_columns(run=pl.lit("second"), answer=pl.lit("Quite another"))
    explorer = qa.explore(pl.concat([first, second]))
    choose(explorer, "Beside", "second")
    assert "Quite another" in text(explorer)
    click(explorer, "Wrong", 1)
    assert explorer.selection["label"].to_list() == [None, None, False]
    click(explorer, "Next")
    assert "no other row for this task" in text(explorer) and len(controls(explorer, "Wrong")) == 1


def test_labels_are_saved_at_once_and_follow_the_answer():
    frame = pubmedqa("a", 0.6).drop_nulls("answer")
    explorer, another = qa.explore(frame), qa.explore(frame)
    click(explorer, "Right")
    enter(explorer, "Note", "Ünusual")
    same = (pl.col("task_id") == explorer.row["task_id"]) & (pl.col("answer") == explorer.row["answer"])
    qa.clear_cache()
    for labelled in (explorer.selection, another.selection, qa.with_labels(frame)):
        assert labelled.filter(same)["label", "label_note"].unique().rows() == [(True, "Ünusual")]
        assert labelled["label"].count() == frame.filter(same).height
    choose(explorer, "Label", "unlabelled")
    assert explorer.selection.height == frame.height - frame.filter(same).height
    assert controls(explorer, "Note")[0].value == ""
    assert len(Path("labels/labels.jsonl").read_text().splitlines()) == 2


def test_clearing_a_label_brings_back_the_data_sets_own():
    explorer = qa.explore(exact(answers(3)), labels="mine.jsonl")
    click(explorer, "Wrong")
    assert qa.with_labels(answers(3), "mine.jsonl")["label"].to_list() == [False, True, False]
    choose(explorer, "Label", "against the verdict")
    assert explorer.selection.height == 2
    click(explorer, "Clear")
    assert explorer.row["label"] is True


def test_a_label_that_cannot_be_saved_says_so():
    Path("labels").write_text("a file where the folder should be")
    explorer = qa.explore(answers(1).drop("label"))
    click(explorer, "Right")
    assert "The label was not saved" in text(explorer)
    assert explorer.row["label"] is None and not controls(explorer, "Right")[0].button_style


def test_explores_frames_of_every_stage():
    tasks = qa.load_tasks("pubmedqa", split="starter")
    assert qa.explore(tasks).selection.equals(tasks) and not controls(qa.explore(tasks), "Right")
    for frame in (tasks, answers(), exact(answers()), mixed()):
        assert frame["question"][0] in text(qa.explore(frame))
        empty = qa.explore(frame.clear())
        assert "no rows" in text(empty) and "No rows" in static(empty) and empty.selection.is_empty()
    with pytest.warns(UserWarning):
        failed = qa.explore(exact(answers(2).with_columns(stop=pl.Series(["answered", "error"]))))
        own = qa.explore(answers(1).with_columns(label=pl.lit("maybe")))
    choose(failed, "Verdict", "ungraded")
    assert failed.selection["stop"].to_list() == ["error"] and not controls(failed, "Right")
    assert own.selection["source_label", "label"].row(0) == ("maybe", None)
    assert "more than once" in text(qa.explore(pl.concat([exact(answers(1))] * 2)))


@pytest.mark.parametrize("widget", [qa.explore])
def test_foreign_text_stays_text_live_and_static(widget, server):
    columns = dict.fromkeys(["question", "reference", "answer", "response", "run", "domain"], pl.lit(HOSTILE))
    scored = qa.reward_breakdown(exact(answers(6).with_columns(**columns)))
    panel = widget(scored)
    for page in (markup(panel), static(panel)):
        assert HOSTILE in words(page) and not re.search("<(script|img|a )", page)
    assert "application/vnd.jupyter.widget-view+json" in panel._repr_mimebundle_()
    assert str(Path.cwd()) not in str(panel._repr_mimebundle_())


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: qa.explore([{"question": "?"}]), "polars DataFrame"),
    ],
)
def test_bad_arguments_name_the_fix(call, said):
    with pytest.raises(qa.QakitError, match=said):
        call()


def test_importing_qakit_does_not_import_ipywidgets():
    code = "import sys, qakit; qakit.grade, qakit.summarize; assert 'ipywidgets' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
