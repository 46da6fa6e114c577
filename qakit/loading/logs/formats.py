"""The formats that qakit reads, and reading a tool's log."""

from pathlib import Path

from polars.exceptions import PolarsError

from qakit.errors import QakitError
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


def read_log(path: Path, encoding: str | None = None) -> Log | None:
    """Read another tool's log; None for any other file."""
    reader = reader_for(path)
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


def reader_for(path: Path) -> Reader | None:
    return next((reader for reader in _LOG_READERS if reader.recognises(path)), None)
