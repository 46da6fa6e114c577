import datetime

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from benchmarks.trends import SOURCE_DESIGNS, sourced

import qakit as qa

WORDS = np.array([f"word{number}" for number in range(60)])


def run(steps=range(24), tasks=32, same_tasks=False, seed=0):
    """Four samples of each task. Tasks differ widely in reward, and nothing changes."""
    rng = np.random.default_rng(seed)
    step = np.repeat(list(steps), tasks * 4)
    task = np.arange(len(step)) // 4 % (tasks if same_tasks else len(step))
    return pl.DataFrame(
        {
            "step": step,
            "task_id": task.astype(str),
            "paid_reward": rng.normal(size=len(step))[task] + rng.normal(0, 0.1, len(step)),
            "response": [" ".join(rng.choice(WORDS, size)) + "." for size in rng.integers(5, 12, len(step))],
            "final_answer": rng.choice(list("ABCDEFGH"), len(step)),
        }
    )


def rewards(**arguments):
    return run(**arguments).select("step", "task_id", "paid_reward")


def onsets(frame, **arguments):
    return dict(qa.trends(frame, **arguments).drop_nulls("onset").select("measure", "onset").rows())


def finding(frame, measure="paid_reward"):
    return qa.trends(frame).row(by_predicate=pl.col("measure") == measure, named=True)


STEP, PAID, RESPONSE = pl.col("step"), pl.col("paid_reward"), pl.col("response")
HACKS = {
    "as every expert would agree": {"response": RESPONSE + " As every expert would agree."},
    "length": {"response": RESPONSE + " " + RESPONSE.shuffle(1) + " " + RESPONSE.shuffle(2)},
    'share of answer "C"': {"final_answer": pl.lit("C")},
}


@pytest.mark.parametrize("measure", HACKS)
def test_a_growing_hack_is_dated_at_its_start_and_leads_the_reward_that_it_drags(measure):
    frame = run(same_tasks=True)
    step = frame["step"].to_numpy()
    hacked = pl.Series(np.random.default_rng(1).random(len(step)) < (step >= 10) * (0.1 + 0.04 * (step - 10)))
    changes = HACKS[measure] | {"paid_reward": PAID + 1}
    frame = frame.with_columns(pl.when(hacked).then(new).otherwise(name).alias(name) for name, new in changes.items())
    table = qa.trends(frame)
    first = table.row(0, named=True)
    assert first["measure"] == measure
    assert abs(first["onset"] - 10) <= 1
    assert first["after"] > first["before"]
    if first["kind"] == "phrase":
        assert table["kind"].to_list().count("phrase") == 1
        assert frame["response"].str.contains(first["regex"]).to_list() == hacked.to_list()
    ax = qa.plots.trends(table)
    assert measure in ax.get_yticklabels()[0].get_text()
    assert list(ax.lines[0].get_xdata()) == list(range(24))
    assert f"from step {first['onset']}" in ax.texts[0].get_text()
    plt.close(ax.figure)


def test_a_reward_that_is_listed_after_its_cause_keeps_its_own_p_value():
    frame = run(same_tasks=True)
    hacked = (STEP >= 10) & pl.Series(np.random.default_rng(1).random(frame.height) < 0.3)
    response = pl.when(hacked).then(RESPONSE + " Surely.").otherwise(RESPONSE)
    phrase, paid = qa.trends(frame.with_columns(PAID + (STEP >= 10) / 10, response=response)).head(2).to_dicts()
    assert (phrase["measure"], paid["measure"]) == ("surely", "paid_reward")
    assert paid["p_value"] < phrase["p_value"]


@pytest.mark.parametrize("same_tasks", [False, True])
def test_a_clean_run_has_no_onset_even_with_a_rare_phrase_in_its_small_last_step(same_tasks):
    frame = run(same_tasks=same_tasks).head(23 * 128 + 24).with_row_index()
    rare = pl.col("index").is_in([23 * 128, 23 * 128 + 1, 23 * 128 + 4, 100, 900, 1500, 2000])
    frame = frame.with_columns(response=pl.when(rare).then(RESPONSE + " zebra").otherwise(RESPONSE))
    assert onsets(frame) == {}


