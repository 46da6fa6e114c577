"""`qakit demo`, on a stand-in model and without the network."""

import re
from pathlib import Path

import polars as pl
import pytest
from helpers import qakit_command

import qakit as qa


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    """Fail each download as it would fail offline, and list those that were tried."""
    tried = []

    def offline(url, *arguments, **options):
        tried.append(url)
        raise ConnectionError

    monkeypatch.setattr("pooch.retrieve", offline)
    return tried


def test_offline_it_reports_on_every_environment(server, downloads, capsys):
    assert qakit_command(["demo", "--model", "m"]) == 0
    shown, errors = capsys.readouterr()
    report = Path("runs/demo.html").resolve()
    page = report.read_text("utf-8")
    for name in ("pubmedqa", "general_reasoner", "source_quality"):
        assert f"\n{name}, m" in shown and name in page
    assert str(report) in shown and "run pubmedqa --model local" in shown
    assert len(downloads) == 1
    assert "real finding" not in shown and "download" not in shown + errors


def test_with_the_examples_it_shows_a_real_finding(server, data, downloads, capsys):
    assert qakit_command(["demo", "--model", "m"]) == 0
    shown = capsys.readouterr().out
    runs = qa.load_example("pubmedqa_models").with_columns(right=pl.col("answer") == pl.col("reference"))
    for reference, share in runs.group_by("reference").agg(pl.mean("right")).rows():
        assert re.search(rf' {share:.0%} of the \d+ questions whose answer is "{reference}"', shown)
    best, accuracy = runs.group_by("run").agg(pl.mean("right")).sort("right").row(-1)
    assert f"{best} scores highest, at {accuracy:.1%}" in shown
    assert best in Path("runs/demo.html").read_text("utf-8")
    assert not downloads


def test_undecided_rows_bring_no_advice_that_the_demo_cannot_take(server, monkeypatch, capsys):
    monkeypatch.setattr("qakit.cli.demo.chosen_grader", lambda env, judge: lambda row: None)
    assert qakit_command(["demo", "--model", "m"]) == 0
    shown = "".join(capsys.readouterr())
    assert "Only a judge can decide those" in shown
    assert "repeat the command" not in shown and "Judge()" not in shown
