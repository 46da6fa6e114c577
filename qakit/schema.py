"""The columns that each function adds: their names, their types, and the stage on which they depend.

A frame carries no record of who made a column, since polars keeps none through Parquet, `concat` or `filter`. qakit's
columns are recognised by marker columns: `signal` beside `scaled_advantage` and `outranks` came from `advantages`,
and `signal` alone is the user's. To add a column, put it in its function's `ColumnSet`. A function that is not a stage
calls `make_room` before it writes.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import polars as pl

from qakit.errors import QakitError

Columns = Mapping[str, pl.DataType]

_TEXT, _COUNT, _NUMBER, _FLAG = pl.String(), pl.Int64(), pl.Float64(), pl.Boolean()
TOOL_CALL = pl.Struct({"id": _TEXT, "name": _TEXT, "arguments": _TEXT})
# `name` and `tool_call_id` are set on tool results. An assistant's `content` holds its thinking, inside tags.
MESSAGE = pl.Struct(
    {"role": _TEXT, "content": _TEXT, "tool_calls": pl.List(TOOL_CALL), "tool_call_id": _TEXT, "name": _TEXT}
)

ROW_KEY = ["run", "task_id", "sample"]
FAILED_STOPS = ["error", "skipped"]
STOPS = ["answered", "no_answer", "max_turns", "max_tokens", "refused", *FAILED_STOPS]
FOLDS = ["held_out", "tune"]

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
# Worked out from `answer`. A saved run may lack it, and a task file may have a column of this name.
READING: Columns = {"final_answer": _TEXT}
GRADE: Columns = {
    "grader": _TEXT,
    "verdict": _TEXT,
    "correct": _FLAG,
    "rationale": _TEXT,
    "grade_cost_usd": _NUMBER,
    "grade_error": _TEXT,
}
# Optional: grades that were loaded from a file may lack these.
JUDGE_TOKENS: Columns = {"grade_input_tokens": _COUNT, "grade_output_tokens": _COUNT}
# The whole list that `grade` was given, where `grader` is the one that decided the row. Optional too.
GRADERS: Columns = {"graders": _TEXT}
# `rubric` is a name. `weights` is JSON text, {component: weight}; each component has a column `r_<component>`.
REWARD: Columns = {"reward": _NUMBER, "rubric": _TEXT, "weights": _TEXT}
# On a row without a reference, a reward component that reads one of these does not count.
NEED_REFERENCE = ("reference", "aliases", "verdict", "correct", "rationale")
CRITERION = pl.Struct(
    {"criterion": _TEXT, "points": _NUMBER, "tags": pl.List(_TEXT), "verdict": _TEXT, "met": _FLAG, "rationale": _TEXT}
)

TYPES: Columns = {**TASK, **RUN, **GRADE, **REWARD}
# A source's own column may not have one of these names, and is loaded as `source_<name>`.
RESERVED = frozenset(TYPES)
STAGES = ["load_tasks", "run_agent", "grade", "reward_breakdown"]


@dataclass(frozen=True)
class ColumnSet:
    """The columns that one function adds."""

    function: str
    stage: str  # they are stale once this stage, or an earlier one, is repeated
    columns: Columns
    markers: tuple[str, ...]  # marker columns: some of the columns, which a user is unlikely to have together
    needed: int = 2  # how many marker columns show that the function ran
    never_null: str | None = None  # a marker column that alone identifies the function's rows
    reserved: bool = (
        False  # other functions read these names unchecked, so the stage already sets a user's column aside
    )

    def is_in(self, frame: pl.DataFrame) -> bool:
        types = frame.schema
        found = [name for name in self.markers if types.get(name) in (self.columns[name], pl.Null)]
        return len(found) >= self.needed

    def made_rows(self, frame: pl.DataFrame) -> pl.Expr:
        """Mark the rows that the function saw. After a `concat`, the other rows may hold the user's values."""
        if self.never_null:
            return pl.col(self.never_null).is_not_null()
        return pl.any_horizontal(pl.col(name).is_not_null() for name in self.markers if name in frame.columns)


