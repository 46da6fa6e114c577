"""One stage of a run: resume from saved parts, do the rest here or on Dask, save and report."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from qakit.engine.calls import Execution, Json
from qakit.engine.cluster import run_on_cluster
from qakit.engine.failures import OVER_BUDGET, RESUME, Kind
from qakit.engine.fingerprints import model_hashes
from qakit.engine.out_folder import OutFolder, destination
from qakit.engine.progress import Tally, showing
from qakit.engine.retry import OPEN_BREAKER_AFTER
from qakit.engine.saved_runs import PART, POSITION, differing, latest_rows, with_null_columns
from qakit.engine.workers import FAILURE, Job, result_columns, run_here, run_in_place
from qakit.errors import QakitError, warn
from qakit.schema import ROW_KEY, require_unique_rows


def execute(
    job: Job,
    frame: pl.DataFrame,
    execution: Execution,
    *,
    settings: Json,
    uses: Mapping[str, Any] | None = None,
    same: Sequence[str] = (),
    ready: pl.DataFrame | None = None,
    finish: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame,
    at_once: Callable[[Json], Json] | None = None,
) -> pl.DataFrame:
    """Return `frame` with the job's columns.

    `ready` holds results, by POSITION, that need no work. `finish` completes each batch in polars. `at_once` does
    the job for a row, where that makes no call.

    A folder `out` is refused if it was made with other `settings`, or with other values in the columns `same`. Its
    rows are made again where another column that the job reads has changed, or a function within `uses`, which names
    the job's models, graders and tools, as in {"judge": backend}.
    """
    results = _Results(job, frame.with_row_index(POSITION), finish)
    out = None
    if execution.out is not None:
        reads = [name for name in job.reads if name in results.columns]
        settings = {**settings, **model_hashes(uses or {}, execution)}
        out = destination(execution.out, job.stage, settings, uses=uses or {}, reads=reads, adds=results.added)
    folder = out if isinstance(out, OutFolder) else None
    if folder:
        require_unique_rows(frame, f"{job.stage} with a folder as `out`")
        results.folder = folder

    makes_calls = execution.cache != "only"
    with out.claimed(results.unfinished(), makes_calls=makes_calls) if out else contextlib.nullcontext():
        resumed = 0
        if folder and folder.earlier and execution.cache != "refresh":
            resumed = results.resume(folder, same)
        if ready is not None:
            results.add(results.missing(ready))
        rows = results.missing(results.frame.select(POSITION, *job.reads))
        if rows.height:
            tally = Tally(rows.height, resumed=resumed, budget=execution.budget)
            with showing(tally, job.stage, execution.progress, execution.concurrency) as tick:
                if execution.dask is not None:
                    run_on_cluster(job, rows, execution, tally, tick, results.add_from_job)
                elif at_once:
                    # What is worked out about a task is remembered only briefly, so its rows go together.
                    by_task = rows[frame["task_id"].gather(rows[POSITION]).arg_sort()]
                    run_in_place(job, at_once, by_task, tally, tick, results.add_from_job)
                else:
                    run_here(job, rows, execution, tally, tick, results.add_from_job)

    result = results.whole()
    if out and not folder:
        out.replace(result)
    _report(job, result, pl.concat(results.failures).sort(POSITION))
    return result


class _Results:
    """The rows of a stage as they finish, in any order. Each batch is saved at once if there is a folder."""

    def __init__(self, job: Job, frame: pl.DataFrame, finish: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        self.frame = frame
        self.folder: OutFolder | None = None
        self._job = job
        self._finish = finish
        empty = pl.DataFrame(schema=result_columns(job))
        layout = self._complete(empty.drop(FAILURE))
        self.columns = layout.columns
        self.added = [name for name in layout.columns if name not in frame.columns]
        self._batches = [layout.select(POSITION, *self.added)]
        self.failures = [empty.select(POSITION, FAILURE)]  # of the rows that failed in this call

    def _complete(self, batch: pl.DataFrame) -> pl.DataFrame:
        inputs = self.frame[batch[POSITION]]
        return self._finish(inputs.hstack(batch.drop(POSITION)))

    def unfinished(self) -> pl.DataFrame:
        """Return all the rows as they are without results."""
        blank: Json = {name: [[] if name == "messages" else None] for name in self._job.adds}
        every_row = pl.zeros(self.frame.height, pl.UInt32, eager=True)
        return self._finish(self.frame.hstack(pl.DataFrame(blank, schema=dict(self._job.adds))[every_row]))

    def add(self, batch: pl.DataFrame) -> None:
        part = self._complete(batch)
        self._batches.append(part.select(POSITION, *self.added))
        if self.folder and part.height:
            self.folder.write(part)

    def add_from_job(self, batch: pl.DataFrame) -> None:
        self.failures.append(batch.select(POSITION, FAILURE).drop_nulls())
        self.add(batch.drop(FAILURE))

    def resume(self, folder: OutFolder, same: Sequence[str]) -> int:
        """Take over the saved rows that need no other try, and return their number."""
        saved = latest_rows(folder.earlier).filter(~self._job.failed()).drop(POSITION, PART)
        pairs = self.frame.select(POSITION, *ROW_KEY).join(saved.select(ROW_KEY).with_row_index(PART), on=ROW_KEY)
        now = self.frame[pairs[POSITION]]
        then = saved[pairs[PART]]
        overridden = pairs.join(folder.overridden(), on=ROW_KEY, how="semi")
        is_overridden = pairs[POSITION].is_in(overridden[POSITION].implode())

        in_both = [name for name in same if name in now.columns and name in then.columns]
        if changed := [name for name in in_both if (differing(now, then, [name]) & ~is_overridden).any()]:
            raise folder.refusal("some rows' " + " and ".join(changed))

        inputs = [name for name in self.columns if name != POSITION and name not in self.added]
        if all(part.reads is None for part in folder.earlier):  # a column that they lack was not among their inputs
            inputs = [name for name in inputs if name in then.columns]
        read_then = [name for part in folder.earlier for name in part.reads or ()]
        reads = {*read_then, *(name for name in inputs if name in self._job.reads)}
        is_valid = ~differing(now, then, reads)

        then = with_null_columns(then, self._batches[0].select(self.added).schema)
        taken = then.select(now[POSITION], *self.added)
        self._batches.append(taken.filter(is_valid))

        # These results hold, but the folder shows them beside columns that have changed, or not at all.
        is_outdated = is_valid & (is_overridden | differing(now, then, inputs))
        if is_outdated.any():
            folder.write(now.hstack(taken.drop(POSITION)).filter(is_outdated).select(self.columns))
        return int(is_valid.sum())

    def missing(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Keep the rows that have no result yet."""
        done = pl.concat([batch[POSITION] for batch in self._batches])
        return rows.filter(~pl.col(POSITION).is_in(done.implode()))

    def whole(self) -> pl.DataFrame:
        in_order = pl.concat(self._batches, rechunk=False).sort(POSITION)
        return self.frame.hstack(in_order.drop(POSITION)).select(self.columns).drop(POSITION)


def _report(job: Job, result: pl.DataFrame, failures: pl.DataFrame) -> None:
    """Warn of the rows that have no result, or raise if an outage took them all."""
    if failures.is_empty():
        return
    total = result.height
    failed = result.select(*job.adds)[failures[POSITION]].with_columns(failures[FAILURE])
    outages = (failed[FAILURE] == Kind.OUTAGE).sum()
    if outages == total and total >= OPEN_BREAKER_AFTER:
        raise QakitError(f"{failed[job.error_column][0]} {RESUME}")

    failed = failed.filter(job.failed())
    over_budget = failed[FAILURE] == Kind.OVER_BUDGET
    if over_budget.any():
        warn(f"{job.stage} skipped {over_budget.sum()} of {total} rows. {OVER_BUDGET}")
    errors = failed.filter(~over_budget)[job.error_column]
    if errors.len():
        warn(
            f"{job.stage} has no result for {errors.len()} of {total} rows; "
            f"`{job.error_column}` says why. The first: {errors[0]}"
        )
