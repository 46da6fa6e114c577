"""Addresses, keys, and whatever else may be secret and so is never shown or stored."""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from qakit.errors import QakitError
from qakit.text import HIDDEN, is_secret_name, redact

OPENAI_URL = "https://api.openai.com/v1"
QUERY = "address's query"  # saved runs hold these words
# The names that only say who asks. Any other, even X-Routing-Key, may choose what answers.
_ONLY_AUTHENTICATES = re.compile(
    r"""
      (x.)? (key|token|code|sig|auth)
    | .* ( (api|access|auth|subscription|secret|functions).?key | (api|access|auth|bearer|security).?token
         | authorization | secret | password | signature | cookie )
    """,
    re.IGNORECASE | re.VERBOSE,
)


def check_address(url: str) -> str:
    """Validate an http(s) address, and return it without any credentials."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (ValueError, AttributeError):
        valid = False
    if not valid:
        raise QakitError("base_url must be an http or https address, such as http://127.0.0.1:8000/v1.")
    host_and_port = parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{host_and_port}{parts.path.rstrip('/')}"


def is_openai(base_url: str | None) -> bool:
    host = urlsplit(base_url or "").hostname or ""
    return host.endswith("api.openai.com")


def is_openrouter(base_url: str | None) -> bool:
    return urlsplit(base_url or "").hostname == "openrouter.ai"


def default_url() -> str:
    return os.environ.get("OPENAI_BASE_URL") or OPENAI_URL


def is_default_service(base_url: str) -> bool:
    """Return whether OPENAI_API_KEY is meant for an address: OpenAI's, or this process's OPENAI_BASE_URL."""
    return is_openai(base_url) or is_same_address(base_url, default_url())


def is_same_address(one: str, other: str) -> bool:
    def place(url: str) -> tuple[object, ...]:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        return parts.scheme, parts.hostname, port, parts.path.rstrip("/")

    try:
        return place(one) == place(other)
    except ValueError:
        return False


def find_key(given: str | None, variable: str) -> str | None:
    """Return the key that was passed, or else the one in an environment variable."""
    key = (given or os.environ.get(variable) or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise QakitError(
            f"The key (api_key= or {variable}) holds a line break or a non-ASCII character. Copy it again."
        )
    return key or None


def redacted(value: Any, is_secret: bool = False) -> Any:
    """Return a model's parameters as they may be shown and saved."""
    if isinstance(value, dict):
        return {name: redacted(item, is_secret or is_secret_name(str(name))) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item, is_secret) for item in value]
    if isinstance(value, str):
        return HIDDEN if is_secret else redact(value)
    return value


def _hidden_in(value: Any, shown: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each parameter that `redacted` has changed."""
    if isinstance(value, dict):
        for inner in value:
            yield from _hidden_in(value[inner], shown[inner], str(inner))
    elif isinstance(value, list | tuple):
        for item, item_shown in zip(value, shown, strict=True):
            yield from _hidden_in(item, item_shown, name)
    elif value != shown:
        yield name, value


def _custom_headers() -> dict[str, str]:
    """Return the headers that the SDK adds from its variable."""
    lines = (line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    return {name.strip(): value.strip() for name, colon, value in lines if colon}


@dataclass(frozen=True, repr=False)
class Credentials:
    """A model's key, and the other parts of its requests that may hold keys."""

    url: str
    api_key: str | None
    key_variable: str | None
    password: str
    headers: dict[str, str]
    query: dict[str, Any]
    in_body: list[tuple[str, str]]

    @classmethod
    def gather(
        cls,
        url: str,
        api_key: str | None,
        key_variable: str | None,
        headers: dict[str, str],
        query: dict[str, Any],
        params: dict[str, Any],
    ) -> "Credentials":
        """Add what the address holds, as in https://user:password@host/v1?api-key=..., to what was passed."""
        address = urlsplit(url)
        user = unquote(address.username or "")
        password = unquote(address.password or "")
        if user or password:
            login = base64.b64encode(f"{user}:{password}".encode()).decode()
            headers = {"Authorization": f"Basic {login}", **headers}
        query = dict(parse_qsl(address.query)) | query
        return cls(url, api_key, key_variable, password, headers, query, list(_hidden_in(params, redacted(params))))

    def key(self) -> str | None:
        """Return the key for this address. Variables are read in the process that sends, such as a Dask worker."""
        if self.api_key:
            return find_key(self.api_key, "OPENAI_API_KEY")
        if not self.key_variable:
            return find_key(None, "OPENAI_API_KEY") if is_default_service(self.url) else None
        if key := find_key(None, self.key_variable):
            return key
        # The name is not quoted, since it may be the key itself, passed by mistake.
        raise QakitError(
            f"The variable that should hold the key for {check_address(self.url)} is not set. Export it, and pass "
            "its name, without a $, as api_key_env=, --api-key-env or --judge-api-key-env."
        )

    def own_headers(self) -> dict[str, str]:
        """Return the user's headers and the key's. The SDK wants a key even for a server that does not."""
        if any(name.lower() == "authorization" for name in self.headers):
            return self.headers
        return {"Authorization": f"Bearer {self.key() or 'none'}", **self.headers}

    def withheld_headers(self) -> list[str]:
        """Return the headers that the SDK fills from OPENAI_ variables, where this address must not get them."""
        if is_default_service(self.url):
            return []
        own = {name.lower() for name in self.own_headers()}
        filled = ("OpenAI-Organization", "OpenAI-Project", *_custom_headers())
        return [name for name in filled if name.lower() not in own]

    def secrets(self) -> list[str | None]:
        """Return the values to redact from a server's messages."""
        values = [str(value) for _, value in (*self.headers.items(), *self.query.items(), *self.in_body)]
        return [self.key(), self.password, *values, *(value.partition(" ")[2] for value in values)]  # "Bearer ..."

    def routing(self) -> dict[str, list[tuple[str, Any]]]:
        """Return the parts of a request that may choose what answers, as opposed to who asks."""
        headers = (_custom_headers() if is_default_service(self.url) else {}) | self.headers
        parts: dict[str, Iterable[tuple[str, Any]]] = {
            QUERY: self.query.items(),
            "headers": [(name.lower(), str(value)) for name, value in headers.items()],
            "keys": self.in_body,
        }
        return {
            part: sorted((name, value) for name, value in pairs if not _ONLY_AUTHENTICATES.fullmatch(name))
            for part, pairs in parts.items()
        }