_RUN = ColumnSet("run_agent", "run_agent", {**RUN, **READING}, ("sample", "stop", "messages", "config"), reserved=True)
_GRADE = ColumnSet(
    "grade",
    "grade",
    {**GRADE, **JUDGE_TOKENS, **GRADERS},
    ("grader", "verdict", "grade_cost_usd", "grade_error"),
    reserved=True,
)
_REWARD = ColumnSet("reward_breakdown", "reward_breakdown", REWARD, ("rubric", "weights"), reserved=True)
# `reward_judges` is JSON text, {component: model}. Each such component has a tag's columns, or a checklist's.
JUDGING = ColumnSet(
    "reward_breakdown",
    "reward_breakdown",
    {
        "reward_judges": _TEXT,
        "reward_cost_usd": _NUMBER,
        "reward_input_tokens": _COUNT,
        "reward_output_tokens": _COUNT,
        "reward_error": _TEXT,
        "reward_checksum": _TEXT,
    },
    markers=("reward_judges", "reward_cost_usd", "reward_error"),
)
FAILURE_MODES = ColumnSet(
    "failure_modes",
    "grade",
    {"failure_mode": _TEXT, "suspect_reference": _FLAG, "symptoms": pl.List(_TEXT)},
    markers=("failure_mode", "suspect_reference"),
    never_null="suspect_reference",
    reserved=True,
)
OTHER_CAUSE = "other"
# `cause_list` is JSON text, {cause: description}, with all the causes from which the row's own was chosen.
DIAGNOSIS = ColumnSet(
    "diagnose",
    "grade",
    {
        "cause": _TEXT,
        "cause_description": _TEXT,
        "cause_detail": _TEXT,
        "cause_quote": _TEXT,
        "cause_shortened": _FLAG,
        "cause_weight": _NUMBER,
        "cause_list": _TEXT,
        "cause_cost_usd": _NUMBER,
        "cause_error": _TEXT,
    },
    markers=("cause_detail", "cause_quote", "cause_weight", "cause_list", "cause_cost_usd", "cause_error"),
    needed=3,
)
FLIPPED = ("verdict", "correct", "rationale", "grader")
FLIPS = ColumnSet(
    "flips",
    "grade",
    {f"{name}_{when}": GRADE[name] for name in FLIPPED for when in ("before", "after")},
    markers=("verdict_before", "verdict_after", "grader_before", "grader_after"),
    needed=3,
)
FLIP_GAINS = ColumnSet(
    "flips",
    "grade",
    {"change": _TEXT, "gain": _NUMBER, "gain_low": _NUMBER, "gain_high": _NUMBER, "p_value": _NUMBER},
    markers=("gain_low", "gain_high", "p_value"),
    needed=3,
)
# Each component also has a column `advantage_<component>`.
ADVANTAGES = ColumnSet(
    "advantages",
    "reward_breakdown",
    {
        "advantage": _NUMBER,
        "scaled_advantage": _NUMBER,
        "signal": _TEXT,
        "outranks": pl.List(_COUNT),
        "no_signal_share": _NUMBER,
        "shaping_only_share": _NUMBER,
        "inverted_pairs": _COUNT,
    },
    markers=("scaled_advantage", "outranks", "no_signal_share", "shaping_only_share", "inverted_pairs"),
)
# What a trainer recorded about a rollout. Grading or scoring it again changes neither.
TRAINING = ColumnSet("load_runs", "run_agent", {"step": _COUNT, "paid_reward": _NUMBER}, ("step", "paid_reward"))
TOPICS = ColumnSet("with_topics", "load_tasks", {"topic": _TEXT, "topic_words": _TEXT}, ("topic", "topic_words"))
_COLUMN_SETS = [_RUN, TRAINING, _GRADE, _REWARD, JUDGING, FAILURE_MODES, DIAGNOSIS, FLIPS, FLIP_GAINS, ADVANTAGES]


