"""The canonical form of an answer, so that equal answers can be counted together."""

from decimal import Context

from qakit.graders.choices import Options
from qakit.graders.conclusions import stated_value, without_working
from qakit.graders.maths.checker import as_maths
from qakit.graders.quantities import Quantity, read_quantity
from qakit.graders.wording import LABELS, bare, wording

_DIGITS = Context(prec=12)


def canonical_choice(final: str, offered: Options) -> str | None:
    """Return the letters that a final answer picks, such as "A, C"."""
    pick = offered.pick(bare(final))
    if pick is None or pick.contradicts:
        return None
    return ", ".join(sorted(pick.letters)).upper()


def canonical_value(final: str) -> str:
    """Normalise a final answer that is no choice: "0.5" for 1/2, "yes" for True, and words without case or article."""
    text = bare(final)
    words = wording(text)
    if words in LABELS:
        return LABELS[words]
    quantity = read_quantity(text) or read_quantity(stated_value(bare(without_working(final))))
    if quantity:
        return _format_quantity(quantity)
    if not text.isalpha() and (maths := as_maths(text)):
        return maths.replace(" ", "")
    return words


def _format_quantity(quantity: Quantity) -> str:
    value = quantity.value
    if value.denominator == 1:
        number = str(value.numerator)
    else:
        number = f"{_DIGITS.divide(value.numerator, value.denominator).normalize():f}"
    return f"{number} {quantity.unit}".strip()
