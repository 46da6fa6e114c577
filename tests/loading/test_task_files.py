"""Small model-written task files: their right values, and the ids that 31aa79b gave them, on which labels hang."""

import json
from pathlib import Path

import pytest

import qakit as qa
from qakit.migrations.variants import released_ids

FOLDER = Path(__file__).parents[1] / "cases" / "task_files"
RELEASED_IDS = json.loads(FOLDER.with_name("task_ids_31aa79b.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::qakit.errors.QakitWarning")


@pytest.mark.parametrize("name", RELEASED_IDS)
def test_a_task_that_is_read_differently_keeps_its_stem(name):
    assert released_ids(qa.load_tasks(FOLDER / name)["task_id"]).to_list() == RELEASED_IDS[name]


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("worked-solution-hashes.jsonl", ["67", "2125"], ["72", "2000"]),
        ("worked-solution-box.csv", ["28", "5"], ["7", "15"]),
        ("option-columns.csv", ["Krypton", "B. Danube"], ["Hydrogen", "C"]),
        ("choices-and-index.jsonl", ["2", "Liver"], ["7", "Spleen"]),
        ("distractors.jsonl", ["Amylase"], ["Keratin"]),
        ("verl.parquet", ["366", "180"], ["365", "120"]),
    ],
)
def test_right_answers_are_right_and_wrong_ones_wrong(name, right, wrong):
    tasks = qa.load_tasks(FOLDER / name)
    for answers, expected in ((right, True), (wrong, False)):
        rows = [{"task_id": task, "answer": answer} for task, answer in zip(tasks["task_id"], answers, strict=True)]
        graded = qa.grade(qa.load_runs(rows, tasks=tasks), [qa.Rules(), qa.Overlap()], progress=False)
        assert graded["correct"].to_list() == [expected] * len(answers)


@pytest.mark.parametrize("column", ["reward_model", "reward_model.ground_truth"])
def test_verls_reference_can_be_named(column):
    assert qa.load_tasks(FOLDER / "verl.parquet", columns={"reference": column})["reference"].to_list() == [
        "366",
        "180",
    ]


def test_one_question_in_two_splits():
    with pytest.warns(UserWarning, match="id 1 in 'train' and id 3 in 'test'"):
        assert qa.load_tasks(FOLDER / "split-overlap.csv", split="test").height == 1