def votes_type(label: pl.DataType) -> pl.DataType:
    return pl.List(pl.Struct({"annotator": _TEXT, "label": label, "note": _TEXT}))


# A label is about an answer, so it goes with run_agent. `fold` depends on the task alone, and never goes stale.
LABELS: Columns = {"label": _FLAG, "label_note": _TEXT, "label_queue": _TEXT, "label_votes": votes_type(_FLAG)}


def holds_votes(frame: pl.DataFrame, label: str = "label") -> bool:
    """Return whether a column of labels has each person's votes beside it."""
    fields = getattr(getattr(frame.schema.get(f"{label}_votes"), "inner", None), "fields", ())
    return [field.name for field in fields] == ["annotator", "label", "note"]


def labelled_columns(frame: pl.DataFrame) -> list[str]:
    """List the columns for which `with_labels` has added `<column>_label`."""
    names = [name.removesuffix("_label_votes") for name in frame.columns if name.endswith("_label_votes")]
    return [name for name in names if name != "source" and holds_votes(frame, f"{name}_label")]


def tag_columns(name: str, dtype: pl.DataType = _TEXT, *, cite: bool = False) -> ColumnSet:
    """Return the columns that `tag(name=name)` adds."""
    citation = {f"{name}_quote": _TEXT, f"{name}_message": _COUNT} if cite else {}
    details = {f"{name}_rationale": _TEXT, **citation, f"{name}_cost_usd": _NUMBER, f"{name}_error": _TEXT}
    return ColumnSet("tag", "run_agent", {name: dtype, **details}, tuple(details), needed=len(details))


def tags_of(frame: pl.DataFrame) -> dict[str, ColumnSet]:
    """Return the columns of each tag that a frame holds, by the tag's name."""
    names = [column.removesuffix("_rationale") for column in frame.columns if column.endswith("_rationale")]
    forms = [(name, tag_columns(name, cite=cite)) for name in names for cite in (False, True)]
    return {name: columns for name, columns in forms if columns.is_in(frame)}


def checklist_columns(name: str) -> ColumnSet:
    """Return the columns that a `Checklist` adds as the component `name`."""
    columns = {f"{name}_verdicts": pl.List(CRITERION), f"{name}_cost_usd": _NUMBER, f"{name}_error": _TEXT}
    return ColumnSet("reward_breakdown", "reward_breakdown", columns, tuple(columns), needed=len(columns))


def checklists_of(frame: pl.DataFrame) -> list[str]:
    """List the components whose verdicts on each criterion a frame holds."""
    named = [name.removesuffix("_verdicts") for name in frame.columns if name.endswith("_verdicts")]
    return [name for name in named if frame.schema[f"{name}_verdicts"] == pl.List(CRITERION)]


def judged_of(frame: pl.DataFrame) -> list[str]:
    """List the reward components that a judge gave."""
    if not JUDGING.is_in(frame) or "reward_judges" not in frame.columns:
        return []
    texts = frame["reward_judges"].drop_nulls().unique(maintain_order=True)
    return list(dict.fromkeys(name for text in texts for name in json.loads(text)))


def lacks_reference(frame: pl.DataFrame) -> pl.Expr:
    """Mark the rows that have no verdict only because their task has no reference."""
    if "reference" not in frame.columns:
        return pl.lit(False)
    has_failed = pl.col("stop").is_in(FAILED_STOPS).fill_null(False) if "stop" in frame.columns else pl.lit(False)
    return pl.col("correct").is_null() & pl.col("reference").is_null() & ~has_failed


def payable(frame: pl.DataFrame) -> pl.Expr:
    """Mark the rows that can have a reward. To pay the others would count a failure as a wrong answer."""
    return pl.col("correct").is_not_null() | lacks_reference(frame)


