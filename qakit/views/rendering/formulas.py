"""Finding the formulas in a text, and whatever else Markdown must leave alone."""

import re
from collections.abc import Iterator

from markupsafe import Markup

from qakit.views.rendering.marks import Piece, highlighted, visible
from qakit.views.rendering.mathml import mathml

PLACEHOLDER = re.compile("\ue000([0-9]+)\ue001")


def _braces(depth: int) -> str:
    inner = f"|{_braces(depth - 1)}" if depth else ""
    return rf"\{{(?:[^\\{{}}]|\\.{inner})*\}}"


# No formula may hold its own opening mark, which keeps the search linear when none is closed.
_SPECIAL = re.compile(
    r"""
      (?P<code> ^[ ]*``` .*? (?: ^[ ]*``` | \Z ) | `[^`\n]+` | https?://[^\s$\\]+ )
    | \$\$ (?P<dollars> (?: [^\\$] | \\. )+ ) \$\$
    | \\\[ (?P<brackets> (?: [^\\] | \\[^\[\]] )+ ) \\\]
    | \\\( (?P<parentheses> (?: [^\\] | \\[^()] )+ ) \\\)
    | (?P<environment> \\begin\{ (?P<name> (?:align|equation|gather|eqnarray|[pbv]?matrix|cases) \*? ) \}
        (?: (?! \\begin\{ (?P=name) ) . )*? \\end\{ (?P=name) \} )
    | (?P<box> \\boxed [ ]? """
    + _braces(6)
    + r""" )
    | (?P<money> \\\$ )
    | \$ (?P<dollar> (?: [^\\$\n] | \\[^\n] )+ ) \$ (?! [0-9A-Z] )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_LITERAL = re.compile(
    r"""(?P<literal>
        (?<= [a-zA-Z0-9)\]}] ) \*{1,2} (?= [a-zA-Z0-9(\[\\] )    # 2*3*4 and x**2 are not emphasis
      | ^ [#*+>-] (?: [ ][^\s$] ){2,} [ ]* $                     # a row of a grid: "# . # X"
      | ^ [^\w\s|`$\\-]{3,} $                                    # "#..*#"
      | ^ > (?= \S )                                             # ">5"
    )""",
    re.VERBOSE | re.MULTILINE,
)
_TERM = rf"""(?:
      \\ (?! begin | end ) [a-zA-Z]++ (?: \[ \d+ \] )? (?: {_braces(6)} )*+
    | [\^_] (?: {_braces(6)} | (?= \\ ) | [a-zA-Z0-9] (?! \.? \d ) )    # TeX would raise only the 1 of x^10
    | \d++ (?: \. \d++ )? | [()] | \\[,;!%{{}}]
    | (?: (?<= [\d}})] ) [a-zA-Z]{{1,3}} | [a-zA-Z] ) (?! ['’]? [a-zA-Z] )    # a variable, and no word
)"""
# Terms in a row, as in "-X^7 + \frac{5}{6}x". With a _COMMAND among them they are a formula, even without $ signs.
_BARE = re.compile(
    rf"""(?P<bare>
        (?<! [a-zA-Z0-9\\^_] ) (?<! \b[A-Z]: | [a-z]['’] ) (?! a[ ]\\ ) -? {_TERM}    # not in C:\sum or in it's
        (?: (?: [ ]? [-+=/<>,] [ ]? -? | [ ] (?= [\\(] ) | (?<= [a-z]{{2}} ) [ ] | [ ] (?= [b-z] ) )? {_TERM} )*+
    )""",
    re.VERBOSE,
)
_COMMAND = re.compile(r"\\[a-zA-Z]{2}|\^\{")
_DISPLAYED = ("dollars", "brackets", "environment")
_TEX_SIGN = re.compile(r"[\\^_=]")
_GROUP = re.compile(r"\{[^{}]*\}")
# "and" in "$5 and 6$".
_PROSE_WORD = re.compile(r"\s (?: [a-zA-Z]{3,} | or | to | is | in | of | at | on | if ) [\s,.] | [^\x00-\u2e7f]", re.X)


def set_aside(text: str) -> tuple[str, list[Piece]]:
    """Return the text with a PLACEHOLDER for each such part, and the pieces for which they stand."""
    parts: list[str] = []
    pieces: list[Piece] = []
    done = 0
    for found in sorted([*_specials(text), *_LITERAL.finditer(text)], key=re.Match.start):
        if found.start() < done:
            continue
        if found.lastgroup == "code":
            parts.append(text[done : found.end()])
            done = found.end()
            continue
        parts.append(f"{text[done : found.start()]}\ue000{len(pieces)}\ue001")
        pieces.append(_piece(found))
        done = found.end()
    return "".join(parts) + text[done:], pieces


def one_line(text: str, limit: int) -> Markup:
    """Return about the first `limit` characters of a text, with its formulas whole and typeset."""
    line, aside = set_aside(visible(" ".join(text[: 4 * limit].split())))
    pieces = []
    for place, part in enumerate(PLACEHOLDER.split(line)):
        piece = aside[int(part)] if place % 2 else Piece(part)
        if piece.markup is None and len(piece.text) > limit:
            pieces.append(Piece(f"{piece.text[:limit]}…"))
            break
        pieces.append(piece)
        limit = max(limit - len(piece.text), 0)
    return highlighted(pieces, [])


def _specials(text: str) -> Iterator[re.Match[str]]:
    place = done = 0
    while found := _SPECIAL.search(text, place):
        if found.lastgroup in ("dollar", "dollars") and _is_money(found):
            place = found.start() + 1  # its second sign may yet open a formula
            continue
        yield from _bare(text, done, found.start())
        yield found
        place = done = found.end()
    yield from _bare(text, done, len(text))


def _bare(text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    if _COMMAND.search(text, start, end):
        yield from (found for found in _BARE.finditer(text, start, end) if _COMMAND.search(found[0]))


def _is_money(found: re.Match[str]) -> bool:
    """Tell "$5 and ($" or "5$ or 6$" from "$5x$" and "$ x^2 $"."""
    inside = found["dollar"] or found["dollars"]
    has_tex = bool(_TEX_SIGN.search(inside))
    has_prose = bool(_PROSE_WORD.search(_GROUP.sub("", inside)))
    if found["dollars"]:
        return has_prose and not has_tex
    before = found.string[found.start() - 1 : found.start()]
    if before.isascii() and before.isalnum() and inside[0] not in "^_\\":  # US$5, but 10$^3$
        return True
    if inside[0].isspace() or inside[-1].isspace():
        is_padded = inside[0].isspace() and inside[-1].isspace()
        return has_prose or not is_padded or not (has_tex or inside.strip().isalpha())
    if inside[0].isdigit():
        return has_prose or inside[-1] in "(-–/,"
    return has_prose and not has_tex


def _piece(found: re.Match[str]) -> Piece:
    kind = found.lastgroup or ""
    if kind == "money":
        return Piece("$")
    formula = None if kind == "literal" else mathml(found[kind], kind in _DISPLAYED)
    if formula is None:
        return Piece(found[0])
    name = "qk-display" if kind in _DISPLAYED else "qk-formula"
    return Piece(found[0], Markup('<span class="{}">{}</span>').format(name, formula), is_formula=True)
