"""Public data: from QAKIT_DATA if it is there, otherwise a pinned download or the Hugging Face hub."""

import functools
from pathlib import Path

import polars as pl

from qakit.engine.folders import cache_folder, data_folder
from qakit.errors import QakitError
from qakit.text import shorten

_TIMEOUT = 4.0


class Unavailable(QakitError):
    """The data is not at this place. Another may have it."""


@functools.cache
def _pinned() -> dict[str, tuple[str, str]]:
    """Map each pinned file's name to its address and checksum."""
    _header, *lines = Path(__file__).with_suffix(".tsv").read_text("utf-8").splitlines()
    rows = [line.split("\t") for line in lines]
    return {name: (url, checksum) for name, url, checksum in rows}


def local_copy(name: str) -> Path | None:
    """Find a pinned file without the network."""
    folders = [data_folder(), cache_folder() / "downloads"]
    return next((folder / name for folder in folders if folder and (folder / name).is_file()), None)


def fetch(name: str) -> Path:
    """Return the path of a pinned file, downloading it once."""
    if found := local_copy(name):
        return found
    import pooch

    url, checksum = _pinned()[name]
    target = cache_folder() / "downloads" / name
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, checksum, target.name, target.parent, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT))
    except (OSError, ValueError) as error:
        reason = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise Unavailable(
            f"Could not download {url} ({reason}). Connect to the internet, or save that file as {name} in a folder "
            "and set QAKIT_DATA to the folder."
        ) from None
    return target


def hub_copy(folder: str, pattern: str) -> list[Path]:
    """Find a hub data set's Parquet files in QAKIT_DATA."""
    root = data_folder()
    return sorted((root / folder).glob(pattern)) if root else []


def from_hub(repository: str, folder: str, pattern: str) -> pl.DataFrame:
    """Read a data set's Parquet files, from `folder` of QAKIT_DATA or from the hub. No other file is downloaded."""
    import huggingface_hub

    files = hub_copy(folder, pattern)
    problem = None if files else _hub_problem(repository)
    try:
        if not files:
            snapshot = huggingface_hub.snapshot_download(
                repository, repo_type="dataset", allow_patterns=pattern, local_files_only=bool(problem)
            )
            files = sorted(Path(snapshot).glob(pattern))
        if not files:
            raise FileNotFoundError(f"it has no {pattern}")
        return pl.read_parquet(files, glob=False)
    except Exception as error:  # the hub's client raises many unrelated types
        raise Unavailable(
            f"Could not load {files[0] if files else repository} ({problem or shorten(str(error))}). Connect to the "
            f"internet; or copy the repository's {pattern} into $QAKIT_DATA/{folder}/; or pass your own copy to "
            'load_tasks with env=; or try split="starter", which needs no download.'
        ) from None


def _hub_problem(repository: str) -> str | None:
    """Ask the hub once, briefly, since a download would wait for a long time."""
    import huggingface_hub

    try:
        huggingface_hub.HfApi().dataset_info(repository, timeout=_TIMEOUT)
    except Exception as error:
        return type(error).__name__
    return None
