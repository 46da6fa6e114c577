"""Whether a table pools the steps of a training run."""

from collections.abc import Sequence

import polars as pl

from qakit.schema import step_key


def pooled_steps(frame: pl.DataFrame, keys: Sequence[str] = ()) -> int:
    """Count the steps of the longest run, if grouping by `keys` would pool several of them. Otherwise return 0."""
    if "step" in keys or frame.is_empty() or not step_key(frame):
        return 0
    steps = pl.col("step").n_unique()
    most = frame.select((steps.over("run") if "run" in frame.columns else steps).max()).item()
    return most if most > 1 else 0
