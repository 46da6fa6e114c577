"""Sending a request through the `openai` SDK, and telling its failures apart."""

import contextlib
import gc
import re
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from qakit.engine.calls import Calls, Json
from qakit.engine.loop import shared_client
from qakit.engine.retry import RowFailed, TooLong, TryAgain, retry_after
from qakit.errors import QakitError
from qakit.models import chat, responses
from qakit.models.model import Model
from qakit.models.turn import Turn
from qakit.text import redact, shorten

_CONNECT_SECONDS = 5.0
_TOO_LONG = re.compile(r"context[_ ](length|size|window)|maximum (model|context) len|prompt is too long", re.I)
_REFUSED = re.compile(
    r"invalid_prompt|bio_policy|content_filter|content_policy|(input|prompt|content) was flagged", re.I
)
_NO_MODEL = re.compile(r"model_not_found|not a valid model|invalid model|model \S+ (does not exist|not found)", re.I)
_NO_CREDIT = re.compile(r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_exceeded")
_SETTING = re.compile(r"unsupported_(parameter|value)|unknown_parameter|tool.choice|not support tools|--jinja", re.I)
_SCHEMA = re.compile(r"response_format|json.schema|text\.format|structured.output|grammar|guided", re.I)


class _NoSchema(Exception):
    """The server cannot hold a reply to a JSON schema."""


def wire_of(model: Model) -> ModuleType:
    return responses if model.api == "responses" else chat


def require_key(model: Model, kind: str) -> None:
    if not model._at_openai or model._key():
        return
    if kind == "judge":
        raise QakitError(
            f"The judge {model.name} needs a key. Set OPENAI_API_KEY, or name another grader: "
            "grade(runs, [Rules(), Overlap()]) or `--judge offline` needs none."
        )
    raise QakitError(
        f'{model.name} needs a key. Set OPENAI_API_KEY, give the base URL of your own server, or use the model "local".'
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


def _client(model: Model, calls: Calls, kind: str) -> Any:
    if model not in calls.notes:
        require_key(model, kind)
        with _without_collecting():
            import httpx2
            import openai

        # qakit's own window bounds the connections.
        limits = httpx2.Limits(max_connections=2**16, keepalive_expiry=15)
        calls.notes[model] = openai.AsyncOpenAI(
            api_key=model._key() or "none",  # the SDK wants one even for a server that does not
            base_url=model.base_url,
            default_query=model._query,
            default_headers=model._headers,
            max_retries=0,
            timeout=httpx2.Timeout(model.timeout, connect=min(_CONNECT_SECONDS, model.timeout)),
            http_client=shared_client("openai", lambda: openai.DefaultAioHttpClient(limits=limits)),
        )
    return calls.notes[model]


async def send(model: Model, turn: Turn, body: Json, calls: Calls, kind: str) -> Json:
    """Make one attempt. A server that refuses a JSON schema is asked without one from then on."""
    no_schema = (model, "no schema")
    if not (turn.json_schema and no_schema in calls.notes):
        try:
            return await _post(model, turn, body, _client(model, calls, kind))
        except _NoSchema:
            calls.notes[no_schema] = True
    turn = turn._replace(json_schema=None)
    return await _post(model, turn, wire_of(model).body(model, turn), _client(model, calls, kind))


async def _post(model: Model, turn: Turn, body: Json, client: Any) -> Json:
    import aiohttp
    import openai

    wire = wire_of(model)
    try:
        # Untyped: the SDK's reply objects cost more CPU than all the rest of a rollout, and validate nothing.
        # A whole address: joining a path to the base takes the SDK a seventh of its time.
        data = await client.post(f"{model.base_url}{wire.PATH}", body=body, cast_to=object)
    except openai.APIStatusError as error:
        raise _classify(model, turn, error.status_code, error.body, error.response.headers) from None
    except (openai.APIConnectionError, aiohttp.ClientError, OSError) as error:
        raise _connection_problem(model, error) from None
    except ValueError:
        raise TryAgain("the reply is not JSON") from None
    try:
        if problem := data.get("error") or wire.error_in(data):
            raise _classify(model, turn, 200, problem, {})
        result: Json = wire.read(data, turn)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise TryAgain(f"the reply is not a completion: {_quote(model, data)}") from None
    return result


def _connection_problem(model: Model, error: BaseException) -> TryAgain:
    import aiohttp

    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    never = any(isinstance(e, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError) for e in chain)
    reason = next((e for e in reversed(chain) if str(e)), error)
    return TryAgain(f"{type(reason).__name__}: {_quote(model, reason)}", "unreachable" if never else "fault")


def _quote(model: Model, said: object) -> str:
    secrets = [model._key(), model._password, *model._headers.values(), *map(str, model._query.values())]
    return shorten(redact(str(said), secrets)).rstrip(".")


def _classify(model: Model, turn: Turn, status: int, error: Any, headers: Mapping[str, str]) -> Exception:
    """Decide between waiting, failing the row and stopping the run."""
    detail = error if isinstance(error, dict) else {"message": error}
    code, param = detail.get("code"), str(detail.get("param") or "")
    message = str(detail.get("message") or error)
    clues = f"{code} {detail.get('type')} {param} {message}"
    if status == 200:  # an error inside a 200 may carry its real status as its code
        status = code if isinstance(code, int) else 429 if "rate_limit" in clues else 200
    said = f"HTTP {status}: {_quote(model, message)}"
    where = f"{model.name} at {model.base_url}"
    if status == 402 or _NO_CREDIT.search(clues):
        return QakitError(f"No credit is left for {where} ({said}). Add some, then repeat the call: it resumes.")
    if status == 429:
        if "request too large" in message.lower():
            return RowFailed(said)
        return TryAgain(said, "throttled", retry_after(headers))
    if status == 413 or _TOO_LONG.search(clues):
        return TooLong(said)
    if status in (200, 400, 403) and _REFUSED.search(clues):
        return RowFailed(said, "refused")
    if status in (401, 403):
        return QakitError(f"The key for {where} was refused ({said}). Check OPENAI_API_KEY or Model(api_key=...).")
    if status in (404, 405, 410) or _NO_MODEL.search(clues):
        return QakitError(
            f"There is no model {where} ({said}). It may be misspelt or retired; check its name and the base URL, "
            "which usually ends in /v1."
        )
    if status != 200 and turn.json_schema and _SCHEMA.search(clues):
        return _NoSchema()
    setting = re.split(r"[.\[]", param)[0] not in ("", "messages", "input", "prompt")
    if status != 200 and (_SETTING.search(clues) or (setting and status < 500)):
        return QakitError(
            f"{where} refuses these settings ({said}). Change the parameters or api= of Model, or the server's flags."
        )
    if status in (200, 408, 409) or status >= 500:
        return TryAgain(said, after=retry_after(headers))
    return RowFailed(said)
