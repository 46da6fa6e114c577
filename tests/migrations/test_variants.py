"""What the releases stored under ids without a variant. Every example is model-written."""

import json
import shutil
import time
from pathlib import Path

import ipywidgets
import polars as pl
import pytest
from golden import program_58288b3 as program

import qakit as qa
from qakit.engine.saved_files import write_file
from qakit.labels.queues import queue_places
from qakit.text import digest

FIXTURES = Path(__file__).parents[1] / "fixtures" / "release-58288b3"
ADDRESS = json.loads((FIXTURES / "expected.json").read_text("utf-8"))["address"]
# As 58288b3 named program.QUIZ's tasks. The third and the fourth differ only in their options.
RELEASED = [
    f"general_reasoner:{end}"
    for end in ("ab1de29b36de", "653adf093738", "1904e0181b4b", "1904e0181b4b-2", "5e38d4863522")
]

pytestmark = pytest.mark.filterwarnings("ignore:.*labels match no row")


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    yield
    ipywidgets.Widget.close_all()


def answered(rows, answer="B", **arguments):
    tasks = qa.load_tasks(rows, **arguments)
    return qa.load_runs(tasks.select("task_id", answer=pl.lit(answer)), tasks=tasks)


def store(*lines):
    """Write (task_id, answer, label, prompt) as 58288b3 did, or with no prompt as 31aa79b did."""
    with open("mine.jsonl", "w") as file:
        for task, answer, label, prompt in lines:
            line = {"qakit_labels": 1, "task_id": task, "answer": answer, "label": label, "note": ""}
            print(json.dumps(line | ({"wording": ["", digest(prompt, 12), ""]} if prompt else {})), file=file)
    return "mine.jsonl"


def released_id(question, reference):
    return f"general_reasoner:{digest([question, reference], 12)}"


def test_labels_stay_with_their_options_in_any_order_of_the_file():
    for rows, labels in [((2, 3), [True, False]), ((3, 2), [False, True]), ((3,), [False])]:
        assert qa.with_labels(answered([program.QUIZ[at] for at in rows]))["label"].to_list() == labels


def test_a_label_is_left_behind_when_the_options_are_reordered():
    assert qa.with_labels(answered(program.QUIZ[1:2]))["label"][0] is True
    with pytest.warns(UserWarning, match="labels match no row"):
        assert qa.with_labels(answered([program.QUIZ[1] | {"choices": ["Salt", "Neon", "Tin"]}]))["label"][0] is None


def test_without_a_prompt_only_a_task_with_no_twin_gets_its_label():
    labels = [True, False, True, False, True]
    table = pl.DataFrame({"task_id": RELEASED, "answer": "B", "label": labels})
    for source in (table, store(*((task, "B", label, None) for task, label in zip(RELEASED, labels, strict=True)))):
        assert qa.with_labels(answered(program.QUIZ), source)["label"].to_list() == [True, False, None, None, True]
        assert qa.with_labels(answered(program.QUIZ[3:4]), source)["label"][0] is None


def test_twins_keep_their_labels_in_a_run_that_was_not_shown_their_options():
    runs = answered(program.QUIZ[2:4]).with_columns(prompt="question")
    each = store((RELEASED[2], "B", True, None), (RELEASED[3], "B", False, None))
    assert qa.with_labels(runs, each)["label"].to_list() == [True, False]
    as_samples = store((RELEASED[2], "B", True, None))
    assert qa.with_labels(runs, as_samples)["label"].to_list() == [True, True]


def test_a_twin_keeps_the_fold_in_which_it_was_labelled():
    rows = [{"question": "Odd one out?", "choices": [f"Oak {n}", "Cod"], "answer": "B"} for n in range(8)]
    runs = answered(rows)
    ids = [released_id("Odd one out?", "B") + (f"-{n}" if n > 1 else "") for n in range(1, 9)]
    path = store(*((task, "B", True, prompt) for task, prompt in zip(ids, runs["prompt"], strict=True)))
    folds = [["held_out", "tune"][int(digest(task, 8), 16) % 2] for task in ids]
    assert len(set(folds)) == 2
    assert qa.with_labels(answered(rows[::-1]), path)["fold"].to_list() == folds[::-1]
    assert qa.explore(runs, labels=path).selection["fold"].to_list() == folds


def test_a_later_label_replaces_a_released_one():
    runs = answered(program.QUIZ[:1])
    path = store((RELEASED[0], "B", True, runs["prompt"][0]), (runs["task_id"][0], "B", None, runs["prompt"][0]))
    assert qa.with_labels(runs, path)["label"][0] is None


@pytest.mark.parametrize("prompt", ["Kind?", "Thanks!\n\nKind?", None])
def test_a_label_follows_a_question_that_is_now_read_whole(prompt):
    runs = answered([{"passage": "Thanks!", "question": "Kind?", "answer": "yes"}], "Yes")
    assert qa.with_labels(runs, store((released_id("Kind?", "yes"), "Yes", True, prompt)))["label"][0] is True


