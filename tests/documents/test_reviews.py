"""exclusion_tasks and Library. The reviews written here are invented and model-written."""

import http.server
import json
import pickle
import re
import shutil
import subprocess
import sys
import threading
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import qakit as qa
from qakit.envs.medical_domains import DOMAINS
from qakit.errors import QakitWarning

pytestmark = pytest.mark.filterwarnings("error::qakit.errors.QakitWarning")

TITLE, OBJECTIVE = "Humming for asthma", "To assess humming in adults with asthma."
PAIRS = [("Núñez 2001", "Not randomised. See Birch 1999."), ("Birch 1999", "No control group")]
RECORD = {"title": TITLE, "objective": OBJECTIVE, "excluded": [{"study": s, "reason": r} for s, r in PAIRS]}
PAGE = f"""<html><head><title>{TITLE} - PMC</title><meta name="citation_title" content="{TITLE}">
<link rel="canonical" href="https://example.org/humming/"><script>var secret = 1</script></head><body>
<section><h3>Objectives</h3><p>{OBJECTIVE}</p></section><h3>Methods</h3><p>We searched.</p>
<table><tr><th>Reason for exclusion</th><th>Number of studies</th></tr><tr><td>Too small</td><td>4</td></tr></table>
<h3>Characteristics of excluded studies</h3><table><tr><th>Study</th><th>Reason for exclusion</th></tr>
<tr><td><a href="#b1">Núñez&nbsp;2001</a></td><td>Not randomised.<br>See <a href="#b2">Birch 1999</a>.</td></tr>
<tr><td colspan="2">Older trials</td></tr><tr><td>Birch 1999</td><td>No <i>con</i>trol group</td></tr></table>
<h3>Characteristics of ongoing studies</h3><table><tr><td>Cole 2030</td><td>Recruiting</td></tr></table>
<p id="b1"><a href="https://doi.org/10.5555/one">DOI</a></p></body></html>"""
JATS = f"""<article><front><article-meta><article-id pub-id-type="pmc">1</article-id>
<title-group><article-title>{TITLE}</article-title></title-group>
<abstract><sec><title>Objectives</title><p>{OBJECTIVE}</p></sec><sec><title>Methods</title><p>Few.</p></sec></abstract>
</article-meta></front><body><table-wrap><caption><title>Excluded studies</title></caption><table>
<thead><tr><th>Study</th><th>Reason</th></tr></thead><tbody>
<tr><td><xref rid="b1">Núñez&nbsp;2001</xref></td><td>Not randomised.<break/>See <xref>Birch 1999</xref>.</td></tr>
<tr><td>Birch 1999</td><td>No control group</td></tr></tbody></table></table-wrap></body>
<back><ref id="b1"><pub-id pub-id-type="doi">10.5555/one</pub-id></ref></back></article>"""
REVMAN = f"""<?xml version="1.0" encoding="ISO-8859-1"?><COCHRANE_REVIEW><COVER_SHEET><TITLE>{TITLE}</TITLE>
</COVER_SHEET><MAIN_TEXT><BODY><OBJECTIVES><P>{OBJECTIVE}</P></OBJECTIVES></BODY></MAIN_TEXT>
<STUDY ID="B" NAME="Birch 1999"/><STUDY ID="A" NAME="Núñez 2001"><IDENTIFIER TYPE="DOI" VALUE="10.5555/one"/></STUDY>
<EXCLUDED_CHAR STUDY_ID="A"><P>Not randomised.</P><P>See <LINK REF="B">Birch 1999</LINK>.</P></EXCLUDED_CHAR>
<EXCLUDED_CHAR STUDY_ID="B"><P>No control group</P></EXCLUDED_CHAR></COCHRANE_REVIEW>"""
TABLE = f"Review title;Objective;Study;Reason for exclusion\n{TITLE};{OBJECTIVE};{';'.join(PAIRS[0])}\n"
TABLE += f"{TITLE};;{';'.join(PAIRS[1])}\n"
FILES = {
    "r.jsonl": json.dumps(RECORD),
    "r.json": json.dumps(RECORD, indent=1),
    "r.csv": TABLE.encode("utf-8-sig"),
    "r.html": PAGE,
    "wide.html": PAGE.encode("utf-16"),
    "r.nxml": JATS,
    "r.rm5": REVMAN.encode("latin-1"),
}


