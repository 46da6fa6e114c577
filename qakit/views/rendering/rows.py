"""One row of a tasks, runs, graded or scored frame, laid out for reading."""

import json
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl
from markupsafe import Markup

from qakit.failures.tool_steps import COMMON_ANSWER
from qakit.graders.choices import options_of
from qakit.graders.wording import bare
from qakit.options import question_with_options
from qakit.text import fold, plain, shorten
from qakit.views.rendering import marks
from qakit.views.rendering.markdown import rich
from qakit.views.rendering.marks import Piece, Wanted
from qakit.views.rendering.outline import Row, Step, mark_failure, outline
from qakit.views.rendering.tables import table_html
from qakit.views.rendering.templating import render, scoped
from qakit.views.rendering.words import cell_text

# All that is shown while the verdict is hidden. A column that is added later stays hidden until it is listed here.
_NEUTRAL = (
    *("task_id", "env", "run", "domain", "sample", "step", "question", "options", "reference", "aliases", "prompt"),
    *("earlier_turns", "messages", "response", "answer", "final_answer", "stop", "error"),
)
_LONGEST_ROW, _SHORTEST_SHARE = 300_000, 600  # characters for all steps together, and for one of very many
_LONGEST_ANSWER = 2000
_PREVIEW, _BEFORE_HIT = 90, 30
_OPTION_MARK = re.compile(r"\s\(?[aA][).:]\s*$")  # " (A) " before the first option
_MARK_WIDTH = 8


class Option(NamedTuple):
    letter: str
    text: str
    is_right: bool
    is_chosen: bool


class _Quote(NamedTuple):
    wanted: Wanted
    step: Step | None  # where it stands, if the transcript shows it


@dataclass
class _Reader:
    """Renders the texts of one row, with its highlights."""

    raw: bool
    wanted: list[Wanted]
    reference: list[Wanted]  # wanted in tool results only
    quotes: list[_Quote]
    longest: int

    def of(self, *steps: Step) -> "_Reader":
        """Return a reader that also highlights the quotes from these steps."""
        here = [wanted for wanted, source in self.quotes if source is None or any(source is step for step in steps)]
        return replace(self, wanted=here + self.wanted)

    def prose(self, text: object, inline: bool = False) -> Markup:
        return self.typed(text) if self.raw else rich(text, self.wanted, inline=inline, longest=self.longest)

    def typed(self, text: object, is_result: bool = False) -> Markup:
        return marks.plain_text(text, self._wanted(is_result), longest=self.longest)

    def has_hit(self, *texts: str | None) -> bool:
        return any(each.pattern.search(text or "") for each in self.wanted for text in texts)

    def preview(self, text: str, is_result: bool = False) -> Markup:
        """Return a line for a fold: the text's start, or else its first hit."""
        wanted = self._wanted(is_result)
        hit = next(filter(None, (each.pattern.search(text) for each in reversed(wanted))), None)
        start = max(hit.start() - _BEFORE_HIT, 0) if hit else 0
        line = ("…" if start else "") + shorten(text[start : start + 10 * _PREVIEW], _PREVIEW)
        return marks.highlighted([Piece(marks.visible(line))], wanted, as_echo=True)

    def _wanted(self, is_result: bool) -> list[Wanted]:
        return self.reference + self.wanted if is_result else self.wanted


