import json
import re
import time
from pathlib import Path

import ipywidgets
import polars as pl
import pytest
from exploring import choose, go, label, note, options, scores, search, setting, shown, skip
from scripted_runs import pubmedqa, searches

import qakit as qa
from qakit.errors import QakitWarning
from qakit.labels.store import save_label

pytestmark = pytest.mark.filterwarnings("error::qakit.errors.QakitWarning")
STORE = Path("labels/labels.jsonl")


@pytest.fixture(autouse=True)
def closed():
    yield
    ipywidgets.Widget.close_all()


def graded(count=6, name="a", reference="Ada", **columns):
    """Right and wrong answers in turn."""
    rows = [
        {"question": f"Who is number {n}?", "reference": reference, "answer": ["Ada", "Alan"][n % 2]}
        for n in range(count)
    ]
    runs = qa.load_runs(rows, name=name).with_columns(**columns)
    return qa.grade(runs, lambda row: row["answer"] == row["reference"], progress=False)


def saved(frame):
    return qa.with_labels(frame)["label", "label_note"].rows()


def test_filters_combine_and_their_counts_follow_the_others():
    frame = pl.concat([pubmedqa("a", 0.6), searches("s", 1, 4)], how="diagonal")
    explorer, left = qa.explore(frame), qa.failure_modes(frame)
    assert explorer.selection.select(frame.columns).equals(frame)
    for column, value in [("run", "a"), ("verdict", "incorrect"), ("failure_mode", "opposite")]:
        counts = [f"{name} ({n})" for name, n in left[column].value_counts().sort(column).rows()]
        choose(explorer, column, value)
        assert options(explorer, column) == counts
        left = left.filter(pl.col(column) == value)
        assert explorer.selection["task_id", "sample"].equals(left["task_id", "sample"])
    choose(explorer, "env", "source_quality")
    assert explorer.selection.is_empty() and explorer.row is None and explorer.view["entries"] == []


def test_symptoms_causes_steps_and_own_columns_are_filters():
    frame = qa.failure_modes(graded(4)).with_columns(
        symptoms=pl.Series([["loop"], ["loop", "cut_off"], [], None]),
        cause=pl.Series([None, "slip", None, "slip"]),
        step=pl.Series([100, 20, 20, 3]),
        paid_reward=1.0,
        hard=pl.Series([True, True, False, None]),
    )
    explorer = qa.explore(frame)
    assert options(explorer, "symptoms") == ["cut_off (1)", "loop (2)", "none (2)"]
    assert options(explorer, "step") == ["3 (1)", "20 (2)", "100 (1)"]
    assert ["hard", "hard"] in explorer.menus["further"]
    explorer.act({"kind": "add_filter", "value": "hard"})
    for column, value, steps in [
        ("symptoms", "loop", [100, 20]),
        ("symptoms", None, [20, 3]),
        ("cause", "slip", [20, 3]),
        ("step", "3", [3]),
        ("hard", "false", [20]),
        ("hard", None, [3]),
    ]:
        choose(explorer, column, value)
        assert explorer.selection["step"].to_list() == steps
        choose(explorer, column)


def test_failure_modes_of_many_rows_wait_for_a_click(monkeypatch):
    monkeypatch.setattr("qakit.views.explorer.widget._MODES_AT_ONCE", 10)
    assert "failure_mode" in qa.explore(pubmedqa("a", 0.6)).selection.columns
    explorer = qa.explore(searches("s", 0, 1))
    assert "failure_mode" not in explorer.selection.columns and explorer.menus["lacks_modes"]
    explorer.act({"kind": "find_modes"})
    assert "review_not_found (15)" in options(explorer, "failure_mode")


def test_search_is_literal_and_reaches_tool_calls_results_and_notes():
    explorer = qa.explore(searches("s", 0, 1))
    note(explorer, "non\u2010random\u00a0trial?")
    for typed, found in [("ZZZZ", 15), ("no  results", 15), (".*", 0), ("\\d{ (#&~<", 0), ("", 30)]:
        search(explorer, typed)
        assert explorer.selection.height == found
    search(explorer, "non-random trial?")
    assert explorer.selection.height == 1


def test_either_of_two_runs_side_by_side_can_be_labelled():
    second = graded(1, "b", answer=pl.lit("Grace"))
    explorer = qa.explore(pl.concat([graded(2), second]))
    setting(explorer, "beside", "b")
    label(explorer, False, shown(explorer)["partner"])
    assert explorer.selection["label"].to_list() == [None, None, False]
    go(explorer, 1)
    assert shown(explorer)["partner"] is None


