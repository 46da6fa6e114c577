"""A user's own environment in the three adapters and on the command line, and the engine that episodes share."""

import asyncio
import contextlib
import importlib
import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from conftest import need
from helpers import qakit_command
from servers import call, error, plausible
from trainers import evaluate, hosting, point_at, starter

import qakit as qa
from qakit.adapters.trl import prompt_dataset, reward_function
from qakit.adapters.verifiers import load_environment

MODULE = '''
import polars as pl

import qakit as qa


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def after_total(text):
    return text.partition("Total:")[2].strip() or None


def same_number(row):
    return float(row["answer"]) == float(row["reference"])


def thought(row):
    return bool(row["thinking"])


env = qa.Environment(
    "till",
    system="Use the tool, and end with `Total: ` and the sum.",
    prompt=pl.format("{} plus {}", "a", "b"),
    read_answer=after_total,
    tools=[add],
    grader=same_number,
    rubrics={
        "paid": {"right": (0.75, pl.col("correct")), "checked": (0.25, pl.col("tool_calls") > 0)},
        "thoughtful": {"thought": (1, thought)},
    },
)
not_an_environment = {}
'''
TASKS = "question,a,b,answer\nCafé?,1,2,3\nTea?,2,2,4\nBuns?,3,2,5\n"
REWARDS = [1.0, 0.75, 0.25]


def cashier(messages):
    """Use the tool on the first task, only think on the second, and ignore the tool's result on the third."""
    a, b = map(int, next(m["content"] for m in messages if m["role"] == "user").split(" plus "))
    results = [m["content"] for m in messages if m["role"] == "tool"]
    if a == 2:
        return {"role": "assistant", "content": "<think>Total: 5? No.</think>Total: 4.0"}
    if not results:
        return call("add", a=a, b=b)
    return {"role": "assistant", "content": f"Total: {results[0] if a == 1 else 99}"}


@pytest.fixture
def project(server, monkeypatch):
    """A folder with the module and its tasks, which nothing has imported yet."""
    Path("my_till.py").write_text(MODULE)
    Path("tasks.csv").write_text(TASKS, "utf-8")
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    server.reply = lambda seen: plausible(seen) if seen.is_judge else cashier(seen.messages)
    yield
    for name in ("my_till", "qakit_till"):
        sys.modules.pop(name, None)


