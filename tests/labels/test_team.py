"""Labels that have an author."""

import getpass
import itertools
import json
import random
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import qakit as qa
from qakit.labels.labelled_rows import LabelledRows

COLUMNS = ["label", "label_note", "label_queue", "label_votes", "fold"]
FIXTURE = Path(__file__).parents[1] / "fixtures/labels-2/labels.jsonl"


def graded(n=4, **more):
    rows = [{"question": f"Q{i}?", "reference": "a", "response": "ab"[i % 2]} for i in range(n)]
    frame = qa.grade(qa.load_runs(rows, name="run"), lambda row: row["answer"] == "a", progress=False)
    return frame.with_columns(**more)


def edit(frame, name, at, label=..., note=None, file="team.jsonl", queue=None, column=None, when=None):
    rows = LabelledRows(frame, file, name, column)
    row = rows.frame.row(at, named=True)
    if label is not ...:
        rows.save_label(row, label, queue, when=when)
    if note is not None:
        rows.save_note(row, note, when=when)


def labels(frame, source="team.jsonl", **options):
    return qa.with_labels(frame, source, **options)["label"].to_list()


def test_each_persons_labels_notes_and_undos_are_their_own():
    frame = graded()
    edit(frame, "ana", 0, True, "fine")
    edit(frame, "ben", 0, False, "a typo")
    edit(frame, "ana", 1, True)
    edit(frame, "ben", 1, False)
    edit(frame, "ben", 1, None)
    joined = qa.with_labels(frame, "team.jsonl")
    assert joined["label"].to_list() == [None, True, None, None]
    assert joined["label_note"].to_list() == ["ana: fine\nben: a typo", "", None, None]
    assert joined["label_votes"][0].to_list() == [
        {"annotator": "ana", "label": True, "note": "fine"},
        {"annotator": "ben", "label": False, "note": "a typo"},
    ]
    assert labels(frame, annotator="ben") == labels(joined, annotator="ben") == [False, None, None, None]
    assert qa.with_labels(joined, "team.jsonl").equals(joined)
    with pytest.raises(qa.QakitError, match=r"no labels by 'cy'.*'ana', 'ben'"):
        labels(frame, annotator="cy")


def test_the_default_author_is_the_login_name():
    edit(graded(), None, 0, True)
    assert qa.with_labels(graded(), "team.jsonl")["label_votes"][0][0]["annotator"] == getpass.getuser()


