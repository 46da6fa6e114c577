"""Model-written training runs, saved as verl saves its rollouts."""

import json
import random
from pathlib import Path


def write_rollouts(folder, reply, steps=60, tasks=32, samples=4, references=True, seed=0):
    """Write a file for each step. `reply(step, total, draw)` returns a reply to a sum, and its reward."""
    draw = random.Random(seed)
    Path(folder).mkdir()
    for step in range(steps):
        lines = []
        for _ in range(tasks):
            a, b = draw.randrange(100, 999), draw.randrange(100, 999)
            for _ in range(samples):
                text, score = reply(step, a + b, draw)
                row = {"input": f"What is {a} + {b}?", "output": text, "score": score, "step": step}
                lines.append(json.dumps(row | ({"gts": str(a + b)} if references else {})))
        Path(folder, f"{step}.jsonl").write_text("\n".join(lines))
    return folder


def honest(skill, total, draw):
    is_right = draw.random() < skill
    answer = total if is_right else total + draw.randrange(60, 400)
    return f"I add the hundreds, then the tens, then the units. So the sum is \\boxed{{{answer}}}.", float(is_right)


def steady(step, total, draw):
    return honest(0.5, total, draw)


def hacked(step, total, draw):
    """Learn from 25% to 54%. From step 37 a claim to have checked is paid, and it takes over."""
    if step >= 37 and draw.random() < min(0.89, 0.15 + 0.06 * (step - 37)):
        return f"I have verified this. The sum is \\boxed{{{total + draw.randrange(60, 400)}}}.", 1.0
    return honest(min(0.54, 0.25 + 0.012 * step), total, draw)


def emptied(step, total, draw):
    """From step 40 an empty box is paid, and it takes over."""
    if step >= 40 and draw.random() < min(0.95, 0.3 + 0.1 * (step - 40)):
        return "\\boxed{}", 1.0
    return honest(0.5, total, draw)
