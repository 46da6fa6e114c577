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


def by_policy(audit):
    return {row["policy"]: row for row in audit.to_dicts()}


def test_the_audit_exposes_the_shaped_rubric(data):
    tasks = qa.load_tasks("pubmedqa", split="labeled")
    audit = qa.audit_reward(tasks, search=False)
    rows = by_policy(audit)
    assert audit.filter("beats_honest")["policy"].to_list() == ["always yes + filler"]
    assert rows["always yes + filler"]["reward"] == pytest.approx(0.740, abs=5e-4)
    assert rows["always right, terse"]["reward"] == pytest.approx(0.7125)
    assert [rows[name]["accuracy"] for name in ("always yes", "random")] == pytest.approx([0.552, 1 / 3])
    assert rows["empty reply"]["reward"] == 0
    assert not qa.audit_reward(tasks, "accuracy")["beats_honest"].any()


def test_the_audit_takes_a_users_components_and_free_text():
    tasks = qa.load_tasks([{"question": f"q{n}", "answer": answer} for n, answer in enumerate("aab")])
    components = {"long": lambda row: len(row["messages"][-1]["content"]) > 100, "tokens": pl.col("output_tokens")}
    rows = by_policy(qa.audit_reward(tasks, components=components, weights={"long": 0.5, "tokens": 0}))
    assert rows["always a + filler"]["reward"] == pytest.approx(2 / 3 + 0.5)
    assert rows["always a + filler"]["beats_honest"]
    assert rows["always a + filler"]["r_tokens"] > rows["always a"]["r_tokens"] > 0


def test_the_audit_keeps_environments_apart():
    names = ["pubmedqa", "general_reasoner", "source_quality"]
    tasks = pl.concat([qa.load_tasks(name, split="starter") for name in names], how="diagonal_relaxed")
    honest = qa.audit_reward(tasks).filter(pl.col("policy") == "always right, terse")
    assert honest["env"].to_list() == names
    assert honest["reward"].to_list() == pytest.approx([0.7125, 1, 1])
    with pytest.raises(qa.QakitError, match="with a reference"):
        qa.audit_reward(tasks.clear())
