"""Saving never costs a user an earlier file, whatever its name held and however the writing ends."""

import asyncio
import contextlib
import functools
import json
import random
import resource
import warnings
from pathlib import Path

import datasets
import polars as pl
import pytest
from helpers import qakit_command, sums
from polars.testing import assert_frame_equal
from servers import call, error

import qakit as qa

pytestmark = pytest.mark.filterwarnings("error::qakit.errors.QakitWarning")
KEPT = functools.partial(pytest.warns, UserWarning, match=r"held other data, which is now in .*\.replaced")


def says(answer):
    return lambda messages: f"\\boxed{{{answer}}}"


def graded(count=4, answer=42, **more):
    return qa.grade(qa.run_agent(sums(count), says(answer), progress=False, **more), qa.Rules(), progress=False)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.parts[0] != "cache"}


@contextlib.contextmanager
def disk_full_after(size):
    """Let no file grow past `size` bytes."""
    datasets.disable_progress_bars()  # a bar that cannot be written keeps tqdm's lock
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


RUN = ["run", "tasks.parquet", "--model", "other", "--judge", "j", "--out"]
MISTAKES = {
    "another model": lambda runs: qa.run_agent(sums(4), "other", out="run.parquet"),
    "another setting": lambda runs: qa.run_agent(sums(4), qa.Model("m", temperature=0), out="run.parquet"),
    "other tasks": lambda runs: qa.run_agent(sums(8).tail(4), "m", out="run.parquet"),
    "a part of the run": lambda runs: qa.grade(runs.head(2), out="run.parquet"),
    "probes over the run": lambda runs: qa.probe_grader(runs, qa.Judge(), out="run.parquet"),
    "a run over the tasks": lambda runs: qa.run_agent(sums(4), "m", out="tasks.parquet"),
    "a folder over the tasks": lambda runs: qa.run_agent(sums(4), "m", out="tasks.jsonl"),
    "an export over the run": lambda runs: qa.export(runs, "sft", path="run.parquet"),
    "an export over the tasks": lambda runs: qa.export(runs, "preferences", path="tasks.jsonl"),
}


@pytest.fixture
def runs(server):
    sums(4).write_parquet("tasks.parquet")
    sums(4).write_ndjson("tasks.jsonl")
    return qa.grade(qa.run_agent(sums(4), "m"), qa.Rules(), out="run.parquet")


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_file_that_holds_something_else_is_refused_before_any_call(server, runs, mistake):
    before = files()
    with pytest.raises(qa.QakitError, match=r"(run|tasks)\.\w+ (holds|is a file)"):
        MISTAKES[mistake](runs)
    assert (files(), len(server.seen)) == (before, 4)


@pytest.mark.parametrize("out", ["run.parquet", "tasks.parquet"])
def test_the_command_line_refuses_it_too(server, runs, capsys, out):
    before = files()
    assert qakit_command([*RUN, out]) == 1
    assert f"{out} holds" in capsys.readouterr().err
    assert (files(), len(server.seen)) == (before, 4)


@pytest.mark.parametrize("model", ["m", says(42)], ids=["served", "function"])
def test_the_same_cells_and_later_stages_share_a_file(server, model):
    for count in (2, 2, 4):
        runs = qa.run_agent(sums(count), model, out="run.parquet")
        tagged = qa.tag(qa.grade(runs, out="run.parquet"), "Sound?", ["x", "y"], judge="j", out="run.parquet")
        assert_frame_equal(qa.load_runs("run.parquet"), tagged)
        qa.export(tagged, "sft", path=f"sft-{count}.jsonl")
    qa.run_agent(sums(4), model, out="run.parquet")
    assert qa.load_runs("run.parquet")["correct"].to_list() == [True, False] * 2
    assert qakit_command(["run", "run.parquet", *RUN[2:], "new.parquet"]) == 0
    assert qakit_command(["run", "run.parquet", *RUN[2:], "new.parquet"]) == 0
    assert not Path(".replaced").exists()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("run.parquet", lambda answer: qa.run_agent(sums(2), says(answer), out="run.parquet")),
        ("run.parquet", lambda answer: qa.grade(graded(), lambda row: answer == 42, out="run.parquet")),
        ("sft.jsonl", lambda answer: qa.export(graded(answer=answer), "sft", path="sft.jsonl")),
        ("sft.parquet", lambda answer: qa.export(graded(answer=answer), "sft", path="sft.parquet")),
    ],
    ids=["an edited model", "another grader", "another export", "another export as Parquet"],
)
def test_other_results_under_the_same_name_keep_the_earlier_file(name, save):
    save(42)
    earlier = Path(name).read_bytes()
    with KEPT():
        save(43)
    (copy,) = Path(".replaced").iterdir()
    assert copy.read_bytes() == earlier != Path(name).read_bytes()


