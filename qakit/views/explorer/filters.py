"""Which rows the explorer shows, and how many each further choice would leave."""

from typing import Any

import polars as pl

from qakit.schema import DIAGNOSIS, GRADERS, JUDGE_TOKENS, LABELS, MESSAGE, READING, TYPES, step_key
from qakit.text import literal_pattern, plain, shorten
from qakit.views.rendering import heading

_USUAL = ("run", "env", "domain", "verdict", "failure_mode", "symptoms", "cause")
_FURTHER = ("final_answer", "stop", "split", "model", "grader", "sample", "turns", "tool_calls", "rubric")
_QAKITS = {*TYPES, *LABELS, *READING, *JUDGE_TOKENS, *GRADERS, *DIAGNOSIS.columns, "options"}
_SEARCHED = (
    *("task_id", "source_id", "question", "reference", "prompt", "response", "answer"),
    *("error", "rationale", "grade_error", "cause_detail"),
)
_NULL_MEANS = {"verdict": "ungraded", "cause": "not diagnosed"}
_MOST_OPTIONS = 1_000

Value = str | None


class Filters:
    """The chosen value of each column, and the search.

    Every method takes the frame with its latest labels, as a struct `label` of the user's `own` and the `visible` one.
    `labelled` is the column whose values they are, if they are not right and wrong.
    """

    def __init__(self, labelled: str | None) -> None:
        self._labelled = labelled
        self.chosen: dict[str, Value] = {}
        self.added: list[str] = []
        self.search = ""
        self._in_text: tuple[str, pl.Series] | None = None

    def choose(self, column: str, choice: list[Value]) -> None:
        """Take a list of one value, since null is a choice too, or an empty list for all."""
        self.chosen.pop(column, None)
        if choice:
            self.chosen[column] = choice[0]

    @property
    def picks_rows(self) -> bool:
        """Return whether a draw among these rows is no longer a random sample of a run."""
        picked = set(self.chosen) - {"run", "env", "label"}
        return bool(picked or plain(self.search)) or self.chosen.get("label", "unlabelled") != "unlabelled"

    def passing(self, frame: pl.DataFrame, but: str | None = None) -> pl.Series:
        passes = self._found_by_search(frame)
        for column, value in self.chosen.items():
            if column != but:
                passes = passes & (self._label_tests(frame)[value] if column == "label" else _has(frame, column, value))
        return passes

    def menus(self, frame: pl.DataFrame) -> list[dict[str, Any]]:
        """Describe each menu. Its counts are of the rows that pass all the other filters."""
        menus = []
        for column in self._shown(frame):
            among = self.passing(frame, but=column)
            if column == "label":
                counts = {name: int((test & among).sum()) for name, test in self._label_tests(frame).items()}
            else:
                counts = _counts(frame, column, among)
            if column in self.chosen:
                counts.setdefault(self.chosen[column], 0)
            options = [
                [[value], f"{shorten(value or _NULL_MEANS.get(column, 'none'), 60)} ({count:,})"]
                for value, count in counts.items()
            ]
            chosen = [self.chosen[column]] if column in self.chosen else []
            menus.append(
                {"name": column, "title": _title(column), "options": [[[], "all"], *options], "chosen": chosen}
            )
        return menus

    def further(self, frame: pl.DataFrame) -> list[str]:
        """List the columns that could have a menu too: the user's own first."""
        own = [name for name in frame.columns if name not in _QAKITS]
        names = [*own, *(name for name in _FURTHER if name in frame.columns)]
        shown = self._shown(frame)
        return [name for name in names if name not in shown and _can_filter(frame.schema[name])]

    def _shown(self, frame: pl.DataFrame) -> list[str]:
        usual = [name for name in _USUAL if name in frame.columns and _can_filter(frame.schema[name])]
        alike = [name for name in ("run", "env", "domain") if name in usual and _is_constant(frame[name])]
        steps = ["step"] if "step" in frame.columns and step_key(frame) else []
        labels = ["label"] if "answer" in frame.columns else []
        return list(dict.fromkeys([*(name for name in usual if name not in alike), *steps, *labels, *self.added]))

    def _label_tests(self, frame: pl.DataFrame) -> dict[Value, pl.Series]:
        own, label = frame["label"].struct.unnest()
        tests: dict[Value, pl.Series] = {"unlabelled": own.is_null()}
        if self._labelled:
            verdict = frame[self._labelled].cast(label.dtype)
            tests |= {"labelled": own.is_not_null(), "against the verdict": verdict != label}
        else:
            tests |= {"right": label, "wrong": ~label}
            if frame.schema.get("correct") == pl.Boolean:
                tests["against the verdict"] = frame["correct"] != label
        return {name: test.fill_null(False) for name, test in tests.items()}

    def _found_by_search(self, frame: pl.DataFrame) -> pl.Series:
        if not (wanted := plain(self.search)):
            return pl.repeat(True, frame.height, eager=True)
        pattern = f"(?i){literal_pattern(wanted)}"
        if self._in_text is None or self._in_text[0] != wanted:
            self._in_text = wanted, _holds(frame, pattern)
        if "label_note" not in frame.columns:
            return self._in_text[1]
        return self._in_text[1] | frame["label_note"].cast(pl.String).str.contains(pattern).fill_null(False)


def _title(column: str) -> str:
    words = str(heading(column)) if column in _USUAL else column
    return words[:1].upper() + words[1:]


def _is_constant(values: pl.Series) -> bool:
    return values.is_empty() or bool(values.eq_missing(values.head(1)).all())


def _can_filter(dtype: pl.DataType) -> bool:
    texts = (pl.String, pl.Boolean, pl.Categorical, pl.Enum, pl.Date)
    return dtype == pl.List(pl.String) or dtype.is_numeric() or dtype.base_type() in texts


def _has(frame: pl.DataFrame, column: str, value: Value) -> pl.Series:
    values = frame[column]
    if values.dtype != pl.List:
        return values.is_null() if value is None else (values.cast(pl.String) == value).fill_null(False)
    if value is None:
        return values.list.len().fill_null(0) == 0
    return values.list.contains(value).fill_null(False)


def _counts(frame: pl.DataFrame, column: str, among: pl.Series) -> dict[Value, int]:
    values = frame[column].filter(among).alias("value")
    if values.dtype == pl.List:
        values = values.list.unique().explode(empty_as_null=True, keep_nulls=True)
    commonest = values.value_counts().top_k(_MOST_OPTIONS, by="count").sort("value", nulls_last=True)
    return dict(commonest.cast({"value": pl.String}).iter_rows())


def _holds(frame: pl.DataFrame, pattern: str) -> pl.Series:
    searched = [name for name in _SEARCHED if name in frame.columns and not frame.schema[name].is_nested()]
    tests = [pl.col(name).cast(pl.String).str.contains(pattern) for name in searched]
    if frame.schema.get("messages") == pl.List(MESSAGE):
        part = pl.element().struct.field
        calls = part("tool_calls").list.eval(part("arguments").str.contains(pattern)).list.any()
        said = (part("role") != "system") & part("content").str.contains(pattern)
        tests.append(pl.col("messages").list.eval(said | calls).list.any())
    return frame.select(pl.any_horizontal(tests).fill_null(False)).to_series()
