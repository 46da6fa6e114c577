"""Whether an answer asserts some words, denies them, or lists them among guesses."""

import re
from collections.abc import Sequence

from qakit.graders.scripts import HAS_UNSPACED
from qakit.graders.words import MONTH_NAMES, NEGATIONS, STOP_WORDS, kind_of, shared, tokens

_CLAUSE_BREAK = re.compile(
    r"""
    [;:()"\n]
    | , (?![ ]?\d)                  # but not in 1,500 or May 8, 1945
    | (?<=\w{3}) [.!?] (?=[ ]|$)    # but not after Dr. or an initial
    | \b (?:but|because|although|however|whereas|while|instead) \b
    """,
    re.I | re.VERBOSE,
)
_DENIED_AFTERWARDS = re.compile(r"\b(?:is|was|are|were) (?:wrong|incorrect|not (?:the )?(?:answer|correct|right|it))$")
_OR = re.compile(r"\bor\b|或(?!者?是?[称稱叫译譯])|[还還]是|または|หรือ|또는", re.I)  # 或称 means "also called"
_PIECE = re.compile(r"[^\s,;/|]+(?:,\d{3}\b)*|[,;/|\n]")  # a word, or a mark that may separate items
_QUOTED = "\0"  # stands for a reference inside an answer
_ITEM_NUMBER = re.compile(r"^\d\d?[.)] ", re.MULTILINE)
# Words that show a sentence, where a list has none. The commonest of a few other languages count too.
_LINKS = STOP_WORDS - {"a", "an", "the", "and", "or"} | NEGATIONS | {"est", "ist", "es", "de", "en"}
_UNSPACED_LINK = re.compile("[是为為在于於的了即有叫はがのをにで은는이가입]|คือ|เป็น")
_PREPOSITIONS = {"of", "in", "on", "at", "to", "for", "from", "by"}
_TITLES = "mr mrs ms dr professor sir jr st saint king queen president general mount mt lake river ocean sea city"
_NO_GUESS = {*_TITLES.split(), *_LINKS, "answer", "i", "think", "believe", "probably", "likely", "called", "named"}
# In the result of `_marks`: the found words are joined to a guess by "or", or stand among two more items.
_LISTED = re.compile(r"G.*\|.*F | F.*\|.*G | G,+G{1,3},+F | G,+F+,+G | F,+G{1,3},+G", re.VERBOSE)


def by_polarity(text: str) -> tuple[list[str], list[str]]:
    """Split the words of a text into those that it asserts and those that it denies, to the end of a clause."""
    asserted: list[str] = []
    denied: list[str] = []
    for clause in map(tokens, _CLAUSE_BREAK.split(text)):
        start = next((place for place, word in enumerate(clause) if word in NEGATIONS), len(clause))
        if _DENIED_AFTERWARDS.search(" ".join(clause)):
            start = 0
        asserted += clause[:start]
        denied += clause[start:]
    return asserted, denied


def negates(answer: str, reference: str) -> bool:
    """Return whether an answer holds the whole reference, and only ever straight after a negation."""
    answer_words = f" {' '.join(tokens(answer))} "
    reference_words = f" {' '.join(tokens(reference))} "
    words_before = [text.rpartition(" ")[2] for text in answer_words.split(reference_words)[:-1]]
    return bool(words_before) and all(word in NEGATIONS for word in words_before)


def among_others(answer: str, references: Sequence[str]) -> bool:
    """Return whether an answer quotes a reference, and only ever within a chain of "or"s that offers more besides."""
    any_reference = "|".join(re.escape(text) for text in sorted(references, key=len, reverse=True) if text)
    if not any_reference:
        return False
    marked = re.sub(rf"(?<!\w)(?:{any_reference})(?!\w)[ .,]*", f"{_QUOTED} ", answer)
    stands_alone = re.search(f"(?<! or ){_QUOTED}(?! or )", marked)
    quoting = [_QUOTED in part for part in marked.split(" or ")]
    return len(quoting) > 2 and any(quoting) and not all(quoting) and not stands_alone


