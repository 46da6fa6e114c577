"""The judge that `align_judge` returns."""

from importlib import resources

import polars as pl

from qakit.graders.judge import Judge
from qakit.text import printable

_SUSPECTS_SHOWN = 20


class AlignedJudge(Judge):
    """A `Judge` that also has `history`, `held_out`, `suspect_labels` and `summary`."""

    def __init__(
        self, given: Judge, prompt: str, history: pl.DataFrame, held_out: pl.DataFrame, suspect_labels: pl.DataFrame
    ) -> None:
        super().__init__(given.model, prompt=prompt, votes=given.votes)
        self.history = history
        self.held_out = held_out
        self.suspect_labels = suspect_labels

    @property
    def summary(self) -> str:
        """What changed, and what the held-out labels say of it."""
        rules = self._rules()
        if rules:
            change = f"The prompt gained {len(rules)} {'rule' if len(rules) == 1 else 'rules'}."
        elif self.history["error"].count():
            change = "The judge is unchanged: no proposal was kept, and calls failed or were skipped."
        elif self.history.height == 1:
            change = "The judge is unchanged: it already agrees with every tuning label."
        else:
            change = "The judge is unchanged: no proposal helped."
        return f"{change} {self._evidence(changed=bool(rules))}{self._people()}"

    def _people(self) -> str:
        result = self.held_out.row(0, named=True)
        if result.get("people_kappa") is None:
            return ""
        return (
            f" Between people, kappa is {result['people_kappa']:.2f} ({result['people_kappa_low']:.2f} to "
            f"{result['people_kappa_high']:.2f}) on {result['people_compared']} held-out answers; the judge's leaves "
            f"out the {result['tied']} that are tied."
        )

    def _rules(self) -> list[str]:
        return list(self.history.filter("kept")["rules"][-1])

    def _evidence(self, changed: bool) -> str:
        result = self.held_out.row(0, named=True)
        ungraded = f" {result['ungraded']} of {result['n']} held-out rows got no verdict." if result["ungraded"] else ""
        if result["gain"] is None:
            return f"There is no held-out result.{ungraded}"
        start = f"On {result['compared']} held-out labels, kappa"
        if not changed:
            interval = f"{result['kappa_after_low']:.2f} to {result['kappa_after_high']:.2f}"
            return f"{start} is {result['kappa_after']:.2f} (95% interval {interval}).{ungraded}"
        if result["gain_low"] > 0:
            reading = "The new prompt is better."
        elif result["gain_high"] < 0:
            reading = "The new prompt is worse, so keep the old one."
        else:
            reading = "That could be chance; more labels would tell."
        return (
            f"{start} went from {result['kappa_before']:.2f} to {result['kappa_after']:.2f}: {result['gain']:+.2f} "
            f"(95% interval {result['gain_low']:+.2f} to {result['gain_high']:+.2f}). {reading}{ungraded}"
        )

    def _repr_html_(self) -> str:
        import jinja2  # only a notebook needs it

        source = resources.files("qakit.labels.alignment").joinpath("result.html").read_text(encoding="utf-8")
        own_prompt = self.history["prompt"][0]
        page = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
            summary=self.summary,
            own_prompt=own_prompt,
            added=self.history.filter("kept")["prompt"][-1].removeprefix(own_prompt).strip(),
            history=self.history.to_dicts(),
            suspects=self.suspect_labels.head(_SUSPECTS_SHOWN).to_dicts(),
            suspect_count=self.suspect_labels.height,
        )
        return printable(page)
