"""Reading a model's reply: its thinking, its boxes and the answer it states. See docs/graders.md."""

from qakit.replies.boxes import last_box
from qakit.replies.columns import FINAL_ANSWER, THINKING, read_each, with_current_finals
from qakit.replies.labels import as_label, read_label
from qakit.replies.statements import (
    Statement,
    breaks_off,
    final_answer,
    own_words,
    read_free_text,
    same_answer,
    stated_answers,
)
from qakit.replies.thinking import (
    THINK_CLOSE,
    THINK_OPEN,
    after_opening_thinking,
    after_thinking,
    split_thinking,
    thinking_of,
    with_think_tags,
)

__all__ = [
    "FINAL_ANSWER",
    "THINKING",
    "THINK_CLOSE",
    "THINK_OPEN",
    "Statement",
    "after_opening_thinking",
    "after_thinking",
    "as_label",
    "breaks_off",
    "final_answer",
    "last_box",
    "own_words",
    "read_each",
    "read_free_text",
    "read_label",
    "same_answer",
    "split_thinking",
    "stated_answers",
    "thinking_of",
    "with_current_finals",
    "with_think_tags",
]
