"""Where a file does not say, `load_runs` gives null or refuses. Every example is model-written."""

import json
import struct
import tracemalloc
import zipfile
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import qakit as qa
from loading.test_harness_logs import SUMS, likelihood_line, lines_of, written
from loading.test_trainer_dumps import write_lines, write_trl, write_verl

TASK = {"question": "Capital of Peru?", "reference": "Lima"}


def calling(name, **arguments):
    call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def transcript(ending):
    result = {"role": "tool", "tool_call_id": "search", "content": "Lima is the capital."}
    return [{"role": "user", "content": TASK["question"]}, calling("search", query="Peru"), result, ending]


@pytest.mark.parametrize("argument", ["answer", "result"])
def test_a_transcript_that_ends_by_calling_final_answer(argument):
    messages = transcript(calling("final_answer", **{argument: "Lima"}))
    log = written("results.jsonl", [{"prompt": messages[:1], "completion": messages[1:], "reward": 1.0}])
    for source in (log, [TASK | {"response": messages}], [TASK | {"messages": messages}]):
        row = qa.load_runs(source).row(0, named=True)
        assert (row["answer"], row["stop"], row["turns"], row["tool_calls"]) == ("Lima", "answered", 2, 2)
        assert row["messages"][-1]["tool_calls"][0]["arguments"] == json.dumps({argument: "Lima"})


@pytest.mark.parametrize("column", ["messages", "response", "chat"])
@pytest.mark.parametrize("as_csv", [False, True])
def test_a_transcript_is_counted_and_kept_beside_an_answer(column, as_csv):
    rows = [TASK | {column: transcript({"role": "assistant", "content": "It is Lima."}), "said": "Lima"}]
    pd.DataFrame(rows).to_csv("t.csv", index=False)
    columns = {"answer": "said"} | ({"messages": column} if column == "chat" else {})
    row = qa.load_runs("t.csv" if as_csv else rows, columns=columns).row(0, named=True)
    assert (row["answer"], row["response"], row["turns"], row["tool_calls"]) == ("Lima", "It is Lima.", 2, 1)
    assert [each["role"] for each in row["messages"]] == ["user", "assistant", "tool", "assistant"]


def test_a_chat_that_ends_with_the_reference_is_not_the_models():
    chat = [{"role": "user", "content": TASK["question"]}, {"role": "assistant", "content": "Lima"}]
    row = qa.load_runs([TASK | {"messages": chat, "response": "Quito"}]).row(0, named=True)
    assert (row["messages"][-1]["content"], row["source_messages"]) == ("Quito", chat)


@pytest.mark.parametrize(("reason", "stop"), [("abort", "error"), ("model_length", "max_tokens"), ("eos", "answered")])
def test_a_finish_reason_means_what_it_does_in_a_live_run(reason, stop):
    assert qa.load_runs([TASK | {"response": "It is", "finish_reason": reason}])["stop"][0] == stop


@pytest.mark.parametrize("column", ["id", "question_id"])
def test_equal_wording_under_different_ids_is_different_tasks(column):
    tasks = [TASK | {column: name} for name in "ab"]
    rows = [task | {"response": "Lima", "model": model} for model in "xy" for task in tasks]
    runs = qa.load_runs(rows)
    assert runs["task_id"].to_list() == qa.load_tasks(tasks)["task_id"].to_list() * 2
    assert (set(runs["sample"]), runs["cluster"].n_unique(), runs[column].to_list()) == ({0}, 1, list("abab"))
    assert qa.load_runs(rows, columns={"source_id": None})["sample"].to_list() == [0, 1, 0, 1]


@pytest.mark.parametrize("draw", ["model", "sample"])
def test_ids_that_only_number_the_rows_change_no_task(draw):
    rows = [TASK | {"response": "Lima", draw: str(number)} for number in range(2)]
    numbered = [row | {"id": number} for number, row in enumerate(rows)]
    assert qa.load_runs(numbered)["task_id"].equals(qa.load_runs(rows)["task_id"])


def vf_row(**fields):
    return {"prompt": [{"role": "user", "content": "Sum?"}], "completion": "2", "answer": "2", **fields}


def test_vf_evals_examples_with_equal_wording():
    rows = [vf_row(example_id=number, reward=1.0) for number in (0, 0, 1)]
    assert qa.load_runs(written("results.jsonl", rows))["sample"].to_list() == [0, 1, 0]


@pytest.mark.parametrize("side", ["correct_language", "is_unit_correct", "tag_accuracy", "correct"])
@pytest.mark.parametrize("has_acc", [True, False])
def test_a_side_score_is_no_verdict(tmp_path, side, has_acc):
    record = {"input": "Why?", "output": "5", "gts": "5", "score": 1, "step": 1, side: 1}
    write_lines(tmp_path / "1.jsonl", [record | ({"acc": at == 0} if has_acc else {}) for at in range(4)])
    without_acc = [True if side == "correct" else None] * 4
    assert qa.load_runs(tmp_path)["correct"].to_list() == ([True, False, False, False] if has_acc else without_acc)


