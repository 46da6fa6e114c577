"""Symptoms in the answers that a reply states. polars picks the few candidate rows, and Python reads those."""

import itertools
import math
import re
from collections.abc import Callable

import polars as pl

from qakit.envs import find_environment
from qakit.frames import once_each
from qakit.options import LEADING_LETTER, LETTERS
from qakit.replies import after_thinking, as_label, same_answer, stated_answers
from qakit.replies.boxes import BOX_COMMAND

_TEXT, _FINAL = pl.col("text"), pl.col("final")
_LETTER = re.compile(LEADING_LETTER)
_CUE = rf"[Aa]nswer\**(?: is|:| should be| would be)|{BOX_COMMAND}|<answer>|答案"
_STATED_LETTER = rf"(?:{_CUE})[ :*({{\n]*[A-Z](?-u:\b)"
_SECOND_THOUGHT = r"""(?x)
    [Ww]ait[,.!\x20] | [Aa]ctually | [Mm]istake | made\san\serror | [Rr]econsider | second\sthought | Correction
    | [Rr]e-?(?:check|evaluat|calculat|examin) | (?:is|was|'s)\s(?:wrong|incorrect|not\s(?:right|correct)) | 等等 | 不对
"""
# Answers to different questions, or to the parts of one, are no change of mind.
_OTHER_QUESTION = re.compile(r"(?i)question \d|answers\b|总结|(?:next|last) question|\bpart \(?\w\b|\n\W*(?:Q:|\d\.)")
_LONGEST_ANSWER = 4  # words

_NUMBER = r"[0-9][0-9,]*(?:\.[0-9]+)?|\.[0-9]+"
# "42", "$1,200.50", "-3.1 m/s": one number, and no arithmetic.
_ONE_NUMBER = rf"^[-−\\$ (]*({_NUMBER})[^0-9^]{{0,16}}$"
_NUMBERS = re.compile(_NUMBER)
_LAST_STATEMENT = re.compile(rf"(?s:.*)({_CUE}|####)")
# The value on which some working ends: "= 7.7 ft/s^2." or "the total is $12."
_RESULT = re.compile(
    rf"""
    (?: = | ≈ | \\approx | \bis | \bare ) (?:[ ]approximately|[ ]about)? [-\s\\$*]* (?P<number>{_NUMBER})
    (?: [^\d=+()\n^] | \^\{{?-?\d ){{0,24}}? (?: \.(?!\d) | \n | (?=</think>) )
    """,
    re.VERBOSE,
)
_ADMITS_MISMATCH = re.compile(r"(?i)closest|not (?:among|one of|an option)|none of the|does(?: not|n't) match")
# All that may stand between a result and the answer that follows from it.
_LEAD_IN = re.compile(r"(?i)(?:\W|\b(?:think|answer|therefore|thus|so|hence|the|final|correct|text)\b)*+")
_CONCLUDES = re.compile(r"(?i)\b(?:therefore|thus|so|hence|total|result)\b")
_ENDING = 300  # characters of working in which its result must occur
_ROUNDING = 0.05

_NONE_OF_THEM = re.compile(r"(?i)\bnone of the|not (?:among|listed|in the (?:options|choices)|one of the)")
# "(D)", "option J", "we choose J", "C. Paris". Alone, "A" and "I" are words.
_MAY_NAME_LETTER = re.compile(
    r"""
    \( [A-Za-z] \) | \b [B-HJ] \b | \b [A-Z] (?! [ ][a-z] | ['’] ) \b
    | (?i: option | choice | answer ) \W+ [A-Za-z] \b
    """,
    re.VERBOSE | re.ASCII,
)
_OPTION_MARKS = ("{}.", "{})", "({})")
_LONGEST_OPTION = 25  # words of a reply that may be just an option, reworded
_LISTS_OPTIONS = r"(?:^|\s)\(?A[).:]\s(?s:.*)\s\(?B[).:]\s"


def _mark(rows: pl.DataFrame, candidates: pl.Expr, test: Callable[..., bool], *columns: str) -> pl.Series:
    """Run a test on these columns of the candidate rows. The other rows are false."""
    where = rows.select(candidates.fill_null(False)).to_series().arg_true()

    def tested(cases: pl.DataFrame) -> pl.DataFrame:
        return pl.Series([test(*case) for case in cases.iter_rows()], dtype=pl.Boolean).to_frame()

    passed = once_each(rows.select(columns)[where], tested).to_series()
    return pl.repeat(False, rows.height, eager=True).scatter(where, passed)


