"""The tuner's logic, driven by the actions that its browser side sends."""

import asyncio
import html
import json
import re
import shutil
import threading
import time
from pathlib import Path

import ipywidgets
import polars as pl
import pytest
from servers import error, verdict

import qakit as qa
from qakit.views.tuner.jobs import JOBS

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(1)"> javascript:alert(1)'
FIXTURE = Path(__file__).parents[1] / "fixtures" / "prompts-1"


@pytest.fixture(autouse=True)
def quick_and_closed(monkeypatch):
    monkeypatch.setattr("qakit.views.tuner.widget._TYPING_PAUSE", 0.05)
    yield
    restart()


def restart():
    """Leave nothing but the disk."""
    ipywidgets.Widget.close_all()
    for job in JOBS.values():
        job.cancel()
    for thread in threading.enumerate():
        if thread.name == "qakit-tuner":
            thread.join()
    JOBS.clear()


def answers(count=12):
    """Labelled answers: the reference, the reference in a sentence, and a wrong one, in turn."""
    given = ["{}", "It is {}", "A banana"]
    rows = [
        {"question": f"Q{n}?", "reference": str(100 + n), "answer": given[n % 3].format(100 + n), "label": n % 3 < 2}
        for n in range(count)
    ]
    return qa.load_runs(rows)


def exact(runs):
    return qa.grade(runs, lambda row: row["answer"] == row["reference"], progress=False)


def lenient(messages):
    return verdict("incorrect" if "banana" in messages[-1]["content"] else "correct", "The newer view.")


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def text(tuner):
    return " ".join([tuner.calls, tuner.suggest_calls, *(job["text"] for job in tuner.jobs), words(tuner.results)])


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def calls(tuner):
    return int(until(lambda: re.search(r"Up to (\d+) call|No calls needed", tuner.calls))[1] or 0)


def run(tuner, kind="grade", **action):
    tuner.act({"type": kind, **action})
    until(lambda: tuner.can_start)
    assert not tuner.problem


def cancel(tuner):
    tuner.act({"type": tuner.jobs[-1]["button"].lower(), "job": tuner.jobs[-1]["id"]})


def hold(server, after=0):
    """Keep requests waiting until the returned event is set."""
    release = threading.Event()

    async def reply(seen):
        while seen.number >= after and not release.is_set():
            await asyncio.sleep(0.01)
        return verdict("correct")

    server.reply = reply
    return release


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: qa.tune(qa.load_tasks("pubmedqa", split="starter")), "run_agent"),
        (lambda: qa.tune(answers(), qa.Rules()), "Pass Judge"),
        (lambda: qa.tune(answers(), [qa.Judge(), "rules"]), "not a grader"),
        (lambda: qa.tune(answers(), probes=-1), "probes"),
    ],
)
def test_bad_arguments_name_the_fix(call, said):
    with pytest.raises(qa.QakitError, match=said):
        call()


def test_scores_flips_and_restores_versions(server):
    given = qa.Judge("gpt-6-luna")
    graded = qa.grade(answers(), given, progress=False)
    tuner = qa.tune(graded, given, probes=2)
    assert calls(tuner) > 0 and "0 for 12 rows" in tuner.calls
    assert tuner.judge is given and len(server.seen) == 12
    server.reply = lambda seen: lenient(seen.messages)
    run(tuner, prompt="Accept sentences.")
    for said in ("4 rows flipped since version 0", "Compared.", "The newer view.", "planted_verdict", "held-out label"):
        assert said in text(tuner) and said in words(tuner.static_html())
    before = len(server.seen)
    assert qa.grade(graded, tuner.judge, progress=False)["correct"].equals(graded["label"])
    start = qa.agreement(qa.with_labels(graded), by="fold")
    assert tuner.versions["held_out", "tune"].rows() == [tuple(start["accuracy"]), (1.0, 1.0)]
    assert tuner.versions["probe_errors", "state"].rows() == [(None, "graded"), (14, "graded")]

    tuner.act({"type": "restore", "version": "0", "prompt": "Never graded."})
    assert tuner.judge is given
    assert tuner.versions["prompt"].to_list()[1:] == ["Accept sentences.", "Never graded."]
    tuner.act({"type": "restore", "version": "1"})
    assert calls(tuner) == 0
    run(tuner)
    assert len(server.seen) == before and tuner.versions.height == 3


