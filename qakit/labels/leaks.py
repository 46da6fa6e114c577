"""A judge that is shown the labels agrees with them, so its agreement is never measured."""

import polars as pl

from qakit.errors import QakitError
from qakit.graders.judge import placeholders

_IF_NO_LABEL = "If that column holds something else, rename it."


def label_leak(prompt: str, label: str = "label") -> str | None:
    """Return why a judge with this prompt cannot be measured against the labels, or None if it can."""
    if shown := _label_columns_in(prompt, label):
        return (
            f"The judge's prompt has {{{shown[0]}}}, which shows it what people decided, so its agreement with them "
            f"would mean nothing. Remove {{{shown[0]}}} from the prompt. {_IF_NO_LABEL}"
        )
    return None


def refuse_leaking_prompt(prompt: str) -> None:
    if leak := label_leak(prompt):
        raise QakitError(leak)


def refuse_leaked_verdicts(graded: pl.DataFrame, label: str = "label") -> None:
    """Refuse verdicts from a judge that saw the labels. `graders` names the columns that a judge was shown."""
    if graded.schema.get("graders") != pl.String:
        return
    if shown := _label_columns_in(" ".join(graded["graders"].drop_nulls().unique().sort()), label):
        raise QakitError(
            f"These rows were graded with {{{shown[0]}}} in the judge's prompt, which showed it what people decided, "
            f"so its agreement with them would mean nothing. Grade them again without {{{shown[0]}}}. {_IF_NO_LABEL}"
        )


def _label_columns_in(text: str, label: str) -> list[str]:
    names = {label, f"source_{label}"}
    return placeholders(text, [name + end for name in names for end in ("", "_note", "_votes", "_queue")])
