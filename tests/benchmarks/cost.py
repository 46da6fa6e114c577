"""How often `estimate_cost`'s interval holds the full cost, on ten models' real token counts.

QAKIT_DATA=... python tests/benchmarks/cost.py [pilots for each model]
"""

import sys
import warnings

import polars as pl

import qakit as qa

PILOT_TASKS = 50
PRICE = (1.0, 4.0)  # in dollars per million tokens. Only the ratio matters


def priced_runs():
    cost = (pl.col("input_tokens") * PRICE[0] + pl.col("output_tokens") * PRICE[1]) / 1e6
    return qa.grade(qa.load_example("pubmedqa_models").with_columns(cost_usd=cost), progress=False)


def trials(runs, pilots):
    """Give a row for each model and pilot: whether the interval `held`, and its `width` as a share of the cost."""
    truth = runs.group_by("run").agg(truth=pl.col("cost_usd").sum())
    tasks = runs.unique("task_id").sort("task_id")
    estimates = []
    with warnings.catch_warnings(action="ignore"):
        for seed in range(pilots):
            pilot = runs.join(tasks.sample(PILOT_TASKS, seed=seed), on="task_id", how="semi")
            estimates.append(qa.estimate_cost(pilot, tasks).filter(stage="total"))
    return (
        pl.concat(estimates)
        .join(truth, on="run")
        .select(
            "run",
            held=pl.col("truth").is_between("low", "high"),
            width=(pl.col("high") - pl.col("low")) / pl.col("truth"),
        )
    )


if __name__ == "__main__":
    found = trials(priced_runs(), int(sys.argv[1]) if len(sys.argv) > 1 else 200)
    figures = {"coverage": pl.col("held").mean(), "median width": pl.col("width").median()}
    with pl.Config(tbl_rows=-1, float_precision=3):
        print(found.group_by("run").agg(**figures).sort("coverage"))
        print(found.select(**figures))
