"""prime-rl's stream and verl's V1 dumps (fixtures/trainers/make.py)."""

import json
import shutil
from pathlib import Path

import pytest

import qakit as qa
from loading.test_trainer_dumps import FIXTURES, write_lines

pytestmark = pytest.mark.filterwarnings("error::qakit.errors.QakitWarning")

STREAM = Path("run/monitors/file/traces/stream")
FULL, LIVE = STREAM / "00000.jsonl.zst", STREAM / "00001.jsonl"


@pytest.fixture
def run():
    return shutil.copytree(FIXTURES / "trainers/prime-rl-stream", "run")


def live_episodes():
    return [json.loads(line) for line in LIVE.read_text().splitlines()]


def test_the_stream_holds_the_policys_rollouts_in_order_of_steps(run):
    runs = qa.load_runs(run)
    assert runs["run", "step", "domain", "answer", "correct", "paid_reward"].rows() == [
        ("policy-model", 1, "sums-train", "5", True, 1.5),
        ("policy-model", 1, "sums-train", "7", False, 0.5),
        ("policy-model", 2, "sums-train", "16", True, 1.5),
        ("policy-model (eval)", 2, "sums-eval", "5", True, 1.5),
        ("policy-model", 2, "sums-train", None, None, None),  # it has no traces
        ("policy-model", 3, "sums-train", "5", None, None),  # its judge failed
        ("policy-model", 3, "sums-train", "16", True, 1.5),
    ]
    assert runs["error"][4] == "No sandbox." and runs.filter(split="train")["task_id"].n_unique() == 2
    assert qa.load_runs(STREAM).equals(runs) and qa.load_runs(FULL).height == 4
    assert qa.load_runs(run, steps=[1, 3])["step"].to_list() == [1, 1, 3, 3]
    with pytest.raises(qa.QakitError, match="none of those steps"):
        qa.load_runs(run, steps=9)


@pytest.mark.parametrize("torn", [b'{"id":"a', b'{"id":"\xc3', b'{"traces":[{"token_ids":[1,2'])
def test_a_torn_line_is_left_out_only_at_the_live_end(run, torn):
    LIVE.write_bytes(LIVE.read_bytes() + torn)
    with pytest.warns(UserWarning, match=r"last line of .*00001\.jsonl"):
        assert qa.load_runs(run).height == 7
    (STREAM / "00002.jsonl").touch()
    with pytest.raises(qa.QakitError, match=r"00001\.jsonl, line 4 is cut off"):
        qa.load_runs(run)


@pytest.mark.parametrize("line", [b"{oops}\n", b"\xff\n", b"[1]\n", b'{"id":"a"}\n'])
def test_damage_within_the_live_chunk_names_it(run, line):
    LIVE.write_bytes(line + LIVE.read_bytes())
    with pytest.raises(qa.QakitError, match=r"00001\.jsonl"):
        qa.load_runs(run)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"junk" + data, lambda data: b""])
def test_a_damaged_chunk_is_named(run, damage):
    FULL.write_bytes(damage(FULL.read_bytes()))
    with pytest.raises(qa.QakitError, match=r"00000\.jsonl\.zst"):
        qa.load_runs(run)


def test_a_chunk_that_is_being_compressed_counts_once(run):
    (STREAM / "00001.jsonl.zst").write_bytes(FULL.read_bytes()[:20])
    (STREAM / "00002.jsonl").touch()
    assert qa.load_runs(run).height == 7


def test_text_that_looks_like_a_token_array_is_kept(run):
    episode = live_episodes()[-1]
    episode["traces"][0]["nodes"][1]["message"]["content"] = said = 'Use {"mask":[1,0]} or "token_ids": [3].'
    write_lines(LIVE, [episode])
    assert qa.load_runs(LIVE)["response"][0] == said


def test_a_simulated_user_is_no_rollout_and_makes_no_new_task(run):
    episodes = [live_episodes()[-1] for _ in range(2)]
    for episode, opening in zip(episodes, ["Hi, four fours?", "Square 4, please."], strict=True):
        policy = episode["traces"][0]
        del policy["task"]["data"]["prompt"]
        policy["nodes"][0]["message"]["content"] = opening
        episode["traces"].append({**policy, "agent": {"name": "user", "trainable": False}})
    write_lines(Path("eval/traces.jsonl"), episodes)
    assert qa.load_runs("eval")["question", "sample"].rows() == [("What is 4 × 4?", 0), ("What is 4 × 4?", 1)]


def test_a_built_in_environment_under_another_name(run):
    episode = live_episodes()[-1] | {"env": {"id": "pubmedqa", "name": "medical"}}
    episode["task"]["data"]["answer"] = "yes"
    write_lines(LIVE, [episode])
    assert qa.load_runs(LIVE)["env", "rubric"].row(0) == ("pubmedqa", "medical")


def test_a_time_out_is_undecided(run):
    write_lines(LIVE, [live_episodes()[0] | {"is_timeout": True}])
    assert qa.load_runs(LIVE)["stop", "error"].row(0) == ("error", "Timed out: No sandbox.")
    with pytest.warns(UserWarning, match="undecided"):
        assert qa.summarize(qa.load_runs(LIVE))["undecided"][0] == 1


def test_verls_padding_is_left_out_and_a_session_is_one_rollout():
    runs = qa.load_runs(FIXTURES / "trainers/verl-0.9.1")
    assert runs["question", "answer", "turns", "paid_reward", "correct"].rows() == [
        ("What is 2 + 3?", "5", 1, 1, None),
        ("What is 2 + 3?", "7", 1, 0, None),
        ("What is 4 × 4?", "16", 2, 1, None),
    ]
    assert [each["content"] for each in runs["messages"][2]][1:] == ["Let me look.", "It is a square.", "\\boxed{16}"]
    assert qa.grade(runs, qa.Rules())["correct"].to_list() == [True, False, True]


def verl_line(uid, output, **more):
    return {"input": "Why?", "output": output, "gts": "5", "score": 1, "step": 1, "uid": uid, **more}


def test_the_highest_index_ends_a_session():
    lines = [verl_line(f"my_task_0_{index}", str(index), input=f"Part {index}", acc=True) for index in range(11)]
    write_lines(Path("val/1.jsonl"), lines[::-1])
    assert qa.load_runs("val")["question", "answer", "turns", "correct"].rows() == [("Part 0", "10", 11, True)]


def test_a_reward_functions_own_uid_joins_and_drops_nothing():
    lines = [verl_line("set_1_2", "5"), verl_line("set_1_2", "6"), verl_line("paddle_1_0", "7")]
    write_lines(Path("old/1.jsonl"), [*lines, verl_line("set_2_0", "8"), verl_line("set_2_1", "9", gts="9")])
    assert qa.load_runs("old")["answer"].to_list() == list("56789")
