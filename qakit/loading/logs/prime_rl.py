"""prime-rl, which writes a verifiers episode on each line.

Since September 2026 a run is one stream, `<run>/monitors/file/traces/stream/NNNNN.jsonl`, whose full chunks become
`.jsonl.zst`. Before, it was `<run>/rollouts/step_N/{train,eval}/{all,effective}/traces.jsonl`.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from qakit.envs import find_environment
from qakit.errors import QakitError, warn
from qakit.loading.logs import vf_eval
from qakit.loading.logs.episodes import TornLine, read_episodes
from qakit.loading.logs.log import DOMAIN_KEYS, Log, Reader, Rollout, StepFile
from qakit.loading.logs.opening import mentions
from qakit.messages import Json
from qakit.text import digest

_STEP = re.compile(r"step_(?P<step>\d+)/(?P<split>train|eval)/(?P<subset>all|effective)/traces\.jsonl")
_CHUNK = re.compile(r"stream/(?P<number>\d+)\.jsonl(\.zst)?")


def _locate_step(path: Path) -> StepFile | None:
    place = _STEP.fullmatch("/".join(path.parts[-4:]))
    if not place:
        return None
    above = path.parents[3]
    return StepFile(int(place["step"]), path, above.parent if above.name == "rollouts" else above, place["split"])


def _read_step(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout]:
    for line, episode in read_episodes(path):
        yield from _rollouts(episode, path.parts[-3], f"{'/'.join(path.parts[-4:])}, line {line}", log)


def _locate_chunk(path: Path) -> StepFile | None:
    place = _CHUNK.fullmatch("/".join(path.parts[-2:]))
    if not place:
        return None
    is_in_run = path.parts[-5:-2] == ("monitors", "file", "traces")
    return StepFile(int(place["number"]), path, path.parents[4] if is_in_run else path.parent)


def is_chunk(path: Path) -> bool:
    if not _locate_chunk(path):
        return False
    return path.suffix == ".zst" or "traces" in path.parts[-3:] or mentions(path, "traces", "env")


def _read_chunk(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout]:
    if not path.exists():  # it was compressed while the earlier chunks were read
        path = path.with_name(f"{path.name}.zst")
    if path.suffix == ".zst" and not path.stat().st_size:
        raise QakitError(f"{path.name} is empty. Copy it again, or move it.")
    try:
        for line, episode in read_episodes(path):
            work = episode["run"].get("work") or {"step": None, "type": "eval"}  # an evaluation outside training
            if log.steps is not None and work["step"] not in log.steps:
                continue
            # One environment may be run under several names, each with its own settings.
            name = episode["env"].get("name")
            for rollout in _rollouts(episode, work["type"], f"{path.name}, line {line}", log, name):
                rollout.step, rollout.is_evaluation = work["step"], work["type"] != "train"
                yield rollout
    except TornLine:
        number = int(path.name.partition(".")[0])
        later = (chunk for chunk in map(_locate_chunk, path.parent.iterdir()) if chunk and chunk.step > number)
        if path.suffix == ".zst" or any(later):
            raise
        warn(f"The last line of {path} is left out, since prime-rl may still be writing it.")


def _rollouts(episode: Json, split: str, place: str, log: Log, name: str | None = None) -> Iterator[Rollout]:
    """Yield an episode's rollouts. Those of one task share a question, at whichever step."""
    for rollout in vf_eval.rollouts_of(episode, log):
        asked = rollout.question
        if name and find_environment(asked.environment):  # the name need not show that it is one of qakit's
            asked.info.setdefault("env", asked.environment)
        asked.environment = name or asked.environment
        key = digest([asked.environment, split, asked.source_id, asked.references, asked.info, asked.messages], 32)
        if key not in log.seen:
            domain = next((asked.info[each] for each in DOMAIN_KEYS if asked.info.get(each)), asked.environment)
            asked.info = {**asked.info, "domain": domain, "split": split}
            asked.place = place
        rollout.question = log.seen.setdefault(key, asked)
        yield rollout


STEPS = Reader("prime-rl", vf_eval.TRACES.recognises, _read_step, locate=_locate_step)
STREAM = Reader("prime-rl", is_chunk, _read_chunk, locate=_locate_chunk, is_stream=True)
