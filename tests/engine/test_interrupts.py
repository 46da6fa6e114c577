"""A folder whose call was stopped, or is still running, has all its rows, and no score leaves the slow ones out."""

import asyncio
import contextlib
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from helpers import sums
from polars.testing import assert_frame_equal
from servers import plausible

import qakit as qa

pytestmark = pytest.mark.filterwarnings("error::qakit.errors.QakitWarning")


def interrupted(call, after):
    def watch(tally):
        if tally.done >= after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        call(progress=watch)


def wrong_rows_hang(seen):
    return asyncio.sleep(60) if any(f"Q{odd}" in seen.prompt for odd in "13579") else plausible(seen)


def assert_claims_nothing(graded):
    with pytest.warns(UserWarning, match="undecided"):
        score = qa.summarize(graded).row(0, named=True)
    assert (score["n"], score["undecided"], score["accuracy"]) == (graded.height, graded.height // 2, None)
    assert score["low"] < 0.5 < score["high"]


@pytest.mark.parametrize("samples", [1, 3])
def test_the_rows_that_run_agent_did_not_reach_are_undecided(server, samples):
    def run(**more):
        return qa.run_agent(sums(10), "m", samples=samples, out="parts", **more)

    server.reply = wrong_rows_hang
    interrupted(run, after=5 * samples)
    partial = qa.load_runs("parts")
    assert_claims_nothing(qa.grade(partial, qa.Rules(), out="parts"))
    assert_claims_nothing(qa.load_runs("parts"))
    server.reply = plausible
    whole = run()
    known = [*sums(1).columns, "run", "sample", "model", "config"]
    assert_frame_equal(partial[known], whole[known])
    assert_claims_nothing(qa.load_runs("parts"))
    assert qa.summarize(qa.grade(whole, qa.Rules(), out="parts"))["accuracy"].item() == 0.5


@pytest.mark.parametrize("runs_out", [None, "parts"])
def test_the_rows_that_grade_did_not_reach_are_undecided(server, runs_out):
    runs = qa.run_agent(sums(10), "m", out=runs_out)
    server.reply = wrong_rows_hang
    interrupted(lambda **more: qa.grade(runs, qa.Judge("j"), out="parts", **more), after=5)
    partial = qa.load_runs("parts")
    assert_frame_equal(partial[runs.columns], runs)
    assert_claims_nothing(partial)
    assert partial["grade_error"].str.contains("was stopped").to_list() == [None, True] * 5
    server.reply = plausible
    assert_frame_equal(qa.grade(partial, qa.Judge("j"), out="parts"), qa.load_runs("parts"))


def test_the_rows_that_tag_or_diagnose_did_not_reach_are_there(server):
    graded = qa.grade(qa.run_agent(sums(10), "m"), qa.Rules())
    server.reply = wrong_rows_hang
    interrupted(lambda **more: qa.tag(graded, "{question}?", ["x", "y"], judge="j", out="tags", **more), after=5)
    interrupted(lambda **more: qa.diagnose(graded, "j", out="causes", **more), after=0)
    for folder, column, missing in (("tags", "tag", 5), ("causes", "cause", 10)):
        partial = qa.load_runs(folder)
        assert_frame_equal(partial[graded.columns], graded)
        assert partial[column].null_count() == partial[f"{column}_error"].count() == missing


def test_answers_of_an_earlier_function_are_not_scored_with_the_new_ones():
    qa.grade(qa.run_agent(sums(4), lambda messages: "\\boxed{42}", out="parts"), qa.Rules(), out="parts")
    with pytest.warns(UserWarning, match="has changed"):
        qa.run_agent(sums(2), lambda messages: "\\boxed{43}", out="parts")
    assert qa.load_runs("parts").select("answer", "correct").rows() == [("43", None)] * 2 + [(None, None)] * 2


@pytest.mark.slow
def test_a_process_that_was_killed_before_its_first_part_leaves_its_rows(server):
    server.reply = lambda seen: asyncio.sleep(60)
    Path("quiz.csv").write_text("question,answer\nQ0,42\nQ1,43\n")
    command = [sys.executable, "-m", "qakit", "run", "quiz.csv", "--model", "m", "--judge", "j", "--out", "parts"]
    with subprocess.Popen(command) as process:
        try:
            while len(server.seen) < 2 and process.poll() is None:
                time.sleep(0.05)
        finally:
            process.kill()
    assert qa.load_runs("parts").select("question", "stop").rows() == [("Q0", "skipped"), ("Q1", "skipped")]


@contextlib.contextmanager
def in_progress(server, call):
    """Hold another thread's call at its first requests."""
    released = threading.Event()

    async def reply(seen):
        while seen.number < first + 2 and not released.is_set():
            await asyncio.sleep(0.01)
        return plausible(seen)

    first, server.reply = len(server.seen), reply
    thread = threading.Thread(target=call)
    thread.start()
    deadline = time.monotonic() + 30
    try:
        while len(server.seen) < first + 2 and thread.is_alive():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        yield
    finally:
        released.set()
        thread.join()


@pytest.mark.parametrize("stage", ["run_agent", "grade"])
def test_a_second_call_on_the_same_rows_is_refused_and_a_shard_is_not(server, stage):
    rows = sums(4) if stage == "run_agent" else qa.run_agent(sums(4), lambda messages: "7")

    def call(rows):
        return qa.run_agent(rows, "m", out="parts") if stage == "run_agent" else qa.grade(rows, out="parts")

    with in_progress(server, lambda: call(rows.head(2))):
        with pytest.raises(qa.QakitError, match=f"Another call of {stage}"):
            call(rows)
        call(rows.tail(2))
    assert call(rows).height == len(server.seen) == 4
