"""Task ids, seeded draws and folds. Users' labels and their tuning and held-out sets depend on them."""

import polars as pl

import qakit as qa
from golden.program_31aa79b import ENVIRONMENTS, REVIEWS, starter
from golden.program_58288b3 import ORDERS, QUIZ, warehouse


def folds(tasks):
    runs = qa.load_runs(tasks.select("task_id", answer=pl.lit("yes")), tasks=tasks)
    labelled = qa.with_labels(runs, runs.select("task_id", "answer", label=True))
    return dict(labelled.select("task_id", "fold").rows())


def ids():
    without_ids = [{"question": f"Which  number follows {n}?", "answer": [str(n + 1), "next"]} for n in range(5)]
    renamed = [{"id": "007", "Frage": "Größe?", "Gold": "1.10", "subject": "Maße", "level": 2}]
    borrowed = [{"question": "Does it work?", "context": "It worked.", "answer": "Yes"}]
    tasks = {name: starter(name) for name in ENVIRONMENTS} | {
        "tasks without ids": qa.load_tasks(without_ids),
        "tasks with columns": qa.load_tasks(renamed, columns={"question": "Frage", "reference": "Gold"}),
        "tasks with env": qa.load_tasks(borrowed, env="pubmedqa"),
        "multiple choice": qa.load_tasks(QUIZ),
        "an Environment": qa.load_tasks(pl.DataFrame(ORDERS), env=warehouse()),
        "exclusion_tasks": qa.exclusion_tasks(REVIEWS),
    }
    found = {f"ids and folds of {name}": folds(frame) for name, frame in tasks.items()}
    for name in ENVIRONMENTS:
        for count, seed in [(3, 0), (8, 0), (8, 1)]:
            drawn = qa.load_tasks(name, split="starter", n=count, seed=seed)
            found[f"draw of {name}, n={count}, seed={seed}"] = drawn["task_id"].to_list()
    for seed in (0, 1):
        drawn = qa.exclusion_tasks(REVIEWS, per_review=1, seed=seed)
        found[f"draw of exclusions, seed={seed}"] = drawn["task_id"].to_list()
    return found
