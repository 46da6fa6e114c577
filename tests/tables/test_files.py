"""The reader of users' tables. Every example is model-written."""

import csv
import datetime
import gzip
import io
import json
import warnings
import zipfile

import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import qakit as qa
from qakit.errors import QakitWarning
from qakit.tables import files
from qakit.tables.table import read_table

pytestmark = pytest.mark.filterwarnings("error::qakit.errors.QakitWarning")

HEADER = ["id", "question", "answer"]
ROWS = [
    ["007", "What is 1.1, to two places?", "1.10"],
    ["008", "Sodium’s symbol;\nin capitals", "NA"],
    ["009", '"Café" is French?', "TRUE"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows=(HEADER, *ROWS), separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def workbook(rows=(HEADER, *ROWS), change=None):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    if change:
        change(book)
    book.save(saved)
    return saved.getvalue()


def parquet(frame):
    saved = io.BytesIO()
    frame.write_parquet(saved)
    return saved.getvalue()


def save(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def loaded(source, **options):
    return [list(row) for row in qa.load_tasks(source, **options).select("source_id", "question", "reference").rows()]


JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)
SAVED = {
    "clean.csv": delimited(),
    "semicolons.csv": delimited(separator=";"),
    "tabs.csv": delimited(separator="\t"),
    "tabs.tsv": delimited(separator="\t"),
    "declared.csv": "sep=|\n" + delimited(separator="|"),
    "bom.csv": delimited().encode("utf-8-sig"),
    "unicode.txt": delimited(separator="\t").encode("utf-16"),
    "no-mark.csv": delimited().encode("utf-16-be"),
    "windows.CSV": delimited().replace("\n", "\r\n"),
    "title.csv": "Questions\n\n" + delimited(separator=";"),
    "padded-title.csv": "Term one,,\n,,\n" + delimited() + ",,\n\n",
    "spaces.csv": delimited([[" ID", "Question ", " ANSWER "], *ROWS]),
    "padded.csv": delimited(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "joined.csv": delimited([HEADER, *ROWS[:2], HEADER, ROWS[2]]),
    "empty-sheet.xlsx": workbook(change=lambda book: book.create_sheet("Old").append(HEADER)),
    "names.csv": delimited([["id", "Input", "Gold"], *ROWS]),
    "packed.csv.gz": gzip.compress(delimited().encode()),
    "fenced.csv": f"```csv\n{delimited()}```\n",
    "fenced.jsonl": f"```\n{JSONL}```",
    "lines.jsonl": JSONL,
    "lines.json": JSONL,
    "packed.jsonl.gz": gzip.compress(JSONL.encode("utf-16")),
    "array.jsonl": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "keyed.json": json.dumps({key: {"question": question, "answer": answer} for key, question, answer in ROWS}),
    "pandas.json": pd.DataFrame(RECORDS).to_json(),
    "split.json": pd.DataFrame(RECORDS).to_json(orient="split"),
    "columns.json": json.dumps(pl.DataFrame(RECORDS).to_dict(as_series=False)),
    "clean.xlsx": workbook(),
    "offset.xlsx": workbook([["My quiz"], [], *([None, *row] for row in (HEADER, *ROWS))]),
    "cover.xlsx": workbook(change=lambda book: book.create_sheet("Cover", 0).append(["Read me"])),
    "packed.xlsx.gz": gzip.compress(workbook()),
    "clean.parquet": parquet(pl.DataFrame(RECORDS)),
    "packed.parquet.gz": gzip.compress(parquet(pl.DataFrame(RECORDS))),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_frame(name):
    assert loaded(save(name, SAVED[name])) == ROWS
    assert qa.load_tasks(name).equals(qa.load_tasks(RECORDS))


def test_empty_cells_at_the_end_of_a_row_may_be_left_out():
    assert loaded(save("t.csv", delimited([[*HEADER, "note"], *ROWS]))) == ROWS


def test_frames_and_datasets():
    import datasets

    frame = pd.DataFrame(RECORDS)
    for source in (pl.DataFrame(RECORDS).lazy(), frame.astype(object), frame.set_index("id")):
        assert loaded(source) == ROWS
    features = datasets.Features(question=datasets.Value("string"), answer=datasets.ClassLabel(names=["no", "yes"]))
    dataset = datasets.Dataset.from_dict({"question": ["a", "b", "c"], "answer": [1, 0, 1]}, features).select([1, 0])
    dataset.to_parquet("labels.parquet")
    for source in (dataset, "labels.parquet"):
        assert qa.load_tasks(source)["reference"].to_list() == ["no", "yes"]
    with pytest.raises(qa.QakitError, match=r"one of its splits \(test\)"):
        qa.load_tasks(datasets.DatasetDict(test=dataset))


def test_mixed_pandas_columns():
    frame = pd.DataFrame({"id": [1, None, 3], "answer": [1, "two", ["3", "three"]], "gap": [pd.NA, "x", float("nan")]})
    table = read_table(frame)
    assert table.text("id").to_list() == ["1", None, "3"]
    assert qa.load_tasks(frame.assign(question=list("abc")))["aliases"].to_list() == [[], [], ["three"]]
    assert table.frame["gap"].to_list() == [None, "x", None]


def test_json_numbers_stay_as_typed_and_other_columns_keep_their_types():
    answers = ["1.10", "1", "2.5", "1e3", "123456789012345678901234567890", "true"]
    lines = [f'{{"id": {at}, "question": "q{at}", "answer": {a}, "weight": 1.50}}' for at, a in enumerate(answers)]
    tasks = qa.load_tasks(save("numbers.jsonl", "\n".join(lines)))
    assert tasks["reference"].to_list() == answers
    assert tasks["weight"].to_list() == [1.5] * 6


def test_an_object_of_bare_values():
    table = read_table(save("truth.json", '{"007": "yes", "12": 1.10}'))
    assert table.frame.rows(named=True) == [{"id": "007", "answer": "yes"}, {"id": "12", "answer": "1.10"}]


def test_a_workbook_is_read_as_it_is_shown():
    def dress(book):
        sheet = book.active
        sheet["A2"].number_format, sheet["C2"].number_format, sheet["C3"].number_format = "000", "0.00", "0%"
        sheet["C6"].number_format = "0.0"
        sheet.merge_cells("D2:D6")

    answers = [1.1, 0.07, True, datetime.datetime(2024, 3, 1), 3.14159]
    rows = [[at, f"q{at}", answer, "Maths", at > 9] for at, answer in enumerate(answers, 7)]
    tasks = qa.load_tasks(save("shown.xlsx", workbook([[*HEADER, "domain", "hard"], *rows], dress)))
    assert tasks["source_id"].to_list() == ["007", "8", "9", "10", "11"]
    assert tasks["reference"].to_list() == ["1.10", "7%", "TRUE", "2024-03-01", "3.14159"]
    assert tasks["domain"].to_list() == ["Maths"] * 5
    assert tasks["hard"].to_list() == [False, False, False, True, True]


def test_tab_separated_text_without_quoting():
    assert loaded(save("raw.tsv", 'id\tquestion\tanswer\n1\t"Emma" is by?\tAusten\n')) == [
        ["1", '"Emma" is by?', "Austen"]
    ]


def test_unusual_headers_below_a_title():
    name = save("de.csv", "Klausur\n\nNr;Frage;Lösung\n1;Wie viel?;1,5\n2;Wie weit?;2,5\n")
    columns = {"source_id": "nr", "question": "Frage", "reference": "Lösung"}
    assert loaded(name, columns=columns) == [["1", "Wie viel?", "1,5"], ["2", "Wie weit?", "2,5"]]


def test_what_is_left_out_is_named():
    with pytest.warns(QakitWarning, match="left out line 1"):
        assert loaded(save("t.csv", "Subject,Physics\n" + delimited())) == ROWS


def test_a_table_on_two_sheets_is_refused():
    def second_sheet(book):
        sheet = book.create_sheet("More")
        for row in (HEADER, ROWS[0]):
            sheet.append(row)

    with pytest.raises(qa.QakitError, match=r"several sheets \(Sheet, More\)"):
        loaded(save("t.xlsx", workbook(change=second_sheet)))
    assert loaded(pd.read_excel("t.xlsx", sheet_name="Sheet", dtype=str, keep_default_na=False)) == ROWS


@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("cp1251", "Какой город является столицей Франции и стоит на реке Сене?"),
        ("cp1252", "Sodium’s symbol in a café"),
        ("cp932", "日本の首都はどこですか"),
        ("gb18030", "谢谢，学习"),  # partly valid as UTF-8
    ],
)
def test_another_code_page_is_never_a_silent_guess(encoding, question):
    with pytest.warns(QakitWarning, match=f"read as {encoding}"):
        assert loaded(save("t.csv", f"id,question,answer\n1,{question},a\n".encode(encoding)))[0][1] == question


@pytest.mark.parametrize(("encoding", "question"), [("cp932", "東京"), ("cp1252", "£5"), ("utf-8", "£5 東京")])
def test_a_named_encoding_is_used_without_a_warning(encoding, question):
    mark = "\ufeff" if encoding == "utf-8" else ""
    save("t.csv", f"{mark}question,reference,prediction\n{question},a,b\n".encode(encoding))
    assert qa.load_tasks("t.csv", encoding=encoding)["question"][0] == question
    assert qa.load_runs("t.csv", encoding=encoding)["question"][0] == question


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("utf-8", "t.csv, line 2 has bytes that are not utf-8"), ("hex", "not a text encoding"), (8, "not a text enc")],
)
def test_a_wrong_encoding_is_refused(encoding, message):
    with pytest.raises(qa.QakitError, match=message):
        qa.load_tasks(save("t.csv", "question,answer\nCafé?,a\n".encode("cp1252")), encoding=encoding)


