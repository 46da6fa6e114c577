"""Predictions in the form that PubMedQA's official evaluation script reads."""

import polars as pl

from qakit.envs.pubmedqa.labels import LABELS
from qakit.errors import QakitError, warn
from qakit.schema import require


def predictions(runs: pl.DataFrame) -> dict[str, str]:
    """Map each PMID to its label."""
    require(runs, ["env", "source_id", "answer"], "export")
    rows = runs.filter(env="pubmedqa")
    if rows.is_empty() or rows["source_id"].has_nulls():
        raise QakitError('The format "pubmedqa" needs pubmedqa rows with their PMIDs in `source_id`.')
    if rows["source_id"].is_duplicated().any():
        raise QakitError("The official file holds one answer per PMID. Filter the frame to one run and one sample.")
    labelled = pl.col("answer").is_in(LABELS)
    if lacking := rows.height - rows.filter(labelled).height:
        warn(f'{lacking} rows have no label. They are written as "none", since the official script wants every PMID.')
    return dict(rows.select("source_id", pl.when(labelled).then("answer").otherwise(pl.lit("none"))).iter_rows())