def test_everything_comes_back_without_the_cache():
    frame = exact(answers())
    tuner = qa.tune(frame, qa.Judge(lenient), probes=1)
    run(tuner, prompt="Accept sentences.")
    tuner.act({"type": "draft", "prompt": "Hälf a thou"})
    versions, results = tuner.versions, tuner.results
    restart()
    qa.clear_cache()
    again = qa.tune(frame, qa.Judge(lenient), probes=1)
    assert again.versions.equals(versions) and again.results == results and again.judge.prompt == "Hälf a thou"

    changed = frame.with_columns(answer=pl.when("label").then("answer").otherwise(pl.lit("A pear")))
    assert qa.tune(changed, qa.Judge(lenient), probes=1).versions["state", "ungraded"].row(1) == ("partial", 4)
    given = qa.Judge(lenient, prompt="Another start.")
    other = qa.tune(frame, given, probes=1)
    assert other.judge is given
    assert other.versions["prompt"].to_list() == ["Another start.", "Accept sentences.", "Hälf a thou"]
    assert qa.tune(frame, qa.Judge(lenient), prompts="elsewhere").versions.height == 1


def test_two_tuners_do_not_erase_each_others_drafts():
    first, second = (qa.tune(answers(), qa.Judge(lenient), probes=0) for _ in range(2))
    first.act({"type": "draft", "prompt": "First."})
    second.act({"type": "draft", "prompt": "Second."})
    again = qa.tune(answers(), qa.Judge(lenient), probes=0)
    assert again.judge.prompt == "Second." and again.versions["prompt"][1] == "First."


def test_version_1_of_the_store_opens_and_damage_costs_one_file():
    def reopen():
        return qa.tune(answers(), qa.Judge(lenient, prompt="Be strict."), probes=1, prompts="kept")

    shutil.copytree(FIXTURE, "kept")
    tuner = reopen()
    assert tuner.judge.prompt == "A dräft."
    assert tuner.versions["prompt", "tune", "state"].row(1) == ("Accept sentences.", 1.0, "graded")
    next(Path("kept").glob("verdicts-*")).write_text("torn")
    assert "cannot be read" in text(reopen()) and reopen().versions["state"][1] == "not graded"
    Path("kept/version-new.json").write_text('{"qakit_prompts": 2}')
    with pytest.raises(qa.QakitError, match="newer qakit"):
        reopen()


def test_a_prompt_that_cannot_be_saved_says_so_and_stays():
    Path("taken").write_text("a file where the folder should be")
    tuner = qa.tune(answers(), qa.Judge(lenient), prompts="taken")
    with pytest.raises(qa.QakitError, match=r"not saved.*prompts="):
        tuner.act({"type": "draft", "prompt": "Mine."})
    assert tuner.judge.prompt == "Mine." and not tuner.draft["saved"]


def test_the_count_of_calls_allows_for_rules_votes_and_equal_requests(server):
    runs = pl.concat([answers(), answers().with_columns(sample=pl.lit(1, pl.Int64))])
    runs = runs.with_columns(reference=pl.lit("A fruit ") + pl.col("reference"))
    rules = qa.Rules()
    tuner = qa.tune(runs, [rules, qa.Judge("gpt-6-luna", votes=3)], probes=0)
    tuner.act({"type": "draft", "prompt": "Be fair."})
    announced = calls(tuner)
    run(tuner)
    assert 0 < announced == len(server.seen) <= 12 * 3 and f"on {announced} calls" in text(tuner)
    assert tuner.judge[0] is rules and (tuner.judge[1].prompt, tuner.judge[1].votes) == ("Be fair.", 3)


def test_cancel_lets_calls_land_even_from_a_cell_that_was_run_again(server):
    release = hold(server)
    dollar_a_call = qa.Judge(qa.Model("judge", price=(10_000, 0)))
    qa.tune(answers(), dollar_a_call, concurrency=5).act({"type": "grade"})
    until(lambda: len(server.seen) == 5)
    tuner = qa.tune(answers(), dollar_a_call, probes=0)
    assert "Grading version 1" in until(lambda: tuner.jobs[0]["text"]) and not tuner.can_start
    assert "Another tuner's job" in text(qa.tune(answers(), qa.Judge(lenient), probes=0))
    cancel(tuner)
    assert "waiting for 5 calls" in text(tuner)
    release.set()
    until(lambda: tuner.can_start)
    assert "verdicts for 5 of 12 rows" in text(tuner) and "Spent $5.0000 on 5 calls" in text(tuner)
    assert tuner.versions["state", "ungraded"].row(1) == ("partial", 7)
    assert calls(tuner) == 7 and len(server.seen) == 5


