"""Time the keyless graders on real reasoning, and compare their verdicts with each source's own.

QAKIT_DATA=<folder> python tests/benchmarks/real_replies.py
"""

import resource
import time

import polars as pl
from graders import show

import qakit as qa


def graded(name):
    return qa.grade(qa.load_example(name), [qa.Rules(), qa.Overlap()], progress=False)


def main():
    start = time.perf_counter()
    mmlu_pro = graded("mmlu_pro")
    seconds = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
    print(f"Loaded and graded {mmlu_pro.height} rows in {seconds:.0f} s ({time.process_time():.0f} s of CPU), ", end="")
    print(f"with {gigabytes:.1f} GB.")

    def letters(pattern):
        return pl.col("response").str.extract_all(pattern).list.eval(pl.element().str.extract(pattern)).list.n_unique()

    agrees = pl.col("correct") == pl.col("source_correct")
    one_in_brackets = letters(r"answer is \(([A-J])\)") == 1
    one_in_any_form = letters(r"answer is[ .:]*\(?([A-J])\b") == 1
    scores = mmlu_pro.group_by("run", maintain_order=True).agg(
        authors=pl.mean("source_correct"),
        keyless=pl.mean("correct"),
        agree_one_in_brackets=agrees.filter(one_in_brackets).mean(),
        agree_one_in_any_form=agrees.filter(one_in_any_form).mean(),
    )
    show("mmlu_pro, in percent", scores.with_columns(pl.exclude("run") * 100))
    agreement = qa.agreement(graded("theoremqa"), label="source_correct", by="run")
    show("theoremqa", agreement.select("run", "kappa", "false_accept", "false_reject"))


if __name__ == "__main__":
    main()
