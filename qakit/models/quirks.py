"""What each provider says, and what that means. The first row that fits decides.

What no row covers leaves the row of the run ungraded, and is never cached. A source is "ran" (the real program),
"recorded" (a real reply), or what was read; `owner/repo#n` is an issue on GitHub.
"""

import functools
import re
from collections.abc import Container
from enum import Enum
from typing import NamedTuple


class Place(Enum):
    """Where a provider says it."""

    ERROR = "in an error's code, type, parameter or message"
    FINISH = "as the whole reason why a reply ended"
    FIELD = "as the name of a field of a message, or of its tool calls"


class Meaning(Enum):
    # The outcome is the model's own, and is scored.
    STOP = "stop"
    MAX_TOKENS = "max_tokens"
    REFUSED = "refused"
    MALFORMED = "malformed"  # a tool call that the server could not read: the model is told, and goes on
    OVERFLOW = "overflow"  # scored only if the episode had begun
    # The same request may work later.
    FAULT = "fault"
    THROTTLED = "throttled"
    CROWDED = "crowded"
    UNAVAILABLE = "unavailable"  # down or full: the fate of the other requests in flight tells which
    NO_CAPACITY = "no_capacity"
    GATEWAY_CUT = "gateway_cut"
    # The request works in another form.
    NO_SCHEMA = "no_schema"
    NO_INCLUDE = "no_include"
    NO_STREAM = "no_stream"
    NO_STREAM_OPTIONS = "no_stream_options"
    NO_USER_AFTER_TOOL = "no_user_after_tool"
    SEND_BACK = "send_back"  # a field that must return with the next turn
    # This row has no result.
    UNGRADED = "ungraded"
    # Every row would fail, so the run stops.
    NO_CREDIT = "no_credit"
    BAD_KEY = "bad_key"
    NO_MODEL = "no_model"
    BAD_SETTING = "bad_setting"


class Quirk(NamedTuple):
    provider: str
    place: Place
    statuses: Container[int] | None  # None for any. An error inside a reply has 200, unless it names another
    wording: str  # a regular expression, in any case; "" for any
    meaning: Meaning
    source: str


ERROR, FINISH, FIELD = Place
ANY = None
_4XX = range(400, 500)
_5XX = range(500, 600)
_REJECTED = (200, 400, 403, 422)  # what was sent is at fault, not the account's limits or the server's health
_WINDOW = "context[_ ](length|size|window)"
_OVER = "(exceed|overflow|maximum|limit|too (long|large|many)|longer|greater|only)"

