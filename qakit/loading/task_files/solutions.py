"""The final answer of a worked solution that stands in for a reference."""

import re

from qakit.replies.boxes import Box, boxes, last_box, with_box_braces

_HASHES = re.compile(r"(?<![#\w])####(?!#)\s*(?P<answer>\S[^\n]{0,99})\Z")  # "...so 67 are left.\n#### 67"
_CLOSING_SENTENCE = re.compile(
    r"""
    [.\n] \s{0,4}
    (?: (?: The | (?:So|Thus|Hence|Therefore),?[ ]the ) [ ](?:final[ ])?answer[ ]is:?    # "...left. The answer is 67."
      | (?: Answer | Final[ ][Aa]nswer ): ) [ ]                                       # "...left. Answer: 67"
    (?P<answer> \$[^$\n]{1,99}\$ | \S{1,40}? ) \.? \Z
    """,
    re.VERBOSE,
)
_LAST_LINE = re.compile(r"\nA: (?P<answer>[-−$]?\d[\d.,/]*+%?)\Z")  # "...so 32 are left.\nA: 32"
# What stands between the boxes in "$x = \boxed{1}$ or $x = \boxed{2}$".
_JOINER = re.compile(r"[\s$,]{0,6}(?:and|or)?[\s$,]{0,6}(?:\w ?= ?)?")
_MOST_BOXES = 10


def final_reference(solution: str) -> str | None:
    """Return what follows a closing `####`, or else the last box, or else a closing "The answer is" or "A:"."""
    if hashes := _HASHES.search(solution):
        return last_box(hashes["answer"]) or hashes["answer"]
    text = with_box_braces(solution)
    joined: list[Box] = []
    for box in reversed(boxes(text)[-_MOST_BOXES:]):
        if joined and not _JOINER.fullmatch(text, box.end, joined[0].start):
            break
        joined.insert(0, box)
    answers = [text[box.content].strip() for box in joined]
    if not answers and (closing := _CLOSING_SENTENCE.search(solution)):
        return closing["answer"]
    if not answers and "\nB:" not in solution and (line := _LAST_LINE.search(solution)):
        return line["answer"]
    return ", ".join(dict.fromkeys(answers)) or None
