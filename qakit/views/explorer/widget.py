"""The explorer's side in the kernel. static/explorer.js is its side in the browser.

The browser owns the place in the list, and keeps the next rows ready, so that a key never waits for the kernel. The
kernel owns the filters and the labels, and answers each action with a new `view`.
"""

import os
import threading
import time
from collections import deque
from typing import Any

import polars as pl
import traitlets

from qakit.errors import QakitError
from qakit.failures.modes import failure_modes
from qakit.labels.labelled_rows import IDENTITY, LabelledRows
from qakit.labels.queues import QUEUES, RANDOM, check_queue, in_queue_order, queue_places
from qakit.schema import FAILURE_MODES, require
from qakit.scores.summary import fixed_labels
from qakit.text import clean, digest, plain, shorten
from qakit.views.explorer.choices import Choices
from qakit.views.explorer.filters import Filters
from qakit.views.explorer.listing import DISAGREEMENT, can_label, entries, visible_labels
from qakit.views.panel import Panel
from qakit.views.rendering import counted, render, row_html, table_html

# Failure modes are mostly read row by row. For more rows than this they wait for a click.
_MODES_AT_ONCE = 5_000
_LISTED, _LIST_MOVES_BY = 120, 30  # rows
_SENT_AT_FIRST = 4  # transcripts; the browser asks for more
_OUTCOMES_KEPT = 200


def explore(
    frame: pl.DataFrame,
    *,
    labels: str | os.PathLike[str] | None = None,
    annotator: str | None = None,
    column: str | None = None,
    queue: str | None = None,
    seed: int = 0,
) -> "Explorer":
    """Return a widget in which to filter rows, read them one at a time, and label answers right or wrong.

    Reads whichever of the pipeline's columns the frame has. Labels are saved at once to `labels` (default:
    labels/labels.jsonl in your project), where `with_labels` finds them. `.selection` is the filtered frame, with
    `label`, `label_note`, `label_queue`, `fold` and, once it is found, `failure_mode`. `.row` is the row on show.

    Labels are `annotator`'s (default: your login name), and other people's are hidden until you have given yours.
    With `column`, the name of a tag or a judged component, you give its value instead, as `<column>_label`.

    `queue` orders the rows: "random" is a draw fixed by `seed`, for an honest score; "informative" puts first the
    verdicts that are likeliest to be wrong, for tuning a judge; "disagreement" has the rows on which people differ.

    >>> explorer = qa.explore(scored, annotator="ada")
    >>> explorer
    """
    require(frame, ["task_id", "question"], "explore")
    if queue is not None and (not isinstance(queue, str) or queue not in _queues(column)):
        offered = ", ".join(f'"{name}"' for name in _queues(column))
        when = "With column=, queue" if column else "queue"
        raise QakitError(f"{when} must be {offered} or None, not {shorten(repr(queue), 80)}.")
    check_queue(None, seed)
    return Explorer(LabelledRows(frame, labels, annotator, column), queue, seed)


def _queues(column: str | None) -> tuple[str, ...]:
    """Return the queues on offer. The informative one doubts verdicts, and knows nothing of another column."""
    return (RANDOM, DISAGREEMENT) if column else (*QUEUES, DISAGREEMENT)


