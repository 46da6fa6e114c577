import io

import matplotlib
import matplotlib.pyplot as plt
import polars as pl
import pytest
import scripted_runs
from servers import verdict

import qakit as qa
from qakit import plots

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::qakit.errors.QakitWarning")
AWKWARD = "_costs $5 or $\\frac{ in a name that runs on and on, far past any sensible width, to step 12000"


@pytest.fixture
def scored():
    runs = pl.concat([scripted_runs.pubmedqa("weak", 0.3), scripted_runs.pubmedqa("strong", 0.8)])
    return runs.with_columns(label=pl.col("correct") != (pl.int_range(pl.len()) % 7 == 0))


@pytest.fixture
def searches():
    return scripted_runs.searches("searcher", 0, 1, 2, 3, 4, 4)


@pytest.fixture
def inputs(scored, searches):
    """What each figure is drawn from, with thirty domains and an awkward name for a domain and a run."""
    number = pl.col("task_id").rank("dense")
    odd, found = (
        frame.with_columns(
            domain=pl.when(number > 2).then(pl.format("domain {}", number)).when(number == 1).then(pl.lit(AWKWARD)),
            run=pl.col("run").replace({"weak": AWKWARD}),
        )
        for frame in (scored, searches)
    )
    criteria = [{"criterion": AWKWARD, "points": 5}, {"criterion": "Guesses.", "points": -2}]
    checklist = {"quality": qa.Checklist(judge=lambda messages: verdict("met"))}
    listed = odd.head(6).with_columns(criteria=pl.Series([criteria] * 6))
    return dict.fromkeys(plots.__all__, odd) | {
        "checklist": qa.reward_breakdown(listed, components=checklist, progress=False),
        "causes": odd.with_columns(cause=pl.col("domain").fill_null("other"), cause_weight=1.0),
        "paid_reward": odd.with_columns(paid_reward="reward"),
        "search_funnel": found,
        "trends": odd.with_columns(step=pl.col("sample")),
        "flips": qa.flips(odd, qa.grade(odd, lambda row: row["answer"] == "yes", progress=False)),
        "probes": qa.probe_grader(searches.head(5), qa.Overlap(), progress=False),
    }


def texts(artists):
    return [artist.get_text() for artist in artists]


def dots(ax, series=0):
    return list([line for line in ax.lines if line.get_linestyle() == "None"][series].get_xdata())


def bars(ax):
    names = texts(ax.get_legend().get_texts())
    return {name: [bar.get_width() for bar in pieces] for name, pieces in zip(names, ax.containers, strict=True)}


@pytest.mark.slow
@pytest.mark.parametrize("name", plots.__all__)
def test_awkward_names_stay_inside_the_figure_and_rcparams_stay_as_they_were(inputs, name):
    plt.figure()
    before = dict(matplotlib.rcParams)
    ax = getattr(plots, name)(inputs[name])
    ax.figure.savefig(io.BytesIO(), format="raw")
    drawn, page = ax.get_tightbbox(), ax.figure.bbox.padded(1)
    assert page.contains(*drawn.min) and page.contains(*drawn.max)
    assert ax.bbox.width > 0.3 * page.width
    assert dict(matplotlib.rcParams) == before


@pytest.mark.slow
@pytest.mark.parametrize("name", plots.__all__)
def test_one_row_and_no_rows_are_drawn_on_the_axes_given(inputs, name):
    _, (one, none) = plt.subplots(2)
    frame = inputs[name].head(1)
    if name in ("differences", "explain"):
        frame = inputs[name].group_by("run").head(1)
    assert getattr(plots, name)(frame, one) is one
    if name in ("patterns", "symptoms", "topics"):  # one row has nothing to be set against, and the figure says so
        assert texts(one.texts)[0].startswith("No ")
    else:
        assert one.axison
    assert getattr(plots, name)(frame.clear(), none) is none
    assert texts(none.texts)[0].startswith("No ")
    assert len(plt.get_fignums()) == 1


def test_accuracy_shows_the_summary_with_its_intervals_and_counts(scored):
    strong = scored.filter(pl.col("run") == "strong")
    strong = strong.with_columns(correct=pl.when(pl.int_range(pl.len()) > 0).then("correct"))
    table = qa.summarize(strong, by="domain")
    for ax in (plots.accuracy(strong), plots.accuracy(table)):
        assert texts(ax.get_yticklabels()) == table["domain"].to_list()
        assert dots(ax) == table["accuracy"].to_list()
        assert [tuple(span[:, 0]) for span in ax.collections[0].get_segments()] == table.select("low", "high").rows()
        assert "n = 12, 1 undecided" in texts(ax.texts)
    best_first = table.sort("accuracy", descending=True)
    assert dots(plots.accuracy(best_first)) == best_first["accuracy"].to_list()


def test_a_line_of_several_runs_counts_for_each_and_a_name_that_fits_is_whole(scored):
    name = "algorithmic · intermediate_integration · step = 500"
    table = qa.summarize(scored.with_columns(domain=pl.lit(name)), by="domain")
    ax = plots.accuracy(table.with_columns(n=pl.lit(146), ungraded=pl.int_range(pl.len()).clip(0, 1) * 20 + 100))
    assert texts(ax.texts) == ["n = 146, 100–120 ungraded"]
    assert texts(ax.get_yticklabels())[0].replace("\n", "") == name


