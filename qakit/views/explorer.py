"""`explore`."""

import os
import re
from functools import partial
from typing import Any

import polars as pl

from qakit.analysis.failures import failure_modes
from qakit.analysis.labels import read_labels
from qakit.analysis.queues import QUEUES, RANDOM, check_queue, in_queue_order, queue_places
from qakit.analysis.scores import fixed_labels
from qakit.errors import QakitError, warn
from qakit.pipeline.label_store import save_label, store_path
from qakit.pipeline.with_labels import keep_own_labels
from qakit.schema import FAILED_STOPS, FAILURE_MODES, LABELS, MESSAGE, require
from qakit.text import HYPHENS, plain, shorten
from qakit.views.html import row_html, table_html
from qakit.views.widgets import (
    Panel,
    controls,
    counted,
    heading,
    line,
    menu,
    note,
    shown,
    ui,
    with_saved_labels,
    write,
)

_FILTERS = {
    "run": "Run",
    "env": "Environment",
    "domain": "Domain",
    "verdict": "Verdict",
    "failure_mode": "Failure mode",
}
_SEARCHED = (
    *("task_id", "source_id", "question", "reference", "prompt", "response", "answer"),
    *("error", "rationale", "grade_error", "label_note"),
)
_FIND = "Find failure modes"
_LABEL = pl.col("label")
_BY_LABEL = {"unlabelled": _LABEL.is_null(), "right": _LABEL, "wrong": ~_LABEL}
_DISPUTED = {"against the verdict": pl.col("correct") != _LABEL}
# Above this many bytes, searching at every keystroke would lag behind the typing.
_SEARCH_AS_TYPED = 20_000_000
# Failure modes of free-text answers and of searches are read row by row. For more rows than this they wait for a click.
_MODES_AT_ONCE = 5_000


def explore(
    frame: pl.DataFrame, *, labels: str | os.PathLike[str] | None = None, queue: str | None = None, seed: int = 0
) -> "Explorer":
    """Return a widget in which to filter rows, read them one at a time, and label answers right or wrong.

    Reads whichever of the pipeline's columns the frame has. Labels are saved at once to `labels` (default:
    labels/labels.jsonl in your project), where `with_labels` finds them. `.selection` is the filtered frame, with
    `label`, `label_note`, `label_queue`, `fold` and, once it is found, `failure_mode`. `.row` is the row on show.

    `queue` orders the rows: "random" is a draw fixed by `seed`, for an honest score; "informative" puts first the
    verdicts that are likeliest to be wrong, for tuning a judge. Each label records its queue.

    >>> explorer = qa.explore(scored)
    >>> explorer
    """
    require(frame, ["task_id", "question"], "explore")
    check_queue(queue, seed)
    return Explorer(frame, labels, queue, seed)


class _Card:
    """One row, and the controls that label it."""

    def __init__(self) -> None:
        self.at: int | None = None
        self.right = ui.Button(description="Right", icon="check", tooltip="Label this answer right")
        self.wrong = ui.Button(description="Wrong", icon="times", tooltip="Label this answer wrong")
        self.clear = ui.Button(description="Clear", tooltip="Remove your label")
        self.note = ui.Text(placeholder="Note", continuous_update=False, layout={"flex": "1 1 8em", "width": "auto"})
        self.body, self.labelling = ui.HTML(), line(self.right, self.wrong, self.clear, self.note)
        self.box = ui.VBox([self.labelling, self.body]).add_class("qk-card")

    def mark(self, row: dict[str, Any]) -> None:
        # A run that failed gave no answer to judge.
        shown(self.labelling, "answer" in row and row.get("stop") not in FAILED_STOPS)
        self.right.button_style = "primary" if row.get("label") is True else ""
        self.wrong.button_style = "danger" if row.get("label") is False else ""
        self.clear.disabled = row.get("label") is None
        self.note.value = row.get("label_note") or ""


