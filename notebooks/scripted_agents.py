"""Scripted search agents for the notebooks. They are a few rules each, not models.

Like a model, each is a function from the messages so far to the next one, and sees nothing else of the task.
"""

import json
import re

GUESS = "Not a randomised controlled trial"


def careful(messages):
    """Search with the whole question, then read the results in order until the study's row appears."""
    return _next_step(messages, query=messages[1]["content"])


def vague(messages):
    """Do the same, but search with nothing more than the study's year."""
    return _next_step(messages, query=f"{_study(messages)[-4:]} excluded")


def _study(messages):
    return re.search(r"(?:[Tt]he study|Why was) (.+? \d{4})", messages[1]["content"])[1]


def _next_step(messages, query):
    study = _study(messages)
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if results and (row := re.search(rf"^{re.escape(study)} \| (.+)$", results[-1], re.M)):
        return _call("submit_answer", explanation="From the table of excluded studies.", answer=row[1])
    guess = _call("submit_answer", explanation="A guess.", answer=GUESS)
    if "You have no search tools" in messages[0]["content"] or "your last turn" in messages[-1]["content"]:
        return guess
    if not results:
        return _call("web_search", query=query)
    # Where fetch_url has no `find`, it ignores that argument and gives a page.
    page = re.match(r"URL: (.+)\nPage (\d+) of (\d+)", results[-1])
    if page and page[2] != page[3]:
        return _call("fetch_url", url=page[1], page=int(page[2]) + 1)
    opened = [result.partition("\n")[0] for result in results[1:]]
    unread = [url for url in re.findall(r"^URL: (.+)$", results[0], re.M) if f"URL: {url}" not in opened]
    return _call("fetch_url", url=unread[0], find=study) if unread else guess


def _call(tool, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": function}]}
