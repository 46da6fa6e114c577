import base64
import itertools
import json
import re

import lxml.html
import matplotlib.pyplot as plt
import polars as pl
import pytest
import scripted_runs

import qakit as qa
from qakit.cli import main
from qakit.views.html import row_html, table_html
from qakit.views.report import write_report

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(1)>\" onclick='x' p < 0.05 & $a{$ javascript:alert(1)"


@pytest.fixture
def scored():
    return scripted_runs.pubmedqa("weak", 0.3, samples=2)


@pytest.fixture
def searches():
    return scripted_runs.searches("searcher", 0, 2, 4)


def page_of(frame):
    return lxml.html.parse(write_report(frame, "out/report.html")).getroot()


def fields(row):
    found = lxml.html.fromstring(row_html(row)).find_class("qk-field")
    return [(name.text_content(), body.text_content()) for name, body in found]


def test_a_mixed_frame_gives_one_page_that_needs_no_other_file(scored, searches):
    frame = pl.concat([scored, searches], how="diagonal_relaxed")
    page = page_of(frame)
    assert page.xpath("//h2/text()") == ["pubmedqa", "source_quality"]
    assert {"Several samples", "Reward", "Training signal", "Sample failures"} < set(page.xpath("//h3/text()"))
    assert {"Reward audit: pubmedqa, shaped", "Search funnel: searcher"} < set(page.xpath("//img/@alt"))
    assert f"{scored['correct'].mean():.3f}" in page.xpath("(//table)[1]//td/text()")
    for source in page.xpath("//@src"):
        assert base64.b64decode(source.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    assert page.xpath("//meta[@http-equiv='Content-Security-Policy']/@content")[0].startswith("default-src 'none'")
    assert "Not shown" not in page.text_content()
    assert not plt.get_fignums()


def test_text_from_tasks_and_models_stays_text():
    answers = pl.DataFrame({"question": [HOSTILE, "Two?"], "reference": HOSTILE, "answer": HOSTILE + "!"})
    runs = [qa.load_runs(answers, name=name) for name in (HOSTILE, "other")]
    graded = qa.grade(pl.concat(runs), lambda row: False, progress=False)
    page = page_of(graded.with_columns(pl.lit(HOSTILE).alias(name) for name in ("domain", "rationale", "response")))
    assert not page.xpath("//script | //a | //@onerror | //@onclick | //img[not(starts-with(@src, 'data:'))]")
    assert HOSTILE in page.xpath("//td/text()")
    assert HOSTILE in page.xpath("//div[@class='qk-text']/text()")
    assert "Paired differences" in page.xpath("//h3/text()")


def test_a_reward_that_cannot_be_made_again_is_not_audited(scored):
    own = qa.reward_breakdown(scored.filter(sample=0, domain="Oncology"), components={"thinking": pl.lit(0.123)})
    page = page_of(own)
    assert "components of your own" in page.text_content()
    assert not any("audit" in title for title in page.xpath("//img/@alt"))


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
        (searches.head(1), tmp_path, "Name another file"),
    ]:
        with pytest.raises(qa.QakitError, match=fix):
            write_report(frame, path)


def test_each_tool_call_is_shown_with_its_own_result(searches):
    row = searches.row(2, named=True)
    calls = [text for name, text in fields(row) if name == "Tool call"]
    results = [message["content"] for message in row["messages"] if message["role"] == "tool"]
    assert [call.partition("(")[0] for call in calls] == ["web_search"] * 2 + ["fetch_url"] * 2 + ["submit_answer"]
    assert all(call.endswith(result) for call, result in zip(calls, results, strict=False))


def test_thinking_is_folded_and_the_reward_is_split(scored):
    row = scored.filter(pl.col("r_thinking") == 1).row(0, named=True)
    shown = dict(fields(row))
    assert shown["Thinking"].endswith(row["thinking"].strip())
    assert shown["Reply"] == f"\\boxed{{{row['answer']}}}"
    assert "thinking1.0000.1500.150" in shown["Reward"]


def test_only_web_addresses_become_links():
    reply = 'See (https://a.example/x?y=1&z=2), file:///etc/x, javascript:x and http://b.example/"onmouseover="x.'
    markup = lxml.html.fromstring(row_html({"response": reply}))
    assert markup.xpath("//a/@href") == ["https://a.example/x?y=1&z=2", "http://b.example/"]
    assert reply in markup.text_content()


def test_whatever_is_cut_short_says_so():
    assert "970,003 characters not shown" in dict(fields({"response": "a" * 10**6 + "end"}))["Reply"]
    assert "The first 2 of 3 rows" in table_html(pl.DataFrame({"<b>": [1, 2, None]}), limit=2)


def test_several_runs_are_ranked_with_their_suspect_references_and_causes():
    answers = pl.DataFrame({"question": ["One?", "Two?"], "reference": ["1", "3"], "answer": ["1", "2"]})
    graded = qa.grade(pl.concat(qa.load_runs(answers, name=name) for name in "abc"), qa.Rules(), progress=False)
    wrong = pl.when(~pl.col("correct"))
    page = page_of(graded.with_columns(cause=wrong.then(pl.lit("miscounted")), cause_weight=wrong.then(1.0)))
    assert {"Leaderboard", "Causes", "Symptoms", "Patterns"} < set(page.xpath("//h3/text()"))
    assert page.xpath("//section[h3='References that may be wrong']//td/text()")[1:4] == ["Two?", "3", "2"]
    assert page.xpath("//section[h3='Causes']//td/text()")[:2] == ["miscounted", "1.000"]
    assert not re.search("Not (shown|drawn)", page.text_content())


@pytest.mark.parametrize("has_references", [True, False])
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
    main(["report", str(folder), "-o", "page.html", *(["--judge", "offline"] if has_references else [])])
    page = lxml.html.parse("page.html").getroot()
    assert page.xpath("//h3/text()")[:3] == ["Trends", "Paid against true", "Training signal by step"]
    assert "6" in page.xpath("//section[h3='Trends']//td/text()")
    assert ("Wrong answers that were paid: 3 of 144" in page.xpath("//h4/text()")) == has_references
    assert not re.search("Not (shown|drawn)", page.text_content())
    assert "pools" not in page.text_content()
