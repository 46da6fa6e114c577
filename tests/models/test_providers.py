"""Each row of the table of providers' quirks, through the real SDK."""

import asyncio

import pytest
from helpers import sums
from provider_cases import (
    NO_STREAM,
    age_the_cache,
    completion,
    episode,
    look,
    looks_then_answers,
    recorded,
    said,
    streamed_or_not,
    through_openrouter,
)
from servers import call, error, plausible, raw, verdict
from streaming_server import StreamingServer

import qakit as qa
from qakit.models import quirks
from qakit.models.provider_errors import Rejection, classify

pytestmark = [pytest.mark.usefixtures("short_waits"), pytest.mark.filterwarnings("ignore:.*has no result")]


@pytest.fixture
def server(isolated, monkeypatch):
    with StreamingServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        yield running


# What the server says on an episode's second turn, and what must come of it.
ERRORS = [
    (400, said("Invalid arguments.", "tool_use_failed", failed_generation="look(maximum context length)"), "told"),
    (400, said("Tool choice is none, but model called a tool"), "told"),
    (500, said("error parsing tool call: raw='{', err=unexpected end of JSON input"), "told"),
    (402, said("Top up."), "No credit"),
    (402, said("Needs more credits.", 402, metadata={"limit_source": "openrouter_credits"}), "No credit"),
    (402, said("Needs more credits.", 402, metadata={"limit_source": "openrouter_in_flight_budget"}), "waits"),
    (200, said("Needs more credits.", 402, metadata={"limit_source": "openrouter_in_flight_budget"}), "waits"),
    (503, said("The engine is busy and cannot accept new requests.", 503), "waits"),
    (503, {"object": "error", "message": "The request queue is full."}, "waits"),
    (529, said("Overloaded", kind="overloaded_error"), "retried"),
    (429, said("Spent.", kind="insufficient_quota"), "No credit"),
    (429, said("Spent.", "project_spend_limit_exceeded"), "No credit"),
    (400, said("Your credit balance is too low to access the API."), "No credit"),
    (400, [said("API key not valid. Please pass a valid API key.", 400)], "was refused .HTTP 400: API key not"),
    (413, said("Request too large on tokens per minute, reduce the length", "rate_limit_exceeded"), "ungraded"),
    (413, "<html>Request Entity Too Large</html>", "ungraded"),
    (429, said("Request too large for m", "rate_limit_exceeded", "tokens"), "ungraded"),
    (429, said("Resource Unavailable"), "waits"),
    (498, said("Flex is full.", "capacity_exceeded"), "waits"),
    (429, said("Slow down."), "waits"),
    (200, said("Slow down.", "rate_limit_exceeded"), "waits"),
    (500, said("Context size has been exceeded.", 500, "server_error"), "retried"),
    (524, "<html>A timeout occurred</html>", "retried"),
    (400, said("The request is too big.", 400, "exceed_context_size_error"), "max_tokens"),
    (400, said("Too big.", "context_length_exceeded"), "max_tokens"),
    (400, said("The prompt is longer than the maximum model length of 4096"), "max_tokens"),
    (400, said("max_tokens must be at least 1, got -12."), "max_tokens"),
    (400, {"object": "error", "message": "Input length (9 tokens) exceeds the maximum allowed length"}, "max_tokens"),
    (400, said("prompt is too long: 9 tokens > 8 maximum"), "max_tokens"),
    (400, [said("The input token count exceeds the maximum number of tokens allowed (8).", 400)], "max_tokens"),
    (422, said("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8"), "max_tokens"),
    (400, said("Please reduce the length of the messages or completion.", param="messages"), "max_tokens"),
    (400, through_openrouter(400, said("Too big.", "context_length_exceeded")), "max_tokens"),
    (200, through_openrouter(400, said("prompt is too long")), "max_tokens"),
    (503, said("No worker with this maximum context length is up."), "retried"),
    (400, said("Blocked.", "invalid_prompt"), "refused"),
    (400, said("Blocked.", "cyber_policy"), "refused"),
    (400, said("Blocked.", "misalignment_policy_violation"), "refused"),
    (400, said("Blocked.", "content_filter"), "refused"),
    (403, said("Your input was flagged.", 403), "refused"),
    (400, [said("Function call is missing a thought_signature in functionCall parts.", 400)], "ungraded"),
    (400, said("The `reasoning_content` in the thinking mode must be passed back to the API."), "ungraded"),
    (404, said("Item with id 'rs_1' not found. Items are not persisted when `store` is set to false."), "ungraded"),
    (401, said("Wrong key."), "was refused"),
    (404, said("Nothing here."), "There is no model"),
    (400, said("The model `m` does not exist"), "There is no model"),
    (200, said("Something broke."), "retried"),
    (400, said("No.", "unsupported_value"), "refuses these settings"),
    (400, said("Flex processing is not available for this model."), "refuses these settings"),
    (400, said('"auto" tool choice requires --enable-auto-tool-choice'), "refuses these settings"),
    (400, {"error": '"m" does not support thinking'}, 'refuses these settings .HTTP 400: "m" does'),
    (500, said("tools param requires --jinja flag"), "refuses these settings"),
    (408, said("Request timed out."), "retried"),
    (400, said("Nobody has seen this before."), "ungraded"),
    (418, "A teapot", "ungraded"),
]
FINISHES = [
    (200, completion("I give up", "stop"), "answered"),
    (200, completion("I give up", "eos"), "answered"),
    (200, completion("", "stop"), "no_answer"),
    (200, completion("So the", "length"), "max_tokens"),
    (200, completion("So the", "model_length"), "max_tokens"),
    (200, completion(None, "function_call_filter: MALFORMED_FUNCTION_CALL", 0), "told"),
    (200, completion(None, "content_filter", 0), "refused"),
    (200, completion("So the", "sensitive"), "refused"),
    (200, completion("It is 7.", "error"), "retried"),
    (200, completion("It is 7.", "insufficient_system_resource"), "retried"),
    (200, completion("It is 7.", "aborted"), "retried"),
    (200, completion("It is \\boxed{7}.", "server_interrupted"), "retried"),
    (200, completion("First we note that x is 3.", "a_new_reason"), "retried"),
    (200, completion("So so so so so", "repetition"), "max_tokens"),
    (200, completion("So the", "model_context_window_exceeded"), "max_tokens"),
    (200, completion("It was the best of", "RECITATION"), "refused"),
    (200, completion("It is 7.", "in_progress"), "retried"),
    (200, completion("It is 7.", "network_error"), "retried"),
    (200, completion("", "queued"), "refuses these settings"),
    (200, completion("", "stop", 0), "retried"),
    (200, completion(None, "tool_calls"), "retried"),
    (200, completion("", None), "retried"),
    (200, completion("<think>First we must", "a_new_reason"), "retried"),
    (200, completion("To find this out we first", "a_new_reason"), "retried"),
    (200, completion("To find this out we first", None), "retried"),
    (200, completion("It must be \\boxed{7}", "a_new_reason"), "answered"),
]
# What a server may refuse and a request can do without: the error, the model's settings, and how to see it in a body.
REFUSALS = [
    (said("Unexpected role 'user' after role 'tool'"), {}, lambda body: body["messages"][-1]["role"] == "user"),
    (
        said("Encrypted content is not supported.", param="include"),
        {"api": "responses"},
        lambda body: "include" in body,
    ),
    (said("Extra inputs are not permitted: stream_options"), {"stream": True}, lambda body: "stream_options" in body),
]
NO_SCHEMA = through_openrouter(400, said("response_format is not supported by this model"))


