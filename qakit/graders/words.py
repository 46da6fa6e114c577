"""English words, and which of them two texts share."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from qakit.graders.quantities import with_digits
from qakit.graders.rewriting import rewriter
from qakit.graders.scripts import NO_WORD_BREAKS, VOWEL_SIGNS, with_han_numerals_in_digits
from qakit.text import fold

_FILLER = """a an the of in on at to for from by with as and or but is are was were be been being it its this that these
those he she they his her their them there has have had do does did will would can could which who whom what when
where how why than then so also into about approximately around s"""
_NEGATION = "not no non never neither nor none without cannot lack lacks lacked lacking"
_MONTHS = "january february march april may june july august september october november december"
_DIRECTIONS = {"mor", "les", "increas", "decreas", "ris", "fall"}  # as stems
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
STOP_WORDS = set(_FILLER.split())
NEGATIONS = set(_NEGATION.split())
MONTH_NAMES = _MONTHS.split()
_NORMAL_FORMS = {month[:3]: month for month in MONTH_NAMES} | {"sept": "september", "fewer": "less", "greater": "more"}
_NORMAL_FORMS |= {word: str(number) for number, word in enumerate(_ORDINALS.split(), 1)}

SIGNS = "+-#♭★"  # at the end of a name, each makes another name
_SIGN_WORDS = {"positive": "+", "negative": "-", "sharp": "#", "flat": "♭"}
_DOTTED_INITIALS = re.compile(r"\b(?:[a-z]\.){2,}")  # u.s.a.
_normalise = rewriter(
    (r"n't\b|\b(?:rather|other) than\b|\banything but\b|不是|[并並而]非|不在|不选|ไม่ใช่", " not "),
    (r"是错的?|不对|不正确|で[はわ](?:ない|ありません)|じゃない|[이가] ?아[니닙]\w*", " is wrong, "),
    (r"\b([a-go]|ab|rh|[a-z]+\d+)[ -](positive|negative|sharp|flat)\b", lambda name: name[1] + _SIGN_WORDS[name[2]]),
    (r"^([^*]*\b[a-z])\*(?![\w(])(?=[^*]*$)", r"\1★"),  # the grade A*, but no emphasis or product
    (r"\(([-+])\)-(\w+)", r"\2\1+"),  # (-)-menthol, with its sign put last
    (r"(?<=\w)'s\b|\bnot only\b|\bno\. ?(?=\d)", " "),  # "not only" and "no. 5" deny nothing
    (r"\bnon(?=[a-z]{5})|\bun(?=[a-z]{4,}ed\b)", "non "),  # nonrandom, uncontrolled
    (f"[{NO_WORD_BREAKS}]", r" \g<0> "),
)
_TOKEN = re.compile(
    rf"""
    (?P<signed> [a-zα-ω]+\d* (?: -?[+#♭★]+ | (?<![a-z]{{3}}) - ) (?![\w+(\\-]) )   # AB-, C++, CD4+
    | (?P<number>
        (?: (?<![\w)]) - )?                  # a minus, but not the hyphen of 1939-45
        \d+ (?: ,\d{{3}}(?!\d) )* (?:\.\d+)? # 1,500.25
    ) (?: (?:st|nd|rd|th)\b )?
    | (?P<word> (?: [^\W\d_] | [{VOWEL_SIGNS}] )+ )
    """,
    re.VERBOSE,
)
# Accents, and the optional vowel points of Hebrew and Arabic. Other marks make another word: ガス is not カス.
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f]")
_LETTER_A = re.compile(r"[a-z] A\b(?! [A-Z])")  # no article in "vitamin A"
_LETTER = re.compile("[a-zα-ω]")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s|ly)$")
_ABBREVIATION = re.compile("[a-z][b-df-hj-np-tv-xz]{1,3}[a-z]")  # rct; with a vowel inside it may be any word


@functools.lru_cache(maxsize=1024)
def tokens(text: str) -> tuple[str, ...]:
    """Split a text into normalised words and numbers."""
    text = _without_accents(with_han_numerals_in_digits(fold(text))).replace("♯", "#")
    text = _DOTTED_INITIALS.sub(lambda initials: initials[0].replace(".", "") + " ", text)
    text = with_digits(_normalise(text))
    found = _TOKEN.findall(text)
    return tuple(signed or _NORMAL_FORMS.get(word, word) or _plain_number(number) for signed, number, word in found)


def _without_accents(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text)))


def _plain_number(text: str) -> str:
    """Return 1500.5 for 01,500.50."""
    text = re.sub(r",|^0+(?=\d)", "", text)
    return text.rstrip("0").rstrip(".") if "." in text else text


def content(text: str) -> list[str]:
    """List the words of a text that say something by themselves."""
    stop_words = STOP_WORDS - {"a"} if _LETTER_A.search(text) else STOP_WORDS
    return [word for word in tokens(text) if word not in stop_words and word not in NEGATIONS]


def kind_of(word: str) -> str:
    """Return the kind of a word. Two words of one kind exclude each other, unless they are plain words."""
    if word[-1].isdigit():
        return "number"
    if _LETTER.fullmatch(word):
        return "letter"
    return "month" if word in MONTH_NAMES else "direction" if _stem(word) in _DIRECTIONS else "word"


@functools.lru_cache(maxsize=16_384)
def _stem(word: str) -> str:
    word = word.replace("iz", "is")  # randomized
    word = re.sub("ie[sd]$", "y", word)  # studies
    return _ENDING.sub("", word)


def alike(a: str, b: str) -> bool:
    """Return whether two words are forms or spellings of one."""
    if a == b:
        return True
    if a[0] != b[0] or not (a[-1] + b[-1]).isalpha():
        return False
    short, long = sorted((_stem(a), _stem(b)), key=len)
    if short == long or (len(short) >= 5 and long.startswith(short)):
        return True
    # Only the middle may differ: a sulfate is no sulfite, and hypotension no hypertension.
    may_be_misspelt = 6 <= len(short) <= 30 and a[:4] == b[:4] and a[-3:] == b[-3:]
    return may_be_misspelt and SequenceMatcher(None, a, b).ratio() >= 0.85


def shared(wanted: Sequence[str], given: Sequence[str]) -> list[str]:
    """List the wanted words that are given: in any form, split in two, or as initials on either side (RCT)."""
    forms = {*given, *(first + second for first, second in pairwise(given) if (first + second).isalpha())}
    found = {word for word in wanted if word in forms or any(alike(word, other) for other in given)}
    wanted_initials, given_initials = ("".join(word[0] for word in words) for words in (wanted, given))
    for short in filter(_ABBREVIATION.fullmatch, {*wanted, *given}):
        letters = short.removesuffix("s") if len(short) > 3 else short
        if short in wanted and letters in given_initials:
            found.add(short)
        if short in given and (start := wanted_initials.find(letters)) >= 0:
            found.update(wanted[start : start + len(letters)])
    return [word for word in wanted if word in found]


def without(words: Sequence[str], others: Sequence[str]) -> list[str]:
    """List the words that are not among the others in any form."""
    common = set(shared(words, others))
    return [word for word in words if word not in common]
