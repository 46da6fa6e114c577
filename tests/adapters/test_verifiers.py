import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest
from conftest import need
from helpers import qakit_command
from servers import call, error, plausible
from trainers import NAMES, asked, evaluate, notebook, playing, starter

import qakit as qa
from qakit.adapters.verifiers import load_environment


@pytest.fixture
def vf(monkeypatch):
    monkeypatch.setenv("POLICY_KEY", "none")
    monkeypatch.setattr(signal, "signal", lambda *handler: None)  # each environment would take over Ctrl-C
    return need("verifiers")


def vf_eval(package, server, arguments, *flags):
    command = [Path(sys.executable).with_name("vf-eval"), package, "-a", json.dumps(arguments), "-m", "policy"]
    command += ["-b", server.url, "-k", "POLICY_KEY", "-n", "6", "-r", "2", "-s", "--disable-tui", *flags]
    path = os.pathsep.join([str(Path("package").absolute()), *sys.path])
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    (saved,) = Path().rglob("results.jsonl")
    return sorted(map(json.loads, saved.read_text().splitlines()), key=lambda row: row["example_id"])


def test_the_published_command_gets_the_notebooks_rewards(vf, server, data):
    assert qakit_command(["scaffold", "pubmedqa", "package"]) == 0
    rows = vf_eval("OpenMed_PubMedQA", server, {"config_name": "pqa_labeled"})
    tasks = qa.load_tasks("pubmedqa", config_name="pqa_labeled", split="holdout_eval").head(6)
    scored = qa.reward_breakdown(qa.grade(qa.run_agent(tasks, "policy", samples=2, progress=False)))
    assert [row["info"]["task_id"] for row in rows] == scored["task_id"].to_list()
    assert [row["reward"] for row in rows] == scored["reward"].to_list()
    assert scored["reward"].n_unique() == 2
    same = ["task_id", "domain", "prompt", "answer", "correct", "r_format", "reward", "weights"]
    assert sorted(qa.load_runs("outputs").select(same).rows()) == sorted(scored.select(same).rows())


@pytest.mark.parametrize("name", NAMES[1:])
def test_vf_eval_gets_the_notebooks_rewards_and_reports_a_judges_failure(vf, server, name):
    assert qakit_command(["scaffold", name, "package"]) == 0
    server.reply = play = playing(name)
    expected = notebook(name, max_turns=4)["reward"].to_list()
    unlucky = starter(name)["question"][1]
    server.reply = lambda seen: "Hmm." if seen.is_judge and unlucky in seen.prompt else play(seen)
    rows = vf_eval(
        f"qakit_{name}", server, {"split": "starter", "max_turns": 4, "strict": False}, "--disable-env-server"
    )
    assert len(rows) == 12
    for row in rows:
        if row["example_id"] == 1:
            assert "unreadable" in str(row["error"])
        else:
            assert (row["reward"], row["error"]) == (expected[row["example_id"]], None)
    loaded = qa.load_runs("outputs")
    assert set(loaded["task_id"]) == set(starter(name)["task_id"].head(6))
    assert loaded["reward"].null_count() == 2
    assert qa.explore(loaded).selection.height == 12


@pytest.mark.parametrize("name", NAMES)
def test_the_model_is_asked_the_same_and_rewarded_the_same(vf, server, name):
    server.reply = playing(name)
    scored, in_notebook = notebook(name), asked(server)
    rows = evaluate(vf, load_environment(name, split="starter"), server, independent_scoring=True)
    assert asked(server) == in_notebook
    assert [row["reward"] for row in rows] == scored["reward"].to_list()
    for component in json.loads(scored["weights"][0]):
        assert [row["metrics"][component] for row in rows] == scored[f"r_{component}"].to_list()


