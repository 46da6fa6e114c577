"""Stand-ins for OpenAI and Tavily on 127.0.0.1, for the real SDKs to talk to."""

import asyncio
import inspect
import json
import re
import threading
import time
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Seen:
    number: int
    path: str
    body: dict
    headers: dict
    at: float

    @property
    def messages(self):
        """The conversation in the chat form, whichever wire it came on."""
        if "messages" in self.body:
            return self.body["messages"]
        return [
            {"role": "tool", "content": item["output"]} if item.get("type") == "function_call_output" else item
            for item in self.body.get("input", ())
            if item.get("type") in (None, "function_call_output")
        ]

    @property
    def prompt(self):
        return next((m["content"] for m in self.messages if m["role"] == "user"), "")

    @property
    def results(self):
        return [m["content"] for m in self.messages if m["role"] == "tool"]

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def is_judge(self):
        return bool(self.messages) and '"verdict"' in self.messages[0]["content"]


DROP = object()


def error(status, message="no", code=None, kind=None, param=None, **headers):
    body = {"error": {"message": message, "code": code, "type": kind, "param": param}}
    return web.json_response(body, status=status, headers={k.replace("_", "-"): v for k, v in headers.items()})


def raw(body, status=200, **headers):
    if isinstance(body, str):
        return web.Response(text=body, status=status, content_type="text/html")
    return web.json_response(body, status=status, headers={k.replace("_", "-"): v for k, v in headers.items()})


