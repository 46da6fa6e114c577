"""The sections on what went wrong."""

import polars as pl

import qakit.plots as plots
from qakit.failures.diagnosis.shares import cause_shares
from qakit.failures.patterns import patterns
from qakit.failures.symptoms import search_progress
from qakit.plots.symptom_rates import symptom_rates
from qakit.scores.summary import fixed_labels
from qakit.scores.undecided import mostly_decided, undecided
from qakit.views.rendering import counted, percent
from qakit.views.reporting.blocks import (
    SAMPLES,
    Advice,
    Blocks,
    Need,
    finding,
    heading,
    listed,
    note,
    sentence,
    transcript,
    with_interval,
)
from qakit.views.reporting.figures import figure
from qakit.views.reporting.mode_words import PLAIN_MODES, deed
from qakit.views.reporting.tables import table

_NOTABLE = 0.1  # the share of wrong answers at which a failure calls for a next step
_MOST_MODES = 6  # that get examples
_PHRASES = {"mean_with": "Accuracy with it", "mean_without": "Accuracy without it", "effect": "Effect on accuracy"}


def _commonest(names: pl.Series) -> list[tuple[str, int]]:
    counts = names.drop_nulls().alias("name").value_counts()
    return list(counts.sort("count", "name", descending=[True, False]).iter_rows())


def _in_words(name: str) -> str:
    return name.replace("_", " ")


def _may_fail(rows: pl.DataFrame) -> pl.DataFrame:
    """Leave out the rows that are ungraded only for want of a reference."""
    return rows.filter(pl.col("reference").is_not_null() | (pl.col("failure_mode") != "ungraded"))


def _how_it_fails(rows: pl.DataFrame) -> Blocks:
    wrong = rows.filter(~pl.col("correct"))
    counts = dict(_commonest(wrong["failure_mode"]))
    named = {mode: count for mode, count in counts.items() if mode not in PLAIN_MODES}
    plain = wrong.height - sum(named.values())
    size = counted(wrong.height, "answer")
    subject = f"the {size} graded wrong" + (" in all runs" if rows["run"].n_unique() > 1 else "")
    if named:
        parts = [f"{count:,} {deed(mode, count)}" for mode, count in list(named.items())[:3]]
        if others := sum(list(named.values())[3:]):
            parts.append(f"{others:,} had other visible faults")
        rest = f" Rules find no cause for the other {plain:,} ({percent(plain / wrong.height)})." if plain else ""
        yield finding(f"Of {subject}, {listed(parts)}.{rest}")
    else:
        yield finding(f"Rules find no cause, such as a loop or a refusal, for {subject}.")

    for stop in ("max_tokens", "max_turns") if "stop" in wrong.columns else ():
        if (count := wrong["stop"].eq(stop).sum()) >= _NOTABLE * wrong.height:
            yield Advice(Need.ROOM, f"Raise {stop}: {counted(int(count), 'wrong answer')} stopped at that limit.")
    if "cause" not in rows.columns and "response" in wrong.columns and wrong["response"].count():
        yield Advice(Need.CAUSES, "Have a judge name the causes of the wrong answers, with qa.diagnose(frame).")


def modes(rows: pl.DataFrame) -> Blocks:
    if (rows := _may_fail(rows))["correct"].all():
        return
    yield from _how_it_fails(rows)
    if rows["domain"].n_unique() > 1:
        yield figure(plots.failure_modes, rows)
    if rows["run"].n_unique() > 1 or rows["domain"].n_unique() == 1:
        yield figure(plots.failure_modes, rows, by="run")
    counts = rows.group_by("failure_mode").agg(n=pl.len()).sort("n", "failure_mode", descending=[True, False])
    yield table(counts, "Table: rows in each mode")
    if fixed_labels(rows["env"][0]):
        yield figure(plots.confusion, rows)
    if search_progress(rows)["looked"].any():
        yield figure(plots.search_funnel, rows)


def causes(rows: pl.DataFrame) -> Blocks:
    if not {"cause", "cause_weight"} <= set(rows.columns) or not rows["cause"].count():
        return
    shares = cause_shares(rows, []).select(cause="_cause", share="_share", low="_low", high="_high")
    shares = shares.sort("share", "cause", descending=[True, False])
    commonest = [f"{_in_words(cause)} at {with_interval(*share)}" for cause, *share in shares.head(3).iter_rows()]
    if commonest:
        yield finding(f"A judge read {rows['cause'].count():,} wrong rows, and most often found {listed(commonest)}.")
    yield figure(plots.causes, rows)
    about = pl.col("^cause_(description|quote)$").drop_nulls().first()
    described = rows.group_by("cause").agg(about.name.map(lambda name: name.removeprefix("cause_")))
    yield note("Each cause's share of the wrong rows of all runs, with a passage that shows it.")
    yield table(shares.join(described, on="cause", maintain_order="left"), interval_of="share")


def symptoms(rows: pl.DataFrame) -> Blocks:
    if rows["correct"].drop_nulls().n_unique() < 2:
        return
    names, sides = symptom_rates(rows)
    if len(sides) < 2:
        return
    right, wrong = sides[True], sides[False]
    # Two 95% intervals part by chance about once in 200, which leaves room for the number of symptoms.
    if telling := [name for name in names if (wrong[f"{name}_low"] or 0) > (right[f"{name}_high"] or 1)]:
        name = telling[0]
        yield sentence(
            f"Within a run, the symptom “{_in_words(name)}” is commoner in answers graded wrong: "
            f"{percent(wrong[name], 1)} have it, and {percent(right[name], 1)} of the right ones."
        )
        yield figure(plots.symptoms, rows)


def phrases(rows: pl.DataFrame) -> Blocks:
    if not rows.select(mostly_decided(undecided(rows).mean())).item():
        return
    for text in ("question", "response"):
        if text not in rows.columns or not rows[text].count() or not rows["correct"].count():
            continue
        found = patterns(rows, text, top=10)
        if found.is_empty():
            continue
        yield figure(plots.patterns, found)
        shown = found.drop("text", "value", "regex")
        yield table(shown, f"Table: phrases in the {text}", interval_of="effect", shares=_PHRASES, headings=_PHRASES)


def examples(rows: pl.DataFrame) -> Blocks:
    failed = _may_fail(rows).filter(pl.col("failure_mode") != "correct")
    # Ordered by a digest, so that the sample is the same each time but is not just the first run's first rows.
    shuffled = failed.sort(pl.struct("run", "task_id", "sample").hash())
    drawn = shuffled.unique(["failure_mode", "task_id"], keep="first", maintain_order=True)
    commonest = _commonest(failed["failure_mode"])[:_MOST_MODES]
    for mode, count in sorted(commonest, key=lambda each: each[0] == "ungraded"):
        some = drawn.filter(failure_mode=mode).head(SAMPLES)
        yield heading(f"{_in_words(mode).capitalize()}: {count:,}, with {some.height} shown")
        yield from map(transcript, some.iter_rows(named=True))
