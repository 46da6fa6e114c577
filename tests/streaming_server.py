"""A stand-in for OpenAI that also streams, on both wires."""

import asyncio
import json

from aiohttp import web
from servers import OpenAIServer


def events(*data):
    """A reply of server-sent events. Text goes as it is."""
    lines = [f"data: {each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)}\n\n" for each in data]
    return web.Response(text=": keep-alive\n\n" + "".join(lines), content_type="text/event-stream")


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def in_pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def chunks(whole, body):
    """Give the events in which a whole reply would be streamed."""
    if "choices" not in whole:
        started = {"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}}
        items = [{"type": "response.output_item.done", "item": item} for item in whole["output"]]
        return [started, *items, {"type": f"response.{whole['status']}", "response": whole}]
    (choice,) = whole["choices"]
    message = dict(choice["message"])
    sent = [delta(role=message.pop("role"), content="")]
    for index, call in enumerate(message.pop("tool_calls", None) or ()):
        sent.append(delta(tool_calls=[{**call, "index": index, "function": {**call["function"], "arguments": ""}}]))
        for piece in in_pieces(call["function"]["arguments"]):
            sent.append(delta(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    for field, value in message.items():
        pieces = in_pieces(value) if value and isinstance(value, str) else [value]
        sent += [delta(**{field: piece}) for piece in pieces]
    sent.append(delta(choice["finish_reason"]))
    if body.get("stream_options", {}).get("include_usage"):
        sent.append({"choices": [], "usage": whole["usage"]})
    return [*sent, "[DONE]"]


class StreamingServer(OpenAIServer):
    """Streams when it is asked to. A message with `break_off` loses that many of its last events."""

    async def _handle(self, request):
        response = await super()._handle(request)
        return await response.drip(request) if isinstance(response, Drip) else response

    def refusal(self, seen):
        refused = super().refusal(seen)
        return self._streamed(seen) if refused is None else refused

    async def _streamed(self, seen):
        said = self.reply(seen)
        said = await said if asyncio.iscoroutine(said) else said
        if not seen.body.get("stream") or not isinstance(said, str | dict):
            return said
        lost = said.pop("break_off", 0) if isinstance(said, dict) else 0
        sent = chunks(self.encode(said, seen), seen.body)
        return events(*sent[: len(sent) - lost])


class Drip(web.Response):
    """Sends a space now and then, for ever."""

    async def drip(self, request):
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        while True:
            await response.write(b" ")
            await asyncio.sleep(0.05)


class Cut(Drip):
    """Sends the start of a stream, and drops the connection."""

    async def drip(self, request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(self.body)
        await asyncio.sleep(0.1)
        request.transport.abort()
        return response