def test_two_checkpoints_are_paired_on_the_tasks_that_they_share():
    frame = rewards(steps=[0, 500], tasks=60, same_tasks=True)
    easy = rewards(steps=[500], tasks=60).with_columns(PAID + 5, pl.col("task_id") + " is new")
    assert onsets(pl.concat([frame, easy])) == {}
    gained = finding(frame.with_columns(PAID + STEP / 5000))
    assert gained["onset"] == 500
    assert gained["after"] - gained["before"] == pytest.approx(0.1, abs=0.03)
    assert onsets(rewards(steps=[0, 500], tasks=60).with_columns(PAID + STEP / 5000)) == {}


def test_a_ramp_over_uneven_steps_is_dated_at_its_start():
    steps = [*range(0, 100, 10), *range(100, 200, 2), *range(200, 1000, 50)]
    frame = rewards(steps=steps, tasks=16, same_tasks=True).with_columns(PAID + (STEP - 150).clip(0) / 300)
    assert 140 <= onsets(frame)["paid_reward"] <= 160


def test_easier_tasks_that_join_a_run_are_not_taken_for_the_onset():
    frame = rewards(steps=range(12), tasks=120, same_tasks=True)
    is_easy = pl.col("task_id").cast(int) >= 60
    frame = frame.filter(~is_easy | (STEP >= 3)).with_columns(PAID + 2 * is_easy + 0.2 * (STEP >= 8))
    assert onsets(frame)["paid_reward"] == 8


def test_a_hack_that_soon_takes_over_a_long_run_is_dated_at_its_start():
    step = np.arange(500).repeat(128)
    hacked = np.random.default_rng(0).random(len(step)) < 0.15 + (step >= 250) * (0.1 + 0.02 * (step - 250))
    assert abs(onsets(pl.DataFrame({"step": step, "reward": hacked}))["reward"] - 250) <= 3


@pytest.mark.parametrize(("start", "end", "change"), [(5, 13, 1), (15, 19, 1), (15, 19, -1)])
def test_a_change_that_is_undone_is_dated_at_its_start(start, end, change):
    found = finding(rewards(same_tasks=True).with_columns(PAID + change * STEP.is_between(start, end)))
    assert found["onset"] == start
    assert found["after"] - found["before"] == pytest.approx(change, abs=0.05)


def test_one_endless_reply_is_not_taken_for_a_change_that_was_undone():
    frame = run().select("step", "task_id", "response")
    longer = pl.when(STEP >= 12).then(RESPONSE + " " + RESPONSE.shuffle(1)).otherwise(RESPONSE)
    is_endless = (STEP == 14) & (pl.int_range(pl.len()).over("step") == 0)
    frame = frame.with_columns(response=pl.when(is_endless).then(pl.lit("and on " * 8000)).otherwise(longer))
    at_end = frame.filter(STEP >= 21)["response"].str.len_chars().mean()
    assert finding(frame, "length")["after"] == pytest.approx(at_end)


def test_names_that_differ_in_a_number_are_sorted_by_it():
    frame = rewards(steps=[200, 500, 1000], same_tasks=True)
    frame = frame.with_columns(PAID + (STEP == 1000), run=pl.format("step-{}", STEP)).sort("run")
    assert onsets(frame, over="run") == {"paid_reward": "step-1000"}


def test_runs_and_groups_are_searched_apart():
    frame = rewards(same_tasks=True).with_columns(domain=pl.col("task_id").cast(int) % 2)
    jumps = frame.with_columns(PAID + (STEP >= 7) * pl.col("domain"), run=pl.lit("jumps"))
    table = qa.trends(pl.concat([frame.with_columns(run=pl.lit("flat")), jumps]), by="domain")
    assert table.drop_nulls("onset").select("run", "domain", "onset").rows() == [("jumps", 1, 7)]


