"""The cache and saved runs."""

import asyncio
import base64
import json
import os
import pickle
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from helpers import sums
from polars.testing import assert_frame_equal
from servers import error, plausible

import qakit as qa

pytestmark = pytest.mark.filterwarnings("ignore:.*has no result")
FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_samples_are_separate_calls_and_then_free(server):
    server.reply = lambda seen: f"reply {seen.number}"
    first = qa.run_agent(sums(1), "m", samples=3)
    assert first["answer"].n_unique() == 3
    assert_frame_equal(qa.run_agent(sums(1), "m", samples=3), first)
    assert len(server.seen) == 3


def test_every_setting_but_the_key_is_part_of_the_request(server):
    for model in ("m", "n", qa.Model("m", revision="2"), qa.Model("m", temperature=0), qa.Model("m", api_key="other")):
        qa.run_agent(sums(1), model)
    qa.run_agent(sums(1), "m", system="Other.")
    for query in ("?version=2", "?key=other"):
        qa.run_agent(sums(1), qa.Model("m", base_url=server.url + query))
    assert len(server.seen) == 6


def test_cache_modes(server):
    server.reply = lambda seen: f"reply {seen.number}"
    modes = [False, "only", True, False, "only", "refresh", True]
    said = [qa.run_agent(sums(1), "m", cache=mode)["answer"][0] for mode in modes]
    assert said == ["reply 0", None, "reply 1", "reply 2", "reply 1", "reply 3", "reply 3"]


def test_notebooks_share_the_projects_cache(server, monkeypatch):
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    qa.run_agent(sums(1), "m")
    assert Path("../cache").is_dir()


class Planted:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("change", "values"),
    [
        ("value = ?", [b"\x00junk"]),
        ("value = ?", [b"{}"]),
        ("value = CAST(REPLACE(CAST(value AS TEXT), '42', '43') AS BLOB)", []),
        ("mode = 4, value = ?", [pickle.dumps(Planted())]),
        ("mode = 2, filename = 'lost.val', value = NULL", []),
    ],
)
def test_a_damaged_or_pickled_entry_is_a_miss(server, change, values):
    qa.run_agent(sums(1), "m")
    with sqlite3.connect("cache/calls-v1/cache.db") as database:
        database.execute(f"UPDATE Cache SET {change}", values)
    assert [qa.run_agent(sums(1), "m")["answer"][0] for _ in range(2)] == ["42", "42"]
    assert (len(server.seen), Path("unpickled").exists()) == (2, False)


def test_an_unusable_folder_is_found_before_any_call(server):
    Path("file").touch()
    for where in ({"cache_dir": "file/cache"}, {"out": "file/runs.parquet"}, {"out": "file"}):
        with pytest.raises(qa.QakitError, match="choose another"):
            qa.run_agent(sums(1), "m", **where)
    assert not server.seen


@pytest.mark.slow
def test_a_full_disk(server):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    server.reply = lambda seen: "x" * 200_000
    command = [sys.executable, "-m", "qakit", "run", "pubmedqa", "--split", "starter", "--model", "m"]
    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Free space" in done.stderr.splitlines()[-1]


def test_no_key_is_stored_or_shown(server):
    url = server.url + "?key=topsecret2"
    model = qa.Model("m", base_url=url, api_key="topsecret1", extra_headers={"X-Key": "topsecret3"})
    server.reply = lambda seen: error(400, str(seen.headers)) if seen.prompt == "Q0" else plausible(seen)
    graded = qa.grade(qa.run_agent(sums(2), model, out="parts"), qa.Judge(model), out="parts")
    assert server.seen[0].headers["Authorization"] == "Bearer topsecret1"
    assert "topsecret" not in repr(model) + repr(qa.Judge(model)) + graded.write_json()
    assert not [file for file in Path().rglob("*") if file.is_file() and b"topsecret" in file.read_bytes()]


def test_a_login_in_the_address_is_sent_and_not_stored(server):
    model = qa.Model("m", base_url=server.url.replace("//", "//me:top%40secret@"))
    server.reply = lambda seen: error(400, str(seen.headers)) if seen.prompt == "Q0" else plausible(seen)
    runs = qa.run_agent(sums(2), model)
    token = base64.b64encode(b"me:top@secret").decode()
    assert runs["stop"].to_list() == ["error", "answered"]
    assert server.seen[0].headers["Authorization"] == f"Basic {token}"
    assert not re.search(f"secret|{token}", repr(model) + runs.write_json())


