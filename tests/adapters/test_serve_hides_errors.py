"""A service's words may quote the reference, so none of them reach a client of `qakit serve`."""

import pytest
from conftest import need
from servers import TavilyServer, error, raw

import qakit as qa
from adapters.test_openreward import connect, serve, stack  # noqa: F401  (fixtures)

pytestmark = [pytest.mark.usefixtures("short_waits"), pytest.mark.filterwarnings("ignore:.*has no result")]
WORDS = "words-of-the-service"


def failure_of(env, tool, arguments):
    with env.session(split="starter", index=0) as session, pytest.raises(need("openreward").api.errors.ToolFailed) as e:
        session.call_tool(tool, arguments)
    return str(e.value)


def test_a_judges_errors(serve, server, capfd):  # noqa: F811
    env = serve("general_reasoner", qa.Judge("j"))
    for status in (400, 402, 403, 404, 500):
        server.reply = lambda seen, status=status: error(status, f"{WORDS} {seen.prompt}")
        told = failure_of(env, "answer", {"answer": "Something else entirely"})
        assert "no reward" in told and WORDS not in told
        assert WORDS in capfd.readouterr().err


def test_a_search_services_errors(serve, stack):  # noqa: F811
    tavily = stack.enter_context(TavilyServer(None))
    env = serve("source_quality", qa.Overlap(), search=qa.Tavily("key", base_url=tavily.url))
    for status in (401, 403, 422, 500):
        tavily.reply = lambda seen, status=status: raw({"detail": {"error": WORDS}}, status)
        told = failure_of(env, "web_search", {"query": "ginger"})
        assert "no reward" in told and WORDS not in told
