import polars as pl
import pytest

import qakit as qa
from qakit.errors import QakitWarning

N = pl.col("n")


@pytest.fixture
def gradings():
    """Three graders of 100 rows, which err on the first 30, 2 and 4."""
    rows = [{"question": f"q{n}", "reference": "a", "answer": "b", "label": n % 2 == 0} for n in range(100)]
    runs = qa.load_runs(rows, name="run").with_columns(n=pl.int_range(pl.len()))
    return {
        name: runs.with_columns(correct=pl.col("label") != (errors > N), grade_cost_usd=cost, grader=pl.lit(name))
        for name, errors, cost in (("weak", 30, 0.0), ("large", 2, 0.01), ("cheap", 4, 0.001))
    }


def test_graders_stand_side_by_side_with_cost_and_a_test_against_the_best(gradings):
    table = qa.agreement(gradings)
    assert table["judge", "best"].rows() == [("weak", False), ("large", True), ("cheap", False)]
    assert table["kappa"].to_list() == pytest.approx([0.4, 0.96, 0.92])
    assert table["usd_per_1000"].to_list() == pytest.approx([0, 10, 1])
    assert table["difference"].to_list() == pytest.approx([-0.28, None, -0.02])
    # McNemar's exact test on 28 and on 2 rows, with Holm's correction over three pairs
    assert table["p_value"].to_list() == pytest.approx([3 * 2 / 2**28, None, 0.5])
    assert table["difference_high"][0] < 0 < table["difference_high"][2]
    assert qa.agreement(list(gradings.values())).equals(table)
    together = qa.agreement(pl.concat(gradings.values()), by="grader")
    assert together.rename({"grader": "judge"}).equals(table.sort("judge"))


def test_only_rows_that_all_graded_count_and_one_frames_labels_serve_all(gradings):
    weak = gradings["weak"].drop("label").with_columns(correct=pl.when(N >= 10).then("correct")).reverse()
    with pytest.warns(QakitWarning) as said:
        table = qa.agreement({"weak": weak, "large": gradings["large"].head(90)})
    assert "90 of 100 rows" in str(said[0].message) and "10 labelled rows" in str(said[1].message)
    assert table["n", "ungraded", "compared", "accuracy"].rows() == [(90, 10, 80, 0.75), (90, 0, 80, 1.0)]


def test_each_group_has_its_best_and_a_grader_that_failed_throughout_costs_no_rows(gradings):
    gradings["large"] = gradings["large"].with_columns(half=N // 50)
    gradings["down"] = gradings["weak"].with_columns(correct=pl.lit(None, pl.Boolean))
    table = qa.agreement(gradings, by="half")
    assert table.filter("best").sort("half")["judge", "compared"].rows() == [("large", 50), ("weak", 50)]
    assert table.filter(judge="down")["compared", "cost_usd"].rows() == [(0, None)] * 2


def test_without_labels_each_pair_is_compared(gradings):
    table = qa.agreement({name: frame.drop("label") for name, frame in gradings.items()})
    assert table["judge", "other_judge"].rows() == [("weak", "large"), ("weak", "cheap"), ("large", "cheap")]
    assert table["accuracy"].to_list() == pytest.approx([0.72, 0.74, 0.98])
    assert table.equals(qa.agreement(gradings, label=None))
    assert qa.agreement(pl.concat(gradings.values()).drop("label"), by="grader")["other_grader"].len() == 3
    assert qa.plots.agreement(table).get_title("left").startswith("Agreement of graders")


def test_gradings_that_cannot_be_compared_are_refused(gradings):
    weak = gradings["weak"]
    for frames, said in [
        ([], "no frames"),
        ([weak, "large"], "polars DataFrame"),
        ([weak, weak.with_columns(answer=pl.lit("c"))], "same answers"),
        ([weak, weak.with_columns(run=pl.lit("other"))], "Grade the same runs"),
        ([weak, weak.with_columns(~pl.col("label"))], "labels differ"),
        ([weak.drop("label")], "no labels"),
    ]:
        with pytest.raises(qa.QakitError, match=said):
            qa.agreement(frames)
    with pytest.raises(qa.QakitError, match="no labels in a column 'lable'"):
        qa.agreement(gradings, "lable")


def test_categories_are_checked_against_labels_as_people_type_them():
    frame = pl.DataFrame(
        {
            "cause": ["wrong_unit", "wrong_unit", "slip", "slip", "none", "none", None, "slip"],
            "mine": ["Wrong unit ", "slip", "SLIP.", "slip", "None", "wrong_unit", "slip", "?"],
        }
    )
    row = qa.agreement(frame, "mine", column="cause").row(0, named=True)
    assert (row["unlabelled"], row["ungraded"], row["compared"]) == (1, 1, 6)
    assert row["kappa"] == pytest.approx((4 / 6 - 1 / 3) / (1 - 1 / 3))
    with pytest.warns(QakitWarning, match="never holds 'slpi'"):
        qa.agreement(frame.with_columns(pl.col("mine").replace("slip", "slpi")), "mine", column="cause")
    with pytest.raises(qa.QakitError, match="none of the categories"):
        qa.agreement(frame.with_columns(label=True), column="cause")
    yes_or_no = pl.DataFrame({"tag": ["yes", "no", "no"], "label": [True, False, True]})
    assert qa.agreement(yes_or_no, column="tag")["false_reject"].item() == 0.5


def test_several_taggers_are_compared_with_their_own_costs(gradings):
    tag = pl.when("correct").then(pl.lit("sound")).otherwise(pl.lit("flawed"))
    mine = pl.when("label").then(pl.lit("Sound")).otherwise(pl.lit("Flawed"))
    tagged = {name: frame.with_columns(tag=tag, mine=mine, tag_cost_usd=0.002) for name, frame in gradings.items()}
    table = qa.agreement(tagged, "mine", column="tag")
    assert table["kappa"].to_list() == pytest.approx([0.4, 0.96, 0.92])
    assert table["usd_per_1000"].to_list() == pytest.approx([2, 2, 2])


def test_the_figure_sets_kappa_against_cost(gradings):
    gradings["local"] = gradings["cheap"].with_columns(grade_cost_usd=None)
    ax = qa.plots.judges(gradings)
    ticks = {text.get_text(): text.get_position()[0] for text in ax.get_xticklabels()}
    assert [line.get_xdata()[0] for line in ax.lines] == pytest.approx(
        [ticks[at] for at in ("free", "$10", "$1", "unknown")]
    )
    assert [line.get_ydata()[0] for line in ax.lines] == pytest.approx([0.4, 0.96, 0.92, 0.92])
    assert [line.get_markerfacecolor() == "white" for line in ax.lines] == [True, False, False, False]