def test_every_row_of_the_table_has_a_case_and_a_source(monkeypatch):
    found = [quirks.find_finish(str(body["choices"][0]["finish_reason"])) for _, body, _ in FINISHES]
    monkeypatch.setattr(
        "qakit.models.provider_errors.find_error", lambda *words: found.append(quirks.find_error(*words))
    )
    refusals = [(400, body, None) for body in (NO_SCHEMA, NO_STREAM, *(each[0] for each in REFUSALS))]
    for status, body, _ in ERRORS + refusals:
        classify(Rejection(status, body, {}), [], ())
    assert [quirk for quirk in quirks.QUIRKS if quirk not in found and quirk.place is not quirks.FIELD] == []
    assert all(quirk.source for quirk in quirks.QUIRKS)


@pytest.mark.parametrize(("status", "body", "outcome"), ERRORS + FINISHES)
def test_what_a_server_says_on_the_second_turn(server, status, body, outcome, monkeypatch):
    monkeypatch.setattr("qakit.engine.retry.FIRST_WAIT", 0.0001)
    faulty = range(1, 11) if outcome == "waits" else [1]  # more than a failing request is allowed
    server.reply = lambda seen: (
        raw(body, status, retry_after_ms="1") if seen.number in faulty else looks_then_answers(seen)
    )
    if " " in outcome:
        with pytest.raises(qa.QakitError, match=outcome):
            episode()
        return
    row = episode()
    if outcome in ("retried", "waits"):
        assert (row["correct"], row["turns"], len(server.seen)) == (True, 2, len(faulty) + 2)
    elif outcome == "told":
        assert (row["correct"], row["turns"]) == (True, 3)
        written, told = server.seen[-1].messages[-2:]
        assert written["content"] and told["content"].startswith("Error: ")
        assert episode(cache="only")["messages"] == row["messages"]
    elif outcome == "ungraded":
        assert (row["stop"], row["correct"]) == ("error", None)
        assert (episode()["correct"], len(server.seen)) == (True, 3)
    else:
        assert row["stop"] == outcome
        assert row["correct"] is not None or outcome == "answered"


