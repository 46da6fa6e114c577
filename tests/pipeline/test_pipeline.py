import json
import subprocess
import sys

import polars as pl
import pytest
from helpers import answers, starters, sums
from polars.testing import assert_frame_equal
from servers import call

import qakit as qa


def test_import_is_light_and_silent(tmp_path):
    heavy = [
        "openai",
        "tavily",
        "datasets",
        "matplotlib",
        "ipywidgets",
        "scipy",
        "numpy",
        "diskcache",
        "tqdm",
        "pint",
        "lxml",
        "aiohttp",
    ]
    code = f"import sys, qakit; qakit.grade; print([m for m in {heavy} if m in sys.modules])"
    (empty := tmp_path / "empty").mkdir()
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=empty)
    assert (done.stdout, done.stderr, list(empty.iterdir())) == ("[]\n", "", [])


def test_mixed_environments_go_through_together_and_survive_parquet(server):
    tasks = starters().with_columns(r_mine=pl.lit("kept"))
    scored = qa.reward_breakdown(qa.grade(qa.run_agent(tasks, "m", samples=2)))
    assert scored["task_id"].to_list() == [task for task in tasks["task_id"] for _ in range(2)]
    assert scored["reward"].null_count() == 0
    assert dict(scored["env", "rubric"].iter_rows())["pubmedqa"] == "shaped"
    assert scored.filter(env="general_reasoner")["r_format"].is_null().all()
    scored.write_parquet("runs.parquet")
    assert_frame_equal(qa.load_runs("runs.parquet"), scored)
    regraded = qa.grade(scored)
    assert not {"reward", "r_format", "rubric"} & set(regraded.columns)
    assert set(regraded["r_mine"]) == {"kept"}
    assert_frame_equal(
        qa.run_agent(scored, "m", samples=2), regraded.select(regraded.columns[: regraded.columns.index("grader")])
    )


def test_no_rows(server):
    empty = qa.reward_breakdown(qa.grade(qa.run_agent(sums(2).clear(), "m")))
    assert empty.height == 0
    assert empty.schema["reward"] == pl.Float64


def test_the_agent_sees_only_the_prompt():
    tasks, seen = qa.load_tasks("pubmedqa", split="starter", n=1), []
    qa.run_agent(tasks, lambda messages: seen.append(messages) or "", system="Be brief.")
    assert seen == [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": tasks["prompt"][0]}]]


def test_a_smaller_sample_is_part_of_a_larger_one():
    def drawn(n, seed=0):
        return set(qa.load_tasks("general_reasoner", split="starter", n=n, seed=seed)["task_id"])

    assert drawn(5) < drawn(12)
    assert drawn(5) != drawn(5, seed=1)


def test_task_ids_depend_on_content_alone():
    a, b = {"id": 1, "question": "A?", "answer": "x"}, {"id": 1, "question": "B?", "answer": "x"}
    assert qa.load_tasks([a])["task_id"][0] != qa.load_tasks([b])["task_id"][0]
    renamed = {"Frage": "A?", "gold": "x", "ID": "1", "model": "theirs", "split": "mine"}
    tasks = qa.load_tasks([renamed], columns={"question": "Frage"}, split="mine")
    # Saved labels are tied to ids, so this value may never change.
    assert tasks["task_id"][0] == qa.load_tasks([a])["task_id"][0] == "general_reasoner:1:89599e74e935"
    assert tasks["source_model"][0] == "theirs"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: qa.load_tasks("pubmed"), "Choose from: pubmedqa"),
        (lambda: qa.load_tasks("pubmedqa", split="val"), "Choose from: test, dev"),
        (lambda: qa.load_tasks("pubmedqa", split="starter", size=3), "no option 'size'"),
        (lambda: qa.load_tasks("pubmedqa", n=-1), "whole number"),
        (lambda: qa.load_tasks([{"Frage": "a", "Lösung": "b"}]), '{"question": "Frage", "reference": "Lösung"}'),
        (lambda: qa.load_tasks([{"id": 1, "question": q, "answer": "b"} for q in "ab"]), "item 2 repeats the id '1'"),
        (lambda: qa.load_tasks([{"question": q, "answer": "b"} for q in "a "]), "item 2 has no question"),
        (lambda: qa.grade(sums(1)), "Call run_agent first"),
        (lambda: qa.reward_breakdown(answers("a")), "Call grade first"),
        (lambda: qa.grade(answers("a"), qa.Rules), "not a grader"),
        (lambda: qa.grade(answers("a")), r"OPENAI_API_KEY.*Rules\(\), Overlap\(\)"),
        (lambda: qa.run_agent(sums(1), "gpt-6-luna"), "needs a key"),
        (lambda: qa.run_agent(sums(1), str, cache="yes"), "refresh"),
        (lambda: qa.run_agent(sums(1), str, samples=0), "samples must be"),
        (lambda: qa.Model("m", base_url="localhost:8000"), "http or https"),
        (lambda: qa.load_runs([{"id": "9", "answer": "a"}], tasks=sums(2)), "item 1: the id '9' matches no task"),
        (lambda: qa.load_runs([{"question": "q", "answer": "a", "prediction": "b"}]), "columns="),
        (lambda: qa.load_runs([{"question": "q", "answer": "a", "response": "b"}]), "columns="),
        (lambda: qa.load_runs(sums(30).select("task_id", answer="reference"), tasks=sums(30)), "in every row"),
    ],
)
def test_bad_input_names_the_fix(action, message):
    with pytest.raises(qa.QakitError, match=message):
        action()


