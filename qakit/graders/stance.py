"""Detecting negation and hedging: whether an answer asserts some words, denies them, or lists them among guesses."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from qakit.graders.words import NEGATIONS, STOP_WORDS, alike, content, shared, tokens

_CLAUSE_BREAK = re.compile(
    r"""
    [;()]
    | , (?![ ]?\d)                  # but not in 1,500 or May 8, 1945
    | (?<=\w{3}) [.!?] (?=[ ]|$)    # but not after Dr. or an initial
    | \b (?:but|because|although|however|whereas|while|instead) \b
    """,
    re.I | re.VERBOSE,
)
_SENTENCE_BREAK = re.compile(r"(?<=\w{3})[.!?] ")
# What follows the denied words in "Paris is not the answer".
_DENIED_AFTERWARDS = re.compile(
    r"""
    (?:is|was|are|were) [ ]
    (?: wrong | incorrect | false | not[ ] (?:the[ ]|a[ ])? (?:answer|correct|right|it|true) )
    """,
    re.VERBOSE,
)
_NEGATION_REACH = 6  # words
_OPPOSITES = [
    (r">|≥|\b(?:more|greater|higher|longer|older) than", r"<|≤|\b(?:less|fewer|lower|shorter|younger) than"),
    (r"\b(?:increas|rises?\b)", r"\b(?:decreas|falls?\b)"),
]

_HEDGE = re.compile(r"\b(?:either|maybe|perhaps|possibly|(?:could|might|may) be|one of these|any of)\b", re.I)
_BULLET = re.compile(r"(?:^|(?<=; ))(?:\d{1,2}[.)]|[-*•]) ")  # "1. " or "- ", where "; " stands for a line break
_ALTERNATIVE_BREAK = re.compile(r"\bor\b| / ", re.I)
_ITEM_BREAK = re.compile(r", |[;|]| / |\bor\b", re.I)
_LONGEST_GUESS = 4  # words
_QUOTED = "\0"  # stands for a reference inside an answer


def denies(text: str, words: Sequence[str]) -> bool:
    """Return whether a negation bears on these words, in every clause that holds most of them."""
    clauses = []
    for clause in map(tokens, _CLAUSE_BREAK.split(text)):
        meaningful = [word for word in clause if word not in STOP_WORDS or word in words]
        if held := set(shared(words, meaningful)):
            clauses.append((len(held), _clause_denies(clause, held, words)))
    if not clauses:
        return False
    most = max(count for count, _ in clauses)
    return all(denied for count, denied in clauses if count == most)


def _clause_denies(clause: Sequence[str], held: set[str], words: Sequence[str]) -> bool:
    places = [place for place, word in enumerate(clause) if any(alike(word, each) for each in held)]
    places = places or [len(clause)]  # held as initials or split in two, so at no one place
    before = clause[max(0, places[0] - _NEGATION_REACH) : places[-1]]
    after = clause[places[-1] + 1 : places[-1] + _NEGATION_REACH]
    if any(word in NEGATIONS and word not in words for word in before):
        return True
    return bool(_DENIED_AFTERWARDS.match(" ".join(after)))


def negates(answer: str, reference: str) -> bool:
    """Return whether an answer holds the whole reference, and only ever straight after a negation."""
    answer_words = f" {' '.join(tokens(answer))} "
    reference_words = f" {' '.join(tokens(reference))} "
    words_before = [text.rpartition(" ")[2] for text in answer_words.split(reference_words)[:-1]]
    return bool(words_before) and all(word in NEGATIONS for word in words_before)


def reverses(answer: str, reference: str) -> bool:
    """Return whether an answer only goes the other way: more for less, a fall for a rise."""
    for opposites in _OPPOSITES:
        wanted = {way for way in opposites if re.search(way, reference, re.I)}
        given = {way for way in opposites if re.search(way, answer, re.I)}
        if len(wanted) == len(given) == 1 and wanted != given:
            return True
    return False


def among_others(answer: str, references: Sequence[str]) -> bool:
    """Return whether an answer quotes a reference, and only ever within a chain of "or"s that offers more besides."""
    any_reference = "|".join(re.escape(text) for text in sorted(references, key=len, reverse=True) if text)
    if not any_reference:
        return False
    marked = re.sub(rf"(?<!\w)(?:{any_reference})(?!\w)[ .,]*", f"{_QUOTED} ", answer)
    stands_alone = re.search(f"(?<! or ){_QUOTED}(?! or )", marked)
    quoting = [_QUOTED in part for part in marked.split(" or ")]
    return len(quoting) > 2 and any(quoting) and not all(quoting) and not stands_alone


class _Items(NamedTuple):
    """The parts of a list, each as its words."""

    every: list[list[str]]
    right: list[list[str]]  # those that hold a wanted word
    rival: list[list[str]]  # the others, unless they are mostly known words


def guesses(answer: str, words: Sequence[str], known: Sequence[str]) -> bool:
    """Return whether an answer only ever gives these words as one of several things that are not `known`."""
    answer = _BULLET.sub("", answer)
    alternatives = _items(_ALTERNATIVE_BREAK.split(answer), words, known)
    are_bare = all(len(item) <= len(words) + 1 for item in alternatives.right)
    if alternatives.right and alternatives.rival and are_bare:
        return True
    sentences = {text: _items(_ITEM_BREAK.split(text), words, known) for text in _SENTENCE_BREAK.split(answer)}
    verdicts = [_is_list_of_guesses(text, items) for text, items in sentences.items() if items.right]
    return bool(verdicts) and all(verdicts)


def _items(parts: Sequence[str], words: Sequence[str], known: Sequence[str]) -> _Items:
    items = _Items([], [], [])
    for part in parts:
        item = content(part) or list(tokens(part))
        if not item:
            continue
        items.every.append(item)
        if shared(words, item):
            items.right.append(item)
        elif len(shared(item, known)) <= len(item) / 2:
            items.rival.append(item)
    return items


def _is_list_of_guesses(sentence: str, items: _Items) -> bool:
    if not items.rival:
        return False
    several_rivals = len(items.rival) >= 2
    if several_rivals and len(re.findall(r"\bor\b|;", sentence)) >= 2:
        return True
    # In a long sentence "or" mostly joins two names for one thing, and commas part clauses.
    listed = items.every[1:] if _HEDGE.search(sentence) else items.every  # a hedge lengthens the first
    if any(len(item) > _LONGEST_GUESS for item in listed):
        return False
    if re.search(r"\bor\b", sentence, re.I):
        return True
    return several_rivals and not re.search(r"\band\b", sentence)
