"""Cached replies are never another model's."""

import pytest
from helpers import answers, sums
from servers import call, error, verdict

import qakit as qa

pytestmark = [pytest.mark.usefixtures("short_waits"), pytest.mark.filterwarnings("ignore:.*skipped")]


def run(model="m", n=3, **options):
    return qa.run_agent(sums(n), model, **options)["answer"].unique().to_list()


def serve(server, root):
    server.models = [{"id": "other", "root": "/other"}, {"id": "m", "root": root}]
    server.reply = lambda seen: call("answer", answer=root)


@pytest.mark.parametrize(
    ("place", "name", "chooses"),
    [
        ("extra_headers", "X-Adapter", True),
        ("extra_headers", "X-Routing-Key", True),
        ("extra_query", "deployment", True),
        ("extra_query", "author", True),
        ("extra_headers", "Authorization", False),
        ("extra_headers", "X-Goog-Api-Key", False),
        ("extra_query", "api-key", False),
    ],
)
def test_headers_and_queries_separate_models_and_a_new_key_does_not(server, place, name, chooses):
    first, second = (qa.Model("m", **{place: {name: value}}) for value in ("one", "two"))
    for model in (first, second, first):
        run(model, n=1)
    assert len(server.seen) == 1 + chooses
    run(first, out="parts")
    if chooses:
        with pytest.raises(qa.QakitError, match="other settings"):
            run(second, out="parts")
    else:
        assert run(second, out="parts") == ["42"]


def test_the_next_checkpoint_is_asked_and_the_cache_answers_without_a_server(server):
    for root in ("/step-100", "/step-200", "/step-100", "/step-200"):
        serve(server, root)
        assert run() == [root]
    assert (len(server.seen), len(server.listings)) == (6, 4)
    assert (run(cache="only"), len(server.listings)) == (["/step-200"], 4)
    server.close()
    assert run() == ["/step-200"]


def test_a_judges_checkpoint_counts_too(server):
    for said in ("correct", "incorrect"):
        server.models = [{"id": "j", "root": f"/always-{said}"}]
        server.reply = lambda seen, said=said: verdict(said)
        assert qa.grade(answers("Rome"), qa.Judge("j"))["verdict"][0] == said


def test_a_root_that_repeats_the_name_keeps_the_earlier_calls(server):
    run()
    serve(server, "m")
    assert run() == ["42"]


def test_a_folder_is_not_resumed_with_the_next_checkpoint(server):
    serve(server, "/step-100")
    run(out="parts")
    assert len(server.listings) == 1
    serve(server, "/step-200")
    with pytest.raises(qa.QakitError, match="checkpoint"):
        run(out="parts")
    server.close()
    assert qa.load_runs("parts")["answer"].unique().to_list() == ["/step-100"]


@pytest.mark.parametrize("uses_the_cache", [False, True])
def test_a_server_that_comes_up_late_never_mixes_checkpoints(server, uses_the_cache):
    def comes_up(seen):
        serve(server, "/step-200")
        return error(503, "Loading.")

    serve(server, "/step-100")
    run(n=1)
    server.models = lambda: error(503, "Loading.")
    server.reply = comes_up
    if uses_the_cache:
        with pytest.raises(qa.QakitError, match="another checkpoint"):
            run(concurrency=1)
    else:
        assert run(system="Be brief.") == ["/step-200"]
    assert run() == ["/step-200"]
    serve(server, "/step-100")
    assert run() == run(system="Be brief.") == ["/step-100"]


def test_a_list_that_always_fails_does_not_stop_a_run(server):
    server.models = lambda: error(500)
    assert (run(n=9), len(server.listings)) == (["42"], 2)


def test_openai_is_not_asked_for_its_checkpoint(monkeypatch):
    monkeypatch.setattr("qakit.models.checkpoint._served", None)
    with pytest.raises(qa.QakitError, match="needs a key"):
        run("gpt-6-luna")


def test_the_sdks_variable_for_headers_separates_models_too(server, monkeypatch):
    for headers in ("X-Route: a", "X-Route: b", "X-Route: a\nX-Api-Key: new"):
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", headers)
        run(n=1)
    assert len(server.seen) == 2
