"""The public surface: signatures, the command line, and the routes of `qakit serve`."""

import argparse
import contextlib
import importlib
import inspect
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import httpx

import qakit as qa
from golden.program import ENVIRONMENTS, REVIEWS, starter

MODULES = ["qakit", "qakit.plots", "qakit.adapters.trl", "qakit.adapters.verifiers"]


def described(thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return {"is": "exception"}
    if not callable(thing):
        return {"is": "module" if inspect.ismodule(thing) else "attribute"}
    arguments = {}
    for name, parameter in inspect.signature(thing).parameters.items():
        arguments[name] = {"kind": parameter.kind.name.lower()}
        if parameter.default is not parameter.empty:
            arguments[name]["default"] = repr(parameter.default)
    return {"arguments": arguments}


def signatures():
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found[f"{module.__name__}.{name}"] = described(getattr(module, name))
    objects = [qa.Judge("m"), qa.Library(REVIEWS), qa.Model("m"), qa.Overlap(), qa.Rules(), qa.Tavily("key")]
    for thing in objects:
        for name in dir(thing):
            if not name.startswith("_"):
                found[f"{type(thing).__name__}().{name}"] = described(getattr(thing, name))
    return found


def qakit_command(*words):
    """Run `python -m qakit` in this process."""
    with mock.patch.object(sys, "argv", ["qakit", *words]):
        try:
            runpy.run_module("qakit", run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, f"qakit {' '.join(words)} exited with {stop.code}"


def flags_of(parser):
    found, position = {}, 0
    for action in parser._actions:
        position += not action.option_strings
        for flag in action.option_strings or [f"argument {position}"]:
            found[flag] = {
                "required": action.required,
                "default": action.default,
                "count": action.nargs,
                "repeats": isinstance(action, argparse._AppendAction),
                "number": action.type.__name__ if action.type in (int, float) else None,
                "choices": action.choices and list(action.choices),
            }
    return found


def commands():
    parsers = []

    def capture(parser, *args, **kwargs):
        parsers.append(parser)
        raise SystemExit(0)

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", capture):
        qakit_command("--help")
    (chooser,) = [action for action in parsers[0]._actions if isinstance(action, argparse._SubParsersAction)]
    return {f"qakit {name}": flags_of(parser) for name, parser in chooser.choices.items()}


@contextlib.contextmanager
def serving(name):
    words = ["serve", name, "--port", "0", "--split", "starter", "--judge", "offline"]
    environment = {**os.environ, "PYTHONPATH": str(Path(qa.__file__).parents[1])}
    command = [sys.executable, "-m", "qakit", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def body_of(reply):
    if not reply.headers["content-type"].startswith("text/event-stream"):
        return reply.json()
    # The first event is a random id. The others are the result, in pieces.
    pieces = [line.removeprefix("data: ") for line in reply.text.splitlines() if line.startswith("data: ")]
    text = "".join(pieces[1:])
    return json.loads(text) if text else None


def visits(name):
    """List one client's requests: a label, the path, and the body if it is a POST."""
    task, split = starter(name).row(0, named=True), {"split": "starter"}
    calls = {
        "pubmedqa": [
            ("submit_answer", {"answer": f"<think>The trial shows it.</think>\\boxed{{{task['reference']}}}"})
        ],
        "general_reasoner": [("answer", {"answer": task["reference"]})],
        "source_quality": [
            ("web_search", {"query": task["question"]}),
            ("fetch_url", {"url": task.get("review_url"), "find": task.get("excluded_study_ref")}),
            ("submit_answer", {"explanation": "From the table.", "answer": task["reference"]}),
        ],
    }
    return [
        ("/health", None),
        ("/list_environments", None),
        (f"/{name}/tools", None),
        (f"/{name}/splits", None),
        (f"/{name}/tasks", split),
        (f"/{name}/num_tasks", split),
        (f"/{name}/task", {**split, "index": 1}),
        (f"/{name}/task_range", {**split, "start": 1, "stop": 3}),
        ("/create_session", {}),
        ("/create", {**split, "index": 0}),
        ("/ping", {}),
        (f"/{name}/task_tools", None),
        (f"/{name}/prompt", None),
        (f"/{name}/messages", None),
        *((f"/{name}/call", {"name": tool, "input": arguments}) for tool, arguments in calls[name]),
        ("/delete", {}),
        ("/delete_session", {}),
    ]


def routes():
    found = {}
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(serving(name)) for name in ENVIRONMENTS}
        for name, process in processes.items():
            (url,) = [word for word in process.stdout.readline().split() if word.startswith("http://127.0.0.1:")]
            client = httpx.Client(base_url=url, headers={"X-Session-ID": "golden"}, timeout=60, trust_env=False)
            stack.enter_context(client)
            found[f"{name}: GET /version"] = {"status": client.get("/version").status_code}
            for path, body in visits(name):
                reply = client.get(path) if body is None else client.post(path, json=body)
                label = f"{name}: {reply.request.method} {path} {(body or {}).get('name', '')}".strip()
                found[label] = {"status": reply.status_code}
                if path != "/create_session":  # its body is a random id
                    found[label]["body"] = body_of(reply)
    return found
