"""Time the kernel's work for each action of the widgets, on 100,000 rows: python tests/benchmarks/widgets.py [ROWS]"""

import os
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

sys.path.insert(0, str(Path(__file__).absolute().parents[1]))

from exploring import choose, go, label, scores, search, setting
from scripted_runs import pubmedqa, searches
from servers import OpenAIServer

import qakit as qa


def grown(frame, rows):
    """Repeat a frame's rows as new tasks, in two runs."""
    at = pl.int_range(pl.len())
    task = pl.format("task-{}", at // 2)
    picked = frame[pl.int_range(rows, eager=True) // 2 % frame.height]
    return picked.with_columns(task_id=task, cluster=task, run=pl.format("run-{}", at % 2))


def timed(name, action):
    wall, cpu = time.perf_counter(), time.process_time()
    result = action()
    print(f"  {name:28}{time.perf_counter() - wall:8.3f} s, CPU {time.process_time() - cpu:.3f} s", flush=True)
    return result


def time_explorer(frame):
    print(f"explore: {frame.height:,} rows of {frame['env'][0]}, {frame.estimated_size('mb'):,.0f} MB")
    explorer = timed("open", lambda: qa.explore(frame))
    timed("next row", lambda: go(explorer, 1))
    timed("another run beside", lambda: setting(explorer, "beside", "run-0"))
    timed("label", lambda: label(explorer, True))
    timed("score the labels", lambda: scores(explorer))
    timed("filter", lambda: choose(explorer, "verdict", "incorrect"))
    timed(".selection", lambda: explorer.selection)
    choose(explorer, "verdict")
    timed("search every transcript", lambda: search(explorer, "cross-over design"))
    if explorer.menus["lacks_modes"]:
        timed("find failure modes", lambda: explorer.act({"kind": "find_modes"}))


def wait_until_counted(tuner):
    while tuner.calls.startswith("Counting"):
        time.sleep(0.05)


def main(rows):
    short, long = pubmedqa("scripted", 0.6), searches("scripted", 1, 2, 3, 4)
    qa.explore(short), qa.mix_rewards(short)  # imports are not what is measured
    time_explorer(grown(long, rows))
    frame = grown(short, rows)
    time_explorer(frame)
    print("mix_rewards")
    mixer = timed("open", lambda: qa.mix_rewards(frame))
    timed("move a slider", lambda: mixer.act({"kind": "weigh", "mix": 0, "name": "thinking", "weight": 0}))
    timed("audit the new weights", lambda: mixer.act({"kind": "audit", "mix": 0}))
    print("tune")
    with OpenAIServer() as server:
        tuner = timed("open", lambda: qa.tune(frame, qa.Judge(qa.Model("judge", base_url=server.url))))
        timed("count calls (in background)", lambda: wait_until_counted(tuner))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
