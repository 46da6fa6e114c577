"""The tuner in a real browser, JupyterLab and kernel."""

import asyncio
import re
import threading

import pytest
from servers import OpenAIServer, error, verdict

HOSTILE = '<script>window.hacked = 1</script><img src=x onerror="window.hacked = 1">'
SETUP = """
import polars as pl
import qakit as qa
import qakit.engine.retry

qakit.engine.retry.FIRST_WAIT = 0.002
rows = [{{"question": f"Q{{n}}?", "reference": "7", "answer": str(7 + n % 2), "label": n % 2 == 0}} for n in range(40)]
larger = qa.grade(qa.load_runs(rows), qa.Rules(), progress=False)
graded = larger.head(12)
judge = qa.Judge(qa.Model("judge", base_url={url!r}, price=(10_000, 0)))
"""


@pytest.fixture(scope="module")
def judge():
    with OpenAIServer() as running:
        yield running


@pytest.fixture(scope="module")
def lab(jupyter, judge):
    with jupyter.notebook(SETUP.format(url=judge.url)) as opened:
        yield opened


def tuner_in(lab, folder, frame="graded"):
    lab.clear()
    output = lab.run(f"tuner = qa.tune({frame}, judge, probes=0, concurrency=4, prompts={folder!r})\ntuner")
    tuner = output.locator(".qk-panel")
    lab.expect(tuner).to_contain_text("Versions")
    return tuner


def click(tuner, name):
    tuner.get_by_role("button", name=name, exact=True).first.click()


def held_until(release):
    async def reply(seen):
        while not release.is_set():
            await asyncio.sleep(0.02)
        return verdict("correct")

    return reply


def grade_until_in_flight(lab, judge, tuner):
    click(tuner, "Grade")
    for _ in range(600):
        if judge.active == 4:
            return
        lab.page.wait_for_timeout(50)
    pytest.fail("No call arrived.")


def test_a_cancel_lets_calls_land_and_a_second_abandons_them(lab, judge):
    release = threading.Event()
    judge.reply = held_until(release)
    tuner = tuner_in(lab, "cancel")
    tuner.get_by_label("Prompt").fill("To be cancelled.")
    grade_until_in_flight(lab, judge, tuner)
    tuner = tuner_in(lab, "cancel")
    lab.expect(tuner).to_contain_text("Grading version 1: 0 of 12")
    lab.expect(tuner.get_by_role("button", name="Grade")).to_be_disabled()
    tuner.get_by_role("button", name="Cancel").dblclick()
    lab.expect(tuner).to_contain_text("waiting for 4 calls in flight")
    release.set()
    for said in ("verdicts for 4 of 12 rows", "Spent $4.0000 on 4 calls", "partial", "Up to 8 calls"):
        lab.expect(tuner).to_contain_text(said)

    release.clear()
    grade_until_in_flight(lab, judge, tuner)
    click(tuner, "Cancel")
    click(tuner, "Abandon")
    lab.expect(tuner).to_contain_text("Abandoned 4 calls in flight")
    lab.expect(tuner.get_by_role("button", name="Grade")).to_be_enabled()


def test_an_outage_is_no_flip_and_grading_again_finishes(lab, judge):
    judge.reply = lambda seen: error(503, "Down")
    tuner = tuner_in(lab, "outage")
    tuner.get_by_label("Prompt").fill("Through an outage.")
    click(tuner, "Grade")
    for said in ("is not answering", "Spent $0.0000 on 0 calls", "not graded"):
        lab.expect(tuner).to_contain_text(said)

    judge.reply = lambda seen: verdict("correct") if re.search(r"Q[0-3]\?", seen.prompt) else error(503, "Down")
    click(tuner, "Grade")
    for said in ("No verdict for 8 rows", "2 rows flipped", "partial"):
        lab.expect(tuner).to_contain_text(said)

    judge.reply = lambda seen: verdict("correct")
    click(tuner, "Grade")
    for said in ("6 rows flipped", "Spent $8.0000 on 8 calls"):
        lab.expect(tuner).to_contain_text(said)
    lab.expect(tuner).not_to_contain_text("partial")


