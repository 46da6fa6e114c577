"""The sections on where the runs are weak, and how they fail there."""

from typing import Any

import polars as pl

import qakit.plots as plots
from qakit.errors import quietly
from qakit.failures.topics import with_topics
from qakit.scores.formulas import LEVEL
from qakit.scores.summary import score_columns, summarize
from qakit.scores.undecided import undecided
from qakit.views.rendering import counted, percent
from qakit.views.reporting.blocks import Blocks, Text, finding, listed, note, with_interval
from qakit.views.reporting.figures import figure
from qakit.views.reporting.mode_words import PLAIN_MODES, deed
from qakit.views.reporting.scores import summary_table
from qakit.views.reporting.tables import table

_NAMED = 3  # domains in a sentence
_CORRECT, _MIDDLE = pl.col("correct"), (pl.col("low") + pl.col("high")) / 2


def _pooled(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return the scored and undecided rows as one run. A group would look weak for having had the weaker runs."""
    runs = rows["run"].n_unique()
    kept = (pl.col("run").n_unique().over("task_id") == runs) & (_CORRECT.is_not_null() | undecided(rows))
    light = score_columns(rows.with_columns(_kept=kept), [*keys, "_kept", "failure_mode"]).filter("_kept")
    name = rows["run"][0] if runs == 1 else f"{runs} runs pooled"
    return light.with_columns(run=pl.lit(name), sample=pl.int_range(pl.len()))


def _against_rest(pooled: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return each group's summary, with its `lead` over the others of its parent and their accuracy, `rest`."""
    with quietly():  # the sentences say what is undecided
        groups = summarize(pooled, by=keys)
    # A range alone is significant only if it lies wholly to one side of the rest's.
    usual = ((_MIDDLE * pl.col("n")).sum() / pl.sum("n")).over("run", *keys[:-1])
    return groups.with_columns(
        lead=pl.coalesce("versus_rest", _MIDDLE - usual), rest=pl.col("accuracy") - pl.col("versus_rest")
    )


def _weak(groups: pl.DataFrame, keys: list[str]) -> list[dict[str, Any]]:
    weak = groups.drop_nulls(keys[-1]).filter(pl.col("versus_rest_p") < LEVEL, pl.col("lead") < 0)
    return weak.sort("lead", *keys).to_dicts()


def _share(group: dict[str, Any]) -> str:
    if group["accuracy"] is None:
        return f"{percent(group['low'])} to {percent(group['high'])}"
    return percent(group["accuracy"])


def _opening(rows: pl.DataFrame) -> str:
    """Say which rows are pooled, if there are several runs."""
    runs = rows["run"].n_unique()
    if runs == 1:
        return ""
    is_shared = rows.select((pl.col("run").n_unique().over("task_id") == runs).all()).item()
    return "Over all runs, " if is_shared else "Over the runs' shared tasks, "


def _found(rows: pl.DataFrame, text: str) -> Text:
    said = _opening(rows) + text
    return finding(said[0].upper() + said[1:])


def domains(rows: pl.DataFrame) -> Blocks:
    if rows["domain"].n_unique() == 1 or not rows["correct"].count():
        return
    pooled = _pooled(rows, ["domain"])
    groups = _against_rest(pooled, ["domain"])
    weak, tested = _weak(groups, ["domain"]), groups["versus_rest_p"].count()
    if len(weak) == 1:
        (one,) = weak
        rest = "" if one["rest"] is None else f", against {percent(one['rest'], 1)} elsewhere"
        score = with_interval(one["accuracy"], one["low"], one["high"])
        yield _found(rows, f"the domain {one['domain']} is weak: {score}{rest}.")
    elif weak:
        weak.sort(
            key=lambda group: (group["low"] + group["high"]) / 2 if group["accuracy"] is None else group["accuracy"]
        )
        named = listed([f"{group['domain']} ({_share(group)})" for group in weak], _NAMED + 1)
        yield _found(rows, f"{len(weak)} of the {groups.height:,} domains are weaker than the rest: {named}.")
    elif tested > 1 and groups["accuracy"].has_nulls():
        yield finding(f"Too many rows are undecided to tell whether any of the {groups.height:,} domains is weaker.")
    elif tested > 1:
        yield finding(
            f"None of the {groups.height:,} domains is weaker than the rest by more than chance would explain."
        )
    yield from _failures_there(pooled, ["domain"], weak[:_NAMED], "elsewhere")

    if groups.height:
        yield figure(plots.accuracy, groups.sort(pl.coalesce("accuracy", _MIDDLE)).drop("lead", "rest"))
        yield summary_table(groups.drop("run"), "Table: accuracy by domain")
    if (runs := rows["run"].n_unique()) > 1:
        with quietly():
            by_run = summarize(rows, by="domain")
        yield (
            figure(plots.accuracy, by_run) if runs <= 4 else figure(plots.heatmap, by_run.drop("ungraded", "undecided"))
        )
        yield summary_table(by_run, "Table: each run's accuracy by domain")


def topics(rows: pl.DataFrame) -> Blocks:
    keys = ["domain", "topic"]
    if "topic" not in rows.columns:
        rows = with_topics(rows.select(pl.exclude("messages")))
    pooled = _pooled(rows, keys)
    groups = _against_rest(pooled, keys)
    if not (weak := _weak(groups, keys)):
        return
    one, is_split = weak[0], rows["domain"].n_unique() > 1
    others = f"the rest of {one['domain']}" if is_split else "the rest"
    rest = "" if one["rest"] is None else f", against {percent(one['rest'])} in {others}"
    found = f"“{one['topic']}”, at {_share(one)} on {counted(one['tasks'], 'task')}{rest}"
    if len(weak) == 1:
        yield _found(rows, f"one topic is weaker than {others}: {found.removesuffix(f' in {others}')}.")
    else:
        than = "the rest of their domain" if is_split else "the rest"
        yield _found(rows, f"{len(weak)} topics are weaker than {than}. The widest gap is in {found}.")
    yield from _failures_there(pooled, keys, weak[:1], f"in {others}")
    yield figure(plots.topics, groups.drop("lead", "rest"), top=min(12, groups["versus_rest_p"].lt(LEVEL).sum()))
    yield summary_table(pl.DataFrame(weak, schema=groups.schema).drop("run"), "Table: the weak topics")


def _failures_there(pooled: pl.DataFrame, keys: list[str], places: list[dict[str, Any]], elsewhere: str) -> Blocks:
    """Name the failure mode that is most clearly commoner among a weak group's wrong answers than among the rest's."""
    if not places:
        return
    failed = pooled.filter(_CORRECT.ne_missing(True))
    modes = sorted(set(failed.drop_nulls("correct")["failure_mode"]) - set(PLAIN_MODES))
    if not modes:
        return
    # With a mode in the place of `correct`, summarize tests its share, whatever the undecided rows hold.
    has_mode = [pl.when(_CORRECT.is_not_null()).then(pl.col("failure_mode") == mode) for mode in modes]
    shares = pl.concat(
        _against_rest(failed.with_columns(correct=marks), keys).with_columns(mode=pl.lit(mode))
        for mode, marks in zip(modes, has_mode, strict=True)
    )
    there = shares.join(pl.DataFrame(places, schema=pooled.select(keys).schema), keys, nulls_equal=True)
    found = there.filter(pl.col("versus_rest_p") * len(modes) < LEVEL, pl.col("versus_rest") > 0)
    if found.is_empty():
        wrong = failed.filter(~_CORRECT, *(pl.col(key).eq_missing(places[0][key]) for key in keys))
        seen = wrong.filter(pl.col("failure_mode").is_in(modes))["failure_mode"]
        place = f"in {places[0]['domain']}" if len(keys) == 1 else "in that topic"
        subject = f"the {counted(wrong.height, 'answer')} graded wrong {place}"
        said = f"Rules find no cause for {subject}."
        if mode := seen.mode().min():
            count = int((seen == mode).sum())
            said = f"Of {subject}, {count:,} {deed(str(mode), count)}."
            said += f" No fault is clearly commoner there than {elsewhere}."
        yield (finding if len(keys) == 1 else note)(said)
        return
    found = found.sort("versus_rest", "mode", descending=True)
    one = found.row(0, named=True)
    place = f"In {one['domain']}" if len(keys) == 1 else "In that topic"
    yield finding(
        f"{place}, {percent(one['accuracy'])} of the wrong answers {deed(one['mode'])}, "
        f"against {percent(abs(round(one['rest'], 9)))} {elsewhere}."
    )
    shown = found.select(
        keys[-1],
        pl.col("mode").str.replace_all("_", " "),
        "accuracy",
        "low",
        "high",
        "rest",
        wrong=pl.col("n") - pl.col("ungraded"),
    )
    headings = {"accuracy": "Share of wrong answers", "rest": "Elsewhere", "wrong": "Wrong answers"}
    yield table(shown, shares=["rest"], headings=headings)
