"""Failures of a service that release 31aa79b cached as if they were replies. They count as missing."""

import re
from typing import Any

# Tavily's reason for a failed extraction, as in "The page could not be read: Request timed out".
_SERVICE_FAULT = re.compile(r"time.?out|timed.out|internal|unavailable|rate.limit|\b(429|5\d\d)\b", re.IGNORECASE)
_URL = re.compile(r"\w+://\S+")


def is_cached_failure(kind: str, model: str, reply: dict[str, Any]) -> bool:
    """Return whether an entry is an empty reply that nothing explains, or an outage blamed on a web page."""
    if (kind, model) == ("fetch", "tavily"):
        return bool(_SERVICE_FAULT.search(_URL.sub("", reply.get("problem", ""))))
    if kind not in ("model", "judge") or reply["output_tokens"] or reply["tool_calls"] or reply["content"].strip():
        return False
    return reply["finish"] == "stop" or (reply["finish"] == "max_tokens" and reply["output_tokens"] == 0)
