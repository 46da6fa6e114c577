"""Telling the failure of the service behind a user's tool from the model's mistake in calling it."""

import errno
import re
import socket

from qakit.engine.failures import Cause, RowFailed, TryAgain
from qakit.text import explain

# Clients share no base class, and importing each to ask would be slow, so their classes are known by name.
_TIMEOUT = re.compile(r"\w*Timeout(Error|Exception)?")  # not subprocess's TimeoutExpired: the model's code ran too long
_NETWORK_FAULT = re.compile(
    r"""
    \w* Connect(ion)? (Error|Failure)                              # Python, requests, aiohttp, openai, redis
    | NetworkError | RemoteProtocolError | ProxyError              # httpx
    | IncompleteRead | ChunkedEncodingError | ClientPayloadError   # a reply that broke off
    | gaierror                                                     # a name that could not be looked up
    """,
    re.VERBOSE,
)
# Database drivers, and tools that raise an error of their own, say it only in words.
_OUTAGE_WORDS = re.compile(r"connection (refused|reset)|service unavailable|bad gateway|gateway time-?out", re.I)
_NO_ROUTE = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)
_KEY_OR_CREDIT = (401, 402, 407)


def service_failure(tool: str, error: BaseException, arguments: str) -> TryAgain | RowFailed | None:
    """Return what to raise if a tool's error is its service's doing, and None if the model is to be told."""
    said = explain(error)
    chain = _chain(error)
    has_address = "://" in arguments
    if has_address and any(isinstance(each, socket.gaierror) and each.errno == socket.EAI_NONAME for each in chain):
        return None  # the model named a site that does not exist
    for link in chain:
        if status := _http_status(link):
            if status in _KEY_OR_CREDIT:
                return RowFailed(f"The service behind the tool {tool} refused it ({said}).")
            cause: Cause = "unavailable" if status == 503 else "fault"
            return TryAgain(said, cause) if status in (408, 429) or status >= 500 else None
        classes = [each.__name__ for each in type(link).__mro__]
        if any(map(_TIMEOUT.fullmatch, classes)):
            return TryAgain(said, "timeout")
        if any(map(_NETWORK_FAULT.fullmatch, classes)) or getattr(link, "errno", None) in _NO_ROUTE:
            return TryAgain(said)
    words = _OUTAGE_WORDS.search(said)
    return TryAgain(said) if words and words[0].lower() not in arguments.lower() else None


def _chain(error: BaseException) -> list[BaseException]:
    """List an error and those behind it, the outermost first."""
    found = [error]
    for link in found:
        behind = [link.__cause__ or link.__context__, *(link.exceptions if isinstance(link, ExceptionGroup) else ())]
        found += [each for each in behind if each is not None and each not in found]
    return found


def _http_status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None
