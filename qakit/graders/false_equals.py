"""Answers that have the reference's value and may be wrong all the same, as the question shows."""

import re

from qakit.graders.quantities import Match, read_quantity, with_carets, with_digits

_ASKS_FOR_IDENTIFIER = re.compile(  # "Which version added it?"
    r"""
    \b (?: version | release | firmware | update | patch | edition | revision
         | (?<!cross[- ]) (?:sub)? section | clause | article | paragraph | chapter | verse | statute | regulation
         | date | birthday | what[ ]day | time[ ]signature
         | code | icd | dsm | dewey | classification | identifier | zip | postcode | pin
         | (?:call|catalog|catalogue|model|part|serial|phone|room|flight|rule|standard)[ ]number
    ) s? \b
    """,
    re.I | re.VERBOSE,
)
_ASKS_FOR_AMOUNT = re.compile(  # "How much is the new edition?"
    r"""
    \b (?: how[ ] (?:many|much|long|far|fast) | calculate | compute | evaluate | solve | probability
         | (?:value|rate|length) [ ]of ) \b
    """,
    re.I | re.VERBOSE,
)
_NAMES_MEASURE = re.compile(  # "What is the mass in kg?"
    r"\b(?:mass|weight|volume|area|height|distance|speed|temperature|price|cost|in (?:[kcm]?[gmlj]|mol)s?)\b", re.I
)
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_DIGITS = re.compile(r"\d+")
_POINT_ZERO = re.compile(r"(?<=\d)\.0+\b")  # 84.0
_PADDED = re.compile(r"0\d+|[1-9]\d*\.\d*[1-9]0+")  # 007, 2.20
_WHOLE_NUMBER = re.compile(r"-?[\d,]+(?:\.0+)?")
_OPERATION = re.compile(r"[+*/^!×÷·√]|\d ?[-x] ?\d|\\(?:times|cdot|div|sqrt|[dt]?frac|binom|log)")
_SCIENTIFIC = re.compile(r"-?[\d.]+ ?(?:\\times|\\cdot|[x×*]) ?10\^\S+")  # 4.2 \times 10^5
_STATES_SUM = re.compile(
    r"""
    (?<![\w^]) \d+                                                                    # not the 2 of x^2 or a_2
    [ ]? (?: [-+*/^×÷] | times | plus | minus | over | choose | (?:divided|multiplied)[ ]by | (?:%|percent)[ ]of
           | (?:raised[ ])? to[ ]the (?:[ ]power (?:[ ]of)? )? ) [ ]? \d              # 2 to the power 10
    | \d (?: ! | [ ] (?:squared|cubed|factorial) )                                    # 12 squared
    | \b (?: (?:root|square|cube|sum|product|factorial|half)[ ]of | add | subtract | multiply | divide ) [ ] \d
    """,
    re.I | re.VERBOSE,
)
_VARIABLE = re.compile(r"(?<![\\a-z])[a-z](?![a-z])")
_LONGEST_SUM = 120  # characters of a question that is only a sum


def allowing_for_question(level: Match, reference: str, answer: str, question: str) -> Match:
    """Return how well two values match, where they may be no quantities or the answer may be the question's own sum."""
    if Match.DIFFERENT < level < Match.LIKELY:
        return level
    wanted, given = (_DIGITS.findall(_POINT_ZERO.sub("", _in_digits(text))) for text in (reference, answer))
    if wanted == given:
        return level
    if level == Match.DIFFERENT:  # 3/4 and 4/3 may be one day
        return Match.UNLIKELY if sorted(wanted) == sorted(given) and _is_about_identifier(question) else level
    return min(level, _as_identifiers(reference, answer, question), _as_own_sum(reference, answer, question))


def _in_digits(text: str) -> str:
    return with_digits(with_carets(text)).replace(",", "")


def _is_about_identifier(question: str) -> bool:
    return bool(_ASKS_FOR_IDENTIFIER.search(question)) and not _ASKS_FOR_AMOUNT.search(question)


def _as_identifiers(reference: str, answer: str, question: str) -> Match:
    """Version 2.20 is not 2.2, nor is the date 6/8 the date 3/4."""
    is_calculation = len(_NUMBER.findall(question)) > 2
    if _is_about_identifier(question):
        return Match.LIKELY if is_calculation else Match.UNLIKELY
    # The cues are English, so a zero that only an identifier needs is doubted without one.
    is_padded = reference.strip("0") == answer.strip("0") and any(map(_PADDED.fullmatch, (reference, answer)))
    is_amount = is_calculation or _ASKS_FOR_AMOUNT.search(question) or _NAMES_MEASURE.search(question)
    return Match.LIKELY if is_padded and not is_amount else Match.SAME


def _as_own_sum(reference: str, answer: str, question: str) -> Match:
    """Asked for 2 to the power 10, a model that says 2^{10} has worked nothing out."""
    answer = _in_digits(answer)
    if not _OPERATION.search(answer) or (_VARIABLE.search(reference) and not read_quantity(reference)):
        return Match.SAME
    question = _in_digits(question)
    used, offered = set(_NUMBER.findall(answer)), set(_NUMBER.findall(question))
    if not used & offered:
        return Match.SAME
    if offered <= used and len(question) <= _LONGEST_SUM and _STATES_SUM.search(question):
        return Match.UNLIKELY
    # Any other exact form, such as \sqrt{2}, is an answer; but a whole number could have been worked out.
    return Match.LIKELY if _WHOLE_NUMBER.fullmatch(reference) and not _SCIENTIFIC.fullmatch(answer) else Match.SAME
