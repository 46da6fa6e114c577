"""Sentences that a notebook writes from its own results, so that they stay true of other data."""

import matplotlib.pyplot as plt
from IPython.display import Markdown, display


def say(text):
    """Show text as a paragraph under the cell, after the figures that it has drawn so far."""
    plt.show()
    display(Markdown(text))


def names(*values, most=6):
    """Return "`a`, `b` and `c`". The code spans keep a name from being read as Markdown."""
    spans = ["`" + " ".join(str(value).replace("`", "'").split()) + "`" for value in values[:most]]
    if len(values) > most:
        spans.append(f"{len(values) - most} more")
    return " and ".join(filter(None, [", ".join(spans[:-1]), *spans[-1:]])) or "none"


def accuracy(row):
    """Return the accuracy in a row of `summarize`, with its interval."""
    if row["low"] is None:
        return "an unknown share (no row was graded)"
    interval = f"{row['low']:.0%} to {row['high']:.0%}"
    if row["accuracy"] is None:
        return f"{interval} (the grader left {row['undecided']:,} rows undecided)"
    return f"{row['accuracy']:.0%} ({interval})"


def gap(row):
    """Return what a row of `compare` shows, as a sentence."""
    a, b = names(row["run_a"]), names(row["run_b"])
    if row["p_value"] is None or row["p_value"] >= 0.05:
        return f"The {row['n']:,} tasks that are graded in both runs cannot tell {b} from {a}."
    low, high = sorted([abs(row["low"]), abs(row["high"])])
    side = "ahead of" if row["low"] + row["high"] > 0 else "behind"
    return f"{b} is {100 * low:.1f} to {100 * high:.1f} points {side} {a}."
