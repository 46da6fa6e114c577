"""A model at an OpenAI-compatible endpoint, reached through the `openai` SDK."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from qakit.engine.calls import Calls, Json, Request, RowUsage, always
from qakit.engine.failures import TryAgain
from qakit.engine.loop import shared_client
from qakit.errors import QakitError
from qakit.models import chat, responses
from qakit.models.credentials import Credentials, is_openai
from qakit.models.model import Model, with_key
from qakit.models.prices import Price, cost_function
from qakit.models.provider_errors import SchemaRefused, classify, classify_connection, quote
from qakit.models.turn import Turn

_CONNECT_SECONDS = 5.0


@dataclass
class _Connection:
    """What a run has built for one model, and learnt about its server."""

    client: Any
    key: str | None
    takes_schemas: bool = True


class Hosted:
    """The back end for a `Model` with an address."""

    is_cached = True
    max_concurrency: int | None = None

    def __init__(self, model: Model, price: Price | None, credentials: Credentials) -> None:
        self.model = model
        self.name = model.name
        self.is_priced = price is not None
        self._price = price
        self._credentials = credentials
        self._service = f"{model.name} at {model.base_url}"

    @property
    def _wire(self) -> ModuleType:
        return responses if self.model.api == "responses" else chat

    def describe(self) -> Json:
        model = self.model
        return {
            "model": model.name,
            "base_url": model.base_url,
            "api": model.api,
            "revision": model.revision,
            "params": model.params,
        }

    def require_key(self, kind: str) -> None:
        if not is_openai(self.model.base_url) or self._credentials.key():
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
        if not key:
            return self
        keyed = with_key(self.model, key)
        return Hosted(keyed, self._price, keyed._credentials)

    async def ask(
        self,
        turn: Turn,
        calls: Calls,
        usage: RowUsage,
        *,
        kind: str,
        number: int,
        keep: Callable[[Json], bool] = always,
    ) -> Json:
        model = self.model
        body = self._wire.body(model, turn)
        endpoint = [model.base_url, model.api, model.revision, *self._credentials.routing()]
        request = Request(
            kind,
            self.name,
            self._service,
            identity=[endpoint, body, number],
            send=functools.partial(self._send, turn, body, calls, kind),
            cost=cost_function(self._price),
            keep=keep,
        )
        return await calls.get(request, usage)

    async def _send(self, turn: Turn, body: Json, calls: Calls, kind: str) -> Json:
        """Make one attempt. A server that refuses a JSON schema is asked without one from then on."""
        connection = self._connection(calls, kind)
        if connection.takes_schemas or not turn.json_schema:
            try:
                return await self._post(connection.client, turn, body)
            except SchemaRefused:
                connection.takes_schemas = False
        turn = turn._replace(json_schema=None)
        return await self._post(connection.client, turn, self._wire.body(self.model, turn))

    def _connection(self, calls: Calls, kind: str) -> _Connection:
        # Weak, since a server makes a model for each client's key, and its Engine outlives them all.
        if Hosted not in calls.notes:
            calls.notes[Hosted] = WeakKeyDictionary()
        connections: WeakKeyDictionary[Model, _Connection] = calls.notes[Hosted]
        connection = connections.get(self.model)
        key = self._credentials.key()
        if connection is None or connection.key != key:
            self.require_key(kind)
            connection = _Connection(self._new_client(key), key)
            connections[self.model] = connection
        return connection

    def _new_client(self, key: str | None) -> Any:
        with _without_collecting():
            import httpx2
            import openai

        timeout = self.model.timeout
        limits = httpx2.Limits(max_connections=2**16, keepalive_expiry=15)  # qakit's own limiter bounds them
        return openai.AsyncOpenAI(
            api_key=key or "none",  # the SDK wants one even for a server that does not
            base_url=self.model.base_url,
            default_query=self._credentials.query,
            default_headers=self._credentials.headers,
            max_retries=0,
            timeout=httpx2.Timeout(timeout, connect=min(_CONNECT_SECONDS, timeout)),
            http_client=shared_client("openai", lambda: openai.DefaultAioHttpClient(limits=limits)),
        )

    async def _post(self, client: Any, turn: Turn, body: Json) -> Json:
        import aiohttp
        import openai

        wire = self._wire
        try:
            # Untyped: the SDK's reply objects cost more CPU than all the rest of a rollout, and validate nothing.
            # A whole address: joining a path to the base takes the SDK a seventh of its time.
            data = await client.post(f"{self.model.base_url}{wire.PATH}", body=body, cast_to=object)
        except openai.APIStatusError as error:
            raise self._classify(turn, error.status_code, error.body, error.response.headers) from None
        except (openai.APIConnectionError, aiohttp.ClientError, OSError) as error:
            raise classify_connection(error, self._credentials.secrets()) from None
        except ValueError:
            raise TryAgain("the reply is not JSON") from None
        try:
            if problem := data.get("error") or wire.error_in(data):
                raise self._classify(turn, 200, problem, {})
            reply: Json = wire.read(data, turn)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise TryAgain(f"the reply is not a completion: {quote(data, self._credentials.secrets())}") from None
        return reply

    def _classify(self, turn: Turn, status: int, error: Any, headers: Mapping[str, str]) -> Exception:
        return classify(
            status,
            error,
            headers,
            service=self._service,
            secrets=self._credentials.secrets(),
            asked_for_schema=bool(turn.json_schema),
        )


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """The SDK defines thousands of classes, and a quarter of its import time goes into looking for garbage in them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
