"""The formats that qakit reads, and finding and reading a tool's logs."""

from pathlib import Path

from polars.exceptions import PolarsError

from qakit.errors import QakitError, warn
from qakit.loading.logs import helm, inspect_ai, lm_eval, openai_batch, prime_rl, promptfoo, trl, verl, vf_eval
from qakit.loading.logs.collect import collect, finish
from qakit.loading.logs.log import Log, Reader

# The first that recognises a file reads it.
READERS = [
    verl.STEPS,
    trl.STEPS,
    prime_rl.STEPS,
    prime_rl.STREAM,
    inspect_ai.LOGS,
    vf_eval.TRACES,
    vf_eval.RESULTS,
    lm_eval.SAMPLES,
    helm.STATES,
    promptfoo.RESULTS,
    openai_batch.OUTPUT,
]
_LOG_READERS = [reader for reader in READERS if not reader.locate]
# What a reader raises on a file that is not laid out as it expects.
UNKNOWN_LAYOUT = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError, PolarsError)


def read_folder(folder: Path, encoding: str | None = None) -> dict[Path, Log]:
    """Read the one log below a folder, or all those of a tool that writes a file for each task."""
    paths = _find_logs(folder)
    if len(paths) > 1 and not all(reader and reader.has_file_per_task for reader in map(_reader_for, paths)):
        raise QakitError(f"{folder} holds {len(paths)} runs. Pass one of them, such as {paths[-1]}.")
    logs: dict[Path, Log] = {}
    for path in paths:
        try:
            log = read_log(path, encoding)
        except lm_eval.NoAnswers:
            warn(f"{path.name} measures perplexity, so it holds no answers and is left out.")
            continue
        if log is None:
            continue
        if any((earlier.parent, each.task) == (path.parent, log.task) for earlier, each in logs.items()):
            raise QakitError(f"{path.parent} holds several runs of {log.task}. Pass one of them, such as {path}.")
        logs[path] = log
    if not logs:
        raise QakitError(f"{folder} holds no saved rows. Pass a folder given as out=, another tool's run, or a file.")
    if len(logs) > 1:  # each folder is a model's
        for path, log in logs.items():
            log.model = log.model or path.absolute().parent.name
    return logs


def _find_logs(folder: Path) -> list[Path]:
    """List the logs below a folder."""
    named = {path for reader in _LOG_READERS for pattern in reader.patterns for path in folder.rglob(pattern)}
    return sorted(path for path in named if path.is_file() and _reader_for(path))


def read_log(path: Path, encoding: str | None = None) -> Log | None:
    """Read another tool's log; None for any other file."""
    reader = _reader_for(path)
    if reader is None:
        return None
    log = Log(reader, path.name)
    try:
        rollouts = reader.read(path, encoding, log)
        if rollouts is None:
            return None
        batches = collect(rollouts, log)
    except UNKNOWN_LAYOUT as error:
        raise QakitError(
            f"{path.name} looks like another tool's log, but not of a version that qakit knows ({error!r}). "
            "Save its questions, references and answers as a table."
        ) from None
    if not batches:
        raise QakitError(f"{path.name} holds no samples. Run the tool again and let it save them.")
    finish(log, batches)
    return log


def _reader_for(path: Path) -> Reader | None:
    return next((reader for reader in _LOG_READERS if reader.recognises(path)), None)
