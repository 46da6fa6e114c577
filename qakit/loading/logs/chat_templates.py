"""A prompt that a trainer saved as one text, with its chat template's role words, as messages again."""

import re
from typing import NamedTuple

from qakit.messages import Json, read_messages


class _Template(NamedTuple):
    marker: re.Pattern[str]  # opens a turn; its one group is the role
    has_preamble: bool = False  # whether the system message may stand first, unmarked


# Trainers decode without special tokens, which leaves the bare words of the last four. The first that fits is taken.
_TEMPLATES = [
    _Template(re.compile(r"<\|im_start\|>(\w+)(?:\n|<\|im_sep\|>|\Z)")),  # ChatML
    _Template(re.compile(r"<\|start_(?:header_id|of_role)\|>(\w+)<\|end_(?:header_id|of_role)\|>")),  # Llama 3, Granite
    _Template(re.compile(r"<start_of_turn>(\w+)")),  # Gemma
    _Template(re.compile(r"<\|start\|>(system|developer|user|assistant)(?:<\|message\|>)?")),  # gpt-oss
    _Template(re.compile(r"<[|｜](system|user|assistant)[|｜]>", re.IGNORECASE), True),  # Phi-3, Zephyr, DeepSeek
    _Template(re.compile(r"\[(/?INST)\]"), True),  # Mistral, Llama 2
    _Template(re.compile(r"(?:\A|(?<=\n))(system|user|assistant)(?:\n|\Z)")),  # Qwen, SmolLM: "user\nHi\nassistant\n"
    _Template(re.compile(r"(?:\A|(?<=\n))(user|model)(?:\n|\Z)")),  # Gemma: "user\nHi\nmodel\n"
    _Template(re.compile(r"(\Asystem|user|assistant)(?:\n\n|\Z)")),  # Llama 3: "user\n\nHiassistant\n\n"
    _Template(re.compile(r"(?:\A|(?<=\s))(User|Human|Assistant):"), True),  # base models: "User: Hi\nAssistant:"
]
_ROLES = {"model": "assistant", "/inst": "assistant", "inst": "user", "human": "user", "developer": "system"}
_NEXT_ROLES = {None: ("system", "user"), "system": ("system", "user"), "user": ("assistant",), "assistant": ("user",)}
# The tokens that begin a text or end a turn, where they were kept.
_BOUNDARY = re.compile(
    r"""
      <\| (?: im_end | eot_id | end | endoftext | begin_of_text | end_of_text ) \|>
    | <｜ (?: begin | end ) ▁of▁sentence｜>
    | <end_of_turn> | \A <bos> | \A <s> | </s> (?= \s* (?: <s> | \[INST\] | <\| ) ) | <s> (?= \s* \[INST\] )
    """,
    re.VERBOSE,
)
_LLAMA_2_SYSTEM = re.compile(r"(\[INST\])\s*<<SYS>>(.*?)<</SYS>>", re.DOTALL)
_THINK_TAGS = re.compile(r"</?think>")
_SYSTEM_TAGS = re.compile(r"\[/?SYSTEM_PROMPT\]")


def read_prompt(text: str) -> tuple[list[Json], str]:
    """Return a prompt's messages, and the words with which the template began the reply, such as `<think>`.

    A text that fits no template is one user message.
    """
    bare = _LLAMA_2_SYSTEM.sub(r"\2\1", _BOUNDARY.sub("", text), count=1).lstrip()
    for template in _TEMPLATES:
        if turns := _turns(bare, template):
            return read_messages(turns[:-1]), turns[-1]["content"]
    return read_messages(text), ""


def _turns(text: str, template: _Template) -> list[Json] | None:
    """Split a text that ends with the assistant's turn. A role word out of turn is part of a message."""
    if not (template.has_preamble or template.marker.match(text)):
        return None
    opened: list[tuple[str, re.Match[str]]] = []
    for marker in template.marker.finditer(text):
        role = _ROLES.get(marker[1].lower(), marker[1].lower())
        last = opened[-1][0] if opened else None
        if role == last == "assistant":  # the earlier word stood in the user's message
            opened.pop()
        elif role not in _NEXT_ROLES[last]:
            continue
        opened.append((role, marker))
    if not opened or opened[-1][0] != "assistant":
        return None
    ends = [marker.start() for _, marker in opened[1:]] + [len(text)]
    turns = [
        {"role": role, "content": text[marker.end() : end].strip()}
        for (role, marker), end in zip(opened, ends, strict=True)
    ]
    begun = _THINK_TAGS.sub("", turns[-1]["content"]).strip()
    if not turns[-2]["content"] or "\n" in begun:  # lines after the last role word show that it was only quoted
        return None
    preamble = _SYSTEM_TAGS.sub("", text[: opened[0][1].start()]).strip()
    return [{"role": "system", "content": preamble}, *turns] if preamble else turns
