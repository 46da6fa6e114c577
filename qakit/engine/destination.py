"""`Destination`: where one stage saves its rows, and what it takes to share a folder with earlier and other calls."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.fingerprints import fingerprints, query_hashes
from qakit.engine.saved_files import write_file, writing
from qakit.engine.saved_runs import PART, POSITION, Saved, keys_in, latest_rows, list_parts, list_plans
from qakit.errors import QakitError, warn
from qakit.schema import ROW_KEY

_TASK_COLUMNS = ["env", "source_id", "prompt", "reference"]


class Destination:
    """A file, or a folder that takes only rows made with the settings it started with.

    `uses` names the models and functions that make the rows. `reads` are the columns on which the results depend
    (by default all), and `adds` the results' own.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        stage: str,
        settings: Mapping[str, Any],
        *,
        uses: Mapping[str, Any] | None = None,
        reads: Sequence[str] | None = None,
        adds: Sequence[str] | None = None,
    ) -> None:
        self.path = Path(path).expanduser()
        self.is_folder = self.path.suffix.lower() != ".parquet"
        self.earlier: list[Saved] = []  # the parts that a claimed folder can be resumed from
        self._stage = stage
        self._uses = uses or {}
        self._settings = json.loads(json.dumps({**settings, **query_hashes(self._uses)}))
        self._columns = {"reads": reads, "adds": adds}
        self._code: dict[str, str | None] = {}
        self._edition = 0
        self._parts: list[Saved] = []  # of all stages
        # Found out now, before the calls are paid for.
        with writing(self.path):
            folder = self.path if self.is_folder else self.path.parent
            folder.mkdir(parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK) or self.path.is_dir() != self.is_folder:
                raise OSError("it is read-only, or a folder with a file's name")

    @contextlib.contextmanager
    def claimed(self, frame: pl.DataFrame) -> Iterator[None]:
        """Check the folder against this call, and record the rows that it will save. Calls that agree can share it."""
        if not self.is_folder:
            yield
            return
        from filelock import FileLock

        self._code = fingerprints(self._uses)
        plan = self.path / f"plan-{uuid.uuid4().hex[:12]}.keys"
        # The system releases this lock when the process dies, which tells a running call from a killed one.
        running = FileLock(_lock_of(plan))
        try:
            with writing(self.path), FileLock(self.path / ".lock"):
                replaced = self._admit(frame)
                running.acquire()
                write_file(frame.select(ROW_KEY), plan, **self._metadata())
                for old in replaced:
                    old.path.unlink()
                    _lock_of(old.path).unlink(missing_ok=True)
            try:
                yield
            finally:
                self._record_final_state(frame, plan)
        finally:
            running.release()
            with contextlib.suppress(OSError):
                _lock_of(plan).unlink()

    def _record_final_state(self, frame: pl.DataFrame, plan: Path) -> None:
        """Let the next call resume with a function that has changed its own state meanwhile, such as a counter."""
        final = fingerprints(self._uses)
        if final != self._code:
            code = {role: [first, final[role]] for role, first in self._code.items()}
            write_file(frame.select(ROW_KEY), plan, **self._metadata() | {"code": code})

    def _admit(self, frame: pl.DataFrame) -> list[Saved]:
        """Refuse a call that does not fit the folder. Return the plans that its own replaces."""
        self._parts = [Saved.open(path) for path in list_parts(self.path)]
        parts = [part for part in self._parts if part.stage == self._stage]
        plans = [plan for plan in map(Saved.open, list_plans(self.path)) if plan.stage == self._stage]
        running = [plan for plan in plans if _is_running(plan)]
        ended = [plan for plan in plans if plan not in running]
        # A call that ended before it saved a row, perhaps on a misspelt model, does not bind the folder.
        binding = [*parts, *plans] if parts else running
        for file in binding:
            self._check_settings(file.settings)
        if self._parts:
            self._check_tasks(frame)

        self._edition = max((file.edition for file in binding), default=0)
        changed = self._changed_code([file for file in binding if file.edition == self._edition])
        if changed and running:
            raise self.refusal(changed)
        if changed:
            reason = "this has changed" if self._code[changed] is not None else "this cannot be pickled to compare it"
            warn(f"{self._stage} makes its rows in {self.path} again, since {reason}: {changed}.")
            self._edition += 1
        self.earlier = [part for part in parts if part.edition == self._edition]
        return [plan for plan in ended if not parts or _is_repeated(plan, frame)]

    def _check_settings(self, then: Mapping[str, Any]) -> None:
        changed = [name for name, now in self._settings.items() if then.get(name, now) != now]
        if changed:
            raise self.refusal(", ".join(changed))

    def _changed_code(self, files: Sequence[Saved]) -> str | None:
        """Return the first role whose code is not known to be the same as in these files."""
        for role, now in self._code.items():
            recorded = {each for file in files for each in file.code.get(role, ())}
            if recorded and (now is None or now not in recorded):
                return role
        return None

    def _check_tasks(self, frame: pl.DataFrame) -> None:
        """An edited task has a new id, so the folder would hold it twice."""
        saved = latest_rows(self._parts, [*ROW_KEY, *_TASK_COLUMNS])
        saved = saved.join(frame.select("run").unique(), on="run", how="semi")
        task = ["run", "task_id"]
        left_out = saved.join(frame.select(task), on=task, how="anti")
        new = frame.join(saved.select(task), on=task, how="anti")
        if left_out.is_empty() or new.is_empty():
            return
        if edited := _count_edited(left_out, new, shares_tasks=new.height < frame.height):
            raise QakitError(
                f"{self.path} holds {edited} of these tasks as they were before their reference or question was "
                "changed. Choose another `out`: calls that have not changed come from the cache."
            )
        warn(
            f"{self.path} also holds {left_out.height} rows of other tasks, and load_runs will return them together "
            "with these. Choose another `out` to keep them apart."
        )

    def refusal(self, changed: str) -> QakitError:
        return QakitError(
            f"{self.path} was made with other settings (what differs: {changed}). "
            "Choose another `out`, or repeat the first call to resume it."
        )

    def _metadata(self) -> dict[str, Any]:
        return {
            "stage": self._stage,
            "settings": self._settings,
            **self._columns,
            "code": {role: [first] for role, first in self._code.items()},
            "edition": self._edition,
        }

    def write(self, frame: pl.DataFrame) -> None:
        if not self.is_folder:
            write_file(frame, self.path, stage=self._stage, settings=self._settings)
            return
        numbers = [int(part.name.split("-")[1]) for part in list_parts(self.path)]
        number = max(numbers, default=0) + 1
        name = f"part-{number:06}-{uuid.uuid4().hex[:8]}.parquet"
        write_file(frame, self.path / name, **self._metadata())

    def replace(self, frame: pl.DataFrame) -> None:
        """Write a stage that is done in one go, and remove its earlier parts that this makes redundant."""
        with self.claimed(frame):
            self.write(frame.with_row_index(POSITION) if self.is_folder else frame)
            for part in self.earlier:
                if keys_in([part]).join(frame.select(ROW_KEY), on=ROW_KEY, how="anti").is_empty():
                    part.path.unlink(missing_ok=True)

    def overridden(self) -> pl.DataFrame:
        """Return the keys of rows that `run_agent` has written again since this stage saved them."""
        parts = [part for part in self._parts if part.stage in ("run_agent", self._stage)]
        others = [place for place, part in enumerate(parts) if part.stage != self._stage]
        return latest_rows(parts, ROW_KEY).filter(pl.col(PART).is_in(others)).select(ROW_KEY)


