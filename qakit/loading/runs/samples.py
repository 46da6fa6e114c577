"""A cell with several replies is several samples."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from qakit.loading.logs.reply_objects import read_reply, split_choices
from qakit.loading.runs.run_columns import STOP_NAMES
from qakit.schema import RUN
from qakit.tables.advice import FixableError, naming
from qakit.tables.literals import unpacked
from qakit.tables.table import Table
from qakit.tables.typed_values import to_series

_TOTALS = ("input_tokens", "output_tokens", "cost_usd", "seconds")
_OF_ONE_REPLY = ("answer", "sample", "source_correct")


def with_a_row_per_sample(table: Table, picked: Mapping[str, str]) -> tuple[Table, dict[str, str]]:
    """Repeat each row for each of its replies. Lists beside them, such as of verdicts, are dealt out too.

    One total for all the replies is counted once. One answer or verdict for them all is kept as `<name>_of_all`.
    """
    picked = dict(picked)
    column = picked.get("response")
    if not column or not table.text(column).str.contains(r"^[\[{]").any():
        return table, picked
    if table.is_flat and all(map(_is_list_of_texts, table.text(column).drop_nulls())):
        raise FixableError(
            f"{table.name}: each `{column}` is a list, which could be several samples or one answer.",
            {"for samples": {"rows": column}, "for one answer": naming(answer=column, response=None)},
        )
    replies = list(map(_replies_in, table.values(column)))
    if all(len(each) == 1 for each in replies):
        return table, picked
    places = [(row, at) for row, each in enumerate(replies) for at in range(len(each))]
    cells = {name: [values[row] for row, _ in places] for name, values in table.cells.items()}
    frame = table.frame[[row for row, _ in places]]
    dealt = {column: [replies[row][at] for row, at in places]}
    beside = {theirs: ours for ours, theirs in picked.items() if ours in (*RUN, "source_correct") and theirs != column}
    for theirs, ours in (dict.fromkeys(table.named(STOP_NAMES), "stop") | beside).items():
        values = table.values(theirs)
        sizes = (len(cell) if isinstance(cell, list) else None for cell in values)
        is_listed = [size == len(each) for size, each in zip(sizes, replies, strict=True)]
        if any(is_listed) and ours != "messages":  # a chat is a list too
            dealt[theirs] = [values[row][at] if is_listed[row] else None if at else values[row] for row, at in places]
        elif ours in _TOTALS:
            dealt[theirs] = [None if at else values[row] for row, at in places]
        elif ours in _OF_ONE_REPLY and f"{theirs}_of_all" not in frame:
            frame = frame.rename({picked.pop(ours): f"{theirs}_of_all"})
    frame = frame.with_columns(to_series(name, values) for name, values in dealt.items())
    return replace(table, frame=frame, places=[table.place(row) for row, _ in places], cells=cells | dealt), picked


def _is_list_of_texts(text: str) -> bool:
    items = unpacked(text)
    return isinstance(items, list) and all(isinstance(item, str) for item in items)


def _replies_in(cell: Any) -> list[Any]:
    """Return the items of a list of texts or of whole replies, or an API's choices. A chat is one reply."""
    value = unpacked(cell)
    while isinstance(value, list) and len(value) == 1:  # lm-eval's [["a", "b"]]
        value = value[0]
    items = value if isinstance(value, list) else split_choices(value)
    if len(items) < 2 or (isinstance(value, list) and read_reply(value)):
        return [cell]
    are_texts = not isinstance(cell, str) and not any(isinstance(item, list | dict) for item in items)
    return items if are_texts or all(map(read_reply, items)) else [cell]
