"""Inspect's logs: a `.eval` archive, or one JSON document."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qakit.errors import QakitError
from qakit.loading.logs.log import Log, Question, Reader, Rollout, unfinished
from qakit.loading.logs.opening import opening
from qakit.loading.logs.values import as_number, error_text, split_at_reply, total_tokens
from qakit.messages import Json, read_messages
from qakit.options import LETTERS
from qakit.tables import files
from qakit.tables.json_records import parse_json, read_json
from qakit.tables.typed_values import as_text, as_texts

_JSON_OPENING = re.compile(
    rb"""
    \s* \{
    \s* "version": \s* \d+ ,     # "version": 2,
    \s* "status": \s* "\w+" ,    # "status": "success",
    \s* "eval":
    """,
    re.VERBOSE,
)
_LETTER_SCORES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer
_WORD_SCORES = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_PIECE = 4096

ScoreNames = dict[tuple[str, str], str]  # from a scorer and one of its scores to the name that qakit gives it


def _is_log(path: Path) -> bool:
    kind = files.kind_of(path)
    if kind == ".json":
        return bool(_JSON_OPENING.match(opening(path, 800)))
    return kind == ".eval"


def _read(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout]:
    document = _unzipped(path) if path.suffix.lower() == ".eval" else read_json(path, encoding)[0][1]
    samples = sorted(document.get("samples") or (), key=lambda sample: sample["epoch"])
    names = _score_names(samples)
    log.task = document["eval"]["task"]
    log.time = as_text(document["eval"].get("created"))
    log.model = model = document["eval"]["model"]
    headline = _headline(document, names)
    log.headline = [headline] if headline else []
    rollouts = {(each["id"], each["epoch"]): _rollout(each, model, names, headline) for each in samples}
    yield from rollouts.values()
    if samples and document.get("status") != "success":
        questions = {sample_id: rollout.question for (sample_id, _), rollout in rollouts.items()}
        done = Counter(sample_id for sample_id, _ in rollouts)
        epochs = (document["eval"].get("config") or {}).get("epochs") or 1
        for sample_id in (document["eval"].get("dataset") or {}).get("sample_ids") or questions:
            yield from unfinished(str(sample_id), epochs - done[sample_id], questions.get(sample_id))


def _unzipped(path: Path) -> Json:
    """Return an archive in the form of the JSON log."""
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile  # Inspect compresses with Zstandard

    try:
        with zipfile.ZipFile(path) as archive:
            # A sample that was retried stands twice under one name; the later one counts.
            parts = {part.filename: part for part in archive.infolist()}
            if sum(part.file_size for part in parts.values()) > files.MAX_BYTES:
                raise files.too_large(path.name, files.MAX_BYTES)

            def read(name: str) -> Any:
                if parts[name].compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):  # one piece can be gigabytes
                    raise ValueError("Inspect does not compress this way")
                # Read whole, a part is unpacked before its stated size is applied. In pieces, it ends at that size.
                with archive.open(parts[name]) as part:
                    data = b"".join(iter(lambda: part.read(_PIECE), b""))
                return parse_json(data.decode(), f"{path.name}/{name}")[0][1]

            header = read("header.json" if "header.json" in parts else "_journal/start.json")
            samples = [read(name) for name in parts if name.startswith("samples/") and name.endswith(".json")]
    except (QakitError, KeyError):
        raise
    except Exception as error:  # each decompressor has its own
        raise QakitError(f"{path.name} is not a readable Inspect log ({error}). Copy it again.") from None
    return {**header, "samples": samples}


def _rollout(sample: Json, model: str, names: ScoreNames, headline: str | None) -> Rollout:
    scores = {names[source]: _as_score(value) for source, value in _score_values(sample).items()}
    usages = [_own_usage(sample, model)]
    options = [as_text(option) or "" for option in sample.get("choices") or ()]
    choices = (sample.get("output") or {}).get("choices") or [{}]
    messages = _messages(sample)
    prompt, replies = split_at_reply(messages, _given(sample, messages))
    question = Question(prompt, as_texts(sample.get("target")), sample.get("metadata") or {}, as_text(sample["id"]))
    question.options = options if 0 < len(options) <= len(LETTERS) else None
    error = error_text(sample.get("error"))
    if error and error.startswith("CancelledError"):  # it was under way when the run was stopped
        return Rollout(question, replies, stop="skipped")
    return Rollout(
        question,
        replies,
        scores=scores,
        reward=scores.get(headline) if headline else None,  # Inspect has no total
        weights={headline: 1.0} if headline else {},
        answer=_chosen_option(sample),
        error=error,
        stop="max_tokens" if choices[0].get("stop_reason") in ("max_tokens", "model_length") else None,
        input_tokens=total_tokens(usages, "input_tokens", "input_tokens_cache_read", "input_tokens_cache_write"),
        output_tokens=total_tokens(usages, "output_tokens"),
        seconds=as_number(sample.get("total_time")),
    )


def _own_usage(sample: Json, model: str) -> Any:
    """Leave out the tokens of graders and other helper models."""
    usages = sample.get("model_usage") or {}
    return usages.get(model) if len(usages) > 1 else next(iter(usages.values()), None)


def _score_values(sample: Json) -> dict[tuple[str, str], Any]:
    """A scorer gives one value, or several by name."""
    values: dict[tuple[str, str], Any] = {}
    for scorer, score in (sample.get("scores") or {}).items():
        named = score["value"] if isinstance(score["value"], dict) else {scorer: score["value"]}
        values |= {(scorer, name): value for name, value in named.items()}
    return values


def _score_names(samples: list[Json]) -> ScoreNames:
    names: ScoreNames = {}
    for scorer, name in dict.fromkeys(source for sample in samples for source in _score_values(sample)):
        names[scorer, name] = f"{scorer}_{name}" if name in names.values() else name
    return names


def _headline(log: Json, names: ScoreNames) -> str | None:
    """Return the name of the score that the task declares as its result. Failing that, Inspect reports the first."""
    results = log.get("results") or {}
    declared = results.get("headline") or log["eval"].get("headline_metric") or {}
    if isinstance(declared, str):
        declared = {"scorer": declared}
    metrics = {(each.get("scorer"), each["name"]): each.get("metrics") or {} for each in results.get("scores") or ()}
    for (scorer, score), name in names.items():
        is_named = declared.get("scorer") in (None, scorer) and declared.get("score") in (None, score)
        has_metric = (scorer, score) not in metrics or declared.get("metric") in (None, *metrics[scorer, score])
        if is_named and has_metric:
            return name
    return next(iter(names.values()), None)


def _as_score(value: Any) -> float | None:
    """Read a value as Inspect does, except that one it cannot read is no score, where Inspect counts 0."""
    if not isinstance(value, str):
        return as_number(value)
    if value in _LETTER_SCORES:
        return _LETTER_SCORES[value]
    return _WORD_SCORES.get(value.lower(), as_number(value))


def _messages(sample: Json) -> list[Json]:
    messages = read_messages(sample.get("messages") or sample["input"])
    attachments = sample.get("attachments") or {}  # long texts may be stored once, apart
    for message in messages:
        key = message["content"].removeprefix("attachment://")
        message["content"] = attachments.get(key, message["content"])
    return messages


def _given(sample: Json, messages: list[Json]) -> list[Json]:
    """Return the messages that the model was given. A solver may have added worked examples to the sample's input."""
    sources = [message.get("source") for message in sample.get("messages") or ()]
    if "generate" in sources:
        return messages[: sources.index("generate")]
    given = read_messages(sample.get("input"))
    return messages[: messages.index(given[0])] if len(given) == 1 and given[0] in messages else given


def _chosen_option(sample: Json) -> str | None:
    """In multiple choice, return the letter that the first scorer read."""
    scores = list((sample.get("scores") or {}).values())
    if not sample.get("choices") or not scores:
        return None
    return as_text(scores[0].get("answer"))


LOGS = Reader("Inspect", _is_log, _read, beside=["logs.json", "listing.json", "eval-set.json"])
