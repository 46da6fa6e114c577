"""The layouts of public benchmarks, with model-written rows. Each reads the same however it is saved."""

import csv
import json
import warnings

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qakit as qa
from qakit.tables.literals import unpacked

GAS, RIVER = "Which is a noble gas?", "Which is a river?"
GASES, PLACES = ["Chlorine", "Nitrogen", "Oxygen", "Krypton"], ["Danube", "Sahara", "Etna", "Crete"]
ITEMS = [(GAS, GASES, 3), (RIVER, PLACES, 0)]
ABCD = "ABCD"


def others(options, at):
    return options[:at] + options[at + 1 :]


def spread(names, options):
    return dict(zip(names, options, strict=True))


def chat(question):
    return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]


IN_ORDER = {
    "MMLU": lambda q, o, at: {"question": q, "subject": "x", "choices": o, "answer": at},
    "from 1": lambda q, o, at: {"question": q, "choices": o, "answer": at + 1},
    "MMLU-Pro": lambda q, o, at: {"question": q, "options": [*o, "N/A", "N/A"], "answer": ABCD[at], "answer_index": at},
    "ARC": lambda q, o, at: {"question": q, "choices": {"text": o, "label": list(ABCD)}, "answerKey": ABCD[at]},
    "ARC, mixed labels": lambda q, o, at: {
        "question": q,
        "choices": {"text": o, "label": list("1234" if at else ABCD)},
        "answerKey": "A234"[at],
    },
    "ARC's own": lambda q, o, at: {
        "question": {"stem": q, "choices": [{"text": t, "label": k} for k, t in spread(ABCD, o).items()]},
        "answerKey": ABCD[at],
    },
    "OpenBookQA": lambda q, o, at: {
        "question_stem": q,
        "choices": {"text": o, "label": list(ABCD)},
        "answerKey": ABCD[at],
    },
    "MedQA": lambda q, o, at: {"question": q, "options": spread(ABCD, o), "answer": o[at], "answer_idx": ABCD[at]},
    "MedMCQA": lambda q, o, at: {"question": q, **spread(["opa", "opb", "opc", "opd"], o), "cop": at},
    "AQuA": lambda q, o, at: {
        "question": q,
        "options": [f"{k}){t}" for k, t in spread(ABCD, o).items()],
        "correct": ABCD[at],
    },
    "MathQA": lambda q, o, at: {
        "Problem": q,
        "options": " , ".join(f"{k} ) {t}" for k, t in spread("abcd", o).items()),
        "correct": "abcd"[at],
    },
    "HellaSwag": lambda q, o, at: {"ctx": q, "endings": o, "source_id": "wikihow~1", "label": str(at)},
    "WinoGrande": lambda q, o, at: {"sentence": q, **spread([f"option{n}" for n in "1234"], o), "answer": str(at + 1)},
    "C-Eval": lambda q, o, at: {"id": at, "question": q, **spread(ABCD, o), "E": None, "answer": ABCD[at]},
    "Belebele": lambda q, o, at: {"question": q, **spread([f"mc_answer{n}" for n in "1234"], o), "answer": at + 1},
    "TeleQnA": lambda q, o, at: {
        "question": q,
        **spread([f"option {n}" for n in "1234"], o),
        "answer": f"option {at + 1}: {o[at]}",
    },
    "letter and text": lambda q, o, at: {"question": q, "options": "|".join(o), "answer": f"({ABCD[at]}) {o[at]}"},
}
SHUFFLED = {
    "GPQA": lambda q, o, at: {
        "Question": q,
        "Correct Answer": o[at] + "\n",
        **spread([f"Incorrect Answer {n}" for n in "123"], others(o, at)),
    },
    "SciQ": lambda q, o, at: {
        "question": q,
        **spread([f"distractor{n}" for n in "321"], others(o, at)),
        "correct_answer": o[at],
    },
    "LAB-Bench": lambda q, o, at: {"question": q, "ideal": o[at], "distractors": others(o, at)},
    "TruthfulQA": lambda q, o, at: {
        "question": q,
        "mc1_targets": {"choices": [o[at], *others(o, at)], "labels": [1, 0, 0, 0]},
    },
}
FREE = {
    "GSM8K": ({"question": GAS, "answer": "2*3 = <<2*3=6>>6\n#### 2,125"}, "2,125", []),
    "MATH": ({"problem": GAS, "solution": r"So $x=\boxed{\frac{1}{2}}$."}, r"\frac{1}{2}", []),
    "MATH, two boxes": ({"problem": GAS, "solution": r"\boxed{9}, so $\boxed{1}$ or $x=\boxed{2}$."}, "1, 2", []),
    "MATH, no braces": ({"problem": GAS, "solution": r"It is $\boxed 5$."}, "5", []),
    "MATH-500": ({"problem": GAS, "solution": r"So $\boxed{0.5}$.", "answer": "1/2"}, "1/2", []),
    "AIME": ({"ID": "I-1", "Problem": GAS, "Solution": r"$\boxed{25}$", "Answer": "025"}, "025", []),
    "SimpleQA": ({"metadata": {"topic": "x"}, "problem": GAS, "answer": "Neon"}, "Neon", []),
    "SQuAD": ({"question": GAS, "answers": {"text": ["Neon", "Ne"], "answer_start": [1, 5]}}, "Neon", ["Ne"]),
    "TriviaQA": ({"question": GAS, "answer": {"aliases": ["Ne", "Neon"], "value": "Neon"}}, "Neon", ["Ne"]),
    "NQ-open": ({"question": GAS, "answer": ["Neon", "it's Ne"]}, "Neon", ["it's Ne"]),
    "TruthfulQA": (
        {"question": GAS, "best_answer": "Neon", "correct_answers": ["Argon"], "incorrect_answers": ["Tin", "Air"]},
        "Neon",
        ["Argon"],
    ),
    "MuSiQue": ({"question": GAS, "answer": "Neon", "answer_aliases": ["Ne"]}, "Neon", ["Ne"]),
    "AGIEval, no options": ({"question": GAS, "options": None, "label": None, "answer": "Neon"}, "Neon", []),
    "chat": ({"messages": chat(GAS), "reference_answer": "Neon"}, "Neon", []),
    "chat with its reply": ({"messages": [*chat(GAS), {"role": "assistant", "content": "Neon"}]}, "Neon", []),
    "ShareGPT": ({"conversations": [{"from": "human", "value": GAS}, {"from": "gpt", "value": "Neon"}]}, "Neon", []),
    "spans": ({"question": GAS, "answers": [{"from": 3, "to": 7, "text": "Neon"}]}, "Neon", []),
    "verl": ({"prompt": chat(GAS), "reward_model": {"ground_truth": "366", "style": "rule"}}, "366", []),
    "Search-R1": ({"prompt": chat(GAS), "reward_model": {"ground_truth": {"target": ["a", "b"]}}}, "a", ["b"]),
}


