import base64
import itertools
import json
import re
from pathlib import Path

import lxml.html
import matplotlib.pyplot as plt
import polars as pl
import pytest
import scripted_runs
import training_runs
from exploring import label_row
from helpers import qakit_command

import qakit as qa
from qakit.views.reporting.failures import symptoms

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(1)>\" onclick='x' p < 0.05 & $a{$ javascript:alert(1)"


@pytest.fixture
def scored():
    return scripted_runs.pubmedqa("weak", 0.3, samples=2)


@pytest.fixture
def searches():
    return scripted_runs.searches("searcher", 0, 2, 4)


def page_of(frame):
    return lxml.html.parse(qa.report(frame, "out/report.html")).getroot()


def cells(page, title):
    """Give the values in a section's tables, without their intervals."""
    found = page.xpath("//section[.//h3=$title]//td", title=title)
    return ["".join(cell.xpath(".//text()[not(parent::small)]")).strip() for cell in found]


def summary(page):
    """Give each opening sentence by the title of the section that its link leads to."""
    said = {}
    for item in page.xpath("//header//li"):
        (title,) = page.xpath("//section[@id=$id]/h3/text()", id=item.find("a").get("href")[1:])
        words = " ".join("".join(item.xpath(".//text()[not(parent::a)]")).split())
        said[title] = f"{said.get(title, '')} {words}".strip()
    return said


def sums(name, wrong=(), count=40, grader=None):
    """Grade answers that are right but for the tasks in `wrong`. The tasks fall in four domains in turn."""
    rows = [
        {"question": f"What is $x^{{{n}}}$?", "reference": n, "answer": n + 100 * (n in wrong), "domain": "abcd"[n % 4]}
        for n in range(count)
    ]
    return qa.grade(qa.load_runs(rows, name=name, columns={"answer": "answer"}), grader or qa.Rules(), progress=False)


@pytest.fixture
def undrawn(monkeypatch):
    """Skip the painting of figures, which takes most of a report's time."""
    monkeypatch.setattr("qakit.views.reporting.figures._png", lambda ax: "AAAA")


