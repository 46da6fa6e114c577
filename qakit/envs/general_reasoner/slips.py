"""How a wrong answer is related to the reference: another option, another unit, a sign, a power of ten."""

import math
import re
from fractions import Fraction

from qakit.graders.choices import options
from qakit.graders.quantities import Match, Quantity, read_quantity
from qakit.graders.units import compare_quantities
from qakit.graders.wording import bare

_NEAR, _SAME = 0.05, 0.01  # relative tolerances
# "B", "(b)", "option B" or "B) Paris".
_LETTER = re.compile(
    r"""
    (?: (?: option | choice ) [ ] )?
    [(\[]? (?P<letter> [a-j] )
    (?: [)\]]? | [)\].:]+ [ ] (?P<text> .+ ) )
    """,
    re.VERBOSE | re.IGNORECASE,
)
# The "v = " of "v = 3 m/s", or the "≈" of "≈3".
_VARIABLE = re.compile(r"^ (?: [^\W\d] \w{0,9} [ ]? )? [=≈~] [ ]?", re.VERBOSE)


def slip(reference: str, answer: str, question: str) -> str | None:
    """Name the way in which a wrong answer is related to the reference, if it is."""
    reference, answer = bare(reference), bare(answer)
    offered = options(question)
    right_option = _option(reference, offered)
    if right_option and _option(answer, offered, lettered=True) not in (None, right_option):
        return "wrong_choice"
    wanted = read_quantity(_VARIABLE.sub("", reference))
    if not (wanted and wanted.value):
        return None
    given = read_quantity(_VARIABLE.sub("", answer))
    if not (given and given.value):
        return None
    return _number_slip(wanted, given)


def _option(text: str, offered: dict[str, str], lettered: bool = False) -> str | None:
    """Give the letter that a text picks. Unless letters are expected, "C. Baxter Kruger" is a name."""
    found = _LETTER.fullmatch(text)
    if found and (lettered or offered or not found["text"]):
        return found["letter"].lower()
    return next((letter for letter, option in offered.items() if option.casefold() == text.casefold()), None)


def _number_slip(wanted: Quantity, given: Quantity) -> str | None:
    def fits(factor: Fraction | int, tolerance: float) -> bool:
        scaled = given._replace(value=given.value * factor, rounded=True)
        return compare_quantities(wanted, scaled, tolerance) >= Match.LIKELY

    ratio = wanted.value / given.value
    both_have_units = bool(wanted.unit and given.unit)
    if compare_quantities(wanted, given, 0) == Match.SAME and ratio == 1:
        return None  # the grader objected to something other than the number
    if wanted.unit != given.unit and abs(ratio - 1) <= _SAME:
        if {wanted.unit, given.unit} == {"", "%"}:
            return "wrong_scale"
        if both_have_units and not fits(1, _NEAR):  # 5 km for 5 m
            return "wrong_unit"
        if not both_have_units and ratio == 1:  # 5 for 5 m
            return "wrong_unit"
    if fits(1, _NEAR):
        return "near_miss"
    if fits(-1, _SAME):
        return "wrong_sign"
    if both_have_units and wanted.unit != given.unit:
        # Between two units, the power of ten that was lost does not show in the numbers as written.
        powers = list(range(-9, 10))
    else:
        powers = [round(math.log10(abs(ratio.numerator)) - math.log10(ratio.denominator))]
    if any(power and fits(Fraction(10) ** power, _SAME) for power in powers):
        return "wrong_scale"
    return None
