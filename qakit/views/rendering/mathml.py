"""LaTeX as MathML.

latex2mathml copies text and attributes from its input unescaped, and guesses at what is broken. So its tree is
written out here, through an allow-list, and whatever would lose or hide a part of the formula is refused.
"""

import functools
import html
import re
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

from qakit.views.rendering.marks import visible

_LONGEST = 3000  # characters
_TOKENS = {"mi", "mn", "mo", "mtext"}
_CHILDREN = {"mfrac": 2, "mroot": 2, "msub": 2, "msup": 2, "mover": 2, "munder": 2, "msubsup": 3, "munderover": 3}
_TAGS = {*_TOKENS, *_CHILDREN, "math", "mrow", "msqrt", "mspace", "mstyle", "mpadded", "mtable", "mtr", "mtd"}
_FLAG = re.compile("true|false")
_LENGTH = re.compile(r"0|[0-4](?:\.\d+)?em")
_ATTRIBUTES = {
    **dict.fromkeys(["stretchy", "fence", "accent", "largeop", "movablelimits", "displaystyle"], _FLAG),
    **dict.fromkeys(["width", "minsize", "maxsize", "linethickness"], _LENGTH),
    "display": re.compile("block|inline"),
    "form": re.compile("prefix|infix|postfix"),
    "mathvariant": re.compile("[a-z-]+"),
    "columnalign": re.compile("left|center|right"),
    "scriptlevel": re.compile("[012]"),
}
# A macro can grow without bound, and the others' arguments would not be shown.
_REFUSED = re.compile(r"\\(?:(?:re)?new[a-z]+|def|let|DeclareMathOperator|href|url|style|class|unicode)(?![a-zA-Z])")
_ESCAPED = re.compile(r"\\.", re.DOTALL)
_ENTITY = re.compile(r"&#x[0-9A-Fa-f]{1,6};")
_REWRITES = [
    (re.compile(r"(?<!\\)%"), r"\\%"),  # "50%" is a percentage, not the start of a comment
    (re.compile(r"\\(begin|end)\{(?:aligned|eqnarray\*?|gathered|gather\*?)\}"), r"\\\1{align*}"),
    (re.compile(r"\\(?:begin|end)\{equation\*?\}"), ""),
    # Words in a box, as in \boxed{not randomised}, keep their spaces.
    (re.compile(r"\\boxed\{(?=[^{}]*?[^\W\d]{2} )([^\\{}^_]*)\}"), r"\\boxed{\\text{\1}}"),
]


@functools.lru_cache(maxsize=4096)
def mathml(latex: str, display: bool) -> Markup | None:
    """Return a formula as a <math> element, or None if it cannot be shown faithfully."""
    if not latex.strip() or len(latex) > _LONGEST or _REFUSED.search(latex) or not _is_whole(latex):
        return None
    for pattern, replacement in _REWRITES:
        latex = pattern.sub(replacement, latex)
    if "\\\\" in latex and "\\begin" not in latex and "\\substack" not in latex:
        latex = rf"\begin{{matrix}}{latex}\end{{matrix}}"  # browsers break no lines outside a table
    try:
        return _written(convert_to_element(latex, display="block" if display else "inline"))
    except Exception:  # the converter's errors have no common base, and include IndexError and StopIteration
        return None


def _is_whole(latex: str) -> bool:
    bare = _ESCAPED.sub("", latex)
    depth = 0
    for brace in re.findall("[{}]", bare):
        depth += 1 if brace == "{" else -1
        if depth < 0:
            return False
    return depth == 0 and "$" not in bare and latex.count("\\begin") == latex.count("\\end")


def _written(element: Element) -> Markup:
    tag = element.tag
    attributes = {
        name: value
        for name, value in element.attrib.items()
        if name in _ATTRIBUTES and _ATTRIBUTES[name].fullmatch(value)
    }
    if tag == "menclose":  # which Chromium lacks
        tag = "mrow"
        attributes["class"] = "qk-struck" if "strike" in element.get("notation", "") else "qk-boxed"
    if tag not in _TAGS or len(element) != _CHILDREN.get(tag, len(element)):
        raise ValueError(f"A malformed <{tag}>.")
    text = _text_of(element)
    if tag == "mi" and len(text) > 1 and text.isascii() and text.islower() and "mathvariant" not in attributes:
        attributes["class"] = "qk-function"  # "sin x" needs its space
    content = escape(text)
    if text and tag not in _TOKENS:
        content = Markup("<mtext>{}</mtext>").format(text)
    content += Markup("").join(map(_written, element))
    listed = Markup("").join(Markup(' {}="{}"').format(name, value) for name, value in attributes.items())
    return Markup("<{0}{1}>{2}</{0}>").format(tag, listed, content)


def _text_of(element: Element) -> str:
    text = re.sub(r"\\([%$&#_])", r"\1", element.text or "")
    if "\\" in text or (element.tag == "mi" and text in ("{", "}")):
        raise ValueError(f"The converter did not understand {text}.")
    return visible(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text))