def test_nested_questions_and_answers():
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who?"}]
    tasks = qa.load_tasks([{"prompt": chat, "answers": {"text": ["Ann", "Anne"], "start": [1, 5]}}])
    assert tasks.select("prompt", "reference", "aliases").row(0) == ("Who?", "Ann", ["Anne"])
    with pytest.raises(qa.QakitError, match="item 1: prompt is nested"):
        qa.load_tasks([{"prompt": ["Who?", "Why?"], "answer": "Ann"}])
    with pytest.raises(qa.QakitError, match="index_from_0"):
        qa.load_tasks([{"question": "Pick one.", "choices": ["u", "v"], "answer": 1}])


def test_loaded_rows_become_samples_and_keep_their_columns():
    rows = [
        {"id": i, "question": "Q", "references": ["007", "Bond"], "candidate": a, "label": True}
        for i, a in enumerate(["007", ""])
    ]
    assert qa.load_runs(rows)["source_id", "sample"].rows() == [("0", 0), ("1", 0)]  # two tasks, as in load_tasks
    runs = qa.load_runs(rows, name="mine", columns={"source_id": None})
    assert runs["task_id"].n_unique() == 1
    assert runs.select("run", "sample", "answer", "stop", "reference", "aliases", "label", "id").rows() == [
        ("mine", 0, "007", "answered", "007", ["Bond"], True, 0),
        ("mine", 1, None, "no_answer", "007", ["Bond"], True, 1),
    ]


@pytest.mark.parametrize(
    ("failed", "fine"),
    [
        ({"error": {"code": 500}}, {"error": None}),
        ({"error": True}, {"error": False}),
        ({"stop": "error"}, {"stop": "stop"}),
        ({"error": "timeout", "response": "I thi"}, {"error": ""}),
    ],
)
def test_loaded_failures_are_not_wrong_answers(failed, fine):
    task = {"question": "Q", "reference": "yes"}
    runs = qa.load_runs([task | {"response": None} | failed, task | {"response": "Yes"} | fine], env="pubmedqa")
    assert qa.grade(runs)["correct"].to_list() == [None, True]


def test_a_reference_called_answer_is_not_taken_for_the_models():
    tasks = qa.load_tasks("pubmedqa", split="starter", n=8)
    theirs = tasks.select("task_id", answer=pl.col("reference").str.to_titlecase(), response=pl.lit("\\boxed{no}"))
    with pytest.raises(qa.QakitError, match="columns="):
        qa.load_runs(theirs, tasks=tasks)


def test_own_columns_survive_and_old_labels_do_not():
    runs = qa.run_agent(sums(1).with_columns(rationale=pl.lit("mine")), str)
    assert runs["source_rationale"][0] == "mine"
    assert "label" not in qa.run_agent(runs.with_columns(label=True), repr).columns


@pytest.mark.filterwarnings("ignore:.*has no result")
def test_what_a_function_may_return_or_raise(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "topsecret1")
    said = {"Q0": {"choices": [{"message": {"content": "7"}}]}, "Q1": {"answer": "7"}}
    runs = qa.run_agent(sums(4), lambda messages: said.get(messages[-1]["content"], 0) or int("topsecret1"))
    assert runs.select("answer", "stop").rows() == [("7", "answered"), *[(None, "error")] * 3]
    assert "topsecret" not in runs.write_json()


