"""Measure what `align_judge` learns on 160 rows of nq301: under a house rule, and under the data set's own labels.

QAKIT_DATA=<folder> python tests/benchmarks/alignment.py --judge <model>
QAKIT_DATA=<folder> python tests/benchmarks/alignment.py --exchange <folder>

The house rule is that an answer written as a full sentence is wrong. Each fold has 80 rows, of which 30 are sentences.
With --exchange the judge and the writer answer through files, as exchange.py describes.
"""

import argparse
import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
from exchange import model_through_files

import qakit as qa
from qakit.text import digest

ANSWER = pl.col("answer").str.strip_chars()
WORDS = ANSWER.str.count_matches(r"\S+")
IS_SENTENCE = ANSWER.str.contains(r'^[A-Z"].*\."?$') & (WORDS >= 7)
IS_PHRASE = (WORDS <= 5) & ~(ANSWER.str.ends_with(".") & (WORDS > 2))
NOTES = ["Too wordy, I only want the answer itself.", "A whole sentence again.", "Right fact, but not a bare answer."]


def drawn_rows():
    """Draw by digest, and leave out answers that are not clearly a sentence or a phrase."""
    rows = qa.with_labels(qa.load_example("nq301"))
    order = [digest([question, answer]) for question, answer in rows.select("question", "answer").iter_rows()]
    rows = rows[pl.Series(order).arg_sort()]
    place = pl.int_range(pl.len()).over("fold")
    return pl.concat([rows.filter(IS_SENTENCE).filter(place < 30), rows.filter(IS_PHRASE).filter(place < 50)])


def under_house_rule(rows):
    """Relabel, with a note on every fourth label that changes."""
    changes = pl.col("label") & IS_SENTENCE
    notes = {4 * count + 1: NOTES[count % len(NOTES)] for count in range(rows.height)}
    note = pl.when(changes).then(changes.cum_sum().replace_strict(notes, default=None))
    return rows.with_columns(label=pl.col("label") & ~changes, label_note=note)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--judge")
    parser.add_argument("--exchange", type=Path)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--probes", type=int, default=3)
    args = parser.parse_args()
    rows = drawn_rows()
    experiments = {"house rule": under_house_rule(rows), "own labels": rows}
    execution = {"concurrency": 160, "progress": False}
    source = model_through_files(args.exchange) if args.exchange else contextlib.nullcontext(args.judge)
    with source as model, ThreadPoolExecutor() as pool:
        judge = qa.Judge(model)

        def align(name):
            labelled = experiments[name]
            aligned = qa.align_judge(labelled, judge, rounds=args.rounds, probes=args.probes, **execution)
            changed = (labelled["label"] != rows["label"]).sum()
            lines = [f"# {name}: {changed} labels changed, {labelled['label_note'].count()} notes", aligned.summary]
            lines += [*aligned.history.drop("prompt").to_dicts(), *aligned.held_out.to_dicts()]
            print(*lines, sep="\n", flush=True)

        if args.exchange:  # lets the first prompt's requests be answered while the writer works
            pool.submit(qa.grade, rows.filter(fold="held_out"), judge, **execution)
        list(pool.map(align, experiments))


if __name__ == "__main__":
    main()