class Explorer(Panel):
    """The widget that `explore` returns. Read `.selection` and `.row`."""

    def __init__(
        self, frame: pl.DataFrame, labels: str | os.PathLike[str] | None, queue: str | None = None, seed: int = 0
    ) -> None:
        super().__init__(self._summary)
        self._seed = seed
        self._places: dict[str, pl.Series] = {}
        self._queue = menu("Queue", [("none", ""), *((name, name) for name in QUEUES)])
        self._queue.value = queue or ""
        self._store, self._store_size = store_path(labels).absolute(), -1
        self._frame = frame = keep_own_labels(_own_labels_aside(frame))
        # Labels are always joined to what was given, so that clearing one brings back a data set's own.
        self._given = frame.select(name for name in ("task_id", "answer", *LABELS) if name in frame)
        self._read_labels()
        self._build()
        with self._reporting():
            self._filter()
            quick = _rows_with_fixed_labels(frame)
            if self._lacks_modes and frame.height - quick <= _MODES_AT_ONCE:
                self._find_modes()

    @property
    def selection(self) -> pl.DataFrame:
        """The rows that pass the filters, with their labels."""
        self._read_labels()
        return self._frame[self._found]

    @property
    def row(self) -> dict[str, Any] | None:
        """The row on show, or None if no row passes the filters."""
        return None if self._main.at is None else self._frame.row(self._main.at, named=True)

    @property
    def _lacks_modes(self) -> bool:
        return {"correct", "answer"} <= set(self._frame.columns) and not FAILURE_MODES.is_in(self._frame)

    def _build(self) -> None:
        frame = self._frame
        self._menus = {name: menu(title, _choices(frame[name])) for name, title in _FILTERS.items() if name in frame}
        if "env" in frame and frame["env"].n_unique() < 2:
            del self._menus["env"]
        self._label_tests = _BY_LABEL | (_DISPUTED if "correct" in frame else {})
        self._by_label = shown(menu("Label", [("all", ""), *((n, n) for n in self._label_tests)]), "answer" in frame)
        self._search = ui.Text(
            placeholder="Search the text",
            continuous_update=frame.estimated_size() < _SEARCH_AS_TYPED,
            layout={"flex": "1 1 10em", "width": "auto"},
        )
        runs = frame["run"].drop_nulls().unique(maintain_order=True).to_list() if "run" in frame else []
        self._beside = menu("Beside", [("nothing", ""), *((shorten(str(run), 60), run) for run in runs)])
        self._back = ui.Button(description="Previous", icon="chevron-left")
        self._forward = ui.Button(description="Next", icon="chevron-right")
        self._place = ui.BoundedIntText(1, min=1, tooltip="Go to a row", layout={"width": "6em"})
        self._count, self._main, self._other = ui.HTML(), _Card(), _Card()
        self._find = shown(ui.Button(description=_FIND), self._lacks_modes)
        self._on(self._find, self._find_modes)
        if self._lacks_modes:
            self._menus["failure_mode"] = shown(menu(_FILTERS["failure_mode"], []), False)
        filters = [*self._menus.values(), self._by_label, shown(self._queue, "answer" in frame)]
        for control in (*filters, self._search):
            self._on(control, self._filter)
        for control, step in ((self._back, -1), (self._forward, 1), (self._place, 0), (self._beside, 0)):
            self._on(control, partial(self._step, step))
        for card in (self._main, self._other):
            for button, label in ((card.right, True), (card.wrong, False), (card.clear, None)):
                self._on(button, partial(self._label, card, label))
            self._on(card.note, partial(self._annotate, card))
        steps = line(
            self._back, self._forward, self._place, self._count, self._search, shown(self._beside, len(runs) > 1)
        )
        cards = ui.HBox([self._main.box, self._other.box], layout={"flex_flow": "row wrap", "grid_gap": "6px"})
        self._hold(controls(line(*filters, self._find).add_class("qk-filters"), steps), self._problem, cards)

    def _find_modes(self) -> None:
        self._find.description = "Reading every row…"
        try:
            self._frame = failure_modes(self._frame)
        finally:
            self._find.description = _FIND
        modes = shown(self._menus["failure_mode"], True)
        modes.options, modes.index = _choices(self._frame["failure_mode"]), 0
        shown(self._find, False)
        self._step(0)

    def _filter(self) -> None:
        self._read_labels()
        tests = [
            pl.col(name).cast(pl.String).eq_missing(chosen.value[0])
            for name, chosen in self._menus.items()
            if chosen.value
        ]
        tests += [self._label_tests[self._by_label.value]] if self._by_label.value else []
        rows = self._frame.lazy().with_row_index("_at").filter(*tests, True)
        if wanted := plain(self._search.value):
            rows = rows.filter(_holds(self._frame, wanted))
        self._found = rows.select("_at").collect().to_series()
        if queue := self._queue.value:
            if queue not in self._places:
                self._places[queue] = queue_places(self._frame, queue, self._seed)
            self._found = in_queue_order(self._found, self._places[queue])
        self._place.value, self._place.max = 1, max(len(self._found), 1)
        self._step(0)

    def _step(self, by: int) -> None:
        self._read_labels()
        self._place.value += by
        place, found = self._place.value, len(self._found)
        self._back.disabled, self._forward.disabled = place <= 1, place >= found
        self._main.at = self._found[place - 1] if found else None
        self._other.at = self._partner()
        shown(self._other.box, found and self._beside.value)
        nothing = "No row passes these filters." if self._frame.height else "The frame has no rows."
        for card, missing in ((self._main, nothing), (self._other, "That run has no other row for this task.")):
            card.body.value = ""  # if drawing fails, the last row must not stay beside buttons that label this one
            write(card.body, note(missing) if card.at is None else row_html(self._frame.row(card.at, named=True)))
        self._mark()

    def _partner(self) -> int | None:
        """Find the same task in the run chosen to stand beside: the same sample if there is one."""
        if not self._beside.value or (row := self.row) is None:
            return None
        same = (self._frame["task_id"] == row["task_id"]) & (self._frame["run"] == self._beside.value)
        others = [at for at in same.arg_true() if at != self._main.at]
        alike = (at for at in others if "sample" in row and self._frame["sample"][at] == row["sample"])
        return next(alike, others[0] if others else None)

    def _mark(self) -> None:
        for card in (self._main, self._other):
            card.mark({} if card.at is None else self._frame.row(card.at, named=True))
        write(self._count, note(f"of {self._tally()}"))

    def _tally(self) -> str:
        found, total = len(self._found), self._frame.height
        labelled = self._frame["label"].gather(self._found).count() if "label" in self._frame else 0
        rows = counted(found, "row") + f" ({total:,} in all)" * (found < total)
        return rows + f", {labelled:,} labelled" * bool(labelled)

    def _annotate(self, card: _Card) -> None:
        if card.at is not None:
            self._save(card, self._frame["label"][card.at], queue=None)

    def _label(self, card: _Card, label: bool | None) -> None:
        # A draw among rows that were picked, say for their verdict, is no random sample of a run.
        picked = any(chosen.value for name, chosen in self._menus.items() if name not in ("run", "env"))
        picked = picked or bool(plain(self._search.value)) or self._by_label.value not in ("", "unlabelled")
        queue = self._queue.value
        self._save(card, label, None if not queue or (queue == RANDOM and picked) else queue)

    def _save(self, card: _Card, label: bool | None, queue: str | None) -> None:
        if card.at is not None:
            self._read_labels()
            row = self._frame.row(card.at, named=True)
            save_label(row, label, card.note.value, self._store, queue)
            self._read_labels((self._given["task_id"] == row["task_id"]).arg_true())
            self._mark()

    def _read_labels(self, only: pl.Series | None = None) -> None:
        """Catch up with the store, to which another explorer may have added. It only ever grows."""
        size = self._store.stat().st_size if self._store.is_file() else 0
        if "answer" not in self._given or size == self._store_size:
            return
        joined = with_saved_labels(self._given if only is None else self._given[only], self._store)
        added = [joined[name] for name in (*LABELS, "fold")]
        if only is not None:
            added = [self._frame[new.name].clone().scatter(only, new) for new in added]
        self._frame, self._store_size = self._frame.with_columns(added), size

    def _summary(self) -> str:
        if (row := self.row) is None:
            return heading("No rows")
        by = [name for name in ("run", "verdict") if name in self._frame] or [n for n in ["domain"] if n in self._frame]
        counts = self._frame.select(by)[self._found].group_by(by).len("rows").sort(by) if by else None
        table = "" if counts is None else table_html(counts, 12)
        return heading(self._tally()) + table + heading(f"Row {self._place.value:,}") + row_html(row)


