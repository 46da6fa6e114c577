"""The one way to write a file: whole or not at all."""

import contextlib
import filecmp
import hashlib
import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from qakit.errors import QakitError, warn

_BACKUPS = ".replaced"  # hidden, so that tools which read a whole folder pass it over


@contextlib.contextmanager
def writing(path: Path, argument: str = "path") -> Iterator[None]:
    """Explain a failure to write. `argument` is how the user names another place."""
    try:
        yield
    except (OSError, sqlite3.Error, pl.exceptions.ComputeError) as error:
        raise QakitError(f"{path}: cannot write it ({error}). Free space, or choose another {argument}.") from None


@contextlib.contextmanager
def replacing(path: Path, argument: str = "path", *, backup: bool = False) -> Iterator[Path]:
    """Yield a temporary file to fill, which takes the place of `path` only if the block ends without an error.

    With `backup`, an earlier file that differs is first copied into the folder `.replaced` beside it.

    >>> with replacing(Path("report.html")) as draft:
    ...     draft.write_text(page, "utf-8")
    """
    with writing(path, argument):
        target = Path(os.path.realpath(path))  # a symbolic link stays one
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise OSError("it is read-only, or not a file")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        copy = None
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
                if backup and target.stat().st_size and not filecmp.cmp(target, draft, shallow=False):
                    copy = _back_up(target, argument)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    if copy:
        warn(f"{path} held other data, which is now in {copy}.")


def _back_up(file: Path, argument: str) -> Path:
    with file.open("rb") as content:
        name = f"{file.stem}-{hashlib.file_digest(content, 'sha256').hexdigest()[:12]}{file.suffix}"
    copy = file.parent / _BACKUPS / name
    with replacing(copy, argument) as draft:
        shutil.copy2(file, draft)
    return copy