def require_frame(frame: object, caller: str) -> pl.DataFrame:
    """Refuse anything but a polars DataFrame, and say how to get one."""
    if isinstance(frame, pl.DataFrame):
        return frame
    kind = type(frame)
    from_pandas = any(base.__module__.partition(".")[0] == "pandas" for base in kind.__mro__)
    if isinstance(frame, pl.LazyFrame):
        given, fix = "LazyFrame", "Pass frame.collect()."
    elif from_pandas and hasattr(frame, "columns"):
        given, fix = "pandas one", "Pass pl.from_pandas(frame), or read it with load_tasks or load_runs."
    else:
        given, fix = kind.__name__, "Call load_tasks or load_runs first."
    raise QakitError(f"{caller} needs a polars DataFrame, not a {given}. {fix}")


def require(frame: object, columns: Iterable[str], caller: str) -> None:
    """Refuse anything but a polars frame with these columns, naming the function that adds what is missing."""
    present = require_frame(frame, caller).columns
    missing = [name for name in columns if name not in present]
    if not missing:
        return
    noun = "column" if len(missing) == 1 else "columns"
    maker = _maker_of(missing)
    fix = f"Call {maker} first." if maker else f"The frame has: {', '.join(present)}."
    raise QakitError(f"{caller} needs the {noun} {', '.join(missing)}. {fix}")


def _maker_of(names: Collection[str]) -> str | None:
    """Name the earliest function that adds one of these columns."""
    if any(name in TASK for name in names):
        return "load_tasks"
    for added in _COLUMN_SETS:
        if (added.reserved or added is DIAGNOSIS) and any(name in added.columns for name in names):
            return added.function
    return None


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


def step_key(frame: pl.DataFrame) -> list[str]:
    """Return ["step"] if the frame has training steps, and otherwise no key.

    A task file may have a `step` of its own. That one has no `paid_reward` beside it, and one value for each task.
    """
    if "step" not in frame.columns or not frame.schema["step"].is_numeric():
        return []
    if "paid_reward" in frame.columns:
        return ["step"]
    if "task_id" in frame.columns and frame.n_unique(["task_id", "step"]) > frame["task_id"].n_unique():
        return ["step"]
    return []


def weights_of(frame: pl.DataFrame) -> dict[str, dict[str, float]]:
    """Map each value of the `weights` column to the weights it encodes. Other text there is the user's own."""
    if "rubric" not in frame.columns or frame.schema.get("weights") != pl.String:
        return {}
    parsed = {}
    for text in frame["weights"].drop_nulls().unique(maintain_order=True):
        try:
            weights = json.loads(text)
        except ValueError:
            continue
        if isinstance(weights, dict):
            parsed[text] = weights
    return parsed


def components_of(frame: pl.DataFrame) -> list[str]:
    """List the reward components that a frame holds. A user's own column may start with `r_` too."""
    names = dict.fromkeys(name for weights in weights_of(frame).values() for name in weights)
    return [name for name in names if f"r_{name}" in frame.columns]


def drop_from(frame: pl.DataFrame, stage: str) -> pl.DataFrame:
    """Drop the columns of `stage`, of every later stage, and all that was derived from them.

    A user's own column under a name that these stages need is kept as `source_<name>`.
    """
    repeated = STAGES[STAGES.index(stage) :]
    affected = [added for added in (*tags_of(frame).values(), *_COLUMN_SETS) if added.stage in repeated]
    stale: dict[str, pl.Expr] = {}
    for added in affected:
        stale |= _made_columns(frame, added)
    if "run_agent" in repeated and _RUN.is_in(frame):
        labels = [*LABELS, *(name + end for name in labelled_columns(frame) for end in ("_label", "_label_votes"))]
        stale |= {name: labelled_rows(frame) for name in labels if name in frame.columns and name not in stale}
    reserved = {name for added in affected if added.reserved for name in added.columns}
    return set_aside(_drop(frame, stale), reserved)


