"""Sentences that a notebook writes from its own results, so that they stay true of other data."""

from IPython.display import Markdown, display


def say(text):
    """Show text as a paragraph under the cell."""
    display(Markdown(text))
