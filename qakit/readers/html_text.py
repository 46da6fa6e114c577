"""HTML and XML, parsed without entities or the network, and turned into text."""

import html.entities
import itertools
import re
from pathlib import Path
from typing import Any

from qakit.errors import QakitError, warn
from qakit.readers import files

# lxml's elements, which have no types of their own.
Element = Any

_BLOCKS = re.compile(
    "p|div|br|hr|li|[oud]l|d[td]|h[1-6]|t[rdh]|table|caption|section|article|header|footer|main|aside|blockquote|pre|"
    "figure|figcaption|details|summary|address|sec|title|article-title|abstract|break|list-item|def-item|ref|fn|"
    "table-wrap|kwd|contrib|aff|heading"
)
_HIDDEN = {"script", "style", "head", "template", "svg", "nav", "button", "select", "journal-meta"}
# A table that holds these lays out a page.
_LAYOUT = ".//table | .//h1 | .//h2"
_DECLARED = re.compile(rb"""(?:<\?xml[^>]*encoding|<meta[^>]*charset)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_ENTITY = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)(\w+;)")


def parse(path: Path, as_html: bool) -> Element:
    """Give a file's root element, with every tag in lower case and without its namespace."""
    from lxml import etree

    data = files.read_bytes(path)
    declared = _DECLARED.search(data[:4000])
    text = files.decode(data, path.name, declared[1].decode() if declared else None)
    text = re.sub(r"\A\s*<\?xml[^>]*>", "", text)
    safe = {"encoding": "utf-8", "no_network": True, "remove_comments": True, "remove_pis": True}
    parser: Any
    if as_html:
        # Pages that never close their tags nest deeply. The HTML parser has no entities to expand.
        parser = etree.HTMLParser(huge_tree=True, **safe)
    else:
        parser = etree.XMLParser(resolve_entities=False, load_dtd=False, **safe)
        # JATS takes &nbsp; and its kin from a DTD, which is never fetched.
        text = _ENTITY.sub(_character, text)
    try:
        root = etree.fromstring(text.encode(), parser)
    except etree.XMLSyntaxError as error:
        fault = f"line {error.lineno} is not well-formed ({error.msg})"
        raise QakitError(f"{path.name}, {fault}. Export or save the file again.") from None
    if any(error.type_name == "ERR_RESOURCE_LIMIT" or "depth" in error.message for error in parser.error_log):
        raise QakitError(f"{path.name} is nested too deeply to be read whole. Save it as text.")
    if root is None:
        return etree.Element("html")
    for element in root.iter(etree.Element):
        element.tag = (
            re.sub(r"[^a-z0-9_-]", "_", re.split("[}:]", element.tag)[-1].lower()).lstrip("0123456789-") or "_"
        )
    if entities := sorted({entity.text for entity in root.iter(etree.Entity)}):
        warn(f"{path.name} uses entities, which qakit does not expand. They stay as written: {' '.join(entities[:5])}")
    return root


def _character(match: re.Match[str]) -> str:
    return "".join(f"&#{ord(each)};" for each in html.entities.html5.get(match[1], "")) or match[0]


def line_of(element: Element | None) -> str:
    """Give an element's text on one line, with a space wherever a paragraph ends."""
    return "" if element is None else " ".join(" ".join(text for _, text in paragraphs(element, rows=False)).split())


def paragraphs(root: Element, rows: bool = True) -> list[tuple[int, str]]:
    """Give each paragraph after its heading level, 0 for running text. With `rows`, a table's row is one paragraph."""
    found: list[tuple[int, str]] = []
    parts: list[str] = []
    # A stack in place of recursion, which a deep page would overflow. None ends a paragraph.
    stack: list[Any] = [root]
    while stack:
        item = stack.pop()
        if item is None:
            found.append((0, " ".join("".join(parts).split())))
            parts = []
        elif isinstance(item, str):
            parts.append(item)
        elif isinstance(item, tuple):
            found.append(item)
        elif not isinstance(item.tag, str):
            parts.append(item.text or "")
        elif rows and item.tag == "table" and not item.xpath(_LAYOUT) and (cells := cells_of(item)):
            lines = [" | ".join(map(line_of, dict.fromkeys(row))) for row in cells]
            stack += [*((0, line) for line in reversed(lines)), (0, line_of(item.find("caption"))), None]
        elif rows and (level := _level(item)):
            stack += [(level, line_of(item)), None]
        elif item.tag not in _HIDDEN:
            edge = [None] if _BLOCKS.fullmatch(item.tag) else []
            inner = [each for child in item for each in (child, child.tail or "")]
            # Run together, 10<sup>3</sup> would read 103.
            power = (
                ["^"]
                if item.tag == "sup" and parts and re.fullmatch(r"10 [-−]?\d+", f"{parts[-1][-2:]} {item.text}")
                else []
            )
            stack += [*edge, *reversed(inner), item.text or "", *power, *edge]
    found.append((0, " ".join("".join(parts).split())))
    return [(level, text) for level, text in found if text.strip(" |")]


def _level(element: Element) -> int:
    if re.fullmatch("h[1-6]", element.tag):
        return int(element.tag[1])
    if element.tag in ("title", "heading"):
        return min(6, 2 + sum(1 for _ in element.iterancestors("sec", "subsection")))
    return 0


def as_document(found: list[tuple[int, str]]) -> str:
    return "\n\n".join(f"{'#' * level} {text}" if level else text for level, text in found)


def cells_of(table: Element) -> list[list[Element]]:
    """Give a table's rows, with a cell that spans several places standing in each of them."""
    rows = table.xpath("tr | */tr")
    places: list[dict[int, Element]] = [{} for _ in rows]
    for at, row in enumerate(rows):
        free = (column for column in itertools.count() if column not in places[at])
        for cell in row.iterchildren("td", "th"):
            for column in itertools.islice(free, min(_span(cell, "colspan"), 20)):
                for below in places[at : at + _span(cell, "rowspan")]:
                    below[column] = cell
    return [[row[column] for column in sorted(row)] for row in places if row]


def _span(cell: Element, name: str) -> int:
    return int(cell.get(name)) if re.fullmatch("[1-9][0-9]{0,2}", cell.get(name, "")) else 1
