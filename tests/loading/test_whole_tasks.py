"""A task is asked whole, and its id stands for just that task. Every example is model-written."""

import polars as pl
import pytest

import qakit as qa

pytestmark = pytest.mark.filterwarnings("error::qakit.errors.QakitWarning")

JAR, ASKED = "Ada has a jar of 9 figs.", "How many figs?"
TWINS = {
    "options": [
        {"question": "Odd one out?", "choices": choices, "answer": "B"}
        for choices in (["Oak", "Trout", "Elm"], ["Red", "Seven", "Blue"])
    ],
    "passages": [{"question": "Is it kind?", "passage": text, "answer": "yes"} for text in ("Thanks!", "Well done.")],
}


@pytest.mark.parametrize(
    "row",
    [
        *({name: JAR, "question": ASKED, "answer": 9} for name in ("passage", "context", "story", "premise")),
        {"Body": JAR, "Question": ASKED, "Answer": 9},
        {"instruction": JAR, "input": ASKED, "output": "9"},
        {"paragraphs": [JAR], "query": ASKED, "target": "9"},
        {"context": JAR, "question": f"{JAR}\n\n{ASKED}", "answer": 9},
    ],
)
def test_the_model_gets_the_whole_question(row):
    assert qa.load_tasks([row])["prompt", "reference"].row(0) == (f"{JAR}\n\n{ASKED}", "9")


def test_an_instruction_with_a_blank_input_or_with_a_passage():
    rows = [
        {"instruction": "Add 2 and 3.", "input": "", "output": "5"},
        {"instruction": "Negate.", "input": "4", "output": "-4"},
    ]
    assert qa.load_tasks(rows)["prompt"].to_list() == ["Add 2 and 3.", "Negate.\n\n4"]
    row = {"context": JAR, "instruction": "Be brief.", "question": ASKED, "answer": 9}
    assert qa.load_tasks([row])["prompt", "source_context"].row(0) == (f"Be brief.\n\n{JAR}\n\n{ASKED}", JAR)


@pytest.mark.parametrize(("name", "text"), [("support", JAR), ("context", "Count them. The answer is 9.")])
def test_a_column_that_may_give_the_answer_away_is_refused(name, text):
    rows = [{"id": 1, "question": ASKED, name: text, "answer": 9}]
    with pytest.raises(qa.QakitError, match="give the answer away"):
        qa.load_tasks(rows)
    shown, hidden = (qa.load_tasks(rows, columns={"context": choice}) for choice in (name, None))
    assert (shown["prompt"][0], hidden["prompt"][0]) == (f"{text}\n\n{ASKED}", ASKED)
    assert shown["task_id"][0] == hidden["task_id"][0]


@pytest.mark.parametrize(("name", "keys"), [("label", [0, 1]), ("correct_index", [1, 2]), ("answer_key", "AB")])
def test_answers_beside_an_index_are_options(name, keys):
    rows = [{"question": f"Q{key}?", "answers": ["Tin", "Neon"], name: key} for key in keys]
    tasks = qa.load_tasks(rows)
    assert tasks["options", "reference", "aliases"].rows() == [(["Tin", "Neon"], letter, []) for letter in "AB"]


@pytest.mark.parametrize(
    "names", [("opa", "opb", "opc"), ("option1", "option2", "option3"), ("ending0", "ending1", "ending2")]
)
def test_numbers_that_could_count_from_0_or_1_are_refused(names):
    rows = [{"question": "Gas?", **dict(zip(names, ["Tin", "Neon", "Salt"], strict=True)), "answer": 1}]
    with pytest.raises(qa.QakitError, match=r"index_from_0.*index_from_1"):
        qa.load_tasks(rows)
    assert qa.load_tasks(rows, reference_is="index_from_0")["reference"][0] == "B"


def test_one_row_that_counts_the_other_way_is_refused():
    rows = [{"question": f"Q{at}?", "choices": ["Tin", "Neon"], "answer": 0 if at else 2} for at in range(20)]
    with pytest.raises(qa.QakitError, match="reference_is"):
        qa.load_tasks(rows)


@pytest.mark.parametrize("rows", TWINS.values(), ids=TWINS)
def test_ids_do_not_go_by_the_order_of_the_file(rows):
    tasks = qa.load_tasks(rows)
    assert tasks["task_id"].n_unique() == tasks["cluster"].n_unique() == 2
    assert qa.load_tasks(rows[::-1]).equals(tasks.reverse())
    assert qa.load_tasks(rows[1:]).equals(tasks[1:])
    assert qa.load_tasks(tasks).equals(tasks)


@pytest.mark.parametrize("row", [{"answer": "Elm"}, {"id": "q1", "answer": "C"}])
def test_a_label_does_not_follow_its_letter_to_another_option(row):
    def runs(choices):
        tasks = qa.load_tasks([{"question": "A tree?", "choices": choices, **row}])
        return qa.load_runs(tasks.select("task_id", answer=pl.lit("A")), tasks=tasks)

    first, reordered = runs(["Cod", "Tin", "Elm"]), runs(["Tin", "Cod", "Elm"])
    labels = first.select("task_id", "answer", label=False)
    assert qa.with_labels(first, labels)["label"][0] is False
    with pytest.warns(UserWarning, match="match no row"):
        assert qa.with_labels(reordered, labels)["label"][0] is None


def test_a_saved_run_is_not_put_on_reordered_options():
    def tasks(choices):
        return qa.load_tasks([{"question": "A tree?", "choices": choices, "answer": "Elm"}])

    asked = tasks(["Elm", "Cod"])
    runs = qa.load_runs(asked.select("task_id", answer=pl.lit("A")), tasks=asked)
    assert qa.load_runs(runs, tasks=tasks(["Elm", "A cod"]))["options"][0].to_list() == ["Elm", "A cod"]
    with pytest.raises(qa.QakitError, match="in another order"):
        qa.load_runs(runs, tasks=tasks(["Cod", "Elm"]))


@pytest.mark.parametrize(("name", "splits"), [("set", ["train", "test"]), ("Partition", ["fit", "check"])])
def test_a_split_is_its_rows_or_is_refused(name, splits):
    rows = [{"question": f"Is it {split}?", "answer": "yes", name: split} for split in splits]
    for split in splits:
        assert qa.load_tasks(rows, split=split)["question", "split"].rows() == [(f"Is it {split}?", split)]
        with pytest.raises(qa.QakitError, match="no column of splits"):
            qa.load_tasks(pl.DataFrame(rows).drop(name), split=split)


@pytest.mark.parametrize(
    ("rows", "column"), [([{"question": "2+2", "answer": 4}], "question"), ([{"sum": "2+2", "answer": 4}], "sum")]
)
def test_an_edited_environment_rewords_loaded_tasks(rows, column):
    tasks = qa.load_tasks(rows, env=qa.Environment("edited", prompt=pl.format("Solve {}", column)))
    edited = qa.Environment("edited", prompt=pl.format("What is {}?", column))
    again = qa.load_tasks(tasks, env=edited)
    assert again["prompt"][0] == "What is 2+2?"
    assert again.equals(qa.load_tasks(rows, env=edited))
