import contextlib
import dataclasses
import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from conftest import need
from helpers import blocks, qakit_command
from servers import TavilyServer, error, raw
from trainers import NAMES, hosting, notebook, playing, point_at, scripted, starter

import qakit as qa
from qakit.adapters.openreward import application
from qakit.adapters.scorer import Scorer
from qakit.envs import environment
from qakit.envs.source_quality.tasks import LIBRARY


@pytest.fixture
def stack():
    need("openreward")
    with contextlib.ExitStack() as running:
        yield running


@pytest.fixture
def connect(stack, monkeypatch):
    """Give the real client's view of the environment at an address."""

    def connect(url, name, key="any"):
        point_at(monkeypatch, url)
        return stack.enter_context(need("openreward").OpenReward(api_key=key)).environments.get(name)

    return connect


@pytest.fixture
def serve(stack, connect):
    def serve(name, grader=None, search=None, rubric=None, splits=None):
        app = application(Scorer(environment(name), grader, rubric), splits=splits, search=search)
        serve.url = stack.enter_context(hosting(app))
        return connect(serve.url, name)

    return serve


def play(name, session):
    """Play as a harness would, and give the last output. The turn limit is the harness's own."""
    messages = session.get_messages(format="openai")
    for _ in range(5):
        said = scripted(name, messages)
        if not said.get("tool_calls"):
            thinking = f"<think>{said['reasoning_content']}</think>" if "reasoning_content" in said else ""
            return session.call_terminal_tool(thinking + said["content"])
        function = said["tool_calls"][0]["function"]
        output = session.call_tool(function["name"], json.loads(function["arguments"]))
        if output.finished:
            return output
        assert output.reward is None
        messages += [said, {"role": "tool", "content": output.blocks[0].text}]
    return session.call_terminal_tool("")


@pytest.mark.parametrize("name", NAMES)
def test_the_client_gets_the_notebooks_prompts_tools_and_rewards(server, serve, name):
    server.reply = playing(name)
    scored = notebook(name, 4)
    env = serve(name)
    if tools := server.seen[0].body.get("tools"):
        served = {tool.name: [tool.description, tool.input_schema] for tool in env.list_tools()}
        assert served == {
            t["function"]["name"]: [t["function"]["description"], t["function"]["parameters"]] for t in tools
        }
    for task, row in zip(env.list_tasks("starter"), scored.iter_rows(named=True), strict=False):
        with env.session(task) as session:
            assert session.get_prompt()[0].text == "\n\n".join(message["content"] for message in row["messages"][:2])
            output = play(name, session)
        assert (output.reward, output.finished, output.metadata["verdict"]) == (row["reward"], True, row["verdict"])
        assert output.metadata["components"] == {part: row[f"r_{part}"] for part in json.loads(row["weights"])}


def test_the_command_serves_on_loopback_behind_its_token(connect, stack):
    command = [sys.executable, "-m", "qakit", "serve", "pubmedqa", "--port", "0", "--split", "starter"]
    command += ["--rubric", "accuracy", "--token", "open-sesame"]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(process.kill)
    url = process.stdout.readline().split()[3]
    assert url.startswith("http://127.0.0.1:")
    for path in ("/health", "/list_environments", "/pubmedqa/tools", "/docs"):
        assert httpx.get(url + path).status_code == 401
    with pytest.raises(Exception, match="token"):
        connect(url, "pubmedqa", "open-barley").list_splits()
    env = connect(url, "pubmedqa", "open-sesame")
    assert env.list_splits() == ["starter"] and [tool.name for tool in env.list_tools()] == ["submit_answer"]
    with env.session(split="starter", index=0) as session:
        reply = f"<think>Hm.</think>\\boxed{{{starter('pubmedqa')['reference'][0]}}}"
        output = session.call_tool("submit_answer", {"answer": reply})
    assert (output.reward, output.metadata["components"]) == (1, {"accuracy": 1, "format": 1})
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.invalid"])
@pytest.mark.parametrize("token", [[], ["--token", " "]])
def test_any_other_address_needs_a_token(host, token, capsys, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *args, **kwargs: pytest.fail("It must not listen."))
    assert qakit_command(["serve", "pubmedqa", "--host", host, *token]) == 1
    assert "--token" in capsys.readouterr().err