def test_a_second_cancel_abandons_calls_and_says_so(server):
    hold(server, after=5)
    tuner = qa.tune(answers(), qa.Judge("gpt-6-luna"), probes=0)
    tuner.act({"type": "grade"})
    until(lambda: "5 of 12" in text(tuner) and len(server.seen) == 12)
    cancel(tuner)
    cancel(tuner)
    until(lambda: tuner.can_start)
    assert "Abandoned 7 calls in flight, which may be billed" in text(tuner) and calls(tuner) == 7
    assert tuner.versions["state", "ungraded"].row(1) == ("partial", 7)


@pytest.mark.parametrize("failure", [(401, "Incorrect API key"), (503, "Down")])
def test_a_failure_that_stops_the_grading_keeps_the_verdicts_that_were_paid_for(server, short_waits, failure):
    server.reply = lambda seen: verdict("correct") if seen.number < 5 else error(*failure)
    frame = answers(30)
    tuner = qa.tune(frame, qa.Judge("gpt-6-luna"), probes=0, concurrency=1)
    run(tuner)
    assert tuner.jobs[0]["failed"] and tuner.versions["state", "ungraded"].row(1) == ("partial", 25)
    assert re.search("No verdict for 25 rows.*(Incorrect API key|Down)", words(tuner.results)) and calls(tuner) == 25
    restart()
    qa.clear_cache()
    assert qa.tune(frame, qa.Judge("gpt-6-luna"), probes=0).versions["state", "ungraded"].row(1) == ("partial", 25)


@pytest.mark.parametrize("column", ["label", "label_note", "label_votes", "source_label"])
def test_a_prompt_that_shows_the_labels_is_refused_before_any_call(server, column):
    prompt = f"Is {{answer}} the same as {{reference}}? {{{column}}}"
    refused = pytest.raises(qa.QakitError, match=rf"Remove \{{{column}\}}")
    with refused:
        qa.tune(answers(), qa.Judge(prompt=prompt))
    tuner = qa.tune(answers(45))
    for click in ("grade", "suggest"):
        with refused:
            tuner.act({"type": click, "prompt": prompt})
    assert "Remove" in tuner.draft["warnings"][0] and tuner.can_start and not server.seen


def test_a_frames_own_folds_are_used():
    frame = exact(answers()).with_columns(fold=pl.Series(["tune"] * 3 + ["held_out"] * 9, dtype=pl.Categorical))
    tuner = qa.tune(frame, qa.Judge(lenient), probes=0)
    assert "3 tuning labels" in text(tuner) and "9 held-out labels" in text(tuner) and "other values" not in tuner.shell
    other = qa.tune(frame.with_columns(fold=pl.int_range(12) % 5), qa.Judge(lenient), probes=0)
    assert "other values" in other.shell
    assert other.versions.equals(qa.tune(frame.drop("fold"), qa.Judge(lenient), probes=0).versions)


def test_suggest_says_its_most_calls_before_the_click(server):
    frame = answers(45).with_columns(label=pl.when(pl.int_range(45) > 0).then("label"))
    tuner = qa.tune(frame, qa.Judge("gpt-6-luna"), probes=0)

    def most():
        return int(until(lambda: re.search(r"Up to ([\d,]+) calls", tuner.suggest_calls))[1].replace(",", ""))

    before = most()
    tuner.act({"type": "label", "row": "0", "label": "right"})
    announced = most()
    assert announced > before and not server.seen
    run(tuner, "suggest")
    assert 0 < len(server.seen) <= announced
    few = qa.tune(answers(), qa.Judge(lenient), probes=0)
    until(lambda: "Add at least" in few.suggest_calls)


def test_cancelling_a_function_does_not_promise_a_cache():
    asked, release = threading.Event(), threading.Event()

    def slow(messages):
        asked.set()
        release.wait(60)
        return verdict("correct")

    tuner = qa.tune(answers(), qa.Judge(slow), concurrency=1)
    tuner.act({"type": "grade"})
    asked.wait(60)
    cancel(tuner)
    release.set()
    until(lambda: tuner.can_start)
    assert "verdicts for 1 of 12" in text(tuner) and "not cached" in text(tuner) and "in the cache" not in text(tuner)


