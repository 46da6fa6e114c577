import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import TavilyServer, call, error, raw, researcher

import qakit as qa
from qakit.envs.source_quality.tasks import LIBRARY

pytestmark = pytest.mark.filterwarnings("ignore:.*has no result")
URL = "https://a.example/review"


class Pages:
    def __init__(self, text="x" * 25_000, urls=(URL,)):
        self.text, self.urls, self.fetched = text, urls, 0

    def search(self, query):
        return [{"title": "A review", "url": url, "snippet": "About it."} for url in self.urls]

    def fetch(self, url):
        self.fetched += 1
        return {URL: self.text}[url]


def tasks(n=1):
    return qa.load_tasks("source_quality", split="starter", n=n)


def play(*calls, **options):
    """Make the calls in parallel, then submit. Give the tools' results and the row."""
    together = {"role": "assistant", "tool_calls": [each["tool_calls"][0] for each in calls]}
    script = lambda messages: call("submit_answer", answer="x") if len(messages) > 2 else together  # noqa: E731
    row = qa.run_agent(tasks(), script, progress=False, **options).row(0, named=True)
    return [message["content"] for message in row["messages"] if message["role"] == "tool"], row


def test_pages_are_clamped_and_fetched_once():
    pages = Pages()
    results, row = play(*(call("fetch_url", url=URL, page=page) for page in (0, "2", 99)), search=pages)
    assert [result.splitlines()[1] for result in results] == ["Page 1 of 3", "Page 2 of 3", "Page 3 of 3"]
    assert [len(result.splitlines()[-1]) for result in results] == [10_000, 10_000, 5_000]
    assert (pages.fetched, row["stop"], row["tool_calls"]) == (1, "answered", 4)


@given(st.sampled_from(" \u00a0\u2009\n"), st.sampled_from("-\u2010\u2011\u2013"), st.integers(0, 30_000))
def test_find_ignores_case_and_the_kind_of_hyphen_or_space(space, hyphen, at):
    pages = Pages("." * at + f"AL{hyphen}Fa{space}2020 | Not (really) an RCT" + "." * 5000)
    (result,), _ = play(call("fetch_url", url=URL, find="al-fa 2020"), search=pages)
    assert f"[Page {at // 10_000 + 1} of" in result
    assert "Not (really) an RCT" in result


def test_many_matches_are_paged_and_none_is_lost():
    pages = Pages("".join(f"Lee 2001 #{i}#" + "." * 900 for i in range(60)))
    results, _ = play(*(call("fetch_url", url=URL, find="Lee 2001", page=page) for page in range(1, 6)), search=pages)
    assert len(set(re.findall(r"#\d+#", "".join(results)))) == 60
    assert max(map(len, results)) < 11_000


def test_find_can_be_switched_off_and_so_can_search(server):
    qa.run_agent(tasks(), "m", find=False)
    qa.run_agent(tasks(), "m", search=False)
    assert list(server.seen[0].body["tools"][1]["function"]["parameters"]["properties"]) == ["url", "page"]
    assert server.seen[1].tools == ["submit_answer"]


def test_sites_with_the_answers_are_kept_out():
    leaks = ["https://HuggingFace.co/datasets/x", "https://web.archive.org/web/1/https://www.openreward.ai/x"]
    pages = Pages(urls=[*leaks, URL, "https://pmc.ncbi.nlm.nih.gov/articles/PMC1/"])
    results, _ = play(call("web_search", query="q"), call("fetch_url", url=leaks[0]), search=pages)
    assert re.findall("URL: (.*)", results[0]) == pages.urls[2:]
    assert (results[1].startswith("Error:"), pages.fetched) == (True, 0)
    results, _ = play(call("web_search", query="q"), search=pages, blocked=["a.example"])
    assert len(re.findall("URL: (.*)", results[0])) == 3


def test_the_agent_is_told_to_submit_near_the_limit():
    row = qa.run_agent(tasks(), lambda m: call("web_search", query="q"), max_turns=5, search=Pages()).row(0, named=True)
    assert (row["stop"], row["turns"]) == ("max_turns", 5)
    assert "last turn" in row["messages"][-2]["content"]


def test_outgrowing_the_context_is_a_stop_reason(server):
    server.reply = lambda s: error(400, "", 400, "exceed_context_size_error") if s.results else researcher(s.messages)
    assert qa.grade(qa.run_agent(tasks(), "m")).select("stop", "verdict").row(0) == ("max_tokens", "no_answer")


def test_a_broken_back_end_is_an_error_not_a_wrong_answer():
    pages = Pages()
    pages.search = lambda query: 1 / 0
    assert play(call("web_search", query="q"), search=pages)[1]["stop"] == "error"


def test_junk_references_are_flagged_and_kept():
    rows = [
        ("Smith 2020", "Data not available for the subgroup"),
        ("Table S2", "Not an RCT"),
        ("Lee 2001", "The table of excluded studies was not available in the provided text"),
    ]
    fields = [
        {"id": ref, "question": f"{ref}?", "answer": why, "excluded_study_ref": ref, "review_url": URL}
        for ref, why in rows
    ]
    loaded = qa.load_tasks(fields, env="source_quality")
    assert loaded.select("junk_reference", "cluster").rows() == [(False, URL), (True, URL), (True, URL)]


