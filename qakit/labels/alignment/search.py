"""The rounds: ask for rules, try them, and keep or drop them. Only tuning rows ever get here."""

from dataclasses import dataclass, field

import polars as pl

from qakit.engine.batch import execute
from qakit.engine.calls import Execution
from qakit.engine.failures import NOT_CACHED, OVER_BUDGET
from qakit.errors import QakitError
from qakit.graders.judge import Judge
from qakit.labels.alignment.folds import LEAST_ROWS
from qakit.labels.alignment.rules import objection, with_rules
from qakit.labels.alignment.scores import paired_scores, side_by_side, total
from qakit.labels.alignment.writer import Writing, request
from qakit.models.backend import Backend
from qakit.pipeline.grade import grade

_MOST_LOST = 0.1  # the share of graded rows on which a proposal may get no verdict
_HISTORY = {
    "round": pl.Int64(),
    "kept": pl.Boolean(),
    "reason": pl.String(),
    "rules": pl.List(pl.String),
    **dict.fromkeys(["kappa", "accuracy"], pl.Float64()),
    **dict.fromkeys(["compared", "ungraded", "fixed", "broken", "opened_probes"], pl.Int64()),
    "cost_usd": pl.Float64(),
    "error": pl.String(),
    "prompt": pl.String(),
}


@dataclass
class Trial:
    """One prompt, and what became of it."""

    round: int
    rules: list[str] | None = None  # None if the writer failed
    prompt: str | None = None
    kept: bool = False
    reason: str = ""
    error: str | None = None  # a failure that kept it from being judged on its merits
    scores: dict[str, float | None] = field(default_factory=dict)
    costs: list[float | None] = field(default_factory=list)


class _Unjudged(Exception):
    """A trial cannot be finished. If `is_final`, no later one could be either."""

    def __init__(self, what: str, error: str, *, is_final: bool = False) -> None:
        super().__init__(f"{what}: {error}")
        self.error = error
        self.is_final = is_final or error in (OVER_BUDGET, NOT_CACHED)


