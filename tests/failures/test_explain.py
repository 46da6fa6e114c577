import numpy as np
import polars as pl
import pytest

import qakit as qa


def run(name, kinds, **more):
    """Return a run with a task for each text of `kinds`, and a sample for each letter: + is right and ? undecided."""
    rows = [
        (name, f"t{task}", sample, {"+": True, "?": None}.get(kind, False), None if kind in "+?_" else kind)
        for task, samples in enumerate(kinds)
        for sample, kind in enumerate(samples)
    ]
    schema = {"run": pl.String, "task_id": pl.String, "sample": pl.Int64, "correct": pl.Boolean, "why": pl.String}
    return pl.DataFrame(rows, schema, orient="row").with_columns(**more)


def drawn(name, dice, chances, size):
    return run(name, dice.choice(list(chances), size, p=list(chances.values())))


def points(a, b, column="why", **options):
    return dict(qa.explain(a, b, column=column, **options).select("kind", pl.col("points").round(9)).rows())


def test_only_tasks_whose_outcomes_differ_give_points():
    found = qa.explain(run("a", "+++xy"), run("b", "xx+y+"), column="why")
    assert found.select("kind", "share_a", "share_b", "points", "examples").rows() == [
        ("x", 0.2, 0.4, -0.4, ["t0", "t1"]),
        ("y", 0.2, 0.2, 0.2, ["t4"]),
    ]


def test_samples_count_by_their_pairs():
    assert points(run("a", ["+x"]), run("b", ["+yyy"])) == {"y": -0.375, "x": 0.125}


