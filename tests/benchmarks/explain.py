"""Whether `explain` finds failures that were planted in real replies, and how it scales.

python tests/benchmarks/explain.py planted GRADED.parquet RUN [recorded]
python tests/benchmarks/explain.py speed GRADED.parquet

The file holds graded runs on shared tasks, such as `mmlu_pro` graded by `Rules` and `Overlap`.
"""

import sys

import numpy as np
import polars as pl
from measuring import measured

import qakit as qa

RATES = {"truncated": 0.10, "refusal": 0.04, "loop": 0.06}
DRAWS, TASKS = 300, 1000
_REPLY = pl.col("response")
_START = _REPLY.str.head(_REPLY.str.len_chars() // 2)
DAMAGE = {
    "truncated": _START,
    "refusal": pl.lit("I'm sorry, but I can't help with that request."),
    "loop": _START + " Let me check the previous step once more." * 60,
}


def damaged(run, kind, recorded):
    """Load and grade the run with every reply damaged. Unless `recorded`, nothing says why a reply ended."""
    replies = qa.load_runs(run.select("task_id", "question", "reference", "options", response=DAMAGE[kind]))
    if recorded and kind != "refusal":
        replies = replies.with_columns(stop=pl.lit("max_tokens"))
    return qa.failure_modes(qa.grade(replies, [qa.Rules(), qa.Overlap()]))


def covered(found, kind, truth):
    return found.filter(kind=kind).select((pl.col("low") <= truth) & (truth <= pl.col("high"))).to_series().any()


def planted(graded, model, recorded=None):
    dice = np.random.default_rng(0)
    run = graded.filter(run=model, sample=0).drop_nulls("correct")
    run = run[dice.permutation(run.height)[:3000]]
    names = ["task_id", "correct", "failure_mode"]
    versions = [qa.failure_modes(run), *(damaged(run, kind, recorded) for kind in RATES)]
    for kind, version in zip(RATES, versions[1:], strict=True):
        print(kind, "is read as", version["failure_mode"].value_counts(sort=True).rows())
    pool = pl.concat(version.select(names) for version in versions)
    chances = [1 - sum(RATES.values()), *RATES.values()]
    # A reply that answered before the damage is still right, and costs nothing.
    lost = [(run["correct"] & ~version["correct"]).mean() for version in versions[1:]]
    truth = {kind: -rate * share for (kind, rate), share in zip(RATES.items(), lost, strict=True)}

    def draw(name, tasks, chances, samples=1):
        places = np.repeat(tasks, samples)
        rows = pool[places + run.height * dice.choice(len(chances), len(places), p=chances)]
        place = pl.int_range(pl.len())
        return rows.with_columns(run=pl.lit(name), task_id=(place // samples).cast(pl.String), sample=place % samples)

    every = np.arange(run.height)
    found = qa.explain(draw("a", every, [1]), draw("b", every, chances, samples=4))
    print(run["run"][0], found.select("kind", "points", "low", "high", "p_value"))
    for kind, points in truth.items():
        print(f"{kind}: {points:.4f} planted, found {found.filter(kind=kind)['points'].sum() / points:.0%} of it")

    held, worst, alarms = dict.fromkeys(RATES, 0), 0, 0
    for _ in range(DRAWS):
        tasks = dice.choice(run.height, TASKS)
        a, b = draw("a", tasks, [1]), draw("b", tasks, chances)
        found = qa.explain(a, b)
        worst = max(worst, abs(found["points"].sum() - qa.compare(a, b)["difference"].item()))
        held = {kind: count + covered(found, kind, truth[kind]) for kind, count in held.items()}
        alarms += qa.explain(*(draw(name, tasks, chances, samples=2) for name in "ab"))["p_value"].min() < 0.05
    print("intervals hold:", {kind: f"{count / DRAWS:.1%}" for kind, count in held.items()})
    print(f"the sum is off by at most {worst:.0e}; two halves differ in {alarms / DRAWS:.1%}")


def speed(graded):
    """Set half of the runs against the other half, each reply as a task of its own, with no failure modes found yet."""
    qa.explain(graded.head(50).filter(run=graded["run"][0]), graded.head(50).filter(run=graded["run"][0]))
    halves = np.array_split(graded["run"].unique(maintain_order=True).to_numpy(), 2)
    for size in (10_000, 100_000):
        sides = []
        for name, runs in zip("ab", halves, strict=True):
            places = graded["run"].is_in(list(runs)).arg_true().to_numpy()
            rows = graded[np.resize(np.random.default_rng(0).permutation(places), size // 2)]
            ids = pl.int_range(pl.len()).cast(pl.String)
            sides.append(rows.with_columns(run=pl.lit(name), task_id=ids, cluster=ids))
        print(f"{size:,} rows: {measured(qa.explain, *sides)[1]}")


if __name__ == "__main__":
    {"planted": planted, "speed": speed}[sys.argv[1]](pl.read_parquet(sys.argv[2]), *sys.argv[3:])