def save(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def pairs(tasks):
    return tasks.select("excluded_study_ref", "reference").rows()


def spaced(text):
    return " ".join(text.split())


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_tasks_and_a_page_that_answers_them(name):
    tasks = qa.exclusion_tasks(save(f"in/{name}", FILES[name]))
    assert pairs(tasks) == PAIRS
    assert set(tasks.select("env", "domain", "research_question").rows()) == {
        ("source_quality", "Respiratory", OBJECTIVE)
    }
    assert tasks["cluster"].n_unique() == 1
    if name.endswith(("html", "nxml", "rm5")):
        assert tasks["excluded_study_doi"][0] == "10.5555/one"
    library = qa.Library(shutil.move("in", "moved"))
    for task in tasks.iter_rows(named=True):
        assert TITLE not in task["prompt"] and task["reference"] not in task["prompt"]
        (hit,) = library.search(task["question"])
        assert (hit["url"], hit["title"]) == (task["review_url"], TITLE)
        assert f"{task['excluded_study_ref']} | {task['reference']}" in library.fetch(hit["url"]).split("\n\n")


def test_a_cell_that_spans_rows_stands_in_each():
    rows = '<tr><td>Ash 2001</td><td rowspan="2">Too short</td></tr><tr><td>Elm 2002</td></tr>'
    tasks = qa.exclusion_tasks(save("r.html", f"<h1>{TITLE}</h1><h2>Excluded studies</h2><table>{rows}</table>"))
    assert pairs(tasks) == [("Ash 2001", "Too short"), ("Elm 2002", "Too short")]
    assert TITLE in tasks["question"][0]
    assert "Elm 2002 | Too short" in qa.Library("r.html").fetch(tasks["review_url"][0])


def test_a_power_of_ten_is_not_run_together():
    page = PAGE.replace("No <i>con</i>trol group", "Under 10<sup>3</sup> per mm<sup>3</sup>")
    assert qa.exclusion_tasks(save("r.html", page))["reference"][1] == "Under 10^3 per mm3"


def test_a_screening_sheets_titles_are_not_taken_for_reviews():
    sheet = [{"Study": f"Ash 200{n}", "Title": f"Trial {n}", "Reason": "Small"} for n in range(3)]
    with pytest.raises(qa.QakitError, match=r'objective=.*columns={"title": "Title"}'):
        qa.exclusion_tasks(sheet)
    tasks = qa.exclusion_tasks(sheet, objective=OBJECTIVE)
    assert (tasks["cluster"].n_unique(), set(tasks["research_question"])) == (1, {OBJECTIVE})
    assert qa.exclusion_tasks(sheet, columns={"title": "Title"})["cluster"].n_unique() == 3


def test_one_objective_is_not_given_to_several_reviews():
    sheet = [{"review_id": review, "study": "Ash 2001", "reason": why} for review, why in ("Ax", "By")]
    with pytest.raises(qa.QakitError, match="objective= is for one review"):
        qa.exclusion_tasks(sheet, objective=OBJECTIVE)


def test_draws_are_seeded_and_nested():
    frame = pl.DataFrame([{"title": t, "study": f"Ash {n}", "reason": "Small"} for t in "AB" for n in range(30)])
    ten, three, other = (
        set(qa.exclusion_tasks(frame, **how)["task_id"]) for how in ({}, {"per_review": 3}, {"seed": 1})
    )
    assert (len(ten), len(three)) == (20, 6)
    assert three < ten != other
    assert qa.exclusion_tasks(frame, per_review=None).height == 60
    with pytest.raises(qa.QakitError, match="per_review"):
        qa.exclusion_tasks(frame, per_review=0)


def test_a_table_with_its_own_names_and_no_objective():
    table, columns = save("r.csv", "Trial,Why\nAsh 2001,Small\n"), {"study": "Trial", "reason": "Why"}
    with pytest.raises(qa.QakitError, match=r"no study or reason column \(found: Trial, Why\)"):
        qa.exclusion_tasks(table)
    with pytest.raises(qa.QakitError, match=r"r\.csv.*objective="):
        qa.exclusion_tasks(table, columns=columns)
    tasks = qa.exclusion_tasks(table, columns=columns, objective=OBJECTIVE)
    assert OBJECTIVE in tasks["question"][0]
    assert "Ash 2001 | Small" in qa.Library(table, columns=columns).fetch(tasks["review_url"][0])


def test_nothing_is_left_out_silently():
    more = [{"study": "Birch 1999", "reason": "Too small"}, {"study": "Cole 2003", "reason": " "}]
    save("in/a.jsonl", json.dumps({**RECORD, "excluded": RECORD["excluded"] + more}))
    save("in/b.jsonl", json.dumps({"title": "Whistling", "excluded": []}))
    save("in/c.pdf", "%PDF")
    with pytest.warns(QakitWarning) as heard:
        tasks = qa.exclusion_tasks("in")
    assert pairs(tasks) == PAIRS and tasks["aliases"][1].to_list() == ["Too small"]
    for name in ("Cole 2003", "Whistling", "c.pdf"):
        assert any(name in str(warning.message) for warning in heard)
    with pytest.raises(qa.QakitError, match=r"No table of excluded studies .* b\.jsonl"):
        qa.exclusion_tasks("in/b.jsonl")
    with pytest.raises(qa.QakitError, match=r"r\.rm5, line \d+ is not well-formed"):
        qa.exclusion_tasks(save("r.rm5", REVMAN[:-40]))
    with pytest.raises(qa.QakitError, match="nested too deeply"):
        qa.exclusion_tasks(save("r.html", "<div>" * 5000 + PAGE))


def test_xml_reaches_no_file_and_no_server():
    asked = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    private = save("private.txt", "PRIVATE").absolute().as_uri()
    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        entities = f'<!ENTITY disk SYSTEM "{private}"><!ENTITY web SYSTEM "{url}/e"><!ENTITY own "OWN">'
        text = f'<!DOCTYPE article SYSTEM "{url}/a.dtd" [{entities}]>' + JATS
        try:
            for name in ("disk", "web", "undeclared"):
                with pytest.raises(qa.QakitError, match=rf"r\.xml, line \d.*{name}"):
                    qa.exclusion_tasks(save("r.xml", text.replace("No control", f"&{name};")))
            tasks = qa.exclusion_tasks(save("r.xml", text.replace("No control", "&own;")))
        finally:
            server.shutdown()
    assert tasks["reference"][1] == "OWN group"
    assert asked == []


def test_real_reviews_give_their_reasons_verbatim(data):
    folder = data / "cochrane"
    records = map(json.loads, (folder / "reviews.jsonl").read_bytes().splitlines())
    expected = [(r["url"], spaced(e["study"]), spaced(e["reason"])) for r in records for e in r["excluded"]]
    tasks = qa.exclusion_tasks(folder / "reviews.jsonl", per_review=None)
    assert tasks.select("review_url", "excluded_study_ref", "reference").rows() == expected
    assert tasks.height == 1214 and tasks["cluster"].n_unique() == 25 and set(tasks["domain"]) <= set(DOMAINS)

    revman = folder / "antibiotics-for-sore-throat.rm5"
    tree = ET.fromstring(revman.read_bytes().replace(b"<BR/>", b" "))
    reasons = [spaced("".join(row.itertext())) for row in tree.iter("EXCLUDED_CHAR")]
    assert qa.exclusion_tasks(revman, per_review=None)["reference"].to_list() == reasons and len(reasons) == 34

    page = folder / "PMC6915832.excerpt.html"
    cells = re.findall(r"<td[^>]*>(.*?)</td>", page.read_text("utf-8").replace("<br>", " "))
    cells = [spaced(unescape(re.sub("<[^>]*>", "", cell))) for cell in cells]
    assert pairs(qa.exclusion_tasks(page, objective="Metformin")) == list(zip(cells[::2], cells[1::2], strict=True))
    assert len(cells) == 2 * 7
    with pytest.raises(qa.QakitError, match=r"No table .*no-excluded-table\.rm5"):
        qa.exclusion_tasks(folder / "no-excluded-table.rm5")


def test_a_real_question_finds_its_review(data):
    source = data / "cochrane" / "reviews.jsonl"
    library, tasks = qa.Library(source), qa.exclusion_tasks(source, per_review=None)
    results = [[hit["url"] for hit in library.search(question)] for question in tasks["question"]]
    assert max(map(len, results)) == 5
    assert sum(url in found for url, found in zip(tasks["review_url"], results, strict=True)) >= 0.98 * tasks.height


@pytest.fixture
def library():
    save("docs/tea.md", '---\nurl: https://example.org/tea\ntitle: "Tea: a note"\n---\nTea is steeped, not boiled.')
    save("docs/deep/my notes.txt", ("Filler words. " * 500 + "Ménière’s dis\u00adease and cafés.").encode("utf-16"))
    save("docs/page.html", "<title>Owls</title><script>hidden()</script><p>Owls hunt<br>at night. 猫头鹰在夜间捕食")
    return qa.Library("docs")


def test_the_encoding_of_reviews_and_documents():
    page = '<meta charset="iso-8859-2"><p>Łódź leży nad Łódką.'
    assert "Łódź leży" in qa.Library(save("page.html", page.encode("iso-8859-2"))).search("nad")[0]["snippet"]
    notes = save("notes.txt", "Tea costs £5.".encode("cp1252"))
    assert "£5" in qa.Library(notes, encoding="cp1252").search("tea")[0]["snippet"]
    table = save("r.csv", TABLE.encode("cp1252"))
    with pytest.warns(QakitWarning, match="read as cp1252"):
        guessed = qa.exclusion_tasks(table)
    assert qa.exclusion_tasks(table, encoding="cp1252").equals(guessed)


def test_text_markdown_and_html(library):
    assert library.search("steeping") == [
        {"title": "Tea: a note", "url": "https://example.org/tea", "snippet": "Tea is steeped, not boiled."}
    ]
    assert library.fetch("http://example.org/tea/#top") == "Tea is steeped, not boiled."
    assert library.search("meniere")[0]["url"] == "library://documents/deep/my%20notes.txt"
    assert library.search("disease cafés")[0]["snippet"].endswith("and cafés.")
    assert library.fetch(library.search("夜间")[0]["url"]) == "Owls hunt\n\nat night. 猫头鹰在夜间捕食"
    assert library.search("hidden") == library.search("") == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(query=st.text() | st.lists(st.sampled_from([*'"*^:()-\0\ud800·', "NOT", "NEAR", " ", "title"])).map("".join))
def test_any_text_is_a_query(library, query):
    assert "Owls" in [hit["title"] for hit in library.search(f"owls {query}")]
    assert len(library.search(query)) <= 3


def test_only_its_own_documents_are_served(library):
    private = save("private.txt", "PRIVATE").absolute()
    Path("docs/link.txt").symlink_to(private)
    with pytest.warns(QakitWarning, match="link.txt was left out"):
        library = qa.Library("docs")
    for url in (private, private.as_uri(), "docs/tea.md", "library://documents/../private.txt", "", "%", "\ud800"):
        with pytest.raises(LookupError):
            library.fetch(url)
    assert library.search("private") == []


def test_the_index_is_reused_until_the_source_changes(library):
    (index,) = Path("cache/library").iterdir()
    built = index.stat().st_mtime_ns
    assert qa.Library("docs").cache_key == library.cache_key and index.stat().st_mtime_ns == built
    assert qa.Library(shutil.copytree("docs", "copy")).cache_key == library.cache_key
    copy = pickle.dumps(library)
    save("docs/new.md", "Herons wade.")
    changed = qa.Library("docs")
    assert changed.cache_key != library.cache_key and not index.exists()
    assert changed.search("herons") and library.search("owls") and not library.search("herons")
    with pytest.raises(qa.QakitError, match="changed"):
        pickle.loads(copy).search("owls")


def test_a_lost_or_damaged_index_is_built_again(library):
    expected, copy = library.search("owls"), pickle.dumps(library)
    shutil.rmtree("cache")
    assert pickle.loads(copy).search("owls") == expected
    (index,) = Path("cache/library").iterdir()
    index.write_bytes(index.read_bytes()[:5000])
    assert qa.Library("docs").search("owls") == expected


def test_threads_and_kernels_share_a_library(library):
    with ThreadPoolExecutor(8) as pool:
        assert (
            list(pool.map(library.search, ["owls", "tea"] * 50)) == [library.search("owls"), library.search("tea")] * 50
        )
    shutil.rmtree("cache")
    command = [sys.executable, "-c", "import qakit; print(qakit.Library('docs').search('owls')[0]['title'])"]
    kernels = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [kernel.communicate()[0] for kernel in kernels] == ["Owls\n"] * 3
    assert len(list(Path("cache/library").iterdir())) == 1


def test_a_library_needs_documents():
    save("empty/scan.pdf", "%PDF")
    with pytest.raises(qa.QakitError, match=r"nothing to search.*scan\.pdf"):
        qa.Library("empty")
    with pytest.raises(qa.QakitError, match="not a file or a folder"):
        qa.Library("missing")


def test_the_fields_of_a_reference_are_kept_apart():
    name = "<name><surname>Ash</surname><given-names>B</given-names></name>"
    place = "<year>2001</year><volume>7</volume>:<fpage>12</fpage>"
    ids = "".join(f"<pub-id>{each}</pub-id>" for each in ("10.5555/two", "PMC123", "456"))
    save(
        "r.nxml", JATS.replace("</back>", f"<ref><element-citation>{name}{place}{ids}</element-citation></ref></back>")
    )
    page = qa.Library("r.nxml").fetch(qa.exclusion_tasks("r.nxml")["review_url"][0])
    assert "Ash B 2001 7:12 10.5555/two PMC123 456" in page


def test_a_bibliographys_anchor_is_no_study():
    anchors = ["B7-journal-11-00042", "CD000001-bbs2-0012", "pone.0000001.ref007", "CR12", "bib7"]
    studies = ["Ash 2001", "NCT00123456", "ACTG 076", "CA184-024", "NSABP B-24", "EUCTR2010-021234-12", "Bibb 2004"]
    rows = [{"question": f"{name}?", "answer": "Too small", "excluded_study_ref": name} for name in anchors + studies]
    assert qa.load_tasks(rows, env="source_quality").filter("junk_reference")["excluded_study_ref"].to_list() == anchors