def changed_answer(rows: pl.DataFrame) -> pl.Series:
    # An answer given through a tool is the reply's last statement.
    submitted = pl.when("ends_in_call").then(pl.format("{}\nThe answer is {}", _TEXT, _FINAL)).otherwise(_TEXT)
    rows = rows.select(text=submitted).select(pl.when(_TEXT.str.count_matches(_CUE) > 1).then(_TEXT))
    letters = _TEXT.str.extract_all(_STATED_LETTER).list.eval(pl.element().str.tail(1)).list.n_unique()
    return _mark(rows, (letters == 2) | _TEXT.str.contains(_SECOND_THOUGHT), _changes, "text")


def _changes(text: str) -> bool:
    stated = [each for each in stated_answers(text) if _letter(each.text) or len(each.text.split()) <= _LONGEST_ANSWER]
    # A model that was shown examples may answer them all again, one after another.
    is_list = len({_letter(each.text) for each in stated} - {None}) > 2
    for first, second in itertools.pairwise(stated):
        between = text[first.end : second.start]
        if not _differ(first.text, second.text):
            continue
        if _letter(first.text) and not is_list and not _OTHER_QUESTION.search(between):
            return True
        if re.search(_SECOND_THOUGHT, between):
            return True
    return False


def _letter(answer: str) -> str | None:
    found = _LETTER.match(answer)
    return found[1] if found else None


def _differ(one: str, other: str) -> bool:
    """Compare like with like: a value and then the letter of its option are one answer."""
    if _letter(one) or _letter(other):
        return bool(_letter(one) and _letter(other)) and _letter(one) != _letter(other)
    first, second = _numbers(one), _numbers(other)
    if len(first) == len(second) == 1:
        return not math.isclose(first[0], second[0], rel_tol=0.005)
    if bool(first) != bool(second):
        return False
    return not same_answer(one, other) and one.lower() not in other.lower() and other.lower() not in one.lower()


def _numbers(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in _NUMBERS.findall(text)]


def _position() -> pl.Expr:
    """Return the index among the options of the letter that opens the final answer."""
    places = {letter: place for place, letter in enumerate(LETTERS)}
    return _FINAL.str.extract(LEADING_LETTER).replace_strict(places, default=None, return_dtype=pl.Int64)


def contradicts_working(rows: pl.DataFrame) -> pl.Series:
    """Find working that ends on one number, under an answer that is another."""
    chosen = pl.col("options").list.get(_position().fill_null(len(LETTERS)), null_on_oob=True)
    value = pl.coalesce(chosen, _FINAL).str.extract(_ONE_NUMBER)
    rows = rows.select("text", "ends_in_call", "cut_off", value=value, by_letter=chosen.is_not_null())
    ending = pl.when(pl.col("value").is_not_null()).then(_TEXT.str.tail(_ENDING))
    has_result = ending.str.contains(r"(?:=|≈|approx|is|are)[- \n\\$*a-z]{0,16}[0-9]")
    # A value that is the answer occurs once in the statement itself, unless a letter stands for it.
    mentions = ending.str.split(pl.col("value")).list.len() - 1
    is_stated_apart = pl.col("by_letter") | pl.col("ends_in_call")
    is_unreached = mentions < pl.when(is_stated_apart).then(1).otherwise(2)
    is_short = pl.col("value").str.len_bytes() < 3  # it may be part of another number
    is_doubtful = is_unreached | is_short | ending.str.contains(_ADMITS_MISMATCH.pattern)
    candidates = has_result & is_doubtful & ~pl.col("cut_off")
    return _mark(rows, candidates, _contradicts, "text", "value", "ends_in_call")


