"""Tables for the terminal."""

import polars as pl

from qakit.errors import quietly
from qakit.scores.summary import summarize
from qakit.scores.undecided import how_to_decide
from qakit.text import printable, shorten


def _as_cell(text: str) -> str:
    return shorten(printable(text))


def show_table(frame: pl.DataFrame) -> None:
    frame = frame.with_columns(pl.col(pl.String).map_elements(_as_cell, pl.String))
    with pl.Config(
        tbl_formatting="NOTHING",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=60,
    ):
        print(frame)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def show_scores(scored: pl.DataFrame, advice: str | None = None) -> None:
    """Print accuracy and reward by domain, for each environment. `advice` replaces that on undecided rows."""
    for (env,), rows in scored.group_by("env", maintain_order=True):
        with quietly():  # the last line says it in the command's own terms
            overall, by_domain = summarize(rows).row(0, named=True), summarize(rows, by="domain").to_dicts()
        lines = [
            {
                "domain": row.get("domain", "all"),
                "n": row["n"],
                "ungraded": row["ungraded"],
                **({"undecided": row["undecided"]} if overall["undecided"] else {}),
                "accuracy": _percent(row["accuracy"]),
                "95% interval": "-" if row["low"] is None else f"{row['low']:.0%} to {row['high']:.0%}",
                "reward": "-" if row["reward"] is None else f"{row['reward']:.3f}",
            }
            for row in [*by_domain, overall]
        ]
        cost = "cost unknown" if overall["cost_usd"] is None else f"cost ${overall['cost_usd']:.4f}"
        more = [
            f"{key} {_percent(overall[key])}"
            for key in ("macro_f1", "precision", "coverage")
            if overall.get(key) is not None
        ]
        print("\n" + _as_cell(f"{env}, {overall['run']}") + f": {', '.join([*more, cost])}")
        show_table(pl.DataFrame(lines))
        if overall["undecided"]:
            fix = advice or how_to_decide(rows, as_flags=True)
            print(f"The intervals hold whether undecided rows are right or wrong. {fix}")


def _dollars(usd: float | None) -> str:
    if usd is None:
        return "-"
    return f"${usd:,.2f}" if usd >= 1 else f"${usd:.4f}"


def _count(tokens: int | None) -> str:
    return "-" if tokens is None else f"{tokens:,}"


def show_estimate(estimate: pl.DataFrame) -> None:
    """Print what `estimate_cost` gives for one run."""
    lines = [
        {
            "stage": row["stage"],
            "cost": _dollars(row["usd"]),
            "95% interval": "-" if row["low"] is None else f"{_dollars(row['low'])} to {_dollars(row['high'])}",
            "input tokens": _count(row["input_tokens"]),
            "output tokens": _count(row["output_tokens"]),
        }
        for row in estimate.iter_rows(named=True)
    ]
    show_table(pl.DataFrame(lines))
