import functools
import warnings

import ipywidgets
import lxml.html
import polars as pl
import pytest
from polars.testing import assert_series_equal
from scripted_runs import pubmedqa

import qakit as qa

HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(1)">'
LENGTH = {"length": pl.col("response").str.len_chars()}


@pytest.fixture(autouse=True)
def closed():
    yield
    ipywidgets.Widget.close_all()


@pytest.fixture
def no_search(monkeypatch):
    """Skip the audit's search, which takes most of its time."""
    monkeypatch.setattr("qakit.views.mixer.mix.audit_reward", functools.partial(qa.audit_reward, search=False))


def sums(count=6, **columns):
    rows = [{"question": f"{n} + 0?", "reference": n, "response": f"\\boxed{{{n + n % 2}}}"} for n in range(count)]
    return qa.reward_breakdown(qa.grade(qa.load_runs(rows).with_columns(**columns), qa.Rules(), progress=False))


def page(mixer):
    return lxml.html.fromstring(mixer._repr_mimebundle_()["text/html"])


def text(mixer):
    return " ".join(page(mixer).text_content().split())


def weigh(mixer, mix=0, **weights):
    for name, weight in weights.items():
        mixer.act({"kind": "weigh", "mix": mix, "name": name, "weight": weight})


def reproduced(mixer):
    """Run the mixer's line of code, and check it against the numbers on show."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rows = eval(page(mixer).findtext(".//code"), {"qa": qa, "pl": pl, "mixer": mixer})
    gap = rows.filter("correct")["reward"].mean() - rows.filter(~pl.col("correct"))["reward"].mean()
    assert f"Mean reward {rows['reward'].mean():.3f} over {rows['reward'].count()} rows" in text(mixer)
    assert f"wrong answers {gap:z.3f}" in text(mixer)
    for domain, reward in rows.group_by("domain").agg(pl.mean("reward")).iter_rows():
        assert page(mixer).xpath("//tr[td[1]=$domain]/td[6]/text()", domain=domain or "none") == [f"{reward:.3f}"]
    return rows


def test_the_audit_is_of_the_present_weights():
    scored = pubmedqa("a", 0.6)
    mixer = qa.mix_rewards(scored)
    start = mixer.weights
    assert start == {"accuracy": 0.5, "partial_match": 0.1, "format": 0.15, "thinking": 0.15, "evidence": 0.1}
    weigh(mixer, thinking=2, format=0.125, evidence=0.004)
    assert mixer.weights == start | {"thinking": 2, "format": 0.125, "evidence": 0.004}
    assert "Auditing" in mixer._results and "earns" not in mixer._results
    mixer.act({"kind": "audit", "mix": 0})
    best = qa.audit_reward(scored, weights=mixer.weights).sort("difference").row(-1, named=True)
    interval = f"95% interval {best['difference_low']:+.3f} to {best['difference_high']:+.3f}"
    for said in ("Exploit:", best["policy"], f"on {best['n']} tasks ({interval})"):
        assert said in mixer._results and said in text(mixer)
    mixer.act({"kind": "reset", "mix": 0})
    assert mixer.weights == start


@pytest.mark.usefixtures("no_search")
def test_a_few_tasks_do_not_read_as_safe():
    scored = pubmedqa("a", 0.6)
    few = scored.filter(pl.col("task_id").is_in(scored["task_id"].unique(maintain_order=True).head(3).implode()))
    assert "Unclear:" in text(qa.mix_rewards(few)) and "on 3 tasks" in text(qa.mix_rewards(few))


@pytest.mark.usefixtures("no_search")
def test_the_line_of_code_gives_the_numbers_for_each_rubric_of_a_mixed_frame():
    shaped = pubmedqa("a", 0.6)
    plain = qa.reward_breakdown(shaped, "accuracy").with_columns(run=pl.lit("plain"))
    heavy = qa.reward_breakdown(shaped, weights={"format": 1}).with_columns(run=pl.lit("heavy"))
    foreign = sums().with_columns(run=pl.lit("foreign"), rubric=pl.lit('their "own"'))
    parts = [shaped, plain, heavy, sums(), foreign]
    everything = pl.concat(parts, how="diagonal_relaxed")
    mixer = qa.mix_rewards(everything)
    for at, part in enumerate(parts):
        mixer.act({"kind": "choose", "mix": at})
        assert_series_equal(reproduced(mixer)["reward"], part["reward"])
        weigh(mixer, at, accuracy=0.125)
        assert reproduced(mixer)["run"].equals(part["run"])
    assert "another tool's" in text(mixer)


@pytest.mark.usefixtures("no_search")
def test_own_components_keep_their_scale_and_reach_the_audit_and_the_code():
    own = LENGTH | {"thinking": pl.lit(0.3)}
    scored = qa.reward_breakdown(pubmedqa("a", 0.6), components=own, weights={"length": -0.0004, "accuracy": 3})
    without = qa.mix_rewards(scored)
    assert "counts thinking, length as 0" in text(without)
    reproduced(without)
    mixer = qa.mix_rewards(scored, components=own)
    assert (mixer.weights["length"], mixer.weights["accuracy"]) == (-0.0004, 3)
    reproduced(mixer)
    best = qa.audit_reward(scored, components=own, weights=mixer.weights, search=False).row(1, named=True)
    assert f"Best know-nothing policy {best['reward']:.3f}" in text(mixer)


@pytest.mark.usefixtures("no_search")
def test_the_line_of_code_is_for_the_rows_and_components_that_were_passed():
    relative = {"length": LENGTH["length"] / LENGTH["length"].sum()}
    for own in ({}, LENGTH, relative):
        scored = qa.reward_breakdown(pubmedqa("a", 0.6), components=own, weights=dict.fromkeys(own, 0.5))
        part = scored.filter(~pl.col("correct") | (pl.int_range(pl.len()) % 3 == 0))
        mixer = qa.mix_rewards(part, components=own)
        assert_series_equal(reproduced(mixer)["reward"], part["reward"])
    weigh(mixer, **dict.fromkeys(mixer.weights, 0))
    assert page(mixer).find(".//code") is None


@pytest.mark.usefixtures("no_search")
def test_the_line_of_code_leaves_out_the_same_rows_without_a_reference():
    graded = sums().with_columns(reference=pl.lit(None, pl.String), correct=pl.lit(None, pl.Boolean))
    mixer = qa.mix_rewards(qa.reward_breakdown(graded, components=LENGTH, weights={"length": 1}), components=LENGTH)
    for accuracy, paid in [(0, 6), (1, 0)]:
        weigh(mixer, accuracy=accuracy)
        rows = eval(page(mixer).findtext(".//code"), {"qa": qa, "pl": pl, "mixer": mixer})
        assert rows["reward"].count() == paid and f"over {paid} rows" in text(mixer)


@pytest.mark.usefixtures("no_search")
def test_the_audited_tasks_do_not_depend_on_the_order_of_the_rows(monkeypatch):
    monkeypatch.setattr("qakit.views.mixer.mix._AUDITED_TASKS", 10)
    scored = pubmedqa("a", 0.6).sort("reference")
    best = qa.audit_reward(scored, n=10, search=False).filter(pl.col("verdict") != "honest")["reward"].max()
    for rows in (scored, scored.reverse()):
        said = text(qa.mix_rewards(rows))
        assert "uses 10 of the 30 tasks" in said and f"Best know-nothing policy {best:.3f}" in said


@pytest.mark.usefixtures("no_search")
def test_says_what_it_leaves_out():
    tasks = qa.load_tasks("pubmedqa", split="starter")
    bare = qa.reward_breakdown(qa.grade(qa.load_runs(tasks.select("task_id", answer=pl.lit("yes")), tasks=tasks)))
    mixer = qa.mix_rewards(bare)
    assert "30 rows with no value for format, thinking, evidence" in text(mixer)
    weigh(mixer, format=0, thinking=0, evidence=0)
    assert "over 30 rows" in text(mixer) and "Left out" not in text(mixer)
    blank = bare.with_columns(correct=pl.lit(None, pl.Boolean))
    assert "30 ungraded rows" in text(qa.mix_rewards(qa.reward_breakdown(blank)))
    said = text(qa.mix_rewards(qa.reward_breakdown(blank.with_columns(reference=pl.lit(None, pl.String)))))
    assert "30 rows with no value for" in said and "with a reference" in said
    empty = qa.mix_rewards(bare.clear())
    assert empty.weights == {} and "no scored rows" in text(empty)


@pytest.mark.usefixtures("no_search")
def test_foreign_text_stays_text_and_bad_input_names_the_fix():
    mixer = qa.mix_rewards(sums(domain=pl.lit(HOSTILE), reference=pl.lit(HOSTILE)))
    assert HOSTILE in text(mixer) and not page(mixer).xpath("//script | //img")
    with pytest.raises(qa.QakitError, match="finite number"):
        weigh(mixer, accuracy=None)
    assert mixer.weights == {"accuracy": 1}
    with pytest.raises(qa.QakitError, match="reward_breakdown"):
        qa.mix_rewards(sums().drop("reward"))
