"""HTML for the widgets and the report. What a task, a model or a web page wrote never becomes markup."""

from qakit.views.rendering.formulas import one_line
from qakit.views.rendering.markdown import rich
from qakit.views.rendering.rows import row_html
from qakit.views.rendering.tables import table_html
from qakit.views.rendering.templating import render, static_file, stylesheet
from qakit.views.rendering.words import cell_text, counted, heading, number, percent

__all__ = [
    "cell_text",
    "counted",
    "heading",
    "number",
    "one_line",
    "percent",
    "render",
    "rich",
    "row_html",
    "static_file",
    "stylesheet",
    "table_html",
]
