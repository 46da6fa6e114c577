"""Check qakit against a real llama.cpp server. Not run in CI; see docs/models.md.

    python tests/llama_server.py model.gguf [path of llama-server]

Any small chat model will do. It is started on 127.0.0.1 with one thread, and four slots that share 512 tokens.
A grammar makes the model say what each check needs, so the results do not depend on its ability.
"""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

import qakit as qa

WINDOW = 512
FILLER = "The sky is blue and the grass is green. "  # ten tokens
CROWDED = "Context size has been exceeded"


@contextlib.contextmanager
def llama_server(program, weights, log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --ctx-size {WINDOW} --threads 1 --threads-batch 1 --jinja --offline"
    with log.open("w") as output:
        process = subprocess.Popen([program, "--model", weights, *flags.split()], stdout=output, stderr=output)
    try:
        while not is_up(f"http://127.0.0.1:{port}/health"):
            assert process.poll() is None, log.read_text()[-2000:]
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait()


def is_up(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def read(page: str) -> str:
    """Read a long page."""
    return FILLER * 60


def play(url, sentences, says, *, count=1, tools=(), concurrency=1, **settings):
    """Give each row's `stop` and `correct`, for prompts of so many sentences."""
    rows = [
        {"question": f"{number}. {FILLER * sentences}What is 6 times 7?", "answer": "42"} for number in range(count)
    ]
    env = qa.Environment("plain", system="Answer briefly.", tools=tools, max_turns=4)
    model = qa.Model("small", base_url=url, grammar=f"root ::= {json.dumps(says)}", temperature=0, **settings)
    runs = qa.run_agent(qa.load_tasks(rows, env=env), model, concurrency=concurrency, cache=False, progress=False)
    return qa.grade(runs, qa.Rules(), progress=False).select("stop", "correct").rows()


def check(name, found, expected):
    print(f"{'ok    ' if found == expected else 'FAILED'} {name}: {found}", flush=True)
    return found == expected


def main(weights, program="llama-server"):
    right = "It is \\boxed{42}."
    a_call = '<tool_call>{"name": "read", "arguments": {"page": "1"}}</tool_call>'
    with_tool = {"tools": [read], "tool_choice": "none"}  # a grammar needs this; the call is then left in the text
    answered = [("answered", True)]
    with tempfile.TemporaryDirectory() as folder, llama_server(program, weights, log := Path(folder, "log")) as url:
        passed = [
            check("alone", play(url, 22, right), answered),
            check("four at once", play(url, 22, right, count=4, concurrency=4), answered * 4),
            check("they crowded each other out", CROWDED in log.read_text(), True),
            check("four at once, streamed", play(url, 22, right, count=4, concurrency=4, stream=True), answered * 4),
            check("streamed on Responses", play(url, 1, right, api="responses", stream=True), answered),
            check("a reply outgrows the window", play(url, 44, FILLER * 20), [("max_tokens", False)]),
            check("an episode outgrows the window", play(url, 1, a_call, **with_tool), [("max_tokens", False)]),
            check("a prompt never fitted", play(url, 60, right), [("error", None)]),
        ]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
