"""The sections on what went wrong."""

import polars as pl

import qakit.plots as plots
from qakit.failures.diagnosis.shares import cause_shares
from qakit.failures.patterns import patterns
from qakit.failures.symptoms import search_progress, symptom_flags
from qakit.plots.symptom_rates import symptom_rates
from qakit.scores.summary import fixed_labels
from qakit.views.rendering import percent
from qakit.views.reporting.blocks import (
    SAMPLES,
    Blocks,
    figure,
    finding,
    heading,
    listed,
    note,
    transcript,
    with_interval,
)
from qakit.views.reporting.tables import table

_PHRASES = {"mean_with": "Accuracy with it", "mean_without": "Accuracy without it", "effect": "Effect on accuracy"}


def _commonest(names: pl.Series) -> list[tuple[str, int]]:
    counts = names.drop_nulls().alias("name").value_counts()
    return list(counts.sort("count", "name", descending=[True, False]).iter_rows())


def _in_words(name: str) -> str:
    return name.replace("_", " ")


def _may_fail(rows: pl.DataFrame) -> pl.DataFrame:
    """Leave out the rows that are ungraded only for want of a reference."""
    return rows.filter(pl.col("reference").is_not_null() | (pl.col("failure_mode") != "ungraded"))


def modes(rows: pl.DataFrame) -> Blocks:
    if (rows := _may_fail(rows)).is_empty():
        return
    wrong = rows["failure_mode"].filter(~rows["correct"].cast(pl.Boolean))
    shares = [f"{_in_words(mode)} ({percent(count / len(wrong))})" for mode, count in _commonest(wrong)[:3]]
    if len(shares) > 1:
        yield finding(f"Of the {len(wrong):,} wrong rows, the commonest failures are {listed(shares)}.")
    elif shares:
        yield finding(f"Every wrong row ({len(wrong):,} in all) has the failure mode “{_in_words(wrong[0])}”.")
    if rows["domain"].n_unique() > 1 or rows["run"].n_unique() == 1:
        yield figure(plots.failure_modes, rows)
    if rows["run"].n_unique() > 1:
        yield figure(plots.failure_modes, rows, by="run")
    counts = rows.group_by("run", "failure_mode").len().sort("failure_mode")
    counts = counts.pivot("failure_mode", index="run", values="len").fill_null(0)
    runs = rows.select("run").unique(maintain_order=True)
    yield table(runs.join(counts, "run", maintain_order="left"), "Table: rows in each mode")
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
    if not rows["correct"].count():
        return
    names, sides = symptom_rates(rows)
    if len(sides) == 2:
        right, wrong = sides[True], sides[False]
        # Two 95% intervals part by chance about once in 200, which leaves room for the number of symptoms.
        telling = [name for name in names if (wrong[f"{name}_low"] or 0) > (right[f"{name}_high"] or 1)]
        for name in telling[:1]:
            yield finding(
                f"The symptom that most sets wrong rows apart is “{_in_words(name)}”: "
                f"{percent(wrong[name], 1)} have it, and {percent(right[name], 1)} of the right ones."
            )
    yield figure(plots.symptoms, rows)


def symptom_shares(rows: pl.DataFrame) -> Blocks:
    seen = [flag for flag in symptom_flags(rows) if flag.any()]
    if not seen:
        yield note("No row has a symptom.")
        return
    yield note("The share of rows that have each symptom.")
    by_run = rows.select("run", *seen).group_by("run", maintain_order=True)
    yield table(by_run.agg(pl.len().alias("n"), pl.all().mean()), shares=[flag.name for flag in seen])


def phrases(rows: pl.DataFrame) -> Blocks:
    for text in ("question", "response"):
        if text not in rows.columns or not rows[text].count() or not rows["correct"].count():
            continue
        found = patterns(rows, text, top=10)
        if found.is_empty():
            yield note(f"No phrase in the {text} goes with accuracy by more than chance would explain.")
            continue
        yield figure(plots.patterns, found)
        shown = found.drop("text", "value", "regex")
        yield table(shown, f"Table: phrases in the {text}", interval_of="effect", shares=_PHRASES, headings=_PHRASES)


def examples(rows: pl.DataFrame) -> Blocks:
    failed = _may_fail(rows).filter(pl.col("failure_mode") != "correct")
    # Ordered by a digest, so that the sample is the same each time but is not just the first run's first rows.
    shuffled = failed.sort(pl.struct("run", "task_id", "sample").hash())
    drawn = shuffled.unique(["failure_mode", "task_id"], keep="first", maintain_order=True)
    for mode, count in _commonest(failed["failure_mode"]):
        some = drawn.filter(failure_mode=mode).head(SAMPLES)
        yield heading(f"{_in_words(mode).capitalize()}: {some.height} of {count:,}")
        yield from map(transcript, some.iter_rows(named=True))
