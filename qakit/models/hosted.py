"""A model at an OpenAI-compatible endpoint, reached through the `openai` SDK."""

import asyncio
import contextlib
import copy
import functools
import importlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from qakit.engine.calls import Calls, Execution, Json, Request, RowUsage
from qakit.engine.failures import TryAgain
from qakit.engine.loop import shared_client
from qakit.errors import QakitError
from qakit.models import chat, responses
from qakit.models.base import Backend
from qakit.models.checkpoint import Checkpoint
from qakit.models.checks import checked, malformed
from qakit.models.credentials import QUERY, is_default_service, is_openai, is_openrouter, redacted
from qakit.models.model import Model
from qakit.models.prices import cost_function
from qakit.models.provider_errors import Problem, Rejection, classify, classify_connection, quote
from qakit.models.quirks import Meaning
from qakit.models.streams import CHARACTERS_PER_TOKEN, is_stream, tokens_in
from qakit.models.turn import Turn, reply
from qakit.text import without_keys

_CONNECT_SECONDS = 5.0
_SILENCE_THAT_GATEWAYS_CUT = 10.0  # seconds; a connection that drops sooner was probably just stale
_TOKENS_PER_SECOND = 50  # to estimate the cost of a reply that never arrived
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# The SDK's telemetry about this machine. No server needs it, and copying it takes a fifth of the SDK's CPU.
_TELEMETRY_HEADERS = [
    f"X-Stainless-{name}" for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
]
# What a request can do without. It is then sent again at once, and in that form for the rest of the run.
_REFUSABLE = frozenset(
    [Meaning.NO_SCHEMA, Meaning.NO_INCLUDE, Meaning.NO_STREAM, Meaning.NO_STREAM_OPTIONS, Meaning.NO_USER_AFTER_TOOL]
)


@functools.cache
def _http() -> ModuleType:
    """Return the SDK's HTTP library: httpx in openai 2, and httpx2 in openai 3."""
    import openai

    return importlib.import_module(type(openai.DEFAULT_CONNECTION_LIMITS).__module__.partition(".")[0])


@dataclass
class _Connection:
    """What a run has built for one model, and learnt about its server."""

    client: Any
    key: str | None
    refused: set[Meaning] = field(default_factory=set)
    was_cut: bool = False


class _OtherCheckpoint(Exception):
    """The reply is not from the checkpoint under which it would be cached."""


