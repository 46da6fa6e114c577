"""The manual's examples run, each page from top to bottom, against stand-in services."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import need
from helpers import blocks

import qakit as qa
from qakit.cli import _parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
EXTRAS = {"distributed": "distributed", "adapters.verifiers": "verifiers"}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, server, request):
    code = "\n".join(blocks(page, "python"))
    if re.search(r'load_example|"pubmedqa"(?![^)]*starter)', code):
        request.getfixturevalue("data")
    for mention, module in EXTRAS.items():
        if mention in code:
            need(module)
    for folder in re.findall(r'"(outputs/evals/[^"]+)"', code):
        shutil.copytree(ROOT / "tests/fixtures/peers/vf-0.3.1", folder)
    Path("page.py").write_text(code)
    # Run by -c, so that Dask's workers do not run the page again as their main module.
    command = [sys.executable, "-c", "exec(open('page.py').read())"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr[-3000:]


@each_page
def test_commands_are_valid(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = [word for word in shlex.split(line, comments=True) if not re.match(r"[A-Z_]+=", word)] or [""]
        if words[0].endswith("qakit"):
            assert _parser().parse_args(words[1:]).action
        elif words[0] == "make":
            assert words[1] in targets


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text()
    assert [name for name in qa.__all__ if f"`{name}" not in reference] == []
    assert [name for name in qa.__all__ if not getattr(qa, name).__doc__] == []
