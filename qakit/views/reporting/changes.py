"""The section on what changed during training, with a reply from before and after each change."""

import math
from typing import Any

import polars as pl

import qakit.plots as plots
from qakit.errors import quietly
from qakit.failures.symptoms import symptom_flags
from qakit.plots.trends import level
from qakit.scores.paid import IS_PAID, has_paid_reward, payments
from qakit.scores.undecided import undecided
from qakit.text import shorten
from qakit.training.trend import trends
from qakit.training.trend.phases import FALL, RISE, Level, Phase, phases
from qakit.views.rendering import percent
from qakit.views.reporting.blocks import (
    TOP,
    Advice,
    Blocks,
    Need,
    Transcript,
    finding,
    heading,
    note,
    sentence,
    transcript,
)
from qakit.views.reporting.figures import figure
from qakit.views.reporting.tables import table

MOST_RUNS = 3  # that get sentences in the summary
_MOST_CHANGES = 3  # that get examples, in each run
_STEP, _REPLY = pl.col("step"), pl.col("response")
_BLANK = pl.when(_REPLY.is_not_null()).then(pl.col("answer").is_null())
_SCORES = ("reward", "accuracy", "component")
_SUBJECTS = {
    "length": "the mean length of a reply, in characters,",
    "no_signal_share": "the share of tasks whose samples are all paid alike",
    "answer_variety": "the variety of answers",
    "answer_variety_within_task": "the variety of a task's answers",
}


def named(run: pl.DataFrame, rows: pl.DataFrame) -> str:
    """Return the name by which a sentence tells this run from the others, or "" if there are none."""
    return str(run["run"][0]) if rows["run"].n_unique() > 1 else ""


def in_run(name: str, text: str) -> str:
    return f"In {name}, {text}" if name else text[0].upper() + text[1:]


def when(move: Phase) -> str:
    return _dated(move.onset, move.earliest, move.latest, move.previous)


def _dated(onset: int, earliest: int, latest: int, previous: int) -> str:
    """Date a change no more exactly than the rows allow. `previous` is the step before the `earliest`."""
    if earliest - previous > 1:
        return f"between steps {previous} and {latest}"
    return f"at step {onset}" if earliest == latest else f"at about step {onset} ({earliest} to {latest})"


def _level(level: Level, kind: str) -> str:
    steps = f"step {level.first}" if level.first == level.last else f"steps {level.first}–{level.last}"
    if level.mean is None:
        return f"between {percent(level.low)} and {percent(level.high)} ({steps})"
    return f"{f'{level.mean:.3g}' if kind == 'reward' else percent(level.mean)} ({steps})"


def from_to(move: Phase, kind: str = "share") -> str:
    return f"from {_level(move.before, kind)} to {_level(move.after, kind)}"


def _verb(move: Phase) -> str:
    return "rose" if move.direction == RISE else "fell"


def _main(moves: list[Phase]) -> Phase:
    return next((move for move in moves if move.direction == FALL), moves[0])


def _story(subject: str, moves: list[Phase], kind: str = "share") -> str:
    """Tell a score's fall first, and then what came before and after it."""
    main = _main(moves)
    start = "" if main.previous == main.before.first and main.latest == main.after.last else f", beginning {when(main)}"
    said = f"{subject} {_verb(main)} {from_to(main, kind)}{start}."
    if moves[0] is not main:
        said += f" It had risen from {_level(moves[0].before, kind)}."
    if moves[-1] is not main:
        said += f" It then rose to {_level(moves[-1].after, kind)}."
    return said


