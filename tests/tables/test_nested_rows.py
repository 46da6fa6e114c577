"""`rows=`, and tables in zip files. Every input is model-written."""

import io
import json
import zipfile
from pathlib import Path

import polars as pl
import pytest

import qakit as qa
from qakit.cli import main
from qakit.tables import files

FERNS = [
    {"id": 1, "question": "Seeds?", "answer": "spores"},
    {"id": 2, "question": "Green?", "answer": "yes"},
]
ROCKS = [{"id": 3, "question": "Is slate soft?", "answer": "no"}]
UNITS = [{"id": "u1", "subject": "Ferns", "items": FERNS}, {"id": "u2", "subject": "Rocks", "items": ROCKS}]
CSV = "question,answer\nGreen?,yes\n"


def save(name, value):
    Path(name).write_text(json.dumps(value))
    return name


def zipped(parts, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("t.zip", "w", method) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return "t.zip"


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda: UNITS, "items"),
        (lambda: UNITS, None),
        (lambda: pl.DataFrame(UNITS), "items"),
        (lambda: [unit | {"items": json.dumps(unit["items"])} for unit in UNITS], "items"),
        (lambda: save("t.json", {"units": UNITS}), "items"),
        (lambda: save("t.json", {"prompt": "Be brief.", "units": UNITS, "drafts": ROCKS}), "units.items"),
        (lambda: save("t.json", {"course": {"units": {unit["id"]: unit for unit in UNITS}}}), "course.units.items"),
    ],
)
def test_each_item_is_a_row_that_inherits_the_fields_above(make, rows):
    tasks = qa.load_tasks(make(), rows=rows)
    assert tasks["source_id", "parent_id", "domain", "reference"].rows() == [
        ("1", "u1", "Ferns", "spores"),
        ("2", "u1", "Ferns", "yes"),
        ("3", "u2", "Rocks", "no"),
    ]
    assert "drafts" not in tasks.columns


@pytest.mark.parametrize("rows", [None, "quiz"])
def test_a_question_that_is_named_through_a_list_gives_a_row_for_each_item(rows):
    path = save("t.json", {"quiz": [{"ask": "Green?", "key": {"word": "yes"}}, {"ask": "Red?", "key": {"word": "no"}}]})
    tasks = qa.load_tasks(path, rows=rows, columns={"question": "quiz.ask", "reference": "quiz.key.word"})
    assert tasks["question", "reference"].rows() == [("Green?", "yes"), ("Red?", "no")]


def test_a_task_with_steps_of_its_own_stays_one_task():
    assert qa.load_tasks([{"problem": "Both?", "solution": "no", "steps": FERNS}])["question"].to_list() == ["Both?"]


def test_errors_name_the_lists_and_the_nested_place():
    with pytest.raises(qa.QakitError, match=r"no list at 'item'. Its lists of records: items"):
        qa.load_tasks(UNITS, rows="item")
    with pytest.raises(qa.QakitError, match="item 1, items 3 has no question"):
        qa.load_tasks([{"items": [*FERNS, {"answer": "no"}]}], rows="items")


def test_the_command_line_takes_rows(capsys):
    path = save("t.json", {"train": FERNS, "test": ROCKS})
    assert main(["run", path, "--rows", "test", "--column", "question=x", "--model", "m", "--judge", "offline"]) != 0
    assert "no column 'x' (found: id, question, answer)" in capsys.readouterr().err


def test_a_zip_with_one_table_opens():
    extras = {"README.md": "About", "__MACOSX/d/._t.csv": "\0"}
    parquet = io.BytesIO()
    pl.read_csv(CSV.encode()).write_parquet(parquet)
    for name, data in {"d/t.csv": CSV, "t.json": json.dumps(FERNS[1:]), "t.parquet": parquet.getvalue()}.items():
        assert qa.load_tasks(zipped({name: data, **extras}))["question", "reference"].rows() == [("Green?", "yes")]


def test_other_zips_are_refused(monkeypatch):
    with pytest.raises(qa.QakitError, match=r"must hold one table, and holds a.csv, b.csv"):
        qa.load_tasks(zipped({"a.csv": CSV, "b.csv": CSV}))
    with pytest.raises(qa.QakitError, match="another method than Deflate"):
        qa.load_tasks(zipped({"a.csv": CSV}, zipfile.ZIP_BZIP2))
    Path("cut.zip").write_bytes(Path(zipped({"a.csv": CSV})).read_bytes()[:-30])
    with pytest.raises(qa.QakitError, match="not a readable"):
        qa.load_tasks("cut.zip")
    monkeypatch.setattr(files, "MAX_BYTES", 5000)
    with pytest.raises(qa.QakitError, match="more than 5,000 bytes once unpacked"):
        qa.load_tasks(zipped({"a.csv": CSV * 1000}))
    assert qa.load_tasks(zipped({"a.csv": CSV, "notes.md": CSV * 1000})).height == 1


def test_a_stray_word_among_many_records_is_left_out():
    records = [{"question": f"{n} + 1?", "answer": n + 1} for n in range(100)]
    with pytest.warns(UserWarning, match=r"left out 1 short texts .*record 101"):
        assert qa.load_tasks(save("t.json", [*records, "other"])).height == 100
