"""Every public function has a full docstring, and docs/api.md lists it and the columns that it adds."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import qakit as qa
from qakit import schema

REFERENCE = (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")
NAMED = {name: getattr(qa, name) for name in qa.__all__}
NAMED |= {f"plots.{name}": getattr(qa.plots, name) for name in qa.plots.__all__}
FUNCTIONS = {name: member for name, member in NAMED.items() if inspect.isfunction(member)}
WITHOUT_COLUMNS = {"clear_cache"}
ADDED = [(added.function, added.columns) for added in vars(schema).values() if isinstance(added, schema.ColumnSet)]
ADDED += [("load_tasks", schema.TASK), ("with_labels", [*schema.LABELS, "fold"])]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_has_one_line_the_columns_and_an_example(name):
    function = FUNCTIONS[name]
    text = inspect.getdoc(function)
    summary, _, body = text.partition("\n\n")
    assert "\n" not in summary and summary.endswith(".")

    first = next(iter(inspect.signature(function).parameters.values()))
    if str(first.annotation).startswith(("pl.DataFrame", "<class 'polars", "polars")):
        assert "Reads " in body
    elif name not in WITHOUT_COLUMNS:
        assert re.search(r"(Gives|Returns) [^.]*`", body)

    examples = [example.source for example in doctest.DocTestParser().get_examples(text)]
    assert any(f"qa.{name}(" in example for example in examples)
    for example in examples:
        compile(example, name, "exec")
        assert set(re.findall(r"qa\.([\w.]+)\(", example)) <= set(NAMED)


def test_the_changelog_opens_with_this_version():
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
    assert re.findall(r"^## (.*)", changelog, re.M)[0] == qa.__version__


def test_the_reference_lists_every_name():
    assert [name for name in NAMED if f"`{name}`" not in REFERENCE] == []


@pytest.mark.parametrize(("name", "columns"), ADDED, ids=[name for name, _ in ADDED])
def test_added_columns_are_in_the_reference_and_the_docstring(name, columns):
    assert [column for column in columns if f"`{column}`" not in REFERENCE] == []
    stems = {re.sub(r"_(before|after)$", "", column) for column in columns}
    assert [stem for stem in stems if f"`{stem}`" not in FUNCTIONS[name].__doc__] == []
