"""PubMedQA's two published rubrics."""

from collections.abc import Sequence

import polars as pl

from qakit.envs.arguments import Rubric
from qakit.envs.definition import ACCURACY
from qakit.envs.pubmedqa.labels import LABELS
from qakit.replies import THINK_CLOSE, THINK_OPEN, last_box, read_each, thinking_of, with_think_tags

# An ASCII word boundary keeps the regex engine on its fast path when a reply holds other characters.
_EDGE = r"(?-u:\b)"
_CUES = [
    r"(?:results?|findings?|data|evidence)\s+(?:show|indicat|suggest|demonstrat)",
    r"statistic|significant|p[- \u00a0\u2010\u2011]value|pvalue|confidence",
    r"(?:study|trial|experiment|research)\s+(?:found|showed|demonstrated)",
    r"however|although|despite|limitation",
    rf"(?:conclude|therefore|thus|hence){_EDGE}",
]
# The scores of a reply with neither thinking nor a box, with a box, with thinking, and with both.
_FORMAT_IF_UNREAD = [0.0, 0.0, 0.5, 0.5]
_FORMAT_IF_READ = [0.25, 0.75, 0.5, 1.0]
_THINKING_BY_LENGTH = {200: 1.0, 100: 0.7, 50: 0.4, 1: 0.2}  # from this many characters on
_EVIDENCE_BY_CUES = pl.Series([0.0, 0.4, 0.7, 1.0, 1.0, 1.0])


def _layout(reply: str) -> int:
    """Return a reply's place in the two tables of format scores."""
    _, closed, tail = with_think_tags(reply).rpartition(THINK_CLOSE)
    return 2 * bool(closed) + (last_box(tail) is not None)


def _format_scores(columns: Sequence[pl.Series]) -> pl.Series:
    scores = []
    for reply, answer in zip(*columns, strict=True):
        table = _FORMAT_IF_UNREAD if answer is None else _FORMAT_IF_READ
        scores.append(None if reply is None else table[_layout(str(reply))])
    return pl.Series(scores, dtype=pl.Float64)


def _thinking_score(reply: str) -> float:
    length = len(thinking_of(reply) or "")
    return next((score for least, score in _THINKING_BY_LENGTH.items() if length >= least), 0.0)


def _one_think_block_score(reply: str) -> float:
    """Return 1 if the reply opens with its thinking, has one pair of tags, and goes on after them."""
    reply = with_think_tags(reply)
    one_pair = reply.count(THINK_OPEN) == 1 and reply.count(THINK_CLOSE) == 1
    return float(one_pair and reply.lstrip().startswith(THINK_OPEN) and not reply.endswith(THINK_CLOSE))


_PARTIAL = pl.when("correct").then(1.0).when(pl.col("answer").is_in(LABELS)).then(0.2).otherwise(0.0)
# Lowering the text is quicker than a pattern that ignores case, which cannot skip ahead to its literals.
_HAS_CUE = [pl.col("response").str.to_lowercase().str.contains(f"{_EDGE}(?:{cue})") for cue in _CUES]

RUBRICS: dict[str, Rubric] = {
    "shaped": {
        "accuracy": (0.50, ACCURACY),
        "partial_match": (0.10, _PARTIAL),
        "format": (0.15, pl.map_batches(["response", "answer"], _format_scores, pl.Float64, is_elementwise=True)),
        "thinking": (0.15, read_each("response", _thinking_score, pl.Float64())),
        "evidence": (0.10, pl.lit(_EVIDENCE_BY_CUES).gather(pl.sum_horizontal(_HAS_CUE, ignore_nulls=False))),
    },
    "accuracy": {
        "accuracy": (1.0, ACCURACY),
        "format": (0.0, read_each("response", _one_think_block_score, pl.Float64())),
    },
}
