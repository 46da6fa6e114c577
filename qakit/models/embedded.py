"""The embedded model: safetensors run in this process by mistralrs."""

import functools
import json
import os
import platform
import re
import sys
import threading
import time
from pathlib import Path
from types import ModuleType
from typing import Any

from qakit.engine.calls import Calls, Json, Request
from qakit.engine.failures import Kind, RowFailed
from qakit.errors import QakitError, import_extra
from qakit.messages import to_plain_turn, tool_calls, with_thinking
from qakit.models.base import Backend
from qakit.models.constraints import grammar
from qakit.models.credentials import redacted
from qakit.models.model import Model
from qakit.models.prices import cost_function
from qakit.models.turn import Turn, reply
from qakit.replies import after_thinking
from qakit.text import shorten

DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"
# mistralrs's own defaults, temperature 1 and no limit, make a model this small ramble in several alphabets.
SAMPLING = {"temperature": 0.6, "top_p": 0.9, "max_tokens": 512}
_DEFAULT_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)
_FILE_PATTERNS = ["*.safetensors", "*.json", "*.jinja", "tokenizer.model"]  # for any other model
_HOW_TO_CALL = 'Call a tool by replying with JSON alone: {"tool": "name", "arguments": {...}}. The tools:'
_OUTERMOST_BRACES = re.compile(r"\{.*\}", re.DOTALL)
_one_at_a_time = threading.Lock()


class Embedded(Backend):
    """The back end for "local" and "local:<hub id or folder>"."""

    model: Model
    # It answers one request at a time, and turns of other episodes would evict its prefix cache.
    max_concurrency = 1

    def __init__(self, model: Model) -> None:
        self.model = model
        self.name = model.name
        self._source = model.name.partition(":")[2] or DEFAULT

    def describe(self) -> Json:
        return {
            "model": self.name,
            "revision": self.model.revision,
            "constrained": self.model.constrain,
            "params": SAMPLING | redacted(self.model.params),
        }

    def request(self, turn: Turn, calls: Calls, kind: str, number: int) -> Request:
        body = self._body(turn)
        return Request(
            kind,
            self.name,
            service=self.name,
            identity=[self._weights(), body, number],
            send=functools.partial(self._send, turn, body, number, calls),
            cost=cost_function(self.model._price),
        )

    def _body(self, turn: Turn) -> Json:
        messages = [to_plain_turn(message) for message in turn.messages]
        if turn.tools:
            lines = [messages[0]["content"], "", _HOW_TO_CALL, *map(_tool_line, turn.tools)]
            messages[0]["content"] = "\n".join(lines)
        body = {"messages": messages, **SAMPLING, **self.model.params}
        if self.model.constrain:
            body |= grammar(turn)
        return body

    def _weights(self) -> list[Any]:
        """Identify the weights without loading or downloading them. A folder's may be replaced, so its files count."""
        folder = Path(self._source).expanduser()
        if not folder.is_dir():
            return [self._source, self.model.revision]
        files = []
        for file in sorted(folder.glob("*.safetensors")):
            status = file.stat()
            files.append((file.name, status.st_size, status.st_mtime_ns))
        return [str(folder.resolve()), self.model.revision, files]

    async def _send(self, turn: Turn, body: Json, number: int, calls: Calls) -> Json:
        cancelled = threading.Event()
        try:
            result = await calls.threads.call(lambda: self._generate(body, number, cancelled))
        finally:
            cancelled.set()
        return _with_tool_call(result, turn) if turn.tools else result

    def _generate(self, body: Json, number: int, cancelled: threading.Event) -> Json:
        with _one_at_a_time:
            if cancelled.is_set():
                return {}
            loads_before = _load.cache_info().misses
            runner = _load(self._source, self.model.revision, str(self._weights()))
            just_loaded = _load.cache_info().misses > loads_before
            if just_loaded and number:
                _advance_sampler(runner, number)
            return _stream(runner, body, cancelled)


def _tool_line(tool: Json) -> str:
    parameters = ", ".join(tool["parameters"]["properties"])
    return f"- {tool['name']}({parameters}): {tool['description']}"