def test_an_answer_without_its_text_has_no_shaped_reward():
    tasks = qa.load_tasks("pubmedqa", split="starter", n=1)
    graded = qa.grade(qa.load_runs(tasks.select("task_id", answer=pl.col("reference").str.to_uppercase()), tasks=tasks))
    assert qa.reward_breakdown(graded).select("r_accuracy", "r_format", "reward").row(0) == (1, None, None)
    assert qa.reward_breakdown(graded, "accuracy")["reward"][0] == 1


def test_own_components_and_weights():
    with pytest.warns(UserWarning, match="no result for 1 of 152"):
        graded = qa.grade(answers(*["a"] * 150, "b", "?"), lambda row: {"a": False, "b": True}.get(row["answer"]))
    components = {
        "late": lambda row: 0.75 if row["answer"] == "b" else 0,
        "short": pl.col("answer").str.len_chars() < 2,
    }
    scored = qa.reward_breakdown(graded, components=components, weights={"accuracy": 0, "late": 1})
    assert scored["reward"].to_list()[-3:] == [0, 0.75, None]
    assert scored["r_short"].to_list()[-2:] == [1, None]
    assert qa.summarize(scored)["ungraded"][0] == 1
    for wrong in ({"weights": {"typo": 1}}, {"rubric": "shaped"}, {"components": {"x": pl.col("typo")}}):
        with pytest.raises(qa.QakitError, match=r"typo|shaped"):
            qa.reward_breakdown(graded, **wrong)


def multiply(a: int, b: int = 2) -> int:
    """Multiply two numbers."""
    if a < 0:
        raise ValueError("too small")
    return a * b


def test_own_tools_and_their_errors_reach_the_model(server):
    script = [call("multiply", a=-1), call("multiply", a="x"), call("multiply", a="21")]
    server.reply = lambda seen: (
        script[len(seen.results)] if len(seen.results) < 3 else call("answer", answer=seen.results[-1])
    )
    row = qa.run_agent(sums(1), "m", tools=[multiply]).row(0, named=True)
    assert (row["answer"], row["turns"], row["tool_calls"], row["input_tokens"]) == ("42", 4, 4, 400)
    assert [result.startswith("Error:") for result in server.seen[-1].results] == [True, True, False]
    assert server.seen[0].body["tools"][0]["function"]["parameters"]["required"] == ["a"]


def test_a_function_that_raises_fails_its_own_row_only():
    async def model(messages):
        return str(1 / int(messages[-1]["content"][1:]))

    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        graded = qa.grade(qa.run_agent(sums(3), model), qa.Overlap())
    assert graded.select("stop", "correct").rows() == [("error", None), ("answered", False), ("answered", False)]
    assert qa.cache_info().is_empty()


def test_exports(server):
    server.reply = lambda seen: call("answer", answer=str(42 + seen.number % 2))
    scored = qa.reward_breakdown(qa.grade(qa.run_agent(sums(3), "m", samples=2, concurrency=1), qa.Rules()))
    sft = qa.export(scored, "sft", path="sft.jsonl")
    assert [json.loads(r["messages"][-1]["tool_calls"][0]["function"]["arguments"])["answer"] for r in sft] == [
        "42",
        "43",
        "42",
    ]
    assert json.loads(sft[0]["tools"])[0]["function"]["name"] == "answer"
    assert pl.read_ndjson("sft.jsonl").height == 3
    pair = qa.export(scored, "preferences")[1]
    assert [message["role"] for message in pair["prompt"]] == ["system", "user"]
    assert "43" in str(pair["chosen"][0]["tool_calls"][0]["function"])
    assert "42" in str(pair["rejected"][0]["tool_calls"][0]["function"])


def test_official_predictions():
    tasks = qa.load_tasks("pubmedqa", split="starter", n=2)
    assert qa.export(qa.run_agent(tasks, lambda m: "No."), "pubmedqa") == dict.fromkeys(tasks["source_id"], "no")
    with pytest.raises(qa.QakitError, match="one answer per PMID"):
        qa.export(qa.run_agent(tasks, lambda m: "No.", samples=2), "pubmedqa")


@pytest.mark.parametrize("stop", ["error", "skipped"])
def test_the_official_pubmedqa_file_is_refused_while_rows_have_no_result(stop):
    runs = qa.run_agent(qa.load_tasks("pubmedqa", split="starter", n=3), lambda messages: "Hm.")
    assert list(qa.export(runs, "pubmedqa").values()) == ["none"] * 3
    with pytest.raises(qa.QakitError, match="1 of 3 rows have no result"):
        qa.export(runs.with_columns(stop=pl.Series(["no_answer", stop, "no_answer"])), "pubmedqa")
