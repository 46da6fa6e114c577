"""An environment of the user's own, through every stage."""

import json
import pickle
import re
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from conftest import need
from helpers import blocks, qakit_command
from polars.testing import assert_frame_equal

import qakit as qa

MAIL = pl.DataFrame(
    {
        "text": ["Win a prize now", "Lunch at one?", "Cheap pills", "Minutes attached"],
        "label": ["spam", "HAM", "Spam.", "ham"],
        "urgent": [True, False, False, True],
    }
)
SUMS = pl.DataFrame({"question": ["1 + 1?", "2 + 2?", "3 + 3?"], "answer": ["2", "4", "6"], "difficulty": [1, 2, 3]})


def spam(name="spam", **changes):
    arguments = {
        "prompt": pl.format("Mail: {}", "text"),
        "labels": ["Spam", "Ham"],
        "rubrics": {
            "brief": {"accuracy": (0.75, pl.col("correct")), "short": (0.25, lambda row: len(row["response"]) < 20)},
            "plain": {"accuracy": (1, pl.col("correct"))},
        },
        "failure_modes": {"rushed": pl.col("urgent"), "false_alarm": lambda row: row["answer"] == "Spam"},
    }
    return qa.Environment(name, **arguments | changes)


def always_spam(messages):
    return "<think>\\boxed{ham}?</think> \\boxed{SPAM}" if "Win" in messages[-1]["content"] else "\\boxed{spam}"


def never_called(messages):
    pytest.fail("The model was called.")


def scored_mail(env, **execution):
    runs = qa.run_agent(qa.load_tasks(MAIL, env=env), always_spam, **execution)
    return qa.failure_modes(qa.reward_breakdown(qa.grade(runs, **execution)))


def test_every_stage():
    scored = scored_mail(spam())
    assert scored["env"].unique().to_list() == ["spam"]
    assert scored["question"].to_list() == scored["prompt"].to_list() == [f"Mail: {text}" for text in MAIL["text"]]
    assert scored["reference"].to_list() == ["Spam", "Ham", "Spam", "Ham"]
    assert scored["answer"].to_list() == ["Spam"] * 4
    assert scored["reward"].to_list() == [0.75, 0.25, 1.0, 0.25]
    assert scored["failure_mode"].to_list() == ["correct", "false_alarm", "correct", "rushed"]
    assert qa.reward_breakdown(scored, "plain")["reward"].to_list() == [1, 0, 1, 0]
    assert qa.summarize(scored).select("accuracy", "macro_f1").row(0) == pytest.approx((0.5, 1 / 3))
    audit = dict(qa.audit_reward(scored).select("policy", "reward").rows())
    assert (audit["always right, terse"], audit["always Ham"], audit["always Ham + filler"]) == (1, 0.625, 0.375)


def test_a_name_alone_asks_for_a_box_and_is_judged(server):
    tasks = qa.load_tasks(SUMS, env=qa.Environment("bare"))
    runs = qa.run_agent(tasks, lambda messages: "So \\boxed{4}.")
    config = json.loads(runs["config"][0])
    assert "\\boxed{}" in config["system"]
    assert config["tools"] == []
    assert runs["answer"].to_list() == ["4"] * 3
    scored = qa.reward_breakdown(qa.grade(runs))
    assert scored["grader"].str.starts_with("judge").all()
    assert json.loads(scored["weights"][0]) == {"accuracy": 1}


def test_the_default_system_message_fits_the_reader():
    assert "\\boxed{}: Spam, Ham" in spam().system
    assert "boxed" not in spam(read_answer=str.split).system


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        (["red", "blue"], "A. red\nB. blue"),
        ({"x": "red", "y": "blue"}, "A. red\nB. blue"),
        ("red / blue", "A. red\nB. blue"),
    ],
)
def test_the_default_prompt_shows_the_options(options, shown):
    rows = [{"question": "Sky?", "choices": options, "answer": "B"}]
    assert qa.load_tasks(rows, env=qa.Environment("quiz"))["prompt"][0] == f"Sky?\n\n{shown}"


