"""`out=` as a folder, and what it takes to share one with earlier and other calls."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from qakit.conversations import whole_prompt
from qakit.engine.atomic import writing
from qakit.engine.fingerprints import fingerprints
from qakit.engine.out_file import Destination, OutFile, make_folder
from qakit.engine.saved_files import OUT, write_file
from qakit.engine.saved_runs import PART, POSITION, Saved, keys_in, latest_rows, list_parts, list_plans
from qakit.errors import QakitError, warn
from qakit.schema import ROW_KEY, TYPES

_TASK_COLUMNS = ["env", "source_id", "question", "prompt", "reference"]
_OTHER_FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".html")


def destination(
    out: str | os.PathLike[str], stage: str, settings: Mapping[str, Any], **details: Any
) -> "OutFile | OutFolder":
    """Return the file or the folder that `out` names. `details` are as in `Destination`."""
    path = Path(out).expanduser()
    if path.suffix.lower() in _OTHER_FORMATS and not path.exists():
        raise QakitError(f"`out` is a .parquet file or a folder, which {path.name} is not. Try {path.stem}.parquet.")
    kind = OutFile if path.suffix.lower() == ".parquet" else OutFolder
    return kind(path, stage, settings, **details)


class OutFolder(Destination):
    """A folder, which takes only rows made with the settings that it started with."""

    earlier: list[Saved]  # once it is claimed: the parts that it can be resumed from

    @contextlib.contextmanager
    def claimed(self, rows: pl.DataFrame, *, makes_calls: bool = True) -> Iterator[None]:
        """Check the folder against this call, and record the rows that it will save, as they are without results."""
        from filelock import FileLock

        if self.path.is_file():
            raise QakitError(f"{self.path} is a file, so choose another `out`: a folder, or a .parquet file.")
        make_folder(self.path)
        self._code = fingerprints(self.uses)
        plan = self.path / f"plan-{uuid.uuid4().hex[:12]}.keys"
        keys = rows.select(ROW_KEY).with_row_index(POSITION)
        # The system releases this lock when the process dies, which tells a running call from a killed one.
        running = FileLock(_lock_of(plan))
        try:
            with writing(self.path, OUT), FileLock(self.path / ".lock"):
                replaced = self._admit(rows, makes_calls)
                unsaved = rows.join(keys_in(self._parts), on=ROW_KEY, how="anti") if self._parts else rows
                planned = keys.join(unsaved.drop(POSITION, strict=False), on=ROW_KEY, how="left")
                running.acquire()
                write_file(planned, plan, **self._metadata())
                for old in replaced:
                    old.path.unlink()
                    _lock_of(old.path).unlink(missing_ok=True)
            try:
                yield
                planned = keys  # the parts hold the rest now
            finally:
                with contextlib.suppress(QakitError):  # on a full disk, the first plan stands
                    self._record_final_state(planned, plan)
        finally:
            running.release()
            with contextlib.suppress(OSError):
                _lock_of(plan).unlink()

    def _record_final_state(self, planned: pl.DataFrame, plan: Path) -> None:
        """Let the next call resume with a function that has changed its own state meanwhile, such as a counter."""
        final = fingerprints(self.uses)
        code = {role: [first, final[role]] for role, first in self._code.items()}
        metadata: dict[str, Any] = self._metadata() | {"code": code}
        write_file(planned, plan, **metadata)

    def _admit(self, rows: pl.DataFrame, makes_calls: bool) -> list[Saved]:
        """Refuse a call that does not fit the folder. Return the plans that its own replaces."""
        self._parts = [Saved.open(path) for path in list_parts(self.path)]  # of all stages
        parts = [part for part in self._parts if part.stage == self.stage]
        all_plans = [Saved.open(path) for path in list_plans(self.path)]
        plans = [plan for plan in all_plans if plan.stage == self.stage]
        running = [plan for plan in plans if _is_running(plan)]
        ended = [plan for plan in plans if plan not in running]
        # A call that ended before it saved a row, perhaps on a misspelt model, does not bind the folder.
        binding = [*parts, *plans] if parts else running
        for file in binding:
            if other := self._other_settings(file.settings):
                raise self.refusal(", ".join(other))
        if running and keys_in(running).join(rows, on=ROW_KEY, how="semi").height:
            raise QakitError(
                f"Another call of {self.stage} is making these rows in {self.path} right now. "
                "Wait for it or stop it, then repeat this call: it resumes."
            )
        if self._parts:
            self._check_tasks(rows, [*all_plans, *self._parts])

        self._edition = max((file.edition for file in binding), default=0)
        current = [file for file in binding if file.edition == self._edition]
        if not makes_calls and not all(file.code_is_known for file in current):
            self._code = {}  # the saved rows are all there is; the next call that may make them again does so
        changed = self._changed_code(current)
        if changed and running:
            raise self.refusal(changed)
        if changed:
            reason = "has changed" if all(file.code_is_known for file in current) else "may have changed"
            if self._code[changed] is None:
                reason = "cannot be pickled to compare it"
            warn(f"{self.stage} makes its rows in {self.path} again, since this {reason}: {changed}.")
            self._edition += 1
        self.earlier = [part for part in parts if part.edition == self._edition]
        return [plan for plan in ended if not parts or keys_in([plan]).join(rows, on=ROW_KEY, how="anti").is_empty()]

    def _changed_code(self, files: Sequence[Saved]) -> str | None:
        """Return the first role whose code is not known to be the same as in these files."""
        for role, now in self._code.items():
            recorded = {each for file in files for each in file.code.get(role, () if file.code_is_known else [""])}
            if recorded and (now is None or now not in recorded):
                return role
        return None

    def _check_tasks(self, rows: pl.DataFrame, files: Sequence[Saved]) -> None:
        """Refuse new tasks in place of saved ones. An edited task has a new id, so the folder would hold it twice."""
        task = ["run", "task_id"]
        own = [name for name in rows.columns if name not in (*TYPES, POSITION, *(self.adds or ()))]
        saved = latest_rows(files, [*ROW_KEY, *_TASK_COLUMNS, *own]).join(rows.select("run"), on="run", how="semi")
        described = saved.drop_nulls("env") if "env" in saved.columns else saved  # a plan may have only the keys
        left_out = described.join(rows, on=task, how="anti")
        new = rows.join(saved, on=task, how="anti")
        if new.height and left_out.height and (new.height < rows.height or _are_alike(left_out, new, own)):
            raise QakitError(
                f"{self.path} holds {left_out['task_id'].n_unique()} tasks that this call replaces with others, as "
                "when a reference, a question or a prompt has changed. Choose another `out`: calls that have not "
                "changed come from the cache. To add tasks, pass the saved ones too."
            )

    def refusal(self, changed: str) -> QakitError:
        return QakitError(
            f"{self.path} was made with other settings (what differs: {changed}). "
            "Choose another `out`, or repeat the first call to resume it."
        )

    def _metadata(self) -> dict[str, Any]:
        return {
            "stage": self.stage,
            "settings": self.settings,
            "reads": self.reads,
            "adds": self.adds,
            "code": {role: [first] for role, first in self._code.items()},
            "edition": self._edition,
        }

    def write(self, frame: pl.DataFrame) -> None:
        numbers = [int(part.name.split("-")[1]) for part in list_parts(self.path)]
        number = max(numbers, default=0) + 1
        name = f"part-{number:06}-{uuid.uuid4().hex[:8]}.parquet"
        write_file(frame, self.path / name, **self._metadata())

    def replace(self, frame: pl.DataFrame) -> None:
        """Save a stage that is done in one go, and remove its earlier parts that this makes redundant."""
        if self.earlier and self._is_setback(self.earlier[-1].rows(), frame):
            return
        self.write(frame.with_row_index(POSITION))
        for part in self.earlier:
            saved = part.rows()
            if not self._changes(saved, frame, saved.columns):
                part.path.unlink(missing_ok=True)

    def overridden(self) -> pl.DataFrame:
        """Return the keys of rows that `run_agent` has written again since this stage saved them."""
        parts = [part for part in self._parts if part.stage in ("run_agent", self.stage)]
        others = [place for place, part in enumerate(parts) if part.stage != self.stage]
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


def _are_alike(saved: pl.DataFrame, new: pl.DataFrame, own: Sequence[str]) -> bool:
    """Return whether two sets of tasks hold two versions of one, which shards do not.

    Those share a source's id, or a prompt but not its reference, or a question and the source's `own` columns but not
    their prompt.
    """
    if not all(name in frame.columns for name in _TASK_COLUMNS for frame in (saved, new)):
        return False
    shared = [name for name in own if saved.schema.get(name) == new.schema[name]]
    saved, new = (
        frame.with_columns(whole_prompt(frame))
        .select(pl.col(_TASK_COLUMNS).cast(pl.String), source=pl.struct("source_id", "question", *shared).hash())
        .unique()
        for frame in (saved, new)
    )
    for same, other in (("prompt", "reference"), ("source", "prompt")):
        pairs = saved.join(new, on=["env", same], suffix="_new")
        if pairs[other].ne_missing(pairs[f"{other}_new"]).any():
            return True
    return not saved.join(new, on=["env", "source_id"], how="semi").is_empty()
