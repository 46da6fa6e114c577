"""The final answer of a worked solution that stands in for a reference."""

import re

from qakit.replies import last_box

_HASHES = re.compile(r"(?<![#\w])####(?!#)\s*(?P<answer>\S[^\n]{0,99})\Z")  # "...so 67 are left.\n#### 67"
_CLOSING_SENTENCE = re.compile(
    r"""
    [.\n] \s{0,4} The[ ](?:final[ ])?answer[ ]is:?[ ]    # "...so 67 are left. The answer is 67."
    (?P<answer> \$[^$\n]{1,99}\$ | \S{1,40}? ) \.? \Z
    """,
    re.VERBOSE,
)
_BARE_BOX = re.compile(r"\\boxed +(?P<answer>[^\s${][^$\n]{0,30})(?=\$)")  # $\boxed 5$
_BOX = "\\boxed"
# What stands between the boxes in "$x = \boxed{1}$ or $x = \boxed{2}$".
_JOINER = re.compile(r"\}[\s$,]{0,6}(?:and|or)?[\s$,]{0,6}(?:\w ?= ?)?\Z")
_JOINER_WIDTH = 25
_MOST_BOXES = 10


def final_reference(solution: str) -> str | None:
    """Give what follows a closing `####`, or else the last box, or else a closing "The answer is"; or None."""
    if hashes := _HASHES.search(solution):
        return last_box(hashes["answer"]) or hashes["answer"]
    text = _BARE_BOX.sub(r"\\boxed{\g<answer>}", solution.replace("\\fbox{", "\\boxed{"))
    answers: list[str] = []
    while len(answers) < _MOST_BOXES and (box := last_box(text)) is not None:
        answers.insert(0, box.strip())
        text = text[: text.rfind(_BOX)]
        joiner = _JOINER.search(text[-_JOINER_WIDTH:])
        if not (joiner and text.removesuffix(joiner[0]).endswith(last_box(text) or _BOX)):
            break
    if not answers and (closing := _CLOSING_SENTENCE.search(solution)):
        return closing["answer"]
    return ", ".join(dict.fromkeys(answers)) or None
