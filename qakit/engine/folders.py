"""Where qakit keeps things."""

import os
from pathlib import Path


def project_root() -> Path:
    """Return the nearest folder upward with pyproject.toml or .git, otherwise the current one."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / "pyproject.toml").exists() or (folder / ".git").exists():
            return folder
    return here


def cache_folder(given: str | os.PathLike[str] | None = None) -> Path:
    folder = given or os.environ.get("QAKIT_CACHE") or project_root() / "cache"
    return Path(folder).expanduser().absolute()


def data_folder() -> Path | None:
    """Return the user's folder of local copies, if there is one."""
    given = os.environ.get("QAKIT_DATA")
    return Path(given).expanduser() if given else None