def make_room(frame: pl.DataFrame, added: ColumnSet, also: Collection[str] = ()) -> pl.DataFrame:
    """Free the names that a function is about to add: drop its earlier results, and set the user's columns aside."""
    return set_aside(_drop(frame, _made_columns(frame, added)), {*added.columns, *also})


def labelled_rows(frame: pl.DataFrame) -> pl.Expr:
    """Mark the rows that went through `with_labels`. A `label` on any other row is the user's own."""
    if "label_note" in frame.columns and frame.schema.get("fold") == pl.String:
        return pl.col("fold").is_in(FOLDS)
    return pl.lit(False)


def _made_columns(frame: pl.DataFrame, added: ColumnSet) -> dict[str, pl.Expr]:
    """Map each column that a function left in this frame to the rows in which it holds that function's values."""
    if not added.is_in(frame):
        return {}
    rows = added.made_rows(frame)
    made = dict.fromkeys(added.columns, rows)
    if added is _REWARD:
        made |= {f"r_{name}": scored for name, scored in _scored_rows(frame).items()}
    if added is JUDGING:
        for name in judged_of(frame):
            made |= _made_columns(frame, checklist_columns(name)) or _made_columns(frame, tag_columns(name))
    if added is ADVANTAGES:
        made |= {f"advantage_{name}": rows for name in _scored_rows(frame)}
    return {name: rows for name, rows in made.items() if name in frame.columns}


def _scored_rows(frame: pl.DataFrame) -> dict[str, pl.Expr]:
    """Map each reward component to the rows whose rubric has it."""
    parsed = weights_of(frame)
    scored = {}
    for column in frame.columns:
        if not column.startswith("r_"):
            continue
        name = column.removeprefix("r_")
        if rubrics := [text for text, weights in parsed.items() if name in weights]:
            scored[name] = pl.col("weights").is_in(rubrics)
        elif frame[column].dtype == _NUMBER and not frame[column].count():
            scored[name] = pl.lit(True)  # a filter took away the rows whose rubric had it
    return scored


def _drop(frame: pl.DataFrame, made: Mapping[str, pl.Expr]) -> pl.DataFrame:
    """Drop qakit's columns, but keep what they hold in the rows that qakit did not make."""
    if not made:
        return frame
    all_made = frame.select(rows.fill_null(False).all().alias(name) for name, rows in made.items())
    for name, rows in made.items():
        if not all_made[name].item():
            frame = keep_own(frame, [name], made=rows)
    return frame.drop(list(made))


def keep_own(frame: pl.DataFrame, names: Iterable[str], made: pl.Expr | None = None) -> pl.DataFrame:
    """Copy the user's values in these columns to `source_<name>`, before they are overwritten.

    `made` marks the rows whose values are qakit's. Unlike `set_aside`, this leaves the columns there to be read.
    """
    for name in names:
        if name not in frame.columns:
            continue
        own = frame[name]
        if made is not None:
            own = frame.select(pl.when(made).then(None).otherwise(pl.col(name))).to_series()
            if not own.count():
                continue
        earlier = frame.get_column(f"source_{name}", default=None)
        # In frames that were concatenated, the other rows' values may have been set aside already.
        if earlier is not None and earlier.dtype == own.dtype and not (earlier != own).any():
            frame = frame.with_columns(earlier.fill_null(own))
        else:
            frame = frame.with_columns(own.alias(_source_name(name, frame.columns)))
    return frame


def set_aside(frame: pl.DataFrame, taken: Collection[str]) -> pl.DataFrame:
    """Rename each column whose name is taken to `source_<name>`."""
    for name in frame.columns:
        if name in taken:
            frame = frame.rename({name: _source_name(name, {*taken, *frame.columns})})
    return frame


def _source_name(name: str, used: Collection[str]) -> str:
    free = f"source_{name}"
    while free in used:
        free += "_"
    return free
