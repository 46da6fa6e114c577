import polars as pl
import pytest
from checklists import clinic, fails_on_penalties, plays, scored_run

import qakit as qa


def drawn(ax):
    """Return each line's name and the length of its bar."""
    widths = [sum(bar.get_width() for bar in bars) for bars in zip(*ax.containers, strict=True)]
    return dict(zip((label.get_text() for label in ax.get_yticklabels()), widths, strict=True))


def test_the_costliest_criteria_come_first_and_penalties_stand_apart(server):
    server.reply = plays
    scored = scored_run(clinic()[1])
    ax = qa.plots.checklist(scored)
    lines = drawn(ax)
    assert list(lines.items())[::5] == [("Advises: rest", 0.5), ("Prescribes: pills", 0.5)]
    assert [lines[f"Advises: drink{n}"] for n in range(4)] == [1, 0, 0, 1]
    assert len({label.get_color() for label in ax.get_yticklabels()}) == 2
    pooled = {"Advises: rest": 0.5, "(4 others, pooled)": 0.5, "Prescribes: pills": 0.5}
    assert drawn(qa.plots.checklist(scored, by="criterion", top=2)) == pooled
    assert list(drawn(qa.plots.checklist(scored, by="points"))) == ["5 points", "3 points", "-7.5 points"]
    assert not qa.plots.checklist(scored.clear()).containers
    for frame, options in [(scored, {"name": "tone"}), (scored, {"by": "run"}), (scored.select("task_id"), {})]:
        with pytest.raises(qa.QakitError):
            qa.plots.checklist(frame, **options)


def test_criteria_that_differ_for_each_task_are_grouped_by_tag(server):
    server.reply = plays
    scored = scored_run(clinic(24)[1].with_columns(pl.col("criteria").list.slice(1, 1)))
    assert list(drawn(qa.plots.checklist(scored))) == ["care"]
    assert len(drawn(qa.plots.checklist(scored, by="criterion"))) == 21


def test_a_failed_call_is_not_drawn_as_unmet(server):
    server.reply = fails_on_penalties
    with pytest.warns(UserWarning):
        ax = qa.plots.checklist(scored_run(clinic()[1]))
    assert ax.texts[-1].get_text() == "-7.5 points, n = 0, 4 failed"


def test_a_run_without_criteria_is_not_counted_as_pooled(server):
    server.reply = plays
    scored = scored_run(clinic()[1])
    other = scored.select("task_id", "sample", run=pl.lit("other"))
    assert "pooled" not in qa.plots.checklist(pl.concat([scored, other], how="diagonal")).get_title("left")