def test_a_label_belongs_to_the_answer_and_a_note_to_the_transcript():
    frame = pl.concat([graded(1), graded(1, "b")])
    explorer = qa.explore(frame)
    note(explorer, "first")
    go(explorer, 1)
    note(explorer, "Ünusual")
    label(explorer, True)
    qa.clear_cache()
    assert saved(frame) == [(True, "first"), (True, "Ünusual")]
    assert shown(explorer)["about"] == ["A label covers the 2 rows with this answer.", "Note on a, sample 0: first"]


def test_an_action_lands_on_its_own_row_whatever_is_shown_by_then():
    explorer = qa.explore(graded(3))
    first, stale = shown(explorer), explorer.view["serial"]
    choose(explorer, "verdict", "incorrect")
    explorer.act({"kind": "move", "serial": stale, "place": 2})
    label(explorer, False, first)
    label(qa.explore(graded(3).tail(1)), True, first)
    assert saved(graded(3)) == [(False, ""), (None, None), (None, None)]


def test_the_first_releases_lines_keep_their_note_beside_new_ones():
    frame = pl.concat([graded(1), graded(1, "b")])
    old = {"qakit_labels": 1, "task_id": frame["task_id"][0], "answer": "Ada", "label": True, "note": "old"}
    STORE.parent.mkdir()
    STORE.write_text(json.dumps(old) + "\n")
    explorer = qa.explore(frame, annotator="ada")
    label(explorer, False)
    assert saved(frame) == [(False, "old")] * 2
    note(explorer, "new")
    assert saved(frame) == [(False, "old\nada: new"), (False, "old")] and shown(explorer)["note"] == "new"
    assert STORE.read_text().startswith(json.dumps(old))


def test_a_label_that_came_with_the_data_never_becomes_the_users():
    frame = graded(1, label=True)
    explorer = qa.explore(frame)
    note(explorer, "only a note")
    assert saved(frame.drop("label")) == [(None, "only a note")]
    assert saved(qa.with_labels(frame)) == [(True, "only a note")]
    label(explorer, False)
    choose(explorer, "label", "against the verdict")
    assert explorer.row["label"] is False
    label(explorer, None)
    assert (explorer.row["label"], explorer.row["label_note"]) == (True, "only a note")


@pytest.mark.parametrize("name", ["team.csv", "team.jsonl"])
def test_a_users_table_is_read_and_never_written(name):
    frame = graded(2)
    table = frame.head(1).select("task_id", "answer", label=False)
    (table.write_csv if name.endswith("csv") else table.write_ndjson)(name)
    before = Path(name).read_bytes()
    explorer = qa.explore(frame, labels=name)
    go(explorer, 1)
    label(explorer, True)
    assert explorer.selection["label"].to_list() == [False, True] and f"{name} is only read" in explorer.view["status"]
    assert saved(frame) == [(None, None), (True, "")]
    with pytest.raises(qa.QakitError, match="not qakit's file of labels"):
        save_label(frame.row(0, named=True), True, path=name)
    assert Path(name).read_bytes() == before


def test_labels_can_be_carried_over_to_a_corrected_reference():
    explorer = qa.explore(graded(2))
    label(explorer, True)
    note(explorer, "Her full name is better")
    corrected = graded(2, reference="Ada Lovelace")
    with pytest.warns(QakitWarning, match="another reference"):
        assert saved(corrected) == [(None, None)] * 2
    explorer = qa.explore(corrected)
    assert "Carry them over" in explorer.view["status"]
    explorer.act({"kind": "carry_over"})
    assert saved(corrected) == [(True, "Her full name is better"), (None, None)]
    assert "Carry them over" not in explorer.view["status"]


def test_labels_of_other_tasks_give_no_warning():
    label(qa.explore(graded(2)), True)
    assert saved(graded(2).tail(1)) == [(None, None)]


def test_the_running_figures_are_those_of_the_functions_and_a_queue_resumes():
    frame = graded(12)
    explorer = qa.explore(frame, queue="random")
    for place in range(4):
        go(explorer, place)
        label(explorer, True)
    labelled = qa.with_labels(frame)
    figures = [qa.agreement(labelled)["accuracy"].item(), qa.corrected_accuracy(labelled)["accuracy"].item()]
    found = re.findall(r"<b>([\d.]+)%", scores(explorer))
    assert [float(each) / 100 for each in found] == pytest.approx(figures, abs=0.006)
    assert qa.explore(frame, queue="random").view["place"] == 4
    assert qa.explore(labelled.sort("label", nulls_last=True)).view["place"] == 4


