"""The embedded model: safetensors run in this process by mistralrs."""

import contextlib
import functools
import json
import os
import re
import threading
import time
from pathlib import Path
from typing import Any

from qakit.engine.calls import Calls, Json
from qakit.engine.retry import RowFailed, TooLong
from qakit.errors import QakitError, import_extra
from qakit.models.constraints import grammar
from qakit.models.model import Model
from qakit.models.turn import Turn, reply, tool_calls, with_thinking
from qakit.text import after_thinking, shorten

DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"
# The engine's own defaults, temperature 1 and no limit, make a model this small ramble in several alphabets.
SAMPLING = {"temperature": 0.6, "top_p": 0.9, "max_tokens": 512}
_FILES = ["*.safetensors", "*.json", "*.jinja", "tokenizer.model"]
_one_at_a_time = threading.Lock()


def _source(model: Model) -> str:
    return model.name.partition(":")[2] or DEFAULT


def _as_text(message: Json) -> Json:
    """Spell tool calls and results as plain turns, since small models' chat templates drop them."""
    if message["role"] == "tool":
        return {"role": "user", "content": f"Result of {message['name']}:\n{message['content']}"}
    called = [f'{{"tool": "{c["name"]}", "arguments": {c["arguments"]}}}' for c in message.get("tool_calls") or ()]
    return {"role": message["role"], "content": message["content"] + "\n".join(called)}


def body(model: Model, turn: Turn) -> Json:
    messages = [_as_text(message) for message in turn.messages]
    if turn.tools:
        listed = [f"- {t['name']}({', '.join(t['parameters']['properties'])}): {t['description']}" for t in turn.tools]
        usage = 'Call a tool by replying with JSON alone: {"tool": "name", "arguments": {...}}. The tools:'
        messages[0]["content"] = "\n".join([messages[0]["content"], "", usage, *listed])
    return {"messages": messages, **SAMPLING, **model.params, **(grammar(turn) if model.constrain else {})}


def identity(model: Model) -> list[Any]:
    """Name the weights without loading or downloading them. A folder's may be replaced, so its files count."""
    folder = Path(_source(model)).expanduser()
    if not folder.is_dir():
        return [_source(model), model.revision]
    files = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.glob("*.safetensors"))]
    return [str(folder.resolve()), model.revision, files]


def _download(source: str, revision: str | None) -> str:
    if Path(source).expanduser().is_dir():
        return str(Path(source).expanduser())
    hub = import_extra("huggingface_hub", "local")
    fetch = functools.partial(hub.snapshot_download, source, revision=revision, allow_patterns=_FILES)
    with contextlib.suppress(Exception):
        folder = Path(fetch(local_files_only=True))
        if (folder / "model.safetensors").exists() and (folder / "tokenizer.json").exists():
            return str(folder)
    try:
        return str(fetch())
    except Exception as error:
        raise QakitError(
            f"{source} is not a folder and could not be downloaded from Hugging Face ({shorten(str(error), 200)}). "
            'Check the name and the connection, or use "local:<folder>" with a copy.'
        ) from None


@functools.lru_cache(maxsize=1)
def _load(source: str, revision: str | None, fingerprint: str) -> Any:
    os.environ.setdefault("RUST_LOG", "off")
    engine = import_extra("mistralrs", "local")
    folder = _download(source, revision)
    try:
        return engine.Runner(engine.Which.Plain(model_id=folder), token_source="none", prefix_cache_n=4)
    except Exception as error:
        raise QakitError(
            f"mistralrs cannot load {source} ({shorten(str(error), 200)}). It needs safetensors, config.json and "
            "tokenizer.json of an architecture it knows."
        ) from None


def _generate(model: Model, request: Json, number: int, cancelled: threading.Event) -> Json:
    with _one_at_a_time:
        if cancelled.is_set():
            return {}
        loads = _load.cache_info().misses
        runner = _load(_source(model), model.revision, str(identity(model)))
        engine = import_extra("mistralrs", "local")
        if number and _load.cache_info().misses > loads:
            # The seed is fixed and cannot be set on a CPU. Drawing some tokens first keeps a sample that is made
            # after a restart from repeating the task's first one.
            skip = {"messages": [{"role": "user", "content": "Count."}], "max_tokens": number, "ignore_eos": True}
            runner.send_chat_completion_request(engine.ChatCompletionRequest(model="default", temperature=1.0, **skip))
        try:
            asked = engine.ChatCompletionRequest(model="default", stream=True, **request)
        except (TypeError, ValueError) as error:
            raise QakitError(f"The embedded model refuses these parameters ({error}). Change Model(...).") from None
        started, content, reasoning, chunk = time.monotonic(), "", "", None
        try:
            for chunk in runner.send_chat_completion_request(asked):  # streamed, so that an interrupt can end it
                if cancelled.is_set():
                    return {}
                content += chunk.choices[0].delta.content or ""
                reasoning += chunk.choices[0].delta.reasoning_content or ""
        except ValueError as error:
            raise (TooLong if "sequence length" in str(error) else RowFailed)(shorten(str(error))) from None
    if chunk is None or chunk.usage is None:
        raise RowFailed("The embedded model ended without a reply.")
    return reply(
        with_thinking(content, reasoning),
        finish="max_tokens" if chunk.choices[0].finish_reason == "length" else "stop",
        input_tokens=chunk.usage.prompt_tokens,
        output_tokens=chunk.usage.completion_tokens,
        seconds=round(time.monotonic() - started, 4),
    )


async def send(model: Model, turn: Turn, request: Json, number: int, calls: Calls) -> Json:
    cancelled = threading.Event()
    try:
        result = await calls.threads.call(lambda: _generate(model, request, number, cancelled))
    finally:
        cancelled.set()
    if turn.tools and (found := re.search(r"\{.*\}", after_thinking(result["content"]), re.S)):
        with contextlib.suppress(ValueError, KeyError):
            call = json.loads(found[0])
            result["tool_calls"] = tool_calls([{"name": call["tool"], "arguments": call["arguments"]}], turn)
            result["content"] = result["content"].replace(found[0], "").strip()
    return result
