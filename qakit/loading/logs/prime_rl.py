"""prime-rl: `<run>/rollouts/step_N/{train,eval}/{all,effective}/traces.jsonl`, in verifiers' format of episodes."""

import dataclasses
import json
import re
from pathlib import Path

import polars as pl

from qakit.loading.logs import vf_eval
from qakit.loading.logs.dump import ASKED, CUT_OFF, IS_EVALUATION, Dump, DumpReader, StepFile, reply_columns
from qakit.loading.logs.log import DOMAIN_KEYS, Rollout
from qakit.messages import Json
from qakit.schema import RUN
from qakit.tables.json_records import read_json

_PLACE = re.compile(r"step_(?P<step>\d+)/(?P<split>train|eval)/(?P<subset>all|effective)/traces\.jsonl")


def _locate(path: Path) -> StepFile | None:
    place = _PLACE.fullmatch("/".join(path.parts[-4:]))
    if not place:
        return None
    above = path.parents[3]
    return StepFile(int(place["step"]), path, above.parent if above.name == "rollouts" else above, place["split"])


def _read(file: StepFile, encoding: str | None, dump: Dump) -> pl.DataFrame:
    rollouts = []
    asked = []
    replies = []
    for line, episode in read_json(file.path, encoding or "utf-8"):
        for rollout in vf_eval.rollouts_of(episode):
            prompt, reply = _split(rollout.messages)
            rollouts.append(rollout)
            replies.append(reply)
            asked.append(_question_number(rollout, prompt, dump, file, line))
            dump.model = dump.model or rollout.model
            weights = dump.weights.setdefault(rollout.task, {})
            weights |= {name: 0.0 for name in rollout.scores if name not in weights} | (rollout.weights or {})
    scores = dict.fromkeys(name for rollout in rollouts for name in rollout.scores)
    recorded = ("error", "input_tokens", "output_tokens")
    return pl.DataFrame(
        [
            pl.Series(ASKED, asked, pl.UInt32),
            pl.Series("step", [file.step] * len(asked), pl.Int64),
            pl.Series(IS_EVALUATION, [file.split == "eval"] * len(asked), pl.Boolean),
            pl.Series(CUT_OFF, [rollout.truncated for rollout in rollouts], pl.Boolean),
            pl.Series("paid_reward", [rollout.reward for rollout in rollouts], pl.Float64, strict=False),
            *reply_columns(replies),
            *(pl.Series(name, [getattr(rollout, name) for rollout in rollouts], RUN[name]) for name in recorded),
            *(pl.Series(f"r_{name}", [each.scores.get(name) for each in rollouts], pl.Float64) for name in scores),
        ]
    )


def _split(messages: list[Json]) -> tuple[list[Json], list[Json]]:
    roles = [message["role"] for message in messages]
    first_reply = roles.index("assistant") if "assistant" in roles else len(roles)
    return messages[:first_reply], messages[first_reply:]


def _question_number(rollout: Rollout, prompt: list[Json], dump: Dump, file: StepFile, line: int) -> int:
    key = json.dumps([rollout.task, file.split, rollout.source_id, rollout.references, rollout.info, prompt])
    if key not in dump.numbers:
        domain = next((rollout.info[name] for name in DOMAIN_KEYS if rollout.info.get(name)), rollout.task)
        question = dataclasses.replace(rollout, messages=prompt, info={"domain": domain, "split": file.split})
        dump.add_question(key, question, f"{'/'.join(file.path.parts[-4:])}, line {line}")
    return dump.numbers[key]


def _finish(dump: Dump) -> None:
    dump.components = list(dict.fromkeys(name for weights in dump.weights.values() for name in weights))


STEPS = DumpReader(
    "prime-rl", "traces.jsonl", locate=_locate, recognises=vf_eval.TRACES.recognises, read=_read, finish=_finish
)