def test_other_peoples_labels_are_hidden_until_mine_is_given():
    frame = graded(2)
    ada = qa.explore(frame, annotator="ada")
    label(ada, False)
    note(ada, "too short")
    for opened in (frame, qa.with_labels(frame)):
        bob = qa.explore(opened, annotator="bob", queue="random")
        assert options(bob, "label") == ["unlabelled (2)", "right (0)", "wrong (0)", "against the verdict (0)"]
        assert [(it["own_label"], it["note"], it["about"]) for it in bob.view["entries"]] == [(None, "", [])] * 2
        assert bob.view["tally"] == "2 rows" and "too short" not in str(bob.get_state())
    setting(bob, "queue", None)
    label(bob, True)
    assert (shown(bob)["own_label"], shown(bob)["about"]) == (True, ["ada: wrong. too short"])


def test_the_disagreement_queue_shows_every_vote_and_changes_only_mine():
    frame = graded(3)
    assert "disagree" in qa.explore(frame, queue="disagreement").view["nothing"]
    for name, labels in {"ada": [True, True, True], "bob": [True, False]}.items():
        explorer = qa.explore(frame, annotator=name)
        for place, value in enumerate(labels):
            go(explorer, place)
            label(explorer, value)
            note(explorer, f"{name} {place}")
    third = qa.explore(frame, annotator="cy", queue="disagreement")
    assert [it["about"] for it in third.view["entries"]] == [["ada: right. ada 1", "bob: wrong. bob 1"]]
    bob = qa.explore(frame, annotator="bob", queue="disagreement")
    assert (bob.row["label"], shown(bob)["own_label"], shown(bob)["note"]) == (None, False, "bob 1")
    label(bob, True)
    assert bob.selection["label"].to_list() == [True]
    assert qa.explore(frame, queue="disagreement").selection.is_empty()


def test_a_queue_on_labelled_data_counts_only_my_labels_and_can_be_blind():
    explorer = qa.explore(graded(3, label=True), queue="random")
    assert shown(explorer)["about"] == ["The label that came with the data: right."]
    setting(explorer, "hide_verdict", True)
    assert shown(explorer)["about"] == [] and "right (0)" in options(explorer, "label")
    go(explorer, 1)
    label(explorer, False)
    assert (explorer.view["tally"], explorer.view["left"]) == ("3 rows, 1 labelled by you", 2)
    for after, place in [(-1, 0), (0, 2), (2, 3)]:
        skip(explorer, after)
        assert explorer.view["place"] == place
    assert explorer.row is None and "Row 3" in explorer.static_html()


def test_a_cleared_label_returns_as_it_was():
    explorer = qa.explore(graded(2), queue="informative")
    label(explorer, True)
    label(explorer, None)
    label(explorer, True, queue=None)  # as undo sends it
    assert explorer.row["label_queue"] == "informative"


def test_a_label_that_arrives_late_loses_to_a_newer_one():
    explorer = qa.explore(graded(1))
    label(explorer, True)
    label(explorer, False, when=1000 * (time.time() - 60))
    assert explorer.row["label"] is True
    label(explorer, False, when=1000 * (time.time() + 3600))  # a wrong clock must not outrank what follows
    label(explorer, None)
    assert explorer.row["label"] is None


@pytest.mark.parametrize(
    ("values", "keys", "other"),
    [
        (["sound", "flawed", None], {"1": "flawed", "2": "sound"}, ("3", "circular")),
        ([True, True, None], {"1": True, "2": False}, ("2", False)),
        ([5, 2, 5], {"2": 2, "5": 5}, ("4", 4)),
    ],
)
def test_a_columns_values_have_number_keys(values, keys, other):
    frame = graded(3, logic=pl.Series(values))
    explorer = qa.explore(frame, column="logic")
    assert {it["key"]: it["value"] for it in explorer.view["choices"]} == keys
    label(explorer, values[0])
    go(explorer, 1)
    label(explorer, other[1])
    assert {it["key"]: it["value"] for it in explorer.view["choices"]} == keys | dict([other])
    assert "against the verdict (1)" in options(explorer, "label")
    labelled = qa.with_labels(frame)
    assert labelled["logic_label"].to_list() == [values[0], other[1], None] and not labelled["label"].count()


