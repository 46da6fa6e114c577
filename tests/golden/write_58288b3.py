"""How release 58288b3 wrote fixtures/release-58288b3. It refuses to replace them, since they stand for users' files."""

import contextlib
import json
import re
import shutil
import sqlite3
import time
from pathlib import Path

from exploring import label, note
from servers import OpenAIServer, call, plausible, verdict

import qakit as qa
from golden import program_58288b3 as program
from golden.record import empty_project

FIXTURES = Path(__file__).parents[1] / "fixtures" / "release-58288b3"
RESULTS = ["question", "reference", "answer", "stop", "verdict", "logic", "gap", "tone", "cause", "reward"]
LABELS = ["label", "label_note", "label_queue", "fold"]
LENIENT = "Is {answer} the place {reference}, under any of its names? The question was: {question}"
DRAFT = LENIENT + " Ignore spelling."


def reply(seen):
    if seen.body["model"].endswith("judge"):
        lenient = "under any of its names" in seen.prompt and re.search("La Habana|city of Oslo", seen.prompt)
        return verdict("correct", "It is the same place.") if lenient else plausible(seen)
    if order := re.match(r"We ship (\d+) (\w+)", seen.prompt):
        if order[2] == "washers":
            return "I guess. COUNT: 7"
        return f"COUNT: {int(seen.results[0]) - int(order[1])}" if seen.results else call("stock", item=order[2])
    if "answer" in seen.tools:
        return call("answer", answer="Lima" if "capital" in seen.prompt else "B")
    return plausible(seen)


def label_rows(frames):
    """Label in each queue and outside one, with notes, a changed label and a cleared one."""
    for queue, count in [("informative", 3), ("random", 4)]:
        explorer = qa.explore(frames["mixed"], queue=queue)
        note(explorer, f"First in the {queue} queue: größer?\nA second line.")
        for _ in range(count):
            place = explorer.view["place"]
            label(explorer, explorer.row["correct"])
            explorer.act({"kind": "move", "serial": explorer.view["serial"], "place": place + 1})
    # The tasks with one stem get opposite labels, so that a mix-up shows.
    by_hand = {
        "with_functions": [False, True, True, False, None],
        "own_environment": [True, True, None, None, False, False],
        "loaded_quiz": [True, False, True],
        "loaded_capitals": [True, True, False, True, True, False],
    }
    for name, values in by_hand.items():
        for index, value in enumerate(values):
            explorer = qa.explore(frames[name].slice(index, 1))
            label(explorer, not value)
            label(explorer, value)
            if index == 2:
                note(explorer, f"The third row of {name}.")


def tune(frame, address):
    tuner = qa.tune(frame, program.judge(address), probes=1)
    tuner.act({"type": "grade", "prompt": LENIENT})
    while not tuner.can_start:
        time.sleep(0.05)
    tuner.act({"type": "draft", "prompt": DRAFT})
    versions = tuner.versions.select("version", "state", "tune", "held_out", "prompt").to_dicts()
    tuner.close()
    return {"versions": versions, "draft": DRAFT}


def write(address):
    frames, expected = {}, {"address": address, "results": {}, "labels": {}}
    for name, run in program.PROGRAMS.items():
        frames[name] = frame = run(address, out=f"folders/{name}", progress=False)
        expected["results"][name] = {column: frame[column].to_list() for column in RESULTS if column in frame}
    program.mixed(address, out="files/mixed.parquet", progress=False)
    frames["own_environment"].write_parquet("files/own_environment.parquet")
    label_rows(frames)
    for name, frame in frames.items():
        expected["labels"][name] = qa.with_labels(frame).select(LABELS).to_dict(as_series=False)
    expected["tuner"] = tune(frames["loaded_capitals"], address)

    (FIXTURES / "cache" / "calls-v1").mkdir(parents=True)
    with contextlib.closing(sqlite3.connect("cache/calls-v1/cache.db")) as database:
        database.execute("VACUUM INTO ?", [str(FIXTURES / "cache" / "calls-v1" / "cache.db")])
    for folder in ("files", "folders", "labels"):
        shutil.copytree(folder, FIXTURES / folder)
    (FIXTURES / "expected.json").write_text(json.dumps(expected, indent=1, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    with empty_project(), OpenAIServer(reply) as server:
        write(server.url.removesuffix("/v1"))
