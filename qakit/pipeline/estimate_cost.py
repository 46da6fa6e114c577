"""`estimate_cost`: from a pilot to the bill of the full run."""

from typing import Any, NamedTuple

import polars as pl

from qakit.conversations import split_prompts, whole_prompt
from qakit.errors import QakitError, check_count, warn
from qakit.schema import FAILED_STOPS, JUDGING, require, require_unique_rows
from qakit.scores.undecided import how_to_decide, undecided

_MEASURES = ("usd", "input_tokens", "output_tokens")
_SOURCES = {
    "agent": ("cost_usd", "input_tokens", "output_tokens"),
    "judge": ("grade_cost_usd", "grade_input_tokens", "grade_output_tokens"),
    "reward": ("reward_cost_usd", "reward_input_tokens", "reward_output_tokens"),
}
_COLUMNS = {
    "run": pl.String(),
    "stage": pl.String(),
    **dict.fromkeys(["usd", "low", "high"], pl.Float64()),
    **dict.fromkeys(["input_tokens", "output_tokens", "tokens", "tokens_low", "tokens_high"], pl.Int64()),
}
_FEWEST_TASKS = 20  # a smaller pilot too often meets no costly task, so it gives no interval


class _Plan(NamedTuple):
    """The full run, as seen from one pilot."""

    rows: int
    tasks: int
    repeated: pl.Expr  # marks the pilot's rows that are part of it
    prompts: pl.DataFrame | None  # `task_id` and `length`
    samples: int


