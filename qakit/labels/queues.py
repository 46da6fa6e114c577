"""The order in which to label rows. No label is read here."""

import hashlib
import re
from typing import Any

import polars as pl

from qakit.errors import QakitError
from qakit.migrations.variants import queue_ids
from qakit.replies.declining import declining
from qakit.schema import FAILED_STOPS, FAILURE_MODES, TYPES
from qakit.text import shorten

RANDOM, INFORMATIVE = "random", "informative"
QUEUES = (RANDOM, INFORMATIVE)
OTHER_RUN = "other_run"  # in `label_queue`: the row has a label only because another run gave the same answer
NOT_RANDOM = (INFORMATIVE, OTHER_RUN)

# Columns that hold people's verdicts, by their names: label, source_label, human_ok, rater2
_NAMES_A_LABEL = re.compile("label|human|rater|annotat|gold|truth|acceptable", re.I)
# A column of true and false that follows the verdict less closely than this is about something else.
_LEAST_CORRELATION = 0.2
# A judge's tally, as in "Votes: 2 correct, 1 incorrect. The answer..."
_TALLY = r"^Votes: (\d+ \w+(?:, \d+ \w+)*)\."
# The keyless graders read row by row, so in a larger frame they read only this many answers.
_MOST_READ = 5_000
_NEAR_MISS = 0.25  # beside 1 for a verdict that every other grader contradicts
_READ = ("question", "options", "reference", "aliases", "answer")


def check_queue(queue: object, seed: object) -> None:
    if queue is not None and (not isinstance(queue, str) or queue not in QUEUES):
        raise QakitError(f'queue must be "random", "informative" or None, not {shorten(repr(queue), 80)}.')
    if isinstance(seed, bool) or not hasattr(seed, "__index__"):
        raise QakitError(f"seed must be a whole number, not {shorten(repr(seed), 80)}.")


def queue_places(frame: pl.DataFrame, queue: str, seed: int = 0) -> pl.Series:
    """Return each row's place in a queue, whatever the order of the frame. Rows with one task and answer share a place.

    A label covers every row with its answer, so answers are drawn and not rows: each row is then as likely as any
    other to get a label.
    """
    check_queue(queue, seed)
    answers = frame.select(pl.col("^(task_id|answer)$").cast(pl.String).fill_null(""))
    if "task_id" in answers.columns:
        answers = answers.with_columns(queue_ids(answers["task_id"]))
    texts = answers.select(pl.concat_str(pl.lit(f"{seed:d}"), pl.all(), separator="\n")).to_series()
    # polars' own hash may change with its version, and a half-labelled draw must go on where it stopped.
    hashes = pl.Series("hash", [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts], pl.String)
    if queue == RANDOM or "answer" not in frame.columns:
        return hashes.rank("dense")
    rows = pl.DataFrame({"doubt": _doubt(frame, hashes), "hash": hashes})
    return rows.select(pl.struct(-pl.col("doubt").max().over("hash"), "hash").rank("dense")).to_series()


def in_queue_order(rows: pl.Series, places: pl.Series) -> pl.Series:
    """Sort row numbers by their places. Repeats of an answer go last, since its first row's label covers them."""
    queued = pl.DataFrame({"row": rows, "place": places.gather(rows)})
    return queued.sort(~pl.col("place").is_first_distinct(), "place", "row")["row"]


def _doubt(frame: pl.DataFrame, hashes: pl.Series) -> pl.Series:
    """Score how likely each verdict is to be wrong: the dissent of other graders, plus the grader's own doubts."""
    graded = frame.schema.get("correct") == pl.Boolean
    verdicts = frame["correct"] if graded else pl.Series([None] * frame.height, dtype=pl.Boolean)
    rows = pl.DataFrame({"verdict": verdicts, "hash": hashes, "answered": _answered(frame), "own": _own_doubt(frame)})
    # The same answer may have been graded more than once, in other runs or by other judges.
    accepted = pl.col("verdict").mean().over("hash")
    rows = rows.with_columns(pl.col("own") + 2 * pl.min_horizontal(accepted, 1 - accepted).fill_null(0))

    others = _other_verdicts(frame, verdicts)
    rows = rows.with_columns(so_far=pl.col("own") + _dissent(verdicts, others))
    unread = rows.with_row_index().filter("answered").sort("so_far", "hash", descending=[True, False])
    unread = unread.unique("hash", keep="first", maintain_order=True).head(_MOST_READ)
    readings = _keyless_readings(frame, unread["index"]).with_columns(unread["hash"])
    rows = rows.join(readings, on="hash", how="left", maintain_order="left")
    if not verdicts.count():
        others = _other_verdicts(frame, rows["keyless"])

    dissent = _dissent(verdicts, [*others, rows["keyless"]])
    doubt = pl.col("own") + dissent + _NEAR_MISS * pl.col("near").fill_null(False)
    return rows.select(pl.when("answered").then(doubt).otherwise(-1.0)).to_series()


