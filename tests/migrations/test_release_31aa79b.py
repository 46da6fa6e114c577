"""What release 31aa79b stored still opens. See golden/README.md."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from golden import program_31aa79b as program
from polars.testing import assert_frame_equal

import qakit as qa

FIXTURES = Path(__file__).parents[1] / "fixtures" / "release-31aa79b"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text("utf-8"))


@pytest.fixture(autouse=True)
def stored(isolated, with_released_prompt):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)


def test_the_cache_answers_the_same_program_with_no_call():
    found = {
        step: frame.select(*EXPECTED[step]).to_dict(as_series=False) for step, frame in program.steps(cache="only")
    }
    assert found == {step: results for step, results in EXPECTED.items() if step.startswith(tuple(program.WIRES))}


@pytest.mark.parametrize("path", ["parts", "graded.parquet"])
def test_a_saved_run_opens_whole(path):
    written = pl.read_parquet(max(Path(path).glob("part-*")) if path == "parts" else path)
    written = written.select(pl.exclude("^_qakit_.*$"))
    assert_frame_equal(qa.load_runs(path).select(written.columns), written, check_row_order=False)


def test_a_folder_resumes_without_the_cache():
    shutil.rmtree("cache")
    expected = EXPECTED["a saved run"]
    assert program.saved_run("parts", cache="only").select(*expected).to_dict(as_series=False) == expected


def test_the_library_index_is_used_as_it_is():
    def indexes():
        return {path.name: path.stat().st_mtime_ns for path in Path("cache/library").glob("*.sqlite")}

    before = indexes()
    library = qa.Library(program.REVIEWS)
    assert [library.search("hiccups Elm 2004"), library.fetch(program.REVIEWS[0]["url"])] == EXPECTED["Library"]
    assert indexes() == before
