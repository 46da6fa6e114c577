"""This checkout beside another: `python tests/benchmarks/release.py OTHER [PART ...] [--tries N]`.

Make one with `git worktree add ../other COMMIT`. Both run on this Python and its packages, each try in a fresh process.
They take turns, so that the machine's slow periods affect both alike.

The parts are imports, mmlu_pro (which reads its files from QAKIT_DATA), rollouts and scoring.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from speed import CLIENTS, CONCURRENCY, FIRST_USE, ROLLOUTS, measure, serving

THIS = Path(__file__).absolute().parents[2]
REWARDS = set()  # what each try of `scoring` paid

MMLU_PRO = """
import time

import qakit as qa

runs = qa.load_example("mmlu_pro")
loaded = time.process_time()
qa.grade(runs, [qa.Rules(), qa.Overlap()], progress=False)
print(loaded, time.process_time() - loaded)
"""

# Each episode is scored by a call of its own, as the verifiers and Open Reward Standard adapters do it.
SCORING = r"""
import time

import qakit as qa
from qakit.adapters.trl import reward_function

THINKING = "The results show a significant effect. However, the trial was small and had no placebo group. " * 6
reward = reward_function("pubmedqa")
episodes = []
for number, task in enumerate(qa.load_tasks("pubmedqa", split="starter").to_dicts() * 10):
    columns = {name: [value] for name, value in task.items()}
    episodes.append({**columns, "completions": [f"<think>{THINKING}{number}</think>\n\\boxed{{yes}}"]})
reward(**episodes[0])
started = time.process_time()
rewards = [reward(**episode) for episode in episodes]
print((time.process_time() - started) / len(episodes), rewards)
"""


def python(checkout, *arguments):
    return ["env", f"PYTHONPATH={checkout}", sys.executable, *arguments]


def printed_by(checkout, code):
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "QAKIT_CACHE": folder}
        return subprocess.check_output(python(checkout, "-c", code), cwd=folder, env=env, text=True)


def imports(checkout):
    """Like every part, return each measure in seconds of CPU."""
    with tempfile.TemporaryDirectory() as folder:
        return {
            name: statistics.median(measure(python(checkout, "-c", code), folder).cpu for _ in range(3))
            for name, code in (("`import qakit`", "import qakit"), ("importing the four main functions", FIRST_USE))
        }


def mmlu_pro(checkout):
    loading, grading = map(float, printed_by(checkout, MMLU_PRO).split())
    return {"loading mmlu_pro": loading, "grading mmlu_pro": grading, "loading and grading": loading + grading}


def rollouts(checkout):
    with serving(0) as url, tempfile.TemporaryDirectory() as folder:
        return {
            name: measure(python(checkout, CLIENTS, client, url, ROLLOUTS, CONCURRENCY), folder).cpu / ROLLOUTS
            for name, client in (("a fresh rollout", "qakit"), ("a cached rollout", "qakit_cached"))
        }


def scoring(checkout):
    seconds, rewards = printed_by(checkout, SCORING).split(" ", 1)
    REWARDS.add(rewards)
    return {"scoring one pubmedqa episode": float(seconds)}


PARTS = {part.__name__: part for part in (imports, mmlu_pro, rollouts, scoring)}


def main(other, parts, count):
    for checkout in (THIS, other):
        imported = printed_by(checkout, "import qakit; print(qakit.__file__)")
        if not Path(imported.strip()).is_relative_to(checkout):
            sys.exit(f"{checkout} is not a checkout of qakit.")
        if not compileall.compile_dir(checkout / "qakit", quiet=2):
            sys.exit(f"The bytecode of {checkout} cannot be written, so its tries would include compiling. Copy it.")

    print(f"| CPU ms, median (range) of {count} | this checkout | {other.name} | ratio |")
    for part in parts:
        ours, theirs = zip(*[(part(THIS), part(other)) for _ in range(count)], strict=True)
        for name in ours[0]:
            times = [[each[name] * 1000 for each in tries] for tries in (ours, theirs)]
            cells = [f"{statistics.median(each):.2f} ({min(each):.2f}-{max(each):.2f})" for each in times]
            ratio = statistics.median(times[0]) / statistics.median(times[1])
            print(f"| {name} | {cells[0]} | {cells[1]} | {ratio:.2f} |", flush=True)
    if REWARDS:
        print("The episodes' rewards are", "the same." if len(REWARDS) == 1 else "NOT the same.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--tries", type=int, default=7)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"There is no part {unknown.pop()}. Choose from: {', '.join(PARTS)}.")
    main(arguments.other.resolve(), [PARTS[name] for name in arguments.parts], arguments.tries)
