"""Tasks that are conversations, or have no reference."""

import json
from pathlib import Path

import polars as pl
import pytest
from helpers import qakit_command

import qakit as qa
from qakit.adapters.trl import prompt_dataset, reward_function
from qakit.views.rendering.rows import row_html


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


def plain(messages):
    return [{"role": each["role"], "content": each["content"]} for each in messages]


class Recorder:
    def __init__(self, reply="Rest and drink water."):
        self.seen = []

        def model(messages):
            self.seen.append(plain(messages))
            return reply

        self.model = model


FEVER = chat("I have a fever.", "Since when?", "Monday. What now?", system="Be kind.")
COUGH = chat("I have a cough.", "Since when?", "Monday. What now?")
HEALTH = [
    {
        "prompt_id": f"p{number}",
        "prompt": prompt,
        "rubrics": [
            {"criterion": "SECRET: advises rest", "points": 5, "tags": ["axis:accuracy"]},
            {"criterion": "SECRET: names a dose", "points": -2.5, "tags": []},
        ],
        "example_tags": ["theme:triage"],
        "ideal_completions_data": {"ideal_completion": "SECRET reply"},
    }
    for number, prompt in enumerate([FEVER, COUGH, chat("Is tea bad?")])
]


def saved(rows, path):
    if path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    elif path.suffix == ".parquet":
        pl.DataFrame(rows, strict=False).write_parquet(path)
    else:
        cells = [
            {name: cell if isinstance(cell, str) else json.dumps(cell) for name, cell in row.items()} for row in rows
        ]
        pl.DataFrame(cells).write_csv(path)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
def test_healthbenchs_layout_loads_as_it_comes(tmp_path, ending):
    tasks = qa.load_tasks(saved(HEALTH, tmp_path / f"health.{ending}"))
    assert tasks["source_id"].to_list() == ["p0", "p1", "p2"]
    assert tasks["task_id"].equals(qa.load_tasks(HEALTH)["task_id"])
    assert tasks["question"].to_list() == ["Monday. What now?", "Monday. What now?", "Is tea bad?"]
    assert tasks["criteria"].to_list() == [row["rubrics"] for row in HEALTH]
    asked = Recorder()
    runs = qa.run_agent(tasks, asked.model, concurrency=1)
    assert sorted(asked.seen, key=str) == sorted((row["prompt"] for row in HEALTH), key=str)
    assert [plain(each)[:-1] for each in runs["messages"].to_list()] == [row["prompt"] for row in HEALTH]
    assert runs["turns"].to_list() == [1, 1, 1]

    answered = qa.load_runs(saved([row | {"response": "Rest."} for row in HEALTH], tmp_path / f"runs.{ending}"))
    assert answered["criteria"].equals(tasks["criteria"])
    assert plain(answered["messages"][0]) == [*FEVER, {"role": "assistant", "content": "Rest."}]
    joined = qa.load_runs([{"prompt_id": f"p{at}", "response": "Rest."} for at in range(3)], tasks=tasks)
    assert joined["messages"].equals(answered["messages"])


@pytest.mark.filterwarnings("error")
def test_a_task_without_a_reference_is_no_failure(tmp_path):
    judge = Recorder('{"reasoning": "", "verdict": "correct"}')
    tasks = [qa.load_tasks(HEALTH), qa.load_tasks([{"question": "2 + 2?", "answer": "4"}])]
    runs = qa.run_agent(pl.concat(tasks, how="diagonal"), Recorder().model)
    graded = qa.grade(runs, qa.Judge(judge.model))
    assert len(judge.seen) == 1
    assert graded["verdict"].to_list() == [None, None, None, "correct"] and not graded["grade_error"].count()
    assert qa.summarize(graded).select("undecided", "accuracy").row(0) == (0, 1.0)
    assert qa.summarize(graded.head(3)).select("undecided", "accuracy", "low").row(0) == (0, None, None)
    assert qa.failure_modes(graded)["failure_mode"].to_list() == ["ungraded"] * 3 + ["correct"]


