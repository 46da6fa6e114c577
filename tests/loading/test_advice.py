"""An error advises only code that loads the same input. Every input is model-written."""

import ast
import json
import re
from pathlib import Path

import pytest

import qakit as qa

ASKED = {"question": "Which is a gas?", "answer": "Neon"}
OTHER = {"question": "Which is a metal?", "answer": "Tin"}
# Each has the source, the arguments, and how many fixes are advised.
CASES = {
    "two candidates": ([ASKED | {"gold": "Ne"}], {}, 2),
    "unknown names": ([{"Lösung": "Neon", "Frage": "Welches Gas?"}], {}, 1),
    "one name given": ([{"Lösung": "Neon", "Frage": "Welches Gas?"}], {"columns": {"question": "Frage"}}, 1),
    "too many names": ([{"a": "Gas?", "b": "Neon", "c": "x"}], {}, 0),
    "nested records": ([{"topic": "Gas", "items": [{"ask": "Which is a gas?", "key": "Neon"}]}], {}, 1),
    "several tables": ({"train": [ASKED], "test": [OTHER], "authors": [{"name": "x"}]}, {}, 2),
    "misspelt rows": ([{"items": [ASKED]}], {"rows": "itmes"}, 1),
    "nested reference": ([ASKED | {"answer": {"note": "", "word": "Neon"}}], {}, 1),
    "reference in a text": ("question,answer\nGas?,\"{'word': 'Neon'}\"\n", {}, 2),
    "nested question": ([ASKED | {"question": {"no": 1, "body": "Which is a gas?"}}], {}, 1),
    "lists side by side": ([{"question": ["Gas?", "Metal?"], "answer": ["Neon", "Tin"]}], {}, 0),
    "nested passage": ([ASKED | {"notes": {"lines": ["Neon glows."]}}], {"columns": {"context": "notes"}}, 2),
    "options as the answer": ([ASKED | {"answer": {"A": "Tin", "B": "Neon"}, "right": "B"}], {}, 1),
    "passage in doubt": ([ASKED | {"support": "Neon glows."}], {}, 2),
    "repeated ids": ([ASKED | {"id": 1}, OTHER | {"id": 1}], {}, 1),
    "picture": ([ASKED | {"image": "a.png"}], {}, 1),
    "picture and ids": ([ASKED | {"id": 1, "image": "a.png"}, OTHER | {"id": 1}], {}, 1),
    "picture and a blank": ([ASKED | {"image": "a.png"}, OTHER | {"question": ""}], {}, 0),
    "unread options": ([ASKED | {"options": "see the sheet"}], {}, 1),
    "nested options": ([ASKED | {"options": [{"x": 1}, {"x": 2}]}], {}, 1),
    "no such option": ([ASKED | {"options": ["Tin", "Lead"]}], {}, 1),
    "may be options": ([row | {"pool": ["Tin", "Neon"]} for row in (ASKED, OTHER)], {}, 2),
    "letters without options": ([{"question": "One?", "answer": "C"}, {"question": "Two?", "answer": "D"}], {}, 1),
    "list of numbers": ([ASKED | {"answer": [2, 3]}], {}, 4),
    "no splits": ([ASKED], {"split": "test"}, 0),
    "columns as a list": ([ASKED], {"columns": ["question"]}, 0),
}


def advice_in(message):
    calls = [ast.parse(f"f({code})", mode="eval").body for code in re.findall(r"pass (\w+=.*?)\.(?: |$)", message)]
    return [{each.arg: ast.literal_eval(each.value) for each in call.keywords} for call in calls]


@pytest.mark.parametrize("name", CASES)
def test_all_advised_code_loads_the_input(name):
    source, arguments, count = CASES[name]
    if not isinstance(source, list):
        path = Path("t.csv" if isinstance(source, str) else "t.json")
        path.write_text(source if isinstance(source, str) else json.dumps(source))
        source = path
    with pytest.raises(qa.QakitError) as refusal:
        qa.load_tasks(source, **arguments)
    message = str(refusal.value)
    advice = advice_in(message)
    assert len(advice) == count, message
    assert message.count("columns={") == sum("columns" in fix for fix in advice)
    for fix in advice:
        tasks = qa.load_tasks(source, **arguments | fix)
        assert tasks["question"].str.ends_with("?").all() and not tasks["reference"].null_count()


def test_a_fix_that_meets_another_fault_names_it():
    with pytest.raises(qa.QakitError, match=r"could be the reference.*item 2 has no question"):
        qa.load_tasks([ASKED | {"gold": "Ne"}, {"answer": "Tin"}])


def test_load_runs_tries_its_advice_too():
    rows = [{"question": "Gas?", "target": "Neon", "gold": "Ne", "response": "Ne"}]
    with pytest.raises(qa.QakitError) as refusal:
        qa.load_runs(rows)
    assert [qa.load_runs(rows, **fix)["reference"][0] for fix in advice_in(str(refusal.value))] == ["Neon", "Ne"]
