"""Web search and page text through Tavily."""

import asyncio
import copy
import functools
import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from qakit.engine import loop
from qakit.engine.calls import Calls, Json, Request, RowUsage
from qakit.engine.engine import Engine
from qakit.engine.failures import RowFailed, TryAgain
from qakit.engine.retry import retry_after
from qakit.errors import QakitError
from qakit.models.credentials import check_address, find_key, is_same_address
from qakit.search.backend import RESULTS, Action, is_final
from qakit.text import explain, redact, shorten

_URL = "https://api.tavily.com"
_LONGEST_QUERY = 1_500
_MOST_EXCLUDED = 150  # domains in one search
# Credits per call by Tavily's price list. It bills pages five at a time, so a reply's own count is often 0.
_CREDITS = {"search": 1.0, "fetch": 0.4}
# Why an extraction failed. Only a fault of the page is told to the model, as in "404 Not Found".
_SERVICE_FAULT = re.compile(r"time.?out|timed.out|internal|unavailable|rate.limit|\b(429|5\d\d)\b", re.IGNORECASE)
_PAGE_FAULT = re.compile(
    r"""
      failed.to.(fetch|retrieve|extract) | (could.not|unable.to).(fetch|retrieve|extract)
    | not.found | not.exist | no.such | resolve | invalid | \b4\d\d\b            # it is not there
    | denied | forbidden | unauthorized | blocked | robots | paywall             # it is closed
    | unsupported | not.supported | too.large | empty | no.content               # it has no text
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ADDRESS = re.compile(r"\w+://\S+")


class Tavily:
    """Search the web through Tavily. The key is `api_key` or, at Tavily's own address, TAVILY_API_KEY.

    `keyless=True` chooses Tavily's capped free access instead. `price` is dollars per credit; `timeout` is in seconds.

    >>> qa.run_agent(tasks, "gpt-6-luna", search=qa.Tavily())
    """

    def __init__(
        self,
        api_key: str | None = None,
        *,
        base_url: str | None = None,
        keyless: bool = False,
        price: float = 0.008,
        timeout: float = 60.0,
    ) -> None:
        self._api_key = api_key
        self._url = base_url or _URL
        self.base_url = check_address(self._url)
        self.keyless = keyless
        self.price = price
        self.timeout = timeout
        self.cache_key = f"tavily {self.base_url}"

    def __repr__(self) -> str:
        keyless = ", keyless=True" if self.keyless else ""
        return f"Tavily(base_url={self.base_url!r}{keyless})"

    def search(self, query: str) -> list[Json]:
        """Return five results, each with `title`, `url` and `snippet`."""
        results: list[Json] = self._now("search", query)["results"]
        return results

    def fetch(self, url: str) -> str:
        """Return a page's text."""
        return str(self._now("fetch", url)["text"])

    def _search_backend(self) -> "TavilyBackend":
        return TavilyBackend(self)

    def _now(self, action: Action, text: str) -> Json:
        """Make one call outside any run."""
        backend = self._search_backend()
        try:
            reply = Engine().run(lambda calls: calls.get(backend.request(action, text, (), calls), RowUsage()))
        except RowFailed as failure:
            raise QakitError(f"{failure} Try again later.") from None
        if "problem" in reply:
            raise LookupError(reply["problem"])
        return reply


class TavilyBackend:
    """Tavily's API as a `SearchBackend`."""

    results = RESULTS

    def __init__(self, settings: Tavily) -> None:
        self.settings = settings
        self.name = type(settings).__name__
        self.cache_key = settings.cache_key
        self._service = f"Tavily at {settings.base_url}"
        self._is_tavily = is_same_address(settings.base_url, _URL)

    def with_key(self, key: str) -> "TavilyBackend":
        if not self._is_tavily and (self.settings._api_key or self.settings.keyless):
            return self  # another service, which needs no key of Tavily's
        keyed = copy.copy(self.settings)
        keyed._api_key = key
        keyed.keyless = False
        return TavilyBackend(keyed)

    def request(self, action: Action, text: str, blocked: Sequence[str], calls: Calls) -> Request:
        options: Json
        if action == "search":
            hosts = [entry for entry in blocked if "/" not in entry][:_MOST_EXCLUDED]
            options = {"query": text, "search_depth": "basic", "max_results": RESULTS, "exclude_domains": hosts or None}
        else:
            options = {"urls": [text], "extract_depth": "advanced", "format": "text"}  # tables need advanced
        send = functools.partial(self._send, action, options)
        is_free = self.settings.keyless or not self.settings.price
        cost = None if is_free else self._cost  # a free call is made whatever the budget
        identity = [self.cache_key, options]
        return Request(action, "tavily", self._service, identity, send, cost=cost, final=is_final)

    @functools.cached_property
    def _proxy(self) -> str | None:
        """Return the proxy that Tavily's SDK would use, which it leaves to a client that brings its own transport."""
        from urllib.request import getproxies, proxy_bypass

        address = urlsplit(self.settings.base_url)
        proxy = os.environ.get(f"TAVILY_{address.scheme.upper()}_PROXY")
        if not proxy and not proxy_bypass(address.netloc):
            proxies = getproxies()
            proxy = proxies.get(address.scheme) or proxies.get("all")
        if proxy and "://" not in proxy:
            return f"http://{proxy}"
        return proxy

    def _cost(self, reply: Json) -> float:
        return float(reply.get("credits", 0)) * self.settings.price

    def _key(self) -> str | None:
        if self.settings.keyless:
            return None
        if not (self.settings._api_key or self._is_tavily):
            raise QakitError(
                f"TAVILY_API_KEY goes only to Tavily's own address. For {self.settings.base_url}, pass "
                "Tavily(api_key=...), or keyless=True if it needs no key."
            )
        key = find_key(self.settings._api_key, "TAVILY_API_KEY")
        if not key:
            raise QakitError(
                "Web search needs a key. Set TAVILY_API_KEY, or pass search=Tavily(keyless=True), "
                "search=Library(folder) or search=False."
            )
        return key

    async def _send(self, action: Action, options: Json) -> Json:
        key = self._key()
        if len(options.get("query", "")) > _LONGEST_QUERY:
            return {"problem": f"The query is too long. Use at most {_LONGEST_QUERY:,} characters."}
        import httpx
        import tavily

        async def check(response: httpx.Response) -> None:
            # The SDK's exceptions drop the status and Retry-After, and their names mislead.
            if response.status_code != 200:
                await response.aread()
                raise self._classify(response, key)

        async def prepare(request: httpx.Request) -> None:
            request.extensions["timeout"]["read"] = None  # it would start again with every byte
            if key is None:
                request.headers.pop("Authorization", None)
                request.headers["X-Tavily-Access-Mode"] = "keyless"
            if not self._is_tavily:  # the SDK fills these from TAVILY_ variables
                request.headers.pop("X-Project-ID", None)
                request.headers.pop("X-Tavily-Orgid", None)

        pool = loop.shared_client(f"tavily {self._proxy}", self._new_pool)
        http = httpx.AsyncClient(transport=pool, event_hooks={"request": [prepare], "response": [check]})
        client = tavily.AsyncTavilyClient(api_key=key, api_base_url=self.settings._url, client=http)
        if action == "search":
            call, read = client.search, _read_results
        else:
            call, read = client.extract, _read_page
        timeout = self.settings.timeout
        try:
            async with asyncio.timeout(timeout * 1.25):  # a little longer than the server is asked to wait
                return read(await call(**options, include_usage=True, timeout=min(timeout, 60)))
        except TimeoutError:
            raise TryAgain(f"no whole reply within timeout={timeout:g} seconds", "timeout") from None
        except _Rejected as rejection:
            return {"problem": str(rejection)}
        except (httpx.HTTPError, tavily.errors.TimeoutError, ValueError, AttributeError, KeyError, TypeError) as error:
            raise TryAgain(explain(error, [key])) from None

    def _new_pool(self) -> Any:
        import httpx

        try:
            return httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None), proxy=self._proxy)
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise QakitError(
                f"The proxy for Tavily cannot be used ({explain(error, [self._proxy])}). "
                "Check TAVILY_HTTPS_PROXY and HTTPS_PROXY."
            ) from None

    def _classify(self, response: Any, key: str | None) -> Exception:
        status = response.status_code
        said = f"HTTP {status}: {shorten(redact(response.text, [key]))}"
        if status == 401:
            return QakitError(f"Tavily refused the key ({said}). Check TAVILY_API_KEY or Tavily(api_key=...).")
        if status == 403 and not _is_tavilys_error(response):
            return RowFailed(f"A firewall or a proxy refused the request to {self._service} ({said}).")
        keyless_cap_reached = self.settings.keyless and status == 429 and "retry_after_seconds" in response.text
        if status in (402, 403, 432, 433) or keyless_cap_reached:
            return QakitError(
                f"Tavily's usage limit is reached ({said}). Raise the plan's limit or use another key, then repeat "
                "the call: it resumes."
            )
        if status in (404, 405):
            return QakitError(f"There is no Tavily service at {self.settings.base_url} ({said}). Check base_url.")
        if status in (408, 429) or status >= 500:
            return TryAgain(said, "throttled" if status == 429 else "fault", retry_after(response.headers))
        if status in (400, 413, 414):
            return _Rejected(f"The search service rejected this input ({said}).")
        return RowFailed(f"{self._service} failed ({said}).")