def changes(rows: pl.DataFrame) -> Blocks:
    rows = rows.filter(_STEP.n_unique().over("run") > 1)
    if rows.is_empty():
        return
    with quietly():  # the figure says what is undecided
        found = trends(rows)
    drawn, examples = [], []
    for place, run in enumerate(rows.partition_by("run", maintain_order=True)):
        scores = _score_phases(run)
        own = _with_phases(found.filter(run=run["run"][0]), scores)
        blanks = _rises(run, _BLANK) if _has_replies(run) else []
        for number, text in enumerate(_sentences(run, scores, blanks, own)):
            is_brief = place < MOST_RUNS and not (named(run, rows) and number)  # several runs get a sentence each
            yield (finding if is_brief else sentence)(in_run(named(run, rows), text))
        if blanks and _paid_blanks(run, blanks[-1]) > 0.5:
            advice = (
                f"Stop paying for replies with no answer, and train again from step {blanks[-1].previous} or earlier."
            )
            yield Advice(Need.REWARD, advice)
        drawn.append(own)
        if _has_replies(run) and place < MOST_RUNS:
            examples += _before_and_after(run, named(run, rows), blanks, own)
    # Each run's scores come before any run's other measures.
    shown = pl.concat(drawn).sort(pl.int_range(pl.len()).over("run"), maintain_order=True)
    yield figure(plots.trends, shown)
    yield from examples
    if (changed := shown.drop_nulls("onset")).height:
        changed = changed.drop("over", "regex", "curve", "kind", "p_value", *([] if len(drawn) > 1 else ["run"]))
        yield table(changed.head(TOP), "Table: the clearest changes")
        yield note("An onset is the step where a change began.")


def _paid_blanks(run: pl.DataFrame, move: Phase) -> float:
    """Return the share that was paid of the replies with no answer, where their rise has led."""
    if not has_paid_reward(run):
        return 0.0
    late = run.with_columns(payments(run)).filter(_STEP.is_between(move.after.first, move.after.last), _BLANK)
    return late.select(IS_PAID.mean()).item() or 0.0


def _rises(run: pl.DataFrame, marks: pl.Expr) -> list[Phase]:
    return [move for move in phases(run, RISE, marks) if move.direction == RISE]


def _has_replies(run: pl.DataFrame) -> bool:
    return run.schema.get("response") == pl.String and run["response"].count() > 0


def _score_phases(run: pl.DataFrame) -> dict[str, list[Phase]]:
    """Return the phases of accuracy and of the reward, under their names in `trends`."""
    found = {}
    if run["correct"].count():
        ends = pl.when(undecided(run)).then(False), pl.when(undecided(run)).then(True)
        found["accuracy"] = phases(run, FALL, pl.col("correct"), ends)
    for name in ("paid_reward", "reward"):
        if name in run.columns and run[name].count():
            reward = pl.col(name).cast(pl.Float64)
            reward = pl.when(reward.is_finite()).then(reward)
            is_open = pl.when(undecided(run))
            found[name] = phases(run, FALL, reward, (is_open.then(reward.min()), is_open.then(reward.max())))
            break
    return found


def _with_phases(found: pl.DataFrame, scores: dict[str, list[Phase]]) -> pl.DataFrame:
    """Put the scores first, each with the change that its sentence tells, and keep one of any equal curves."""
    rows = found.to_dicts()
    for row in rows:
        if row["kind"] in _SCORES and row["measure"] in scores:
            row |= dict.fromkeys(["onset", "onset_low", "onset_high"])
            if moves := scores[row["measure"]]:
                main = _main(moves)
                row |= {"onset": main.onset, "onset_low": main.earliest, "onset_high": main.latest}
                row |= {"before": main.before.mean, "after": main.after.mean}
    order = list(scores)
    rows.sort(key=lambda row: order.index(row["measure"]) if row["measure"] in order else len(order))
    return pl.DataFrame(rows, schema=found.schema).unique("curve", keep="first", maintain_order=True)


