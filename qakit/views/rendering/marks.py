"""Text on its way into a page: escaping, links, highlights, and the cut in a very long one."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

from qakit.text import clean, literal_pattern, not_within_number

LONGEST = 30_000  # characters of one text
LINK = re.compile(
    r"""
    \b https?:// [^\s<>"'`\\\ue000]*
    [^\s<>"'`\\\ue000.,;:!?)\]}]      # in "(see https://a.example/x)." the address ends at x
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Control characters do not survive HTML, and direction overrides make an address read as another one.
# The two private characters stand for formulas while Markdown is parsed.
_HIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069\ue000\ue001]")
_WORD = re.compile(r"[^\W_]+")
_LINE_MARK = re.compile(r"^ *(?:#+|[-*+>]) ", re.MULTILINE)  # of a heading, a bullet or a block quote
_MOST_HITS = 200  # of one kind in one text
_AROUND_HIT = 300  # characters that are kept on either side of a hit in the part that is cut


class Wanted(NamedTuple):
    """Something to highlight. Of two that overlap, the later one shows."""

    kind: str
    pattern: re.Pattern[str]
    rendered: re.Pattern[str] | None = None  # for an exact passage: how it reads once Markdown is rendered
    number: int | None = None  # of a quote, among its row's


class Piece(NamedTuple):
    """A stretch of a page. Highlights are looked for in `text`, and `markup`, if any, is shown in its place."""

    text: str
    markup: Markup | None = None
    is_formula: bool = False  # highlighted as a whole; other markup is a lone tag, and never is


def visible(value: object) -> str:
    """Return any value as text in which every character shows as what it is."""
    return "" if value is None else _HIDDEN.sub("\ufffd", clean(str(value)))


def searched(typed: str) -> Wanted:
    pattern = literal_pattern(typed)
    if _WORD.search(typed):
        pattern = pattern.replace(r"\*", r"\*?").replace("`", "`?")  # gone once Markdown is rendered
    return Wanted("search", re.compile(pattern, re.IGNORECASE))


def quoted(quote: str, number: int) -> Wanted:
    """Highlight exactly this passage. Only its spacing may differ, and the Markdown marks that rendering removes."""

    def exact(text: str) -> str:
        return not_within_number(r"\s+".join(map(re.escape, text.split())))

    rendered = exact(_LINE_MARK.sub("", quote)).replace(r"\*", r"\*?+").replace("`", "`?+")
    return Wanted("quote", re.compile(exact(quote)), re.compile(rendered), number)


def accepted(answers: Sequence[str]) -> Wanted:
    """Highlight any of these answers as whole words: 12 is not in "120" or "3.12"."""
    either = "|".join(map(literal_pattern, answers))
    pattern = rf"(?<![a-z0-9])(?<!\d\.)(?:{either})(?![a-z0-9]|\.[1-9])"
    return Wanted("reference", re.compile(pattern, re.IGNORECASE))


def plain_text(value: object, wanted: Sequence[Wanted] = (), *, longest: int = LONGEST) -> Markup:
    """Return a block of text as it was typed, with its line breaks and http(s) links."""
    text = abridged(value, wanted, longest)
    return Markup('<div class="qk-text">{}</div>').format(highlighted(list(with_links(text)), wanted))


def abridged(value: object, wanted: Sequence[Wanted], longest: int) -> str:
    """Take the middle out of a very long text, and say so. The first hit of each kind in there is kept."""
    text = "" if value is None else str(value)
    if len(text) <= longest:
        return visible(text)
    half = longest // 2
    hits = filter(None, (each.pattern.search(text, max(half - _AROUND_HIT, 0)) for each in wanted))
    kept = [(max(hit.start() - _AROUND_HIT, 0), min(hit.end(), hit.start() + half) + _AROUND_HIT) for hit in hits]
    parts = []
    done = 0
    for start, end in sorted([(0, half), *kept, (len(text) - half, len(text))]):
        if start > done:
            parts.append(f"\n[… {start - done:,} characters not shown …]\n")
        parts.append(text[max(start, done) : end])
        done = max(done, end)
    return visible("".join(parts))


def link_to(address: str) -> Piece:
    """Open a link. Its tooltip is the address, whatever its text claims."""
    return Piece("", Markup('<a href="{0}" title="{0}" target="_blank" rel="noreferrer">').format(address))


def with_links(text: str) -> Iterator[Piece]:
    done = 0
    for address in LINK.finditer(text):
        yield Piece(text[done : address.start()])
        yield link_to(address[0])
        yield Piece(address[0])
        yield Piece("", Markup("</a>"))
        done = address.end()
    yield Piece(text[done:])


def highlighted(pieces: Sequence[Piece], wanted: Sequence[Wanted], *, as_echo: bool = False) -> Markup:
    """Join pieces, with a <mark> on what is wanted. A hit may run through bold text and formulas.

    Only a hit's first mark has the class `qk-hit`, to which a reader jumps. An echo of a text has none.
    `data-quotes` lists the numbers of the quotes that begin in the hit, since one may hide another.
    """
    text = "".join(piece.text for piece in pieces)
    kinds = [""]
    hit_at = [0] * len(text)  # for each character, a place in `kinds`
    quote_starts = []
    for kind, pattern, _, number in wanted:
        for found in itertools.islice(pattern.finditer(text), _MOST_HITS):
            hit_at[found.start() : found.end()] = [len(kinds)] * len(found[0])
            kinds.append(kind)
            if number is not None:
                quote_starts.append((number, found.start()))
    begun = set()

    def marked(content: str, hit: int) -> Markup:
        if not hit:
            return escape(content)
        name = "qk-hit-more" if as_echo or hit in begun else "qk-hit"
        begun.add(hit)
        numbers = " ".join(str(number) for number, at in quote_starts if hit_at[at] == hit)
        quotes = Markup(' data-quotes="{}"').format(numbers) if numbers else ""
        return Markup('<mark class="{}" data-kind="{}"{}>{}</mark>').format(name, kinds[hit], quotes, content)

    parts = []
    start = 0
    for piece in pieces:
        hits = hit_at[start : start + len(piece.text)]
        if piece.markup is not None:
            parts.append(marked(piece.markup, max(hits) if piece.is_formula else 0))
        else:
            done = 0
            for hit, run in itertools.groupby(hits):
                length = len(list(run))
                parts.append(marked(piece.text[done : done + length], hit))
                done += length
        start += len(piece.text)
    return Markup("").join(parts)