def test_a_report_keeps_a_page_that_is_no_report():
    Path("index.html").write_text("<!doctype html><title>Mine</title>")
    with KEPT():
        qa.report(graded(), "index.html")
    qa.report(graded(answer=43), "index.html")
    assert [copy.read_text() for copy in Path(".replaced").iterdir()] == ["<!doctype html><title>Mine</title>"]


def test_a_link_and_a_files_permissions_stay():
    graded(out="real.parquet")
    Path("real.parquet").chmod(0o600)
    Path("link.parquet").symlink_to("real.parquet")
    graded(6, out="link.parquet")
    assert (qa.load_runs("real.parquet").height, Path("real.parquet").stat().st_mode & 0o777) == (6, 0o600)


@pytest.mark.parametrize("other", [{"seed": 1}, {"judge": "other"}, {"n": 1}, {"causes": ["sign", "unit"]}])
def test_a_folder_refuses_another_diagnosis(server, other):
    rows = graded()
    found = qa.diagnose(rows, "j", out="parts")
    server.seen = []
    with pytest.raises(qa.QakitError, match=f"what differs: {next(iter(other))}"):
        qa.diagnose(rows, **{"judge": "j", **other}, out="parts")
    assert_frame_equal(qa.load_runs("parts"), found)
    assert not server.seen


@pytest.mark.parametrize(("stage", "out"), [("diagnose", "parts"), ("diagnose", "a.parquet"), ("run", "a.parquet")])
@pytest.mark.parametrize("cache", [False, "only"])
def test_failed_calls_do_not_replace_saved_results(server, stage, out, cache):
    call = functools.partial(qa.diagnose, graded()) if stage == "diagnose" else functools.partial(qa.run_agent, sums(2))
    found = call("m", out=out, cache=False)
    server.reply = lambda seen: error(400)
    with pytest.warns(UserWarning, match="is left as it was|has no result"):
        call("m", out=out, cache=cache)
    assert_frame_equal(qa.load_runs(out), found)


@pytest.mark.parametrize("name", ["sft.jsonl", "sft.parquet", "labels.json", "report.html", "run.parquet"])
def test_a_full_disk_leaves_the_good_file(name):
    def save(count):
        tasks = qa.load_tasks("pubmedqa", split="starter").head(count)
        rows = qa.grade(qa.run_agent(tasks, says("yes"), progress=False), lambda row: True, progress=False)
        with disk_full_after(40) if count > 2 else contextlib.nullcontext():
            if name == "report.html":
                qa.report(rows, name)
            elif name == "run.parquet":
                qa.grade(rows, lambda row: True, out=name, progress=False)
            else:
                qa.export(rows, "pubmedqa" if name == "labels.json" else "sft", path=name)

    save(2)
    before = files()
    with pytest.raises(qa.QakitError, match=f"{name}: cannot write.*Free space"):
        save(6)
    assert files() == before


@pytest.mark.parametrize("out", ["run.parquet", "parts"])
@pytest.mark.parametrize("column", ["response", "notes"])
def test_a_text_of_over_ten_million_characters_opens_again(out, column):
    huge = "x" * 10_000_001
    tasks = sums(1).with_columns(notes=pl.lit(huge if column == "notes" else ""))
    qa.run_agent(tasks, lambda messages: f"{huge if column == 'response' else ''}\\boxed{{42}}", out=out)
    assert qa.load_runs(out)[column].item().startswith(huge)


