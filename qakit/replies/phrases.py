"""Answers stated in words: "the answer is (B)", "Final answer: 36" or "答案是1889".

Cue words are found with `str.find`, and patterns look only at a bounded window beside each, so the time is linear.
"""

import re
from collections.abc import Iterator

Found = tuple[str, int, int]  # the answer, and where its statement starts and ends

WINDOW = 400  # characters in which a stated answer must end
_PROSE_WORDS = 7

# What follows the word "answer": " is", "**:", " to the question is", or the end of a heading.
_LINK = re.compile(
    r"""
    s? [*_ ]{0,4}+
    (?: (?: (?:to|for|in|from|among|here|choice|option) \b [^.:\n]{0,80}? [ ] | ,[ ]\w{1,12},[ ] )?
        (?: is | are | (?:would|should|must|will|seems[ ]to|appears[ ]to)[ ]be ) \b
        (?: ,?[ ](?:therefore|thus|then|indeed|simply) \b ,? )? [*_ ]{0,4}+ :?
      | ["}]? [:：=]
      | (?P<heading> (?=\r?\n) )
    )
    """,
    re.VERBOSE,
)
_IS = re.compile(r"s?[*_ ]{0,4}+(?:is|are|would be)\b[*_ ]{0,4}+:?")
_QUALIFIED = ("correct ", "best ", "right ", "closest ", "final ", "appropriate ", "accurate ")
# "Antwort lautet", "réponse finale est", "respuesta correcta es", "ответ:"
_EUROPEAN_LINK = re.compile(
    r"""
    (?: [ ] (?:final|corre|giust)\w{0,4} )? [*_ ]{0,4}+
    (?: (?:ist|lautet|est|es|é|è|is|adalah) \b [*_ ]{0,4}+ :? | [:：—] )
    """,
    re.VERBOSE,
)
# "答案是", "答案应该为：", "答えは", "정답은"
_ASIAN_LINK = re.compile(
    r"""
    [* ]{0,4}+
    (?: (?:应该|應該|应|就)? (?: [是为為选は은는] | คือ | है | هي ) [* ]{0,4}+ [:：、]? | [】\]]?[:：] | [】\]] )
    """,
    re.VERBOSE,
)
_NO_LINK = re.compile(r"择?[:：]?")
_LATIN_CUES = ("antwort", "antwoord", "respuesta", "resposta", "risposta", "jawaban")
_ASIAN_CUES = ("答案", "答え", "正解", "정답", "คำตอบ", "उत्तर", "الإجابة")
_NON_ASCII_CUES = {
    **dict.fromkeys(("réponse", "ответ"), _EUROPEAN_LINK),
    **dict.fromkeys(_ASIAN_CUES, _ASIAN_LINK),
    **dict.fromkeys(("故选", "我选"), _NO_LINK),
}

