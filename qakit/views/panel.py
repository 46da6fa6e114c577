"""What the three widgets share. qakit imports this, and so ipywidgets, only when one of them is asked for."""

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython.display import publish_display_data

from qakit.errors import QakitError
from qakit.text import clean, redact, shorten
from qakit.views.rendering import render, static_file, stylesheet

_LONGEST_PROBLEM = 1000  # characters


def error_text(error: Exception) -> str:
    """Return an exception as a line to show, without secrets."""
    text = str(error) if isinstance(error, QakitError) else f"{type(error).__name__}: {error}"
    return shorten(clean(redact(text)), _LONGEST_PROBLEM)


class Panel(anywidget.AnyWidget):
    """A widget that shows its own errors, says when its kernel is gone, and leaves a static view for other viewers."""

    script: ClassVar[str]  # a file in views/static/, as are the styles
    styles: ClassVar[tuple[str, ...]] = ()

    problem = traitlets.Unicode().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        self._esm = static_file(self.script).replace("export default", "const ownScript =") + static_file("panel.js")
        self._css = str(stylesheet("qakit.css", *self.styles))
        super().__init__(**traits)
        self._view_id = self.model_id
        self._dom_classes = ("qk", "qk-panel", f"qk-live-{self._view_id}", "tex2jax_ignore", "mathjax_ignore")
        self.on_msg(self._receive)

    def static_html(self) -> str:
        """Return what the widget shows, without its controls, as Markup."""
        raise NotImplementedError

    def act(self, action: dict[str, Any]) -> None:
        """Carry out what the script sent with `model.send`."""
        raise NotImplementedError

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Show an exception in the widget. Jupyter would send it to a log that nobody has open."""
        try:
            yield
        except Exception as error:
            self.problem = error_text(error)

    def _receive(self, _widget: object, action: dict[str, Any], _buffers: object) -> None:
        self.problem = ""
        with self.reporting():
            self.act(action)

    def __repr__(self) -> str:
        return f"<qakit {type(self).__name__.lower()}: a widget for Jupyter>"

    def _static_view(self) -> str:
        style = stylesheet("qakit.css", *self.styles)
        return str(render("static_view.html", style=style, id=self._view_id, body=self.static_html()))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, _ = super()._repr_mimebundle_(**options) or ({}, {})
        return {**data, "text/html": self._static_view()}

    def _ipython_display_(self, **options: Any) -> None:
        """Show the widget and its static view as two outputs. templates/static_view.html says why."""
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        publish_display_data(data, metadata=metadata)
        publish_display_data({"text/html": self._static_view(), "text/plain": repr(self)})