def test_mistakes_show_at_the_start(stack, capsys):
    taken = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    for flags, said in [(["--split", "tset"], "no split"), (["--rubric", "kind"], "no rubric"), ([], "another --port")]:
        assert qakit_command(["serve", "pubmedqa", "--port", str(taken), *flags]) == 1
        assert said in capsys.readouterr().err


def test_without_a_token_only_loopback_names_are_answered(serve):
    serve("pubmedqa")
    assert httpx.get(serve.url + "/health", headers={"Host": "localhost:1"}).status_code == 200
    assert httpx.get(serve.url + "/health", headers={"Host": "example.invalid"}).status_code == 403


def test_references_stay_on_the_server(serve):
    env, tasks = serve("source_quality", [qa.Rules(), qa.Overlap()]), starter("source_quality")
    listed = env.list_tasks("starter")
    assert len(listed) == env.num_tasks("starter") == tasks.height
    assert env.get_task("starter", 2).task_spec == listed[2].task_spec
    assert {key for task in listed for key in task.task_spec} == {"split", "index", "source_id", "domain", "question"}
    spec = {**listed[0].task_spec, "answer": "Bananas", "reference": "Bananas", "question": "Which fruit?"}
    with env.session(dataclasses.replace(listed[0], task_spec=spec)) as session:
        assert session.get_prompt()[0].text.endswith(tasks["prompt"][0])
        output = session.call_tool("submit_answer", {"explanation": "", "answer": "Bananas"})
    assert output.reward == 0 and tasks["reference"][0] not in repr(output)
    for odd in ({"question": "Which fruit?", "answer": "Bananas"}, {**spec, "index": 999}, {**spec, "split": ["x"]}):
        with (
            pytest.raises(Exception, match="no such task"),
            env.session(dataclasses.replace(listed[0], task_spec=odd)),
        ):
            pass
    with pytest.raises(Exception, match="unknown toolset"), env.session(listed[0], toolset="backsearch"):
        pass


def test_an_episode_takes_one_submission(server, serve):
    def submit(answer):
        try:
            return session.call_tool("answer", {"answer": answer}).finished
        except need("openreward").api.errors.ToolCallError as refusal:
            return refusal.reason

    with serve("general_reasoner").session(split="starter", index=0) as session, ThreadPoolExecutor() as pool:
        assert sorted(map(str, pool.map(submit, "abc"))) == ["True", "episode_finished", "episode_finished"]
        with pytest.raises(Exception, match="finished"):
            session.call_terminal_tool("d")
    assert len(server.seen) == 1


@pytest.mark.filterwarnings("ignore:grade has no result")
@pytest.mark.parametrize("trouble", ["down", "key", "unreadable"])
def test_a_judges_failure_is_an_error_and_allows_no_second_try(server, serve, short_waits, trouble):
    server.reply = lambda seen: {"down": error(500), "key": error(401), "unreadable": "It should be SECRET"}[trouble]
    with serve("general_reasoner").session(split="starter", index=0) as session:
        with pytest.raises(need("openreward").api.errors.ToolFailed) as failure:
            session.call_tool("answer", {"answer": "7"})
        assert "SECRET" not in str(failure.value)
    # The real client drops a failed session, so the second try is made by hand.
    with httpx.Client(base_url=serve.url, headers={"X-Session-ID": "by-hand"}) as http:
        http.post("/create", json={"split": "starter", "index": 0}).raise_for_status()
        body = {"name": "answer", "input": {"answer": "7"}}
        assert "event: error" in http.post("/general_reasoner/call", json=body).text
        server.reply = server.usual
        assert "has ended" in http.post("/general_reasoner/call", json=body).text


