"""Normalisation that probably, but not certainly, keeps an answer's meaning. Only `Overlap` uses it."""

import re

from qakit.graders.rewriting import rewriter
from qakit.graders.wording import bare
from qakit.graders.words import MONTH_NAMES

_LONGEST = 300  # characters
_NO_SOLUTION = r"""(?ix)
    ^ (?: (?:there[ ](?:is|are)[ ])? no[ ] (?:real[ ])? solutions?    # there are no real solutions
        | (?:the[ ])? empty[ ]set
        | \\varnothing | ∅ | \\\{ [ ]? \\\}
    ) $
"""
_normalise = rewriter(
    (r"(?:^|(?<=[,;] ))\(?[a-jA-J]\) (?=\S)", ""),  # the label of an option or a part: (C) 18
    (r"^\{([^{}]*,[^{}]*)\}$", r"[\1]"),  # a list in plain braces
    (r"^(\d+)_\{?\d+\}?$", r"\1"),  # the base of 52_8
    (r"^\\\{ ?[a-z] ?(?:\||\\mid|:) ?([^|]+)\\\}$", r"\1"),  # \{x | x > 1\}
    (r"^([a-z])_\{?1\}? ?=([^=]+), ?\1_\{?2\}? ?=", r"\1=\2, \1="),  # the roots x_1 = 1, x_2 = 3
    (r"(?:(?<=\})|(?<=\\pi)) (?:[ck]m|ft|inches|feet|meters)(?: ?\^\{?[23]\}?)?$", ""),  # \sqrt{2} cm
    (r"(?i)(?<=\d) ?([ap])\.?m\.?$", lambda time: f" {time[1].lower()}m"),
    (r"^(\d{4})-(0[1-9]|1[0-2])-0?(\d\d?)$", lambda day: f"{MONTH_NAMES[int(day[2]) - 1]} {day[3]}, {day[1]}"),
    (rf"(?i)^(\d\d?) ({'|'.join(MONTH_NAMES)}),? (\d{{4}})$", r"\2 \1, \3"),  # 5 December 1937
    (_NO_SOLUTION, r"\\emptyset"),
    (r"(?i)^(?:the \w+ )?does not exist$|^dne$", "does not exist"),
    (r"(?i)^(-?)(?:infinity|inf|oo)$", r"\1\\infty"),
    (r"\\var(epsilon|phi|theta)", r"\\\1"),
    (r"(\\[pb]mod|[_^]) ?\{(\w)\}", r"\1 \2"),  # braces around one character change nothing
    (r"(?<=[_^]) (?=\w)", ""),
)
_NUMBER = r"-?\d[\d.]*+"
_LIST_OF_NUMBERS = re.compile(rf"[(\[]?{_NUMBER}(?:, ?{_NUMBER})+[)\]]?")
# The units of "[12 mW, 8 mW]" and of "(3, 4) m/s". A single letter that touches its number is a variable.
_UNIT_IN_LIST = re.compile(
    r"""
    (?<=[\d)\]]) (?: [ ]++ | (?=[a-zA-Z]{2}) )
    (?!pi\b) [a-zA-Z][a-zA-Z/]{0,7}+ [ ]? (?= [,)\]] | $ )
    """,
    re.VERBOSE,
)
_SCALE = re.compile(r"(?i) (thousand|million|billion|trillion)\b")


def normalise_leniently(reference: str, answer: str, question: str) -> tuple[str, str] | None:
    """Return two `bare` texts normalised further, or None if that changes neither."""
    if max(len(reference), len(answer)) > _LONGEST:
        return None
    wanted, given = bare(_normalise(reference)), bare(_normalise(answer))
    if _LIST_OF_NUMBERS.fullmatch(wanted):
        given = _UNIT_IN_LIST.sub("", given)
    if not _SCALE.search(wanted):
        given = without_scale(given, question)
    return None if (wanted, given) == (reference, answer) else (wanted, given)


def without_scale(text: str, question: str) -> str:
    """Drop a word of scale that the question sets, as in "How many million ...?"."""
    return _SCALE.sub(lambda scale: "" if scale[1].lower() in question.lower() else scale[0], text)