def test_a_label_follows_answers_that_are_now_options():
    runs = answered([{"question": "Gas?", "answers": ["Tin", "Neon"], "label": "B"}], "Neon").drop(
        "label", strict=False
    )
    assert qa.with_labels(runs, store((released_id("Gas?", "Tin"), "Neon", True, "Gas?")))["label"][0] is True


def test_a_label_reaches_each_task_that_only_the_sources_id_now_sets_apart():
    runs = qa.load_runs([{"id": n, "question": "Why?", "reference": "Cost", "prediction": "Price"} for n in "ab"])
    assert runs["task_id"].n_unique() == 2
    path = store((released_id("Why?", "Cost"), "Price", True, "Why?"))
    assert qa.with_labels(runs, path)["label"].to_list() == [True, True]


def test_draws_and_queues_go_on_as_they_were():
    runs = answered(program.QUIZ)
    released = runs.with_columns(task_id=pl.Series(RELEASED), options=None)
    assert qa.load_tasks(runs, n=3)["prompt"].equals(qa.load_tasks(released, n=3)["prompt"])
    assert queue_places(runs[[0, 1, 4]], "random").equals(queue_places(released[[0, 1, 4]], "random"))
    assert queue_places(runs, "random").n_unique() == 5


@pytest.mark.parametrize("path", ["folders/mixed", "files/mixed.parquet", "folders/loaded_quiz"])
def test_an_old_run_pairs_with_a_new_one(path, with_released_prompt):
    old, new = qa.load_runs(path), program.PROGRAMS[Path(path).stem](ADDRESS, cache="only", progress=False)
    columns = ["task_id", "cluster", "sample", "prompt"]
    assert old[columns].sort("task_id").equals(new[columns].sort("task_id"))
    assert qa.compare(old, new.with_columns(run=pl.lit("new")))["difference"][0] == 0


def test_a_saved_run_with_a_passage_opens_under_todays_ids():
    runs = answered([{"passage": text, "question": "Kind?", "answer": "yes"} for text in ("Thanks!", "Bravo.")])
    ids = pl.Series([released_id("Kind?", "yes") + end for end in ("", "-2")])
    runs.with_columns(task_id=ids, cluster=ids).write_parquet("old.parquet")
    assert qa.load_runs("old.parquet").equals(runs)


def test_answers_made_elsewhere_join_by_a_released_id_unless_it_is_a_twins():
    tasks = program.quiz()
    assert (
        qa.load_runs([{"task_id": RELEASED[1], "answer": "A"}], tasks=tasks[1:2])["task_id"][0] == tasks["task_id"][1]
    )
    with pytest.raises(qa.QakitError, match="several tasks"):
        qa.load_runs([{"task_id": RELEASED[3], "answer": "A"}], tasks=tasks)


def test_the_tuners_verdicts_and_draft_come_back():
    def tuner(frame):
        return qa.tune(frame, qa.Judge(lambda messages: '{"reasoning": "", "verdict": "correct"}'), probes=0)

    runs = answered(program.QUIZ)
    old = tuner(runs.with_columns(task_id=pl.Series(RELEASED)))
    old.act({"type": "grade", "prompt": "Is {answer} {reference}?"})
    while not old.can_start:
        time.sleep(0.02)
    old.act({"type": "draft", "prompt": "A draft: {answer} {reference}"})
    new = tuner(runs)
    assert new.versions["state"].to_list() == old.versions["state"].to_list()
    assert new.versions["state"][-1] == "graded"
    assert new.judge.prompt == "A draft: {answer} {reference}"


def test_an_interrupted_folder_of_multiple_choice_tasks_resumes_without_extra_rows():
    def run(out):
        return qa.run_agent(program.quiz(), lambda messages: "B", samples=2, name="m", out=out, progress=False)

    whole = run("new")
    old = whole.with_columns(task_id=pl.col("task_id").replace(program.quiz()["task_id"], RELEASED))
    old = old.with_columns(cluster="task_id").with_row_index("_qakit_position")
    metadata = json.loads(pl.read_parquet_metadata(next(Path("new").glob("part-*")))["qakit"]) | {"format": 2}
    Path("old").mkdir()
    write_file(old.head(3), Path("old/part-000001-ab.parquet"), **metadata)
    write_file(old["_qakit_position", "run", "task_id", "sample"], Path("old/plan-ab.keys"), **metadata)

    before = qa.load_runs("old")
    assert before["stop"].to_list() == ["answered"] * 3 + ["skipped"] * 7
    assert before["task_id"].head(4).equals(whole["task_id"].head(4))
    with pytest.warns(UserWarning, match="may have changed"):
        run("old")
    assert qa.load_runs("old")["task_id", "sample", "stop"].equals(whole["task_id", "sample", "stop"])
