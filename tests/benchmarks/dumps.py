"""Time `load_runs` on a verl folder of real replies: 512 a step, as 128 questions with 4 samples.

QAKIT_DATA=<folder> python tests/benchmarks/dumps.py write FOLDER
python tests/benchmarks/dumps.py load FOLDER STEPS
"""

import json
import random
import resource
import sys
import time
from pathlib import Path

import polars as pl

import qakit as qa


def write(folder, replies, steps=500):
    tasks = replies.drop_nulls("response").group_by("prompt", "reference", maintain_order=True)
    tasks = tasks.agg(reply=pl.struct("response", "source_correct")).rows()
    draw = random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    for step in range(1, steps + 1):
        lines = []
        for prompt, reference, given in draw.sample(tasks, 128):
            asked = {"input": f"system\nYou are helpful.\nuser\n{prompt}\nassistant\n", "gts": reference, "step": step}
            for reply in draw.choices(given, k=4):
                right = bool(reply["source_correct"])
                record = {**asked, "output": reply["response"], "score": float(right), "acc": right}
                lines.append(json.dumps(record, ensure_ascii=False) + "\n")
        (folder / f"{step}.jsonl").write_text("".join(lines), "utf-8")


def load(folder, steps):
    load_runs = qa.load_runs  # imports are not timed
    wall, cpu = time.perf_counter(), time.process_time()
    runs = load_runs(folder, steps=range(steps + 1))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
    print(
        f"{runs.height} rows, {runs['task_id'].n_unique()} tasks: {wall:.1f} s, {cpu:.1f} s of CPU, {gigabytes:.1f} GB"
    )


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]), qa.load_example("mmlu_pro"))
    else:
        load(Path(sys.argv[2]), int(sys.argv[3]))
