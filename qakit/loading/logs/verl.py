"""verl's `rollout_data_dir` or `validation_data_dir`: `<step>.jsonl`, with a line for each output."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from qakit.errors import QakitError
from qakit.loading.logs.chat_templates import read_prompt
from qakit.loading.logs.log import DOMAIN_KEYS, Log, Question, Reader, Rollout, StepFile
from qakit.loading.logs.opening import mentions
from qakit.loading.logs.prime_rl import is_chunk
from qakit.loading.logs.values import NO_SCORE, as_number, references_in
from qakit.messages import Json, read_messages
from qakit.replies import THINK_CLOSE, THINK_OPEN, after_thinking
from qakit.tables.json_records import read_json
from qakit.tables.typed_values import as_text

_FILE_NAME = re.compile(r"(\d+)\.jsonl(\.gz)?")
# The V1 trainer's key for one of the outputs of an agent's session: {prompt}_{session}_{index}.
_OUTPUT_KEY = re.compile(r"(?P<session>.+_\d+)_(?P<index>\d{1,9})")
_DOMAIN_KEYS = (*DOMAIN_KEYS, "data_source")
_NEEDED = {"input", "output", "score"}
_READ = {*_NEEDED, "gts", "step", *DOMAIN_KEYS}
_FLAGS = {"True": True, "False": False}  # verl writes numpy's booleans as text

Line = tuple[int, Json]  # a record after its number


def _locate(path: Path) -> StepFile | None:
    named = _FILE_NAME.fullmatch(path.name)
    return StepFile(int(named[1]), path, path.parent) if named else None


def _is_step(path: Path) -> bool:
    return not is_chunk(path) and mentions(path, *_NEEDED, "step")


def _read(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout]:
    lines = read_json(path, encoding or "utf-8")  # a guess would take a torn character for an encoding
    for line, record in lines:
        if not isinstance(record, dict) or not record.keys() >= _NEEDED:
            raise QakitError(f"{path.name}, line {line} lacks verl's `input`, `output` or `score`. Remove that line.")
    has_keys = bool(lines) and "uid" in lines[0][1]
    for session in _sessions(lines) if has_keys else ([each] for each in lines):
        line, first = session[0]
        key = (first["input"], as_text(first.get("gts")), as_text(first.get("data_source")))
        if key not in log.seen:
            log.seen[key] = _question(first, f"{path.name}, line {line}")
        rollout = _rollout(session[-1][1], log.seen[key])
        if len(session) > 1:
            rollout.replies = _transcript([record for _, record in session], rollout.question)
        yield rollout


def _sessions(lines: list[Line]) -> Iterator[list[Line]]:
    """Yield the lines of each rollout in order, without those that only pad a batch."""
    sessions: dict[str | int, list[tuple[int, Line]]] = {}
    for line, record in lines:
        uid = str(record.get("uid"))
        if uid.startswith("pad") and not record["output"]:
            continue
        key = _OUTPUT_KEY.fullmatch(uid)
        session, index = (key["session"], int(key["index"])) if key else (line, 0)
        sessions.setdefault(session, []).append((index, (line, record)))
    for outputs in sessions.values():
        by_index = dict(outputs)
        if len(by_index) == len(outputs) > 1 and len({as_text(each.get("gts")) for _, each in by_index.values()}) == 1:
            yield [by_index[index] for index in sorted(by_index)]
        else:  # one output, or a reward function's own `uid` that only looks like a session's
            yield from ([line] for _, line in outputs)


def _transcript(records: list[Json], question: Question) -> list[Json]:
    """Return a session's messages after the prompt. What came between its outputs shows only in the last input."""
    outputs = read_messages([{"content": as_text(record["output"])} for record in records], "assistant")
    shown, opening = read_prompt(records[-1]["input"])[0], len(question.messages)
    goes_on = len(shown) > opening and shown[:opening] == question.messages
    return [*shown[opening:], outputs[-1]] if goes_on else outputs


def _question(record: Json, place: str) -> Question:
    messages, begun = read_prompt(record["input"])
    return Question(
        messages,
        references_in(record.get("gts")),
        info={"domain": next((record[name] for name in _DOMAIN_KEYS if record.get(name)), None)},
        opens_thinking=THINK_OPEN in begun and THINK_CLOSE not in begun,
        place=place,
    )


def _rollout(record: Json, question: Question) -> Rollout:
    """Of what the reward function returned beside its score, numbers and flags are components, and the rest text."""
    reply = as_text(record["output"]) or ""
    rollout = Rollout(question, reply, reward=as_number(record["score"]))
    if question.opens_thinking and not after_thinking(THINK_OPEN + reply):
        rollout.stop = "no_answer"
    for key, value in record.items():
        if key in _READ or value is None:
            continue
        number = _FLAGS.get(value) if isinstance(value, str) else value
        if isinstance(number, (int, float)) and _may_be_score(key):
            rollout.scores[key] = as_number(number)
        else:
            rollout.extras[key] = as_text(value)
    return rollout


@functools.cache
def _may_be_score(key: str) -> bool:
    return not NO_SCORE.fullmatch(key)


def _finish(log: Log) -> None:
    if "r_reward" in log.rows and log.rows["r_reward"].equals(log.rows["reward"]):  # validation repeats the score
        log.rows = log.rows.drop("r_reward")


STEPS = Reader("verl", _is_step, _read, locate=_locate, finish=_finish, has_rubric=False)