def test_rows_without_a_verdict_are_no_flips(server):
    server.reply = lambda seen: error(401, "Incorrect API key", "invalid_api_key")
    tuner = qa.tune(exact(answers()), qa.Judge("gpt-6-luna"), probes=0)
    run(tuner)
    assert (
        "Incorrect API key" in text(tuner)
        and "[hidden]" not in text(tuner)
        and tuner.versions["state"][1] == "not graded"
    )
    server.reply = lambda seen: "Mumble." if "banana" in seen.prompt else verdict("correct")
    run(tuner)
    assert "Incorrect API key" not in text(tuner) and tuner.versions["state", "ungraded"].row(1) == ("partial", 4)
    for said in ("No verdict for 4 rows", "4 rows flipped", "leaves out 4 rows"):
        assert said in text(tuner)


def test_one_budget_covers_rows_and_probes_and_unfinished_probes_give_no_count(server):
    tuner = qa.tune(answers(), qa.Judge(qa.Model("judge", price=(10_000, 0))), budget_usd=15, concurrency=1, probes=2)
    run(tuner)
    assert len(server.seen) == 15 and "Spent $15.0000" in text(tuner)
    assert tuner.versions["state", "probe_errors", "ungraded"].row(1) == ("partial", None, 0)


@pytest.mark.parametrize(
    ("prompt", "said"), [("{question} {answer}", "no {reference}"), ("{refrence}", "Did you mean {reference}?")]
)
def test_a_doubtful_placeholder_is_shown_before_any_call(prompt, said):
    tuner = qa.tune(answers(), qa.Judge(lenient))
    assert tuner.draft["warnings"] == []
    tuner.act({"type": "draft", "prompt": prompt})
    assert said in " ".join(tuner.draft["warnings"])


def test_another_graders_verdicts_are_named():
    judge = qa.Judge(lenient)
    for grader, state in [(qa.Judge(lenient, prompt="Other."), "another grader's"), (judge, "graded")]:
        graded = qa.grade(answers(), grader, progress=False)
        tuner = qa.tune(graded, judge)
        assert tuner.versions["state", "graded_by"].row(0) == (state, graded["grader"][0])
        assert ("do not measure this prompt" in text(tuner)) == (grader is not judge)


def test_a_flipped_row_is_relabelled_in_place():
    frame = exact(answers())
    tuner = qa.tune(frame, qa.Judge(lenient), probes=0)
    run(tuner)
    listed = re.findall(r'data-row="(\d+)"', tuner.results)
    tuner.act({"type": "label", "row": listed[-1], "label": "wrong"})
    assert re.findall(r'data-row="(\d+)"', tuner.results)[: len(listed)] == listed and "1 broken" in text(tuner)
    assert (qa.with_labels(frame)["label"] != frame["label"]).arg_true().to_list() == [int(listed[-1])]
    assert min(tuner.versions["tune", "held_out"].row(1)) < 1


def test_ties_are_left_out_and_peoples_kappa_stands_beside_the_judges():
    frame = exact(answers()).with_columns(fold=pl.lit("tune"))
    votes = [
        [
            {"annotator": "ann", "label": label, "note": ""},
            {"annotator": HOSTILE, "label": label != (at in (1, 2)), "note": ""},
        ]
        for at, label in enumerate(frame["label"])
    ]
    majority = pl.when(~pl.int_range(12).is_in([1, 2])).then("label")
    frame = frame.with_columns(majority, label_note=pl.lit(""), label_votes=pl.Series(votes))
    tuner = qa.tune(frame, qa.Judge(lenient), probes=0)
    run(tuner)
    assert "10 tuning labels, leaving out 2 ties" in text(tuner) and "Tied" in text(tuner)
    # They agree on 10 of 12, and each calls 8 right: (10/12 - 5/9) / (1 - 5/9) = 0.625.
    assert re.search(r"Kappa 1\.00 .* between people 0\.6[23] .* on 12 rows", text(tuner))
    assert f"ann: right {HOSTILE}: wrong" in text(tuner) and "<script" not in tuner.results


def test_each_annotators_label_is_a_vote_of_their_own():
    frame = exact(answers().drop("label")).with_columns(fold=pl.lit("tune"))
    tuners = {name: qa.tune(frame, qa.Judge(lenient), probes=0, annotator=name) for name in ("ann", "bo", "cy")}
    run(tuners["ann"])
    majorities = []
    for name, label in (("ann", "wrong"), ("bo", "right"), ("cy", "right")):
        tuners[name].act({"type": "label", "row": "1", "label": label})
        majorities.append(qa.with_labels(frame)["label"][1])
    assert majorities == [False, None, True] and tuners["ann"].versions["tune"].to_list() == [0, 1]
    assert re.search(r'data-row="1" data-label="wrong"\s+aria-pressed="true"', tuners["ann"].results)