def test_a_misnamed_reference_is_still_an_error():
    rows = [{"prompt": COUGH, "Lösung": "rest"}]
    with pytest.raises(qa.QakitError, match=r"no answer column.*Lösung"):
        qa.load_tasks(rows)
    with pytest.raises(qa.QakitError, match="no reference column"):
        qa.load_runs([rows[0] | {"response": "Rest."}])
    assert qa.load_tasks(rows, columns={"reference": None})["reference"].to_list() == [None]
    assert qa.load_tasks([{"id": 1, "question": "Write a poem."}])["env"].to_list() == ["open_ended"]


def test_conversations_differ_by_their_turns_and_a_system_message_changes_no_id():
    tasks = qa.load_tasks([{"prompt": prompt, "answer": "rest"} for prompt in (FEVER, COUGH)])
    assert tasks["cluster"].n_unique() == 2
    told = qa.load_tasks([{"prompt": chat("2 + 2?", system="Be brief."), "answer": "4"}])
    assert told["task_id"].equals(qa.load_tasks([{"question": "2 + 2?", "answer": "4"}])["task_id"])
    asked = Recorder()
    runs = qa.run_agent(told, asked.model, system="Box it.")
    assert asked.seen == [chat("2 + 2?", system="Be brief.\n\nBox it.")] == [plain(runs["messages"][0])[:-1]]


def test_speakers_may_have_other_names():
    turns = [
        {"speaker": {"user": "user", "assistant": "agent"}[each["role"]], "text": each["content"]} for each in COUGH
    ]
    tasks = qa.load_tasks([{"input": turns, "target": [{"speaker": "agent", "text": "Rest."}]}])
    assert tasks["reference"].item() == "Rest." and plain(tasks["earlier_turns"][0]) == COUGH[:2]


def test_an_environments_prompt_may_be_messages():
    env = qa.Environment("doubt", system="", prompt=lambda row: chat(row["question"], "5", "Are you sure?"))
    tasks = qa.load_tasks([{"question": "2 + 2?", "answer": "4"}, {"question": "1 + 3?", "answer": "4"}], env=env)
    assert tasks["question"].to_list() == ["Are you sure?"] * 2 and tasks["task_id"].n_unique() == 2
    assert qa.load_tasks(tasks, env=env).select(tasks.columns).equals(tasks)
    asked = Recorder()
    qa.run_agent(tasks.head(1), asked.model)
    assert asked.seen == [chat("2 + 2?", "5", "Are you sure?")]


@pytest.mark.parametrize("column", ["criteria", "rubrics", "ideal_completions_data"])
def test_a_prompt_may_not_show_the_criteria(column):
    env = qa.Environment("leaky", prompt=lambda row: chat(f"{row['question']} {row[column]}"))
    with pytest.raises(qa.QakitError, match=f"reads `{column}`"):
        qa.load_tasks(HEALTH, env=env)


def test_the_prompt_column_may_be_replaced_by_messages():
    tasks = qa.load_tasks([{"question": "One"}, {"question": "Two"}]).with_columns(prompt=pl.Series([FEVER, COUGH]))
    runs = qa.run_agent(tasks, Recorder().model)
    assert [plain(each)[:-1] for each in runs["messages"].to_list()] == [FEVER, COUGH]
    assert runs["question"].to_list() == ["Monday. What now?"] * 2
    assert qa.load_tasks(tasks)["earlier_turns"].equals(runs["earlier_turns"])
    assert plain(prompt_dataset(tasks)[0]["prompt"]) == FEVER


@pytest.mark.parametrize(
    ("prompt", "says"),
    [
        ([{"role": "system", "content": "Be kind."}], "must end with the user's message"),
        ([*chat("Hi"), {"role": "robot", "content": "Hi"}, *chat("Hi")], "message 2 needs a `role`"),
        ([{"role": "user", "body": "Hi"}], "message 1 has no `content`"),
        (chat([{"type": "text", "text": "What is it?"}, {"type": "image_url"}]), "not all text"),
    ],
)
def test_a_conversation_that_cannot_be_asked_is_refused(prompt, says):
    with pytest.raises(qa.QakitError, match=says):
        qa.load_tasks([{"prompt": prompt}])


