"""A misbehaving server, a killed process, a spent budget: nothing is lost and nothing is misreported."""

import asyncio
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from helpers import sums
from servers import DROP, call, error, plausible, raw

import qakit as qa

pytestmark = [pytest.mark.usefixtures("short_waits"), pytest.mark.filterwarnings("ignore:.*has no result")]


def test_a_flaky_server_loses_no_row_and_is_never_asked_too_soon(server):
    chance, throttled = random.Random(0), set()

    def reply(seen):
        draw = chance.random()
        if draw < 0.2:
            throttled.add(seen.number)
            return error(429, "Slow down.", "rate_limit_exceeded", retry_after_ms="80")
        return error(500) if draw < 0.25 else plausible(seen)

    server.reply = reply
    assert qa.grade(qa.run_agent(sums(200), "m"))["correct"].to_list() == [True, False] * 100
    tries = defaultdict(list)
    for seen in server.seen:
        tries[seen.prompt].append(seen)
    waits = [b.at - a.at for each in tries.values() for a, b in pairwise(each) if a.number in throttled]
    assert len(waits) > 50
    assert min(waits) >= 0.08


@pytest.mark.slow
def test_concurrency_backs_off_and_recovers(server):
    load = []

    async def reply(seen):
        await asyncio.sleep(0.02)
        load.append(server.active)
        return error(429, retry_after_ms="1") if seen.number < 150 else plausible(seen)

    server.reply = reply
    assert qa.run_agent(sums(500), "m", concurrency=16)["answer"].null_count() == 0
    assert max(load[110:150]) <= 2
    assert max(load[-200:]) >= 8
    assert server.peak <= 16


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    "fault",
    [
        lambda: DROP,
        lambda: asyncio.sleep(60),
        lambda: raw("<html>Bad gateway</html>"),
        lambda: raw({"choices": [], "output": []}),
        lambda: raw({"error": {"code": 502, "message": "Provider down"}}),
        lambda: raw({"status": "failed", "choices": [{"message": {"content": "4"}, "finish_reason": "error"}]}),
        lambda: raw({"choices": [{"message": {}}]}),
        lambda: raw({"choices": [{"message": {"content": ""}, "finish_reason": "abort"}]}),
        lambda: raw({"error": {"code": 502, "message": "The moderation service timed out"}}),
        lambda: error(408),
    ],
)
def test_passing_faults_are_retried_and_never_cached(server, api, fault):
    server.reply = lambda seen: plausible(seen) if seen.number else fault()
    for _ in range(2):
        assert qa.run_agent(sums(1), qa.Model("m", api=api, timeout=1))["answer"][0] == "42"
    assert len(server.seen) == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: error(401, "Incorrect API key: topsecret99"), "key for m at .* was refused"),
        (lambda: error(429, code="credit_balance_exhausted", kind="insufficient_quota"), "No credit"),
        (lambda: raw({"error": {"code": 402, "message": "Top up"}}), "No credit"),
        (lambda: error(404, code="model_not_found"), "no model m"),
        (lambda: error(400, code="unsupported_value", param="temperature"), "refuses these settings"),
        (lambda: error(429, retry_after="86400"), "lets no request through"),
        (lambda: error(503), "is not answering"),
    ],
)
def test_what_would_fail_every_row_stops_the_run_and_loses_nothing(server, fault, message):
    server.reply = lambda seen: plausible(seen) if int(seen.prompt[1:]) < 5 else fault()
    model = qa.Model("m", api_key="topsecret99")
    with pytest.raises(qa.QakitError, match=message) as raised:
        qa.run_agent(sums(200), model, concurrency=1, out="parts")
    assert "topsecret" not in str(raised.value)
    assert len(server.seen) < 60
    assert qa.load_runs("parts")["answer"].count() == 5
    server.reply, server.seen = plausible, []
    qa.run_agent(sums(6), model)
    assert len(server.seen) == 1


