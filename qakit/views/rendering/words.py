"""Numbers and column names, as a reader would like them."""

import math

from qakit.text import shorten

_MISSING = "–"
_STEPS = {"step", "onset"}  # numbers that take no thousands separator
_HEADINGS = {
    "n": "Rows",
    "env": "Environment",
    "task_id": "Task",
    "p_value": "p-value",
    "macro_f1": "Macro-F1",
    "run_a": "First run",
    "run_b": "Second run",
    "only_a": "Only the first is right",
    "only_b": "Only the second is right",
    "usd": "Cost ($)",
    "cost_usd": "Cost ($)",
    "grade_cost_usd": "Grading cost ($)",
    "grade_error": "Grading error",
}


def percent(value: float | None, digits: int = 0) -> str:
    """Format 0.256 as "26%". A share that is nearly none or nearly all never reads as 0 or 100."""
    if value is None or math.isnan(value):
        return _MISSING
    if 0 < value < 0.0005:
        return "< 0.1%"
    if 0.9995 <= value < 1:
        return "> 99.9%"
    if 0 < abs(value) < 0.005 or 0.995 <= value < 1:
        digits = max(digits, 1)
    return f"{value:z.{digits}%}"


def number(value: float | None, digits: int = 3) -> str:
    """Format a count as "1,234" and any other number as "0.250", never with an exponent."""
    if value is None or math.isnan(value):
        return _MISSING
    return f"{value:,}" if isinstance(value, int) else f"{value:z,.{digits}f}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return "1 row" or "1,234 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def heading(name: object) -> str:
    """Return a column's name, or a value such as `near_miss`, in plain words."""
    words = _HEADINGS.get(str(name)) or str(name).replace("_", " ").strip()
    return words if words.startswith("p-") else words[:1].upper() + words[1:]


def cell_text(value: object, name: str, is_share: bool = False) -> str:
    """Return a value of the column `name` as a table shows it."""
    if value is None or value == []:
        return _MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return shorten(", ".join(map(str, value)))
    if not isinstance(value, int | float) or name in _STEPS:
        return shorten(str(value))
    if name == "p_value" and value < 0.001:
        return "< 0.001"
    return percent(value, 1) if is_share else number(value)