def _rows_with_fixed_labels(frame: pl.DataFrame) -> int:
    if "env" not in frame:
        return 0
    return sum(count for env, count in frame["env"].value_counts().rows() if fixed_labels(env))


def _own_labels_aside(frame: pl.DataFrame) -> pl.DataFrame:
    try:
        if "label" in frame and "answer" in frame:
            read_labels(frame, "label")
    except QakitError:
        warn("The column label does not say whether answers are right, so explore calls it source_label.")
        return frame.with_columns(source_label="label").drop("label")
    return frame


def _choices(column: pl.Series) -> list[tuple[str, Any]]:
    """List a column's values with their counts. Each is wrapped, so that null is a choice apart from all."""
    missing = "ungraded" if column.name == "verdict" else "none"
    counts = column.cast(pl.String).value_counts().sort(column.name, nulls_last=True)
    return [("all", ""), *((f"{shorten(value or missing, 60)} ({n:,})", (value,)) for value, n in counts.iter_rows())]


def _holds(frame: pl.DataFrame, wanted: str) -> pl.Expr:
    """Find text in any case, and with any kind of hyphen, quote or space: pages are typeset, searches are typed."""
    kinds = {"-": f"[{HYPHENS}]", " ": r"\s+", "'": "['‘’]", '"': '["“”]'}
    pattern = "(?i)" + "".join(kinds.get(letter) or re.escape(letter) for letter in wanted)
    tests = [pl.col(name).cast(pl.String).str.contains(pattern) for name in _SEARCHED if name in frame]
    if frame.schema.get("messages") == pl.List(MESSAGE):
        part = pl.element().struct.field
        calls = part("tool_calls").list.eval(part("arguments").str.contains(pattern)).list.any()
        said = (part("role") != "system") & part("content").str.contains(pattern)
        tests.append(pl.col("messages").list.eval(said | calls).list.any())
    return pl.any_horizontal(tests)