@pytest.mark.parametrize("stage", ["run_agent", "grade with votes"])
@pytest.mark.parametrize("fault", [lambda: error(401), lambda: raw({"error": {"code": 402, "message": "Top up"}})])
def test_calls_in_flight_when_a_run_stops_land_in_the_cache(server, stage, fault):
    async def reply(seen):
        while len(server.seen) < 6:
            await asyncio.sleep(0.01)
        return fault() if seen.number == 0 else await asyncio.sleep(0.3, plausible(seen))

    def call():
        if stage == "run_agent":
            return qa.run_agent(sums(12), "m", concurrency=6)
        return qa.grade(qa.run_agent(sums(4), lambda messages: "7"), qa.Judge("j", votes=3), concurrency=6)

    server.reply = reply
    with pytest.raises(qa.QakitError, match=r"was refused|No credit"):
        call()
    assert qa.cache_info()["entries"].sum() == len(server.seen) - 1 >= 5
    server.reply = plausible
    call()
    assert len(server.seen) == 13


def test_a_server_that_is_down(server):
    server.close()
    with pytest.raises(qa.QakitError, match="is not answering"):
        qa.run_agent(sums(1), "m")


@pytest.mark.parametrize(
    "fault",
    [
        lambda: error(400, "Too long.", "context_length_exceeded", param="messages"),
        lambda: error(429, "Request too large for m", "rate_limit_exceeded", "tokens"),
        lambda: error(400, "Odd input."),
        lambda: error(500),
    ],
)
def test_bad_rows_never_stop_the_others(server, fault):
    server.reply = lambda seen: fault() if seen.prompt in ("Q0", "Q1", "Q2", "Q3") else plausible(seen)
    for _ in range(2):
        scored = qa.reward_breakdown(qa.grade(qa.run_agent(sums(12), "m"), qa.Rules()))
        assert scored["stop"].to_list() == ["error"] * 4 + ["answered"] * 8
        assert scored["reward"].null_count() == 4


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", [1, 32])
def test_many_samples_of_bad_tasks_are_no_outage(server, concurrency):
    server.reply = lambda seen: error(500) if int(seen.prompt[1:]) % 10 == 0 else plausible(seen)
    for _ in range(2):
        runs = qa.run_agent(sums(100), "m", samples=4, concurrency=concurrency, out="parts")
        assert runs["error"].count() == 40


def test_a_small_run_in_which_nothing_gets_through_is_an_outage(server):
    server.reply = lambda seen: error(503)
    with pytest.raises(qa.QakitError, match="is not answering"):
        qa.run_agent(sums(5), "m")


def test_the_budget(server):
    model = qa.Model("m", price=(10_000, 0))  # a dollar a call
    with pytest.warns(UserWarning, match="skipped 7 of 10"):
        runs = qa.run_agent(sums(10), model, budget_usd=3, concurrency=1)
    assert runs["stop"].to_list() == ["answered"] * 3 + ["skipped"] * 7
    with pytest.warns(UserWarning, match="budget"):
        assert qa.run_agent(sums(10), model, budget_usd=0)["answer"].count() == 3
    with pytest.warns(UserWarning, match="skipped 2"):
        assert qa.grade(runs, qa.Judge(model), budget_usd=1, concurrency=1)["correct"].count() == 1
    for unpriced in (
        lambda: qa.run_agent(runs, "m", budget_usd=1),
        lambda: qa.grade(runs, qa.Judge("m"), budget_usd=1),
    ):
        with pytest.raises(qa.QakitError, match="price="):
            unpriced()


SCRIPT = """
import qakit as qa
def look() -> str:
    return "seen"
tasks = qa.load_tasks([{"question": f"Q{i}", "answer": "42"} for i in range(40)])
print(qa.grade(qa.run_agent(tasks, "m", tools=[look], concurrency=4), concurrency=4)["correct"].sum())
"""


@pytest.mark.parametrize("killed_at", [50, 140], ids=["run_agent", "grade"])
@pytest.mark.slow
def test_kill_9_repeats_only_what_was_in_flight(server, killed_at):
    def reply(seen):
        return call("look") if seen.tools and len(seen.results) < 2 else plausible(seen)

    server.reply = lambda seen: asyncio.sleep(60) if seen.number >= killed_at else reply(seen)
    process = subprocess.Popen([sys.executable, "-c", SCRIPT])
    try:
        while len(server.seen) < killed_at + 4 and process.poll() is None:
            time.sleep(0.02)
    finally:
        process.kill()
        process.wait()
    server.reply = reply
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "40\n"
    repeats = Counter(Counter((seen.prompt, len(seen.results)) for seen in server.seen).values())
    assert repeats == {1: 156, 2: 4}


@pytest.mark.slow
def test_several_processes_share_one_cache(server):
    processes = [subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == ["40\n"] * 3
    assert qa.cache_info()["entries"].to_list() == [40, 40]
