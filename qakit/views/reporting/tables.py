"""An analysis's table as people read it: plain headings, shares in percent, and each interval under its figure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from qakit.views.rendering import cell_text, heading

_MOST_ROWS = 500
_NAME_LENGTH = 32  # a name up to this long stays on one line
_HEADINGS = {
    "n": "Answers",
    "p_value": "p\N{NON-BREAKING HYPHEN}value",
    "k": "Samples (k)",
    "versus_rest": "Against the rest",
    "unscored": "Without a reward",
    "pass_at_k": "Solved in k samples",
    "majority": "Majority vote of k",
    "too_few": "Tasks with too few samples",
    "false_accept": "Wrong answers accepted",
    "false_reject": "Right answers rejected",
    "no_signal_share": "Tasks with no signal",
    "shaping_only_share": "Tasks with shaping alone",
    "inverted_pairs": "Pairs that pay a wrong answer more",
    "paid_reward": "Paid",
    "paid_compared": "Paid on graded rows",
    "wrong_paid": "Wrong but paid",
    "right_unpaid": "Right but unpaid",
}
_SHARES = {
    *("accuracy", "pass_at_k", "majority", "false_accept", "false_reject", "share"),
    *("no_signal_share", "shaping_only_share", "solve_rate"),
    "versus_rest",
}
_ONLY_IF_ANY = {"ungraded", "undecided", "unscored", "too_few", "left_out"}
_PASSAGES = {"question", "reference", "proposed_reference", "quote"}  # these may hold maths


@dataclass(frozen=True)
class Column:
    heading: str
    kind: str  # "number", "name", "text" or "passage"
    cells: list[tuple[str, str]]  # a value and what stands beneath it: its interval, or a question's task_id


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    columns: list[Column]
    shown: int
    height: int
    folded: str  # the title under which it is folded away, if it is


def table(
    frame: pl.DataFrame,
    folded: str = "",
    *,
    interval_of: str = "accuracy",
    shares: Collection[str] = (),
    headings: Mapping[str, str] | None = None,
) -> Table:
    """Lay out a frame. `low` and `high` belong to the column `interval_of`, and `shares` names more shares."""
    rows = frame.head(_MOST_ROWS).rename({"low": f"{interval_of}_low", "high": f"{interval_of}_high"}, strict=False)
    bounds = {f"{name}_{end}" for name in rows.columns for end in ("low", "high")}
    beneath = {"task_id"} if "question" in rows.columns else set()
    named = {**_HEADINGS, **(headings or {})}
    columns = []
    for values in rows:
        name = values.name
        is_empty = not values.count() and not rows.get_column(f"{name}_low", default=values).count()
        if name in bounds | beneath or is_empty or (name in _ONLY_IF_ANY and not values.sum()):
            continue
        kind = "number" if values.dtype.is_numeric() else "text"
        cells = _cells(rows, name, is_share=name in _SHARES or name in shares)
        if kind == "text" and all(len(text) <= _NAME_LENGTH for text, _ in cells):
            kind = "name"
        columns.append(Column(named.get(name) or heading(name), "passage" if name in _PASSAGES else kind, cells))
    return Table(columns, rows.height, frame.height, folded)


def _cells(rows: pl.DataFrame, name: str, is_share: bool) -> list[tuple[str, str]]:
    cells = []
    for row in rows.iter_rows(named=True):
        low, high = row.get(f"{name}_low"), row.get(f"{name}_high")
        remark = row.get("task_id", "") if name == "question" else ""
        if low is not None and high is not None:
            remark = f"{cell_text(low, name, is_share)} to {cell_text(high, name, is_share)}"
        cells.append((cell_text(row[name], name, is_share), remark))
    return cells
