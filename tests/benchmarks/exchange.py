"""A model that is anything that reads files: a request goes to NAME.prompt.txt, and NAME.reply.txt is awaited."""

import asyncio
import contextlib
import json
from unittest import mock

from qakit.models.function import PythonFunction
from qakit.text import digest


@contextlib.contextmanager
def model_through_files(folder):
    """Give a function to use as a model. NAME is the request's digest, so equal requests are answered once."""
    folder.mkdir(parents=True, exist_ok=True)
    schemas = {}
    ask = PythonFunction.ask

    def noting_the_schema(self, turn, *more, **named):  # a function is given only the messages
        schemas[turn.messages[-1]["content"]] = turn.json_schema
        return ask(self, turn, *more, **named)

    async def judge(messages):
        parts = [f"=== {message['role']} ===\n{message['content']}" for message in messages]
        parts.append(f"=== JSON schema of the reply ===\n{json.dumps(schemas[messages[-1]['content']])}\n")
        name = digest(parts, 12)
        request = folder / f"{name}.prompt.txt"
        if not request.exists():
            request.write_text("\n\n".join(parts))
        reply = folder / f"{name}.reply.txt"
        while not (reply.exists() and reply.stat().st_size):
            await asyncio.sleep(1)
        return reply.read_text()

    with mock.patch.object(PythonFunction, "ask", noting_the_schema):
        yield judge
