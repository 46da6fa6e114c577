"""English words, and which of them two texts share."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from qakit.graders.quantities import with_digits
from qakit.graders.rewriting import rewriter
from qakit.graders.scripts import NO_WORD_BREAKS, VOWEL_SIGNS
from qakit.text import fold

_FILLER = """a an the of in on at to for from by with as and or but is are was were be been being it its this that these
those he she they his her their them there has have had do does did will would can could which who whom what when
where how why than then so also into about approximately around s"""
_NEGATION = "not no non never neither nor none without cannot lack lacks lacked lacking"
_MONTHS = "january february march april may june july august september october november december"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
STOP_WORDS = set(_FILLER.split())
NEGATIONS = set(_NEGATION.split())
MONTH_NAMES = _MONTHS.split()
MONTHS = set(MONTH_NAMES)
_NORMAL_FORMS = {month[:3]: month for month in MONTHS} | {"sept": "september"}
_NORMAL_FORMS |= {word: str(number) for number, word in enumerate(_ORDINALS.split(), 1)}

_DOTTED_INITIALS = re.compile(r"\b(?:[a-z]\.){2,}")  # u.s.a.
_normalise = rewriter(
    (r"n't\b|\b(?:rather|other) than\b|\banything but\b", " not"),
    (r"(?<=\w)'s\b|\bnot only\b|\bno\. ?(?=\d)", " "),  # "not only" and "no. 5" deny nothing
    (r"\bnon(?=[a-z]{5})|\bun(?=[a-z]{4,}ed\b)", "non "),  # nonrandom, uncontrolled
    (f"[{NO_WORD_BREAKS}]", r" \g<0> "),
)
_TOKEN = re.compile(
    rf"""
    (?P<number>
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
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s|ly)$")
_CONSONANTS_ONLY = re.compile("[b-df-hj-np-tv-xz]{3,5}")  # rct
_INNER_VOWEL = re.compile(".[aeiou].")


@functools.lru_cache(maxsize=1024)
def tokens(text: str) -> tuple[str, ...]:
    """Split a text into normalised words and numbers."""
    text = _without_accents(fold(text))
    text = _DOTTED_INITIALS.sub(lambda initials: initials[0].replace(".", "") + " ", text)
    text = with_digits(_normalise(text))
    return tuple(
        _NORMAL_FORMS.get(word, word) if word else _plain_number(number) for number, word in _TOKEN.findall(text)
    )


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


def is_number(word: str) -> bool:
    return word[-1].isdigit()


@functools.lru_cache(maxsize=16_384)
def _stem(word: str) -> str:
    word = word.replace("iz", "is")  # randomized
    word = re.sub("ie[sd]$", "y", word)  # studies
    return _ENDING.sub("", word)


def alike(a: str, b: str) -> bool:
    """Return whether two words are forms or spellings of one."""
    if a == b:
        return True
    if a[0] != b[0] or is_number(a) or is_number(b):
        return False
    short, long = sorted((_stem(a), _stem(b)), key=len)
    if short == long or (len(short) >= 5 and long.startswith(short)):
        return True
    # Only the middle may differ: a sulfate is no sulfite, and hypotension no hypertension.
    may_be_misspelt = 6 <= len(short) <= 30 and a[:4] == b[:4] and a[-3:] == b[-3:]
    return may_be_misspelt and SequenceMatcher(None, a, b).ratio() >= 0.85


def shared(wanted: Sequence[str], given: Sequence[str]) -> list[str]:
    """List the wanted words that are given: as they are, split in two, or as initials on either side (RCT)."""
    given_words = set(given)
    joined_pairs = {first + second for first, second in pairwise(given) if (first + second).isalpha()}
    given_initials = _initials(given)

    def is_given(word: str) -> bool:
        if word in given_words or word in joined_pairs:
            return True
        if any(alike(word, other) for other in given_words):
            return True
        return bool(_CONSONANTS_ONLY.fullmatch(word)) and word.removesuffix("s") in given_initials

    found = set(filter(is_given, set(wanted))) | _abbreviated(wanted, given_words)
    return [word for word in wanted if word in found]


def _abbreviated(wanted: Sequence[str], given: set[str]) -> set[str]:
    """Return the runs of three to five wanted words whose initials are a given word."""
    found: set[str] = set()
    for size in (3, 4, 5):
        for start in range(len(wanted) - size + 1):
            run = wanted[start : start + size]
            initials = _initials(run)
            # With a vowel inside, initials are likely to spell some word by chance.
            is_abbreviation = initials.isalpha() and not _INNER_VOWEL.search(initials)
            if is_abbreviation and (initials in given or f"{initials}s" in given):
                found.update(run)
    return found


def _initials(words: Sequence[str]) -> str:
    return "".join(word[0] for word in words)