class Explorer(Panel):
    """The widget that `explore` returns. Read `.selection` and `.row`."""

    script = "explorer.js"
    styles = ("explorer.css",)

    shell = traitlets.Unicode().tag(sync=True)
    view = traitlets.Dict().tag(sync=True)
    menus = traitlets.Dict().tag(sync=True)
    first_cards = traitlets.Dict().tag(sync=True)

    def __init__(self, rows: LabelledRows, queue: str | None, seed: int) -> None:
        frame = rows.frame
        super().__init__()
        # Newer kernels answer widgets on a thread of their own, while a cell may read `.selection`.
        self._turn = threading.RLock()
        self._rows, self._filters, self._seed = rows, Filters(rows.column), seed
        self._settings: dict[str, Any] = {"queue": queue, "beside": None, "raw": False, "hide_verdict": False}
        self._can_label = can_label(rows)
        self._queue_places: dict[str, pl.Series] = {}
        self._outcomes: deque[tuple[str, str]] = deque(maxlen=_OUTCOMES_KEPT)
        self._found = pl.Series(dtype=pl.UInt32)
        self._serial = self._place = 0  # the serial changes with the list, so that a place in an older one is ignored
        graded = "verdict" in frame.columns or "correct" in frame.columns
        self._choices = Choices(frame, rows.column)
        whose = {"annotator": rows.annotator, "column": rows.column, "typed": self._choices.typed}
        self.shell = str(render("explorer.html", takes_labels=rows.takes_labels, graded=graded, **whose))
        with self.reporting():
            if self._lacks_modes and frame.height <= _MODES_AT_ONCE:
                self._find_modes()
        with self.reporting():
            self._filter()
            if queue is None and self._labelled():
                self._resume()
            self._publish(menus=True)

    @property
    def selection(self) -> pl.DataFrame:
        """The rows that pass the filters, with their labels."""
        with self._turn:
            self._prepare_for_code()
            return self._rows.with_folds(self._found)

    @property
    def row(self) -> dict[str, Any] | None:
        """The row on show, or None if there is none, as at the end of a queue."""
        with self._turn:
            self._prepare_for_code()
            shown = self._found.slice(self._place, 1)
            return self._rows.with_folds(shown).row(0, named=True) if len(shown) else None

    def act(self, action: dict[str, Any]) -> None:
        with self._turn:
            outcome = "failed"
            changed = action["kind"] not in ("move", "seek", "score")
            try:
                changed |= self._rows.catch_up()
                outcome = self._carry_out(action)
                self._rows.catch_up()
            finally:
                self._outcomes.append((action.get("id", ""), outcome))
                self._publish(menus=changed)

    def static_html(self) -> str:
        frame, found = self._rows.frame, self._found
        if not len(found):
            return render("explorer_static.html", row=None)
        by: list[str] = [name for name in ("run", "verdict") if name in frame.columns]
        by = by or [name for name in ["domain"] if name in frame.columns]
        counts = table_html(frame.select(by)[found].group_by(by).len("rows").sort(by), 12) if by else None
        place = min(self._place, len(found) - 1)
        row = row_html(frame.row(found[place], named=True))
        return render("explorer_static.html", row=row, place=place + 1, counts=counts, tally=self._tally())

    def _carry_out(self, action: dict[str, Any]) -> str:
        match action["kind"]:
            case "label" | "note":
                return self._save(action)
            case "move":
                if action["serial"] == self._serial:
                    self._place = max(0, min(action["place"], len(self._found)))  # the end is a place too
                if action.get("need"):
                    self.send(self._cards(action["need"]))
            case "seek" if action["serial"] == self._serial:
                places = self._unlabelled()
                ahead = places.filter(places >= action["after"] + 1)
                self._place = ahead[0] if len(ahead) else len(self._found)
            case "choose":
                self._filters.choose(action["name"], action["value"])
                self._filter()
            case "search":
                self._filters.search = clean(action["value"])
                self._filter()
            case "set":
                self._settings[action["name"]] = action["value"]
                if action["name"] == "queue":
                    self._filter()
            case "add_filter":
                self._filters.added.append(action["value"])
            case "find_modes":
                self._find_modes()
                self.first_cards = {}
            case "score":
                self._rows.score()
            case "carry_over":
                self._rows.carry_over()
        return "done"

    def _save(self, action: dict[str, Any]) -> str:
        if (row := self._rows.find(action["row"])) is None:
            return "elsewhere"  # left unsaved by an explorer of another frame
        when = min(action["when"] / 1000, time.time()) if "when" in action else None
        if action["kind"] == "label":
            self._rows.save_label(row, action["value"], action.get("queue"), self._found, when=when)
            if self._choices.typed:
                self._choices.add(action["value"])
        else:
            self._rows.save_note(row, action["value"], when=when)
        return "done"

    @property
    def _lacks_modes(self) -> bool:
        frame = self._rows.frame
        return {"correct", "answer"} <= set(frame.columns) and not FAILURE_MODES.is_in(frame)

    def _find_modes(self) -> None:
        self._rows.frame = failure_modes(self._rows.frame)

    def _prepare_for_code(self) -> None:
        """Read new labels. Code also gets the failure modes of a large frame if they are quick to find."""
        self._rows.catch_up()
        frame = self._rows.frame
        if self._lacks_modes and frame.height > _MODES_AT_ONCE and "env" in frame.columns:
            slow = sum(count for env, count in frame["env"].value_counts().rows() if not fixed_labels(env))
            if slow <= _MODES_AT_ONCE:
                with self.reporting():
                    self._find_modes()

    def _visible(self) -> pl.DataFrame:
        """Return the frame for the filters, which must not reveal the labels that the user may not see yet."""
        rows = self._rows
        if not rows.takes_labels:
            return rows.frame
        label = pl.struct(own=rows.own, visible=visible_labels(rows, self._settings))
        return rows.frame.drop([f"{rows.column}_label"] if rows.column else []).with_columns(label=label)

    def _filter(self) -> None:
        rows, queue = self._rows, self._settings["queue"]
        passing = self._filters.passing(self._visible())
        self._found = (passing & rows.disputed if queue == DISAGREEMENT else passing).arg_true()
        self._place = 0
        self._serial += 1
        if queue in QUEUES:
            if queue not in self._queue_places:
                self._queue_places[queue] = queue_places(self._drawn_from(), queue, self._seed)
            self._found = in_queue_order(self._found, self._queue_places[queue])
            self._resume()

    def _drawn_from(self) -> pl.DataFrame:
        """Return the frame for a queue, which draws answers. For a column, each transcript counts as one."""
        frame = self._rows.frame
        if not self._rows.column:
            return frame
        parts = [pl.col(name).cast(pl.String) for name in IDENTITY if name in frame.columns]
        return frame.select("task_id", answer=pl.concat_str(parts, separator="\n", ignore_nulls=True))

    def _resume(self) -> None:
        self._place = next(iter(self._unlabelled().head(1)), 0)

    def _unlabelled(self) -> pl.Series:
        """Return the places in the list of the rows that the user could label, and has not."""
        return (self._can_label & self._rows.own.is_null()).gather(self._found).arg_true()

    def _look(self) -> dict[str, Any]:
        settings = self._settings
        return {"raw": settings["raw"], "hide_verdict": settings["hide_verdict"], "find": plain(self._filters.search)}

    def _look_id(self) -> str:
        return digest([self._look(), self._lacks_modes], 8)

    def _cards(self, wanted: list[int]) -> dict[str, Any]:
        cards = {}
        for at in wanted:
            cards[str(at)] = str(render("explorer_unreadable.html"))
            with self.reporting():
                cards[str(at)] = clean(str(row_html(self._rows.frame.row(at, named=True), **self._look())))
        return {"look": self._look_id(), "cards": cards}

    def _labelled(self) -> int:
        return self._rows.own.gather(self._found).count()

    def _tally(self) -> str:
        tally = str(counted(len(self._found), "row"))
        if len(self._found) < self._rows.frame.height:
            tally += f" ({self._rows.frame.height:,} in all)"
        if labelled := self._labelled():
            tally += f", {labelled:,} labelled by you"
        return tally

    def _why_no_rows(self) -> str:
        if self._rows.frame.is_empty():
            return "The frame has no rows."
        if self._settings["queue"] == DISAGREEMENT and not self._rows.disputed.any():
            return "There is no row on which people disagree."
        return "No row passes these filters."

    def _publish(self, menus: bool) -> None:
        rows, queue = self._rows, self._settings["queue"]
        start = max(0, self._place // _LIST_MOVES_BY - 1) * _LIST_MOVES_BY
        is_picked = queue == RANDOM and self._filters.picks_rows
        left = len(self._unlabelled())
        status = {"scores": rows.scores, "stranded": rows.stranded, "table": rows.table, "is_picked": is_picked}
        status |= {"column": rows.column, "is_done": queue in QUEUES and self._labelled() and not left}
        view = {
            **self._settings,
            "serial": self._serial,
            "place": self._place,
            "found": len(self._found),
            "nothing": self._why_no_rows(),
            "left": left,
            "labelled": self._labelled(),
            "tally": self._tally(),
            "start": start,
            "entries": entries(rows, self._found.slice(start, _LISTED), self._can_label, self._settings),
            "choices": self._choices.offered,
            "is_scale": self._choices.is_scale,
            "look": self._look_id(),
            "search": self._filters.search,
            "recorded_queue": queue if queue in QUEUES and not is_picked else None,
            "skips_labelled": queue in QUEUES,
            "store": digest([str(rows.store), rows.annotator, rows.column], 12),
            "now": int(time.time() * 1000),
            "status": str(render("explorer_status.html", queue=queue, **status)),
            "is_scored": rows.is_scored,
            "outcomes": dict(self._outcomes),
        }
        with self.hold_sync():
            if (self.first_cards.get("look"), self.view.get("serial")) != (view["look"], self._serial):
                self.first_cards = self._cards(self._found.slice(self._place, _SENT_AT_FIRST).to_list())
            if menus:
                self.menus = self._menus()
            self.view = view

    def _menus(self) -> dict[str, Any]:
        frame = self._visible()
        runs: list[str] = []
        if "run" in frame.columns:
            runs = frame["run"].cast(pl.String).drop_nulls().unique(maintain_order=True).to_list()
        has_repeats = len(runs) > 1 or (len(runs) == 1 and "sample" in frame.columns and frame["sample"].n_unique() > 1)
        return {
            "filters": self._filters.menus(frame),
            "further": [[name, shorten(name, 60)] for name in self._filters.further(frame)],
            "runs": [[run, shorten(run, 60)] for run in runs] if has_repeats else [],
            "queues": [[name, name] for name in _queues(self._rows.column)] if self._rows.takes_labels else [],
            "lacks_modes": self._lacks_modes,
        }