def _contradicts(text: str, value: str, submitted: bool) -> bool:
    statement = None if submitted else _LAST_STATEMENT.match(text)
    if not (statement or submitted):
        return False
    working = text[: statement.start(1)] if statement else text + "\n"
    if value in working[-40:] and not _ADMITS_MISMATCH.search(working[-_ENDING:]):
        return False
    # What follows "the closest is" names the option, and is no longer working.
    admission = _ADMITS_MISMATCH.search(working, max(len(working) - _ENDING // 2, 0))
    if admission:
        working = working[: admission.start()]
    ending = working[-_ENDING:]
    results = list(_RESULT.finditer(ending))
    if not results:
        return False
    last = results[-1]
    rest = ending[last.end() :]
    follows_directly = not _NUMBERS.search(rest) if admission else _LEAD_IN.fullmatch(rest)
    answer, result = _numbers(value)[0], _numbers(last["number"])[0]
    if not follows_directly or any(_is_near(answer, number) for number in _numbers(ending[last.start() :])):
        return False
    if admission:
        return not any(_is_near(answer, number) for number in _numbers(ending[-_ENDING // 2 :]))
    sentence = re.split(r"\. |\n\n", ending[: last.start()])[-1]
    earlier = _numbers(working)
    is_one_step_on = any(_one_step(result, number, answer) for number in earlier)
    is_conclusion = _CONCLUDES.search(sentence) or "=" in last[0]
    was_reached = any(math.isclose(answer, number, rel_tol=_ROUNDING) for number in earlier[-12:])
    return bool(is_conclusion) and not is_one_step_on and not was_reached


def _is_near(answer: float, number: float) -> bool:
    """Allow for rounding, and for a change of unit or to a percentage."""
    if not (0 < answer < math.inf and 0 < number < math.inf):
        return answer == number
    powers = math.log10(answer) - math.log10(number)
    return abs(powers - round(powers)) <= math.log10(1 + _ROUNDING) or abs(answer - number) <= 0.5 * answer.is_integer()


def _one_step(result: float, other: float, answer: float) -> bool:
    """Return whether the answer may come from one more step that was not written down."""
    steps = [result + other, abs(result - other), result * other, result / other if other else 0]
    return other != 1 and any(math.isclose(step, answer, rel_tol=0.001) for step in steps)


def not_an_option(rows: pl.DataFrame) -> pl.Series:
    offered = pl.col("options").list.len()
    is_lettered = pl.col("reference").str.contains(LEADING_LETTER).fill_null(True)
    unlisted = pl.when((offered.fill_null(0) == 0) & is_lettered).then("question")
    has_options = (offered > 0) | unlisted.str.contains(_LISTS_OPTIONS)
    letter = _FINAL.str.extract(LEADING_LETTER)
    opens_a_line = [unlisted.str.contains(pl.format(f"\n{mark} ", letter), literal=True) for mark in _OPTION_MARKS]
    is_plain_pick = pl.any_horizontal(_position() < offered, *opens_a_line).fill_null(False)
    complete = ~pl.col("cut_off") & ~pl.col("refusal") & ~pl.col("loop")
    candidates = has_options & pl.coalesce(_FINAL, "answer").is_not_null() & ~is_plain_pick & complete
    found = _mark(rows, candidates, _picks_none, "final", "answer", "question", "options")
    for name in rows["env"].drop_nulls().unique():
        if (env := find_environment(name)) and env.labels:
            unread = (pl.col("env") == name) & ~pl.col("answer").is_in(env.labels).fill_null(False) & complete
            labelled = rows.with_columns(labels=pl.lit(list(env.labels)))
            found |= _mark(labelled, unread, _is_no_label, "answer", "text", "labels")
    return found


def _picks_none(final: str | None, answer: str | None, question: str | None, options: list[str] | None) -> bool:
    # The graders' patterns would slow every import.
    from qakit.graders.choices import options_of
    from qakit.graders.wording import bare

    offered = options_of(question or "", options)
    if not offered.written:
        return False
    stated = stated_answers(answer or "")
    ending = (answer or "").strip()[-_ENDING:]
    # Prose may choose an option in any wording, so the least sign of one counts.
    quotes_one = any(bare(text).lower() in ending.lower() for text in offered.written.values())
    mentions_none = len(ending.split()) > _LONGEST_OPTION and not (quotes_one or _MAY_NAME_LETTER.search(ending))
    if final is None or final == "The" or (stated and stated[-1].kind == "closing"):
        return mentions_none and offered.pick(bare(final or "")) is None
    if letter := _letter(final):
        return letter.lower() not in offered.written and letter not in offered.written.values()
    if any(_letter(each.text) for each in stated) or re.search(r"\([A-Z]\)|\b[A-Z][.)] |[Oo]ption [A-Z]\b", final):
        return False
    if _NONE_OF_THEM.search(final):
        return not any(_NONE_OF_THEM.search(text) for text in offered.written.values())
    if len(final.split()) > _LONGEST_ANSWER:
        return mentions_none and offered.pick(bare(final)) is None
    lowered = final.lower()
    if not re.search(r"\w", lowered) or any(
        lowered in text.lower() for text in offered.written.values() if len(lowered) > 3
    ):
        return False
    pick = offered.pick(bare(final))
    return pick is None or not pick.letters <= offered.written.keys()


def _is_no_label(answer: str | None, text: str, labels: list[str]) -> bool:
    if answer is None:
        stated = [each for each in stated_answers(after_thinking(text)) if each.kind != "closing"]
        answer = stated[-1].text if stated else None
    return answer is not None and as_label(answer, tuple(labels)) is None
