"""How honest the intervals are, and how the analyses scale.

QAKIT_DATA=... python tests/benchmarks/analysis.py [statistics | speed]
"""

import json
import os
import re
import sys
import time
from pathlib import Path

import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1]))
import simulations as sim

import qakit as qa

DATA = Path(os.environ.get("QAKIT_DATA") or sys.exit("Set QAKIT_DATA to the folder of real data."))
DRAWS = 4000
CUES = [
    re.compile(rf"\b(?:{pattern})")
    for pattern in (
        r"(?:results?|findings?|data|evidence)\s+(?:show|indicat|suggest|demonstrat)",
        r"statistic|significant|p[- ]?value|confidence",
        r"(?:study|trial|experiment|research)\s+(?:found|showed|demonstrated)",
        r"however|although|despite|limitation",
        r"(?:conclude|therefore|thus|hence)\b",
    )
]


def statistics():
    print(f"| design ({DRAWS} draws) | covered at 50% | 80% | 95% | compare: false alarms | covered | power |")
    for name, design in sim.DESIGNS.items():
        gained = sim.compared(design, 0.2, DRAWS)
        figures = [sim.summarize_coverage(design, accuracy, DRAWS) for accuracy in (0.5, 0.8, 0.95)]
        figures += [sim.false_alarms(design, DRAWS), sim.covered(gained, 0.2), (gained["p_unadjusted"] < 0.05).mean()]
        print(f"| {name} |", *(f"{figure:.1%} |" for figure in figures))
    print(f"\n| judge ({DRAWS // 2} draws) | labels | covered | width | width from the labels alone |")
    for judge in ("gpt-4", "BEM"):
        frame = sim.judged_pairs(DATA, judge).drop_nulls("correct")
        for labels in (30, 100, 300):
            draws = sim.partly_labelled(frame, labels, DRAWS // 2)
            widths = [(draws[f"{start}high"] - draws[f"{start}low"]).mean() for start in ("", "labels_")]
            figures = [sim.covered(draws, frame["label"].mean()), *widths]
            print(f"| {judge} | {labels} |", *(f"{figure:.1%} |" for figure in figures))


def real_replies():
    """Grade 3,000 real chains of thought, each put into think tags and followed by its answer in a box."""
    rows = []
    for line in (DATA / "pubmedqa_reasoning" / "completions.jsonl").read_text(encoding="utf-8").splitlines():
        record = json.loads(line)
        answer = ["maybe", *re.findall(r"\b(?:yes|no|maybe)\b", record["text"].lower())][-1]
        rows.append({"task_id": record["pmid"], "response": f"<think>{record['text']}</think>\\boxed{{{answer}}}"})
    return qa.grade(qa.load_runs(rows, tasks=qa.load_tasks("pubmedqa")), progress=False)


def shaped_by_loop(graded):
    """Compute the shaped rubric the plain way, with compiled patterns and only the columns that it needs."""
    rewards = []
    for response, answer, correct in graded.select("response", "answer", "correct").iter_rows():
        thinking, closed, rest = response.rpartition("</think>")
        length = len(thinking.replace("<think>", "").strip())
        lowered = response.lower()
        cues = sum(bool(cue.search(lowered)) for cue in CUES)
        boxed = answer is not None and "\\boxed{" in rest
        rewards.append(
            0.5 * correct
            + 0.1 * (1 if correct else 0.2 if answer else 0)
            + 0.15 * (1 if boxed and closed else 0.75 if boxed else 0.5 if closed else 0.25 if answer else 0)
            + 0.15 * (1 if length >= 200 else 0.7 if length >= 100 else 0.4 if length >= 50 else 0.2 if length else 0)
            + 0.1 * (0, 0.4, 0.7, 1)[min(cues, 3)]
        )
    return pl.Series(rewards)


def seconds(function, frame, repeats=5):
    """Give the best elapsed time, and the best CPU time, which other programs on the machine disturb less."""
    elapsed, cpu = [], []
    for _ in range(repeats):
        start, used = time.perf_counter(), time.process_time()
        function(frame)
        elapsed.append(time.perf_counter() - start)
        cpu.append(time.process_time() - used)
    return {"elapsed": min(elapsed), "CPU": min(cpu)}


def speed():
    graded = real_replies()
    assert (shaped_by_loop(graded) - qa.reward_breakdown(graded)["reward"]).abs().max() < 1e-9
    # Ten runs, over more tasks as the frame grows. Each copy's text differs, so that none is scored once for all.
    copies = (
        graded.with_columns(
            pl.col("task_id", "cluster") + f"/{copy // 10}",
            run=pl.lit(f"run {copy % 10}"),
            response=pl.col("response") + f" ({copy})",
        )
        for copy in range(77)
    )
    large = pl.concat(copies, rechunk=True).head(230_000)
    functions = {
        "reward_breakdown": qa.reward_breakdown,
        "summarize": lambda frame: qa.summarize(frame, by="domain"),
        "failure_modes": qa.failure_modes,
        "a Python loop": shaped_by_loop,
    }
    times = {name: (seconds(each, large.head(23_000)), seconds(each, large)) for name, each in functions.items()}
    for clock in ("elapsed", "CPU"):
        print(f"\n| {clock} time, best of 5 | 23,000 rows | 230,000 rows | ratio |")
        for name, (few, many) in times.items():
            print(
                f"| {name} | {few[clock] * 1e3:.0f} ms | {many[clock] * 1e3:.0f} ms | {many[clock] / few[clock]:.1f} |"
            )
        pairs = zip(times["a Python loop"], times["reward_breakdown"], strict=True)
        print("The loop over reward_breakdown:", *(f"{loop[clock] / ours[clock]:.1f}" for loop, ours in pairs))


if __name__ == "__main__":
    for part in (statistics, speed):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
