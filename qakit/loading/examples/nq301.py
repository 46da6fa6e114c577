"""Short answers with people's labels, and two judges' verdicts (Kamalloo et al. 2023, MIT)."""

import csv
from collections.abc import Sequence

import polars as pl

from qakit.loading.load_runs import load_runs
from qakit.schema import LABELS
from qakit.tables.downloads import fetch

RUNS = ("nq301",)
_RATERS = ("annotator1", "annotator2", "annotator3")  # the third rated little but the disputes of the other two


def _judged_by(judge: str) -> list[dict[str, str]]:
    with fetch(f"nq301/NQ301_{judge}.tsv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def load(runs: Sequence[str]) -> pl.DataFrame:
    people = _judged_by("human")
    judges = {name: _judged_by(name) for name in ("gpt-4", "BEM")}
    right = {row["Question"]: row["Gold answers"].split(" | ") for row in judges["BEM"]}
    said = {"Yes": True, "No": False}
    # The files number their rows differently, and each judge has no verdict on a few answers.
    verdicts = {
        name: {(row["Question"], row["Model answer"]): said.get(row["Acceptable?"]) for row in rows}
        for name, rows in judges.items()
    }
    rows = [
        {
            "question": row["Question"],
            "reference": right[row["Question"]],
            "answer": row["Model answer"],
            "label": said[row["Acceptable?"]],
            **{name: found.get((row["Question"], row["Model answer"])) for name, found in verdicts.items()},
        }
        for row in people
    ]
    votes = [
        [{"annotator": name, "label": said[row[name]], "note": ""} for name in _RATERS if row[name]] for row in people
    ]
    frame = load_runs(pl.DataFrame(rows), name=runs[0])
    # As `label_votes` they would outvote the user's own labels.
    return frame.with_columns(source_label_votes=pl.Series(votes, dtype=LABELS["label_votes"]))