def test_a_chat_that_a_spreadsheet_cut_off_is_refused():
    with pytest.raises(qa.QakitError, match="item 2: the chat in prompt is cut off"):
        qa.load_tasks([{"prompt": json.dumps(FEVER)}, {"prompt": json.dumps(COUGH)[:60]}])


def test_the_report_shows_no_failure_for_want_of_a_reference(tmp_path):
    qa.grade(qa.run_agent(qa.load_tasks(HEALTH), Recorder().model), out=tmp_path / "run.parquet")
    assert qakit_command(["report", str(tmp_path / "run.parquet")]) == 0
    page = Path("report.html").read_text("utf-8")
    assert "which need no verdict: 3 of 3" in page and "Sample failures" not in page and "Failure modes" not in page


def test_conversations_are_saved_and_resumed(tmp_path):
    tasks, asked = qa.load_tasks(HEALTH), Recorder()
    runs = qa.run_agent(tasks, asked.model, out=tmp_path / "run", cache=False)
    assert qa.load_runs(tmp_path / "run")["earlier_turns"].equals(runs["earlier_turns"])
    assert qa.load_tasks(tmp_path / "run")["earlier_turns"].equals(tasks["earlier_turns"])
    with pytest.raises(qa.QakitError, match="earlier_turns"):
        other = tasks.with_columns(pl.col("earlier_turns").reverse())
        qa.run_agent(other, asked.model, out=tmp_path / "run", cache=False)
    tasks.write_ndjson(tmp_path / "tasks.jsonl")
    assert qa.load_tasks(tmp_path / "tasks.jsonl")["earlier_turns"].equals(tasks["earlier_turns"])


def test_earlier_replies_are_not_the_models():
    replies = [{"prompt_id": "p0", "response": text} for text in ("Rest.", "Rest and drink.")]
    graded = qa.grade(qa.load_runs(replies, tasks=qa.load_tasks(HEALTH[:1])), qa.Rules())
    (pair,) = qa.export(graded.with_columns(reward=pl.Series([0.2, 0.7])), "preferences")
    assert (pair["prompt"], pair["chosen"]) == (FEVER, [{"role": "assistant", "content": "Rest and drink."}])
    page = str(row_html(graded.row(0, named=True)))
    assert (
        page.index("I have a fever.") < page.index("Earlier reply") < page.index("Since when?") < page.rindex("Rest.")
    )


def test_trl_gets_the_whole_conversation():
    tasks = qa.load_tasks([{"prompt": FEVER, "answer": "rest"}], env=qa.Environment("care", system=""))
    assert prompt_dataset(tasks)[0]["prompt"] == FEVER
    assert prompt_dataset(tasks, chat=False)[0]["prompt"].endswith("[user]\nMonday. What now?\n\n[assistant]\n")
    reward = reward_function("care", judge=lambda row: row["earlier_turns"][0]["content"] == "I have a cough.")
    assert reward(["Rest.", "Rest."], prompts=[COUGH, FEVER], reference=["rest", "rest"]) == [1.0, 0.0]


@pytest.mark.parametrize("ids", [{}, {"id": 7}])
def test_a_run_that_has_only_its_chat_takes_its_question_from_there(ids):
    added = {"id": "1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    used = [{"role": "assistant", "tool_calls": [added]}, {"role": "tool", "tool_call_id": "1", "content": "4"}]
    chats = [chat(f"x = {x}", "OK.", "x + 2?", "4") for x in (1, 2)]
    chats.append([*chats[1][:-1], *used, {"role": "assistant", "content": "4"}])
    runs = qa.load_runs([{**ids, "reference": "4", "messages": each} for each in chats])
    assert runs.select("question", "response").unique().rows() == [("x + 2?", "4")]
    assert [plain(turns) for turns in runs["earlier_turns"]] == [each[:2] for each in chats]
    assert runs["messages"].list.len().to_list() == [4, 4, 6]
    assert runs["task_id"][0] != runs["task_id"][1] == runs["task_id"][2]
