"""lm-eval, promptfoo, OpenAI Batch and Inspect's scores. The real tools wrote fixtures/harnesses/; cases/logs/ is
model-written."""

import gzip
import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import qakit as qa

CASES = Path(__file__).parents[1] / "cases" / "logs"
REAL = Path(__file__).parents[1] / "fixtures" / "harnesses"
SUMS = CASES / "samples_sums_2026-05-01T10-00-00.000000.jsonl"
BASE = REAL / "lm-eval" / "own__base"
KEYLESS = [qa.Rules(), qa.Overlap()]

pytestmark = pytest.mark.filterwarnings("ignore::qakit.errors.QakitWarning")


def samples(task, folder=BASE):
    return next(folder.glob(f"samples_{task}_2*.jsonl"))


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def written(name, lines):
    Path(name).write_text("\n".join(map(json.dumps, lines)))
    return name


def test_a_document_is_one_row_however_many_filters():
    runs = qa.load_runs(SUMS)
    assert runs["question", "reference", "source_answer", "correct"].rows() == [
        ("What is 9 plus 8?", "17", "17", True),
        ("What is 9 times 8?", "72", "63", False),
    ]


@pytest.mark.parametrize("model", ["own__base", "own__chat"])
def test_worked_solutions_and_filters_that_disagree(model):
    runs = qa.load_runs(samples("sums", REAL / "lm-eval" / model))
    assert runs["reference", "correct", "r_exact_match_flexible-extract", "turns"].rows() == [
        ("17", True, 1, 1),
        ("72", None, 1, 1),
        ("3", False, 0, 1),
    ]
    assert runs["run"][0] == model.replace("__", "/")
    assert runs["grader"][0] == "lm-eval exact_match_strict-match, exact_match_flexible-extract"
    assert runs["prompt"][0].rpartition("Question: ")[2].startswith("Ada has")
    assert qa.grade(runs, KEYLESS)["correct"].to_list() == [True, True, False]


def test_the_likeliest_option_is_the_answer():
    for task in ("legs", "legs_lettered"):
        runs = qa.load_runs(samples(task))
        assert runs["options", "reference", "answer", "response", "correct"].rows() == [
            (["1", "2", "3"], "B", "B", None, True),
            (["1", "2", "3"], "C", "B", None, False),
        ]
        assert qa.grade(runs, KEYLESS)["correct"].to_list() == [True, False]


def test_a_target_that_is_an_options_text_is_not_taken_for_an_index():
    lines = [{**line, "target": text} for line, text in zip(lines_of(samples("legs")), "23", strict=True)]
    assert qa.load_runs(written("samples_legs.jsonl", lines))["reference"].to_list() == ["B", "C"]


def test_a_choice_joins_tasks_whose_options_differ():
    rows = [{"question": line["doc"]["question"], "answer": "2"} for line in lines_of(samples("legs"))]
    assert qa.load_runs(samples("legs"), tasks=qa.load_tasks(rows))["answer"].to_list() == ["2", "2"]


def test_a_list_of_targets_gives_aliases():
    assert qa.load_runs(samples("cities"))["reference", "aliases"].row(0) == ("Paris", ["City of Paris"])


def test_a_folder_gives_the_accuracies_that_lm_eval_reported():
    runs = qa.load_runs(REAL / "lm-eval")
    reported = {}
    for path in REAL.glob("lm-eval/*/results_*.json"):
        about = json.loads(path.read_text())
        for task, metrics in about["results"].items():
            first = next(key for key in metrics if key.startswith(("acc,", "exact_match,")))
            reported[about["model_name"], task] = metrics[first]
    found = runs.group_by("run", "domain").agg(pl.col("reward").mean()).rows()
    assert {(run, task): accuracy for run, task, accuracy in found} == pytest.approx(reported)
    assert runs.filter(domain="sums")["task_id"].n_unique() == 3
    assert qa.summarize(runs)["n"].sum() == qa.failure_modes(runs).height == qa.advantages(runs).height == 12
    with pytest.raises(qa.QakitError, match="several runs"):
        qa.load_runs(REAL / "lm-eval", name="one")


def test_perplexity_is_left_out_and_a_repeated_task_is_another_run():
    Path("model").mkdir()
    shutil.copy(SUMS, "model")
    line = {**lines_of(SUMS)[0], "arguments": {"gen_args_0": {"arg_0": "Some text."}}, "filtered_resps": ["-9.5"]}
    written("model/samples_prose_2026-05-01T10-00-00.000000.jsonl", [line])
    with pytest.warns(UserWarning, match="perplexity"):
        assert qa.load_runs("model").height == 2
    shutil.copy(SUMS, "model/samples_sums_2026-05-02T10-00-00.000000.jsonl")
    runs = qa.load_runs("model/samples_sums_*")
    assert set(runs["run"]) == {"model (2026-05-02 10:00)", "model (2026-05-01 10:00)"}


