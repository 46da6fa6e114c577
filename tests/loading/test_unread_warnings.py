"""Results that must be right for a user who reads no warning. Every input is model-written."""

import json
from pathlib import Path

import polars as pl
import pytest

import qakit as qa


def written(name, records):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def verdicts(runs):
    return qa.grade(runs, [qa.Rules(), qa.Overlap()])["correct"].to_list()


def test_only_a_sheet_counts_its_lettered_columns_from_one():
    rows = [{"question": "Which is a bird?", "A": "Eel", "B": "Wren", "C": "Newt", "answer": 2}]
    for case in (str.upper, str.lower):
        pl.DataFrame(rows).rename(case).write_csv("typed.csv")
        assert qa.load_tasks("typed.csv")["reference"][0] == "B"
    for source in (rows, written("made.jsonl", rows)):
        with pytest.raises(qa.QakitError, match=r"index_from_0.*index_from_1"):
            qa.load_tasks(source)


def test_the_training_split_leaves_out_what_is_held_out():
    said = [("train", "Is ice  cold?", "yes"), ("train", "Is fire cold?", "no"), ("dev", "is ice cold?", "yes")]
    rows = [dict(zip(("set", "question", "answer"), each, strict=True)) for each in said]
    assert qa.load_tasks(rows, split="train")["question"].to_list() == ["Is fire cold?"]
    assert qa.load_tasks(rows, split="dev").height == 1
    assert qa.load_tasks(rows).height == 3
    with pytest.raises(qa.QakitError, match="Every task of 'train'"):
        qa.load_tasks(rows[::2], split="train")


@pytest.mark.parametrize("with_tasks", [False, True])
def test_what_a_stopped_vf_eval_lacks_is_undecided(with_tasks):
    about = {"env_id": "quiz", "model": "m", "num_examples": 3, "rollouts_per_example": 2, "version_info": {}}
    written("out/metadata.json", [about])
    done = {"example_id": 1, "prompt": "1+1?", "completion": "2", "answer": "2", "reward": 1, "metrics": {"correct": 1}}
    written("out/results.jsonl", [done])
    tasks = qa.load_tasks([{"question": f"{n}+1?", "answer": n + 1} for n in range(3)]) if with_tasks else None
    runs = qa.load_runs("out", tasks=tasks)
    assert runs["task_id"].n_unique() == 3
    for frame in (runs, qa.grade(runs, qa.Rules())):
        assert qa.summarize(frame).select("undecided", "accuracy").row(0) == (5, None)


def test_no_other_environment_grades_a_run_whose_own_is_not_defined():
    task = {"task_id": "mail:1", "question": "Win cash!", "reference": "spam", "env": "never_defined"}
    record = json.dumps({"task": task, "verdict": "correct", "weights": {}})
    step = {"prompt": "Win cash!", "completion": "spam", "paid": 1.0, "paid/qakit": record}
    pl.DataFrame([step]).write_parquet("completions_00001.parquet")
    runs = qa.load_runs("completions_00001.parquet")
    assert runs.select("env", "correct", "paid_reward").row(0) == ("never_defined", True, 1)
    for stage in (qa.grade, qa.reward_breakdown):
        with pytest.raises(qa.QakitError, match=r"qa.Environment\('never_defined'"):
            stage(runs)
    assert qa.load_runs("completions_00001.parquet", env="general_reasoner")["env"][0] == "general_reasoner"


@pytest.mark.parametrize(("name", "text"), [("more.jsonl", '{"title": "Owls", "exclu'), ("more.xml", "<article><p")])
def test_a_library_refuses_a_damaged_document(name, text):
    written("docs/settings.json", [["dark", "wide"]])
    Path("docs/tea.md").write_text("Tea is steeped.")
    assert qa.Library("docs").search("tea")
    Path("docs", name).write_text(text)
    with pytest.raises(qa.QakitError, match=f"{name} cannot be searched"):
        qa.Library("docs")


def test_a_library_refuses_a_folder_that_it_mostly_cannot_read():
    for name in ("README.md", "owls.pdf", "tea.docx"):
        written(f"docs/{name}", ["Papers"])
    with pytest.raises(qa.QakitError, match=r"cannot read owls\.pdf; tea\.docx"):
        qa.Library("docs")


