"""The page that `qakit report` writes."""

import base64
import io
import json
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

import qakit.plots as plots
from qakit.analysis.advantages import advantages
from qakit.analysis.audit import audit_reward
from qakit.analysis.causes import cause_shares
from qakit.analysis.comparison import compare
from qakit.analysis.failures import failure_modes
from qakit.analysis.grading import agreement
from qakit.analysis.leaderboard import leaderboard
from qakit.analysis.paid import IS_PAID, has_paid_reward, payments
from qakit.analysis.patterns import patterns
from qakit.analysis.reward_breakdown import reward_breakdown
from qakit.analysis.scores import fixed_labels, pass_at_k, require_graded, summarize
from qakit.analysis.steps import pooled_steps
from qakit.analysis.symptoms import symptom_flags
from qakit.analysis.tasks import summarize_tasks
from qakit.analysis.trends import trends
from qakit.envs import find_environment
from qakit.errors import QakitError, QakitWarning
from qakit.plots.canvas import pyplot
from qakit.plots.paid import FEW_STEPS
from qakit.schema import components_of, drop_from, require_frame, step_key, weights_of
from qakit.text import shorten
from qakit.views.html import STYLE, escape, row_html, table_html

# A second line of defence behind escaping: the page can run nothing and load nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_PAGE_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 62em; margin: 2em auto;
  padding: 0 1em; overflow-wrap: break-word; }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc; }
