"""Tools: their schemas, and reading a model's calls to them."""

import ast
import contextlib
import inspect
import json
import re
import warnings
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from qakit.engine.calls import Calls, Json, RowUsage
from qakit.errors import QakitError
from qakit.models.ask import name_of
from qakit.text import clean, explain, shorten

# LaTeX whose first letter makes it a valid JSON escape, as in "\frac" or "\times".
_LATEX = re.compile(
    r"(?<!\\)\\(?:[fb][a-z]{2}|times|text|theta|tilde|triangle|right|rangle|nabla|notin|(?:tau|tanh?|to|rho|rm|nu|neq)(?![a-z]))"
)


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
    def schema(self) -> Json:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    def arguments(self, text: str) -> Json:
        """Read a call's arguments, repairing them where the meaning is plain."""
        properties = self.parameters["properties"]
        values, typed = _parse(text), _parse(text, parse_float=str, parse_int=str)
        if not isinstance(values, dict):
            raise Mistake(f"The arguments are not a JSON object. {self.name} takes: {', '.join(properties)}.")
        arguments = {}
        for name, value in values.items():
            if properties.get(name, {}).get("type") == "string" and value is not None:
                value = typed[name] if isinstance(typed[name], str) else json.dumps(value, default=str)  # 1.10 stays
            if value is not None or "anyOf" in properties.get(name, {}):
                arguments[name] = value
        required = self.parameters.get("required", ()) if self.run else ["answer"]
        if missing := [name for name in required if name not in arguments]:
            raise Mistake(f"{self.name} needs the argument {', '.join(missing)}.")
        cleaned: Json = clean(arguments)
        return cleaned


def _parse(text: str, **numbers: Any) -> Any:
    text = text.strip().removeprefix("```json").strip("`").strip() or "{}"
    escaped = re.sub(r'\\(["\\/]|u[0-9a-fA-F]{4})?', lambda match: match[0] if match[1] else "\\\\", text)
    for spelling in (escaped if _LATEX.search(text) else text, escaped, re.sub(r",\s*\}$", "}", text)):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(spelling, strict=False, **numbers)
            return _parse(value, **numbers) if spelling.startswith('"') else value  # encoded twice
    with (
        contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        return ast.literal_eval(escaped)  # single quotes; this reads literals and runs nothing
    return None


def parameters(required: Mapping[str, str], **optional: Json) -> Json:
    """Build a schema from required strings, by description, and optional properties."""
    strings = {name: {"type": "string", "description": about} for name, about in required.items()}
    return {"type": "object", "properties": strings | optional, "required": list(required)}


def find_tool(tools: Mapping[str, Tool], name: str) -> Tool:
    plain = name.strip().removeprefix("functions.").lower()
    tool = tools.get(name) or next((tool for tool in tools.values() if tool.name.lower() == plain), None)
    if tool is None:
        raise Mistake(f"There is no tool {name!r}. The tools are: {', '.join(tools) or 'none'}.")
    return tool


def from_function(function: Callable[..., Any]) -> Tool:
    """Make a tool of a typed function. Its docstring is the description."""
    import pydantic

    name = name_of(function)
    if not callable(function) or not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
        raise QakitError(f"A tool must be a function with a name, defined with `def`, not {function!r}.")
    try:
        fields: dict[str, Any] = {
            each.name: (
                str if each.annotation is each.empty else each.annotation,
                ... if each.default is each.empty else each.default,
            )
            for each in inspect.signature(function, eval_str=True).parameters.values()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }
        with warnings.catch_warnings(action="ignore"):  # about arguments named like pydantic's own attributes
            checker = pydantic.create_model(name, **fields)
        schema = checker.model_json_schema()
    except (pydantic.PydanticUserError, NameError, ValueError) as error:
        raise QakitError(
            f"The tool {name} has an argument that JSON cannot express ({shorten(str(error), 120)}). "
            "Use str, int, float, bool, or lists and dicts of them."
        ) from None

    async def run(arguments: Json, calls: Calls, usage: RowUsage) -> str:
        try:
            result = await calls.python(function, **dict(checker(**arguments)))
        except QakitError:  # such as a missing key, which is no mistake of the model's
            raise
        except Exception as error:
            raise Mistake(f"{name} raised {explain(error)}") from None
        with contextlib.suppress(TypeError, ValueError):
            return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        return str(result)

    return Tool(name, inspect.getdoc(function) or name, schema, run)
