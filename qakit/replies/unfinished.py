"""Whether a text stops before its end. Logs seldom record why a reply ended, so its last words are read."""

import re

from qakit.replies.loops import loops

_SHORTEST = 60  # characters; a shorter text may be a title or a formula, which can end in anything
_TAIL = 300  # characters
_FULL_STOPS = tuple(".!?。！？।؟…")
# An ending that no finished text has: "... and the", "x =", "\frac{", "$\Delta".
_DANGLING = re.compile(
    r"""
    (?: [,:=(\[{^_，、] (?<!__) | [^\\]\\ | \s[-+*/×$] | \\(?:frac|times|cdot|approx|left|sqrt|text)
      | \s (?: the | an | of | and | or | because | if | than | we | its | their | whose | which | is | are
             | (?<=[a-z,]\s) (?: a | to | that | with | by | for | as | in | at | from | be | has | have | but | where
                                | whether | would | could | should | called ) | (?<=,\s) so )
    ) \Z
    """,
    re.VERBOSE,
)
# Nor has a short one these: "It lies on the", "The answer is", "12 * 10 +"
_DANGLING_IF_SHORT = re.compile(
    r"(?: \w[ ]\w+,?[ ](?:the|an|and|or|because|than) | \b(?:[Aa]nswer|option)[ ]is:?(?:[ ]\()? | \d[ ][+*/×=] ) \Z",
    re.VERBOSE,
)
_DECIMAL_POINT = re.compile(r"(?:[({]\d+|[-+*/] 0)\.\Z")  # "(0.", which is no full stop
_OPEN_MATHS = re.compile(r"(?<![\w})\]|.$])\$(?:\\[a-zA-Z]|[a-zA-Z])[^$]*+\Z")  # "$\Delta T", but not "$5"
# "3×4=12" or "x = 10", but not "E = mc^2"
CALCULATION = re.compile(r"(?:=|≈|\\approx) ?[-$\\(]{0,2}(?:\d|frac)")
# Sentences, of which the last has no full stop. A heading, a list item or an address needs none.
_LAST_SENTENCE = re.compile(r".\S[.?!]\s+[A-Z](?:[^.?!\n]|\.\d)*[ ][a-z]+\Z")
_RESULT = re.compile(
    r"""
    (?: (?: [=≈:] | \b(?:approx|approximately|about|is|are|be|of|get|gives|has|have) ) \s*
        [-−$\\]* \d \S* (?:[ ]\S+){0,3}                                    # "= 17", "is $48.08", "= 1 bit"
      | \b (?:is|be|[Oo]ption|[Cc]hoice|[Aa]nswer) [ ] [A-J] | [ ]is[ ]correct    # "which is option D"
    ) \Z
    """,
    re.VERBOSE,
)
_BRACKET = re.compile(r"[()\[\]{}]")


def stops_short(text: str) -> bool:
    """Return whether a text plainly stops inside a sentence, a bracket, a formula or a loop."""
    tail = text[-_TAIL:].rstrip()
    if len(tail) < _SHORTEST:
        return bool(_DANGLING_IF_SHORT.search(tail))
    if tail.endswith(_FULL_STOPS) and not _DECIMAL_POINT.search(tail[-8:]):
        return False
    line = tail.rpartition("\n")[2]
    return bool(_has_open_bracket(line) or _DANGLING.search(tail[-16:]) or _OPEN_MATHS.search(line)) or loops(text)


def _has_open_bracket(line: str) -> bool:
    depth = 0
    for bracket in _BRACKET.findall(line):
        depth = depth + 1 if bracket in "({[" else max(depth - 1, 0)
    return depth > 0


def trails_off(text: str) -> bool:
    """Return whether prose or a calculation lacks its last full stop, which tells only if it also states no answer."""
    if len(text) < 2 * _SHORTEST or not text[-1].isalnum() or _RESULT.search(text[-_SHORTEST:]):
        return False
    return bool(_LAST_SENTENCE.search(text[-2 * _TAIL :])) or len(CALCULATION.findall(text)) > 1