@pytest.mark.parametrize(("status", "body"), [(each[0], each[1]) for each in ERRORS + FINISHES if each[2] == "retried"])
def test_a_failure_that_lasts_is_ungraded_and_not_cached(server, status, body):
    server.reply = lambda seen: raw(body, status) if seen.results else call("look")
    row = episode()
    assert (row["stop"], row["correct"], qa.cache_info()["entries"].sum()) == ("error", None, 1)


def test_a_prompt_that_never_fitted_is_ungraded(server):
    server.reply = lambda seen: error(400, "Too big.", 400, "exceed_context_size_error")
    assert (episode()["stop"], episode()["correct"]) == ("error", None)


def test_a_model_that_only_makes_malformed_calls_is_wrong(server):
    server.reply = lambda seen: error(500, "error parsing tool call")
    row = episode(qa.Model("m", price=(1, 1)), max_turns=3)
    assert (row["stop"], row["correct"], row["turns"], row["cost_usd"]) == ("max_turns", False, 3, 0)
    assert [message["role"] for message in server.seen[-1].messages[1:]] == ["user", "assistant"] * 2 + ["user"]


def test_requests_that_crowd_each_other_out_are_sent_fewer_at_a_time(server):
    async def reply(seen):
        await asyncio.sleep(0.01)
        return error(500, "Context size has been exceeded.") if server.active > 1 else looks_then_answers(seen)

    server.reply = reply
    runs = qa.run_agent(sums(8), "m", tools=[look], concurrency=8)
    assert runs["answer"].to_list() == ["42"] * 8
    assert len(server.seen) < 50


@pytest.mark.parametrize("reason", ["steered", "reasoning_deadline_exceeded", "max_messages", None])
def test_a_response_that_is_incomplete_for_another_reason_is_not_wrong(server, reason):
    output = [{"type": "reasoning", "summary": []}]
    body = {"status": "incomplete", "incomplete_details": {"reason": reason}, "output": output}
    server.reply = lambda seen: raw({**body, "usage": {"input_tokens": 9, "output_tokens": 9}})
    assert episode(qa.Model("m", api="responses"))["correct"] is None


