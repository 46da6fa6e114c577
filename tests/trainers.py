"""What the adapters' tests share: a scripted model with mixed results, and the rewards that a notebook gives it."""

import contextlib
import functools
import json
import socket
import threading

from servers import call, plausible, researcher

import qakit as qa

NAMES = ["pubmedqa", "general_reasoner", "source_quality"]
PUBMED_REPLIES = [
    {"content": "<think>The results show a significant effect. However, the trial was small.</think>\\boxed{%s}"},
    {"content": "\\boxed{%s}", "reasoning_content": "Reasoning that the server returns in a field of its own."},
    {"content": "Final answer: %s"},
    {"content": "<think>I would say %s, but I never finish", "finish_reason": "length"},
    {"content": "<think>Not %s.</think>\\boxed{maybe}"},
    {"content": "No idea, not even %s."},
]


@functools.cache
def starter(name):
    return qa.load_tasks(name, split="starter")


def scripted(name, messages):
    """Give the next assistant message. Each task is played in its own way."""
    tasks = starter(name)
    number = tasks["prompt"].index_of(next(m["content"] for m in messages if m["role"] == "user"))
    right, turn = tasks["reference"][number], sum(m["role"] == "assistant" for m in messages)
    if name == "pubmedqa":
        reply = PUBMED_REPLIES[number % 6]
        return {"role": "assistant", **reply, "content": reply["content"] % right}
    if name == "source_quality":
        if number % 3 == 2:
            return call("submit_answer", explanation="A guess.", answer="Too old")
        return call("fetch_url", url="nowhere") if number == 3 else researcher(messages)
    return [
        call("answer", answer=right),
        call("answer", answer="a wrong one"),
        {"role": "assistant", "content": f"So it is \\boxed{{{right}}}"},
        call("answer", answer=right) if turn else call("answer", result=right),
        call("calculator", sum="1+1"),
        call("answer", answer=" "),
    ][number % 6]


def playing(name):
    """Give the test server's replies: the scripted model's, and a judge's."""
    return lambda seen: plausible(seen) if seen.is_judge else scripted(name, seen.messages)


def notebook(name, count=6, max_turns=None, **rewards):
    """Run, grade and reward the first starter tasks on the test server."""
    runs = qa.run_agent(starter(name).head(count), "policy", max_turns=max_turns, cache=False, progress=False)
    scored = qa.reward_breakdown(qa.grade(runs, cache=False, progress=False), **rewards)
    assert scored["reward"].n_unique() > 1
    return scored


def asked(server):
    """Return the messages and tools of each request to the model since the last call."""
    turns = [[[m["content"] or "" for m in s.messages], s.body.get("tools")] for s in server.seen if not s.is_judge]
    server.seen.clear()
    return sorted(json.dumps(turn, sort_keys=True) for turn in turns)


def evaluate(vf, env, server, count=6, **options):
    client = vf.ClientConfig(api_base_url=server.url, api_key_var="POLICY_KEY", max_retries=0)
    results = env.evaluate_sync(client, "policy", num_examples=count, **options)
    return sorted(results["outputs"], key=lambda row: row["example_id"])


def point_at(monkeypatch, url):
    for name in ("OPENREWARD_URL", "OPENREWARD_API_URL", "OPENREWARD_SESSION_URL"):
        monkeypatch.setenv(name, url)


@contextlib.contextmanager
def hosting(app):
    import uvicorn
    from sse_starlette.sse import AppStatus

    AppStatus.should_exit_event = None  # a global that belongs to the last server's event loop
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=host.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            host.should_exit = True
            thread.join()
