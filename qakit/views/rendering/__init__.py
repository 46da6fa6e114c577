"""HTML for the widgets and the report. What a task, a model or a web page wrote never becomes markup."""

from qakit.views.rendering.markdown import rich
from qakit.views.rendering.marks import literal_pattern, plain_text
from qakit.views.rendering.rows import row_html
from qakit.views.rendering.tables import table_html
from qakit.views.rendering.templating import TEMPLATES, render, scoped, static_file, stylesheet
from qakit.views.rendering.words import counted, heading, number, percent

TEMPLATES.globals.update(row_html=row_html, table_html=table_html)

__all__ = [
    "counted",
    "heading",
    "literal_pattern",
    "number",
    "percent",
    "plain_text",
    "render",
    "rich",
    "row_html",
    "scoped",
    "static_file",
    "stylesheet",
    "table_html",
]
