import json
import pickle

import polars as pl
import pytest
from servers import plausible
from trainers import NAMES, notebook, playing, starter

import qakit as qa
from qakit.adapters.trl import prompt_dataset, reward_function


def as_trl(dataset, completions, **more):
    """Give the keyword arguments that GRPOTrainer passes."""
    columns = dataset[:]
    ids = [[1, 2, 3]] * len(completions)
    fixed = {"prompts": columns.pop("prompt"), "completions": completions, "completion_ids": ids}
    return {**fixed, **columns, "trainer_state": object(), **more}


def conversation(messages):
    """Give a transcript's completion as TRL holds it, with parsed arguments and no ids."""
    return [
        {
            "role": message["role"],
            "content": message["content"],
            "tool_calls": [
                {"type": "function", "function": {"name": call["name"], "arguments": json.loads(call["arguments"])}}
                for call in message["tool_calls"] or ()
            ],
        }
        for message in messages[2:]
    ]


@pytest.mark.parametrize("name", NAMES)
def test_conversations_get_the_notebooks_rewards(server, name):
    server.reply = playing(name)
    scored = notebook(name)
    completions = [conversation(messages) for messages in scored["messages"].to_list()]
    assert reward_function(name)(**as_trl(prompt_dataset(scored), completions)) == scored["reward"].to_list()


def test_plain_text_with_the_users_weights_and_logged_components(server):
    server.reply = playing("pubmedqa")
    options = {"components": {"long": pl.col("context").str.len_chars() % 2}, "weights": {"thinking": 0, "long": 3}}
    scored, logged = notebook("pubmedqa", **options), {}
    reward = pickle.loads(pickle.dumps(reward_function("pubmedqa", **options)))
    given = as_trl(prompt_dataset(scored, chat=False), scored["response"].to_list(), log_metric=logged.__setitem__)
    assert reward(**given) == scored["reward"].to_list()
    assert reward.__name__ == "pubmedqa" and logged["pubmedqa/format"] == scored["r_format"].mean()


def test_a_dataset_of_ones_own():
    reward = reward_function("general_reasoner", judge="offline")
    completions = ["\\boxed{42}", "\\boxed{41}", ""]
    assert reward(prompts=["6 x 7?"] * 3, completions=completions, answer=[42] * 3) == [1, 0, 0]
    assert reward(["NYC"], question=["Which city?"], reference=[["New York", "NYC"]]) == [1]
    assert reward([], reference=[]) == []


def test_an_ungraded_completion_is_never_a_zero(server):
    server.reply = lambda seen: "Hmm." if "confusing" in seen.prompt else plausible(seen)
    given = {"prompts": ["6 x 7?"] * 3, "completions": ["42", "confusing", "41"], "reference": ["42"] * 3}
    with pytest.raises(qa.QakitError, match=r"1 of 3 .*unreadable"):
        reward_function("general_reasoner")(**given)
    assert reward_function("general_reasoner", strict=False)(**given) == [1, None, 0]


def test_prompts_hold_the_system_message_and_the_task_only():
    tasks = starter("pubmedqa").head(2)
    system, user = prompt_dataset(tasks)[0]["prompt"]
    assert system["role"] == "system" and "<think>" in system["content"]
    assert user == {"role": "user", "content": tasks["prompt"][0]}
    assert prompt_dataset(tasks, system="")[0]["prompt"] == [user]
    assert prompt_dataset(tasks, system="Hi.", chat=False)[0]["prompt"] == f"Hi.\n\n{user['content']}\n\n"
    assert "\\boxed" in prompt_dataset(starter("general_reasoner"))[0]["prompt"][0]["content"]
    with pytest.raises(qa.QakitError, match="no reference"):
        prompt_dataset(tasks.with_columns(reference=None))


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"completions": ["a"]}, "`reference` column"),
        ({"completions": ["a"], "reference": ["a", "b"]}, "2 values of `reference`"),
        ({"completions": ["a"], "reference": ["a"], "env": ["pubmedqa"]}, "tasks are pubmedqa's"),
        ({"completions": [7], "reference": ["a"]}, "text or a list of messages"),
        ({"completions": ["a"], "reference": ["a"]}, "needs the question"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(given, said):
    with pytest.raises(qa.QakitError, match=said):
        reward_function("general_reasoner", judge="offline")(**given)


def test_an_undecided_completion_is_paid_as_a_wrong_one_and_counted():
    logged = {}
    given = {"completions": ["Oslo", "The city by the fjord", "I don't know", "Oslo"], "reference": ["Oslo"] * 4}
    given |= {"prompts": ["Capital of Norway?"] * 4, "log_metric": logged.__setitem__}
    assert reward_function("general_reasoner", judge=qa.Rules())(**given) == [1, 0, 0, 1]
    assert logged["general_reasoner/undecided"] == 0.25
    penalty = {"accuracy": pl.col("correct").cast(pl.Float64) - 1}
    assert reward_function("general_reasoner", judge=qa.Rules(), components=penalty)(**given) == [0, -1, -1, 0]
