"""A user's program that makes every kind of call, and the stand-in that answers it."""

import contextlib
import functools
import hashlib
import json
import re
import socket
import sqlite3
import time
from pathlib import Path

import polars as pl
from servers import OpenAIServer, Server, TavilyServer, call

import qakit as qa

# A service's address is part of every cache key, so the stand-in cannot take just any free port.
PORT = 18472
ADDRESS = f"http://127.0.0.1:{PORT}"
ENVIRONMENTS = ["pubmedqa", "general_reasoner", "source_quality"]
WIRES = ["chat", "responses"]
QUIET = {"progress": False}
REVIEWS = [
    {"title": "Tea for hiccups", "url": "https://reviews.example/tea", "study": "Ash 2001", "reason": "No control arm"},
    {"title": "Tea for hiccups", "url": "https://reviews.example/tea", "study": "Elm 2004", "reason": "Only coffee"},
    {"title": "Tea for hiccups", "url": "https://reviews.example/tea", "study": "Fir 2007", "reason": "In mice"},
    {"title": "Naps for asthma", "url": "https://reviews.example/naps", "study": "Oak 2010", "reason": "Adults only"},
    {"title": "Naps for asthma", "url": "https://reviews.example/naps", "study": "Yew 2012", "reason": "A protocol"},
]
ABSTRACT_REPLIES = [
    {"content": "<think>The results show a significant effect. However, the trial was small.</think>\\boxed{%s}"},
    {"content": "\\boxed{%s}", "reasoning": "Reasoning that the server returns in a field of its own."},
    {"content": "Final answer: %s"},
    {"content": "<think>I would say %s, but I never finish", "finish_reason": "length"},
    {"content": "<think>Not %s.</think>\\boxed{maybe}"},
    {"content": "<think>Is it %s?</think>\\boxed{no}"},
]


@functools.cache
def starter(name):
    return qa.load_tasks(name, split="starter")


@functools.cache
def tasks_by_prompt():
    return {
        row["prompt"]: (number, row) for name in ENVIRONMENTS for number, row in enumerate(starter(name).to_dicts())
    }


def starters(count):
    return pl.concat([starter(name).head(count) for name in ENVIRONMENTS], how="diagonal")


def add(a: int, b: float = 0.5) -> float:
    """Add two numbers."""
    return a + b


def play(prompt, turn, tools, shift=0):
    """Give a scripted model's next message. Each task is played in one of six ways; `shift` picks another."""
    number, task = tasks_by_prompt()[prompt]
    way, right = (number + shift) % 6, task["reference"]
    if "add" in tools and turn == 0:
        return call("add", a=1, b=2)
    if task["env"] == "pubmedqa":
        reply = ABSTRACT_REPLIES[way]
        return {"role": "assistant", **reply, "content": reply["content"] % right}
    if task["env"] == "general_reasoner":
        ways = [
            [call("answer", answer=right)],
            [call("answer", answer="a wrong one")],
            [{"role": "assistant", "content": f"So it is \\boxed{{{right}}}"}],
            [call("answer", result=right), call("answer", answer=right)],
            [call("calculator", sum="1+1")],
            [call("answer", answer=" ")],
        ]
    else:
        search = call("web_search", query=task["question"])
        find = call("fetch_url", url=task["review_url"], find=task["excluded_study_ref"])
        guess = call("submit_answer", explanation="A guess.", answer="Too old")
        ways = [
            [search, find, call("submit_answer", explanation="From the table.", answer=right)],
            [search, call("fetch_url", url=task["review_url"]), guess],
            [guess],
            [search],
            [search, find, guess],
            [search, {"role": "assistant", "content": "I could not find it."}],
        ]
    return ways[way][min(turn, len(ways[way]) - 1)]


def judge(seen):
    """Give the first choice if the answer stands elsewhere in the prompt, as a reference does; else the second."""
    choices = json.loads("[" + re.search(r"one of: (.*)\.$", seen.messages[0]["content"])[1] + "]")
    fenced = re.search(r"<(data-\w+)>\n(.*)\n</\1>", seen.prompt, re.S)
    same = fenced and f"\n{fenced[2]}\n" in seen.prompt.replace(fenced[0], "")
    return json.dumps({"reasoning": "Compared.", "verdict": choices[0] if same else choices[1]})


class Pages:
    """The web behind the stand-in for Tavily: a page for each review of the starter tasks."""

    def search(self, query):
        task = tasks_by_prompt()[query][1]
        return [{"title": task["research_question"], "url": task["review_url"], "snippet": "A systematic review."}]

    def fetch(self, url):
        rows = starter("source_quality").filter(review_url=url).select("excluded_study_ref", "reference").rows()
        return "\n".join(["Characteristics of excluded studies", *(" | ".join(row) for row in rows)])


