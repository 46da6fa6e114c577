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
_EXTENSIONS = re.compile(r"(\.[a-z]+)?(\.gz)?$", re.IGNORECASE)
_GZIP_MARK = b"\x1f\x8b"


def kind_of(path: Path) -> str:
    """Give a file's extension in lower case, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    """Give a file's name without its extension: `gpt-4.1` for gpt-4.1.csv, gpt-4.1.csv.gz and gpt-4.1."""
    return _EXTENSIONS.sub("", path.name) or path.name


def too_large(name: str, limit: int) -> QakitError:
    return QakitError(f"{name} holds more than {limit:,} bytes once unpacked, which is qakit's limit. Split it.")


def cell_too_long(where: str) -> QakitError:
    return QakitError(f"{where} has a value of over {MAX_CELL:,} characters, which is qakit's limit. Shorten it.")


def too_deep(where: str) -> QakitError:
    return QakitError(f"{where} is nested more than {MAX_DEPTH} levels deep, which is qakit's limit. Flatten it.")


def read_bytes(source: str | os.PathLike[str], count: int = -1) -> bytes:
    """Give a file's content, unpacked if it is gzipped; with `count`, only its start."""
    path = Path(source).expanduser()
    try:
        if not path.is_file():
            fault = "is a folder, not a file" if path.is_dir() else "is not a file"
            raise QakitError(f"{path} {fault}. Check the path (the current folder is {Path.cwd()}).")
        with path.open("rb") as file:
            packed = file.peek(2).startswith(_GZIP_MARK)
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
        raise QakitError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(source: str | os.PathLike[str], encoding: str | None = None) -> str:
    return decode(read_bytes(source), Path(source).name, encoding)


def decode(data: bytes, name: str, encoding: str | None = None, declared: str | None = None) -> str:
    """Give a file's text, with plain line ends.

    `encoding` is the user's word. `declared` is what a page says of itself, which counts unless the page is Unicode:
    programs save pages as UTF-8 and leave the old declaration in.
    """
    check_encoding(encoding)
    detected = None if encoding else _detect(data)
    is_guess = detected is not None and detected not in _UNICODE and not data.isascii()
    if is_guess and declared:
        encoding, is_guess = declared, False
    codec = encoding or detected or "utf-8"
    try:
        text = data.decode(codec).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        if not encoding and not detected:
            raise _not_text(name) from None
        line = data[: error.start].decode(codec, "replace").count("\n") + 1
        raise QakitError(
            f"{name}, line {line} has bytes that are not {codec}: the file is cut off there, or in another encoding. "
            "Mend that line, pass the right encoding=, or save the file as UTF-8."
        ) from None
    if _looks_binary(text):
        raise _not_text(name)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if is_guess:
        warn(
            f"{name} is not Unicode and was read as {codec}, a guess. If {_foreign_passage(text)!r} looks wrong, "
            f'pass the right encoding= or save the file as UTF-8. If it is right, encoding="{codec}" says so.'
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


def _detect(data: bytes) -> str | None:
    import chardet

    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"]


def _looks_binary(text: str) -> bool:
    """Text has a stray NUL at most."""
    start = text[:4000]
    return start.count("\0") > max(2, len(start) / 500)


def _foreign_passage(text: str) -> str:
    """Give the text around the first character that the encoding decides."""
    first = next((at for at, character in enumerate(text) if not character.isascii()), 0)
    return shorten(text[max(0, first - 20) : first + 30])


def _not_text(name: str) -> QakitError:
    return QakitError(f"{name} is not text in an encoding that qakit knows. Pass encoding=, or save it as UTF-8 text.")
