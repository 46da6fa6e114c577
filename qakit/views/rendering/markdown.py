"""Markdown with maths. markdown-it only parses: the tags come from the list here, and the rest is text."""

from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from qakit.views.rendering.formulas import PLACEHOLDER, set_aside
from qakit.views.rendering.marks import LONGEST, Piece, Wanted, abridged, highlighted, link_to, plain_text, with_links

_DEEPEST = 20  # markdown-it drops what is nested deeper
_MOST_MARKS = 1500  # lines, cells and opening brackets: it takes seconds over many thousands
_INLINE_TAGS = {"em", "strong", "a"}
_TAGS = {*_INLINE_TAGS, "p", "ul", "ol", "li", "blockquote", "table", "thead", "tbody", "tr", "th", "td"}


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://"))


# Left off are HTML and images, and the rules that would swallow characters: escapes, entities and link definitions.
_PARSER = _Parser("zero", {"maxNesting": _DEEPEST}).enable(
    ["backticks", "blockquote", "emphasis", "fence", "heading", "hr", "link", "list", "newline", "table"]
)


def rich(value: object, wanted: Sequence[Wanted] = (), *, inline: bool = False, longest: int = LONGEST) -> Markup:
    """Render Markdown and maths. `inline` is for a short answer, in which "- 5" or "3." starts no list."""
    source = abridged(value, wanted, longest)
    text, aside = set_aside(source)
    if sum(map(text.count, "\n|[")) > _MOST_MARKS:
        return plain_text(value, wanted, longest=longest)
    tokens = _PARSER.parseInline(text) if inline else _PARSER.parse(text)
    if any(token.level >= _DEEPEST - 1 for token in tokens):
        return plain_text(value, wanted, longest=longest)
    pieces = list(_pieces(tokens, aside))
    still_wanted = _once_rendered(wanted, source, "".join(piece.text for piece in pieces))
    if still_wanted is None:
        return plain_text(value, wanted, longest=longest)
    body = highlighted(pieces, still_wanted)
    return Markup('<div class="{}">{}</div>').format("qk-rich qk-text" if inline else "qk-rich", body)


def _once_rendered(wanted: Sequence[Wanted], source: str, rendered: str) -> list[Wanted] | None:
    """Return what to look for in the rendered text, or None if rendering loses an exact passage or makes its double."""
    found = []
    for each in wanted:
        if each.rendered is None:
            found.append(each)
        elif hits := len(each.pattern.findall(source)):
            if len(each.rendered.findall(rendered)) != hits:
                return None
            found.append(each._replace(pattern=each.rendered))
    return found


def _pieces(tokens: Sequence[Token], aside: list[Piece]) -> Iterator[Piece]:
    in_link = False
    for token in tokens:
        if token.type == "inline":
            yield from _pieces(token.children or [], aside)
        elif token.type == "text":
            yield from _text(token.content, aside, in_link)
        elif token.type in ("softbreak", "hardbreak"):
            yield Piece("\n")
        elif token.type in ("fence", "code_inline"):
            tag = "pre" if token.type == "fence" else "code"
            yield Piece("", Markup("<{}>").format(tag))
            yield Piece(PLACEHOLDER.sub(lambda found: aside[int(found[1])].text, _code(token)))
            yield Piece("", Markup("</{}>").format(tag))
        elif token.markup.startswith("_"):  # x_1 + y_1, __init__ and ____ are far commoner than such emphasis
            yield Piece(token.markup)
        elif token.type == "link_open":
            in_link = True
            yield link_to(str(token.attrs["href"]))
        else:
            in_link = in_link and token.type != "link_close"
            yield _tag(token)


def _code(token: Token) -> str:
    """Keep what follows a fence's opening mark, unless it only names a language."""
    is_language = not token.info or token.info.strip().isalpha()
    return token.content if is_language else f"{token.info}\n{token.content}"


def _text(text: str, aside: list[Piece], in_link: bool) -> Iterator[Piece]:
    for place, part in enumerate(PLACEHOLDER.split(text)):
        if place % 2:
            yield aside[int(part)]
        elif in_link:
            yield Piece(part)
        else:
            yield from with_links(part)


def _tag(token: Token) -> Piece:
    if token.type == "hr":
        return Piece("\n", Markup("<hr>"))
    if token.type == "heading_open":  # a model's headings are no part of the page's outline
        return Piece("", Markup('<p class="qk-title">'))
    if token.type == "list_item_open" and token.info:  # the writer's own number, to which later text may refer
        return Piece(f"{token.info}. ", Markup('<li value="{}">').format(int(token.info)))
    tag = token.tag if token.tag in _TAGS else "p"
    if token.nesting > 0:
        return Piece("", Markup("<{}>").format(tag))
    return Piece("" if tag in _INLINE_TAGS else "\n", Markup("</{}>").format(tag))
