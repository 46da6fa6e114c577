"""CPU, throughput and scale, beside other clients: `python tests/benchmarks/speed.py [PART ...] [--tries N]`.

The parts are plain (only qakit and a plain AsyncOpenAI loop), cpu, peers, latency and scale.
Every client is a fresh process against a server on 127.0.0.1. CPU is its user and system time, start-up included.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import NamedTuple

from peers import QUIET, peer

CLIENTS = str(Path(__file__).with_name("clients.py"))
FIRST_USE = "from qakit import load_tasks, run_agent, grade, reward_breakdown"
ROLLOUTS, CONCURRENCY, TRAINING_SIZE = 2_000, 64, 228_736


class Usage(NamedTuple):
    cpu: float
    wall: float
    peak_mb: float


def measure(command, folder):
    caches = {"QAKIT_CACHE": f"{folder}/qakit", "INSPECT_CACHE_DIR": f"{folder}/inspect"}
    env = {**os.environ, **QUIET, **caches, "BENCH_API_KEY": "none"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=env, stdout=log, stderr=log)
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = status
        log.seek(0)
        assert status == 0, log.read()[-3000:]
    return Usage(used.ru_utime + used.ru_stime, time.monotonic() - started, used.ru_maxrss / 1024)


@contextlib.contextmanager
def serving(latency):
    with subprocess.Popen(
        [sys.executable, CLIENTS, "server", "-", str(latency), "0"], stdout=subprocess.PIPE
    ) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.terminate()


def client(name, url, count, concurrency, python=sys.executable, filled_by=None):
    with tempfile.TemporaryDirectory() as folder:
        if filled_by:
            measure([python, CLIENTS, filled_by, url, count, concurrency], folder)
        return measure([python, CLIENTS, name, url, count, concurrency], folder)


def plain(repeats):
    """Compare qakit's whole pipeline, fresh and then from its cache, with a plain AsyncOpenAI loop."""
    targets = {"openai_plain": None, "qakit": 0.9, "qakit_cached": 0.25}

    def one_try(url, count):
        with tempfile.TemporaryDirectory() as folder:
            return {name: measure([sys.executable, CLIENTS, name, url, count, CONCURRENCY], folder) for name in targets}

    with serving(0) as url:
        one_try(url, 2)  # compiles the bytecode
        tries = [one_try(url, ROLLOUTS) for _ in range(repeats)]
    print(f"{ROLLOUTS} rollouts at concurrency {CONCURRENCY}: CPU seconds, median (range) of {repeats} tries in turns")
    baseline = statistics.median(each["openai_plain"].cpu for each in tries)
    for name, target in targets.items():
        seconds = [each[name].cpu for each in tries]
        median = statistics.median(seconds)
        share = f"   {median / baseline:.2f} of the plain loop (target: at most {target})" if target else ""
        print(f"  {name:15}{median:6.2f} ({min(seconds):.2f} to {max(seconds):.2f}){share}")


def cpu(repeats, with_peers):
    runs = dict.fromkeys(("bare_aiohttp", "openai_aiohttp", "openai_plain", "qakit"), (sys.executable, None))
    runs["qakit_cached"] = (sys.executable, "qakit")
    if with_peers:
        inspect = peer("inspect-ai==0.3.299")
        runs["verifiers_03"] = (peer("verifiers==0.3.1"), None)
        runs["verifiers_04"] = (peer("verifiers==0.4.0"), None)
        runs["inspect_ai"] = (inspect, None)
        runs["inspect_ai_cached"] = (inspect, "inspect_ai_cached")
    print(f"{ROLLOUTS} rollouts: CPU ms per rollout, peak MB (median of {repeats}; peers take every other turn)")
    tries = {name: [] for name in runs}
    with serving(0) as url:
        for name, (python, filled_by) in runs.items():
            client(filled_by or name, url, 2, 2, python)  # compiles the bytecode
        for turn in range(repeats):  # in turns, so that slow periods affect all alike
            for name, (python, filled_by) in runs.items():
                if turn % 2 == 0 or python == sys.executable:
                    tries[name].append(client(name, url, ROLLOUTS, CONCURRENCY, python, filled_by))
    took = {name: statistics.median(usage.cpu for usage in each) for name, each in tries.items()}
    for name, each in tries.items():
        least, most = (pick(usage.cpu for usage in each) / ROLLOUTS * 1000 for pick in (min, max))
        print(f"  {name:20}{took[name] / ROLLOUTS * 1000:7.2f}{each[0].peak_mb:7.0f}   ({least:.2f} to {most:.2f})")
    targets = [("verifiers_03", "qakit", 4), ("verifiers_04", "qakit", 4), ("inspect_ai", "qakit", 10)]
    for theirs, ours, target in [*targets, ("inspect_ai_cached", "qakit_cached", 40)]:
        if theirs in took:
            print(f"  {theirs} / {ours}: {took[theirs] / took[ours]:.2f} (target: at least {target})")
    with tempfile.TemporaryDirectory() as folder:
        imports = {
            code: statistics.median(measure([sys.executable, "-c", code], folder).cpu for _ in range(11))
            for code in ("import polars", "import qakit", FIRST_USE)
        }
    for code, target in (("import qakit", " (target: at most 1.5)"), (FIRST_USE, "")):
        print(f"  {code} / import polars: {imports[code] / imports['import polars']:.2f}{target}")


def latency(repeats):
    print("4,096 rollouts at concurrency 512 and 1 s latency: per second while requests flow, and over the process")
    tries = {name: [] for name in ("bare_aiohttp", "openai_aiohttp", "qakit")}
    with serving(1) as url:
        for name in [*tries] * repeats:
            usage = client(name, url, 4096, 512)
            tries[name].append((4096 / json.load(urllib.request.urlopen(f"{url}/busy")), 4096 / usage.wall))
    rates = {name: list(map(statistics.median, zip(*each, strict=True))) for name, each in tries.items()}
    for name, (flowing, whole) in rates.items():
        print(f"  {name:20}{flowing:7.0f}{whole:7.0f}")
    shares = [ours / theirs for ours, theirs in zip(rates["qakit"], rates["openai_aiohttp"], strict=True)]
    print(f"  qakit / openai_aiohttp: {shares[0]:.0%} and {shares[1]:.0%} (target: at least 90%)")


def scale():
    print("Running into a folder, grading and rewarding: seconds, peak MB")
    with serving(0) as url:
        small, large = (
            client("qakit_saving", url, count, CONCURRENCY) for count in (TRAINING_SIZE // 10, TRAINING_SIZE)
        )
    print(f"  {TRAINING_SIZE // 10:<20,}{small.wall:7.0f}{small.peak_mb:7.0f}")
    print(f"  {TRAINING_SIZE:<20,}{large.wall:7.0f}{large.peak_mb:7.0f} (target: at most 2,000 MB)")
    print(f"  ten times the rows: {large.wall / small.wall:.1f} times as long (target: at most 12)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["plain", "peers", "latency", "scale"])
    parser.add_argument("--tries", type=int, default=7)
    arguments = parser.parse_args()
    parts = {
        "plain": lambda: plain(arguments.tries),
        "cpu": lambda: cpu(arguments.tries, with_peers=False),
        "peers": lambda: cpu(arguments.tries, with_peers=True),
        "latency": lambda: latency(arguments.tries),
        "scale": scale,
    }
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"There is no part {unknown.pop()}. Choose from: {', '.join(parts)}.")
    for name in arguments.parts:
        parts[name]()
