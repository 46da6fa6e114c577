"""A version of a judge's prompt: its state, its scores and its flipped rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.errors import quietly
from qakit.labels.agreement import agreement, flips
from qakit.schema import FAILED_STOPS, FOLDS

PLACE = "_qakit_place"  # a row's position in the tuner's frame
FIRST_LABEL = "_qakit_first_label"  # its label before any relabelling
OWN_LABEL = "_qakit_own_label"  # the label that the tuner's user gave it
_ENDS = ("", "_low", "_high")
_TABLE = {
    "version": pl.Int64,
    "prompt": pl.String,
    **{f"{fold}{end}": pl.Float64 for fold in ("tune", "held_out") for end in _ENDS},
    "probe_errors": pl.Int64,
    "ungraded": pl.Int64,
    "state": pl.String,
    "graded_by": pl.String,
}


@dataclass
class Version:
    """A prompt that was tried, with the labelled rows as it graded them."""

    prompt: str
    graded: pl.DataFrame | None = None
    probes: pl.DataFrame | None = None
    wants_probes: bool = False
    other_graders: Sequence[str] = ()  # who gave the verdicts, if not this prompt

    @functools.cached_property
    def folds(self) -> dict[str, dict[str, Any]]:
        if self.graded is None or not self.graded["label"].count():
            return {}
        with quietly():
            measured = agreement(self.graded, by="fold").filter(pl.col("compared") > 0)
        return {row["fold"]: row for row in measured.iter_rows(named=True)}

    @functools.cached_property
    def missed(self) -> pl.Series:
        """The reasons of the rows that lack a verdict, though they have a result and a reference."""
        if self.graded is None:
            return pl.Series([], dtype=pl.String)
        gradable = ~pl.col("stop").is_in(FAILED_STOPS).fill_null(False) & pl.col("reference").is_not_null()
        reasons = self.graded.filter(gradable, pl.col("correct").is_null())["grade_error"]
        return reasons.cast(pl.String).fill_null("The row is new or has changed since this version was graded.")

    @property
    def lacks_probes(self) -> bool:
        return self.wants_probes and (self.probes is None or self.probes["ungraded"].sum() > 0)

    @property
    def probe_errors(self) -> int | None:
        """Null unless every probe has a verdict, since one without could hide an error."""
        if self.probes is None or self.lacks_probes:
            return None
        return int(self.probes.select((pl.col("error_rate") * pl.col("n")).sum().round()).item())

    @property
    def state(self) -> str:
        if self.graded is None:
            return "not graded"
        if self.other_graders:
            return "another grader's"
        return "partial" if self.missed.len() or self.lacks_probes else "graded"

    @property
    def graded_by(self) -> str | None:
        return None if self.graded is None else ", ".join(self.graded["grader"].drop_nulls().unique().sort())

    def summary(self) -> dict[str, Any]:
        scores = {f"{fold}{end}": row[f"accuracy{end}"] for fold, row in self.folds.items() for end in _ENDS}
        return {
            "prompt": self.prompt,
            **scores,
            "probe_errors": self.probe_errors,
            "ungraded": None if self.graded is None else self.graded["correct"].null_count(),
            "state": self.state,
            "graded_by": self.graded_by,
        }

    def disputed(self) -> pl.DataFrame:
        """Return the tuning rows whose verdict goes against their label, or did before they were relabelled."""
        if self.graded is None:
            return pl.DataFrame()
        correct = pl.col("correct")
        return self.graded.filter(
            pl.col("fold") == "tune", (correct != pl.col("label")) | (correct != pl.col(FIRST_LABEL))
        )


def versions_table(versions: Sequence[Version]) -> pl.DataFrame:
    rows = [{"version": number, **version.summary()} for number, version in enumerate(versions)]
    return pl.DataFrame(rows, schema=_TABLE)


@dataclass
class Flips:
    by_fold: dict[str, pl.DataFrame]  # the broken first, then the fixed, then the unlabelled
    left_out: int  # rows that lack a verdict on either side, and so did not flip

    @property
    def count(self) -> int:
        return sum(rows.height for rows in self.by_fold.values())


def flips_between(before: Version, after: Version) -> Flips | None:
    if before.graded is None or after.graded is None or before is after:
        return None
    has_both = before.graded["correct"].is_not_null() & after.graded["correct"].is_not_null()
    was_fixed = pl.col("correct_after") == pl.col(FIRST_LABEL)
    by_fold = {}
    for fold in FOLDS:
        wanted = has_both & (after.graded["fold"] == fold)
        with quietly():
            flipped = flips(before.graded.filter(wanted), after.graded.filter(wanted))
        by_fold[fold] = flipped.sort(was_fixed, nulls_last=True, maintain_order=True)
    return Flips(by_fold, int((~has_both).sum()))
