"""The rules that are added to a prompt, and what makes a proposal unfit before any row is graded with it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from qakit.graders.decision import references
from qakit.graders.judge import placeholders
from qakit.text import CHINESE_JAPANESE, fold, plain

MOST_RULES = 6
MOST_CHARACTERS = 1500  # of all rules together
_HEADING = "Further rules. Where they differ from the above, follow these:"
_COPIED_RUN = 6  # words in a row
_STOCK_TASKS = 3  # wording that this many tasks share, such as "yes", singles out no row
_WORD = re.compile(rf"[{CHINESE_JAPANESE}]|[^\W{CHINESE_JAPANESE}]+")  # each such character is a word
_QUOTED = re.compile(r"""["'`](\w+)["'`]""")
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w+")  # a capital within a sentence: "Accept Oslo"
_LEAST_DIGITS = 3
_MOST_COINCIDENCES = 2

Words = tuple[str, ...]


def with_rules(prompt: str, rules: Sequence[str]) -> str:
    """Add rules after the user's own text, which is never changed."""
    if not rules:
        return prompt
    return "\n".join([prompt, "", _HEADING, *(f"- {rule}" for rule in rules)])


def objection(rules: Sequence[str], prompt: str, tuning: pl.DataFrame) -> str | None:
    """Return why these rules may not be added to `prompt`, or None."""
    text = "\n".join(rules)
    if len(rules) > MOST_RULES or len(text) > MOST_CHARACTERS:
        return f"It is too long: the limit is {MOST_RULES} rules and {MOST_CHARACTERS} characters."
    if named := placeholders(text, tuning.columns):  # {label} would hand the judge the label
        return f"It holds the placeholder {{{named[0]}}}, which would change what the judge is shown."
    if copied := _copied(text, prompt, tuning):
        return f"It copies a row's question or answer: {copied!r}."
    return None


def _copied(text: str, prompt: str, tuning: pl.DataFrame) -> str | None:
    """Find wording that is particular to a row or two, and that the user's own prompt does not have."""
    tasks_with: dict[Words, set[str]] = defaultdict(set)
    for row in tuning.iter_rows(named=True):
        for cell in (row["question"], row["answer"], row.get("final_answer"), *references(row)):
            words = _words(str(cell or ""))
            for run in _runs(words, min(len(words), _COPIED_RUN)):
                tasks_with[run].add(row["task_id"])
    runs = sorted(_all_runs(text) - _all_runs(prompt), key=lambda run: (-len(run), run))
    shared = [" ".join(run) for run in runs if 0 < len(tasks_with.get(run, ())) < _STOCK_TASKS]
    cited = {fold(word) for word in (*_QUOTED.findall(plain(text)), *_NAME.findall(text))}
    for wording in shared:
        # A general rule may need an everyday word or a small number that happens to be some row's answer.
        is_everyday = wording.isalpha() or len(wording) < _LEAST_DIGITS
        if wording in cited or not is_everyday:
            return wording
    return ", ".join(shared) if len(shared) > _MOST_COINCIDENCES else None


def _words(text: str) -> Words:
    return tuple(_WORD.findall(fold(text)))


def _runs(words: Words, length: int) -> Iterator[Words]:
    return (words[start : start + length] for start in range(len(words) - length + 1))


def _all_runs(text: str) -> set[Words]:
    words = _words(text)
    return {run for length in range(1, _COPIED_RUN + 1) for run in _runs(words, length)}
