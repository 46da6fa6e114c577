"""`diagnose`: a judge finds the causes of wrong answers."""

import contextlib
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from qakit.engine.calls import Execution
from qakit.engine.fingerprints import model_hashes
from qakit.engine.out_folder import destination
from qakit.engine.saved_runs import POSITION
from qakit.errors import check_count, quietly, warn
from qakit.failures.diagnosis.causes import (
    BAD_REFERENCE,
    Causes,
    form_causes,
    given_causes,
    sort_notes,
    with_standing_causes,
)
from qakit.failures.diagnosis.draw import draw, right_examples, weights, wrong_rows
from qakit.failures.diagnosis.notes import as_example, write_note
from qakit.failures.diagnosis.steps import Steps
from qakit.graders.judge import Judge, as_judge
from qakit.models.backend import AnyModel, as_backend, require_prices
from qakit.schema import DIAGNOSIS, OTHER_CAUSE, make_room
from qakit.scores.summary import require_graded

_SHOWN = ("question", "reference", "messages", "response", "answer", "stop")
_SHOWN_IF_THERE = ("aliases", "options", "final_answer", "earlier_turns")
_NOTE = {
    "cause_detail": pl.String(),
    "cause_quote": pl.String(),
    "cause_shortened": pl.Boolean(),
    "blames_reference": pl.Boolean(),
}
_READING_BUDGET = 0.9  # the rest is kept for the later steps, without which no row would get a cause
_NOTES_PER_CALL = 20
_MUCH_OTHER = 0.2
_FEW_ROWS = 20


def diagnose(
    graded: pl.DataFrame,
    judge: Judge | str | AnyModel | None = None,
    *,
    n: int = 300,
    causes: Sequence[str] | Mapping[str, str] | pl.DataFrame | None = None,
    seed: int = 0,
    **execution: Any,
) -> pl.DataFrame:
    """Have a judge read up to `n` wrong rows, name the causes of their mistakes, and give each row one.

    Reads `correct`, `question`, `reference` and `messages`. Adds `cause`, `cause_description`, `cause_detail` (this
    row's mistake), `cause_quote` (null unless it is in the transcript), `cause_shortened` (the judge read only part of
    a long transcript), `cause_weight` (how many wrong rows this one stands for), `cause_list`, `cause_cost_usd` and
    `cause_error`. All are null on rows that were not drawn.

    `causes` fixes the causes: a list, a dict from name to description, or an earlier result. Calls are cached, and the
    other arguments are as in `run_agent`.

    >>> qa.plots.causes(qa.diagnose(graded, n=200, budget_usd=5))
    """
    require_graded(graded, "diagnose", *_SHOWN, "domain")
    check_count("n", n)
    check_count("seed", seed, least=0)
    given = None if causes is None else given_causes(causes)
    backend = as_backend(as_judge(judge).model)
    how = Execution(**execution)
    require_prices(how, backend)
    graded = make_room(graded, DIAGNOSIS).cast({"correct": pl.Boolean})
    out = None
    if how.out is not None:
        settings = {"judge": backend.describe(), "n": int(n), "seed": int(seed), "causes": given}
        settings |= model_hashes({"judge": backend}, how)
        columns = {"reads": [*_SHOWN, "correct"], "adds": list(DIAGNOSIS.columns)}
        out = destination(how.out, "diagnose", settings, uses={"judge": backend}, **columns)
    with out.claimed(graded, makes_calls=how.cache != "only") if out else contextlib.nullcontext():
        result = _diagnosed(graded, Steps(backend, how), int(n), int(seed), given)
        if out:
            out.replace(result)
    return result


def _diagnosed(graded: pl.DataFrame, steps: Steps, n: int, seed: int, given: Causes | None) -> pl.DataFrame:
    wrong = wrong_rows(graded)
    if wrong.is_empty():
        warn("diagnose found no row that was graded wrong, so it read none.")
    notes = _read(steps, graded, draw(wrong, n, seed))
    with quietly():  # the engine would count calls here, where the user counts rows
        found = _with_causes(steps, notes, given)
    _report(found)

    found = found.join(weights(wrong, found.drop_nulls("cause")[POSITION]), on=POSITION, how="left")
    places = graded.with_row_index(POSITION).select(POSITION)
    added = places.join(found, on=POSITION, how="left", maintain_order="left").select(*DIAGNOSIS.columns)
    return graded.hstack(added)


