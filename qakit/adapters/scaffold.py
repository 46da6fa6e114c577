"""`qakit scaffold`: an environment as a small package that verifiers finds by name."""

import json
import keyword
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path

from qakit.adapters.verifiers import REQUIREMENTS, series_of
from qakit.engine.atomic import replacing
from qakit.envs import BUILT_IN, Environment
from qakit.errors import QakitError

_PACKAGE_NAME = re.compile(  # OpenMed_PubMedQA, my-env
    r"""
    [a-z]                   # starts with a letter
    ( [\w-]* [a-z0-9] )?    # and ends with a letter or a digit
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_TAKEN = {"qakit", "verifiers", "datasets", "openai", "polars", *sys.stdlib_module_names}

_MODULE = '''\
"""qakit's {environment} environment, for verifiers {series}."""

import verifiers

if not verifiers.__version__.startswith("{series}."):
    raise RuntimeError(
        f"This package is for verifiers {series}, not {{verifiers.__version__}}. "
        "Write it again with `qakit scaffold`, or install {requirement}."
    )
try:
    from qakit.adapters.verifiers import load_environment as load
except ImportError as error:  # verifiers would report this package as the missing one
    raise RuntimeError(f"This environment needs qakit ({{error}}). In qakit's folder, run: pip install .") from None

{definition}
# Arguments of `qakit.adapters.verifiers.load_environment`. Set your own defaults here.
DEFAULTS = {defaults!r}

{exports}'''
_IMPORT_OWN = """\
import sys

sys.path.append({folder!r})  # where {module} is looked for, if it is not installed
from {module} import {attribute} as environment
"""
_EXPORTS = {
    "0.3": """
def load_environment(config_name=None, num_train_examples=-1, num_eval_examples=-1, **options):
    return load(environment, config_name, num_train_examples, num_eval_examples, **(DEFAULTS | options))
""",
    "0.4": """\
Taskset = load(environment, **DEFAULTS)
Harness = Taskset.Harness
Env = Taskset.Env

__all__ = ["Taskset", "Harness", "Env"]
""",
}
_PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{name}"
version = "0.1.0"
description = "qakit's {environment} environment, for verifiers."
readme = "README.md"
requires-python = ">=3.11"
# qakit is needed too. It is not listed, because it is not published: that name would fetch somebody else's package.
dependencies = ["{requirement}"]

[tool.hatch.build]
only-include = {included}
"""
_LOWER_CASE = '''\
"""verifiers 0.4 looks for the name in lower case. Through this it reaches the message that says what to do."""

from {module} import load_environment  # noqa: F401
'''
_README = """\
# {name}

qakit's `{environment}` environment, for verifiers {series}. Install qakit from its own folder first, then:

    pip install .
    {command}

The settings are in qakit's docs/training.md.
"""
_SERVER = "http://127.0.0.1:8000/v1"


def write_package(env: Environment, typed: str, folder: Path, *, name: str | None, tasks: Path | None) -> str:
    """Write the package for the installed verifiers into `folder`, and return the text that says how to use it.

    `typed` is how the command line named the environment: a built-in name, or `module:attribute`.
    """
    series = _installed_series()
    name = env.package_name if name is None else name
    module = name.replace("-", "_")
    if series == "0.4":
        module = module.lower()
    _check_name(name, module, typed)
    values = {"environment": env.name, "name": name, "module": module, "series": series}
    values |= {"requirement": REQUIREMENTS[series], "command": _trial_command(env, name, tasks, series)}
    defaults = {"tasks": str(tasks)} if tasks else {}
    text = _MODULE.format(**values, definition=_definition(typed), defaults=defaults, exports=_EXPORTS[series])
    code = {f"{module}.py": text}
    if module != module.lower():  # a folder, since some file systems cannot tell two such files apart
        code[f"{module.lower()}/__init__.py"] = _LOWER_CASE.format(**values)
    about = {
        "pyproject.toml": _PYPROJECT.format(**values, included=json.dumps(list(code))),
        "README.md": _README.format(**values),
    }
    folder = folder.expanduser()
    _write_new(folder, code | about)
    # Absolute, or pip would take a bare folder name for a package to download.
    install = f"pip install {shlex.quote(str(folder.absolute()))}"
    return (
        f"Wrote {name} for verifiers {series} to {folder}. Install it beside qakit, and try it:\n"
        f"  {install}\n  {values['command']}"
    )


def _installed_series() -> str:
    try:
        return series_of(metadata.version("verifiers"))
    except metadata.PackageNotFoundError:
        return "0.3"  # as the `verifiers` extra; installing the package brings it


def _check_name(name: str, module: str, typed: str) -> None:
    if not _PACKAGE_NAME.fullmatch(name) or keyword.iskeyword(module):
        raise QakitError(
            f"{name!r} cannot name a package. Pass a --name of letters, digits, - and _, starting with a letter."
        )
    hides_definition = typed.startswith((f"{module}:", f"{module}."))
    if module.lower() in _TAKEN or hides_definition:
        raise QakitError(f"A package named {name!r} would hide the module of that name. Pass another --name.")


def _definition(typed: str) -> str:
    """Return the code that defines `environment`."""
    if typed in BUILT_IN:
        return f'environment = "{typed}"\n'
    module, _, attribute = typed.partition(":")
    return _IMPORT_OWN.format(folder=str(Path.cwd()), module=module, attribute=attribute)


def _trial_command(env: Environment, name: str, tasks: Path | None, series: str) -> str:
    if tasks:
        arguments = {}
    elif "starter" in env.splits:
        arguments = {"split": "starter"}
    else:
        arguments = {"tasks": "TASKS.csv"}
    # By default vf-eval asks its maker's service, with the key for that service, and 0.4 uploads the results there.
    if series == "0.3":
        flags = ["-a", json.dumps(arguments), "-b", _SERVER, "-k", "MODEL_API_KEY"]
    else:
        flags = [word for key, value in arguments.items() for word in (f"--env.taskset.{key}", value)]
        flags += ["--client.base-url", _SERVER, "--client.api-key-var", "MODEL_API_KEY", "--no-push"]
    return shlex.join(["vf-eval", name, "-m", "MODEL", "-n", "5", *flags])


def _write_new(folder: Path, texts: dict[str, str]) -> None:
    """Write all the files, or none if one would be overwritten."""
    if folder.exists() and not folder.is_dir():
        raise QakitError(f"{folder} is a file. Name a new folder.")
    files = {folder / name: text for name, text in texts.items()}
    for path, text in files.items():
        if path.exists() and path.read_text("utf-8", "replace") != text:
            raise QakitError(f"{path} exists already and would be overwritten. Name a new folder.")
    for path, text in files.items():
        with replacing(path, "folder") as draft:
            draft.write_text(text, "utf-8")
