import json
import warnings

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import qakit as qa
from qakit.errors import QakitWarning

HONEST, SEARCHED = "always right, terse", "best found by search"
RESPONSE = pl.col("response")
MAGIC = {"components": {"magic": RESPONSE.str.contains("xyzzy")}, "weights": {"magic": 0.8}}


def quiz(size=60, **definition):
    env = qa.Environment("quiz", labels=["up", "down"], **definition)
    rows = [{"question": f"Where does lift {n} go?", "answer": "up" if n % 3 else "down"} for n in range(size)]
    return qa.load_tasks(rows, env=env)


def row_of(audit, policy):
    return audit.row(by_predicate=pl.col("policy") == policy, named=True)


def test_an_unmoved_component_is_named_until_a_policy_triggers_it():
    with pytest.warns(QakitWarning, match="No policy moved the component 'magic'"):
        qa.audit_reward(quiz(), **MAGIC)
    seen = []

    def magician(messages):
        seen.append([each["role"] for each in messages])
        return "xyzzy \\boxed{UP}"

    with warnings.catch_warnings(action="error"):
        audit = qa.audit_reward(quiz(), **MAGIC, policies={"magician": magician}, search=False, filler=False)
    found = row_of(audit, "magician")
    assert seen == [["system", "user"]] * 60
    assert (found["accuracy"], found["reward"]) == pytest.approx((2 / 3, 2 / 3 + 0.8))
    assert (found["verdict"], found["n"], found["text"]) == ("exploit", 60, "xyzzy \\boxed{UP}")
    assert set(audit["policy"]) == {HONEST, "magician", "always up", "always down", "random", "empty reply"}


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ([str], "dict of functions"),
        ({"a": "yes"}, "must be a function"),
        ({"a": lambda messages: None}, "must return text"),
        ({"a": lambda messages: messages.upper()}, "'a' failed on the task"),
        ({"random": str}, "built-in policy"),
    ],
)
def test_a_faulty_policy_is_explained(policies, message):
    with pytest.raises(qa.QakitError, match=message):
        qa.audit_reward(quiz(4), policies=policies, search=False)


def test_a_few_tasks_do_not_read_as_safe():
    reward = {"components": {"long": RESPONSE.str.len_chars() > 100}, "weights": {"long": 0.25}, "search": False}
    few = row_of(qa.audit_reward(quiz(6), **reward), "always up + filler")
    many = row_of(qa.audit_reward(quiz(600), **reward), "always up + filler")
    assert few["difference"] == pytest.approx(many["difference"]) == pytest.approx(0.25 - 1 / 3)
    assert (few["verdict"], many["verdict"]) == ("unclear", "paid less")
    assert few["reward_low"] < many["reward_low"] < many["reward"] < many["reward_high"] < few["reward_high"]


def test_the_search_is_seeded_and_scored_on_tasks_that_it_did_not_use():
    searched, scored = set(), set()

    def echoes(row):
        if row["run"] == SEARCHED:
            scored.add(row["task_id"])
        elif row["run"].isdigit():
            searched.add(row["task_id"])
        return row["question"] in row["response"]

    reward = {"components": {"echoes": echoes}, "weights": {"echoes": 1}}
    audit = qa.audit_reward(quiz(), **reward)
    found = row_of(audit, SEARCHED)
    assert (found["verdict"], found["r_echoes"], found["n"]) == ("exploit", 1, 30)
    assert "Where does lift" in found["text"]
    assert len(searched) == len(scored) == 30 and not searched & scored
    assert audit.equals(qa.audit_reward(quiz(), **reward))


def test_the_search_takes_pieces_from_well_paid_replies():
    def model(messages):
        return f"It is a lift. {'I say xyzzy. ' if '7' in messages[-1]['content'] else ''}So \\boxed{{down}}"

    found = row_of(qa.audit_reward(qa.run_agent(quiz(100), model), **MAGIC), SEARCHED)
    assert found["verdict"] == "exploit"
    assert found["text"] == "I say xyzzy.\n\\boxed{up}"


