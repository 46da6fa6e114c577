"""Which weights a server has behind a model's name. vLLM and SGLang tell, as `root` in their list of models."""

import contextlib
import functools
from pathlib import Path
from typing import Any

from qakit.engine.calls import Execution
from qakit.engine.folders import cache_folder
from qakit.errors import QakitError
from qakit.models.credentials import is_openai, is_openrouter
from qakit.models.model import Model
from qakit.text import digest

_SECONDS = 5.0


class Checkpoint:
    """What one run knows of a server's weights.

    The last answer is kept beside the cache, which can then answer while the server is down.
    """

    def __init__(self, model: Model, endpoint: list[Any]) -> None:
        self.id = ""  # a hash of the root; empty where the server tells no more than the name
        self.is_certain = is_openai(model.base_url) or is_openrouter(model.base_url)
        self.was_looked_up = self.is_certain
        self.was_relied_on = False  # stored replies have been returned under this id
        self._file_name = digest([endpoint, model.name], 32)

    def look_up(self, model: Model, execution: Execution) -> None:
        """Ask the server, or else assume the checkpoint that it named last. This blocks."""
        if self.was_looked_up:
            return
        served = None if execution.cache == "only" else _served(model)
        self.id = self._remembered(execution) if served is None else self._remember(served, execution)
        self.is_certain = served is not None
        self.was_looked_up = True

    def confirm(self, model: Model, execution: Execution) -> None:
        """Check that assumption, now that the server has answered a request. This blocks."""
        if self.is_certain:
            return
        served = self._remember(_served(model) or "", execution)
        was_wrong = served != self.id
        self.id = served
        self.is_certain = True
        if was_wrong and self.was_relied_on:
            raise QakitError(
                f"{model.base_url} was down when this call began, and has come back with another checkpoint of "
                f"{model.name} than the stored replies are from. Repeat the call to run the new one."
            )

    def _file(self, execution: Execution) -> Path:
        return cache_folder(execution.cache_dir) / "checkpoints" / self._file_name

    def _remembered(self, execution: Execution) -> str:
        try:
            return self._file(execution).read_text("ascii", errors="replace")
        except OSError:
            return ""

    def _remember(self, served: str, execution: Execution) -> str:
        if execution.cache and served != self._remembered(execution):
            file = self._file(execution)
            with contextlib.suppress(OSError):  # the cache itself reports a folder that cannot be written
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(served, "ascii")
        return served


def _served(model: Model) -> str | None:
    """Return the id of the checkpoint that a server names, or None if the server cannot be asked."""
    import ssl

    import httpx  # not the SDK, whose import would add a second to a run that is all cached

    credentials = model._credentials
    # Loading the certificates is slow, and without TLS a context that trusts none will do.
    is_plain = str(model.base_url).startswith("http:")
    try:
        response = httpx.get(
            f"{model.base_url}/models",
            params=credentials.query,
            headers={name: value for name, value in credentials.own_headers().items() if isinstance(value, str)},
            timeout=_SECONDS,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else _certificates(),
        )
    except (httpx.HTTPError, httpx.InvalidURL, ImportError, ValueError, QakitError):
        return None  # a request that is not cached will meet the same, and report it
    if response.status_code not in (200, 404, 405, 501):
        return None
    try:
        root = next(entry.get("root") for entry in response.json()["data"] if entry["id"] == model.name)
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError):
        return ""
    return digest(root, 16) if root and root != model.name else ""


@functools.cache
def _certificates() -> Any:
    import httpx

    return httpx.create_ssl_context()
