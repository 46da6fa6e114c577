"""Reading a provider's error, and acting on what `quirks` says it means."""

import contextlib
import json
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qakit.engine.calls import Json
from qakit.engine.failures import Kind, RowFailed, TryAgain
from qakit.engine.retry import retry_after
from qakit.errors import QakitError
from qakit.models.quirks import Meaning, find_error
from qakit.text import redact, shorten

_ROW_PARAMETERS = ("", "messages", "input", "prompt")  # an error in any other would meet every row
_SEARCHED = 2_000  # characters of a message; the rest may be a whole prompt, quoted
_STOPS_RUN = {
    Meaning.NO_CREDIT: "No credit is left for {service} ({said}). Add some, then repeat the call: it resumes.",
    Meaning.BAD_KEY: (
        "The key for {service} was refused ({said}). OPENAI_API_KEY goes only to OpenAI or OPENAI_BASE_URL. For "
        "another server, pass Model(api_key=...), or name a variable with --api-key-env or --judge-api-key-env."
    ),
    Meaning.NO_MODEL: (
        "There is no model {service} ({said}). It may be misspelt or retired; check its name and the base URL, "
        "which usually ends in /v1."
    ),
    Meaning.BAD_SETTING: (
        "{service} refuses these settings ({said}). Change the parameters or api= of Model, or the server's flags."
    ),
}


@dataclass(eq=False)
class Rejection(Exception):
    """An error as it came, before it is classified. One inside a reply has the status 200."""

    status: int
    body: Any
    headers: Mapping[str, str]


class Problem(NamedTuple):
    """A classified error. `message` is the server's, fit to be shown."""

    meaning: Meaning
    status: int
    message: str
    after: float = 0.0
    generation: str = ""  # what the model wrote, where that is what the server rejected

    def exception(self, service: str) -> Exception:
        """Return the exception that retries the request, fails the row or stops the run."""
        said = f"HTTP {self.status}: {self.message}"
        match self.meaning:
            case meaning if meaning in _STOPS_RUN:
                return QakitError(_STOPS_RUN[meaning].format(service=service, said=said))
            case Meaning.FAULT | Meaning.GATEWAY_CUT:
                return TryAgain(said, "fault", self.after)
            case Meaning.THROTTLED | Meaning.UNAVAILABLE | Meaning.CROWDED:
                return TryAgain(said, self.meaning.value, self.after)
            case Meaning.NO_CAPACITY:
                return TryAgain(f"{said}; without service_tier there may be room", "no_capacity", self.after)
            case Meaning.OVERFLOW:
                return RowFailed(said, Kind.TOO_LONG)
            case Meaning.REFUSED:
                return RowFailed(said, Kind.REFUSED)
            case Meaning.SEND_BACK:
                return RowFailed(f'{said}. If the earlier turns were cached, run this task with cache="refresh".')
        return RowFailed(said)


def quote(said: object, secrets: Sequence[str | None]) -> str:
    """Return a server's text for an error message: shortened, and with secrets redacted."""
    return shorten(redact(str(said), secrets)).rstrip(".")


def classify(rejection: Rejection, secrets: Sequence[str | None], ruled_out: Container[Meaning]) -> Problem:
    """Classify an error. `ruled_out` are the meanings that cannot apply to the request that was sent."""
    detail = _innermost(rejection.body)
    code = detail.get("code")
    parameter = str(detail.get("param") or "")
    message = str(detail.get("message") or rejection.body)
    status = rejection.status
    if status == 200 and re.fullmatch(r"[45]\d\d", str(code)):  # its real status
        status = int(str(code))
    metadata = detail.get("metadata")
    limit = metadata.get("limit_source") if isinstance(metadata, dict) else ""
    words = shorten(f"{code} {detail.get('type')} {limit} {parameter} {message}", _SEARCHED)

    quirk = find_error(status, words, ruled_out)
    otherwise = Meaning.BAD_SETTING if _is_setting(parameter) else Meaning.UNGRADED
    return Problem(
        quirk.meaning if quirk else otherwise,
        status,
        quote(message, secrets),
        after=retry_after(rejection.headers),
        generation=str(detail.get("failed_generation") or ""),
    )


def _innermost(body: Any) -> Json:
    """Unwrap an error. Gemini's is in a list, and OpenRouter keeps its provider's own in `metadata.raw`."""
    if isinstance(body, str):
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(body)
    if isinstance(body, list) and body:
        return _innermost(body[0])
    if not isinstance(body, dict):
        return {"message": body}
    metadata = body.get("metadata")
    inner = metadata.get("raw") if isinstance(metadata, dict) else None
    if not inner and (isinstance(body.get("error"), dict) or not body.get("message")):
        inner = body.get("error")
    if not inner:
        return body
    found = {key: value for key, value in _innermost(inner).items() if value}
    status = body.get("code")
    if isinstance(status, int):  # it stays, and the inner code is looked up with the type
        found |= {"code": status, "type": f"{found.get('code')} {found.get('type')}"}
    return {**body, "message": inner, **found}


def _is_setting(parameter: str) -> bool:
    """Distinguish `reasoning.effort`, which the user set, from `messages[2].content`, which belongs to one row."""
    outermost = re.split(r"[.\[]", parameter)[0]
    return outermost not in _ROW_PARAMETERS


def classify_connection(error: BaseException, secrets: Sequence[str | None]) -> TryAgain:
    """Distinguish an unreachable server from one that dropped a request, and report the root cause."""
    import aiohttp

    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    reason = next((link for link in reversed(chain) if str(link)), error)
    message = f"{type(reason).__name__}: {quote(reason, secrets)}"
    if any(isinstance(link, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError) for link in chain):
        return TryAgain(message, "unreachable")
    return TryAgain(message)
