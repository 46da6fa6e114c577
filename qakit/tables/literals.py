"""Lists and objects that were saved as text, in the syntax of JSON, Python or numpy."""

import ast
import json
import re
from typing import Any

from qakit.tables.typed_values import Number

_TOKEN = re.compile(
    r"""
    \s* (?:
        (?P<text> '(?:[^'\\\n]|\\.)*+' | "(?:[^"\\\n]|\\.)*+" )
      | (?P<number> -?\d+ (?:\.\d*)? (?:[eE][-+]?\d+)? | None | True | False )
      | (?P<opening> [\[{] )
      | (?P<closing> [\]}] )
      | (?P<numpy> array\( | (?:,\s*dtype=[\w'<]+)? \) )        # array(['a'], dtype=object)
      | (?P<separator> [,:] )
    )
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\.")
_PYTHON_ESCAPES = "\\'\"nrtxuU"


def unpacked(cell: Any) -> Any:
    """Parse a list or an object, such as `['a', 'b']` or numpy's `['a' 'b']`. Return any other cell unchanged."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    try:
        try:
            return json.loads(text, parse_float=Number)
        except ValueError:
            value = ast.literal_eval(_as_python(text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
    return value if isinstance(value, list | dict) else cell


def _as_python(text: str) -> str:
    """Put in the commas that numpy leaves out. Without them, Python would join 'a' 'b' into 'ab'."""
    parts = []
    after_value = False
    position = 0
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            raise ValueError("not a literal")
        position = token.end()
        kind = token.lastgroup
        if kind == "numpy":
            continue
        if after_value and kind in ("text", "number", "opening"):
            parts.append(",")
        parts.append(_ESCAPE.sub(_kept_backslash, token[0]))
        after_value = kind in ("text", "number", "closing")
    return "".join(parts)


def _kept_backslash(escape: re.Match[str]) -> str:
    r"""Keep the backslash of a typed `\pi` or `\frac`, which Python would never have written as an escape."""
    return escape[0] if escape[0][1] in _PYTHON_ESCAPES else "\\" + escape[0]
