"""Multiple choice: the options of a question, and which of them a text picks."""

import re
from typing import NamedTuple

from qakit.graders.quantities import Match
from qakit.graders.wording import bare, compare_wording, wording

# "(b) " or "B. ", in a question
_OPTION_MARK = re.compile(r"(?<!\S)\(?(?P<letter>[a-jA-J])[).:]\s")
_CHOICE = re.compile(
    r"""
    (?: (?:option|choice)[ ] )?
    (?: [(\[]? (?P<alone>[a-j]) [)\]]?                                      # B, (B), [B]
      | \(? (?P<leading>[a-j]) (?: \)[.:]? | [.:] | [ ]- ) [ ] (?P<text>.+) # B) Paris, B. Paris, B - Paris
    )
    """,
    re.I | re.VERBOSE,
)
# What takes back the letter before it.
_HEDGE = re.compile(
    r"""
    (?<!\w) \(?[a-j][).] (?!\w)                # B) Paris, C) Lyon
    | \bor[ ] \(?[a-j]\b                       # B) Paris or C
    | ^(?:is[ ])? (?:not|wrong|incorrect)\b    # B) is wrong
    """,
    re.I | re.VERBOSE,
)


class _Pick(NamedTuple):
    letter: str
    certain: bool


def options(question: str) -> dict[str, str]:
    """Give the text of each lettered option in a question, by its letter in lower case."""
    marks: list[re.Match[str]] = []
    for mark in _OPTION_MARK.finditer(question):
        letter = mark["letter"].lower()
        if letter == "a" and len(marks) < 2:
            marks = [mark]
        elif ord(letter) == ord("a") + len(marks):
            marks.append(mark)
    if len(marks) < 2:
        return {}
    ends = [mark.start() for mark in marks[1:]] + [len(question)]
    texts = {}
    for mark, end in zip(marks, ends, strict=True):
        first_line = question[mark.end() : end].strip().partition("\n")[0]
        texts[mark["letter"].lower()] = bare(first_line.rstrip(",;"))
    return texts


def compare_choices(reference: str, answer: str, question: str) -> Match:
    """Compare two texts as picks among a question's options."""
    if not (_CHOICE.fullmatch(reference) or _CHOICE.fullmatch(answer)):
        return Match.UNKNOWN
    offered = options(question)
    wanted = _pick(reference, offered)
    given = _pick(answer, offered)
    if wanted is None or given is None:
        return Match.UNKNOWN
    same_letter = wanted.letter == given.letter
    if wanted.certain and given.certain:
        return Match.SAME if same_letter else Match.DIFFERENT
    if wanted.certain or given.certain:
        return Match.LIKELY if same_letter else Match.UNLIKELY
    # "C. Baxter Kruger" is no choice, so one side must be a letter alone or spell out an option of the question.
    return Match.UNKNOWN


def _pick(text: str, offered: dict[str, str]) -> _Pick | None:
    spelt_out = [letter for letter, option in offered.items() if compare_wording(option, text) == Match.SAME]
    choice = _CHOICE.fullmatch(text)
    if not choice:
        return _Pick(spelt_out[0], certain=True) if len(spelt_out) == 1 else None
    if choice["alone"]:
        letter = choice["alone"].lower()
        # A letter that is not on offer means something else, such as F for false.
        on_offer = letter in offered or not offered
        is_another_options_text = any(other != letter for other in spelt_out)
        return _Pick(letter, certain=on_offer and not is_another_options_text)
    letter = choice["leading"].lower()
    if wording(bare(choice["text"])) == wording(offered.get(letter, "")):
        return _Pick(letter, certain=True)
    return None if _HEDGE.search(choice["text"]) else _Pick(letter, certain=False)
