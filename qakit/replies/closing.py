"""The answer of a text that has no box, tag or phrase for it: its conclusion, or a value that stands alone."""

import re

from qakit.replies.phrases import BARE_VALUE, BOLD, DISPLAY, REMARK, WINDOW, Found, first_value, without_markup
from qakit.replies.unfinished import stops_short, trails_off

_LONGEST_BARE_LINE = 40
# "Therefore, x = 10", "..., so the area is 6", "所以 x = 10"
_CONCLUSION = re.compile(
    r"""
    (?: (?: \A | [.!?:][ ] | \n | (?P<within>[,;][ ]) ) [*# ]{0,6}+ (?:and[ ])?
        (?: therefore | thus | hence | so (?![ ](?:that|far)) | consequently | in[ ](?:conclusion|summary)
          | conclusion | daher | donc | por[ ]lo[ ]tanto | portanto | quindi | следовательно ) \b
      | 所以 | 因此 | 综上(?:所述)? | したがって | 따라서 | ∴ | \\therefore
    ) [,，、: ]*+
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SIGN_OFF = re.compile(r"(?:I hope|Hope th|Let me know|Please let|Feel free|If you (?:have|need))[^\n]{0,160}\Z")
_SENTENCE_END = re.compile(r"\. |[^:\s]\s*\n")
_DIGIT = re.compile(r"\d")
# "B. Nitrogen" above a blank line, but not the first of the options that a reply goes through
_PICK = re.compile(r"\(?[A-Z][).] [^\n]{1,120}")
_NAMED_PICK = re.compile(r"closest (?:option|choice|answer)[^.\n]{0,40} is (\([A-Z]\))")  # "... to this value is (C)"
_OPTION_LINE = re.compile(r"\n[-* ]{0,4}+\(?[A-Z][).]\**+ ")
# A last line that labels a letter, in any language ("Jibu: B"), or a number as GSM8K does ("A: 32").
_LABELLED_VALUE = re.compile(
    r"""
      (?! .* (?i:incorrect|wrong|not|eliminat|exclu) ) [^\W\d]{2,} (?:[ ][^\W\d]+){0,2} [ ]?[:：][ ]? (\(?[A-J]\)?)
    | A:[ ] ([-−$]?\d[\d.,/]*+%?)
    """,
    re.VERBOSE,
)
_OPENING_LABEL = re.compile(r"\**+(Yes|No|True|False)\**+[,.]")
_LABEL = re.compile(r"\b(?i:yes|no|true|false)\b")
_LETTER = re.compile(r"\b[A-Z]\b")


def closing_sentence(text: str) -> Found | None:
    """Find the conclusion with which a text ends or, where that gives no answer of its kind, the one it opens with."""
    offset = max(len(text.rstrip()) - WINDOW, 0)
    tail = _SIGN_OFF.sub("", text[offset:].rstrip()).rstrip()
    end = offset + len(tail)
    earlier, _, line = tail.rpartition("\n")
    opening = _opening_value(text)
    if stops_short(text[:end]):  # its last "therefore" was a step on the way
        return opening or _pick_before_break(line, end)
    if earlier.strip() and (value := _value_alone(line, earlier) or _last_pick(line, text[: end - len(line)])):
        return value, end - len(line), end
    conclusions = list(_CONCLUSION.finditer(tail))
    is_concluding = conclusions and not _SENTENCE_END.search(tail, conclusions[-1].end())
    if not is_concluding and trails_off(text[:end]):
        return opening or _pick_before_break(line, end)
    value = _concluded(tail, conclusions[-1]) if conclusions else None
    if value and (opening is None or _kind_of(opening[0]).search(value)):
        return value, offset + conclusions[-1].end(), end
    return opening or _end_of_calculation(text, tail, end)


def _value_alone(line: str, earlier: str) -> str | None:
    """Read a last line that is just a value, perhaps with a label."""
    if len(line) > _LONGEST_BARE_LINE:
        return None
    value = without_markup(line)
    if (labelled := _LABELLED_VALUE.fullmatch(value)) and "\nB:" not in earlier:
        return labelled[1] or labelled[2]
    stands_apart = earlier.endswith("\n") or line.startswith("**")
    return value if stands_apart and (BARE_VALUE.fullmatch(value) or BOLD.fullmatch(line.rstrip("."))) else None


def _last_pick(line: str, earlier: str) -> str | None:
    """Read a last line such as "B. Mercury", unless the reply is going through the options."""
    value = without_markup(line)
    if not _PICK.fullmatch(value):
        return None
    is_announced = earlier.rstrip().endswith((" is:", " be:"))
    return value if is_announced or (earlier.endswith("\n\n") and not _OPTION_LINE.search(f"\n{earlier}")) else None


def _pick_before_break(line: str, end: int) -> Found | None:
    pick = _NAMED_PICK.search(line)
    return (pick[1], end - len(line) + pick.start(), end) if pick else None


def _opening_value(text: str) -> Found | None:
    """Read an answer that comes before its explanation."""
    head = text[:WINDOW].lstrip()
    start = len(text[:WINDOW]) - len(head)
    if (label := _OPENING_LABEL.match(head)) and "=" in text:  # in prose, the words after it may be the answer
        return label[1], start, start + label.end()
    line, blank, _ = head.partition("\n\n")
    if not blank:
        return None
    value = without_markup(line)
    if BARE_VALUE.fullmatch(value) or (_PICK.fullmatch(value) and not _OPTION_LINE.search(text, start)):
        return value, start, start + len(line)
    return None


def _kind_of(value: str) -> re.Pattern[str]:
    """Return the pattern that finds another answer like this one."""
    return next((kind for kind in (_LABEL, _LETTER) if kind.match(value.lstrip("("))), _DIGIT)


def _concluded(tail: str, conclusion: re.Match[str]) -> str | None:
    rest = tail[conclusion.end() :].lstrip("*: \n")
    sentence, length = first_value(rest)
    after = rest[length:]
    if not tail[: conclusion.start()].strip() or "=" in after or sentence.endswith("?") or REMARK.match(sentence):
        return None
    if after.startswith((" ", ",")):  # "so we take B, which is 5"
        sentence = rest
    bold = BOLD.findall(sentence)
    if _is_one_answer(bold, sentence):
        return without_markup(bold[0])
    # In plain prose, "so" and "thus" also bring in an aside.
    is_aside = conclusion["within"] or len(after) > _LONGEST_BARE_LINE
    if is_aside and not ("=" in tail and _DIGIT.search(sentence)):
        return None
    return without_markup(sentence)


def _is_one_answer(bold: list[str], sentence: str) -> bool:
    return len(bold) == 1 and " not " not in sentence and " or " not in sentence


def _end_of_calculation(text: str, tail: str, end: int) -> Found | None:
    """After some working with equations, the last sentence is the result if it holds a number."""
    body = tail.rstrip(".$\\] \n")
    start = max(body.rfind("\n") + 1, body.rfind(". ") + 1)
    sentence = body[start:]
    begins = end - len(tail) + start
    if not start or text.find("=", 0, begins) < 0 or not _DIGIT.search(sentence):
        return None
    bold = [part for part in BOLD.findall(tail[start:]) if _DIGIT.search(part)]
    if _is_one_answer(bold, sentence):
        return without_markup(bold[0]), begins, end
    display = DISPLAY.fullmatch(tail[start:].strip())
    value = display[display.lastindex or 0] if display else tail[start:].partition("\n")[0]
    return without_markup(value), begins, end