@pytest.fixture
def till(project, monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    return importlib.import_module("my_till").env


@pytest.fixture
def vf(monkeypatch):
    monkeypatch.setenv("POLICY_KEY", "none")
    monkeypatch.setattr(signal, "signal", lambda *handler: None)  # each environment would take over Ctrl-C
    return need("verifiers")


@pytest.fixture
def serve(monkeypatch):
    """Run `qakit serve` with these words, and give the real client's view of it."""
    openreward = need("openreward")

    def serve(name, *words):
        served = []
        monkeypatch.setattr("qakit.adapters.openreward.listen", lambda app, *address: served.append(app))
        assert qakit_command(["serve", *words]) == 0
        point_at(monkeypatch, stack.enter_context(hosting(served[0])))
        return stack.enter_context(openreward.OpenReward(api_key="any")).environments.get(name)

    with contextlib.ExitStack() as stack:
        yield serve


def in_new_process(*words, **options):
    return subprocess.run([sys.executable, *words], capture_output=True, **options)


def test_trl_pays_what_the_notebook_does_also_in_another_process(till):
    tasks = qa.load_tasks("tasks.csv", env=till)
    graded = qa.grade(qa.run_agent(tasks, "m", progress=False), progress=False)
    assert qa.reward_breakdown(graded)["reward"].to_list() == REWARDS
    columns = prompt_dataset(tasks)[:]
    assert [message["content"] for message in columns["prompt"][0]] == [till.system, "1 plus 2"]
    completions = [messages[2:] for messages in graded["messages"].to_list()]
    given = {"prompts": columns.pop("prompt"), "completions": completions, **columns}
    reward = reward_function(till)
    assert reward(**given) == reward_function("till")(**given) == REWARDS
    assert reward_function(till, "thoughtful")(**given) == [0, 1, 0]
    code = "import pickle, sys; reward, given = pickle.load(sys.stdin.buffer); print(reward(**given))"
    done = in_new_process("-c", code, input=pickle.dumps((reward, given)))
    assert json.loads(done.stdout) == REWARDS, done.stderr


def test_an_environment_without_a_system_message_gets_none():
    bare = qa.Environment("bare", system="", labels=["odd", "even"])
    tasks = qa.load_tasks([{"question": "3?", "answer": "odd"}], env=bare)
    assert prompt_dataset(tasks)[0]["prompt"] == [{"role": "user", "content": "3?"}]
    assert prompt_dataset(tasks, chat=False)[0]["prompt"] == "3?\n\n"
    assert reward_function(bare)(["\\boxed{Odd}", "even"], reference=["odd", "odd"]) == [1, 0]


@pytest.mark.parametrize(
    "component",
    [
        pl.col("thinking").str.len_chars().fill_null(0),
        pl.col("messages").list.len(),
        pl.sum_horizontal(pl.col("^r_f.*$"), pl.col("^con.*t$").str.len_chars()),
        pl.col("rationale").str.len_chars() + pl.col("r_format"),
        pl.col("correct").cast(int) - pl.col("correct").mean().over("env"),
        lambda row: len(row["domain"]) + (row["error"] is None),
    ],
)
def test_a_component_sees_every_column_that_it_would_in_a_notebook(component):
    tasks = starter("pubmedqa").head(3)
    replies = ["<think>However.</think>\\boxed{yes}", "Small trial. \\boxed{no}", "Hmm"]
    by_prompt = dict(zip(tasks["prompt"], replies, strict=True))
    runs = qa.run_agent(tasks, lambda messages: by_prompt[messages[-1]["content"]], progress=False)
    options = {"components": {"own": component}, "weights": {"own": 1}}
    expected = qa.reward_breakdown(qa.grade(runs, progress=False), **options)["reward"].to_list()
    assert reward_function("pubmedqa", **options)(replies, **prompt_dataset(tasks)[:]) == expected


def test_verifiers_runs_its_tools_and_its_grader(vf, till, server):
    rows = evaluate(vf, load_environment(till, tasks="tasks.csv"), server)
    assert [row["reward"] for row in rows] == REWARDS
    assert [row["metrics"]["checked"] for row in rows] == [1, 0, 1]
    with pytest.raises(qa.QakitError, match="tasks="):
        load_environment("till")


def test_verifiers_gives_it_search(vf, server):
    Path("notes").mkdir()
    Path("notes/door.md").write_text("# The door\n\nThe door code is 4711.")
    env = qa.Environment("doors", search=True, grader=qa.Rules())
    server.reply = lambda seen: (
        f"\\boxed{{{4711 if '4711' in seen.results[0] else 0}}}" if seen.results else call("web_search", query="door")
    )
    tasks = pl.DataFrame({"question": ["What is the door code?"], "answer": ["4711"]})
    (row,) = evaluate(vf, load_environment(env, tasks=tasks, search="notes"), server)
    assert row["reward"] == 1


def test_the_scaffolded_package_works_from_another_folder(vf, project, server, monkeypatch, tmp_path):
    assert qakit_command(["scaffold", "my_till:env", "package", "--tasks", "tasks.csv"]) == 0
    sys.path.remove(os.getcwd())
    del sys.modules["my_till"]
    monkeypatch.syspath_prepend(Path("package").absolute())
    monkeypatch.chdir(tmp_path)
    assert [row["reward"] for row in evaluate(vf, vf.load_environment("qakit_till"), server)] == REWARDS


def test_serve_offers_its_tools_and_a_file_of_tasks(project, serve):
    env = serve("till", "my_till:env", "--tasks", "tasks.csv")
    assert env.list_splits() == ["train"]
    assert {tool.name for tool in env.list_tools()} == {"add", "submit_answer"}
    first, second, _ = env.list_tasks("train")
    with env.session(first) as session:
        assert session.get_messages(format="openai")[-1]["content"] == "1 plus 2"
        assert session.call_tool("add", {"a": 1, "b": 2}).blocks[0].text == "3"
        assert session.call_terminal_tool("Total: 3").reward == REWARDS[0]
    with env.session(second) as session:
        output = session.call_tool("submit_answer", {"answer": "Total: 4"})
    assert (output.reward, output.metadata["components"]) == (REWARDS[1], {"right": 1, "checked": 0})


def test_a_tool_cannot_replace_a_part_of_the_server(project, capsys):
    need("openreward")
    Path("my_till.py").write_text(MODULE.replace("def add", "def reply").replace("[add]", "[reply]"))
    assert qakit_command(["serve", "my_till:env", "--tasks", "tasks.csv", "--port", "0"]) == 1
    assert "Rename the tool" in capsys.readouterr().err


@pytest.mark.slow
def test_run_and_report(project, server):
    Path("tasks.csv").write_text(TASKS, "cp437")
    flags = ["--env", "my_till:env", "--encoding", "cp437", "--model", "m"]
    assert qakit_command(["run", "tasks.csv", *flags, "--out", "run.parquet"]) == 0
    saved = qa.load_runs("run.parquet")
    assert (saved["reward"].to_list(), saved["question"][0]) == (REWARDS, "Café?")
    assert not any(seen.is_judge for seen in server.seen)
    assert qakit_command(["run", "tasks.csv", *flags, "--judge", "j"]) == 0
    assert any(seen.is_judge for seen in server.seen)

    qa.run_agent(qa.load_tasks(saved), "m", out="ungraded.parquet", progress=False)
    assert qakit_command(["report", "ungraded.parquet", "--env", "my_till:env"]) == 0
    assert "checked" in Path("report.html").read_text()


@pytest.mark.slow
def test_a_saved_run_never_causes_an_import(till):
    runs = qa.run_agent(qa.load_tasks("tasks.csv", env=till), "m", progress=False)
    for name in ("till", "my_till:env"):
        runs.with_columns(env=pl.lit(name)).write_parquet(f"{name[:2]}.parquet")
    qa.grade(runs, out="graded.parquet", progress=False)
    Path("my_till.py").write_text("open('imported', 'w')")
    Path("till.py").write_text("open('imported', 'w')")
    code = "from qakit.cli import main; print([main(['report', f'{run}.parquet']) for run in ('ti', 'my', 'graded')])"
    done = in_new_process("-c", code, text=True)
    assert done.stdout.splitlines()[-1] == "[1, 1, 0]", done.stderr
    assert done.stderr.count("Add --env module:attribute") == 2
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("scaffold my_tlil:env package", "no module 'my_tlil'"),
        ("scaffold my_till:evn package", "has no `evn`. Choose from: my_till:env"),
        ("scaffold my_till:not_an_environment package", "is a dict"),
        ("scaffold broken:env package", "Importing broken failed: ModuleNotFoundError"),
        ("scaffold my_till:env package --name my_till", "would hide"),
        ("serve my_till:env", "--tasks FILE"),
        ("serve pubmedqa --encoding cp1252", "--tasks FILE"),
        ("run my_till:env --model m", "qakit run tasks.csv --env my_till:env"),
    ],
)
def test_a_wrong_command_says_what_to_do(project, capsys, words, said):
    Path("broken.py").write_text("import not_installed")
    assert qakit_command(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line


@pytest.mark.parametrize(
    ("typed", "said"), [("envs/my_till.py:env", "Write my_till:env"), ("till", "module:attribute")]
)
def test_a_wrong_spelling_is_a_usage_error(capsys, typed, said):
    assert qakit_command(["serve", typed]) == 2
    assert said in capsys.readouterr().err


# One engine for an environment's life.


@pytest.fixture
def judging(server):
    """Make the judge slow, and count its requests at the arrival of each."""
    at_once = []

    async def reply(seen):
        if not seen.is_judge:
            return call("answer", answer=f"guess {seen.number}")
        at_once.append(len(open_requests) + 1)
        open_requests.add(seen.number)
        await asyncio.sleep(0.1)
        open_requests.remove(seen.number)
        return plausible(seen)

    open_requests = set()
    server.reply = reply
    return at_once


def test_trl_calls_share_a_limit(judging):
    reward = reward_function("general_reasoner", concurrency=2)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: reward([f"{number}"], question=["?"], reference=["0"]), range(6)))
    assert (len(judging), max(judging)) == (6, 2)


