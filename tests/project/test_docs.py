"""The manual's examples run, each page from top to bottom, against stand-in services.

A `text` block right after a `python` block is what that example shows. With `CI=1 UPDATE_DOCS=1`, these tests write
those blocks anew, and fill an empty one. Add one to each example whose result is short, is the same on every run, and
quotes no data set.
"""

import json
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

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
EXTRAS = {"distributed": "distributed", "adapters.verifiers": "verifiers"}
EXAMPLE = re.compile(
    r"""
    ^```python\n (?P<code>.*?) ^```\n
    (?: \n```text\n (?P<output>.*?) ^```\n )?  # after one empty line
    """,
    re.S | re.M | re.X,
)


def run(examples):
    """Run a page's examples in a process of their own, and give what each shows."""
    Path("examples.json").write_text(json.dumps([example["code"] for example in examples]))
    command = [sys.executable, ROOT / "tests/run_examples.py"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(Path("shown.json").read_text())


def words(output):
    """Split an output, with rounded numbers as floats."""
    return [float(word) if re.fullmatch(r"-?\d+\.\d{3}", word) else word for word in output.split()]


def is_same(written, shown):
    """Allow the last digit to differ by one, since the order of a sum decides how 0.7125 is rounded."""
    return words(written) == pytest.approx(words(shown), abs=0.0011)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, server, request):
    text = page.read_text()
    examples = list(EXAMPLE.finditer(text))
    code = "\n".join(example["code"] for example in examples)
    if re.search(r'load_example|"pubmedqa"(?![^)]*starter)', code):
        request.getfixturevalue("data")
    for mention, module in EXTRAS.items():
        if mention in code:
            need(module)
    for folder in re.findall(r'"(outputs/evals/[^"]+)"', code):
        shutil.copytree(ROOT / "tests/fixtures/peers/vf-0.3.1", folder)

    outdated = [
        (example, shown)
        for example, shown in zip(examples, run(examples), strict=True)
        if example["output"] is not None and not is_same(example["output"], shown)
    ]
    if outdated and os.environ.get("UPDATE_DOCS"):
        for example, shown in reversed(outdated):
            text = text[: example.start("output")] + shown + text[example.end("output") :]
        page.write_text(text)
    else:
        assert [example["output"] for example, _ in outdated] == [shown for _, shown in outdated]


def test_a_changed_output_is_noticed():
    assert is_same("yes  0.712\n", "yes 0.713\n")
    assert not any(is_same("yes 55 0.712", shown) for shown in ("yes 55 0.714", "no 55 0.712", "yes 56 0.712", ""))


def test_the_tutorial_ends_in_a_report():
    page = ROOT / "docs/tutorial.md"
    exec("\n".join(blocks(page, "python")), {})
    assert "subtraction" in Path("report.html").read_text()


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
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], name


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme] == []


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text()
    assert [name for name in qa.__all__ if f"`{name}" not in reference] == []
    assert [name for name in qa.__all__ if not getattr(qa, name).__doc__] == []
