"""How a wrong answer is related to the reference: another option, another unit, a sign, a power of ten."""

import functools
import math
import re
from collections.abc import Sequence
from fractions import Fraction

import polars as pl

from qakit.graders.choices import options_of
from qakit.graders.conclusions import final_text, stated_value, without_working
from qakit.graders.quantities import YEAR_UNITS, Match, Quantity, read_quantity
from qakit.graders.units import compare_quantities
from qakit.graders.wording import bare
from qakit.options import LEADING_LETTER, LETTERS
from qakit.replies.boxes import BOX_COMMAND

_NEAR, _SAME = 0.05, 0.01  # relative tolerances
_ASKS_FOR_YEAR = re.compile(r"\b(?:when|(?:what|which) year)\b|哪一?年", re.IGNORECASE)
_YEARS = range(1000, 2200)
_LONGEST_VALUE, _LONGEST_OPTION = 30, 300  # characters
_NAMES_LETTER = rf"^\(?[A-Z][).:, ]|\([A-Z]\)|[Aa]nswer|{BOX_COMMAND}"


def error_types(rows: pl.DataFrame) -> pl.Series:
    """Return `error_type` for each wrong row. Plain letters, the usual answers to options, are compared in polars."""
    kinds = {"question": pl.String(), "final_answer": pl.String(), "options": pl.List(pl.String)}
    absent = [pl.lit(None, kind).alias(name) for name, kind in kinds.items() if rows.schema.get(name) != kind]
    rows = rows.with_columns(absent).with_columns(
        pl.col("reference", "answer", "question").cast(pl.String).fill_null("")
    )
    offered = pl.col("options").list.len().fill_null(0)
    # A long reply may state no answer, and just end on a line such as "C. Paris".
    last_line = pl.col("answer").str.strip_chars().str.split("\n").list.last().str.strip_chars("* ")
    was_read = pl.col("final_answer").is_not_null().any()
    unstated = pl.when(was_read & (offered > 0)).then(last_line.str.head(_LONGEST_OPTION)).otherwise("answer")
    rows = rows.with_columns(answer=pl.coalesce("final_answer", unstated))

    places = {letter: place for place, letter in enumerate(LETTERS)}
    right = pl.col("reference").replace_strict(places, default=None)
    picked = pl.col("answer").str.extract(LEADING_LETTER).replace_strict(places, default=None)
    is_other = (right < offered) & (picked < offered) & (picked != right)
    found = rows.select(pl.when(is_other).then(pl.lit("wrong_choice"))).to_series()

    # Comparing a passage with every option is slow, and it picks one only by its letter or its words.
    answer = pl.col("answer")
    rows = rows.with_columns(bare=answer.str.to_lowercase().str.strip_chars(" .*"))
    texts = pl.col("options").list.eval(pl.element().str.to_lowercase().str.strip_chars(" .*"))
    may_pick = answer.str.contains(_NAMES_LETTER) | texts.list.contains(pl.col("bare"))
    is_passage = (right < offered) & (answer.str.len_chars() > _LONGEST_VALUE) & ~may_pick
    rest = (found.is_null() & ~rows.select(is_passage.fill_null(False)).to_series()).arg_true()
    cached = functools.cache(error_type)  # samples often repeat an answer
    cases = rows.select("reference", "answer", "question", "options")[rest]
    read = [cached(*case, tuple(listed or ())) for *case, listed in cases.iter_rows()]
    return found.scatter(rest, pl.Series(read, dtype=pl.String))


def error_type(reference: str, answer: str, question: str, options: Sequence[str] | None = None) -> str | None:
    """Name the way in which a wrong answer is related to the reference, if it is."""
    reference = bare(reference)
    final = final_text(answer)
    offered = options_of(question, options)
    right = offered.pick(reference, letters_first=True)
    # Unless there are options, "C. Baxter Kruger" is a name.
    if right and (right.certain or offered.written):
        picked = offered.pick(bare(final))
        if picked and picked.letters != right.letters:
            return "wrong_choice"
    wanted = read_quantity(stated_value(reference))
    if not (wanted and wanted.value) or _is_year(wanted, question):
        return None
    given = read_quantity(stated_value(bare(without_working(final))))
    if not (given and given.value):
        return None
    return _numeric_error_type(wanted, given)


def _is_year(quantity: Quantity, question: str) -> bool:
    """Years are not measurements: 1905 is no nearer to being right for 1915 than 1066 is."""
    if quantity.unit:
        return quantity.unit in YEAR_UNITS
    return quantity.value.denominator == 1 and int(quantity.value) in _YEARS and bool(_ASKS_FOR_YEAR.search(question))


def _numeric_error_type(wanted: Quantity, given: Quantity) -> str | None:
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
