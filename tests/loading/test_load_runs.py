"""Answers made elsewhere are read as a live run reads them."""

import json
from pathlib import Path

import pytest

import qakit as qa

CUT_OFF = {
    "a finished box": (r"<think>It helps.</think> \boxed{yes} because the tri", "yes", "answered"),
    "an open box": (r"<think>It helps.</think> \boxed{ye", None, "max_tokens"),
    "a box in open thinking": (r"<think>Perhaps \boxed{yes}, but", None, "max_tokens"),
    "prose": ("The answer is yes, unless the", None, "max_tokens"),
}


@pytest.mark.parametrize("env", ["pubmedqa", "general_reasoner"])
@pytest.mark.parametrize("case", CUT_OFF)
def test_a_cut_off_reply_is_read_as_it_is_live(server, env, case):
    reply, answer, stop = CUT_OFF[case]
    tasks = qa.load_tasks(env, split="starter", n=1)
    server.reply = lambda seen: {"content": reply, "finish_reason": "length"}
    live = qa.run_agent(tasks, "gpt-5-mini")
    table = [{"task_id": tasks["task_id"][0], "response": reply, "stop": "length"}]
    record = {"prompt": [{"role": "user", "content": tasks["prompt"][0]}], "completion": reply, "reward": None}
    Path("results.jsonl").write_text(json.dumps({**record, "is_truncated": True}))
    for runs in (live, qa.load_runs(table, tasks=tasks), qa.load_runs("results.jsonl", tasks=tasks)):
        assert runs.select("answer", "stop").row(0) == (answer, stop)


def test_your_own_environment_reads_a_table_and_a_log():
    last_word = qa.Environment("last_word", read_answer=lambda text: text.split()[-1])
    table = [{"question": "Capital of France?", "reference": "Paris", "response": "It is Paris"}]
    record = {"prompt": [{"role": "user", "content": "Capital of France?"}], "completion": "It is Paris"}
    Path("results.jsonl").write_text(json.dumps({**record, "answer": "Paris", "reward": 1.0, "exact": 1.0}))
    from_table, from_log = (qa.load_runs(source, env=last_word) for source in (table, "results.jsonl"))
    assert from_table.select("env", "answer").row(0) == ("last_word", "Paris")
    assert from_log.select("task_id", "answer").equals(from_table.select("task_id", "answer"))


def test_a_logs_own_columns_are_not_taken_for_qakits():
    info = {"columns": {"Split": "a", "Error": "a typo", "Seconds": 3}}
    record = {"prompt": [{"role": "user", "content": "Sum?"}], "completion": "2", "answer": "2", "info": info}
    Path("results.jsonl").write_text(json.dumps({**record, "reward": 1.0, "exact": 1.0}))
    row = qa.load_runs("results.jsonl").row(0, named=True)
    assert (row["Split"], row["Error"], row["Seconds"]) == ("a", "a typo", 3)
    assert (row["split"], row["error"], row["seconds"], row["correct"]) == (None, None, None, True)