@pytest.mark.parametrize(
    ("weights", "correct"),
    [({"tags": 2, "solved": 1}, [None] * 3), ({"tags": 0, "solved": 1}, [True, False, True])],
)
def test_the_weightiest_score_need_not_be_the_verdict(weights, correct):
    scores = [{"tags": 1.0, "solved": 1.0}, {"tags": 1.0, "solved": 0.0}, {"tags": 0.0, "solved": 1.0}]
    rows = [vf_row(metrics=each, reward=sum(each[name] * weights[name] for name in each)) for each in scores]
    assert qa.load_runs(written("results.jsonl", rows))["correct"].to_list() == correct


@pytest.mark.parametrize("second", [[1.0, 1.0, 1.0, 1.0], [1.0, 0.0, 0.0, 1.0]])
def test_trl_weights_that_the_advantages_do_not_show_pay_nothing(tmp_path, second):
    columns = {"prompt": ["Sum?"] * 4, "completion": ["2"] * 4, "right": [1.0, 0.0, 0.0, 1.0], "tidy": second}
    write_trl(tmp_path, 1, {**columns, "advantage": [1.5, -1.5, -1.5, 1.5]})
    with pytest.warns(UserWarning, match="`paid_reward` is null"):
        runs = qa.load_runs(tmp_path)
    assert (runs["paid_reward"].count(), runs["r_tidy"].to_list()) == (0, second)


def test_a_target_that_may_be_an_index_or_a_text_is_no_reference():
    line = likelihood_line({}, "2", {"1": [-1, False], "2": [-2, False], "3": [-3, False]}, acc=0.0)
    assert qa.load_runs(written("samples_legs.jsonl", [line]))["reference", "correct"].row(0) == (None, False)


def test_each_of_lm_evals_repeats_is_a_sample():
    line = lines_of(SUMS)[0] | {"resps": [["17", "18", "17"]]}
    runs = qa.load_runs(written("samples_sums.jsonl", [line]))
    assert runs["answer", "correct", "source_exact_match"].rows() == [(each, None, 1) for each in ("17", "18", "17")]


@pytest.mark.parametrize("status", ["cancelled", "started"])
def test_what_a_stopped_inspect_run_lacks_is_undecided(status):
    done = {"id": 1, "epoch": 1, "input": "Sum?", "target": "2", "scores": {"match": {"value": "C"}}}
    stopped = {"id": 1, "epoch": 2, "input": "Sum?", "target": "2", "error": {"message": "CancelledError()"}}
    about = {"task": "quiz", "model": "m", "dataset": {"sample_ids": [1, 2]}, "config": {"epochs": 2}}
    runs = qa.load_runs(
        written("log.json", [{"version": 2, "status": status, "eval": about, "samples": [done, stopped]}])
    )
    assert runs["source_id", "correct"].rows() == [("1", True), ("1", None), ("2", None), ("2", None)]
    assert runs["stop"].to_list()[1:] == ["skipped"] * 3
    assert qa.summarize(runs)["undecided"][0] == 3


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_an_eval_that_understates_its_size_is_not_unpacked(method):
    with zipfile.ZipFile("small.eval", "w", method, compresslevel=1) as archive:
        archive.writestr("header.json", b" " * 30_000_000)
    packed = Path("small.eval").read_bytes()
    Path("small.eval").write_bytes(packed.replace(struct.pack("<I", 30_000_000), struct.pack("<I", 100)))
    load_runs = qa.load_runs
    tracemalloc.start()
    with pytest.raises(qa.QakitError, match=r"small\.eval is not a readable"):
        load_runs("small.eval")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15_000_000


@pytest.mark.parametrize("depth", [600, 5_000])
@pytest.mark.parametrize("column", ["completion", "quiz/qakit"])
def test_deep_lists_in_a_trl_table_name_the_file(tmp_path, column, depth):
    deep = "[" * depth + "]" * depth
    cell = [f'{{"content": {deep}}}'] if column == "completion" else f'{{"task": {{"domain": {deep}}}}}'
    write_trl(tmp_path, 1, {"prompt": ["Sum?"], "completion": ["2"], "quiz": [1.0], column: [cell]})
    with pytest.raises(qa.QakitError, match="completions_00001"):
        qa.load_runs(tmp_path)


@pytest.mark.parametrize("field", ["score", "acc"])
def test_a_number_that_no_float_holds_names_the_file(tmp_path, field):
    record = {"input": "Why?", "output": "5", "gts": "5", "score": 1, "step": 11, field: 10**400}
    write_lines(write_verl(tmp_path) / "11.jsonl", [record])
    with pytest.raises(qa.QakitError, match=r"11\.jsonl"):
        qa.load_runs(tmp_path)


def test_several_texts_in_an_answer_are_asked_about():
    with pytest.raises(qa.QakitError, match="For a sample of each"):
        qa.load_runs([TASK | {"prediction": ["Lima", "Quito"]}])
    samples = pl.DataFrame([TASK | {"prediction": ["Lima", "Quito"]}]).explode("prediction")
    assert qa.load_runs(samples)["sample"].to_list() == [0, 1]
    assert qa.load_runs([TASK | {"prediction": ["Lima"]}])["answer"][0] == "Lima"
