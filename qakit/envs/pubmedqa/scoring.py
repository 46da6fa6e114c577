"""Reading a PubMedQA reply, and the two published rubrics."""

import re

import polars as pl

from qakit.envs.definition import ACCURACY, Rubric
from qakit.replies import BOX, CLOSED, RESPONSE, TAIL, THINKING
from qakit.text import after_thinking, last_box

LABELS = ("yes", "no", "maybe")
_WRAPPERS = re.compile(r"\\(?:text|math)[a-z]*|\\(?:boxed|operatorname|mbox|emph|bf|rm|it|[ ,;!])|[{}$*_`\"'\s]")
# The label must end its clause: "the answer is no longer clear" and "Answer: yes or no" state nothing.
_STATEMENT = re.compile(
    r"\b(?:answer|decision)[*_ ]*(?:is[ *_]*:?|:)[\s*_`\"'$]*(yes|no|maybe)[*_`\"'$]*[ \t]*"
    r"(?:$|[.!;(—–]|[,-](?!\s*(?:yes|no|maybe|or)\b)\s)",
    re.I | re.M,
)


def as_label(text: str) -> str | None:
    bare = _WRAPPERS.sub("", text).lower().removesuffix(".")
    return bare if bare in LABELS else None


def read_answer(reply: str) -> str | None:
    """Read the last box; without one, an explicit statement or a last line that is just a label."""
    text = after_thinking(reply).strip()
    if (box := last_box(text)) is not None:
        return as_label(box)
    last_line = text.rpartition("\n")[2]
    if "\\boxed" not in last_line and (label := as_label(last_line)):
        return label
    stated = _STATEMENT.findall(text)
    return stated[-1].lower() if stated else None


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
    table = {
        count: max((s for least, s in scores.items() if count >= least), default=0.0)
        for count in range(max(scores) + 1)
    }
    return value.clip(0, max(scores)).replace_strict(table, return_dtype=pl.Float64)


def _of_text(value: pl.Expr) -> pl.Expr:
    return pl.when(RESPONSE.is_not_null()).then(value.cast(pl.Float64))


_READ = pl.col("answer").is_not_null()
_BOXED = _READ & TAIL.str.contains(BOX)
_FORMAT = pl.when(_BOXED).then(pl.when(CLOSED).then(1.0).otherwise(0.75)).when(CLOSED).then(0.5).otherwise(_READ * 0.25)
_PARTIAL = pl.when("correct").then(1.0).when(pl.col("answer").is_in(LABELS)).then(0.2).otherwise(0.0)
_LENGTH = _steps(THINKING.str.len_chars().fill_null(0), {1: 0.2, 50: 0.4, 100: 0.7, 200: 1.0})
# Lowering the text is quicker than a pattern that ignores case, which cannot skip ahead to its literals.
_FAMILIES = pl.sum_horizontal(RESPONSE.str.to_lowercase().str.contains(f"{_EDGE}(?:{cue})") for cue in _CUES)
_ONE_THINK_BLOCK = (
    RESPONSE.str.strip_chars_start().str.starts_with("<think>")
    & (RESPONSE.str.count_matches("<think>", literal=True) == 1)
    & (RESPONSE.str.count_matches("</think>", literal=True) == 1)
    & (TAIL != "")
)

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