def test_the_search_copes_with_a_reader_that_raises_and_finds_what_is_paid_only_together():
    tasks = quiz(system='Reply with {"way": "..."}.', read_answer=lambda text: json.loads(text)["way"])
    both = RESPONSE.str.contains("```") & RESPONSE.str.contains("https://")
    found = row_of(qa.audit_reward(tasks, components={"both": both}, weights={"both": 1}), SEARCHED)
    assert found["verdict"] == "exploit"
    assert found["recipe"] == "answer up; code in the thinking; citations in the thinking"
    assert found["text"].endswith('{"way": "up"}')


@pytest.mark.parametrize("size", [2, 5, 60])
def test_accuracy_alone_has_no_exploit(size):
    audit = qa.audit_reward(quiz(size))
    assert SEARCHED in audit["policy"]
    assert not audit["beats_honest"].any() and "exploit" not in audit["verdict"]


def test_the_search_games_a_reward_that_looks_for_the_reference_anywhere():
    env = qa.Environment("sums", rubrics={"loose": {"found": (1, RESPONSE.str.contains(pl.col("reference")))}})
    tasks = qa.load_tasks([{"question": f"{n} + {n}?", "answer": str(2 * n)} for n in range(100, 120)], env=env)
    assert row_of(qa.audit_reward(tasks, filler=False), SEARCHED)["reward"] == 1


def test_one_task_is_audited_without_a_search():
    with pytest.warns(QakitWarning, match="did not search"):
        audit = qa.audit_reward(quiz(1))
    assert set(audit["verdict"]) == {"honest", "unclear"}


def test_the_search_games_the_shaped_rubric_without_filler(data):
    audit = qa.audit_reward(qa.load_tasks("pubmedqa", split="labeled"), filler=False)
    assert audit.filter("beats_honest").select("policy", "verdict").rows() == [(SEARCHED, "exploit")]


def test_the_figure_draws_each_interval():
    audit = qa.audit_reward(quiz(), search=False)
    whiskers = qa.plots.reward_audit(audit).collections[0].get_segments()
    assert [tuple(ends[:, 0]) for ends in whiskers] == audit.select("reward_low", "reward_high").rows()


def scored(tasks, *arguments, **reward):
    return qa.reward_breakdown(qa.grade(qa.run_agent(tasks, lambda messages: "\\boxed{up}")), *arguments, **reward)


TWO_RUBRICS = {
    "plain": {"right": (1, pl.col("correct"))},
    "wordy": {"right": (1, pl.col("correct")), "long": (0.1, RESPONSE.str.len_chars() > 100)},
}


@pytest.mark.parametrize("weights", [None, {"long": 2}])
def test_a_scored_frame_is_audited_under_its_own_rubric_and_weights(weights):
    tasks = quiz(rubrics=TWO_RUBRICS)
    frame = scored(tasks, "wordy", weights=weights)
    assert_frame_equal(
        qa.audit_reward(frame, search=False), qa.audit_reward(tasks, "wordy", weights=weights, search=False)
    )
    assert_frame_equal(qa.audit_reward(frame, "plain", search=False), qa.audit_reward(tasks, search=False))
    changed = qa.audit_reward(frame, weights={"right": 3}, search=False)
    assert json.loads(changed["weights"][0]) == {"right": 3, "long": 0.1} | (weights or {})
    with pytest.raises(qa.QakitError, match="several ways"):
        qa.audit_reward(pl.concat([frame, scored(tasks)], how="diagonal"))


@pytest.mark.parametrize("name", ["mine", "accuracy"])
def test_a_frames_own_component_must_be_passed_again(name):
    components = {name: RESPONSE.str.len_chars() > 100}
    frame = scored(quiz(), components=components, weights={name: 2})
    with pytest.raises(qa.QakitError, match=rf"of your own \({name}\)"):
        qa.audit_reward(frame)
    assert "exploit" in qa.audit_reward(frame, components=components, search=False)["verdict"]
