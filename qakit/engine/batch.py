"""One stage of a run: resume from saved parts, do the rest here or on Dask, save and report."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.engine.calls import OVER_BUDGET, CacheMode, Json, Settings
from qakit.engine.cluster import run_on_cluster
from qakit.engine.folders import cache_folder
from qakit.engine.progress import Progress, Tally, showing
from qakit.engine.retry import NOT_ANSWERING, OUTAGE, RESUME
from qakit.engine.saved_runs import POSITION, Destination, read_parts
from qakit.engine.workers import Job, run_here
from qakit.errors import QakitError, warn
from qakit.schema import ROW_KEY, require_unique_rows


@dataclass(frozen=True)
class Execution:
    """The arguments that every function that makes calls takes."""

    concurrency: int = 32
    cache: CacheMode = True
    cache_dir: str | os.PathLike[str] | None = None
    budget_usd: float | None = None
    out: str | os.PathLike[str] | None = None
    dask: Any = None
    progress: Progress = True

    def settings(self) -> Settings:
        for name, path in (("out", self.out), ("cache_dir", self.cache_dir)):
            if not isinstance(path, str | os.PathLike | None):
                raise QakitError(f"{name} must be a path, not {path!r}.")
        return Settings(self.concurrency, self.cache, cache_folder(self.cache_dir), self.budget_usd)


def execute(
    job: Job,
    frame: pl.DataFrame,
    execution: Execution,
    *,
    settings: Json,
    same: Sequence[str] = (),
    ready: pl.DataFrame | None = None,
    finish: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame,
) -> pl.DataFrame:
    """Return `frame` with the job's columns.

    `ready` holds results, by POSITION, that need no work. `finish` completes each batch in polars. A folder `out`
    is resumed if it was made with these `settings`, from its rows whose columns `same` have not changed.
    """
    limits = execution.settings()
    out = None if execution.out is None else Destination(execution.out, job.stage, settings)
    if out and out.is_folder:
        require_unique_rows(frame, f"{job.stage} with a folder as `out`")
    frame = frame.with_row_index(POSITION)

    def complete(result: pl.DataFrame) -> pl.DataFrame:
        return finish(frame[result[POSITION]].hstack(result.drop(POSITION)))

    layout = complete(pl.DataFrame(schema={POSITION: pl.UInt32, **job.adds}))
    added = [name for name in layout.columns if name not in frame.columns]
    results = [layout.select(POSITION, *added)]

    def deliver(result: pl.DataFrame) -> None:
        part = complete(result)
        results.append(part.select(POSITION, *added))
        if out and out.is_folder and part.height:
            out.write(part)

    def left(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(~pl.col(POSITION).is_in(pl.concat([r[POSITION] for r in results]).implode()))

    if out and out.earlier and execution.cache != "refresh":
        results.append(_resumed(job, frame, out, same, added))
    resumed = results[-1].height
    if ready is not None:
        deliver(left(ready))
    rows = left(frame.select(POSITION, *job.reads))
    if rows.height:
        tally = Tally(rows.height, resumed=resumed)
        runner = run_here if execution.dask is None else functools.partial(run_on_cluster, execution.dask)
        with showing(tally, job.stage, execution.progress) as tick:
            runner(job, rows, limits, tally, tick, deliver)
        if tally.unpriced and limits.budget_usd is not None:
            warn(f"{tally.unpriced} replies had no token counts, so budget_usd could not count them.")
    in_order = pl.concat(results, rechunk=False).sort(POSITION)
    result = frame.hstack(in_order.drop(POSITION)).select(layout.columns).drop(POSITION)
    if out and not out.is_folder:
        out.write(result)
    errors = result[job.error_column]
    if result.height >= OUTAGE and errors.str.contains(NOT_ANSWERING, literal=True).fill_null(False).all():
        raise QakitError(f"{errors[0]} {RESUME}")
    _report(job, result.select(*job.adds)[rows[POSITION]], result.height)
    return result


def _resumed(
    job: Job, frame: pl.DataFrame, out: Destination, same: Sequence[str], added: Sequence[str]
) -> pl.DataFrame:
    saved = read_parts(out.earlier).filter(~job.failed()).join(out.overridden(), on=ROW_KEY, how="anti")
    same = [name for name in same if name not in ROW_KEY and name in saved.columns]
    changed = pl.any_horizontal(pl.col(name).ne_missing(pl.col(f"{name}_then")) for name in same)
    matched = frame.select(POSITION, *ROW_KEY, *same).join(
        saved.select(*ROW_KEY, *same, *added), on=ROW_KEY, suffix="_then"
    )
    if matched.select(changed.any()).item():
        differing = [name for name in same if matched[name].ne_missing(matched[f"{name}_then"]).any()]
        raise out.refusal("some rows' " + " and ".join(differing))
    return matched.select(POSITION, *added)


def _report(job: Job, result: pl.DataFrame, total: int) -> None:
    errors = result.filter(job.failed())[job.error_column].drop_nulls()
    if unpaid := (errors == OVER_BUDGET).sum():
        warn(f"{job.stage} skipped {unpaid} of {total} rows. {OVER_BUDGET}")
    if (others := errors.filter(errors != OVER_BUDGET)).len():
        warn(
            f"{job.stage} has no result for {others.len()} of {total} rows; "
            f"`{job.error_column}` says why. The first: {others[0]}"
        )


def require_prices(unpriced: Sequence[str], execution: Execution) -> None:
    """Refuse a budget that could not be kept."""
    if unpriced and execution.budget_usd is not None:
        raise QakitError(
            f"budget_usd needs the price of {unpriced[0]}. Pass Model({unpriced[0]!r}, price=(input, output)), "
            "or --price and --judge-price, in dollars per million tokens."
        )
