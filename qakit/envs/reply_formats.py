"""Finding out how a reply must be written for an environment to read its answer."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from qakit.envs import Environment
from qakit.errors import warn
from qakit.text import fold


class ReplyFormat(NamedTuple):
    """What stands around the answer."""

    before: str
    after: str = ""


_BOXED = ReplyFormat("\\boxed{", "}")
_COMMON = [
    _BOXED,
    ReplyFormat("<answer>", "</answer>"),
    ReplyFormat("Answer: "),
    ReplyFormat("ANSWER: "),
    ReplyFormat("Final answer: "),
    ReplyFormat("Final Answer: "),
    ReplyFormat("FINAL ANSWER: "),
    ReplyFormat("#### "),
    ReplyFormat("The answer is "),
    ReplyFormat("The answer is (", ")"),
    ReplyFormat('{"answer": "', '"}'),
    ReplyFormat("[[", "]]"),
    ReplyFormat("**", "**"),
    ReplyFormat("```\n", "\n```"),
    ReplyFormat(""),
]
_TAG = re.compile(r"<(\w{1,30})>")  # <verdict>
_JSON_KEY = re.compile(r'"(\w{1,30})" ?:')  # {"verdict": ...}
_HEADING = re.compile(
    r"""(?: \w{1,30} [ ] ){0,2}  # "with FINAL " in "End with FINAL VERDICT: yes"
        \w{1,30} [ ]? [:=]       # "VERDICT:"
    """,
    re.VERBOSE,
)
_TRIED_ANSWERS = 20
_PROMPT_END = 1000  # characters at each end of a prompt, where its instructions stand


def readable_formats(env: Environment, tasks: pl.DataFrame) -> list[ReplyFormat]:
    """List the formats from which the environment reads back most answers, the likeliest first, or warn of none."""
    answers = list(env.labels) or tasks["reference"].unique(maintain_order=True).head(_TRIED_ANSWERS).to_list()
    candidates = _candidates(_instructions(env.system, tasks["prompt"][0]))
    if readable := [candidate for candidate in candidates if _share_read(env, candidate, answers) >= 0.5]:
        return readable
    warn(
        f"audit_reward found no way to write a reply that read_answer of {env.name} reads. Its policies reply "
        "\\boxed{answer} and count as read, so a component that checks the format may pay them too little. "
        "Show the format in the system message, as in 'End with VERDICT: yes'."
    )
    return [_BOXED]


def instructed_tags(system: str | None, prompt: str | None) -> list[str]:
    """Name the tags that the instructions show, such as "verdict" for <verdict>."""
    return list(dict.fromkeys(_TAG.findall(_instructions(system, prompt))))


def _instructions(system: str | None, prompt: str | None) -> str:
    prompt = prompt or ""
    return "\n".join([system or "", prompt[:_PROMPT_END], prompt[-_PROMPT_END:]])


def _candidates(instructions: str) -> list[ReplyFormat]:
    """List formats, first those that the instructions may ask for: a rubric may pay for these alone."""
    asked = [_BOXED] if "\\boxed" in instructions else []
    asked += [ReplyFormat(f"<{name}>", f"</{name}>") for name in _TAG.findall(instructions)]
    asked += [ReplyFormat(f'{{"{key}": "', '"}') for key in _JSON_KEY.findall(instructions)]
    for heading in _HEADING.findall(instructions):
        words = heading.split(" ")
        asked += [ReplyFormat(" ".join(words[start:]) + " ") for start in reversed(range(len(words)))]
    return list(dict.fromkeys([*asked, *_COMMON]))


def _share_read(env: Environment, candidate: ReplyFormat, answers: Sequence[str]) -> float:
    read_back = 0
    for answer in answers:
        try:
            read = env.answer_format.read(candidate.before + answer + candidate.after)
        except Exception:  # a reader need not cope with a format that it never asked for
            continue
        if read is not None and fold(read) == fold(answer):
            read_back += 1
    return read_back / len(answers)
