"""Layouts of other people's results. Every example is model-written."""

import json
import re
import zipfile
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import qakit as qa
from loading.test_harness_logs import written

CASES = Path(__file__).parents[1] / "cases" / "layouts"
TASK = {"question": "Capital of Peru?", "reference": "Lima"}

pytestmark = pytest.mark.filterwarnings("ignore:.*(no result|labels match no row)")


def verdicts(runs):
    return qa.grade(runs, [qa.Rules(), qa.Overlap()], progress=False)["correct"].to_list()


def replies_to(tasks, *replies):
    return qa.load_runs([{"id": at, "response": reply} for at, reply in enumerate(replies)], tasks=tasks)


def quiz(*rows, **arguments):
    tasks = [
        {"id": at, "question": f"Question {at}?", "choices": each, "answer": key} for at, (each, key) in enumerate(rows)
    ]
    return qa.load_tasks(tasks, **arguments)


def test_replies_that_number_the_options_as_their_file_does():
    runs = qa.load_runs(CASES / "27-replies.jsonl", tasks=qa.load_tasks(CASES / "27-tasks.csv"))
    assert verdicts(runs) == [True, True, False]


def test_option_numbers_count_as_the_replies_show_or_else_as_the_file_does():
    trees, metals = ["Oak", "Elm", "Yew"], ["Tin", "Zinc", "Lead"]
    tasks = quiz((trees, 1), (metals, 2), (["3", "1", "2"], 0), (["2", "3", "1"], 1), reference_is="index_from_0")
    assert verdicts(replies_to(tasks, "1", "1", "0", "3")) == [True, False, True, False]
    assert verdicts(replies_to(tasks, "1", "3", "1", "3")) == [False, True, True, False]


def test_numbered_replies_to_a_file_of_letters():
    tasks = quiz((["Oak", "Elm", "Yew"], "C"), (["Tin", "Zinc", "Lead"], "A"))
    assert verdicts(replies_to(tasks, "3", "2")) == [True, False]


def test_a_number_among_lettered_replies_is_no_options_number():
    tasks = quiz(*[(["50", "60", "70"], 2)] * 3, reference_is="index_from_0")
    runs = replies_to(tasks, "C", "70", "2")
    assert (verdicts(runs)[:2], runs["aliases"].to_list()) == ([True, True], [[]] * 3)


def test_results_nested_in_one_object():
    columns = {
        "question": "example.question",
        "reference": "example.standard_answer",
        "response": "example.model_output",
    }
    assert verdicts(qa.load_runs(CASES / "33-results.json", columns=columns)) == [True, False]


def test_rows_in_a_zip_inherit_the_fields_above_them():
    tries = [{"response": "Lima", "ok": 1}, {"response": "Quito", "ok": 0}]
    with zipfile.ZipFile("results.zip", "w") as archive:
        archive.writestr("out.json", json.dumps({"model": "tiny", "tasks": [TASK | {"tries": tries}]}))
    runs = qa.load_runs("results.zip", rows="tasks.tries", columns={"source_correct": "ok"})
    assert runs["run", "sample", "answer", "source_correct"].rows() == [
        ("tiny", 0, "Lima", True),
        ("tiny", 1, "Quito", False),
    ]


def test_a_list_of_replies_is_several_samples():
    runs = qa.load_runs(CASES / "34-sample-lists.jsonl")
    assert (runs["task_id"].n_unique(), runs["sample"].to_list()) == (2, [0, 1, 0, 1])
    assert verdicts(runs) == [True, False, True, False]


def said(text):
    return {"role": "assistant", "content": text}