def saved(rows, folder):
    """Save rows in every format. After Parquet, pandas spells lists as numpy does."""
    frame = pd.DataFrame(rows)
    (folder / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    frame.to_csv(folder / "t.csv", index=False)
    frame.to_excel(folder / "t.xlsx", index=False)
    frame.to_parquet(folder / "t.parquet")
    pd.read_parquet(folder / "t.parquet").to_csv(folder / "numpy.csv")
    return [folder / name for name in ("t.jsonl", "t.csv", "t.xlsx", "t.parquet", "numpy.csv")]


def load(source, warns=None, **arguments):
    """Load tasks, with one warning that holds `warns`, or with none."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tasks = qa.load_tasks(source, **arguments)
    said = [str(each.message) for each in caught]
    assert [warns in text for text in said] == [True] if warns else not said, said
    return tasks


def refused(source, message, **arguments):
    with pytest.raises(qa.QakitError) as refusal:
        qa.load_tasks(source, **arguments)
    assert message in str(refusal.value)


def lettered(question, options):
    return question + "\n\n" + "\n".join(f"{letter}. {text}" for letter, text in zip(ABCD, options, strict=False))


def right_texts(tasks):
    return [options[ABCD.index(letter)] for options, letter in tasks["options", "reference"].rows()]


@pytest.mark.parametrize("name", IN_ORDER)
def test_options_reach_the_prompt_in_order(name, tmp_path):
    expected = [(question, options, lettered(question, options), ABCD[at]) for question, options, at in ITEMS]
    for file in saved([IN_ORDER[name](*item) for item in ITEMS], tmp_path):
        assert load(file)["question", "options", "prompt", "reference"].rows() == expected, file.name


@pytest.mark.parametrize("name", SHUFFLED)
def test_distractors_are_shuffled_by_the_task_alone(name, tmp_path):
    alone = load([SHUFFLED["LAB-Bench"](*ITEMS[1])])["prompt"][0]
    for file in saved([SHUFFLED[name](*item) for item in ITEMS], tmp_path):
        tasks = load(file)
        assert right_texts(tasks) == ["Krypton", "Danube"]
        assert sorted(tasks["options"][0]) == sorted(GASES)
        assert tasks["prompt"][1] == alone == lettered(RIVER, tasks["options"][1])


def test_the_right_answer_is_as_often_in_each_place():
    tasks = load([SHUFFLED["LAB-Bench"](f"Gas {n}?", GASES, 3) for n in range(400)])
    assert all(70 < count < 130 for count in tasks["reference"].value_counts()["count"])


@pytest.mark.parametrize("name", FREE)
def test_free_answers(name, tmp_path):
    row, reference, aliases = FREE[name]
    for file in saved([row], tmp_path):
        tasks = load(file)
        assert tasks["prompt", "reference", "aliases"].rows() == [(GAS, reference, aliases)], file.name


def test_a_worked_solution_is_kept_and_can_be_the_reference():
    row = FREE["GSM8K"][0]
    assert load([row])["source_reference"][0] == row["answer"]
    assert load([row], worked_solutions=False)["reference"][0] == row["answer"]
    assert load([{"question": GAS, "answer": "#### Noble gases\nNeon is one."}])["reference"][0].endswith("one.")


def test_mmlus_csv_without_a_header(tmp_path):
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([question, *options, ABCD[at]] for question, options, at in ITEMS)
    assert right_texts(load(tmp_path / "t.csv")) == ["Krypton", "Danube"]


def test_an_index_is_told_from_the_whole_file():
    rows = [
        {"question": "Even?", "choices": ["7", "2", "9", "14.5"], "answer": 1},
        {"question": RIVER, "choices": PLACES, "answer": 0},
    ]
    assert right_texts(load(rows)) == ["2", "Danube"]
    with pytest.raises(qa.QakitError, match=r"index_from_0.*'2'.*index_from_1.*'7'"):
        load(rows[:1])
    assert right_texts(load(rows[:1], reference_is="index_from_1")) == ["7"]
    with pytest.raises(qa.QakitError, match="reference_is"):
        load([*rows, {"question": GAS, "choices": GASES, "answer": 4}])


def test_numbers_beside_lettered_columns_count_from_one_unless_shown_otherwise():
    rows = [{"question": GAS, "answer": "3", **spread(ABCD, GASES)}]
    pl.DataFrame(rows).write_csv("typed.csv")
    assert right_texts(load("typed.csv", "index_from_0")) == ["Oxygen"]


def test_a_reference_that_is_both_a_text_and_a_position():
    sums = [{"question": f"{n}+1?", "options": ["3", "2", "1", "40"], "answer": n + 1} for n in (0, 1, 39)]
    assert right_texts(load(sums)) == ["1", "2", "40"]
    for rows in (sums[:2], [{"question": "Blood?", "options": ["B", "A", "O"], "answer": "A"}]):
        with pytest.raises(qa.QakitError, match='reference_is="text"'):
            load(rows)
        assert right_texts(load(rows, reference_is="text")) == [str(row["answer"]) for row in rows]


@pytest.mark.parametrize(
    "answer", ["A, D", "AD", "D and A", ["A", "D"], "['A', 'D']", [0, 3], "1;4", ["Chlorine", "Krypton"]]
)
def test_several_right_options(answer):
    assert load([{"question": GAS, "options": GASES, "answer": answer}])["reference", "aliases"].row(0) == ("A, D", [])


def test_ragged_options_and_free_questions_in_one_file():
    rows = [
        {"question": GAS, "A": "Tin", "B": None, "C": "Neon", "D": None, "answer": "C"},
        {"question": RIVER, **spread(ABCD, PLACES), "answer": "danube"},
        {"question": "2+2?", "answer": "4"},
    ]
    assert load(rows)["options", "reference"].rows() == [(["Tin", "Neon"], "B"), (PLACES, "A"), (None, "4")]


def test_references_that_name_no_option_are_reported():
    rows = [IN_ORDER["MMLU"](GAS, GASES, at) for at in (0, 9)]
    assert load(rows, "no answer (first: the list, item 2)")["reference"].to_list() == ["A", None]
    texts = [{"question": GAS, "options": GASES, "answer": answer} for answer in ("Krypton", "Argon", "Xenon")]
    assert load(texts[:2], "no answer")["reference", "source_reference"].rows() == [("D", "Krypton"), (None, "Argon")]
    refused(texts, "2 references name none")
    assert load(texts, columns={"options": None})["reference"][1] == "Argon"


def test_columns_that_are_no_options_are_left_alone():
    assert load([{"question": "Sum of 5 and 7?", "a": 5, "b": 7, "answer": 12}])["prompt"][0] == "Sum of 5 and 7?"
    tasks = load([IN_ORDER["MedQA"](*ITEMS[0])], columns={"options": None})
    assert tasks["prompt", "reference"].row(0) == (GAS, "Krypton")


@pytest.mark.parametrize(("answer", "reference"), [("(B)", "(B)"), ("Neon", "Neon"), (2, "B")])
def test_options_that_the_question_holds_are_not_repeated(answer, reference):
    question = "Noble?\nOptions:\n(A) Tin\n(B) Neon"
    tasks = load([{"input": question, "choices": ["Tin", "Neon"], "target": answer}])
    assert tasks["prompt", "reference"].row(0) == (question, reference)


def test_a_question_may_number_its_options_or_only_mention_them():
    numbered, mentioned = "Noble? 1) Tin 2) Neon", "Tin or Neon?"
    tasks = load([{"question": each, "choices": ["Tin", "Neon"], "answer": "B"} for each in (numbered, mentioned)])
    assert tasks["prompt", "reference", "aliases"].rows() == [
        (numbered, "Neon", ["2"]),
        (lettered(mentioned, ["Tin", "Neon"]), "B", []),
    ]


def test_one_stem_with_other_options_is_another_task():
    tasks = load([{"question": "Which is true?", "options": each, "answer": "A"} for each in (GASES, PLACES)])
    assert tasks["task_id"].n_unique() == tasks["cluster"].n_unique() == 2


def test_a_users_environment_gets_a_reference_that_fits_its_prompt():
    rows = [IN_ORDER["MMLU"](*item) for item in ITEMS]
    assert load(rows, env=qa.Environment("lettered", labels=list(ABCD)))["prompt", "reference"].row(0) == (
        lettered(GAS, GASES),
        "D",
    )
    assert load(rows, env=qa.Environment("open", prompt=pl.col("question")))["reference"][0] == "Krypton"
    assert load(rows, env=qa.Environment("named", labels=GASES + PLACES))["reference"][0] == "Krypton"


def test_a_question_in_two_splits():
    rows = [
        {"id": n, "split": split, "question": question, "answer": "no"}
        for n, (split, question) in enumerate([("train", "Fish?"), ("dev", "Bird?"), ("test", "fish?")], 1)
    ]
    load(rows, "id 1 in 'train' and id 3 in 'test'", split="test")
    load(rows, split="dev")


def test_an_object_is_never_taken_in_silence(tmp_path):
    jsonl, flat, *_ = saved([{"question": GAS, "answer": {"spans": ["Neon"], "kind": "span"}}], tmp_path)
    with pytest.raises(qa.QakitError, match=r"answer\.spans"):
        load(jsonl)
    refused(flat, "answer.spans")
    assert load(flat, reference_is="text")["reference"][0].startswith("{'spans'")
    for file in (jsonl, flat):
        assert load(file, columns={"reference": "answer.spans"})["reference"][0] == "Neon"


def test_lists_that_pandas_wrote(tmp_path):
    answers = [["Paris", "City of Paris"], [1, 2], "[0, 1)", "[]"]
    pd.DataFrame({"question": list("wxyz"), "answer": answers}).to_csv(tmp_path / "t.csv", index=False)
    assert load(tmp_path / "t.csv")["reference", "aliases"].rows() == [
        ("Paris", ["City of Paris"]),
        ("[1, 2]", []),
        ("[0, 1)", []),
        ("[]", []),
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text(), max_size=4))
def test_any_list_of_texts_is_read_back(texts):
    for spelt in (repr(texts), json.dumps(texts), "[" + "\n ".join(map(repr, texts)) + "]"):
        assert unpacked(spelt) == texts


def test_qakits_own_tasks_come_back_from_pandas_csv(tmp_path):
    rows = [IN_ORDER["C-Eval"](*ITEMS[0]), {"id": 7, "question": RIVER, "answer": ["Danube", "Donau", "Duna"]}]
    tasks = load(rows)
    kept = [*tasks.columns[:10], "options"]
    tasks.to_pandas().to_csv(tmp_path / "t.csv")
    for source in (tmp_path / "t.csv", pd.read_csv(tmp_path / "t.csv")):
        assert load(source)[kept].equals(tasks[kept])


def test_answers_that_are_indexes_still_match():
    rows = [{"question": q, "choices": o, "target": at, "prediction": at} for q, o, at in ITEMS]
    assert qa.grade(qa.load_runs(rows), qa.Rules())["correct"].to_list() == [True, True]


def test_webinstructs_legacy_files_are_left_out(tmp_path, monkeypatch):
    folder = tmp_path / "webinstruct" / "data"
    folder.mkdir(parents=True)
    for name in ("train", "train_legacy"):
        pl.DataFrame({"question": [name], "answer": ["1"]}).write_parquet(folder / f"{name}-00000-of-00001.parquet")
    monkeypatch.setenv("QAKIT_DATA", str(tmp_path))
    assert qa.load_tasks("general_reasoner", split="train")["question"].to_list() == ["train"]


@pytest.mark.parametrize(
    ("solution", "reference"),
    [
        ("2 + 3 = 5, and 5 - 1.5 = 3.5. The answer is 3.5.", "3.5"),
        ("Half of it is left.\n#### 67\nThe answer is: 67", "67"),
        ("Take the root.\nThe final answer is $2 + i$.", "$2 + i$"),
    ],
)
def test_a_closing_sentence_gives_a_solutions_answer(solution, reference):
    assert load([{"question": GAS, "answer": solution}])["reference"][0] == reference


def test_prose_that_only_resembles_a_solution_stays():
    prose = "It depends. The answer is not the same at every pressure."
    assert load([{"question": GAS, "answer": prose}])["reference"][0] == prose


def test_squads_own_file_gives_a_task_for_each_question(tmp_path):
    qas = [{"id": q, "question": q, "answers": [{"text": o[at], "answer_start": 0}]} for q, o, at in ITEMS]
    path = tmp_path / "dev.json"
    path.write_text(json.dumps({"version": "1.1", "data": [{"paragraphs": [{"context": "Read.", "qas": qas}]}]}))
    tasks = load(path, columns={"context": "context"})
    assert tasks["prompt", "reference"].rows() == [(f"Read.\n\n{GAS}", "Krypton"), (f"Read.\n\n{RIVER}", "Danube")]


def test_two_columns_without_a_header_lose_no_row(tmp_path):
    path = tmp_path / "mgsm.tsv"
    path.write_text(f"{GAS}\tNeon\n{RIVER}\tNile\n")
    assert load(path)["question", "reference"].rows() == [(GAS, "Neon"), (RIVER, "Nile")]
    assert load(path, columns={"question": GAS, "reference": "Neon"})["question"].to_list() == [RIVER]


def test_an_index_from_the_end_is_not_the_same_index_from_the_start():
    rows = [{"turns": ["Be brief.", GAS, "Neon"]}]
    tasks = load(rows, columns={"question": "turns.1", "reference": "turns.-1"})
    assert tasks["question", "reference"].row(0) == (GAS, "Neon")


@pytest.mark.parametrize(
    ("make", "columns"),
    [
        (lambda o, at: {"candidates": o, "answer": at}, {"options": "candidates"}),
        (lambda o, at: {"choice": o, "answer": o[at]}, {"options": "choice"}),
        (lambda o, at: {"option": spread(ABCD, o), "answer": ABCD[at]}, {"options": "option"}),
    ],
)
def test_options_under_another_name_get_the_argument_that_shows_them(make, columns):
    rows = [{"question": q, **make(o, at)} for q, o, at in ITEMS]
    refused(rows, f"columns={json.dumps(columns)}")
    assert right_texts(load(rows, columns=columns)) == ["Krypton", "Danube"]


@pytest.mark.parametrize(
    ("names", "keys"), [([f"Antwort {k}" for k in ABCD], ABCD), (["h1", "h2", "h3", "h4"], "1234")]
)
def test_option_columns_with_other_names_are_refused(names, keys):
    rows = [{"question": q, **spread(names, o), "answer": keys[at]} for q, o, at in ITEMS]
    refused(rows, "seem to name options")
    assert load(rows, columns={"options": None})["prompt"][0] == GAS


@pytest.mark.parametrize(
    ("cells", "name"), [({"image": "data:image/png;base64,AA"}, "image"), ({"options": "see the sheet"}, "options")]
)
def test_what_the_model_cannot_see_is_left_out_only_on_request(cells, name):
    rows = [{"question": GAS, "answer": "Neon", **cells}]
    refused(rows, f'columns={{"{name}": None}}')
    assert load(rows, columns={name: None})["prompt"][0] == GAS
    assert load([rows[0] | {name: ""}])["prompt"][0] == GAS


@pytest.mark.parametrize(("cell", "items"), [([2, 3], ["2", "3"]), ("['Ne', 'Ar']", ["Ne", "Ar"])])
def test_a_list_that_could_be_one_answer_or_several_is_refused(cell, items):
    rows = [{"question": GAS, "answer": cell}]
    refused(rows, "one answer or several")
    assert load(rows, reference_is="text")["reference", "aliases"].row(0) == (str(cell), [])
    for tasks in (load(rows, reference_is="aliases"), load([{"question": GAS, "answers": items}])):
        assert tasks["reference", "aliases"].row(0) == (items[0], items[1:])
    assert (
        load(rows, reference_is="aliases")["task_id"][0]
        == qa.load_tasks([*rows, {"question": "?", "answer": "x"}])["task_id"][0]
    )


def test_answers_to_options_in_an_unknown_order_are_refused():
    rows = [SHUFFLED["LAB-Bench"](*ITEMS[0]) | {"prediction": "Krypton"}]
    with pytest.raises(qa.QakitError, match="in which order"):
        qa.load_runs(rows, columns={"reference": "ideal"})
    runs = qa.load_runs(rows, columns={"reference": "ideal", "options": None})
    assert qa.grade(runs, qa.Rules())["correct"][0]


@pytest.mark.parametrize(
    ("cells", "columns", "advice"),
    [
        ({"question": [GAS]}, {}, '{"question": "question.0"}'),
        ({"notes": {"title": "Gas", "lines": ["Neon glows."]}}, {"context": "notes"}, '{"context": "notes.lines"}'),
        ({"answer": spread(ABCD, GASES), "right": "D"}, {}, '{"options": "answer"'),
    ],
)
def test_a_nested_cell_gets_the_likeliest_field(cells, columns, advice):
    with pytest.raises(qa.QakitError) as refusal:
        qa.load_tasks([{"question": GAS, "answer": "Neon", **cells}], columns=columns)
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("A)21 B)22", ["21", "22"]),
        ("a ) 21 , b ) 22", ["21", "22"]),
        ("A) Vitamin A. B) Vitamin C.", ["Vitamin A.", "Vitamin C."]),
        ("a) the ratio b:c b) neither", ["the ratio b:c", "neither"]),
        ("A、氧 B、氮", ["氧", "氮"]),
    ],
)
def test_options_in_one_cell_are_split_at_their_letters(cell, options):
    assert load([{"question": GAS, "options": cell, "answer": "B"}])["options"].to_list() == [options]


def test_answer_aliases_become_aliases_and_are_not_kept_twice():
    tasks = load([{"question": GAS, "answer": "Neon", "answer_aliases": ["Ne"]}])
    assert tasks["aliases"].to_list() == [["Ne"]]
    assert "answer_aliases" not in tasks.columns