@pytest.mark.parametrize(
    "prompt",
    [
        pl.format("{} / {} / {}", "problem", "response", "category"),
        lambda row: f"{row['question']} / {row['response']} / {row.get('domain')}",
        lambda row: "{problem} / {response} / {category}".format(**row),
    ],
)
def test_a_prompt_reads_any_column_and_tells_tasks_apart(prompt):
    rows = [{"problem": "Polite?", "response": said, "category": "chat", "answer": "no"} for said in ("Go", "Shoo")]
    tasks = qa.load_tasks(rows, env=qa.Environment("rating", prompt=prompt))
    assert tasks["prompt"].to_list() == ["Polite? / Go / chat", "Polite? / Shoo / chat"]
    assert tasks["cluster"].n_unique() == 2
    assert qa.load_tasks(rows[1:], env="rating")["task_id"][0] == tasks["task_id"][1]


def test_a_prompt_settles_which_columns_are_asked():
    rows = [{"question": "Add", "input": "1 1", "answer": 2}, {"question": None, "input": "2 2", "answer": 4}]
    env = qa.Environment("both", prompt=pl.concat_str("question", "input", separator=" ", ignore_nulls=True))
    assert qa.load_tasks(rows, env=env).select("question", "prompt").rows() == [("Add", "Add 1 1"), ("2 2", "2 2")]


def test_a_failure_mode_may_read_a_tag_that_the_tasks_announce():
    tasks = qa.load_tasks(MAIL, env=spam(failure_modes={"rude": pl.col("tone") == "rude"})).with_columns(tone=None)
    graded = qa.grade(qa.run_agent(tasks, always_spam))
    judge = qa.Judge(lambda messages: '{"reasoning": "Curt.", "verdict": "rude"}')
    tagged = qa.tag(graded, "What is the tone?", ["rude", "kind"], name="tone", judge=judge)
    assert qa.failure_modes(tagged)["failure_mode"].to_list() == ["correct", "rude"] * 2


def test_rewording_a_prompt_keeps_the_task_ids():
    before = qa.load_tasks(MAIL, env=spam())
    after = qa.load_tasks(MAIL, env=spam(prompt=lambda row: f"Is {row['text']!r} spam?"))
    assert after["prompt"][0] != before["prompt"][0]
    assert after["task_id"].to_list() == before["task_id"].to_list()


@pytest.mark.parametrize(
    "prompt",
    [
        pl.format("{} {}", "question", "answer"),
        pl.format("{} {}", "question", "reference"),
        lambda row: f"{row['question']} {row['reference']}",
        lambda row: "{question} {answer}".format(**row),
    ],
)
def test_a_prompt_that_shows_the_answer_is_refused(prompt):
    with pytest.raises(qa.QakitError, match=r"'leaky': prompt .* shown the answer"):
        qa.load_tasks(SUMS, env=qa.Environment("leaky", prompt=prompt))


def test_a_prompt_may_show_a_copy_of_the_answer():
    env = qa.Environment("pick", prompt=pl.format("{} {} or 9?", "question", "shown"))
    assert qa.load_tasks(SUMS.with_columns(shown="answer"), env=env)["prompt"][0] == "1 + 1? 2 or 9?"


def test_published_tasks_move_to_an_own_environment():
    published = qa.load_tasks("pubmedqa", split="starter", n=3)
    moved = qa.load_tasks(published, env=qa.Environment("mine", labels=["Yes", "No", "Maybe"]))
    assert moved["prompt"].to_list() == published["prompt"].to_list()
    assert moved["reference"].to_list() == published["reference"].str.to_titlecase().to_list()
    assert moved["task_id"].str.starts_with("mine:").all()
    reworded = qa.load_tasks(published, env=qa.Environment("mine", prompt=pl.col("context")))
    assert reworded["prompt"].to_list() == published["context"].to_list()


def test_own_reader_tools_grader_and_turns():
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    def model(messages):
        if messages[-1]["role"] == "tool":
            return f"<think>SUM 0</think>SUM {messages[-1]['content']}"
        call = {"id": "1", "function": {"name": "add", "arguments": '{"a": 2, "b": 2}'}}
        return {"role": "assistant", "content": "", "tool_calls": [call]}

    def read(text):
        found = re.search(r"SUM (\d+)", text)
        return int(found[1]) if found else None

    env = qa.Environment("sums", read_answer=read, tools=[add], max_turns=5, grader=qa.Rules())
    graded = qa.grade(qa.run_agent(qa.load_tasks(SUMS, env=env), model))
    assert graded.select("answer", "tool_calls", "grader").unique().rows() == [("4", 1, "rules")]
    assert json.loads(graded["config"][0])["max_turns"] == 5
    assert qa.failure_modes(graded)["failure_mode"].to_list() == ["never_saw", "correct", "never_saw"]