@pytest.mark.parametrize(("refusal", "settings", "is_refused"), REFUSALS)
def test_what_a_server_refuses_is_left_out_from_then_on(server, refusal, settings, is_refused):
    def reply(seen):
        return raw(refusal, 400) if seen.results and is_refused(seen.body) else looks_then_answers(seen)

    server.reply = reply
    model = qa.Model("m", **settings)
    runs = qa.run_agent(sums(3), model, tools=[look], max_turns=2, concurrency=1)
    assert (runs["answer"].to_list(), len(server.seen)) == (["42"] * 3, 7)
    assert "This is your last turn" in server.seen[-1].messages[-1]["content"]
    assert qa.run_agent(sums(3), model, tools=[look], max_turns=2, cache="only").equals(runs)


def test_a_loop_that_the_server_stopped_is_cached(server):
    server.reply = lambda seen: raw(completion("So so so so so", "repetition"))
    assert [episode()["correct"] for _ in range(2)] == [False, False]
    assert len(server.seen) == 1


@pytest.mark.parametrize("words", ["The engine is busy and cannot accept new requests.", "Service Unavailable"])
def test_a_full_server_answers_every_row(server, words):
    slots = asyncio.Semaphore(4)

    async def reply(seen):
        if slots.locked():
            return error(503, words)
        async with slots:
            await asyncio.sleep(0.6 if seen.number < 4 else 0.01)  # at first, for longer than all tries would take
            return plausible(seen)

    server.reply = reply
    assert qa.run_agent(sums(200), "m")["answer"].to_list() == ["42"] * 200


def test_a_server_that_fails_slowly_with_503_is_not_taken_for_a_full_one(server):
    async def reply(seen):
        await asyncio.sleep(0.01)
        return plausible(seen) if seen.number < 10 else error(503)

    server.reply = reply
    with pytest.raises(qa.QakitError, match="is not answering"):
        qa.run_agent(sums(200), "m")


def test_the_judge_does_without_a_schema_that_openrouters_provider_refuses(server):
    runs = qa.run_agent(sums(1), "m")
    server.reply = lambda seen: raw(NO_SCHEMA, 400) if "response_format" in seen.body else verdict("correct")
    assert qa.grade(runs, qa.Judge("j"))["correct"][0]


def test_openrouters_real_message_is_shown(data, server):
    body = recorded(data, "openrouter_429")[0]["body"]
    server.reply = lambda seen: raw(body, 429, retry_after="86400")
    with pytest.raises(qa.QakitError) as raised:
        episode()
    assert body["error"]["metadata"]["raw"][:60] in str(raised.value)


def test_background_jobs_are_refused():
    for settings in ({"background": True}, {"extra_body": {"background": True}}):
        with pytest.raises(qa.QakitError, match="background"):
            qa.Model("m", **settings)


@pytest.mark.parametrize(("name", "api"), [("openai_background", "responses"), ("openai_system_role", "chat")])
def test_recorded_replies_that_stop_a_run_at_once(data, server, name, api):
    (reply,) = recorded(data, name)
    server.reply = lambda seen: raw(reply["body"], reply["status"])
    with pytest.raises(qa.QakitError, match="refuses these settings"):
        episode(qa.Model("m", api=api))
    assert len(server.seen) == 1


@pytest.mark.parametrize("name", ["groq_tool_use_failed", "groq_tool_use_failed_text"])
def test_groqs_recorded_rejections_are_the_models_mistake(data, server, name):
    body = recorded(data, name)[0]["body"]
    server.reply = lambda seen: plausible(seen) if seen.number else raw(body, 400)
    row = episode()
    assert (row["correct"], row["turns"]) == (True, 2)
    assert server.seen[1].messages[-2]["content"] == body["error"]["failed_generation"]


def test_mistrals_recorded_thinking(data, server):
    body = recorded(data, "mistral_thinking")[0]["body"]
    thinking, text = body["choices"][0]["message"]["content"]
    server.reply = lambda seen: raw(body)
    row = episode()
    assert row["thinking"].strip() == thinking["thinking"][0]["text"].strip()
    assert row["response"].endswith(text["text"])


