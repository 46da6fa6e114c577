"""An agent's tool calls as a table, and which of their results held the reference."""

import polars as pl

from qakit.agent.steps import IS_WORK, paired_calls
from qakit.conversations import EARLIER
from qakit.errors import QakitError
from qakit.frames import once_each
from qakit.messages import ROW, flat_messages
from qakit.references import parts_of
from qakit.schema import ROW_KEY, TYPES, require, step_key

# These occur in any text by chance.
COMMON_ANSWER = r"^(?:\(?[a-z]\)?|yes|no|maybe|true|false)?$"
SHORT_ANSWER, _SHORT_RESULT = 2, 100  # a number of two digits counts only in a result as short as a calculator's
_COLUMNS = ("turn", "tool", "arguments", "result", "failed", "repeated", "holds_reference")
_PARTS = pl.Schema({"text": pl.String, "part": pl.Int64, "wanted": pl.String})
_RESULT, _WANTED = pl.col("result"), pl.col("wanted")
_ODD_SPACE = r"\s{2,}|[^\S ]"
_ROWS_AT_ONCE = 5000  # results are copied in lower case, so this bounds the memory


def tool_steps(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each tool call, in the order in which the calls were made.

    Reads `messages`, and `reference` and `aliases` if there are any. Returns `run`, `task_id`, `sample`, a training
    run's `step`, and `turn` (from 1), `tool`, `arguments` (JSON text), `result`, `failed`, `repeated` and
    `holds_reference`. `failed` is null for a call without a result, and `holds_reference` where the reference is
    missing or could stand there by chance, as "yes" could.

    >>> qa.tool_steps(runs).group_by("tool").agg(pl.len(), pl.mean("failed"))
    """
    require(frame, ["task_id", "messages"], "tool_steps")
    for name in ("messages", "reference", "aliases"):
        found = frame.schema.get(name, pl.Null())
        if found not in (TYPES[name], pl.Null) and (found.is_nested() or TYPES[name].is_nested()):
            raise QakitError(f"tool_steps needs `{name}` as qakit writes it. Pass the frame through load_runs first.")
    keys = frame.select(*(name for name in ROW_KEY if name in frame.columns), *step_key(frame))
    steps = read_steps(frame)
    return keys[steps[ROW]].hstack(steps.select(_COLUMNS))


def read_steps(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `paired_calls` with `holds_reference`."""
    absent = {name: pl.lit(None) for name in ("reference", "aliases", EARLIER) if name not in frame.columns}
    rows = frame.with_columns(**absent).select(
        EARLIER, *(pl.col(name).cast(TYPES[name]) for name in ("messages", "reference", "aliases"))
    )
    uses_tool = (pl.col("role") == "tool") | (pl.col("tool_calls").list.len() > 0)
    if not flat_messages(rows["messages"]).select(uses_tool.any()).item():
        rows = rows.clear()  # each batch takes time, even if it has no call
    parts = []
    for start in range(0, max(rows.height, 1), _ROWS_AT_ONCE):
        some = rows.slice(start, _ROWS_AT_ONCE)
        steps = paired_calls(some)
        parts.append(steps.with_columns(pl.col(ROW) + start, holds_reference=_holds_reference(some, steps)))
    return pl.concat(parts)


def lower_case(results: pl.DataFrame) -> pl.DataFrame:
    """Lower each distinct `result` once, since samples see the same pages."""
    return results.with_columns(once_each(results.select("result"), lambda new: new.select(_RESULT.str.to_lowercase())))


def part_names(reference: str) -> list[tuple[int, str]]:
    """List the names of a reference's parts, each with its part's number. A plain reference is its only part."""
    parts = parts_of(reference)
    return [(part, name) for part, names in enumerate(parts.names if parts else [[reference]]) for name in names]


def _holds_reference(rows: pl.DataFrame, steps: pl.DataFrame) -> pl.Series:
    """Flag the results that hold the reference or an alias. Of several parts, the others may have come earlier."""
    steps = steps.with_row_index("step")
    wanted = _wanted(rows.with_row_index(ROW).join(steps, on=ROW, how="semi"))
    pages = lower_case(steps.filter(IS_WORK, ~pl.col("failed")).select(ROW, "step", "result"))
    hits = _whole_words(pages.join(wanted, on=ROW))
    is_telling = (_WANTED.str.len_bytes() > SHORT_ANSWER) | (_RESULT.str.len_bytes() <= _SHORT_RESULT)
    parts_so_far = pl.col("part").is_first_distinct().cum_sum().over(ROW, "text")

    def completes(found: pl.DataFrame) -> pl.Expr:
        return pl.col("step").is_in(found.sort("step").filter(parts_so_far == pl.col("needed"))["step"].implode())

    is_absent = pl.col(ROW).is_in(wanted[ROW].implode()) & ~completes(hits)
    return steps.select(pl.when(completes(hits.filter(is_telling))).then(True).when(is_absent).then(False)).to_series()


def _wanted(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a ROW's accepted `text`s, the name `wanted` for each `part` of one, and how many are `needed`."""
    accepted = pl.concat_list("reference", pl.col("aliases").fill_null([]))
    texts = rows.select(ROW, text=accepted).explode("text").drop_nulls()
    parts = [(text, part, name) for text in texts["text"].unique() for part, name in part_names(text)]
    names = pl.DataFrame(parts, _PARTS, orient="row").with_columns(
        _WANTED.str.to_lowercase().str.replace_all(_ODD_SPACE, " ").str.strip_chars(" ."),
        needed=pl.n_unique("part").over("text"),
    )
    names = names.filter(~_WANTED.str.contains(COMMON_ANSWER))
    return texts.join(names.filter(pl.n_unique("part").over("text") == pl.col("needed")), on="text")


def _whole_words(pairs: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows whose `result` holds `wanted` as whole words: 12 is not in "120" or "3.12"."""
    hits = pairs.filter(_RESULT.str.contains(_WANTED.str.extract(r"^(\S+)"), literal=True)).with_row_index("hit")
    # Each occurrence lies between two neighbouring pieces.
    pieces = hits.select("hit", piece=_RESULT.str.replace_all(_ODD_SPACE, " ").str.split(_WANTED)).explode("piece")
    before, after = pl.col("piece").str.tail(2), pl.col("piece").str.head(2).shift(-1)
    inside_word = before.str.contains(r"(?:[\p{Latin}\d]|\d\.)$") | after.str.contains(r"^(?:[\p{Latin}\d]|\.[1-9])")
    return hits.join(pieces.filter(pl.col("hit") == pl.col("hit").shift(-1), ~inside_word), on="hit", how="semi")