@pytest.mark.parametrize(
    ("site", "options", "is_shown"),
    [
        ("example.org", {}, True),
        ("github.com", {}, False),
        ("huggingface.co", {}, False),
        ("github.com", {"blocked": []}, True),
        ("example.org", {"blocked": ["example.org"]}, False),
    ],
)
def test_search_runs_on_run_agents_back_end_without_sites_that_republish_answers(site, options, is_shown):
    class Notes:
        def search(self, query):
            return [{"title": "Sums", "url": f"https://{site}/sums", "snippet": "It is 4."}]

        def fetch(self, url):
            return "It is 4."

    def model(messages):
        if messages[-1]["role"] == "tool":
            return f"\\boxed{{{messages[-1]['content'][-2]}}}"
        call = {"id": "1", "function": {"name": "web_search", "arguments": '{"query": "sum"}'}}
        return {"role": "assistant", "content": "", "tool_calls": [call]}

    runs = qa.run_agent(
        qa.load_tasks(SUMS, env=qa.Environment("lookup", search=True, **options)), model, search=Notes()
    )
    assert (runs["answer"] == "4").to_list() == [is_shown] * 3
    assert [tool["name"] for tool in json.loads(runs["config"][0])["tools"]] == ["web_search", "fetch_url"]


def test_the_judge_is_told_the_environments_prompt(server):
    tasks = qa.load_tasks(SUMS.head(1), env=qa.Environment("strict", judge_prompt="Accept only digits."))
    qa.grade(qa.run_agent(tasks, lambda messages: "two"))
    assert "Accept only digits." in json.dumps(server.seen[0].body)


def test_in_a_mixed_frame_each_definition_sees_its_own_rows():
    own = qa.load_tasks(MAIL, env=spam(rubrics={"all": {"size": (1, lambda row: len(row["text"]))}}))
    tasks = pl.concat([qa.load_tasks("pubmedqa", split="starter", n=2), own], how="diagonal")
    scored = qa.failure_modes(qa.reward_breakdown(qa.grade(qa.run_agent(tasks, always_spam))))
    assert scored["r_size"].to_list() == [None, None, 15, 13, 11, 16]
    assert scored["r_format"].is_null().to_list() == [False] * 2 + [True] * 4
    assert scored["failure_mode"].to_list() == [
        "not_an_option",
        "not_an_option",
        "correct",
        "false_alarm",
        "correct",
        "rushed",
    ]


def test_general_modes_come_first_and_a_component_reads_those_before_it():
    rubrics = {"main": {"right": (0, pl.col("correct")), "twice": (1, pl.col("r_right") * 2)}}
    tasks = qa.load_tasks(MAIL, env=spam(rubrics=rubrics, failure_modes={"any": pl.lit(True)}))
    runs = qa.run_agent(tasks, lambda messages: "Hmm" if "Lunch" in messages[-1]["content"] else "spam")
    scored = qa.failure_modes(qa.reward_breakdown(qa.grade(runs)))
    assert scored["failure_mode"].to_list() == ["correct", "no_answer", "correct", "any"]
    assert scored["reward"].to_list() == [2, 0, 2, 0]


