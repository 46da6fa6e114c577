"""Tables of answers as people and their scripts save them. Every example is model-written."""

import json
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pytest

import qakit as qa
from qakit.errors import QakitWarning

pytestmark = pytest.mark.filterwarnings("error::qakit.errors.QakitWarning")

TASK = {"question": "Capital of Peru?", "reference": "Lima"}
SAID = {"role": "assistant", "content": "Lima"}
COMPLETION = {"object": "chat.completion", "choices": [{"message": SAID, "finish_reason": "stop"}]}
REPLIES = {
    "chat": [{"role": "user", "content": "Quito or Cusco?"}, SAID],
    "message": SAID,
    "parts": [{"type": "text", "text": "Lima"}],
    "completion": COMPLETION,
    "text completion": {"choices": [{"text": "Lima", "finish_reason": "stop"}]},
    "batch": {"status_code": 200, "body": COMPLETION},
    "anthropic": {"role": "assistant", "content": [{"type": "text", "text": "Lima"}], "stop_reason": "end_turn"},
    "responses": {"object": "response", "output": [{"type": "message", "content": [{"text": "Lima"}]}]},
    "gemini": {"candidates": [{"content": {"parts": [{"text": "Lima"}]}, "finishReason": "STOP"}]},
    "ollama": {"message": SAID, "done_reason": "stop"},
}


def saved_forms(rows):
    pl.DataFrame(rows).write_parquet("t.parquet")
    pd.DataFrame(rows).to_csv("t.csv", index=False)
    return rows, "t.parquet", "t.csv"


def one_row(**cells):
    return qa.load_runs([TASK | cells]).row(0, named=True)


def four_tasks(first_reference="1"):
    references = [first_reference, "2", "3", "4"]
    return qa.load_tasks([{"id": at, "question": f"{at} + 1?", "answer": each} for at, each in enumerate(references)])


@pytest.mark.parametrize("column", ["response", "prediction"])
@pytest.mark.parametrize("kind", REPLIES)
def test_messages_and_whole_replies_are_read(kind, column):
    for source in saved_forms([TASK | {column: REPLIES[kind]}]):
        assert qa.load_runs(source).select("response", "answer", "stop").row(0) == ("Lima", "Lima", "answered")


def test_a_whole_reply_brings_its_ending():
    cut_off = {"choices": [{"message": {"role": "assistant", "content": "It may be"}, "finish_reason": "length"}]}
    assert one_row(response=cut_off)["stop"] == "max_tokens"
    failed = one_row(response={"status_code": 500, "body": {"error": {"message": "A fault."}}})
    assert (failed["stop"], failed["error"]) == ("error", "HTTP 500: A fault.")


def test_a_transcript_is_kept_and_its_answer_tool_read():
    call = {"id": "1", "function": {"name": "answer", "arguments": '{"answer": "Lima"}'}}
    row = one_row(response=[{"role": "user", "content": "Capital?"}, {"role": "assistant", "tool_calls": [call]}])
    assert (row["answer"], row["messages"][0]["content"]) == ("Lima", "Capital?")


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ({"score": 1, "text": "Lima"}, "output.text"),
        ([{"text": "Lima"}, {"text": "Quito"}], "output.text"),
        ({"choices": [{"text": "Lima"}, {"text": "Quito"}]}, "output.choices.text"),
    ],
)
def test_another_object_is_refused_with_the_name_that_reads_it(value, name):
    with pytest.raises(qa.QakitError, match=f'columns={{"response": "{name}"'):
        one_row(output=value)
    assert qa.load_runs([TASK | {"output": value}], columns={"response": name})["answer"][0] == "Lima"


def test_json_that_the_model_wrote_stays_text():
    text = json.dumps({"city": "Lima", "choices": ["a"]})
    assert one_row(response=text)["response"] == text
    assert one_row(prediction=[1, 2])["answer"] == "[1, 2]"


def test_a_gold_letter_is_not_graded_as_the_answer():
    rows = [{"question": "Capital? A. Quito B. Lima", "target": "Lima", "answer": "B", "resps": [["Lima"]]}]
    with pytest.raises(qa.QakitError, match=r"`answer` beside `resps`.*columns="):
        qa.load_runs(rows)
    assert qa.load_runs(rows, columns={"response": "resps"})["answer"][0] == "Lima"
    with pytest.raises(qa.QakitError, match="another letter"):
        one_row(answer="B", response="It is (C).")
    assert one_row(answer="C", response="It is (C).")["answer"] == "C"


@pytest.mark.parametrize(
    ("column", "value", "correct"),
    [("stop", "timeout", None), ("finish_reason", "error", None), ("stop", "Timed out", None), ("stop", "stop", False)],
)
def test_no_reply_after_a_failure_is_ungraded(column, value, correct):
    runs = qa.load_runs([TASK | {"response": None, column: value}])
    assert qa.grade(runs, qa.Rules())["correct"][0] is correct


def test_finish_reason_gives_the_stop_and_is_kept():
    row = one_row(response="It may be", finish_reason="length", stop=["###"])
    assert (row["stop"], row["answer"], row["finish_reason"]) == ("max_tokens", None, "length")


@pytest.mark.parametrize("mark", ["N/A", "-", "—", "None", "ok"])
def test_a_placeholder_is_no_error(mark):
    row = one_row(response="Lima", error=mark)
    assert (row["error"], row["answer"]) == (None, "Lima")