def test_mixed_encodings_are_shown_in_the_warning():
    with pytest.warns(QakitWarning, match="Ã©"):
        loaded(save("t.csv", "question,answer\né,é\n".encode() + b"\xe9,b\n"))


@pytest.mark.parametrize("question", ["\x1b[1mBold\x1b[0m é", "a\x7f\x01", '<meta charset="windows-1252"> é'])
def test_utf8_with_odd_content_stays_utf8(question):
    assert loaded(save("t.csv", delimited([HEADER, ["1", question, "a"]])))[0][1] == question


def test_turkish_is_not_silently_read_as_icelandic():
    with pytest.warns(QakitWarning, match="a guess"):
        loaded(save("t.csv", "id,question,answer\n1,Başkent Ankara değil mi?,a\n".encode("cp1254")))


BROKEN = [
    ("t.csv", "question,answer,gold\na,b,c\n", r"t.csv has 2 columns .* answer, gold.*columns="),
    ("t.csv", "question,answer,answer\na,b,c\n", "line 1 has two columns named 'answer'"),
    ("t.csv", 'question,answer\n"a\nb",c\nOne, two?,d\n', "t.csv, line 4 has 3 cells.*quotes"),
    ("t.csv", 'question,answer\na,b\n"torn', "t.csv, line 3 has a quote that is not closed"),
    ("t.csv", "question,answer\na,b\ntorn", "t.csv, line 3 is cut off"),
    ("t.csv", "question,answer\né,é\nb,東".encode()[:-1], "line 3 has bytes that are not utf-8"),
    ("t.csv", "question,answer\nAda has a jar.\nOf what?,jam\n", "lines 2 and 3 may be one row"),
    ("t.csv", "id,question,answer,domain\n1,Ada has a jar.\nOf what?,jam,food\n", "lines 2 and 3 may be one row"),
    ("t.csv", "\n\n", "t.csv is empty"),
    ("t.csv", bytes(range(256)) * 4, "not text"),
    ("t.jsonl", JSONL[:-9], "t.jsonl, line 3 is cut off"),
    ("t.jsonl", JSONL + '{"id": "1",\n' + JSONL, "t.jsonl, line 4 is not valid JSON"),
    ("t.jsonl", JSONL + "7\n", "t.jsonl, line 4 is 7, not a record"),
    ("t.json", '{"1": {"question": "a"}, "1": {"question": "b"}}', "'1' is repeated"),
    ("t.json", json.dumps({"train": RECORDS, "test": RECORDS}), r"several lists of records \(train, test\)"),
    ("t.json", json.dumps(RECORDS).replace('"NA"', "NA"), "t.json, line 1 is not valid JSON"),
    ("t.jsonl", '{"question": ' + "[" * 150 + "]" * 150 + "}", "more than 100 levels"),
    ("t.json", "[" * 100_000, "more than 100 levels"),
    ("t.csv.gz", gzip.compress(delimited().encode())[:-12], "unfinished gzip"),
    ("t.parquet", SAVED["clean.parquet"][:-20], "not a readable Parquet"),
    ("t.xlsx", workbook()[:-50], "not a readable xlsx"),
    ("t.xlsx", workbook([HEADER, [1, "Sum?", "=1+1"]]), "cell C2 is a formula with no saved value"),
]


