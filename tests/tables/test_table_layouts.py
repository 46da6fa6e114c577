"""Nested fields, joined files and spreadsheets' oddities. Every example is model-written."""

import json
import warnings
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qakit as qa
from qakit.errors import QakitWarning
from qakit.tables import parquet
from qakit.tables.table import read_table

pytestmark = pytest.mark.filterwarnings("error::qakit.errors.QakitWarning")

NESTED = [
    {"item": {"stem": "Capital of Peru?"}, "gold": {"names": [{"text": "Lima"}, {"text": "Rimac"}]}},
    {"item": {"stem": "Capital of Chad?"}, "gold": {"names": [{"text": "N'Djamena"}]}},
]
WRITERS = {
    "t.jsonl": lambda name: pl.DataFrame(NESTED).write_ndjson(name),
    "t.parquet": lambda name: pl.DataFrame(NESTED).write_parquet(name),
    "json.csv": lambda name: pd.DataFrame(NESTED).map(json.dumps).to_csv(name, index=False),
    "python.csv": lambda name: pd.DataFrame(NESTED).to_csv(name, index=False),
    "numpy.csv": lambda name: pl.DataFrame(NESTED).to_pandas().to_csv(name, index=False),
    "t.xlsx": lambda name: pd.DataFrame(NESTED).to_excel(name, index=False),
}


def save(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def pairs(source, **arguments):
    return qa.load_tasks(source, **arguments).select("question", "reference").rows()


@pytest.mark.parametrize("name", WRITERS)
def test_dotted_names_read_the_same_however_the_file_is_saved(name):
    WRITERS[name](name)
    found = pairs(name, columns={"question": "item.stem", "reference": "gold.names.0.text"})
    assert found == [("Capital of Peru?", "Lima"), ("Capital of Chad?", "N'Djamena")]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("gold.names.-1.text", ["Rimac", "N'Djamena"]),
        ("Gold.names[1].text", ["Rimac", None]),
        ("gold.names.text", [["Lima", "Rimac"], ["N'Djamena"]]),
    ],
)
def test_lists_are_reached_by_index_or_by_key(name, values):
    assert read_table(NESTED, columns={"reference": name}).values(name) == values


def test_a_name_with_a_dot_wins_and_numbers_keep_their_spelling():
    save("t.jsonl", '{"q": {"a.b": "inner", "a": {"b": "deep"}, "n": 1.10, "c": "x"}, "q.c": "flat"}')
    assert pairs("t.jsonl", columns={"question": "q.c", "reference": "q.n"}) == [("flat", "1.10")]
    assert pairs("t.jsonl", columns={"question": "q.a.b", "reference": "q.n"}) == [("inner", "1.10")]


def test_a_mistyped_field_lists_those_that_there_are():
    with pytest.raises(qa.QakitError, match=r"no column 'item.text' \(found: item.stem\)"):
        qa.load_tasks(NESTED, columns={"question": "item.text"})


@given(st.text("ab.0-[]", max_size=8), st.text("[]{}'\"ab:,0 ", max_size=12))
def test_no_name_or_cell_crashes_the_reader(name, cell):
    assert read_table([{"a": cell, "b": [{"a": cell}]}], columns={"question": name}).frame.height == 1


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_columns_decides_which_row_is_the_header(name):
    rows = [("word", "synonym"), ("big", "large"), ("response", "answer"), ("small", "little")]
    save("t.csv", "".join(f"{word},{synonym}\n" for word, synonym in rows))
    workbook(rows).save("t.xlsx")
    assert pairs(name, columns={"question": "word", "reference": "synonym"}) == rows[1:]


def test_quotes_in_an_unquoted_tsv_do_not_swallow_rows():
    rows = [('"To be is whose line?', "Hamlet"), ("Sum?", "2"), ('How long is 12"', "a foot")]
    text = "question\tanswer\n" + "".join(f"{question}\t{answer}\n" for question, answer in rows)
    with pytest.raises(qa.QakitError, match="line 2 opens a quote that ends on line 4"):
        pairs(save("t.tsv", text))
    assert pairs(pl.read_csv("t.tsv", separator="\t", quote_char=None, infer_schema=False)) == rows


def test_quoted_code_in_a_tsv_stays_one_cell():
    assert pairs(save("t.tsv", 'question\tanswer\nCode?\t"def f():\n\treturn 1"\n')) == [
        ("Code?", "def f():\n\treturn 1")
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffquestion,answer\r\nOne?,1\r\n\ufeffquestion,answer\r\nTwo?,2\r\n",
        '\ufeff"question","answer"\nOne?,1\n\ufeff"question","answer"\nTwo?,2\n',
        "sep=;\nquestion;answer\nOne?;1\nsep=;\nquestion;answer\nTwo?;2\n",
        "Quiz,\nquestion,answer\nOne?,1\nQuiz,\nQuestion,Answer\nTwo?,2\n",
        "question,answer\nOne?,1\nanswer,question\n2,Two?\n",
    ],
)
def test_joined_files_are_one_table(text):
    assert pairs(save("t.csv", text)) == [("One?", "1"), ("Two?", "2")]


