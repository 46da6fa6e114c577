"""Finding out how a reply must be written for an environment to read its answer."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from qakit.envs import Environment
from qakit.errors import QakitError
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
    """List the formats from which the environment reads back most answers, the likeliest first."""
    answers = list(env.labels) or tasks["reference"].unique(maintain_order=True).head(_TRIED_ANSWERS).to_list()
    instructions = _instructions(env.system, tasks["prompt"][0])
    for candidates in (_candidates(instructions), _examples(env, instructions)):
        if readable := [candidate for candidate in candidates if _share_read(env, candidate, answers) >= 0.5]:
            return readable
    raise QakitError(
        f"audit_reward found no way to write a reply from which read_answer of {env.name} reads the reference. "
        "Put an example of such a reply into the system message, on a line of its own."
    )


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


def _examples(env: Environment, instructions: str) -> Iterator[ReplyFormat]:
    """Yield the format of each line of the instructions from which an answer is read."""
    for line in instructions.splitlines():
        answer = _read(env, line)
        if answer and answer in line:
            before, _, after = line.rpartition(answer)
            yield ReplyFormat(before, after)


def _read(env: Environment, reply: str) -> str | None:
    try:
        return env.answer_format.read(reply)
    except Exception:  # a reader need not cope with a format that it never asked for
        return None


def _share_read(env: Environment, candidate: ReplyFormat, answers: Sequence[str]) -> float:
    read_back = [fold(_read(env, candidate.before + each + candidate.after) or "") == fold(each) for each in answers]
    return sum(read_back) / len(answers)
