import itertools
import random
from statistics import mean

import polars as pl
import pytest

import qakit as qa


def graded(tasks):
    rows = [(f"t{t}", s, *sample) for t, samples in enumerate(tasks) for s, sample in enumerate(samples)]
    schema = {"task_id": pl.String, "sample": pl.Int64, "correct": pl.Boolean, "score": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row").with_columns(run=pl.lit("m"), answer=pl.col("sample").cast(str))


def drawn(seed, count=30):
    dice = random.Random(seed)
    scores = [float("-inf"), -1, 0, 0, 0.5, float("inf")]
    return [[(dice.random() < 0.5, dice.choice(scores)) for _ in range(dice.randint(5, 7))] for _ in range(count)]


def brute_force(tasks, k):
    def kept(subset):
        return mean(right for right, score in subset if score == max(score for _, score in subset))

    return mean(mean(map(kept, itertools.combinations(samples, k))) for samples in tasks)


@pytest.mark.parametrize("seed", range(3))
def test_it_is_the_mean_over_every_subset(seed):
    tasks = drawn(seed)
    table = qa.pass_at_k(graded(tasks), k=[1, 2, 3, 5], pick="score")
    assert table["best_of_k"].to_list() == pytest.approx([brute_force(tasks, k) for k in table["k"]])
    assert (table["best_of_k_low"] < table["best_of_k"]).all() and (table["best_of_k"] < table["best_of_k_high"]).all()


def test_a_perfect_pick_is_pass_at_k_and_a_constant_one_is_accuracy():
    frame = graded(drawn(0))
    perfect, constant = (qa.pass_at_k(frame, k=[1, 4], pick=pick) for pick in ("correct", pl.lit(1)))
    for ours, theirs in (("best_of_k", "pass_at_k"), ("best_of_k_low", "low"), ("best_of_k_high", "high")):
        assert perfect[ours].to_list() == pytest.approx(perfect[theirs].to_list())
    assert constant["best_of_k"].to_list() == pytest.approx([constant["pass_at_k"][0]] * 2)
    assert "best_of_k" not in qa.pass_at_k(frame, k=1).columns


@pytest.mark.filterwarnings("ignore::qakit.errors.QakitWarning")
@pytest.mark.parametrize("hidden", [["score"], ["correct"], ["score", "correct"]])
def test_the_interval_holds_whatever_is_hidden(hidden):
    frame = graded(drawn(1, 300))
    whole = qa.pass_at_k(frame, k=3, pick="score").row(0, named=True)
    for hide in (pl.col("correct") & (pl.col("score") > 0), ~pl.col("correct") & (pl.col("score") > 0)):
        part = qa.pass_at_k(frame.with_columns(pl.when(~hide).then(pl.col(hidden)).name.keep()), k=3, pick="score")
        assert part["best_of_k"].item() is None
        assert part["best_of_k_low"].item() <= whole["best_of_k"] <= part["best_of_k_high"].item()
        assert part["no_pick"].item() == (frame.filter(hide).height if "score" in hidden else 0)


def test_samples_without_a_pick_can_be_ranked_last():
    frame = graded([[(True, 1.0), (False, None), (False, float("nan"))]] * 8)
    with pytest.warns(UserWarning, match="lack a pick"):
        assert qa.pass_at_k(frame, k=[1, 3], pick="score")["best_of_k"].to_list() == [pytest.approx(1 / 3), None]
    last = pl.col("score").fill_nan(None).fill_null(float("-inf"))
    assert qa.pass_at_k(frame, k=3, pick=last)["best_of_k"].item() == 1


@pytest.mark.parametrize("pick", ["absent", "answer", 3, pl.col("absent")])
def test_a_pick_must_be_a_number(pick):
    with pytest.raises(qa.QakitError):
        qa.pass_at_k(graded(drawn(0)), k=1, pick=pick)


def test_the_figure_draws_it():
    frame = graded(drawn(0))
    table = qa.pass_at_k(frame, k=[1, 2, 4], pick="score")
    assert list(qa.plots.pass_at_k(table).lines[2].get_ydata()) == pytest.approx(table["best_of_k"].to_list())
    with pytest.raises(qa.QakitError, match="without pick="):
        qa.plots.pass_at_k(qa.pass_at_k(frame, k=1), pick="score")


def test_k_may_be_any_list_of_whole_numbers():
    frame = graded(drawn(0))
    for ks in (pl.Series([1, 2]), pl.Series([1, 2]).to_numpy(), {2, 1}):
        assert qa.pass_at_k(frame, k=ks)["k"].to_list() == [1, 2]
    with pytest.raises(qa.QakitError, match="whole number"):
        qa.pass_at_k(frame, k=[pl.Series([1, 2]).to_numpy()])
