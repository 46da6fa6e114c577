"""What release 58288b3 stored still opens. See golden/README.md."""

import json
import shutil
from pathlib import Path

import ipywidgets
import polars as pl
import pytest
from golden import program_58288b3 as program
from polars.testing import assert_frame_equal

import qakit as qa
from qakit.envs import environment
from qakit.envs.prompts import JUDGE_PROMPT

FIXTURES = Path(__file__).parents[1] / "fixtures" / "release-58288b3"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text("utf-8"))
# Nothing listens there. It is part of every cache key, and cache="only" opens no connection.
ADDRESS = EXPECTED["address"]
NO_CALL = {"cache": "only", "progress": False}
SAVED = [*(f"folders/{name}" for name in program.PROGRAMS), "files/mixed.parquet", "files/own_environment.parquet"]

pytestmark = pytest.mark.filterwarnings("ignore:.*labels match no row")  # the programs share one file of labels


@pytest.fixture(autouse=True)
def stored(isolated, with_released_prompt):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    yield
    ipywidgets.Widget.close_all()


def assert_holds(frame, expected):
    assert frame.select(*expected).to_dict(as_series=False) == expected


def run_again(name):
    """Run a program on the stored cache. cache="only" would skip Python functions too, and those need no server."""
    if name == "with_headers":  # its cached calls could be another model's, so they come from its folder
        return program.with_headers(ADDRESS, out="folders/with_headers", **NO_CALL)
    return program.PROGRAMS[name](ADDRESS, cache=True if name == "with_functions" else "only", progress=False)


def as_written(path):
    """Read a saved run without qakit. A folder's last part holds every row, with the columns of every stage."""
    path = FIXTURES / path
    return pl.read_parquet(max(path.glob("part-*")) if path.is_dir() else path).select(pl.exclude("^_qakit_.*$"))


@pytest.mark.parametrize("path", SAVED)
def test_a_saved_run_opens_whole(path):
    opened, written = qa.load_runs(path), as_written(path)
    if "options" in written.columns:  # test_variants.py checks the names that these rows now have
        assert opened.n_unique(["run", "task_id", "sample"]) == written.height
        is_free = pl.col("options").is_null()
        names = [pl.when(is_free).then(name).alias(name) for name in ("task_id", "cluster", "sample")]
        opened, written = opened.with_columns(names), written.with_columns(names)
    assert_frame_equal(opened.select(written.columns), written, check_row_order=False)


@pytest.mark.parametrize("name", [name for name in program.PROGRAMS if name != "with_headers"])
def test_the_cache_answers_the_same_program_with_no_call(name):
    assert_holds(run_again(name), EXPECTED["results"][name])


@pytest.mark.filterwarnings("ignore:.*has no result")
def test_calls_that_were_cached_without_their_headers_could_be_another_models():
    assert program.with_headers(ADDRESS, **NO_CALL)["stop"].to_list() == ["skipped"] * 2


@pytest.mark.filterwarnings("ignore:diagnose has no result")
@pytest.mark.parametrize("name", program.PROGRAMS)
def test_a_folder_resumes_without_the_cache(name):
    """`diagnose` is left out: it saves its result in a folder, but resumes from the cache."""
    shutil.rmtree("cache")
    resumed = program.PROGRAMS[name](ADDRESS, out=f"folders/{name}", **NO_CALL)
    assert_holds(resumed, {column: cells for column, cells in EXPECTED["results"][name].items() if column != "cause"})
    assert qa.load_runs(f"folders/{name}").height == resumed.height


@pytest.mark.parametrize("out", ["folders/mixed", "files/mixed.parquet"])
def test_all_four_stages_are_saved_again_in_the_same_place(out):
    assert_holds(program.mixed(ADDRESS, out=out, **NO_CALL), EXPECTED["results"]["mixed"])
    assert_holds(qa.load_runs(out), EXPECTED["results"]["mixed"])


@pytest.mark.parametrize("name", program.PROGRAMS)
def test_labels_notes_queues_and_folds_attach_to_a_new_run(name):
    assert_holds(qa.with_labels(run_again(name)), EXPECTED["labels"][name])


@pytest.mark.parametrize("path", SAVED)
def test_labels_notes_queues_and_folds_attach_to_a_saved_run(path):
    name = Path(path).stem
    expected = pl.DataFrame(EXPECTED["results"][name] | EXPECTED["labels"][name])
    columns = ["question", "answer", *EXPECTED["labels"][name]]
    saved = qa.load_runs(path)
    for labelled in (qa.with_labels(saved), qa.explore(saved).selection):
        assert_frame_equal(labelled[columns], expected[columns], check_row_order=False, check_dtypes=False)


@pytest.mark.filterwarnings("ignore:.*has no result")
def test_the_changelogs_prompt_finds_the_cached_verdicts(released_prompt, monkeypatch):
    monkeypatch.setattr(environment("general_reasoner"), "judge_prompt", JUDGE_PROMPT)
    runs, model = qa.load_runs(program.CAPITALS, name="elsewhere"), program.model(ADDRESS, "judge")
    assert qa.grade(runs, qa.Judge(model), **NO_CALL)["verdict"].is_null().all()
    graded = qa.grade(runs, qa.Judge(model, prompt=released_prompt), **NO_CALL)
    assert_holds(graded, EXPECTED["results"]["loaded_capitals"])


@pytest.mark.parametrize("default", ["released", "today's"])
def test_the_tuners_draft_versions_and_verdicts_come_back_without_the_cache(default, monkeypatch):
    shutil.rmtree("cache")
    graded = program.loaded_capitals(ADDRESS, out="folders/loaded_capitals", **NO_CALL)
    if default == "today's":
        monkeypatch.setattr(environment("general_reasoner"), "judge_prompt", JUDGE_PROMPT)
    tuner = qa.tune(graded, program.judge(ADDRESS), probes=1)
    versions = EXPECTED["tuner"]["versions"]
    first = int(default == "today's")  # version 0 is the default prompt itself
    assert tuner.versions.select(*versions[0]).to_dicts()[first:] == versions[first:]
    assert tuner.judge.prompt == EXPECTED["tuner"]["draft"]
