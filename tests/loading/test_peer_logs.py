"""Logs that the real vf-eval and Inspect wrote (fixtures/peers/make.py)."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import qakit as qa

LOGS = Path(__file__).parents[1] / "fixtures" / "peers"
ALL = ["vf-0.1.3", "vf-0.3.1/results.jsonl", "vf-0.4.0", "inspect/quiz.eval", "inspect/quiz.json"]


@pytest.mark.parametrize("log", ALL)
def test_a_log_opens_whole_and_every_analysis_works(log):
    runs = qa.load_runs(LOGS / log).sort("reference", "sample")
    wrong = None if "0.4.0" in log else False  # there the second question's requests failed
    assert runs.select("reference", "sample", "correct").rows() == [
        ("007", 0, wrong),
        ("007", 1, wrong),
        ("42", 0, True),
        ("42", 1, True),
    ]
    assert (runs["answer"][-1], runs["question"][-1]) == ("42", "What is six times seven?")
    assert runs["thinking"][-1] == ("It is" if "0.1.3" in log else "Six sevens.")
    assert qa.grade(runs, qa.Rules())["correct"].to_list() == runs["correct"].to_list()
    assert qa.summarize(runs)["n"][0] == qa.failure_modes(runs).height == qa.advantages(runs).height == 4
    assert "six times seven" in qa.explore(runs.reverse())._repr_mimebundle_()["text/html"]
    assert qa.mix_rewards(runs).weights == json.loads(runs["weights"][0])


@pytest.mark.parametrize("log", ALL[:3])
def test_reward_components_and_their_weights(log):
    row = qa.load_runs(LOGS / log).filter(reference="42").row(0, named=True)
    assert (row["r_right"], row["r_tidy"], row["reward"], row["run"]) == (1, 0.5, 1.1, "m")
    assert json.loads(row["weights"]) == {"right": 1, "tidy": 0.2}


def test_weights_that_the_rows_do_not_reveal_are_not_invented():
    Path("results.jsonl").write_text((LOGS / "vf-0.1.3/results.jsonl").read_text().splitlines()[0])
    runs = qa.load_runs("results.jsonl")
    assert runs.select("r_total", "r_right", "correct").row(0) == (1.1, 1, True)


def test_inspects_tool_calls_and_metadata():
    row = qa.load_runs(LOGS / "inspect/quiz.eval", name="mine").row(0, named=True)
    assert [message["role"] for message in row["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert row["messages"][1]["tool_calls"][0]["arguments"] == '{"word": "seven"}'
    assert (row["run"], row["domain"], row["source_id"], row["input_tokens"]) == ("mine", "Quiz", "1", 200)


def test_a_log_joins_your_tasks():
    rows = {"question": ["What is six times seven?", "Which agent is licensed?"], "answer": ["42", "007"]}
    tasks = qa.load_tasks(pl.DataFrame(rows))
    assert set(qa.load_runs(LOGS / "vf-0.3.1", tasks=tasks)["task_id"]) == set(tasks["task_id"])


def test_broken_and_ambiguous_sources():
    Path("cut.eval").write_bytes((LOGS / "inspect/quiz.eval").read_bytes()[:900])
    shutil.copytree(LOGS / "vf-0.3.1", "torn")
    with Path("torn/results.jsonl").open("a") as file:
        file.write('{"example_id": 2, "pro')
    for source, message in (("cut.eval", "not a readable"), ("torn", "line 5 is cut off")):
        with pytest.raises(qa.QakitError, match=message):
            qa.load_runs(source)
