"""Finding the header in rows of cells, and the columns below it."""

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from string import ascii_uppercase
from typing import Any

from qakit.errors import QakitError, warn
from qakit.tables.typed_values import as_text
from qakit.text import fold, shorten

Cells = list[Any]  # an empty cell is None
Grid = list[tuple[int, Cells]]  # the rows that are not empty, each after its number

# Matched against `name_key`, so "Gold answer" and "task_id" are usual, and "Term 1" is not.
_USUAL_NAME = re.compile(
    r"""
    (task | source | review | excluded | model | gold)?
    ( id | url | question | prompt | input | answer | reference | target | gold | domain | category | subject
    | response | prediction | candidate | label | run | sample | study | reason | title | objective )
    | reasons?forexclusion
    """,
    re.VERBOSE,
)
_TOTAL = re.compile(
    r"""
    (grand[ ]|sub-?)? (totals? | totale | totaal | sum | summe | gesamt | average | итого | 合计 | 合計 | 总计)
    [\s:]* (\d+ ([ ](questions|rows|items|tasks))?)?     # Total, Grand total:, Total: 25 questions
    """,
    re.IGNORECASE | re.VERBOSE,
)
_FIGURE = re.compile(r"[\d\s.,%$€£/-]+")  # 1,250.5 or 80%
_LONGEST_NAME = 40  # characters
_HEADER_WITHIN = 30  # rows from the top
SAMPLED_ROWS = 200  # enough to tell a table's shape


def name_key(name: object) -> str:
    """Return the form in which column names are compared: no case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_.:-]", "", fold(str(name)))


def match_columns(columns: Iterable[str], *names: str) -> list[str]:
    """Return the columns that have one of these names, compared by `name_key`, in the names' order."""
    keys = {column: name_key(column) for column in columns}
    return [column for wanted in dict.fromkeys(map(name_key, names)) for column in keys if keys[column] == wanted]


def count_usual_names(cells: Cells) -> int:
    keys = {name_key(cell) for cell in cells if isinstance(cell, str) and len(cell) < _LONGEST_NAME}
    return sum(1 for key in keys if _USUAL_NAME.fullmatch(key))


def count_named(cells: Cells, named: Sequence[str]) -> int:
    """Count those of the user's column names that a row holds. `meta.topic` is held by `meta` too."""
    if not named:
        return 0
    keys = {name_key(as_text(cell)) for cell in cells if cell is not None}
    return sum(name_key(name) in keys or name_key(re.split(r"[.\[]", name)[0]) in keys for name in named)


def is_total(cells: Cells) -> bool:
    """Return whether a row is a word such as Total, followed by nothing but figures."""
    first, *others = (as_text(cell) or "" for cell in cells if cell is not None)
    return bool(_TOTAL.fullmatch(first.strip())) and all(map(_FIGURE.fullmatch, others))


def count_filled(cells: Cells) -> int:
    return len(cells) - cells.count(None)


def last_filled(cells: Cells) -> int:
    return max(at for at, cell in enumerate(cells) if cell is not None)


def find_header(grid: Grid, named: Sequence[str] = ()) -> int:
    """Return the index of the header. `named` are the names in the user's `columns=`, which decide where they can."""
    likeliest = _likeliest_header(grid)
    top = [cells for _, cells in grid[:_HEADER_WITHIN]]
    return max(
        range(len(top)), key=lambda at: (count_named(top[at], named), at == likeliest, count_filled(top[at]) > 1)
    )


def _likeliest_header(grid: Grid) -> int:
    """Return the index of the first row as wide as the table, unless another is plainly a header."""
    top = [cells for _, cells in grid[:_HEADER_WITHIN]]
    # From the bottom up, so that a tie goes to the data and not to a title.
    sample = [cells for _, cells in reversed(grid[:SAMPLED_ROWS])]
    usual_filled = statistics.mode(map(count_filled, sample))
    usual_last = statistics.mode(map(last_filled, sample))

    def is_wide(cells: Cells) -> bool:
        return last_filled(cells) >= usual_last and count_filled(cells) >= min(usual_filled, 2)

    # pandas saves a single column beside an index that has no name, so its header has only one cell.
    has_index = usual_last == 1 and top[0][0] is None and all(str(cells[0]).isdecimal() for cells in top[1:])
    first_wide = 0 if has_index else next((at for at, cells in enumerate(top) if is_wide(cells)), 0)
    names = [count_usual_names(cells) for cells in top]
    best_named = max(range(len(top)), key=lambda at: (names[at], count_filled(top[at]) > 1))

    has_several_names = names[best_named] > 1
    is_named_and_higher = names[best_named] > 0 and best_named < first_wide
    is_only_names = names[best_named] == count_filled(top[best_named]) == usual_filled
    if has_several_names or is_named_and_higher or (is_only_names and not names[first_wide]):
        return best_named
    return first_wide


