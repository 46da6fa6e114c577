import hashlib
import json
import os
import pickle
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from conftest import need
from helpers import starters, sums
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from servers import call, error, plausible, raw

import qakit as qa
from qakit.models import embedded

both_wires = pytest.mark.parametrize("api", ["chat", "responses"])


def one(model="m", env="pubmedqa", **options):
    return qa.run_agent(qa.load_tasks(env, split="starter", n=1), model, **options).row(0, named=True)


def test_the_wire_follows_the_address():
    assert qa.Model("gpt-6-luna").api == "responses"
    assert qa.Model("m", base_url="http://127.0.0.1:1/v1").api == "chat"
    assert pickle.loads(pickle.dumps(qa.Model("m", top_p=0.5))).params == {"top_p": 0.5}


def test_a_setting_that_would_be_ignored_is_refused():
    with pytest.raises(qa.QakitError, match="ignores reasoning_effort"):
        qa.Model("claude", base_url="https://api.anthropic.com/v1/", reasoning_effort="high")


def test_only_what_the_user_set_is_sent(server):
    one()
    one(qa.Model("m", api="responses", max_tokens=9, reasoning_effort="low"))
    assert set(server.seen[0].body) == {"model", "messages"}
    sent = {key: value for key, value in server.seen[1].body.items() if key != "input"}
    assert sent.pop("include") == ["reasoning.encrypted_content"]
    assert sent == {"model": "m", "store": False, "max_output_tokens": 9, "reasoning": {"effort": "low"}}


@both_wires
def test_separate_reasoning_counts_as_a_think_block(server, api):
    server.reply = lambda seen: {"role": "assistant", "content": "\\boxed{no}", "reasoning": "Hm."}
    row = one(qa.Model("m", api=api, price=(1, 10)))
    assert (row["response"], row["thinking"], row["answer"]) == ("<think>Hm.</think>\\boxed{no}", "Hm.", "no")
    assert row["cost_usd"] == pytest.approx(300e-6)


@both_wires
def test_reasoning_that_uses_up_the_limit(server, api):
    server.reply = lambda seen: {"role": "assistant", "content": None, "finish_reason": "length"}
    row = one(qa.Model("m", api=api))
    assert (row["stop"], row["answer"], row["cost_usd"]) == ("max_tokens", None, None)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        (None, None),
        ({"prompt_tokens": 5}, None),
        ({"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}, 114e-6),
        ({"prompt_tokens": 300_000, "completion_tokens": 1000}, 0.06075),
    ],
)
def test_cost(server, usage, cost):
    server.reply = lambda seen: raw(
        {"choices": [{"message": {"content": [{"type": "text", "text": "no"}]}}], "usage": usage}
    )
    row = one("gpt-6-luna")
    assert (row["answer"], row["cost_usd"]) == ("no", pytest.approx(cost))


def test_commentary_is_not_graded(server):
    def message(phase, text):
        return {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}

    server.reply = lambda seen: raw({"output": [message("commentary", "\\boxed{no}"), message("final_answer", "Yes")]})
    assert one(qa.Model("m", api="responses"))["answer"] == "yes"


def calling(name, arguments, **more):
    return {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}


@both_wires
@pytest.mark.parametrize(
    ("first", "answer", "turns"),
    [
        (calling("answer", {"answer": "7"}, id=None), "7", 1),
        (calling("functions.Answer", '{"answer": 1.10,}'), "1.10", 1),
        (calling("answer", "{'answer': '7'}"), "7", 1),
        (calling("answer", json.dumps('{"answer": "7"}')), "7", 1),
        (calling("answer", r'{"answer": "\frac{1}{\sqrt{2}}"}'), r"\frac{1}{\sqrt{2}}", 1),
        (calling("answer", r'{"answer": "a\ud83e"}'), "a\ufffd", 1),
        (calling("answer", '{"answer": "7', id=""), "mended", 2),
        (calling("solve", "{}", id=None), "mended", 2),
        (calling("answer", "{}"), "mended", 2),
        ("<think>Hm.</think>It is \\boxed{\\frac{1}{2}}.", "\\frac{1}{2}", 1),
        ("<think>Hm.</think> Paris \ud83e", "Paris \ufffd", 1),
    ],
)
def test_odd_tool_calls_are_repaired_or_reported(server, api, first, answer, turns):
    server.reply = lambda seen: call("answer", answer="mended") if seen.results else first
    row = one(qa.Model("m", api=api), "general_reasoner", out="saved.parquet")
    assert (row["answer"], row["turns"]) == (answer, turns)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("{}[]\":,\\'answer1. ", max_size=30) | st.text(max_size=20))