def test_the_latest_definition_wins():
    first = spam()
    scored = scored_mail(first)
    spam(rubrics={"flat": {"one": (1, pl.lit(1))}})
    assert qa.reward_breakdown(scored)["reward"].to_list() == [1] * 4
    with pytest.raises(qa.QakitError):
        spam(max_turns=0)
    assert qa.reward_breakdown(scored)["rubric"][0] == "flat"
    assert scored_mail(first)["rubric"][0] == "brief"


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("system", 3),
        ("prompt", "Mail: {text}"),
        ("read_answer", r"(\d+)"),
        ("labels", "spam"),
        ("labels", ["spam", "Spam"]),
        ("labels", ["spam", None]),
        ("tools", [lambda text: text]),
        ("tools", "search"),
        ("search", "tavily"),
        ("blocked", "example.org"),
        ("max_turns", 0),
        ("grader", qa.Rules),
        ("judge_prompt", " "),
        ("rubrics", {}),
        ("rubrics", {"accuracy": (1, pl.col("correct"))}),
        ("rubrics", {"main": {"accuracy": pl.col("correct")}}),
        ("rubrics", {"main": {"accuracy": (pl.col("correct"), 1)}}),
        ("rubrics", {"main": {"accuracy": (float("nan"), pl.col("correct"))}}),
        ("failure_modes", ["long"]),
        ("failure_modes", {"long": "yes"}),
        ("failure_modes", {"truncated": pl.lit(True)}),
    ],
)
def test_a_bad_argument_is_named(argument, value):
    with pytest.raises(qa.QakitError, match=f"Environment 'spam': .*{argument}"):
        spam(**{argument: value})


@pytest.mark.parametrize("name", ["pubmedqa", "", "a:b", None])
def test_a_bad_name_is_refused(name):
    with pytest.raises(qa.QakitError, match="name"):
        qa.Environment(name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompt": pl.col("txet")}, "prompt reads the column 'txet'.* mean 'text'"),
        ({"prompt": lambda row: row["Text"]}, "prompt reads the column 'Text'.* mean 'text'"),
        ({"prompt": lambda row: None}, "prompt gives None for the frame, row 1"),
        ({"labels": ["spam", "eggs"]}, "labels are spam, eggs, but the frame, row 2 has the reference 'HAM'"),
        ({"read_answer": lambda text: re.search(r"\d", text)[0]}, "read_answer raised TypeError"),
        ({"rubrics": {"r": {"c": (1, pl.col("corect"))}}}, r"rubrics\['r'\]\['c'\] .* mean 'correct'"),
        ({"rubrics": {"r": {"c": (1, lambda row: len(row["respones"]))}}}, "rubrics.* mean 'response'"),
        ({"rubrics": {"r": {"c": (1, pl.col("turns").str.len_chars())}}}, "rubrics.* failed"),
        ({"failure_modes": {"m": pl.col("urgnet")}}, r"failure_modes\['m'\] .* mean 'urgent'"),
        ({"failure_modes": {"m": lambda row: row["zzz"]}}, "failure_modes.* The columns are: task_id"),
    ],
)
def test_a_bad_definition_is_found_before_any_call(changes, message):
    with pytest.raises(qa.QakitError, match=f"'spam'.*{message}"):
        qa.run_agent(qa.load_tasks(MAIL, env=spam(**changes)), never_called)


def test_what_fails_only_on_the_made_up_answer_is_let_through():
    points = {"Spam": 1, "Ham": 0}
    env = spam(rubrics={"r": {"c": (1, lambda row: points[row["answer"]])}})
    assert scored_mail(env)["reward"].to_list() == [1] * 4


def test_a_function_that_fails_on_a_real_row_is_named():
    with pytest.raises(qa.QakitError, match=r"'spam': failure_modes\['odd'\] failed \(ZeroDivisionError"):
        scored_mail(spam(failure_modes={"odd": lambda row: 1 / row["tool_calls"]}))


def test_an_environment_is_no_source_of_tasks():
    with pytest.raises(qa.QakitError, match=r"load_tasks\(file, env='spam'\)"):
        qa.load_tasks(spam())


def test_answers_made_elsewhere_are_read_by_the_environment():
    env = spam()
    graded = qa.grade(qa.load_runs(MAIL.with_columns(response=pl.lit("ham")), env=env, columns={"reference": "label"}))
    assert graded["correct"].to_list() == [False, True, False, True]
    assert graded["task_id"].to_list() == qa.load_tasks(MAIL, env=env)["task_id"].to_list()