@pytest.mark.parametrize("last", ["Total,3\n", "TOTAL:,\n", "Grand total", ",Total: 2 questions\n"])
def test_a_total_is_no_task(last):
    with pytest.warns(QakitWarning, match="left out line 4"):
        assert pairs(save("t.csv", f"question,answer\nOne?,1\nTwo?,2\n{last}")) == [("One?", "1"), ("Two?", "2")]


@pytest.mark.parametrize("last", [("total", "sum"), ("Total of 2 and 3?", "5"), ("What is the last row?", "Total")])
def test_a_task_about_totals_is_kept(last):
    assert pairs(save("t.csv", "question,answer\nOne?,1\n" + ",".join(last)))[-1] == last


def test_a_spreadsheet_error_is_no_reference_and_keeps_its_id():
    rows = [("question", "answer"), ("One?", 1), ("Two?", "#N/A"), ("Three?", "#DIV/0!")]
    workbook(rows).save("t.xlsx")
    with warnings.catch_warnings(record=True, action="always") as caught:
        tasks = qa.load_tasks("t.xlsx")
    assert "first: t.xlsx, row 3" in str(caught[0].message)
    assert tasks["reference"].to_list() == ["1", None, None]
    records = [{"question": question, "answer": answer} for question, answer in rows[1:]]
    with pytest.warns(QakitWarning, match="no answer"):
        assert qa.load_tasks(records)["reference"].to_list() == ["1", None, None]
    as_text = qa.load_tasks(records, reference_is="text")
    assert as_text["reference"][1] == "#N/A"
    assert tasks["task_id"].equals(as_text["task_id"])


def test_empty_formatted_cells_are_not_read():
    book = workbook([("question", "answer"), ("One?", 1)])
    for place in ("XFD1", "XFD2", "XFD1048576"):
        book.active[place].number_format = "0.00"
    book.save("t.xlsx")
    assert read_table("t.xlsx").frame.rows() == [("One?", 1)]


@pytest.mark.parametrize("value", ["x" * 10_000, ["x" * 10_000], [7] * 2_000], ids=["text", "list", "numbers"])
def test_what_a_parquet_file_repeats_counts_in_full(monkeypatch, value):
    monkeypatch.setattr(parquet, "MAX_BYTES", 1_000_000)
    pq.write_table(pa.table({"question": ["One?"] * 200, "answer": ["1"] * 200, "extra": [value] * 200}), "t.parquet")
    assert Path("t.parquet").stat().st_size < 20_000
    with pytest.raises(qa.QakitError, match="more than 1,000,000 bytes once unpacked"):
        qa.load_tasks("t.parquet")


def test_a_western_file_is_read_as_windows_1252():
    question = "Où se trouve le château préféré du roi? Réponds à l’écrit"
    with pytest.warns(QakitWarning, match="read as cp1252"):
        assert pairs(save("t.csv", f"question,answer\n{question},a\n", "cp1252")) == [(question, "a")]


def test_a_central_european_file_is_recognised():
    question = "Która rzeka płynie przez Łódź? Proszę wpisać odpowiedź"
    with pytest.warns(QakitWarning, match="read as cp1250"):
        assert pairs(save("t.csv", f"question,answer\n{question},a\n", "cp1250")) == [(question, "a")]


JATS = r"""<article><front><article-title>Humming (invented)</article-title></front><body>
<sec><title>Characteristics of excluded studies</title><table-wrap><table>
<tr><th>Study</th><th>Reason for exclusion</th></tr>
<tr><td>Ash 2001</td><td>Dose under <inline-formula><alternatives><tex-math>\documentclass[12pt]{minimal}
  \usepackage{amsmath} \begin{document}$$x^2$$\end{document}</tex-math>
  <math><msup><mi>x</mi><mn>2</mn></msup></math></alternatives></inline-formula> mg</td></tr>
</table></table-wrap></sec></body></article>"""


def test_a_jats_formula_comes_without_its_preamble():
    task = qa.exclusion_tasks(save("review.xml", JATS)).row(0, named=True)
    assert task["reference"] == "Dose under $$x^2$$ mg"
    assert task["task_id"] == "source_quality:0e75b113_Ash 2001:8b17a98160bd"  # as the first release gave it
    assert "Ash 2001 | Dose under $$x^2$$ mg" in qa.Library("review.xml").fetch(task["review_url"])


def test_a_chart_sheet_is_passed_over():
    from openpyxl.chart import BarChart

    book = workbook([("question", "answer"), ("One?", 1)])
    book.create_chartsheet("Chart", 0).add_chart(BarChart())
    book.save("t.xlsx")
    assert read_table("t.xlsx").frame.rows() == [("One?", 1)]