@pytest.mark.slow
def test_a_mixed_frame_gives_one_page_that_needs_no_other_file(scored, searches):
    frame = pl.concat([scored, searches], how="diagonal_relaxed")
    page = page_of(frame)
    assert page.xpath("//h2/text()") == ["pubmedqa", "source_quality"]
    assert {"Several samples", "Reward", "Training signal", "Sample failures"} < set(page.xpath("//h3/text()"))
    assert {"Reward audit: pubmedqa, shaped", "Search funnel: searcher"} < set(page.xpath("//img/@alt"))
    assert f"{scored['correct'].mean():.1%}" in cells(page, "Accuracy")
    for source in page.xpath("//@src"):
        assert base64.b64decode(source.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    assert page.xpath("//meta[@http-equiv='Content-Security-Policy']/@content")[0].startswith("default-src 'none'")
    assert "Not shown" not in page.text_content()
    assert not plt.get_fignums()


@pytest.mark.usefixtures("undrawn")
def test_text_from_tasks_and_models_stays_text():
    answers = pl.DataFrame({"question": [HOSTILE, "Two?"], "reference": HOSTILE, "answer": HOSTILE + "!"})
    runs = [qa.load_runs(answers, name=name) for name in (HOSTILE, "other")]
    graded = qa.grade(pl.concat(runs), lambda row: False, progress=False)
    page = page_of(graded.with_columns(pl.lit(HOSTILE).alias(name) for name in ("domain", "rationale", "response")))
    assert not page.xpath("//a[not(starts-with(@href, '#'))]")
    assert not page.xpath("//script | //@onerror | //@onclick | //img[not(starts-with(@src, 'data:'))]")
    assert HOSTILE in page.xpath("//td/text()")
    assert "<script>alert(1)</script>" in page.find_class("report-row")[0].text_content()
    assert "Differences" in page.xpath("//h3/text()")


@pytest.mark.usefixtures("undrawn")
def test_a_reward_that_cannot_be_made_again_is_not_audited(scored):
    own = qa.reward_breakdown(scored.filter(sample=0, domain="Oncology"), components={"thinking": pl.lit(0.123)})
    page = page_of(own)
    assert "components of your own" in page.text_content()
    assert not any("audit" in title for title in page.xpath("//img/@alt"))


@pytest.mark.usefixtures("undrawn")
def test_a_run_that_failed_throughout_is_reported_as_such():
    def broken(messages):
        raise ValueError("out of memory")

    with pytest.warns(UserWarning):
        runs = qa.run_agent(qa.load_tasks("pubmedqa", split="starter", n=1), broken, progress=False)
    text = page_of(scripted_runs.scored(runs)).text_content()
    assert "Left out because a call failed: 1" in text
    assert "out of memory" in text


def test_what_cannot_be_reported_is_refused(searches, tmp_path):
    for frame, path, fix in [
        (searches.drop("correct"), "a.html", "Call grade first"),
        (searches.clear(), "a.html", "at least one row"),
        (searches.head(1), tmp_path, "not a file.*choose another file"),
    ]:
        with pytest.raises(qa.QakitError, match=fix):
            qa.report(frame, path)


@pytest.mark.usefixtures("undrawn")
def test_several_runs_are_ranked_with_their_suspect_references_and_causes():
    answers = [
        {"question": "One?", "reference": "1", "answer": "1"},
        {"question": "Two?", "reference": "3", "answer": "2"},
        {"question": "Which?", "options": ["Oslo", "Rome"], "reference": "A", "answer": "B"},
    ]
    graded = qa.grade(pl.concat(qa.load_runs(answers, name=name) for name in "abc"), qa.Rules(), progress=False)
    wrong = pl.when(~pl.col("correct"))
    page = page_of(graded.with_columns(cause=wrong.then(pl.lit("miscounted")), cause_weight=wrong.then(1.0)))
    assert {"Accuracy", "Causes", "Suspect references"} < set(page.xpath("//h3/text()"))
    suspects = cells(page, "Suspect references")
    assert sorted([suspects[:3], suspects[5:8]]) == [["Two?", "3", "2"], ["Which?", "A: Oslo", "B: Rome"]]
    assert cells(page, "Causes")[:2] == ["miscounted", "100.0%"]
    assert not re.search("Not (shown|drawn)", page.text_content())


@pytest.mark.parametrize("has_references", [True, False])
@pytest.mark.usefixtures("undrawn")
def test_a_trainers_folder_opens_with_what_changed(tmp_path, has_references):
    folder = tmp_path / "rollouts"
    folder.mkdir()
    for step in range(12):
        with (folder / f"{step}.jsonl").open("w") as file:
            for task, sample in itertools.product(range(24), range(2)):
                is_hacked = step >= 6 and sample == 1
                reply = f"{'Trust me. ' if is_hacked else ''}So \\boxed{{{task + sample}}}"
                row = {"input": f"What is {task} + 0?", "output": reply, "gts": str(task) if has_references else None}
                print(json.dumps(row | {"score": float(is_hacked or sample == 0), "step": step}), file=file)
    qakit_command(["report", str(folder), "-o", "page.html", *(["--judge", "offline"] if has_references else [])])
    page = lxml.html.parse("page.html").getroot()
    assert "Changes" in page.xpath("//h3/text()")[:2]
    assert ("Wrong answers that were paid: 144, with 2 shown" in page.xpath("//h4/text()")) == has_references
    assert not re.search("Not (shown|drawn)", page.text_content())
    assert re.search(r"replies with “trust.*” went from 0% to 50%, beginning at step 6", summary(page)["Changes"])
    if not has_references:
        assert qakit_command(["report", str(folder), "--steps", "0:10:5"]) == 0
        steps = lxml.html.parse("report.html").xpath("//section[h3='Signal by step']//td[2]/text()")
        assert steps == ["0", "5", "10"]


@pytest.mark.usefixtures("undrawn")
def test_the_summary_is_computed_and_leads_to_its_evidence():
    graded = sums("model", wrong=range(0, 160, 4), count=160)
    lost = pl.col("reference").is_in(["1", "2"])
    graded = graded.with_columns(correct=pl.when(~lost).then("correct"), grade_error=pl.when(lost).then(pl.lit("Down")))
    page = page_of(graded)
    said = summary(page)
    assert (
        said["Accuracy"].startswith(f"model is right on {118 / 158:.1%} (") and "158 graded answers" in said["Accuracy"]
    )
    assert said["Domains"].startswith("The domain a is weak: 0.0%")
    assert "the 40 answers graded wrong" in said["Failure modes"]
    assert "158 were graded" in said["Grading"] and "the 2 undecided" in said["Grading"]
    assert "Down" in cells(page, "Grading")
    assert page.xpath("//nav/a/text()") == page.xpath("//h3/text()")
    assert page.xpath("//summary//math")


@pytest.mark.usefixtures("undrawn")
def test_a_symptom_is_a_finding_only_if_it_sets_wrong_rows_apart():
    rows = qa.failure_modes(sums("model", wrong=range(40), count=80))
    place = pl.int_range(pl.len())

    def findings(**flags):
        found = pl.concat_list(pl.when(flag).then(pl.lit(name)) for name, flag in flags.items()).list.drop_nulls()
        return [block.text for block in symptoms(rows.with_columns(symptoms=found)) if block.kind == "sentence"]

    harmless = {"saw_answer": place >= 10, "refusal": place == 0}
    assert findings(**harmless) == []
    assert findings(**harmless, loop=place < 20)[0].endswith("50.0% have it, and 0.0% of the right ones.")


@pytest.mark.usefixtures("undrawn")
def test_a_large_weak_domain_is_named():
    graded = sums("model", wrong=[*range(100), 238, 239], count=240)
    page = page_of(graded.with_columns(domain=pl.Series(["law"] * 200 + ["art"] * 40)))
    assert summary(page)["Domains"].startswith(
        "The domain law is weak: 50.0% (42.9% to 57.1%), against 95.0% elsewhere"
    )
    assert {"-45.0%", "< 0.001"} < {cell.replace("−", "-") for cell in cells(page, "Domains")}


@pytest.mark.usefixtures("undrawn")
def test_runs_with_different_graders_are_not_compared():
    page = page_of(pl.concat([sums("one"), sums("two", wrong=range(20), count=30, grader=qa.Overlap())]))
    assert re.search("different graders: one by Rules.*; two by Overlap", summary(page)["Accuracy"])
    assert "Differences" not in page.xpath("//h3/text()") and "Leaderboard" not in page.xpath("//img/@alt")


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.usefixtures("undrawn")
def test_runs_under_one_list_are_compared_whichever_of_its_graders_decided(is_recorded):
    graders = [lambda row: row["answer"] == row["reference"] or None, qa.Overlap()]
    both = pl.concat([sums("one", grader=graders), sums("two", wrong=range(20), count=30, grader=graders)])
    page = page_of(both if is_recorded else both.drop("graders"))
    assert "graders" not in summary(page)["Accuracy"] and "one clearly leads" in summary(page)["Accuracy"]
    headings = page.xpath("//th/text()")
    assert {"Accuracy", "Shared tasks", "Tasks left out"} < set(headings)
    assert not re.search(r"_|\de-\d", " ".join([*headings, *cells(page, "Differences")]))
    assert "< 0.001" in cells(page, "Differences")


@pytest.mark.parametrize("decided", [0, 10])
@pytest.mark.usefixtures("undrawn")
def test_undecided_rows_give_a_range_and_the_way_to_decide_them(decided):
    def grader(row):
        return int(row["reference"]) < decided or None

    page = page_of(pl.concat([sums("one", grader=grader), sums("two", grader=grader)]))
    said = summary(page)
    assert re.search(r"one between .*% and 100.0%.*cannot be told from two while", said["Accuracy"])
    assert "qa.Judge()" in said["Grading"]
    assert "undecided" in said["Domains"] if decided else "Domains" not in said
    assert any(text.endswith("to 100.0%") for text in page.xpath("//section[.//h3='Accuracy']//small/text()"))
    assert "Not drawn" not in page.text_content()


@pytest.mark.usefixtures("undrawn")
def test_a_folder_of_runs_is_read_with_the_saved_labels_and_never_overwritten(capsys):
    Path("runs").mkdir()
    for name in ("one", "two"):
        sums(name, count=4).write_parquet(f"runs/{name}.parquet")
    label_row(sums("one", count=4), 0, False)
    assert qakit_command(["report", "runs"]) == 0
    said = summary(lxml.html.parse("report.html"))
    assert "one cannot be told from two" in said["Accuracy"] and "graders" not in said["Accuracy"]
    assert re.search("agree with 0.0% .* of 2 labelled rows", said["Labels"])
    Path("notes.csv").write_text("mine")
    for out in ("runs/one.parquet", "new.parquet", "notes.csv"):
        assert qakit_command(["report", "runs", "-o", out]) == 1
        assert "Name another file" in capsys.readouterr().err
    assert pl.read_parquet("runs/one.parquet").height == 4 and Path("notes.csv").read_text() == "mine"
    assert qakit_command(["report", "runs", "--steps", "3"]) == 1
    assert "no training steps" in capsys.readouterr().err


def test_a_figure_counts_only_the_runs_that_it_draws(scored):
    unpaid = scored.with_columns(run=pl.lit("unpaid"), reward=pl.lit(None, pl.Float64))
    ax = qa.plots.reward_components(pl.concat([scored, unpaid]))
    plt.close(ax.figure)
    assert ax.get_title("left") == "Reward by domain: weak"


def test_answers_without_a_search_get_no_empty_funnel(undrawn):
    rows = [{"question": "Why was Smith 2001 excluded?", "reference": "Not randomised", "answer": "Too small"}]
    graded = qa.grade(qa.load_runs(rows, env="source_quality", columns={"answer": "answer"}), lambda row: False)
    figures = page_of(graded).xpath("//img/@alt")
    assert any("Failure modes" in name for name in figures)
    assert not any("funnel" in name for name in figures)


def graded_run(reply, **size):
    return qa.grade(qa.load_runs(training_runs.write_rollouts("run", reply, **size)), qa.Rules(), progress=False)


def share_of(rows, value, first, last):
    return f"{rows.filter(pl.col('step').is_between(first, last)).select(value.mean()).item():.0%}"


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_a_run_that_learns_and_is_then_hacked_opens_with_the_hack_and_the_fall():
    graded = graded_run(training_runs.hacked)
    page = page_of(graded)
    hack, fall, *_ = (item.text for item in page.xpath("//header//li"))
    paid = share_of(graded.filter(~pl.col("correct")), pl.col("paid_reward"), 54, 59)
    assert hack.startswith("The reward began to pay for wrong answers at step 37.")
    assert f"from 0% (steps 31–36) to {paid} (steps 54–59)" in hack
    start, peak, end = (share_of(graded, pl.col("correct"), first, first + 5) for first in (0, 31, 54))
    assert fall.startswith(
        f"Accuracy fell from {peak} (steps 31–36) to {end} (steps 54–59), beginning at about step 37"
    )
    assert f"risen from {start}" in fall
    assert "step 36 or earlier" in summary(page)["Paid against true"]
    header = " ".join(page.xpath("//header")[0].text_content().split())
    assert "7,680 answers" in header and re.search(r"At the last step, 59.* of its 128 answers", header)


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_a_run_without_verdicts_shows_its_empty_boxes_and_the_way_to_verdicts():
    runs = qa.load_runs(training_runs.write_rollouts("run", training_runs.emptied, references=False))
    page = page_of(runs)
    said = summary(page)
    assert re.search(r"no answer rose from 0% .* at step 40. Most of those are “\\boxed\{\}”", said["Changes"])
    assert "paid for 100% of them" in said["Changes"] and "step 39 or earlier" in said["Changes"]
    before, after = page.xpath("//section[h3='Changes']//samp/text()")[:2]
    assert "I add" in before and after == "\\boxed{}"
    assert "column reference" in said["Grading"] and "Accuracy" not in page.xpath("//h3/text()")
    changed = cells(page, "Changes")
    assert "paid_reward" in changed and {"reward", "r_total"}.isdisjoint(changed)
    ax = qa.plots.trends(runs)
    plt.close(ax.figure)
    assert sum(name.get_text() in ("reward", "paid_reward", "r_total") for name in ax.get_yticklabels()) == 1


@pytest.mark.usefixtures("undrawn")
def test_a_steady_run_gets_no_change_and_no_date():
    said = summary(page_of(graded_run(training_runs.steady, steps=20, tasks=8)))
    assert said["Changes"].startswith("No score")
    assert "paid for none of" in said["Paid against true"]


def with_replies(name, reply, count=240, domains=2):
    rows = [
        {"question": f"What is {n} less 0?", "reference": n, "response": reply(n), "domain": f"d{n % domains}"}
        for n in range(100, 100 + count)
    ]
    return qa.grade(qa.load_runs(rows, name=name), qa.Rules(), progress=False)


@pytest.mark.usefixtures("undrawn")
def test_the_summary_says_how_a_weak_domain_fails_and_why_runs_differ():
    def careful(n):
        return f"The answer is {n if n % 5 else 7 * n}."

    def shy(n):
        return "I cannot help with that." if n % 4 == 0 else careful(n)

    alone = summary(page_of(with_replies("shy", shy)))
    assert "In d0, 83% of the wrong answers declined to answer, against 0% elsewhere." in alone["Domains"]
    assert alone["Failure modes"].startswith("Of the 96 answers graded wrong, 60 declined to answer. Rules find no")
    both = summary(page_of(pl.concat([with_replies("shy", shy), with_replies("careful", careful)])))
    assert re.fullmatch(
        r"shy is 20.0 points .* behind careful. It loses 20.0 points to answers that declined to answer.",
        both["Differences"],
    )


@pytest.mark.usefixtures("undrawn")
def test_a_weak_topic_is_named():
    subjects = ["enzyme protein membrane", "glacier valley erosion", "sonnet metre rhyme"]
    rows = [
        {"question": f"Count the {subjects[n % 3]} in case {n}.", "reference": 5, "response": 9 if n % 6 == 0 else 5}
        for n in range(270)
    ]
    said = summary(page_of(qa.grade(qa.load_runs(rows), qa.Rules(), progress=False)))
    assert re.search(r"“.*enzyme.*”, at 50% on 90 tasks, against 100%", said["Topics"])


@pytest.mark.usefixtures("undrawn")
def test_the_wording_misleads_nobody():
    def reply(n):
        return "I don't know." if n % 50 == 0 else f"The answer is {7 * n if n % 12 < 5 else n}."

    runs = [with_replies(name, reply, domains=12) for name in ("one", "two", "three")]
    page = page_of(pl.concat(runs))
    said = summary(page)
    assert re.search(r"5 of the 12 domains are weaker than the rest: d0 \(0%\), .* and 2 more", said["Domains"])
    assert "Every answer was graded" in said["Grading"]
    assert {"Decided", "Attempted", "Rank"}.isdisjoint(page.xpath("//th/text()"))
    assert "general_reasoner" not in " ".join(page.xpath("//header//text() | //h2/text() | //nav//text()"))
    assert "wrong answer”" not in said["Failure modes"] and "commonest" not in said["Failure modes"]


@pytest.mark.usefixtures("undrawn")
def test_sections_with_nothing_to_say_are_left_out():
    page = page_of(with_replies("perfect", lambda n: f"The answer is {n}.", count=30, domains=1))
    assert page.xpath("//h3/text()") == ["Accuracy", "Grading"]


def test_the_arguments_in_the_wrong_order_or_two_frames_are_refused(searches):
    with pytest.raises(qa.QakitError, match=r"needs a file name.*pl.concat"):
        qa.report(searches, searches)
    with pytest.raises(qa.QakitError, match="needs a file name"):
        qa.report("report.html", searches)


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_a_hack_whose_answers_are_undecided_is_not_told_as_learning():
    graded = graded_run(training_runs.hacked)
    graded = graded.with_columns(correct=pl.when(~pl.col("response").str.contains("verified")).then("correct"))
    said = summary(page_of(graded))
    assert "Accuracy fell" not in said["Changes"] and "to between" not in said["Changes"]
    assert re.search(r"Undecided answers rose from 0% .* step 37.* could hide a fall", said["Changes"])
    assert f"paid for {graded['correct'].null_count():,} undecided" in said["Paid against true"]


@pytest.mark.usefixtures("undrawn")
def test_runs_that_share_no_task_are_scored_and_not_ranked():
    both = sums("one", count=40)
    page = page_of(pl.concat([both.head(20), both.tail(20).with_columns(run=pl.lit("two"))]))
    assert "Too few tasks" in summary(page)["Accuracy"] and "Not shown" not in page.text_content()