def asked(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    "replies",
    [
        ["Lima", "Quito"],
        [["Lima", "Quito"]],
        [[asked("Capital?"), said("Lima")], [asked("Capital?"), said("Quito")]],
        {"choices": [{"message": said(text), "finish_reason": "stop"} for text in ("Lima", "Quito")]},
        {"candidates": [{"content": {"parts": [{"text": text}]}} for text in ("Lima", "Quito")]},
    ],
)
def test_samples_in_any_form(replies):
    rows = [TASK | {"id": "a", "output": replies}]
    pl.DataFrame(rows).write_parquet("t.parquet")
    tasks = qa.load_tasks([TASK | {"id": "a"}])
    for runs in (qa.load_runs(rows), qa.load_runs("t.parquet"), qa.load_runs(rows, tasks=tasks)):
        assert runs["sample", "answer"].rows() == [(0, "Lima"), (1, "Quito")]


def test_what_stands_beside_a_list_of_replies():
    several = {"response": ["Lima", "It may"], "correct": [True, False], "finish_reason": ["stop", "length"]}
    one = {"response": "Quito", "correct": False, "finish_reason": "stop"}
    shared = {"question": "Capital of Peru?", "references": ["Lima", "Lima City"], "cost_usd": 0.5, "pred": "Lima"}
    runs = qa.load_runs([shared | several, shared | one])
    assert runs["answer", "stop", "source_correct", "cost_usd", "pred_of_all", "aliases"].rows() == [
        ("Lima", "answered", True, 0.5, "Lima", ["Lima City"]),
        (None, "max_tokens", False, None, "Lima", ["Lima City"]),
        ("Quito", "answered", False, 0.5, "Lima", ["Lima City"]),
    ]


def test_helms_multiple_choice():
    runs = qa.load_runs(CASES / "36-scenario_state.json")
    assert runs["run", "question", "reference", "answer"].row(0) == ("org/small", "Which is a fish?", "B", "B")
    assert verdicts(runs) == [True, False]
    reversed_keys = json.loads(
        (CASES / "36-scenario_state.json").read_text(), object_pairs_hook=lambda kv: dict(kv[::-1])
    )
    assert qa.load_runs(written("state.json", [reversed_keys])).equals(runs)


def write_helm(folder, model):
    def state(number, **result):
        right = [{"output": {"text": text}, "tags": ["correct"]} for text in ("Lima", "Lima City")]
        instance = {"id": f"id{number}", "input": {"text": f"Capital {number}?"}, "references": right}
        request = {"prompt": f"Q: Capital of Chad?\nA: N'Djamena\n\nQ: Capital {number}?\nA:", "max_tokens": 50}
        return {"instance": instance, "train_trial_index": 0, "request": request, "result": {"success": True, **result}}

    def stats(number, value):
        named = [{"name": {"name": name}, "mean": value} for name in ("exact_match", "quasi_exact_match", "num_bytes")]
        return {"instance_id": f"id{number}", "train_trial_index": 0, "stats": named}

    states = [
        state(0, completions=[{"text": " Lima City"}]),
        state(1, completions=[{"text": "It may be", "finish_reason": {"reason": "length"}}]),
        state(2, success=False, error="Overloaded", completions=[]),
    ]
    folder.mkdir(parents=True)
    document = {"adapter_spec": {"method": "generation", "model": model}, "request_states": states}
    (folder / "scenario_state.json").write_text(json.dumps(document))
    (folder / "per_instance_stats.json").write_text(json.dumps([stats(0, 1), stats(1, 0), stats(2, 0)]))
    (folder / "run_spec.json").write_text(json.dumps({"name": f"capitals:area=andes,model={model}"}))


def test_a_helm_suite_with_its_scores():
    for model in "ab":
        write_helm(Path("suite", model), model)
    runs = qa.load_runs("suite")
    endings = [("answered", True), ("max_tokens", False), ("error", None)]
    assert runs["stop", "source_correct"].rows() == endings * 2
    assert (runs["run"].to_list(), runs["task_id"].n_unique()) == (list("aaabbb"), 3)
    assert runs["domain", "aliases"].row(0) == ("capitals:area=andes", ["Lima City"])


EXAMPLE = [asked("What is 1 + 1?"), said("2")]
SUMS = [("What is 2 + 2?", "4"), ("What is 1 + 3?", "4"), ("What is 2 + 3?", "5")]


