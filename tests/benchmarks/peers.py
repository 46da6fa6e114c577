"""The peers, each in its own virtual environment, since they cannot share one."""

import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(os.environ.get("QAKIT_PEERS") or Path(__file__).absolute().parents[2] / ".venv-peers")
QUIET = {
    "HF_HUB_OFFLINE": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "PRIME_DISABLE_VERSION_CHECK": "1",
    "DO_NOT_TRACK": "1",
}


def peer(requirement):
    """Give the Python of an environment that holds this release, making it the first time."""
    home = FOLDER / requirement.replace("==", "-")
    python = home / "bin" / "python"
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "uv"], check=True)
        subprocess.run(
            [python, "-m", "uv", "pip", "install", "-q", "--python", python, requirement, "openai"], check=True
        )
        (home / "ready").touch()
    return python
