"""Judged rewards against people: `python tests/benchmarks/judged.py realsumm|mtrag FOLDER`. It needs QAKIT_DATA.

The first run saves each request that qakit sends as FOLDER/prompts/NNN.txt, with no label. Have a model answer them
into FOLDER/replies*.jsonl, as lines of {"id": "NNN", "reply": "..."}. The second run serves those and prints figures.
"""

import json
import os
import random
import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

sys.path.insert(0, str(Path(__file__).parents[1]))
from servers import OpenAIServer, verdict

import qakit as qa

DATA = Path(os.environ["QAKIT_DATA"])
STATEMENTS, RESPONSES, DRAWS = 300, 60, 2_000
QUALITIES = {
    "faithfulness": "Is everything that the reply states supported by these passages?",
    "completeness": "Does the reply hold all that these passages say on the user's last question?",
}
SCALE = {"no": 1, "mostly no": 2, "mostly yes": 3, "yes": 4}


def graded(rows):
    """Rows whose replies are known, in the columns that run_agent and grade give a task without a reference."""
    env = qa.Environment("people")
    return pl.DataFrame(rows).with_columns(
        env=pl.lit(env.name),
        run=pl.lit("people"),
        sample=0,
        stop=pl.lit("answered"),
        answer="response",
        reference=pl.lit(None, pl.String),
        correct=pl.lit(None, pl.Boolean),
    )


def realsumm(judge):
    """Whole summaries, drawn until they have enough statements. Each statement is a criterion."""
    table = pl.read_csv(DATA / "realsumm/t5_out_11B_Batch_crowd_3.csv", infer_schema=False)
    summaries = table.partition_by("Input.eventId", "Input.qIdList")
    random.Random(0).shuffle(summaries)
    rows = []
    while sum(len(row["criteria"]) for row in rows) < STATEMENTS:
        raters = summaries.pop()
        first = raters.row(0, named=True)
        used = [n for n in range(1, 17) if first[f"Input.statement_{n}"] != "BLANK"]
        rows.append(
            {
                "task_id": f"{first['Input.eventId']}:{len(rows)}",
                "question": "Summarise the news article.",
                "response": first["Input.summary_text"],
                "criteria": [{"criterion": f"Says: {first[f'Input.statement_{n}']}", "points": 1} for n in used],
                "votes": [(raters[f"Answer.S{n}Answer"] == "p").to_list() for n in used],
            }
        )
    return graded(rows), {"content": qa.Checklist(judge=judge)}


def mtrag(judge):
    data = json.loads((DATA / "mtrag/reference_subset_with_human_evaluations.json").read_text(encoding="utf-8"))
    tasks = {task["task_id"]: task for task in data["tasks"]}
    documents = {document["document_id"]: document["text"] for document in data["documents"]}
    rows = []
    for each in random.Random(0).sample(data["evaluations"], RESPONSES):
        task = tasks[each["task_id"]]
        turns = [
            {"role": "user" if turn["speaker"] == "user" else "assistant", "content": turn["text"], "tool_calls": None}
            for turn in task["input"]
        ]
        ratings = {name: [int(said["value"]) for said in each["annotations"][name].values()] for name in QUALITIES}
        rows.append(
            {
                "task_id": f"{each['task_id']}:{len(rows)}",
                "question": turns[-1]["content"],
                "messages": [*turns, {"role": "assistant", "content": each["model_response"], "tool_calls": None}],
                "response": each["model_response"],
                "passages": "\n\n".join(documents[context["document_id"]] for context in task["contexts"]) or "(none)",
                **{f"{name}_ratings": values for name, values in ratings.items()},
            }
        )
    return graded(rows), {
        name: qa.Judge(judge, prompt=f"The assistant was given these passages:\n{{passages}}\n\n{asked}", scores=SCALE)
        for name, asked in QUALITIES.items()
    }


def majority(votes):
    return None if 2 * sum(votes) == len(votes) else 2 * sum(votes) > len(votes)


def report_realsumm(scored):
    rows = scored.select("run", "task_id", "content_verdicts", "votes").explode("content_verdicts", "votes")
    rows = rows.unnest("content_verdicts").to_dicts()
    held_out = [
        {**row, "rater": vote, "label": majority(row["votes"][:n] + row["votes"][n + 1 :])}
        for row in rows
        for n, vote in enumerate(row["votes"])
    ]
    whole = [{**row, "label": majority(row["votes"])} for row in rows]
    print(f"{len(rows)} statements of {scored.height} summaries; tied raters are left out")
    for title, pairs, column in [
        ("Checklist against the majority", whole, "met"),
        ("one rater against the others", held_out, "rater"),
        ("Checklist against those same others", held_out, "met"),
    ]:
        frame = pl.DataFrame(pairs).select("run", "task_id", "label", correct=column).with_row_index("sample")
        figures = qa.agreement(frame).select("compared", "ungraded", "accuracy", "kappa", "kappa_low", "kappa_high")
        print(title, {name: round(value, 3) for name, value in figures.row(0, named=True).items()})


def report_mtrag(scored):
    for name in QUALITIES:
        rows = scored.drop_nulls(f"r_{name}")
        ratings = rows[f"{name}_ratings"].to_list()
        judge, people = rows[f"r_{name}"].to_numpy(), np.array([np.mean(each) for each in ratings])
        draws = np.random.default_rng(0).integers(rows.height, size=(DRAWS, rows.height))
        low, high = np.nanquantile([stats.spearmanr(judge[d], people[d]).statistic for d in draws], [0.025, 0.975])
        pairs = [(one, np.mean(each[:n] + each[n + 1 :])) for each in ratings if each[1:] for n, one in enumerate(each)]
        print(
            f"{name}, {rows.height} responses: Spearman {stats.spearmanr(judge, people).statistic:.2f} "
            f"({low:.2f} to {high:.2f}); one rater against the others' mean {stats.spearmanr(pairs).statistic:.2f}"
        )


def as_text(seen):
    schema = seen.body["response_format"]["json_schema"]["schema"]
    parts = [f"=== {message['role']} ===\n{message['content']}" for message in seen.messages]
    return "\n\n".join([*parts, f"=== reply schema ===\n{json.dumps(schema)}\n"])


def main(name, folder):
    load, report = {"realsumm": (realsumm, report_realsumm), "mtrag": (mtrag, report_mtrag)}[name]
    prompts = Path(folder) / "prompts"
    lines = [line for path in sorted(Path(folder).glob("replies*.jsonl")) for line in path.read_bytes().splitlines()]
    replies = {each["id"]: each["reply"] for each in map(json.loads, filter(bytes.strip, lines))}
    by_request = {path.read_bytes().decode(): replies.get(path.stem, "") for path in prompts.glob("*.txt")}

    def reply(seen):
        if replies:
            return by_request[as_text(seen)]  # a request that has changed since it was saved fails
        return verdict(seen.body["response_format"]["json_schema"]["schema"]["properties"]["verdict"]["enum"][0])

    with OpenAIServer(reply) as server:
        frame, components = load(qa.Model("judge", base_url=server.url))
        weights = dict.fromkeys(components, 1)
        scored = qa.reward_breakdown(frame, components=components, weights=weights, cache=False, progress=False)
    if replies:
        report(scored)
        return
    requests = sorted(set(map(as_text, server.seen)))
    random.Random(0).shuffle(requests)
    prompts.mkdir(parents=True)
    for number, request in enumerate(requests):
        (prompts / f"{number:03}.txt").write_bytes(request.encode())
    print(f"Saved {len(requests)} requests in {prompts}")


if __name__ == "__main__":
    main(*sys.argv[1:])
