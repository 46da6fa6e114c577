import polars as pl
import pytest
from simulations import graded

import qakit as qa


def scored():
    correct = [True, False, False, True, True, False, False, None]
    frame = graded(correct, task_id=list("11122333"), r_style=[0.0, 1.0, 0.0, 1.0, 0.0, 0.5, 0.5, 1.0], rubric="mine")
    frame = frame.with_columns(r_accuracy=pl.col("correct") * 1.0, weights=pl.lit('{"accuracy": 1, "style": 2}'))
    return frame.with_columns(reward=pl.col("r_accuracy") + 2 * pl.col("r_style"))


def test_advantages_split_into_their_components():
    rows = qa.advantages(scored())
    assert rows["advantage"].to_list() == [0, 1, -1, 1, -1, 0, 0, None]
    assert rows["scaled_advantage"].to_list()[:4] == pytest.approx([0, 1, -1, 0.5**0.5])
    parts = rows["advantage_accuracy"] + rows["advantage_style"]
    assert parts.to_list()[:7] == pytest.approx(rows["advantage"].to_list()[:7])


def test_advantages_find_missing_and_misleading_signal():
    rows = qa.advantages(scored())
    assert rows["signal"].to_list() == ["correctness"] * 3 + ["shaping"] * 2 + ["none"] * 2 + [None]
    assert rows["outranks"].to_list() == [[], [0], [], [], [], [], [], None]
    assert rows.select("no_signal_share", "shaping_only_share", "inverted_pairs").unique().rows() == [(1 / 3, 1 / 3, 1)]
    assert qa.advantages(rows).equals(rows)
    assert qa.advantages(scored().clear()).is_empty()


def test_advantages_need_rewards_and_several_samples():
    with pytest.raises(qa.QakitError, match="Call reward_breakdown first"):
        qa.advantages(graded([True]))
    with pytest.warns(match="samples="):
        qa.advantages(graded([True, False], reward=1.0))
