"""Scored runs of scripted agents on the starter tasks, for the tests of figures and pages."""

import functools
import itertools
import json
import random

import polars as pl

import qakit as qa

QUIET = {"progress": False, "concurrency": 1}


def scored(runs):
    """Grade and reward. A scripted right answer is the reference itself, so what `Overlap` leaves is wrong."""
    return qa.reward_breakdown(qa.grade(runs, [qa.Rules(), qa.Overlap(), lambda row: False], progress=False))


def task_of(tasks, messages):
    return tasks.row(by_predicate=pl.col("prompt") == messages[1]["content"], named=True)


# Cached here because a fixture of wider scope would run outside the test's own empty project.
@functools.cache
def pubmedqa(name, skill, samples=4):
    tasks, draw = qa.load_tasks("pubmedqa", split="starter"), random.Random(name)

    def agent(messages):
        answer = task_of(tasks, messages)["reference"] if draw.random() < skill else draw.choice(["yes", "no", "maybe"])
        thinking = "The results show p < 0.05; however, it is one trial. Therefore I weigh it. " * draw.choice(
            [0, 1, 3]
        )
        return draw.choice([f"<think>{thinking}</think>\\boxed{{{answer}}}"] * 8 + [answer, "Hard to say."])

    return scored(qa.run_agent(tasks, agent, name=name, samples=samples, **QUIET))


@functools.cache
def searches(name, *stops):
    """Run an agent that gives up after as many tool calls as `stops` says for each task in turn."""
    tasks = qa.load_tasks("source_quality", split="starter")
    stop_at = dict(zip(tasks["task_id"], itertools.cycle(stops)))

    def agent(messages):
        task = task_of(tasks, messages)
        steps = [
            ("web_search", {"query": "zzzz"}),
            ("web_search", {"query": task["research_question"]}),
            ("fetch_url", {"url": task["review_url"]}),
            ("fetch_url", {"url": task["review_url"], "find": task["excluded_study_ref"]}),
        ][: stop_at[task["task_id"]]]
        answer = task["reference"] if len(steps) == 4 else "Not a randomised controlled trial"
        steps.append(("submit_answer", {"explanation": "From the table.", "answer": answer}))
        tool, arguments = steps[sum(message["role"] == "tool" for message in messages)]
        call = {"id": "call", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        return {"role": "assistant", "content": "<think>What next?</think>", "tool_calls": [call]}

    return scored(qa.run_agent(tasks, agent, name=name, **QUIET))