def test_verifiers_rollouts_share_a_limit(vf, server, judging):
    evaluate(vf, load_environment("general_reasoner", split="starter", concurrency=2), server)
    assert (len(judging), max(judging)) == (6, 2)


def test_sessions_share_a_limit(serve, judging):
    env = serve("general_reasoner", "general_reasoner", "--concurrency", "2")
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        sessions = [stack.enter_context(env.session(split="starter", index=index)) for index in range(6)]
        list(pool.map(lambda session: session.call_tool("answer", {"answer": "7"}), sessions))
    assert (len(judging), max(judging)) == (6, 2)


def test_what_one_episode_learns_of_throttling_holds_for_later_ones(server, judging):
    reward = reward_function("general_reasoner", concurrency=4)
    slow_judge = server.reply
    server.reply = lambda seen: error(429, retry_after_ms="1") if seen.number < 20 else plausible(seen)
    assert reward(["0"], question=["?"], reference=["0"]) == [1]
    server.reply = slow_judge
    reward(list("1234"), question=["?"] * 4, reference=["0"] * 4)
    assert max(judging) == 2


def test_a_served_judge_takes_a_service_tier(server, serve):
    server.reply = plausible
    env = serve("general_reasoner", "general_reasoner", "--service-tier", "flex")
    with env.session(split="starter", index=0) as session:
        assert session.call_tool("answer", {"answer": "7"}).finished
    assert [seen.body["service_tier"] for seen in server.seen] == ["flex"]


def test_one_sessions_bad_key_spoils_no_other(server, serve):
    server.reply = lambda seen: error(401) if "bad" in seen.headers["Authorization"] else plausible(seen)
    env = serve("general_reasoner", "general_reasoner")
    with (
        env.session(split="starter", index=0, secrets={"openai_api_key": "bad"}) as session,
        pytest.raises(need("openreward").api.errors.ToolFailed),
    ):
        session.call_tool("answer", {"answer": "7"})
    with env.session(split="starter", index=0, secrets={"openai_api_key": "good"}) as session:
        assert session.call_tool("answer", {"answer": "7"}).finished


def test_rewards_return_after_an_outage(server, short_waits):
    reward = reward_function("general_reasoner")
    given = {"completions": [str(number) for number in range(30)], "question": ["?"] * 30, "reference": ["0"] * 30}
    server.reply = lambda seen: error(503)
    with pytest.raises(qa.QakitError):
        reward(**given)
    server.reply = plausible
    assert reward(**given) == [1] + [0] * 29
