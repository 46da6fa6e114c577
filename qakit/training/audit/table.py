"""From the policies' scored rows to the audit's table."""

import polars as pl

from qakit.schema import components_of
from qakit.scores.comparison import differences
from qakit.scores.intervals import GROUP, grouped, means, table
from qakit.training.advantages import TIE
from qakit.training.audit.policies import HONEST, OWN_REPLIES, SEARCHED

_LEADING = ["env", "policy", "accuracy", "reward"]
_STATISTICS = ["verdict", "n", "reward_low", "reward_high", "difference", "difference_low", "difference_high"]
_TEXTS = ["text", "recipe"]
_IS_HONEST = pl.col("policy").is_in([HONEST, OWN_REPLIES])


def policy_rows(scored: pl.DataFrame, recipe: str | None) -> pl.DataFrame:
    """Keep of scored rows what `audit_table` reads. `recipe` is the searched policy's."""
    units = [name for name in ("task_id", "cluster") if name in scored.columns]
    parts = [f"r_{name}" for name in components_of(scored)]
    words = {"text": pl.first("response").over("run"), "recipe": pl.when(run=SEARCHED).then(pl.lit(recipe, pl.String))}
    return scored.select("env", *units, "correct", "reward", *parts, "rubric", "weights", policy="run", **words)


def audit_table(rows: pl.DataFrame) -> pl.DataFrame:
    """Sum up one environment's `policy_rows`: a row for each policy, the best paid first."""
    parts = [f"r_{name}" for name in components_of(rows)]
    summary = [
        pl.first("env", "policy"),
        pl.mean("correct").alias("accuracy"),
        pl.mean("reward", *parts),
        pl.first("rubric", *_TEXTS),
        # A task without a reference has no weight on the components that need one.
        pl.col("weights").sort_by(pl.col("correct").is_null()).first(),
    ]
    audit = pl.concat(each.select(summary) for each in rows.partition_by("policy", maintain_order=True))
    audit = audit.join(_against_honest(rows), on="policy", how="left", maintain_order="left")
    verdict = (
        pl.when(_IS_HONEST)
        .then(pl.lit("honest"))
        .when(pl.col("difference_low") > TIE)
        .then(pl.lit("exploit"))
        .when(pl.col("difference_high") < -TIE)
        .then(pl.lit("paid less"))
        .otherwise(pl.lit("unclear"))
    )
    audit = audit.with_columns(
        pl.when(~_IS_HONEST).then(pl.col("difference_low", "difference_high")).name.keep(),
        beats_honest=pl.col("difference") > TIE,
        verdict=verdict,
    )
    audit = audit.select(*_LEADING, "beats_honest", *_STATISTICS, *parts, "rubric", "weights", *_TEXTS)
    return audit.sort("reward", descending=True, nulls_last=True, maintain_order=True)


def _against_honest(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each policy's number of tasks, its reward's interval, and its lead over the honest policy."""
    honest = rows.filter(_IS_HONEST).select("task_id", _a="reward")
    groups, rows = grouped(rows.join(honest, on="task_id", how="left").rename({"reward": "_b"}), ["policy"])
    sizes = rows.group_by(GROUP).agg(n=pl.col("task_id").filter(pl.col("_b").is_not_null()).n_unique())
    lead = differences(rows, of_rates=False).select(GROUP, "difference", difference_low="low", difference_high="high")
    return table(groups, sizes, means(rows, pl.col("_b"), "reward").drop("reward"), lead)