def vf_eval_log():
    rows = [
        {"prompt": [*EXAMPLE, asked(text)], "completion": [said("4")], "answer": key, "reward": 1} for text, key in SUMS
    ]
    return written("results.jsonl", rows)


def inspect_log(given=lambda text: text, **reply):
    samples = [
        {
            "id": at,
            "epoch": 1,
            "target": key,
            "input": given(text),
            "messages": [*EXAMPLE, asked(text), said("4") | reply],
        }
        for at, (text, key) in enumerate(SUMS, 1)
    ]
    return written(
        "log.json", [{"version": 2, "status": "success", "eval": {"task": "t", "model": "m"}, "samples": samples}]
    )


@pytest.mark.parametrize(
    "log",
    [
        vf_eval_log,
        inspect_log,
        lambda: inspect_log(lambda text: [*EXAMPLE, asked(text)]),
        lambda: inspect_log(lambda text: text[8:], source="generate"),
    ],
)
def test_the_question_follows_the_worked_examples(log):
    runs = qa.load_runs(log())
    assert (runs["question", "reference"].rows(), runs["task_id"].n_unique()) == (SUMS, 3)
    assert runs["turns", "answer"].row(0) == (1, "4")
    assert [each["content"] for each in runs["earlier_turns"][0]] == ["What is 1 + 1?", "2"]


def test_a_judge_sees_the_turns_before_the_question():
    prompts = []

    def judge(messages):
        prompts.append(messages[-1]["content"])
        return '{"reasoning": "It is.", "verdict": "correct"}'

    qa.grade(qa.load_runs(vf_eval_log()).head(1), qa.Judge(judge), progress=False)
    assert prompts[0].index("What is 1 + 1?") < prompts[0].index("What is 2 + 2?")


def test_chats_that_end_alike_are_different_tasks():
    chats = [[asked(f"Think of {name}."), said("Done."), asked("Its capital?")] for name in ("Peru", "Chile", "Peru")]
    rows = [{"prompt": chat, "completion": [said("Lima"), asked("Sure?"), said("Yes")], "reward": 1} for chat in chats]
    runs = qa.load_runs(written("results.jsonl", rows))
    assert runs["question", "sample", "turns"].rows() == [("Its capital?", sample, 2) for sample in (0, 0, 1)]


@pytest.mark.parametrize(
    ("log", "released", "labels"),
    [(vf_eval_log, "b70ca2bd1562", [True, True, None]), (inspect_log, "2:b70ca2bd1562", [None, True, None])],
)
def test_labels_that_a_release_stored_under_the_examples_id(log, released, labels):
    line = {"qakit_labels": 1, "task_id": f"general_reasoner:{released}", "answer": "4", "label": True, "note": ""}
    assert qa.with_labels(qa.load_runs(log()), written("labels.jsonl", [line]))["label"].to_list() == labels


@pytest.mark.parametrize(
    ("column", "values"),
    [("correct", [1, 0, None]), ("is_correct", ["No", "no", "N/A"]), ("acc", [1.0, 0.0, 0.5])],
)
def test_a_tables_own_verdicts_outlast_grading(column, values):
    runs = qa.load_runs(
        [
            TASK | {"response": reply, column: each}
            for reply, each in zip(["Lima", "Quito", "Rome"], values, strict=True)
        ]
    )
    graded = qa.grade(runs, lambda row: row["answer"] == "Lima", progress=False)
    assert graded["source_correct"].to_list() == [values[0] != "No", False, None]
    assert qa.agreement(graded, label="source_correct")["accuracy"][0] == (0.5 if values[0] == "No" else 1)


def test_a_logs_own_verdicts_outlast_grading():
    row = {"prompt": [asked("Sum?")], "completion": "3", "answer": "2", "reward": 1.0, "exact": 1.0}
    graded = qa.grade(qa.load_runs(written("results.jsonl", [row])), qa.Rules(), progress=False)
    assert graded["correct", "source_correct"].row(0) == (False, True)


