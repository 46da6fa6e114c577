"""What the three widgets share. qakit imports this, and so ipywidgets, only when one of them is asked for."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets as ui
import polars as pl

from qakit.errors import QakitError
from qakit.pipeline.label_store import saved_labels
from qakit.pipeline.with_labels import join_labels
from qakit.text import clean, shorten
from qakit.views.html import STYLE, escape, scoped

# As in html.STYLE, colours are the page's own or translucent, so that one sheet serves light and dark themes.
_PARTS = """
.qk .qk-heading { font-weight: 600; margin: 1em 0 0.3em; }
.qk .qk-error { padding: 0.4em 0.7em; margin: 0.3em 0; background: #d55e0028; border-left: 3px solid #d55e00;
  overflow-wrap: anywhere; }
.qk .qk-tiles { display: flex; flex-wrap: wrap; gap: 0.6em; margin: 0.5em 0; }
.qk .qk-tile { flex: 1 1 11em; padding: 0.5em 0.8em; border-radius: 0.4em; background: #8881; overflow-wrap: anywhere; }
.qk .qk-tile b { font-size: 1.5em; font-variant-numeric: tabular-nums; }
.qk .qk-item { border-top: 1px solid #8884; margin-top: 0.5em; padding-top: 0.5em; }
.qk .qk-ruling { display: flex; align-items: start; }
.qk .qk-ruling .qk-tag { flex: none; }
.qk pre { white-space: pre-wrap; overflow-wrap: anywhere; margin: 0; }
.qk .qk-bar { height: 0.8em; margin-top: 0.3em; border-radius: 0.15em; background: #3a93cf; }
"""
_CONTROLS = """
.qk-panel { max-width: 80em; }
.qk-panel .widget-html, .qk-panel .widget-html-content { min-width: 0; }
.qk-panel .qk-line { flex-wrap: wrap; align-items: center; gap: 2px 4px; }
.qk-panel .qk-controls { padding: 6px 8px; margin-bottom: 6px; border-radius: 6px; background: #8881; }
.qk-panel .qk-card { flex: 1 1 22em; min-width: 0; padding: 6px 10px; border: 1px solid #8884; border-radius: 6px; }
.qk-panel button, .qk-panel select, .qk-panel input, .qk-panel textarea { border-radius: 4px; }
.qk-panel .widget-dropdown > select { appearance: auto; background-image: none; padding-right: 4px; }
.qk-panel .qk-filters .widget-dropdown { flex: 1 1 12em; }
.qk-panel .qk-filters .widget-dropdown > select { width: 5em; }
.qk-panel .widget-slider .noUi-handle { background: #3a93cf; border-color: #3a93cf; }
.qk-panel .widget-slider .noUi-base::before { content: ""; position: absolute; left: 50%; top: -5px; height: 14px;
  border-left: 1px solid #888; }
.qk-panel .qk-list { max-height: 36em; overflow-y: auto; }
.qk-panel .qk-card > .qk-line { margin-bottom: 6px; }
.qk-panel textarea { font-family: var(--jp-code-font-family, monospace); line-height: 1.4; }
.qk-panel .jupyter-button { width: auto; padding: 0 12px; flex: none; }
.qk-panel .jupyter-button.mod-primary { background: #0072b2; color: #fff; }
.qk-panel .jupyter-button.mod-danger { background: #b84f00; color: #fff; }
"""


class Panel(ui.VBox):
    """A box of controls that shows its own errors, and a static view where widgets cannot draw."""

    def __init__(self, static: Callable[[], str]) -> None:
        super().__init__()
        self.add_class("qk-panel")
        self._static, self._problem = static, ui.HTML()
        self._acting: set[int] = set()  # the threads that are inside an action

    def __repr__(self) -> str:
        return f"<qakit {type(self).__name__.lower()}: a widget for Jupyter>"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        body = self._static() + note("A static view. Run this cell in Jupyter for the controls.")
        return {**super()._repr_mimebundle_(**options), "text/html": f"<style>{STYLE}{_PARTS}</style>{scoped(body)}"}

    def _hold(self, *children: ui.Widget) -> None:
        self.children = [shown(ui.HTML(f"<style>{STYLE}{_PARTS}{_CONTROLS}</style>"), False), *children]

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """Run an action, and show its exception in the widget. Jupyter would send it to a log that nobody has open."""
        entered = {threading.get_ident()} - self._acting
        self._acting |= entered
        try:
            yield
        except Exception as error:
            said = str(error) if isinstance(error, QakitError) else f"{type(error).__name__}: {error}"
            write(self._problem, problem(said))
        finally:
            self._acting -= entered

    def _on(self, control: ui.Widget, act: Callable[[], None]) -> None:
        """Act when the user clicks or changes a control, but not when another action sets it."""

        def react(_: object) -> None:
            if threading.get_ident() not in self._acting:
                self._problem.value = ""
                with self._reporting():
                    act()

        if isinstance(control, ui.Button):
            control.on_click(react)
        else:
            control.observe(react, "value")


def line(*children: ui.Widget) -> ui.HBox:
    return ui.HBox(children).add_class("qk-line")


def controls(*children: ui.Widget) -> ui.VBox:
    return ui.VBox(children).add_class("qk-controls")


def menu(name: str, options: list[tuple[str, Any]]) -> ui.Dropdown:
    """Make a drop-down. No option's value may be None, which ipywidgets sometimes takes for nothing chosen."""
    size = {"width": "auto", "max_width": "24em"}
    return ui.Dropdown(description=name, options=options, layout=size, style={"description_width": "auto"})


def shown(widget: ui.Widget, visible: object) -> ui.Widget:
    widget.layout.display = None if visible else "none"
    return widget


def write(widget: ui.HTML, body: str) -> None:
    widget.value = scoped(clean(body)) if body else ""


def note(text: str) -> str:
    return f'<div class="qk-note">{escape(text)}</div>'


def heading(text: str) -> str:
    return f'<div class="qk-heading"><b>{escape(text)}</b></div>'


def problem(text: str) -> str:
    return f'<div class="qk-error" role="alert">{escape(shorten(text, 1000))}</div>'


def tiles(*figures: tuple[str, str, str]) -> str:
    """Give headline figures, each a name, a value and a remark."""
    each = (f'<div class="qk-tile">{note(name)}<b>{escape(it)}</b>{note(more)}</div>' for name, it, more in figures)
    return f'<div class="qk-tiles">{"".join(each)}</div>'


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def with_saved_labels(frame: pl.DataFrame, store: os.PathLike[str]) -> pl.DataFrame:
    """Join the saved labels, if any. The store serves the whole project, so labels of other rows are no surprise."""
    return join_labels(frame, saved_labels(store), ["task_id"], report_unmatched=False)