def test_the_users_rubric_weights_and_components_are_used(vf, server):
    server.reply = playing("pubmedqa")
    components = {"brief": pl.col("output_tokens") < 30, "own_column": lambda row: len(row["context"]) % 2}
    options = {"rubric": "accuracy", "components": components, "weights": {"format": 0.3, "brief": 2, "own_column": 5}}
    rows = evaluate(vf, load_environment("pubmedqa", split="starter", **options), server)
    assert [row["reward"] for row in rows] == notebook("pubmedqa", **options)["reward"].to_list()


def test_own_tasks_and_a_judge_given_as_settings(vf, server, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "for-the-judge")
    tasks = pl.DataFrame({"question": ["6 x 7?", "6 x 8?"], "answer": ["42", "48"], "task": ["sums", "sums"]})
    judge = {"model": "mine", "prompt": "Be strict about {task}.", "temperature": 0, "api_key_env": "JUDGE_KEY"}
    env = load_environment("general_reasoner", tasks=tasks, judge=judge)
    assert [row["reward"] for row in evaluate(vf, env, server)] == [1, 0]
    judged = next(seen for seen in server.seen if seen.is_judge)
    assert (judged.body["model"], judged.body["temperature"]) == ("mine", 0) and "about sums." in judged.prompt
    assert judged.headers["Authorization"] == "Bearer for-the-judge"
    server.seen.clear()
    env = load_environment("general_reasoner", tasks=tasks, judge="offline")
    assert [row["reward"] for row in evaluate(vf, env, server)] == [1, 0]
    assert not any(seen.is_judge for seen in server.seen)


def test_the_published_arguments(vf, data):
    env = load_environment("pubmedqa")
    assert (len(env.dataset), len(env.eval_dataset)) == (406, 200)
    assert len(load_environment("pubmedqa", train_split="holdout_train").dataset) == 800
    assert env.parser.parse_answer("<think>no</think>\\boxed{Yes}") == "yes"
    env = load_environment("pubmedqa", config_name="pqa_labeled", num_train_examples=7, num_eval_examples=3)
    assert (len(env.get_dataset()), len(env.get_eval_dataset())) == (7, 3)
    assert len(load_environment("pubmedqa", split="test").eval_dataset) == 500  # with no training set at hand


@pytest.mark.parametrize("trouble", ["judge down", "judge's key refused", "search down", "model down"])
def test_a_failure_is_an_error_and_never_a_silent_zero(vf, server, short_waits, trouble):
    class Broken:
        def search(self, query):
            raise ConnectionError("no route")

        fetch = search

    def reply(seen):
        if seen.is_judge:
            return error(401 if "key" in trouble else 500)
        if trouble == "model down":
            return error(500)
        return call("web_search", query="ginger") if trouble == "search down" else plausible(seen)

    server.reply = reply
    options = {"split": "starter", "search": Broken()}
    with pytest.raises(qa.QakitError, match=r"no reward.*strict=False"):
        evaluate(vf, load_environment("source_quality", **options), server, 1)
    rows = evaluate(vf, load_environment("source_quality", strict=False, **options), server, 2)
    assert len(rows) == 2 and all(row["error"] for row in rows)


def test_a_failed_rollout_stays_out_of_its_groups_advantages(vf, server):
    answers = iter([starter("general_reasoner")["reference"][0], "wrong", "confusing"])

    def reply(seen):
        if seen.is_judge:
            return "Hmm." if "confusing" in seen.prompt else plausible(seen)
        return call("answer", answer=next(answers))

    server.reply = reply
    env = load_environment("general_reasoner", split="starter", strict=False)
    rows = evaluate(vf, env, server, 1, rollouts_per_example=3, state_columns=["trajectory"])
    pairs = {(bool(row["error"]), row["trajectory"][0]["advantage"]) for row in rows}
    assert pairs == {(False, 0.5), (False, -0.5), (True, 0.0)}


def test_an_empty_reply_and_a_filled_context_window_are_scored(vf, server):
    first = starter("source_quality")["prompt"][0]

    def reply(seen):
        if seen.prompt == first:
            return ""
        return (
            error(400, "This model's maximum context length is 9.") if seen.results else call("web_search", query="a")
        )

    server.reply = reply
    rows = evaluate(vf, load_environment("source_quality", split="starter"), server, 2)
    assert [row["reward"] for row in rows] == [0, 0]


