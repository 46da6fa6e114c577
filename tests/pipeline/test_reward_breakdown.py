"""`reward_breakdown` pays only what it knows."""

import traceback

import polars as pl
import pytest

import qakit as qa
from qakit.adapters.trl import reward_function

LOGIC = pl.col("logic")


@pytest.fixture
def graded():
    return qa.grade(qa.run_agent(qa.load_tasks("pubmedqa", split="starter", n=3), lambda messages: "\\boxed{yes}"))


@pytest.mark.parametrize(
    "components",
    [
        {"flawed": lambda row: row["logic"] == "flawed"},
        {"flawed": lambda row: row.get("logic").startswith("fl")},
        {"flawed": pl.when(LOGIC == "flawed").then(1).otherwise(0)},
        {"first": LOGIC == "flawed", "flawed": lambda row: bool(row["r_first"])},
    ],
)
def test_a_penalty_that_reads_a_failed_tag_gives_no_reward(graded, components):
    tagged = graded.with_columns(logic=pl.Series(["sound", "flawed", None]), logic_error=pl.Series([None, None, "503"]))
    components = {**components, "other": lambda row: 1}
    scored = qa.reward_breakdown(tagged, components=components, weights={"flawed": -1})
    assert scored["r_flawed", "r_other"].rows() == [(0, 1), (1, 1), (None, 1)]
    assert scored["reward"].is_null().to_list() == [False, False, True]


def test_a_reward_whose_weights_are_all_zero_is_refused(graded):
    with pytest.raises(qa.QakitError, match="Every weight"):
        qa.reward_breakdown(graded, "accuracy", weights={"accuracy": 0})
    with pytest.raises(qa.QakitError, match=r"Every weight.*accuracy, format, short"):
        reward_function("pubmedqa", "accuracy", components={"short": pl.lit(1)}, weights={"accuracy": 0.0})


def test_scoring_again_keeps_the_frames_rubric(graded):
    plain, shaped = (qa.reward_breakdown(graded, rubric) for rubric in ("accuracy", "shaped"))
    assert qa.reward_breakdown(plain).equals(plain)
    assert qa.reward_breakdown(plain, "shaped").equals(shaped)
    with pytest.raises(qa.QakitError, match="rubric="):
        qa.reward_breakdown(pl.concat([plain, shaped], how="diagonal"))


def test_a_components_traceback_is_kept_unless_it_shows_a_key(monkeypatch):
    monkeypatch.setenv("WEATHER_TOKEN", "zz91plantedzz91")
    graded = qa.grade(qa.load_runs([{"question": "Q", "reference": "1", "prediction": "1"}]), qa.Rules())
    for text, is_kept in [("zz91plantedzz91", False), ("many", True)]:
        with pytest.raises(qa.QakitError) as raised:
            qa.reward_breakdown(graded, components={"weather": lambda row, text=text: float(text)})
        assert "zz91" not in "".join(traceback.format_exception(raised.value))
        assert isinstance(raised.value.__cause__, ValueError) == is_kept


@pytest.mark.parametrize("name", [3, "", "*", "^a$"])
def test_a_component_needs_a_name_that_a_column_can_have(graded, name):
    with pytest.raises(qa.QakitError, match="component's name"):
        qa.reward_breakdown(graded, components={name: pl.lit(1)})
