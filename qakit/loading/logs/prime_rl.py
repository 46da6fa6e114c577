"""prime-rl: `<run>/rollouts/step_N/{train,eval}/{all,effective}/traces.jsonl`, in verifiers' format of episodes."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from qakit.loading.logs import vf_eval
from qakit.loading.logs.log import DOMAIN_KEYS, Log, Reader, Rollout, StepFile
from qakit.tables.json_records import read_json

_PLACE = re.compile(r"step_(?P<step>\d+)/(?P<split>train|eval)/(?P<subset>all|effective)/traces\.jsonl")


def _locate(path: Path) -> StepFile | None:
    place = _PLACE.fullmatch("/".join(path.parts[-4:]))
    if not place:
        return None
    above = path.parents[3]
    return StepFile(int(place["step"]), path, above.parent if above.name == "rollouts" else above, place["split"])


def _read(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout]:
    split = path.parts[-3]
    for line, episode in read_json(path, encoding or "utf-8"):
        for rollout in vf_eval.rollouts_of(episode, log):
            asked = rollout.question
            key = json.dumps([asked.environment, split, asked.source_id, asked.references, asked.info, asked.messages])
            if key not in log.seen:
                domain = next((asked.info[name] for name in DOMAIN_KEYS if asked.info.get(name)), asked.environment)
                asked.info = {"domain": domain, "split": split}
                asked.place = f"{'/'.join(path.parts[-4:])}, line {line}"
            rollout.question = log.seen.setdefault(key, asked)
            yield rollout


STEPS = Reader("prime-rl", ["traces.jsonl"], vf_eval.TRACES.recognises, _read, locate=_locate)
