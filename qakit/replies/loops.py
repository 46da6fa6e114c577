"""Text that repeats itself. A few short probes are looked up in each text, so ordinary replies cost little."""

import re
import zlib

import polars as pl

from qakit.frames import once_each
from qakit.text import UNSPACED

_PROBE = 16  # characters
_FROM_THE_END = (16, 50, 110, 220, 400, 800, 1600)  # where probes start
_REPEATS = 4  # five copies, read from the middle of one, hold four whole ones
_LONGEST_PERIOD = 3000
_PERIODS_TRIED = 6  # a probe may recur within the repeated passage too
_WORDLESS_RUN = 300  # characters of digits or symbols that are no longer a row of a matrix
_COMPRESSIBLE = 1000  # characters below which zlib's own overhead hides repetition
_COMPRESSED_SHARE = 0.11
# Two words in a row, as in "so we" but not "\cdot \frac", or a few characters of a script without spaces.
_WORDS = re.compile(rf"(?<![\\\w]) [^\W\d_]+ [,.!?]?[ ] [^\W\d_]{{2}} | [{UNSPACED}]{{3}}", re.VERBOSE)
_TABLE_CELL = re.compile(r" \| | & |\t|</td>")


def looping(texts: pl.Series) -> pl.Series:
    """Mark the texts in which a passage comes again and again."""
    return once_each(texts.to_frame("text"), _loops_among).to_series()


def _loops_among(texts: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    rows = texts.with_row_index().filter(text.str.len_bytes() >= _PROBE * 3)
    probes = [text.str.slice(-back, _PROBE) for back in _FROM_THE_END if back < _COMPRESSIBLE]
    # Splitting at a probe counts it, and a probe from before the text's start is empty.
    recurs = [text.str.split(probe.replace("", "\0")).list.len() >= _REPEATS for probe in probes]
    rows = rows.filter(pl.any_horizontal(text.str.len_bytes() > _COMPRESSIBLE, *recurs))
    found = rows["index"].filter(pl.Series([loops(each) for each in rows["text"]], dtype=pl.Boolean))
    return pl.repeat(False, texts.height, eager=True).scatter(found, True).to_frame()


def loops(text: str) -> bool:
    """Return whether a passage comes again and again in one text."""
    size = len(text)
    starts = [size - back for back in _FROM_THE_END if back < size]
    if size > _COMPRESSIBLE:
        starts += range(size // 8, size - _PROBE, size // 8)
    often = 0
    for start in starts:
        count = text.count(text[start : start + _PROBE])
        if count >= _REPEATS - 1 and _repeats_at(text, start):
            return True
        often += count >= 2 * _REPEATS
    return often > 1 and _compresses(text)


def _repeats_at(text: str, start: int) -> bool:
    """Return whether the passage that ends here occurs several times in a row."""
    probe = text[start : start + _PROBE]
    earlier = start
    for _ in range(_PERIODS_TRIED):
        earlier = text.rfind(probe, max(start - _LONGEST_PERIOD, 0), earlier + len(probe) - 1)
        if earlier < 0:
            return False
        passage = text[earlier:start]
        reach = len(passage) * _REPEATS
        if passage * _REPEATS not in text[max(start - reach, 0) : start + reach]:
            continue
        if _WORDS.search(passage * 2) and not _TABLE_CELL.search(passage):
            return True
        # Tables, matrices and decimals repeat too, but they come to an end.
        ending = text[-max(_WORDLESS_RUN, len(passage) * _REPEATS) :]
        is_whole_row = ending.endswith("|") and "\n" in passage
        return len(text) >= _WORDLESS_RUN and not is_whole_row and ending in passage * (len(ending) // len(passage) + 2)
    return False


def _compresses(text: str) -> bool:
    """Find a loop whose rounds differ a little, as when it counts them."""
    if len(text) < _COMPRESSIBLE:
        return False
    data = text.encode()
    if len(zlib.compress(data)) > _COMPRESSED_SHARE * len(data):
        return False
    lines = text.splitlines()
    table_rows = sum(line.startswith("|") or line.count(" & ") > 1 for line in lines)
    return len(lines) < _REPEATS or table_rows < len(lines) / 2
