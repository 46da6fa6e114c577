"""The program that `checker` starts. It reads one comparison a line, and prints its `Match` as a number."""

import contextlib
import faulthandler
import json
import re
import sys
from collections.abc import Callable
from typing import Any

from qakit.graders.quantities import Match

_MEMORY_BYTES = 2 * 1024**3


def _only_numbers(text: str, *args: Any, **kwargs: Any) -> Any:
    """Stand in for sympy's `parse_expr`, which runs text as Python. latex2sympy sends its numerals there."""
    import sympy

    if not re.fullmatch(r"-?(\d+|\d*\.\d+)", text):
        raise ValueError("not a number")
    return sympy.Float(text) if "." in text else sympy.Integer(int(text))


def _load_comparison() -> Callable[[str, str, float], Match]:
    """Disable sympy's parser, and only then import the libraries that would keep a reference to it."""
    import sympy.parsing.sympy_parser
    import sympy.physics.units  # `simplify` would import it later, and it parses its own names

    sympy.parsing.sympy_parser.parse_expr = _only_numbers
    sympy.parsing.sympy_parser.eval_expr = None

    from qakit.graders.maths.comparing import compare

    compare("x^{2}=1", "\\frac{1}{2}=x", 0)  # the first is slow, and must not count against an answer's time
    return compare


def main() -> None:
    replies = sys.stdout
    sys.stdout = sys.stderr  # the parser prints its complaints
    try:
        compare = _load_comparison()
    except Exception as error:
        print(repr(error), file=replies, flush=True)
        return
    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system can limit memory
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        reference, answer, tolerance, seconds = json.loads(line)
        # This timer is a C thread: it ends the process even inside one endless multiplication, parent or no parent.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            level = compare(reference, answer, tolerance)
        except Exception:
            level = Match.UNKNOWN
        faulthandler.cancel_dump_traceback_later()
        print(int(level), file=replies, flush=True)


if __name__ == "__main__":
    main()
