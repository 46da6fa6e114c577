"""Whatever services do, a row has its true verdict or none, and the next run is the clean one."""

import asyncio
import contextlib
import random

import pytest
from models.test_providers import ERRORS, FINISHES
from provider_cases import completion
from servers import DROP, TavilyServer, call, error, plausible, raw
from streaming_server import StreamingServer, delta, events

import qakit as qa

pytestmark = pytest.mark.filterwarnings("ignore:.*has no result")
MODELS_OWN = ("told", "answered", "no_answer", "max_tokens", "refused")
LISTED = [(status, body, outcome) for status, body, outcome in ERRORS + FINISHES if outcome not in MODELS_OWN]
FAULTS = [lambda status=status, body=body: raw(body, status) for status, body, outcome in LISTED if " " not in outcome]
FAULTS += [
    lambda: DROP,
    lambda: raw("<html>Bad gateway</html>"),
    lambda: raw({**completion("", "stop", 0), "status": "completed", "output": []}),
    lambda: raw({"status": "failed", "output": [], "error": {"code": "server_error", "message": "Sorry."}}),
    lambda: events(delta(content="\\boxed{0}")),
    lambda: events(delta(content="\\boxed{0}"), {"error": {"code": 502, "message": "Upstream broke."}}),
]
STOPPERS = [lambda status=status, body=body: raw(body, status) for status, body, outcome in LISTED if " " in outcome]
SEARCH_FAULTS = [
    lambda: DROP,
    lambda: raw("<html>Blocked</html>", 403),
    lambda: raw({"detail": {"error": "Slow down."}}, 429),
    lambda: raw({}, 502),
    lambda: raw({"results": [], "failed_results": [{"url": "u", "error": "Request timed out"}]}),
    lambda: raw({"results": [], "failed_results": [{"url": "u", "error": "Internal server error"}]}),
]
TASKS = 6
KEPT = ["answer", "stop", "turns", "tool_calls", "input_tokens", "output_tokens", "cost_usd", "verdict", "correct"]


class Pages:
    def search(self, query):
        return [{"title": "A page", "url": f"https://a.example/{query}", "snippet": "About it."}]

    def fetch(self, url):
        return {f"https://a.example/Q{number}": "42" for number in range(1, TASKS)}[url]


def agent(seen):
    """Searches, reads, and answers with what it read. Some tasks end by a mistake of its own."""
    if seen.is_judge:
        return plausible(seen)
    if not seen.results:
        return call("web_search", query=seen.prompt)
    if seen.prompt == "Q1":
        return error(400, "Too big.", "context_length_exceeded")
    if len(seen.results) == 1:
        return call("fetch_url", url=f"https://a.example/{seen.prompt}")
    if seen.prompt == "Q2" and not seen.messages[-1]["content"].startswith("Error"):
        return error(400, "Bad call.", "tool_use_failed")
    return "\\boxed{" + seen.results[-1].split()[-1] + "}"


def unreliable(healthy, faults, chance, rate):
    """Fail a share of the requests, now and then for long enough that they are given up."""
    lasting = {}

    def reply(seen):
        request = str([seen.body.get(part) for part in ("messages", "input", "query", "urls")])
        fault, times = lasting.get(request, (None, 0))
        if not times and chance.random() < rate:
            fault, times = chance.choice(faults), chance.choice([1, 1, 2, 8])
        lasting[request] = (fault, max(0, times - 1))
        return fault() if times else healthy(seen)

    return reply


@pytest.fixture(scope="module")
def services():
    with StreamingServer() as models, TavilyServer(Pages()) as search:
        yield models, search


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 16))])
def test_any_mix_of_failures_at_any_turn(services, seed, monkeypatch):
    monkeypatch.setattr("qakit.engine.retry.FIRST_WAIT", 0.0002)
    monkeypatch.setattr("qakit.engine.retry._LONGEST_WAIT", 0.05)
    models, search = services
    chance = random.Random(seed)
    env = qa.Environment("reading", search=True)
    tasks = qa.load_tasks([{"question": f"Q{n}", "answer": str(42 + n % 2)} for n in range(TASKS)], env=env)
    settings = {"base_url": models.url, "api": ("chat", "responses")[seed % 2], "price": (1, 2)}
    stream = chance.choice([None, True, False])

    def run(timeout=600, **execution):
        model = qa.Model("m", stream=stream, timeout=timeout, **settings)
        runs = qa.run_agent(tasks, model, search=qa.Tavily("key", base_url=search.url), progress=False, **execution)
        return qa.grade(runs, qa.Judge(model), progress=False, **execution).select(KEPT)

    models.reply, search.reply = agent, search.usual
    clean = run(cache=False)
    assert clean["correct"].to_list() == [False, False, True, False, True, False]

    faults = FAULTS + (chance.sample(STOPPERS, 3) if seed % 4 == 3 else [])
    faults += [lambda: asyncio.sleep(60)] * (4 if seed % 6 == 0 else 0)
    rate = chance.choice([0.2, 0.4, 0.6])
    models.reply = unreliable(agent, faults, chance, rate)
    search.reply = unreliable(search.usual, SEARCH_FAULTS, chance, rate / 2)
    out = chance.choice([None, "parts"])
    with contextlib.suppress(qa.QakitError):  # a run may stop, but must lose nothing
        faulty = run(timeout=600 if seed % 6 else 0.3, out=out, concurrency=chance.choice([1, 4]))
        for verdict, true_verdict in zip(faulty["verdict"], clean["verdict"], strict=True):
            assert verdict in (true_verdict, None)

    models.reply, search.reply = agent, search.usual
    assert run(out=out).equals(clean)
