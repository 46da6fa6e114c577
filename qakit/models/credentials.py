"""Addresses, keys, and whatever else may be secret and so is never shown or stored."""

import base64
import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from qakit.errors import QakitError

OPENAI_URL = "https://api.openai.com/v1"
_SECRET_PARAMETER = re.compile("key|token|secret|sig|auth|code", re.IGNORECASE)  # as in ?api-key=...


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


def find_key(given: str | None, variable: str) -> str | None:
    """Return the key that was passed, or else the one in an environment variable."""
    key = (given or os.environ.get(variable) or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise QakitError(
            f"The key (api_key= or {variable}) holds a line break or a non-ASCII character. Copy it again."
        )
    return key or None


@dataclass(frozen=True, repr=False)
class Credentials:
    """A model's key, and the headers and query of its requests, which may hold further keys."""

    api_key: str | None
    password: str
    headers: dict[str, str]
    query: dict[str, Any]

    @classmethod
    def gather(cls, url: str, api_key: str | None, headers: dict[str, str], query: dict[str, Any]) -> "Credentials":
        """Add what the address holds, as in https://user:password@host/v1?api-key=..., to what was passed."""
        address = urlsplit(url)
        user = unquote(address.username or "")
        password = unquote(address.password or "")
        if user or password:
            login = base64.b64encode(f"{user}:{password}".encode()).decode()
            headers = {"Authorization": f"Basic {login}", **headers}
        return cls(api_key, password, headers, dict(parse_qsl(address.query)) | query)

    def key(self) -> str | None:
        return find_key(self.api_key, "OPENAI_API_KEY")

    def secrets(self) -> list[str | None]:
        """Return the values to redact from a server's messages."""
        return [self.key(), self.password, *self.headers.values(), *map(str, self.query.values())]

    def routing(self) -> list[tuple[str, Any]]:
        """Return the part of the query that may choose what answers, as opposed to who asks."""
        return sorted((name, value) for name, value in self.query.items() if not _SECRET_PARAMETER.search(name))