# fmt: off
QUIRKS = (
    # These come first because they quote the model, which may have written any of the wordings below.
    Quirk("Groq", ERROR, ANY, "tool_use_failed", Meaning.MALFORMED, "recorded"),
    Quirk("Groq", ERROR, ANY, "tool choice is none, but model called", Meaning.MALFORMED, "BerriAI/litellm#21242"),
    Quirk("Ollama", ERROR, ANY, "error parsing tool call", Meaning.MALFORMED, "its harmony parser"),

    Quirk("OpenRouter", ERROR, (402,), "in_flight_budget", Meaning.THROTTLED, "its docs"),
    Quirk("OpenRouter", ERROR, (402,), "", Meaning.NO_CREDIT, "its docs"),
    Quirk("OpenAI", ERROR, ANY, "insufficient_quota|credit_balance_exhausted", Meaning.NO_CREDIT, "Microsoft's docs"),
    Quirk("OpenAI", ERROR, ANY, "(spend|usage)_limit_exceeded", Meaning.NO_CREDIT, "Microsoft's docs"),
    Quirk("Anthropic", ERROR, ANY, "credit balance is too low", Meaning.NO_CREDIT, "users' reports"),
    Quirk("Gemini", ERROR, ANY, "API key (not valid|expired)", Meaning.BAD_KEY, "continuedev/continue#10530"),

    # Over a limit of the account or of a proxy by itself, so waiting cannot help; and no fault of the agent's.
    Quirk("Groq; proxies", ERROR, (413,), "", Meaning.UNGRADED, "continuedev/continue#10218"),
    Quirk("OpenAI", ERROR, (429,), "request too large", Meaning.UNGRADED, "Aider-AI/aider#1880"),
    Quirk("OpenAI flex", ERROR, (200, 429), "resource.unavailable", Meaning.NO_CAPACITY, "its docs"),
    Quirk("Groq flex", ERROR, (498,), "", Meaning.NO_CAPACITY, "its docs"),
    Quirk("all", ERROR, (429,), "", Meaning.THROTTLED, "recorded"),
    Quirk("OpenAI", ERROR, (200,), "rate_limit", Meaning.THROTTLED, "its SDK's types"),
    Quirk("vLLM; SGLang; Ollama", ERROR, (200, 503), "(engine|server)( is)? busy|cannot accept new|queue is full",
          Meaning.THROTTLED, "their code"),
    # Concurrent requests filled the cache that they share. Each may well fit alone.
    Quirk("llama.cpp", ERROR, (200, 500), "context size has been exceeded", Meaning.CROWDED, "ran"),
    Quirk("gateways", ERROR, (504, 524), "", Meaning.GATEWAY_CUT, "pollinations/pollinations#7321"),

    Quirk("llama.cpp", ERROR, _REJECTED, "exceed_context_size_error", Meaning.OVERFLOW, "ran"),
    Quirk("OpenAI; vLLM", ERROR, _REJECTED, f"{_WINDOW}.*{_OVER}|{_OVER}.*{_WINDOW}", Meaning.OVERFLOW, "their code"),
    Quirk("vLLM", ERROR, _REJECTED, "maximum (model|context) len", Meaning.OVERFLOW, "its source"),
    Quirk("older vLLM", ERROR, _REJECTED, "max_tokens must be at least 1", Meaning.OVERFLOW, "its source"),
    Quirk("SGLang", ERROR, _REJECTED, "exceeds the maximum allowed length", Meaning.OVERFLOW, "its source"),
    Quirk("Anthropic", ERROR, _REJECTED, "prompt is too long", Meaning.OVERFLOW, "users' reports"),
    Quirk("Gemini", ERROR, _REJECTED, "exceeds the maximum number of tokens", Meaning.OVERFLOW, "users' reports"),
    Quirk("Together", ERROR, _REJECTED, r"`inputs` tokens \+ `max_new_tokens`", Meaning.OVERFLOW, "users' reports"),
    Quirk("Groq", ERROR, _REJECTED, "reduce the length", Meaning.OVERFLOW, "users' reports"),

    Quirk("OpenAI", ERROR, _REJECTED, "invalid_prompt", Meaning.REFUSED, "microsoft/PyRIT#1463"),
    Quirk("OpenAI", ERROR, _REJECTED, "(bio|cyber|misalignment)_policy", Meaning.REFUSED, "its SDK's types"),
    Quirk("Azure", ERROR, _REJECTED, "content_(filter|policy)", Meaning.REFUSED, "its docs"),
    Quirk("OpenRouter", ERROR, _REJECTED, "(input|prompt|content) was flagged", Meaning.REFUSED, "its docs"),

    Quirk("Gemini 3", ERROR, _4XX, "thought.?signature", Meaning.SEND_BACK, "securo-finance/securo#884"),
    Quirk("DeepSeek V4", ERROR, _4XX, "reasoning_content.*(passed back|missing)|missing.*reasoning_content",
          Meaning.SEND_BACK, "craft-ai-agents/craft-agents-oss#703"),
    Quirk("Azure", ERROR, _4XX, r"items are not persisted|item with id \W?rs_\S* not found",
          Meaning.SEND_BACK, "openclaw/openclaw#21782"),

    Quirk("all", ERROR, (401, 403), "", Meaning.BAD_KEY, "their docs"),
    Quirk("all", ERROR, (404, 405, 410), "", Meaning.NO_MODEL, "their docs"),
    Quirk("OpenAI; OpenRouter; vLLM", ERROR, ANY,
          r"model_not_found|not a valid model|invalid model|model \S+ (does not exist|not found)",
          Meaning.NO_MODEL, "users' reports"),

    # Each of these holds only while the request has what the server refuses.
    Quirk("Mistral; older vLLM", ERROR, ANY, "role 'user' after role 'tool'", Meaning.NO_USER_AFTER_TOOL,
          "BerriAI/litellm#17761"),
    Quirk("many", ERROR, ANY, r"response_format|json.schema|text\.format|structured.output|grammar|guided",
          Meaning.NO_SCHEMA, "users' reports"),
    Quirk("OpenAI", ERROR, _4XX, r"\binclude\b|encrypted.content", Meaning.NO_INCLUDE, "users' reports"),
    Quirk("Mistral", ERROR, _4XX, "stream_options", Meaning.NO_STREAM_OPTIONS, "users' reports"),
    Quirk("OpenAI", ERROR, _4XX, r"\bstream(ing)?\b", Meaning.NO_STREAM, "users' reports"),

    Quirk("OpenRouter", ERROR, (200,), "", Meaning.FAULT, "its docs"),
    Quirk("OpenAI", ERROR, ANY, "unsupported_(parameter|value)|unknown_parameter", Meaning.BAD_SETTING, "recorded"),
    Quirk("Azure", ERROR, _4XX, "service.tier|flex", Meaning.BAD_SETTING, "its docs"),
    Quirk("vLLM", ERROR, ANY, "tool.choice", Meaning.BAD_SETTING, "its source"),
    Quirk("Ollama", ERROR, ANY, "not support (tools|thinking)", Meaning.BAD_SETTING, "its source"),
    Quirk("llama.cpp", ERROR, ANY, "--jinja", Meaning.BAD_SETTING, "its source"),
    Quirk("all; Anthropic", ERROR, (503, 529), "", Meaning.UNAVAILABLE, "their docs"),
    Quirk("all", ERROR, (408, 409, *_5XX), "", Meaning.FAULT, "OpenAI's SDK"),

    Quirk("all", FINISH, ANY, "stop|tool_calls|function_call|completed", Meaning.STOP, "recorded"),
    Quirk("Together; others", FINISH, ANY, "eos(_token)?|end_turn|stop_sequence|tool_use", Meaning.STOP, "their docs"),
    Quirk("all", FINISH, ANY, "length|max_(output_)?tokens", Meaning.MAX_TOKENS, "ran"),
    Quirk("Mistral", FINISH, ANY, "model_length", Meaning.MAX_TOKENS, "litellm's map"),
    Quirk("Anthropic", FINISH, ANY, "model_context_window_exceeded", Meaning.MAX_TOKENS, "its docs"),
    # The model's own loop, which would have run on to the limit.
    Quirk("vLLM", FINISH, ANY, "repetition", Meaning.MAX_TOKENS, "its source"),
    Quirk("Gemini", FINISH, ANY, ".*malformed_function_call", Meaning.MALFORMED, "users' reports"),
    Quirk("OpenAI; Gemini", FINISH, ANY, "content_filter.*", Meaning.REFUSED, "OpenAI's SDK"),
    Quirk("Z.ai", FINISH, ANY, "sensitive", Meaning.REFUSED, "litellm's map"),
    Quirk("Anthropic; Gemini; Bedrock", FINISH, ANY,
          "refusal|safety|recitation|blocklist|prohibited_content|spii|guardrail_intervened", Meaning.REFUSED,
          "their docs"),
    Quirk("SGLang", FINISH, ANY, "server_interrupted", Meaning.FAULT, "its source"),
    Quirk("OpenRouter; vLLM; OpenAI", FINISH, ANY, "error|abort|failed|cancelled", Meaning.FAULT, "their docs"),
    Quirk("DeepSeek; Z.ai", FINISH, ANY, "insufficient_system_resource|aborted|network_error", Meaning.FAULT,
          "their docs"),
    Quirk("OpenAI", FINISH, ANY, "in_progress", Meaning.FAULT, "OpenAI's SDK"),
    Quirk("OpenAI", FINISH, ANY, "queued", Meaning.BAD_SETTING, "recorded"),

    Quirk("vLLM; Groq", FIELD, ANY, "reasoning", Meaning.SEND_BACK, "vllm-project/router#115"),
    Quirk("DeepSeek", FIELD, ANY, "reasoning_content", Meaning.SEND_BACK, "craft-ai-agents/craft-agents-oss#703"),
    Quirk("OpenRouter", FIELD, ANY, "reasoning_details", Meaning.SEND_BACK, "recorded"),
    Quirk("Gemini", FIELD, ANY, "extra_content", Meaning.SEND_BACK, "recorded; securo-finance/securo#884"),
)
# fmt: on

SENT_BACK = tuple(quirk.wording for quirk in QUIRKS if quirk.place is FIELD)


def find_error(status: int, words: str, ruled_out: Container[Meaning] = ()) -> Quirk | None:
    for quirk in QUIRKS:
        if quirk.place is not ERROR or quirk.meaning in ruled_out:
            continue
        if (quirk.statuses is ANY or status in quirk.statuses) and re.search(quirk.wording, words, re.IGNORECASE):
            return quirk
    return None


@functools.lru_cache(maxsize=64)
def find_finish(reason: str) -> Quirk | None:
    return next((q for q in QUIRKS if q.place is FINISH and re.fullmatch(q.wording, reason, re.IGNORECASE)), None)
