"""HTML and XML, parsed without reading any other file or the network, and turned into text."""

import codecs
import html.entities
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

from qakit.errors import QakitError
from qakit.tables import files

# lxml's elements, which have no types of their own.
Element = Any
_BREAK = object()  # ends a paragraph

_BLOCKS = re.compile(
    r"""
    p | div | br | hr | li | [oud]l | d[td] | h[1-6] | t[rdh] | table | caption | section | article | header | footer
    | main | aside | blockquote | pre | figure | figcaption | details | summary | address    # HTML
    | sec | title | article-title | abstract | break | list-item | def-item | ref | fn
    | table-wrap | kwd | contrib | aff                                                       # JATS
    | heading                                                                                # RevMan
    """,
    re.VERBOSE,
)
_HIDDEN = {"script", "style", "head", "template", "svg", "nav", "button", "select", "journal-meta"}
# JATS leaves it to a stylesheet to put spaces between the fields of a reference.
_FIELDS = re.compile(
    r"""
    (pub|article|object)-id | ext-link | name | surname | given-names | collab | source
    | year | month | day | volume | issue | [fl]page | elocation-id | publisher-(name|loc)
    """,
    re.VERBOSE,
)
# A table that holds these lays out a page.
_LAYOUT = ".//table | .//h1 | .//h2"
_DECLARED_ENCODING = re.compile(
    rb"""
    (?: <\?xml [^>]* encoding    # <?xml version="1.0" encoding="ISO-8859-1"?>
      | <meta [^>]* charset      # <meta charset="windows-1250">
    )
    \s* = \s* ["']? ([\w-]+)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_XML_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")
# &nbsp; or &alpha;, but not the five that XML itself defines.
_NAMED_ENTITY = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)(\w+;)")
_EXPONENT = re.compile(r"[-−]?\d+")
_MOST_COLUMNS_SPANNED = 20


class Paragraph(NamedTuple):
    level: int  # of a heading; 0 for running text
    text: str


def parse(path: Path, as_html: bool, encoding: str | None = None) -> Element:
    """Return a file's root element, with every tag in lower case and without its namespace."""
    from lxml import etree

    data = files.read_bytes(path)
    text = files.decode(data, path.name, encoding, declared=_declared_encoding(data))
    text = _XML_DECLARATION.sub("", text)
    safe = {"encoding": "utf-8", "no_network": True, "remove_comments": True, "remove_pis": True}
    parser: Any
    if as_html:
        # Pages that never close their tags nest deeply. The HTML parser has no entities to expand.
        parser = etree.HTMLParser(huge_tree=True, **safe)
    else:
        parser = etree.XMLParser(resolve_entities="internal", load_dtd=False, **safe)
        # JATS takes &nbsp; and its kin from a DTD, which is never fetched.
        text = _NAMED_ENTITY.sub(_numeric_entity, text)
    try:
        root = etree.fromstring(text.encode(), parser)
    except etree.XMLSyntaxError as error:
        fault = f"line {error.lineno} is not well-formed ({error.msg})"
        raise QakitError(f"{path.name}, {fault}. Export or save the file again.") from None
    if any(error.type_name == "ERR_RESOURCE_LIMIT" or "depth" in error.message for error in parser.error_log):
        raise QakitError(f"{path.name} is nested too deeply to be read whole. Save it as text.")
    for entry in parser.error_log.filter_types([etree.ErrorTypes.WAR_UNDECLARED_ENTITY]):
        raise QakitError(f"{path.name}, line {entry.line}: {entry.message}. Write its text in its place.")
    if root is None:
        return etree.Element("html")
    for element in root.iter(etree.Element):
        element.tag = _plain_tag(element.tag)
    return root


def _declared_encoding(data: bytes) -> str | None:
    found = _DECLARED_ENCODING.search(data[:4000])
    if not found or not files.is_encoding(found[1].decode()):
        return None
    name = codecs.lookup(found[1].decode()).name
    if name.startswith("utf") or name == "ascii":
        return None  # the bytes show whether that is true
    # Pages that say Latin-1 use Windows' quotes and dashes all the same.
    return "cp1252" if name == "iso8859-1" else name


def _plain_tag(tag: str) -> str:
    """Return `math` for `{http://www.w3.org/1998/Math/MathML}math` and `mml:Math`, as a name that lxml accepts."""
    local = re.split("[}:]", tag)[-1].lower()
    return re.sub(r"[^a-z0-9_-]", "_", local).lstrip("0123456789-") or "_"


def _numeric_entity(named: re.Match[str]) -> str:
    characters = html.entities.html5.get(named[1], "")
    return "".join(f"&#{ord(each)};" for each in characters) or named[0]


def line_of(element: Element | None) -> str:
    """Return an element's text on one line, with a space wherever a paragraph ends."""
    if element is None:
        return ""
    return " ".join(text for _, text in paragraphs(element, rows=False))


def paragraphs(root: Element, rows: bool = True) -> list[Paragraph]:
    """Return each paragraph with its heading level. With `rows`, a table's row is one paragraph."""
    found: list[Paragraph] = []
    pending: list[str] = []  # the pieces of the paragraph being read

    def end_paragraph() -> None:
        found.append(Paragraph(0, " ".join("".join(pending).split())))
        pending.clear()

    # A stack in place of recursion, which a deep page would overflow.
    stack: list[Any] = [root]
    while stack:
        item = stack.pop()
        if item is _BREAK:
            end_paragraph()
        elif isinstance(item, str):
            pending.append(item)
        elif isinstance(item, Paragraph):
            found.append(item)
        else:
            stack += reversed(_pieces(item, rows, before=pending[-1] if pending else ""))
    end_paragraph()
    return [paragraph for paragraph in found if paragraph.text.strip(" |")]


def _pieces(element: Element, rows: bool, before: str) -> list[Any]:
    """Return what an element holds, in reading order: texts, breaks, finished paragraphs and inner elements."""
    if rows and element.tag == "table" and not element.xpath(_LAYOUT) and (cells := cells_of(element)):
        caption = line_of(element.find("caption"))
        lines = [" | ".join(map(line_of, dict.fromkeys(row))) for row in cells]
        return [_BREAK, *(Paragraph(0, line) for line in (caption, *lines))]
    if rows and (level := _level(element)):
        return [_BREAK, Paragraph(level, line_of(element))]
    if element.tag in _HIDDEN:
        return []
    pieces = [element.text or ""]
    for child in element:
        following = child.getnext()
        is_between_fields = following is not None and _FIELDS.fullmatch(following.tag)
        pieces += [child, child.tail or (" " if is_between_fields else "")]
    if element.tag == "sup" and before.endswith("10") and _EXPONENT.fullmatch(element.text or ""):
        return ["^", *pieces]  # run together, 10<sup>3</sup> would read 103
    if _BLOCKS.fullmatch(element.tag):
        return [_BREAK, *pieces, _BREAK]
    return pieces


def _level(element: Element) -> int:
    if re.fullmatch("h[1-6]", element.tag):
        return int(element.tag[1])
    if element.tag in ("title", "heading"):
        return min(6, 2 + sum(1 for _ in element.iterancestors("sec", "subsection")))
    return 0


def as_document(found: list[Paragraph]) -> str:
    return "\n\n".join(f"{'#' * level} {text}" if level else text for level, text in found)


def cells_of(table: Element) -> list[list[Element]]:
    """Return a table's rows, with a cell that spans several places standing in each of them."""
    rows = table.xpath("tr | */tr")
    places: list[dict[int, Element]] = [{} for _ in rows]
    for at, row in enumerate(rows):
        free = (column for column in itertools.count() if column not in places[at])
        for cell in row.iterchildren("td", "th"):
            width = min(_span(cell, "colspan"), _MOST_COLUMNS_SPANNED)
            for column in itertools.islice(free, width):
                for below in places[at : at + _span(cell, "rowspan")]:
                    below[column] = cell
    return [[row[column] for column in sorted(row)] for row in places if row]


def _span(cell: Element, name: str) -> int:
    typed = cell.get(name, "")
    return int(typed) if re.fullmatch("[1-9][0-9]{0,2}", typed) else 1
