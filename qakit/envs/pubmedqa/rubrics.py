"""PubMedQA's two published rubrics."""

import polars as pl

from qakit.envs.arguments import Rubric
from qakit.envs.definition import ACCURACY
from qakit.envs.pubmedqa.labels import LABELS
from qakit.replies import THINK_CLOSE, THINK_OPEN, THINKING, last_box, read_each, with_think_tags

RESPONSE = pl.col("response")

# An ASCII word boundary keeps the regex engine on its fast path when a reply holds other characters.
_EDGE = r"(?-u:\b)"
_CUES = [
    r"(?:results?|findings?|data|evidence)\s+(?:show|indicat|suggest|demonstrat)",
    r"statistic|significant|p[- \u00a0\u2010\u2011]value|pvalue|confidence",
    r"(?:study|trial|experiment|research)\s+(?:found|showed|demonstrated)",
    r"however|although|despite|limitation",
    rf"(?:conclude|therefore|thus|hence){_EDGE}",
]


def _steps(value: pl.Expr, scores: dict[int, float]) -> pl.Expr:
    """Score a count by the highest threshold it reaches."""
    table = [0.0]
    for count in range(1, max(scores) + 1):
        table.append(scores.get(count, table[-1]))
    return pl.lit(pl.Series(table)).gather(value.clip(0, max(scores)))


def _of_text(value: pl.Expr) -> pl.Expr:
    return pl.when(RESPONSE.is_not_null()).then(value.cast(pl.Float64))


def _layout(reply: str) -> int:
    """Give a reply's place in the two tables of format scores."""
    _, closed, tail = with_think_tags(reply).rpartition(THINK_CLOSE)
    return 2 * bool(closed) + (last_box(tail) is not None)


def _has_one_think_block(reply: str) -> bool:
    """The reply opens with its thinking, has one pair of tags, and goes on after them."""
    reply = with_think_tags(reply)
    one_pair = reply.count(THINK_OPEN) == 1 and reply.count(THINK_CLOSE) == 1
    return one_pair and reply.lstrip().startswith(THINK_OPEN) and not reply.endswith(THINK_CLOSE)


# For a reply with neither thinking nor a box, with a box, with thinking, and with both.
_FORMAT_IF_UNREAD = [0.0, 0.0, 0.5, 0.5]
_FORMAT_IF_READ = [0.25, 0.75, 0.5, 1.0]
_TABLE_START = pl.col("answer").is_not_null().cast(pl.Int64) * len(_FORMAT_IF_UNREAD)
_FORMAT = pl.lit(pl.Series(_FORMAT_IF_UNREAD + _FORMAT_IF_READ)).gather(
    _TABLE_START + read_each("response", _layout, pl.Int64()).fill_null(0)
)
_PARTIAL = pl.when("correct").then(1.0).when(pl.col("answer").is_in(LABELS)).then(0.2).otherwise(0.0)
_LENGTH = _steps(THINKING.str.len_chars().fill_null(0), {1: 0.2, 50: 0.4, 100: 0.7, 200: 1.0})
# Lowering the text is quicker than a pattern that ignores case, which cannot skip ahead to its literals.
_FAMILIES = pl.sum_horizontal(RESPONSE.str.to_lowercase().str.contains(f"{_EDGE}(?:{cue})") for cue in _CUES)
_ONE_THINK_BLOCK = read_each("response", _has_one_think_block, pl.Boolean())

RUBRICS: dict[str, Rubric] = {
    "shaped": {
        "accuracy": (0.50, ACCURACY),
        "partial_match": (0.10, _PARTIAL),
        "format": (0.15, _of_text(_FORMAT)),
        "thinking": (0.15, _of_text(_LENGTH)),
        "evidence": (0.10, _of_text(_steps(_FAMILIES, {1: 0.4, 2: 0.7, 3: 1.0}))),
    },
    "accuracy": {"accuracy": (1.0, ACCURACY), "format": (0.0, _of_text(_ONE_THINK_BLOCK))},
}
