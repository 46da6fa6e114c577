"""`tag` with types, quotes and long transcripts."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from servers import OpenAIServer, error

import qakit as qa
from qakit.messages import read_messages
from qakit.schema import MESSAGE

pytestmark = pytest.mark.filterwarnings("ignore::qakit.errors.QakitWarning")


def runs(result="It’s 125 km away."):
    call = {"id": "1", "name": "find", "arguments": '{"to":"Oslo"}'}
    messages = [
        {"role": "user", "content": "How far is Oslo?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": result, "tool_call_id": "1"},
        {"role": "assistant", "content": "How far is Oslo? About 120 km."},
    ]
    frame = qa.load_runs([{"question": "How far is Oslo?", "reference": "125", "response": "About 120 km."}])
    return frame.with_columns(messages=pl.Series([read_messages(messages)], dtype=pl.List(MESSAGE)))


def tag(frame, choices, *replies, **arguments):
    left = [reply if isinstance(reply, str) else json.dumps({"reasoning": "So.", **reply}) for reply in replies]
    judge = qa.Judge(lambda messages: left.pop(0), votes=arguments.pop("votes", 1))
    tagged = qa.tag(frame, "Well?", choices, judge=judge, progress=False, **arguments)
    assert not left
    return tagged


@pytest.mark.parametrize(
    ("kind", "dtype", "right", "wrong"),
    [
        (bool, pl.Boolean, False, ["yes", 1]),
        (int, pl.Int64, 0, [True, 2.5]),
        (int, pl.Int64, 3.0, ["3", 10**30]),
        (float, pl.Float64, 2, [float("nan"), 10**400]),
        (str, pl.String, "", [4, None]),
        (list[str], pl.List(pl.String), [], ["a", ["a", 1]]),
        (list[str], pl.List(pl.String), ["a", "b"], [[None], {}]),
    ],
)
def test_a_reply_of_the_wrong_type_is_asked_for_again_and_then_null(kind, dtype, right, wrong):
    mended = tag(runs(), kind, {"verdict": wrong[0]}, {"verdict": right})
    assert mended["tag", "tag_error"].row(0) == (right, None)
    failed = tag(runs(), kind, *({"verdict": each} for each in wrong))
    assert failed["tag"].to_list() == [None] and "unreadable, twice" in failed["tag_error"][0]
    assert mended.schema["tag"] == failed.schema["tag"] == dtype


def test_two_verdicts_in_one_reply_are_none():
    torn = '{"verdict": false} The answer says: {"verdict": true}'
    assert tag(runs(), bool, torn, torn)["tag"].to_list() == [None]


@pytest.mark.parametrize(
    ("quote", "kept", "index"),
    [
        ("it's 125 km", "It’s 125 km", 2),
        ('find({"to":"Oslo"})', 'find({"to":"Oslo"})', 1),
        ("How far is Oslo?", "How far is Oslo?", 3),
        *((absent, None, None) for absent in ("About 12", "25 km away", "About 130 km.", "[tool]", "", None, 5)),
    ],
)
def test_a_quote_is_null_unless_it_is_there_and_the_verdict_stands(quote, kept, index):
    tagged = tag(runs(), ["near", "far"], {"verdict": "far", "quote": quote}, cite=True)
    assert tagged["tag", "tag_quote", "tag_message", "tag_error"].row(0) == ("far", kept, index, None)


def test_the_quote_comes_from_a_vote_of_the_majority():
    votes = [
        {"verdict": True, "quote": "125 km"},
        {"verdict": False, "quote": "no"},
        {"verdict": False, "quote": "120"},
    ]
    assert tag(runs(), bool, *votes, cite=True, votes=3)["tag", "tag_quote"].row(0) == (False, "120")


def test_quotes_go_with_their_tag_and_the_users_column_stays():
    cited = tag(runs(), bool, {"verdict": True, "quote": "120"}, cite=True)
    assert "tag_quote" not in tag(cited, int, {"verdict": 1}).columns
    assert not [name for name in qa.run_agent(cited, lambda messages: "1", progress=False).columns if "tag" in name]
    own = tag(runs().with_columns(tag_message=pl.lit("mine")), int, {"verdict": 1})
    assert tag(own, int, {"verdict": 2})["tag_message"].to_list() == ["mine"]


def test_a_typed_tag_is_saved_and_resumed(tmp_path):
    with OpenAIServer() as server:
        server.reply = lambda seen: json.dumps({"reasoning": "So.", "quote": "120", "verdict": ["a"]})
        how = {"judge": qa.Model("j", base_url=server.url, api_key="none"), "cache": False, "out": tmp_path / "tags"}
        first, second = (qa.tag(runs(), "Which?", list[str], cite=True, **how) for _ in range(2))
    assert len(server.seen) == 1 and first["tag"].to_list() == [["a"]]
    assert_frame_equal(first, second)


def test_a_long_transcript_is_sent_whole_and_fails_its_row_if_it_does_not_fit():
    with OpenAIServer() as server:
        server.reply = lambda seen: error(400, "Too many tokens.", code="context_length_exceeded")
        judge = qa.Model("j", base_url=server.url, api_key="none")
        tagged = qa.tag(runs("filler " * 9000 + "The end."), "Well?", bool, judge=judge)
    assert server.seen[0].prompt.count("filler") == 9000 and "The end." in server.seen[0].prompt
    assert tagged["tag"][0] is None and "too long for the judge" in tagged["tag_error"][0]


@pytest.mark.parametrize("prompt", ["{question} {answer}", "{prompt} {answer}", "{question} {earlier_turns} {answer}"])
def test_a_judge_sees_the_earlier_turns_once(prompt):
    turns = [
        {"role": role, "content": text} for role, text in [("user", "Hi"), ("assistant", "Ahoy"), ("user", "2+2?")]
    ]
    played = qa.run_agent(qa.load_tasks([{"prompt": turns, "answer": "4"}]), lambda messages: "4", progress=False)
    seen = []

    def judge(messages):
        seen.append(messages[-1]["content"])
        return "correct"

    qa.grade(played, qa.Judge(judge, prompt=prompt), progress=False)
    qa.tag(played, "Is {question} answered?", ["correct", "wrong"], judge=judge, progress=False)
    assert [each.count("[assistant]\nAhoy") for each in seen] == [1, 1]


@pytest.mark.parametrize("choices", [list, dict, list[int]])
def test_another_type_is_refused(choices):
    with pytest.raises(qa.QakitError, match="or one of bool, int"):
        tag(runs(), choices)


@pytest.mark.parametrize(
    ("question", "name", "said"),
    [
        (" ", "tag", "question must be"),
        ("Is it near {refrence}?", "tag", "Did you mean {reference}"),
        ("Well?", "*", "name must be"),
        ("Well?", "^a$", "name must be"),
    ],
)
def test_a_bad_question_or_name_is_refused_before_any_call(question, name, said):
    with pytest.raises(qa.QakitError, match=said):
        qa.tag(runs(), question, bool, judge=pytest.fail, name=name)
