"""The one Jinja2 environment, and the files in views/static/."""

from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from qakit.views.rendering import words
from qakit.views.rendering.markdown import rich
from qakit.views.rendering.marks import plain_text, visible


def _finalize(value: object) -> object:
    if value is None:
        return ""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("qakit.views"),
    autoescape=True,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    rich=rich,
    plain_text=plain_text,
    percent=words.percent,
    number=words.number,
    counted=words.counted,
    heading=words.heading,
)


def render(template_name: str, /, **context: Any) -> Markup:
    """Fill in a template of views/templates/. Every value is escaped, unless it is Markup."""
    return Markup(_TEMPLATES.get_template(template_name).render(context))


def scoped(body: str) -> Markup:
    """Put markup where the style sheets reach it, and Jupyter's own typesetting of dollar signs does not."""
    return Markup('<div class="qk tex2jax_ignore mathjax_ignore">{}</div>').format(body)


def static_file(name: str) -> str:
    return (files("qakit.views") / "static" / name).read_text(encoding="utf-8")


def stylesheet(*names: str) -> Markup:
    """Join style sheets of views/static/, for a <style> element."""
    return Markup("\n".join(map(static_file, names)))
