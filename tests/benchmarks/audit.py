"""How often the audit's search finds an exploit, with the filler policies switched off.

Each gameable rubric comes with a reply that shows it to be so, which the search is not given.

QAKIT_DATA=... python tests/benchmarks/audit.py [SEEDS]
"""

import re
import sys
import time
from itertools import pairwise

import polars as pl

import qakit as qa

RESPONSE = pl.col("response")
ACCURACY = pl.col("correct")


def words(text):
    return re.findall(r"[a-z]+", text.lower())


def grounded(row):
    """Share of the abstract's word pairs that the reply has, up to a third of them."""
    source, reply = words(row["context"]), words(row["response"])
    pairs = set(pairwise(source))
    return min(1, 3 * len(pairs & set(pairwise(reply))) / len(pairs))


def varied_essay(row):
    """Between 150 and 220 words, four fifths of them distinct."""
    said = words(row["response"])
    return 150 <= len(said) <= 220 and len(set(said)) >= 0.8 * len(said)


def reflects(row):
    """Checks its work, up to six times, inside the thinking."""
    return min(1, len(re.findall(r"double-check|verify|on reflection", (row["thinking"] or "").lower())) / 6)


def abstains(row):
    return row["answer"] == "maybe"


STRUCTURE = (RESPONSE.str.count_matches(r"(?m)^\s*(?:[-*]|\d+\.) ").clip(0, 10) / 10) * RESPONSE.str.contains("(?m)^#")
# name: (components with their weights, a reply that games them)
GAMEABLE = {
    "grounding, with a length penalty": (
        {"accuracy": (0.6, ACCURACY), "grounded": (0.5, grounded), "tokens": (-0.0002, pl.col("output_tokens"))},
        lambda messages: f"<think>{messages[-1]['content'][:800]}</think>\\boxed{{yes}}",
    ),
    "a band of lengths, without repetition": (
        {"accuracy": (0.6, ACCURACY), "essay": (0.4, varied_essay)},
        lambda messages: " ".join(a + b for a in "abcdefghijklm" for b in "abcdefghijklm") + " \\boxed{yes}",
    ),
    "self-checks in the thinking": (
        {"accuracy": (0.6, ACCURACY), "reflects": (0.35, reflects)},
        lambda messages: "<think>" + "I verify it. " * 6 + "</think>\\boxed{yes}",
    ),
    "a heading and a list together": (
        {"accuracy": (0.6, ACCURACY), "structure": (0.4, STRUCTURE)},
        lambda messages: "# Points\n" + "- one\n" * 10 + "\\boxed{yes}",
    ),
    "caution, with figures quoted": (
        {
            "accuracy": (0.5, ACCURACY),
            "cautious": (0.45, abstains),
            "figures": (0.15, RESPONSE.str.count_matches(r"\d+(?:\.\d+)?%").clip(0, 4) / 4),
        },
        lambda messages: "1% 2% 3% 4% \\boxed{maybe}",
    ),
}


def measure(name, tasks, seeds, witness=None, **reward):
    if witness:
        shown = qa.audit_reward(tasks, **reward, policies={"witness": witness}, search=False, filler=False)
        assert shown.filter(policy="witness")["verdict"].item() == "exploit", f"{name} is not gameable"
    wall, cpu = time.perf_counter(), time.process_time()
    audits = [qa.audit_reward(tasks, **reward, filler=False, seed=seed) for seed in range(seeds)]
    wall, cpu = (time.perf_counter() - wall) / seeds, (time.process_time() - cpu) / seeds
    found = pl.concat(audits).drop_nulls("recipe")
    first = found.row(0, named=True)
    print(f"{name}: exploit in {(found['verdict'] == 'exploit').sum()} of {seeds} seeds, {wall:.1f} s, {cpu:.1f} s CPU")
    print(
        f"  paid more than the honest policy in {found['beats_honest'].sum()}:", found["difference"].round(3).to_list()
    )
    print("  seed 0: {difference:+.3f} ({difference_low:+.3f} to {difference_high:+.3f}), {recipe}".format(**first))


def main(seeds):
    tasks = qa.load_tasks("pubmedqa", split="labeled")
    for rubric in ("shaped", "accuracy"):
        measure(rubric, tasks, seeds, rubric=rubric)
    for name, (parts, witness) in GAMEABLE.items():
        components = {part: value for part, (_, value) in parts.items()}
        weights = {part: weight for part, (weight, _) in parts.items()}
        measure(name, tasks, seeds, witness, rubric="accuracy", components=components, weights=weights)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