def _read(steps: Steps, graded: pl.DataFrame, drawn: pl.Series) -> pl.DataFrame:
    """Return the judge's note on each drawn POSITION."""
    shown = graded.select(*_SHOWN, *(name for name in _SHOWN_IF_THERE if name in graded.columns))
    right = right_examples(graded, drawn)
    examples = [as_example(shown.row(right[place], named=True)) if place in right else None for place in drawn]
    rows = shown[drawn].with_columns(right_example=pl.Series(examples, dtype=pl.String))
    return steps.run("diagnose", write_note, rows, _NOTE, _READING_BUDGET).with_columns(drawn)


def _with_causes(steps: Steps, notes: pl.DataFrame, given: Causes | None) -> pl.DataFrame:
    """Add the causes to the notes. A note whose call failed gets that call's error."""
    is_read = pl.col("cause_error").is_null()
    # The user's own list may lack this cause, and then such notes are sorted like any other.
    is_settled = pl.col("blames_reference") & pl.lit(given is None or BAD_REFERENCE in given)
    notes = notes.with_columns(cause=pl.when(is_settled).then(pl.lit(BAD_REFERENCE)))
    is_open = is_read & pl.col("cause").is_null()

    causes = given or with_standing_causes({})
    if given is None and (waiting := notes.filter(is_open)).height:
        one_call = waiting.select(notes=pl.col("cause_detail").implode())
        formed = steps.run("diagnose: form causes", form_causes, one_call, {"cause_list": pl.String()})
        notes = _charged(notes, formed.with_columns(waiting[POSITION].implode()))
        if formed["cause_list"].item():
            causes = json.loads(formed["cause_list"].item())
            if waiting.height == 1:  # the cause was formed from this note alone
                notes = notes.with_columns(cause=pl.when(is_open).then(pl.lit(next(iter(causes)))).otherwise("cause"))
    if (waiting := notes.filter(is_open)).height:
        notes = _sorted(steps, notes, waiting, causes)

    return notes.with_columns(
        cause_description=pl.col("cause").replace_strict(causes, default=None, return_dtype=pl.String),
        cause_list=pl.when(pl.col("cause").is_not_null()).then(pl.lit(json.dumps(causes, ensure_ascii=False))),
    )


def _sorted(steps: Steps, notes: pl.DataFrame, waiting: pl.DataFrame, causes: Causes) -> pl.DataFrame:
    """Return the `waiting` notes their causes, several in each call."""
    call_number = (pl.int_range(pl.len()) // _NOTES_PER_CALL).alias("call")
    calls = waiting.group_by(call_number, maintain_order=True).agg(POSITION, notes="cause_detail")
    ask = functools.partial(sort_notes, causes)
    done = steps.run("diagnose: sort notes", ask, calls.select("notes"), {"causes": pl.List(pl.String)})
    done = done.with_columns(calls[POSITION])
    chosen = done.drop_nulls("causes").select(POSITION, cause="causes").explode(POSITION, "cause")
    return _charged(notes, done).update(chosen, on=POSITION)


def _charged(notes: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Share each call's cost among its notes, whose POSITIONs it lists, and give them its error."""
    share = pl.col("cause_cost_usd") / pl.col(POSITION).list.len()
    shares = calls.select(POSITION, "cause_error", share=share).explode(POSITION)
    costs = shares.join(notes, on=POSITION).select(POSITION, cause_cost_usd=pl.col("cause_cost_usd") + pl.col("share"))
    return notes.update(shares.drop("share"), on=POSITION).update(costs, on=POSITION, include_nulls=True)


def _report(found: pl.DataFrame) -> None:
    """Warn of notes without a cause, and of causes that fit badly. The engine has warned of rows without a note."""
    errors = found.drop_nulls("cause_detail")["cause_error"].drop_nulls()
    if errors.len():
        warn(f"diagnose read {errors.len()} rows that got no cause; `cause_error` says why. The first: {errors[0]}")
    causes = found["cause"].drop_nulls()
    others = (causes == OTHER_CAUSE).sum()
    if causes.len() >= _FEW_ROWS and others > _MUCH_OTHER * causes.len():
        warn(
            f"{others} of {causes.len()} rows fit none of the causes. "
            "Read their `cause_detail`, and pass a fuller list as causes=."
        )
