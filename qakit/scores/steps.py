"""The warning that a table pools the steps of a training run."""

from collections.abc import Sequence

import polars as pl

from qakit.errors import warn
from qakit.schema import step_key

BY_STEP = 'Pass by="step", or filter the frame to one step.'
ONE_STEP = "To read one step, filter the frame to it."


def pooled_steps(frame: pl.DataFrame, keys: Sequence[str] = ()) -> int:
    """Count the steps of the longest run, if grouping by `keys` would pool several of them. Otherwise return 0."""
    if "step" in keys or frame.is_empty() or not step_key(frame):
        return 0
    steps = pl.col("step").n_unique()
    most = frame.select((steps.over("run") if "run" in frame.columns else steps).max()).item()
    return most if most > 1 else 0


def warn_of_pooling(frame: pl.DataFrame, keys: Sequence[str], caller: str, fix: str = BY_STEP) -> None:
    if steps := pooled_steps(frame, keys):
        warn(f"{caller} pools {steps:,} training steps, between which the model changed. {fix}")