def test_keys_keep_their_meaning_when_people_add_values():
    frame = graded(2, logic=pl.Series(["sound", "flawed"]))
    label(qa.explore(frame, column="logic"), "circular")
    choices = qa.explore(frame, column="logic").view["choices"]
    assert [(it["key"], it["value"]) for it in choices] == [("1", "flawed"), ("2", "sound"), ("3", "circular")]


def judged(frame, kind, said):
    """Add the column `logic`, as `tag` or a judged component writes it."""
    left = iter(said)
    options = {"progress": False, "concurrency": 1}

    def model(messages):
        return json.dumps({"reasoning": "So.", "verdict": next(left)})

    if isinstance(kind, dict):
        component = {"logic": qa.Judge(model, prompt="Well?", scores=kind)}
        return qa.reward_breakdown(frame, "accuracy", components=component, **options)
    return qa.tag(frame, "Well?", kind, judge=qa.Judge(model), name="logic", **options)


@pytest.mark.parametrize(
    ("kind", "said", "keys"),
    [
        (["sound", "flawed"], ["sound", "flawed", "sound"], "211"),
        (bool, [True, False, True], "122"),
        (int, [3, 0, 3], "300"),
        (int, [30, 10, 30], "211"),
        (float, [0.5, 2, 0.5], "122"),
        ({"kind": 1, "rude": 0}, ["kind", "rude", "kind"], "122"),
        ({1: 0, 3: 0.5, 5: 1}, ["5", "3", "5"], "533"),
    ],
)
def test_a_judges_column_is_labelled_by_transcript_and_agreement_reads_the_labels(kind, said, keys):
    rows = [{"question": "Who?", "reference": "Ada", "answer": "Ada", "response": f"Ada {n}"} for n in range(3)]
    frame = judged(qa.grade(qa.load_runs(rows), qa.Rules(), progress=False), kind, said)
    explorer = qa.explore(frame, column="logic")
    assert len({it["label_key"] for it in explorer.view["entries"]}) == 3 and "So." in str(explorer.first_cards)
    for place, key in enumerate(keys):
        go(explorer, place)
        assert (shown(explorer)["own_label"], shown(explorer)["about"]) == (None, [])
        label(explorer, {it["key"]: it["value"] for it in explorer.view["choices"]}[key])
    agreed = qa.agreement(qa.with_labels(frame), column="logic")
    assert agreed["compared", "accuracy"].row(0) == (3, pytest.approx(2 / 3))
    assert "Agreement with logic <b>67%</b>" in scores(explorer)


def test_a_columns_random_queue_draws_transcripts_and_it_has_no_informative_one():
    frame = pl.concat([graded(10, name=name, logic=pl.lit("sound")) for name in "ab"])
    drawn = qa.explore(frame, column="logic", queue="random").selection.head(10)
    assert drawn["run"].n_unique() == 2 and drawn["task_id"].n_unique() < 10
    with pytest.raises(qa.QakitError, match='With column=, queue must be "random", "disagreement" or None'):
        qa.explore(frame, column="logic", queue="informative")


def test_explores_frames_of_every_stage():
    tasks = qa.load_tasks("pubmedqa", split="starter")
    assert qa.explore(tasks).selection.equals(tasks) and not shown(qa.explore(tasks))["can_label"]
    for frame in (tasks, graded().drop("correct", "verdict"), qa.reward_breakdown(graded()), qa.with_labels(graded())):
        explorer, empty = qa.explore(frame), qa.explore(frame.clear())
        assert frame["question"][0][:6] in explorer.first_cards["cards"]["0"]
        assert "No rows" in empty.static_html() and empty.selection.is_empty()
        assert explorer.problem == empty.problem == ""
        assert str(Path.cwd()) not in str(explorer._repr_mimebundle_()) + str(explorer.get_state())
    with pytest.warns(QakitWarning):
        failed = qa.explore(graded(2, stop=pl.Series(["answered", "error"])))
        own = qa.explore(graded(1, label=pl.lit("maybe")))
    choose(failed, "verdict", None)
    assert failed.selection["stop"].to_list() == ["error"] and not shown(failed)["can_label"]
    assert own.selection["source_label", "label"].row(0) == ("maybe", None)
    assert "more than once" in qa.explore(pl.concat([graded(1)] * 2)).problem
