"""The server behind `qakit serve`: an environment by the Open Reward Standard."""

import contextlib
import hmac
import ipaddress
import os
import socket
from collections.abc import Sequence
from typing import Any

import polars as pl

from qakit.adapters.scorer import Scorer
from qakit.errors import QakitError, import_extra


def checked_token(token: str | None, host: str) -> str:
    """Return the token that clients must send. It may be empty only on a loopback address."""
    token = (token or "").strip()
    if not token and not _is_loopback(host):
        raise QakitError(
            f"Serving on {host or 'every address'} would let anyone spend this machine's keys. "
            "Pass --token, or set QAKIT_TOKEN; clients send it as their API key."
        )
    if not (token.isascii() and token.isprintable()):
        raise QakitError("The token must be plain ASCII, since it travels in a header.")
    return token


def application(
    scorer: Scorer,
    *,
    tasks: pl.DataFrame | None = None,
    splits: Sequence[str] | None = None,
    search: Any = None,
    token: str = "",
) -> Any:
    """Return openreward's application, behind a check of who is asking. `tasks` replace the published ones."""
    os.environ.setdefault("OPENREWARD_DISABLE_UPDATE_CHECK", "1")
    os.environ.setdefault("OPENREWARD_LOG_LEVEL", "WARNING")
    server = import_extra("openreward.environments", "openreward").Server
    from starlette.requests import HTTPConnection

    from qakit.adapters._openreward_env import Splits, environment_class

    if tasks is not None:
        scorer.check(tasks)
    # A client could otherwise add openreward's own web tools to its session, which no block list or library bounds.
    import_extra("openreward.toolsets", "openreward").BUILTIN_TOOLSETS.clear()
    inner = server([environment_class(scorer, Splits(scorer.env, tasks, splits), search)]).app

    async def app(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan" and (refusal := _refusal(HTTPConnection(scope), token)):
            await refusal(scope, receive, send)
        else:
            await inner(scope, receive, send)

    return app


def listen(app: Any, name: str, host: str, port: int) -> None:
    """Serve until interrupted. Port 0 takes any free one."""
    import uvicorn

    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise QakitError(f"Cannot listen on {host}, port {port} ({error}). Pass another --port or --host.") from None
    # Not openreward's own `run`, which also looks for updates and may export metrics.
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=60, timeout_graceful_shutdown=5)
    with listener, contextlib.suppress(KeyboardInterrupt):
        address = f"[{host}]" if is_ipv6 else host
        print(f"Serving {name} at http://{address}:{listener.getsockname()[1]} (Ctrl-C stops it)", flush=True)
        uvicorn.Server(config).run([listener])


def _refusal(request: Any, token: str) -> Any:
    """Return the response that turns a request away, or None."""
    from starlette.responses import JSONResponse

    if token:
        sent = request.headers.get("x-api-key", "")
        if not hmac.compare_digest(sent.encode(), token.encode()):
            return JSONResponse({"detail": "Pass this server's token as the API key."}, 401)
    elif not _is_loopback(request.url.hostname or ""):  # a web page can reach a loopback port under its own site's name
        return JSONResponse({"detail": "Without a token, this server answers only as 127.0.0.1 or localhost."}, 403)
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
