"""`explore`."""

import os

import polars as pl

from qakit.labels.queues import check_queue
from qakit.schema import require
from qakit.views.explorer.widget import Explorer


def explore(
    frame: pl.DataFrame, *, labels: str | os.PathLike[str] | None = None, queue: str | None = None, seed: int = 0
) -> Explorer:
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