def test_no_arguments_crash_an_episode(arguments):
    runs = qa.run_agent(sums(1), lambda messages: calling("answer", arguments), progress=False)
    assert runs["stop"][0] in ("answered", "no_answer", "max_turns")


def test_reasoning_details_go_back_on_tool_turns(server):
    details = [{"type": "reasoning.encrypted", "data": "x"}]
    server.reply = lambda seen: (
        plausible(seen) if seen.results else {**calling("x", "{}"), "reasoning_details": details}
    )
    one(env="general_reasoner")
    assert server.seen[1].messages[2]["reasoning_details"] == details


@pytest.mark.parametrize(
    "refusal",
    [lambda: error(400, "Blocked.", "invalid_prompt"), lambda: {"role": "assistant", "content": None, "refusal": "No"}],
)
def test_a_refusal_is_scored(server, refusal):
    server.reply = lambda seen: refusal()
    graded = qa.reward_breakdown(qa.grade(qa.run_agent(qa.load_tasks("pubmedqa", split="starter", n=1), "m")))
    assert graded.select("stop", "verdict", "reward").row(0) == ("refused", "no_answer", 0)


@both_wires
def test_real_questions_run_and_are_judged(data, server, api):
    tasks = qa.load_tasks(data / "webinstruct/sample.jsonl")
    known = dict(tasks["prompt", "reference"].head(20).iter_rows())
    server.reply = lambda seen: plausible(seen) if seen.is_judge else call("answer", answer=known.get(seen.prompt, "?"))
    graded = qa.grade(qa.run_agent(tasks, qa.Model("m", api=api)), qa.Judge(qa.Model("j", api=api)))
    assert graded["correct"].to_list() == [True] * 20 + [False] * 26


@pytest.mark.skipif(not os.environ.get("CI"), reason="downloads a model: run with CI=true")
@pytest.mark.slow
def test_the_embedded_model(monkeypatch):
    need("mistralrs")
    tasks = starters(1)
    runs = qa.run_agent(tasks, "local", search=False)
    assert runs["stop"].to_list() == ["answered"] * 3
    assert json.loads(runs["config"][0])["constrained"] is True
    assert qa.reward_breakdown(qa.grade(runs, qa.Overlap()))["r_format"][0] == 1
    free = one(qa.Model("local", constrain=False, max_tokens=4))
    assert (json.loads(free["config"])["constrained"], free["output_tokens"] <= 4) == (False, True)
    monkeypatch.setattr("qakit.models.embedded._load", None)
    assert qa.run_agent(tasks, "local", search=False).equals(runs)


def test_the_default_models_files_are_asked_for_by_name(monkeypatch, tmp_path):
    """A mirror that serves files and refuses every listing. Once they are there, it is not asked again."""
    seen = []

    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            seen.append(self.path)
            self.send_response(200 if "/resolve/" in self.path else 403)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest()[:40])
            self.send_header("Content-Length", "2")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"{}")

    with HTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{mirror.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        try:
            folder = Path(embedded._download(embedded.DEFAULT, None))
            assert {"config.json", "model.safetensors", "tokenizer.json"} <= {file.name for file in folder.iterdir()}
            seen.clear()
            assert Path(embedded._download(embedded.DEFAULT, None)) == folder
            assert not seen
        finally:
            mirror.shutdown()
