"""A reply's thinking. Every format is first rewritten with `<think>` tags, so that the rest need know only those."""

import re

from qakit.replies.boxes import before_closing_box

THINK_OPEN = "<think>"
THINK_CLOSE = "</think>"

# These count only where they open the reply, since further on they may be quoted.
_TAGS = {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
_OPENING = re.compile(r"\s*+(" + "|".join(map(re.escape, _TAGS)) + ")")
# A chat template may write the opening tag itself, so these also count alone.
_LONE_CLOSINGS = ("[/THINK]", "◁/think▷", "</seed:think>")
# A prompt may ask for these around the whole reply. With nothing after them, they hold the answer too.
_ASKED_FOR = ("<reasoning>", "<thought>")

# gpt-oss writes channels. A server that drops special tokens leaves "analysisLet me see.assistantfinal17".
_ANALYSIS = re.compile(
    r"""
    \s*+ (?: (?:<\|start\|>assistant)? <\|channel\|> (?:analysis|commentary) (?:<\|message\|>)?
           | (?:assistant)? analysis (?=[A-Z]) )
    """,
    re.VERBOSE,
)
_FINAL_CHANNEL = "<|channel|>final"
_BARE_FINAL_CHANNEL = "assistantfinal"
_FINAL_HEADER = re.compile(r"\A[^\n]{0,40}?<\|message\|>")
_CHANNEL_TOKENS = re.compile(r"<\|start\|>assistant|<\|channel\|>(?:analysis|commentary)|<\|(?:message|end|return)\|>")


def with_think_tags(reply: str) -> str:
    """Rewrite another format's thinking: `[THINK]a[/THINK]b` becomes `<think>a</think>b`."""
    if not ("<" in reply or "[" in reply or "◁" in reply or "analysis" in reply[:80] or _BARE_FINAL_CHANNEL in reply):
        return reply  # most replies, and quick to tell
    if opening := _OPENING.match(reply):
        return _retagged(reply, opening)
    if _FINAL_CHANNEL in reply:
        analysis, _, final = reply.rpartition(_FINAL_CHANNEL)
        return _from_channels(analysis, _FINAL_HEADER.sub("", final))
    if _BARE_FINAL_CHANNEL in reply:
        analysis, _, final = reply.rpartition(_BARE_FINAL_CHANNEL)
        return _from_channels(analysis.lstrip().removeprefix("assistant").removeprefix("analysis"), final)
    if unfinished := _ANALYSIS.match(reply):
        return THINK_OPEN + reply[unfinished.end() :]
    for closing in _LONE_CLOSINGS:
        if closing in reply:
            return reply.replace(closing, THINK_CLOSE)
    return reply


def _retagged(reply: str, opening: re.Match[str]) -> str:
    tag = opening[1]
    closing = _TAGS[tag]
    if tag in _ASKED_FOR and (reply.rstrip().endswith(closing) or "<answer>" in reply.partition(closing)[0]):
        return reply
    return reply.replace(tag, THINK_OPEN).replace(closing, THINK_CLOSE)


def _from_channels(analysis: str, final: str) -> str:
    thinking = _CHANNEL_TOKENS.sub("", analysis)
    text = _CHANNEL_TOKENS.sub("", final)
    return f"{THINK_OPEN}{thinking}{THINK_CLOSE}{text}" if thinking.strip() else text


def after_thinking(reply: str) -> str:
    """Return the text after the last thinking; nothing if the thinking never closes."""
    tail = with_think_tags(reply).rpartition(THINK_CLOSE)[2]
    return "" if THINK_OPEN in tail else tail


def after_opening_thinking(reply: str) -> str:
    """Drop only the thinking that opens a reply, for text that may quote think tags further on."""
    tagged = with_think_tags(reply)
    if tagged.lstrip().startswith(THINK_OPEN):
        return tagged.partition(THINK_CLOSE)[2]
    return reply


def split_thinking(reply: str) -> tuple[str, str]:
    """Return a reply's thinking, without its outer tags, and the text after it."""
    text = after_thinking(reply)
    tagged = with_think_tags(reply).removesuffix(text).strip()
    thinking = tagged.removeprefix(THINK_OPEN).removesuffix(THINK_CLOSE)
    return thinking.strip(), text


def thinking_of(reply: str) -> str | None:
    """Return the text before the last closing tag; with no tags at all, the text before a box that ends the reply."""
    reply = with_think_tags(reply)
    before, closed, _ = reply.rpartition(THINK_CLOSE)
    if closed:
        return before.replace(THINK_OPEN, "", 1).strip()
    return None if THINK_OPEN in reply else before_closing_box(reply)