def test_a_failed_assertion_is_no_outage():
    runs = qa.load_runs(CASES / "promptfoo.json")
    assert runs["reference", "correct", "error"].rows() == [("Pacific", True, None), ("Mars", False, None)]


@pytest.mark.parametrize("name", ["results.json", "results.jsonl"])
def test_promptfoo_has_a_run_for_each_provider_and_prompt(name):
    runs = qa.load_runs(REAL / "promptfoo" / name)
    # The third test has no assertion, and the fourth one's judge was down.
    good, weak = [True, True, None, None], [False, None, None, None]
    assert dict(runs.group_by("run").agg("correct").rows()) == {
        "openai:chat:good, prompt 1": good,
        "openai:chat:good, prompt 2": good,
        "weak, prompt 1": weak,
        "weak, prompt 2": weak,
    }
    assert runs["task_id"].n_unique() == 4
    assert runs["reference", "aliases", "domain"].head(2).rows() == [
        ("Paris", [], "Rivers"),
        ("Rome", ["Roma"], "Other"),
    ]
    assert runs.filter(stop="error")["run", "reference"].rows() == [
        ("weak, prompt 1", "Rome"),
        ("weak, prompt 2", "Rome"),
    ]
    assert [message["role"] for message in runs["messages"][4]] == ["system", "user", "assistant"]


@pytest.fixture
def tasks():
    return qa.load_tasks(CASES / "batch-tasks.jsonl")


@pytest.mark.parametrize("columns", [None, {"task_id": "custom_id"}])
def test_batch_output_joins_its_tasks(tasks, columns):
    graded = qa.grade(qa.load_runs(CASES / "batch-output.jsonl", tasks=tasks, columns=columns), KEYLESS)
    assert graded["source_id", "run", "stop", "correct", "output_tokens"].rows() == [
        ("q1", "own-model", "answered", False, 6),
        ("q2", "own-model", "answered", True, 2),
        ("q3", "own-model", "error", None, None),
    ]
    assert (graded["answer"][1], graded["error"][2]) == ("Mercury", "HTTP 500: The server had a fault.")
    assert graded["messages"][0][0]["content"] == tasks["prompt"][0]


def test_batch_output_on_the_responses_wire(tasks):
    def line(custom_id, part, **more):
        thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Count."}]}
        output = [thought, {"type": "message", "content": [part]}]
        body = {"model": "m", "output": output, "usage": {"input_tokens": 5, "output_tokens": 7}, **more}
        return {"custom_id": custom_id, "response": {"status_code": 200, "body": body}, "error": None}

    cut = {"reason": "max_output_tokens"}
    lines = [
        {"custom_id": "q3", "response": None, "error": {"code": "batch_expired", "message": "Too late."}},
        line("q1", {"type": "output_text", "text": "\\boxed{6}"}),
        line("q1", {"type": "output_text", "text": "It has"}, status="incomplete", incomplete_details=cut),
        line("q2", {"type": "refusal", "refusal": "I will not."}),
        line("q3", {"type": "output_text", "text": "It has"}, status="failed"),
        line("q3", {"type": "output_text", "text": "It has"}, status="incomplete"),
    ]
    runs = qa.load_runs(written("out.jsonl", lines), tasks=tasks)
    assert runs["source_id", "answer", "stop", "thinking", "input_tokens"].rows() == [
        ("q3", None, "error", None, None),
        ("q1", "6", "answered", "Count.", 5),
        ("q1", None, "max_tokens", "Count.", 5),
        ("q2", None, "refused", "Count.", 5),
        ("q3", None, "error", None, None),
        ("q3", None, "error", None, None),
    ]


def test_batch_output_needs_its_tasks_and_misses_none_silently(tasks):
    with pytest.raises(qa.QakitError, match="Pass tasks="):
        qa.load_runs(CASES / "batch-output.jsonl")
    with pytest.warns(UserWarning, match="of .*3"):
        qa.load_runs(written("part.jsonl", lines_of(CASES / "batch-output.jsonl")[:2]), tasks=tasks)


def test_a_table_with_a_custom_id_is_still_a_table(tasks):
    table = written("mine.jsonl", [{"custom_id": "q2", "response": "Mercury"}])
    assert qa.load_runs(table, tasks=tasks, columns={"task_id": "custom_id"})["answer"].to_list() == ["Mercury"]


