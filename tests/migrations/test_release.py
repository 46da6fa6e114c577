"""Programs written against release 31aa79b keep working, and what it stored still opens. See golden/README.md."""

import copy
import shutil
from pathlib import Path

import pytest
from conftest import need
from golden import compare, files, program, record, results

import qakit as qa


def assert_kept(name, old, new):
    found = compare.differences(name, old, new)
    if found:
        heading = f"{len(found)} differences from the release, in golden/{name}.json:"
        pytest.fail("\n".join([heading, *found[:40]]), pytrace=False)


def assert_frames_kept(frames):
    pinned = files.read("frames")
    new = {name: results.recorded(frame) for name, frame in frames.items()}
    assert_kept("frames", {name: pinned[name] for name in frames}, new)


@pytest.fixture
def stored():
    """A project that holds what the release stored."""
    shutil.copytree(record.FIXTURES, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", record.RECORDERS)
def test_what_the_release_did_is_kept(name):
    if name == "routes":
        need("openreward")
    assert_kept(name, files.read(name), record.RECORDERS[name]())


def test_the_releases_cache_answers_the_same_program_with_no_call(stored):
    keys = program.cache_keys("cache")
    with program.services() as server:
        frames = dict(program.steps())
    assert [(seen.path, seen.body) for seen in server.seen] == []
    assert program.cache_keys("cache") == keys
    assert_frames_kept(frames)


@pytest.mark.parametrize("path", ["parts", "graded.parquet"])
def test_the_releases_saved_runs_open(stored, path):
    in_order = program.starters(2).select("task_id")
    saved = qa.load_runs(path)
    assert saved.height == in_order.height
    assert_frames_kept({"a saved run": in_order.join(saved, on="task_id", maintain_order="left")})


def test_the_releases_folder_resumes_with_no_call(stored):
    with program.services() as server:
        graded = program.saved_run("parts", cache=False)
    assert [(seen.path, seen.body) for seen in server.seen] == []
    assert_frames_kept({"a saved run": graded})


def test_the_releases_library_index_is_used_as_it_is(stored):
    def indexes():
        return {path.name: path.stat().st_mtime_ns for path in Path("cache/library").glob("*.sqlite")}

    before = indexes()
    assert_frames_kept({"Library": results.library_results()})
    assert indexes() == before


@pytest.mark.parametrize(
    ("name", "path", "value", "said"),
    [
        ("signatures", ["qakit.grade", "arguments", "more"], {"kind": "keyword_only", "default": "1"}, None),
        ("signatures", ["qakit.grade", "arguments", "runs", "default"], "None", None),
        ("signatures", ["qakit.grade", "arguments", "more"], {"kind": "keyword_only"}, "new required argument"),
        ("signatures", ["qakit.grade", "arguments", "cache", "default"], "False", "defaulted to True"),
        ("signatures", ["qakit.grade", "arguments", "grader", "kind"], "keyword_only", "is keyword_only"),
        ("commands", ["qakit serve", "argument 1", "choices"], None, None),
        ("commands", ["qakit serve", "argument 1", "choices"], ["pubmedqa"], "takes only"),
        ("commands", ["qakit run", "--seed", "default"], 1, "was 0 and is 1"),
        ("requests", ["chat: run_agent on pubmedqa", "sent", 0, "body", "seed"], 1, "seed is new"),
        ("requests", ["chat: run_agent on pubmedqa", "cache keys", 0], "other", "cache keys[0] was"),
        ("frames", ["summarize by None", "dtypes", "more"], "Int64", None),
        ("frames", ["summarize by None", "dtypes", "n"], "String", "dtypes.n was"),
        ("frames", ["summarize by None", "columns", "low", 0], 0.99, "low[0] was"),
    ],
)
def test_additions_pass_and_breaks_are_named(name, path, value, said):
    old = {path[0]: files.read(name)[path[0]]}
    place = new = copy.deepcopy(old)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    found = compare.differences(name, old, new)
    assert [said in sentence for sentence in found] == [True] if said else found == []
