"""A reference is one value, alternatives, parts, a sequence, or the mark of no answer. Every input is model-written."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qakit as qa
from qakit.references import Parts, parts_of

LAYOUTS = Path(__file__).parents[1] / "fixtures" / "layouts"
BIOASQ = {"question": "body", "reference": "exact_answer"}
KEYLESS = [qa.Rules(), qa.Overlap()]
METALS = "Which metals make bronze?"


def verdicts(task, answers, grader=KEYLESS):
    runs = qa.load_runs([{"task_id": task["task_id"][0], "response": answer} for answer in answers], tasks=task)
    return qa.grade(runs, grader, progress=False)["correct"].to_list()


def test_every_part_is_needed_and_an_inner_list_holds_synonyms():
    tasks = qa.load_tasks(LAYOUTS / "26-list-answer.json", columns=BIOASQ)
    assert tasks["reference", "aliases"].rows() == [
        ('All of: "humerus"; "radius"; "ulna"', []),
        ("vitamin C", ["ascorbic acid"]),
    ]
    assert verdicts(tasks[0], ["radius", "Ulna, radius and humerus."], qa.Rules()) == [False, True]
    assert verdicts(tasks[1], ["ascorbic acid"]) == [True]


@pytest.mark.parametrize(
    ("answer", "by_rules", "by_both"),
    [
        ("Sn and copper", True, True),
        ("1. Copper\n2. Tin", True, True),
        ("It is an old alloy.\nAnswer: tin, Cu", True, True),
        ("copper, Cu", False, False),
        ("Bronze is made of copper and tin.", None, True),
        ("Mostly copper.", None, False),
        ("copper, tin, zinc", None, False),
        ("iron zinc lead copper tin", None, None),
        ("copper or tin", None, None),
        ("Copper, but not tin.", None, None),
    ],
)
def test_answers_to_parts(answer, by_rules, by_both):
    task = qa.load_tasks([{"question": METALS, "answer": [["copper", "Cu"], ["tin", "Sn"]]}], reference_is="parts")
    assert verdicts(task, [answer], qa.Rules()) + verdicts(task, [answer]) == [by_rules, by_both]


def test_signs_belong_to_a_part():
    task = qa.load_tasks([{"question": "Which?", "answer": ["A-", -2, 1000]}], reference_is="parts")
    assert verdicts(task, ["1,000, -2.0, A-", "A+, -2, 1000", "A-, 2, 1000"]) == [True, False, False]


def test_drops_spans_are_parts():
    for columns in ({"reference": "answer.spans"}, None):
        task = qa.load_tasks(LAYOUTS / "26-spans.jsonl", columns=columns)
        assert verdicts(task, ["Ada Moss", "Ben Ito and Ada Moss"]) == [False, True]


@pytest.mark.parametrize(
    ("row", "name"),
    [({"gold": {"items": ["copper", "tin"]}}, "gold.items"), ({"answer": [["copper"], ["tin"]]}, "answer")],
)
def test_where_a_file_does_not_say_the_shape_is_asked_for_and_changes_no_id(row, name, tmp_path):
    rows = [{"question": METALS, **row}]
    pd.DataFrame(rows).to_csv(tmp_path / "t.csv", index=False)
    for source in (rows, tmp_path / "t.csv"):
        with pytest.raises(qa.QakitError, match=r'one answer or several.*reference_is="parts"'):
            qa.load_tasks(source, columns={"reference": name})
        shapes = ("aliases", "parts", "sequence")
        read = [qa.load_tasks(source, columns={"reference": name}, reference_is=shape) for shape in shapes]
        assert [verdicts(task, ["tin", "tin, copper", "copper, tin"], qa.Rules()) for task in read] == [
            [True, None, None],
            [False, True, True],
            [False, False, True],
        ]
        assert len({task["task_id"][0] for task in read}) == 1


def test_ids_are_those_of_the_release():
    assert qa.load_tasks(LAYOUTS / "26-list-answer.json", columns=BIOASQ)["task_id"].to_list() == [
        "general_reasoner:a1:1536bc23370d",
        "general_reasoner:a2:6e01ac5fdeb6",
    ]
    assert qa.load_tasks(LAYOUTS / "35-unanswerable.json")["task_id"].to_list() == [
        "general_reasoner:a:b7b061ea00d1",
        "general_reasoner:b:cb5580ed8e86",
    ]


def test_a_judge_is_shown_the_shape_after_a_trip_through_csv(tmp_path):
    tasks = qa.load_tasks([{"question": METALS, "answer": [["copper", "Cu"], ["tin"]]}], reference_is="parts")
    tasks.to_pandas().to_csv(tmp_path / "t.csv", index=False)
    shown = []

    def judge(messages):
        shown.append(messages[-1]["content"])
        return '{"reasoning": "r", "verdict": "incorrect"}'

    verdicts(qa.load_tasks(tmp_path / "t.csv"), ["tin"], qa.Judge(judge))
    assert 'All of: "copper" or "Cu"; "tin"' in shown[0]
    assert "Also right" not in shown[0]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text(' or;"\\\n\x01é'), min_size=1, max_size=3), min_size=1, max_size=3), st.booleans())
def test_any_parts_are_read_back(names, is_ordered):
    assert parts_of(Parts(names, is_ordered).as_reference()) == (names, is_ordered)


def test_sequences_in_plain_references():
    rows = [json.loads(line) for line in (LAYOUTS / "29-sequences.jsonl").read_text().splitlines()]
    planets = "Arrange from nearest to farthest: Mars, Venus, Earth"
    rows += [
        {"question": question, "reference": reference, "response": response, "should_be": should_be}
        for question, reference, response, should_be in [
            (planets, "Venus, Earth, Mars", "Earth, Venus, Mars", False),
            (planets, "Venus, Earth, Mars", "Venus -> Earth -> Mars", True),
            (planets, "Venus, Earth, Mars", "The order is Venus, Mars, Earth.", False),
            ("Sort: 3 1 2 1", "1 1 2 3", "1, 2, 3", False),
            ("Sort: 3 1 2 1", "1 1 2 3", "[1, 1, 2, 3]", True),
            ("Sort these words: oak elm", "elm oak", "oak elm", False),
            ("Close: { <", "> }", "So the answer is >}.", True),
            ("Close: { <", "> }", "} >", False),
            ("What sort of animals are they?", "cats, dogs, mice", "mice, cats, dogs", True),
            ("Sort by age. Who is first: Ann Lee or Bo Ray?", "Ann Lee", "It is Ann Lee.", True),
        ]
    ]
    graded = qa.grade(qa.load_runs(rows), KEYLESS, progress=False)
    assert graded.filter(pl.col("correct").ne_missing(pl.col("should_be")))["response"].to_list() == []


def test_questions_under_passages():
    tasks = qa.load_tasks(LAYOUTS / "33-passages.json")
    assert tasks["reference"].to_list() == ["32", "Bea", "5"]
    assert tasks["prompt"][2] == "Of 9 hens, 4 are brown.\n\nHow many hens are not brown?"
    date = {"number": "", "spans": [], "date": {"day": "3", "month": "May", "year": "1901"}}
    asked = [{"question": "When?", "answer": date}, {"question": "What?", "answer": "a barn"}]
    tasks = qa.load_tasks([{"id": "s1", "story": "A barn rose on 3 May 1901.", "questions": asked}])
    assert tasks["id", "reference"].rows() == [("s1", "3 May 1901"), ("s1", "a barn")]


def test_declining_is_right_where_a_task_is_marked_unanswerable():
    tasks = qa.load_tasks(LAYOUTS / "35-unanswerable.json", columns={"context": "context"})
    assert verdicts(tasks[0], ["1911", "unanswerable"]) == [True, False]
    assert verdicts(tasks[1], ["1911", "unanswerable", "I don't know."]) == [False, True, True]


@pytest.mark.parametrize(
    ("answered", "marked"),
    [
        ({"answer": "tin", "answerable": True}, {"answer": "zinc", "answer_aliases": ["Zn"], "answerable": False}),
        ({"answer": "tin", "Is Impossible": "FALSE"}, {"answer": "", "Is Impossible": "TRUE"}),
        ({"answer": "tin"}, {"answer": "Unanswerable"}),
        ({"answers": {"text": ["tin"], "answer_start": [4]}}, {"answers": {"text": [], "answer_start": []}}),
    ],
)
def test_other_marks_of_no_answer(answered, marked):
    tasks = qa.load_tasks([{"question": "Which?", **answered}, {"question": "And which?", **marked}])
    assert tasks["reference", "aliases"].rows() == [("tin", []), ("unanswerable", [])]


def test_withheld_answers_are_no_mark():
    with pytest.warns(UserWarning, match="1 tasks have no answer"):
        tasks = qa.load_tasks([{"question": "Which?", "answers": {"text": [], "answer_start": []}}])
    assert tasks["reference"].to_list() == [None]


def test_a_matrix_among_plain_answers_is_one_value():
    tasks = qa.load_tasks([{"question": "Inverse?", "answer": [[1, 0], [0, 1]]}, {"question": "Rank?", "answer": 2}])
    assert tasks["reference", "aliases"].row(0) == ("[[1, 0], [0, 1]]", [])