def test_a_flipped_row_is_laid_out_as_in_the_explorer():
    row = {"question": "Which?", "options": ["$x^2$", "Rome"], "reference": "A", "answer": "B", "label": False}
    tuner = qa.tune(exact(qa.load_runs([row], name="the run")), qa.Judge(lenient), probes=0)
    run(tuner)
    assert "<math" in tuner.results
    for said in ("the run", "reference B Rome chosen"):
        assert said in text(tuner)


def test_a_table_of_labels_is_read_and_never_written():
    frame = exact(answers())
    frame.select("task_id", "answer", label="correct").write_csv("mine.csv")
    written = Path("mine.csv").read_bytes()
    tuner = qa.tune(frame.drop("label"), qa.Judge(lenient), labels="mine.csv")
    assert tuner.versions["tune", "held_out"].row(0) == (1, 1)
    tuner.act({"type": "label", "row": "0", "label": "wrong"})
    assert min(tuner.versions["tune", "held_out"].row(0)) < 1 and Path("mine.csv").read_bytes() == written


def test_a_suggestion_is_shown_as_a_difference_and_waits_for_a_click():
    def model(messages):
        if '"rules":' in messages[0]["content"]:
            return json.dumps({"reasoning": "Too strict.", "rules": ["Allow surrounding words."]})
        prompt = messages[-1]["content"]
        answer = re.search(r"<data-\w+>\n(.*?)\n</data", prompt, re.S)[1]
        is_right = re.fullmatch(r"(It is )?\d+" if "Allow surrounding" in prompt else r"\d+", answer)
        return verdict("correct" if is_right else "incorrect")

    given = qa.Judge(model, prompt="Be strict.")
    few = qa.tune(answers(), given, probes=0)
    run(few, "suggest")
    assert "Add at least" in text(few) and few.jobs[0]["failed"]
    run(qa.tune(answers(45), given, probes=0), "suggest")
    restart()
    tuner = qa.tune(answers(45), given, probes=0)
    assert re.search("Be strict.<ins>[^<]*Allow surrounding words.</ins>", tuner.results)
    assert "held-out labels, kappa" in text(tuner) and tuner.judge is given
    tuner.act({"type": "accept", "prompt": "Typed meanwhile."})
    assert tuner.versions["prompt"].to_list() == ["Be strict.", "Typed meanwhile.", tuner.judge.prompt]
    assert tuner.judge.prompt.endswith("Allow surrounding words.") and "Suggestion" not in text(tuner)


def test_foreign_text_stays_text():
    columns = dict.fromkeys(["question", "reference", "answer", "run"], pl.lit(HOSTILE))
    tuner = qa.tune(
        exact(answers(6).with_columns(**columns)), qa.Judge(lambda _: verdict("incorrect", HOSTILE)), probes=0
    )
    run(tuner, prompt=HOSTILE)
    for page in (tuner.results, tuner._repr_mimebundle_()["text/html"]):
        assert HOSTILE in words(page) and not re.search("<(script|img|a )", page) and str(Path.cwd()) not in page


def test_takes_new_labels_and_mixed_or_empty_frames(server):
    frame = exact(answers().drop("label"))
    tuner = qa.tune(frame, probes=0)
    assert "Label rows in explore" in text(tuner)
    run(tuner)
    qa.tune(frame, probes=0).act({"type": "label", "row": "0", "label": "right"})
    assert tuner.versions.select(pl.coalesce("tune", "held_out")).to_series().to_list() == [1.0, 1.0]
    assert qa.with_labels(frame)["label_queue"][0] == "informative"
    tasks = qa.load_tasks("pubmedqa", split="starter", n=2)
    yes = qa.run_agent(tasks, lambda messages: r"\boxed{yes}", progress=False)
    tuner = qa.tune(pl.concat([yes, answers()], how="diagonal"), probes=1)
    run(tuner)
    assert tuner.judge.prompt is None and "every environment" in tuner.shell and tuner.versions["state"][1] == "graded"
    empty = qa.tune(frame.clear())
    assert calls(empty) == 0 and not empty.can_start