def _answered(frame: pl.DataFrame) -> pl.Series:
    answered = pl.col("answer").cast(pl.String).str.contains(r"\S")
    if frame.schema.get("stop") == pl.String:
        answered &= ~pl.col("stop").is_in(FAILED_STOPS).fill_null(False)
    return frame.select(answered.fill_null(False)).to_series()


def _own_doubt(frame: pl.DataFrame) -> pl.Series:
    """Return 1 for `unsure` on an answer that does not decline, and for split votes twice the share that lost."""
    doubts = [pl.repeat(0.0, pl.len())]
    if frame.schema.get("verdict") == pl.String:
        is_unsure = pl.col("verdict") == "unsure"
        doubts.append((is_unsure & ~declining(pl.when(is_unsure).then("answer"))).cast(pl.Float64))
    if frame.schema.get("rationale") == pl.String:
        votes = pl.col("rationale").str.extract(_TALLY).str.extract_all(r"\d+").cast(pl.List(pl.Float64), strict=False)
        doubts.append((2 * (1 - votes.list.max() / votes.list.sum())).fill_nan(0))
    return frame.select(pl.max_horizontal(doubts)).to_series()


def _other_verdicts(frame: pl.DataFrame, verdicts: pl.Series) -> list[pl.Series]:
    """Find the columns of true and false that mostly follow these verdicts, without being a copy of them."""
    found = []
    for name, dtype in frame.schema.items():
        if dtype != pl.Boolean or name in TYPES or name in FAILURE_MODES.columns or _NAMES_A_LABEL.search(name):
            continue
        both = pl.DataFrame({"a": verdicts, "b": frame[name]}).drop_nulls().cast(pl.Float64)
        correlation = both.select(pl.corr("a", "b").fill_nan(0)).item() or 0
        if correlation >= _LEAST_CORRELATION and (both["a"] != both["b"]).any():
            found.append(frame[name])
    return found


def _dissent(verdicts: pl.Series, others: list[pl.Series]) -> pl.Series:
    """Return the share of other graders that contradict the verdict. Without one, the share of the minority."""
    if not others:
        return pl.zeros(len(verdicts), eager=True)
    opinions = pl.DataFrame({str(number): other for number, other in enumerate(others)})
    rows = pl.DataFrame({"verdict": verdicts.cast(pl.Float64), "accepted": opinions.mean_horizontal()})
    accepted = pl.col("accepted")
    against = (pl.col("verdict") - accepted).abs()
    return rows.select(pl.coalesce(against, pl.min_horizontal(accepted, 1 - accepted), 0.0)).to_series()


def _keyless_readings(frame: pl.DataFrame, where: pl.Series) -> pl.DataFrame:
    """Return `Overlap`'s verdict on these rows (`keyless`), and whether each is a near miss (`near`)."""
    types = {**TYPES, "options": pl.List(pl.String)}
    rows = frame.select(name for name in _READ if frame.schema.get(name) == types[name])
    readings = [_read(row) for row in rows[where].iter_rows(named=True)] if rows.width else [(None, None)] * len(where)
    return pl.DataFrame(readings, schema={"keyless": pl.Boolean, "near": pl.Boolean}, orient="row")


def _read(row: dict[str, Any]) -> tuple[bool | None, bool | None]:
    # Imported here, since their patterns take a while to compile.
    from qakit.graders import overlap, rules

    if not row.get("reference") or not row.get("answer"):
        return None, None
    if certain := rules.decide(row):
        return certain.verdict == "correct", False
    likely = overlap.decide(row)
    return (likely.verdict == "correct" if likely else None), _is_near_miss(row)


def _is_near_miss(row: dict[str, Any]) -> bool:
    """Return whether an answer is a number close to a reference, or has some of its words but not all."""
    from qakit.graders.conclusions import final_text
    from qakit.graders.decision import references
    from qakit.graders.quantities import Match, read_quantity
    from qakit.graders.rules import TOLERANCE
    from qakit.graders.units import compare_quantities
    from qakit.graders.wording import bare
    from qakit.graders.words import content

    answer = bare(final_text(row["answer"]))
    given, said = read_quantity(answer), set(content(answer))
    is_near = False
    for reference in map(bare, references(row)):
        if given and (wanted := read_quantity(reference)):
            is_near |= compare_quantities(wanted, given, TOLERANCE) in (Match.LIKELY, Match.UNLIKELY)
            continue
        words = set(content(reference))
        if words and words <= said:
            return False
        is_near |= bool(words & said)
    return is_near
