"""verifiers 0.4, which cannot share an environment with 0.3.1 or openreward. `make test-verifiers` runs these."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import polars as pl
import pytest
from checklists import clinic, fails_on_penalties, plays, saw_criteria, scored_run
from helpers import qakit_command
from servers import OpenAIServer, TavilyServer, call, error, plausible
from trainers import NAMES, asked, notebook, playing, starter

import qakit as qa
from adapters.test_own_environment_adapters import MODULE, REWARDS, TASKS, cashier
from qakit.adapters.verifiers import load_environment
from qakit.envs import environment

if not pytest.importorskip("verifiers").__version__.startswith("0.4."):
    pytest.skip("needs verifiers 0.4: run `make test-verifiers`", allow_module_level=True)

# Runs at the start of the command: it notes and refuses any look-up or connection that would leave this machine.
LOOPBACK_ONLY = """
import sys

def guard(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = args[1] if event == "socket.connect" else args
        if address[0] != "127.0.0.1":
            open("left-loopback", "a").write(f"{address}\\n")
            raise OSError("Not loopback.")

sys.addaudithook(guard)
"""


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setattr("verifiers.v1.runtimes.subprocess.CACHE_DIR", tmp_path)
    monkeypatch.setenv("VF_RUN_ID", "test")  # which a run would otherwise leave behind


@pytest.fixture
def evaluate(server, monkeypatch):
    """Run vf-eval's runner in this process on a taskset class, and return the traces in the order of the tasks."""
    from verifiers.v1.cli.eval.runner import run_eval
    from verifiers.v1.configs.cli.eval import EvalConfig

    def evaluate(taskset, count=6, *, settings=None, agent=None, client=None, **more):
        package = types.ModuleType("package")
        vars(package).update(T=taskset, H=taskset.Harness, E=taskset.Env, __all__=["T", "H", "E"])
        monkeypatch.setitem(sys.modules, "package", package)
        config = EvalConfig(
            env={"taskset": {"id": "package", **(settings or {})}, "agent": agent or {}},
            model="policy",
            client={"type": "eval", "base_url": server.url, "api_key_var": "POLICY_KEY", **(client or {})},
            select={"limit": count},
            push=False,
            rich=None,
            **more,
        )
        return [episode.traces[0] for episode in asyncio.run(run_eval(config))]

    return evaluate


def rewards(traces):
    return [round(trace.reward, 12) if trace.ok else None for trace in traces]


def run_printed_command(capsys, server, *scaffold, more=()):
    """Scaffold a package, and run the command that this prints, as one who has an account with verifiers' maker."""
    assert qakit_command(["scaffold", *scaffold, "package"]) == 0
    printed = capsys.readouterr().out.splitlines()[-1].replace("http://127.0.0.1:8000/v1", server.url)
    program, *words = shlex.split(printed.replace("-m MODEL -n 5", "-m policy -n 6"))
    Path("package/sitecustomize.py").write_text(LOOPBACK_ONLY)
    with OpenAIServer() as elsewhere:
        proxy = elsewhere.url.removesuffix("/v1")
        variables = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        variables |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1", "HOME": os.getcwd()}
        variables |= {"PRIME_API_KEY": "prime-secret", "PRIME_API_BASE_URL": proxy, "PRIME_INFERENCE_URL": proxy}
        variables["PYTHONPATH"] = os.pathsep.join([str(Path("package").absolute()), *sys.path])
        command = [Path(sys.executable).with_name(program), *words, *more]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not elsewhere.seen and not Path("left-loopback").exists()
    assert not any("prime-secret" in str(seen.headers) for seen in server.seen)
    return qa.load_runs("outputs")


@pytest.mark.parametrize("name", ["pubmedqa", "source_quality"])
def test_the_printed_command_stays_here_and_gets_the_notebooks_rewards(server, capsys, name):
    server.reply = playing(name)
    expected = notebook(name)
    loaded = run_printed_command(capsys, server, name, more=["-r", "2"])
    components = [f"r_{component}" for component in json.loads(expected["weights"][0])]
    same = ["task_id", "domain", "prompt", "answer", "correct", *components, "reward", "weights"]
    assert sorted(loaded.select(same).rows(), key=str) == sorted(expected.select(same).rows() * 2, key=str)
    assert tomllib.loads(Path("package/pyproject.toml").read_text())["project"]["dependencies"] == ["verifiers==0.4.*"]


def test_an_own_environment_with_its_tools_and_tasks(server, capsys, monkeypatch):
    Path("my_till.py").write_text(MODULE)
    Path("tasks.csv").write_text(TASKS, "utf-8")
    monkeypatch.setattr(sys, "path", list(sys.path))
    server.reply = lambda seen: cashier(seen.messages)
    weights = ["--env.taskset.task.weights", '{"checked": 10}']
    loaded = run_printed_command(capsys, server, "--tasks", "tasks.csv", "my_till:env", more=weights)
    assert sorted(loaded["reward"]) == sorted(paid + 9.75 * used for paid, used in zip(REWARDS, [1, 0, 1], strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_the_model_is_asked_the_same_and_rewarded_the_same(evaluate, server, name):
    server.reply = playing(name)
    scored, in_notebook = notebook(name), asked(server)
    traces = evaluate(load_environment(name, split="starter"), agent={"harness": {"id": "null"}})
    assert asked(server) == in_notebook
    assert rewards(traces) == scored["reward"].to_list()
    for component in json.loads(scored["weights"][0]):
        assert [trace.rewards[component].score for trace in traces] == scored[f"r_{component}"].to_list()


def test_searches_go_to_the_given_back_end(evaluate, server):
    server.reply = playing("source_quality")
    with TavilyServer(environment("source_quality").default_search("starter")) as tavily:
        search = qa.Tavily(api_key="none", base_url=tavily.url)
        runs = qa.run_agent(starter("source_quality").head(3), "policy", search=search, cache=False, progress=False)
        searched = len(tavily.seen)
        traces = evaluate(load_environment("source_quality", split="starter", search=search, cache=False), 3)
    assert len(tavily.seen) == 2 * searched > 0
    assert rewards(traces) == qa.reward_breakdown(qa.grade(runs, progress=False))["reward"].to_list()


def test_settings_replace_the_packages_defaults(evaluate, server):
    server.reply = playing("pubmedqa")
    components = {"brief": pl.col("output_tokens") < 30, "own_column": lambda row: len(row["context"]) % 2}
    changed = {"rubric": "accuracy", "weights": {"format": 0.3, "brief": 2, "own_column": 5}}
    taskset = load_environment("pubmedqa", components=components, rubric="shaped")
    traces = evaluate(taskset, settings={"split": "starter", "task": changed})
    assert rewards(traces) == notebook("pubmedqa", components=components, **changed)["reward"].to_list()


def test_every_rollout_is_a_new_sample_and_the_judges_limit_is_not_the_models(evaluate, server):
    async def reply(seen):
        while server.peak < 8 and seen.at + 5 > asyncio.get_running_loop().time():
            await asyncio.sleep(0.01)
        return f"\\boxed{{yes}} {seen.number}"

    server.reply = reply
    traces = evaluate(load_environment("pubmedqa", split="starter", concurrency=1), 1, num_rollouts=8)
    assert len({trace.last_reply for trace in traces}) == server.peak == 8


def test_a_trace_stays_in_one_piece_when_call_ids_repeat(evaluate, server):
    def reply(seen):
        said = plausible(seen) if len(seen.results) == 3 or seen.is_judge else call("web_search", query="ginger")
        if not seen.is_judge:
            said["reasoning_content"] = "Let me look."
            said["tool_calls"][0]["id"] = "call_0"
        return said

    server.reply, server.refusal = reply, lambda seen: None
    (trace,) = evaluate(load_environment("source_quality", split="starter"), 1)
    assert (trace.ok, trace.num_turns, trace.num_branches) == (True, 4, 1)


@pytest.mark.parametrize("trouble", ["judge down", "judge unreadable", "search down", "model down", "judge slow"])
def test_a_failure_is_an_error_and_never_a_zero(evaluate, server, short_waits, trouble):
    class Broken:
        def search(self, query):
            raise ConnectionError("no route")

        fetch = search

    async def reply(seen):
        if trouble == "judge slow" and seen.is_judge:
            await asyncio.sleep(30)
        if trouble == "model down" or seen.is_judge:
            return "Hmm." if trouble == "judge unreadable" else error(500)
        return call("web_search", query="ginger") if trouble == "search down" else plausible(seen)

    server.reply = reply
    taskset = load_environment("source_quality", split="starter", search=Broken())
    (trace,) = evaluate(taskset, 1, agent={"timeout": {"scoring": 0.2}} if trouble == "judge slow" else None)
    assert not trace.ok and not any(trace.rewards.values())
    assert qa.load_runs("outputs")["reward"].to_list() == [None]


def test_a_filled_context_window_and_verifiers_own_limit_are_scored(evaluate, server):
    overflow = "This model's maximum context length is 9."
    taskset = load_environment("source_quality", split="starter")
    server.reply = lambda seen: call("web_search", query="a")
    assert rewards(evaluate(taskset, 1, agent={"max_turns": 2})) == [0]
    server.reply = lambda seen: error(400, overflow) if seen.results else call("web_search", query="a")
    assert rewards(evaluate(taskset, 1)) == [0]
    server.reply = lambda seen: error(400, overflow)
    assert rewards(evaluate(taskset, 1)) == [None]


def test_a_mistake_is_refused_before_the_model_is_asked(evaluate, server, monkeypatch):
    with pytest.raises(qa.QakitError, match="one split"):
        load_environment("pubmedqa", train_split="dev")
    taskset = load_environment("general_reasoner", split="starter")
    with pytest.raises(qa.QakitError, match="no rubric 'kind'"):
        evaluate(taskset, settings={"task": {"rubric": "kind"}})
    with pytest.raises(qa.QakitError, match="api_key_env"):
        evaluate(taskset, settings={"task": {"judge": {"model": "mine", "api_key": "secret"}}})
    assert not Path("outputs").exists()
    (trace,) = evaluate(taskset, 1, agent={"harness": {"id": "bash"}})
    assert "own harness" in trace.last_error.message
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(qa.QakitError, match="needs a key"):
        evaluate(load_environment("general_reasoner", split="starter"))
    assert not server.seen


def test_the_default_split_is_never_trained_on(evaluate, server, data):
    (trace,) = evaluate(load_environment("pubmedqa"), 1, client={"type": "train"})
    assert "the one to train on" in trace.last_error.message and not server.seen


def test_a_trainers_worker_makes_a_task_from_its_data(server):
    taskset = load_environment("pubmedqa", split="starter")
    from verifiers.v1 import TasksetConfig
    from verifiers.v1.utils.generic import concrete_type

    config = concrete_type(taskset, TasksetConfig)()
    first = next(iter(taskset(config)))
    data = taskset.task_type().data_type().model_validate_json(first.data.model_dump_json())
    assert taskset.task_type()(data, config.task).hash == first.hash


def test_judged_components_are_paid_as_in_the_notebook(server, evaluate):
    server.reply = plays
    env, tasks = clinic()
    expected = scored_run(tasks)["reward"].to_list()
    server.seen.clear()
    assert rewards(evaluate(load_environment(env, tasks=tasks), 4)) == expected
    assert len(server.seen) == 4 and not saw_criteria(server)
    server.reply = fails_on_penalties
    assert rewards(evaluate(load_environment(env, tasks=tasks, cache=False), 4)) == [None] * 4


def test_a_conversation_is_asked_whole(evaluate, server):
    said = [("system", "Be kind."), ("user", "6 x 6?"), ("assistant", "36"), ("user", "And 6 x 7?")]
    prompt = [{"role": role, "content": text} for role, text in said]
    own_turns = (1, lambda row: row["turns"] * (row["prompt"] == "And 6 x 7?"))
    env = qa.Environment("chat", system="", rubrics={"main": {"own_turns": own_turns}}, grader=qa.Rules())
    tasks = qa.load_tasks([{"prompt": prompt, "answer": "42"}], env=env)
    assert rewards(evaluate(load_environment(env, tasks=tasks), 1)) == [1]
    assert [(each["role"], each["content"]) for each in server.seen[0].body["messages"]] == said
