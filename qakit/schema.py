"""The columns each stage adds, and their types."""

import json
from collections.abc import Collection, Iterable, Mapping

import polars as pl

from qakit.errors import QakitError

Columns = Mapping[str, pl.DataType]

_TEXT, _COUNT, _NUMBER = pl.String(), pl.Int64(), pl.Float64()
TOOL_CALL = pl.Struct({"id": _TEXT, "name": _TEXT, "arguments": _TEXT})
# `name` and `tool_call_id` are set on tool results. An assistant's `content` holds its thinking, inside tags.
MESSAGE = pl.Struct(
    {"role": _TEXT, "content": _TEXT, "tool_calls": pl.List(TOOL_CALL), "tool_call_id": _TEXT, "name": _TEXT}
)

TASK: Columns = {
    "task_id": _TEXT,
    "source_id": _TEXT,
    "env": _TEXT,
    "split": _TEXT,
    "domain": _TEXT,
    "cluster": _TEXT,
    "question": _TEXT,
    "reference": _TEXT,
    "aliases": pl.List(_TEXT),
    "prompt": _TEXT,
}
RUN: Columns = {
    "run": _TEXT,
    "model": _TEXT,
    "config": _TEXT,
    "sample": _COUNT,
    "messages": pl.List(MESSAGE),
    "response": _TEXT,
    "thinking": _TEXT,
    "answer": _TEXT,
    "stop": _TEXT,
    "turns": _COUNT,
    "tool_calls": _COUNT,
    "input_tokens": _COUNT,
    "output_tokens": _COUNT,
    "cost_usd": _NUMBER,
    "seconds": _NUMBER,
    "error": _TEXT,
}
GRADE: Columns = {
    "grader": _TEXT,
    "verdict": _TEXT,
    "correct": pl.Boolean(),
    "rationale": _TEXT,
    "grade_cost_usd": _NUMBER,
    "grade_error": _TEXT,
}
# `rubric` is a name. `weights` is JSON text, {component: weight}; each component has a column `r_<component>`.
REWARD: Columns = {"reward": _NUMBER, "rubric": _TEXT, "weights": _TEXT}
_STAGES = {"load_tasks": TASK, "run_agent": RUN, "grade": GRADE, "reward_breakdown": REWARD}
_TELLTALE = {
    "load_tasks": ["task_id"],
    "run_agent": ["stop", "sample"],
    "grade": ["verdict", "grader", "correct"],
    "reward_breakdown": ["rubric", "reward"],
}
_FAILURE_MODES = ("failure_mode", "suspect_reference")

ROW_KEY = ["run", "task_id", "sample"]
FAILED_STOPS = ["error", "skipped"]
STOPS = ["answered", "no_answer", "max_turns", "max_tokens", "refused", *FAILED_STOPS]


def message(role: str, content: pl.Expr) -> pl.Expr:
    return pl.struct(role=pl.lit(role), content=content).cast(MESSAGE, strict=False)


def require(frame: object, columns: Iterable[str], caller: str) -> None:
    """Refuse anything but a polars frame with these columns, naming the function that adds what is missing."""
    if not isinstance(frame, pl.DataFrame):
        raise QakitError(
            f"{caller} needs a polars DataFrame, not a {type(frame).__name__}. Call load_tasks or load_runs first."
        )
    missing = [name for name in columns if name not in frame.columns]
    if not missing:
        return
    makers = {**_STAGES, "failure_modes": _FAILURE_MODES}
    stage = next((stage for stage, adds in makers.items() if any(name in adds for name in missing)), None)
    fix = f"Call {stage} first." if stage else f"The frame has: {', '.join(frame.columns)}."
    raise QakitError(f"{caller} needs the column{'s' * (len(missing) > 1)} {', '.join(missing)}. {fix}")


def require_unique_rows(frame: pl.DataFrame, caller: str) -> None:
    """Refuse a frame that holds one rollout twice, since it would be counted twice."""
    require(frame, ROW_KEY, caller)
    keys = frame.select(ROW_KEY)
    if keys.height and keys.n_unique() < keys.height:
        run, task, sample = keys.filter(keys.is_duplicated()).row(0)
        raise QakitError(
            f"{caller} got run {run!r}, task {task}, sample {sample} more than once. "
            "Give each run its own name= in run_agent or load_runs."
        )


def weights_of(frame: pl.DataFrame) -> dict[str, dict[str, float]]:
    """Map each value of the `weights` column to the weights it spells."""
    if "rubric" not in frame.columns or "weights" not in frame.columns:
        return {}
    return {text: json.loads(text) for text in frame["weights"].drop_nulls().unique(maintain_order=True)}


def components_of(frame: pl.DataFrame) -> list[str]:
    """List the reward components that a frame holds. A user's own column may start with `r_` too."""
    names = dict.fromkeys(name for weights in weights_of(frame).values() for name in weights)
    return [name for name in names if f"r_{name}" in frame.columns]


def drop_from(frame: pl.DataFrame, stage: str) -> pl.DataFrame:
    """Drop the columns of `stage` and of every later one. If such a stage never ran, its names are the user's own."""
    later = list(_STAGES)[list(_STAGES).index(stage) :]
    ran = [each for each in later if any(name in frame.columns for name in _TELLTALE[each])]
    stale = [name for each in ran for name in _STAGES[each]] + [f"r_{name}" for name in components_of(frame)]
    if "grade" in later:
        stale += _FAILURE_MODES
    if "run_agent" in ran:
        stale += ["label", "label_note"]  # they were about the old answers
    return set_aside(frame.drop(stale, strict=False), {name for each in later for name in _STAGES[each]})


def set_aside(frame: pl.DataFrame, taken: Collection[str]) -> pl.DataFrame:
    """Rename each column whose name is taken to `source_<name>`."""
    names = {name: f"source_{name}" for name in frame.columns if name in taken}
    for name in names:
        while names[name] in taken or names[name] in frame.columns:
            names[name] += "_"
    return frame.rename(names)


def nested(name: str, cells: Iterable[object], dtype: pl.DataType) -> pl.Series:
    """Make a column of lists or structs. polars builds one many times faster from JSON than from Python objects."""
    return pl.Series(name, [json.dumps(cell) for cell in cells], pl.String).str.json_decode(dtype)
