"""The service behind a user's tool fails: the row is tried again and never scored. A bad argument is the model's."""

import asyncio
import signal
import socket
import subprocess
import urllib.request

import aiohttp
import httpx
import pytest
import requests
from conftest import need
from servers import DROP, OpenAIServer, call, error, raw
from trainers import evaluate, hosting, point_at

import qakit as qa
from qakit.adapters.openreward import application
from qakit.adapters.scorer import Scorer
from qakit.adapters.verifiers import load_environment

pytestmark = [pytest.mark.usefixtures("short_waits"), pytest.mark.filterwarnings("ignore:.*has no result")]
PATIENCE = {"seconds": 30}


async def with_aiohttp(url):
    async with aiohttp.ClientSession(
        raise_for_status=True, timeout=aiohttp.ClientTimeout(PATIENCE["seconds"])
    ) as session:
        await session.get(url)


def wrapped(url):
    try:
        CLIENTS["urllib"](url)
    except OSError:
        raise RuntimeError("The look-up failed.") from None


CLIENTS = {
    "urllib": lambda url: urllib.request.urlopen(url, timeout=PATIENCE["seconds"]).close(),
    "requests": lambda url: requests.get(url, timeout=PATIENCE["seconds"]).raise_for_status(),
    "httpx": lambda url: httpx.get(url, timeout=PATIENCE["seconds"], verify=False).raise_for_status(),
    "aiohttp": lambda url: asyncio.run(with_aiohttp(url)),
    "wrapped": wrapped,
}


@pytest.fixture
def service():
    with OpenAIServer() as running:
        running.refusal = lambda seen: None
        yield running


def played(work, item="bolts"):
    """Return the graded row of a model that says what its tool gave, and guesses if that is an error."""

    def stock(item: str) -> int:
        work()
        return 7

    def model(messages):
        last = messages[-1]
        return call("stock", item=item) if last["role"] != "tool" else "7" if last["content"] == "7" else "3"

    tasks = qa.load_tasks([{"question": "How many?", "answer": "7"}], env=qa.Environment("shop", tools=[stock]))
    return qa.grade(qa.run_agent(tasks, model, progress=False), qa.Rules()).row(0, named=True)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("trouble", ["refused", "slow", "dropped", 503, 429, 401])
def test_a_service_that_is_down_gives_an_error_row(service, client, trouble, monkeypatch):
    replies = {"slow": lambda seen: asyncio.sleep(60), "dropped": lambda seen: DROP}
    service.reply = replies.get(trouble, lambda seen: error(trouble))
    if trouble == "slow":
        monkeypatch.setitem(PATIENCE, "seconds", 0.05)
    if trouble == "refused":
        service.close()
    row = played(lambda: CLIENTS[client](service.url))
    assert (row["stop"], row["correct"]) == ("error", None)
    assert "tool stock" in row["error"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_passing_outage_is_retried_and_a_404_is_the_models_mistake(service, client):
    service.reply = lambda seen: error(503) if seen.number < 2 else raw({})
    assert played(lambda: CLIENTS[client](service.url))["correct"]
    service.reply = lambda seen: error(404)
    assert played(lambda: CLIENTS[client](service.url))["correct"] is False
    assert len(service.seen) == 4


@pytest.mark.parametrize(
    ("raised", "item", "correct"),
    [
        (KeyError("bolst"), "bolst", False),
        (KeyError("bad gateway"), "bad gateway", False),
        (subprocess.TimeoutExpired("python", 5), "while True: pass", False),
        (socket.gaierror(socket.EAI_NONAME, "unknown name"), "https://made-up.example", False),
        (socket.gaierror(socket.EAI_NONAME, "unknown name"), "bolts", None),
        (RuntimeError("connection to the database failed: Connection refused"), "bolts", None),
        (ExceptionGroup("in a task group", [ConnectionResetError()]), "bolts", None),
    ],
)
def test_whose_doing_an_error_is(raised, item, correct):
    def work():
        raise raised

    assert played(work, item)["correct"] is correct


def closed_shop():
    def stock(item: str) -> int:
        raise ConnectionRefusedError

    env = qa.Environment("shop", tools=[stock], grader=qa.Rules())
    return env, qa.load_tasks([{"question": "How many?", "answer": "7"}], env=env)


def test_an_outage_has_no_reward_over_openreward(monkeypatch):
    openreward = need("openreward")
    env, tasks = closed_shop()
    with hosting(application(Scorer(env), tasks=tasks)) as url:
        point_at(monkeypatch, url)
        with (
            openreward.OpenReward(api_key="any") as client,
            client.environments.get("shop").session(split="train", index=0) as session,
            pytest.raises(openreward.api.errors.ToolFailed, match="no reward: The tool stock failed 6 times"),
        ):
            session.call_tool("stock", {"item": "bolts"})


def test_an_outage_is_an_error_in_verifiers(server, monkeypatch):
    monkeypatch.setenv("POLICY_KEY", "none")
    monkeypatch.setattr(signal, "signal", lambda *handler: None)  # the environment would take over Ctrl-C
    vf = need("verifiers")
    env, tasks = closed_shop()
    server.reply = lambda seen: "3" if seen.results else call("stock", item="bolts")
    (row,) = evaluate(vf, load_environment(env, tasks=tasks, strict=False), server)
    assert "The tool stock failed" in str(row["error"])