def test_lists_beside_a_list_of_questions_are_dealt_out():
    race = {"article": "Bo ran.", "questions": ["Who?", "Did what?"], "answers": ["B", "A"]}
    race["options"] = [["Al", "Bo"], ["ran", "sat"]]
    nested = {"rows": "questions", "columns": {"question": "questions"}}
    tasks = qa.load_tasks([race], **nested)
    assert tasks["options", "reference", "aliases"].rows() == [(["Al", "Bo"], "B", []), (["ran", "sat"], "A", [])]
    with pytest.raises(qa.QakitError, match="questions has 2 items, and answers has 1"):
        qa.load_tasks([race | {"answers": ["B"]}], **nested)

    talk = {"questions": [{"said": "Who?"}, {"said": "Did what?"}], "answers": [{"said": "Bo"}, {"said": "ran"}]}
    tasks = qa.load_tasks([talk], rows="questions", columns={"question": "said", "reference": "answers.said"})
    assert tasks["reference", "aliases"].rows() == [("Bo", []), ("ran", [])]


def test_rows_below_a_wrapper_are_found():
    items = [{"question": f"{n}+1?", "gold": n + 1, "output": "2"} for n in (1, 2)]
    runs = qa.load_runs(written("r.json", [{"model": "m", "meta": {"seed": 1}, "results": {"items": items}}]))
    assert verdicts(runs) == [True, False] and runs["run"][0] == "m"


def test_several_spans_are_all_needed():
    rows = [{"question": "Which grew?", "answer": ["Retail", "Cloud"], "answer_type": "multi-span"}]
    assert qa.load_tasks(rows)["reference"][0] == 'All of: "Retail"; "Cloud"'


@pytest.mark.parametrize("ending", ["\nAnswer: 14", " Final answer: 14.", " So the answer is 14."])
def test_a_solution_may_name_its_answer_in_other_words(ending):
    assert qa.load_tasks([{"question": "5+9?", "answer": f"We add 5 and 9.{ending}"}])["reference"][0] == "14"


def test_options_may_be_numbered_in_circles():
    tasks = qa.load_tasks(
        [{"id": n, "question": f"Q{n}?", "options": ["ash", "elm", "oak"], "answer": n} for n in (1, 2, 3)]
    )
    replies = [{"id": n, "response": text} for n, text in enumerate(["정답: ①", "③", "③"], 1)]
    assert verdicts(qa.load_runs(replies, tasks=tasks)) == [True, False, True]


def test_a_typed_column_of_verdicts_is_kept():
    Path("v.csv").write_text("Question,Gold,Response,Is Correct\nOne?,1,1,Y\nTwo?,2,3,N\n")
    assert qa.load_runs("v.csv")["source_correct"].to_list() == [True, False]


def test_a_background_and_a_situation_reach_the_model():
    row = {"background": "Heat melts ice.", "situation": "Bo heats ice.", "question": "So?", "answer": "It melts"}
    assert qa.load_tasks([row])["prompt"][0] == "Heat melts ice.\n\nBo heats ice.\n\nSo?"


def test_lists_beside_a_list_of_replies_are_dealt_out():
    row = {"question": "1+1?", "gold": "2", "responses": ["2", "So 1 and 2"], "correct": [True, False]}
    for name, rows in [("finish_reason", "responses"), ("finish_reasons", None)]:
        runs = qa.load_runs([row | {name: ["stop", "length"]}], rows=rows, columns={"response": "responses"})
        assert runs["stop", "source_correct"].rows() == [("answered", True), ("max_tokens", False)]


def test_answers_above_nested_questions_are_dealt_out():
    story = {"turns": [{"question": "Who?"}, {"question": "Why?"}], "answers": ["Bo", "fun"]}
    assert qa.load_tasks([story], rows="turns")["reference", "aliases"].rows() == [("Bo", []), ("fun", [])]


def test_a_noted_failure_without_a_reply_is_no_wrong_answer():
    said = [(None, "429 Too Many Requests"), ("print(x)", "NameError"), (None, "none")]
    rows = [{"question": "One?", "gold": "1", "response": reply, "error_message": note} for reply, note in said]
    assert qa.load_runs(rows)["stop"].to_list() == ["error", "answered", "no_answer"]


def test_ids_of_another_order_are_refused():
    tasks = qa.load_tasks([{"id": n, "question": f"{n}+1?", "answer": n + 1} for n in (1, 2)])
    with pytest.raises(qa.QakitError, match="item 1 has the id of one task and the question of another"):
        qa.load_runs([{"id": 1, "question": "2+1?", "response": "3"}], tasks=tasks)
    assert qa.load_runs([{"id": 1, "question": "Add: 1+1", "response": "2"}], tasks=tasks).height == 1


def test_tasks_that_a_release_merged_are_set_apart():
    rows = [{"id": n, "question": f"Q{max(n, 1)}?", "gold": "1", "response": str(n)} for n in range(5)]
    merged = qa.load_runs(rows, columns={"source_id": None})  # as both releases read any table
    merged.write_parquet("old.parquet")
    assert qa.load_runs("old.parquet").equals(qa.load_runs(rows))
    sampled = merged.head(2)
    assert qa.load_runs(sampled).equals(sampled)
