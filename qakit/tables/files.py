"""The bytes and the text of a user's file, within stated limits."""

import gzip
import os
import re
import zlib
from pathlib import Path

from qakit.errors import QakitError, warn
from qakit.text import shorten

MAX_BYTES = 1_000_000_000
MAX_CELL = 10_000_000
MAX_DEPTH = 100

# The encodings that a file is tried in when it is not told which. A short list makes the guess surer on short files.
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_WINDOWS = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "cp949"]
# Mac Roman is left out: in a short file it passes for the far commoner Windows-1252, and turns ’ into í.
_ENCODINGS = [*_UNICODE, *_WINDOWS, "euc_jp", "gb18030", "big5"]
_EXTENSIONS = re.compile(r"(\.[a-z]+)?(\.gz|\.zip)?$", re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b"


def kind_of(path: Path) -> str:
    """Return a file's extension in lower case, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    """Return a file's name without its extension: `gpt-4.1` for gpt-4.1.csv, gpt-4.1.csv.gz and gpt-4.1."""
    return _EXTENSIONS.sub("", path.name) or path.name


def too_large(name: str, limit: int) -> QakitError:
    return QakitError(f"{name} holds more than {limit:,} bytes once unpacked, which is qakit's limit. Split it.")


def cell_too_long(where: str) -> QakitError:
    return QakitError(f"{where} has a value of over {MAX_CELL:,} characters, which is qakit's limit. Shorten it.")


def too_deep(where: str) -> QakitError:
    return QakitError(f"{where} is nested more than {MAX_DEPTH} levels deep, which is qakit's limit. Flatten it.")


def read_bytes(source: str | os.PathLike[str], count: int = -1) -> bytes:
    """Return a file's content, unpacked if it is gzipped; with `count`, only its start."""
    path = Path(source).expanduser()
    try:
        if not path.is_file():
            fault = "is a folder, not a file" if path.is_dir() else "is not a file"
            raise QakitError(f"{path} {fault}. Check the path (the current folder is {Path.cwd()}).")
        with path.open("rb") as file:
            packed = file.peek(2).startswith(_GZIP_MAGIC)
            stream = gzip.GzipFile(fileobj=file) if packed else file
            if count < 0:
                # Seeking unpacks without keeping anything, so a small file cannot fill the memory.
                size = stream.seek(MAX_BYTES + 1) if packed else path.stat().st_size
                if size > MAX_BYTES:
                    raise too_large(path.name, MAX_BYTES)
            stream.seek(0)
            return stream.read(count)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise QakitError(f"{path.name} is a damaged or unfinished gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise QakitError(f"{shorten(str(path))} cannot be read: {error.strerror}.") from None


def read_text(source: str | os.PathLike[str], encoding: str | None = None) -> str:
    return decode(read_bytes(source), Path(source).name, encoding)


def decode(data: bytes, name: str, encoding: str | None = None, declared: str | None = None) -> str:
    """Return a file's text with plain line ends, in the user's `encoding` or else in the one that chardet detects.

    `declared` is a page's own declaration, which counts unless the page is Unicode: programs save pages as UTF-8 and
    leave the old declaration in.
    """
    check_encoding(encoding)
    is_guess = False
    if encoding is None:
        import chardet

        found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS, compat_names=False)
        encoding = found["encoding"] or "utf-8"
        if encoding not in _UNICODE and not data.isascii():
            encoding, is_guess = declared or encoding, not declared
    try:
        text = data.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise QakitError(
            f"{name}, line {line} has bytes that are not {encoding}: the file is cut off there, is in another "
            "encoding, or is not text. Mend that line, pass the right encoding=, or save the file as UTF-8."
        ) from None
    if text.count("\0", 0, 4000) > max(2, min(len(text), 4000) / 500):  # text has a stray NUL at most
        raise QakitError(f"{name} is not text in an encoding that qakit knows. Pass encoding=, or save it as UTF-8.")
    if is_guess:
        first = next((at for at, character in enumerate(text) if not character.isascii()), 0)
        passage = shorten(text[max(0, first - 20) : first + 30])
        warn(
            f"{name} is not Unicode and was read as {encoding}, a guess. If {passage!r} looks wrong, "
            f'pass the right encoding= or save the file as UTF-8. If it is right, encoding="{encoding}" says so.'
        )
    return text


def check_encoding(encoding: str | None) -> None:
    if encoding is not None and not is_encoding(encoding):
        raise QakitError(f'encoding={encoding!r} is not a text encoding. Pass one such as "utf-8" or "cp1252".')


def is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True
