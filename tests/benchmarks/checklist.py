"""A checklist's rate of calls: `python tests/benchmarks/checklist.py [--rows 1000] [--concurrency 32]`.

The judge is a stand-in on 127.0.0.1, in a process of its own, that answers in 0.2 s. The time is all of the call's.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import polars as pl
from clients import prompts

sys.path.insert(0, str(Path(__file__).parents[1]))
from servers import OpenAIServer, verdict

import qakit as qa

LATENCY, CRITERIA = 0.2, 10


def serve(pipe):
    async def reply(seen):
        await asyncio.sleep(LATENCY)
        return verdict("met")

    with OpenAIServer(reply) as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send([json.dumps(seen.messages) for seen in server.seen])
            server.seen.clear()


def shared_share(requests):
    """The mean share of a request that opens every request of its row."""
    by_row = defaultdict(list)
    for request in requests:
        by_row[request.partition("Study ")[2].partition(".")[0]].append(request)
    shared = sum(len(os.path.commonprefix(row)) * len(row) for row in by_row.values())  # noqa: RUF071
    return shared / sum(map(len, requests))


def main(rows, concurrency):
    pipe, its_end = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=[its_end], daemon=True).start()
    checklist = qa.Checklist(judge=qa.Model("judge", base_url=pipe.recv()))
    env = qa.Environment("checklist", rubrics={"main": {"quality": (1.0, checklist)}})
    criteria = [{"criterion": f"Names finding {number}.", "points": number + 1} for number in range(CRITERIA)]
    tasks = qa.load_tasks(pl.DataFrame({"question": list(prompts(rows)), "criteria": [criteria] * rows}), env=env)
    graded = qa.grade(qa.run_agent(tasks, lambda messages: messages[-1]["content"][::-1], progress=False))
    with tempfile.TemporaryDirectory() as cache:
        for run in ("first", "second"):
            started, cpu = time.monotonic(), time.process_time()
            scored = qa.reward_breakdown(graded, concurrency=concurrency, cache_dir=cache, progress=False)
            seconds, cpu = time.monotonic() - started, time.process_time() - cpu
            assert scored["reward"].to_list() == [1.0] * rows
            pipe.send(True)
            requests = pipe.recv()
            print(f"{run} run: {len(requests):,} calls in {seconds:.1f} s ({cpu:.1f} s of CPU)")
            if requests:
                print(
                    f"  {len(requests) / seconds / (concurrency / LATENCY):.0%} of the rate that {concurrency=} allows"
                )
                print(f"  {shared_share(requests):.1%} of a request is the prefix that its row shares")
    pipe.send(False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000)
    parser.add_argument("--concurrency", type=int, default=32)
    main(**vars(parser.parse_args()))
