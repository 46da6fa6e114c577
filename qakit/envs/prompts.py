"""What the model and the judge are told where an environment says nothing, and a user's own `prompt`."""

import json
from collections.abc import Sequence
from typing import Any

import polars as pl

from qakit.conversations import EARLIER, earlier_column, has_earlier_turns, split_conversation
from qakit.envs.row_values import Row, RowValue, columns_read, evaluate, user_errors
from qakit.errors import QakitError
from qakit.options import question_with_options
from qakit.tables.table import Table

JUDGE_PROMPT = """\
Decide whether the answer means the same as the reference answer. Take the reference as true; do not solve the \
question yourself.

The answer is correct when it commits to the reference's result, in whatever form:
- an equivalent expression, fraction, percentage or unit, or a unit left out that the question fixes;
- a number that differs from the reference only as far as rounding explains;
- for multiple choice, the right letter, that option's text, or both;
- a synonym or paraphrase, or extra detail that does not contradict the reference.

The answer is incorrect when it:
- differs in value, sign, magnitude, unit or option;
- leaves out a part that the question asks for and the reference gives;
- offers several alternatives, even if one is right;
- states no result: it is blank or punctuation, only starts to reason, repeats the question, or just says it is right.

Say unsure, and not incorrect, when the answer declines: it says that it does not know or cannot answer, and makes no \
guess. An answer that hedges and still gives a result is graded on that result. If the reference itself says that the \
question is unanswerable, or its answer unknown, then declining is correct. Otherwise say unsure only if the reference \
is too unclear to compare with."""
_GOOD_REPLIES = ("criteria", "rubrics", "ideal_completions_data")  # the last two are HealthBench's
_MARKER = "7340918265"  # digits, which survive a change of case


def default_system(labels: Sequence[str], own_reader: bool, search: bool) -> str:
    """Ask for the form of answer that will be read. Only its author knows the form that a user's reader wants."""
    sentences = ["Work out the answer to the user's question."]
    if search:
        sentences.append("If you have search tools, use them to check the facts.")
    place = "" if own_reader else " inside \\boxed{}"
    if labels:
        sentences.append(f"End with exactly one of these answers{place}: {', '.join(labels)}.")
    elif not own_reader:
        sentences.append(f"End with only the final answer{place}.")
    return " ".join(sentences)


def default_prompt(row: dict[str, Any]) -> str:
    return question_with_options(row["question"], row.get("options"))


def make_prompts(what: str, prompt: RowValue, rows: pl.DataFrame, source: Table) -> tuple[list[pl.Series], pl.Series]:
    """Return the columns `prompt` and any new `earlier_turns`, and as text the cells that went in beside the question.

    Task ids are made of the cells and not of the prompt, so that two wordings can be compared task by task.
    """
    with user_errors(what, prompt, rows, "text"):
        if isinstance(prompt, pl.Expr):
            texts = evaluate(prompt, rows).to_list()
            names = [name for name in columns_read(prompt) or () if name in rows.columns]
            cells = rows.select(names).to_dicts() if names else [{}] * rows.height
        else:
            asked = [Row(row) for row in rows.iter_rows(named=True)]
            texts = [prompt(row) for row in asked]
            cells = [{name: row[name] for name in set(row.read)} for row in asked]
    given = list(texts)
    earlier = {}
    for position, text in enumerate(given):
        if isinstance(text, list | tuple):
            earlier[position], texts[position] = split_conversation(text, f"{what}, for {source.where(position)}")
        elif not (isinstance(text, str) and text.strip()):
            blank = [name for name, cell in cells[position].items() if cell is None]
            fix = f"Its `{blank[0]}` is blank: fill it in, or allow for that." if blank else "It must give text."
            raise QakitError(f"{what} gives {text!r} for {source.where(position)}. {fix}")
    shown = [_beside_question(read) if read else str(text) for read, text in zip(cells, given, strict=True)]
    made = [pl.Series("prompt", texts, pl.String)]
    if earlier:  # text replaces only the last message of a task's own conversation
        own = rows[EARLIER].to_list() if has_earlier_turns(rows) else [None] * rows.height
        made.append(earlier_column(earlier.get(position, turns) for position, turns in enumerate(own)))
    return made, pl.Series(shown, dtype=pl.String)


def check_answer_is_hidden(what: str, prompt: RowValue, rows: pl.DataFrame, task_columns: Sequence[str]) -> None:
    """Refuse a prompt that shows the reference, by any name, or what takes its place in a task without one."""
    if rows["reference"].count():
        references = rows["reference"].str.to_lowercase()
        renamed = [name for name in rows.columns if name not in task_columns and not rows[name].dtype.is_nested()]
        same = [name for name in renamed if rows[name].cast(pl.String).str.to_lowercase().equals(references)]
        hidden, kind = ["reference", *same], "is the reference"
    else:
        has_criteria = rows.height and isinstance(rows.schema.get("criteria"), pl.List)
        hidden, kind = [name for name in _GOOD_REPLIES if has_criteria and name in rows], "says what a good reply is"
    for name in hidden:
        if _shows(prompt, name, rows):
            raise QakitError(
                f"{what} reads `{name}`, which {kind}, so the model would be shown the answer. Take it out. "
                "If it belongs there, as one option among others does, copy it to a column `shown` and read that."
            )


def _shows(prompt: RowValue, column: str, rows: pl.DataFrame) -> bool:
    if isinstance(prompt, pl.Expr):
        return column in (columns_read(prompt) or ())
    # A function that unpacks its row reads every column, so only its result tells.
    try:
        return _MARKER in str(prompt(Row({**rows.row(0, named=True), column: _MARKER})))
    except Exception:  # it worked on the real value, so it uses that
        return True


def _beside_question(cells: dict[str, Any]) -> str:
    others = {name: cell for name, cell in cells.items() if name != "question" and cell is not None}
    return json.dumps(others, sort_keys=True, default=str)
