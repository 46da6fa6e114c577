"""Judged components are paid in each adapter as `reward_breakdown` pays them. verifiers 0.4 is in its own file."""

import pickle
import signal

import polars as pl
import pytest
from checklists import PILLS, REPLIES, REST, REWARDS, clinic, fails_on_penalties, plays, saw_criteria, scored_run
from conftest import need
from trainers import evaluate, hosting, point_at

import qakit as qa
from qakit.adapters.openreward import application
from qakit.adapters.scorer import Scorer
from qakit.adapters.trl import prompt_dataset, reward_function
from qakit.adapters.verifiers import load_environment


@pytest.fixture
def notebook(server):
    """The environment, its tasks and their rewards. An adapter that asks the judge the same makes no new call."""
    server.reply = plays
    env, tasks = clinic()
    rewards = scored_run(tasks)["reward"].to_list()
    assert rewards == pytest.approx(REWARDS)
    server.seen.clear()
    return env, tasks, rewards


def test_trl(server, notebook):
    env, tasks, rewards = notebook
    columns = prompt_dataset(tasks)[:]
    assert "Advises" not in str(columns["prompt"])
    given = {"prompts": columns.pop("prompt"), "completions": REPLIES, **columns}
    assert pickle.loads(pickle.dumps(reward_function(env)))(**given) == rewards
    assert not server.seen
    server.reply = fails_on_penalties
    assert reward_function(env, strict=False, cache=False)(**given) == [None] * 4
    with pytest.raises(qa.QakitError, match=r"4 of 4 completions have no reward.*unreadable"):
        reward_function(env, cache=False)(**given)


def test_trl_with_a_dataset_of_ones_own(server):
    server.reply = plays
    reward = reward_function(clinic()[0], weights={"quality": 1, "tone": 0})
    criteria = [[{"criterion": "Advises: rest", "points": 2}], [REST, PILLS]]
    assert reward(["rest", "pills"], prompts=["Ache."] * 2, criteria=criteria) == [1, -1.5]
    server.seen.clear()
    with pytest.raises(qa.QakitError, match="positive points"):
        reward(["a", "b"], prompts=["Ache."] * 2, criteria=[[REST], [PILLS]])
    assert not server.seen


def test_a_task_without_a_reference_is_paid_by_the_other_components(server, notebook):
    env, tasks, _ = notebook
    tasks = tasks.with_columns(reference=pl.Series([None, "ice", "ice", None]))
    options = {"components": {"right": pl.col("correct")}, "weights": {"right": 2}}
    runs = qa.grade(qa.run_agent(tasks, "policy"), lambda row: row["answer"] == "ice")
    reward = reward_function(env, judge=lambda row: row["answer"] == "ice", **options)
    paid = reward(REPLIES, **prompt_dataset(tasks)[:])
    assert paid == qa.reward_breakdown(runs, **options)["reward"].to_list()
    assert paid == pytest.approx([REWARDS[0], REWARDS[1], REWARDS[2] + 2, REWARDS[3]])


@pytest.mark.slow
def test_verifiers(server, notebook, monkeypatch):
    env, tasks, rewards = notebook
    monkeypatch.setenv("POLICY_KEY", "none")
    monkeypatch.setattr(signal, "signal", lambda *handler: None)
    vf = need("verifiers")
    assert [row["reward"] for row in evaluate(vf, load_environment(env, tasks=tasks), server)] == rewards
    assert len(server.seen) == 4 and not saw_criteria(server)
    server.reply = fails_on_penalties
    with pytest.raises(qa.QakitError, match="has no reward"):
        evaluate(vf, load_environment(env, tasks=tasks, cache=False), server)
    with pytest.raises(qa.QakitError, match="'absent'"):
        load_environment(env, tasks=tasks, components={"more": qa.Checklist("absent")})


@pytest.mark.slow
def test_open_reward_standard(server, notebook, monkeypatch):
    env, tasks, rewards = notebook
    openreward = need("openreward")
    with hosting(application(Scorer(env, cache=False), tasks=tasks)) as url:
        point_at(monkeypatch, url)
        with openreward.OpenReward(api_key="any") as client:
            served = client.environments.get("clinic")
            listed = served.list_tasks("train")
            for task, reply, reward in zip(listed, REPLIES, rewards, strict=True):
                with served.session(task, secrets={"openai_api_key": "the-sessions-key"}) as session:
                    shown = [task, session.get_prompt(), session.list_tools()]
                    output = session.call_terminal_tool(reply)
                assert output.reward == reward
                assert "Advises" not in str([shown, output]) and "undecided" not in output.blocks[0].text
            assert {seen.headers["Authorization"] for seen in server.seen} == {"Bearer the-sessions-key"}
            server.reply = fails_on_penalties
            with served.session(listed[0]) as session, pytest.raises(Exception, match="has no reward"):
                session.call_terminal_tool(REPLIES[0])
