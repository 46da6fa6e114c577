"""Trainers' folders. The questions and replies are model-written."""

import json
import statistics
from pathlib import Path

import polars as pl
import pytest
import trl_run

import qakit as qa
from qakit.adapters.trl import prompt_dataset, reward_function

FIXTURES = Path(__file__).parents[1] / "fixtures"
SUMS = {"What is 2 + 3?": "5", "What is 4 × 4?": "16"}
QWEN = "system\nBe brief.\nuser\n{}\nassistant\n"


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")


def write_verl(folder, steps=(1, 2, 10), references=True):
    for step in steps:
        records = []
        for question, reference in SUMS.items():
            for answer in (reference, "7"):
                right = answer == reference
                record = {"input": QWEN.format(question), "output": f"So \\boxed{{{answer}}}", "step": step}
                record |= {"gts": reference if references else None, "score": right + 0.1}
                records.append(record | {"acc": str(right), "format": 1, "pred": answer})
        write_lines(folder / f"{step}.jsonl", records)
    return folder


def one_verl_row(folder, **fields):
    write_lines(folder / "1.jsonl", [{"input": "Why?", "output": "5", "gts": "5", "score": 1, "step": 1, **fields}])
    return qa.load_runs(folder).row(0, named=True)


def test_verl(tmp_path):
    runs = qa.load_runs(write_verl(tmp_path / "sums"))
    tasks = qa.load_tasks([{"question": question, "answer": answer} for question, answer in SUMS.items()])
    assert runs["task_id"].unique(maintain_order=True).equals(tasks["task_id"])
    first = runs.filter(reference="5")
    assert first["step"].to_list() == [1, 1, 2, 2, 10, 10] and first["sample"].to_list() == list(range(6))
    assert first["paid_reward"].to_list() == [1.1, 0.1] * 3 and first["correct"].to_list() == [True, False] * 3
    assert first["answer"].equals(first["pred"]) and set(runs["run"]) == {"sums"}
    assert json.loads(runs["weights"][0]) == {"acc": 1.0, "format": 0.1}
    assert [each["role"] for each in runs["messages"][0]] == ["system", "user", "assistant"]

    again = qa.reward_breakdown(qa.grade(runs, qa.Rules(), progress=False))
    assert again["step", "paid_reward"].equals(runs["step", "paid_reward"]) and "r_acc" not in again
    again.write_parquet(tmp_path / "saved.parquet")
    assert qa.load_runs(tmp_path / "saved.parquet").equals(again)


def test_without_references_rows_are_ungraded_until_tasks_bring_some(tmp_path):
    runs = qa.load_runs(write_verl(tmp_path, references=False))
    assert runs["correct"].count() == 0 and runs["task_id"].n_unique() == 2
    assert qa.advantages(runs)["advantage"].abs().to_list() == pytest.approx([0.5] * 12)
    tasks = qa.load_tasks([{"question": question, "answer": answer} for question, answer in SUMS.items()])
    assert qa.load_runs(tmp_path, tasks=tasks)["correct"].mean() == 0.5


@pytest.mark.parametrize(
    "template",
    [
        QWEN,
        "user\n{}\nassistant\n<think>\n\n</think>\n\n",
        "system\n\nToday Date: 26 Jul 2024\n\nBe brief.user\n\n{}assistant\n\n",
        "user\n{}\nmodel\n",
        "<s>[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\n{} [/INST]",
        "Be brief.<｜User｜>{}<｜Assistant｜>",
        "<|system|>\nBe brief.</s>\n<|user|>\n{}</s>\n<|assistant|>\n",
        "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        "A talk between a user and a helper. User: {}\nAssistant: Let me see.",
        "{}",
    ],
)
def test_role_words_are_no_part_of_the_question(tmp_path, template):
    question = "Which is the odd one?\nuser\nsystem\nassistant\nmodel\nSay why."
    assert one_verl_row(tmp_path, input=template.format(question))["question"] == question


