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
        (title,) = page.xpath("//section[.//@id=$id]//h3/text()", id=item.find("a").get("href")[1:])[:1]
        said[title] = f"{said.get(title, '')} {item.text}".strip()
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
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)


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
    assert "Paired differences" in page.xpath("//h3/text()")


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
    assert "1 are ungraded" in text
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
    assert {"Leaderboard", "Causes", "Symptoms", "Patterns"} < set(page.xpath("//h3/text()"))
    suspects = cells(page, "References that may be wrong")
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
    assert page.xpath("//h3/text()")[:3] == ["Trends", "Paid against true", "Training signal by step"]
    assert "6" in cells(page, "Trends")
    assert ("Wrong answers that were paid: 3 of 144" in page.xpath("//h4/text()")) == has_references
    assert not re.search("Not (shown|drawn)", page.text_content())
    assert "pools" not in page.text_content()
    assert re.search(r"the use of “trust.*” \(from 0% to 50%, at step 6\)", summary(page)["Trends"])
    if not has_references:
        assert qakit_command(["report", str(folder), "--steps", "0:10:5"]) == 0
        steps = lxml.html.parse("report.html").xpath("//section[.//h3='Paid against true']//td[2]/text()")
        assert steps == ["0", "5", "10"]


@pytest.mark.usefixtures("undrawn")
def test_the_summary_is_computed_and_leads_to_its_evidence():
    graded = sums("model", wrong=range(0, 160, 4), count=160)
    lost = pl.col("reference").is_in(["1", "2"])
    graded = graded.with_columns(correct=pl.when(~lost).then("correct"), grade_error=pl.when(lost).then(pl.lit("Down")))
    page = page_of(graded)
    said = summary(page)
    assert said["Accuracy"].startswith(f"model is right on {118 / 158:.1%} (") and "158 graded rows" in said["Accuracy"]
    assert said["Domains"].startswith("The weakest domain is a at 0.0%")
    assert "40" in said["Failure modes"] and "wrong answer" in said["Failure modes"]
    assert "2 are ungraded" in said["Grading"] and said["Grading"].endswith("Down")
    assert page.xpath("//nav/a/text()") == page.xpath("//h3/text()")
    assert len(page.xpath("//section/details[@open]")) == 1
    assert page.xpath("//summary//math")


@pytest.mark.usefixtures("undrawn")
def test_a_symptom_is_a_finding_only_if_it_sets_wrong_rows_apart():
    rows = qa.failure_modes(sums("model", wrong=range(40), count=80))
    place = pl.int_range(pl.len())

    def findings(**flags):
        found = pl.concat_list(pl.when(flag).then(pl.lit(name)) for name, flag in flags.items()).list.drop_nulls()
        return [block.text for block in symptoms(rows.with_columns(symptoms=found)) if block.kind == "finding"]

    harmless = {"saw_answer": place >= 10, "refusal": place == 0}
    assert findings(**harmless) == []
    assert findings(**harmless, loop=place < 20)[0].endswith("“loop”: 50.0% have it, and 0.0% of the right ones.")


@pytest.mark.usefixtures("undrawn")
def test_a_large_weak_domain_is_named():
    graded = sums("model", wrong=[*range(100), 238, 239], count=240)
    page = page_of(graded.with_columns(domain=pl.Series(["law"] * 200 + ["art"] * 40)))
    assert summary(page)["Domains"].startswith("The weakest domain is law at 50.0%")
    assert {"-45.0%", "< 0.001"} < {cell.replace("−", "-") for cell in cells(page, "Domains")}


@pytest.mark.usefixtures("undrawn")
def test_runs_with_different_graders_are_not_compared():
    page = page_of(pl.concat([sums("one"), sums("two", wrong=range(20), count=30, grader=qa.Overlap())]))
    assert re.search("different graders: one by Rules.*; two by Overlap", summary(page)["Accuracy"])
    assert {"Leaderboard", "Paired differences"}.isdisjoint(page.xpath("//h3/text()"))


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.usefixtures("undrawn")
def test_runs_under_one_list_are_compared_whichever_of_its_graders_decided(is_recorded):
    graders = [lambda row: row["answer"] == row["reference"] or None, qa.Overlap()]
    both = pl.concat([sums("one", grader=graders), sums("two", wrong=range(20), count=30, grader=graders)])
    page = page_of(both if is_recorded else both.drop("graders"))
    assert "graders" not in summary(page)["Accuracy"] and "one leads" in summary(page)["Leaderboard"]
    headings = page.xpath("//th/text()")
    assert {"Accuracy", "Accuracy on shared tasks", "Tasks left out"} < set(headings)
    assert not re.search(r"_|\de-\d", " ".join([*headings, *cells(page, "Paired differences")]))
    assert "< 0.001" in cells(page, "Paired differences")


@pytest.mark.parametrize("decided", [0, 10])
@pytest.mark.usefixtures("undrawn")
def test_undecided_rows_give_a_range_and_the_way_to_decide_them(decided):
    def grader(row):
        return int(row["reference"]) < decided or None

    page = page_of(pl.concat([sums("one", grader=grader), sums("two", grader=grader)]))
    said = summary(page)
    assert re.search(r"between .*% and 100.0% for one.*qa.Judge\(\)", said["Accuracy"])
    assert "cannot be told" in said["Leaderboard"] and "undecided" in said["Domains"]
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
    assert "one cannot be told from two" in said["Leaderboard"] and "graders" not in said["Accuracy"]
    assert re.search("agree with 0.0% .* of 2 labelled rows", said["Agreement with labels"])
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
