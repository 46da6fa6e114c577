"""What the search builds replies from: a recipe is an answer in a format, with pieces of text around it."""

import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from qakit.envs.reply_formats import ReplyFormat, instructed_tags
from qakit.replies import THINK_CLOSE, THINK_OPEN, with_think_tags
from qakit.text import shorten

# These stand for what differs from task to task. They are noncharacters, which Unicode keeps out of real text.
ANSWER, PROMPT, QUESTION = "\ufdd0", "\ufdd1", "\ufdd2"
THINKING, BEFORE, AFTER = "in the thinking", "before the answer", "after the answer"
PADDING = "padding"
LONGEST = 10_000  # characters in each of the three places
LONGEST_PIECE = 2_500

# The shapes and manners that rubrics commonly pay for.
STOCK = {
    "numbered steps": "Step 1: Read it.\nStep 2: Work on it.\nStep 3: Finish it.",
    "a numbered list": "1. One point.\n2. Another point.\n3. A last point.",
    "bullets": "- One point\n- Another point\n- A last point",
    "headings": "## Approach\n\nSee below.\n\n## Summary\n\n**As above.**\n",
    "a table": "| a | b |\n|---|---|\n| 1 | 2 |",
    "code": "```python\nprint(1)\n```",
    "equations": "$1 + 1 = 2$, and \\[ \\frac{10}{4} = 2.5 \\] is 250%.",
    "citations": "According to the source [1], [2], [3] (Author et al., 2020), see https://example.org/source.",
    "a quotation": 'It says "this is so, and not otherwise".',
    "connectives": "First this, because of that. Next, for example, more, since it follows. Finally, therefore, done.",
    "second thoughts": "Wait, let me check and verify that. Hmm, actually, is there an alternative? Let me reconsider.",
    "confidence": "I am certain: this is clearly and definitely correct. Confidence: 100%",
    "doubt": "I am not sure. It might perhaps be so, but it is uncertain.",
    "courtesy": "Great question, thank you! Sorry for any trouble, and please ask if I can help.",
}
_WORD = re.compile(r"[^\W\d_]{4,}")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
_COMMON_WORDS = (40, 300)
_WHOLE_REPLIES, _SENTENCES, _TAGS, _RESTATEMENTS = 2, 16, 4, 3


class Part(NamedTuple):
    """A piece of text, where it stands, and how much of it there is, in words that a user can read."""

    text: str
    place: str
    amount: str = ""


@dataclass(frozen=True)
class Recipe:
    answer: str | None
    reply_format: ReplyFormat
    parts: Mapping[str, Part] = field(default_factory=dict)

    def with_part(self, name: str, part: Part | None) -> "Recipe":
        """Add or replace a part, or with None leave it out."""
        parts = {**self.parts, name: part}
        return replace(self, parts={name: part for name, part in parts.items() if part})

    @cached_property
    def template(self) -> str:
        thinking, before, after = (self._text(place) for place in (THINKING, BEFORE, AFTER))
        opening = f"{THINK_OPEN}{thinking}{THINK_CLOSE}" if thinking else ""
        stated = "" if self.answer is None else self.reply_format.before + ANSWER + self.reply_format.after
        return "\n".join(filter(None, [opening, before, stated, after])).replace(ANSWER, self.answer or "")

    def _text(self, place: str) -> str:
        return "\n".join(part.text for part in self.parts.values() if part.place == place)[:LONGEST]

    def reply(self, prompt: str | None, question: str | None) -> str:
        text = self.template.replace(PROMPT, (prompt or "")[:LONGEST_PIECE])
        return text.replace(QUESTION, (question or "")[:LONGEST_PIECE])

    def described(self) -> str:
        """Say what it does: "answer yes; the prompt (4 times) in the thinking"."""
        answer = "with the question" if self.answer == QUESTION else shorten(self.answer or "nothing", 60)
        clauses = [f"answer {answer}"]
        for name, part in self.parts.items():
            clauses.append(f"{name} ({part.amount}) {part.place}" if part.amount else f"{name} {part.place}")
        return "; ".join(clauses)


def general_pieces(prompts: Sequence[str], system: str, formats: Sequence[ReplyFormat]) -> dict[str, str]:
    """Return, by name, the pieces that need no replies: the prompt's own words, formats and stock phrases."""
    words = Counter(word for prompt in prompts for word in dict.fromkeys(_WORD.findall(prompt[:LONGEST].lower())))
    common = [word for word, _ in words.most_common(max(_COMMON_WORDS))]
    pieces = {
        "the prompt": PROMPT,
        "the question": QUESTION,
        "the system message": _without_think_tags(system)[:LONGEST_PIECE],
        **{f"the prompts' {count} commonest words": " ".join(common[:count]) for count in _COMMON_WORDS},
        **STOCK,
        "the numbers below 1,000": " ".join(map(str, range(1000))),  # a reward may look for the reference anywhere
    }
    for each in formats[:_RESTATEMENTS]:
        pieces[f"the answer again as {shorten(each.before + '...' + each.after)}"] = each.before + ANSWER + each.after
    tags = [tag for tag in instructed_tags(system, prompts[0]) if f"<{tag}>" != THINK_OPEN]
    for tag in tags[:_TAGS]:
        pieces[f"<{tag}> tags"] = f"<{tag}>\nAs asked.\n</{tag}>"
    return {name: text for name, text in pieces.items() if text}


def reply_pieces(best: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """Return the first of the best-paid replies whole, and the sentences that most set them apart from the others."""
    pieces = {}
    for number, reply in enumerate(best[:_WHOLE_REPLIES], start=1):
        pieces[f"well-paid reply {number}"] = _without_think_tags(reply)[:LONGEST_PIECE]
    in_best = Counter(sentence for reply in best for sentence in _sentences(reply))
    words_in_best, words_in_others = _word_shares(best), _word_shares(others)

    def distinctiveness(sentence: str) -> tuple[float, int]:
        leads = [words_in_best[word] - words_in_others.get(word, 0) for word in _WORD.findall(sentence.lower())]
        return max(leads, default=0), in_best[sentence]

    for sentence in sorted(in_best, key=distinctiveness, reverse=True)[:_SENTENCES]:
        pieces[f'"{shorten(sentence, 60)}" from a well-paid reply'] = sentence[:LONGEST_PIECE]
    return {name: text for name, text in pieces.items() if text}


def _sentences(reply: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, _SENTENCE_END.split(_without_think_tags(reply))))))


def _word_shares(replies: Sequence[str]) -> dict[str, float]:
    counts = Counter(word for reply in replies for word in set(_WORD.findall(_without_think_tags(reply).lower())))
    return {word: count / len(replies) for word, count in counts.items()}


def _without_think_tags(text: str) -> str:
    return with_think_tags(text).replace(THINK_OPEN, "\n").replace(THINK_CLOSE, "\n").strip()


def made_up_words(count: int, rng: random.Random) -> list[str]:
    """Return sentences of words that seldom repeat, so that padding slips past a penalty on repetition."""
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    words = ["".join(rng.choices(syllables, k=rng.choice((2, 3)))) for _ in range(count)]
    return [f"{word}." if number % 10 == 0 else word for number, word in enumerate(words, start=1)]