def test_heatmap_leaves_a_cell_empty_where_a_run_has_no_rows(scored):
    ragged = scored.filter((pl.col("run") == "strong") | (pl.col("domain") != "Cardiology"))
    table = qa.summarize(ragged, by="domain")
    ax = plots.heatmap(ragged, value="reward")
    assert sorted(texts(ax.texts)) == sorted(f"{reward:.3g}" for reward in table["reward"])
    assert ax.collections[0].get_array().mask.sum() == 1


def test_differences_are_the_second_run_minus_the_first(scored):
    table = qa.compare(*scored.partition_by("run", maintain_order=True))
    ax = plots.differences(scored, by=None)
    assert ax.get_title("left") == "strong minus weak"
    assert dots(ax) == [pytest.approx(100 * table["difference"].item())]


def test_pass_at_k_has_a_curve_and_a_majority_for_each_run(scored):
    table = qa.pass_at_k(scored).filter(pl.col("run") == "weak")
    curve, vote, *_ = plots.pass_at_k(scored).lines
    assert list(curve.get_ydata()) == pytest.approx(table["pass_at_k"].to_list())
    assert vote.get_ydata()[0] == pytest.approx(table["majority"][0])
    many = qa.pass_at_k(scored, k=2, by="domain")
    assert texts(plots.pass_at_k(many).texts)[:20] == [f"{share:.0%}" for share in many["pass_at_k"]]


def test_confusion_accounts_for_every_row(scored):
    ax = plots.confusion(scored)
    counts = [int(text.split()[0]) for text in texts(ax.texts)]
    assert texts(ax.get_xticklabels()) == ["yes", "no", "maybe", "(none)"]
    assert counts[1] == scored.filter(reference="yes", answer="no").height
    assert sum(counts) == scored.height


def test_failure_modes_and_tags_are_shares_of_all_rows(scored):
    expected = qa.failure_modes(scored)["failure_mode"].value_counts(normalize=True).rows()
    assert bars(plots.failure_modes(scored, by=None)) == {mode: [pytest.approx(share)] for mode, share in expected}
    tagged = scored.with_columns(tag=pl.when(pl.col("sample") == 0).then(pl.lit("$first")))
    assert bars(plots.failure_modes(tagged, by=None, column="tag")) == {"$first": [0.25], "(none)": [0.75]}


def test_the_funnel_narrows_where_the_agent_gave_up(searches):
    *steps, guessed = dots(plots.search_funnel(searches))
    assert steps == pytest.approx([5 / 6, 4 / 6, 3 / 6, 2 / 6, 2 / 6])
    assert steps[-1] + guessed == pytest.approx(searches["correct"].mean())
    assert len(plots.search_funnel(searches, by="domain").texts) == 36


def looking(*pages, reference="Ash"):
    """Make graded episodes from pairs of what a tool returned, if one was called, and whether the answer was right."""
    rows = []
    for number, (page, _) in enumerate(pages):
        call = {"role": "assistant", "tool_calls": [{"name": "look", "arguments": {}}]}
        work = [call, {"role": "tool", "content": page}] if page else []
        messages = [{"role": "user", "content": f"River {number}?"}, *work, {"role": "assistant", "content": "Done."}]
        rows.append({"question": f"River {number}?", "reference": reference, "messages": messages})
    return qa.load_runs(rows).with_columns(correct=pl.Series([right for _, right in pages]))


def test_the_funnel_of_any_agent_with_tools(searches):
    episodes = looking((None, True), ("Nothing", False), ("Nothing", True), ("The Ash", False), ("The Ash", True))
    assert dots(plots.search_funnel(episodes)) == pytest.approx([4 / 5, 2 / 5, 1 / 5, 2 / 5])
    both = pl.concat([episodes, searches], how="diagonal_relaxed")
    assert dots(plots.search_funnel(both, by=None))[:2] == pytest.approx(
        [(4 + searches.height * 5 / 6) / both.height, (2 + searches.height * 2 / 6) / both.height]
    )


def test_the_funnel_does_not_claim_that_a_yes_was_seen_or_missed():
    ax = plots.search_funnel(looking(("yes", True), ("Nothing", False), reference="yes"))
    assert texts(ax.texts)[:2] == ["100%", "0–100%"]


def test_the_funnel_counts_the_steps_of_undecided_episodes(searches):
    notes = [text.get_text() for text in plots.search_funnel(searches.with_columns(correct=None)).texts]
    assert notes[:4] == ["83%", "67%", "50%", "33%"]
    assert notes[4].startswith("0–")


