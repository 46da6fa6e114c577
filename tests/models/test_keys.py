"""A key reaches only the server that it is for, and is never saved, shown or sent to a model."""

import json
import pickle
from pathlib import Path

import polars as pl
import pytest
from conftest import need
from helpers import answers, qakit_command, sums
from servers import OpenAIServer, TavilyServer, call, error, plausible

import qakit as qa
from qakit.adapters.settings import read_judge
from qakit.models.backend import as_backend
from qakit.text import redact

pytestmark = [pytest.mark.usefixtures("short_waits"), pytest.mark.filterwarnings("ignore:.*has no result")]

VARIABLES = {
    "OPENAI_API_KEY": "planted-openai",
    "OPENAI_ADMIN_KEY": "planted-admin",
    "OPENAI_ORG_ID": "planted-organisation",
    "OPENAI_PROJECT_ID": "planted-project",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: planted-gateway\nauthorization: Bearer planted-custom",
    "TAVILY_API_KEY": "planted-tavily",
    "TAVILY_PROJECT": "planted-tavily-project",
    "WEATHER_TOKEN": "planted/weather+1",
    "MY_SERVER_KEY": "planted-mine",
}


@pytest.fixture
def mine(server, monkeypatch):
    """A server of the user's own, beside `server`, the default provider."""
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    with OpenAIServer() as running:
        yield running


def received(server):
    return repr([(seen.headers, seen.body) for seen in server.seen + server.listings])


def stored():
    """Return every file's bytes, and the rows of those that are compressed."""
    files = [file for file in Path().rglob("*") if file.is_file()]
    rows = [pl.read_parquet(file).write_json() for file in files if file.suffix == ".parquet"]
    return "".join([*rows, *(file.read_bytes().decode("latin-1") for file in files)])


def test_no_planted_key_leaves_its_place(server, mine, capsys):
    def weather() -> str:
        """Look the weather up."""
        raise ValueError("400 for url: https://me:planted-login@w.example/now?q=Oslo&appid=planted-url")

    def settings() -> str:
        """Show the settings."""
        return "Signed in with " + VARIABLES["WEATHER_TOKEN"]

    def grader(row):
        if row["question"] == "Q1":
            raise RuntimeError("No route to /check?t=planted%2Fweather%2B1&access_token=planted-grader")

    def reply(seen):
        if seen.prompt == "Q0":  # a server that quotes the request in its error
            return error(400, f"{seen.body['vendor']['login_secret']} {seen.headers['Authorization'][7:]}")
        if seen.is_judge or len(seen.results) == 2:
            return plausible(seen)
        return call("settings" if seen.results else "weather")

    mine.reply = reply
    body = {"vendor": {"login_secret": "planted-body"}}
    model = qa.Model("m", base_url=mine.url, api_key_env="MY_SERVER_KEY", extra_body=body)
    with pytest.warns(UserWarning, match="no result") as warned:
        runs = qa.run_agent(sums(3), model, tools=[weather, settings], out="parts")
    graded = qa.grade(runs, [grader, qa.Judge(model)], out="parts")
    assert qakit_command(["report", "parts"]) == 0

    assert graded["correct"].to_list() == [None, None, True]
    assert "q=Oslo" in graded["messages"][2][3]["content"]
    assert not server.seen + server.listings
    assert {seen.headers["Authorization"] for seen in mine.seen + mine.listings} == {"Bearer planted-mine"}
    assert all(seen.body["vendor"] == body["vendor"] for seen in mine.seen)
    assert "planted" not in received(mine).replace("Bearer planted-mine", "").replace("planted-body", "")
    shown = "".join([repr(model), *capsys.readouterr(), *(str(each.message) for each in warned)])
    assert "planted" not in shown + graded.write_json() + stored()


def test_the_default_key_goes_to_the_default_address_alone(server, mine, monkeypatch):
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    qa.run_agent(sums(1), qa.Model("m", base_url=server.url + "/"))
    headers = {name.lower(): value for name, value in server.seen[0].headers.items()}
    assert (headers["authorization"], headers["openai-project"]) == ("Bearer planted-openai", "planted-project")

    qa.run_agent(sums(1), qa.Model("m", base_url=mine.url, api="responses"))
    qa.grade(answers("Rome"), read_judge({"model": "j", "base_url": mine.url}))
    assert len(mine.seen) == 2
    assert "planted" not in received(mine)