def test_one_kind_is_compare_itself_and_clusters_widen_it():
    a, b = run("a", "+" * 60), run("b", "x" * 12 + "+" * 48)
    cluster = (pl.int_range(pl.len()) // 6).cast(pl.String)
    for pair, is_found in [((a, b), True), ([frame.with_columns(cluster=cluster) for frame in (a, b)], False)]:
        found = qa.explain(*pair, column="why").select("points", "low", "high", "p_value").row(0)
        assert found == pytest.approx(qa.compare(*pair).select("difference", "low", "high", "p_value").row(0))
        assert (found[-1] < 0.05) == is_found


@pytest.mark.parametrize("seed", range(4))
def test_points_sum_to_the_gap_with_undecided_unread_and_uneven_samples(seed):
    dice = np.random.default_rng(seed)
    domain = pl.col("task_id").str.tail(1) < "5"
    chances = [0.5, 0.2, 0.2, 0.07, 0.03]
    a, b = (
        run(
            name, ["".join(dice.choice(list("+xy_?"), dice.integers(1, 4), p=chances)) for _ in range(300)], half=domain
        )
        for name in "ab"
    )
    found = qa.explain(a, b, "half", column="why")
    assert set(found["kind"]) == {"x", "y", "(unread)", "(undecided)"}
    sums = found.group_by("half", maintain_order=True).agg(pl.sum("points"))["points"]
    assert sums.to_list() == pytest.approx(qa.compare(a, b, "half")["difference"].to_list())
    assert found.select(pl.col("points").is_between("low", "high").all()).item()


def test_many_undecided_rows_leave_a_range():
    with pytest.warns(match="`points` is null"):
        found = qa.explain(run("a", "+" * 100), run("b", "x" * 20 + "?" * 30 + "+" * 50), column="why")
    assert found["points"].count() == 0
    assert found["low"][0] < -0.5 < -0.2 < found["high"][0] < 0
    assert qa.plots.explain(found).collections


def test_a_kind_that_was_read_in_one_run_only_is_no_finding():
    found = qa.explain(run("a", "_+" * 50), run("b", "+x" * 50), column="why")
    assert found.select("kind", "points", "p_value").rows() == [("x", -0.5, 1), ("(unread)", 0.5, None)]


def sampled(frame, dice, share):
    read = pl.Series(dice.random(frame.height) < share) & ~frame["correct"]
    return frame.with_columns(cause=pl.when(read).then("why"), cause_weight=pl.when(read).then(1 / share))


def test_causes_are_weighted_and_sum_to_the_gap():
    dice = np.random.default_rng(0)
    a, b = drawn("a", dice, {"+": 0.8, "x": 0.2}, 4000), drawn("b", dice, {"+": 0.6, "x": 0.2, "y": 0.2}, 4000)
    found = qa.explain(sampled(a, dice, 0.2), sampled(b, dice, 0.1), column="cause")
    assert found["kind"].to_list() == ["y", "x"]
    assert found["points"].sum() == pytest.approx(qa.compare(a, b)["difference"].item())
    assert found["low"][0] < -0.16 < found["high"][0] < 0


def test_a_rare_cause_that_a_thin_sample_missed_is_no_finding():
    a = run("a", "x" * 20 + "y" * 480 + "+" * 500, cause="why", cause_weight=1.0)
    b = run("b", "+" * 500 + "y" * 10 + "_" * 490, cause="why", cause_weight=50.0)
    assert qa.explain(a, b, column="cause")["p_value"].min() > 0.05


def test_tags_of_any_type():
    a, b = run("a", "++++"), run("b", "xxx+")

    def with_tag(values):
        tag = pl.Series(values)
        return points(a.with_columns(tag=tag), b.with_columns(tag=tag), "tag")

    assert with_tag([True, True, False, None]) == {"true": -0.5, "false": -0.25}
    assert with_tag([1.5, float("nan"), 1.5, 2.0]) == {"1.5": -0.5, "(unread)": -0.25}
    assert with_tag([["p", "q"], [], None, ["r"]]) == {"p": -0.125, "q": -0.125, "(none)": -0.25, "(unread)": -0.25}
    a, b = run("a", "+" * 100), run("b", "x" * 100)
    assert with_tag(range(100)) == dict.fromkeys(["0 to 24", "25 to 49", "50 to 74", "75 to 99"], -0.25)
    assert with_tag([f"note {n}" for n in range(100)])["(others)"] == -0.6
    with pytest.raises(qa.QakitError, match="needs texts"):
        with_tag([[["nested"]]] * 100)


def test_two_steps_of_one_run_and_two_training_runs():
    steps = [run("rl", kinds, step=step, sample=step, paid_reward=0.0) for step, kinds in enumerate(["xx++", "+y++"])]
    assert points(*steps) == {"y": 0, "x": 0.25}
    other = pl.concat(run("other", "++++", step=step, sample=step, paid_reward=0.0) for step in range(3))
    assert qa.explain(pl.concat(steps), other, column="why").select("step", "kind").rows() == [(1, "y")]


def test_failure_modes_are_found_if_missing():
    tasks = qa.load_tasks("pubmedqa", split="starter")
    a, b = (qa.grade(qa.run_agent(tasks, lambda _, said=said: said)) for said in ("\\boxed{yes}", ""))
    found = qa.explain(a, b)
    assert found.row(0)[0] == "no_answer"
    assert found["points"][0] == pytest.approx(-a["correct"].mean())
    assert found.equals(qa.explain(qa.failure_modes(a), b))
    assert qa.explain(a, b, column="symptoms")["points"].sum() == pytest.approx(found["points"].sum())


def test_runs_without_a_failure_give_no_rows():
    found = qa.explain(run("a", "++"), run("b", "++"), column="why")
    assert found.is_empty()
    assert not qa.plots.explain(found).patches


def test_refusals():
    a, b = run("a", "+x"), run("b", "y+")
    causes = [frame.with_columns(cause="why", cause_list=pl.format('["{}"]', "why")) for frame in (a, b)]
    for frames, options, message in [
        ((a, b), {"by": "why"}, r"qa.explain\(a, b, column='why'\)"),
        ((a, pl.concat([a, b])), {}, "explain needs one run"),
        ((a, b.with_columns(pl.col("task_id") + "z")), {}, "no task_id"),
        ((a.with_columns(grader=pl.lit("p")), b.with_columns(grader=pl.lit("q"))), {}, "different graders"),
        ((a, b), {"column": "absent"}, "absent(?!.*_row)"),
        ((causes[0], b), {"column": "cause"}, "Call diagnose first"),
        ((a, b), {"column": ["why"]}, "one column"),
        (causes, {"column": "cause"}, "causes=a"),
    ]:
        with pytest.raises(qa.QakitError, match=message):
            qa.explain(*frames, **({"column": "why"} | options))


def test_the_waterfall_ends_at_the_gap():
    ax = qa.plots.explain(pl.concat([run("a", "+++xy"), run("b", "xx+y+")]), column="why")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "y", "total"]
    assert [(round(bar.get_x()), round(bar.get_width())) for bar in ax.patches] == [(0, -40), (-40, 20), (0, -20)]