def _with_tool_call(result: Json, turn: Turn) -> Json:
    """Move a call that is written as JSON out of a reply's text."""
    found = _OUTERMOST_BRACES.search(after_thinking(result["content"]))
    if not found:
        return result
    try:
        written = json.loads(found[0])
        call = {"name": written["tool"], "arguments": written["arguments"]}
    except (ValueError, KeyError):
        return result
    content = result["content"].replace(found[0], "").strip()
    return {**result, "content": content, "tool_calls": tool_calls([call], turn.messages)}


def _mistralrs() -> ModuleType:
    try:
        return import_extra("mistralrs", "local")
    except QakitError:
        if sys.platform == "darwin" and platform.machine() == "x86_64":
            raise QakitError(
                'The model "local" cannot run here: it needs mistralrs, which has no build for Intel Macs. Serve a '
                "model with Ollama or llama.cpp and pass Model(name, base_url=...), or --base-url. On Apple silicon, "
                "use an arm64 Python."
            ) from None
        raise


def _download(source: str, revision: str | None) -> str:
    """Return the folder with a model's files, downloading them unless they are in the hub's cache."""
    if Path(source).expanduser().is_dir():
        return str(Path(source).expanduser())
    import huggingface_hub

    try:
        if source != DEFAULT:
            return str(huggingface_hub.snapshot_download(source, revision=revision, allow_patterns=_FILE_PATTERNS))
        # By name, because some mirrors serve files but refuse to list a repository.
        fetch = functools.partial(huggingface_hub.hf_hub_download, source, revision=revision)
        try:
            paths = [fetch(name, local_files_only=True) for name in _DEFAULT_FILES]
        except huggingface_hub.errors.LocalEntryNotFoundError:
            paths = [fetch(name) for name in _DEFAULT_FILES]
        return str(Path(paths[0]).parent)
    except Exception as error:
        raise QakitError(
            f"{source} is not a folder and could not be downloaded from Hugging Face ({shorten(str(error), 200)}). "
            'Check the name and the connection, or use "local:<folder>" with a copy.'
        ) from None


@functools.lru_cache(maxsize=1)
def _load(source: str, revision: str | None, fingerprint: str) -> Any:
    """Load weights. `fingerprint` makes it load them again when a folder's files have changed."""
    os.environ.setdefault("RUST_LOG", "off")
    mistralrs = _mistralrs()
    folder = _download(source, revision)
    try:
        return mistralrs.Runner(mistralrs.Which.Plain(model_id=folder), token_source="none", prefix_cache_n=4)
    except Exception as error:
        raise QakitError(
            f"mistralrs cannot load {source} ({shorten(str(error), 200)}). It needs safetensors, config.json and "
            "tokenizer.json of an architecture it knows."
        ) from None


def _advance_sampler(runner: Any, tokens: int) -> None:
    """Draw some tokens, so that a sample made after a restart does not repeat the task's first one.

    The seed is fixed, and cannot be set on a CPU.
    """
    request = _mistralrs().ChatCompletionRequest(
        model="default",
        messages=[{"role": "user", "content": "Count."}],
        temperature=1.0,
        max_tokens=tokens,
        ignore_eos=True,
    )
    runner.send_chat_completion_request(request)


def _stream(runner: Any, body: Json, cancelled: threading.Event) -> Json:
    """Generate a reply. It is streamed, so that an interrupt can end it."""
    try:
        request = _mistralrs().ChatCompletionRequest(model="default", stream=True, **body)
    except (TypeError, ValueError) as error:
        raise QakitError(f"The embedded model refuses these parameters ({error}). Change Model(...).") from None
    started = time.monotonic()
    content = ""
    reasoning = ""
    chunk = None
    try:
        for chunk in runner.send_chat_completion_request(request):
            if cancelled.is_set():
                return {}
            content += chunk.choices[0].delta.content or ""
            reasoning += chunk.choices[0].delta.reasoning_content or ""
    except ValueError as error:
        kind = Kind.TOO_LONG if "sequence length" in str(error) else Kind.ERROR
        raise RowFailed(shorten(str(error)), kind) from None
    if chunk is None or chunk.usage is None:
        raise RowFailed("The embedded model ended without a reply.")
    return reply(
        with_thinking(content, reasoning),
        finish="max_tokens" if chunk.choices[0].finish_reason == "length" else "stop",
        input_tokens=chunk.usage.prompt_tokens,
        output_tokens=chunk.usage.completion_tokens,
        seconds=round(time.monotonic() - started, 4),
    )