def test_a_missing_judge_key_stops_the_run_before_the_model_is_asked(vf, server, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(qa.QakitError, match="needs a key"):
        evaluate(vf, load_environment("general_reasoner", split="starter"), server, 1)
    assert not server.seen


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"rubric": "kind"}, "no rubric 'kind'"),
        ({"weights": {"style": 1}}, "not a component"),
        ({"judge": 3}, "not a grader"),
        ({"judge": {"name": "x"}}, 'need "model"'),
        ({"judge": {"model": "x", "api_key": "secret"}}, "saves its arguments.*api_key_env"),
        ({"train_split": "tarin"}, "no split 'tarin'"),
        ({"num_eval_examples": "5"}, "whole number"),
    ],
)
def test_a_mistake_is_refused_on_loading(vf, options, said):
    with pytest.raises(qa.QakitError, match=said):
        load_environment("pubmedqa", split="starter", **options)


def test_another_version_gets_a_clear_message(vf, monkeypatch):
    monkeypatch.setattr(vf, "__version__", "0.1.14")
    with pytest.raises(qa.QakitError, match=r"0\.3\.1 or 0\.4, not 0\.1\.14"):
        load_environment("pubmedqa")
    monkeypatch.setattr(vf, "__version__", "0.4.0")
    qakit_command(["scaffold", "pubmedqa", "package"])
    monkeypatch.syspath_prepend("package")
    for spelling in ("OpenMed_PubMedQA", "openmed_pubmedqa"):
        with pytest.raises(RuntimeError, match=r"not 0\.4\.0"):
            __import__(spelling)


def test_the_package_never_asks_for_qakit_by_name():
    assert qakit_command(["scaffold", "source_quality", "a/b", "--name", "my-env"]) == 0
    project = tomllib.loads(Path("a/b/pyproject.toml").read_text())["project"]
    assert (project["name"], project["dependencies"]) == ("my-env", ["verifiers==0.3.1"])
    assert Path("a/b/my_env.py").exists()


def test_scaffold_overwrites_nothing_and_refuses_bad_names(capsys):
    assert qakit_command(["scaffold", "pubmedqa", "."]) == qakit_command(["scaffold", "pubmedqa", "."]) == 0
    Path("pyproject.toml").write_text("mine")
    assert qakit_command(["scaffold", "source_quality", "."]) == 1
    assert "exists already" in capsys.readouterr().err
    assert Path("pyproject.toml").read_text() == "mine" and not Path("qakit_source_quality.py").exists()
    for name in ("../up", "two words", "9lives", "class", "qakit", "json", ""):
        assert qakit_command(["scaffold", "pubmedqa", "new", "--name", name]) == 1
    assert not Path("new").exists()


def test_an_undecided_rollout_earns_nothing_and_is_counted(vf, server):
    server.reply = playing("general_reasoner")
    env = load_environment("general_reasoner", split="starter", judge=lambda row: "wrong" not in row["answer"] or None)
    rows = evaluate(vf, env, server, count=2)
    assert [(row["reward"], row["metrics"]["undecided"]) for row in rows] == [(1, 0), (0, 1)]


def test_a_conversation_is_asked_whole(vf, server):
    said = [("system", "Be kind."), ("user", "6 x 6?"), ("assistant", "36"), ("user", "And 6 x 7?")]
    prompt = [{"role": role, "content": text} for role, text in said]
    own_turns = (1, lambda row: row["turns"] * (row["prompt"] == "And 6 x 7?"))
    env = qa.Environment("chat", system="", rubrics={"main": {"own_turns": own_turns}}, grader=qa.Rules())
    tasks = qa.load_tasks([{"prompt": prompt, "answer": "42"}], env=env)
    assert [row["reward"] for row in evaluate(vf, load_environment(env, tasks=tasks), server)] == [1]
    assert [(each["role"], each["content"]) for each in server.seen[0].body["messages"]] == said
