"""PubMedQA's labels, and the ways in which one can be wrong."""

import polars as pl

LABELS = ("yes", "no", "maybe")


def _label(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).str.strip_chars().str.strip_chars_end(".").str.to_lowercase()


_SAID, _TRUE = _label("answer"), _label("reference")
FAILURE_MODES = {
    "overconfident": (_TRUE == "maybe") & _SAID.is_in(["yes", "no"]),
    "hedged": (_SAID == "maybe") & (_TRUE != "maybe"),
    "opposite": (_TRUE + _SAID).is_in(["yesno", "noyes"]),
}
