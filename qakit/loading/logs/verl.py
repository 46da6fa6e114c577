"""verl's `rollout_data_dir` or `validation_data_dir`: `<step>.jsonl`, with a line for each rollout."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from qakit.errors import QakitError
from qakit.loading.logs.chat_templates import read_prompt
from qakit.loading.logs.dump import ASKED, IN_THINKING, NO_SCORE, Dump, DumpReader, StepFile, own_columns, references_in
from qakit.loading.logs.log import DOMAIN_KEYS, Rollout
from qakit.loading.logs.opening import mentions
from qakit.loading.logs.values import as_number, last_question
from qakit.messages import Json
from qakit.replies import THINK_CLOSE, THINK_OPEN
from qakit.tables.json_records import read_json
from qakit.tables.typed_values import as_text

_FILE_NAME = re.compile(r"(\d+)\.jsonl(\.gz)?")
_DOMAIN_KEYS = (*DOMAIN_KEYS, "data_source")
_NEEDED = {"input", "output", "score"}
_READ = {*_NEEDED, "gts", "step"}
_FLAGS = {"True": True, "False": False}  # verl writes numpy's booleans as text
_EXTRA = "_extra_"


def _locate(path: Path) -> StepFile | None:
    named = _FILE_NAME.fullmatch(path.name)
    return StepFile(int(named[1]), path, path.parent) if named else None


def _is_step(path: Path) -> bool:
    return mentions(path, *_NEEDED, "step")


def _read(file: StepFile, encoding: str | None, dump: Dump) -> pl.DataFrame:
    lines = read_json(file.path, encoding or "utf-8")  # a guess would take a torn character for another encoding
    asked = [_question_number(record, dump, file.path.name, line) for line, record in lines]
    records = [record for _, record in lines]
    extras = dict.fromkeys(key for record in records for key in record if key not in _READ)
    return pl.DataFrame(
        [
            pl.Series(ASKED, asked, pl.UInt32),
            pl.Series("step", [file.step] * len(records), pl.Int64),
            pl.Series("response", [as_text(record["output"]) for record in records], pl.String),
            pl.Series("paid_reward", [as_number(record["score"]) for record in records], pl.Float64),
            *(_extra(key, [record.get(key) for record in records]) for key in extras),
        ]
    )


def _question_number(record: Json, dump: Dump, file_name: str, line: int) -> int:
    if not isinstance(record, dict) or not record.keys() >= _NEEDED:
        raise QakitError(f"{file_name}, line {line} lacks verl's `input`, `output` or `score`. Remove that line.")
    key = (record["input"], as_text(record.get("gts")), as_text(record.get("data_source")))
    if key not in dump.numbers:
        messages, begun = read_prompt(record["input"])
        question = Rollout(messages, references_in(record.get("gts")), {}, shots=last_question(messages))
        question.info["domain"] = next((record[name] for name in _DOMAIN_KEYS if record.get(name)), None)
        question.opens_thinking = THINK_OPEN in begun and THINK_CLOSE not in begun
        dump.add_question(key, question, f"{file_name}, line {line}")
    return dump.numbers[key]


def _extra(key: str, values: list[Any]) -> pl.Series:
    """Give what the reward function returned beside its score: numbers and flags as floats, and the rest as text."""
    read = [_FLAGS.get(value, value) if isinstance(value, str) else value for value in values]
    if all(value is None for value in read):
        return pl.Series(_EXTRA + key, read, pl.Null)
    is_score = not NO_SCORE.fullmatch(key) and key not in _DOMAIN_KEYS
    if is_score and all(isinstance(value, int | float | None) for value in read):
        return pl.Series(_EXTRA + key, [as_number(value) for value in read], pl.Float64)
    return pl.Series(_EXTRA + key, [as_text(value) for value in values], pl.String)


def _finish(dump: Dump) -> None:
    names = {column: column.removeprefix(_EXTRA) for column in dump.rows.columns if column.startswith(_EXTRA)}
    extras = dump.rows.select(names.keys()).rename(names).drop(DOMAIN_KEYS, strict=False)
    if "reward" in extras and extras["reward"].equals(dump.rows["paid_reward"]):  # validation repeats the score
        extras = extras.drop("reward")
    dump.components = [name for name, kind in extras.schema.items() if kind == pl.Float64]
    extras = own_columns(extras.rename({name: f"r_{name}" for name in dump.components}))
    in_thinking = pl.Series(IN_THINKING, [question.opens_thinking for question in dump.questions])
    dump.rows = dump.rows.drop(names.keys()).with_columns(*extras, in_thinking.gather(dump.rows[ASKED]))


STEPS = DumpReader("verl", "*.jsonl*", locate=_locate, recognises=_is_step, read=_read, finish=_finish)
