"""The tools `web_search` and `fetch_url`, over any search back end."""

import asyncio
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

from qakit.agent.paging import PAGE, show_matches, show_page
from qakit.agent.tools import Mistake, Tool, parameters
from qakit.engine.calls import Calls, RowUsage
from qakit.messages import Json
from qakit.search.backend import RESULTS, Action, SearchBackend
from qakit.text import fold, shorten

_SNIPPET = 1_000
_SCHEME = re.compile(r"^\w+://(www\.)?")


@dataclass(frozen=True)
class Browser:
    backend: SearchBackend
    find: bool = True
    blocked: tuple[str, ...] = ()
    blocked_advice: str = "Use another source."

    def with_key(self, key: str | None) -> "Browser":
        """Return a copy that searches with a client's own key."""
        return replace(self, backend=self.backend.with_key(key)) if key else self

    def describe(self) -> Json:
        return {
            "backend": self.backend.name,
            "corpus": self.backend.cache_key,
            "find": self.find,
            "blocked": list(self.blocked),
        }

    def tools(self) -> Sequence[Tool]:
        return [self._search_tool(), self._fetch_tool()]

    def _search_tool(self) -> Tool:
        # Cached requests hold the description, so it says "five" for a smaller number too.
        count = "five" if self.backend.results <= RESULTS else self.backend.results
        about = f"Search for documents. Gives {count} titles, URLs and snippets."
        return Tool("web_search", about, parameters({"query": "What to search for."}), self._search)

    def _fetch_tool(self) -> Tool:
        about = f"Read a document, in pages of {PAGE:,} characters."
        options = {"page": {"type": "integer", "description": "Which page to read, from 1."}}
        if self.find:
            about += " With `find`, get every match in the whole document with its surroundings instead."
            options["find"] = {"type": "string", "description": "Text to look for, such as a study's label."}
        return Tool("fetch_url", about, parameters({"url": "The document's URL."}, **options), self._fetch)

    async def _search(self, arguments: Json, calls: Calls, usage: RowUsage) -> str:
        query = arguments["query"].strip()
        if not query:
            raise Mistake("The query is empty.")
        reply = await self._get("search", query, calls, usage)
        allowed = [hit for hit in reply["results"] if not self._is_blocked(hit["url"])]
        listed = [
            f"{number}. {shorten(hit['title'] or '')}\nURL: {hit['url']}\n{shorten(hit['snippet'] or '', _SNIPPET)}"
            for number, hit in enumerate(allowed[: self.backend.results], 1)
        ]
        return "\n\n".join(listed) or "No results."

    async def _fetch(self, arguments: Json, calls: Calls, usage: RowUsage) -> str:
        url = arguments["url"].strip()
        if self._is_blocked(url):
            raise Mistake(f"This site is blocked in this task. {self.blocked_advice}")
        try:
            page = int(float(arguments.get("page", 1)))
        except (TypeError, ValueError, OverflowError):
            raise Mistake("page must be a whole number.") from None
        text = await self._document(url, calls, usage)
        wanted = arguments.get("find", "").strip() if self.find else ""
        shown = show_matches(text, wanted, page) if wanted else show_page(text, page)
        return f"URL: {url}\n{shown}"

    async def _document(self, url: str, calls: Calls, usage: RowUsage) -> str:
        """Return a document's text. The episode keeps it, so paging costs one fetch even with the cache off."""
        async with usage.notes.setdefault(("lock", url), asyncio.Lock()):
            if url not in usage.notes:
                reply = await self._get("fetch", url, calls, usage)
                usage.notes[url] = reply["text"]
        text: str = usage.notes[url]
        return text

    async def _get(self, action: Action, text: str, calls: Calls, usage: RowUsage) -> Json:
        reply = await calls.get(self.backend.request(action, text, self.blocked, calls), usage)
        if "problem" in reply:
            raise Mistake(reply["problem"])
        return reply

    def _is_blocked(self, url: str) -> bool:
        return bool(self.blocked and _any_site(self.blocked).search(fold(unquote(url))))


@functools.cache
def _any_site(sites: tuple[str, ...]) -> re.Pattern[str]:
    """Match a site anywhere in an address, so that a copy such as `archive.example/2020/site.example/x` is found."""
    bare = [_SCHEME.sub("", fold(site)).rstrip("/") for site in sites]
    any_site = "|".join(map(re.escape, bare))
    return re.compile(
        rf"""
        (?: ^ | [/\\.@=] )       # where a host's name, or a part of it, can start
        (?: {any_site} ) \.?
        (?: $ | [/\\:?\#&] )     # and where it ends
        """,
        re.VERBOSE,
    )
