"""Which options a file's references name: by letter, by text or by index. The whole file decides."""

import functools
import re
from collections.abc import Callable, Sequence

from qakit.errors import QakitError, warn
from qakit.loading.task_files.option_layouts import Layout, RowOptions
from qakit.options import LETTERS, split_answer_key
from qakit.tables.table import Table
from qakit.text import fold

Picks = list[int] | None  # positions among a task's options; None where a reference names none
Finder = Callable[[str, RowOptions], int | None]

_INDEX = re.compile(r"(?:(?:option|choice)[ _]?)?(?P<index>\d{1,4})(?:\.0)?", re.I)  # "2", "2.0", "option 2"
_BETWEEN = re.compile(r"\s*(?:[,;|/&、，]\s*(?:and\s)?|\sand\s)\s*")  # "A, B and C"
_WITHHELD = ["-1"]  # the index in a test split whose answers are kept secret


def _by_letter(reference: str, options: RowOptions) -> int | None:
    folded = fold(reference)
    keys = [key.casefold() for key in options.keys]
    if folded in keys:
        return keys.index(folded)
    labelled = [f"{key}: {fold(text or '')}" for key, text in zip(keys, options.texts, strict=False)]
    if folded in labelled:  # "option 2: paris"
        return labelled.index(folded)
    if not (found := split_answer_key(reference)):
        return None
    letter, text = found
    at = keys.index(letter) if letter in keys else LETTERS.index(letter.upper())
    if text and (at >= len(options.texts) or fold(options.texts[at] or "") != text):
        return None
    return at


def _by_text(reference: str, options: RowOptions) -> int | None:
    if reference in options.texts:
        return options.texts.index(reference)
    if len(reference) == 1:  # the letter B is not the variable b
        return None
    loose = [fold(text or "").rstrip(".") for text in options.texts]
    wanted = fold(reference).rstrip(".")
    return loose.index(wanted) if loose.count(wanted) == 1 else None


def _by_index(reference: str, options: RowOptions, base: int) -> int | None:
    found = _INDEX.fullmatch(reference)
    return int(found["index"]) - base if found else None


FINDERS: dict[str, Finder] = {
    "letter": _by_letter,
    "text": _by_text,
    "index_from_0": functools.partial(_by_index, base=0),
    "index_from_1": functools.partial(_by_index, base=1),
}


def _picks(kind: str, references: Sequence[str], options: RowOptions) -> Picks:
    """Read a row's references, each of which may name several options, as "A, C" and "AC" do."""
    picks: list[int] = []
    for reference in references:
        found = _positions(kind, [reference], options)
        if not found and len(reference) > 1:
            found = _several(kind, reference, options)
        if not found and (kind != "text" or not picks):  # further texts may be aliases of the first
            return None
        picks += found or []
    return sorted(set(picks)) or None


def _several(kind: str, reference: str, options: RowOptions) -> Picks:
    splits = [_BETWEEN.split(reference)]
    if kind != "text":
        splits.append(reference.split())
    if kind == "letter" and reference.isupper() and len(set(reference)) == len(reference):
        splits.append(list(reference))
    return next(filter(None, (_positions(kind, parts, options) for parts in splits if len(parts) > 1)), None)


def _positions(kind: str, parts: Sequence[str], options: RowOptions) -> Picks:
    positions = []
    for part in parts:
        at = FINDERS[kind](part, options)
        if at is None or not 0 <= at < len(options.texts) or not options.texts[at]:
            return None
        positions.append(at)
    return positions


def is_withheld(references: Sequence[str], options: RowOptions) -> bool:
    return references == _WITHHELD and _WITHHELD[0] not in options.texts


def read_keys(
    table: Table, layout: Layout, references: Sequence[Sequence[str]], kind: str | None
) -> tuple[str, list[Picks]]:
    """Return how the references name their options, unless `kind` says so, and the options that each names."""
    rows = list(zip(references, layout.rows, strict=True))
    answerable = sum(1 for texts, options in rows if texts and options.texts and not is_withheld(texts, options))
    readings = {each: [_picks(each, *row) for row in rows] for each in ([kind] if kind else FINDERS)}
    kind = kind or _likeliest(table, layout, readings, answerable)
    picks = readings[kind]
    for at, row in enumerate(rows):
        if picks[at] is None:  # a file that was typed by hand may mix them
            picks[at] = _picks("letter", *row) or _picks("text", *row)
    return kind, picks


def _likeliest(table: Table, layout: Layout, readings: dict[str, list[Picks]], answerable: int) -> str:
    fits = {kind: len(picks) - picks.count(None) for kind, picks in readings.items()}
    most = max(fits.values())
    best = [kind for kind in readings if fits[kind] == most]
    if best[0] == "letter" and any(options.keys for options in layout.rows):
        return "letter"  # the file's own labels, which in ARC may be 1 to 4
    is_index = best[0].startswith("index")
    if not is_index and not _disputed_rows([readings[kind] for kind in best]):
        return best[0]
    # One row can only count from 0, and another only from 1.
    pairs = list(zip(readings["index_from_0"], readings["index_from_1"], strict=True))
    bases_conflict = any(zero and not one for zero, one in pairs) and any(one and not zero for zero, one in pairs)
    if 2 * most < answerable and is_index and not bases_conflict:
        return "text"  # a few small numbers among free answers
    if is_index and bases_conflict:
        best = ["index_from_0", "index_from_1"]
    elif best == ["index_from_0", "index_from_1"] and table.is_flat and layout.columns[0].upper() == "A":
        # People count a sheet's columns from 1. Records are written by programs, which count either way.
        warn(f'{table.name} numbers its options, and 1 was read as A. If 0 is A, pass reference_is="index_from_0".')
        return "index_from_1"
    if len(best) > 1:
        raise _ambiguous(table, layout, {kind: readings[kind] for kind in best})
    return best[0]


def _disputed_rows(readings: list[list[Picks]]) -> list[int]:
    """List the rows in which two readings name different options."""
    by_row = enumerate(zip(*readings, strict=True))
    return [row for row, picks in by_row if len({tuple(each) for each in picks if each}) > 1]


def _ambiguous(table: Table, layout: Layout, readings: dict[str, list[Picks]]) -> QakitError:
    row = next(iter(_disputed_rows(list(readings.values()))), 0)
    choices = []
    for kind, picks in readings.items():
        meant = [layout.rows[row].texts[at] for at in picks[row] or ()]
        choices.append(f'reference_is="{kind}" (here {" and ".join(map(repr, meant)) or "no option"})')
    return QakitError(
        f"{table.where(row)}: the file does not show which option its references mean. Pass {' or '.join(choices)}."
    )
