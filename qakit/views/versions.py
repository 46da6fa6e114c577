"""What the tuner shows of a version of a judge's prompt: its scores, its flipped rows and its probes."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.analysis.grading import agreement, flips
from qakit.text import shorten
from qakit.views.html import escape, table_html, text_html
from qakit.views.widgets import counted, heading, note, problem, tiles

_FOLDS = {"tune": "Tuning", "held_out": "Held-out"}
_LISTED = 25
SCORES = {
    **{f"{fold}{end}": pl.Float64 for fold in _FOLDS for end in ("", "_low", "_high")},
    "probe_errors": pl.Int64,
    "ungraded": pl.Int64,
}


@dataclass
class Version:
    """A prompt that was tried. One that was cancelled, or failed, has no results."""

    prompt: str
    graded: pl.DataFrame | None = None  # with labels
    probes: pl.DataFrame | None = None

    def folds(self) -> dict[str, dict[str, Any]]:
        if self.graded is None or not self.graded["label"].count():
            return {}
        measured = agreement(self.graded, by="fold").filter(pl.col("compared") > 0)
        return {row["fold"]: row for row in measured.iter_rows(named=True)}

    def scores(self) -> dict[str, Any]:
        ends = ("", "_low", "_high")
        scores = {f"{fold}{end}": row[f"accuracy{end}"] for fold, row in self.folds().items() for end in ends}
        if self.graded is not None:
            scores["ungraded"] = self.graded["correct"].null_count()
        if self.probes is not None:
            wrong = (pl.col("error_rate") * (pl.col("n") - pl.col("ungraded"))).sum().round()
            scores["probe_errors"] = int(self.probes.select(wrong).item())
        return scores


def history_html(versions: pl.DataFrame) -> str:
    rows = [
        {
            "version": f"{row['version']}" + " (as given)" * (row["version"] == 0),
            **{name.lower(): _rate(row, fold) for fold, name in _FOLDS.items()},
            "probe errors": row["probe_errors"],
            "ungraded": row["ungraded"],
            "edit": _edit(earlier or row["prompt"], row["prompt"]),
        }
        for earlier, row in zip(versions["prompt"].shift(), versions.iter_rows(named=True), strict=True)
    ]
    return heading("Versions, and their agreement with the labels") + table_html(pl.DataFrame(rows), len(rows))


def results_html(versions: list[Version], number: int, against: int | None) -> str:
    """Lay out how a version did, and what it changed from the version `against`."""
    version = versions[number]
    if (graded := version.graded) is None:
        return note("This version has not been graded.")
    graders = shorten(", ".join(graded["grader"].drop_nulls().unique().sort()) or "nobody", 200)
    title = heading(f"Version {number}" if number else "The frame's own verdicts")
    parts = [title, note(f"Decided by {graders}."), _agreement(version)]
    if (errors := graded.filter(pl.col("correct").is_null())["grade_error"]).len():
        parts.append(problem(f"No verdict for {counted(errors.len(), 'row')}. The first: {errors[0]}"))
    if against is not None and against != number and (before := versions[against].graded) is not None:
        parts.append(_flips(before, graded, against))
    if version.probes is not None:
        rows = [
            {"probe": row["probe"], "should": row["should"], "accepted": _rate(row, "accepted", "")}
            | {"answers": row["n"], "ungraded": row["ungraded"], "": "graded wrongly" if row["error_rate"] else ""}
            for row in version.probes.iter_rows(named=True)
        ]
        parts += [heading("Probes"), table_html(pl.DataFrame(rows))]
    disputed = graded.filter(pl.col("fold") == "tune", pl.col("correct") != pl.col("label"))
    parts.append(_folded(f"Against its label: {counted(disputed.height, 'tuning row')}", disputed, {"Verdict": ""}))
    return "".join(parts)


def _edit(before: str, after: str) -> str:
    """Name a version by the words that it adds to the one before, or else by those it drops."""
    old, new = before.split(), after.split()
    changes = [change for change in difflib.SequenceMatcher(None, old, new).get_opcodes() if change[0] != "equal"]
    added = " … ".join(" ".join(new[start:end]) for _, _, _, start, end in changes if end > start)
    dropped = " … ".join(" ".join(old[start:end]) for _, start, end, _, _ in changes)
    return shorten(f"+ {added}" if added else f"− {dropped}" if dropped else "", 70)


def _rate(row: Mapping[str, Any], name: str, prefix: str | None = None) -> str:
    low, high = (row[(f"{name}_" if prefix is None else prefix) + end] for end in ("low", "high"))
    return "–" if row[name] is None else f"{row[name]:.0%} ({low:.0%} to {high:.0%})"


def _agreement(version: Version) -> str:
    if not (folds := version.folds()):
        return note("No graded row has a label, so there is no agreement to show. Label rows in explore.")
    figures = [
        (
            f"Agreement with {counted(row['compared'], name.lower() + ' label')}",
            _rate(row, "accuracy"),
            f"false accepts {_rate(row, 'false_accept')}, false rejects {_rate(row, 'false_reject')}",
        )
        if (row := folds.get(fold))
        else (f"No {name.lower()} labels", "–", "Label more tasks.")
        for fold, name in _FOLDS.items()
    ]
    return tiles(*figures)


def _flips(before: pl.DataFrame, after: pl.DataFrame, against: int) -> str:
    before, after = (frame.drop("messages", strict=False) for frame in (before, after))
    tuning, held_out = (
        flips(before.filter(fold=fold), after.filter(fold=fold)).sort("change", nulls_last=True, maintain_order=True)
        for fold in _FOLDS
    )
    title = heading(f"{counted(tuning.height + held_out.height, 'row')} flipped since version {against}")
    for name, rows in zip(_FOLDS.values(), (tuning, held_out), strict=True):
        if rows["change"].count():
            changes = ", ".join(f"{(rows['change'] == change).sum()} {change}" for change in ("fixed", "broken"))
            gain, low, high = (f"{100 * end:+.0f}" for end in rows.select("gain", "gain_low", "gain_high").row(0))
            title += note(f"{name}: {changes}; agreement {gain} points ({low} to {high}).")
    sides = {"Before": "_before", "After": "_after"}
    warning = f"{counted(held_out.height, 'held-out row')} (best left unread while you tune)"
    return title + _listed(tuning, sides) + _folded(warning, held_out, sides)


def _folded(summary: str, rows: pl.DataFrame, sides: Mapping[str, str]) -> str:
    folded = f'<details class="qk-item"><summary>{escape(summary)}</summary>{_listed(rows, sides)}</details>'
    return folded if rows.height else ""


def _listed(rows: pl.DataFrame, sides: Mapping[str, str]) -> str:
    items = []
    for row in rows.head(_LISTED).iter_rows(named=True):
        label = {True: "labelled right", False: "labelled wrong", None: "unlabelled"}[row["label"]]
        tags = _tag(row["change"], row["change"] == "fixed") if row.get("change") else ""
        row["reference"] = "\nor ".join([row["reference"] or "", *(row.get("aliases") or [])])
        fields = {name.capitalize(): text_html(row[name] or "") for name in ("question", "reference", "answer")}
        for name, end in sides.items():
            verdict = _tag(row[f"verdict{end}"] or "ungraded", row[f"correct{end}"])
            fields[name] = f'<div class="qk-ruling">{verdict}{text_html(row[f"rationale{end}"] or "")}</div>'
        body = "".join(f'<div class="qk-field"><div class="qk-name">{n}</div>{it}</div>' for n, it in fields.items())
        items.append(f'<div class="qk-item">{tags}{_tag(label, None)}{body}</div>')
    rest = note(f"The first {_LISTED} of {rows.height:,}.") * (rows.height > _LISTED)
    return f'<div class="qk-list">{"".join(items)}</div>{rest}'


def _tag(text: str, good: bool | None) -> str:
    kind = {True: " qk-right", False: " qk-wrong", None: ""}[good]
    return f'<span class="qk-tag{kind}">{escape(text)}</span> '
