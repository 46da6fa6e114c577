"""Record what the importable qakit does. README.md says when and how to run this."""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

import qakit as qa
from golden import default_requests, ids, surface

FOLDER = Path(__file__).parent
WIDTH = 160
RECORDERS = {
    "signatures": surface.signatures,
    "commands": surface.commands,
    "ids": ids.ids,
    "requests": default_requests.requests,
}


def read(name):
    return json.loads((FOLDER / f"{name}.json").read_text("utf-8"))


def laid_out(value, indent=""):
    """Return JSON with each value on one line where it fits, so that a diff is readable."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) <= WIDTH or not isinstance(value, dict | list):
        return text
    inner = indent + " "
    if isinstance(value, dict):
        lines = [f"{inner}{laid_out(key)}: {laid_out(each, inner)}" for key, each in value.items()]
    else:
        lines = [inner + laid_out(each, inner) for each in value]
    return f"{text[0]}\n" + ",\n".join(lines) + f"\n{indent}{text[-1]}"


@contextlib.contextmanager
def empty_project():
    """Work in a new folder, with no key or setting of the user's."""
    print(f"Recording from {Path(qa.__file__).parent}")
    for variable in list(os.environ):
        if variable.startswith(("OPENAI_", "TAVILY_", "QAKIT_")):
            del os.environ[variable]
    with tempfile.TemporaryDirectory() as project, contextlib.chdir(project):
        Path(".git").mkdir()
        yield


def main(name, *entries):
    with empty_project():
        fresh = RECORDERS[name]()
    pinned = read(name) | {entry: fresh[entry] for entry in entries} if entries else fresh
    (FOLDER / f"{name}.json").write_text(laid_out(pinned) + "\n", "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