class Services(OpenAIServer):
    """OpenAI and Tavily at one address. A reply depends on nothing but its request."""

    backend = Pages()

    def refusal(self, seen):
        return super().refusal(seen) if seen.path.startswith("/v1") else None

    def encode(self, said, seen):
        return super().encode(said, seen) if seen.path.startswith("/v1") else said

    def usual(self, seen):
        if not seen.path.startswith("/v1"):
            return TavilyServer.usual(self, seen)
        if seen.is_judge:
            return judge(seen)
        turn = len(seen.results)
        said = play(seen.prompt, turn, seen.tools)
        if "tool_calls" in said:
            said["tool_calls"][0]["id"] = f"call_{turn}"
        return said


def services() -> Server:
    """Start the stand-in, waiting while another test run holds its port."""
    deadline = time.monotonic() + 120
    while True:
        try:
            socket.create_server(("127.0.0.1", PORT)).close()
            return Services(port=PORT)
        except OSError as error:
            if time.monotonic() > deadline:
                raise OSError(f"The golden tests need port {PORT} of 127.0.0.1, which is in use.") from error
            time.sleep(0.2)


def model(wire, name="policy", **settings):
    return qa.Model(name, base_url=f"{ADDRESS}/v1", api=wire, api_key="none", price=(1, 4), **settings)


def steps(**execution):
    """Run the program, yielding each step's name and frame once it is done."""
    execution |= QUIET
    tavily = qa.Tavily("none", base_url=ADDRESS)
    for wire in WIRES:
        policy, grader = model(wire), qa.Judge(model(wire, "judge"))
        for name in ENVIRONMENTS:
            turns = 4 if name == "source_quality" else None
            runs = qa.run_agent(starter(name).head(6), policy, max_turns=turns, **execution)
            yield f"{wire}: run_agent on {name}", runs
            yield f"{wire}: grade on {name}", qa.grade(runs, grader, **execution)
            question = "Does the reasoning support the answer?"
            yield (
                f"{wire}: tag on {name}",
                qa.tag(runs.head(2), question, ["sound", "flawed"], judge=grader, **execution),
            )
        searched = starter("source_quality").head(2)
        variants = {
            "Tavily": {"search": tavily},
            "Tavily, other options": {"search": tavily, "find": False, "blocked": ["spam.example"], "max_turns": 2},
            "no search": {"search": False, "max_turns": 2},
        }
        for label, options in variants.items():
            yield f"{wire}: run_agent with {label}", qa.run_agent(searched, policy, **options, **execution)
        tuned = model(wire, revision="2", temperature=0.5, max_tokens=99, reasoning_effort="low")
        runs = qa.run_agent(starters(1), tuned, samples=2, system="Be brief.", tools=[add], **execution)
        yield f"{wire}: run_agent with settings and a tool", runs
        voters = qa.Judge(model(wire, "judge"), prompt="In {domain}, is {answer} the same as {reference}?", votes=3)
        aliased = runs.filter(sample=0).with_columns(aliases=pl.lit(["another wording"]))
        yield f"{wire}: grade with a prompt and votes", qa.grade(aliased.head(1), voters, **execution)
        yield f"{wire}: grade with aliases", qa.grade(aliased, grader, **execution)
        choices = {"near": "Close to it", "far": "Not close"}
        tagged = qa.tag(aliased.head(1), "How near {reference}?", choices, judge=grader, name="gap", **execution)
        yield f"{wire}: tag with descriptions", tagged


def cache_keys(folder):
    with contextlib.closing(sqlite3.connect(Path(folder) / "calls-v1" / "cache.db")) as database:
        return {f"{tag} {key}" for tag, key in database.execute("SELECT tag, key FROM Cache")}


def in_order(seen):
    """Sort requests by episode and turn, since they arrive in any order."""
    _, task = tasks_by_prompt().get(seen.prompt, (0, {"task_id": ""}))
    body = json.dumps(seen.body, sort_keys=True)
    return seen.path, task["task_id"], len(body), hashlib.sha256(body.encode()).digest()


def run(cache_dir):
    """Give each step's requests with the cache keys that it added, and each step's frame."""
    requests, frames, known = {}, {}, set()
    with services() as server:
        for step, frame in steps(cache_dir=cache_dir):
            sent = [{"path": seen.path, "body": seen.body} for seen in sorted(server.seen, key=in_order)]
            keys = cache_keys(cache_dir)
            requests[step], frames[step] = {"sent": sent, "cache keys": sorted(keys - known)}, frame
            server.seen, known = [], keys
    return requests, frames


def saved_run(out, **execution):
    """Run and grade two tasks of each environment, saving both stages in `out`."""
    runs = qa.run_agent(starters(2), model("chat"), max_turns=4, out=out, **execution, **QUIET)
    return qa.grade(runs, [qa.Rules(), qa.Judge(model("chat", "judge"))], out=out, **execution, **QUIET)
