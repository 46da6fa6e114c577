"""Whether an answer in words states the reference."""

import re
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

from qakit.graders.maths.checker import as_maths
from qakit.graders.quantities import Match
from qakit.graders.scripts import HAS_UNSPACED
from qakit.graders.stance import by_polarity, is_offered_with_or, may_be_guess
from qakit.graders.words import SIGNS, content, kind_of, shared, tokens, without

_LOOKS_LIKE_MATHS = re.compile(r"\\[a-z]|[=<>^]")
_NUMBERED_NAME = re.compile(r"\b[A-Za-z]{2,}(\d+)")
_GLOSS = re.compile(r"\(.*\)|.*[·・]")  # what 北京(Beijing) and 艾萨克·牛顿 can do without


class Reading(NamedTuple):
    level: Match  # UNKNOWN where it takes a reader to tell
    objection: str = ""


_TOO_FEW = Reading(Match.DIFFERENT, "Too few of the reference's words")


def compare_words(reference: str, answer: str, question: str, known: Sequence[str]) -> Reading:
    """Look for half of the reference's words in an answer. The `known` words are no rival guesses."""
    if HAS_UNSPACED.search(reference):
        reference = _GLOSS.sub("", reference) or reference
    split = content if content(reference) else tokens  # "The Who" has only stop words
    words, said = split(reference), split(answer)
    # The 1 of BRCA1 does not repeat the "chromosome 1" of a question.
    names = _NUMBERED_NAME.finditer(f"{reference} {answer}")
    in_names = {name[1] for name in names if name[0].lower() not in question.lower()}
    asked = [word for word in content(question) if word not in in_names]
    wanted = without(words, asked) or words  # any answer may repeat the question
    found = shared(wanted, said)
    missing = [word for word in wanted if word not in found]
    foreign = without(said, [*asked, *words])

    if all(len(word) <= 2 or kind_of(word) == "number" for word in words):
        # In 2:1, H2O or a script without spaces, every part counts and so does the order.
        is_short_form = HAS_UNSPACED.search(answer) and len(said) >= max(2, len(words) / 2)  # 北京 for 北京市
        if not (found and (_holds(said, words) or (is_short_form and _holds(words, said)))):
            return _TOO_FEW
    elif swapped := ({*map(kind_of, missing)} & {*map(kind_of, foreign)}) - {"word"}:
        return Reading(Match.DIFFERENT, f"Another {min(swapped)} than the reference's")
    elif {word.rstrip(SIGNS) for word in missing} & {word.rstrip(SIGNS) for word in said}:
        return Reading(Match.DIFFERENT, "Another sign than the reference's")
    elif all(len(word) == 1 and word.isalpha() for word in found):
        return _TOO_FEW
    elif missing and _LOOKS_LIKE_MATHS.search(answer) and as_maths(answer):
        return _TOO_FEW  # a number within a formula is no evidence
    elif missing and foreign and "=" in reference and all(map(str.isdigit, found)):
        return _TOO_FEW  # nor is an equation's number among other words
    elif len(found) < len(missing):
        # A third will do if nothing else is said, or if it is the surname or the year.
        is_main_part = not foreign or (reference.istitle() and words[-1] in found)
        if 3 * len(found) < len(wanted) or not is_main_part:
            return _TOO_FEW

    # What speaks against the words is plain in a phrase. In prose it may bear on something else.
    is_phrase = len(said) <= 2 * len(words) + 2
    doubt = Match.DIFFERENT if is_phrase else Match.UNKNOWN
    pairs = zip(by_polarity(reference), by_polarity(answer), strict=True)
    stated = {word for ours, theirs in pairs for word in shared(found, theirs) if word in ours}
    if 2 * len(stated) < len(wanted) and stated != set(found):
        return Reading(doubt, "Denies what the reference says")
    if missing and len(words) <= (3 if is_phrase else 2) and _has_rival(words, tokens(answer), missing, foreign):
        return Reading(doubt, "Another word in the place of the reference's")
    items = [content(item) for item in reference.split(", ")]
    if len(items) > 2 and foreign and any(item and set(item) <= set(missing) for item in items):
        return Reading(doubt, "An item of the reference is missing")
    # The question's words are no guesses, unless it offers a choice that includes the reference.
    allowed = [*known, *words] if set(found) <= set(asked) else [*known, *words, *asked]
    if may_be_guess(answer, found, without(said, allowed), asked):
        return Reading(doubt if is_offered_with_or(answer) else Match.UNKNOWN, "Several guesses at once")
    return Reading(Match.LIKELY)


def _holds(words: Sequence[str], part: Sequence[str]) -> bool:
    return f" {' '.join(part)} " in f" {' '.join(words)} "


def _has_rival(wanted: Sequence[str], given: Sequence[str], missing: list[str], foreign: list[str]) -> bool:
    """Return whether a foreign word stands where a missing one should: Mount McKinley for Mount Whitney."""
    for (first, second), (before, after) in product(pairwise(wanted), pairwise(given)):
        # Before a surname may come initials or a short form.
        is_other_form = len(before) == 1 or first.startswith(before[:3])
        if first == before and second in missing and after in foreign:
            return True
        if second == after and first in missing and before in foreign and not is_other_form:
            return True
    return False
