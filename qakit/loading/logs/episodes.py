"""prime-rl's files of episodes, read a line at a time, since one may hold gigabytes."""

import gzip
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qakit.errors import QakitError
from qakit.messages import Json
from qakit.tables import files
from qakit.tables.json_records import parse_json

# Most of a trainer's file, and of no use here. Within a JSON string the quotes are escaped, so text never matches.
_PER_TOKEN = re.compile(
    rb"""
    ( " (?: token_ids | mask | is_content | advantages | entropies | (?: reference_ | trainer_ )? logprobs ) ": \ ? )
    \[ [-+.,\ 0-9eEaflnrstu]* \]        # "logprobs":[-0.1,-2e-3,null]
    """,
    re.VERBOSE,
)


class TornLine(QakitError):
    """The file ends within a line."""


def read_episodes(path: Path) -> Iterator[tuple[int, Json]]:
    """Yield each episode after the number of its line."""
    for number, line in enumerate(_lines(path), 1):
        try:
            yield from parse_json(_PER_TOKEN.sub(rb"\1[]", line).decode(), path.name, number)
        except (QakitError, UnicodeDecodeError) as error:
            if not line.endswith(b"\n"):
                raise TornLine(f"{path.name}, line {number} is cut off. Mend or remove that line.") from None
            if isinstance(error, QakitError):
                raise
            raise QakitError(f"{path.name}, line {number} is not UTF-8. Remove it.") from None


def _lines(path: Path) -> Iterator[bytes]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    opener: Any = {".zst": zstd.open, ".gz": gzip.open}.get(path.suffix.lower(), open)
    try:
        with opener(path, "rb") as file:
            while line := file.readline(files.MAX_BYTES):
                if len(line) == files.MAX_BYTES:
                    raise files.too_large(f"A line of {path.name}", files.MAX_BYTES)
                yield line
    except (EOFError, OSError, zlib.error, zstd.ZstdError) as error:
        raise QakitError(f"{path.name} is damaged or cannot be read ({error}). Copy it again, or move it.") from None
