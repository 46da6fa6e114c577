"""Tell pure maths from other text, and have it compared in a process of its own."""

import atexit
import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

from qakit.errors import QakitError
from qakit.graders.quantities import Match, with_carets

SECONDS = 5.0
_FUNCTIONS = "arcsin arccos arctan sinh cosh tanh sin cos tan cot sec csc exp log ln min max"
_GREEK = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi varphi chi "
    "psi omega Delta Theta Lambda Sigma Phi Psi Omega"
)
_OTHERS = (
    "frac sqrt binom cdot times div pm mp infty le ge ne in cup cap setminus emptyset mathbb circ lfloor rfloor lceil "
    "rceil langle rangle"
)
_COMMANDS = {*_FUNCTIONS.split(), *_GREEK.split(), *_OTHERS.split()}
_SIGNS = {"≤": "le", "⩽": "le", "≥": "ge", "⩾": "ge", "≠": "ne", "∞": "infty", "∪": "cup", "∩": "cap", "∈": "in"}
_SIGNS |= {"×": "times", "·": "cdot", "⋅": "cdot", "÷": "div", "±": "pm", "∅": "emptyset", "π": "pi", "θ": "theta"}
_SIGNS |= {"α": "alpha", "β": "beta", "λ": "lambda", "μ": "mu", "σ": "sigma", "ω": "omega", "√": "sqrt"}
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|\$", ""),
        (r"\\[dtc](frac|binom)", r"\\\1"),
        (r"\\([lg]e)q(?:slant)?(?![a-z])", r"\\\1"),
        (r"\\neq", r"\\ne"),
        (r"\\lt(?![a-z])", "<"),
        (r"\\gt(?![a-z])", ">"),
        (r"^<([^<>]*,[^<>]*)>$", r"\\langle \1\\rangle"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\\varnothing", r"\\emptyset"),
        (r"\*\*", "^"),
        (r"°|\^\s*\{\s*\\circ\s*\}", r"^\\circ "),
        (r"\\%", "%"),
        (r"\+\s*\\infty", r"\\infty"),
        (rf"(?<![\\a-zA-Z])({'|'.join(_FUNCTIONS.split())}|sqrt|pi|theta)(?![a-zA-Z])", r"\\\1"),
        *[(r"(\\sqrt|\^)\s*\(((?:[^()]|\([^()]*\))*)\)", r"\1{\2}")] * 2,  # twice, for one inside another
        (r"(\\sqrt)\s*(\d+|[a-z])", r"\1{\2}"),
        (r"\^(-?\d+(?:\.\d+)?)", r"^{\1}"),
        (r"(\\frac|\\binom)\s*(\w)", r"\1{\2}"),
        (r"((?:\\frac|\\binom)\s*\{[^{}]*\})\s*(\w)", r"\1{\2}"),
        (r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d+)", r"(\1 \\cdot 10^{\2})"),
        (r"(?<![\w.^/])(\d+) (\d+)/(\d+)", r"(\1+\2/\3)"),
        (r",?\s*\b(?:and|or)\b|;", ","),
    ]
]
_MATRIX = r"\\(?:begin|end)\{[pb]?matrix\}|\\\\"
# Text that would parse as maths and is not: words, H2O, 1939-45, 7/4/1776, 1.2.3, 007, 1,000 within a list, the 60s,
# Roman numerals, a 2x3 size, a base as in 101_2, and an accountant's (500).
_NOT_MATHS = re.compile(
    r"[a-zA-Z]{4}|[A-Z]{3}|[a-zA-Z]\d|^[\d .%/]+(?:-[\d .%/]+)+$|\d/\d+/\d|\.(?!\d)|\.\d+\.|(?<![\d.])0\d|\d +\d"
    r"|^(?:\d+0s|ii+|\d+ ?[x&] ?\d+|\([\d.]+\))$|\d_"
    r"|\b(?i:in|is|it|of|on|to|so|if|no|the|not|for|was|are)\b|[^-+*/^_=<>()\[\]{}|!%.,&\\ 0-9a-zA-Z]"
)


def as_maths(text: str) -> str | None:
    """Give a text in one spelling of LaTeX if it is pure maths."""
    if len(text) > 1000:
        return None
    text = "".join(f"\\{_SIGNS[char]} " if char in _SIGNS else char for char in with_carets(text))
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    text = " ".join(text.split())
    rest = re.sub(_MATRIX, "&", text)
    if not set(re.findall(r"\\([a-zA-Z]+)", rest)) <= _COMMANDS:
        return None
    rest = re.sub(r"\\[a-zA-Z]+", "&", rest)
    # Three letters are a product only beside an operator: "xyz + 1", but not "3 men".
    word = re.search("[a-zA-Z]{3}|[a-zA-Z]{2} ", rest) and not re.search(r"[+^=&]", rest)
    unbalanced = sum(map(text.count, "([{")) != sum(map(text.count, ")]}"))
    return None if word or unbalanced or not text or _NOT_MATHS.search(rest) else text


class _Child:
    """The process that runs `algebra`. It ends itself when a comparison takes too long or its input closes."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen[str] | None = None

    def stop(self) -> None:
        process, self.process = self.process, None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()

    def start(self) -> "subprocess.Popen[str]":
        self.stop()
        # Not multiprocessing, which runs an unguarded script again and is refused in a daemon worker.
        path = os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[3])])
        self.process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "qakit.graders.maths.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={**os.environ, "PYTHONPATH": path},
            start_new_session=True,  # an interrupt is for the parent to handle
        )
        assert process.stdout
        if (greeting := process.stdout.readline().strip()) != "ready":
            raise QakitError(f"The maths checker did not start ({greeting or 'no reply'}). Reinstall math-verify.")
        return process

    def ask(self, request: object) -> str:
        with self.lock:
            reply = ""
            try:
                process = self.process if self.process and self.process.poll() is None else self.start()
                assert process.stdin and process.stdout
                print(json.dumps(request), file=process.stdin, flush=True)
                reply = process.stdout.readline()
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
    reply = _child.ask([reference, answer, tolerance, SECONDS])
    return Match(int(reply)) if reply else Match.UNKNOWN