@pytest.fixture
def tavily():
    with TavilyServer(Pages()) as running:
        running.client = qa.Tavily("tvly-secret-key", base_url=running.url)
        yield running


def test_episodes_through_tavily_are_billed_and_cached(server, tavily):
    tavily.backend, server.reply = qa.Library(LIBRARY), lambda seen: researcher(seen.messages)
    model = qa.Model("m", api="responses", price=(0, 0))
    runs = qa.run_agent(tasks(30), model, search=tavily.client)
    assert runs["answer"].to_list() == runs["reference"].to_list()
    assert runs["cost_usd"].min() == pytest.approx(1.4 * 0.008)
    assert sum(seen.path == "/extract" for seen in tavily.seen) == runs["cluster"].n_unique()
    calls = len(tavily.seen), len(server.seen)
    assert qa.run_agent(tasks(30), model, search=tavily.client).equals(runs)
    assert (len(tavily.seen), len(server.seen)) == calls


def test_bad_queries_and_pages_are_told_to_the_model(tavily):
    tavily.backend.text = "Half a pair: \ud83e"
    calls = call("web_search", query="q" * 2000), call("fetch_url", url="https://b.example"), call("fetch_url", url=URL)
    results, row = play(*calls, search=tavily.client)
    assert [result.startswith("Error:") for result in results] == [True, True, False]
    assert (row["stop"], results[2][-1]) == ("answered", "\ufffd")


def test_tavilys_429_means_wait(tavily, short_waits):
    faults = [raw({"detail": {"error": "Slow"}}, 429, retry_after="0.2"), raw("<html>"), raw({}, 502), raw({})]
    tavily.reply = lambda seen: faults[seen.number] if seen.number < 4 else tavily.usual(seen)
    assert tavily.client.search("q")[0]["url"] == URL
    assert tavily.seen[1].at - tavily.seen[0].at >= 0.2


@pytest.mark.parametrize(("status", "message"), [(401, "TAVILY_API_KEY"), (432, "usage limit"), (433, "usage limit")])
def test_a_bad_key_or_a_spent_plan_stops_the_run(tavily, status, message):
    tavily.reply = lambda seen: raw({"detail": {"error": "No, tvly-secret-key"}}, status)
    with pytest.raises(qa.QakitError, match=message) as raised:
        play(call("web_search", query="q"), search=tavily.client)
    assert "secret" not in str(raised.value) + repr(tavily.client)


def test_a_search_outage_makes_error_rows(tavily, short_waits):
    tavily.close()
    graded = qa.grade(qa.run_agent(tasks(10), researcher, search=tavily.client, concurrency=2))
    assert graded.select("stop", "correct").unique().rows() == [("error", None)]


def test_keyless_is_an_explicit_choice(tavily):
    with pytest.raises(qa.QakitError, match="keyless=True"):
        qa.Tavily(base_url=tavily.url).search("q")
    assert not tavily.seen
    qa.Tavily(base_url=tavily.url, keyless=True).search("q")
    assert tavily.seen[0].headers["X-Tavily-Access-Mode"] == "keyless"


def test_the_budget_counts_search(tavily):
    with pytest.warns(UserWarning, match="budget"):
        runs = qa.run_agent(tasks(9), researcher, search=tavily.client, budget_usd=0.02, concurrency=1)
    assert len(tavily.seen) <= 4
    assert runs["stop"].to_list()[-6:] == ["skipped"] * 6


@pytest.mark.slow
@pytest.mark.parametrize(("through", "every"), [("library", 1), ("tavily", 8)])
def test_a_scripted_agent_reaches_real_reasons(data, server, tavily, through, every):
    reviews = data / "cochrane/reviews.jsonl"
    tavily.backend, server.reply = qa.Library(reviews), lambda seen: researcher(seen.messages)
    real = qa.exclusion_tasks(reviews, per_review=None)
    assert real.height >= 1214
    runs = qa.run_agent(real.gather_every(every), "m", search=tavily.backend if through == "library" else tavily.client)
    right = sum(answer.split() == reference.split() for answer, reference in runs["answer", "reference"].iter_rows())
    print(f"{right} of {runs.height}")
    assert right >= 0.98 * 1214 / every


def test_find_reaches_a_real_table_in_one_call(data):
    pages = Pages((data / "cochrane/CD015244.txt").read_text())
    (found,), _ = play(call("fetch_url", url=URL, find="characteristics of excluded studies"), search=pages)
    paged, _ = play(*(call("fetch_url", url=URL, page=page) for page in range(1, 20)), search=pages)
    first = next(number for number, page in enumerate(paged, 1) if "Reason for exclusion" in page)
    print(f"page {first}")
    assert "Reason for exclusion" in found
    assert first >= 14
