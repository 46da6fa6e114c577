"""Recognising pure maths, and comparing it in a subprocess."""

import atexit
import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import threading
import time
import unicodedata
from pathlib import Path

from qakit.errors import QakitError
from qakit.graders.quantities import Match, with_carets
from qakit.graders.rewriting import rewriter

SECONDS = 5.0
_FUNCTIONS = "arcsin arccos arctan sinh cosh tanh sin cos tan cot sec csc exp log ln min max"
_GREEK = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi varphi chi "
    "psi omega Delta Theta Lambda Sigma Phi Psi Omega"
)
_OTHERS = (
    "frac sqrt binom cdot times div pm mp infty le ge ne in cup cap setminus emptyset mathbb circ lfloor rfloor lceil "
    "rceil langle rangle hbar bar hat"
)
_COMMANDS = {*_FUNCTIONS.split(), *_GREEK.split(), *_OTHERS.split()}
_SIGNS = {"≤": "le", "⩽": "le", "≥": "ge", "⩾": "ge", "≠": "ne", "∞": "infty", "∪": "cup", "∩": "cap", "∈": "in"}
_SIGNS |= {"×": "times", "·": "cdot", "⋅": "cdot", "÷": "div", "±": "pm", "∅": "emptyset", "π": "pi", "θ": "theta"}
_SIGNS |= {"√": "sqrt", "Δ": "Delta", "Φ": "Phi", "ϕ": "phi", "λ": "lambda"}
_SMALL_GREEK = [name for name in _GREEK.split() if name.islower() and not name.startswith(("var", "lambda"))]
_SIGNS |= {unicodedata.lookup(f"GREEK SMALL LETTER {name}"): name for name in _SMALL_GREEK}
# "xi" may be x times i, and "psi" a unit.
_BARE_NAMES = [
    *_FUNCTIONS.split(),
    "sqrt",
    "lambda",
    *(name for name in _SMALL_GREEK if name not in ("mu", "nu", "xi", "psi")),
]
_BARE_NAME = rf"(?<![\\a-zA-Z])({'|'.join(_BARE_NAMES)})(?![a-zA-Z])"
_ROUND_ARGUMENT = r"(\\sqrt|\^)\s*\(((?:[^()]|\([^()]*\))*)\)"  # \sqrt(x + 1), 2^(n - 1)
_normalise = rewriter(
    # Commands that only change the look
    (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|\$", ""),
    (r"\\[dtc](frac|binom)", r"\\\1"),
    # Signs
    (r"\\([lg]e)q(?:slant)?(?![a-z])", r"\\\1"),
    (r"\\neq", r"\\ne"),
    (r"\\lt(?![a-z])", "<"),
    (r"\\gt(?![a-z])", ">"),
    (r"^<([^<>]*,[^<>]*)>$", r"\\langle \1\\rangle"),  # the vector <1, 2>
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"\\varnothing", r"\\emptyset"),
    (r"\*\*", "^"),
    (r"°|\^\s*\{\s*\\circ\s*\}", r"^\\circ "),
    (r"\\%", "%"),
    (r"\+\s*\\infty", r"\\infty"),
    (r"\b(?:np|numpy|math|sympy)\.(?=[a-z])", ""),
    (r"\\overline(?= ?\{[a-z]\})", r"\\bar"),
    (r"(?<![\\a-zA-Z])a(sin|cos|tan)(?= ?\()", r"arc\1"),  # asin(x), as programs write it
    (_BARE_NAME, r"\\\1"),  # sin x, 2 pi
    # Arguments go in braces
    (_ROUND_ARGUMENT, r"\1{\2}"),
    (_ROUND_ARGUMENT, r"\1{\2}"),  # again, for one inside another
    (r"(\\sqrt)\s*(\d+|[a-z])", r"\1{\2}"),  # \sqrt 2
    (r"(\\log)_(\d+)", r"\1_{\2}"),  # \log_2 8
    (r"\^(-?\d+(?:\.\d+)?)", r"^{\1}"),  # x^10
    (r"(\\frac|\\binom)\s*(\w)", r"\1{\2}"),  # \frac12, its top
    (r"((?:\\frac|\\binom)\s*\{[^{}]*\})\s*(\w)", r"\1{\2}"),  # and its bottom
    # Numbers and lists
    (r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d+)", r"(\1 \\cdot 10^{\2})"),  # 1.5e3
    (r"(?<![\w.^/])(\d+) (\d+)/(\d+)", r"(\1+\2/\3)"),  # 2 1/2
    (r",?\s*\b(?:and|or)\b|;", ","),
)
_MATRIX_MARKUP = re.compile(r"\\(?:begin|end)\{[pb]?matrix\}|\\\\")
_COMMAND = re.compile(r"\\([a-zA-Z]+)")
# Text that would parse as maths and is not.
_NOT_MATHS = re.compile(
    r"""
    [a-zA-Z]{4} | [A-Z]{3}                          # words, USA
    | \b (?i: in|is|it|of|on|to|so|if|no|the|not|for|was|are ) \b
    | [a-zA-Z]\d                                    # H2O
    | ^ [\d .%/]+ (?: -[\d .%/]+ )+ $               # 1939-45
    | \d/\d+/\d                                     # 7/4/1776
    | \.(?!\d) | \.\d+\.                            # a full stop, 1.2.3
    | (?<![\d.]) 0\d | \d[ ]+\d                     # 007, 1,000 within a list, 1 000
    | ^ (?: \d+0s | ii+ ) $                         # the 60s, Roman numerals
    | ^ \d+ [ ]?[x&][ ]? \d+ $                      # a 2x3 size
    | ^ \( [\d.]+ \) $                              # an accountant's (500)
    | \d_                                           # a base, as in 101_2
    | [^-+*/^_=<>()\[\]{}|!%.,&\\ 0-9a-zA-Z]        # any other character
    """,
    re.VERBOSE,
)
_SHORT_WORD = re.compile("[a-zA-Z]{3}|[a-zA-Z]{2} ")
_OPERATOR = re.compile(r"[+^=&]")
_LONGEST = 1000  # characters


