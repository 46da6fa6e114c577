"""What the package imports, it declares."""

import ast
import platform
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from helpers import sums
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import qakit as qa

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_USERS = [Requirement(line) for line in PROJECT["dependencies"]]
FOR_USERS += [Requirement(line) for extra in EXTRAS.keys() - {"test", "dev"} for line in EXTRAS[extra]]
SINCE_3_14 = {"compression"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "import_extra":
            yield ast.literal_eval(node.args[0])


def test_every_third_party_import_is_declared():
    declared = {canonicalize_name(requirement.name) for requirement in FOR_USERS}
    installed = packages_distributions()
    imported = {name.partition(".")[0] for path in (ROOT / "qakit").rglob("*.py") for name in imports(path)}
    third_party = imported - sys.stdlib_module_names - SINCE_3_14 - {"qakit"}
    if sys.version_info >= (3, 14):
        third_party.discard("backports")
    assert {"polars", "numpy", "mistralrs"} <= third_party
    undeclared = [
        module for module in third_party if declared.isdisjoint(map(canonicalize_name, installed.get(module, [module])))
    ]
    assert not undeclared


def test_every_dependency_has_a_lower_bound():
    unbounded = [each.name for each in FOR_USERS if not any(bound.operator in (">=", "==") for bound in each.specifier)]
    assert not unbounded


@pytest.mark.parametrize(
    ("system", "machine", "wanted"), [("darwin", "x86_64", False), ("darwin", "arm64", True), ("linux", "x86_64", True)]
)
def test_mistralrs_is_asked_for_only_where_it_has_a_wheel(system, machine, wanted, monkeypatch):
    (mistralrs,) = [each for each in FOR_USERS if each.name == "mistralrs"]
    assert mistralrs.marker.evaluate({"sys_platform": system, "platform_machine": machine}) == wanted

    tasks = sums(1)
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    monkeypatch.setattr("qakit.models.embedded.sys", type("sys", (), {"platform": system}))
    monkeypatch.setattr(platform, "machine", lambda: machine)
    with pytest.raises(qa.QakitError, match="pip install" if wanted else "no build for Intel Macs"):
        qa.run_agent(tasks, "local:some/model", progress=False)
