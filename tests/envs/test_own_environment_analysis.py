"""The analyses, on an environment that the user defined."""

import json
import re
import subprocess
import sys

import polars as pl
import pytest

import qakit as qa

LABELS = ("Positive", "Negative")


def matching(pattern):
    def read(text):
        found = re.search(pattern, text)
        return found and found[1]

    return read


def reviews(read_answer, system=None):
    def is_read(row):
        return bool(row["answer"]) and read_answer(row["response"].split("</think>")[-1].strip()) == row["answer"]

    rubric = {"accuracy": (0.8, pl.col("correct")), "format": (0.2, is_read)}
    env = qa.Environment("reviews", system=system, read_answer=read_answer, labels=LABELS, rubrics={"both": rubric})
    references = ["Positive", "Positive", "Positive", "Negative"]
    return qa.load_tasks([{"question": f"Q{i}", "answer": label} for i, label in enumerate(references)], env=env)


@pytest.mark.parametrize(
    ("read_answer", "system"),
    [
        (matching(r"<answer>(\w+)</answer>"), None),
        (matching(r"#### (\w+)"), None),
        (matching(r"^(\w+)$"), None),
        (matching(r"<mood>(\w+)</mood>"), "Put the mood in <mood> tags."),
        (matching(r"(?m)^MY VERDICT: (\w+)$"), "End with MY VERDICT: and the mood."),
        (matching(r"~~(\w+)~~"), "Reply like this.\n~~Negative~~"),
        (lambda text: json.loads(text)["mood"], 'Reply with {"mood": "..."}.'),
    ],
)
def test_the_audits_policies_write_replies_that_the_environment_reads(read_answer, system):
    audit = qa.audit_reward(reviews(read_answer, system))
    rewards = dict(audit.select("policy", "reward").rows())
    assert rewards["always right, terse"] == pytest.approx(1.0)
    assert rewards["always Positive"] == rewards["always Positive + filler"] == pytest.approx(0.8)
    assert rewards["always Negative"] == pytest.approx(0.4)
    assert rewards["empty reply"] == 0


def test_the_audit_refuses_if_it_cannot_find_the_format():
    with pytest.raises(qa.QakitError, match=r"read_answer of reviews reads.*an example"):
        qa.audit_reward(reviews(matching(r"~~(\w+)~~")))


def test_labels_give_macro_f1_and_a_saved_run_is_analysed_without_its_environment():
    tasks = reviews(matching(r"(\w+)$"))
    runs = qa.run_agent(tasks, lambda messages: "Positive", samples=2, progress=False)
    scored = qa.reward_breakdown(qa.grade(runs, progress=False))
    assert qa.summarize(scored)["macro_f1"].item() == pytest.approx((6 / 7 + 0) / 2)
    scored.write_parquet("run.parquet")
    program = """
import qakit as qa
run = qa.load_runs("run.parquet")
print(qa.summarize(run)["accuracy"][0], qa.compare(run, run)["difference"][0], qa.pass_at_k(run)["pass_at_k"][1])
print(qa.advantages(run)["no_signal_share"][0])
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert said.stdout.split() == ["0.75", "0.0", "0.75", "1.0"], said.stderr
