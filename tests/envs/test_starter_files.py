"""The bundled tasks must agree with the bundled reviews, or no agent could solve them."""

import json
from importlib.resources import files

import pytest

ENVS = files("qakit") / "envs"


def starter(name):
    return [json.loads(line) for line in (ENVS / name / "starter.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("name", ["pubmedqa", "general_reasoner", "source_quality"])
def test_tasks_are_distinct(name):
    tasks = starter(name)
    assert len({task["id"] for task in tasks}) == len({task["question"] for task in tasks}) == 30


def test_each_reason_is_verbatim_in_its_review_beyond_the_second_page():
    reviews = [path.read_text("utf-8") for path in (ENVS / "source_quality" / "library").iterdir()]
    for task in starter("source_quality"):
        (review,) = [text for text in reviews if f"url: {task['review_url']}\n" in text]
        assert "(invented review)" in review[:300]
        assert review.index(f"\n\n{task['excluded_study_ref']} | {task['answer']}\n\n") > 21_000
        assert task["excluded_study_ref"] in task["question"]
        assert task["review_url"] not in task["question"]
