"""A reader's rollouts as the rows of a frame, a batch at a time, so that few are Python objects at once."""

from collections.abc import Iterable
from itertools import islice
from operator import attrgetter

import polars as pl

from qakit.frames import nested
from qakit.loading.logs.log import Log, Rollout
from qakit.messages import Json
from qakit.schema import RUN

QUESTION = "_question"  # the row's number in `Log.questions`
TRANSCRIPT = "_transcript"  # the messages after the prompt; null where `response` is all there is
IS_EVALUATION = "is_evaluation"
EXTRA = "_extra_"  # the prefix of each of `Rollout.extras`, as `r_` is of each score

_FIELDS = {
    **{name: RUN[name] for name in ("run", "model", "config", "answer", "stop", "error")},
    **{name: RUN[name] for name in ("input_tokens", "output_tokens", "cost_usd", "seconds")},
    "reward": pl.Float64(),
    "correct": pl.Boolean(),
    "step": pl.Int64(),
    IS_EVALUATION: pl.Boolean(),
}
_BATCH_SIZE = 2_000


def collect(rollouts: Iterable[Rollout], log: Log) -> list[pl.DataFrame]:
    """Return the rollouts as batches of rows, and note their questions, score names and weights in the log."""
    stream = iter(rollouts)
    frames = []
    while batch := list(islice(stream, _BATCH_SIZE)):
        frames.append(_frame(batch, log))
    return frames


def extras_of(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `Rollout.extras` under their own names."""
    return pl.DataFrame([rows[name].alias(name.removeprefix(EXTRA)) for name in rows.columns if name.startswith(EXTRA)])


def finish(log: Log, batches: list[pl.DataFrame]) -> None:
    """Join the batches as the log's rows, with the columns that they all left out for being null."""
    rows = pl.concat(batches, how="diagonal_relaxed", rechunk=True)
    columns = {**_FIELDS, TRANSCRIPT: RUN["messages"]}
    log.rows = rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in columns.items() if name not in rows)
    if log.reader.finish:
        log.reader.finish(log)


def _frame(batch: list[Rollout], log: Log) -> pl.DataFrame:
    numbers = [log.questions.setdefault(each.question, len(log.questions)) for each in batch]
    texts = [_plain_text(each.replies) for each in batch]
    columns = [pl.Series(QUESTION, numbers, pl.UInt32), pl.Series("response", texts, pl.String)]
    if None in texts:
        transcripts = (each.replies if text is None else None for each, text in zip(batch, texts, strict=True))
        columns.append(nested(TRANSCRIPT, transcripts, RUN["messages"]))
    for name, kind in _FIELDS.items():
        values = list(map(attrgetter(name), batch))
        if values.count(None) < len(values):
            columns.append(pl.Series(name, values, kind))
    for name in _note_scores(batch, log):
        columns.append(pl.Series(f"r_{name}", [each.scores.get(name) for each in batch], pl.Float64))
    for name in dict.fromkeys(name for each in batch for name in each.extras):
        columns.append(pl.Series(EXTRA + name, [each.extras.get(name) for each in batch]))
    return pl.DataFrame(columns)


def _note_scores(batch: list[Rollout], log: Log) -> list[str]:
    """Add the batch's score names and weights to those of its environments, and return the names."""
    layouts = dict.fromkeys((each.question.environment, tuple(each.scores)) for each in batch)
    for environment, names in layouts:
        log.score_names.setdefault(environment, {}).update(dict.fromkeys(names))
    for each in batch:
        if each.weights is not None:
            log.weights.setdefault(each.question.environment, {}).update(each.weights)
    return list(dict.fromkeys(name for _, names in layouts for name in names))


def _plain_text(replies: str | list[Json]) -> str | None:
    """Return the text of a rollout that is one reply with no tool call, as most are."""
    if isinstance(replies, str):
        return replies
    is_plain = len(replies) == 1 and replies[0]["role"] == "assistant" and not replies[0]["tool_calls"]
    return replies[0]["content"] if is_plain else None
