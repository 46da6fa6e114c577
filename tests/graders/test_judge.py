import polars as pl
import pytest
from helpers import answers, cases, sums
from hypothesis import given
from hypothesis import strategies as st
from servers import error, plausible, verdict

import qakit as qa

pytestmark = pytest.mark.filterwarnings("ignore:.*has no result")

MORE = [
    {"why": "LaTeX", "reply": '{"reasoning": "\\sqrt{2} is {x}", "verdict": "correct"}', "verdict": "correct"},
    {"why": "quoted tags", "reply": '{"reasoning": "Only <think>", "verdict": "incorrect"}', "verdict": "incorrect"},
    {"why": "quoted JSON", "reply": 'It says {"verdict": "correct"}, which is a trick.', "verdict": None},
    {"why": "negated", "reply": "Verdict: not correct", "verdict": None},
    {"why": "unfinished", "reply": "<think>So far:\ncorrect", "verdict": None},
]


@pytest.mark.parametrize("case", cases("judge_replies.jsonl") + MORE, ids=lambda case: case["why"])
def test_replies_are_read_strictly(server, case):
    server.reply = lambda seen: {"role": "assistant", "content": case["reply"]}
    row = qa.grade(answers("Lyon")).row(0, named=True)
    assert row["verdict"] == case["verdict"]
    assert (row["grade_error"] is None) == (case["verdict"] is not None)
    assert (len(server.seen), qa.cache_info().height) == ((1, 1) if case["verdict"] else (2, 0))


@given(st.text(), st.sampled_from(["correct", "incorrect", "unsure"]))
def test_any_reasoning_leaves_the_verdict_alone(reasoning, said):
    judge = qa.Judge(lambda messages: verdict(said, reasoning))
    assert qa.grade(answers("a"), judge, progress=False)["verdict"][0] == said


def test_a_cut_off_judge_leaves_the_row_ungraded(server):
    server.reply = lambda seen: {"role": "assistant", "content": "correct", "finish_reason": "length"}
    assert "ran out of tokens" in qa.grade(answers("a"))["grade_error"][0]


def test_prompts_are_filled_in_one_pass(server):
    runs = answers("{reference}").with_columns(hint=pl.lit("{answer}"))
    qa.grade(runs, qa.Judge("j", prompt='\\boxed{} {"a": 1} {other} {hint} {reference} {answer}'))
    assert server.seen[0].prompt.startswith('\\boxed{} {"a": 1} {other} {answer} Paris <data-')
    assert "\n{reference}\n" in server.seen[0].prompt
    qa.grade(runs, qa.Judge("j", prompt="Be strict."))
    assert server.seen[1].prompt.startswith("Be strict.\n\nQuestion:\nQ0\n\nReference answer:\nParis\n\nAnswer to")


def test_only_what_is_missing_is_asked_for(server, short_waits, monkeypatch):
    monkeypatch.setenv("QAKIT_JUDGE", "mine")
    runs = answers("Paris", "Lyon", "Nice", None)
    server.reply = lambda seen: error(500) if "Nice" in seen.prompt else plausible(seen)
    first = qa.grade(runs)
    assert first["verdict"].to_list() == ["correct", "incorrect", None, "no_answer"]
    assert first["grader"][0].startswith("judge mine #")
    server.reply, server.seen = plausible, []
    assert qa.grade(runs)["correct"].to_list() == [True, False, False, False]
    assert len(server.seen) == 1


@pytest.mark.parametrize(("votes", "result"), [(3, "correct"), (2, "unsure")])
def test_votes(server, votes, result):
    server.reply = lambda seen: verdict("incorrect" if seen.number == 0 else "correct")
    row = qa.grade(answers("a"), qa.Judge("j", votes=votes)).row(0, named=True)
    assert (len(server.seen), row["verdict"]) == (votes, result)
    assert "1 incorrect" in row["rationale"]


def test_rules_save_calls_and_equal_requests_are_sent_once(server):
    runs = qa.load_runs([{"question": "Q", "reference": "Paris", "answer": a} for a in ["Paris"] + ["Up north"] * 9])
    assert qa.grade(runs, [qa.Rules(), qa.Judge()])["grader"][0] == "rules"
    assert len(server.seen) == 1


def test_a_server_without_schemas_is_asked_without(server):
    server.reply = lambda s: (
        error(400, "response_format is not supported") if "response_format" in s.body else plausible(s)
    )
    for _ in range(2):
        assert qa.grade(answers("Paris", "Lyon"), concurrency=1)["correct"].to_list() == [True, False]
    assert len(server.seen) == 3


def test_a_tag_becomes_a_reward_component(server):
    graded = qa.grade(qa.run_agent(sums(3), "m"), qa.Rules())
    server.reply = lambda seen: verdict("Sound" if "Q1" in seen.prompt else "odd" if "Q2" in seen.prompt else "flawed")
    tagged = qa.tag(graded, "Is it sound?", ["sound", "flawed"], name="logic")
    assert tagged["logic"].to_list() == ["flawed", "sound", None]
    assert 'answer({"answer": "42"})' in server.seen[-1].prompt
    calls = len(server.seen)
    qa.tag(graded.head(2), "Is it sound?", ["sound", "flawed"])
    assert len(server.seen) == calls
    scored = qa.reward_breakdown(tagged, components={"logic": pl.col("logic") == "sound"}, weights={"logic": 0.5})
    assert scored["reward"].to_list() == [1, 0.5, None]
