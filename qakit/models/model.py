"""`Model`: the settings of one model. It holds no live client, so it pickles."""

import base64
import copy
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from qakit.errors import QakitError
from qakit.models.prices import Price, find_price

OPENAI_URL = "https://api.openai.com/v1"
_RESERVED = ("messages", "input", "tools", "stream", "model", "n")


def check_address(url: str) -> str:
    """Refuse what is not an http(s) address, and give it without any credentials it holds."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (ValueError, AttributeError):
        valid = False
    if not valid:
        raise QakitError("base_url must be an http or https address, such as http://127.0.0.1:8000/v1.")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def find_key(given: str | None, variable: str) -> str | None:
    key = (given or os.environ.get(variable) or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise QakitError(
            f"The key (api_key= or {variable}) holds a line break or a non-ASCII character. Copy it again."
        )
    return key or None


class Model:
    """A model at any OpenAI-compatible endpoint, or the embedded one: "local" or "local:<hub id or folder>".

    `api` is "responses" at OpenAI's own address and "chat" elsewhere, unless given. `price` is (input, output) or
    (input, output, cached input) in dollars per million tokens. `revision` tells apart checkpoints served under one
    name. `timeout` is in seconds per request. `constrain=False` switches off the embedded model's constrained decoding.
    Other keywords, such as `temperature`, are sent with each request; no other sampling parameter is.

    >>> qa.Model("Qwen/Qwen3-8B", base_url="http://127.0.0.1:8000/v1", temperature=0.6)
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["responses", "chat"] | None = None,
        price: Sequence[float] | Mapping[str, float] | None = None,
        revision: str | None = None,
        timeout: float = 600.0,
        constrain: bool = True,
        **params: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise QakitError(f'A model\'s name must be text, such as "gpt-6-luna" or "local", not {name!r}.')
        if api not in (None, "responses", "chat"):
            raise QakitError(f'api must be "responses" or "chat", not {api!r}.')
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise QakitError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        if taken := [key for key in _RESERVED if key in params]:
            raise QakitError(f"qakit sets `{taken[0]}` itself. See run_agent's samples=, tools= and system=.")
        self.name, self.revision, self.timeout, self.constrain = name, revision, timeout, constrain
        self._embedded = not base_url and (name == "local" or name.startswith("local:"))
        url = OPENAI_URL if self._embedded else base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        self.base_url = None if self._embedded else check_address(url)
        self._at_openai = (urlsplit(self.base_url or "").hostname or "").endswith("api.openai.com")
        self.api = None if self._embedded else api or ("responses" if self._at_openai else "chat")
        self._api_key = api_key
        # Headers and the query may hold keys, so they are kept apart from what is shown and stored.
        self._headers = {**(params.pop("default_headers", None) or {}), **(params.pop("extra_headers", None) or {})}
        address = urlsplit(url)
        self._password = unquote(address.password or "")
        if address.username or address.password:
            login = f"{unquote(address.username or '')}:{self._password}"
            self._headers.setdefault("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
        self._query = dict(parse_qsl(address.query))
        self._query |= {**(params.pop("default_query", None) or {}), **(params.pop("extra_query", None) or {})}
        self.params = {**(params.pop("extra_body", None) or {}), **{k: v for k, v in params.items() if v is not None}}
        try:
            json.dumps(self.params, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise QakitError(f"A model's parameters must be plain JSON values ({error}).") from None
        self._price = Price(0, 0, 0, 0) if self._embedded and price is None else find_price(name, price)

    def _describe(self) -> dict[str, Any]:
        """The settings that decide the replies, without secrets."""
        if self._embedded:
            return {"model": self.name, "revision": self.revision, "constrained": self.constrain, "params": self.params}
        where = {"base_url": self.base_url, "api": self.api}
        return {"model": self.name, **where, "revision": self.revision, "params": self.params}

    def _routing(self) -> list[tuple[str, str]]:
        """The part of the query that may choose what answers, as opposed to who asks."""
        return sorted(
            item for item in self._query.items() if not re.search("key|token|secret|sig|auth|code", item[0], re.I)
        )

    def _key(self) -> str | None:
        return find_key(self._api_key, "OPENAI_API_KEY")

    def _with_key(self, api_key: str | None) -> "Model":
        keyed = copy.copy(self)
        keyed._api_key = api_key or self._api_key
        return keyed

    def __repr__(self) -> str:
        shown = {"base_url": self.base_url, "api": self.api, "revision": self.revision, **self.params}
        shown |= {} if self.constrain else {"constrain": False}
        return f"Model({self.name!r}" + "".join(f", {k}={v!r}" for k, v in shown.items() if v is not None) + ")"
