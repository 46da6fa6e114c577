"""The disk cache: checksummed JSON under the digest of a request. It never evicts and never unpickles."""

import asyncio
import contextlib
import functools
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.folders import cache_folder
from qakit.errors import QakitError
from qakit.migrations.cache_keys import may_hold_old_keys

KINDS = ("model", "judge", "search", "fetch")
_FORMAT = "calls-v1"
_INFO = {"kind": pl.String(), "model": pl.String(), "entries": pl.Int64(), "bytes": pl.Int64()}


@functools.cache
def _bytes_only_disk() -> type:
    import diskcache

    class BytesOnly(diskcache.Disk):
        """Keeps values in the database and ignores any row that names a pickle or a file (CVE-2025-69872)."""

        def store(self, value: bytes, read: bool, key: object = None) -> tuple[int, int, None, bytes]:
            return 0, diskcache.core.MODE_RAW, None, value

        def fetch(self, mode: int, filename: object, value: object, read: bool) -> object:
            return value if mode == diskcache.core.MODE_RAW else None

        def get(self, key: object, raw: bool) -> object:
            return key

        def remove(self, file_path: str) -> None:
            pass

    return BytesOnly


def _wrap(payload: bytes) -> bytes:
    """Put JSON in an envelope with its checksum, as in {"crc":"83dcefb7","value":1}."""
    return b'{"crc":"%08x","value":%b}' % (zlib.crc32(payload), payload)


_PAYLOAD = slice(len(_wrap(b"")) - 1, -1)  # where the JSON lies in its envelope


class Cache:
    """One open cache. It must be used and closed in one thread."""

    def __init__(self, folder: Path) -> None:
        import diskcache

        self._folder = folder
        self._unsaved: list[tuple[str, bytes, str]] = []
        self._errors = (OSError, sqlite3.Error, diskcache.Timeout)
        with self._explained():
            self.needs_migration = may_hold_old_keys(folder / _FORMAT)
            self._store = diskcache.Cache(
                str(folder / _FORMAT),
                disk=_bytes_only_disk(),
                eviction_policy="none",
                cull_limit=0,
                sqlite_wal_autocheckpoint=8_000,  # pages; each checkpoint waits for the disk, and the loop with it
            )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            if type(error) is sqlite3.DatabaseError:  # its subclasses are for a full disk, a lock and the like
                fix = f"It is damaged: move its {_FORMAT} folder away"
            else:
                fix = "Free space or make it writable"
            raise QakitError(
                f"The cache in {self._folder} cannot be used ({error}). {fix}, or choose another with cache_dir= "
                "or QAKIT_CACHE."
            ) from None

    def get(self, key: str) -> Any:
        """Return the stored value, or None if there is none or it is damaged."""
        try:
            stored = self._store.get(key, retry=True)
        except sqlite3.DatabaseError:
            return None
        if isinstance(stored, bytes) and _wrap(stored[_PAYLOAD]) == stored:
            with contextlib.suppress(ValueError):
                return json.loads(stored[_PAYLOAD])
        return None

    async def set(self, key: str, value: Any, kind: str, model: str) -> None:
        """Return once the value is stored. Values that arrive together share a transaction, to save CPU."""
        self._unsaved.append((key, _wrap(json.dumps(value).encode()), f"{kind} {model}"))
        try:
            await asyncio.sleep(0)
        finally:  # a reply that has been paid for is kept, also when the run is cancelled
            self._save()

    def _save(self) -> None:
        if self._unsaved:
            with self._explained(), self._store.transact(retry=True):
                for key, value, tag in self._unsaved:
                    self._store.set(key, value, tag=tag)
            self._unsaved.clear()

    def usage(self) -> pl.DataFrame:
        query = "SELECT tag, COUNT(*), SUM(LENGTH(value)) FROM Cache WHERE tag LIKE '% %' GROUP BY tag ORDER BY tag"
        with self._explained(), contextlib.closing(sqlite3.connect(self._folder / _FORMAT / "cache.db")) as database:
            rows = [(*tag.split(" ", 1), *sizes) for tag, *sizes in database.execute(query)]
        return pl.DataFrame(rows, schema=_INFO, orient="row")

    def remove(self, kind: str, model: str) -> int:
        with self._explained():
            return int(self._store.evict(f"{kind} {model}", retry=True))

    def close(self) -> None:
        self._store.close()


def cache_info(*, cache_dir: str | os.PathLike[str] | None = None) -> pl.DataFrame:
    """Show what the cache holds.

    Returns one row per `kind` (model, judge, search or fetch) and `model`, with `entries` and `bytes`.

    >>> qa.cache_info()
    """
    folder = cache_folder(cache_dir)
    if not (folder / _FORMAT).exists():
        return pl.DataFrame(schema=_INFO)
    with contextlib.closing(Cache(folder)) as cache:
        return cache.usage()


def matching(info: pl.DataFrame, kind: str | None, model: str | None) -> pl.DataFrame:
    wanted = {name: value for name, value in (("kind", kind), ("model", model)) if value is not None}
    return info.filter(**wanted) if wanted else info


def clear_cache(
    kind: str | None = None, model: str | None = None, *, cache_dir: str | os.PathLike[str] | None = None
) -> int:
    """Remove cached calls, all or by `kind` and `model` as `cache_info` lists them, and return how many.

    Labels, saved runs and downloaded tasks are never touched.

    >>> qa.clear_cache(kind="judge")
    """
    if kind not in (None, *KINDS):
        raise QakitError(f"There is no kind {kind!r} in the cache. Choose from: {', '.join(KINDS)}.")
    chosen = matching(cache_info(cache_dir=cache_dir), kind, model).select("kind", "model").rows()
    if not chosen:
        return 0
    with contextlib.closing(Cache(cache_folder(cache_dir))) as cache:
        return sum(cache.remove(*row) for row in chosen)
