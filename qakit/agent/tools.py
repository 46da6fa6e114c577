"""Tools: their schemas, and reading a model's calls to them."""

import inspect
import json
import re
import warnings
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from qakit.agent.arguments import parse
from qakit.agent.outages import service_failure
from qakit.engine.calls import Calls, RowUsage
from qakit.engine.retry import Service
from qakit.errors import QakitError
from qakit.messages import Json
from qakit.models.backend import name_of
from qakit.text import clean, explain, shorten

# The usual names of a tool that takes the final answer. "submit" is Inspect's, and "final_answer" is smolagents'.
ANSWER_TOOLS = ("answer", "submit_answer", "submit", "final_answer")
_TOOL_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)  # what OpenAI's API accepts


class Mistake(Exception):
    """The model is told this, and the episode goes on."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Json
    # None for the tool that ends the episode with its argument `answer`.
    run: Callable[[Json, Calls, RowUsage], Awaitable[str]] | None = None

    @property
    def ends_episode(self) -> bool:
        return self.run is None

    @property
    def schema(self) -> Json:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    def arguments(self, text: str) -> Json:
        """Read a call's arguments, repairing them where the meaning is plain."""
        properties = self.parameters["properties"]
        values = parse(text, is_answer=self.ends_episode)
        if not isinstance(values, dict):
            raise Mistake(f"The arguments are not a JSON object. {self.name} takes: {', '.join(properties)}.")
        arguments = {}
        for name, value in values.items():
            declared = properties.get(name, {})
            if value is None and "anyOf" not in declared:  # null where it is not allowed means "left out"
                continue
            if declared.get("type") == "string" and not isinstance(value, str):
                value = self._as_typed(text, name, value)
            arguments[name] = value
        required = ["answer"] if self.ends_episode else self.parameters.get("required", ())
        if missing := [name for name in required if name not in arguments]:
            raise Mistake(f"{self.name} needs the argument {', '.join(missing)}.")
        try:
            return dict(clean(arguments))
        except RecursionError:
            raise Mistake("The arguments are nested too deeply.") from None

    def _as_typed(self, text: str, name: str, value: Any) -> str:
        """Return the text of an argument that should have been a string. A number keeps its digits: 1.10 stays."""
        typed = parse(text, is_answer=self.ends_episode, parse_float=str, parse_int=str)[name]
        return typed if isinstance(typed, str) else json.dumps(value, default=str)


def parameters(required: Mapping[str, str], **optional: Json) -> Json:
    """Build a schema from required strings, by description, and optional properties."""
    strings = {name: {"type": "string", "description": about} for name, about in required.items()}
    return {"type": "object", "properties": strings | optional, "required": list(required)}


def find_tool(tools: Mapping[str, Tool], name: str) -> Tool:
    """Find the tool that a model called, forgiving its case and the prefix "functions."."""
    if name in tools:
        return tools[name]
    plain = name.strip().removeprefix("functions.").lower()
    for tool in tools.values():
        if tool.name.lower() == plain:
            return tool
    raise Mistake(f"There is no tool {name!r}. The tools are: {', '.join(tools) or 'none'}.")


def from_function(function: Callable[..., Any]) -> Tool:
    """Make a tool of a typed function. Its docstring is the description."""
    name = name_of(function)
    if not callable(function) or not _TOOL_NAME.fullmatch(name):
        raise QakitError(f"A tool must be a function with a name, defined with `def`, not {function!r}.")
    validate, schema = _signature(name, function)

    async def attempt(arguments: Json, calls: Calls) -> str | Mistake:
        try:
            return _result_text(await calls.python(function, **dict(validate(**arguments))))
        except QakitError:  # such as a missing key, which is no mistake of the model's
            raise
        except Exception as error:
            if failure := service_failure(name, error, str(arguments)):
                raise failure from None
            return Mistake(f"{name} raised {explain(error)}")  # returned, since it shows that the service is up

    async def run(arguments: Json, calls: Calls, usage: RowUsage) -> str:
        # Not through `calls.get`, since a tool also runs where only the cache may answer.
        service = Service(
            f"The tool {name}", calls.execution.concurrency, calls.tally, essential=False, stops_run=False
        )
        result = await calls.notes.setdefault((Service, name), service).send(lambda: attempt(arguments, calls))
        if isinstance(result, Mistake):
            raise result
        return str(result)

    return Tool(name, inspect.getdoc(function) or name, schema, run)


def _signature(name: str, function: Callable[..., Any]) -> tuple[Any, Json]:
    """Return a pydantic model of a function's arguments, and its JSON schema."""
    import pydantic

    try:
        fields: dict[str, Any] = {}
        for each in inspect.signature(function, eval_str=True).parameters.values():
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                continue
            annotation = str if each.annotation is each.empty else each.annotation
            default = ... if each.default is each.empty else each.default
            fields[each.name] = (annotation, default)
        with warnings.catch_warnings(action="ignore"):  # about arguments named like pydantic's own attributes
            model = pydantic.create_model(name, **fields)
        return model, model.model_json_schema()
    except (pydantic.PydanticUserError, NameError, ValueError) as error:
        raise QakitError(
            f"The tool {name} has an argument that JSON cannot express ({shorten(str(error), 120)}). "
            "Use str, int, float, bool, or lists and dicts of them."
        ) from None


def _result_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    try:
        return json.dumps(result, ensure_ascii=False, default=str)
    except (TypeError, ValueError):
        return str(result)