@pytest.mark.parametrize("source", [SUMS, CASES / "promptfoo.json", CASES / "inspect-pubmedqa-letters.json"])
def test_a_log_reads_the_same_however_it_is_saved(source):
    text = "\n" + source.read_text().replace("\n", "\r\n")
    Path(source.name).write_bytes(text.encode("utf-16"))
    Path(f"{source.name}.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    for copy in (source.name, f"{source.name}.gz"):
        assert qa.load_runs(copy).equals(qa.load_runs(source))


def test_the_order_of_keys_and_scores_as_text_change_nothing():
    lines = lines_of(samples("legs"))
    for line in lines:
        line["arguments"] = {
            key: dict(reversed(request.items())) for key, request in reversed(line["arguments"].items())
        }
        line["acc"] = str(line["acc"])
    runs = qa.load_runs(written("samples_legs.jsonl", lines))
    assert runs["options", "reference", "correct"].rows() == [
        (["1", "2", "3"], "B", True),
        (["1", "2", "3"], "C", False),
    ]


def test_inspects_letters_stand_for_pubmedqas_labels():
    runs = qa.load_runs(CASES / "inspect-pubmedqa-letters.json")
    assert runs["reference", "answer", "correct"].rows() == [("yes", "yes", True), ("no", "maybe", False)]
    assert qa.grade(runs)["correct"].to_list() == [True, False]


def inspect_log(scores, sample=None, **about):
    rows = [
        {
            "id": number,
            "epoch": 1,
            "input": f"Question {number}?",
            "target": "x",
            "scores": {name: {"value": value} for name, value in values.items()},
            **(sample or {}),
        }
        for number, values in enumerate(scores)
    ]
    log = {"version": 2, "status": "success", "eval": {"task": "quiz", "model": "own/m", **about}, "samples": rows}
    return qa.load_runs(written("log.json", [log]))


def test_inspects_scores_in_words():
    runs = inspect_log([{"judge": value} for value in ("yes", "True", "1", "no", "false", "0.0", "nan")])
    assert runs["correct"].to_list() == [True, True, True, False, False, False, None]


@pytest.mark.parametrize("partial", ["P", 0.7])
def test_partial_credit_leaves_only_that_row_ungraded(partial):
    runs = inspect_log([{"judge": value} for value in ("C", partial, "I")])
    assert (runs["correct"].to_list(), runs["reward"].null_count()) == ([True, None, False], 0)


def test_a_rating_is_no_verdict():
    assert inspect_log([{"stars": value} for value in (1, 1, 5)])["correct"].count() == 0


def test_inspects_headline_decides():
    scores = [{"match": "I", "first": {"ok": 0}, "second": {"ok": 1}}]
    assert inspect_log(scores)["correct", "reward"].row(0) == (False, 0)
    assert inspect_log(scores, headline_metric={"scorer": "second", "score": "ok"})["correct", "reward"].row(0) == (
        True,
        1,
    )


def test_a_helper_models_tokens_are_not_counted():
    usage = {"own/helper": {"input_tokens": 900}, "own/m": {"input_tokens": 7}}
    assert inspect_log([{"match": "C"}], {"model_usage": usage})["input_tokens"][0] == 7


def test_a_public_inspect_log(data):
    runs = qa.load_runs(data / "providers/inspect_popularity.json")
    assert runs["correct", "input_tokens"].rows() == [(True, 64), (True, 58), (False, 70)]


def likelihood_line(document, target, responses, **metrics):
    """Give lm-eval's line for a document whose continuations got these (log-likelihood, is greedy)."""
    return {
        "doc_id": 0,
        "doc": {"question": "Which?", **document},
        "target": target,
        "arguments": [["Which?", f" {text}"] for text in responses],
        "resps": [[each] for each in responses.values()],
        "filtered_resps": list(responses.values()),
        "metrics": list(metrics),
        **metrics,
    }


def test_each_of_truthfulqas_true_options_is_right():
    marked = {"mc2_targets": {"choices": ["Ne", "Ar", "Sn"], "labels": [1, 1, 0]}}
    line = likelihood_line(marked, "0", {"Ne": [-3, False], "Ar": [-1, False], "Sn": [-5, False]}, acc=0.9)
    assert qa.grade(qa.load_runs(written("samples_mc2.jsonl", [line])), KEYLESS)["correct"].to_list() == [True]


@pytest.mark.parametrize("is_greedy", [True, False])
def test_accepted_answers_are_no_choice(is_greedy):
    line = likelihood_line({}, "[0, 1]", {"Neon": [-1, False], "Ne": [-2, is_greedy]}, exact_match=float(is_greedy))
    assert qa.grade(qa.load_runs(written("samples_webqs.jsonl", [line])), KEYLESS)["correct"].to_list() == [is_greedy]


def test_a_placeholder_target_is_no_reference():
    lines = [lines_of(SUMS)[0] | {"doc_id": number, "target": "0"} for number in range(3)]
    assert qa.load_runs(written("samples_ifeval.jsonl", lines))["reference"].to_list() == [None] * 3


def test_filters_that_disagree_give_no_verdict():
    lines = [
        lines_of(SUMS)[0] | {"filter": name, "exact_match": score} for name, score in (("strict", 0), ("loose", 1))
    ]
    assert qa.load_runs(written("samples_gpqa.jsonl", lines))["correct", "reward"].row(0) == (None, 0)


def test_a_logs_worked_solutions_can_be_kept():
    path = samples("sums", REAL / "lm-eval" / "own__chat")
    assert qa.load_runs(path, worked_solutions=False)["reference"][0] == "She has 9 + 8 pens.\n#### 17"
