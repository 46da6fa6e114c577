"""Comparing two quantities whose units may differ."""

import functools
import re
import threading
from fractions import Fraction
from typing import Any

from qakit.graders.quantities import CURRENCIES, UNIT_FACTOR, Match, Quantity, closeness

# People also write these for something else: C and F for temperatures, pounds for money or force, M for million.
_AMBIGUOUS = {"C", "F", "°", "M", "B", "K", "k", "G", "lb", "lbs", "pound", "pounds", "oz", "ounces", "ton", "tons"}
# Only these always mean one thing. Elsewhere another dimension may be a convention: ppm for mg/L, MeV for a mass.
_PLAIN_UNIT = re.compile(r"(?:(?:[kcm]?m|kg|s|k?J|k?W|k?Pa|V)\b[-^*/ \d]*)+")
# Their size depends on the country or the field.
_VARYING = re.compile(r"calorie|gallon|quart|pint|ounce|\bton\b|byte|bit\b|month")
# pint drops what tells these apart, so that 1 Hz is 1 rad/s and 1 Gy is 1 Sv.
_CONFLATED = re.compile(r"(hertz|gray).*(radian|revolution|turn|sievert)")
# A registry adds prefixed units to itself as it meets them.
_PINT_LOCK = threading.Lock()


def compare_quantities(reference: Quantity, answer: Quantity, tolerance: float) -> Match:
    """Compare two quantities, converting units where both have one."""
    as_written = closeness(reference, answer, tolerance)
    units = {reference.unit, answer.unit}
    if len(units) == 1:
        return as_written
    if units == {"", "%"}:
        as_shares = closeness(_as_share(reference), _as_share(answer), tolerance)
        return max(as_shares, min(as_written, Match.LIKELY))
    if units <= {"", *CURRENCIES}:
        if "" in units:
            return as_written
        # The same sum in another currency is wrong, but another sum may have been converted.
        return Match.DIFFERENT if as_written == Match.SAME else Match.UNLIKELY
    if "" in units:
        # The question may have fixed the unit, or another one.
        return Match.UNKNOWN if as_written < Match.LIKELY else Match.LIKELY
    if any(sign in unit for unit in units for sign in CURRENCIES):
        return Match.UNKNOWN

    from pint import PintError

    try:
        with _PINT_LOCK:
            return _compare_converted(reference, answer, tolerance)
    except (PintError, ArithmeticError, ValueError):
        return Match.UNKNOWN


def _as_share(quantity: Quantity) -> Quantity:
    """Return 0.05 for 5%."""
    return quantity._replace(value=quantity.value / 100, unit="") if quantity.unit else quantity


def _compare_converted(reference: Quantity, answer: Quantity, tolerance: float) -> Match:
    wanted = _pint_unit(reference.unit)
    given = _pint_unit(answer.unit)
    if wanted is None or given is None:
        return Match.UNKNOWN
    if wanted.dimensionality != given.dimensionality:
        only_per_mole = set(wanted.dimensionality / given.dimensionality) == {"[substance]"}
        return Match.UNKNOWN if only_per_mole else _in_other_dimensions(reference.unit, answer.unit)
    if _CONFLATED.search(f"{wanted} {given} {wanted}"):  # in either order
        return Match.UNLIKELY

    # Rounding may have been done in either unit.
    answer_value = _registry().convert(float(answer.value), given, wanted)
    reference_value = _registry().convert(float(reference.value), wanted, given)
    converted_answer = Quantity(_without_noise(answer_value), answer_value % 1 != 0, reference.unit)
    converted_reference = Quantity(_without_noise(reference_value), False, answer.unit)
    level = max(closeness(reference, converted_answer, tolerance), closeness(converted_reference, answer, tolerance))
    if wanted != given and _VARYING.search(f"{wanted} {given}"):
        return max(level, Match.UNLIKELY)
    return level


def _in_other_dimensions(wanted: str, given: str) -> Match:
    if wanted in _AMBIGUOUS or given in _AMBIGUOUS or wanted.lower() == given.lower():
        return Match.UNKNOWN
    if _PLAIN_UNIT.fullmatch(wanted) and _PLAIN_UNIT.fullmatch(given):
        return Match.DIFFERENT
    return Match.UNLIKELY


def _without_noise(value: float) -> Fraction:
    """Keep twelve digits, which drops the error of floating point."""
    return Fraction(f"{value:.12g}")


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry(cache_folder=None)


@functools.lru_cache(maxsize=1024)
def _pint_unit(text: str) -> Any:
    """Return pint's unit for a text, or None. Everything after a slash divides: J/mol K."""
    registry = _registry()
    powers: dict[str, int] = {}
    for factor in re.finditer(UNIT_FACTOR, text):
        word = factor[1]
        # Case tells symbols apart (mW, MW) but not names (Newtons).
        candidates = [word, word.lower()] if len(word) > 3 else [word]
        known = next(filter(registry.parse_unit_name, candidates), None)
        if known is None:
            return None
        power = int(factor[2] or 1)
        if "/" in text[: factor.start()]:
            power = -power
        name = registry.get_name(known)
        powers[name] = powers.get(name, 0) + power
    return registry.Unit(registry.UnitsContainer(powers))
