"""An environment as it is typed: a built-in name, or `module:attribute`. Only what is typed is ever imported."""

import argparse
import importlib
import os
import sys
from pathlib import PurePath
from types import ModuleType

from qakit.envs import BUILT_IN, Environment, environment
from qakit.errors import QakitError, safe_cause
from qakit.text import explain

ENVIRONMENT_HELP = f"{', '.join(BUILT_IN)}, or your own as module:attribute"


def is_reference(text: str) -> bool:
    """Return whether text has the form `my_env:env` or `my_package.sums:env`."""
    module, _, attribute = text.partition(":")
    return all(part.isidentifier() for part in [*module.split("."), attribute])


def environment_flag(text: str) -> str:
    """Check the syntax while the flags are parsed. Nothing is imported yet."""
    file, is_file, attribute = text.partition(".py:")
    if is_file:
        module = PurePath(file).name
        raise argparse.ArgumentTypeError(
            f"{text!r} names a file. Write {module}:{attribute}, in that file's folder or with it on PYTHONPATH"
        )
    if text not in BUILT_IN and not is_reference(text):
        raise argparse.ArgumentTypeError(f"there is no environment {text!r}. Choose from: {ENVIRONMENT_HELP}")
    return text


def import_environment(text: str) -> Environment:
    """Return the environment that a flag names."""
    if text in BUILT_IN:
        return environment(text)
    module_name, _, attribute = text.partition(":")
    module = _import(module_name)
    found = getattr(module, attribute, None)
    if isinstance(found, Environment):
        return environment(found)
    if hasattr(module, attribute):
        problem = f"{text} is a {type(found).__name__}, not a qakit.Environment."
    else:
        problem = f"{getattr(module, '__file__', None) or module_name} has no `{attribute}`."
    others = [f"{module_name}:{name}" for name, value in vars(module).items() if isinstance(value, Environment)]
    if others:
        raise QakitError(f"{problem} Choose from: {', '.join(others)}.")
    raise QakitError(f"{problem} Define it at the top level of the module: {attribute} = qa.Environment(...).")


def _import(name: str) -> ModuleType:
    """Import a module, looking in the current folder first."""
    folder = os.getcwd()
    sys.path.insert(0, folder)
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise QakitError(f"There is no module {name!r} in {folder}, on PYTHONPATH or installed.") from None
        raise QakitError(
            f"Importing {name} failed: {explain(error)} (QAKIT_DEBUG=1 shows the traceback)"
        ) from safe_cause(error)
    finally:
        # From now on the folder comes last, so that a file such as datasets.py cannot hide a library from qakit.
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)