def test_on_dask():
    distributed = need("distributed")

    def shout(text: str) -> str:
        """Shout."""
        return text.upper()

    def model(messages):
        if messages[-1]["role"] == "tool":
            return f"It is {messages[-1]['content']}"
        call = {"id": "1", "function": {"name": "shout", "arguments": '{"text": "spam"}'}}
        return {"role": "assistant", "content": "", "tool_calls": [call]}

    def graded(env, **execution):
        runs = qa.run_agent(qa.load_tasks(MAIL, env=env), model, **execution)
        return qa.grade(runs, **execution).drop("seconds")

    def defined(grader):
        return qa.Environment(
            "far",
            prompt=lambda row: row["text"],
            labels=["Spam", "Ham"],
            read_answer=lambda text: text.split()[-1],
            tools=[shout],
            grader=grader,
        )

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, **local) as cluster, distributed.Client(cluster) as client:
        env = defined(lambda row: row["answer"] == row["reference"])
        spread = graded(env, dask=client)
        assert spread["correct"].to_list() == [True, False, True, False]
        assert_frame_equal(spread, graded(env))
        assert graded(defined(lambda row: True), dask=client)["correct"].all()


FRESH = """
import pickle, warnings
import pytest
import qakit as qa

saved = qa.load_runs("mail.parquet")
assert qa.summarize(saved).select("accuracy", "reward").row(0) == (0.5, 0.5625)
assert qa.failure_modes(saved)["failure_mode"].equals(saved["failure_mode"])
with pytest.warns(UserWarning, match="'spam' is not defined here"):
    modes = qa.failure_modes(saved.drop("failure_mode", "suspect_reference"))["failure_mode"]
assert modes.to_list() == ["correct", "wrong_answer"] * 2
for stage in (qa.grade, qa.reward_breakdown, lambda tasks: qa.run_agent(tasks, str)):
    with pytest.raises(qa.QakitError, match="qa.Environment.'spam'"):
        stage(saved)
pickle.load(open("spam.pickle", "rb"))
assert qa.reward_breakdown(saved)["reward"].to_list() == [1, 0, 1, 0]
"""


def test_a_saved_run_in_a_process_that_never_defined_it():
    scored_mail(spam()).write_parquet("mail.parquet")
    Path("spam.pickle").write_bytes(pickle.dumps(qa.Environment("spam", labels=["Spam", "Ham"])))
    done = subprocess.run([sys.executable, "-c", FRESH], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_manuals_commands(server, monkeypatch):
    page = Path(__file__).parents[2] / "docs/environments.md"
    definition, pipeline = blocks(page, "python")
    Path("shop.py").write_text(definition)
    monkeypatch.setattr(sys, "path", list(sys.path))
    server.reply = lambda seen: "COUNT: 100"
    names = {}
    exec(definition + pipeline, names)
    names["orders"].write_csv("orders.csv")
    for command in "".join(blocks(page, "sh")).splitlines():
        assert not qakit_command(shlex.split(command)[1:])
    assert "never_looked" in Path("report.html").read_text().replace("never looked", "never_looked")
    assert qa.load_runs("warehouse.parquet")["reward"].to_list() == [1.0, 0.1, 0.1]


def test_export_makes_a_missing_folder_and_names_a_bad_path():
    tasks = qa.load_tasks("pubmedqa", split="starter", n=2)
    graded = qa.grade(qa.run_agent(tasks, lambda messages: "\\boxed{yes}"))
    assert qa.export(graded, "pubmedqa", path="new/deep/p.json") == json.loads(Path("new/deep/p.json").read_text())
    qa.export(scored_mail(spam()), "sft", path="other/sft.jsonl")
    assert len(Path("other/sft.jsonl").read_text().splitlines()) == 2
    with pytest.raises(qa.QakitError, match="cannot write"):
        qa.export(graded, "pubmedqa", path="new/deep/p.json/p.json")


def test_load_tasks_takes_an_encoding():
    Path("quiz.csv").write_bytes("question,answer\nΠού;,εδώ\n".encode("iso-8859-7"))
    assert qa.load_tasks("quiz.csv", encoding="iso-8859-7")["reference"][0] == "εδώ"


@pytest.mark.parametrize(("references", "said"), [(["calm", "glad"], "glad"), (["Sad", "glad", "**Calm**"], "CALM")])
def test_any_of_a_tasks_labels_is_right(references, said):
    env = qa.Environment("mood", labels=["calm", "glad", "sad"])
    rows = [{"question": "Rested?", "answer": references}, {"question": "Bereft?", "answer": ["sad"]}]
    runs = qa.run_agent(qa.load_tasks(rows, env=env), lambda messages: f"\\boxed{{{said}}}")
    assert qa.grade(runs)["correct"].to_list() == [True, False]