def test_a_worker_sends_its_key_only_to_its_own_default_address(server, mine, monkeypatch):
    sent = pickle.dumps([qa.Model("m"), qa.Model("m", base_url=mine.url, api_key_env="MY_SERVER_KEY")])
    assert b"planted" not in sent
    monkeypatch.setenv("OPENAI_BASE_URL", mine.url)
    qa.run_agent(sums(1), pickle.loads(sent)[0])
    assert len(server.seen) == 1
    assert "planted" not in received(server)


def test_a_sessions_openai_key_does_not_go_to_another_judge(mine):
    judge = as_backend(qa.Model("j", base_url=mine.url, api_key="the-judges"))
    qa.run_agent(sums(1), judge.with_key("planted-session"))
    assert mine.seen[0].headers["Authorization"] == "Bearer the-judges"


def test_a_server_that_wants_a_key_is_told_how_to_get_one(mine):
    mine.reply = lambda seen: plausible(seen) if "planted" in seen.headers["Authorization"] else error(401)
    with pytest.raises(qa.QakitError, match=r"only to OpenAI or OPENAI_BASE_URL.*api_key=.*--api-key-env"):
        qa.run_agent(sums(1), qa.Model("m", base_url=mine.url))
    with pytest.raises(qa.QakitError, match="is not set") as refusal:
        qa.run_agent(sums(1), qa.Model("m", base_url=mine.url, api_key_env="planted-by-mistake"))
    assert "planted" not in str(refusal.value)


def test_tavilys_key_goes_to_tavily_alone(mine):
    with TavilyServer(None, lambda seen: {"query": "q", "results": []}) as other:
        with pytest.raises(qa.QakitError, match=r"only to Tavily.*api_key="):
            qa.Tavily(base_url=other.url).search("a")
        qa.Tavily(base_url=other.url, keyless=True).search("b")
        qa.Tavily("its-own", base_url=other.url).search("c")
    assert [seen.headers.get("Authorization") for seen in other.seen] == [None, "Bearer its-own"]
    assert "planted" not in repr(other.seen)


@pytest.mark.parametrize(
    "body",
    [
        {"api_key": "planted-1"},
        {"auth": {"bearer": ["planted-2"]}},
        {"callback": "https://hooks.example/done?token=planted-3"},
        {"user": VARIABLES["WEATHER_TOKEN"]},
    ],
)
def test_a_key_in_the_body_is_sent_and_not_saved(mine, body):
    plain = {"max_tokens": 9, "eos_token": "<|end|>", "prompt_cache_key": "quiz-one"}
    model = qa.Model("m", base_url=mine.url, extra_body=body, **plain)
    runs = qa.run_agent(sums(1), model, out="run.parquet")
    assert body.items() <= mine.seen[0].body.items()
    assert plain.items() <= json.loads(runs["config"][0])["params"].items()
    assert "planted" not in repr(model) + stored()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("with url: /v1/find?q=a+b&key=abc&n=2 (refused)", "with url: /v1/find?q=a+b&key=[hidden]&n=2 (refused)"),
        ("postgres://me:p@ss@db.example/x", "postgres://[hidden]@db.example/x"),
        ("https://rpc.example/v3/9f86d081884c7d659a2feaa0/block", "https://rpc.example/v3/[hidden]/block"),
        ("sent {'X-Api-Key': 'abc'} and Bearer abcdefgh1", "sent {'X-Api-Key': '[hidden]'} and Bearer [hidden]"),
        ("Authorization: Basic bWU6YWJj api-key: abc123", "Authorization: Basic [hidden] api-key: [hidden]"),
        ("{'authorization': 'Token abc123'}", "{'authorization': '[hidden] [hidden]'}"),
        ("Unexpected token: banana1", None),
        ("KeyError: 'pear', key=apple, code=404, max_tokens=900, https://doi.example/10.1002/14651858.CD000247", None),
    ],
)
def test_what_an_error_keeps(text, shown):
    assert redact(text) == (shown or text)


