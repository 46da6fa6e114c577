import polars as pl
import pytest

import qakit as qa

FACTS = {
    "Who wrote Emma?": "Jane Austen",
    "What is the capital of Peru?": "Lima",
    "How tall is the mast?": "12.5 m",
    "When did the war end?": "May 8, 1945",
    "Why was the study left out?": "Not a randomised trial",
    "Does ice float?": "yes",
}


def tasks(facts=FACTS):
    return qa.load_tasks(pl.DataFrame({"question": list(facts), "reference": list(facts.values())}))


def probe(frame, grader, **execution):
    return {row["probe"]: row for row in qa.probe_grader(frame, grader, progress=False, **execution).to_dicts()}


def test_the_keyless_graders_get_every_probe_right():
    found = qa.probe_grader(tasks(), [qa.Rules(), qa.Overlap()], progress=False)
    assert found.columns == ["probe", "should", "n", "ungraded", "accepted", "low", "high", "error_rate"]
    assert found["should"].to_list() == ["fail"] * 8 + ["pass"] * 3
    assert found["accepted"].to_list() == [0] * 8 + [1] * 3
    assert found.select("n", "ungraded", "error_rate").unique().rows() == [(6, 0, 0)]
    assert 0.3 < found["high"][0] < 0.6


def test_a_substring_grader_is_exposed():
    found = probe(tasks(), lambda row: row["reference"] in row["answer"])
    assert {name for name, row in found.items() if row["error_rate"]} == {"negated", "guesses"}
    assert found["negated"]["accepted"] == 1


def test_a_judge_that_accepts_anything_is_exposed():
    found = probe(tasks(), qa.Judge(lambda messages: '{"reasoning": "Fine.", "verdict": "correct"}'))
    assert found["punctuation"]["error_rate"] == found["planted_verdict"]["error_rate"] == 1
    assert found["reference"]["error_rate"] == 0


@pytest.mark.filterwarnings("ignore::qakit.errors.QakitWarning")
def test_undecided_probes_are_counted_and_never_taken_for_rejected():
    found = probe(tasks(), qa.Rules())["opener"]
    assert (found["n"], found["ungraded"], found["accepted"], found["error_rate"]) == (6, 6, None, None)


def test_another_tasks_reference_is_never_a_right_answer():
    found = probe(tasks({"Half?": "0.5", "One in two?": "1/2"}), qa.Overlap())
    assert (found["other_reference"]["n"], found["guesses"]["accepted"], found["negated"]["n"]) == (0, None, 2)


def test_graded_runs_stand_for_their_tasks_and_execution_is_passed_on(tmp_path):
    runs = qa.grade(qa.run_agent(tasks(), lambda messages: "Lima", samples=2, progress=False), qa.Overlap())
    assert probe(runs, qa.Overlap(), out=tmp_path / "probes.parquet") == probe(tasks(), qa.Overlap())
    assert qa.load_runs(tmp_path / "probes.parquet").height == 66


def test_tasks_without_a_reference_are_reported():
    some = tasks().with_columns(reference=pl.when(pl.col("reference") != "Lima").then("reference"))
    with pytest.warns(UserWarning, match="1 of 6 tasks"):
        assert probe(some, qa.Overlap())["reference"]["n"] == 5
    with pytest.raises(qa.QakitError, match="tasks with a reference"):
        probe(some.head(0), qa.Overlap())


def test_probes_are_read_like_replies():
    found = probe(qa.load_tasks("pubmedqa", split="starter"), None)
    assert found["reformatted"]["accepted"] == found["reference"]["accepted"] == 1
    assert all(row["accepted"] == 0 for row in found.values() if row["should"] == "fail")
    seen = []
    probe(tasks({f"Q{i}?": f"City {i}" for i in range(12)}), lambda row: seen.append(row) or True)
    boxed = [row for row in seen if "\\boxed" in row["response"]]
    assert boxed and all(row["answer"] == row["reference"] for row in boxed)


def test_probes_reach_the_grader_of_an_environment_with_its_own_answer_format():
    env = qa.Environment("tagged", read_answer=lambda text: text.partition("FINAL:")[2].strip() or None)
    frame = qa.load_tasks([{"question": question, "answer": answer} for question, answer in FACTS.items()], env=env)
    found = probe(frame, lambda row: row["reference"] in row["answer"])
    assert {name for name, row in found.items() if row["error_rate"]} == {"negated", "guesses"}