@pytest.mark.parametrize("seed", range(5))
def test_files_give_one_result_in_any_order_joined_or_listed(seed):
    draw, frame, names = random.Random(seed), graded(), ["ana", "ben", "cy"]
    latest = {}
    for _ in range(25):
        name, at, label = draw.choice(names), draw.randrange(4), draw.choice([True, False, None])
        edit(frame, name, at, label, draw.choice([None, "", f"by {name}"]), f"{name}.jsonl", "random")
        latest[at, name] = label
    leads = [sum({True: 1, False: -1, None: 0}[latest.get((at, name))] for name in names) for at in range(4)]
    files = [Path(f"{name}.jsonl") for name in names]
    expected = qa.with_labels(frame, files)[COLUMNS]
    assert expected["label"].to_list() == [lead > 0 if lead else None for lead in leads]

    texts = [file.read_bytes() for file in files]
    lines = b"".join(texts).splitlines(keepends=True)
    joined = {
        "twice, shuffled": b"".join(draw.sample(lines * 2, len(lines) * 2)),
        "no final newlines": b"".join(text.strip() for text in texts),
        "saved on Windows": b"".join(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") for text in texts),
        "a git conflict": b"<<<<<<< HEAD\n%b||||||| base\n%b=======\n%b>>>>>>> theirs\n" % tuple(texts),
    }
    for how, text in joined.items():
        Path("all.jsonl").write_bytes(text)
        assert qa.with_labels(frame, "all.jsonl")[COLUMNS].equals(expected), how
    assert qa.with_labels(frame, files[::-1])[COLUMNS].equals(expected)
    assert qa.with_labels(qa.with_labels(frame, files[0]), files[1:])[COLUMNS].equals(expected)


def test_three_votes_give_the_majority_in_every_order_and_a_name_has_one_spelling():
    frame = graded(1)
    votes = [("Ana", "yes"), ("ana ", "yes"), ("ben", "no"), ("cy", "no")]
    for order in itertools.permutations(votes):
        table = [{"question": "Q0?", "answer": "a", "Annotator": name, "label": label} for name, label in order]
        row = qa.with_labels(frame, table).row(0, named=True)
        assert (row["label"], [vote["annotator"] for vote in row["label_votes"]]) == (False, ["Ana", "ben", "cy"])


def test_labels_without_an_author_count_only_where_no_named_person_has_labelled():
    frame = graded(label=pl.Series([True, True, True, None]))
    old = {"qakit_labels": 1, "task_id": frame["task_id"][3], "answer": "b", "label": True, "note": "old"}
    Path("team.jsonl").write_text(json.dumps(old | {"saved": "2999-01-01T00:00:00+00:00"}) + "\n")
    edit(frame, "ana", 0, False)
    edit(frame, "ana", 1, False)
    edit(frame, "ben", 1, True)
    edit(frame, "ana", 2, note="not sure")
    edit(frame, "ana", 3, False, "new")
    joined = qa.with_labels(frame, "team.jsonl")
    assert joined["label"].to_list() == [False, None, True, False]
    assert joined["source_label"].to_list() == [True, True, True, None]
    assert joined["label_note"][3] == "old\nana: new"
    edit(frame, "ana", 0, None)
    edit(frame, "ana", 3, None)
    assert labels(frame) == [True, None, True, True]
    assert labels(frame, annotator="ana") == [None, False, None, None]


def test_stores_and_tables_mix_in_a_list():
    frame = graded()
    edit(frame, "ana", 0, True)
    Path("ben.csv").write_text("question,answer,label,annotator\nQ0?,a,no,ben\nQ1?,b,no,ben\nQ2?,a,yes,\n")
    cy = frame.head(1).select("task_id", "answer", label=True, annotator=pl.lit("cy"))
    assert labels(frame, ["team.jsonl", "ben.csv", cy]) == [True, False, True, None]
    with pytest.raises(qa.QakitError, match="empty list"):
        labels(frame, [])
    with pytest.raises(qa.QakitError, match=r"nobody\.jsonl"):
        labels(frame, ["team.jsonl", "nobody.jsonl"])
    Path("wide.jsonl").write_text(Path("team.jsonl").read_text(), "utf-16")
    with pytest.raises(qa.QakitError, match="saved as UTF-8"):
        labels(frame, "wide.jsonl")


def test_a_row_that_anyone_drew_at_random_is_a_random_draw():
    frame = graded()
    for at, queues in enumerate([("informative", "random"), ("informative", None), (None, None)]):
        edit(frame, "ana", at, True, queue=queues[0])
        edit(frame, "ben", at, True, queue=queues[1])
    assert qa.with_labels(frame, "team.jsonl")["label_queue"].to_list() == ["random", "informative", None, None]


@pytest.mark.parametrize(
    "change",
    [{"saved": "soon"}, {"annotator": 7}, {"label": "perhaps"}, {"only": "column"}, {"wording": 3}, {"runs": 1}],
)
def test_a_damaged_line_costs_that_line_alone(change):
    frame = graded()
    for at in range(3):
        edit(frame, "ana", at, True)
    first, second, third = Path("team.jsonl").read_bytes().splitlines()
    damaged = [b"[" * 100_000, b"\xff\x00", json.dumps(json.loads(second) | change).encode()]
    Path("team.jsonl").write_bytes(b"\n".join([*damaged, first, second[:40] + third]))
    with pytest.warns(match="line 1, 2, 3, 5 cannot be read"):
        assert labels(frame) == [True, None, True, None]


def test_a_name_is_text_like_any_other():
    name = '<b>Zoë “Z”</b> {"qakit_labels": 9}\n李'
    edit(graded(), name, 0, True)
    assert qa.with_labels(graded(), "team.jsonl", annotator=name)["label_votes"][0][0]["annotator"] == name
    for bad in ("", " ", 3):
        with pytest.raises(qa.QakitError, match="annotator must be a name"):
            edit(graded(), bad, 0, True)


def test_an_older_edit_loses_unless_the_newer_one_is_from_a_clock_that_runs_fast():
    frame = graded()
    edit(frame, "ana", 0, True)
    edit(frame, "ana", 0, False, when=time.time() - 60)
    edit(frame, "ana", 1, True, when=time.time() + 3600)
    edit(frame, "ana", 1, False, when=time.time())
    assert labels(frame) == [True, False, None, None]


@pytest.mark.parametrize("values", [["sound", "flawed"], [True, False], [3, 4], [0.5, 1.0]])
def test_a_columns_labels_have_its_type_and_belong_to_one_reply(values):
    frame = graded(logic=pl.Series(values * 2))
    for name, at, value in [("ana", 0, 0), ("ben", 0, 0), ("cy", 0, 1), ("ana", 1, 0), ("ana", 2, 0), ("ben", 2, 1)]:
        edit(frame, name, at, values[value], column="logic")
    joined = qa.with_labels(frame, "team.jsonl")
    assert joined["logic_label"].to_list() == [values[0], values[0], None, None]
    assert joined.schema["logic_label"] == frame.schema["logic"] and not joined["label"].count()
    assert qa.agreement(joined, column="logic").select("compared", "accuracy", "tied").row(0) == (2, 0.5, 1)
    assert qa.with_labels(joined, "team.jsonl").equals(joined)
    assert qa.with_labels(joined, "team.jsonl", annotator="cy")["logic_label"][0] == values[1]
    for other in (frame.with_columns(response=pl.lit("Other working.")), frame.with_columns(run=pl.lit("other"))):
        assert "logic_label" not in qa.with_labels(other, "team.jsonl").columns
    assert not [name for name in qa.run_agent(joined, lambda messages: "a").columns if "logic_label" in name]


def test_a_corrected_reference_carries_each_persons_labels_over():
    before = graded(logic=pl.lit("sound"))
    edit(before, "ana", 0, True, "fine")
    edit(before, "ben", 0, False)
    edit(before, "ben", 0, "flawed", column="logic")
    after = qa.load_runs([{"question": "Q0?", "reference": "A.", "response": "a"}], name="run")
    LabelledRows(after, "team.jsonl", "cy").carry_over()
    names = ["label_votes", "logic_label_votes"]
    assert qa.with_labels(after, "team.jsonl")[names].equals(qa.with_labels(before.head(1), "team.jsonl")[names])


@pytest.mark.parametrize("name", ["mine.csv", "mine.XLSX", "mine.json", "mine.parquet"])
def test_a_new_file_is_what_its_name_says(name):
    with pytest.raises(qa.QakitError, match=r"labels='mine\.jsonl'"):
        qa.explore(graded(), labels=name)
    assert not Path(name).exists()


def test_a_store_that_has_such_a_name_goes_on():
    edit(graded(), "ana", 0, True)
    Path("team.jsonl").rename("mine.csv")
    edit(graded(), "ana", 1, False, file="mine.csv")
    assert labels(graded(), "mine.csv") == [True, False, None, None]


@pytest.mark.slow
def test_processes_that_save_at_once_lose_nothing():
    frame = graded(60)
    frame.write_parquet("rows.parquet")
    code = """
import sys, polars as pl
from qakit.labels.store import save_label, save_note
for row in pl.read_parquet("rows.parquet").iter_rows(named=True):
    save_note(row, sys.argv[1] * 10_000, "team.jsonl", annotator=sys.argv[1])
    save_label(row, True, "team.jsonl", annotator=sys.argv[1])
"""
    writers = [subprocess.Popen([sys.executable, "-c", code, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0] * 3
    votes = [{"annotator": name, "label": True, "note": name * 10_000} for name in "abc"]
    assert qa.with_labels(frame, "team.jsonl")["label_votes"].to_list() == [votes] * 60


def test_format_2_opens_whole():
    joined = qa.with_labels(graded(), FIXTURE)
    assert joined.select("label", "label_note", "label_queue", "logic_label").rows() == [
        (None, "ana: größer?\nben: no", "random", None),
        (False, "", "informative", "flawed"),
        (None, None, None, None),
        (None, None, None, None),
    ]
