"""Parquet files, measured before they are read."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from qakit.engine.saved_files import verify_checksum
from qakit.errors import QakitError
from qakit.tables import files
from qakit.text import shorten

MAGIC = b"PAR1"
# Parquet is read straight into columns, with none of the copies that text needs, and saved runs can be large.
MAX_BYTES = 8 * files.MAX_BYTES
MAX_ROWS = 50_000_000


def read_parquet(path: Path) -> pl.DataFrame:
    with path.open("rb") as file:
        if file.read(len(MAGIC)) == MAGIC:
            verify_checksum(path)
            return read_stream(file, path.name)
    return read_stream(io.BytesIO(files.read_bytes(path)), path.name)  # gzipped, or no Parquet at all


def read_stream(file: BinaryIO, name: str) -> pl.DataFrame:
    from pyarrow import ArrowException, parquet

    try:
        about = parquet.read_metadata(file)
        _check_limits(about, name)
        file.seek(0)
        frame = pl.read_parquet(file)
    except (ArrowException, OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise QakitError(f"{name} is not a readable Parquet file ({shorten(str(error))}). Write it again.") from None
    # A text that many rows repeat is stored and read once, so only now can it be counted in full.
    if frame.estimated_size() > MAX_BYTES:
        raise files.too_large(name, MAX_BYTES)
    # `datasets` saves a ClassLabel as numbers, and its names in the file's metadata.
    noted = json.loads((about.metadata or {}).get(b"huggingface", "{}"))
    features = noted.get("info", {}).get("features", {})
    labels = {column: feature.get("names") for column, feature in features.items() if isinstance(feature, dict)}
    return with_label_names(frame, labels)


def _check_limits(about: Any, name: str) -> None:
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    # A run of equal values takes a few bytes in the file, but each has its own place in memory.
    size = sum(max(chunk.total_uncompressed_size, chunk.num_values * _width(chunk)) for chunk in chunks)
    if size > MAX_BYTES:
        raise files.too_large(name, MAX_BYTES)
    if about.num_rows > MAX_ROWS:
        raise QakitError(f"{name} has more than {MAX_ROWS:,} rows, which is qakit's limit. Split it.")
    depth = max((about.schema.column(at).max_definition_level for at in range(about.num_columns)), default=0)
    if depth > 2 * files.MAX_DEPTH:  # Parquet counts up to two levels for each list
        raise files.too_deep(name)


def _width(chunk: Any) -> int:
    return {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}.get(chunk.physical_type, 16)


def with_label_names(frame: pl.DataFrame, labels: Mapping[str, Any]) -> pl.DataFrame:
    """Replace the numbers in each ClassLabel column by its names."""
    return frame.with_columns(
        frame[column].replace_strict(dict(enumerate(names)), default=None, return_dtype=pl.String)
        for column, names in labels.items()
        if names and column in frame.columns and frame[column].dtype.is_integer()
    )
