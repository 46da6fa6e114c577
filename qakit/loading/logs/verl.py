"""verl's `rollout_data_dir` or `validation_data_dir`: `<step>.jsonl`, with a line for each rollout."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from qakit.errors import QakitError
from qakit.loading.logs.chat_templates import read_prompt
from qakit.loading.logs.log import DOMAIN_KEYS, Log, Question, Reader, Rollout, StepFile
from qakit.loading.logs.opening import mentions
from qakit.loading.logs.values import NO_SCORE, as_number, last_question, references_in
from qakit.messages import Json
from qakit.replies import THINK_CLOSE, THINK_OPEN, after_thinking
from qakit.tables.json_records import read_json
from qakit.tables.typed_values import as_text

_FILE_NAME = re.compile(r"(\d+)\.jsonl(\.gz)?")
_DOMAIN_KEYS = (*DOMAIN_KEYS, "data_source")
_NEEDED = {"input", "output", "score"}
_READ = {*_NEEDED, "gts", "step", *DOMAIN_KEYS}
_FLAGS = {"True": True, "False": False}  # verl writes numpy's booleans as text


def _locate(path: Path) -> StepFile | None:
    named = _FILE_NAME.fullmatch(path.name)
    return StepFile(int(named[1]), path, path.parent) if named else None


def _is_step(path: Path) -> bool:
    return mentions(path, *_NEEDED, "step")


def _read(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout]:
    name = path.name
    for line, record in read_json(path, encoding or "utf-8"):  # a guess would take a torn character for an encoding
        if not isinstance(record, dict) or not record.keys() >= _NEEDED:
            raise QakitError(f"{name}, line {line} lacks verl's `input`, `output` or `score`. Remove that line.")
        key = (record["input"], as_text(record.get("gts")), as_text(record.get("data_source")))
        if key not in log.seen:
            log.seen[key] = _question(record, f"{name}, line {line}")
        yield _rollout(record, log.seen[key])


def _question(record: Json, place: str) -> Question:
    messages, begun = read_prompt(record["input"])
    return Question(
        messages,
        references_in(record.get("gts")),
        info={"domain": next((record[name] for name in _DOMAIN_KEYS if record.get(name)), None)},
        shots=last_question(messages),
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


STEPS = Reader("verl", ["*.jsonl*"], _is_step, _read, locate=_locate, finish=_finish, has_rubric=False)
