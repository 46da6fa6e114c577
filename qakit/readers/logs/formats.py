"""The formats of log that qakit reads. Another tool joins with a file of its own and an entry in `READERS`."""

from pathlib import Path

from qakit.errors import QakitError
from qakit.readers.logs import inspect_ai, vf_eval
from qakit.readers.logs.log import Log, LogReader

READERS = [inspect_ai.LOGS, vf_eval.TRACES, vf_eval.RESULTS]  # the first that recognises a file reads it


def find_logs(folder: Path) -> list[Path]:
    """List the logs below a folder."""
    named = {path for reader in READERS for pattern in reader.patterns for path in folder.rglob(pattern)}
    return sorted(path for path in named if path.is_file() and _reader_for(path))


def read_log(path: Path, encoding: str | None = None) -> Log | None:
    """Read another tool's log; None for any other file."""
    reader = _reader_for(path)
    if reader is None:
        return None
    try:
        log = reader.read(path, encoding)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise QakitError(
            f"{path.name} looks like another tool's log, but not of a version that qakit knows ({error!r}). "
            "Save its questions, references and answers as a table."
        ) from None
    if not log.rollouts:
        raise QakitError(f"{path.name} holds no samples. Run the tool again and let it save them.")
    return log


def _reader_for(path: Path) -> LogReader | None:
    return next((reader for reader in READERS if reader.recognises(path)), None)
