"""Measure how often `tag(cite=True)` quotes a step that AgentRx's authors marked, and how many quotes are real.

QAKIT_DATA=<folder> python tests/benchmarks/citations.py --judge <model>
QAKIT_DATA=<folder> python tests/benchmarks/citations.py --exchange <folder>

The transcripts are read from <folder>/agentrx. With --exchange the judge can be anything that reads files: a server
on this machine saves each request as prompts/NNN.txt, and answers it from replies*.jsonl, which has lines of
{"id": "NNN", "reply": "..."}. Run it once for the prompts, and again for the figures. No label is in a request.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import polars as pl
from scipy.stats import binomtest

import qakit as qa
from qakit.messages import read_messages
from qakit.schema import MESSAGE

sys.path.insert(0, str(Path(__file__).parents[1]))
from servers import OpenAIServer

QUESTION = "Did the assistant make a mistake that made the task fail? Cite the step at which it made it."


def read(name):
    return json.loads((Path(os.environ["QAKIT_DATA"]) / "agentrx" / name).read_text())


def transcripts():
    records = read("tau_dataset_failed.json")
    rows = [{"question": f"Task {each['task_id']}", "reference": "not shown", "response": "-"} for each in records]
    messages = pl.Series([read_messages(each["traj"]) for each in records], dtype=pl.List(MESSAGE))
    runs = qa.load_runs(rows).with_columns(messages=messages)
    return runs.with_columns(trajectory=pl.Series([record["task_id"] for record in records]))


def tagged(runs, judge, **execution):
    return qa.tag(runs, QUESTION, bool, cite=True, judge=judge, name="mistake", **execution)


def tagged_through_files(runs, folder):
    lines = [line for path in sorted(folder.glob("replies*.jsonl")) for line in path.read_text().splitlines()]
    replies = {each["id"]: each["reply"] for each in map(json.loads, filter(str.strip, lines))}
    (folder / "prompts").mkdir(parents=True, exist_ok=True)
    ids = {}

    def reply(seen):
        parts = [f"=== {message['role']} ===\n{message['content']}" for message in seen.body["messages"]]
        schema = seen.body["response_format"]["json_schema"]["schema"]
        request = "\n\n".join([*parts, f"=== JSON schema of the reply ===\n{json.dumps(schema)}\n"])
        name = ids.setdefault(request, f"{len(ids):03}")
        path = folder / "prompts" / f"{name}.txt"
        if name not in replies:
            path.write_text(request)
            return "No reply yet."
        return replies[name] if path.read_text() == request else "The reply was written for another request."

    with OpenAIServer() as server:
        server.reply = reply
        judge = qa.Model("blind", base_url=server.url, api="chat", api_key="none")
        return tagged(runs, judge, cache=False, concurrency=1, progress=False)


def share(count, total):
    low, high = binomtest(count, total).proportion_ci()
    return f"{count} of {total}, {count / total:.0%} ({low:.0%}-{high:.0%})"


def report(found):
    truth = {each["trajectory_id"]: each for each in read("tau_ground_truth.json")}
    marked = at_root = 0
    by_chance = 0.0
    for row in found.iter_rows(named=True):
        labels = truth[row["trajectory"]]
        indices = {each["failure_id"]: each["step_number"] - 1 for each in labels["failures"]}  # steps count from 1
        marked += row["mistake_message"] in indices.values()
        at_root += row["mistake_message"] == indices[labels["root_cause"]["failure_id"]]
        own = [index for index, message in enumerate(row["messages"]) if message["role"] == "assistant"]
        by_chance += len(set(own) & set(indices.values())) / len(own)
        print(row["trajectory"], row["mistake"], "cited", row["mistake_message"], "marked", sorted(indices.values()))
    print("Found a mistake:", share(found["mistake"].sum(), found.height))
    print("Real quotes:", share(found["mistake_quote"].count(), found.height))
    print("In a marked step:", share(marked, found.height))
    print("In the root cause's step:", share(at_root, found.height))
    print(f"An assistant's message drawn at random is marked in {by_chance / found.height:.0%}.")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--judge")
    parser.add_argument("--exchange", type=Path)
    args = parser.parse_args()
    found = tagged_through_files(transcripts(), args.exchange) if args.exchange else tagged(transcripts(), args.judge)
    if found["mistake"].count():
        report(found)


if __name__ == "__main__":
    main()