def _lock_of(plan: Path) -> Path:
    return plan.with_name(f".{plan.stem}.lock")


def _is_running(plan: Saved) -> bool:
    from filelock import FileLock, Timeout

    lock = _lock_of(plan.path)
    if not lock.exists():
        return False
    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True


def _is_repeated(plan: Saved, frame: pl.DataFrame) -> bool:
    """Return whether a call does a plan's work again, as opposed to a share of it or other work."""
    planned = plan.rows()
    in_both = planned.join(frame.select(ROW_KEY), on=ROW_KEY, how="semi")
    return frame.height >= planned.height and not in_both.is_empty()


def _count_edited(left_out: pl.DataFrame, new: pl.DataFrame, *, shares_tasks: bool) -> int:
    """Count the saved tasks that a new one stands in for."""
    if not all(name in frame.columns for name in _TASK_COLUMNS for frame in (left_out, new)):
        return 0
    old, new = (
        frame.select("run", "task_id", *_TASK_COLUMNS).cast(pl.String).unique(["run", "task_id"])
        for frame in (left_out, new)
    )
    same_prompt = old.join(new, on=["run", "env", "prompt"], suffix="_new")
    other_reference = pl.col("reference").ne_missing(pl.col("reference_new"))
    edited = same_prompt.filter(other_reference | (pl.col("source_id") == pl.col("source_id_new")))["task_id"]
    # Two files may number their tasks alike, so an id alone counts only where this is plainly the same file.
    if shares_tasks:
        edited.append(old.join(new, on=["run", "env", "source_id"], how="semi")["task_id"])
    return edited.n_unique()
