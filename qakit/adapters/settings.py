"""Graders and search back ends in the forms that JSON and the command line can express."""

import os
from collections.abc import Mapping
from typing import Any

from qakit.errors import QakitError
from qakit.graders.judge import Judge
from qakit.graders.overlap import Overlap
from qakit.graders.rules import Rules
from qakit.models.model import Model
from qakit.search.library import Library
from qakit.search.tavily import Tavily


def read_judge(judge: Any) -> Any:
    """Read "offline", a model or its name, or a dict of settings. Anything else is a grader already."""
    match judge:
        case "offline":
            return [Rules(), Overlap()]
        case str() | Model():
            return Judge(judge)
        case Mapping():
            return _judge_from_settings(dict(judge))
    return judge


def _judge_from_settings(settings: dict[str, Any]) -> Judge:
    if "model" not in settings:
        raise QakitError('A judge\'s settings need "model", as in {"model": "gpt-6-luna", "base_url": ...}.')
    name = settings.pop("model")
    judge_settings = {key: settings.pop(key) for key in ("prompt", "votes") if key in settings}
    return Judge(Model(name, **settings), **judge_settings)


def read_search(search: Any) -> Any:
    """Read "tavily", "keyless", "none" or the path of a library. Anything else is as `run_agent` takes it."""
    match search:
        case "tavily":
            return Tavily()
        case "keyless":
            return Tavily(keyless=True)
        case "none":
            return False
        case str() | os.PathLike():
            return Library(search)
    return search
