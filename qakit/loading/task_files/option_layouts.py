"""Finding a table's options: in one column, in a column each, or as distractors beside the right answer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from qakit.errors import QakitError
from qakit.loading.task_files.cells import field
from qakit.options import LETTERS
from qakit.tables.headers import name_key
from qakit.tables.literals import unpacked
from qakit.tables.table import Table
from qakit.tables.typed_values import as_text

OPTION_NAMES = ("options", "choices", "answer_choices", "answer_options", "endings", "multiple_choice_targets")
MARKED_NAMES = ("mc1_targets", "target_scores")  # options that say themselves which of them are right
_DISTRACTOR_NAMES = ("distractors", "incorrect_answers", "wrong_answers")
# Matched against `name_key`: A, option_1, Choice B, opa, ending0, sol1, answerA, mc_answer1.
_OPTION_COLUMN = re.compile(
    r"(?P<stem>|option|opt|op|choice|ending|sol|answer|ans|mcanswer|alternative)(?P<mark>[a-z]|\d\d?)"
)
_DISTRACTOR_COLUMN = re.compile(r"(distractor|(incorrect|wrong)(answer|option|choice)?)(\d\d?|[a-j])|distractor")
_LEADING_LETTER = re.compile(
    r"\(?(?P<letter>[A-Za-z]) ?(?:\)[.:]?|[:、]|\.(?=\s|\d|[^\x00-\x7f]))\s*"
)  # "A)21", "(b) x"
_LETTER_IN_TEXT = re.compile(r"(?:^|[\s,;|])\(?(?P<letter>[A-Za-z]) ?(?:\)|[.:](?=\s))")  # "a ) 38 , b ) 27"
_SEPARATORS = ("\n", "|", ";", " / ", ",")
_PADDING = "N/A"


class Options(NamedTuple):
    """One task's options, in the file's order."""

    texts: list[str | None]  # None is a gap, which an index still counts
    keys: Sequence[str] = ()  # what the file calls each
    right: Sequence[int] = ()  # positions, where the options say so themselves


class Layout(NamedTuple):
    columns: list[str]
    rows: list[Options]
    are_distractors: bool = False
    is_named: bool = True  # False where only the references can confirm that the columns are options
    usual_base: int | None = None  # of an index, where the file's numbers leave it open


def find_layout(table: Table, picked: Mapping[str, str]) -> Layout | None:
    """Find the options. `picked` maps qakit's names to the table's columns."""
    free = [name for name in table.frame.columns if name not in picked.values()]
    if "distractors" in picked:
        return _distractors(table, [picked["distractors"]])
    if "options" in picked:
        return _in_one_column(table, picked["options"])
    for name in named(free, *OPTION_NAMES, *MARKED_NAMES):
        if layout := _in_one_column(table, name):
            return layout
    if layout := _in_own_columns(table, free):
        return layout
    wrong = [name for name in free if _DISTRACTOR_COLUMN.fullmatch(name_key(name))] or named(free, *_DISTRACTOR_NAMES)
    # Lists of both right and wrong answers, as in TruthfulQA, are examples for a free answer.
    if wrong and not named(table.frame.columns, "correct_answers"):
        return _distractors(table, wrong)
    return _inside_question(table, picked.get("question"))


def named(columns: Sequence[str], *names: str) -> list[str]:
    """Give the columns that have one of these names, in the names' order."""
    return [column for name in names for column in columns if name_key(column) == name_key(name)]


def _in_one_column(table: Table, column: str) -> Layout | None:
    cells = [unpacked(cell) for cell in table.values(column)]
    separator = _separator([cell for cell in cells if isinstance(cell, str) and cell.strip()])
    rows = []
    for row, cell in enumerate(cells):
        if isinstance(cell, str):
            cell = _split_at_letters(cell) or (cell.split(separator) if separator else None)
        try:
            rows.append(_options_of(cell))
        except ValueError:
            raise QakitError(
                f"{table.where(row)}: the options in {column} are nested. Make them a list of texts, or pass "
                'columns={"options": None} to leave them out.'
            ) from None
    if not any(any(options.texts) for options in rows):
        return None
    return Layout([column], _without_padding(rows))


def _inside_question(table: Table, column: str | None) -> Layout | None:
    """ARC's, OpenBookQA's and CommonsenseQA's own files have {"question": {"stem": ..., "choices": [...]}}."""
    if column not in table.frame.columns:
        return None
    cells = table.values(column)
    if not cells or field(unpacked(cells[0]), "choices") is None:
        return None
    return Layout([column], [_options_of(field(unpacked(cell), "choices")) for cell in cells])


