"""The tools `web_search` and `fetch_url`, over any search back end."""

import asyncio
import functools
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from qakit.agent.paging import PAGE, show_matches, show_page
from qakit.agent.tools import Mistake, Tool, parameters
from qakit.engine.calls import Calls, Json, Request, RowUsage
from qakit.engine.retry import RowFailed
from qakit.errors import QakitError
from qakit.models.ask import name_of
from qakit.search.tavily import RESULTS, Tavily
from qakit.text import explain, fold, redact, shorten

# Sites that republish the tasks with their answers. The reviews themselves stay reachable.
BLOCKED = (
    "openreward.ai",
    "huggingface.co",
    "hf.co",
    "hf-mirror.com",
    "modelscope.cn",
    "kaggle.com",
    "github.com",
    "githubusercontent.com",
    "futurehouse.org",
)
_SNIPPET = 1_000


@functools.cache
def _pattern(blocked: tuple[str, ...]) -> re.Pattern[str]:
    """Match a site anywhere in an address, so that an archive's or a proxy's copy is kept out too."""
    sites = "|".join(re.escape(re.sub(r"^\w+://(www\.)?", "", fold(site)).rstrip("/")) for site in blocked)
    return re.compile(rf"(?:^|[/\\.@=])(?:{sites})\.?(?:$|[/\\:?#&])")


@dataclass(frozen=True)
class Browser:
    backend: Any
    find: bool = True
    blocked: tuple[str, ...] = BLOCKED

    def __post_init__(self) -> None:
        if not all(callable(getattr(self.backend, method, None)) for method in ("search", "fetch")):
            raise QakitError(
                f"search must be False, Tavily(), Library(source), or an object with search(query) and fetch(url), "
                f"not a {type(self.backend).__name__}."
            )

    def describe(self) -> Json:
        key = getattr(self.backend, "cache_key", None)
        return {"backend": name_of(self.backend), "corpus": key, "find": self.find, "blocked": list(self.blocked)}

    def tools(self) -> Sequence[Tool]:
        options = {"page": {"type": "integer", "description": "Which page to read, from 1."}}
        about = f"Read a document, in pages of {PAGE:,} characters."
        if self.find:
            options["find"] = {"type": "string", "description": "Text to look for, such as a study's label."}
            about += " With `find`, get every match in the whole document with its surroundings instead."
        search = parameters({"query": "What to search for."})
        return [
            Tool("web_search", "Search for documents. Gives five titles, URLs and snippets.", search, self._search),
            Tool("fetch_url", about, parameters({"url": "The document's URL."}, **options), self._fetch),
        ]

    def _is_blocked(self, url: str) -> bool:
        return bool(self.blocked and _pattern(self.blocked).search(fold(unquote(url))))

    async def _search(self, arguments: Json, calls: Calls, usage: RowUsage) -> str:
        if not (query := arguments["query"].strip()):
            raise Mistake("The query is empty.")
        reply = await self._get("search", query, calls, usage)
        allowed = [result for result in reply["results"] if not self._is_blocked(result["url"])]
        listed = [
            f"{number}. {shorten(hit['title'] or '')}\nURL: {hit['url']}\n{shorten(hit['snippet'] or '', _SNIPPET)}"
            for number, hit in enumerate(allowed[:RESULTS], 1)
        ]
        return "\n\n".join(listed) or "No results."

    async def _fetch(self, arguments: Json, calls: Calls, usage: RowUsage) -> str:
        url = arguments["url"].strip()
        if self._is_blocked(url):
            raise Mistake("This site is blocked in this task. Read the review itself.")
        try:
            page = int(float(arguments.get("page", 1)))
        except (TypeError, ValueError, OverflowError):
            raise Mistake("page must be a whole number.") from None
        # Kept for the episode, so that paging costs one fetch even with the cache off.
        async with usage.notes.setdefault(("lock", url), asyncio.Lock()):
            if url not in usage.notes:
                usage.notes[url] = (await self._get("fetch", url, calls, usage))["text"]
        wanted = arguments.get("find", "").strip() if self.find else ""
        return f"URL: {url}\n" + (
            show_matches(usage.notes[url], wanted, page) if wanted else show_page(usage.notes[url], page)
        )

    async def _get(self, kind: str, text: str, calls: Calls, usage: RowUsage) -> Json:
        if isinstance(self.backend, Tavily):
            request = self.backend._request(kind, text, self.blocked)
        else:
            name, key = name_of(self.backend).lower(), getattr(self.backend, "cache_key", None)
            send = functools.partial(calls.python, self._call, kind, text)
            identity = [key, text] if isinstance(key, str) else None
            request = Request(kind, name, name, identity, send, final=lambda reply: "problem" not in reply)
        reply = await calls.get(request, usage)
        if "problem" in reply:
            raise Mistake(reply["problem"])
        return reply

    def _call(self, kind: str, text: str) -> Json:
        """A page that is not there is the model's mistake. Anything else is an outage, which must not be scored."""
        try:
            if kind == "search":
                found = itertools.islice(self.backend.search(text), 10 * RESULTS)
                return {"results": [{k: str(r.get(k) or "") for k in ("title", "url", "snippet")} for r in found]}
            page = self.backend.fetch(text)
            page = page.decode(errors="replace") if isinstance(page, bytes) else page
            return {"text": page} if (page or "").strip() else {"problem": "The page could not be read: it is empty."}
        except QakitError:
            raise
        except Exception as error:
            missing = isinstance(error, LookupError | ValueError | FileNotFoundError)
            if kind == "fetch" and missing and not isinstance(error, json.JSONDecodeError):
                return {"problem": f"The page could not be read: {shorten(redact(str(error)))}"}
            raise RowFailed(f"{name_of(self.backend)}.{kind} raised {explain(error)}") from None
