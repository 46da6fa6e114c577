"""The one protocol of search back ends, and the back end for an object with `search` and `fetch`."""

import functools
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from qakit.engine.calls import Calls, Request
from qakit.engine.failures import RowFailed
from qakit.errors import QakitError
from qakit.messages import Json
from qakit.models.backend import name_of
from qakit.text import explain, redact, shorten

RESULTS = 5  # how many a search shows, unless its back end says otherwise
_LEAST_KEPT = 50  # more are kept than shown, so that blocked sites leave no gaps
_RESULT_FIELDS = ("title", "url", "snippet")

Action = Literal["search", "fetch"]


class SearchBackend(Protocol):
    """A reply holds `results` for a search, `text` for a page, or a `problem` that the model is told."""

    @property
    def name(self) -> str: ...

    @property
    def cache_key(self) -> Any: ...

    @property
    def results(self) -> int:
        """How many results the agent is shown."""

    def request(self, action: Action, text: str, blocked: Sequence[str], calls: Calls) -> Request:
        """Return the request for a query or an address."""

    def with_key(self, key: str) -> "SearchBackend":
        """Return a copy that pays with another key, if it takes one."""


def as_search_backend(search: Any) -> SearchBackend:
    """Resolve a `search=` argument. qakit's own classes name their back end in `_search_backend`."""
    # Looked up on the class, so that a user's wrapper that forwards attributes to a Library is not bypassed.
    if hasattr(type(search), "_search_backend"):
        own: SearchBackend = search._search_backend()
        return own
    if callable(getattr(search, "search", None)) and callable(getattr(search, "fetch", None)):
        return PythonSearch(search)
    raise QakitError(
        "search must be False, Tavily(), Library(source), or an object with search(query) and fetch(url), "
        f"not a {type(search).__name__}."
    )


def is_final(reply: Json) -> bool:
    """Return False for a `problem`, which may be temporary: a cached one is requested again."""
    return "problem" not in reply


@dataclass(frozen=True)
class PythonSearch:
    """An object with `search(query)` and `fetch(url)`. Its replies are cached if it has a `cache_key`."""

    source: Any
    results: int = RESULTS

    @property
    def name(self) -> str:
        return name_of(self.source)

    @property
    def cache_key(self) -> Any:
        return getattr(self.source, "cache_key", None)

    def with_key(self, key: str) -> "PythonSearch":
        return self

    def request(self, action: Action, text: str, blocked: Sequence[str], calls: Calls) -> Request:
        name = self.name.lower()
        identity = [self.cache_key, text] if isinstance(self.cache_key, str) else None
        send = functools.partial(calls.python, self._call, action, text)
        return Request(action, name, name, identity, send, final=is_final)

    def _call(self, action: Action, text: str) -> Json:
        """A page that is not there is the model's mistake. Anything else is an outage, which must not be scored."""
        try:
            return self._search(text) if action == "search" else self._fetch(text)
        except QakitError:
            raise
        except Exception as error:
            if action == "fetch" and _means_no_such_page(error):
                return {"problem": f"The page could not be read: {shorten(redact(str(error)))}"}
            raise RowFailed(f"{self.name}.{action} raised {explain(error)}") from None

    def _search(self, query: str) -> Json:
        found = itertools.islice(self.source.search(query), max(_LEAST_KEPT, self.results))
        return {"results": [{field: str(hit.get(field) or "") for field in _RESULT_FIELDS} for hit in found]}

    def _fetch(self, url: str) -> Json:
        page = self.source.fetch(url)
        if isinstance(page, bytes):
            page = page.decode(errors="replace")
        if not page or not page.strip():
            return {"problem": "The page could not be read: it is empty."}
        return {"text": page}


def _means_no_such_page(error: Exception) -> bool:
    if isinstance(error, json.JSONDecodeError):  # a ValueError too, but from a service's broken reply
        return False
    return isinstance(error, LookupError | ValueError | FileNotFoundError)
