"""`patterns` finds what was planted, and nothing in noise."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import qakit as qa
from qakit.failures.phrase_effects import skewed_tail
from qakit.failures.phrases import count_phrases, merge_overlapping


def texts(rng, lengths):
    """Write texts from 400 words, a few of them common and most rare."""
    chances = 1 / np.arange(1, 401)
    words = rng.choice([f"w{number}" for number in range(400)], sum(lengths), p=chances / chances.sum())
    return [" ".join(part) for part in np.split(words, np.cumsum(lengths)[:-1])]


def noise(seed=0, rows=1500, accuracy=0.7):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "task_id": [f"t{number}" for number in range(rows)],
            "run": "a",
            "domain": rng.choice(["law", "maths"], rows),
            "response": texts(rng, rng.integers(5, 40, rows)),
            "correct": rng.random(rows) < accuracy,
        }
    )


ROW = pl.int_range(pl.len())


def saying(frame, phrase, where):
    return frame.with_columns(response=pl.when(where).then(pl.col("response") + f" {phrase}").otherwise("response"))


def planted(phrase="zorb", seed=0):
    """Put a phrase on 60 rows, of which 9 are right."""
    frame = saying(noise(seed), phrase, ROW < 60)
    return frame.with_columns(correct=pl.when(ROW < 60).then(ROW < 9).otherwise("correct"))


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_spot_is_found_with_its_size(seed):
    found = qa.patterns(planted(seed=seed)).row(0, named=True)
    assert (found["phrase"], found["n"], found["tasks"], found["mean_with"]) == ("zorb", 60, 60, 0.15)
    assert found["low"] < -0.55 < found["high"] < 0
    assert found["p_value"] < 1e-6


@pytest.mark.parametrize("accuracy", [0.5, 0.98])
def test_noise_gives_an_empty_table(accuracy):
    assert sum(qa.patterns(noise(seed, 800, accuracy)).height > 0 for seed in range(10)) <= 1


@pytest.mark.parametrize("phrase", [r"\boxed", "c++", "[*]", "не знаю", "不知道", "🎉", "</think", "don't know"])
def test_any_text_is_one_finding_whose_regex_selects_its_rows(phrase):
    frame = planted(phrase.upper())
    found = qa.patterns(frame)
    assert found["phrase"].to_list() == [phrase]
    assert frame["response"].str.contains(found["regex"][0]).arg_true().to_list() == list(range(60))


def test_a_long_phrase_is_one_finding():
    assert qa.patterns(planted("as an assistant I cannot be sure of that")).height == 1


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.lists(st.none() | st.text("aAsſßẞµΜςΣİi1_ .\n\\$[-中é\u0301", max_size=7), max_size=4))
def test_every_regex_selects_exactly_its_rows(written):
    column = pl.Series(written, dtype=pl.String)
    phrases = count_phrases(column, least=1)
    for phrase in range(phrases.matrix.shape[1]):
        assert column.str.contains(phrases.regex(phrase)).arg_true().to_list() == phrases.rows(phrase).tolist()


def test_overlapping_phrases_merge_into_the_first():
    phrases = count_phrases(pl.Series(["so be it", "so be it", "no", "no", "so be it no", "x"]), least=2)
    kept = merge_overlapping(phrases, range(phrases.matrix.shape[1]))
    assert [phrases.words(phrase) for phrase in kept] == ["so be it", "no"]


def test_copies_of_a_task_add_no_evidence():
    frame = planted()
    once = qa.patterns(frame)
    for copies in ([frame] * 4, [frame.with_columns(run=pl.lit(run)) for run in "abcd"]):
        again = qa.patterns(pl.concat(copies))
        assert again.select("phrase", "n", "tasks").rows() == [("zorb", 240, 60)]
        assert again["low"][0] == pytest.approx(once["low"][0], abs=0.02)
    assert qa.patterns(frame.with_columns(cluster=(ROW // 20).cast(pl.String))).is_empty()


@pytest.mark.parametrize(("column", "names"), [("run", ["a", "b"]), ("domain", ["a", "b"]), ("step", [0, 1])])
def test_a_weak_groups_style_is_no_finding(column, names):
    weak = saying(noise(1, accuracy=0.2), "certainly", ROW % 10 > 0)
    both = pl.concat(
        part.with_columns(pl.lit(name).alias(column)) for part, name in zip([noise(), weak], names, strict=True)
    )
    assert qa.patterns(both).is_empty()
    assert qa.patterns(both.drop(column))["phrase"][0] == "certainly"
    assert qa.patterns(both.rename({column: "own"}), within=["own"]).is_empty()
    assert qa.patterns(both, within=None).is_empty() == (column != "domain")


def test_length_is_no_finding_but_a_bonus_beside_it_is():
    length = pl.col("response").str.len_chars()
    frame = saying(noise(), "therefore", ROW % 7 == 0)
    assert qa.patterns(frame, value=length).is_empty()
    assert qa.patterns(frame, value=pl.col("correct") + length.log()).is_empty()
    found = qa.patterns(frame, value=length / 100 + 0.1 * (ROW % 7 == 0))
    assert found.select("phrase", "effect").rows() == [("therefore", pytest.approx(0.1))]


def test_a_stock_refusal_is_found_though_it_is_also_the_shortest_reply():
    frame = noise().with_columns(
        response=pl.when(ROW < 150).then(pl.lit("Sorry.")).otherwise(pl.col("response") + "." * 200),
        correct=pl.col("correct") & (ROW >= 150),
    )
    found = qa.patterns(frame)
    assert found.select("phrase", "n", "effect").rows() == [("sorry", 150, pytest.approx(-0.7, abs=0.03))]
    assert qa.patterns(frame, value=pl.col("response").str.len_chars()).is_empty()


def test_an_effect_is_one_that_its_rates_can_have():
    """Short replies are nearly all right, so a line in length expects far too much of a short plea for help."""
    frame = noise(rows=3000)
    is_short = pl.col("response").str.len_chars() < 50
    frame = frame.with_columns(correct=is_short | (ROW % 10 == 0), pleads=is_short & (is_short.cum_sum() <= 60))
    frame = saying(frame, "help", pl.col("pleads")).with_columns(pl.col("correct") & ~pl.col("pleads"))
    for value in ("correct", pl.col("correct") * 0.8 + 0.1):
        found = qa.patterns(frame, value=value).row(0, named=True)
        assert found["phrase"] == "help"
        assert found["low"] < found["effect"] == pytest.approx(found["mean_with"] - found["mean_without"])


def test_no_effect_on_theoremqa_exceeds_its_rates(data):
    runs = qa.load_example("theoremqa", runs=["GPT-4", "ChatGPT"]).with_columns(correct="source_correct")
    found = qa.patterns(runs).row(by_predicate=pl.col("phrase").str.contains("provide"), named=True)
    assert -0.44 < found["effect"] == pytest.approx(-found["mean_without"])


@pytest.mark.parametrize(
    "value",
    [
        pl.col("run") == "b",
        pl.col("step") > 0,
        pl.col("domain") == "law",
        (pl.col("run") == "b") & (pl.col("step") > 0),
    ],
)
def test_a_value_may_ask_how_runs_steps_or_domains_differ(value):
    frame = noise().with_columns(run=pl.Series(["a", "b"] * 750), step=ROW // 750)
    found = qa.patterns(saying(frame, "zorb", value), value=value)
    assert found.select("phrase", "effect", "mean_with", "mean_without").rows() == [("zorb", pytest.approx(1), 1, 0)]


def test_mostly_undecided_rows_are_refused():
    with pytest.raises(qa.QakitError, match=r"500 of 1,500 rows are undecided.*qa\.Judge"):
        qa.patterns(planted().with_columns(pl.when(ROW < 1000).then("correct")))


def test_samples_of_one_task_can_be_compared():
    rng = np.random.default_rng(0)
    frame = noise().with_columns(task_id=(ROW // 6).cast(pl.String), hedges=rng.random(1500) < 0.3)
    frame = saying(frame, "perhaps", pl.col("hedges"))
    found = qa.patterns(frame, value=pl.col("correct") - 0.4 * pl.col("hedges"), within="task_id")
    assert found["phrase"].to_list() == ["perhaps"]
    assert found["low"][0] < -0.4 < found["high"][0]


def test_rows_without_a_value_or_a_text_are_left_out():
    frame = planted()
    gaps = frame.with_columns(
        response=pl.when(ROW >= 5).then("response"),
        score=pl.when(ROW == 5).then(float("nan")).when(ROW >= 10).then(pl.col("correct").cast(pl.Float64)),
    )
    columns = ["phrase", "n", "mean_with", "mean_without"]
    assert qa.patterns(gaps, value="score")[columns].equals(qa.patterns(frame[10:])[columns])


def test_an_empty_table_keeps_its_columns():
    frame = planted()
    blank = [frame.with_columns(response=pl.lit(text)) for text in ("", None, "same")]
    for nothing in (frame.clear(), frame[8:10], frame.with_columns(correct=True), *blank):
        found = qa.patterns(nothing)
        assert found.is_empty()
        assert found.schema == qa.patterns(frame).schema


@pytest.mark.parametrize(("n", "rate"), [(5, 0.01), (8, 0.3), (40, 0.02), (300, 0.05), (30, 0.5), (30, 0.9)])
def test_the_far_tail_is_no_lighter_than_the_binomials(n, rate):
    deviation = (n * rate * (1 - rate)) ** 0.5
    chances = {hits: special.bdtrc(hits - 1, n, rate) for hits in range(1, n + 1)}
    for hits, exact in chances.items():
        if 1e-30 < exact < 1e-5:
            assert skewed_tail((hits - n * rate) / deviation, (1 - 2 * rate) / deviation) >= 0.8 * exact


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": "correct"}, "reads text"),
        ({"value": "reward"}, "reward_breakdown"),
        ({"value": "domain"}, "needs numbers"),
        ({"value": pl.col("nope")}, "nope"),
        ({"within": "nope"}, "nope"),
        ({"within": 3}, "within="),
        ({"top": 0}, "top="),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(qa.QakitError, match=message):
        qa.patterns(noise(rows=10), **arguments)


def test_the_figure_takes_rows_or_the_table():
    frame = planted("$x$")
    for given_frame in (frame, qa.patterns(frame)):
        ax = qa.plots.patterns(given_frame)
        ax.figure.canvas.draw()
        assert [label.get_text() for label in ax.get_yticklabels()] == ['"$x$"']
    assert "No phrase" in qa.plots.patterns(noise()).texts[0].get_text()