def test_a_column_that_holds_no_verdicts_is_not_read_as_such():
    rows = [TASK | {"response": "Lima", "accuracy": 85}]
    assert "source_correct" not in qa.load_runs(rows)
    with pytest.raises(qa.QakitError, match="no verdicts"):
        qa.load_runs(rows, columns={"source_correct": "accuracy"})


ASKED = {"question": "Capital of Peru?"}
BOTH = ["Lima", "Quito"]


@pytest.mark.parametrize(
    ("row", "arguments", "answers"),
    [
        (ASKED | {"answer": "Lima", "pred": "Quito"}, {}, [["Quito"]]),
        (ASKED | {"answer": "Lima", "pred": "Quito", "generated_text": "Cusco"}, {}, [["Quito"], ["Cusco"]]),
        (ASKED | {"answer": "Lima", "output": "Quito"}, {}, [["Quito"]]),
        (ASKED | {"answer": "Lima", "resps": [BOTH]}, {}, [BOTH]),
        (ASKED | {"expected_output": "Lima", "llm_answer": "Quito"}, {}, [["Quito"]]),
        ({"Frage": "Capital?", "ideal": "Lima", "response": "Quito"}, {"columns": {"question": "Frage"}}, [["Quito"]]),
        (TASK | {"output": {"score": 1, "text": "Quito"}}, {}, [["Quito"]]),
        (TASK | {"output": [{"text": text} for text in BOTH]}, {}, [BOTH]),
        (TASK | {"prediction": BOTH}, {}, [BOTH]),
        ({"item_key": "a", "response": "Quito"}, {"tasks": True}, [["Quito"]]),
        ({"id": "a", "answer": "Lima", "output": "Quito"}, {"tasks": True}, [["Quito"], ["Lima"]]),
        (TASK | {"response": BOTH}, {"csv": True}, [BOTH, [str(BOTH)]]),
    ],
)
def test_all_the_code_that_an_error_advises_runs(row, arguments, answers):
    source, given = [row], {"columns": arguments.get("columns")}
    if "tasks" in arguments:
        given["tasks"] = qa.load_tasks([TASK | {"id": "a"}])
    if "csv" in arguments:
        pd.DataFrame(source).to_csv(source := "t.csv", index=False)
    with pytest.raises(qa.QakitError) as refusal:
        qa.load_runs(source, **given)
    advised = re.findall(r"pass ((?:rows|columns)=.*?[}\"])\.(?: |$)", str(refusal.value))
    loaded = [qa.load_runs(source, **given | eval(f"dict({code})")) for code in advised]
    assert [runs["answer"].to_list() for runs in loaded] == answers
    assert all(runs["reference"][0] == "Lima" for runs in loaded)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*no records")
@pytest.mark.parametrize(
    ("name", "rows", "columns", "height", "accuracy"),
    [
        (
            "labbench2/sourcequality/gpt-5-2.json",
            None,
            {
                "reference": "expected_output",
                "response": "llm_answer",
                "source_correct": "scores.HybridEvaluator.value",
            },
            150,
            0.793,
        ),
        (
            "theoremqa/GPT4_s0_e-1_05_12_23_31.jsonl.corrected",
            None,
            {"reference": "answer", "response": "rationale"},
            800,
            0.436,
        ),
        (
            "reasoning_gym/original_to_geometry.json",
            "categories.datasets.results.completions",
            {"reference": "expected_answer", "response": "full_model_response"},
            600,
            None,
        ),
        (
            "mmlu_pro/model_outputs_DeepSeek-Coder-V2_5shots.zip",
            None,
            {"reference": "answer", "response": "model_outputs"},
            10351,
            None,
        ),
    ],
)
def test_published_files_open_unchanged(data, name, rows, columns, height, accuracy):
    runs = qa.load_runs(data / name, rows=rows, columns=columns)
    assert runs.height == runs["reference"].count() == runs["response"].count() == height
    assert accuracy is None or runs["source_correct"].mean() == pytest.approx(accuracy, abs=1e-3)
