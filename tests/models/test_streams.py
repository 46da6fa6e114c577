"""Streamed replies, and the time that a request may take."""

import asyncio

import pytest
from helpers import sums
from provider_cases import (
    NO_STREAM,
    both_wires,
    episode,
    said,
    streamed_or_not,
)
from servers import call, plausible, raw
from streaming_server import Cut, Drip, StreamingServer, delta, events

import qakit as qa

pytestmark = [pytest.mark.usefixtures("short_waits"), pytest.mark.filterwarnings("ignore:.*has no result")]


@pytest.fixture
def server(isolated, monkeypatch):
    with StreamingServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        yield running


@both_wires
def test_streamed_and_plain_replies_are_the_same_and_share_a_cache_entry(server, api):
    def reply(seen):
        both = call("look")["tool_calls"] * 2
        first = {"role": "assistant", "content": "Lo\u2028ok é.", "reasoning": "Let me see.", "tool_calls": both}
        return call("answer", answer="42") if seen.results else first

    server.reply = reply
    streamed = episode(qa.Model("m", api=api, stream=True))
    assert [seen.body["stream"] for seen in server.seen] == [True, True]
    assert episode(qa.Model("m", api=api), cache="only") == streamed
    server.seen = []
    assert episode(qa.Model("m", api=api), cache=False) | {"seconds": 0} == streamed | {"seconds": 0}


@pytest.mark.parametrize(("api", "lost"), [("chat", 2), ("chat", 3), ("chat", 5), ("responses", 1), ("responses", 2)])
def test_a_stream_that_breaks_off_is_a_failure(server, api, lost):
    server.reply = lambda seen: {"role": "assistant", "content": "\\boxed{7}, or rather 42.", "break_off": lost}
    row = episode(qa.Model("m", api=api, stream=True))
    assert (row["correct"], "broke off" in row["error"], qa.cache_info().height) == (None, True, 0)


@both_wires
def test_an_error_inside_a_stream_is_read(server, api):
    failure = said("Blocked.", "cyber_policy")
    last = failure if api == "chat" else {"type": "response.failed", "response": {"status": "failed", **failure}}
    server.reply = lambda seen: events(delta(content="So"), last)
    assert episode(qa.Model("m", api=api, stream=True))["stop"] == "refused"


def test_calls_without_an_index_and_thinking_in_parts_are_joined(server):
    whole_call = {**call("look")["tool_calls"][0], "id": ""}
    parts = [delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": each}]}]) for each in "Hm"]
    details = [delta(reasoning_details=[{"type": "reasoning.text", "index": 0, "text": each}]) for each in "ab"]
    calls = [delta(tool_calls=[whole_call])] * 2
    first = events(delta(content=""), *parts, delta(content="So."), *details, *calls, delta("stop"), "[DONE]")
    server.reply = lambda seen: plausible(seen) if seen.results else first
    row = episode(qa.Model("m", stream=True))
    assert (row["messages"][2]["content"], server.seen[1].results) == ("<think>Hm</think>So.", ["seen"] * 2)
    assert server.seen[1].messages[2]["reasoning_details"] == [{"type": "reasoning.text", "index": 0, "text": "ab"}]


@both_wires
def test_a_gateways_cut_switches_streaming_on(server, api):
    server.reply = lambda seen: plausible(seen) if seen.body.get("stream") else raw("A timeout occurred", 524)
    assert qa.run_agent(sums(5), qa.Model("m", api=api), concurrency=1)["answer"].to_list() == ["42"] * 5
    assert len(server.seen) == 6
    assert episode(qa.Model("other", api=api, stream=False))["correct"] is None


def test_streaming_is_switched_off_again_where_it_is_refused(server):
    def reply(seen):
        if seen.body.get("stream"):
            return raw(NO_STREAM, 400)
        return plausible(seen) if seen.number else raw("Gateway time-out", 504)

    server.reply = reply
    assert episode()["correct"]


@streamed_or_not
def test_the_timeout_bounds_a_server_that_drips(server, stream):
    server.reply = lambda seen: Drip()
    row = episode(qa.Model("m", timeout=0.3, stream=stream))
    assert (row["correct"], "timeout=0.3" in row["error"], len(server.seen)) == (None, True, 2)


def test_replies_that_are_too_slow_count_against_the_budget(server):
    server.reply = lambda seen: asyncio.sleep(60) if seen.number else plausible(seen)
    model = qa.Model("m", timeout=0.3, price=(0, 50_000))  # a dollar a reply
    with pytest.warns(UserWarning, match="skipped 8 of 10"):
        runs = qa.run_agent(sums(10), model, budget_usd=3, concurrency=1)
    assert (runs["stop"][:2].to_list(), len(server.seen)) == (["answered", "error"], 3)


@both_wires
@pytest.mark.parametrize("ending", ["silence", "dropped connection", "error"])
def test_streams_that_break_off_count_against_the_budget(server, api, ending):
    piece = delta(content="word") if api == "chat" else {"type": "response.output_text.delta", "delta": "word"}

    def reply(seen):
        stream = events(*[piece] * 2_000, *([said("The worker died.")] if ending == "error" else []))
        return Cut(body=stream.body) if ending == "dropped connection" else stream

    server.reply = reply
    model = qa.Model("m", api=api, stream=True, price=(0, 500))  # a dollar a stream
    with pytest.warns(UserWarning, match="skipped 5 of 5"):
        qa.run_agent(sums(5), model, budget_usd=2.5, concurrency=1)
    assert len(server.seen) == 3


def test_a_long_stream_and_interleaved_calls_are_joined(server):
    def part(index, **function):
        return delta(tool_calls=[{"index": index, "function": function}])

    opening = [part(0, name="look", arguments="{"), part(1, name="look", arguments="{")]
    words = [delta(content=f"{n} ") for n in range(60_000)]
    first = events(*words, *opening, part(0, arguments="}"), part(1, arguments="}"), delta("tool_calls"), "[DONE]")
    server.reply = lambda seen: plausible(seen) if seen.results else first
    message = episode(qa.Model("m", stream=True))["messages"][2]
    assert message["content"].split() == [str(n) for n in range(60_000)]
    assert [each["arguments"] for each in message["tool_calls"]] == ["{}", "{}"]