def test_geminis_recorded_signature_goes_back_and_its_thinking_is_counted(data, server):
    bodies = [each["body"] for each in recorded(data, "gemini_tools")]
    server.reply = lambda seen: raw(bodies[seen.number])
    assert episode()["output_tokens"] == (109 - 35) + (100 - 66)
    assert server.seen[1].messages[2]["extra_content"] == bodies[0]["choices"][0]["message"]["extra_content"]


SIGNATURE = {"google": {"thought_signature": "signed"}}


def gemini(seen):
    for message in seen.messages:
        if any(each.get("extra_content") != SIGNATURE for each in message.get("tool_calls", ())):
            return raw([said("Function call is missing a thought_signature.", 400)], 400)
    message = call("look") if len(seen.results) < 2 else call("answer", answer="42")
    message["tool_calls"][0] |= {"extra_content": SIGNATURE, "id": ""}
    return message


def deepseek(seen):
    if any("tool_calls" in message and not message.get("reasoning_content") for message in seen.messages):
        return error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    message = call("look") if len(seen.results) < 2 else call("answer", answer="42")
    return {**message, "reasoning_content": ""}


def azure(seen):
    items = seen.body["input"]
    if any(item.get("type") == "reasoning" and "encrypted_content" not in item for item in items):
        return error(400, "Item with id 'rs_1' not found.", param="input")
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    if "reasoning.encrypted_content" in seen.body.get("include", ()):
        reasoning["encrypted_content"] = "x"
    function = (call("look") if len(seen.results) < 2 else call("answer", answer="42"))["tool_calls"][0]["function"]
    return raw({"status": "completed", "output": [reasoning, {"type": "function_call", **function}]})


strict_servers = pytest.mark.parametrize(
    ("strict", "api"), [(gemini, "chat"), (deepseek, "chat"), (azure, "responses")]
)


@streamed_or_not
@strict_servers
def test_what_a_provider_needs_goes_back_also_from_the_cache(server, strict, api, stream):
    model = qa.Model("m", api=api, stream=stream)
    server.reply = lambda seen: error(400, "Not now.") if seen.results else strict(seen)
    assert episode(model)["correct"] is None
    server.reply = strict
    assert (episode(model)["correct"], len(server.seen)) == (True, 4)


@strict_servers
def test_a_turn_that_was_cached_without_what_must_go_back_advises_a_refresh(server, strict, api):
    def without_it(reply):
        if api == "chat":
            return {**reply, "replay": None}
        del reply["replay"][0]["encrypted_content"]
        return reply

    model = qa.Model("m", api=api, price=(1, 1))
    server.reply = strict
    clean = episode(model, cache=False)
    episode(model, max_turns=1)
    age_the_cache(without_it)
    failed = episode(model)
    assert failed["correct"] is None
    assert 'cache="refresh"' in failed["error"]
    row = episode(model, cache="refresh")
    assert [row[name] for name in ("correct", "turns", "cost_usd")] == [True, 3, clean["cost_usd"]]
    assert episode(model, cache="only")["correct"]


@pytest.mark.parametrize(("tokens", "asked_again"), [(0, True), (None, True), (7, False)])
def test_an_empty_reply_in_an_old_cache_is_asked_again(server, tokens, asked_again):
    episode()
    age_the_cache(lambda reply: {**reply, "content": "", "tool_calls": [], "output_tokens": tokens})
    assert episode(cache="only")["stop"] == ("skipped" if asked_again else "no_answer")
    assert episode()["correct"] == asked_again


def test_anthropics_endpoint_may_ignore_the_schema(server):
    runs = qa.run_agent(sums(1), "m")
    server.reply = lambda seen: f"Here is my verdict:\n```json\n{verdict('correct')}\n```"
    assert qa.grade(runs, qa.Judge("j"))["correct"][0]


def test_a_function_that_hands_on_a_failed_reply_is_ungraded():
    assert episode(lambda messages: completion("7", "insufficient_system_resource"))["correct"] is None


def test_an_error_nested_too_deeply_to_read_is_retried(server):
    server.reply = lambda seen: plausible(seen) if seen.number else raw("[" * 100_000, 500)
    assert qa.run_agent(sums(1), "m")["stop"].to_list() == ["answered"]
