"""Whether an answer holds enough of the reference's words."""

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from qakit.graders.maths.checker import as_maths
from qakit.graders.words import MONTHS, STOP_WORDS, alike, content, is_number, shared, tokens

_TOO_FEW = "Too few of the reference's words"
_LOOKS_LIKE_MATHS = re.compile(r"\\[a-z]|[=<>^]")
_LATER_CAPITAL = re.compile(r" [A-Z]")
_YEAR = re.compile(r"\d{4}")
_PHRASE_SLACK = 3  # an answer with more words than this beyond the reference's is prose


class Coverage(NamedTuple):
    found: list[str]  # the reference's words that the answer holds
    objection: str | None = None  # why they are not enough


def coverage(reference: str, answer: str, question: str) -> Coverage:
    """Find the reference's words in an answer, and tell whether they are enough."""
    reference_words = content(reference)
    answer_words = content(answer)
    question_words = content(question)
    if not reference_words:  # "The Who"
        reference_words = list(tokens(reference))
        answer_words = list(tokens(answer))
    if all(len(word) <= 2 or is_number(word) for word in reference_words):
        # In 2:1, 9:15 or H2O every part counts, and so does the order.
        in_order = reference_words and f" {' '.join(reference_words)} " in f" {' '.join(answer_words)} "
        return Coverage(reference_words, None if in_order else _TOO_FEW)

    # A word of the question is no evidence, since any answer may repeat it.
    wanted = _without(reference_words, question_words) or reference_words
    added = _without(answer_words, question_words)
    found = shared(wanted, answer_words)
    share = len(found) / len(wanted)
    missing = [word for word in wanted if word not in found]
    foreign = [word for word in added if word not in reference_words]

    if _swaps_number_or_month(missing, foreign):
        return Coverage(found, "Another number or date than the reference's")
    if missing and _is_no_evidence(found, answer):
        return Coverage(found, _TOO_FEW)
    is_phrase = len(tokens(answer)) <= len(reference_words) + _PHRASE_SLACK
    if not is_phrase and _is_given_name_alone(found, reference, reference_words, question):
        return Coverage(found, _TOO_FEW)

    # In a phrase, the next word that says something stands in a missing one's place. In prose only a neighbour does.
    is_name = bool(_LATER_CAPITAL.search(reference))
    if is_phrase:
        replaced = share <= 2 / 3 and _has_rival(reference_words, answer_words, [], is_name)
    else:
        is_doubtful = share <= 0.5 and len(reference_words) <= 3
        replaced = is_doubtful and _has_rival(reference_words, tokens(answer), question_words, is_name)
    if replaced:
        return Coverage(found, "Another word in the place of the reference's")
    if share >= 0.5 or (share > 0.3 and _third_is_enough(found, added, reference, reference_words)):
        return Coverage(found)
    return Coverage(found, _TOO_FEW)


def _without(words: Sequence[str], others: Sequence[str]) -> list[str]:
    common = set(shared(words, others))
    return [word for word in words if word not in common]


def _swaps_number_or_month(missing: Sequence[str], foreign: Sequence[str]) -> bool:
    swaps_number = any(map(is_number, missing)) and any(map(is_number, foreign))
    swaps_month = bool(MONTHS.intersection(missing) and MONTHS.intersection(foreign))
    return swaps_number or swaps_month


def _is_no_evidence(found: Sequence[str], answer: str) -> bool:
    """Return whether a part of the reference proves nothing: it is only initials, or it stands in a formula."""
    if all(len(word) == 1 and word.isalpha() for word in found):
        return True
    return bool(_LOOKS_LIKE_MATHS.search(answer) and as_maths(answer))


def _is_given_name_alone(found: list[str], reference: str, reference_words: list[str], question: str) -> bool:
    is_person = reference.istitle() and "who" in tokens(question)
    return is_person and len(reference_words) > 1 and found == reference_words[:1]


def _third_is_enough(found: list[str], added: list[str], reference: str, reference_words: list[str]) -> bool:
    adds_nothing = not _without(added, reference_words)
    is_surname = reference.istitle() and len(reference_words) == 3 and reference_words[-1] in found
    is_year_of_date = bool(MONTHS.intersection(reference_words)) and any(map(_YEAR.fullmatch, found))
    return adds_nothing or is_surname or is_year_of_date


def _has_rival(wanted: Sequence[str], given: Sequence[str], harmless: Sequence[str], is_name: bool) -> bool:
    """Return whether another word always stands where a missing one should: Mount McKinley for Mount Whitney."""
    missing = _without(wanted, given)

    def is_rival(word: str, side: int) -> bool:
        if word in STOP_WORDS or word in harmless or word in wanted:
            return False
        stands_before = side < 0
        return not (stands_before and any(_is_other_form(word, each, is_name) for each in missing))

    rivals = []
    for wanted_place, given_place, side in product(range(len(wanted)), range(len(given)), (-1, 1)):
        if _word_at(wanted, wanted_place + side) in missing and alike(wanted[wanted_place], given[given_place]):
            neighbour = _word_at(given, given_place + side)
            rivals.append(neighbour is not None and is_rival(neighbour, side))
    return bool(rivals) and all(rivals)


def _word_at(words: Sequence[str], place: int) -> str | None:
    return words[place] if 0 <= place < len(words) else None


def _is_other_form(word: str, missing: str, is_name: bool) -> bool:
    """Before a surname may come initials, a short form, or another transcription."""
    start = word[:1] if len(word) < 3 else word[:3]
    return missing.startswith(start) or (is_name and missing[-5:] == word[-5:])
