"""Record what the importable qakit does. README.md says when and how to run this."""

import contextlib
import functools
import os
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

import qakit as qa
from golden import files, program, results, surface

FIXTURES = files.FOLDER.parent / "fixtures" / "release-31aa79b"


@functools.cache
def calls():
    """Run the program once, for both its requests and its frames."""
    requests, frames = program.run("program-cache")
    return requests, frames | {"cache_info": qa.cache_info(cache_dir="program-cache")}


def frames():
    found = calls()[1] | dict(results.analyses())
    with program.services():
        found["qakit run"] = results.command_line()
        found["a saved run"] = program.saved_run("saved")
    return {name: results.recorded(result) for name, result in found.items()}


RECORDERS = {
    "signatures": surface.signatures,
    "commands": surface.commands,
    "routes": surface.routes,
    "tasks": results.tasks,
    "requests": lambda: calls()[0],
    "frames": frames,
}


def write_fixtures():
    """Keep what the program stored. It refuses to replace earlier fixtures, which stand for users' files."""
    FIXTURES.mkdir()
    (FIXTURES / "cache" / "calls-v1").mkdir(parents=True)
    calls()
    with contextlib.closing(sqlite3.connect("program-cache/calls-v1/cache.db")) as database:
        database.execute("VACUUM INTO ?", [str(FIXTURES / "cache" / "calls-v1" / "cache.db")])
    with program.services():
        program.saved_run(FIXTURES / "parts")
        program.saved_run(FIXTURES / "graded.parquet")
    os.environ["QAKIT_CACHE"] = "index-only"
    qa.Library(program.REVIEWS)
    shutil.copytree("index-only/library", FIXTURES / "cache" / "library")


def main(name, *entries):
    if name == "fixtures":
        write_fixtures()
    elif entries:
        fresh = RECORDERS[name]()
        files.write(name, files.read(name) | {entry: fresh[entry] for entry in entries})
    else:
        for each in RECORDERS if name == "all" else [name]:
            files.write(each, RECORDERS[each]())


if __name__ == "__main__":
    print(f"Recording from {Path(qa.__file__).parent}")
    for variable in list(os.environ):
        if variable.startswith(("OPENAI_", "TAVILY_", "QAKIT_", "OPENREWARD_API")):
            del os.environ[variable]
    with tempfile.TemporaryDirectory() as project, contextlib.chdir(project):
        Path(".git").mkdir()
        main(*sys.argv[1:])