def test_one_odd_cell_is_null_alone():
    rows = [TASK | {"response": "Lima", "cost_usd": cost, "turns": "3.0"} for cost in ("0.5", "free", "N/A", "1")]
    with pytest.warns(QakitWarning, match="item 2 has 'free' in `cost_usd`"):
        runs = qa.load_runs(rows)
    assert runs["cost_usd"].to_list() == [0.5, None, None, 1.0]
    assert (runs["source_cost_usd"][1], runs["turns"][0]) == ("free", 3)


@pytest.mark.parametrize(("typed", "cost"), [("$0.25", 0.25), ("0,125", 0.125), ("1,5", 1.5), ("NaN", None)])
def test_a_cost_is_read_as_spreadsheets_save_it(typed, cost):
    assert one_row(response="Lima", cost_usd=typed)["cost_usd"] == cost


def test_a_spreadsheet_error_is_no_reply():
    book = openpyxl.Workbook()
    for row in ([*TASK, "response"], [*TASK.values(), "#NAME?"], [*TASK.values(), "Lima"]):
        book.active.append(row)
    book.save("t.xlsx")
    with pytest.warns(QakitWarning, match="row 2 has a spreadsheet error"):
        assert qa.load_runs("t.xlsx")["stop"].to_list() == ["error", "answered"]


def test_answers_to_some_tasks_are_counted():
    with pytest.warns(QakitWarning, match="answers to 1 of the 4 tasks"):
        qa.load_runs([{"id": 0, "response": "1"}], tasks=four_tasks())


@pytest.mark.parametrize("name", ["gpt-4.1.csv", "gpt-4.1.CSV.gz", "gpt-4.1"])
def test_a_run_has_its_files_full_name(name):
    Path(name).write_text("question,reference,response\nOne?,1,1\n")
    assert qa.load_runs(name)["run"][0] == "gpt-4.1"


def test_a_saved_run_takes_corrected_tasks():
    mistaken, corrected = four_tasks("9"), four_tasks()
    runs = qa.load_runs([{"id": at, "response": str(at + 1)} for at in range(4)], tasks=mistaken)
    graded = qa.grade(runs, qa.Rules())
    graded.write_parquet("saved.parquet")
    assert qa.load_runs("saved.parquet", tasks=mistaken).equals(graded)
    with pytest.warns(QakitWarning, match="Call grade again"):
        mended = qa.load_runs("saved.parquet", tasks=corrected)
    assert "correct" not in mended.columns
    assert qa.grade(mended, qa.Rules())["correct"].all()
    assert qa.load_runs("saved.parquet", env=graded["env"][0]).equals(graded)
    with pytest.raises(qa.QakitError, match="env= cannot change"):
        qa.load_runs("saved.parquet", env="pubmedqa")


def verdicts(runs):
    return qa.grade(runs, qa.Rules())["correct"].to_list()


def test_references_are_read_with_the_arguments_of_load_tasks():
    rows = [{"question": "A river?", "choices": ["Etna", "Nile", "Crete"], "gold": 1, "response": "B"}]
    with pytest.raises(qa.QakitError, match='reference_is="index_from_0"'):
        qa.load_runs(rows)
    assert verdicts(qa.load_runs(rows, reference_is="index_from_0")) == [True]
    assert qa.load_runs(rows, columns={"options": None})["reference"][0] == "1"
    solved = [{"question": "2 + 3?", "gold": "Add them.\n#### 5", "response": "5"}]
    assert qa.load_runs(solved, worked_solutions=False)["reference"][0] == "Add them.\n#### 5"
    with pytest.raises(qa.QakitError, match="to load_tasks"):
        qa.load_runs([{"id": 0, "response": "1"}], tasks=four_tasks(), worked_solutions=False)


def test_a_predicted_index_is_not_the_option_with_that_text():
    pairs = [(0, 0), (2, 2), (2, 3), (1, 0)]
    rows = [{"question": "How many?", "choices": list("1234"), "gold": gold, "pred": pred} for gold, pred in pairs]
    assert verdicts(qa.load_runs(rows)) == [True, True, False, False]


def test_distractors_do_not_say_how_the_options_were_lettered():
    with pytest.raises(qa.QakitError, match="in which order"):
        qa.load_runs([TASK | {"distractors": ["Quito", "Cusco"], "response": "B"}])


def test_answer_beside_a_prediction_is_not_offered_as_the_models():
    rows = [{"question": "Capital of Peru?", "answer": "Lima", "pred": "Quito"}]
    with pytest.raises(qa.QakitError, match='"answer": "pred", "reference": "answer"'):
        qa.load_runs(rows)


@pytest.mark.parametrize("column", ["result", "result.message", "result.message.content.0.text"])
def test_a_failed_request_is_ungraded_whichever_field_is_named(column):
    results = [
        {"type": "succeeded", "message": {"role": "assistant", "content": [{"type": "text", "text": "1"}]}},
        {"type": "succeeded", "message": {"role": "assistant", "content": []}},
        {"type": "errored", "error": {"type": "error", "error": {"message": "Overloaded"}}},
        {"type": "expired"},
    ]
    rows = [{"id": at, "result": result} for at, result in enumerate(results)]
    runs = qa.load_runs(rows, tasks=four_tasks(), columns={"response": column})
    assert runs["stop"].to_list() == ["answered", "no_answer", "error", "error"]
    assert runs["error"][2] == "Overloaded"