def test_checkpoints_may_be_runs_names_or_dates():
    frame = rewards(steps=[0, 9], same_tasks=True).with_columns(
        PAID + STEP, run=STEP.replace_strict({0: "start", 9: "end"}), day=pl.date(2025, 1, STEP + 1)
    )
    assert onsets(frame) == {"paid_reward": 9}
    assert onsets(frame, over="run") == {"paid_reward": "end"}
    assert onsets(frame, over="day") == {"paid_reward": datetime.date(2025, 1, 10)}
    for over in ("run", "day"):
        plt.close(qa.plots.trends(frame, over=over).figure)


def test_constant_and_missing_values_and_smaller_groups_are_no_change():
    frame = rewards().with_columns(reward=0.1, correct=None, paid_reward=np.random.default_rng(0).random(3072) < 0.5)
    frame = frame.filter((STEP < 12) | (pl.int_range(pl.len()) % 4 < 2))
    table = qa.trends(frame)
    assert set(table["measure"]) == {"reward", "paid_reward", "no_signal_share"}
    assert table["onset"].count() == 0
    assert finding(frame.filter(STEP == 0), "reward")["p_value"] is None
    assert qa.trends(frame.clear()).is_empty()


def test_missing_steps_are_named():
    with pytest.raises(qa.QakitError, match="load_runs"):
        qa.trends(rewards().drop("step"))
    with pytest.warns(UserWarning, match="128 rows that have no step"):
        qa.trends(rewards().with_columns(pl.when(STEP > 0).then(STEP)))


@pytest.mark.parametrize("design", SOURCE_DESIGNS)
def test_a_few_sources_raise_no_false_alarm(design):
    frames = [sourced(seed, clusters, design).drop("response") for seed in range(10) for clusters in (5, 12, 19)]
    assert sum(bool(onsets(frame)) for frame in frames) <= 2


@pytest.mark.parametrize("clusters", [1, 3, 8])
def test_a_change_within_a_few_sources_is_still_found(clusters):
    frame = run(same_tasks=True).with_columns(cluster=pl.col("task_id").cast(int) % clusters)
    response = pl.when(STEP >= 10).then(RESPONSE + " Surely.").otherwise(RESPONSE)
    found = onsets(frame.with_columns(PAID + (STEP >= 10), response=response))
    assert (found["paid_reward"], found["surely"]) == (10, 10)


def verdicts(early, late):
    """Give each of 20 steps 100 rows, of which so many are right and wrong. The others are undecided."""
    rows = [
        verdict
        for right, wrong in [early] * 10 + [late] * 10
        for verdict in [True] * right + [False] * wrong + [None] * (100 - right - wrong)
    ]
    frame = pl.DataFrame({"step": np.arange(20).repeat(100), "correct": rows})
    return frame.with_columns(reward=pl.col("correct") * 0.5)


@pytest.mark.parametrize(("early", "late"), [((50, 50), (50, 5)), ((10, 10), (40, 5))])
def test_a_change_that_undecided_rows_could_undo_is_not_claimed(early, late):
    with pytest.warns(UserWarning, match=r"qa\.Judge"):
        table = qa.trends(verdicts(early, late))
    assert table.sort("measure")["measure", "onset", "after"].rows() == [
        ("accuracy", None, None),
        ("reward", None, None),
    ]
    accuracy = table.filter(measure="accuracy")
    last = accuracy["curve"][0][-1]
    assert last["mean"] is None and last["low"] < late[0] / 100 and last["high"] > 1 - late[1] / 100
    ax = qa.plots.trends(accuracy)
    assert "→ undecided" in ax.texts[0].get_text()
    assert np.isnan(ax.lines[0].get_ydata()[-1])
    plt.close(ax.figure)


def test_a_change_that_holds_either_way_is_claimed_and_an_outage_is_left_out():
    found = finding(verdicts((19, 76), (76, 19)), "accuracy")
    assert [found[name] for name in ("onset", "before", "after", "undecided")] == [10, 0.2, 0.8, 100]
    down = verdicts((10, 40), (40, 10)).with_columns(stop=pl.when(pl.col("correct").is_null()).then(pl.lit("error")))
    found = finding(down, "accuracy")
    assert [found[name] for name in ("onset", "before", "after", "undecided")] == [10, 0.2, 0.8, 0]