def is_offered_with_or(answer: str) -> bool:
    return bool(_OR.search(answer))


def may_be_guess(answer: str, found: Sequence[str], foreign: Sequence[str], asked: Sequence[str]) -> bool:
    """Return whether the `found` words may be one guess of several, the others being among the `foreign` words.

    Only a reader can tell "Paris, France" or "Marie Curie" from two guesses, so those count too.
    """
    said = tokens(answer)
    kinds = set(map(kind_of, found))
    kinds = kinds & {"number"} or kinds  # beside a number, words are its unit
    others = set(foreign).intersection(by_polarity(answer)[0]) - _NO_GUESS
    if set(MONTH_NAMES).intersection(said) and all(len(word) > 2 for word in found):
        others = {word for word in others if len(word) > 2}  # a day is no guess at the year
    rivals = {word for word in others if kind_of(word) in kinds}
    if not (rivals or (foreign and is_offered_with_or(answer))):
        return False
    if HAS_UNSPACED.search(answer):  # each character is a word
        is_bare = not _UNSPACED_LINK.search(answer) and len(rivals) > ("word" in kinds)
        return is_bare or is_offered_with_or(answer) or "、" in answer

    repeated = set(shared(said, asked))
    is_reply = len(repeated) > 1  # a sentence that takes up the question
    marks, cases = _marks(answer, found, rivals, {*_LINKS, *others, *(repeated if is_reply else ())})
    if re.search(r"\|F|F\|", marks) and (not is_reply or "either" in said):
        return True
    is_bare = "G" in marks.upper() and not _LINKS.intersection(said) and not is_reply
    is_framed = re.fullmatch("x*[^x]*G[^x]*" if is_reply else "x*[^x]*G[^x]*x*", marks)  # "It is Rome Paris"
    if cases != {None} and (is_bare or is_framed):
        return True
    are_names = bool(cases) and cases <= {"name", "number"}
    are_alike = "G" in marks and bool(cases) and others == rivals and "g" not in marks
    is_qualified = sum(word in _PREPOSITIONS for word in said) == 1  # "Curie of Poland"
    if are_alike and (are_names or re.match("x(?!.*GG)", marks)) and not (is_reply or is_qualified):
        return True
    runs = re.split("[xg]", marks)
    most = max(run.count("F") for run in runs)
    return most > 0 and all(
        _LISTED.search(run) or (are_names and re.search("G" if are_alike else "GGGF|FGGG|GGF+G|GF+GG", run))
        for run in runs
        if run.count("F") == most
    )


def _marks(answer: str, found: Sequence[str], rivals: set[str], breaks: set[str]) -> tuple[str, set[str | None]]:
    """Return a mark for each word and separator of an answer, and the cases in which the found words are written.

    F is a found word, G a rival in the same case, g one in another, and x ends a list: "It is Rome or Paris" is xxG|F.
    """
    pieces = _PIECE.findall(_ITEM_NUMBER.sub("", answer))
    cases = {_case(piece) for piece in pieces if shared(found, tokens(piece))}

    def mark(piece: str) -> str:
        words = tokens(piece)
        if shared(found, words):
            return "FG" if rivals.intersection(words) else "F"  # Rome-Paris
        if rivals.intersection(words):
            return "G" if _case(piece) in cases else "g"
        return "x" if breaks.intersection(words) else {(): ",", ("and",): ",", ("or",): "|"}.get(words, "")

    marks = "".join(map(mark, pieces))
    has_middle_name = cases == {"name"} and marks.count("F") <= len(found)
    return marks.replace("FGF", "FF") if has_middle_name else marks, cases


def _case(word: str) -> str | None:
    """Return how a word is written, or None in a script without case."""
    first = next((char for char in word if char.isalnum()), "")
    return "number" if first.isdigit() else "name" if first.isupper() else "word" if first.islower() else None
