"""The grader that always decides, from shared words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from qakit.graders.decision import Decision, Row, references
from qakit.graders.maths.checker import as_maths
from qakit.graders.quantities import Match, Quantity, compare_quantities, read_quantity, with_digits
from qakit.graders.rules import LABELS, TOLERANCE, bare, match, options
from qakit.graders.words import (
    MONTHS,
    NEGATIONS,
    STOP_WORDS,
    alike,
    among_others,
    content,
    denials,
    guesses,
    is_number,
    negates,
    reverses,
    shared,
    tokens,
)
from qakit.text import fold, last_box, plain, shorten

_ENDS = 4000  # characters read at each end of a very long answer
_STATED = re.compile(r"\banswer(?: is:?|:)[\s*]*(?![\s*]|to\b)(.+)", re.I)
_NUMBER = re.compile(r"(?<![\w.^/{])[-$€£]{0,2}(?:\\d?frac\S+|\d(?:[\d,./]*\d)?)(?: ?(?:x|×|\\times) ?10\^\S+)?")
_OPERATOR = re.compile(r"[+^=<>]|\d.*[-*/,]|[-*/,].*\d")
_FEW = "Too few of the reference's words"


def _final(answer: str, question: str) -> str:
    """Give the part of an answer that is the answer: its one box or statement, and not the question again."""
    if len(answer) > 2 * _ENDS:
        answer = f"{answer[:_ENDS]}\n{answer[-_ENDS:]}"
    if 2 < len(asked := question.strip().rstrip("?")) <= len(answer):
        answer = re.sub(rf"(?<!\w){re.escape(asked)}(?!\w)\??", " ", answer, flags=re.I)
    if answer.count("\\boxed") == 1 and (box := last_box(answer)):
        return box
    stated = _STATED.findall(answer)
    alone = len(stated) == 1 and answer.rstrip().endswith(stated[0].rstrip())
    return stated[0] if alone else answer


def _label(answer: str) -> str | None:
    """Read the one yes, no or maybe that an answer gives. In "no effect" the word is no label."""
    text = fold(answer)
    named = re.findall(r"\b(yes|true|false|(?:no|maybe)(?![ -](?!or|because|since|as)\w))\b", text)
    denied = re.search(r"(?:not|n't|never)\W+(?:be |a )?(?:yes|no|maybe|true|false)\b", text)
    labels = {LABELS[word] for word in named}
    return labels.pop() if len(labels) == 1 and not denied else None


def _letters(answer: str) -> set[str]:
    """Give the options that a sentence names by letter. "A" and "I" before a word are English."""
    named = re.findall(
        r"(?i:\b(?:option|choice|or) |\(| (?=.$))([a-j])\b|(?<![\w'])([B-HJ]|[AI](?! (?!or|is|and)[a-z]))\b", answer
    )
    return {(small or capital).lower() for small, capital in named}


def _with_quantity(answer: str, reference: str, wanted: Quantity) -> str | None:
    """Give the answer with the wanted quantity written as the reference writes it, or None if it is not there."""
    answer = with_digits(answer)
    for number in _NUMBER.finditer(answer):
        # The longest reading counts, so that "5 km" is not taken for a bare 5.
        after = list(re.finditer(r"\S+?(?=[.,;:!?)]*(?: |$))", answer[number.end() : number.end() + 40]))[:3]
        for end in [number.end() + word.end() for word in reversed(after)] + [number.end()]:
            given = read_quantity(answer[number.start() : end])
            level = compare_quantities(wanted, given, TOLERANCE) if given else Match.UNKNOWN
            if level >= Match.LIKELY:
                return f"{answer[: number.start()]} {reference} {answer[end:]}"
            if level != Match.UNKNOWN:
                break
    return None


def _has_formula(reference: str, answer: str, question: str) -> bool:
    """Tell whether the maths of an answer, without the words around it, is the reference."""
    if NEGATIONS.intersection(tokens(answer)) - set(tokens(reference)):
        return False
    answer = re.sub(r"\bfor (?:all|any|each|every) [^,]*", "", answer)
    word = rf"(?<![\\a-zA-Z{{])(?:[a-zA-Z]{{3,}}|{'|'.join(w for w in STOP_WORDS if len(w) == 2)})\b(?![(^_])"
    rest = re.sub(rf"(?:{word}[ ,]*(?:[=:] *)?)+", ",", answer, flags=re.I)
    rest = re.sub(r"(?: ?,)+ ?", ", ", rest).strip(" ,.")
    return match(reference, rest, question)[0] >= Match.LIKELY


def _rival(whole: Sequence[str], given: Sequence[str], harmless: Sequence[str], name: bool) -> bool:
    """Tell whether another word always stands where a missing one should: Mount McKinley for Mount Whitney."""
    found = shared(whole, given)
    missing = [word for word in whole if word not in found]
    rivals = []
    for i, j, step in product(range(len(whole)), range(len(given)), (-1, 1)):
        if 0 <= i + step < len(whole) and whole[i + step] in missing and alike(whole[i], given[j]):
            other = given[j + step] if 0 <= j + step < len(given) else "the"
            # Before a surname may come initials, a short form, or another transcription.
            start = other[: 1 if len(other) < 3 else 3]
            akin = step < 0 and any(w.startswith(start) or (name and w[-5:] == other[-5:]) for w in missing)
            rivals.append(not (akin or other in STOP_WORDS or other in harmless or other in whole))
    return bool(rivals) and all(rivals)


def _missing(reference: str, answer: str, question: str) -> tuple[str | None, list[str]]:
    """Give what keeps an answer's words from being the reference's, if anything, and the words that it has."""
    whole, given, asked = content(reference), content(answer), content(question)
    if not whole:
        whole, given = list(tokens(reference)), list(tokens(answer))
    if not any(len(word) > 2 and not is_number(word) for word in whole):
        # In 2:1, 9:15 or H2O every part counts, and so does the order.
        return None if whole and f" {' '.join(whole)} " in f" {' '.join(given)} " else _FEW, whole
    # A word of the question is no evidence, since any answer may repeat it.
    old, repeated = set(shared(whole, asked)), set(shared(given, asked))
    wanted = [word for word in whole if word not in old] or whole
    new = [word for word in given if word not in repeated]
    found = shared(wanted, given)
    for kind in (is_number, MONTHS.__contains__):
        if any(kind(w) and w not in found for w in wanted) and any(kind(w) and w not in whole for w in new):
            return "Another number or date than the reference's", found
    share = len(found) / len(wanted)
    if share < 1 and all(len(word) == 1 and word.isalpha() for word in found):
        return _FEW, found
    if share < 1 and re.search(r"\\[a-z]|[=<>^]", answer) and as_maths(answer):
        return _FEW, found
    # In a phrase, the next word that says something stands in a missing one's place. In prose only a neighbour does.
    phrase = len(tokens(answer)) <= len(whole) + 3
    person = reference.istitle() and "who" in tokens(question)
    if person and not phrase and found == whole[:1] != whole:  # a given name alone, somewhere in a sentence
        return _FEW, found
    doubtful = share <= 2 / 3 if phrase else share <= 0.5 and len(whole) <= 3
    name = bool(re.search(r" [A-Z]", reference))
    if doubtful and (_rival(whole, given, [], name) if phrase else _rival(whole, tokens(answer), asked, name)):
        return "Another word in the place of the reference's", found
    # A third is enough if the answer adds nothing, or if it is a surname or the year of a date.
    enough = len(shared(new, whole)) == len(new) or (len(whole) == 3 and whole[-1] in found and reference.istitle())
    enough = enough or bool(MONTHS.intersection(whole) and any(re.fullmatch(r"\d{4}", word) for word in found))
    return None if share >= 0.5 or (share > 0.3 and enough) else _FEW, found


def _objection(reference: str, answer: str, question: str, known: Sequence[str]) -> str | None:
    """Give the reason why an answer in words is not the reference, or None if it is."""
    if label := LABELS.get(fold(reference)):
        return None if _label(answer) == label else "Not the reference's label, or not that alone"
    if letter := re.fullmatch(r"\(?([a-jA-J])\)?", reference):
        name, named = letter[1].lower(), _letters(answer)
        if not named and (text := options(question).get(name)) and len(text) > 1:
            stem = question[: question.find(next(iter(options(question).values())))]
            return _objection(text, answer, stem, content(text))
        return (
            None if named == {name} and not denials(answer, [name]) else "Not the reference's option, or not that alone"
        )
    wanted = read_quantity(reference)
    if wanted and (spelt := _with_quantity(answer, reference, wanted)):
        answer = spelt
    elif wanted and len(wanted.unit) < 4:
        return "Not the reference's number"
    elif re.search(r"\\[a-z]", reference) or (not wanted and as_maths(reference) and _OPERATOR.search(reference)):
        whole = re.search(rf"(?:^|[a-z:,] ){re.escape(reference)}(?:$|[.,]? [a-z]{{2}})", answer)
        if not whole:
            return None if _has_formula(reference, answer, question) else "Not the reference's formula"
    why, found = _missing(reference, answer, question)
    if why:
        return why
    if bool(denials(answer, found)) != bool(denials(reference, found)) or reverses(answer, reference):
        return "Denies what the reference says"
    # The question's words are no guesses, unless it offers a choice that includes the reference.
    asked = [] if shared(found, content(question)) else content(question)
    if len(reference) > 3 and reference in answer:  # its own commas and "or" are no list
        answer, found = answer.replace(reference, " reference "), ["reference"]
    return "Several guesses at once" if guesses(answer, found, [*known, *asked]) else None


@dataclass(frozen=True)
class Overlap:
    """A grader that always decides, with no model, from the words an answer shares with the reference.

    Reads `question`, `reference`, `aliases` and `answer`. Accepts about half of the reference's words, unless they are
    negated, come with another number, or are one of several guesses; and near misses that `Rules` passes on. It knows
    no synonyms and a policy could learn to please it: use it for exploring, never for training rewards.

    >>> qa.grade(runs, [qa.Rules(), qa.Overlap()])
    """

    def _decide(self, row: Row) -> Decision:
        question, texts = row.get("question") or "", [bare(text) for text in references(row)]
        answer = row["answer"] or ""
        if bare(answer) not in texts:
            answer = _final(answer, question)
        whole, listed = bare(answer), bare("; ".join(filter(None, map(plain, answer.splitlines()))))
        known = [word for text in texts for word in content(text)]
        for reference in texts:
            if whole not in texts and negates(whole, reference):
                return Decision("incorrect", f"Denies the reference: {shorten(reference, 80)}")
        if among_others(whole, texts):
            return Decision("incorrect", "Several guesses at once.")
        reasons = []
        for reference in texts:
            level, kind = match(reference, whole, question)
            if level == Match.UNKNOWN:
                why = _objection(reference, listed, question, known)
            else:
                why = None if level >= Match.LIKELY else f"Not the same {kind}"
            if why is None:
                return Decision("correct", f"Close to the reference: {shorten(reference, 80)}")
            reasons.append(f"{why}: {shorten(reference, 80)}")
        return Decision("incorrect", reasons[0] if reasons else "There is no reference to compare with.")
