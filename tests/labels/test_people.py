"""Agreement between people, alone and beside a grader's."""

import itertools
import json
import random
from collections import Counter, defaultdict

import polars as pl
import pytest
from servers import verdict

import qakit as qa


def cohen(pairs):
    first, second = (Counter(side) for side in zip(*pairs, strict=True))
    chance = sum(first[value] * second[value] for value in first) / len(pairs) ** 2
    return None if chance == 1 else (sum(a == b for a, b in pairs) / len(pairs) - chance) / (1 - chance)


def graded(n=120):
    rows = [{"question": f"Q{i}?", "reference": "a", "answer": "ab"[i % 2], "domain": "xyz"[i % 3]} for i in range(n)]
    return qa.grade(qa.load_runs(rows, name="run"), lambda row: row["answer"] == "a", progress=False)


def opinions(frame, names):
    """Return each person's labels, of which about one in seven contradicts the verdict."""
    draw = random.Random(0)
    return {name: [correct != (draw.random() < 0.15) for correct in frame["correct"]] for name in names}


def labelled(frame, said):
    rows = frame.select("task_id", "answer")
    parts = [rows.with_columns(annotator=pl.lit(name), label=pl.Series(labels)) for name, labels in said.items()]
    return qa.with_labels(frame, pl.concat(parts).drop_nulls("label"))


def test_each_pair_is_measured_on_the_rows_that_both_labelled():
    said = opinions(graded(), ["ana", "ben", "cy"])
    said["cy"][:40] = [None] * 40
    frame = labelled(graded(), said)
    table = qa.agreement(frame.drop("correct"), label="annotators")
    assert table.select("annotator", "other_annotator").rows() == list(itertools.combinations(said, 2))
    for row in table.to_dicts():
        both = zip(said[row["annotator"]], said[row["other_annotator"]], strict=True)
        pairs = [pair for pair in both if None not in pair]
        assert (row["compared"], row["kappa"]) == (len(pairs), pytest.approx(cohen(pairs)))
        assert row["kappa_low"] < row["kappa"] < row["kappa_high"]
    by_domain = qa.agreement(frame, "annotators", by="domain")
    assert (by_domain.height, by_domain["compared"].sum()) == (9, 280)
    assert qa.plots.agreement(frame, label="annotators").get_title("left").startswith("Agreement of people")


def test_two_peoples_kappa_counts_the_ties_that_the_graders_leaves_out():
    said = opinions(graded(), ["ana", "ben"])
    pairs = list(zip(*said.values(), strict=True))
    tied = sum(a != b for a, b in pairs)
    frame = labelled(graded(), said)
    row = qa.agreement(frame).row(0, named=True)
    assert (row["compared"], row["people_compared"], row["tied"]) == (120 - tied, 120, tied)
    assert row["people_kappa"] == pytest.approx(cohen(pairs))
    several = qa.agreement({"bare": graded(), "labelled": frame})
    assert several["people_kappa"].to_list() == pytest.approx([cohen(pairs)] * 2)
    assert "between people" in [text.get_text() for text in qa.plots.judges(several).get_legend().get_texts()]
    assert "Kappa between people" in [text.get_text() for text in qa.plots.agreement(frame).get_yticklabels()]


def test_three_peoples_kappa_is_fleisss():
    said = opinions(graded(), ["ana", "ben", "cy"])
    rights = [sum(row) for row in zip(*said.values(), strict=True)]
    observed = sum(right * (right - 1) + (3 - right) * (2 - right) for right in rights) / 6 / 120
    share = sum(rights) / 360
    chance = share**2 + (1 - share) ** 2
    assert qa.agreement(labelled(graded(), said))["people_kappa"][0] == pytest.approx(
        (observed - chance) / (1 - chance)
    )


def test_a_label_that_was_taken_away_is_no_tie():
    frame = labelled(graded(), opinions(graded(), ["ana", "ben", "cy"]))
    some = frame.with_columns(label=pl.when(pl.int_range(pl.len()) < 60).then("label"))
    assert qa.agreement(some).select("unlabelled", "tied").row(0) == (60, 0)


def test_one_person_has_no_agreement():
    frame = labelled(graded(), opinions(graded(), ["ana"]))
    assert "people_kappa" not in qa.agreement(frame).columns
    with pytest.raises(qa.QakitError, match=r"two people labelled.*by ana"):
        qa.agreement(frame, label="annotators")
    with pytest.raises(qa.QakitError, match="Call with_labels"):
        qa.agreement(graded(), label="annotators")