# "If the answer is 5, ...", "To answer: ...", "Let us go through all the answers:"
_SUPPOSED = re.compile(
    r"""
    \b (?: (?:if|whether|suppose|assume|assuming|unless|check|verify|ensure|sure) (?:[ ]that)? [ ](?:the|our|my|this)
         | to | your | wrong | incorrect | previous | initial | whose | each | all[ ]the | all | other | possible )
    [ ] (?:final[ ]|correct[ ])? \Z
    """,
    re.VERBOSE,
)
_SENTENCE_OPENINGS = (". the ", ", the ", "\nthe ", "\nfinal ")
_HEADING = re.compile(r"(?:\A|\n)[#* ]*+(?:final |correct )?\Z")
# "The answer is to wait", "the answer is consistent with", "Answer: Let's think".
REMARK = re.compile(
    r"""
    (?: to | not | (?:in)?correct | right (?![ ]\w) | wrong | consistent | reasonable | valid | based | given
      | expressed | rounded | obtained | found | verified | confirmed | unique | supported | independent
      | in[ ](?:the[ ]form|terms) | already | also | still | the[ ]same
      | let['’]?s | let[ ](?:me|us) | step[ ]\d | we[ ](?:need|refer|first) ) \b
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A statement that broke off before its value: "The answer is (", "Final answer: The answer is ...".
_UNFINISHED = re.compile(r"[ (\[.…]*+|[Tt]he(?: answer(?: is)?)?[ (.…]*+")
_BRACKETED_LETTER = re.compile(r" (\([A-Z]\))(?=\.?(?:\n|\Z))")
_LEAD = re.compile(r"(?:[\s:]|\*++(?=[\s:])|\.\.\.|as follows|the following(?=:))*+")
DISPLAY = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|```\w*+\n(.+?)```", re.DOTALL)
_BULLET = r"(?:[-*•]|\d{1,2}[.)]|\(?[a-z]\))[ ]"  # "- ", "1. " or "(a) "
_LIST_ITEM = re.compile(rf"{_BULLET}[^\n]*+\n\s*+{_BULLET}")
_END = re.compile(
    r"""
      \n | 。 | । | </ | <\|
    | \. (?=[*"”]{0,3}(?:\s|\Z))                       # a full stop, but not in "3.5", "J. Doe" or "St. Louis"
      (?<!\b[A-Z]\.) (?<!\b(?:St|Dr|Mr|Ms|Mt|Jr|vs)\.) (?<!\bMrs\.) (?<!\bapprox\.) (?<!\b[a-z]\.[a-z]\.)
    | \ (?:because|since)[ ] | ,[ ](?:as|which|because|since)[ ]
    """,
    re.VERBOSE,
)
# In "B. This follows from ..." the letter ends a sentence; in "B. Helium" and "J. K. Rowling" it does not.
_LETTER_THEN_SENTENCE = re.compile(
    r"""
    \**+ ([A-Z]) \**+ \. \**+ [ ]++
    (?: The | This | That | There | It | Here | An? | I | We | However | Note | Wait | Because | Explanation ) \b
    """,
    re.VERBOSE,
)
BOLD = re.compile(r"(?<![\w)*])\*\*(?![\s*])([^*\n]{1,120})\*\*(?![\w(])")
_WRAPPERS = (("**", "**"), ("`", "`"), ('"', '"'), ("“", "”"), ("$", "$"), ("\\(", "\\)"))
_POLITE_ENDING = re.compile(r"(?:です|입니다|이다| है)\Z")
_WORD = re.compile(r"(?<!\S)[^\W\d_]{2,}")

_LABELLED_LINE = re.compile(
    r"""
    [#* ]*+ (?: solution | result | decision | verdict
              | (?:최종[ ])?답변? | (?:最终|最終)?[回解]?答 | đáp[ ]án | cevap )
    [* ]*+ [:：] (.+)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_CHOSEN = re.compile(
    r"""
      (?:[Oo]ption|[Cc]hoice) [ _] \(? ([A-Z]) \)? \**                       # Option (B)
      [ ]is[ ] (?:the[ ])? (?:correct|best|right) \b [\w ]{0,12} [.*]* \Z    # is the best answer.
    | (?<![A-Z、和或与])(?<![、和或与]选项) ([A-Z]) (?:选?项)? 是? (?:对|正确) 的? 。? \Z   # 选项B是对的。
    """,
    re.VERBOSE,
)
_OTHER_OPTION = re.compile(r"\b(?:[Ii]f|[Nn]either|nor|or|[Ww]hether)\b")
_OPTION_WORD = re.compile(r"\A(?:[Oo]ption|[Cc]hoice)[ _](?=\(?[A-Z]\b)")
BARE_VALUE = re.compile(r"\(?[A-Z]\)?|[-−$]?\d[\d.,/]*+ ?%?|(?i:yes|no|true|false)")


def phrases(text: str) -> Iterator[Found]:
    """Find the answers that follow a cue such as "the answer is", in no particular order."""
    lowered = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    cues = sorted(_cues(lowered))
    for number, (start, end) in enumerate(cues):
        # A sentence that holds two more cues is read from those, and not once more from each.
        later = cues[number + 2][0] if number + 2 < len(cues) else None
        if later is not None and later - end < WINDOW and not _END.search(text, end, later):
            continue
        if found := _value_at(text, end):
            yield found[0], start, found[1]
    yield from _in_last_line(text)


def _in_last_line(text: str) -> Iterator[Found]:
    """Read "Result: 5" or "Option B is correct". Earlier in a text, these are steps of the working."""
    end = len(text.rstrip())
    start = text.rfind("\n", 0, end) + 1
    if end - start > WINDOW:
        return
    line = text[start:end]
    if labelled := _LABELLED_LINE.fullmatch(line):
        value = without_markup(labelled[1])
        if value and not _is_prose(value):
            yield value, start, end
    elif ")" not in line[-2:] and (chosen := _CHOSEN.search(line[-60:])) and not _OTHER_OPTION.search(line):
        yield chosen[1] or chosen[2], end - len(chosen[0]), end


def _cues(lowered: str) -> Iterator[tuple[int, int]]:
    has_code = "```" in lowered
    for link, start in _linked(lowered, "answer", _LINK):
        opens_sentence = lowered.endswith(_SENTENCE_OPENINGS, 0, start)  # the usual case, and quick to tell
        if not opens_sentence and _SUPPOSED.search(lowered, max(start - 32, 0), start):
            continue
        if link[0].endswith("=") and has_code:  # a variable of that name
            continue
        if link["heading"] is None or _HEADING.search(lowered, max(start - 20, 0), start):
            yield start, link.end()
    for word in ("option", "choice"):
        for link, start in _linked(lowered, word, _IS):
            if lowered.endswith(_QUALIFIED, 0, start) and not lowered.endswith("incorrect ", 0, start):
                yield start, link.end()
    for word in filter(lowered.__contains__, _LATIN_CUES):
        for link, start in _linked(lowered, word, _EUROPEAN_LINK):
            yield start, link.end()
    if not lowered.isascii():
        for word in filter(lowered.__contains__, _NON_ASCII_CUES):
            yield from ((start, link.end()) for link, start in _linked(lowered, word, _NON_ASCII_CUES[word]))


def _linked(lowered: str, word: str, pattern: re.Pattern[str]) -> list[tuple[re.Match[str], int]]:
    found = []
    start = lowered.find(word)
    while start >= 0:
        if link := pattern.match(lowered, start + len(word)):
            found.append((link, start))
        start = lowered.find(word, start + 1)
    return found


def _value_at(text: str, at: int) -> tuple[str, int] | None:
    """Read the answer that starts here, perhaps on the next line, and return where it ends."""
    if letter := _BRACKETED_LETTER.match(text, at):  # the usual case, and quick to read
        return letter[1], letter.end()
    lead = _LEAD.match(text, at, at + WINDOW)
    start = lead.end() if lead else at
    window = text[start : start + WINDOW]
    if REMARK.match(window.lstrip("*")):
        return None
    value, length = first_value(window)
    end = start + length
    is_cut = length == WINDOW and end < len(text)
    # "Answer:" may head the whole working, whose first sentence is no answer.
    heads_working = len(text) - end > WINDOW // 2 and _is_prose(value) and ":" in text[at - 1 : start]
    value = without_markup(value)
    if _UNFINISHED.fullmatch(value) or is_cut or heads_working or value.endswith(("?", "？")):
        return None
    return value, end


def first_value(window: str) -> tuple[str, int]:
    """Return the value or sentence with which a text starts, and where it ends."""
    if display := DISPLAY.match(window):
        return display[display.lastindex or 0], display.end()
    if letter := _LETTER_THEN_SENTENCE.match(window):
        return letter[1], letter.end(1)
    if _LIST_ITEM.match(window):
        return window, len(window)
    stop = _END.search(window)
    value = window[: stop.start()] if stop else window
    if value.rstrip("* ").endswith((":", " is", "=")):  # "the roots are:" goes on below
        value = window
    return value, len(value)


def _is_prose(value: str) -> bool:
    return len(_WORD.findall(value)) >= _PROSE_WORDS and not BARE_VALUE.fullmatch(value.split()[0].strip("*.:,"))


def without_markup(value: str) -> str:
    """Strip the emphasis, the maths delimiters and the full stop around an answer."""
    if "**" in value:
        value = BOLD.sub(r"\1", value)
    value = value.strip().rstrip(".。,;").strip()
    if value.startswith("**") or value.endswith("**"):  # emphasis that began before the cue, or ends after the stop
        value = value.strip("* ").rstrip(".")
    for opening, closing in _WRAPPERS:
        if value.startswith(opening) and value.endswith(closing):
            inner = value[len(opening) : -len(closing)]
            if inner and closing not in inner:
                value = inner.strip()
    value = _OPTION_WORD.sub("", value)
    return value if value.isascii() else _POLITE_ENDING.sub("", value).strip()
