"""`estimate_cost` and `qakit run --estimate`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from benchmarks import cost
from helpers import qakit_command, sums

import qakit as qa
from qakit.pipeline.forecasts import mean_of_next


def priced(tasks, outputs, samples=1, run="m"):
    """Graded rows at $1 and $4 per million tokens: 100 tokens of system message, and one for four bytes of prompt."""
    rows = tasks.join(pl.DataFrame({"sample": range(samples)}), how="cross", maintain_order="left_right")
    return rows.with_columns(
        pl.Series("output_tokens", np.broadcast_to(outputs, rows.height)),
        input_tokens=100 + pl.col("prompt").str.len_bytes().cast(pl.Int64) // 4,
        run=pl.lit(run),
        stop=pl.lit("answered"),
        verdict=pl.lit("correct"),
        grade_cost_usd=0.001,
    ).with_columns(cost_usd=(pl.col("input_tokens") + 4 * pl.col("output_tokens")) / 1e6)


def stage(estimate, name):
    return estimate.filter(stage=name).row(0, named=True)


def test_the_stages_add_up_and_scale_with_tasks_and_samples():
    estimate = qa.estimate_cost(priced(sums(50), 25), 1000, samples=4)
    assert estimate["stage"].to_list() == ["agent", "judge", "total"]
    assert estimate["usd"].to_list() == pytest.approx([0.8, 4, 4.8])
    assert (stage(estimate, "agent")["input_tokens"], stage(estimate, "agent")["output_tokens"]) == (400_000, 100_000)
    assert estimate.select(pl.col("usd").is_between("low", "high").all()).item()


def test_a_pilot_that_is_the_whole_run_is_exact():
    pilot = priced(sums(30), np.arange(30))
    agent = stage(qa.estimate_cost(pilot, sums(30)), "agent")
    assert [agent["low"], agent["usd"], agent["high"]] == pytest.approx([pilot["cost_usd"].sum()] * 3)
    more = stage(qa.estimate_cost(pilot, sums(30), samples=2), "agent")
    assert more["low"] < more["usd"] == pytest.approx(2 * agent["usd"])


def test_alike_samples_of_a_task_do_not_narrow_the_interval():
    outputs = np.random.default_rng(0).integers(10, 2000, 30)
    once, often = (qa.estimate_cost(priced(sums(30), outputs.repeat(k), k), 1000) for k in (1, 8))
    assert often["high"].to_list() == pytest.approx(once["high"].to_list())


@pytest.mark.parametrize("tail", ["lognormal", "runaway"])
def test_the_interval_holds_with_long_tails(tail):
    draw = np.random.default_rng(0)
    if tail == "lognormal":
        runs = draw.lognormal(0, 1, (400, 2050))
    else:  # one reply in ten runs on to the limit
        runs = np.where(draw.random((400, 2050)) < 0.1, 30, draw.uniform(0.5, 1.5, (400, 2050)))
    intervals = np.array([mean_of_next(run[:50], 2000) for run in runs])
    truth = runs[:, 50:].mean(axis=1)
    assert np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) >= 0.94


def test_the_interval_holds_on_ten_models(data):
    found = cost.trials(cost.priced_runs(), pilots=3)
    assert found["held"].mean() >= 0.92
    assert found["width"].median() < 0.5


def test_failed_rows_are_left_out_and_runs_kept_apart():
    broke_off = pl.int_range(pl.len()) < 10
    failing = priced(sums(50), 25, run="a").with_columns(
        stop=pl.when(broke_off).then(pl.lit("error")).otherwise("stop"),
        cost_usd=pl.when(broke_off).then(0.0).otherwise("cost_usd"),
    )
    with pytest.warns(UserWarning, match="10 of the 50 rows of the pilot 'a' failed"):
        estimate = qa.estimate_cost(pl.concat([failing, priced(sums(50), 225, run="b")]), 1000)
    assert estimate.filter(stage="agent").select("run", pl.col("usd").round(6)).rows() == [("a", 0.2), ("b", 1.0)]
    with pytest.raises(qa.QakitError, match="No row of the pilot"):
        qa.estimate_cost(failing.head(10), 1000)


def test_other_lengths_of_prompts_are_allowed_for_unless_the_pilot_is_no_random_draw():
    tasks = sums(500).with_columns(prompt=pl.Series(["x" * (200 + 8 * i) for i in range(500)]))
    full = priced(tasks, np.random.default_rng(0).integers(10, 50, 500))
    with pytest.raises(qa.QakitError, match="times as long"):
        qa.estimate_cost(full.head(50), tasks)
    assert stage(qa.estimate_cost(full.head(50), 500), "agent")["input_tokens"] == 10 * full["input_tokens"][:50].sum()
    drawn = full.join(qa.load_tasks(tasks, n=50), on="task_id", how="semi")
    agent = stage(qa.estimate_cost(drawn, tasks), "agent")
    assert agent["input_tokens"] == pytest.approx(full["input_tokens"].sum(), rel=0.001)
    assert agent["usd"] == pytest.approx(full["cost_usd"].sum(), rel=0.03)
    assert agent["low"] < full["cost_usd"].sum() < agent["high"]


def test_without_a_price_it_gives_tokens_and_says_how_to_set_one(server):
    pilot = qa.grade(qa.run_agent(sums(20), "m"), qa.Judge("j"))
    with pytest.warns(UserWarning, match=r"price=\(input, output\)"):
        estimate = qa.estimate_cost(pilot, 200)
    assert estimate["usd"].to_list() == [None] * 3
    agent, judge, total = estimate["output_tokens"]
    assert (agent, total) == (10 * pilot["output_tokens"].sum(), agent + judge)
    assert judge > 0


@pytest.mark.parametrize(
    ("tasks", "samples", "message"),
    [
        (-1, 1, "tasks must be"),
        (2.5, 1, "tasks must be"),
        (True, 1, "tasks must be"),
        ("all", 1, "DataFrame"),
        (5, 0, "samples"),
    ],
)
def test_bad_arguments(tasks, samples, message):
    with pytest.raises(qa.QakitError, match=message):
        qa.estimate_cost(priced(sums(20), 1), tasks, samples=samples)


def test_the_command_stops_after_a_pilot_whose_calls_the_full_run_reuses(server, capsys):
    Path("quiz.csv").write_text("question,answer\n" + "".join(f"Q{i},{i}\n" for i in range(60)))
    command = ["run", "quiz.csv", "--model", "m", "--judge", "m", "--price", "1", "4", "--samples", "2"]
    assert qakit_command([*command, "--estimate"]) == 0
    shown = capsys.readouterr().out
    assert (len(server.seen), Path("runs").exists()) == (100, False)
    assert qakit_command(command) == 0
    assert sum(not seen.is_judge for seen in server.seen) == 120
    assert sum(seen.is_judge for seen in server.seen) == 60
    full = qa.load_runs(next(Path("runs").iterdir()))
    assert "120 rollouts" in shown
    assert f"${full['cost_usd'].sum() + full['grade_cost_usd'].sum():.4f}" in shown


def test_a_pilot_that_cannot_stand_for_the_run_is_refused_and_a_tiny_one_gives_no_interval():
    pilot = priced(sums(50), 25)
    with pytest.raises(qa.QakitError, match="no task of pubmedqa"):
        qa.estimate_cost(pilot, sums(50).with_columns(env=pl.lit("pubmedqa")))
    slow = pilot.head(2).with_columns(stop=pl.lit("error"), error=pl.lit("Request timed out"), correct=None)
    with pytest.raises(qa.QakitError, match=r"2 of the 50 rows.*cut off.*timeout="):
        qa.estimate_cost(pl.concat([slow, pilot.tail(48).with_columns(correct=True)], how="diagonal_relaxed"), 1000)
    assert qa.estimate_cost(pilot.head(5), 1000)["high"].to_list() == [None] * 3
