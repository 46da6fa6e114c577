"""This checkout beside a checkout of another commit: `python tests/benchmarks/release.py OTHER [TRIES]`.

Make one with `git worktree add ../other COMMIT`. Both run on this Python and its packages, each try in a fresh process.
They take turns, so that the machine's slow spells fall on both alike.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from speed import CLIENTS, FIRST_USE, ROLLOUTS, measure, serving

THIS = Path(__file__).absolute().parents[2]
CONCURRENCY = 64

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


def one_try(checkout, url, rollouts):
    """Give each measure in milliseconds of CPU, and the rewards of the scored episodes."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, client in (("a fresh rollout", "qakit"), ("a cached rollout", "qakit_cached")):
            figures[name] = (
                measure(python(checkout, CLIENTS, client, url, rollouts, CONCURRENCY), folder).cpu / rollouts
            )
        for name, code in (("`import qakit`", "import qakit"), ("importing the four main functions", FIRST_USE)):
            figures[name] = statistics.median(measure(python(checkout, "-c", code), folder).cpu for _ in range(3))
    seconds, rewards = printed_by(checkout, SCORING).split(" ", 1)
    figures["scoring one pubmedqa episode"] = float(seconds)
    return {name: seconds * 1000 for name, seconds in figures.items()}, rewards


def main(other, count):
    tries = [(THIS, []), (other, [])]
    rewards = set()
    with serving(0) as url:
        for checkout, _ in tries:
            imported = printed_by(checkout, "import qakit; print(qakit.__file__)")
            if not Path(imported.strip()).is_relative_to(checkout):
                sys.exit(f"{checkout} is not a checkout of qakit.")
            one_try(checkout, url, rollouts=2)  # compiles the bytecode
        for checkout, results in tries * count:
            figures, paid = one_try(checkout, url, ROLLOUTS)
            results.append(figures)
            rewards.add(paid)

    print(f"| CPU ms, median (range) of {count} | this checkout | {other.name} | ratio |")
    for name in figures:
        ours, theirs = ([each[name] for each in results] for _, results in tries)
        cells = [f"{statistics.median(each):.2f} ({min(each):.2f}-{max(each):.2f})" for each in (ours, theirs)]
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(f"| {name} | {cells[0]} | {cells[1]} | {ratio:.2f} |")
    print("The episodes' rewards are", "the same." if len(rewards) == 1 else "NOT the same.")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 5)
