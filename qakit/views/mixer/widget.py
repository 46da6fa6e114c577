"""The mixer's side in the kernel. static/mixer.js is its side in the browser."""

from collections.abc import Mapping
from typing import Any

import polars as pl
import traitlets

from qakit.pipeline.reward_breakdown import Component, as_dicts
from qakit.schema import require, weights_of
from qakit.views.mixer.mix import KEYS, Mix
from qakit.views.panel import Panel
from qakit.views.rendering import render


def mix_rewards(scored: pl.DataFrame, *, components: Mapping[str, Component] | None = None) -> "Mixer":
    """Return a widget with a slider for each weight of a reward, which shows what the mix pays for. It makes no call.

    Reads the columns added by `reward_breakdown`. If you gave that `components`, give them here too, so that the audit
    can score them. `.weights` is the result. The widget shows the line of code that reproduces its numbers, which reads
    your arguments back as `mixer.scored` and `mixer.components`. Several rubrics are mixed one at a time.

    >>> mixer = qa.mix_rewards(scored)
    >>> mixer
    """
    require(scored, ["task_id", "env", "domain", "correct", "reward", "rubric", "weights"], "mix_rewards")
    return Mixer(scored, as_dicts(components, None)[0])


class Mixer(Panel):
    """The widget that `mix_rewards` returns. Read `.weights`."""

    script = "mixer.js"
    styles = ("mixer.css",)
    _controls = traitlets.Dict().tag(sync=True)
    _results = traitlets.Unicode().tag(sync=True)

    def __init__(self, scored: pl.DataFrame, components: Mapping[str, Component]) -> None:
        super().__init__()
        self.scored, self.components = scored, components
        groups = scored.select(KEYS).filter(pl.col("weights").is_in(list(weights_of(scored))))
        self._mixes = [Mix(scored, key, components) for key in groups.unique(maintain_order=True).to_dicts()]
        self._chosen = 0
        self._answered: str | None = None  # the id of the browser's last action, by which it knows what is up to date
        self._audit()

    @property
    def weights(self) -> dict[str, float]:
        """The weights as they stand, for the rubric on show."""
        return dict(self._mixes[self._chosen].weights) if self._mixes else {}

    def act(self, action: dict[str, Any]) -> None:
        """An action names its rubric, so that one which waited for the kernel still lands where it was made."""
        mix = self._mixes[action["mix"]]
        match action["kind"]:
            case "choose":
                self._chosen = action["mix"]
            case "weigh":
                mix.weigh(action["name"], action["weight"])
            case "reset":
                mix.weights = dict(mix.start)
            case "audit":
                mix.run_audit()
        self._answered = action.get("id")
        self._draw()

    def static_html(self) -> str:
        self._audit()
        return self._page(is_static=True)

    def _audit(self) -> None:
        if self._mixes:
            self._mixes[self._chosen].run_audit()
        self._draw()

    def _draw(self) -> None:
        start = self._mixes[self._chosen].start if self._mixes else {}
        sliders = [{"name": name, "weight": weight, "start": start[name]} for name, weight in self.weights.items()]
        rubrics = [mix.title for mix in self._mixes]
        with self.hold_sync():
            self._results = self._page(is_static=False)
            self._controls = {"rubrics": rubrics, "chosen": self._chosen, "sliders": sliders, "id": self._answered}

    def _page(self, is_static: bool) -> str:
        return render("mixer.html", mix=self._mixes[self._chosen] if self._mixes else None, is_static=is_static)
