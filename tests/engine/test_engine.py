"""Budgets and free calls, kinds of failure, and the Engine that outlives its episodes."""

import asyncio
import gc
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from helpers import answers, sums
from servers import error, researcher

import qakit as qa
from qakit.engine import retry
from qakit.engine.calls import Execution, RowUsage
from qakit.engine.engine import Engine
from qakit.engine.failures import NOT_CACHED, OVER_BUDGET, Kind, RowFailed
from qakit.errors import QakitWarning
from qakit.models.backend import as_backend
from qakit.models.turn import Turn

pytestmark = pytest.mark.usefixtures("short_waits")


def asking(model, text):
    turn = Turn([{"role": "user", "content": text}])
    return lambda calls: as_backend(model).ask(turn, calls, RowUsage(), kind="judge", number=0)


def test_what_is_free_runs_on_no_budget(server):
    for model in (lambda messages: "42", qa.Model("mine", price=(0, 0))):
        runs = qa.run_agent(sums(2), model, budget_usd=0)
        assert runs.select("stop", "cost_usd").rows() == [("answered", 0.0)] * 2

    judge = qa.Judge(lambda messages: '{"reasoning": "", "verdict": "correct"}')
    assert qa.grade(answers("Lutetia"), judge, budget_usd=0)["correct"].to_list() == [True]

    searched = qa.run_agent(qa.load_tasks("source_quality", split="starter", n=1), researcher, budget_usd=0)
    assert searched["stop"].to_list() == ["answered"]
    assert searched["tool_calls"][0] > 1


def test_stored_failures_say_why(server):
    server.reply = lambda seen: error(503 if "Q0" in seen.prompt else 422)
    with pytest.warns(QakitWarning) as warned:
        runs = pl.concat(
            [
                qa.run_agent(sums(1), "gpt-6-luna", budget_usd=0),
                qa.run_agent(sums(1), "gpt-6-luna", cache="only"),
                qa.run_agent(sums(2), "m"),
                qa.run_agent(sums(1), lambda messages: "42"),
            ]
        )
    assert "skipped 1 of 1" in str(warned[0].message)
    assert runs["error"].head(2).to_list() == [OVER_BUDGET, NOT_CACHED]
    assert runs["error"].str.contains(" is not answering (", literal=True).to_list()[2:] == [True, False, None]
    assert runs["stop"].to_list() == ["skipped", "skipped", "error", "error", "answered"]


def test_an_error_that_only_sounds_like_an_outage_is_none():
    def model(messages):
        raise ValueError("my parser is not answering (sorry)")

    with pytest.warns(QakitWarning, match="no result for 3 of 3"):
        assert qa.run_agent(sums(3), model)["stop"].to_list() == ["error"] * 3


def test_episodes_from_many_threads_and_loops_share_one_limit(server):
    async def slowly(seen):
        await asyncio.sleep(0.03)
        return seen.prompt

    server.reply = slowly
    engine = Engine(Execution(concurrency=3))
    model = qa.Model("m")

    def episode(number):
        work = asking(model, f"Q{number % 12}")
        reply = engine.run(work) if number % 2 else asyncio.run(engine.submit(work))
        return reply["content"]

    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(episode, range(24))) == [f"Q{number % 12}" for number in range(24)]
    assert len(server.seen) == 12
    assert server.peak <= 3


def test_an_engine_outlasts_an_outage(server, monkeypatch):
    engine = Engine()
    server.reply = lambda seen: error(503)
    for number in range(20):
        with pytest.raises(RowFailed) as failure:
            engine.run(asking("m", f"Q{number}"))
        assert failure.value.kind is Kind.OUTAGE

    # Some time later the service is back, though shaky: a request gets all its tries again.
    monkeypatch.setattr(retry, "COOL_DOWN", 0.0)
    first_to_work = len(server.seen) + retry.ATTEMPTS - 1
    server.reply = lambda seen: "back" if seen.number >= first_to_work else error(503)
    assert engine.run(asking("m", "Q"))["content"] == "back"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_engine_works_after_a_pickle_and_a_fork(server):
    engine = Engine()
    first = engine.run(asking("m", "parent"))
    assert pickle.loads(pickle.dumps(engine)).run(asking("m", "parent")) == first

    child = multiprocessing.get_context("fork").Process(target=engine.run, args=[asking("m", "child")], daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    engine.run(asking("m", "child"))
    assert [seen.prompt for seen in server.seen] == ["parent", "child"]


def test_each_key_reaches_its_own_requests(server, monkeypatch):
    engine = Engine(Execution(cache=False))
    backend = as_backend("m")
    for key in ("old", "new"):
        monkeypatch.setenv("OPENAI_API_KEY", key)
        engine.run(asking(backend, "Q"))
        engine.run(asking(backend.with_key("client"), "Q"))
    sent = [seen.headers["Authorization"].removeprefix("Bearer ") for seen in server.seen]
    assert sent == ["old", "client", "new", "client"]


def test_a_cancelled_episode_holds_up_no_other():
    engine = Engine()
    release = threading.Event()

    async def play():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(engine.submit(lambda calls: calls.python(release.wait)), 0.1)
        return await asyncio.wait_for(engine.submit(lambda calls: calls.python(int, "7")), 5)

    try:
        assert asyncio.run(play()) == 7
    finally:
        release.set()


def test_a_cancelled_request_passes_its_turn_on():
    async def play():
        limiter = retry.Limiter(1)
        async with limiter:
            second, third = [asyncio.ensure_future(limiter.__aenter__()) for _ in range(2)]
            await asyncio.sleep(0)
        second.cancel()
        await asyncio.wait_for(third, 5)
        return second.cancelled()

    assert asyncio.run(play())


def test_a_dropped_engine_ends_its_threads():
    engine = Engine()
    thread = engine.run(lambda calls: calls.python(threading.current_thread))
    del engine
    gc.collect()
    thread.join(5)
    assert not thread.is_alive()
