"""Predictions in the form that PubMedQA's official evaluation script reads."""

import polars as pl

from qakit.envs.pubmedqa.labels import LABELS
from qakit.errors import QakitError
from qakit.schema import FAILED_STOPS, require


def predictions(runs: pl.DataFrame) -> dict[str, str]:
    """Map each PMID to its label, or to "none" if the model gave none: the official script wants every PMID."""
    require(runs, ["env", "source_id", "answer"], "export")
    rows = runs.filter(env="pubmedqa")
    if rows.is_empty() or rows["source_id"].has_nulls():
        raise QakitError('The format "pubmedqa" needs pubmedqa rows with their PMIDs in `source_id`.')
    if rows["source_id"].is_duplicated().any():
        raise QakitError("The official file holds one answer per PMID. Filter the frame to one run and one sample.")
    if "stop" in rows.columns and (failed := rows["stop"].is_in(FAILED_STOPS).sum()):
        raise QakitError(
            f"{failed:,} of {rows.height:,} rows have no result, and the official script would score them as wrong. "
            "Repeat run_agent, which tries only those again, and export its result."
        )
    labelled = pl.col("answer").is_in(LABELS)
    return dict(rows.select("source_id", pl.when(labelled).then("answer").otherwise(pl.lit("none"))).iter_rows())
