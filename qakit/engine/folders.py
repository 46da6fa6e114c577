"""Where qakit keeps things."""

import os
from pathlib import Path


def project_root() -> Path:
    """Give the nearest folder upward with pyproject.toml or .git, otherwise the current one."""
    here = Path.cwd()
    marked = (at for at in (here, *here.parents) if (at / "pyproject.toml").exists() or (at / ".git").exists())
    return next(marked, here)


def cache_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("QAKIT_CACHE") or project_root() / "cache").expanduser().absolute()


def data_folder() -> Path | None:
    """Give the user's folder of local copies, if there is one."""
    given = os.environ.get("QAKIT_DATA")
    return Path(given).expanduser() if given else None