h3 { margin: 1.8em 0 0.4em; }
img { display: block; max-width: 100%; margin: 1em 0; }
nav a { color: #0072b2; margin-right: 1em; }
summary { cursor: pointer; }
section > details { margin: 0.4em 0; }
section > details > .qk { margin: 0.5em 0 1em 1.1em; }
.note { color: #666; }
"""
_DPI, _TABLE_ROWS, _SAMPLES = 192, 500, 3
_TOP = 20  # rows of a ranked table
Section = Callable[[pl.DataFrame], Iterator[str]]


def write_report(frame: pl.DataFrame, path: str | os.PathLike[str]) -> Path:
    """Write the tables, figures and sample failures of a graded frame as one HTML page that needs no other file.

    A training run need not be graded.
    """
    if is_training(require_frame(frame, "The report")) and "correct" not in frame.columns:
        frame = frame.with_columns(correct=pl.lit(None, pl.Boolean))
    require_graded(frame, "The report", "env", "domain", "question", "reference", "answer")
    if frame.is_empty():
        raise QakitError("The report needs at least one row, and the runs have none.")
    envs = frame.partition_by("env", maintain_order=True)
    links = "".join(f'<a href="#env-{number}">{escape(rows["env"][0])}</a>' for number, rows in enumerate(envs))
    body = [
        "<h1>qakit report</h1>",
        _note(
            f"Runs: {frame['run'].n_unique():,}. Tasks: {frame['task_id'].n_unique():,}. Rows: {frame.height:,}, of "
            f"which {frame['correct'].null_count():,} are ungraded and count in no accuracy. Intervals are 95%."
        ),
        f"<nav>{links}</nav>" * (len(envs) > 1),
    ]
    for number, rows in enumerate(envs):
        body.append(f'<h2 id="env-{number}">{escape(rows["env"][0])}</h2>')
        body += _sections(rows)
    head = (
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta http-equiv="x-dns-prefetch-control" content="off">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>qakit report</title><style>{_PAGE_STYLE}{STYLE}</style>"
    )
    page = "\n".join(['<!doctype html><html lang="en">', f"<head>{head}</head><body>", *body, "</body></html>\n"])
    target = Path(path).expanduser()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(page, encoding="utf-8")
    except OSError as error:
        raise QakitError(f"Cannot write the report to {target} ({error.strerror}). Name another file.") from None
    return target


def is_training(frame: pl.DataFrame) -> bool:
    return bool(step_key(frame)) and frame["step"].count() > 0


def _sections(rows: pl.DataFrame) -> Iterator[str]:
    """Give one environment's sections. Those that describe a model take a training run at its last step."""
    sections = dict(_SECTIONS)
    latest = rows
    if is_training(rows):
        training = rows.drop_nulls("step")
        yield from (_section(title, write, training) for title, write in _TRAINING_SECTIONS.items())
        latest = rows.filter(pl.col("step").eq_missing(pl.col("step").max().over("run")))
        if latest.height < rows.height:
            steps = ", ".join(map(str, latest["step"].drop_nulls().unique().sort()))
            yield _note(f"The sections below take each run at its last step ({steps}), unless they say otherwise.")
        del sections["Training signal"]
        if not latest["correct"].count():
            yield _section("Symptoms", _symptom_shares, latest)
            return
    # Saved modes will not do: whether a reference is suspect depends on the runs that stand together here.
    latest = failure_modes(latest)
    for title, write in sections.items():
        # Few rows are diagnosed or labelled, and they may come from any step.
        yield _section(title, write, rows if write in (_causes, _agreement) else latest)


def _section(title: str, write: Section, rows: pl.DataFrame) -> str:
    """Give a section, if it has anything to say. Warnings go on the page, whose reader never saw the terminal."""
    parts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", QakitWarning)
        try:
            for part in write(rows):
                parts.append(part)
        except QakitError as error:
            parts.append(_note(f"Not shown: {error}"))
    said = dict.fromkeys(
        "The figure's font lacks some characters; the table has them." if "missing from font" in text else text
        for text in (str(warning.message) for warning in caught)
    )
    return f"<section><h3>{title}</h3>{''.join([*parts, *map(_note, said)])}</section>" if parts else ""


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def _table(table: pl.DataFrame, folded: str = "") -> str:
    table = table.drop(column.name for column in table if table.height and not column.count())
    markup = table_html(table, _TABLE_ROWS)
    return f"<details><summary>{folded}</summary>{markup}</details>" if folded else markup


def _figure(draw: Callable[..., Any], frame: pl.DataFrame, **options: Any) -> str:
    with pyplot().ioff(), pyplot().style.context("default"):
        try:
            ax = draw(frame, **options)
        except QakitError as error:
            return _note(f"Not drawn: {error}")
        image = io.BytesIO()
        try:
            ax.figure.savefig(image, format="png", dpi=_DPI)
        finally:
            pyplot().close(ax.figure)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img alt="{escape(ax.get_title("left"))}" width="{ax.figure.get_figwidth() * 110:.0f}" src="{source}">'


def _trends(rows: pl.DataFrame) -> Iterator[str]:
    if rows["step"].n_unique() < 2:
        return
    found = trends(rows)
    changes = found.drop_nulls("onset").drop("over", "regex", "curve")
    yield _figure(plots.trends, found)
    if changes.is_empty():
        yield _note("No measure changed by more than chance would explain.")
        return
    yield _note(
        f"Measures that changed: {changes.height:,}, strongest first. An onset is the step where a change began."
    )
    yield _table(changes.head(_TOP))


def _paid(rows: pl.DataFrame) -> Iterator[str]:
    if not has_paid_reward(rows) or not rows["paid_reward"].count():
        return
    by_step = summarize(rows, by="step")
    figures = pl.col(r"^(run|step|domain|n|ungraded|accuracy|paid_reward|paid_compared|wrong_paid|right_unpaid)$")
    gains = pl.col("paid_gain", "accuracy_gain", "share_from_accuracy")
    yield _figure(plots.paid_reward, by_step)
    yield _table(by_step.select(figures, gains), "Table: paid reward and accuracy by step")
    if not rows["correct"].count():
        yield _note("The rows are ungraded. With references and --judge, this sets the reward against correctness.")
        return
    if "grader" in rows.columns:
        graders = ", ".join(rows["grader"].drop_nulls().unique(maintain_order=True).head(5))
        yield _note(f"Graded by: {graders}. A trainer's own verdicts cannot show its mistakes; --judge grades again.")
    if rows["domain"].n_unique() > 1:
        by_domain = summarize(rows, ["domain", "step"] if pooled_steps(rows) <= FEW_STEPS else "domain")
        yield _figure(plots.paid_reward, by_domain)
        yield _table(by_domain.select(figures), "Table: paid reward and accuracy by domain")
    was_paid = payments(rows).select(IS_PAID).to_series()
    for title, parted in {
        "Wrong answers that were paid": rows.filter(was_paid & ~rows["correct"]),
        "Right answers that were not paid": rows.filter(~was_paid & rows["correct"]),
    }.items():
        # The latest steps first, and there the domains in which it happens most.
        order = [pl.col("step"), pl.len().over("step", "domain"), pl.col("task_id").hash()]
        some = parted.sort(order, descending=True).unique("task_id", keep="first", maintain_order=True).head(_SAMPLES)
        if some.height:
            yield f"<h4>{title}: {some.height} of {parted.height:,}</h4>"
        for row in some.iter_rows(named=True):
            yield _transcript(row, f"Step {row['step']}, paid {row['paid_reward']:g}: ")


def _signal_by_step(rows: pl.DataFrame) -> Iterator[str]:
    if has_paid_reward(rows) and rows["paid_reward"].count():
        rows = drop_from(rows, "reward_breakdown")  # training saw what was paid, whatever was scored since
    elif "reward" not in rows.columns:
        return
    seen = advantages(rows)
    for run in seen.partition_by("run", maintain_order=True):
        yield _figure(plots.advantages, run, by="step")
    shares = seen.select("run", "step", "no_signal_share", "shaping_only_share", "inverted_pairs")
    yield _table(shares.unique(maintain_order=True), "Table: training signal by step")


def _transcript(row: dict[str, Any], prefix: str = "") -> str:
    summary = escape(prefix + shorten(row["question"] or row["task_id"], 130))
    return f"<details><summary>{summary}</summary>{row_html(row)}</details>"


def _scores(rows: pl.DataFrame) -> Iterator[str]:
    overall = summarize(rows)
    yield _table(overall.select(pl.exclude("^(precision|coverage)_.*$")))
    if overall.height > 1:
        yield _figure(plots.accuracy, overall)
    if rows["domain"].n_unique() > 1:
        by_domain = summarize(rows, by="domain")
        yield _figure(plots.accuracy if overall.height <= 4 else plots.heatmap, by_domain)
        yield _table(by_domain, "Table: accuracy by domain")


def _leaderboard(rows: pl.DataFrame) -> Iterator[str]:
    if rows["run"].n_unique() > 1:
        table = leaderboard(rows)
        yield _figure(plots.leaderboard, table)
        yield _table(table.drop("value_name").with_columns(pl.col("beats").list.join(", ")), "Table: leaderboard")


def _differences(rows: pl.DataFrame) -> Iterator[str]:
    first, *others = rows.partition_by("run", maintain_order=True)
    others = [run for run in others if run["task_id"].is_in(first["task_id"].implode()).any()]
    if not others:
        return
    overall = pl.concat([compare(first, run) for run in others])
    yield _note(
        f"Against the first run, {first['run'][0]}. Each run is tested by itself, with no correction for the others."
    )
    unused = [name for name in ("only_a", "only_b", "ungraded") if not overall[name].sum()]
    yield _table(overall.drop("run_a", "p_unadjusted", *unused))
    if len(others) > 1 or rows["domain"].n_unique() == 1:
        yield _figure(plots.differences, overall)
    else:
        by_domain = compare(first, others[0], by="domain")
        yield _figure(plots.differences, by_domain)
        yield _table(by_domain, "Table: differences by domain, with p-values corrected for their number")


def _repeated(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the runs that have several samples of a task."""
    return rows.filter((pl.len() > pl.col("task_id").n_unique()).over("run"))


def _samples(rows: pl.DataFrame) -> Iterator[str]:
    if (rows := _repeated(rows)).height:
        table = pass_at_k(rows)
        yield _figure(plots.pass_at_k, table)
        yield _table(table, "Table: pass@k")


def _failures(rows: pl.DataFrame) -> Iterator[str]:
    yield _figure(plots.failure_modes, rows)
    if rows["run"].n_unique() > 1:
        yield _figure(plots.failure_modes, rows, by="run")
    counts = rows.group_by("run", "failure_mode").len().sort("failure_mode")
    counts = counts.pivot("failure_mode", index="run", values="len").fill_null(0)
    yield _table(
        rows.select("run").unique(maintain_order=True).join(counts, "run", maintain_order="left"),
        "Table: rows in each mode",
    )
    if fixed_labels(rows["env"][0]):
        yield _figure(plots.confusion, rows)
    if (env := find_environment(rows["env"][0])) and env.search_steps:
        yield _figure(plots.search_funnel, rows)


def _symptoms(rows: pl.DataFrame) -> Iterator[str]:
    if rows["correct"].count():
        yield _figure(plots.symptoms, rows)


def _symptom_shares(rows: pl.DataFrame) -> Iterator[str]:
    flags = symptom_flags(rows)
    seen = [flag for flag in flags if flag.any()]
    if not seen:
        yield _note("No row has a symptom.")
        return
    yield _note("The share of rows that have each symptom.")
    shares = rows.select("run", *seen).group_by("run", maintain_order=True)
    yield _table(shares.agg(pl.len().alias("n"), pl.all().mean()))


def _patterns(rows: pl.DataFrame) -> Iterator[str]:
    for text in ("question", "response"):
        if text not in rows.columns or not rows[text].count():
            continue
        found = patterns(rows, text, top=10)
        if found.is_empty():
            yield _note(f"No phrase in the {text} goes with accuracy by more than chance would explain.")
            continue
        yield _figure(plots.patterns, found)
        yield _table(found.drop("text", "value", "regex"), f"Table: phrases in the {text}")


def _causes(rows: pl.DataFrame) -> Iterator[str]:
    if not {"cause", "cause_weight"} <= set(rows.columns) or not rows["cause"].count():
        return
    yield _figure(plots.causes, rows)
    shares = cause_shares(rows, []).select(cause="_cause", share="_share", low="_low", high="_high")
    about = (
        pl.col("^cause_(description|quote)$").drop_nulls().first().name.map(lambda name: name.removeprefix("cause_"))
    )
    described = shares.join(rows.group_by("cause").agg(about), on="cause")
    yield _note("Each cause's share of the wrong rows of all runs, with a passage that shows it.")
    yield _table(described.sort("share", "cause", descending=[True, False]))


def _rewards(rows: pl.DataFrame) -> Iterator[str]:
    # A rubric of one component says nothing that accuracy has not.
    shaped = {text: weights for text, weights in weights_of(rows).items() if sum(map(bool, weights.values())) > 1}
    for text in shaped:
        scored = rows.filter(pl.col("weights") == text)
        yield _note(
            f"Rubric {scored['rubric'][0]}: {', '.join(f'{name} × {w:g}' for name, w in shaped[text].items())}."
        )
        if not scored["reward"].count():
            yield _note("No row has a reward: the rows are ungraded, or lack the reply that the rubric reads.")
            continue
        yield _figure(plots.reward_components, scored)
        yield _figure(plots.reward_components, scored, by="correct")
        means = pl.col("reward", *(f"r_{name}" for name in components_of(scored))).mean()
        yield _table(
            scored.group_by("run", maintain_order=True).agg(means), "Table: mean of each component, unweighted"
        )
        yield from _audit(scored)


def _audit(scored: pl.DataFrame) -> Iterator[str]:
    rubric, weights = scored["rubric"][0], json.loads(scored["weights"][0])
    # A frame records weights but not the code of a user's components. Audit only a reward that can be made again.
    try:
        again = reward_breakdown(scored, rubric, weights=weights)["reward"]
        same = again.round(6).equals(scored["reward"].round(6))
    except QakitError:
        same = False
    if not same:
        yield _note("This reward has components of your own. To audit it, pass them to audit_reward.")
        return
    audit = audit_reward(scored, rubric, weights=weights)
    yield _figure(plots.reward_audit, audit)
    yield _table(audit.drop("env", "rubric", "weights"), "Table: reward audit")


def _signal(rows: pl.DataFrame) -> Iterator[str]:
    if "reward" in rows.columns and (rows := _repeated(rows))["reward"].count():
        seen = advantages(rows)
        yield _figure(plots.advantages, seen)
        shares = seen.select("run", "no_signal_share", "shaping_only_share", "inverted_pairs")
        yield _table(shares.unique(maintain_order=True), "Table: training signal")


def _agreement(rows: pl.DataFrame) -> Iterator[str]:
    if "label" in rows.columns and rows["label"].count():
        table = agreement(rows, by="run")
        yield _figure(plots.agreement, table)
        yield _table(table, "Table: agreement")


def _examples(rows: pl.DataFrame) -> Iterator[str]:
    failed = rows.filter(pl.col("failure_mode") != "correct")
    # Ordered by a digest, so that the sample is the same each time but is not just the first run's first rows.
    drawn = failed.sort(pl.struct("run", "task_id", "sample").hash()).unique(
        ["failure_mode", "task_id"], keep="first", maintain_order=True
    )
    for mode, count in (
        failed.group_by("failure_mode").len().sort("len", "failure_mode", descending=[True, False]).rows()
    ):
        some = drawn.filter(pl.col("failure_mode") == mode).head(_SAMPLES)
        yield f"<h4>{escape(mode)}: {some.height} of {count:,}</h4>"
        for row in some.iter_rows(named=True):
            yield _transcript(row)


def _suspects(rows: pl.DataFrame) -> Iterator[str]:
    if rows["run"].n_unique() < 3:
        return
    tasks = summarize_tasks(rows)
    suspects = tasks.drop_nulls("proposed_reference")
    if suspects.height:
        yield _note(
            f"On {suspects.height:,} of {tasks.height:,} tasks, the runs that agree on another answer outweigh those "
            "that give the reference. The most suspect come first. Models share mistakes, so read before you correct."
        )
        columns = ["task_id", "question", "reference", "proposed_reference", "solve_rate", "suspicion"]
        yield _table(suspects.select(columns).head(_TOP))


_TRAINING_SECTIONS: dict[str, Section] = {
    "Trends": _trends,
    "Paid against true": _paid,
    "Training signal by step": _signal_by_step,
}
_SECTIONS: dict[str, Section] = {
    "Accuracy": _scores,
    "Leaderboard": _leaderboard,
    "Paired differences": _differences,
    "Several samples": _samples,
    "Failure modes": _failures,
    "Causes": _causes,
    "Symptoms": _symptoms,
    "Patterns": _patterns,
    "Reward": _rewards,
    "Training signal": _signal,
    "Agreement with labels": _agreement,
    "References that may be wrong": _suspects,
    "Sample failures": _examples,
}