class _Estimate(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None


def estimate_cost(pilot: pl.DataFrame, tasks: pl.DataFrame | int, *, samples: int = 1) -> pl.DataFrame:
    """Return what running and grading all `tasks` (a frame or a count) would cost, from a small graded pilot.

    Reads the pilot's costs and tokens; it should be a random draw of 50 tasks or so, and under 20 give no interval.
    Returns a row for each `run` and `stage` (`agent`, `judge`, `total`): `usd` with `low` and `high` (95%),
    `input_tokens`, `output_tokens`, and their sum `tokens` with `tokens_low` and `tokens_high`. Calls that are cached
    already are counted too. If a judge gives rewards, pass the pilot through `reward_breakdown`: the stage `reward`
    is then those calls.

    >>> qa.estimate_cost(qa.grade(qa.run_agent(qa.load_tasks(tasks, n=50), "gpt-6-luna")), tasks, samples=4)
    """
    require(pilot, ["stop", "reference", *_SOURCES["agent"], "verdict", "grade_cost_usd"], "estimate_cost")
    require_unique_rows(pilot, "estimate_cost")
    check_count("samples", samples)
    if pilot.is_empty():
        raise QakitError("estimate_cost got a pilot with no rows. Run and grade about 50 tasks first.")
    if "prompt" in pilot.columns:
        pilot = pilot.with_columns(whole_prompt(pilot))
    plan = _plan(pilot, tasks, int(samples))
    lines = []
    for (run,), rows in pilot.group_by("run", maintain_order=True):
        lines += [{"run": run, **line} for line in _stages(str(run), rows, plan)]
    return pl.DataFrame(lines, schema=_COLUMNS)


def _plan(pilot: pl.DataFrame, tasks: Any, samples: int) -> _Plan:
    if hasattr(tasks, "__index__") or isinstance(tasks, float):
        check_count("tasks", tasks, least=0)
        return _Plan(int(tasks) * samples, int(tasks), pl.lit(False), None, samples)
    require(tasks, ["task_id", "env", "prompt"], "estimate_cost")
    tasks = split_prompts(tasks.unique("task_id"))
    tasks = tasks.with_columns(whole_prompt(tasks))
    if "env" in pilot.columns and (untried := sorted(set(tasks["env"]) - set(pilot["env"]))):
        raise QakitError(
            f"The pilot has no task of {', '.join(untried)}, whose cost may be quite different. "
            "Draw it from all tasks, or estimate each environment with a pilot of its own."
        )
    prompts = tasks.select("task_id", length=pl.col("prompt").str.len_bytes())
    if "prompt" not in pilot.columns:
        return _Plan(tasks.height * samples, tasks.height, pl.lit(False), None, samples)
    same_prompt = pl.struct("task_id", "prompt").is_in(
        tasks.select(pl.struct("task_id", "prompt")).to_series().implode()
    )
    return _Plan(tasks.height * samples, tasks.height, same_prompt & (pl.col("sample") < samples), prompts, samples)


def _stages(run: str, pilot: pl.DataFrame, plan: _Plan) -> list[dict[str, Any]]:
    stages = [stage for stage in _SOURCES if stage != "reward" or JUDGING.is_in(pilot)]
    rows = _finished(run, pilot)
    rows = rows.select(
        "task_id",
        pl.col("prompt").str.len_bytes().alias("length") if plan.prompts is not None else pl.lit(0).alias("length"),
        plan.repeated.alias("repeated"),
        *(_measure(rows, stage, measure) for stage in stages for measure in _MEASURES),
    )
    stretch = _stretch(run, rows, plan)
    rows = rows.with_columns(
        pl.sum_horizontal((f"{stage} {name}" for stage in stages), ignore_nulls=False).alias(f"total {name}")
        for name in _MEASURES
    )
    lines = []
    for stage in (*stages, "total"):
        usd, inputs, outputs = (pl.col(f"{stage} {name}") for name in _MEASURES)
        more = stretch if stage in ("agent", "total") else _Stretch()  # only the agent's price of input is known
        cost = _total(rows, usd, plan, more.usd)
        tokens = _total(rows, inputs + outputs, plan, more.tokens)
        counts = {
            "input_tokens": _total(rows, inputs, plan, more.tokens).value,
            "output_tokens": _total(rows, outputs, plan).value,
            **dict(zip(["tokens", "tokens_low", "tokens_high"], tokens, strict=True)),
        }
        whole = {name: None if count is None else round(count) for name, count in counts.items()}
        lines.append({"stage": stage, "usd": cost.value, "low": cost.low, "high": cost.high, **whole})
    for stage in stages:
        _warn_of_unknown_costs(run, stage, rows[f"{stage} usd"])
    return lines


def _finished(run: str, pilot: pl.DataFrame) -> pl.DataFrame:
    """Leave out the rows that met an outage, since they cost less than they will."""
    grader_failed = pl.col("verdict").is_null() & pl.col("reference").is_not_null() & ~undecided(pilot)
    if JUDGING.is_in(pilot):
        grader_failed |= pl.col("reward_error").is_not_null()
    failed = pl.col("stop").is_in(FAILED_STOPS)
    finished = pilot.filter(~failed, ~grader_failed)
    if finished.is_empty():
        raise QakitError(
            f"No row of the pilot {run!r} was run and graded; `error`, `grade_error` or `reward_error` says why."
        )
    was_stopped = failed | pl.col("grader").is_not_null() if "grader" in pilot.columns else failed
    if (cut_off := pilot.filter(was_stopped, undecided(pilot))).height:
        raise QakitError(
            f"{cut_off.height} of the {pilot.height} rows of the pilot {run!r} were cut off, and they may be the "
            f"costly ones. {how_to_decide(cut_off)}"
        )
    if left_out := pilot.height - finished.height:
        warn(f"{left_out} of the {pilot.height} rows of the pilot {run!r} failed in an outage and are left out.")
    return finished


def _measure(rows: pl.DataFrame, stage: str, measure: str) -> pl.Expr:
    source = _SOURCES[stage][_MEASURES.index(measure)]
    value = pl.col(source) if source in rows.columns else pl.lit(None)
    if stage == "judge" and "grader" in rows.columns:  # no other grader asks a model
        by_judge = pl.col("grader").str.starts_with("judge ").fill_null(False)
        value = value.fill_null(pl.when(~by_judge).then(0))
    if stage == "reward":
        value = pl.when(pl.col("reward_judges").is_null()).then(0).otherwise(value)
    return value.cast(pl.Float64).fill_nan(None).alias(f"{stage} {measure}")


def _warn_of_unknown_costs(run: str, stage: str, usd: pl.Series) -> None:
    if not usd.has_nulls():
        return
    flag = "--price" if stage == "agent" else "--judge-price"
    warn(
        f"The {stage}'s cost is unknown in {usd.null_count()} of the {usd.len()} rows of the pilot {run!r}, so the "
        f"estimate has no dollars for it. Set a price with Model(name, price=(input, output)) or {flag}, in dollars "
        "per million tokens, and repeat the pilot: it comes from the cache."
    )


class _Stretch(NamedTuple):
    """How the rows still to run differ from the pilot's, by the length of their prompts."""

    tokens: float = 0.0  # more input in each row
    usd: float = 0.0  # and what that costs


def _stretch(run: str, rows: pl.DataFrame, plan: _Plan) -> _Stretch:
    from qakit.pipeline import forecasts

    if plan.prompts is None:
        return _Stretch()
    repeated = rows.filter("repeated")
    rows_left = plan.rows - repeated.height
    lengths = plan.prompts["length"].cast(pl.Float64)
    then = rows["length"].cast(pl.Float64)
    if not rows_left or not then.sum():
        return _Stretch()
    length_left = (float(lengths.sum()) * plan.samples - float(repeated["length"].cast(pl.Float64).sum())) / rows_left
    length_then = float(then.sum()) / then.len()
    gap = length_left - length_then
    drawn = rows.unique("task_id")["length"].to_numpy()
    if abs(gap) > 0.1 * length_then and not forecasts.could_be_drawn_from(drawn, lengths.to_numpy()):
        raise QakitError(
            f"The other prompts are {length_left / length_then:.2f} times as long as those of the pilot {run!r}, "
            "so their replies may differ too. Draw the pilot at random: qa.load_tasks(tasks, n=50). "
            "To scale this one up as it is, pass the number of tasks."
        )
    counted = rows.select("length", "agent input_tokens", "agent output_tokens", "agent usd").cast(pl.Float64)
    length, inputs, outputs, usd = (column.to_numpy() for column in counted)
    tokens = gap * forecasts.tokens_per_byte(length, inputs)
    return _Stretch(tokens, tokens * forecasts.input_price(inputs, outputs, usd))


def _total(rows: pl.DataFrame, value: pl.Expr, plan: _Plan, extra: float = 0.0) -> _Estimate:
    """Add what the pilot's own rows cost to a forecast of the others, each of which costs `extra` more."""
    from qakit.pipeline import forecasts

    rows = rows.select("task_id", "repeated", value=value)
    if rows["value"].has_nulls():
        return _Estimate()
    repeated = rows.filter("repeated")
    known = float(repeated["value"].sum())
    rows_left = plan.rows - repeated.height
    if not rows_left:
        return _Estimate(known, known, known)
    # Samples of one task are alike, so a task counts once.
    by_task = rows.group_by("task_id").agg(pl.col("value").mean())["value"].sort().to_numpy()
    mean = max(0.0, by_task.mean() + extra)
    if len(by_task) < _FEWEST_TASKS:
        return _Estimate(known + rows_left * mean)
    tasks_left = plan.tasks - repeated.group_by("task_id").len().filter(pl.col("len") == plan.samples).height
    low, high = forecasts.mean_of_next(by_task, tasks_left)
    low, high = max(0.0, low + extra), high + extra
    return _Estimate(known + rows_left * mean, known + rows_left * min(low, mean), known + rows_left * max(high, mean))
