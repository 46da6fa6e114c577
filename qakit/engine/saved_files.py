"""One saved Parquet file, with a checksum in qakit's metadata."""

import contextlib
import json
import mmap
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.atomic import replacing
from qakit.errors import QakitError
from qakit.migrations.saved_runs import has_checksum
from qakit.text import shorten

FORMAT = 3
OUT = "`out`"  # the argument that names where runs are saved
# The checksum field holds the CRC-32 of the whole file, taken while the field is blank, and then the file's size.
_FIELD = "seal"  # its name in stored files
_FIELD_START = f'"{_FIELD}": "'.encode()
_BLANK = "0" * 24
_CRC_AND_SIZE = re.compile(rb"([0-9a-f]{8})([0-9a-f]{16})")  # 83dcefb7 0000000000002f1a, without the space


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = shorten(str(error), 120)
        raise QakitError(f"{path} is not a readable Parquet file ({reason}). Restore it, or move it away.") from None


def write_file(frame: pl.DataFrame, path: Path, *, backup: bool = False, **metadata: Any) -> None:
    """Write a frame, with `metadata` under the key `qakit`."""
    text = json.dumps({"format": FORMAT, **metadata, _FIELD: _BLANK})
    with replacing(path, OUT, backup=backup) as draft, draft.open("w+b") as file:
        frame.write_parquet(file, metadata={"qakit": text})
        file.flush()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = content.rfind(_FIELD_START) + len(_FIELD_START)
            checksum = b"%08x%016x" % (_checksum(content, start), len(content))
        file.seek(start)
        file.write(checksum)


def _checksum(content: mmap.mmap, field_start: int) -> int:
    with memoryview(content) as view:
        checksum = zlib.crc32(view[:field_start])
        checksum = zlib.crc32(_BLANK.encode(), checksum)
        return zlib.crc32(view[field_start + len(_BLANK) :], checksum)


def verify_checksum(path: Path) -> bool:
    """Refuse a damaged file before a parser sees it. Return whether it has a checksum."""
    with _reading(path), path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        key = content.rfind(_FIELD_START)
        start = key + len(_FIELD_START)
        stored = _CRC_AND_SIZE.fullmatch(content[start : start + len(_BLANK)])
        if key < 0 or stored is None:
            return False
        same_bytes = int(stored[1], 16) == _checksum(content, start)
        same_size = int(stored[2], 16) == len(content)
    # If both differ, a tool that keeps metadata, such as pyarrow, has written the file anew.
    if same_bytes != same_size:
        raise _damaged(path)
    return True


def _damaged(path: Path) -> QakitError:
    return QakitError(
        f"{path} is damaged: it fails its checksum. Restore it, or move it away and repeat the call that saved it."
    )


def read_metadata(path: Path) -> dict[str, Any]:
    """Check a Parquet file, and return qakit's metadata, which is empty if another tool wrote it."""
    is_verified = verify_checksum(path)
    with _reading(path), path.open("rb") as file:
        metadata: dict[str, Any] = json.loads(pl.read_parquet_metadata(file).get("qakit", "{}"))
    version = metadata.get("format", 1)
    if version > FORMAT:
        raise QakitError(f"{path} was saved by a newer qakit (format {version}). Upgrade qakit to open it.")
    if has_checksum(version) and not is_verified:
        raise _damaged(path)
    return metadata


def read_file(path: Path, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Read a file that `read_metadata` has checked; with `columns`, those of them that it has."""
    with _reading(path):
        rows = pl.scan_parquet(path, glob=False)
        if columns is not None:
            present = rows.collect_schema()
            rows = rows.select(name for name in columns if name in present)
        return rows.collect()
