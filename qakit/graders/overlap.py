"""The grader that always decides, from shared words."""

import re
import unicodedata
from dataclasses import dataclass

from qakit.graders.decision import Decision, Row, references
from qakit.graders.quantities import Match, with_digits
from qakit.graders.rules import bare, match
from qakit.text import fold, shorten


def _words(text: str) -> set[str]:
    text = "".join(c for c in unicodedata.normalize("NFD", fold(text)) if not unicodedata.combining(c))
    return set(re.findall(r"\w+", with_digits(text))) - {"the", "a", "an", "of", "in", "and"}


@dataclass(frozen=True)
class Overlap:
    """A grader that always decides, with no model, from the words an answer shares with the reference."""

    def _decide(self, row: Row) -> Decision:
        answer, question = bare(row["answer"] or ""), row.get("question") or ""
        for reference in map(bare, references(row)):
            level, _ = match(reference, answer, question)
            wanted, given = _words(reference) - _words(question) or _words(reference), _words(answer)
            shared = wanted and len(wanted & given) * 2 >= len(wanted) and ("not" in given) == ("not" in wanted)
            if level >= Match.LIKELY or (level == Match.UNKNOWN and shared):
                return Decision("correct", f"Shares its words with the reference: {shorten(reference, 80)}")
        return Decision("incorrect", "Shares too few words with the reference.")