def row_html(row: Row, *, raw: bool = False, find: str = "", hide_verdict: bool = False) -> Markup:
    """Lay out a row: its question, reference, final answer and verdict, and then its transcript.

    `raw` shows Markdown and LaTeX as typed, `find` is highlighted, and `hide_verdict` leaves out what grading added.
    """
    if hide_verdict:
        row = {name: row[name] for name in _NEUTRAL if name in row}
    tags = [name for name in row if all(f"{name}_{suffix}" in row for suffix in ("rationale", "cost_usd", "error"))]
    quotes = {
        name: marks.quoted(quote, number)
        for number, name in enumerate(["cause", *tags])
        if isinstance(quote := row.get(f"{name}_quote"), str) and plain(quote)
    }
    search = marks.searched(find) if plain(find) else None
    reference = _reference(row)
    every_step = outline(row, _listed(row, "aliases"), list(quotes.values()))
    steps = [step for step in every_step if not _only_asks(step, row)]
    mark_failure(steps, row, quotes.get("cause"))
    reader = _Reader(
        raw=raw,
        wanted=[search] if search else [],
        quotes=[_located(quote, row.get(f"{name}_message"), every_step) for name, quote in quotes.items()],
        reference=[reference] if reference else [],
        longest=min(max(_LONGEST_ROW // max(len(steps), 1), _SHORTEST_SHARE), marks.LONGEST),
    )
    final = _final_answer(row)
    options = _options(row, final)
    first_act = next((place for place, step in enumerate(steps) if step.role in ("call", "assistant")), len(steps))
    page = render(
        "row.html",
        row=row,
        read=reader,
        question=_without_options(str(row.get("question") or ""), options),
        asking=[step for step in every_step if _only_asks(step, row)],
        tags={name: str(row[name]) if isinstance(row[name], str) else cell_text(row[name], name) for name in tags},
        quotes=quotes,
        options=options,
        aliases=_listed(row, "aliases"),
        symptoms=_listed(row, "symptoms"),
        final=final,
        whole_answer=_unshown_answer(row, final, steps),
        opening=steps[:first_act],
        steps=steps[first_act:],
        components=_components(row),
    )
    return scoped(page)


def _located(quote: Wanted, message: int | None, steps: list[Step]) -> _Quote:
    """Find the step that a quote is from: that of its message, or else the model's first that holds it."""
    holding = [step for step in steps if step.holds(quote) and (message is None or message in step.indices)]
    return _Quote(quote, min(holding, key=lambda step: step.role not in ("call", "assistant"), default=None))


def _listed(row: Row, column: str) -> list[str]:
    cell = row.get(column)
    return [str(each) for each in cell if each is not None] if isinstance(cell, list) else []


def _reference(row: Row) -> Wanted | None:
    answers = [plain(str(each)).strip(" .") for each in (row.get("reference") or "", *_listed(row, "aliases"))]
    telling = [each for each in answers if not re.match(COMMON_ANSWER, each.lower())]
    return marks.accepted(telling) if telling else None


def _only_asks(step: Step, row: Row) -> bool:
    question = str(row.get("question") or "")
    is_question = step.text in (question, question_with_options(question, row.get("options")))
    return step.role == "user" and is_question and not row.get("earlier_turns")  # a conversation is shown whole


def _final_answer(row: Row) -> str:
    """Return the short reading of the answer, or else the answer, unless that is a whole essay."""
    if row.get("answer") is None:  # then a `final_answer` is the task file's own
        return ""
    final = str(row.get("final_answer") or row["answer"])
    return final if len(final) <= _LONGEST_ANSWER else ""


def _unshown_answer(row: Row, final: str, steps: list[Step]) -> str:
    """Return the answer that was graded, if neither its short reading nor the transcript shows it."""
    answer = str(row.get("answer") or "").strip()
    return "" if answer == final.strip() or any(answer in step.text for step in steps) else answer


def _options(row: Row, final: str) -> list[Option]:
    listed = _listed(row, "options")
    offered = options_of(str(row.get("question") or ""), listed)
    if not offered.written:
        return []
    right = offered.pick(bare(str(row.get("reference") or "")), letters_first=True)
    right_letters = right.letters if right else frozenset()
    if not listed and not (right and right.certain and right_letters <= offered.written.keys()):
        return []  # "(a) ... (b) ..." may be the parts of a question
    chosen = offered.pick(bare(final)) if final else None
    chosen_letters = chosen.letters if chosen else frozenset()
    return [
        Option(letter.upper(), text, letter in right_letters, letter in chosen_letters)
        for letter, text in offered.written.items()
    ]


def _without_options(question: str, options: list[Option]) -> str:
    """Cut the options from the end of a question, if nothing else would go with them."""
    if not options:
        return question
    room = sum(len(option.text) + _MARK_WIDTH for option in options)
    for first in re.finditer(re.escape(options[0].text), question):
        mark = _OPTION_MARK.search(question, max(first.start() - _MARK_WIDTH, 0), first.start())
        if mark and len(question) - mark.start() <= room:
            listing = "".join(option.letter + option.text for option in options)
            if _letters(question[mark.start() :]) == _letters(listing):
                return question[: mark.start()].rstrip()
    return question


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, fold(text)))


def _components(row: Row) -> Markup | None:
    try:
        weights = json.loads(row["weights"])
        parts = [(name, row.get(f"r_{name}"), float(weight)) for name, weight in weights.items()]
    except (KeyError, TypeError, ValueError, AttributeError):  # no reward, or a `weights` column of the user's own
        return None
    rows = [(name, value, weight, None if value is None else value * weight) for name, value, weight in parts]
    schema = {"component": pl.String, "value": pl.Float64, "weight": pl.Float64, "weighted": pl.Float64}
    return table_html(pl.DataFrame(rows, schema=schema, orient="row"))