def test_each_session_spends_its_own_keys(server, serve, stack, monkeypatch, capfd):
    tavily = stack.enter_context(TavilyServer(qa.Library(LIBRARY)))
    monkeypatch.setattr("qakit.search.tavily._URL", tavily.url)  # TAVILY_API_KEY goes to no other address
    env = serve("source_quality", qa.Judge(), qa.Tavily(base_url=tavily.url))
    monkeypatch.setenv("OPENAI_API_KEY", "openai-of-the-server")
    monkeypatch.setenv("TAVILY_API_KEY", "tavily-of-the-server")
    for who in ("of-first", "of-second", "of-the-server"):
        secrets = {} if "server" in who else {"openai_api_key": f"openai-{who}", "tavily_api_key": f"tavily-{who}"}
        with env.session(split="starter", index=0, secrets=secrets) as session:
            assert "URL: " in session.call_tool("web_search", {"query": f"ginger {len(tavily.seen)}"}).blocks[0].text
            session.call_tool("submit_answer", {"explanation": "", "answer": f"Reason {len(server.seen)}"})
        assert tavily.seen[-1].headers["Authorization"] == f"Bearer tavily-{who}"
        assert server.seen[-1].headers["Authorization"] == f"Bearer openai-{who}"
    assert "of-first" not in "".join(capfd.readouterr())


def test_missing_keys_name_their_secret(serve, stack):
    tavily = stack.enter_context(TavilyServer(None))
    env = serve("source_quality", qa.Judge(), qa.Tavily(base_url=tavily.url))
    with pytest.raises(Exception, match="openai_api_key"), env.session(split="starter", index=0):
        pass
    with (
        env.session(split="starter", index=0, secrets={"openai_api_key": "never used"}) as session,
        pytest.raises(need("openreward").api.errors.ToolFailed, match="tavily_api_key"),
    ):
        session.call_tool("web_search", {"query": "ginger"})


def test_a_search_outage_is_an_error(server, serve, stack, short_waits):
    tavily = stack.enter_context(TavilyServer(None, lambda seen: raw({}, 503)))
    with (
        serve("source_quality", search=qa.Tavily("key", base_url=tavily.url)).session(split="starter", index=0) as one,
        pytest.raises(need("openreward").api.errors.ToolFailed, match="no reward"),
    ):
        one.call_tool("web_search", {"query": "ginger"})


def test_closed_book_and_a_split_that_cannot_be_loaded(serve):
    env = serve("source_quality", qa.Overlap(), search=False)
    assert env.list_splits() == ["train", "starter"] and [tool.name for tool in env.list_tools()] == ["submit_answer"]
    with pytest.raises(Exception, match="OPENREWARD_API_KEY"):
        env.list_tasks("train")


# Getting the published source_quality tasks.

PUBLISHED = [
    {
        "id": f"PMC1 Lee 200{number}",
        "question": f'Why was the study "Lee 200{number}" excluded?',
        "answer": "Not an RCT\u2010like\u00a0design",
        "review_url": "https://reviews.invalid/PMC1/",
        "excluded_study_ref": study,
        "excluded_study_doi": doi,
        "research_question": "Does it work?",
        "exclusion_domain": "Oncology",
    }
    for number, (study, doi) in enumerate([("Lee 2000", "10.1/x"), ("Table S2", "")])
]


def publishing(specs, key="the-right-key"):
    """Give openreward's own server with a listing, behind a check of the key as the hosted service has one."""
    import openreward.environments as ors
    from starlette.responses import JSONResponse

    class SourceQualityTrain(ors.Environment):
        list_splits = classmethod(lambda cls: ["train"])
        list_tasks = classmethod(lambda cls, split: specs)

        def get_prompt(self):
            return []

        @ors.tool
        def submit_answer(self) -> ors.ToolOutput:
            return ors.ToolOutput(blocks=[])

    inner = ors.Server([SourceQualityTrain]).app

    async def app(scope, receive, send):
        given = dict(scope.get("headers", ())).get(b"x-api-key", key.encode()).decode()
        await (inner if given == key else JSONResponse({"detail": f"Bad key {given}"}, 401))(scope, receive, send)

    return hosting(app)


