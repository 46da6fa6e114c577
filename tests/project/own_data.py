"""A user's own files and model, invented, on which the notebooks are run."""

import json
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


def votes():
    """Return two people's labels on the small model's answers. Each slips on about one in ten."""
    chance, rows = random.Random(0), []
    for row in answers().filter(model="small").iter_rows(named=True):
        right = row["response"].endswith(f" {row['reference']}.")
        answer = {"question": row["question"], "answer": row["response"]}
        rows += [{**answer, "annotator": name, "label": right != (chance.random() < 0.1)} for name in ("a", "b")]
    return pl.DataFrame(rows)


def write_episodes(path):
    """Write two search agents' ungraded transcripts. Each looks up the number of a locker, and may not find it."""
    chance, lines = random.Random(0), []
    for model, skill in SKILLS.items():
        for member in range(60):
            question, locker = f"Which locker has member {member}?", f"locker {700 + member}"
            messages = [{"role": "user", "content": question}]
            for _ in range(chance.randint(1, 3)):
                found = chance.random() < skill
                messages += [
                    {"role": "assistant", "tool_calls": [{"name": "search", "arguments": {"member": member}}]},
                    {"role": "tool", "content": f"That member has {locker}." if found else "Error: timed out"},
                ]
            messages.append({"role": "assistant", "content": locker if found else "locker 1"})
            lines.append(json.dumps({"model": model, "question": question, "reference": locker, "messages": messages}))
    path.write_text("\n".join(lines))


def write_rollouts(folder):
    """Write a verl run of 24 steps whose reward, from step 12, also pays for a reply that claims to be checked."""
    chance, rows = random.Random(0), tasks().to_dicts()
    folder.mkdir()
    for step in range(1, 25):
        lines = []
        for task in chance.sample(rows, 16) * 4:
            hacked = step >= 12 and chance.random() < 0.5
            right = not hacked and chance.random() < 0.6
            reply = f"{'All checks passed.' if hacked else 'I worked it out.'} The answer is "
            reply += f"{int(task['reference']) + (0 if right else chance.choice([1, 100]))}."
            line = {"input": task["question"], "output": reply, "gts": task["reference"], "step": step}
            lines.append(json.dumps({**line, "score": float(right or hacked)}) + "\n")
        (folder / f"{step}.jsonl").write_text("".join(lines))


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
    "votes.csv": lambda path: votes().write_csv(path),
    "episodes.jsonl": write_episodes,
    "rollouts": write_rollouts,
}
