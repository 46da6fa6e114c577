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
from qakit.analysis.comparison import compare
from qakit.analysis.failures import failure_modes
from qakit.analysis.grading import agreement
from qakit.analysis.reward_breakdown import reward_breakdown
from qakit.analysis.scores import fixed_labels, pass_at_k, require_graded, summarize
from qakit.envs import find_environment
from qakit.errors import QakitError, QakitWarning
from qakit.plots.canvas import pyplot
from qakit.schema import components_of, weights_of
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
Section = Callable[[pl.DataFrame], Iterator[str]]


def write_report(frame: pl.DataFrame, path: str | os.PathLike[str]) -> Path:
    """Write the tables, figures and sample failures of a graded frame as one HTML page that needs no other file."""
    require_graded(frame, "The report", "env", "domain", "question", "reference", "answer")
    if frame.is_empty():
        raise QakitError("The report needs at least one row, and the runs have none.")
    # Saved modes will not do: whether a reference is suspect depends on the runs that stand together here.
    frame = failure_modes(frame)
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
        body += [_section(title, write, rows) for title, write in _SECTIONS.items()]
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


def _scores(rows: pl.DataFrame) -> Iterator[str]:
    overall = summarize(rows)
    yield _table(overall.select(pl.exclude("^(precision|coverage)_.*$")))
    if overall.height > 1:
        yield _figure(plots.accuracy, overall)
    if rows["domain"].n_unique() > 1:
        by_domain = summarize(rows, by="domain")
        yield _figure(plots.accuracy if overall.height <= 4 else plots.heatmap, by_domain)
        yield _table(by_domain, "Table: accuracy by domain")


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
            summary = escape(shorten(row["question"] or row["task_id"], 130))
            yield f"<details><summary>{summary}</summary>{row_html(row)}</details>"


def _suspects(rows: pl.DataFrame) -> Iterator[str]:
    wrong = rows.filter("suspect_reference", ~pl.col("correct"))
    if wrong.height:
        tasks = wrong.group_by("task_id", maintain_order=True).agg(
            pl.first("question", "reference"), usual_answer=pl.col("answer").drop_nulls().mode().sort().first()
        )
        yield _note("On these tasks nearly every run gives the same other answer.")
        yield _table(tasks, f"Table: {tasks.height:,} of {rows['task_id'].n_unique():,} tasks")


_SECTIONS: dict[str, Section] = {
    "Accuracy": _scores,
    "Paired differences": _differences,
    "Several samples": _samples,
    "Failure modes": _failures,
    "Reward": _rewards,
    "Training signal": _signal,
    "Agreement with labels": _agreement,
    "References that may be wrong": _suspects,
    "Sample failures": _examples,
}
