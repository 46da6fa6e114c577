"""Repeating a stage leaves nothing stale, and loses nothing of the user's."""

import json

import polars as pl
import pytest
from helpers import starters, sums
from polars.testing import assert_frame_equal

import qakit as qa

QUIET = {"progress": False, "cache": False}


def answered(tasks, reply="42"):
    return qa.run_agent(tasks, lambda messages: f"\\boxed{{{reply}}}", samples=2, name="run", **QUIET)


def judged(runs, grader=lambda row: row["answer"] == row["reference"]):
    return qa.grade(runs, grader, **QUIET)


def tagged(runs, name):
    judge = qa.Judge(lambda messages: json.dumps({"reasoning": "It is.", "verdict": "short"}))
    return qa.tag(runs, "How long is it?", ["short", "long"], judge=judge, name=name, **QUIET)


def labelled(frame):
    return qa.with_labels(frame, frame.select("task_id", "answer", label=True).head(1))


def scored(graded):
    return qa.reward_breakdown(graded, components={"x": pl.col("sample") == 0}, weights={"x": 0.5})


def flipped(graded):
    return qa.flips(judged(graded, lambda row: row["answer"] != row["reference"]), labelled(graded))


def through_parquet(frame):
    frame.write_parquet("saved.parquet")
    return pl.read_parquet("saved.parquet")


def rejoined(frame):
    return pl.concat([frame.head(2), frame.slice(2)], how="diagonal")


JOURNEYS = [through_parquet, rejoined, lambda frame: frame.filter(pl.col("reference") == "42"), pl.DataFrame.clear]


@pytest.fixture
def graded():
    return judged(answered(sums(4)))


@pytest.mark.parametrize("journey", JOURNEYS)
def test_derived_columns_go_with_their_stage(graded, journey):
    runs = answered(sums(4))
    about_answers = labelled(tagged(tagged(runs, "tag"), "my style"))
    about_grades = qa.failure_modes(judged(about_answers))
    everything = journey(qa.advantages(scored(about_grades)))
    assert set(qa.reward_breakdown(everything).columns) - set(about_grades.columns) <= {
        *qa.reward_breakdown(graded).columns
    }
    assert judged(everything).columns == judged(about_answers).columns
    assert set(answered(everything, "43").columns) == {*runs.columns, "fold"}
    assert set(judged(journey(flipped(graded))).columns) == {
        *graded.columns,
        "label",
        "label_note",
        "label_queue",
        "label_votes",
        "fold",
    }


def test_components_go_even_if_their_rows_were_filtered_away():
    graded = judged(answered(starters(2).filter(pl.col("env") != "source_quality"), "yes"))
    rest = qa.advantages(qa.reward_breakdown(graded)).filter(env="general_reasoner")
    assert {"r_format", "advantage_format"} <= set(rest.columns)
    assert judged(rest).columns == graded.columns
    assert "advantage_format" not in qa.advantages(rest).columns


STEPS = {
    "failure_modes": qa.failure_modes,
    "with_labels": labelled,
    "advantages": lambda graded: qa.advantages(scored(graded)),
    "tag": lambda graded: tagged(graded, "style"),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_repeating_a_step_changes_nothing(graded, step):
    once = step(graded)
    assert_frame_equal(step(through_parquet(once)), once)


OWN = [
    ("failure_mode", judged),
    ("failure_mode", qa.failure_modes),
    ("suspect_reference", qa.failure_modes),
    ("fold", labelled),
    ("label_note", labelled),
    *((name, STEPS["advantages"]) for name in ("advantage", "signal", "advantage_x", "r_x", "reward", "weights")),
    ("style", STEPS["tag"]),
    ("style_rationale", STEPS["tag"]),
    ("change", flipped),
    ("gain", flipped),
    ("verdict_before", flipped),
]


@pytest.mark.parametrize(("name", "step"), OWN)
def test_a_users_column_is_set_aside_once_and_kept(graded, name, step):
    result = step(graded.with_columns(pl.col("question").alias(name)))
    again = step(judged(answered(through_parquet(result))))
    for frame in (result, again):
        assert [column for column in frame.columns if column.startswith(f"source_{name}")] == [f"source_{name}"]
        assert frame[f"source_{name}"].to_list() == frame["question"].to_list()


@pytest.mark.parametrize("name", ["signal", "advantage", "r_x", "failure_mode", "reward"])
def test_a_users_values_survive_in_a_column_that_concat_mixed_with_qakits(graded, name):
    value = pl.lit("mine") if name in ("signal", "failure_mode") else pl.lit(7.0)
    own = graded.with_columns(value.alias(name))
    analysed = qa.advantages(scored(qa.failure_modes(own.head(4))))
    again = judged(pl.concat([analysed, own.slice(4)], how="diagonal"))
    assert name not in again.columns
    assert again[f"source_{name}"].to_list() == own[name].to_list()


def test_a_users_own_flag_of_suspect_references_is_kept(graded):
    assert judged(graded.with_columns(suspect_reference=True))["source_suspect_reference"].all()


def test_a_files_own_columns_keep_their_names_until_qakit_needs_them():
    own = {"fold": 3, "label": "hard", "signal": "weak", "r_squared": 0.5, "topic": "a", "topic_rationale": "b"}
    tasks = qa.load_tasks([{"question": "Q", "answer": "42", **own}])
    result = qa.reward_breakdown(judged(answered(tasks)))
    assert result.select(*own).row(0, named=True) == own
    assert qa.summarize(result, by=["fold", "label"])["accuracy"].to_list() == [1.0]
    assert answered(result)["source_label"].to_list() == ["hard", "hard"]


def test_labels_that_came_with_the_answers_are_kept_beside_those_joined(graded):
    result = labelled(labelled(graded.with_columns(label=pl.lit("no"))))
    assert result["label"].to_list() == [True, True] + [False] * 6
    assert result["source_label"].to_list() == ["no"] * 8
    assert "source_label_" not in result.columns


def test_a_component_may_read_the_users_column_of_its_own_name(graded):
    result = qa.reward_breakdown(graded.with_columns(r_x=2), components={"x": pl.col("r_x") / 4})
    assert result.select("r_x", "source_r_x").row(0) == (0.5, 2)


def frame_takers():
    more = {
        "compare": lambda frame: (frame,),
        "flips": lambda frame: (frame,),
        "run_agent": lambda frame: (str,),
        "probe_grader": lambda frame: (qa.Rules(),),
        "tag": lambda frame: ("Is it?", ["yes", "no"]),
        "export": lambda frame: ("sft",),
    }
    names = "advantages agreement audit_reward corrected_accuracy explore failure_modes grade mix_rewards pass_at_k"
    names += " reward_breakdown summarize tune with_labels"
    for name in [*names.split(), *more]:
        yield pytest.param(qa, name, more.get(name, lambda frame: ()), id=name)
    for name in qa.plots.__all__:
        yield pytest.param(qa.plots, name, lambda frame: (), id=f"plots.{name}")


@pytest.mark.parametrize(("module", "name", "more"), list(frame_takers()))
def test_other_kinds_of_frame_are_refused_with_the_way_to_convert_them(module, name, more):
    pandas = pytest.importorskip("pandas")
    function = getattr(module, name)
    for frame, fix in [(pandas.DataFrame({"task_id": ["a"]}), "pl.from_pandas"), (sums(1).lazy(), "collect")]:
        with pytest.raises(qa.QakitError, match=fix):
            function(frame, *more(frame))
