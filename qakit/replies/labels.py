"""Reading one of an environment's fixed labels."""

import functools
import re

from qakit.replies.boxes import BOX_COMMAND, has_box_command, unboxed
from qakit.replies.statements import own_words, stated_answers

# What surrounds a label without changing it, as in `\text{**Yes**}`.
_DECORATION = re.compile(
    rf"""
      \\(?:text|math)[a-z]*                          # \textbf, \mathrm
    | {BOX_COMMAND}
    | \\(?:operatorname|mbox|emph|bf|rm|it)
    | \\[ ,;!]                                       # LaTeX's spaces
    | [{{}}$*_`"'\s]
    """,
    re.VERBOSE,
)


def read_label(reply: str, labels: tuple[str, ...]) -> str | None:
    """Read the label that a reply states last. A box that holds no label is no answer, unless a label follows it."""
    text = own_words(reply).strip()
    if (alone := unboxed(text)) in labels:  # the usual reply, and quick to read
        return alone
    statements = stated_answers(text)
    marked = [each for each in statements if each.kind in ("box", "tag")]
    if marked:
        later = _statement(labels).findall(text, marked[-1].end)
        return as_label(later[-1] if later else marked[-1].text, labels)
    if label := read_plain_label(text, labels):
        return label
    return as_label(statements[-1].text, labels) if statements else None


def read_plain_label(text: str, labels: tuple[str, ...]) -> str | None:
    """Read a last line that is just a label, or else the last "the answer is" that names one."""
    last_line = text.rpartition("\n")[2]
    if not has_box_command(last_line) and (label := as_label(last_line, labels)):
        return label
    stated = _statement(labels).findall(text)
    return as_label(stated[-1], labels) if stated else None


def as_label(text: str, labels: tuple[str, ...]) -> str | None:
    """Return the label that a text is, whatever its case and markup."""
    if text.strip() in labels:
        return text.strip()
    return _by_normal_form(labels).get(_normalise(text))


def _normalise(text: str) -> str:
    return _DECORATION.sub("", text).lower().removesuffix(".")


@functools.cache
def _by_normal_form(labels: tuple[str, ...]) -> dict[str, str]:
    """Leave out labels that only their case or markup tells apart, such as "C" and "C*"."""
    forms = [_normalise(label) for label in labels]
    return {form: label for form, label in zip(forms, labels, strict=True) if form and forms.count(form) == 1}


@functools.cache
def _statement(labels: tuple[str, ...]) -> re.Pattern[str]:
    """Match "The answer is **yes**." or "Decision: no".

    The label must end its clause: "the answer is no longer clear" and "Answer: yes or no" state nothing.
    """
    any_label = "|".join(re.escape(label) for label in sorted(labels, key=len, reverse=True))
    return re.compile(
        rf"""
        \b(?:answer|decision) [*_ ]*+ (?: is[ *_]*+:? | : )
        [\s*_`"'$]*+ ({any_label}) [*_`"'$]*+ [ \t]*+
        (?: $
          | [!;(—–]
          | \. (?! (?<=\d\.) \d )                      # a full stop, not the point in "1.5"
          | [,-] (?! \s* (?:{any_label}|or) \b ) \s    # a comma that starts no list of labels
        )
        """,
        re.VERBOSE | re.IGNORECASE | re.MULTILINE,
    )
