"""`qakit serve`: an environment by the Open Reward Standard."""

import contextlib
import hmac
import ipaddress
import os
import socket
from collections.abc import Sequence
from typing import Any

from qakit.adapters._episodes import Scorer
from qakit.errors import QakitError, import_extra
from qakit.pipeline.grade import Graders

__all__: list[str] = []


def _serve(
    environment: str,
    *,
    host: str,
    port: int,
    token: str | None,
    splits: Sequence[str] | None,
    grader: Graders,
    search: Any,
    rubric: str | None,
) -> None:
    """Serve until interrupted. Port 0 takes any free one."""
    token = (token or "").strip()
    if not token and not _is_loopback(host):
        raise QakitError(
            f"Serving on {host or 'every address'} would let anyone spend this machine's keys. "
            "Pass --token, or set QAKIT_TOKEN; clients send it as their API key."
        )
    if not (token.isascii() and token.isprintable()):
        raise QakitError("The token must be plain ASCII, since it travels in a header.")
    app = _app(Scorer(environment, grader, rubric), splits, search, token)
    import uvicorn

    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise QakitError(f"Cannot listen on {host}, port {port} ({error}). Pass another --port or --host.") from None
    # Not openreward's own `run`, which also looks for updates and may export metrics.
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=60, timeout_graceful_shutdown=5)
    with listener, contextlib.suppress(KeyboardInterrupt):
        address = f"[{host}]" if ":" in host else host
        print(f"Serving {environment} at http://{address}:{listener.getsockname()[1]} (Ctrl-C stops it)", flush=True)
        uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _app(scorer: Scorer, splits: Sequence[str] | None, search: Any, token: str) -> Any:
    """Give openreward's application, behind a check of who is asking."""
    os.environ.setdefault("OPENREWARD_DISABLE_UPDATE_CHECK", "1")
    os.environ.setdefault("OPENREWARD_LOG_LEVEL", "WARNING")
    server = import_extra("openreward.environments", "openreward").Server
    from starlette.requests import HTTPConnection
    from starlette.responses import JSONResponse

    from qakit.adapters._openreward_env import environment_class

    # A client could otherwise add openreward's own web tools to its session, which no block list or library bounds.
    import_extra("openreward.toolsets", "openreward").BUILTIN_TOOLSETS.clear()
    inner = server([environment_class(scorer, splits, search)]).app

    def refusal(request: Any) -> Any:
        if token and not hmac.compare_digest(request.headers.get("x-api-key", "").encode(), token.encode()):
            return JSONResponse({"detail": "Pass this server's token as the API key."}, 401)
        # A web page can reach a loopback port under its own site's name.
        if not token and not _is_loopback(request.url.hostname or ""):
            return JSONResponse({"detail": "Without a token, this server answers only as 127.0.0.1 or localhost."}, 403)
        return None

    async def app(scope: Any, receive: Any, send: Any) -> None:
        refused = None if scope["type"] == "lifespan" else refusal(HTTPConnection(scope))
        await (refused or inner)(scope, receive, send)

    return app
