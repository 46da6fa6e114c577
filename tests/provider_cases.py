"""What the tests of providers, streams and prices share."""

import asyncio
import json

import pytest
from helpers import sums
from servers import call

import qakit as qa
from qakit.engine.cache import Cache
from qakit.engine.folders import cache_folder

both_wires = pytest.mark.parametrize("api", ["chat", "responses"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def look() -> str:
    """Look around."""
    return "seen"


def episode(model="m", **options):
    runs = qa.run_agent(sums(1), model, tools=[look], progress=False, **options)
    return qa.grade(runs, qa.Rules(), progress=False).row(0, named=True)


def looks_then_answers(seen):
    return call("answer", answer="42") if seen.results else call("look")


def completion(content, reason, tokens=5):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": tokens}}


def said(message, code=None, kind=None, param=None, **more):
    return {"error": {"message": message, "code": code, "type": kind, "param": param, **more}}


def through_openrouter(status, inner):
    return said("Provider returned error", status, metadata={"raw": json.dumps(inner)})


def recorded(data, name):
    return json.loads((data / "providers" / f"{name}.json").read_text())["replies"]


def age_the_cache(change=lambda reply: reply, key=lambda key: key):
    """Put the cache's entries into the form in which the first release kept them."""
    cache = Cache(cache_folder())
    for each in list(cache._store):
        reply = cache.get(each)
        del cache._store[each]
        asyncio.run(cache.set(key(each), change(reply), "model", "m"))
    cache.close()
    next(cache_folder().glob("*/current-keys-only")).unlink()


NO_STREAM = said("Your organization must be verified to stream this model.", "unsupported_value", param="stream")
