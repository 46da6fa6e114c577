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

from .own_data import FILES, stand_in

FOLDER = Path(__file__).resolve().parents[2] / "notebooks"
TOOL = runpy.run_path(str(FOLDER / "execute.py"))
NAMES = [path.stem for path in TOOL["NOTEBOOKS"]]
QUOTE_WORDS = 7
ABOUT_PUBLISHED = "On the published data"
# One run holds nearly all of mmlu_pro's questions, and all six take too long to load.
EXAMPLE_RUNS = {
    "mmlu_pro": ["Llama-3.1-70B"],
    "theoremqa": None,
    "wiki_search": None,
    "reasoning_gym": None,
    "nq301": None,
    "pubmedqa_models": None,
    "source_quality": None,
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


def prose(notebook):
    """Return the sentences that the notebook's code wrote."""
    return "\n".join(output.get("data", {}).get("text/markdown", "") for output in outputs(notebook))


def assert_tidy(notebook):
    assert "widgets" not in notebook.metadata
    assert "vnd.jupyter.widget" not in json.dumps(notebook)
    assert not [output for output in outputs(notebook) if output.output_type == "error"]
    assert not [cell for cell in notebook.cells if "execution" in cell.metadata]
    text = shown_text(notebook)
    assert not re.findall(r"(?<![\w<./])/(?:home|Users|root|tmp|var|opt|usr|work|mnt)/\S*|\b[A-Z]:\\Users", text)
    assert str(FOLDER.parent) not in text
    assert not re.findall(r"\d+/\d+ done", text)


def executed(notebook, settings):
    """Run a notebook in the test's empty project, after editing lines of its first cell as a user would.

    The edits are Python source, such as {"MODEL": "qa.Model('hosted')", "FILE": "'tasks.csv'"}. A notebook's metadata
    holds them: under "ci" those that make the saved notebook quick, and under "ci_own" a list, for a user's own data.
    """
    for setting, value in settings.items():
        # "ci" may set PUBLISHED, in a later cell, so that a quick run still takes the branches that were saved.
        cells = notebook.cells if setting == "PUBLISHED" else notebook.cells[:1]
        ((cell, line),) = [(c, line) for c in cells for line in re.findall(rf"^{setting} = .*", c.source, flags=re.M)]
        cell.source = cell.source.replace(line, f"{setting} = {value}")
    for name, write in FILES.items():
        if any(name in str(value) for value in settings.values()):
            write(Path(name))
    shutil.copytree(FOLDER, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.ipynb", "__pycache__"))
    return TOOL["execute"](notebook, Path.cwd())


def assert_only_the_stand_in_was_called(server, settings):
    names_a_model = any("hosted" in str(value) for value in settings.values())
    assert {seen.body["model"] for seen in server.seen} == ({"hosted"} if names_a_model else set())


def phrases(text):
    """Return each run of words that is long enough to be a quote. A row of figures is none."""
    words = re.findall(r"\w+", text.lower())
    runs = set(zip(*(words[start:] for start in range(QUOTE_WORDS)), strict=False))
    return {f" {' '.join(run)} " for run in runs if sum(word.isalpha() for word in run) > QUOTE_WORDS / 2}


def quotes(frame, shown):
    """Return those of the shown phrases that stand in the frame's questions, references, replies or transcripts."""
    names = ["question", "prompt", "reference", "long_answer", "answer", "response"]
    texts = [frame[name] for name in names if name in frame.columns]
    if "tool_calls" in frame.columns:
        transcripts = frame.filter(pl.col("tool_calls") > 0)["messages"]
        texts.append(pl.Series([str(messages) for messages in transcripts.to_list()], dtype=pl.String))
    words = pl.concat(texts).drop_nulls().unique().str.to_lowercase().str.replace_all(r"\W+", " ")
    found = (" " + words + " ").str.extract_many(list(shown), overlapping=True)
    return {phrase for in_text in found.to_list() for phrase in in_text}


@pytest.fixture(scope="module")
def shown():
    """The phrases of all saved outputs, except the starter tasks', which are invented in their genre's stock words."""
    environments = ["pubmedqa", "general_reasoner", "source_quality"]
    invented = [prompt for name in environments for prompt in qa.load_tasks(name, split="starter")["prompt"]]
    return phrases(" ".join(shown_text(read(name)) for name in NAMES)) - phrases(" ".join(invented))


def test_every_notebook_is_tested():
    assert sorted(path.stem for path in FOLDER.glob("*.ipynb")) == NAMES != []


@pytest.mark.parametrize("name", NAMES)
def test_it_is_tried_with_a_users_model_and_file(name):
    settings = str(read(name).metadata["ci_own"])
    assert "qa.Model(" in settings
    assert any(file in settings for file in FILES)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_runs_as_saved(name, data, server):
    saved = read(name)
    notebook = executed(read(name), saved.metadata["ci"])
    assert_only_the_stand_in_was_called(server, saved.metadata["ci"])
    assert figures(notebook) == figures(saved)
    assert_tidy(notebook)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "number"),
    [(name, number) for name in NAMES for number in range(len(read(name).metadata["ci_own"]))],
)
def test_it_runs_on_a_users_own_data(name, number, data, server):
    settings = read(name).metadata["ci_own"][number]
    server.reply = stand_in
    notebook = executed(read(name), settings)
    assert_only_the_stand_in_was_called(server, settings)
    assert figures(notebook)
    assert Path("quickstart.html").exists() == (name == "1-quickstart")
    assert ("The subject is `your model`" in prose(notebook)) == (name == "2-error-analysis")
    assert ABOUT_PUBLISHED not in shown_text(notebook)
    assert not re.findall(r"\b(?:nan|None)\b", prose(notebook))
    assert_tidy(notebook)


@pytest.mark.parametrize("name", NAMES)
def test_it_is_committed_executed_and_tidy(name):
    notebook = read(name)
    nbformat.validate(notebook)
    assert notebook.cells[0].metadata.tags == ["parameters"]
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert figures(notebook) and "<table" in shown_text(notebook)
    assert_tidy(notebook)


@pytest.mark.parametrize("example", EXAMPLE_RUNS)
def test_no_saved_output_quotes_an_example(example, shown, data):
    assert not quotes(qa.load_example(example, runs=EXAMPLE_RUNS[example]), shown)


def test_no_saved_output_quotes_pubmedqa_and_a_quote_would_be_found(shown, data):
    tasks = qa.load_tasks("pubmedqa", split="labeled")
    assert not quotes(tasks, shown)
    assert quotes(tasks, phrases(f"<td>{tasks['long_answer'][0].upper()}</td>"))


@pytest.mark.slow
def test_executing_keeps_a_static_view_and_a_warning_but_no_bar_or_path():
    code = """
import os, warnings
import qakit as qa
from tqdm import tqdm

list(tqdm(range(3), desc="fetching"))
print("agent ##   1/2 done, cached 0, failed 0, spent $0.0000 [00:03]")
runs = qa.run_agent(qa.load_tasks("pubmedqa", split="starter", n=2), lambda messages: "yes")
warnings.warn("mind the gap")
print(os.getcwd())
qa.explore(runs)
"""
    notebook = TOOL["execute"](nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), Path.cwd())
    assert_tidy(notebook)
    text = shown_text(notebook)
    assert "UserWarning: mind the gap\n" in text and "A static view" in text
    assert "fetching" not in text and "ipykernel" not in text and str(Path.cwd()) not in text