def test_a_column_finds_its_own_labels_and_votes():
    ana, ben = ["sound", "flawed", "sound", "none"], ["Sound", "flawed", "flawed", "none"]
    votes = [
        [{"annotator": "ana", "label": a, "note": ""}, {"annotator": "ben", "label": b, "note": ""}]
        for a, b in zip(ana, ben, strict=True)
    ]
    frame = graded(4).with_columns(
        label=True,
        logic=pl.Series(["sound", "sound", "flawed", "none"]),
        logic_label=pl.Series(["sound", "flawed", None, "none"]),
        logic_label_votes=pl.Series(votes),
    )
    kappa = pytest.approx(cohen([(a, b.lower()) for a, b in zip(ana, ben, strict=True)]))
    found = qa.agreement(frame, column="logic").select("accuracy", "tied", "people_kappa")
    assert found.row(0) == (pytest.approx(2 / 3), 1, kappa)
    assert qa.agreement(frame, "annotators", column="logic")["kappa"].to_list() == [kappa]


def test_ties_that_go_with_the_verdict_are_left_out_of_the_corrected_score_and_bias_no_draw():
    frame = graded(400)
    ana = frame["correct"].to_list()
    ben = [correct and place % 4 == 0 for place, correct in enumerate(ana)]
    row = qa.corrected_accuracy(labelled(frame, {"ana": ana, "ben": ben})).row(0, named=True)
    assert (row["compared"], row["accuracy"]) == (300, pytest.approx(0.5))


def test_align_judge_leaves_ties_out_and_states_peoples_kappa():
    frame = labelled(graded(), opinions(graded(), ["ana", "ben"]))
    judge = qa.Judge(lambda messages: verdict("correct"))
    writer = qa.Judge(lambda messages: json.dumps({"reasoning": "", "rules": []}))
    aligned = qa.align_judge(frame, judge, writer=writer, rounds=1, progress=False)
    expected = qa.agreement(frame.filter(fold="held_out"))
    assert aligned.held_out["n"][0] == expected["compared"][0]
    assert aligned.held_out["people_kappa"][0] == pytest.approx(expected["people_kappa"][0])
    assert f"Between people, kappa is {expected['people_kappa'][0]:.2f}" in aligned.summary
    assert "kappa between people is 0." in aligned._repr_html_()


def test_the_report_states_peoples_kappa():
    from qakit.views.reporting.grading import labels

    frame = labelled(graded(), opinions(graded(), ["ana", "ben"]))
    assert f"Between people it is {qa.agreement(frame)['people_kappa'][0]:.2f}" in str(list(labels(frame)))


@pytest.mark.parametrize("quality", ["faithfulness", "appropriateness", "completeness", "naturalness"])
def test_mtrags_raters_agree_as_counted_by_hand(data, quality):
    source = json.loads((data / "mtrag/reference_subset_with_human_evaluations.json").read_text("utf-8"))
    rated = source["evaluations"]
    # Each model's response was rated apart, even where two are the same, so each is a task.
    rows = [{"question": f"{each['task_id']} {each['model_id']}", "answer": each["model_response"]} for each in rated]
    runs = qa.load_runs([row | {"reference": "any"} for row in rows], name="mtrag")
    votes, pairs = [], defaultdict(list)
    for each, row in zip(rated, runs["task_id", "answer"].to_dicts(), strict=True):
        ratings = each["annotations"].get(quality, {})
        rights = {rater: int(rating["value"]) >= 3 for rater, rating in ratings.items() if rater.isdigit()}
        votes += [row | {"annotator": rater, "label": right} for rater, right in rights.items()]
        for first, second in itertools.combinations(sorted(rights), 2):
            pairs[first, second].append((rights[first], rights[second]))
    frame = qa.with_labels(runs, pl.DataFrame(votes))
    table = qa.agreement(frame, label="annotators")
    assert table.select("annotator", "other_annotator").rows() == sorted(pairs)
    for first, second, *figures in table["annotator", "other_annotator", "compared", "accuracy", "kappa"].rows():
        both = pairs[first, second]
        assert figures == pytest.approx([len(both), sum(a == b for a, b in both) / len(both), cohen(both)])
