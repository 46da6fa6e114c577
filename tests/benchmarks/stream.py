"""Time `load_runs` on a prime-rl stream with per-token arrays, in which no reply repeats.

python tests/benchmarks/stream.py write FOLDER GIGABYTES
python tests/benchmarks/stream.py load FOLDER
"""

import json
import random
import resource
import sys
import time
from pathlib import Path

import qakit as qa

STREAM = "monitors/file/traces/stream"
EPISODES = Path(__file__).parents[1] / "fixtures/trainers/prime-rl-stream" / STREAM / "00001.jsonl"
TOKENS = 1_000  # in each reply


def write(folder, gigabytes):
    draw = random.Random(0)
    episode = json.loads(EPISODES.read_text().splitlines()[-1])
    asked, reply = episode["traces"][0]["nodes"]
    words = ["".join(draw.choices("etaoinshr", k=3)) for _ in range(TOKENS)]
    reply["token_ids"] = [draw.randrange(150_000) for _ in words]
    reply["logprobs"] = [round(-draw.expovariate(1), 4) for _ in words]
    reply["mask"] = [True] * TOKENS
    episode["task"]["data"]["prompt"] = asked["message"]["content"] = "What is <task> + 3?"
    reply["message"]["content"] = "<reply>"
    episode["run"]["work"]["step"] = "<step>"
    line = json.dumps(episode, separators=(",", ":")) + "\n"
    text = " ".join(words)
    (folder / STREAM).mkdir(parents=True)
    with (folder / STREAM / "00000.jsonl").open("w") as file:
        for number in range(int(gigabytes * 1e9 / (len(line) + len(text)))):
            filled = line.replace("<task>", str(number // 8)).replace('"<step>"', str(number // 512))
            file.write(filled.replace("<reply>", f"<think>{number} {text}</think> \\\\boxed{{{number}}}"))


def load(folder):
    load_runs = qa.load_runs  # imports are not timed
    wall, cpu = time.perf_counter(), time.process_time()
    runs = load_runs(folder)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{runs.height} rows: {wall:.1f} s, {cpu:.1f} s of CPU, {gigabytes:.2f} GB")


if __name__ == "__main__":
    write(Path(sys.argv[2]), float(sys.argv[3])) if sys.argv[1] == "write" else load(Path(sys.argv[2]))
