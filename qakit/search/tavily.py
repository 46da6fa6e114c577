"""Web search and page text through Tavily."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from qakit.engine import loop
from qakit.engine.calls import Calls, Json, Request, RowUsage, Settings
from qakit.engine.failures import RowFailed, TryAgain
from qakit.engine.folders import cache_folder
from qakit.engine.progress import Tally
from qakit.engine.retry import retry_after
from qakit.errors import QakitError
from qakit.models.credentials import check_address, find_key
from qakit.search.backend import RESULTS, Action, is_final
from qakit.text import explain, redact, shorten

_LONGEST_QUERY = 1_500
_MOST_EXCLUDED = 150  # domains in one search
# Credits per call by Tavily's price list. It bills pages five at a time, so a reply's own count is often 0.
_CREDITS = {"search": 1.0, "fetch": 0.4}


class Tavily:
    """Search the web through Tavily. The key is `api_key` or TAVILY_API_KEY.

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
        self._url = base_url or "https://api.tavily.com"
        self.base_url = check_address(self._url)
        self.keyless = keyless
        self.price = price
        self.timeout = timeout
        self.cache_key = f"tavily {self.base_url}"

    def __repr__(self) -> str:
        keyless = ", keyless=True" if self.keyless else ""
        return f"Tavily(base_url={self.base_url!r}{keyless})"

    def search(self, query: str) -> list[Json]:
        """Give five results, each with `title`, `url` and `snippet`."""
        results: list[Json] = self._now("search", query)["results"]
        return results

    def fetch(self, url: str) -> str:
        """Give a page's text."""
        return str(self._now("fetch", url)["text"])

    def _search_backend(self) -> "TavilyBackend":
        return TavilyBackend(
            name=type(self).__name__,
            cache_key=self.cache_key,
            base_url=self.base_url,
            keyless=self.keyless,
            price=self.price,
            timeout=self.timeout,
            url=self._url,
            api_key=self._api_key,
        )

    def _now(self, action: Action, text: str) -> Json:
        """Make one call outside any run."""

        async def work() -> Json:
            calls = Calls(Settings(1, True, cache_folder()), Tally(1))
            try:
                return await calls.get(self._search_backend().request(action, text, (), calls), RowUsage())
            except RowFailed as failure:
                raise QakitError(f"{failure} Try again later.") from None
            finally:
                calls.close()

        reply = loop.run(work())
        if "problem" in reply:
            raise LookupError(reply["problem"])
        return reply


@dataclasses.dataclass(frozen=True)
class TavilyBackend:
    """Tavily's API as a `SearchBackend`."""

    name: str
    cache_key: str
    base_url: str  # as messages may show it
    keyless: bool
    price: float
    timeout: float
    url: str = dataclasses.field(repr=False)  # as it was given, with any credentials
    api_key: str | None = dataclasses.field(repr=False)
    results: int = RESULTS

    def with_key(self, key: str) -> "TavilyBackend":
        return dataclasses.replace(self, api_key=key, keyless=False)

    def request(self, action: Action, text: str, blocked: Sequence[str], calls: Calls) -> Request:
        options: Json
        if action == "search":
            hosts = [entry for entry in blocked if "/" not in entry][:_MOST_EXCLUDED]
            options = {"query": text, "search_depth": "basic", "max_results": RESULTS, "exclude_domains": hosts or None}
        else:
            options = {"urls": [text], "extract_depth": "advanced", "format": "text"}  # tables need advanced
        send = functools.partial(self._send, action, options)
        service = f"Tavily at {self.base_url}"
        cost = None if self.keyless or not self.price else self._cost  # a free call is made whatever the budget
        return Request(action, "tavily", service, [self.cache_key, options], send, cost=cost, final=is_final)

    def _cost(self, reply: Json) -> float:
        return float(reply.get("credits", 0)) * self.price

    def _key(self) -> str | None:
        key = find_key(self.api_key, "TAVILY_API_KEY")
        if not key and not self.keyless:
            raise QakitError(
                "Web search needs a key. Set TAVILY_API_KEY, or pass search=Tavily(keyless=True), "
                "search=Library(folder) or search=False."
            )
        return None if self.keyless else key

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
            request.extensions["timeout"]["read"] = self.timeout * 1.25  # the SDK gives up just as the server does
            if key is None:
                request.headers.pop("Authorization", None)
                request.headers["X-Tavily-Access-Mode"] = "keyless"

        pool = loop.shared_client("tavily", lambda: httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None)))
        http = httpx.AsyncClient(transport=pool, event_hooks={"request": [prepare], "response": [check]})
        client = tavily.AsyncTavilyClient(api_key=key, api_base_url=self.url, client=http)
        if action == "search":
            call, read = client.search, _read_results
        else:
            call, read = client.extract, _read_page
        try:
            return read(await call(**options, include_usage=True, timeout=min(self.timeout, 60)))
        except _Rejected as rejection:
            return {"problem": str(rejection)}
        except (httpx.HTTPError, tavily.errors.TimeoutError, ValueError, AttributeError, KeyError, TypeError) as error:
            raise TryAgain(explain(error, [key])) from None

    def _classify(self, response: Any, key: str | None) -> Exception:
        status = response.status_code
        said = f"HTTP {status}: {shorten(redact(response.text, [key]))}"
        if status == 401:
            return QakitError(f"Tavily refused the key ({said}). Check TAVILY_API_KEY or Tavily(api_key=...).")
        keyless_cap_reached = self.keyless and status == 429 and "retry_after_seconds" in response.text
        if status in (402, 403, 432, 433) or keyless_cap_reached:
            return QakitError(
                f"Tavily's usage limit is reached ({said}). Raise the plan's limit or use another key, then repeat "
                "the call: it resumes."
            )
        if status in (404, 405):
            return QakitError(f"There is no Tavily service at {self.base_url} ({said}). Check base_url.")
        if status in (408, 429) or status >= 500:
            return TryAgain(said, "throttled" if status == 429 else "fault", retry_after(response.headers))
        if status in (400, 413, 414):
            return _Rejected(f"The search service rejected this input ({said}).")
        return RowFailed(f"Tavily at {self.base_url} failed ({said}).")


class _Rejected(Exception):
    """The model's query or address was bad."""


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
    reason = failures[0].get("error") if failures else "it is empty"
    return {"problem": f"The page could not be read: {reason}"}
