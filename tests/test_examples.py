import json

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
