"""The maths parser and the comparison by value. The cases are model-written."""

import math
import random
import re
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest

from qakit.graders.maths.checker import as_maths, compare_maths
from qakit.graders.maths.parsing import parse
from qakit.graders.quantities import Match

POINT = {"x": Fraction(7, 5), "y": Fraction(2, 3)}
# Each operation as LaTeX, as a program prints it, and in floating point.
OPERATIONS = [
    ("({} + {})", "({} + {})", lambda a, b: a + b),
    (r"\left({} - {}\right)", "({} - {})", lambda a, b: a - b),
    ("(({})({}))", "({}*{})", lambda a, b: a * b),
    (r"(-{} \cdot {})", "(-{}*{})", lambda a, b: -a * b),
    (r"\frac{{{}}}{{1 + {}^2}}", "({}/(1 + {}**2))", lambda a, b: a / (1 + b**2)),
    (r"(\sqrt{{1 + {}^2}} - {})", "(sqrt(1 + {}**2) - {})", lambda a, b: math.sqrt(1 + a**2) - b),
    (r"(\sin^2({})\cos({}))", "(sin({})**2*cos({}))", lambda a, b: math.sin(a) ** 2 * math.cos(b)),
    (r"(e^{{\arctan({})}} + {})", "(exp(atan({})) + {})", lambda a, b: math.exp(math.atan(a)) + b),
]
CASES = {
    Match.SAME: r"""
        \sin 2x :: 2\sin x\cos x
        \sin x / x :: \frac{\sin(x)}{x}
        \sin 30^\circ :: \cos \pi/3
        \log_2 8 + \log 100 :: 5
        -2\frac{1}{2} x :: -5x/2
        n(n+1)/2 :: \binom{n+1}{2}
        (n+1)! :: (n+1) n!
        e^{i\pi} :: -1
        a_1 + a_{n} :: a_n + a_{1}
        |x||y| :: |xy|
        2^{2024} :: 4^{1012}
        2y = 4x + 2 :: y = 2x + 1
        x + y < 1 :: 2 > 2x + 2y
        2x + 1 \ge 1 :: [0, \infty)
        x \ne 2 :: \mathbb{R} \setminus \{2\}
        x > 1 and x \ne 2 :: (1,2) \cup (2,+\infty)
        x < 1 or x \ge 2 :: [2,\infty) \cup (-\infty,1)
        x > 1, y > 2 :: x > 1, 2 < y
        \frac12\begin{pmatrix}2&4\\6&8\end{pmatrix} :: \begin{bmatrix}1&2\\3&4\\\end{bmatrix}
    """,
    Match.LIKELY: r"""
        |x| :: -x
        \lceil n/2 \rceil :: \lfloor (n+1)/2 \rfloor
        xy = 1 :: y = 1/x
        x^2 < 4 :: (-2, 2)
        \ln(2x) + C :: \ln x + C
    """,
    Match.UNKNOWN: r"""
        y/x :: \frac{dy}{dx}
        2x :: |2|x|-1|
        1 :: 1/0
        1 :: \tan(\pi/2)
        e^{500} :: e^{500} + 1
        2 :: 9^{9^{9^9}}
        2 :: (9!)!!
        2 :: ((99!)!)!
        2 :: \sin(10^{10^9})
        x :: (x+9)^{(x+9)^{99}}
    """,
    Match.UNLIKELY: r"""
        f(x+y) :: f(x) + f(y)
        x + y < 1 :: x + y > 1
        x^2 \le 4 :: (-2, 2)
        x < 1 :: y < 1
        x^2 = y^2 :: x = y
    """,
    Match.DIFFERENT: r"""
        -x^2 :: (-x)^2
        2^{2024} :: 2^{2024} - 1
        2 :: 9^{99999999}
        \infty :: -\infty
        |x - 1| < 2 :: (-1, 4)
        x \ge 1 :: (-\infty, 1]
    """,
}


def level(reference, answer):
    return compare_maths(as_maths(reference), as_maths(answer), 1e-6)


def formula(draw, depth):
    if not depth:
        text = draw.choice(["x", "y", "2", "13", "(3/4)"])
        return text, text, float(POINT.get(text) or Fraction(text.strip("()")))
    latex, code, function = draw.choice(OPERATIONS)
    a, b = formula(draw, depth - 1), formula(draw, draw.randrange(depth))
    return latex.format(a[0], b[0]), code.format(a[1], b[1]), function(a[2], b[2])


@pytest.mark.parametrize("expected", CASES)
def test_each_pair_matches_as_expected_either_way_round(expected):
    pairs = [line.strip().split(" :: ") for line in CASES[expected].strip().splitlines()]
    assert [(a, b, level(a, b)) for a, b in pairs if {level(a, b), level(b, a)} != {expected}] == []


def test_a_random_formula_has_its_value_in_either_notation():
    draw = random.Random(0)
    for _ in range(40):
        latex, code, value = formula(draw, 3)
        for text in (latex, code):
            assert float(parse(as_maths(text)).at(POINT.get)) == pytest.approx(value, rel=1e-7, abs=1e-9), text
        assert level(latex, code) == Match.SAME, latex
        assert level(latex, f"{code} + 1") == Match.DIFFERENT, latex


def test_any_string_of_tokens_is_compared_without_an_error():
    tokens = [*"()[]{}|^_!%,=<+-/&x29ief", "99", "0", "0.5", r"\{", r"\}", r"\\", r"\begin{matrix}", r"\end{matrix}"]
    tokens += re.findall(r"\S+ ", r"\frac \sqrt \binom \sin \log \max \pm \in \cup \infty \lfloor \rfloor ")
    draw = random.Random(0)
    for _ in range(3000):
        text = "".join(draw.choices(tokens, k=draw.randint(1, 6)))
        assert compare_maths(draw.choice(["x+1", "x<7", "(1,7)", "y=7x"]), text, 0) in Match
        assert compare_maths(text, text, 0) != Match.DIFFERENT, text
    assert compare_maths("1", "(" * 499 + "2" + ")" * 499, 0) == Match.UNKNOWN


def test_threads_compare_at_the_same_time():
    with ThreadPoolExecutor(4) as pool:
        levels = pool.map(lambda n: level(rf"\sin({2 * n}x)", rf"2\sin({n}x)\cos({n}x)"), range(1, 17))
    assert set(levels) == {Match.SAME}