def _in_own_columns(table: Table, free: Sequence[str]) -> Layout | None:
    by_stem: dict[str, dict[str, str]] = {}
    for name in free:
        if found := _OPTION_COLUMN.fullmatch(name_key(name)):
            by_stem.setdefault(found["stem"], {})[found["mark"].upper()] = name
    for stem, by_mark in by_stem.items():
        first = 0 if "0" in by_mark else 1
        marks = LETTERS if "A" in by_mark else map(str, range(first, 100))
        columns = []
        for mark in marks:
            if mark not in by_mark:
                break
            columns.append(by_mark[mark])
        if len(columns) > 1:
            cells = zip(*(table.text(name) for name in columns), strict=True)
            rows = [Options(_without_letters(list(texts)), columns if stem else ()) for texts in cells]
            is_named = stem in ("option", "choice") or (not stem and "D" in by_mark)
            return Layout(columns, _without_padding(rows), is_named=is_named, usual_base=first)
    return None


def _distractors(table: Table, columns: list[str]) -> Layout | None:
    if len(columns) > 1:
        cells = zip(*(table.text(name) for name in columns), strict=True)
        return Layout(columns, [Options(list(texts)) for texts in cells], are_distractors=True)
    lists = [unpacked(cell) for cell in table.values(columns[0])]
    separator = _separator([cell for cell in lists if isinstance(cell, str)], _SEPARATORS[:3])
    rows = []
    for cell in lists:
        if not isinstance(cell, list):
            cell = cell.split(separator) if separator and isinstance(cell, str) else [cell]
        rows.append(Options([_text(item) for item in cell]))
    return Layout(columns, rows, are_distractors=True)


def _options_of(cell: Any) -> Options:
    """Read a list, a mapping, {"text": [...], "label": [...]} or [{"text": ..., "label": ...}]."""
    if isinstance(cell, list) and cell and all(isinstance(item, dict) for item in cell):
        texts = [field(item, "text", "value", "content", "answer") or item for item in cell]
        return _labelled(texts, [field(item, "label", "key", "correct", "is_correct") for item in cell])
    if isinstance(cell, list):
        return Options(_without_letters([_text(item) for item in cell]))
    if not isinstance(cell, dict):
        return Options([])
    if isinstance(texts := field(cell, "text", "choices"), list):
        return _labelled(texts, field(cell, "label", "labels") or [])
    given = {str(key): value for key, value in cell.items() if value is not None}
    are_keys = all(len(key) == 1 for key in given) and {"A", "a"} & set(given)
    if _are_scores(list(given.values())) and not are_keys:
        return _labelled(list(given), list(given.values()))
    keys = sorted(given) if are_keys else list(given)
    return Options([_text(given[key]) for key in keys], keys)


def _labelled(texts: list[Any], labels: list[Any]) -> Options:
    if len(labels) != len(texts) or None in labels:
        return Options([_text(text) for text in texts])
    right = [at for at, label in enumerate(labels) if label] if _are_scores(labels) else []
    keys = [] if right else [as_text(label) or "" for label in labels]
    return Options([_text(text) for text in texts], keys, right)


def _are_scores(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) and value in (0, 1) for value in values) and any(values)


def _text(item: Any) -> str | None:
    if isinstance(item, str):
        return item.strip() or None
    if isinstance(item, dict):
        raise ValueError("an object is no option")
    return (as_text(item) or "").strip() or None


def _separator(cells: Sequence[str], among: Sequence[str] = _SEPARATORS) -> str | None:
    return next((separator for separator in among if all(separator in cell for cell in cells)), None)


def _split_at_letters(text: str) -> list[str]:
    """Split "A) red B) blue"."""
    marks: list[re.Match[str]] = []
    for mark in _LETTER_IN_TEXT.finditer(text):
        if mark["letter"].upper() == LETTERS[len(marks) : len(marks) + 1]:
            marks.append(mark)
    if len(marks) < 2 or text[: marks[0].start()].strip():
        return []
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    return [text[mark.end() : end].strip(" \n,;|") for mark, end in zip(marks, ends, strict=True)]


def _without_letters(texts: list[str | None]) -> list[str | None]:
    """Take the letters off "A)21", "B)22", where every option has its own."""
    bare: list[str | None] = []
    for at, text in enumerate(texts):
        if text is None:
            bare.append(None)
            continue
        mark = _LEADING_LETTER.match(text)
        if not mark or mark["letter"].upper() != LETTERS[at : at + 1] or mark.end() == len(text):
            return texts
        bare.append(text[mark.end() :])
    return bare


def _without_padding(rows: list[Options]) -> list[Options]:
    """Cut the blanks that fill a row up to the longest, and "N/A" where a repeat shows that it does the same."""
    is_padded = any(options.texts[-2:] == [_PADDING, _PADDING] for options in rows)
    padding = (None, _PADDING) if is_padded else (None,)
    for options in rows:
        while options.texts and options.texts[-1] in padding:
            options.texts.pop()
    return rows
