"""The notebooks, in a real kernel and as committed."""

import json
import re
import runpy
import shutil
from pathlib import Path

import nbformat
import polars as pl
import pytest

import qakit as qa

FOLDER = Path(__file__).resolve().parents[1] / "notebooks"
TOOL = runpy.run_path(str(FOLDER / "execute.py"))
HOSTED = '"hosted"'
# What to change in each first cell: the one line that names the model, and the sizes.
SETTINGS = {
    "1-quickstart": {"MODEL": HOSTED},
    "2-error-analysis": {"MODEL": HOSTED, "N": 60},
    "3-reward-components": {"MODEL": HOSTED, "N": 3, "SAMPLES": 2},
    "4-search-agent-failures": {"MODEL": HOSTED, "N": 8},
    "5-grader-tuning": {"JUDGE": HOSTED, "N": 12},
    "6-across-environments": {"MODEL": HOSTED},
}


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", 4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def figures(notebook):
    return sum("image/png" in output.get("data", ()) for output in outputs(notebook))


def shown_text(notebook):
    texts = []
    for output in outputs(notebook):
        texts += [output.get("text", ""), *(v for k, v in output.get("data", {}).items() if k.startswith("text/"))]
    return "\n".join(texts)


def assert_tidy(notebook):
    assert "widgets" not in notebook.metadata
    assert "vnd.jupyter.widget" not in json.dumps(notebook)
    assert not [output for output in outputs(notebook) if output.output_type == "error"]
    assert not [cell for cell in notebook.cells if "execution" in cell.metadata]
    text = shown_text(notebook)
    assert not re.findall(r"(?<![\w<./])/(?:home|Users|root|tmp|var|opt|usr|work|mnt)/\S*|\b[A-Z]:\\Users", text)
    assert str(FOLDER.parent) not in text
    assert not re.findall(r"\d+/\d+ done", text)


def executed(name, settings):
    """Run a notebook in the test's empty project, after editing lines of its first cell as a user would."""
    notebook = read(name)
    first = notebook.cells[0]
    for setting, value in settings.items():
        first.source, edits = re.subn(rf"^{setting} = .*", f"{setting} = {value}", first.source, flags=re.M)
        assert edits == 1
    shutil.copy(FOLDER / "scripted_agents.py", ".")
    return TOOL["execute"](notebook, Path.cwd())


def test_every_notebook_is_tested():
    assert sorted(path.stem for path in FOLDER.glob("*.ipynb")) == list(SETTINGS)


@pytest.mark.parametrize("name", SETTINGS)
def test_it_runs_on_a_hosted_model(name, data, server):
    notebook = executed(name, SETTINGS[name])
    assert {seen.body["model"] for seen in server.seen} == {"hosted"}
    assert figures(notebook) == figures(read(name))
    assert_tidy(notebook)


def test_the_scripted_notebook_needs_no_service_or_data_and_gives_its_saved_tables(server):
    def tables(notebook):
        return re.findall(r'<table border="1" class="dataframe">.*?</table>', shown_text(notebook), re.S)

    name = "4-search-agent-failures"
    assert tables(executed(name, {})) == tables(read(name)) != []
    assert not server.seen


@pytest.mark.parametrize("name", SETTINGS)
def test_it_is_committed_executed_and_tidy(name):
    notebook = read(name)
    nbformat.validate(notebook)
    assert notebook.cells[0].metadata.tags == ["parameters"]
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert figures(notebook) and "<table" in shown_text(notebook)
    assert_tidy(notebook)


def test_no_saved_output_quotes_the_real_data(data):
    def phrases(text):
        words = re.findall(r"\w+", text.lower())
        return set(zip(*(words[start:] for start in range(7)), strict=False))

    shown = phrases(" ".join(shown_text(read(name)) for name in SETTINGS))
    # The invented abstracts are in the genre's stock phrases, and may be shown.
    shown -= phrases(" ".join(qa.load_tasks("pubmedqa", split="starter")["prompt"]))
    real = pl.concat(
        [
            qa.load_tasks("pubmedqa", split="labeled").select(text=pl.format("{} {}", "prompt", "long_answer")),
            qa.load_example("nq301").select(text=pl.format("{} {}", "question", "answer")),
        ]
    )
    assert not [found for text in real["text"].drop_nulls() if (found := phrases(text) & shown)]


def test_executing_keeps_a_static_view_and_a_warning_but_no_bar_or_path():
    code = """
import os, warnings
import qakit as qa

runs = qa.run_agent(qa.load_tasks("pubmedqa", split="starter", n=2), lambda messages: "yes")
warnings.warn("mind the gap")
print(os.getcwd())
qa.explore(runs)
"""
    notebook = TOOL["execute"](nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), Path.cwd())
    assert_tidy(notebook)
    text = shown_text(notebook)
    assert "UserWarning: mind the gap\n" in text and "A static view" in text
    assert "ipykernel" not in text and str(Path.cwd()) not in text
