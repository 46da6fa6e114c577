"""Programs written against a release keep working. See golden/README.md."""

import copy

import pytest
from golden import compare, record


@pytest.mark.parametrize("name", record.RECORDERS)
def test_what_the_releases_promise_is_kept(name):
    if found := compare.differences(name, record.read(name), record.RECORDERS[name]()):
        pytest.fail("\n".join([f"{len(found)} differences from golden/{name}.json:", *found[:40]]), pytrace=False)


@pytest.mark.parametrize(
    ("name", "path", "value", "said"),
    [
        ("signatures", ["qakit.grade", "more"], {"kind": "keyword_only", "default": "1"}, None),
        ("signatures", ["qakit.grade", "runs", "default"], "None", None),
        ("signatures", ["qakit.grade", "more"], {"kind": "keyword_only"}, "new required argument"),
        ("signatures", ["qakit.grade", "cache", "default"], "False", "defaulted to True"),
        ("signatures", ["qakit.grade", "grader", "kind"], "keyword_only", "is keyword_only"),
        ("commands", ["qakit serve", "argument 1", "choices"], None, None),
        ("commands", ["qakit serve", "argument 1", "choices"], ["pubmedqa"], "takes only"),
        ("commands", ["qakit run", "--seed", "default"], 1, "was 0 and is 1"),
        ("requests", ["chat: run_agent on pubmedqa", 0, "body", "seed"], 1, "seed is new"),
        ("ids", ["draw of pubmedqa, n=3, seed=0", 1], "other", "[1] was"),
    ],
)
def test_additions_pass_and_breaks_are_named(name, path, value, said):
    old = {path[0]: record.read(name)[path[0]]}
    place = new = copy.deepcopy(old)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    found = compare.differences(name, old, new)
    assert [said in sentence for sentence in found] == [True] if said else found == []
