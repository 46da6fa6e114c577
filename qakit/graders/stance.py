"""Whether an answer asserts some words, denies them, or lists them among guesses."""

import re
from collections.abc import Sequence
from itertools import groupby
from string import ascii_lowercase

from qakit.graders.words import NEGATIONS, STOP_WORDS, content, shared, tokens, without
from qakit.text import UNSPACED

_CLAUSE_BREAK = re.compile(
    r"""
    [;:()"\n]
    | , (?![ ]?\d)                  # but not in 1,500 or May 8, 1945
    | (?<=\w{3}) [.!?] (?=[ ]|$)    # but not after Dr. or an initial
    | \b (?:but|because|although|however|whereas|while|instead) \b
    """,
    re.I | re.VERBOSE,
)
_DENIED_AFTERWARDS = re.compile(r"\b(?:is|was|are|were) (?:wrong|incorrect|not (?:the )?(?:answer|correct|right|it))$")
_ITEM_BREAK = re.compile(
    rf"""
    (?<!\S) \d\d? [.)] [ ]                            # the number of an item
    | , (?! \d{{3}}\b | [ ]\d{{4}}\b (?!,[ ]\d) )     # but not in 1,500 or May 8, 1945
    | (?<=\w{{3}}) [.?] [ ] | [;|\n、] | (?<!\d)/ | \band\b
    | (?<=[{UNSPACED}]) [ ] (?=[{UNSPACED}])
    | ( \bor\b | 或者?是?(?![称稱叫译譯]) | [还還]是 | または | หรือ | 또는 )   # kept; 或称 means "also called"
    """,
    re.I | re.VERBOSE,
)
_BETWEEN_WORDS = STOP_WORDS - {"a", "an", "the", "and"}  # which tell a sentence from a list
_QUOTED = "\0"  # stands for a reference inside an answer
_LONGEST_GUESS = 3  # words


def by_polarity(text: str) -> tuple[list[str], list[str]]:
    """Split the words of a text into those that it asserts and those that it denies, to the end of a clause."""
    asserted: list[str] = []
    denied: list[str] = []
    for clause in map(tokens, _CLAUSE_BREAK.split(text)):
        start = next((place for place, word in enumerate(clause) if word in NEGATIONS), len(clause))
        if _DENIED_AFTERWARDS.search(" ".join(clause)):
            start = 0
        asserted += clause[:start]
        denied += clause[start:]
    return asserted, denied


def negates(answer: str, reference: str) -> bool:
    """Return whether an answer holds the whole reference, and only ever straight after a negation."""
    answer_words = f" {' '.join(tokens(answer))} "
    reference_words = f" {' '.join(tokens(reference))} "
    words_before = [text.rpartition(" ")[2] for text in answer_words.split(reference_words)[:-1]]
    return bool(words_before) and all(word in NEGATIONS for word in words_before)


def among_others(answer: str, references: Sequence[str]) -> bool:
    """Return whether an answer quotes a reference, and only ever within a chain of "or"s that offers more besides."""
    any_reference = "|".join(re.escape(text) for text in sorted(references, key=len, reverse=True) if text)
    if not any_reference:
        return False
    marked = re.sub(rf"(?<!\w)(?:{any_reference})(?!\w)[ .,]*", f"{_QUOTED} ", answer)
    stands_alone = re.search(f"(?<! or ){_QUOTED}(?! or )", marked)
    quoting = [_QUOTED in part for part in marked.split(" or ")]
    return len(quoting) > 2 and any(quoting) and not all(quoting) and not stands_alone


def is_listed(answer: str, words: Sequence[str], known: Sequence[str]) -> bool:
    """Return whether an answer only ever gives these words as one of several things that are not `known`."""
    parts = ["or" if place % 2 else part for place, part in enumerate(_ITEM_BREAK.split(answer)) if part]
    items = [part for part in parts if content(part) or part.strip() in ("A", "or")]
    held = [content(item) or tokens(item) for item in items]
    counts = [len(shared(words, each)) for each in held]
    most = max(counts, default=0)
    is_bare = not _BETWEEN_WORDS.intersection(tokens(answer))

    def rivals(places: range, cases: set[str | None]) -> int:
        """Count the guesses that follow each other in these places. One after an "or" counts double."""
        count, weight = 0, 1
        for place in places:
            if items[place] == "or":
                weight = 2
            elif counts[place] == most or len(held[place]) > _LONGEST_GUESS * weight:
                break
            elif without(held[place], known) and (is_bare or weight > 1 or _case(items[place].split()[-1]) in cases):
                count += weight
        return count

    def is_guess(place: int) -> bool:
        # An item stands in a list if it is short, or on the side at which it has the words.
        is_short = len(held[place]) <= len(words) + 1
        cases = {_case(word) for word in items[place].split() if shared(words, tokens(word))}
        before = rivals(range(place - 1, -1, -1), cases) if is_short or shared(held[place][:1], words) else 0
        after = rivals(range(place + 1, len(items)), cases) if is_short or shared(held[place][-1:], words) else 0
        is_pair = is_bare and is_short and (before or after)  # only a reader can tell "Paris, France" from two guesses
        runs = [" ".join(run) for case, run in groupby(items[place].split(), _case) if case]
        heaps = [without(content(run), [*known, *ascii_lowercase]) for run in runs if shared(words, content(run))]
        return bool(is_pair) or before + after >= 2 or min(map(len, heaps), default=0) >= (2 if is_bare else 3)

    return most > 0 and all(is_guess(place) for place, count in enumerate(counts) if count == most)


def _case(word: str) -> str | None:
    """Return how a word is written. Guesses joined by spaces are all written alike, with no stop word between."""
    if word.lower() in STOP_WORDS:
        return None
    return "number" if word[0].isdigit() else "name" if word[0].isupper() else "word" if word.islower() else None
