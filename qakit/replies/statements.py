"""The answers that a text states, and which of them counts."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from qakit.replies.boxes import boxes, has_box_command, last_box
from qakit.replies.closing import closing_sentence
from qakit.replies.foreign import LEAD_IN, NEXT_EXAMPLE, PLACEHOLDER, turns
from qakit.replies.loops import loops
from qakit.replies.phrases import phrases, without_markup
from qakit.replies.thinking import THINK_CLOSE, THINK_OPEN, after_thinking, with_think_tags
from qakit.replies.unfinished import stops_short, trails_off

_SHORT = 200  # characters of a text that is its own final answer
_MOST_WORDS_AFTER_A_BOX = 6
_FIELDS_TRIED = 4  # a reply may first repeat those of its own task

# Loading, grading and each analysis all read the same texts. The key is a hash, so that no reply is kept alive.
_cache: dict[tuple[int, int], str | None] = {}
_CACHE_SIZE = 300_000
_UNREAD: Any = object()

# <answer> and </answer>, or GLM's <|begin_of_box|> and <|end_of_box|>
_TAG = re.compile(r"<(?:(/?)(?:final[_ ])?answer|\|(?:begin|(end))_of_box\|)>", re.IGNORECASE)
_EMPTY_TAG = re.compile(rf"{_TAG.pattern}\s*+{_TAG.pattern}", re.IGNORECASE)
_HASHES = re.compile(r"####(?<!#####)[ \t]*+([^#\n][^\n]{0,80}+)(?![^\n])")
_NUMBER = re.compile(r"[-−]?\$?\d[\d,./]*+%?")
# A model that was shown examples may recap their answers: "Now, let's summarize all the answers", "总结以上答案".
_RECAP = re.compile(
    r"""
      (?: [Ss]ummari[sz] | [Cc]ombin | [Rr]ecap | [Cc]ompil | [Cc]onsider | [Ll]ist ) \w{0,5}+ [ ]
      (?:all[ ])? (?:the[ ]|our[ ])? (?:questions[ ]and[ ]|final[ ])? answers
    | 总结 [^\n]{0,12}? 答案
    """,
    re.VERBOSE,
)
# Or to list them in one line, in a way that picks no options: "(1) F, (2) D, (3) A", or "C, A, C, I" with its repeat.
_ANSWERS_IN_TURN = re.compile(
    r"""
      \(?1[).][ ]\(?[A-Z]\)?,[ ]\(?2[).][ ]\(?[A-Z]\b
    | (?= (?:\(?[A-Z]\)?,[ ]){3} ) (?:\(?[A-Z]\)?,[ ]){0,25}? \(?(?P<again>[A-Z])\)?,[ ]
      (?:\(?[A-Z]\)?,[ ]){0,25}? \(?(?P=again)\b
    """,
    re.VERBOSE,
)
_ONE_OPTION = re.compile(r"\([A-Z]\)(?!,? ?(?:and |or )?\()")
# What stands between boxes that are given together: "$ or $x = ", ", ", "\text{ and }".
_JOINT = re.compile(
    r"""
    (?: [ $*{}] | \\(?:text|q?quad|[()\[\] ,;]) )*+
    (?: ,?[ ]?(?P<word>or|and|或|和) | , )
    (?: [ $*{}] | \\(?:q?quad|[()\[\] ,;]) )*+ (?: \w{1,3}[ ]?=[ $]*+ )?
    """,
    re.VERBOSE,
)
# The heading of a question's part, at the start of a line: "(b)", "**b)**", "### Part (b)".
_PART = re.compile(r"^[-*# ]{0,8}+(?:Part \(?|\(|(?=[a-h]\)))([a-h])[):]", re.MULTILINE)
_RETRACTION = re.compile(
    r"I made an? (?:mistake|error)|I was wrong|[Tt]hat(?:'s| is| was) (?:wrong|not right)|Correction:"
)
_CONDITION = re.compile(r"\b(?:if|had|without|otherwise)\b[^.!?\n]*+\Z", re.IGNORECASE)
_LETTER = re.compile(r"\(?[A-Z](?![\w'’]| [a-z])")
_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d++)\}\{(\d++)\}")
_TOKEN = re.compile(r"-?\d[\d./]*+|[^\W\d_]++")
_MARKUP = re.compile(r"\\(?:text[a-z]*+|math[a-z]*+|left|right|[dt]?frac)|(?<=\d),(?=\d{3})")
_PLAIN_NUMBER = re.compile(r"-?[\d./]{1,30}")


class Statement(NamedTuple):
    text: str
    start: int
    end: int
    kind: Literal["box", "tag", "hashes", "phrase", "closing"]


def own_words(reply: str) -> str:
    """Return the part of a reply that can hold its answer: after its thinking and tool use, before any next example."""
    *earlier, text = turns(after_thinking(reply))
    if earlier and not stated_answers(text):  # a box or a tag stands, though the model went on to check it
        text = next((turn for turn in reversed(earlier) if any(each.text for each in _marked(turn))), text)
    for field in itertools.islice(NEXT_EXAMPLE.finditer(text), _FIELDS_TRIED):
        if _has_answered(before := text[: field.start()].strip()):
            return before
    return text


def _has_answered(text: str) -> bool:
    statements = stated_answers(text)
    if any(each.kind != "closing" or each.start == 0 or text.endswith(".") for each in statements):
        return True
    return 0 < len(text) <= _SHORT and "\n" not in text and not LEAD_IN.search(text)


def stated_answers(text: str) -> list[Statement]:
    """Return every statement of an answer, in order. A closing sentence counts only where no other stands."""
    found = [*_marked(text), *_after_hashes(text), *[Statement(*each, "phrase") for each in phrases(text)]]
    if len(found) > 1:
        found = _without_recap(text, _innermost(found))
        found[1:] = [each for each in found[1:] if not _is_counterfactual(text, each)]
    if meant := [each for each in found if not PLACEHOLDER.match(each.text)]:
        return meant + _correction(text, meant[-1])
    if found and found[-1].kind != "phrase" and not text[found[-1].end :].strip("$.*\\])\n "):
        return found[-1:]  # no echo of the format, but what was handed in, even if that is nothing
    closing = closing_sentence(text)
    return [Statement(*closing, "closing")] if closing and closing[0] else []


def _marked(text: str) -> list[Statement]:
    return [*(_boxed(text) if "\\" in text else ()), *(_tagged(text) if "<" in text else ())]


def _without_recap(text: str, found: list[Statement]) -> list[Statement]:
    """After an option has been chosen, a recap lists other questions' answers. Only a plain new choice counts there."""
    if not (found and _ONE_OPTION.match(found[0].text)):
        return found
    found = [each for each in found if not _ANSWERS_IN_TURN.match(each.text)]
    recap = _RECAP.search(text, found[0].end)
    if recap is None:
        return found
    return [each for each in found if each.start < recap.start() or _ONE_OPTION.match(each.text)]


def _is_counterfactual(text: str, statement: Statement) -> bool:
    """Detect a remark such as "If n were odd, the answer would be 13", which changes no answer given before it."""
    start = statement.start
    return text.startswith("answer would", start) and bool(_CONDITION.search(text, max(start - 160, 0), start))


def _correction(text: str, last: Statement) -> list[Statement]:
    """Return the conclusion that follows a statement which the text takes back."""
    retraction = _RETRACTION.search(text, last.end)
    closing = closing_sentence(text) if retraction else None
    if retraction and closing and closing[0] and closing[1] >= retraction.end():
        return [Statement(*closing, "closing")]
    return []


def final_answer(text: str | None) -> str | None:
    """Return the last answer that a text states. A short text is its own; a long one that states none has none."""
    if not text:
        return None
    key = (len(text), hash(text))
    found = _cache.get(key, _UNREAD)
    if found is _UNREAD:
        if len(_cache) >= _CACHE_SIZE:
            _cache.clear()
        found = _cache[key] = _read_final_answer(text)
    return found


def _read_final_answer(text: str) -> str | None:
    text = own_words(text)
    if statement := _last(stated_answers(text)):
        return statement.text or None
    text = text.strip()
    return text if 0 < len(text) <= _SHORT and not _is_unfinished(text) else None


def breaks_off(reply: str | None) -> bool:
    """Return whether a reply states no answer and does not come to an end: it stops mid-sentence, or loops."""
    if not reply or final_answer(reply) is not None:
        return False
    thinking = with_think_tags(reply).rpartition(THINK_CLOSE)[2]
    if THINK_OPEN in thinking:  # a model may also forget to close its thinking, and answer there
        return not any(each.kind != "closing" for each in stated_answers(thinking[-_SHORT * 10 :]))
    return _is_unfinished(own_words(reply).strip())


def _is_unfinished(text: str) -> bool:
    return stops_short(text) or trails_off(text) or loops(text)


def read_free_text(reply: str) -> str | None:
    """Read a reply that called no tool: its own words or, if they have a box or an empty tag, their last statement."""
    text = own_words(reply)
    statements = stated_answers(text) if has_box_command(text) or _EMPTY_TAG.search(text) else []
    if any(each.kind == "box" or not each.text for each in statements) and (statement := _last(statements)):
        return statement.text or None
    return text.strip() or None


def _last(statements: Sequence[Statement]) -> Statement | None:
    """A box or a tag is the cleaner reading, so it stands where the words after it only repeat or discuss it."""
    marked = next((each for each in reversed(statements) if each.kind in ("box", "tag")), None)
    if marked is None:
        return statements[-1] if statements else None
    later = statements[-1]
    return later if later is not marked and _replaces(later.text, marked.text) else marked


def _replaces(later: str, marked: str) -> bool:
    if len(marked) == 1 and marked.isupper() and not _LETTER.match(later):  # an option's letter, then its text
        return False
    is_remark = len(later.split()) > _MOST_WORDS_AFTER_A_BOX and not _LETTER.match(later)
    if is_remark or same_answer(later, marked):
        return False
    said, wanted = _tokens(later), _tokens(marked)
    repeats = bool(wanted) and f" {' '.join(wanted)} " in f" {' '.join(said)} "  # "5 apples" after "5"
    return not repeats or "or" in said


def same_answer(one: str, other: str) -> bool:
    """Return whether two answers differ only in markup, or in how a plain number is written."""
    first, second = _normalise(one), _normalise(other)
    if first == second:
        return True
    if _PLAIN_NUMBER.fullmatch(first) and _PLAIN_NUMBER.fullmatch(second):
        with contextlib.suppress(ValueError, ZeroDivisionError):
            return Fraction(first) == Fraction(second)
    return False


def _plain(answer: str) -> str:
    return _MARKUP.sub("", _FRACTION.sub(r"\1/\2", answer)).lower()


def _normalise(answer: str) -> str:
    return re.sub(r"[\s{}$()]", "", _plain(answer)).rstrip(".")


def _tokens(answer: str) -> list[str]:
    return _TOKEN.findall(_plain(answer))


def _boxed(text: str) -> Iterator[Statement]:
    r"""Boxes that are given together, as in `\boxed{2} or \boxed{3}`, are one statement: "2 or 3".

    So are those that answer the parts (a), (b) and so on.
    """
    found = boxes(text)
    parts: list[str] = []
    start = end = 0
    heading = ""  # of the part that the last box stands in
    for box in found:
        content = text[box.content].strip()
        joint = _JOINT.fullmatch(text, end, box.start) if parts else None
        headings = _PART.findall(text, end, box.start) if len(found) > 1 else []
        is_next_part = bool(heading) and headings == [chr(ord(heading) + 1)]
        heading = headings[-1] if headings else heading
        if joint and not same_answer(parts[-1], content):
            parts.append(" or " if joint["word"] in ("or", "或") else ", ")
        elif joint:
            parts.pop()
        elif is_next_part:
            parts.append(", ")
        else:
            if parts:
                yield Statement("".join(parts), start, end, "box")
            parts = []
            start = box.start
        parts.append(content)
        end = box.end
    if parts:
        yield Statement("".join(parts), start, end, "box")


def _tagged(text: str) -> Iterator[Statement]:
    opening = None
    for tag in _TAG.finditer(text):
        if not (tag[1] or tag[2]):
            opening = tag
        elif opening:
            yield Statement(text[opening.end() : tag.start()].strip(), opening.start(), tag.end(), "tag")
            opening = None
    # A server that is told to stop at the closing tag leaves it out.
    if opening and (rest := text[opening.end() :].strip()) and len(rest) <= _SHORT and "\n" not in rest:
        yield Statement(rest, opening.start(), len(text), "tag")


def _after_hashes(text: str) -> Iterator[Statement]:
    """Read "#### 36". Markdown's headings look the same, so anything but a number must end the text."""
    if "####" not in text:
        return
    end = len(text.rstrip())
    for line in _HASHES.finditer(text):
        value = without_markup(line[1])
        if value and (line.end() >= end or _NUMBER.fullmatch(value)):
            yield Statement(value, line.start(), line.end(), "hashes")


def _innermost(found: list[Statement]) -> list[Statement]:
    r"""Count overlapping statements once: "Final answer: the answer is \boxed{5}" states 5."""
    kept: list[Statement] = []
    for each in sorted(found, key=lambda statement: statement.start):
        if not kept or each.start >= kept[-1].end:
            kept.append(each)
        elif kept[-1].kind == "box" or (kept[-1].kind == "tag" and each.kind == "hashes"):
            continue
        elif kept[-1].kind == "tag" and each.kind == "phrase":
            if not has_box_command(each.text):
                kept[-1] = kept[-1]._replace(text=each.text)
        else:
            kept[-1] = each
    return [each for each in kept if each.kind == "box" or not has_box_command(each.text) or last_box(each.text)]