@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=range(len(BROKEN)))
def test_a_broken_file_is_refused_by_name_and_row(name, content, message):
    with pytest.raises(qa.QakitError, match=message):
        qa.load_tasks(save(name, content))


def test_size_limits_hold_after_unpacking(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 50_000)
    large = b"question,answer\n" + b"a,b\n" * 20_000
    with zipfile.ZipFile(save("t.xlsx", workbook()), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", large)
    for name in (save("t.csv", large), save("t.csv.gz", gzip.compress(large)), "t.xlsx"):
        with pytest.raises(qa.QakitError, match="more than 50,000 bytes"):
            qa.load_tasks(name)


@pytest.mark.slow
def test_cell_limit():
    assert len(qa.load_tasks(save("t.csv", f"question,answer\n{'x' * 300_000},y"))["question"][0]) == 300_000
    record = {"question": "x" * (files.MAX_CELL + 1), "answer": "y"}
    text = delimited([record, record.values()])
    for source in (save("t.csv", text), save("t.jsonl", json.dumps(record)), pl.DataFrame([record])):
        with pytest.raises(qa.QakitError, match="over 10,000,000 characters"):
            qa.load_tasks(source)


CELL = st.text("ab1 ,;\t|\"'\né“", min_size=1).map(str.strip).filter(bool)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a\ud83dé", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", ""]), inner, max_size=3),
)


@given(
    st.lists(st.tuples(CELL, CELL), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_delimited_text_comes_back_as_written(rows, separator, encoding):
    # Such a cell may spell whole rows of an unquoted TSV, and is then refused.
    assume(separator != "\t" or not any("\t" in cell and "\n" in cell for row in rows for cell in row))
    content = delimited([("question", "answer"), *rows], separator).encode(encoding)
    assert read_table(save("t.csv", content)).frame.rows() == rows


@given(st.lists(JSON, min_size=1, max_size=5))
def test_any_json_column_survives_parquet(values):
    table = read_table(save("t.json", json.dumps([{"question": "q", "extra": value} for value in values])))
    assert pl.read_parquet(parquet(table.frame)).equals(table.frame)
    assert len(table.text("extra")) == len(values)


@given(st.sampled_from(sorted(SAVED)), st.integers(0, 5000), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused_but_never_a_crash(name, at, noise):
    content = SAVED[name].encode() if isinstance(SAVED[name], str) else SAVED[name]
    at %= len(content)
    try:
        with warnings.catch_warnings(action="ignore", category=QakitWarning):
            assert read_table(save(name, content[:at] + noise + content[at + 2 :])).frame.height <= 8
    except qa.QakitError as error:
        assert name in str(error)
