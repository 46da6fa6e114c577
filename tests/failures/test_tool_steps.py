import json
import random

import polars as pl
import pytest
import scripted_runs

import qakit as qa
from qakit.schema import TYPES

ASKED = {"role": "user", "content": "Which river?"}


def calls(*made):
    listed = [{"id": id, "name": tool, "arguments": arguments} for id, tool, arguments in made]
    return {"role": "assistant", "content": "", "tool_calls": listed}


def result(content, id=None, name=None):
    return {"role": "tool", "content": content, "tool_call_id": id, "name": name}


def runs(*transcripts, **columns):
    rows = [{"run": "r", "task_id": f"t{number}", "sample": 0, **columns} for number in range(len(transcripts))]
    return pl.DataFrame(rows).with_columns(messages=pl.Series(transcripts, dtype=TYPES["messages"]))


def reading(*pages):
    turns = ([calls(("1", "read", json.dumps({"page": at}))), result(page, "1")] for at, page in enumerate(pages))
    return [ASKED, *(each for turn in turns for each in turn)]


def test_a_row_for_each_call():
    transcript = [
        ASKED,
        calls(("a", "search", '{"q": "Velm", "n": 1}'), ("b", "read", "{broken")),
        result("Error: no such page", "b"),
        result("Velm is a town.", "a"),
        calls(("c", "search", '{"n":1,"q":"Velm"}')),
        result("It lies on the ASH.", "c"),
        calls(("d", "submit_answer", '{"answer": "Ash"}')),
    ]
    steps = qa.tool_steps(runs(None, [], [ASKED], transcript, reference="Ash"))
    assert steps.columns[:3] == ["run", "task_id", "sample"]
    assert set(steps["task_id"]) == {"t3"}
    assert steps.select("turn", "tool", "result", "failed", "repeated", "holds_reference").rows() == [
        (1, "search", "Velm is a town.", False, False, False),
        (1, "read", "Error: no such page", True, False, False),
        (2, "search", "It lies on the ASH.", False, True, True),
        (3, "submit_answer", None, None, False, False),
    ]


@pytest.mark.parametrize("ids", ["distinct", "the same", "none", "only on calls"])
def test_each_call_gets_its_own_result(ids):
    rng = random.Random(0)
    transcripts = []
    for _ in range(40):
        transcript = [ASKED]
        for turn in range(rng.randrange(4)):
            texts = [f"{turn}-{at}" for at in range(rng.randint(1, 3))]
            named = {text: {"the same": "0", "none": None}.get(ids, text) for text in texts}
            transcript.append(calls(*((named[text], "read", text) for text in texts)))
            order = rng.sample(texts, len(texts)) if ids == "distinct" else texts
            transcript += [result(text, None if ids == "only on calls" else named[text]) for text in order]
        transcripts.append(transcript)
    steps = qa.tool_steps(runs(*transcripts))
    assert steps.height == sum(each["role"] == "tool" for transcript in transcripts for each in transcript)
    assert steps["result"].to_list() == steps["arguments"].to_list()


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([calls(("0", "a", "")), calls(("0", "b", "")), result("B", "0")], [("a", None), ("b", "B")]),
        ([calls(("1", "a", "")), calls(("2", "b", "")), result("A", "1"), result("B", "2")], [("a", "A"), ("b", "B")]),
        ([calls((None, "a", ""), (None, "b", "")), result("B", name="b")], [("a", None), ("b", "B")]),
        ([{"role": "assistant", "content": "a()"}, result("A", name="a")], [("a", "A")]),
    ],
)
def test_results_that_are_missing_late_or_without_a_call(messages, expected):
    assert qa.tool_steps(runs([ASKED, *messages])).select("tool", "result").rows() == expected


@pytest.mark.parametrize(
    ("columns", "pages", "expected"),
    [
        ({"reference": "Ash"}, ["washed", "Error: Ash", "the Ash."], [False, False, True]),
        ({"reference": "Ash", "aliases": ["Esk"]}, ["the Esk"], [True]),
        ({"reference": 'All of: "Ash"; "Orr"'}, ["Ash", "none", "Orr", "none"], [False, False, True, False]),
        ({"reference": "12"}, ["12", "120", "Page 12. " + "Words. " * 20], [True, False, None]),
        ({"reference": "yes"}, ["yes"], [None]),
        ({"reference": None}, ["Ash"], [None]),
        ({}, ["Ash"], [None]),
    ],
)
def test_holds_reference_is_known_or_null(columns, pages, expected):
    assert qa.tool_steps(runs(reading(*pages), **columns))["holds_reference"].to_list() == expected


def test_calls_that_came_with_the_task_are_not_the_models():
    frame = runs([*reading("given"), *reading("own")], reading("own"))
    frame = frame.with_columns(earlier_turns=pl.Series([reading("given"), None], dtype=TYPES["messages"]))
    assert qa.tool_steps(frame).select("turn", "result", "repeated").rows() == [(1, "own", False)] * 2


def test_each_step_of_a_long_training_run_keeps_its_calls():
    frame = runs(reading("Ash"), reference="Ash").join(pl.DataFrame({"step": range(5003)}), how="cross")
    steps = qa.tool_steps(frame)
    assert steps["step"].to_list() == list(range(5003))
    assert steps["holds_reference"].all()
    assert not steps["repeated"].any()


def test_runs_without_calls_give_an_empty_table_of_the_same_columns():
    usual = qa.tool_steps(runs(reading("Ash"))).schema
    loaded = qa.load_runs([{"question": "Which river?", "reference": "Ash", "response": "Ash"}])
    for frame in (loaded, loaded.clear(), loaded.with_columns(messages=None)):
        assert (qa.tool_steps(frame).height, qa.tool_steps(frame).schema) == (0, usual)


def test_messages_of_another_form_are_refused_with_advice_that_works():
    own = pl.DataFrame([{"task_id": "t", "question": "Which river?", "reference": "Ash", "messages": reading("Ash")}])
    own = own.with_columns(pl.col("messages").list.eval(pl.element().struct.with_fields(seconds=1)))
    with pytest.raises(qa.QakitError, match="load_runs"):
        qa.tool_steps(own)
    assert qa.tool_steps(qa.load_runs(own))["result"].to_list() == ["Ash"]


def test_a_live_run_has_as_many_steps_as_it_counts_calls():
    searches = scripted_runs.searches("searcher", 0, 2, 4)
    steps = qa.tool_steps(searches)
    assert steps.height == searches["tool_calls"].sum() > searches.height
    assert steps["turn"].max() == searches["turns"].max()


@pytest.mark.parametrize("columns", [{"reference": ["Ash"]}, {"aliases": "Ash"}])
def test_a_reference_of_another_shape_is_refused(columns):
    with pytest.raises(qa.QakitError, match="load_runs"):
        qa.tool_steps(runs([ASKED], **columns))
