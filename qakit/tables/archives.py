"""Zip archives, measured by what they really unpack to."""

import io
import zipfile
import zlib
from pathlib import PurePosixPath

from qakit.errors import QakitError
from qakit.tables import files
from qakit.text import shorten

MAGIC = b"PK\x03\x04"
_TABLE_KINDS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_PIECE = 2**20  # bytes


def only_table(data: bytes, name: str) -> tuple[str, bytes]:
    """Return the name and the content of the one table in an archive. A workbook is returned as it is."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "[Content_Types].xml" in archive.namelist():
                return name, data
            part = _table_among(archive.infolist(), name)
            check_size(archive, [part], name)
            with archive.open(part) as stream:
                return f"{name}/{part.filename}", b"".join(iter(lambda: stream.read(_PIECE), b""))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise QakitError(f"{name} is not a readable xlsx workbook or zip file ({error}). Save it again.") from None


def _table_among(parts: list[zipfile.ZipInfo], name: str) -> zipfile.ZipInfo:
    # macOS adds a hidden twin of each file, such as __MACOSX/._tasks.csv.
    visible = [part for part in parts if not part.is_dir() and not PurePosixPath(part.filename).name.startswith(".")]
    tables = [part for part in visible if PurePosixPath(part.filename).suffix.lower() in _TABLE_KINDS] or visible
    if len(tables) != 1:
        found = shorten(", ".join(part.filename for part in tables), 150) or "nothing"
        raise QakitError(f"{name} must hold one table, and holds {found}. Unpack it, and pass the file that you mean.")
    return tables[0]


def check_size(archive: zipfile.ZipFile, parts: list[zipfile.ZipInfo], name: str) -> None:
    """Refuse parts that unpack to more than the limit, whatever sizes the archive states. Nothing is kept."""
    size = 0
    for part in parts:
        if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # one piece could be gigabytes
            raise QakitError(f"{name} is compressed with another method than Deflate. Unpack it first.")
        with archive.open(part) as stream:
            while piece := stream.read(_PIECE):
                size += len(piece)
                if size > files.MAX_BYTES:
                    raise files.too_large(name, files.MAX_BYTES)