def test_clearing_by_kind_and_model(server):
    for model in ("a", "b"):
        qa.grade(qa.run_agent(sums(2), model, out=f"cache/{model}.parquet"), qa.Judge("a"))
    assert qa.cache_info().drop("bytes").rows() == [("judge", "a", 2), ("model", "a", 2), ("model", "b", 2)]
    assert [qa.clear_cache(kind="model", model="a"), qa.clear_cache(model="a"), qa.clear_cache()] == [2, 2, 2]
    assert qa.load_runs("cache/a.parquet").height == 2


def test_a_folder_is_readable_during_the_run_and_resumes_without_the_cache(server):
    server.reply = lambda seen: plausible(seen) if seen.number < 6 else asyncio.sleep(60)

    def watch(tally):
        if list(Path("parts").glob("part-*")) and qa.load_runs("parts")["answer"].count() == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        qa.run_agent(sums(10), "m", out="parts", cache=False, progress=watch)
    server.reply, server.seen = plausible, []
    runs = qa.run_agent(sums(10), "m", out="parts", cache=False)
    assert len(server.seen) == 4
    assert_frame_equal(qa.load_runs("parts"), runs)
    graded = [qa.grade(runs, out="parts", cache=False) for _ in range(2)][-1]
    assert len(server.seen) == 14
    assert_frame_equal(qa.load_runs("parts"), graded)


def test_failed_rows_are_saved_and_tried_again(server):
    server.reply = lambda seen: error(400) if seen.number == 0 else plausible(seen)
    qa.run_agent(sums(3), "m", out="parts")
    assert qa.load_runs("parts")["error"].count() == 1
    qa.run_agent(sums(3), "m", out="parts")
    assert qa.load_runs("parts")["stop"].to_list() == ["answered"] * 3


def test_a_folder_refuses_other_settings(server):
    qa.run_agent(sums(2), "m", out="parts")
    with pytest.raises(qa.QakitError, match=r"what differs: .*params"):
        qa.run_agent(sums(2), qa.Model("m", temperature=0), out="parts")
    with pytest.raises(qa.QakitError, match="prompt"):
        qa.run_agent(sums(2).with_columns(prompt=pl.lit("Other")), "m", out="parts")


def test_saved_grades_are_never_stale(server):
    runs = qa.run_agent(sums(2), "m", out="parts")
    qa.grade(runs, qa.Rules(), out="parts")
    with pytest.raises(qa.QakitError, match="aliases"):
        qa.grade(runs.with_columns(aliases=pl.lit(["42"])), qa.Rules(), out="parts")
    server.reply = lambda seen: "43"
    qa.grade(qa.run_agent(sums(2), "m", out="parts", cache="refresh"), qa.Rules(), out="parts")
    assert qa.load_runs("parts")["correct"].to_list() == [False, True]


def test_a_newer_format_is_refused():
    qa.run_agent(sums(1), str).write_parquet("runs.parquet", metadata={"qakit": json.dumps({"format": 99})})
    with pytest.raises(qa.QakitError, match="Upgrade"):
        qa.load_runs("runs.parquet")


def test_what_format_1_stored_still_opens(released_prompt):
    """The fixtures are never regenerated: they stand for users' files."""
    shutil.copytree(FIXTURES / "format-1", "old")
    saved = qa.load_runs("old/parts")
    assert saved.sort("source_id")["correct"].to_list() == [True, False]
    labels = qa.with_labels(saved, "old/labels.jsonl").sort("source_id")["label", "label_note", "label_queue", "fold"]
    assert labels.rows() == [(True, "model-labelled", None, "held_out"), (False, "model-labelled", None, "held_out")]
    for api in ("chat", "responses"):
        model = qa.Model("m", base_url="http://127.0.0.1:18471/v1", api=api)
        runs = qa.run_agent(sums(2), model, cache="only", cache_dir="old/cache")
        graded = qa.grade(runs, qa.Judge(model, prompt=released_prompt), cache="only", cache_dir="old/cache")
        assert graded["correct"].to_list() == [True, False]
