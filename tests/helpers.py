"""Small inputs that several test files share."""

import json
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import polars as pl
import pytest

import qakit as qa


def cases(name):
    return [json.loads(line) for line in (Path(__file__).parent / "cases" / name).read_text().splitlines()]


def sums(n):
    """Tasks whose prompts are Q0, Q1... and whose reference is 42 for the even ones."""
    return qa.load_tasks([{"id": str(i), "question": f"Q{i}", "answer": str(42 + i % 2)} for i in range(n)])


def answers(*given, reference="Paris"):
    return qa.load_runs([{"question": f"Q{i}", "reference": reference, "answer": a} for i, a in enumerate(given)])


def starters(n=3):
    names = ("pubmedqa", "general_reasoner", "source_quality")
    return pl.concat([qa.load_tasks(name, split="starter", n=n) for name in names], how="diagonal")


def blocks(page, language):
    """Give the code blocks of a page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def qakit_command(words):
    """Run `python -m qakit` in this process, and return its exit code."""
    with mock.patch.object(sys, "argv", ["qakit", *words]), pytest.raises(SystemExit) as stop:
        runpy.run_module("qakit", run_name="__main__")
    return stop.value.code


def messages_dtype():
    return answers("Paris").schema["messages"]