class Hosted(Backend):
    """The back end for a `Model` with an address."""

    model: Model

    def __init__(self, model: Model) -> None:
        self.model = model
        self.name = model.name
        self.is_priced = model._price is not None or is_openrouter(model.base_url)  # whose replies name their cost
        self._credentials = model._credentials
        self._shown_url = without_keys(str(model.base_url))
        self._service = f"{model.name} at {self._shown_url}"
        routing = self._credentials.routing()
        self._endpoint: list[Any] = [model.base_url, model.api, model.revision, *routing[QUERY]]
        if routing["headers"]:
            self._endpoint.append({"headers": routing["headers"]})
        self._checkpoint = Checkpoint(model, self._endpoint)

    @property
    def _api(self) -> ModuleType:
        return responses if self.model.api == "responses" else chat

    def describe(self) -> Json:
        model = self.model
        return {
            "model": model.name,
            "base_url": self._shown_url,
            "api": model.api,
            "revision": model.revision,
            "params": redacted(model.params),
        }

    def unrecorded_settings(self, execution: Execution) -> Json:
        """Return what decides the replies beside `describe`, by which a saved run tells models apart."""
        checkpoint = self._checkpoint
        checkpoint.look_up(self.model, execution)
        settings: Json = self._credentials.routing()
        if checkpoint.is_certain or checkpoint.id:
            settings["checkpoint"] = checkpoint.id
        checkpoint.was_relied_on |= bool(checkpoint.id)
        return settings

    def require_key(self, kind: str) -> None:
        if self._credentials.key() or not is_openai(self.model.base_url):
            return
        if kind == "judge":
            raise QakitError(
                f"The judge {self.name} needs a key. Set OPENAI_API_KEY, or name another grader: "
                "grade(runs, [Rules(), Overlap()]) or `--judge offline` needs none."
            )
        raise QakitError(
            f"{self.name} needs a key. Set OPENAI_API_KEY, give the base URL of your own server, "
            'or use the model "local".'
        )

    def with_key(self, key: str | None) -> "Hosted":
        if not key or not is_default_service(self._credentials.url):
            return self
        keyed = copy.copy(self)  # it shares the checkpoint, so the server is not asked for each key
        keyed.model = copy.copy(self.model)
        keyed.model._credentials = keyed._credentials = replace(self._credentials, api_key=key)
        return keyed

    async def ask(self, turn: Turn, calls: Calls, usage: RowUsage, **options: Any) -> Json:
        checkpoint = self._checkpoint
        if not checkpoint.was_looked_up and calls.execution.cache:
            await self._one_at_a_time(checkpoint.look_up, calls)
        try:
            answer = await super().ask(turn, calls, usage, **options)
        except _OtherCheckpoint:
            answer = await super().ask(turn, calls, usage, **options)
        checkpoint.was_relied_on = True
        return answer

    async def _one_at_a_time(self, check: Callable[[Model, Execution], None], calls: Calls) -> None:
        async with calls.notes.setdefault(self._checkpoint, asyncio.Lock()):
            await calls.python(check, self.model, calls.execution)

    def request(self, turn: Turn, calls: Calls, kind: str, number: int) -> Request:
        body = self._api.body(self.model, turn)
        checkpoint = self._checkpoint.id
        endpoint = [*self._endpoint, {"checkpoint": checkpoint}] if checkpoint else self._endpoint
        return Request(
            kind,
            self.name,
            self._service,
            identity=[endpoint, body, number],
            send=functools.partial(self._send, turn, body, calls, kind, checkpoint),
            cost=cost_function(self.model._price),
        )

    async def _send(self, turn: Turn, body: Json, calls: Calls, kind: str, checkpoint_id: str) -> Json:
        """Make one attempt."""
        started = time.monotonic()
        received = bytearray()
        try:
            answer = await self._exchange(turn, body, self._connection(calls, kind), received)
        except TryAgain as problem:
            if problem.billed is None and (problem.cause == "timeout" or is_stream(bytes(received))):
                seconds = min(time.monotonic() - started, self.model.timeout)
                problem.billed = self._estimate(body, seconds, bytes(received))
            raise
        checkpoint = self._checkpoint
        if checkpoint.was_looked_up and not checkpoint.is_certain:
            await self._one_at_a_time(checkpoint.confirm, calls)
        if checkpoint.id != checkpoint_id:
            raise _OtherCheckpoint
        return answer

    def _estimate(self, body: Json, seconds: float, received: bytes) -> Json:
        """Return the tokens of a reply that was lost but is billed. Time counts too, as thinking may be silent."""
        limits = [body[name] for name in _OUTPUT_LIMITS if isinstance(body.get(name), int) and body[name] > 0]
        return {
            "input_tokens": len(json.dumps(body)) // CHARACTERS_PER_TOKEN,
            "output_tokens": min([max(seconds * _TOKENS_PER_SECOND, tokens_in(received)), *limits]),
            "service_tier": self.model.service_tier,
        }

    async def _exchange(self, turn: Turn, body: Json, connection: _Connection, received: bytearray) -> Json:
        """Send a request in the form that this server takes, and read the reply."""
        while True:
            sent, refusable = self._as_sent(turn, body, connection)
            try:
                return self._read(await self._post(connection, sent, received), turn)
            except Rejection as rejection:
                problem = classify(rejection, self._credentials.secrets(), ruled_out=_REFUSABLE - refusable)
            if problem.meaning in refusable:
                connection.refused.add(problem.meaning)
            elif problem.meaning is Meaning.MALFORMED:
                # An error has no token counts, and unknown ones would make the whole episode's cost unknown.
                written = reply(problem.generation, input_tokens=0, output_tokens=0, reported_usd=0.0)
                return malformed(written, problem.message, self._api.replay_as_text)
            else:
                connection.was_cut |= problem.meaning is Meaning.GATEWAY_CUT
                raise problem.exception(self._service)

    def _as_sent(self, turn: Turn, body: Json, connection: _Connection) -> tuple[Json, set[Meaning]]:
        """Return the body to post, and the parts of it that the server could refuse and do without."""
        model = self.model
        refusable = set()
        if turn.json_schema and Meaning.NO_SCHEMA in connection.refused:
            body = self._api.body(model, turn._replace(json_schema=None))
        elif turn.json_schema:
            refusable.add(Meaning.NO_SCHEMA)
        if model.service_tier:
            body = {**body, "service_tier": model.service_tier}
        if model.stream:
            body = {**body, "stream": True}
        elif model.stream is None and connection.was_cut and Meaning.NO_STREAM not in connection.refused:
            body = {**body, "stream": True}
            refusable.add(Meaning.NO_STREAM)
        body, more = self._api.as_sent(body, connection.refused)
        return body, refusable | more

    def _connection(self, calls: Calls, kind: str) -> _Connection:
        # Weak, since a server makes a model for each client's key, and its Engine outlives them all.
        connections: WeakKeyDictionary[Model, _Connection] = calls.notes.setdefault(Hosted, WeakKeyDictionary())
        connection = connections.get(self.model)
        key = self._credentials.key()
        if connection is None or connection.key != key:
            self.require_key(kind)
            connection = _Connection(self._new_client(key), key)
            connections[self.model] = connection
        return connection

    def _new_client(self, key: str | None) -> Any:
        import openai

        limits = _http().Limits(max_connections=2**16, keepalive_expiry=15)  # qakit's own limiter bounds them
        left_out = [*_TELEMETRY_HEADERS, *self._credentials.withheld_headers()]
        headers: dict[str, Any] = dict.fromkeys(left_out, openai.Omit())
        return openai.AsyncOpenAI(
            api_key=key or "none",
            base_url=self.model.base_url,
            default_query=self._credentials.query,
            default_headers=headers | self._credentials.own_headers(),
            max_retries=0,
            timeout=openai.Timeout(None, connect=_CONNECT_SECONDS),  # its others start again with every byte
            http_client=shared_client("openai", lambda: openai.DefaultAioHttpClient(limits=limits)),
        )

    async def _post(self, connection: _Connection, body: Json, received: bytearray) -> bytes:
        """Return a reply's bytes within the model's timeout. `received` keeps those of a stream that breaks off."""
        import aiohttp
        import openai

        http = _http()
        started = time.monotonic()
        deadline = asyncio.timeout(self.model.timeout)
        is_streamed = bool(body.get("stream"))
        received.clear()
        try:
            async with deadline:
                # Raw: the SDK's reply objects cost more CPU than all the rest of a rollout, and validate nothing.
                # A whole address: joining a path to the base takes the SDK a seventh of its time.
                address = f"{self.model.base_url}{self._api.PATH}"
                response = await connection.client.post(address, body=body, cast_to=http.Response, stream=is_streamed)
                if is_streamed:
                    async with contextlib.aclosing(response):
                        async for chunk in response.aiter_bytes():
                            received += chunk
        except openai.APIStatusError as error:
            raise Rejection(error.status_code, error.body, error.response.headers) from None
        except (openai.APIConnectionError, http.HTTPError, aiohttp.ClientError, OSError) as error:
            if deadline.expired():
                message = f"no whole reply within timeout={self.model.timeout:g} seconds"
                raise TryAgain(f"{message}; for slow replies, raise Model(timeout=...)", "timeout") from None
            connection.was_cut |= time.monotonic() - started > _SILENCE_THAT_GATEWAYS_CUT
            raise classify_connection(error, self._credentials.secrets()) from None
        return bytes(received if is_streamed else response.content)

    def _read(self, content: bytes, turn: Turn) -> Json:
        api = self._api
        try:
            data = api.join_stream(content) if is_stream(content) else json.loads(content)
            if error := chat.error_in(data[0] if isinstance(data, list) else data):
                raise Rejection(200, error, {})
            result = api.read(data, turn)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            shown = quote(content.decode(errors="replace"), self._credentials.secrets())
            raise TryAgain(f"the reply is not a completion: {shown}") from None
        reason = api.reason(data)
        if result["finish"] == Meaning.MALFORMED.value:
            return malformed(result, quote(reason, self._credentials.secrets()), api.replay_as_text)
        if result["finish"] == Meaning.BAD_SETTING.value:
            raise Problem(Meaning.BAD_SETTING, 200, f"the reply is {reason}").exception(self._service)
        return checked(result, turn, reason)