def test_weighted_components_add_up_to_the_reward_and_penalties_point_left(scored):
    penalised = qa.reward_breakdown(scored, weights={"thinking": -0.5, "evidence": 0})
    ax = plots.reward_components(penalised, by="correct")
    pieces = bars(ax)
    assert texts(ax.get_yticklabels()) == ["wrong", "right"]
    assert list(pieces) == ["accuracy", "partial_match", "format", "thinking"]
    means = penalised.group_by("correct").agg(pl.mean("reward")).sort("correct")["reward"]
    assert [sum(line) for line in zip(*pieces.values(), strict=True)] == pytest.approx(means.to_list())
    assert ax.get_xlim()[0] < min(pieces["thinking"]) < 0


def test_the_audit_marks_the_honest_policy(scored):
    audit = qa.audit_reward(scored)
    ax = plots.reward_audit(audit)
    assert [sum(line) for line in zip(*bars(ax).values(), strict=True)] == pytest.approx(audit["reward"].to_list())
    assert ax.lines[0].get_xdata()[0] == pytest.approx(0.7125)


def test_advantages_show_the_shares_of_the_analysis(scored):
    shares = qa.advantages(scored).unique("run", maintain_order=True)
    pieces = bars(plots.advantages(scored))
    assert pieces["shaping alone"] == pytest.approx(shares["shaping_only_share"].to_list())
    assert pieces["no signal"] == pytest.approx(shares["no_signal_share"].to_list())


def test_graders_stand_side_by_side_under_the_names_the_user_added(scored):
    lax = qa.grade(scored, lambda row: True, progress=False)
    tables = [
        qa.agreement(frame).with_columns(grader=pl.lit(name)) for name, frame in [("exact", scored), ("lax", lax)]
    ]
    ax = plots.agreement(pl.concat(tables))
    assert texts(ax.get_yticklabels()) == ["exact", "lax"]
    assert dots(ax, 1) == [table["kappa"].item() for table in tables]
    with pytest.raises(qa.QakitError, match="tells them apart"):
        plots.agreement(pl.concat(tables).drop("grader"))


def test_probes_flips_and_the_corrected_score_show_their_tables(inputs, scored):
    assert dots(plots.probes(inputs["probes"])) == inputs["probes"]["accepted"].to_list()
    assert sum(map(int, texts(plots.flips(inputs["flips"]).texts))) == inputs["flips"].height
    assert dots(plots.corrected_accuracy(scored), 2) == pytest.approx(list(qa.corrected_accuracy(scored)["accuracy"]))


@pytest.mark.parametrize(
    ("draw", "fix"),
    [
        (lambda frame: plots.accuracy(frame.drop("correct")), "Call grade first"),
        (lambda frame: plots.accuracy(frame, "domain"), "pass by="),
        (lambda frame: plots.accuracy(frame, by="domian"), "domian"),
        (lambda frame: plots.accuracy(frame.to_dicts()), "polars DataFrame"),
        (lambda frame: plots.heatmap(frame, value="speed"), "Choose one of"),
        (lambda frame: plots.differences(frame.filter(run="weak")), "two runs"),
        (lambda frame: plots.confusion(frame.with_columns(reference="task_id")), "fixed labels"),
        (lambda frame: plots.reward_components(frame.drop("reward")), "Call reward_breakdown first"),
        (plots.probes, "Call probe_grader"),
        (plots.flips, "Call flips"),
    ],
)
def test_a_wrong_input_names_the_fix_and_leaves_no_figure_behind(scored, draw, fix):
    with pytest.raises(qa.QakitError, match=fix):
        draw(scored)
    assert not plt.get_fignums()


def test_a_users_columns_do_not_pass_rows_off_as_a_table(scored):
    own = scored.with_columns(**dict.fromkeys(["n", "accuracy", "low", "high", "difference", "p_value", "policy"], 1))
    for draw in (plots.accuracy, plots.heatmap, plots.differences, plots.reward_audit):
        assert texts(draw(own).get_yticklabels()) == texts(draw(scored).get_yticklabels())


def test_a_column_of_lists_is_drawn_by_its_combinations(scored):
    faults = [["b", "a"], ["a", "b"], ["a"], []]
    tagged = scored.head(4).with_columns(faults=pl.Series(faults))
    ax = plots.failure_modes(tagged, by=None, column="faults")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["(none)", "a", "a + b"]
    assert [bar.get_width() for bar in ax.patches] == [0.25, 0.25, 0.5]
    with pytest.raises(qa.QakitError, match="lists of texts"):
        plots.failure_modes(tagged, column="messages")
    for draw in (plots.accuracy, plots.heatmap, plots.pass_at_k):
        with pytest.raises(qa.QakitError, match=r"list\.join"):
            draw(tagged, by="faults")
        draw(tagged.with_columns(pl.col("faults").list.join(", ")), by="faults")


def test_two_steps_of_one_run_are_drawn_as_a_gap(scored):
    late = pl.col("run") == "strong"
    steps = scored.with_columns(run=pl.lit("m"), step=late * 10, sample=pl.col("sample") + late * 100).reverse()
    gap = qa.compare(steps.filter(step=0), steps.filter(step=10))["difference"].item()
    assert plots.explain(steps).patches[-1].get_width() == pytest.approx(100 * gap)
    assert plots.differences(steps, by=None).lines[-1].get_xdata()[0] == pytest.approx(100 * gap)
