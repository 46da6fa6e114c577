"""Separating the result of an answer from its working."""

import functools
import re

from qakit.graders.quantities import read_quantity, with_digits
from qakit.graders.wording import bare
from qakit.replies import final_answer, stated_answers
from qakit.replies.phrases import BOLD
from qakit.replies.unfinished import CALCULATION

_SENTENCE_BREAK = re.compile(r"(?<=[^\sA-Z][.!?])\s+(?=[A-Z])|\n+|(?<=。)")
_CONCLUDES = re.compile(r"\b(?:therefore|thus|hence|so(?! far| that| much| many))\b|所以|因此", re.I)
_EQUALS = re.compile(r"(?<![<>!])=|≈|\\approx")
_DIGIT = re.compile(r"\d")
# What comes before a value: "x = ", "the area is "
_BEFORE_VALUE = re.compile(rf"(?:{_EQUALS.pattern}|\b(?:is|are|was|be|equals)\b:?(?: equal to)?) ?")
_DOUBT = re.compile(r"\b(?:not|never|or|if|unless)\b|n't", re.I)
_SECOND_CLAUSE = re.compile(r"\b(?:which|and|but|while|when|since|because)\b|;")
_LONGEST_STATEMENT = 300  # characters


@functools.lru_cache(maxsize=64)  # each grader in a list asks again
def final_text(answer: str) -> str:
    """Return the final answer of an `answer`, or all of it if it states none."""
    final = final_answer(answer)
    is_last_of_several = final is not None and final.startswith("or ")
    return final if final and not is_last_of_several else answer


def without_closing_remark(answer: str, final: str) -> str:
    """Return all of a prose answer whose closing sentence has no number, and so does not replace the one before it."""
    if final == answer or _DIGIT.search(final) or CALCULATION.search(answer):
        return final
    is_remark = all(statement.kind == "closing" for statement in stated_answers(answer))
    return answer if is_remark and not read_quantity(bare(final)) else final


def headline(text: str) -> str:
    """Return where a long reply puts its number: in bold, or in the first or the last sentence that has one."""
    sentences = [sentence for sentence in _SENTENCE_BREAK.split(text) if _DIGIT.search(with_digits(sentence))]
    return "; ".join(map(bare, [*BOLD.findall(text), *sentences[:1], *sentences[-1:]]))


def last_sentence(text: str) -> str:
    return next((sentence for sentence in reversed(_SENTENCE_BREAK.split(text)) if sentence.strip()), "")


def without_working(text: str) -> str:
    """Return the part of a calculation that holds its result. Prose with no calculation in it is given whole.

    "3×4=12, so the area is 6" comes to "the area is 6", and "3×4=12" to "12".
    """
    sentences = [sentence for sentence in _SENTENCE_BREAK.split(text) if _DIGIT.search(sentence)]
    if not sentences or not (CALCULATION.search(text) or _CONCLUDES.search(sentences[-1])):
        return text
    result = sentences[-1]
    if _DOUBT.search(result):
        return result
    for divider in (_CONCLUDES, _EQUALS):
        result = next((part for part in reversed(divider.split(result)) if _DIGIT.search(part)), result)
    return result


def stated_value(text: str) -> str:
    """Return what a short `bare` statement says that something is: "6 cm" for "the side is 6 cm" or "s = 6 cm"."""
    if len(text) > _LONGEST_STATEMENT or _DOUBT.search(text):
        return text
    *before, value = _BEFORE_VALUE.split(text)
    # "x = 1, y = 2" gives two values.
    gives_several = any(re.search(r"[,;] |\band\b", part) for part in before[1:])
    return bare(value) if before and value and not gives_several else text


def stated_result(text: str) -> str | None:
    """Return the number in which a `bare` statement ends, if its other numbers only describe that one.

    "the chance of 3 heads is 1/8" ends in its result, but "there are 3 heads, which is 1/8 of them" does not.
    """
    value = stated_value(text)
    is_result = value != text and read_quantity(value) and not _SECOND_CLAUSE.search(text)
    return value if is_result else None