def test_thinking_that_the_template_opened_is_no_answer(tmp_path):
    assert one_verl_row(tmp_path, input=QWEN.format("Why?") + "<think>\n", output="Maybe 5")["answer"] is None


def test_earlier_turns_tell_tasks_apart(tmp_path):
    rows = [one_verl_row(tmp_path, input=f"user\n{each}\nassistant\n4\nuser\nSure?\nassistant\n") for each in SUMS]
    assert rows[0]["question"] == "Sure?" and rows[0]["task_id"] != rows[1]["task_id"]


@pytest.mark.parametrize(
    ("given", "reference", "aliases"),
    [(0, "0", []), (["a", "b"], "a", ["b"]), ([1, 2], "[1, 2]", []), ({"target": ["a", "b"]}, "a", ["b"])],
)
def test_references_of_any_json(tmp_path, given, reference, aliases):
    row = one_verl_row(tmp_path, gts=given)
    assert (row["reference"], row["aliases"]) == (reference, aliases)


@pytest.mark.parametrize("kept", [0, 30, -20])
def test_a_torn_last_file_is_left_out_and_an_earlier_one_refused(tmp_path, kept):
    last = write_verl(tmp_path) / "10.jsonl"
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.warns(UserWarning, match=r"10\.jsonl"):
        assert set(qa.load_runs(tmp_path)["step"]) == {1, 2}
    with pytest.raises(qa.QakitError, match=r"10\.jsonl"):
        qa.load_runs(write_verl(tmp_path, [11]))
    assert set(qa.load_runs(tmp_path, steps=range(1, 99, 2))["step"]) == {1, 11}


def test_wrong_steps_and_several_runs(tmp_path):
    write_verl(tmp_path / "train")
    assert set(qa.load_runs(tmp_path, steps=2)["step"]) == set(qa.load_runs(tmp_path / "train/2.jsonl")["step"]) == {2}
    for steps, said in [([3], "from 1 to 10"), ("2", "whole number")]:
        with pytest.raises(qa.QakitError, match=said):
            qa.load_runs(tmp_path, steps=steps)
    write_verl(tmp_path / "validation")
    assert set(qa.load_runs(tmp_path)["run"]) == {"train", "validation"}
    (tmp_path / "metrics.csv").write_text("")
    for steps in (None, 2):
        with pytest.warns(UserWarning, match="metrics.csv"):
            assert qa.load_runs(tmp_path, steps=steps)["run"].n_unique() == 2


def test_a_real_trl_run_loads_with_its_own_rewards():
    assert trl_run.check(FIXTURES / "trainers/trl-1.20").height == 24


def write_trl(folder, step, columns):
    (folder / "completions").mkdir(exist_ok=True)
    pl.DataFrame(columns).with_columns(step=step).write_parquet(folder / f"completions/completions_{step:05d}.parquet")


@pytest.mark.parametrize("scaled", [True, False])
@pytest.mark.parametrize("weights", [(1, 1, 1), (1, 1, 0), (2, 0.25, 0)])
def test_trls_weights_are_recovered(tmp_path, weights, scaled):
    scores = {"right": [1, 0, 0, 1, 0, 0, 1, 0], "tidy": [0.5, 1, 0, 0, 1, 0.25, 0, 0], "words": range(8)}
    paid = [sum(map(float.__mul__, map(float, row), weights)) for row in zip(*scores.values(), strict=True)]
    advantages = []
    for group in (paid[:4], paid[4:]):
        scale = statistics.stdev(group) + 1e-4 if scaled else 1
        advantages += [(each - statistics.mean(group)) / scale for each in group]
    reply = [json.dumps({"role": "assistant", "content": "5", "thinking": "Hm."})]
    columns = {"prompt": [each for each in SUMS for _ in range(4)], "completion": [reply] * 8}
    columns |= {name: [float(value) for value in values] for name, values in scores.items()}
    write_trl(tmp_path, 1, {**columns, "advantage": pl.Series(advantages, dtype=pl.Float32)})
    (tmp_path / "completions/completions_00002.parquet").write_bytes(b"PAR1\x15")
    with pytest.warns(UserWarning, match="Step 2 is left out"):
        runs = qa.load_runs(tmp_path)
    assert runs["paid_reward"].to_list() == pytest.approx(paid)
    assert runs.select("answer", "thinking", "correct").row(0) == ("5", "Hm.", None)


