"""The bytes and the text of a user's file, within stated limits."""

import codecs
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

# UTF-32's mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CODE_PAGES = [f"cp{n}" for n in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 932, 949)]
_CODE_PAGES += ["euc_jp", "gb18030", "big5", "mac_roman"]
# What text in another code page looks like when it is read as Windows-1252.
_NOT_WESTERN = re.compile(
    r"\ufffd|[^\0-\x7f\xa0…]{4}|[ƒ‚]\S[ƒ‚]|[a-z][ƒ†‡ˆ‰ŠŒŽ˜Ÿ¡-¬¯³¶¸¹¼-¿À-Þðýþ][a-z]"
    r"|(?<![^,;\t\n])(?:[ƒˆ‰Š‹ŒŽ‘’“”•–—˜][^\0-\x7f]|[°-ÿ][¡-ÿ])(?![^,;\t\r\n])"  # a cell of one Asian character
)


def kind_of(path: Path) -> str:
    """Give a file's extension in lower case, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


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
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            # Seeking unpacks without keeping anything, so a small file cannot fill the memory.
            if count < 0 and (path.stat().st_size if stream is file else stream.seek(MAX_BYTES + 1)) > MAX_BYTES:
                raise too_large(path.name, MAX_BYTES)
            stream.seek(0)
            return stream.read(count)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise QakitError(f"{path.name} is a damaged or unfinished gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise QakitError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(source: str | os.PathLike[str]) -> str:
    return decode(read_bytes(source), Path(source).name)


def decode(data: bytes, name: str, declared: str | None = None) -> str:
    """Give a file's text, with plain line ends. `declared` is tried when the bytes are not Unicode."""
    encoding = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)
    even, odd = data[:200:2], data[1:200:2]
    if encoding is None and max(even.count(0), odd.count(0)) > len(odd) / 2:
        encoding = "utf-16-be" if even.count(0) > odd.count(0) else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding or "utf-8", "replace")
        rough = data.decode("utf-8", "replace")
        broken = rough.count("\ufffd")
        # Asian code pages form valid UTF-8 by chance, but seldom a whole word of it.
        words = re.findall(r"[^\0-\x7f]+", rough)
        cut = error.reason == "unexpected end of data" and not before.isascii()
        if encoding or cut or sum(len(word) for word in words if "\ufffd" not in word) >= broken:
            line = before.count("\n") + 1
            raise QakitError(
                f"{name}, line {line} has bytes that are not {encoding or 'utf-8'} like the rest: the file is cut off "
                "or mixes encodings. Mend that line and save the file as UTF-8."
            ) from None
        text = _decode_code_page(data, name, declared)
    if text[:4000].count("\0") > max(2, len(text[:4000]) / 500):
        raise _not_text(name)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _not_text(name: str) -> QakitError:
    return QakitError(f"{name} is not text in an encoding that qakit knows. Save it as UTF-8 text.")


def _decode_code_page(data: bytes, name: str, declared: str | None) -> str:
    if b"\0" in data[:4000]:
        raise _not_text(name)
    if declared:
        try:
            # Files that say Latin-1 use Windows' quotes and dashes all the same.
            return data.decode("cp1252" if codecs.lookup(declared).name == "iso8859-1" else declared)
        except (LookupError, UnicodeError):
            pass
    western = data.decode("cp1252", "replace")
    odd = _NOT_WESTERN.search(western)
    if not odd:
        return western
    from charset_normalizer import from_bytes

    telling = b"\n".join(line for line in data.splitlines() if not line.isascii())
    guess = from_bytes(telling, cp_isolation=_CODE_PAGES).best()
    try:
        encoding = guess.encoding if guess else "cp1252"
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise _not_text(name) from None
    example = shorten(data[max(0, odd.start() - 20) : odd.end() + 20].decode(encoding, "ignore"))
    warn(f"{name} is not UTF-8 and was read as {encoding}, a guess. If {example!r} looks wrong, save it as UTF-8.")
    return text
