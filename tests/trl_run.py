"""Train SmolLM2-135M with TRL's GRPO for three steps on the CPU, and check that its folder loads whole.

It needs `pip install torch trl`, so it is not one of the tests. The tasks are model-written.
`tests/fixtures/trainers/trl-1.20` is what it wrote.

python tests/trl_run.py FOLDER           train, then check
python tests/trl_run.py FOLDER --check   only check
"""

import json
import sys
from pathlib import Path

import polars as pl
import pytest

import qakit as qa

WEIGHTS = {"general_reasoner": 1.0, "brevity": 0.25}


def tasks():
    rows = [
        {"id": "sum", "question": "What is 2 + 3?", "answer": "5", "domain": "Arithmetic"},
        {"id": "city", "question": "What is the capital of France?", "answer": "Paris", "domain": "Geography"},
    ]
    return qa.load_tasks(rows)


def names_the_reference(row):
    return row["reference"] in row["answer"]


def brevity(completions, **_):
    return [1 - len(completion[0]["content"]) / 100 for completion in completions]


def train(folder):
    from trl import GRPOConfig, GRPOTrainer

    from qakit.adapters.trl import prompt_dataset, reward_function

    reward = reward_function(
        "general_reasoner",
        components={"full_stop": pl.col("response").str.ends_with(".")},
        weights={"full_stop": 0.5},
        judge=names_the_reference,
    )
    settings = GRPOConfig(
        output_dir=str(folder),
        max_steps=3,
        per_device_train_batch_size=8,
        num_generations=4,
        max_completion_length=12,
        reward_weights=list(WEIGHTS.values()),
        log_completions=True,
        num_completions_to_print=1,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        report_to="none",
        save_strategy="no",
    )
    trainer = GRPOTrainer(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        reward_funcs=[reward, brevity],
        train_dataset=prompt_dataset(tasks(), system="Be brief."),
        args=settings,
    )
    trainer.train()
    means = {entry["step"]: entry["reward"] for entry in trainer.state.log_history if "reward" in entry}
    (folder / "mean_rewards.json").write_text(json.dumps(means) + "\n")


def check(folder):
    runs = qa.load_runs(folder)
    columns = ["task_id", "source_id", "domain", "cluster", "question", "reference", "prompt"]
    assert runs.select(columns).unique().sort("task_id").equals(tasks().select(columns).sort("task_id"))

    paid = runs.group_by("step", maintain_order=True).agg(pl.mean("paid_reward"))
    reported = json.loads((folder / "mean_rewards.json").read_text())
    assert {str(step): mean for step, mean in paid.iter_rows()} == pytest.approx(reported, abs=1e-6)

    weights = json.loads(runs["weights"][0])
    assert weights["full_stop"] == 0.5 and weights["brevity"] == 0.25
    total = sum(runs[f"r_{name}"] * weight for name, weight in weights.items())
    assert total.to_list() == pytest.approx(runs["paid_reward"].to_list(), abs=1e-6)
    assert runs["correct"].equals(qa.grade(runs, names_the_reference, progress=False)["correct"])
    return runs


if __name__ == "__main__":
    if "--check" not in sys.argv:
        train(Path(sys.argv[1]))
    print(check(Path(sys.argv[1])).select("step", "task_id", "response", "correct", "paid_reward"))
