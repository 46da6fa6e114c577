"""`rows=`: a row for each item of a nested list, which inherits the fields above it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from qakit.errors import QakitError
from qakit.tables.advice import FixableError
from qakit.tables.headers import match_columns, name_key
from qakit.tables.json_records import with_id
from qakit.tables.literals import unpacked
from qakit.tables.nested_fields import split_at_key, steps_of
from qakit.text import shorten

# Matched against `name_key`. A record with such a field is a row itself, whatever is nested in it.
_OWN_FIELD = re.compile(
    r"question|prompt|input|query|problem|instruction|messages|conversation|taskid|exclu"
    r"|answer|reference|target|gold|truth|ideal|solution|label|reward|response|output"
)
_QUESTIONS = re.compile(r"(question|prompt|problem)s?|queries")
_PER_QUESTION = re.compile(r"(answer|reference|target|gold|truth|label|response|prediction|output|option|choice)s?$")
_PER_REPLY = re.compile(r"^((finish|stop)reason|error|(is)?correct|acc|score|reward)s?$")
_OPTIONS = re.compile(r"option|choice", re.IGNORECASE)
_ONE_PER_ROW = ("question", "task_id")  # qakit's names whose column cannot hold a list
_MOST_LEVELS = 6


class Records(NamedTuple):
    """Rows that are no table yet."""

    rows: list[tuple[str, Any]]  # each after its place
    name: str
    inherited: frozenset[str] = frozenset()  # the fields that came from above


def lists_in(record: Any, levels: int = _MOST_LEVELS) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the dotted path and the first item of each list of records within a record."""
    for key, value in record.items() if levels and isinstance(record, dict) else ():
        if _is_records(value):
            yield key, value[0]
            value = value[0]
        yield from ((f"{key}.{path}", item) for path, item in lists_in(value, levels - 1))


def named_path(record: Any, columns: Mapping[str, Any]) -> str | None:
    """Return the list through which `columns` reaches the question, as `example` in `example.question`."""
    names = [str(columns[ours]) for ours in _ONE_PER_ROW if columns.get(ours)]
    paths = [
        path
        for path, item in lists_in(record)
        for name in names
        if name.startswith(f"{path}.") and name not in record
        if split_at_key(list(item), steps_of(name.removeprefix(f"{path}.")))[0]
    ]
    return max(paths, key=len, default=None)


def evident_path(record: Any, columns: Mapping[str, Any]) -> str | None:
    """Return the one list of questions in a record that has no question or answer itself, as in SQuAD and DROP."""
    paths = [path for path, item in lists_in(record) if match_columns(item, "question")]
    paths = [path for path in paths if not any(path.startswith(f"{outer}.") for outer in paths)]
    if len(paths) != 1:
        return None
    own = [key for key in record if key != steps_of(paths[0])[0]]
    chosen = [str(columns[ours]) for ours in (*_ONE_PER_ROW, "reference") if columns.get(ours)]
    if any(split_at_key(list(record), steps_of(name))[0] for name in chosen):
        return None
    return None if any(_OWN_FIELD.search(name_key(key)) for key in own) else paths[0]


def holds_rows(top: dict[str, Any], columns: Mapping[str, Any]) -> bool:
    """Return whether a file's one object has its rows deeper down, as {"model": "m", "results": {"items": [...]}}."""
    is_wrapper = not any(map(_is_records, top.values())) and not all(isinstance(part, dict) for part in top.values())
    return bool(named_path(top, columns) or (is_wrapper and evident_path(top, columns)))


def unnest(records: Records, path: str, named: Sequence[str]) -> Records:
    """Return a record for each item at a dotted path. Its fields keep the path before them where `named` has it."""
    steps = steps_of(path)
    rows = []
    own: set[str] = set()
    for place, record in records.rows:
        for where, item, above in _items(record, steps, place, {}, is_alone=len(records.rows) == 1):
            fields = {_as_named(key, steps, named): value for key, value in item.items()}
            own.update(fields)
            rows.append((where, _inheriting(fields, above)))
    if not rows:
        lists = [found for _, record in records.rows[:1] for found, _ in lists_in(record)]
        raise FixableError(
            f"{records.name} has no list at {path!r}. Its lists of records: {shorten(', '.join(lists)) or 'none'}.",
            {f"for `{found}`": {"rows": found} for found in lists},
            are_guesses=True,
        )
    return Records(rows, records.name, frozenset(key for _, row in rows for key in row) - own)


def _items(
    record: Any, steps: Sequence[str], place: str, above: dict[str, Any], is_alone: bool
) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Yield each item's place, its own fields and the fields above it."""
    if not steps:
        yield place, record, above
        return
    key, rest = split_at_key(list(record), steps)
    if key is None:
        return
    place = f"{place}, {key}" if place else key
    value = unpacked(record[key])
    beside = {name: cell for name, cell in record.items() if name != key}
    parallel = {} if rest or not isinstance(value, list) else _parallel_lists(beside, key, value, place)
    if is_alone and not match_columns(record, "question"):  # other tables of the file, as `test` is beside `train`
        beside = {name: cell for name, cell in beside.items() if not _is_records(cell)}
    above = _inheriting(beside, above)
    if isinstance(value, dict) and rest and split_at_key(list(value), rest)[0]:
        yield from _items(value, rest, place, above, is_alone)
    elif isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
        for name, item in value.items():
            yield from _items(with_id(name, item), rest, f"{place} {name!r}", above, is_alone=False)
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            item = item if isinstance(item, dict) else {key: item}
            dealt = {name: items[number - 1] for name, items in parallel.items()}
            yield from _items(item, rest, f"{place} {number}", above | dealt, is_alone=False)


def _parallel_lists(beside: dict[str, Any], key: str, items: list[Any], place: str) -> dict[str, list[Any]]:
    """Return the lists with an item for each question, as in RACE and CoQA, or for each reply."""
    own = list(items[0]) if _is_records(items) else []
    are_questions = _QUESTIONS.fullmatch(name_key(key)) or match_columns(own, "question")
    if are_questions and any(_PER_QUESTION.search(name_key(name)) for name in own):
        return {}
    names = _PER_QUESTION if are_questions else _PER_REPLY
    lists = {name: unpacked(cell) for name, cell in beside.items() if names.search(name_key(name))}
    lists = {name: each for name, each in lists.items() if isinstance(each, list) and each}
    if not are_questions:
        return {name: each for name, each in lists.items() if len(each) == len(items)}
    # One list of plain options is shared by all the questions. Shared answers would all be right for each.
    lists = {name: each for name, each in lists.items() if isinstance(each[0], list) or not _OPTIONS.search(name)}
    for name, each in lists.items():
        if len(each) != len(items):
            raise QakitError(f"{place} has {len(items)} items, and {name} has {len(each)}. Give each its own.")
    return lists


def _inheriting(fields: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Add the fields from above. One whose name is taken becomes `parent_<name>`."""
    merged = dict(fields)
    for name, value in above.items():
        while name in merged:
            name = f"parent_{name}"
        merged[name] = value
    return merged


def _as_named(key: str, steps: Sequence[str], named: Sequence[str]) -> str:
    for start in range(len(steps) if named else 0):
        dotted = ".".join([*steps[start:], key])
        if any(name == dotted or name.startswith((f"{dotted}.", f"{dotted}[")) for name in named):
            return dotted
    return key


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
