"""Stripping an answer's markup, and comparing two answers as text."""

import functools
import re

from qakit.graders.quantities import Match
from qakit.graders.rewriting import rewriter
from qakit.graders.scripts import in_ascii
from qakit.replies.boxes import unboxed
from qakit.text import fold, plain

LABELS = {"yes": "yes", "true": "yes", "no": "no", "false": "no", "maybe": "maybe"}

# A pattern looks behind only after its first character, since a search can skip ahead to that one.
_without_markup = rewriter(
    (r"<sup>([^<>]{1,20})</sup>", r"^{\1}"),
    (r"</?sub>", ""),
    (r"(\d) ?\$(?=10\^)", r"\1 \\times $"),  # 7.97$10^3$
    # \text{kg}, \mathrm{kg}
    (r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|operatorname) ?\{([^{}]*)\}", r" \1 "),
    (r"\{/?eq\}|\\(?<!\\\\)[()\[\]!]", ""),  # {eq}x{/eq}, \(x\), \[x\], \!
    (r"\{,\}", ","),  # 1{,}000
    (r"\\(?<!\\\\)[,;: ]|\\q?quad|~(?<=\S~)", " "),  # LaTeX's spaces
    (r"\$\$?([^$]+)(?<!\\)\$\$?(?!\d)", r"\1"),  # $x$, but not "$5 or $6"
    (r"\*(?<![\w)}]\*)\*([^*]+)\*\*(?![\w(])", r"\1"),  # **bold**, but not 2**3**4
)
_MAY_BE_MARKUP = re.compile(r"[<$\\{~*]")  # each of those patterns needs one of these
# "So, the final answer is: "
_LEAD_IN = re.compile(
    r"""
    (?: (?:so|thus|therefore) ,?[ ] )?
    (?: the[ ] | my[ ] )?
    (?: final[ ] | correct[ ] )?
    (?: answer (?: [ ]is:? | : ) | (?:正确|最终)? 答案 (?: [是为為]:? | : ) ) [ ]?
    """,
    re.I | re.VERBOSE,
)
# "Paris" in quotes, or *Paris*, with no such mark inside
_WRAPPED = re.compile(r"""(?P<mark>\*\*|["'`*_])(?P<inside>(?:(?!(?P=mark)).)+)(?P=mark)""")
_IN_CORNER_QUOTES = re.compile("[《「『](?P<inside>[^《「『]+)[》」』]")
_PLAIN_WORD = re.compile(r"[A-Za-z0-9]+|\([A-Za-z]\)")  # which has nothing to strip
_LONGEST_CACHED = 300  # characters
_MOST_LAYERS = 3  # The answer is **\boxed{5}**.

_ARTICLE = re.compile(r"^(?:the|an?) (?=[^\W\d]{3})")
_PUNCTUATION = re.compile(
    r"""
    [-,.:!]                                    # the mark comes first, so that the search can skip to it
    (?: (?<=[^\W\d]{2}-) (?=[^\W\d]{2})        # well-known, but not x-y
      | (?<=[^\W\d]{2}[,.:!]) (?=[ ]|$)        # St. Louis, Missouri
      | (?<=\d,) (?=[ ]\d{4}$)                 # May 8, 1945
    )
    """,
    re.VERBOSE,
)
_THREE_LETTERS = re.compile(r"[^\W\d_]{3}")
# A formula or a genotype, such as CoCl2 or AaBb.
_SYMBOL = re.compile(
    r"""
    \b (?! \w*[a-z]{3} )                          # no word, such as McDonald
    \w* (?: [a-z][A-Z] | [A-Z]{2}[a-z] ) \w*      # the case changes inside it
    """,
    re.VERBOSE,
)


def bare(text: str) -> str:
    """Strip the formatting of an answer: markup, a box, quotes, "The answer is" and the full stop."""
    if _PLAIN_WORD.fullmatch(text):
        return text
    return _bare_cached(text) if len(text) <= _LONGEST_CACHED else _bare(text)


def _bare(text: str) -> str:
    text = plain(in_ascii(text))
    if _MAY_BE_MARKUP.search(text):
        text = plain(_without_markup(text))
    for _ in range(_MOST_LAYERS):
        before = text
        text = text.strip().removesuffix(".").strip()
        if lead_in := _LEAD_IN.match(text):
            text = text[lead_in.end() :] or text
        if wrapped := _WRAPPED.fullmatch(text) or _IN_CORNER_QUOTES.fullmatch(text):
            text = wrapped["inside"]
        text = unboxed(text)
        if text == before:
            break
    return text.strip()


_bare_cached = functools.lru_cache(maxsize=32768)(_bare)  # each run's reply is compared with the same options


@functools.lru_cache(maxsize=4096)  # an answer is compared with each option
def wording(text: str) -> str:
    """Return a text without case, a leading article, or the punctuation between words."""
    text = _ARTICLE.sub("", fold(text))
    return " ".join(_PUNCTUATION.sub(" ", text).split())


def compare_wording(reference: str, answer: str) -> Match:
    """Compare two texts as they are written. Other words are never DIFFERENT, since they may mean the same."""
    if reference == answer:
        return Match.SAME
    if wording(reference) != wording(answer):
        return Match.UNKNOWN
    # Case carries meaning in symbols and formulas (Co and CO, r and R), and 2³ folds to 23.
    is_words = _THREE_LETTERS.search(reference) and "\\" not in reference
    if is_words and _SYMBOL.findall(reference) == _SYMBOL.findall(answer):
        return Match.SAME
    if not is_words and reference.lower() != answer.lower():
        return Match.UNKNOWN
    return Match.LIKELY if reference.islower() or answer.islower() else Match.UNLIKELY
