import json

import polars as pl

import qakit as qa

FRAMED = "Six sevens make \\fbox{42}"


def runs():
    replies = [FRAMED, "Per hour \\boxed{12}.\nFinal answer: 36", "41"]
    return qa.load_runs([{"question": "How many?", "reference": "42", "response": reply} for reply in replies])


def test_a_label_on_a_whole_reply_with_a_framed_answer_still_attaches(tmp_path):
    rows = runs()
    assert rows["answer"][0] == "42"
    line = {"qakit_labels": 1, "task_id": rows["task_id"][0], "answer": FRAMED, "reading": 2, "label": True, "note": ""}
    store = tmp_path / "labels.jsonl"
    store.write_text(json.dumps(line) + "\n")
    assert qa.with_labels(rows, store)["label"].to_list() == [True, None, None]
    assert qa.explore(rows, labels=store).selection["label"].to_list() == [True, None, None]


def test_a_table_of_labels_on_a_released_reading_still_attaches():
    rows = runs()
    table = pl.DataFrame({"task_id": rows["task_id"][0], "answer": ["12", "41"], "label": [True, False]})
    assert qa.with_labels(rows, table)["label"].to_list() == [None, True, False]


def test_a_note_without_a_label_follows_a_released_reading(tmp_path):
    rows = runs()
    line = {"qakit_labels": 1, "task_id": rows["task_id"][0], "answer": FRAMED, "reading": 2, "label": None}
    store = tmp_path / "labels.jsonl"
    store.write_text(json.dumps(line | {"note": "Neat.", "only": "note", "transcript": [rows["run"][0], "0"]}) + "\n")
    assert qa.with_labels(rows, store)["label_note"].to_list() == ["Neat.", None, None]
