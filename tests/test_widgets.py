import asyncio
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import ipywidgets
import polars as pl
import pytest
from panels import choose, click, controls, enter, markup, text, wait_for, words
from scripted_runs import pubmedqa, searches
from servers import error, verdict

import qakit as qa

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(1)"> javascript:alert(1)'
PROMPT = "The environment's own prompt"


@pytest.fixture(autouse=True)
def quick_and_closed(monkeypatch):
    monkeypatch.setattr("qakit.views.tuner._TYPING_PAUSE", 0.01)
    yield
    ipywidgets.Widget.close_all()
    for thread in threading.enumerate():
        if thread.name == "qakit-tuner":
            thread.join()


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


def regrade(tuner, prompt=None):
    """Grade, and give the number of calls that the widget announced."""
    if prompt is not None:
        enter(tuner, PROMPT, prompt)
    announced = wait_for(tuner, r"Up to (\d+) call|No calls needed")[1]
    click(tuner, "Grade")
    finish(tuner)
    return int(announced or 0)


def finish(tuner):
    deadline = time.monotonic() + 60
    while controls(tuner, "Grade")[0].disabled:
        assert time.monotonic() < deadline
        time.sleep(0.01)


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


@pytest.mark.parametrize("widget", [qa.explore, qa.tune])
def test_foreign_text_stays_text_live_and_static(widget, server):
    columns = dict.fromkeys(["question", "reference", "answer", "response", "run", "domain"], pl.lit(HOSTILE))
    scored = qa.reward_breakdown(exact(answers(6).with_columns(**columns)))
    panel = widget(scored)
    if widget is qa.tune:
        server.reply = lambda seen: verdict("incorrect", HOSTILE)
        regrade(panel, HOSTILE)
    for page in (markup(panel), static(panel)):
        assert HOSTILE in words(page) and not re.search("<(script|img|a )", page)
    assert "application/vnd.jupyter.widget-view+json" in panel._repr_mimebundle_()
    assert str(Path.cwd()) not in str(panel._repr_mimebundle_())


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: qa.explore([{"question": "?"}]), "polars DataFrame"),
        (lambda: qa.tune(qa.load_tasks("pubmedqa", split="starter")), "run_agent"),
        (lambda: qa.tune(answers(), qa.Rules()), "Pass Judge"),
        (lambda: qa.tune(answers(), [qa.Judge(), "rules"]), "not a grader"),
        (lambda: qa.tune(answers(), probes=-1), "probes"),
    ],
)
def test_bad_arguments_name_the_fix(call, said):
    with pytest.raises(qa.QakitError, match=said):
        call()


def test_tuning_scores_flips_keeps_and_restores_versions(server):
    given = qa.Judge("gpt-6-luna")
    graded = qa.grade(answers(), given, progress=False)
    tuner, before = qa.tune(graded, given, probes=2), len(server.seen)
    wait_for(tuner, "0 for 12 rows")
    assert tuner.judge is given and len(server.seen) == before
    server.reply = lambda seen: verdict("incorrect" if "banana" in seen.prompt else "correct", "The newer view.")
    regrade(tuner, "Accept sentences.")
    for said in ("4 rows flipped since version 0", "Compared.", "The newer view.", "planted_verdict", "held-out label"):
        assert said in text(tuner) and said in words(static(tuner))
    before = len(server.seen)
    assert qa.grade(graded, tuner.judge, progress=False)["correct"].equals(graded["label"])
    assert len(server.seen) == before
    start = qa.agreement(qa.with_labels(graded), by="fold")
    assert tuner.versions["held_out", "tune"].rows() == [tuple(start["accuracy"]), (1.0, 1.0)]
    assert tuner.versions["probe_errors"].to_list() == [None, 14]

    enter(tuner, PROMPT, "Never graded.")
    choose(tuner, "Show version", "0")
    click(tuner, "Restore")
    assert tuner.judge is given
    assert tuner.versions["prompt"].to_list()[1:] == ["Accept sentences.", "Never graded."]
    choose(tuner, "Show version", "1")
    click(tuner, "Restore")
    assert regrade(tuner) == 0 and len(server.seen) == before and tuner.versions.height == 3


def test_the_count_of_calls_allows_for_rules_votes_and_equal_requests(server, recwarn):
    runs = pl.concat([answers(), answers().with_columns(sample=pl.lit(1, pl.Int64))])
    rules = qa.Rules()
    tuner = qa.tune(runs, [rules, qa.Judge("gpt-6-luna", votes=3)], probes=0)
    assert 0 < regrade(tuner, "Be fair.") == len(server.seen) < 12 * 3
    assert tuner.judge[0] is rules and (tuner.judge[1].prompt, tuner.judge[1].votes) == ("Be fair.", 3)
    server.seen.clear()
    assert regrade(qa.tune(runs, qa.Judge("gpt-6-luna"), probes=3)) >= len(server.seen) > 12
    assert not [each for each in recwarn if issubclass(each.category, UserWarning) and "grade" in str(each.message)]


def test_cancel_keeps_what_was_paid_for(server):
    async def slow(seen):
        await asyncio.sleep(600 * (seen.number >= 5))
        return verdict("correct")

    server.reply = slow
    tuner = qa.tune(answers(), qa.Judge("gpt-6-luna"), probes=0)
    click(tuner, "Grade")
    wait_for(tuner, "Grading 5 of 12")
    click(tuner, "Cancel")
    finish(tuner)
    assert "Stopped" in text(tuner) and tuner.versions["tune"].to_list() == [None, None]
    server.reply = lambda seen: verdict("correct")
    assert regrade(tuner) == 7


def test_failures_in_the_background_appear_in_the_widget(server):
    server.reply = lambda seen: error(401, "Incorrect API key", "invalid_api_key")
    tuner = qa.tune(answers(), qa.Judge("gpt-6-luna"), probes=0)
    regrade(tuner)
    wait_for(tuner, "Incorrect API key")
    server.reply = lambda seen: "Mumble." if "banana" in seen.prompt else verdict("correct")
    regrade(tuner)
    assert "No verdict for 4 rows" in text(tuner) and "Incorrect API key" not in text(tuner)
    assert tuner.versions["ungraded"][1] == 4


def test_one_budget_covers_rows_and_probes(server):
    dollar_a_call = qa.Judge(qa.Model("judge", price=(10_000, 0)))
    regrade(qa.tune(answers(), dollar_a_call, budget_usd=15, concurrency=1))
    assert len(server.seen) == 15


def test_tune_takes_new_labels_and_mixed_or_empty_frames(server):
    frame = exact(answers().drop("label"))
    tuner = qa.tune(frame, probes=0)
    assert "Label rows in explore" in text(tuner)
    click(qa.explore(frame), "Right")
    regrade(tuner)
    assert tuner.versions.select(pl.coalesce("tune", "held_out")).to_series().to_list() == [1.0, 1.0]
    tuner = qa.tune(mixed(), probes=1)
    regrade(tuner)
    assert tuner.judge.prompt is None and "every environment" in text(tuner) and "qk-error" not in markup(tuner)
    empty = qa.tune(frame.clear())
    wait_for(empty, "No calls needed")
    assert controls(empty, "Grade")[0].disabled and "qk-error" not in markup(empty)


def test_importing_qakit_does_not_import_ipywidgets():
    code = "import sys, qakit; qakit.grade, qakit.summarize; assert 'ipywidgets' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
