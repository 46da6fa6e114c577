"""What providers' errors mean: wait and try again, fail the row, or stop the run."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from qakit.engine.failures import Kind, RowFailed, TryAgain
from qakit.engine.retry import retry_after
from qakit.errors import QakitError
from qakit.text import redact, shorten


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


# Each is looked for in an error's code, type, parameter and message.
_NO_CREDIT = _any_of(
    "insufficient_quota",
    "credit_balance_exhausted",
    "(spend|usage)_limit_exceeded",
)
_TOO_LONG = _any_of(
    "context[_ ](length|size|window)",  # context_length_exceeded
    "maximum (model|context) len",  # longer than the maximum model length of 4096
    "prompt is too long",
)
_CONTENT_FILTER = _any_of(
    "invalid_prompt",
    "bio_policy",
    "content_filter",
    "content_policy",
    "(input|prompt|content) was flagged",
)
_NO_MODEL = _any_of(
    "model_not_found",
    "not a valid model",
    "invalid model",
    r"model \S+ (does not exist|not found)",  # The model `qwen` does not exist
)
_NO_SCHEMA = _any_of(
    "response_format",
    "json.schema",
    r"text\.format",
    "structured.output",
    "grammar",
    "guided",  # guided decoding is not supported
)
_BAD_SETTING = _any_of(
    "unsupported_(parameter|value)",
    "unknown_parameter",
    "tool.choice",  # "auto" tool choice requires --enable-auto-tool-choice
    "not support tools",
    "--jinja",  # tools param requires --jinja flag
)
_ROW_PARAMETERS = ("", "messages", "input", "prompt")  # an error in any other would meet every row


class SchemaRefused(Exception):
    """The server cannot hold a reply to a JSON schema."""


def quote(said: object, secrets: Sequence[str | None]) -> str:
    """Make a server's words fit into a message."""
    return shorten(redact(str(said), secrets)).rstrip(".")


def classify(
    status: int,
    error: Any,
    headers: Mapping[str, str],
    *,
    service: str,
    secrets: Sequence[str | None],
    asked_for_schema: bool,
) -> Exception:
    """Give the exception for an error's status and body. The first check that fits decides."""
    detail = error if isinstance(error, dict) else {"message": error}
    code = detail.get("code")
    parameter = str(detail.get("param") or "")
    message = str(detail.get("message") or error)
    clues = f"{code} {detail.get('type')} {parameter} {message}"
    if status == 200:  # an error inside a 200 may carry its real status as its code
        if isinstance(code, int):
            status = code
        elif "rate_limit" in clues:
            status = 429
    said = f"HTTP {status}: {quote(message, secrets)}"

    if status == 402 or _NO_CREDIT.search(clues):
        return QakitError(f"No credit is left for {service} ({said}). Add some, then repeat the call: it resumes.")
    if status == 429 and "request too large" in message.lower():  # over the limit by itself, so waiting cannot help
        return RowFailed(said)
    if status == 429:
        return TryAgain(said, "throttled", retry_after(headers))
    if status == 413 or _TOO_LONG.search(clues):
        return RowFailed(said, Kind.TOO_LONG)
    if status in (200, 400, 403) and _CONTENT_FILTER.search(clues):
        return RowFailed(said, Kind.REFUSED)
    if status in (401, 403):
        return QakitError(f"The key for {service} was refused ({said}). Check OPENAI_API_KEY or Model(api_key=...).")
    if status in (404, 405, 410) or _NO_MODEL.search(clues):
        return QakitError(
            f"There is no model {service} ({said}). It may be misspelt or retired; check its name and the base URL, "
            "which usually ends in /v1."
        )
    if status == 200:
        return TryAgain(said, after=retry_after(headers))
    if asked_for_schema and _NO_SCHEMA.search(clues):
        return SchemaRefused()
    if _BAD_SETTING.search(clues) or (status < 500 and _is_setting(parameter)):
        return QakitError(
            f"{service} refuses these settings ({said}). Change the parameters or api= of Model, or the server's flags."
        )
    if status in (408, 409) or status >= 500:
        return TryAgain(said, after=retry_after(headers))
    return RowFailed(said)


def _is_setting(parameter: str) -> bool:
    """Tell `reasoning.effort`, which the user set, from `messages[2].content`, which belongs to one row."""
    outermost = re.split(r"[.\[]", parameter)[0]
    return outermost not in _ROW_PARAMETERS


def classify_connection(error: BaseException, secrets: Sequence[str | None]) -> TryAgain:
    """Tell a server that cannot be reached from one that dropped a request, and name the deepest cause."""
    import aiohttp

    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    reason = next((link for link in reversed(chain) if str(link)), error)
    message = f"{type(reason).__name__}: {quote(reason, secrets)}"
    if any(isinstance(link, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError) for link in chain):
        return TryAgain(message, "unreachable")
    return TryAgain(message)
