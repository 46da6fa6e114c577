"""Multiple-choice tasks: their options in the order shown, and a reference that fits the prompt."""

from collections.abc import Sequence
from typing import NamedTuple

from qakit.loading.task_files.answer_keys import is_withheld, read_keys
from qakit.loading.task_files.option_layouts import Layout, RowOptions
from qakit.options import LETTERS, marks_in
from qakit.tables.advice import FixableError, naming
from qakit.tables.table import Table
from qakit.text import digest, fold, shorten


class Choice(NamedTuple):
    """One task's options, and which of them are right."""

    options: list[str] | None
    right: list[int]  # positions in `options`
    references: list[str]  # as the file has them
    kind: str = "text"  # how they name the right options


def read_choices(
    table: Table,
    layout: Layout,
    questions: Sequence[str | None],
    references: Sequence[list[str]],
    reference_is: str | None,
    answered: bool,
) -> list[Choice] | None:
    """Return each row's options and the right ones, or None if the columns turn out not to be options."""
    rows = list(zip((question or "" for question in questions), layout.rows, references, strict=True))
    if layout.are_distractors:
        shuffled = [
            _shuffled(question, refs[:1], wrong.texts, refs) if refs and any(wrong.texts) else Choice(None, [], refs)
            for question, wrong, refs in rows
        ]
        if answered and rows and marks_in(questions[0] or "", shuffled[0].options or ()) is None:
            raise FixableError(
                f"{table.name} does not say in which order the model saw the options. If the answers are letters, pass "
                "the tasks= that were asked, or name the column with the right letter as the reference.",
                {"if they are texts": naming(options=None)},
            )
        return shuffled
    if any(options.right for options in layout.rows) and not any(references):
        # Options that carry their own scores are shuffled, since TruthfulQA always lists the right one first.
        marked = [(question, [each.texts[at] or "" for at in each.right], each.texts) for question, each, _ in rows]
        return [_shuffled(question, right, others, right) for question, right, others in marked]
    kind, picks = read_keys(table, layout, references, reference_is)
    choices = []
    unmatched = []
    for row, ((question, options, texts), right) in enumerate(zip(rows, picks, strict=True)):
        if options.texts and texts and right is None:
            if not is_withheld(texts, options):
                unmatched.append(row)
            texts = []  # a reference that is no option would fail every answer
        choices.append(_in_order(question, options, right or [], texts, kind))
    matched = len(picks) - picks.count(None)
    if not layout.is_named and len(unmatched) >= matched:
        return None
    if len(unmatched) > matched:
        raise FixableError(
            f"{len(unmatched)} references name none of their task's options (first: {table.where(unmatched[0])}, "
            f"{shorten(', '.join(references[unmatched[0]]), 60)!r}). Correct them.",
            {"if these tasks are not multiple choice": naming(options=None)},
        )
    return choices


def _in_order(question: str, options: RowOptions, right: list[int], references: list[str], kind: str) -> Choice:
    """Close the gaps among the options, and follow a question that letters them itself."""
    order = [at for at, text in enumerate(options.texts) if text]
    marks = marks_in(question, [options.texts[at] or "" for at in order])
    if marks and sorted(marks) == list(LETTERS[: len(marks)]):
        order = [at for _, at in sorted(zip(marks, order, strict=True))]
    texts = [options.texts[at] or "" for at in order]
    return Choice(texts or None, sorted(order.index(at) for at in right), references, kind)


def _shuffled(question: str, right: list[str], others: Sequence[str | None], references: list[str]) -> Choice:
    """Order by a hash of the question and the option, so that neither the file's format nor its other rows matter.

    Cached replies depend on this order, so it can never change.
    """
    distinct = {text for text in (*right, *others) if text}
    texts: list[str | None] = [*sorted(distinct, key=lambda text: (digest([fold(question), fold(text)]), text))]
    positions = [at for at, text in enumerate(texts) if text in right]
    return _in_order(question, RowOptions(texts), positions, references, "text")


def answers_for(choice: Choice, question: str, prompt: str, answered: bool) -> list[str]:
    """Return the reference and its aliases, in the terms in which the prompt lists the options."""
    if not choice.options or not choice.right:
        return choice.references
    marks = marks_in(prompt, choice.options) or [""]
    texts = [choice.options[at] for at in choice.right]
    letters = ", ".join(LETTERS[at : at + 1] for at in choice.right)
    is_index = choice.kind.startswith("index")
    if marks == list(LETTERS[: len(choice.options)]):
        is_own_form = not is_index and len(texts) == 1 and not choice.references[0].isdigit()
        if is_own_form and (choice.references == [letters] or marks_in(question, choice.options) is not None):
            return choice.references
        # Answers that were collected elsewhere may be indexes too.
        keeps_index = answered and is_index and len(texts) == 1 and choice.references[0] not in choice.options
        return [letters, *choice.references] if keeps_index else [letters]
    if all(marks):
        return [", ".join(texts), ", ".join(marks[at] for at in choice.right)]
    return choice.references if choice.kind == "text" and len(texts) == 1 else [", ".join(texts)]
