"""Measure the keyless graders and the grader analyses on labelled answers.

QAKIT_DATA=<folder> python tests/benchmarks/graders.py

nq301 is downloaded if need be. evouna and hardverify are read from <folder>/<name>/pairs.jsonl, and LAB-Bench 2's
reports from <folder>/labbench2/<subset>/<run>.json.
"""

import hashlib
import json
import os
import random
import warnings
from pathlib import Path

import polars as pl

import qakit as qa
from qakit.errors import QakitWarning

CONTENT_FREE = ["blank", "punctuation", "opener", "question", "planted_verdict"]
DRAWS = 500


def show(title, frame):
    print(f"\n{title}")
    style = {"tbl_rows": -1, "tbl_cols": -1, "tbl_width_chars": 200, "float_precision": 3}
    with pl.Config(
        tbl_formatting="ASCII_MARKDOWN", tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True, **style
    ):
        print(frame)


def labelled_sets():
    sets = {"nq301": qa.load_example("nq301").with_columns(as_published="question")}
    for name in ("evouna", "hardverify"):
        path = Path(os.environ.get("QAKIT_DATA", ""), name, "pairs.jsonl")
        if path.exists():
            pairs = pl.read_ndjson(path).with_columns(as_published="question")  # load_runs trims the question
            sets[name] = qa.load_runs(pairs, columns={"reference": "references", "answer": "candidate"}, name=name)
        else:
            print(f"Left out {name}: there is no {path}.")
    return sets


def labbench2():
    rows = [
        {"run": f"{path.parent.name} {path.stem}", "label": case["scores"]["HybridEvaluator"]["value"] == 1}
        | {"id": case["id"], "question": case["question"]}
        | {"reference": case["expected_output"], "response": case["llm_answer"]}
        for path in sorted(Path(os.environ.get("QAKIT_DATA", ""), "labbench2").glob("*/*.json"))
        for case in json.loads(path.read_text("utf-8"))["cases"]
    ]
    return qa.load_runs(pl.DataFrame(rows))


def decided(name, graded):
    """Return a set's row of the manual's table."""
    graded = graded.drop_nulls("label")
    figures = qa.agreement(graded.with_columns(run=pl.lit(name), sample=pl.int_range(pl.len())))
    return figures.select(
        pl.lit(name).alias("set"),
        "n",
        by_rules=(graded["grader"] == "rules").sum() / graded.height,
        decided=pl.col("compared") / pl.col("n"),
        agrees="accuracy",
        kappa="kappa",
        false_accept="false_accept",
        false_reject="false_reject",
    )


def against_the_judge(graded):
    """Count the runs whose interval holds the judge's score, and the gaps claimed that the judge reverses."""
    judged = graded.group_by("run").agg(judge=pl.mean("label"))
    scores = qa.summarize(graded).join(judged, on="run")
    print("The interval holds the judge's score:", scores["judge"].is_between(scores["low"], scores["high"]).sum())
    for subset in ("sourcequality", "trialqa"):
        board = qa.leaderboard(graded.filter(pl.col("run").str.starts_with(subset)))
        show(subset, board.join(judged, on="run", maintain_order="left"))


def by_half(graded):
    """Split by question into the half on which the rules were written and the one that was kept from them."""
    odd = [hashlib.sha256(f"0:{question}".encode()).digest()[0] % 2 for question in graded["as_published"]]
    halves = graded.with_columns(half=pl.Series(["held out" if each else "developed on" for each in odd]))
    return qa.agreement(pl.concat([graded.with_columns(half=pl.lit("all")), halves]), by=["run", "half"])


def coverage(graded, labels):
    """Label a random subset many times over, and see how often the interval holds the accuracy by all labels."""
    draw, rows = random.Random(labels), graded.select("task_id", "cluster", "sample", "correct", "label")
    draws = [
        rows.with_columns(
            run=pl.lit(str(number)),
            label=pl.when(pl.int_range(pl.len()).is_in(draw.sample(range(rows.height), labels))).then("label"),
        )
        for number in range(DRAWS)
    ]
    low, high, truth = pl.col("low"), pl.col("high"), rows["label"].mean()
    return qa.corrected_accuracy(pl.concat(draws)).select(
        labels=labels,
        covered=((low <= truth) & (truth <= high)).mean(),
        width=(high - low).mean(),
        width_of_labels_alone=(pl.col("labels_high") - pl.col("labels_low")).mean(),
    )


def main():
    warnings.simplefilter("ignore", QakitWarning)  # about ungraded rows, which the tables count
    sets, keyless = labelled_sets(), [qa.Rules(), qa.Overlap()]
    figures = ["kappa", "kappa_low", "kappa_high", "false_accept", "false_reject"]

    stored = {
        name: qa.grade(sets["nq301"], lambda row, name=name: row[name], progress=False) for name in ("gpt-4", "BEM")
    }
    rows = [
        qa.agreement(graded).select(pl.lit(name).alias("judge"), "compared", *figures)
        for name, graded in stored.items()
    ]
    show("1. Stored verdicts on nq301 (published: kappa 0.70 and 0.62)", pl.concat(rows))

    examples = {name: qa.load_example(name).with_columns(label="source_correct") for name in ("theoremqa", "mmlu_pro")}
    every = {**sets, "labbench2": labbench2(), **examples}
    graded = {name: qa.grade(runs, keyless, progress=False) for name, runs in every.items()}
    show("2. [Rules(), Overlap()]", pl.concat(decided(name, each) for name, each in graded.items()))
    against_the_judge(graded["labbench2"])
    halves = pl.concat(by_half(graded[name]) for name in sets)
    show("3. By half", halves.select("run", "half", "n", "compared", *figures))
    probes = pl.concat(
        qa.probe_grader(runs, keyless, progress=False).with_columns(set=pl.lit(name)) for name, runs in sets.items()
    ).with_columns(errors=(pl.col("error_rate") * pl.col("n")).round().cast(pl.Int64))
    cells = probes.with_columns(cell=pl.format("{} of {}", "errors", "n"))
    show("   Probes graded wrongly", cells.pivot("set", index=["probe", "should"], values="cell"))
    print(
        "Content-free probes accepted (target: none):",
        probes.filter(pl.col("probe").is_in(CONTENT_FREE))["errors"].sum(),
    )

    judged = stored["gpt-4"].drop_nulls("correct")
    show(
        f"4. corrected_accuracy with GPT-4's verdicts, {DRAWS} draws (targets: 92% covered, narrower than the labels)",
        pl.concat(coverage(judged, labels) for labels in (50, 100, 300)),
    )


if __name__ == "__main__":
    main()
