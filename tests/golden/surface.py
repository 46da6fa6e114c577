"""The public surface: signatures, the command line, and the routes of `qakit serve`."""

import argparse
import importlib
import inspect
import json
import runpy
import sys
from unittest import mock

import qakit as qa
from golden.program import ENVIRONMENTS, REVIEWS, starter

MODULES = ["qakit", "qakit.plots", "qakit.adapters.trl", "qakit.adapters.verifiers"]
UNSTEADY_ROUTES = ("/version", "/create_session")  # only their status is pinned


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


def body_of(reply):
    if not reply.headers["content-type"].startswith("text/event-stream"):
        return reply.json()
    # The first event is a random id. The others are the result, in pieces.
    pieces = [line.removeprefix("data: ") for line in reply.text.splitlines() if line.startswith("data: ")]
    text = "".join(pieces[1:])
    return json.loads(text) if text else None


def visits(name):
    """List one client's requests: the path, and the body if it is a POST."""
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
        ("/version", None),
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


def visit(name, app):
    from sse_starlette.sse import AppStatus
    from starlette.testclient import TestClient

    AppStatus.should_exit_event = None  # a global that belongs to the last server's event loop
    with TestClient(app, base_url="http://127.0.0.1", headers={"X-Session-ID": "golden"}) as client:
        for path, body in visits(name):
            reply = client.get(path) if body is None else client.post(path, json=body)
            label = f"{name}: {reply.request.method} {path} {(body or {}).get('name', '')}".strip()
            said = {} if path in UNSTEADY_ROUTES else {"body": body_of(reply)}
            yield label, {"status": reply.status_code, **said}


def routes():
    """Visit the application that `qakit serve` hands to uvicorn. A process for each would import openreward anew."""
    found = {}
    for name in ENVIRONMENTS:

        def run(server, *sockets, name=name, **options):
            found.update(visit(name, server.config.app))

        with mock.patch("uvicorn.Server.run", run):
            qakit_command("serve", name, "--port", "0", "--split", "starter", "--judge", "offline")
    return found