class Search:
    """Holds the best prompt so far, every trial, and the tuning fold as each kept prompt graded it."""

    def __init__(self, judge: Judge, prompt: str, writer: Backend, how: Execution) -> None:
        self._judge = judge
        self._own_prompt = prompt
        self._writer = writer
        self._how = how
        self.prompt = prompt
        self.trials: list[Trial] = []
        self.gradings: list[pl.DataFrame] = []

    def grade(self, rows: pl.DataFrame, prompt: str) -> pl.DataFrame:
        judge = Judge(self._judge.model, prompt=prompt, votes=self._judge.votes)
        return grade(rows, judge, **vars(self._how))

    def start(self, tuning: pl.DataFrame) -> None:
        """Grade with the prompt as it was given, as round 0."""
        graded = self.grade(tuning, self.prompt)
        self.gradings.append(graded)
        trial = Trial(0, [], self.prompt, kept=True, reason="The prompt as it was given.")
        trial.costs.extend(graded["grade_cost_usd"])
        self.trials.append(trial)
        self._score(trial, graded)
        try:
            _require_verdicts(graded, LEAST_ROWS, "tuning rows")
        except _Unjudged as failure:
            trial.reason = str(failure)
            trial.error = failure.error

    def improve(self, tuning: pl.DataFrame, probes: pl.DataFrame, rounds: int) -> None:
        if self.trials[0].error:
            return
        for number in range(1, rounds + 1):
            if (self.gradings[-1]["correct"] == tuning["label"]).all():
                return
            trial = Trial(number)
            self.trials.append(trial)
            try:
                self._try(trial, tuning, probes)
            except _Unjudged as failure:
                trial.reason = str(failure)
                trial.error = failure.error
                if failure.is_final:
                    return

    def history(self) -> pl.DataFrame:
        rows = [vars(trial) | trial.scores | {"cost_usd": total(trial.costs)} for trial in self.trials]
        return pl.DataFrame([{name: row.get(name) for name in _HISTORY} for row in rows], schema=_HISTORY)

    def _try(self, trial: Trial, tuning: pl.DataFrame, probes: pl.DataFrame) -> None:
        rules = trial.rules = self._ask_writer(trial)
        prompt = trial.prompt = with_rules(self._own_prompt, rules)
        if unfit := self._repetition(trial) or objection(rules, self._own_prompt, tuning):
            trial.reason = unfit
            return

        graded = self.grade(tuning, prompt)
        trial.costs.extend(graded["grade_cost_usd"])
        _require_verdicts(graded, (1 - _MOST_LOST) * self.gradings[-1]["correct"].count(), "tuning rows")
        before, after = self._score(trial, graded)
        change = f"Kappa on the tuning fold went from {before:.2f} to {after:.2f}"
        # One verdict for every row has a kappa of 0, which would beat a judge that is worse than chance.
        if round(after, 9) <= max(round(before, 9), 0):
            trial.reason = f"{change}, which is no better than {'before' if before >= 0 else 'chance'}."
            return

        opened = self._opened_probes(trial, probes, prompt)
        trial.scores["opened_probes"] = opened.len()
        if opened.len():
            kinds = ", ".join(opened.unique().sort())
            trial.reason = f"It accepts {opened.len()} probes that must fail, and that failed before: {kinds}."
            return
        trial.kept = True
        trial.reason = f"{change}."
        self.prompt = prompt
        self.gradings.append(graded)

    def _ask_writer(self, trial: Trial) -> list[str]:
        dropped = [(old.rules, old.reason) for old in self.trials if old.rules and not (old.kept or old.error)]
        asking = pl.DataFrame({"request": [request(self.prompt, self.gradings[-1], dropped, trial.round)]})
        job = Writing(self._writer, trial.round, stage=f"align_judge: round {trial.round}")
        try:
            reply = execute(job, asking, self._how, settings={}).row(0, named=True)
        except QakitError as error:  # such as a wrong key, which must not cost the rules that were kept
            raise _Unjudged("The writer failed", str(error), is_final=True) from None
        trial.costs.append(reply["cost_usd"])
        if reply["error"]:
            raise _Unjudged("The writer gave no rules", reply["error"])
        return list(reply["rules"])

    def _repetition(self, trial: Trial) -> str | None:
        if not trial.rules or trial.prompt == self.prompt:
            return "The writer proposed no change."
        for old in self.trials[:-1]:
            if old.prompt == trial.prompt and not old.error:
                return f"It repeats round {old.round}."
        return None

    def _score(self, trial: Trial, graded: pl.DataFrame) -> tuple[float, float]:
        """Record a trial's scores, and return the kappa of the best prompt so far and its own, on the same rows."""
        scores = paired_scores(side_by_side(self.gradings[-1], graded))
        trial.scores = {name: scores[name] for name in ("compared", "fixed", "broken")}
        trial.scores["kappa"] = scores["kappa_after"]
        trial.scores["accuracy"] = scores["accuracy_after"]
        trial.scores["ungraded"] = graded["correct"].null_count()
        return scores["kappa_before"] or 0.0, scores["kappa_after"] or 0.0

    def _opened_probes(self, trial: Trial, probes: pl.DataFrame, prompt: str) -> pl.Series:
        """Return the kind of each probe that `prompt` accepts and the best prompt so far rejects."""
        for each in (prompt, self.prompt):
            graded = self.grade(probes, each)
            trial.costs.extend(graded["grade_cost_usd"])
            _require_verdicts(graded, probes.height, "probes")
            probes = probes.filter(graded["correct"])
        return graded.filter(~pl.col("correct"))["run"]


def _require_verdicts(graded: pl.DataFrame, least: float, what: str) -> None:
    """Refuse a grading with too few verdicts, or one that was cut short."""
    errors = graded["grade_error"].drop_nulls()
    is_cut_short = OVER_BUDGET in errors
    if is_cut_short or graded["correct"].count() < least:
        error = OVER_BUDGET if is_cut_short else errors[0]
        raise _Unjudged(f"The judge gave no verdict on {errors.len()} of {graded.height} {what}", error)