def content(path):
    """Read a saved run or an export, as a set of what it says about each task."""
    if path.suffix == ".jsonl":
        return {json.dumps(json.loads(line), sort_keys=True) for line in path.read_text().splitlines()}
    if path.is_file() and "tools" in pl.read_parquet_schema(path):
        return set(pl.read_parquet(path)["task_id"])
    if path.name.startswith("tasks"):
        return {path.read_bytes()}
    rows = qa.load_runs(path).drop_nulls("response")
    said = [name for name in ("response", "correct") if name in rows.columns]
    return {(row["run"], row["task_id"], name, row[name]) for row in rows.to_dicts() for name in said} - {
        (run, task, "correct", None) for run, task in rows.select("run", "task_id").rows()
    }


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20))])
def test_after_any_sequence_of_saves_and_faults_no_result_is_lost(seed, monkeypatch):
    warnings.simplefilter("ignore", UserWarning)
    chance = random.Random(seed)
    sums(6).write_parquet("tasks.parquet")
    sums(6).write_ndjson("tasks.jsonl")
    names = ["a.parquet", "b.parquet", "parts", "tasks.parquet", "tasks.jsonl", "sft.jsonl", "sft.parquet"]

    def interrupt(*given):
        raise KeyboardInterrupt

    def stop_midway(tally):
        if tally.done >= 2:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def interrupt_in(function):
        with monkeypatch.context() as patch:
            patch.setattr(function, interrupt)
            yield

    for _ in range(25):
        action = chance.choice(["run", "run", "grade", "grade", "export"])
        path = Path(chance.choice(names[3:] + names[:1] if action == "export" else names[:5]))
        # A folder is documented to do its rows again for an edited function, so only files meet one.
        answer = 42 if path.name == "parts" else chance.choice([42, 42, 43])
        count, name = chance.choice([3, 6, 6]), chance.choice("mmmn")
        rows = graded(count, answer, name=name)
        execution = {"out": path, "concurrency": 1, "progress": chance.choice([False] * 4 + [stop_midway])}
        fault = chance.choice(
            [contextlib.nullcontext()] * 4
            + [disk_full_after(chance.choice([1, 500, 3000, 9000]))]
            + [interrupt_in(chance.choice(["os.fsync", "pathlib.Path.replace"]))]
        )
        before = files()
        held = content(path) if path.is_file() or list(path.glob("p*")) else set()
        try:
            with fault:
                if action == "export":
                    qa.export(rows, "sft", path=path)
                elif action == "run":
                    qa.run_agent(sums(count), says(answer), name=name, **execution)
                else:
                    qa.grade(rows, qa.Rules(), **execution)
            is_done = True
        except (qa.QakitError, KeyboardInterrupt):
            is_done = False

        after = files()
        assert not [file for file in after if file.suffix == ".tmp"]
        changed = {file for file in before if after.get(file) != before[file]}
        assert {file.parts[0] for file in changed} <= ({path.name} if is_done or path.is_dir() else set())
        now = content(path) if path.is_file() or list(path.glob("p*")) else set()
        if path.name == "parts" and action == "run":
            held = {fact for fact in held if fact[2] == "response"}  # rows that are made again are graded again
        assert held <= now or before[path] in after.values()
        if is_done and action == "export":
            assert len(now) == rows["correct"].sum()
        elif is_done:
            assert {(name, task, "response", f"\\boxed{{{answer}}}") for task in rows["task_id"]} <= now
        assert not path.name.startswith("tasks") or not is_done


@pytest.mark.parametrize("out", ["run.parquet", "run"])
def test_the_tasks_of_a_saved_run_load_however_long_its_replies(out):
    tasks = qa.load_tasks([{"question": "Two and two?", "answer": "4"}])
    runs = qa.load_runs([{"task_id": tasks["task_id"][0], "answer": "4"}], tasks=tasks)
    qa.grade(runs.with_columns(response=pl.lit("x" * 10_000_001)), qa.Rules(), out=out, progress=False)
    assert qa.load_tasks(out).equals(tasks)


def test_calls_in_flight_are_cached_when_a_tool_stops_the_run(server):
    def look() -> str:
        """Look it up."""
        raise qa.QakitError("The archive needs a key.")

    async def reply(seen):
        await asyncio.sleep(0.1 if seen.prompt == "Q0" else 0.4)
        return call("look") if seen.prompt == "Q0" else "42"

    server.reply = reply
    with pytest.raises(qa.QakitError, match="needs a key"):
        qa.run_agent(sums(4), "m", tools=[look])
    assert qa.cache_info()["entries"].to_list() == [4]


def test_a_folder_refuses_its_tasks_asked_in_another_way_and_takes_their_twins():
    rows = [{"story": story, "question": "Who rows?", "answer": "Ann"} for story in ("Ann rows.", "Ann has oars.")]
    qa.run_agent(qa.load_tasks(rows[:1], columns={"context": None}), says("Ann"), out="unread")
    with pytest.raises(qa.QakitError, match="a prompt has changed"):
        qa.run_agent(qa.load_tasks(rows[:1]), says("Ann"), out="unread")

    for row in rows:
        qa.run_agent(qa.load_tasks([row]), says("Ann"), out="shards")
    assert qa.load_runs("shards").height == 2


def test_a_folder_that_searched_a_library_resumes_without_the_cache(server):
    Path("papers").mkdir()
    Path("papers/one.md").write_text("# One\nA trial.")
    tasks = qa.load_tasks("source_quality", split="starter", n=1)
    for _ in range(2):
        qa.run_agent(tasks, "m", search=qa.Library("papers"), cache=False, out="parts")
    assert len(server.seen) == 1


def test_a_folder_is_not_made_under_the_name_of_a_table():
    with pytest.raises(qa.QakitError, match=r"Try results\.parquet"):
        qa.run_agent(sums(1), says(42), out="results.csv")
    assert not Path("results.csv").exists()