def test_an_ordinary_word_stays_in_a_tools_result(server, monkeypatch):
    def database() -> str:
        """Name the database."""
        return "postgres"

    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    server.reply = lambda seen: plausible(seen) if seen.results else call("database")
    qa.run_agent(sums(1), "m", tools=[database])
    assert server.seen[1].results == ["postgres"]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("run private.csv --model m --base-url {mine}", "--judge offline"),
        ("run private.csv --model m --base-url {mine} --estimate", "--judge offline"),
        ("run private.csv --model local", "--judge offline"),
        ("run private.csv --model m --base-url {mine} --env source_quality --judge j", "--search tavily"),
        ("serve general_reasoner --tasks private.csv --port 0", "--judge offline"),
        ("report answers.csv", "--judge offline"),
    ],
)
def test_a_command_uses_no_service_that_was_not_named(server, mine, words, advice, capsys, monkeypatch):
    if "serve" in words:
        need("openreward")
    monkeypatch.delenv("TAVILY_API_KEY")
    Path("private.csv").write_text("question,answer\nOur margin?,42\n")
    Path("answers.csv").write_text("question,reference,answer\nOur margin?,42,41\n")
    assert qakit_command(words.format(mine=mine.url).split()) == 1
    assert advice in capsys.readouterr().err
    assert not server.seen + mine.seen


def test_the_flags_name_each_service_and_its_key(server, mine, capsys, monkeypatch):
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    Path("private.csv").write_text("question,answer\nOur margin?,42\n")
    command = ["run", "private.csv", "--model", "m", "--base-url", mine.url, "--api-key-env", "MY_SERVER_KEY"]
    assert qakit_command([*command, "--judge", "j"]) == 0
    assert ([seen.is_judge for seen in mine.seen], server.seen) == ([False, True], [])

    assert qakit_command(command) == 1
    advised = capsys.readouterr().err.rpartition(" add ")[2].split()
    assert qakit_command([*command, *advised]) == 0
    assert [seen.headers["Authorization"] for seen in server.seen] == ["Bearer planted-openai"]

    Path("answers.csv").write_text("question,reference,answer\nOur margin?,42,41\n")
    judge = ["--judge", "j", "--judge-base-url", mine.url, "--judge-api-key-env", "MY_SERVER_KEY"]
    assert qakit_command(["report", "answers.csv", *judge]) == 0
    assert [seen.headers["Authorization"] for seen in mine.seen] == ["Bearer planted-mine"] * 3
    assert "planted" not in "".join(capsys.readouterr()) + stored()


@pytest.mark.parametrize(
    "judged",
    [
        "grader=qa.Judge()",
        "grader=[qa.Rules(), qa.Judge(prompt='Is it right?')]",
        "labels=['42', '7'], rubrics={'r': {'kind': (1, qa.Judge(prompt='Kind?', scores={'yes': 1, 'no': 0}))}}",
    ],
)
def test_an_environments_judge_must_be_named_too(server, mine, judged, capsys):
    module = f"env_{len(judged)}"
    Path(f"{module}.py").write_text(f"import qakit as qa\nenv = qa.Environment('{module}', {judged})")
    Path("private.csv").write_text("question,answer\nOur margin?,7\n")
    command = ["run", "private.csv", "--env", f"{module}:env", "--model", "m", "--base-url", mine.url]
    assert qakit_command(command) == 1
    assert not server.seen + mine.seen
    advised = capsys.readouterr().err.rpartition(" add ")[2].split()
    assert qakit_command([*command, *advised]) == 0
    assert len(mine.seen) == 1

    server.seen.clear()
    Path("answers.csv").write_text("question,reference,answer\nOur costs?,7,about seven or so\n")
    assert qakit_command(["report", "answers.csv", "--env", f"{module}:env"]) == judged.startswith("grader")
    assert not server.seen


def test_a_number_in_a_header_is_sent_as_text(mine):
    qa.run_agent(sums(1), qa.Model("m", base_url=mine.url, extra_headers={"X-Replica": 2}))
    assert {name.lower(): value for name, value in mine.seen[0].headers.items()}["x-replica"] == "2"