def columns_of(grid: Grid, name: str, unit: str, named: Sequence[str] = ()) -> tuple[dict[str, Cells], list[str]]:
    """Return a grid's columns by name, and the place of each row. `unit` is "line" or "row"."""
    if not grid:
        raise QakitError(f"{name} is empty. It needs a header and at least one row.")
    if _is_headerless_quiz(grid, named):
        options = ascii_uppercase[: len(grid[0][1]) - 2]
        grid = [(0, ["question", *options, "answer"]), *grid]
    elif _is_headerless_pairs(grid, named):
        grid = [(0, ["question", "answer"]), *grid]
    at = find_header(grid, named)
    number, header = grid[at]
    left_out = [above for above, cells in grid[:at] if count_filled(cells) > 1]
    body: Grid = []
    for part in _joined_parts(grid[at + 1 :], header, titles=[cells for _, cells in grid[:at]]):
        if len(part) > 1 and is_total(part[-1][1]):
            left_out.append(part.pop()[0])
        body += part
    if left_out:
        warn(f"{name}: left out {unit} {shorten(', '.join(map(str, left_out)), 60)} (above the header, or a total).")
    columns: dict[str, Cells] = {}
    by_column = itertools.zip_longest(header, *(cells for _, cells in body))
    for position, (title, *values) in enumerate(by_column, 1):
        if title is None and not count_filled(values):
            continue
        title = as_text(title) or f"column_{position}"
        title = " ".join(title.replace("\ufeff", "").split())
        if title in columns:
            raise QakitError(f"{name}, {unit} {number} has two columns named {shorten(title, 60)!r}. Rename one.")
        columns[title] = values
    return columns, [f"{unit} {number}" for number, _ in body]


def _is_headerless_quiz(grid: Grid, named: Sequence[str]) -> bool:
    """Return whether every row, the first too, is a question, its options and the right letter, as in MMLU's files."""
    first = grid[0][1]
    if not 4 <= len(first) <= 12 or count_usual_names(first[:1]) or count_named(first, named):
        return False
    letters = list(ascii_uppercase[: len(first) - 2])
    return all(len(cells) == len(first) and cells[-1] in letters for _, cells in grid)


def _is_headerless_pairs(grid: Grid, named: Sequence[str]) -> bool:
    """Return whether the first row, too, is a question and its answer, as in MGSM's files."""
    first = grid[0][1]
    if not len(first) == count_filled(first) == 2 or count_usual_names(first) or count_named(first, named):
        return False
    question, answer = (as_text(cell) or "" for cell in first)
    is_question = len(question) > _LONGEST_NAME or question.endswith(("?", "？"))
    # A form's header asks in both cells.
    return is_question and not answer.endswith(("?", "？")) and find_header(grid, named) == 0


def _joined_parts(below: Grid, header: Cells, titles: list[Cells]) -> Iterator[Grid]:
    """Split the rows of files that were joined at each later header, and put their cells in the first one's order."""
    names = _normalised(header)
    known = set(names)
    order: list[int] | None = None
    part: Grid = []
    for number, cells in below:
        might_be_header = _normalised(cells[:1])[0] in known  # spares most rows the whole comparison
        if might_be_header and set(again := _normalised(cells)) | {""} == known | {""}:
            while part and part[-1][1] in titles:
                part.pop()
            yield part
            part = []
            is_shuffled = again != names and sorted(again) == sorted(known)
            order = [again.index(name) for name in names] if is_shuffled else None
        elif order:
            part.append((number, [cells[at] if at < len(cells) else None for at in order]))
        else:
            part.append((number, cells))
    yield part


def _normalised(cells: Cells) -> list[str]:
    return [(as_text(cell) or "").strip('\ufeff" ').casefold() for cell in cells]