class _Rejected(Exception):
    """The model's query or address was bad."""


def _is_tavilys_error(response: Any) -> bool:
    """Tavily's errors are {"detail": {"error": ...}}, and those of keyless access {"error": {"code": ...}}."""
    try:
        body = response.json()
        return "detail" in body or "code" in body["error"]
    except (ValueError, LookupError, TypeError):
        return False


def _read_results(data: Json) -> Json:
    results = [{"title": hit.get("title"), "url": hit["url"], "snippet": hit.get("content")} for hit in data["results"]]
    if not results and "query" not in data:  # the SDK supplies empty results for any JSON at all
        raise ValueError(f"not a search reply: {data}")
    usage = data.get("usage") or {}
    return {"results": results, "credits": usage.get("credits") or _CREDITS["search"]}


def _read_page(data: Json) -> Json:
    pages = data["results"]
    if pages and (text := pages[0].get("raw_content") or "").strip():
        return {"text": text, "credits": _CREDITS["fetch"]}
    failures = data["failed_results"]
    if not pages and not failures:
        raise ValueError(f"not an extract reply: {data}")
    reason = str(failures[0].get("error")) if failures else "it is empty"
    if not _is_page_fault(reason):
        raise TryAgain(f"the page was not extracted: {shorten(redact(reason))}")
    return {"problem": f"The page could not be read: {redact(reason)}"}


def _is_page_fault(reason: str) -> bool:
    words = _ADDRESS.sub("", reason)
    return bool(_PAGE_FAULT.search(words)) and not _SERVICE_FAULT.search(words)
