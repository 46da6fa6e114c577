"""Tavily's failures are never the agent's."""

import asyncio

import pytest
from provider_cases import age_the_cache
from servers import TavilyServer, call, raw

import qakit as qa
from search.test_search import URL, Pages, play

pytestmark = [pytest.mark.usefixtures("short_waits"), pytest.mark.filterwarnings("ignore:.*has no result")]


def fetch(server, **settings):
    return play(call("fetch_url", url=URL), search=qa.Tavily("key", base_url=server.url, **settings))


def failed(reason):
    return {"results": [], "failed_results": [{"url": URL, "error": reason}]}


@pytest.mark.parametrize("reason", ["Request timed out", "Internal server error", "Failed to fetch: 503", "Oops"])
def test_a_failed_extraction_is_retried_and_then_an_error_row(reason):
    with TavilyServer(Pages(), lambda seen: failed(reason)) as server:
        _, row = fetch(server)
        assert (row["stop"], reason in row["error"], len(server.seen)) == ("error", True, 6)
        assert qa.cache_info().is_empty()
        server.reply = lambda seen: server.usual(seen) if seen.number > 6 else failed(reason)
        assert "Page 1 of 3" in fetch(server)[0][0]


@pytest.mark.parametrize("reason", ["Failed to fetch url", "404 Not Found: https://a.example/timeout/500"])
def test_a_page_that_does_not_exist_is_told_to_the_model(reason):
    with TavilyServer(Pages(), lambda seen: failed(reason)) as server:
        (result,), row = fetch(server)
    assert (result.endswith(reason), row["stop"], len(server.seen)) == (True, "answered", 1)


def test_a_firewalls_403_is_no_spent_plan():
    with TavilyServer(Pages(), lambda seen: raw("<html>Forbidden</html>", 403)) as server:
        assert "firewall" in fetch(server)[1]["error"]
        server.reply = lambda seen: raw({"detail": {"error": "Over the plan."}}, 403)
        with pytest.raises(qa.QakitError, match="usage limit"):
            fetch(server)


def test_a_slow_extraction_is_tried_twice():
    with TavilyServer(Pages(), lambda seen: asyncio.sleep(60)) as server:
        assert "timeout=0.3" in fetch(server, timeout=0.3)[1]["error"]
        assert len(server.seen) == 2


@pytest.mark.parametrize(
    ("variable", "no_proxy", "proxied"),
    [("TAVILY_HTTP_PROXY", "127.0.0.1", True), ("http_proxy", "", True), ("http_proxy", "127.0.0.1", False)],
)
def test_proxies_are_used_as_by_the_sdk(monkeypatch, variable, no_proxy, proxied):
    with TavilyServer(Pages()) as server, TavilyServer(Pages()) as proxy:
        monkeypatch.setenv(variable, proxy.url)
        monkeypatch.setenv("no_proxy", no_proxy)
        assert fetch(server)[1]["stop"] == "answered"
        assert (len(proxy.seen), len(server.seen)) == (proxied, not proxied)


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize(("reason", "stop"), [("404 Not Found", "answered"), ("Request timed out", "skipped")])
def test_an_outage_in_an_old_cache_is_not_replayed_as_a_fault_of_the_page(reason, stop):
    with TavilyServer(Pages(), lambda seen: failed("404 Not Found")) as server:
        fetch(server)
        age_the_cache(lambda reply: {**reply, "problem": f"The page could not be read: {reason}"})
        _, row = play(call("fetch_url", url=URL), search=qa.Tavily("key", base_url=server.url), budget_usd=0)
    assert (row["stop"], len(server.seen)) == (stop, 1)