@pytest.mark.parametrize("chat", [True, False])
def test_the_reward_function_logs_what_load_runs_needs(tmp_path, chat):
    tasks = qa.load_tasks("pubmedqa", split="starter").head(3)
    given = prompt_dataset(tasks, chat=chat)[:]
    prompts, completions, logged = given.pop("prompt"), ["\\boxed{yes}"] * 3, {}
    rewards = reward_function("pubmedqa")(completions, prompts=prompts, log_extra=logged.__setitem__, **given)
    write_trl(tmp_path, 1, {"prompt": prompts, "completion": completions, "pubmedqa": rewards, **logged})
    runs = qa.load_runs(tmp_path)
    same = ["task_id", "env", "split", "domain", "cluster", "question", "reference"]
    assert runs[same].equals(tasks[same]) and runs["paid_reward"].to_list() == rewards
    assert runs["correct"].to_list() == (tasks["reference"] == "yes").to_list()
    assert qa.reward_breakdown(runs)["reward", "r_format"].equals(runs["reward", "r_format"])


def episodes():
    """Return vf-eval's own episodes, and each again in a second environment with another reward."""
    lines = (FIXTURES / "peers/vf-0.4.0/traces.jsonl").read_text().splitlines()
    others = [json.loads(line.replace('"tidy"', '"short"')) | {"env": {"id": "riddles"}} for line in lines]
    return [*map(json.loads, lines), *others]


def test_prime_rl(tmp_path):
    for place in ("step_2/train", "step_10/train", "step_10/eval"):
        write_lines(tmp_path / f"rollouts/{place}/all/traces.jsonl", episodes())
        write_lines(tmp_path / f"rollouts/{place}/effective/traces.jsonl", episodes()[:2])
    runs = qa.load_runs(tmp_path, name="mine")
    count = len(episodes())
    assert runs["run", "step", "split"].rows() == [
        place
        for place in [("mine", 2, "train"), ("mine", 10, "train"), ("mine (eval)", 10, "eval")]
        for _ in range(count)
    ]
    assert runs["task_id"][:count].equals(runs["task_id"][count : 2 * count])
    log = qa.load_runs(FIXTURES / "peers/vf-0.4.0/traces.jsonl")
    same = ["question", "reference", "messages", "response", "answer", "stop", "correct", "reward", "weights", "error"]
    assert runs.filter(step=2, domain="quiz")[same].equals(log[same])
    assert runs["paid_reward"].equals(runs["reward"]) and runs.filter(domain="riddles")["r_tidy"].count() == 0


def test_traces_that_mix_environments(tmp_path):
    write_lines(tmp_path / "traces.jsonl", episodes())
    runs = qa.load_runs(tmp_path)
    assert runs["rubric"].to_list() == runs["domain"].to_list() == [each["env"]["id"] for each in episodes()]
    assert runs["task_id"].n_unique() == 2 * runs["question"].n_unique()


@pytest.mark.parametrize("score", [float("nan"), float("inf"), None])
def test_a_score_that_is_no_number_is_no_reward(tmp_path, score):
    assert one_verl_row(tmp_path, score=score)["paid_reward"] is None


def test_a_component_or_a_column_that_first_appears_late_in_a_long_file(tmp_path):
    record = {"input": "Why?", "output": "5", "gts": "5", "score": 1, "step": 1}
    write_lines(tmp_path / "1.jsonl", [*[record] * 4_999, {**record, "acc": True, "note": "late"}])
    runs = qa.load_runs(tmp_path)
    assert runs["sample"].to_list() == list(range(5_000)) and runs["task_id"].n_unique() == 1
    assert runs["r_acc", "note", "correct"].tail(2).rows() == [(None, None, None), (1.0, "late", True)]
