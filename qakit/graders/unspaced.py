"""Finding a reference in an answer when their script puts no spaces between words."""

import re

from qakit.graders.scripts import VOWEL_SIGNS, with_han_numerals_in_digits
from qakit.text import fold

_NO_LETTER = re.compile(rf"(?!(?<=\d)\.\d)[^\w{VOWEL_SIGNS}]|_")  # a decimal point stays
_GLOSS = re.compile(r"\(([^()]*)\)")  # 北京(Beijing)
_NAME_BREAK = re.compile("[·・•‧]")  # 艾萨克·牛顿
_ITEM_BREAK = re.compile("[、,;]|和|与|以及|及")
_DENIAL_BEFORE = re.compile("(?:不是|并非|並非|而非|不在|不叫|不选|不為|不为|ไม่ใช่)$")
_DENIAL_AFTER = re.compile("不是(?:正确)?答案|是错|不对|不正确|で[はわ]?(?:ない|ありません)|じゃない|[이가]아[니닙]")
_OR = "或者是?|或是?|还是|還是|または|หรือ|또는|or"
_OR_BEFORE = re.compile(f"(?:{_OR})$")
_OR_AFTER = re.compile(f"(?:{_OR})(?![称稱叫译譯a-z])")  # 或称 gives another name for the same thing
_CUE_WIDTH = 8  # characters
_MISSING = "Too few of the reference's words"


def unspaced_objection(reference: str, answer: str, question: str) -> str | None:
    """Return the reason why an answer does not hold the reference, or None if it does."""
    reference = fold(reference)
    said = _letters(answer)
    without_gloss = _GLOSS.sub("", reference)
    glosses = [gloss for gloss in _GLOSS.findall(reference) if len(gloss) > 1]
    surname = _NAME_BREAK.split(without_gloss)[-1]
    shorter = [form for form in map(_letters, [*glosses, surname]) if len(form) > 1 and form not in _letters(question)]
    whole = _letters(without_gloss)
    if _NAME_BREAK.search(answer):  # another given name makes another person
        shorter = [form for form in shorter if form != _letters(surname)]
    for form in (_letters(reference), whole, *shorter):
        if places := _places(form, said):
            return _stance_objection(said, places)
    items = [_letters(item) for item in _ITEM_BREAK.split(without_gloss)]
    if len(items) > 1 and all(len(item) > 1 and _places(item, said) for item in items):
        return _stance_objection(said, _places(items[0], said))
    return None if _is_short_form(said, whole, _letters(question)) else _MISSING


def _letters(text: str) -> str:
    """Keep the letters and digits of a text. A space stays only between two numbers."""
    text = _NO_LETTER.sub(" ", with_han_numerals_in_digits(fold(text)))
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(text.split()))


def _places(form: str, said: str) -> list[tuple[int, int]]:
    """Find a form, but not as a part of a longer number."""
    if not form:
        return []
    before = r"(?<![\d.])" if form[0].isdigit() else ""
    after = r"(?![\d.万亿])" if form[-1].isdigit() else ""
    return [found.span() for found in re.finditer(f"{before}{re.escape(form)}{after}", said)]


def _stance_objection(said: str, places: list[tuple[int, int]]) -> str | None:
    objection = None
    for start, end in places:
        before = said[max(0, start - _CUE_WIDTH) : start]
        if _DENIAL_BEFORE.search(before) or _DENIAL_AFTER.match(said, end) or before.endswith("not"):
            objection = "Denies what the reference says"
        elif _OR_BEFORE.search(before) or _OR_AFTER.match(said, end):
            objection = "Several guesses at once"
        else:
            return None
    return objection


def _is_short_form(said: str, whole: str, question: str) -> bool:
    """Return whether an answer is the reference without its start or end: 北京 for 北京市, 杭州 for 浙江省杭州."""
    if len(said) < 2 or said in question or not _places(said, whole):
        return False
    rest = whole.replace(said, "", 1)
    return len(rest) <= len(said) and not re.search(r"\d|不|非|无|没", rest)
