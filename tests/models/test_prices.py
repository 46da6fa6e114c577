"""What a reply costs, and service tiers."""

import pytest
from helpers import sums
from provider_cases import age_the_cache, both_wires, completion, episode, recorded
from servers import error, plausible, raw

import qakit as qa
from qakit.text import digest

pytestmark = [pytest.mark.usefixtures("short_waits"), pytest.mark.filterwarnings("ignore:.*has no result")]


USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 300},
}


@pytest.mark.parametrize(
    ("name", "tier", "rates"),
    [
        ("gpt-6-luna", "default", (0.10, 0.01, 0.125, 0.50)),
        ("gpt-6-luna", "flex", (0.05, 0.005, 0.0625, 0.25)),
        ("gpt-6-luna", "priority", (0.20, 0.02, 0.25, 1.00)),
        ("gpt-6.1-terra", None, (1, 0.05, 1.25, 5)),
        ("gpt-6.1-terra", "flex", (0.5, 0.025, 0.625, 2.5)),
        ("gpt-6.1-terra", "priority", (2, 0.10, 2.5, 10)),
    ],
)
def test_a_reply_is_priced_by_its_own_tier(server, name, tier, rates):
    server.reply = lambda seen: raw({**completion("42", "stop"), "usage": USAGE, "service_tier": tier})
    dollars = sum(tokens * rate for tokens, rate in zip((500, 200, 300, 100), rates, strict=True)) / 1e6
    assert episode(qa.Model(name, service_tier="flex", reasoning_effort="none"))["cost_usd"] == pytest.approx(dollars)
    assert episode(qa.Model(name, reasoning_effort="none"), cache="only")["cost_usd"] == pytest.approx(dollars)
    mine = qa.Model(name, reasoning_effort="none", price=rates[:1] + rates[3:] + rates[1:3])
    assert episode(mine)["cost_usd"] == pytest.approx(dollars)


def test_openrouters_recorded_cost(data, server):
    body = recorded(data, "openrouter_cost")[0]["body"]
    server.reply = lambda seen: raw(body)
    assert episode()["cost_usd"] == body["usage"]["cost"]


@both_wires
def test_the_tier_is_sent_but_is_no_part_of_the_cache_key_or_of_a_folder(server, api):
    flex = qa.Model("m", api=api, service_tier="flex")
    qa.grade(qa.run_agent(sums(2), flex, out="parts"), qa.Judge(flex), out="parts")
    assert [seen.body["service_tier"] for seen in server.seen] == ["flex"] * 4
    standard = qa.Model("m", api=api)
    for options in ({}, {"out": "parts", "cache": False}):
        qa.grade(qa.run_agent(sums(2), standard, **options), qa.Judge(standard), **options)
    assert len(server.seen) == 4


@pytest.mark.parametrize("tier", [None, "flex", "priority"])
def test_entries_that_were_cached_with_a_tier_are_found(server, tier):
    model = qa.Model("gpt-6-luna", reasoning_effort="none")
    standard = episode(model)["cost_usd"]
    former = digest(["model", [[server.url, "chat", None], {**server.seen[0].body, "service_tier": "flex"}, 0]])
    age_the_cache(key=lambda key: former)
    row = episode(qa.Model("gpt-6-luna", reasoning_effort="none", service_tier=tier), cache="only")
    assert (row["correct"], row["cost_usd"]) == (True, pytest.approx(standard / 2))


def test_flex_waits_longer(server, monkeypatch):
    assert qa.Model("m", service_tier="flex").timeout == 900
    assert qa.Model("m", service_tier="flex", timeout=600.0).timeout == qa.Model("m").timeout == 600
    monkeypatch.setattr("qakit.engine.retry._LONGEST_THROTTLING", 0.001)
    server.reply = lambda seen: error(429, "Resource Unavailable") if seen.number < 7 else plausible(seen)
    assert episode(qa.Model("m", service_tier="flex"))["correct"]