def _behaviours(found: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the strongest change of each kind in what the model writes, phrases first."""
    changed = found.drop_nulls(["onset", "before", "after"]).filter(~pl.col("kind").is_in([*_SCORES, "signal"]))
    rising_first = changed.sort(
        (pl.col("kind") == "phrase") & (pl.col("after") < pl.col("before")), maintain_order=True
    )
    kinds = rising_first.unique("kind", keep="first", maintain_order=True)
    return kinds.sort(pl.col("kind") != "phrase", pl.col("kind") == "variety", maintain_order=True).to_dicts()


def _subject(change: dict[str, Any]) -> str:
    name = change["measure"]
    if change["kind"] == "phrase":
        return f"the share of replies with “{shorten(name, 60)}”"
    if change["kind"] == "symptom":
        return f"the share of replies with the symptom “{name.replace('_', ' ')}”"
    return _SUBJECTS.get(name) or str(name)


def _sentences(
    run: pl.DataFrame, scores: dict[str, list[Phase]], blanks: list[Phase], found: pl.DataFrame
) -> list[str]:
    said = []
    if scores.get("accuracy"):
        said.append(_story("accuracy", scores["accuracy"]))
    else:
        rewards = [moves for name, moves in scores.items() if name != "accuracy" and moves]
        said += [_story("the mean reward", moves, "reward") for moves in rewards]
        if said and "accuracy" in scores:
            said[0] += " No change in accuracy is clear."
    for move in _rises(run, undecided(run)) if "accuracy" in scores else ():
        said.append(f"undecided answers rose {from_to(move)}, beginning {when(move)}, and could hide a fall.")
    for move in blanks:
        late = run.filter(_STEP.is_between(move.after.first, move.after.last), _BLANK)["response"]
        reply, count = late.value_counts().sort("count", "response", descending=True).row(0)
        which = f"“{shorten(reply, 60)}”" if reply.strip() else "empty"
        usual = f" Most of those are {which}." if count > len(late) / 2 else ""
        if paid := _paid_blanks(run, move):
            usual += f" The reward paid for {percent(paid)} of them."
        said.append(f"replies with no answer rose {from_to(move)}, beginning {when(move)}.{usual}")
    for change in _behaviours(found)[: 0 if blanks else 1]:
        before, after = (level(change[end], change["kind"]) for end in ("before", "after"))
        previous = run.select(_STEP.filter(change["onset_low"] > _STEP).max()).item()
        date = _dated(change["onset"], change["onset_low"], change["onset_high"], previous)
        date = f", beginning {date}" if run["step"].n_unique() > 2 else ""
        said.append(f"{_subject(change)} went from {before} to {after}{date}.")
    return said or ["no score, and nothing in the replies, changed by more than chance would explain."]


def _before_and_after(run: pl.DataFrame, name: str, blanks: list[Phase], found: pl.DataFrame) -> list[Any]:
    """Return a typical reply from each side of each change. Changes at one step share a pair."""
    run = run.drop_nulls("response")
    by_onset: dict[int, tuple[str, Any, bool]] = {}
    for move in blanks:
        by_onset[move.onset] = ("replies with no answer", _BLANK, True)
    for change in _behaviours(found):
        if change["kind"] != "variety" or not by_onset:  # one reply shows little of that
            subject = _subject(change).removeprefix("the share of ").rstrip(",")
            by_onset.setdefault(change["onset"], (subject, change, change["after"] > change["before"]))
    for measure, onset in found.filter(pl.col("kind").is_in(_SCORES))["measure", "onset"].drop_nulls().rows():
        if measure == "accuracy" or not by_onset:
            by_onset.setdefault(onset, (measure.replace("_", " "), None, True))

    blocks: list[Any] = []
    for onset, (subject, sign, rose) in list(by_onset.items())[:_MOST_CHANGES]:
        stop = min((later for later in by_onset if later > onset), default=math.inf)
        early, late = run.filter(onset > _STEP), run.filter(_STEP.is_between(onset, stop, "left"))
        if early.is_empty() or late.is_empty():
            continue
        after = _typical(_showing(late, sign, rose))
        early = _showing(early, sign, not rose)
        same_task = early.filter(task_id=after["task_id"])
        blocks.append(heading(in_run(name, f"before and after step {onset}: {subject}")))
        blocks += [at_step(_typical(same_task if same_task.height else early)), at_step(after)]
    return blocks


def _showing(rows: pl.DataFrame, sign: pl.Expr | dict[str, Any] | None, has_it: bool) -> pl.DataFrame:
    """Keep the rows that have what changed, or that lack it, if there are any."""
    if isinstance(sign, pl.Expr):
        marks = rows.select(sign).to_series()
    elif sign and sign["regex"]:
        marks = rows["response"].str.contains(sign["regex"])
    elif sign and sign["kind"] == "symptom":
        marks = symptom_flags(rows)[sign["measure"]]
    else:
        return rows
    return rows.filter(marks == has_it) if (marks == has_it).any() else rows


def _typical(rows: pl.DataFrame) -> dict[str, Any]:
    """Return the reply of middling length at the last of these rows' steps."""
    last = rows.filter(_STEP.max() == _STEP).sort(_REPLY.str.len_chars(), maintain_order=True)
    return last.row(last.height // 2, named=True)


def at_step(row: dict[str, Any]) -> Transcript:
    paid = "" if row.get("paid_reward") is None else f", paid {row['paid_reward']:g}"
    return transcript(row, f"Step {row['step']}{paid}:")