def as_maths(text: str) -> str | None:
    """Return a text as normalised LaTeX, or None if it is not pure maths."""
    if len(text) > _LONGEST:
        return None
    text = "".join(f"\\{_SIGNS[char]} " if char in _SIGNS else char for char in with_carets(text))
    text = " ".join(_normalise(text).split())
    return text if text and _is_pure_maths(text) else None


def _is_pure_maths(latex: str) -> bool:
    opened = sum(latex.count(bracket) for bracket in "([{")
    closed = sum(latex.count(bracket) for bracket in ")]}")
    if opened != closed:
        return False
    # "&" stands for each command, so that its name is not taken for a word.
    skeleton = _MATRIX_MARKUP.sub("&", latex)
    if not _COMMANDS.issuperset(_COMMAND.findall(skeleton)):
        return False
    skeleton = _COMMAND.sub("&", skeleton)
    # Three letters are a product only beside an operator: "xyz + 1", but not "3 men".
    if _SHORT_WORD.search(skeleton) and not _OPERATOR.search(skeleton):
        return False
    return not _NOT_MATHS.search(skeleton)


class CheckerDiedError(RuntimeError):
    """The process ended before its time was up, so nothing is known about the answer."""

    def __init__(self) -> None:
        super().__init__("the process that compares maths died. Grade again to finish this row.")


class _Child:
    """The process that runs `worker`. It ends itself when a comparison takes too long or its input closes."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen[str] | None = None

    def stop(self) -> None:
        process = self.process
        self.process = None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()

    def start(self) -> "subprocess.Popen[str]":
        self.stop()
        # Not multiprocessing, which runs an unguarded script again and is refused in a daemon worker.
        path = os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[3])])
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "qakit.graders.maths.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={**os.environ, "PYTHONPATH": path},
            start_new_session=True,  # an interrupt is for the parent to handle
        )
        self.process = process
        assert process.stdout
        greeting = process.stdout.readline().strip()
        if not greeting and process.wait() < 0:  # ended by a signal
            raise CheckerDiedError
        if greeting != "ready":
            raise QakitError(f"The maths checker did not start ({greeting or 'no reply'}). Reinstall math-verify.")
        return process

    def ask(self, reference: str, answer: str, tolerance: float) -> str:
        """Return the reply, or nothing if the time ran out."""
        with self.lock:
            reply = ""
            try:
                process = self.process
                if process is None or process.poll() is not None:
                    process = self.start()
                assert process.stdin and process.stdout
                deadline = time.monotonic() + SECONDS
                with contextlib.suppress(OSError):
                    print(json.dumps([reference, answer, tolerance, SECONDS]), file=process.stdin, flush=True)
                    reply = process.stdout.readline()
                if not reply and time.monotonic() < deadline:
                    raise CheckerDiedError
            finally:
                if not reply:
                    self.stop()
            return reply


_child = _Child()
atexit.register(_child.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_child.forget)


@functools.lru_cache(maxsize=4096)  # `Overlap` asks again about what `Rules` passed on
def compare_maths(reference: str, answer: str, tolerance: float) -> Match:
    """Compare two results of `as_maths`. One that takes more than `SECONDS` is unknown."""
    reply = _child.ask(reference, answer, tolerance)
    return Match(int(reply)) if reply else Match.UNKNOWN
