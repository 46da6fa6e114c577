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


def from_hub(repository: str, config: str | None, split: str, folder: str, pattern: str) -> pl.DataFrame:
    """Load a split through `datasets`, from a copy of the repository in `folder` of QAKIT_DATA or from the hub."""
    import datasets

    ways = (
        f"Connect to the internet; or copy the repository's {pattern} into $QAKIT_DATA/{folder}/; or pass your own "
        'copy to load_tasks with env=; or try split="starter", which needs no download.'
    )
    files = [str(file) for file in hub_copy(folder, pattern)]
    if not files and (problem := _hub_problem(repository)):
        raise Unavailable(f"Could not get {repository} from Hugging Face ({problem}). {ways}")
    try:
        if files:
            dataset = datasets.Dataset.from_parquet(files, cache_dir=str(cache_folder() / "downloads" / "datasets"))
        else:
            dataset = datasets.load_dataset(repository, config, split=split)
    except Exception as error:  # datasets raises many unrelated types
        raise Unavailable(
            f"Could not load {files[0] if files else repository} ({shorten(str(error))}). {ways}"
        ) from None
    return pl.DataFrame(dataset.with_format("arrow")[:])


def _hub_problem(repository: str) -> str | None:
    """Ask the hub once, briefly, since `datasets` would go on retrying. A copy in its cache needs no hub."""
    import huggingface_hub

    # `datasets` fetches the README of each repository that it loads, and asks nothing in offline mode.
    is_cached = isinstance(huggingface_hub.try_to_load_from_cache(repository, "README.md", repo_type="dataset"), str)
    if is_cached or huggingface_hub.constants.HF_HUB_OFFLINE:
        return None
    try:
        huggingface_hub.HfApi().dataset_info(repository, timeout=_TIMEOUT)
    except Exception as error:
        return type(error).__name__
    return None
