"""What `trends` follows in every run: each measure is a number for each row, or null."""

from dataclasses import dataclass

import polars as pl

from qakit.failures.symptoms import symptom_flags
from qakit.replies import FINAL_ANSWER
from qakit.schema import FAILED_STOPS, components_of
from qakit.scores.intervals import read_value
from qakit.scores.undecided import MOST_UNDECIDED, Scale, undecided
from qakit.training.advantages import TIE

_STEP, _TASK, _ANSWER = pl.col("step"), pl.col("task"), pl.col("answer")
_BRACKETED = r"^\(([A-Z])\)$"  # "(C)" is the answer "C"


@dataclass(frozen=True)
class Measure:
    name: str
    kind: str
    values: pl.Series
    regex: str | None = None
    tests: int | None = None  # the candidates among which it was picked, if it was
    design_effect: float = 1.0  # how many times the variance of its mean exceeds what its values suggest
    transforms: tuple[pl.Series, ...] = ()  # what is tested in place of the values
    undecided: pl.Series | None = None  # marks the rows whose missing value could be anywhere on the scale

    def is_open(self) -> pl.Series:
        return self.values.is_null() & (False if self.undecided is None else self.undecided)

    def filled(self, share: float) -> pl.Series:
        """Return the values with the undecided rows at a place on their scale, from 0 to 1."""
        is_open = self.is_open()
        return self.values.set(is_open, Scale.of(self.values).at(share)) if is_open.any() else self.values


def read_rows(frame: pl.DataFrame, steps: pl.Series) -> pl.DataFrame:
    """Return each row's `step`, `task` and independent `unit` as numbers and, if it ran, `text` and `answer`."""
    task = pl.int_range(pl.len()).cast(pl.String)
    if "task_id" in frame.columns:
        task = pl.coalesce("task " + pl.col("task_id").cast(pl.String), task)
    unit = task
    if "cluster" in frame.columns and frame["cluster"].n_unique() > 1:  # a single source moves every step alike
        unit = pl.coalesce("cluster " + pl.col("cluster").cast(pl.String), task)
    failed = pl.col("stop").is_in(FAILED_STOPS) if frame.schema.get("stop") == pl.String else pl.lit(False)
    text = pl.col("response").cast(pl.String) if "response" in frame.columns else pl.lit(None, pl.String)
    return frame.select(
        step=pl.col(steps.name).replace_strict(steps, range(len(steps)), return_dtype=pl.Int64),
        task=task.rank("dense").cast(pl.Int64),
        unit=unit.rank("dense").cast(pl.Int64),
        text=pl.when(~failed.fill_null(False)).then(text),
        answer=pl.when(~failed.fill_null(False)).then(_answers(frame).str.strip_chars().str.replace(_BRACKETED, "$1")),
    )


def _answers(frame: pl.DataFrame) -> pl.Series:
    if "final_answer" in frame.columns:
        return frame["final_answer"].cast(pl.String)
    for name in ("answer", "response"):
        if name in frame.columns:
            return frame.select(answer=pl.col(name).cast(pl.String)).select(FINAL_ANSWER).to_series()
    return pl.repeat(None, frame.height, dtype=pl.String, eager=True)


def fixed_measures(frame: pl.DataFrame, rows: pl.DataFrame) -> list[Measure]:
    """Return the measures that need no search. One that is null throughout is left out."""
    kinds = {"reward": "reward", "paid_reward": "reward", "correct": "accuracy"}
    kinds |= {f"r_{name}": "component" for name in components_of(frame)}
    values = {name: read_value(frame, name, "trends") for name in kinds if name in frame.columns}
    values = {name: each for name, each in values.items() if each.count()}
    is_undecided = frame.with_columns(_undecided=undecided(frame))["_undecided"]
    measures = [
        Measure("accuracy" if name == "correct" else name, kinds[name], each, undecided=is_undecided)
        for name, each in values.items()
    ]
    # The signal that training saw came from what the trainer paid.
    reward = values.get("paid_reward", values.get("reward"))
    if reward is not None and (reward.is_null() & is_undecided).sum() <= MOST_UNDECIDED * frame.height:
        measures.append(Measure("no_signal_share", "signal", _no_signal(rows, reward)))
    measures += _varieties(rows)
    if rows["text"].count():
        measures.append(_length(rows))
        flags = symptom_flags(frame).select(pl.when(rows["text"].is_not_null()).then(pl.all()))
        measures += [Measure(flag.name, "symptom", flag) for flag in flags]
    return [measure for measure in measures if measure.values.count()]


def _length(rows: pl.DataFrame) -> Measure:
    """Test the logarithm, in which a few endless replies do not drown the rest, and the shares of long replies."""
    lengths = rows.select("step", length=pl.col("text").str.len_chars().cast(pl.Float64))
    length = pl.col("length")
    early = length.filter(_STEP.quantile(0.25) >= _STEP)
    transforms = lengths.select(
        length.log1p(), long=length > early.quantile(0.8), longest=length > early.quantile(0.98)
    )
    return Measure("length", "length", lengths["length"], transforms=tuple(transforms))


def _no_signal(rows: pl.DataFrame, reward: pl.Series) -> pl.Series:
    """Mark the groups whose rewards are all equal. Small groups tie more often, so all are cut to one size."""
    paid = rows.select("step", "task", reward=reward).with_row_index().drop_nulls("reward")
    sizes = paid.group_by("step", "task").len().filter(pl.col("len") > 1)
    size = sizes.group_by("step").agg(pl.col("len").quantile(0.5, "higher"))["len"].min()
    marks = pl.repeat(None, rows.height, dtype=pl.Boolean, eager=True)
    if size is None:
        return marks
    first = paid.filter(((pl.int_range(pl.len()) < size) & (pl.len() >= size)).over(_STEP, _TASK))
    is_tied = (pl.col("reward").max() - pl.col("reward").min()).over(_STEP, _TASK) <= TIE
    return marks.scatter(first["index"], first.select(is_tied).to_series())


def _varieties(rows: pl.DataFrame) -> list[Measure]:
    """Return the chance that another answer of the step differs from the row's (Gini and Simpson's index)."""
    in_task, same_in_task = _ANSWER.count().over(_STEP, _TASK), pl.len().over(_STEP, _TASK, _ANSWER)
    in_step, same_in_step = _ANSWER.count().over(_STEP), pl.len().over(_STEP, _ANSWER)
    shares = rows.select("step", "task", _ANSWER.rank("dense")).select(
        across=pl.when(_ANSWER.is_not_null()).then(1 - (same_in_step - same_in_task) / (in_step - in_task)),
        within=pl.when(_ANSWER.is_not_null()).then(1 - (same_in_task - 1) / (in_task - 1)),
    )
    return [
        # Each pair of tasks counts in the values of both, which doubles the standard error (Hoeffding, 1948).
        Measure("answer_variety", "variety", shares["across"].fill_nan(None), design_effect=4),
        Measure("answer_variety_within_task", "variety", shares["within"].fill_nan(None)),
    ]