def test_the_published_tasks_need_the_key_and_the_server_once(stack, monkeypatch):
    with publishing(PUBLISHED) as url:
        point_at(monkeypatch, url)
        monkeypatch.setenv("OPENREWARD_API_KEY", "the-right-key")
        tasks = qa.load_tasks("source_quality")
    renamed = {"source_id": "id", "reference": "answer"}
    fields = tasks.drop("task_id").rename(renamed).select(list(PUBLISHED[0])).fill_null("")
    assert fields.to_dicts() == PUBLISHED
    assert tasks["junk_reference"].to_list() == [False, True] and tasks["cluster"].n_unique() == 1
    monkeypatch.delenv("OPENREWARD_API_KEY")
    assert qa.load_tasks("source_quality").equals(tasks)


@pytest.mark.parametrize(
    ("trouble", "said"),
    [("key", "refused the key"), ("no key", "needs a key"), ("dead", "Cannot connect"), ("hidden", "no questions")],
)
def test_a_failed_download_says_why_and_keeps_nothing(stack, monkeypatch, tmp_path, trouble, said):
    if trouble == "dead":
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        point_at(monkeypatch, f"http://127.0.0.1:{closed.getsockname()[1]}")
    else:
        point_at(monkeypatch, stack.enter_context(publishing([{"question": "Why?"}])))
    monkeypatch.setenv("OPENREWARD_API_KEY", {"key": "a-mistyped-key", "no key": ""}.get(trouble, "the-right-key"))
    with pytest.raises(qa.QakitError, match=said) as failure:
        qa.load_tasks("source_quality")
    assert "starter" in str(failure.value) and "mistyped" not in str(failure.value) and "\x1b" not in str(failure.value)
    assert not list(tmp_path.rglob("*.jsonl"))


def test_a_server_that_never_answers_is_given_up(stack, monkeypatch):
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    point_at(monkeypatch, f"http://127.0.0.1:{silent.getsockname()[1]}")
    monkeypatch.setenv("OPENREWARD_API_KEY", "the-right-key")
    monkeypatch.setattr("qakit.envs.source_quality.tasks._CONTACT_SECONDS", 0.2)
    with pytest.raises(qa.QakitError, match="no answer"):
        qa.load_tasks("source_quality")


def test_the_manuals_example(serve, server, monkeypatch):
    serve("general_reasoner")
    monkeypatch.setenv("OPENAI_API_KEY", "the session's")
    (example,) = [code for code in blocks(Path(__file__).parents[2] / "docs/training.md", "py") if "OpenReward" in code]
    printed = []
    exec(example.replace("http://127.0.0.1:8080", serve.url), {"print": lambda *values: printed.extend(values)})
    assert printed[-1] in (0, 1)
    assert [seen.headers["Authorization"] for seen in server.seen] == ["Bearer the session's"]


def test_an_undecided_answer_earns_nothing_and_says_so(serve):
    with serve("general_reasoner", lambda row: None).session(split="starter", index=0) as session:
        output = session.call_tool("answer", {"answer": "Some prose."})
    assert (output.reward, output.metadata["verdict"], output.metadata["undecided"]) == (0, None, True)


def test_a_conversation_is_asked_whole(stack, connect):
    said = [("system", "Be kind."), ("user", "6 x 6?"), ("assistant", "36"), ("user", "And 6 x 7?")]
    prompt = [{"role": role, "content": text} for role, text in said]
    own_turns = (1, lambda row: row["turns"] * (row["prompt"] == "And 6 x 7?"))
    env = qa.Environment("chat", system="", rubrics={"main": {"own_turns": own_turns}}, grader=qa.Rules())
    tasks = qa.load_tasks([{"prompt": prompt, "answer": "42"}], env=env)
    served = connect(stack.enter_context(hosting(application(Scorer(env), tasks=tasks))), "chat")
    with served.session(split="train", index=0) as session:
        assert [(each["role"], each["content"]) for each in session.get_messages(format="openai")] == said
        assert "[assistant]\n36" in session.get_prompt()[0].text
        assert session.call_terminal_tool("42").reward == 1