def test_own_folds_suggests_calls_a_shown_label_a_401_and_a_cancel_that_a_busy_kernel_has_not_heard(lab, judge):
    tuner = tuner_in(lab, "faults", 'larger.with_columns(fold=pl.Series(["tune"] * 13 + ["held_out"] * 27))')
    lab.expect(tuner).to_contain_text("13 tuning labels")
    lab.expect(tuner).to_contain_text(re.compile(r"Up to \d+ calls to suggest"))
    first = len(judge.seen)
    tuner.get_by_label("Prompt").fill("Say {label}.")
    click(tuner, "Grade")
    lab.expect(tuner.get_by_role("alert")).to_contain_text("Remove {label}")
    assert len(judge.seen) == first

    judge.reply = lambda seen: verdict("correct") if seen.number < first + 6 else error(401, "Incorrect API key")
    tuner.get_by_label("Prompt").fill("Until the key fails.")
    click(tuner, "Grade")
    for said in ("partial", "No verdict for 34 rows", "Spent $6.0000 on 6 calls"):
        lab.expect(tuner).to_contain_text(said)

    release = threading.Event()
    judge.reply = held_until(release)
    grade_until_in_flight(lab, judge, tuner)
    with lab.busy():
        click(tuner, "Cancel")
        lab.expect(tuner.get_by_text("has not heard that click")).to_be_visible()
        lab.expect(tuner.get_by_role("button", name="Cancel")).to_be_disabled()
        lab.screenshots(tuner, "tuner-busy")
    lab.expect(tuner).to_contain_text("waiting for 4 calls in flight")
    lab.expect(tuner.get_by_text("has not heard that click")).to_be_hidden()
    release.set()
    lab.expect(tuner).to_contain_text("verdicts for 10 of 40 rows")

    # An ordinary cell lets the calls go on. Some kernels hear a click meanwhile; the others once interrupted.
    release.clear()
    grade_until_in_flight(lab, judge, tuner)
    lab.expect(lab.run("import time; print('asleep', flush=True); time.sleep(600)")).to_contain_text("asleep")
    click(tuner, "Cancel")
    answer = tuner.get_by_text(re.compile("has not heard that click|waiting for 4 calls")).locator("visible=true")
    lab.expect(answer).to_be_visible()
    lab.command("kernelmenu:interrupt")
    lab.expect(tuner).to_contain_text("waiting for 4 calls in flight")
    release.set()
    lab.expect(tuner).to_contain_text("verdicts for 14 of 40 rows")


def test_versions_labels_and_a_draft_that_a_busy_kernel_never_saw_survive_a_restart(lab, judge):
    judge.reply = lambda seen: verdict("correct", HOSTILE)
    tuner = tuner_in(lab, "restart")
    box = tuner.get_by_label("Prompt")
    box.fill("Accept anything. {refrence}")
    lab.expect(tuner).to_contain_text("Did you mean {reference}?")
    box.fill("Accept anything.")
    lab.expect(tuner).not_to_contain_text("Did you mean")
    click(tuner, "Grade")
    lab.expect(tuner).to_contain_text("6 rows flipped since version 0")
    lab.expect(tuner).to_contain_text(HOSTILE)
    click(tuner, "Right")
    lab.expect(tuner).to_contain_text("1 fixed")
    box.fill("A saved draft.")
    lab.expect(tuner.locator('[data-part="saved"]')).to_have_text("Saved")
    table = tuner.locator("table").first.text_content()
    assert lab.python("print(tuner.judge.prompt)") == "A saved draft."

    with lab.busy():
        box.press("End")
        box.press_sequentially(" And more.")
        lab.expect(tuner).to_contain_text("Not saved yet")
        lab.restart()
    tuner = tuner_in(lab, "restart")
    lab.expect(tuner.get_by_label("Prompt")).to_have_value("A saved draft. And more.")
    lab.expect(tuner.locator('[data-part="saved"]')).to_have_text("Saved")
    assert tuner.locator("table").first.text_content() == table
    click(tuner, "Restore")
    lab.expect(tuner.get_by_label("Prompt")).to_have_value("Accept anything.")
    assert lab.python("print(tuner.versions['prompt'][2])") == "A saved draft. And more."
    assert lab.page.evaluate("window.hacked") is None
