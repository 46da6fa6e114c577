import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import qakit as qa


@pytest.mark.filterwarnings("ignore::qakit.errors.QakitWarning")
def test_nq301_holds_the_labelled_pairs_and_the_stored_verdicts(data):
    runs = qa.load_example("nq301")
    pairs = map(json.loads, (data / "nq301/pairs.jsonl").read_text("utf-8").splitlines())
    assert [
        (row["question"], [row["reference"], *row["aliases"]], row["answer"], row["label"], row["gpt-4"], row["BEM"])
        for row in runs.to_dicts()
    ] == [(p["question"], p["references"], p["candidate"], p["label"], *p["judges"].values()) for p in pairs]
    found = qa.agreement(qa.grade(runs, lambda row: row["gpt-4"], progress=False)).row(0, named=True)
    assert (found["n"], found["ungraded"], round(found["kappa"], 2)) == (1490, 3, 0.70)


def test_nq301_holds_each_raters_vote(data):
    runs = qa.load_example("nq301")
    contrary = runs.select("task_id", "answer", ~pl.col("label")).head(20)
    assert qa.with_labels(runs, contrary)["label"].head(20).equals(contrary["label"])
    runs = runs.rename({"source_label_votes": "label_votes"})
    majority = pl.col("label_votes").list.eval(pl.element().struct["label"]).list.mean() > 0.5
    assert runs.select(majority).to_series().to_list() == runs["label"].to_list()
    assert qa.with_labels(runs).select("label", "label_votes").equals(runs.select("label", "label_votes"))
    pairs = qa.agreement(runs, label="annotators")
    assert pairs["compared"].to_list() == [1483, 223, 216]
    # The third rater's 216 rows are nearly all disputes, and must not drag people's kappa below the first two's.
    overall = qa.agreement(qa.grade(runs, lambda row: bool(row["BEM"]), progress=False))
    assert [pairs["kappa"][0], overall["people_kappa"][0]] == pytest.approx([0.73, 0.73], abs=0.01)


def test_pubmedqa_models_are_ten_runs_on_the_official_test(data):
    runs = qa.load_example("pubmedqa_models")
    assert set(runs["task_id"]) == set(qa.load_tasks("pubmedqa", split="test")["task_id"])
    assert runs.select("input_tokens", "output_tokens", "seconds", "model").null_count().row(0) == (0, 0, 0, 0)
    accuracy = dict(qa.summarize(qa.grade(runs, progress=False)).select("run", "accuracy").rows())
    assert (runs.height, len(accuracy)) == (5000, 10)
    assert [accuracy["o3-mini"], accuracy["DeepSeek-V3"]] == pytest.approx([0.796, 0.736])


def test_an_unknown_example_lists_the_known():
    with pytest.raises(qa.QakitError, match="'nq301' or 'pubmedqa_models'"):
        qa.load_example("nq")


def test_an_unknown_run_lists_the_known():
    with pytest.raises(qa.QakitError, match=r"no run 'gpt4'.*'GPT-4', 'ChatGPT'"):
        qa.load_example("theoremqa", runs=["gpt4"])


def test_mmlu_pro_needs_only_the_files_of_the_chosen_runs(data, monkeypatch):
    Path("data/mmlu_pro").mkdir(parents=True)
    shutil.copy(data / "mmlu_pro/model_outputs_DeepSeek-Coder-V2_5shots.zip", "data/mmlu_pro")
    monkeypatch.setenv("QAKIT_DATA", "data")
    monkeypatch.setattr("pooch.retrieve", lambda url, *_, **__: pytest.fail(f"fetched {url}"))
    runs = qa.load_example("mmlu_pro", runs="DeepSeek-Coder-V2")
    assert (runs.height, runs["task_id"].n_unique(), runs["domain"].n_unique()) == (10351, 10351, 14)
    assert runs["source_correct"].mean() == pytest.approx(0.636, abs=5e-4)
    assert runs["reference"].str.contains("^[A-J]$").all()
    assert all(f"B. {options[1].strip()}" in prompt for options, prompt in runs["options", "prompt"].head(50).rows())


def test_theoremqa_has_the_same_ids_whichever_runs_are_loaded(data):
    runs = qa.load_example("theoremqa")
    assert set(runs["domain"]) == {"Math", "EECS", "Physics", "Finance"}
    assert runs.group_by("run", maintain_order=True).agg(pl.sum("source_correct"))[:, 1].to_list() == [
        349,
        242,
        199,
        189,
    ]
    assert runs["aliases"].list.len().max() == 0
    assert qa.load_example("theoremqa", runs=["claude-v1"])["task_id"].equals(runs.filter(run="claude-v1")["task_id"])


def test_wiki_search_comes_graded_with_its_transcripts(data):
    runs = qa.load_example("wiki_search", runs=["gpt-4.1", "qwen3-4b-wiki-search"])
    assert qa.summarize(runs)["accuracy"].to_list() == pytest.approx([0.88, 0.89])
    assert (runs["task_id"].n_unique(), runs["tool_calls"].head(100).sum()) == (100, 367)
    assert json.loads(runs["weights"][0]) == {"judge_reward_func": 1}
    assert runs["source_correct"].equals(runs["correct"])
    assert runs["seconds"].null_count() == 0


def test_reasoning_gym_keeps_what_the_trainer_paid_until_the_agent_runs_again(data):
    runs = qa.load_example("reasoning_gym", runs=["algorithmic"]).filter(domain="simple_geometry")
    by_task = runs.group_by("task_id").agg("step", "sample").drop("task_id").unique().rows()
    assert by_task == [([0, 0, 0, 500, 500, 500], [0, 1, 2, 3, 4, 5])]
    scored = qa.reward_breakdown(qa.grade(runs.filter(step=500), qa.Rules(), progress=False))
    assert scored.select(pl.mean("paid_reward", "correct")).row(0) == pytest.approx((0.29, 0.87), abs=0.01)
    again = qa.run_agent(scored.head(1), lambda messages: "1", progress=False)
    assert not {"step", "paid_reward"} & set(again.columns)


def test_a_users_own_step_outlasts_run_agent():
    runs = qa.load_tasks([{"question": "Why?", "answer": "1", "step": 3}])
    for _ in range(2):
        runs = qa.run_agent(runs, lambda messages: "1", progress=False)
    assert runs["step"].to_list() == [3]


def test_source_quality_comes_judged_and_blames_no_model_for_not_searching(data):
    runs = qa.load_example("source_quality")
    assert runs.select(pl.n_unique("run", "model", "task_id", "cluster")).row(0) == (10, 5, 150, 25)
    assert runs["source_correct"].equals(runs["correct"])
    assert runs["answer"].null_count() == runs["rationale"].null_count() == 0
    accuracy = qa.summarize(runs)["accuracy"]
    assert (accuracy.min(), accuracy.max()) == pytest.approx((91 / 150, 135 / 150))
    assert runs["domain"].n_unique() > 5
    modes = set(qa.failure_modes(runs)["failure_mode"])
    assert not any(word in mode for mode in modes for word in ("never", "review", "guessed", "misread"))
    assert qa.load_example("source_quality", runs="gpt-5-2")["task_id"].equals(runs.filter(run="gpt-5-2")["task_id"])
