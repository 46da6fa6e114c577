"""The names that the manual shows: functions and classes with their arguments, and commands with their flags."""

import argparse
import importlib
import inspect
from unittest import mock

from helpers import qakit_command

import qakit as qa

MODULES = ["qakit", "qakit.plots", "qakit.adapters.trl", "qakit.adapters.verifiers"]


def arguments_of(thing):
    if inspect.ismodule(thing) or thing is qa.QakitError:
        return {}
    arguments = {}
    for name, parameter in inspect.signature(thing).parameters.items():
        arguments[name] = {"kind": parameter.kind.name.lower()}
        if parameter.default is not parameter.empty:
            arguments[name]["default"] = repr(parameter.default)
    return arguments


def signatures():
    return {
        f"{module.__name__}.{name}": arguments_of(getattr(module, name))
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
    }


def flags_of(parser):
    found, position = {}, 0
    for action in parser._actions:
        if isinstance(action, argparse._HelpAction):
            continue
        position += not action.option_strings
        for flag in action.option_strings or [f"argument {position}"]:
            found[flag] = {
                "required": action.required,
                "default": action.default,
                "count": action.nargs,
                "repeats": isinstance(action, argparse._AppendAction),
                "number": action.type.__name__ if action.type in (int, float) else None,
                "choices": action.choices and list(action.choices),
            }
    return found


def commands():
    parsers = []

    def capture(parser, *args, **kwargs):
        parsers.append(parser)
        raise SystemExit(0)

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", capture):
        qakit_command(["--help"])
    (chooser,) = [action for action in parsers[0]._actions if isinstance(action, argparse._SubParsersAction)]
    return {f"qakit {name}": flags_of(parser) for name, parser in chooser.choices.items()}
