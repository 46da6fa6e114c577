"""`qakit scaffold`: an environment as a small package that verifiers finds by name."""

import json
import keyword
import re
import shlex
import sys
from pathlib import Path

from qakit.adapters.verifiers import _SERIES, _WRONG_VERSION
from qakit.envs import environment as find_environment
from qakit.errors import QakitError

__all__: list[str] = []

_PUBLISHED_NAMES = {"pubmedqa": "OpenMed_PubMedQA"}
_TAKEN = {"qakit", "verifiers", "datasets", "openai", "polars", *sys.stdlib_module_names}

_MODULE = '''\
"""qakit's {environment} environment, for verifiers."""

import verifiers

if not verifiers.__version__.startswith("{series}"):
    raise RuntimeError(
        {wrong_version!r}.format(verifiers.__version__)
    )


def load_environment(config_name=None, num_train_examples=-1, num_eval_examples=-1, **options):
    """Takes the arguments of `qakit.adapters.verifiers.load_environment`. Set your own defaults here."""
    try:
        from qakit.adapters.verifiers import load_environment as load
    except ImportError as error:  # verifiers would report this package as the missing one
        raise RuntimeError(f"This environment needs qakit ({{error}}). In qakit's folder, run: pip install .") from None
    return load("{environment}", config_name, num_train_examples, num_eval_examples, **options)
'''
_PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{name}"
version = "0.1.0"
description = "qakit's {environment} environment, for verifiers."
readme = "README.md"
requires-python = ">=3.11,<3.14"
# qakit is needed too. It is not listed, because it is not published: that name would fetch somebody else's package.
dependencies = ["verifiers==0.3.1"]

[tool.hatch.build]
only-include = {included}
"""
_LOWER_CASE = '''\
"""verifiers 0.4 looks for the name in lower case. Through this it reaches the message that says what to install."""

from {module} import load_environment  # noqa: F401
'''
_README = """\
# {name}

qakit's `{environment}` environment, for verifiers 0.3.1. Install qakit from its own folder first, then:

    pip install .
    {command}

`-a` takes the arguments of `qakit.adapters.verifiers.load_environment` as JSON. See docs/training.md in qakit.
"""


def _scaffold(environment: str, folder: Path, name: str | None) -> str:
    """Write the package into `folder`, and give the text that says how to use it."""
    find_environment(environment)
    name = _PUBLISHED_NAMES.get(environment, f"qakit_{environment}") if name is None else name
    module = name.replace("-", "_")
    if not re.fullmatch(r"[a-z]([\w-]*[a-z0-9])?", name, re.I | re.A) or keyword.iskeyword(module):
        raise QakitError(f"{name!r} cannot name a package. Use letters, digits, - and _, starting with a letter.")
    if module.lower() in _TAKEN:
        raise QakitError(f"A package named {name!r} would hide the module of that name. Pass another --name.")
    # Without an address, vf-eval would send the run to its maker's service.
    command = (
        f'vf-eval {name} -a \'{{"split": "starter"}}\' -m MODEL -b http://127.0.0.1:8000/v1 -k OPENAI_API_KEY -n 5'
    )
    values = {"environment": environment, "name": name, "module": module, "command": command}
    folder = folder.expanduser()
    code = {f"{module}.py": _MODULE.format(**values, series=_SERIES, wrong_version=_WRONG_VERSION)}
    if module != module.lower():  # a folder, since some file systems cannot tell two such files apart
        code[f"{module.lower()}/__init__.py"] = _LOWER_CASE.format(**values)
    about = {
        "pyproject.toml": _PYPROJECT.format(**values, included=json.dumps(list(code))),
        "README.md": _README.format(**values),
    }
    files = {folder / path: text for path, text in (code | about).items()}
    if folder.exists() and not folder.is_dir():
        raise QakitError(f"{folder} is a file. Name a new folder.")
    for path, text in files.items():
        if path.exists() and path.read_text("utf-8", "replace") != text:
            raise QakitError(f"{path} exists already and would be overwritten. Name a new folder.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    # Absolute, or pip would take a bare folder name for a package to download.
    install = f"pip install {shlex.quote(str(folder.absolute()))}"
    return f"Wrote {name} to {folder}. Install it beside qakit, and try it:\n  {install}\n  {command}"
