"""English words: which ones two texts share, and whether they are denied or only guessed at."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from qakit.graders.quantities import with_digits
from qakit.text import fold

_FILLER = """a an the of in on at to for from by with as and or but is are was were be been being it its this that these
those he she they his her their them there has have had do does did will would can could which who whom what when
where how why than then so also into about approximately around s"""
_NEGATION = "not no non never neither nor none without cannot lack lacks lacked lacking"
_MONTHS = "january february march april may june july august september october november december"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
STOP_WORDS, NEGATIONS, MONTHS = set(_FILLER.split()), set(_NEGATION.split()), set(_MONTHS.split())
_SPELLINGS = {month[:3]: month for month in MONTHS} | {"sept": "september"}
_SPELLINGS |= {word: str(n) for n, word in enumerate(_ORDINALS.split(), 1)}
_TOKEN = re.compile(r"((?:(?<![\w)])-)?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?)(?:(?:st|nd|rd|th)\b)?|([^\W\d_]+)")
_CLAUSE = re.compile(
    r"[;()]|,(?! ?\d)|(?<=\w{3})[.!?](?= |$)|\b(?:but|because|although|however|whereas|while|instead)\b", re.I
)
_SENTENCE = re.compile(r"(?<=\w{3})[.!?] ")
_DENIAL = re.compile(r"(?:is|was|are|were) (?:wrong|incorrect|false|not (?:the |a )?(?:answer|correct|right|it|true))")
_HEDGE = re.compile(r"\b(?:either|maybe|perhaps|possibly|(?:could|might|may) be|one of these|any of)\b", re.I)
_OPPOSITES = [
    (r">|≥|\b(?:more|greater|higher|longer|older) than", r"<|≤|\b(?:less|fewer|lower|shorter|younger) than"),
    (r"\b(?:increas|rises?\b)", r"\b(?:decreas|falls?\b)"),
]


@functools.lru_cache(maxsize=1024)
def tokens(text: str) -> tuple[str, ...]:
    """Split a text into words and numbers, each in one spelling."""
    text = "".join(char for char in unicodedata.normalize("NFD", fold(text)) if not unicodedata.combining(char))
    text = re.sub(r"\b(?:[a-z]\.){2,}", lambda initials: initials[0].replace(".", "") + " ", text)
    text = re.sub(r"n't\b|\b(?:rather|other) than\b|\banything but\b", " not", text)
    text = re.sub(r"(?<=\w)'s\b|\bnot only\b|\bno\. ?(?=\d)", " ", text)
    text = re.sub(r"\bnon(?=[a-z]{5})|\bun(?=[a-z]{4,}ed\b)", "non ", text)
    text = re.sub("[\u3040-\u30ff\u3400-\u9fff]", r" \g<0> ", text)  # written without spaces
    return tuple(_SPELLINGS.get(word, word) or _number(number) for number, word in _TOKEN.findall(with_digits(text)))


def _number(text: str) -> str:
    text = re.sub(r",|^0+(?=\d)", "", text)
    return text.rstrip("0").rstrip(".") if "." in text else text


def content(text: str) -> list[str]:
    """List the words of a text that say something by themselves."""
    letter = ["a"] if re.search(r"[a-z] A\b(?! [A-Z])", text) else []  # no article in "vitamin A"
    return [word for word in tokens(text) if word in letter or (word not in STOP_WORDS and word not in NEGATIONS)]


def is_number(word: str) -> bool:
    return word[-1].isdigit()


@functools.lru_cache(maxsize=1 << 14)
def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s|ly)$", "", re.sub("ie[sd]$", "y", word.replace("iz", "is")))


def alike(a: str, b: str) -> bool:
    """Tell whether two words are forms or spellings of one."""
    if a == b or a[0] != b[0] or is_number(a) or is_number(b):
        return a == b
    short, long = sorted((_stem(a), _stem(b)), key=len)
    if short == long or (len(short) >= 5 and long.startswith(short)):
        return True
    # Only the middle may differ: a sulfate is no sulfite, and hypotension no hypertension.
    slip = 6 <= len(short) <= 30 and a[:4] == b[:4] and a[-3:] == b[-3:]
    return slip and SequenceMatcher(None, a, b).ratio() >= 0.85


def shared(wanted: Sequence[str], given: Sequence[str]) -> list[str]:
    """List the wanted words that are given: as they are, split in two, or as initials on either side (RCT)."""
    have = set(given)
    joined = {a + b for a, b in pairwise(given) if (a + b).isalpha()}
    spelt = "".join(word[0] for word in given)
    found = {
        word
        for word in set(wanted)
        if word in have
        or word in joined
        or any(alike(word, other) for other in have)
        or (re.fullmatch("[b-df-hj-np-tv-xz]{3,5}", word) and word.removesuffix("s") in spelt)
    }
    for size in (3, 4, 5):
        for i in range(len(wanted) - size + 1):
            initials = "".join(word[0] for word in wanted[i : i + size])
            # With a vowel inside, initials are likely to spell some word by chance.
            if initials.isalpha() and not re.search(".[aeiou].", initials) and {initials, initials + "s"} & have:
                found.update(wanted[i : i + size])
    return [word for word in wanted if word in found]


def denials(text: str, words: Sequence[str]) -> int:
    """Count the negations that bear on these words, in the clause that holds most of them."""
    found = []
    for clause in map(tokens, _CLAUSE.split(text)):
        if hits := set(shared(words, [word for word in clause if word not in STOP_WORDS or word in words])):
            places = [i for i, word in enumerate(clause) if any(alike(word, hit) for hit in hits)]
            first, last = (places[0], places[-1]) if places else (len(clause), len(clause))
            count = sum(word in NEGATIONS and word not in words for word in clause[max(0, first - 6) : last])
            found.append((-len(hits), count + bool(_DENIAL.match(" ".join(clause[last + 1 : last + 6])))))
    return min(found, default=(0, 0))[1]


def negates(answer: str, reference: str) -> bool:
    """Tell whether an answer holds the whole reference, and only ever straight after a negation."""
    before = f" {' '.join(tokens(answer))} ".split(f" {' '.join(tokens(reference))} ")[:-1]
    return bool(before) and all(text.rpartition(" ")[2] in NEGATIONS for text in before)


def reverses(answer: str, reference: str) -> bool:
    """Tell whether an answer only goes the other way: more for less, a fall for a rise."""
    for pair in _OPPOSITES:
        wanted, given = ([bool(re.search(way, text, re.I)) for way in pair] for text in (reference, answer))
        if wanted != given and wanted == given[::-1]:
            return True
    return False


def among_others(answer: str, references: Sequence[str]) -> bool:
    """Tell whether an answer quotes a reference, and only ever within a chain of "or"s that offers more besides."""
    quoted = "|".join(re.escape(text) for text in sorted(references, key=len, reverse=True) if text)
    marked = re.sub(rf"(?<!\w)(?:{quoted})(?!\w)[ .,]*", "\0 ", answer) if quoted else ""
    parts = marked.split(" or ")
    unchained = re.search(r"(?<! or )\0(?! or )", marked)
    return len(parts) > 2 and not unchained and 0 < sum("\0" in part for part in parts) < len(parts)


def guesses(answer: str, words: Sequence[str], known: Sequence[str]) -> bool:
    """Tell whether an answer only ever gives these words as one of several things that are not `known`."""

    def split(text: str, pattern: str) -> tuple[list[list[str]], list[list[str]], list[list[str]]]:
        items = [item for part in re.split(pattern, text, flags=re.I) if (item := content(part) or [*tokens(part)])]
        hits = [item for item in items if shared(words, item)]
        return items, hits, [item for item in items if item not in hits and len(shared(item, known)) * 2 <= len(item)]

    answer = re.sub(r"(?:^|(?<=; ))(?:\d{1,2}[.)]|[-*•]) ", "", answer)
    _, hits, others = split(answer, r"\bor\b| / ")
    if hits and others and all(len(item) <= len(words) + 1 for item in hits):
        return True
    found = []
    for sentence in _SENTENCE.split(answer):
        items, hits, others = split(sentence, r", |[;|]| / |\bor\b")
        if hits:
            # In a long sentence "or" mostly joins two names for one thing, and commas part clauses.
            short = all(len(item) <= 4 for item in items[0 if not _HEDGE.search(sentence) else 1 :])
            offered = re.search(r"\bor\b", sentence, re.I)
            listed = len(others) >= 2 and not re.search(r"\band\b", sentence)
            repeated = len(others) >= 2 and len(re.findall(r"\bor\b|;", sentence)) >= 2
            found.append(bool(others and (repeated or (short and (offered or listed)))))
    return bool(found) and all(found)
