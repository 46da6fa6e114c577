"""The report on paper and on a phone, in a real browser."""

import shutil
import subprocess

import polars as pl
import pytest
import scripted_runs
from conftest import need, unavailable

import qakit as qa

pytestmark = pytest.mark.slow

SPLIT_WORDS = """() => {
  const split = [];
  for (const cell of document.querySelectorAll("th, td, header li")) {
    const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      for (const word of texts.currentNode.data.matchAll(/[A-Za-z_]+/g)) {
        const range = new Range();
        range.setStart(texts.currentNode, word.index);
        range.setEnd(texts.currentNode, word.index + word[0].length);
        if (range.getClientRects().length > 1) split.push(word[0]);
      }
    }
  }
  return split;
}"""
# Figures are drawn at 192 dots an inch, and their labels are 8 points or more.
LABEL_PIXELS = """() => [...document.images].filter(image => image.width && image.checkVisibility())
  .map(image => (8 / 72) * 192 * image.width / image.naturalWidth)"""


def test_it_prints_whole_and_reads_at_390_px(tmp_path):
    need("playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    runs = [scripted_runs.pubmedqa("an_early_checkpoint_with_a_long_name", 0.3), scripted_runs.pubmedqa("b", 0.9)]
    report = qa.report(pl.concat(runs), tmp_path / "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 390, "height": 844})
        page.goto(report.as_uri())
        check_on_paper(page)
        check_on_a_phone(page)


def check_on_paper(page):
    assert page.locator("details").count() > page.locator("details[open]").count()
    page.emulate_media(media="print")
    assert page.locator("td, .qk-value").evaluate_all("all => all.every(each => each.checkVisibility())")
    page.emulate_media(media="null")
    if not shutil.which("pdftotext"):
        return
    printed = subprocess.run(["pdftotext", "-raw", "-", "-"], input=page.pdf(), capture_output=True, check=True)
    letters = "".join(printed.stdout.decode().split())
    for text in page.locator("h3, h4, section > p, td.report-number small, .qk-name").all_text_contents():
        assert "".join(text.split()) in letters


def check_on_a_phone(page):
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(SPLIT_WORDS) == []
    sizes = page.evaluate(LABEL_PIXELS)
    assert len(sizes) == page.locator("figure").count() > 5
    assert min(sizes) > 11
