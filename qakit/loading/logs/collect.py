"""A reader's rollouts as the rows of a frame, a batch at a time, so that few are Python objects at once."""

from collections.abc import Iterable
from itertools import islice

import polars as pl

from qakit.frames import nested
from qakit.loading.logs.log import Log, Rollout
from qakit.messages import Json
from qakit.schema import RUN

QUESTION = "_question"  # the row's number in `Log.questions`
TRANSCRIPT = "_transcript"  # the messages after the prompt; null where `response` is all there is
IS_EVALUATION = "_is_evaluation"
EXTRA = "_extra_"  # the prefix of each of `Rollout.extras`, as `r_` is of each score

_FIELDS = {
    **{name: RUN[name] for name in ("run", "model", "config", "answer", "stop", "error")},
    **{name: RUN[name] for name in ("input_tokens", "output_tokens", "cost_usd", "seconds")},
    "reward": pl.Float64(),
    "correct": pl.Boolean(),
}
_BATCH_SIZE = 2_000


def collect(rollouts: Iterable[Rollout], log: Log) -> pl.DataFrame:
    """Return a row for each rollout, and note their questions, score names and weights in the log."""
    stream = iter(rollouts)
    frames = []
    while batch := list(islice(stream, _BATCH_SIZE)):
        for rollout in batch:
            _note(rollout, log)
        frames.append(_frame(batch, log))
    return pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame()


def extras_of(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `Rollout.extras` under their own names."""
    return pl.DataFrame([rows[name].alias(name.removeprefix(EXTRA)) for name in rows.columns if name.startswith(EXTRA)])


def _note(rollout: Rollout, log: Log) -> None:
    environment = rollout.question.environment
    log.questions.setdefault(rollout.question, len(log.questions))
    log.score_names.setdefault(environment, {}).update(dict.fromkeys(rollout.scores))
    if rollout.weights is not None:
        log.weights.setdefault(environment, {}).update(rollout.weights)


def _frame(batch: list[Rollout], log: Log) -> pl.DataFrame:
    texts = [_plain_text(each.replies) for each in batch]
    transcripts = (each.replies if text is None else None for each, text in zip(batch, texts, strict=True))
    scores = dict.fromkeys(name for each in batch for name in each.scores)
    extras = dict.fromkeys(name for each in batch for name in each.extras)
    return pl.DataFrame(
        [
            pl.Series(QUESTION, [log.questions[each.question] for each in batch], pl.UInt32),
            pl.Series("response", texts, pl.String),
            nested(TRANSCRIPT, transcripts, RUN["messages"]),
            *(pl.Series(name, [getattr(each, name) for each in batch], kind) for name, kind in _FIELDS.items()),
            *(pl.Series(f"r_{name}", [each.scores.get(name) for each in batch], pl.Float64) for name in scores),
            *(pl.Series(EXTRA + name, [each.extras.get(name) for each in batch]) for name in extras),
        ]
    )


def _plain_text(replies: str | list[Json]) -> str | None:
    """Return the text of a rollout that is one reply with no tool call, as most are."""
    if isinstance(replies, str):
        return replies
    is_plain = len(replies) == 1 and replies[0]["role"] == "assistant" and not replies[0]["tool_calls"]
    return replies[0]["content"] if is_plain else None