def call(name, **arguments):
    """An assistant message that calls one tool."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": function}]}


def verdict(said, reasoning="Compared."):
    return json.dumps({"reasoning": reasoning, "verdict": said})


def diagnosed(seen):
    """Reply to a request of `diagnose`, or give None to any other."""
    system = str(seen.messages[0]["content"]) if seen.messages else ""
    if '"mistake":' in system:
        return {"reasoning": "Checked.", "mistake": "It guessed.", "quote": "", "fault": "model"}
    if '{"causes":' in system:
        return {"causes": [{"name": "guess", "description": "It gave no reason."}]}
    if '{"note_1":' in system:
        first_cause = re.search(r'^"(.+?)": ', seen.prompt, re.M)[1]
        return dict.fromkeys(re.findall(r"^(note_\d+):", seen.prompt, re.M), first_cause)
    return None


def plausible(seen):
    """Answer in the form that is asked for. As a judge, accept an answer that stands elsewhere in the prompt."""
    if seen.is_judge and (typed := re.search(r"verdict is (true|a whole|a number)", seen.messages[0]["content"])):
        return verdict(True if typed[1] == "true" else 1)
    if seen.is_judge:
        choices = json.loads("[" + re.search(r"one of: (.*)\.$", seen.messages[0]["content"], re.M)[1] + "]")
        fenced = re.search(r"<(data-\w+)>\n(.*)\n</\1>", seen.prompt, re.S)
        same = fenced and f"\n{fenced[2]}\n" in seen.prompt.replace(fenced[0], "")
        return verdict(choices[0] if same else choices[1])
    if diagnosis := diagnosed(seen):
        return json.dumps(diagnosis)
    if seen.messages and '"rules":' in str(seen.messages[0]["content"]):
        return json.dumps({"reasoning": "The labels are stricter.", "rules": ["Reject whatever lacks its unit."]})
    if "submit_answer" in seen.tools:
        return call("submit_answer", explanation="A guess.", answer="Not randomised")
    if "answer" in seen.tools:
        return call("answer", answer="42")
    return "<think>The results show a significant effect.</think>\\boxed{yes}"


def researcher(messages):
    """A scripted search agent. It knows only the question and what its tools return."""
    question = next(m["content"] for m in messages if m["role"] == "user")
    label = re.search(r'(?:[Tt]he study|Why was(?! the study)) "?(.+?)("? excluded| was considered|\?$)', question)[1]
    results = [m["content"] for m in messages if m["role"] == "tool"]
    if not results:
        return call("web_search", query=question[:1500])
    row = re.compile(r"^" + r"[\s\-‐‑]+".join(map(re.escape, re.split(r"[\s\-‐‑]+", label))) + r" \| (.+)$", re.M)
    if len(results) > 1 and (found := row.search(results[-1])):
        return call("submit_answer", explanation="From the table.", answer=found[1])
    urls = re.findall(r"^URL: (.+)$", results[0], re.M)
    if len(results) > len(urls):
        return call("submit_answer", explanation="Nothing found.", answer="I could not find it")
    return call("fetch_url", url=urls[len(results) - 1], find=label)


class Server:
    """`reply(seen)`, plain or async, gives what to send: its own kind of answer, an aiohttp response, or DROP."""

    def __init__(self, reply=None):
        self.reply = reply or self.usual
        self.seen, self.active, self.peak = [], 0, 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        self.url = f"http://127.0.0.1:{self.port}{self.prefix}"

    async def _start(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        return self._runner.addresses[0][1]

    async def _handle(self, request):
        body = json.loads(await request.content.read() or "{}")
        seen = Seen(len(self.seen), request.path, body, dict(request.headers), time.monotonic())
        self.seen.append(seen)
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            said = self.refusal(seen)
            if said is None:
                said = self.reply(seen)
            said = await said if inspect.isawaitable(said) else said
        finally:
            self.active -= 1
        if said is DROP:
            request.transport.abort()
            return web.Response()
        return said if isinstance(said, web.Response) else web.json_response(self.encode(said, seen))

    def close(self):
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self):
        return self

    def __exit__(self, *problem):
        self.close()


class OpenAIServer(Server):
    """Speaks both wires. A reply is text or a chat message; every one uses 100 tokens in and 20 out."""

    prefix = "/v1"
    usual = staticmethod(plausible)

    def __init__(self, reply=None):
        self.models = []  # what /v1/models lists, or a function that gives its response
        self.listings = []  # the requests for that list, which `seen` leaves out
        super().__init__(reply)

    async def _handle(self, request):
        if request.path != "/v1/models":
            return await super()._handle(request)
        self.listings.append(Seen(len(self.listings), request.path, {}, dict(request.headers), time.monotonic()))
        return self.models() if callable(self.models) else web.json_response({"data": self.models})

    def refusal(self, seen):
        body = seen.body
        if seen.path == "/v1/chat/completions":
            if body["model"].startswith("gpt-6") and body.get("tools") and body.get("reasoning_effort") != "none":
                return error(400, "Function tools with reasoning need /v1/responses.", param="reasoning_effort")
            asked = [c["id"] for m in body["messages"] for c in m.get("tool_calls") or ()]
            answered = [m["tool_call_id"] for m in body["messages"] if m["role"] == "tool"]
        elif seen.path == "/v1/responses":
            if "max_tokens" in body:
                return error(400, "Unknown parameter.", "unknown_parameter", param="max_tokens")
            kinds = " ".join(item.get("type", "plain") for item in body["input"])
            if re.search(r"(plain|output) (message )?function_call\b|reasoning (plain|$)", kinds):
                return error(400, "An item was sent without its reasoning item.", param="input")
            if any("status" in item for item in body["input"] if item.get("type") == "reasoning"):
                return error(400, "Unknown parameter: status.", "unknown_parameter", param="input[1].status")
            asked = [item["call_id"] for item in body["input"] if item.get("type") == "function_call"]
            answered = [item["call_id"] for item in body["input"] if item.get("type") == "function_call_output"]
        else:
            return error(404, "No such path.")
        if asked != answered or len(set(asked)) < len(asked):
            return error(400, "Each tool call needs one result.", param="messages")
        return None

    def encode(self, said, seen):
        message = {"role": "assistant", "content": said} if isinstance(said, str) else dict(said)
        finish = message.pop("finish_reason", "tool_calls" if message.get("tool_calls") else "stop")
        if message.get("tool_calls"):
            message["tool_calls"] = [
                {"id": f"call_{seen.number}_{n}", **c} for n, c in enumerate(message["tool_calls"])
            ]
        about = {"id": f"reply_{seen.number}", "created": 0, "model": seen.body["model"]}
        if seen.path.endswith("/completions"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
            return {**about, "object": "chat.completion", "choices": [choice], "usage": usage}
        summary = [{"type": "summary_text", "text": message["reasoning"]}] if message.get("reasoning") else []
        output = [
            {"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": "x", "status": "completed"}
        ]
        if message.get("content"):
            content = [{"type": "output_text", "text": message["content"], "annotations": []}]
            output.append({"type": "message", "role": "assistant", "phase": "final_answer", "content": content})
        output += [
            {"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls") or ()
        ]
        cut = finish == "length"
        return {
            **about,
            "object": "response",
            "error": None,
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": output,
            "usage": {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": None},
        }


class TavilyServer(Server):
    """Serves a search back end, such as a Library, in Tavily's format."""

    prefix = ""

    def __init__(self, backend, reply=None):
        self.backend = backend
        super().__init__(reply)

    def refusal(self, seen):
        if len(seen.body.get("query", "")) > 1500:
            return raw({"detail": {"error": "The query is too long."}}, 400)
        return None

    def usual(self, seen):
        if seen.path == "/search":
            hits = self.backend.search(seen.body["query"])
            results = [{"title": h["title"], "url": h["url"], "content": h["snippet"], "score": 0.5} for h in hits]
            return {"query": seen.body["query"], "results": results, "usage": {"credits": 1}}
        (url,) = seen.body["urls"]
        try:
            text = self.backend.fetch(url) if seen.body.get("extract_depth") == "advanced" else ""
        except LookupError:
            return {"results": [], "failed_results": [{"url": url, "error": "Failed to fetch url"}]}
        return {"results": [{"url": url, "raw_content": text}], "failed_results": [], "usage": {"credits": 0}}

    def encode(self, said, seen):
        return said
