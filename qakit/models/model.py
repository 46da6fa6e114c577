"""`Model`: the settings of one model. It holds no live client, so it pickles."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal
from urllib.parse import urlsplit

from qakit.errors import QakitError
from qakit.models.credentials import Credentials, check_address, default_url, is_openai, redacted
from qakit.models.prices import FREE, find_price

_RESERVED = ("messages", "input", "tools", "model", "n")
_TIMEOUT = 600.0
_FLEX_TIMEOUT = 900.0  # as OpenAI's guide has it


class Model:
    """A model at any OpenAI-compatible endpoint, or the embedded one: "local" or "local:<hub id or folder>".

    OPENAI_API_KEY goes only to OpenAI or OPENAI_BASE_URL. For any other server pass `api_key`, or name the variable
    that holds it in `api_key_env`.

    `api` is "responses" at OpenAI's own address and "chat" elsewhere, unless given. `price` is (input, output), with
    cached input and cache writes if they differ, in dollars per million tokens. `revision` tells apart checkpoints
    served under one name. `timeout` bounds a whole request: 600 seconds, or 900 with `service_tier="flex"`, which
    halves OpenAI's price. Replies are streamed once a gateway has cut a request, or as `stream` says.
    `constrain=False` switches off the embedded model's constrained decoding. Other keywords, such as `temperature`,
    are sent with each request; no other sampling parameter is.

    >>> qa.Model("Qwen/Qwen3-8B", base_url="http://127.0.0.1:8000/v1", temperature=0.6)
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        api: Literal["responses", "chat"] | None = None,
        price: Sequence[float] | Mapping[str, float] | None = None,
        revision: str | None = None,
        timeout: float | None = None,
        constrain: bool = True,
        service_tier: str | None = None,
        stream: bool | None = None,
        **params: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise QakitError(f'A model\'s name must be text, such as "gpt-6-luna" or "local", not {name!r}.')
        if api not in (None, "responses", "chat"):
            raise QakitError(f'api must be "responses" or "chat", not {api!r}.')
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise QakitError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        for reserved in _RESERVED:
            if reserved in params:
                raise QakitError(f"qakit sets `{reserved}` itself. See run_agent's samples=, tools= and system=.")
        self.name = name
        self.revision = revision
        self.constrain = constrain

        embedded = not base_url and (name == "local" or name.startswith("local:"))
        self.base_url: str | None = None
        self.api: str | None = None
        url = ""
        if not embedded:
            url = base_url or default_url()
            self.base_url = check_address(url)
            self.api = api or ("responses" if is_openai(self.base_url) else "chat")

        headers = _take(params, "default_headers", "extra_headers")
        headers |= {name: str(value) for name, value in headers.items() if isinstance(value, int | float)}
        query = _take(params, "default_query", "extra_query")
        self.params = _take(params, "extra_body")
        self.params |= {key: value for key, value in params.items() if value is not None}
        try:
            json.dumps(self.params, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise QakitError(f"A model's parameters must be plain JSON values ({error}).") from None
        self._credentials = Credentials.gather(url, api_key, api_key_env, headers, query, self.params)

        if self.params.get("background"):
            raise QakitError(
                "background=True starts a job that qakit would not collect. Leave it out; for slow replies, "
                "pass stream=True and a longer timeout=."
            )

        if "reasoning_effort" in self.params and urlsplit(url).hostname == "api.anthropic.com":
            raise QakitError(
                "Anthropic's endpoint ignores reasoning_effort, so the run would record an effort that it never had. "
                "Leave it out."
            )

        # These change how a reply arrives and what it costs, but not the reply, so they stay out of `params`.
        self.service_tier = self.params.pop("service_tier", service_tier)
        self.stream = self.params.pop("stream", stream)
        if not isinstance(self.service_tier, str | None):
            raise QakitError(f'service_tier must be a name such as "flex", not {self.service_tier!r}.')
        if not isinstance(self.stream, bool | None):
            raise QakitError(f"stream must be True, False or None, not {self.stream!r}.")
        self.timeout = timeout or (_FLEX_TIMEOUT if self.service_tier == "flex" else _TIMEOUT)

        self._price = FREE if embedded and price is None else find_price(name, price)

    def __repr__(self) -> str:
        settings = {"base_url": self.base_url, "api": self.api, "revision": self.revision, **self.params}
        settings |= {"service_tier": self.service_tier, "stream": self.stream}
        if not self.constrain:
            settings["constrain"] = False
        keywords = [f"{key}={value!r}" for key, value in redacted(settings).items() if value is not None]
        return f"Model({', '.join([repr(self.name), *keywords])})"


def _take(params: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove the SDK's own mappings from the parameters, and merge them."""
    merged: dict[str, Any] = {}
    for name in names:
        merged.update(params.pop(name, None) or {})
    return merged
