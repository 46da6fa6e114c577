"""A user's own files and model, invented, on which the notebooks are run."""

import random
import re

import polars as pl
from servers import plausible

SUBJECTS = {"sums": 70, "products": 35, "differences": 15}
SKILLS = {"small": 0.5, "large": 0.8}


def tasks():
    rows = []
    for subject, count in SUBJECTS.items():
        for a in range(12, 12 + count):
            b = 3 + a % 7
            word, result = {"sums": ("plus", a + b), "products": ("times", a * b)}.get(subject, ("minus", a - b))
            rows.append({"question": f"What is {a} {word} {b}?", "reference": str(result), "domain": subject})
    return pl.DataFrame(rows)


def answers():
    """Return two models' replies to every task. A person has labelled about a third of them."""
    chance, rows = random.Random(0), []
    for model, skill in SKILLS.items():
        for task in tasks().iter_rows(named=True):
            right = chance.random() < skill - 0.3 * (task["domain"] == "products")
            number = int(task["reference"]) + (0 if right else chance.choice([1, 10, 100]))
            label = right if chance.random() < 0.35 else None
            rows.append(
                {**task, "model": model, "response": f"I worked it out. The answer is {number}.", "label": label}
            )
    return pl.DataFrame(rows)


def stand_in(seen):
    """Reply as a model that gets two in three of these tasks right, and otherwise as the usual stand-in does."""
    asked = re.search(r"What is (\d+) (plus|times|minus) (\d+)\?", str(seen.prompt))
    if not asked or any('"reasoning"' in str(message["content"]) for message in seen.messages):
        return plausible(seen)
    a, b = int(asked[1]), int(asked[3])
    number = {"plus": a + b, "times": a * b, "minus": a - b}[asked[2]] + (seen.number % 3 == 0)
    return f"I worked it out. The answer is \\boxed{{{number}}}."


# A file is written when a notebook's setting names it.
FILES = {
    "tasks.csv": lambda path: tasks().write_csv(path),
    "answers.csv": lambda path: answers().write_csv(path),
}
