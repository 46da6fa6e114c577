import json

import polars as pl
import pytest
from helpers import messages_dtype
from simulations import graded

import qakit as qa
from failures.test_failure_modes import REASON, REVIEW, episode, hit
from qakit.failures.symptoms import SYMPTOMS, symptom_flags

SOUND = " ".join(f"Step {number} adds {number * 37 % 101} to the sum of {number**3}." for number in range(40))
COLOURS = ["red", "green", "blue"]
REPLIES = [
    (SOUND + " I must check this once more." * 5, None, ["loop"]),
    (SOUND + " The answer is 7.", None, []),
    ("Here is the table.\n" + "| none given | 0 | 0 |\n" * 60 + "\nThe answer is 0.", None, []),
    (SOUND + " It follows that the", None, ["cut_off"]),
    ("The answer is (B).", COLOURS, ["no_working"]),
    ("Grass reflects it. The answer is (A). Wait, that is wrong. The answer is (B).", COLOURS, ["changed_answer"]),
    ("Adding them all up, the answer is 12. Wait, I forgot one. The answer is 13.", None, ["changed_answer"]),
    ("There are 3 rows of 4, so the total is 3 * 4 = 12. The answer is 31.", None, ["answer_contradicts_working"]),
    ("The speed is 10 / 4 = 2.5 m/s. The answer is (B).", ["2.5 m/s", "7 m/s"], ["answer_contradicts_working"]),
    ("The speed is 10 / 4 = 2.5 m/s. The answer is (A).", ["2.5 m/s", "7 m/s"], []),
    ("Grass reflects the middle of the spectrum. The answer is (F).", COLOURS, ["not_an_option"]),
    ("I'm sorry, but I can't help with that.", None, ["refusal"]),
    ("I cannot see the figure, but such shapes have four sides. The answer is 4.", None, []),
    ("We count the sides, 然后我们得到结果. The answer is 4.", None, ["language_switch"]),
    ("He was born in the old capital, Kyoto (京都), and stayed there.", None, []),
]
QUESTION = "Which river runs through the old town of Velm?"


def test_symptoms_of_replies_are_read_on_right_and_wrong_rows():
    texts, options, expected = map(list, zip(*REPLIES, strict=True))
    right = [number % 2 == 0 for number in range(len(texts))]
    frame = graded(right, question=QUESTION, reference="B", response=texts, answer=texts)
    found = qa.failure_modes(frame.with_columns(options=pl.Series(options)))
    assert found["symptoms"].to_list() == expected
    drawn = [label.get_text() for label in qa.plots.symptoms(found).get_yticklabels()]
    assert sorted(drawn) == sorted({name for names in expected for name in names})
    assert all(f"`{name}`" in qa.failure_modes.__doc__ for name in SYMPTOMS)


def test_symptoms_need_no_grade_and_no_reference():
    assert symptom_flags(pl.DataFrame({"response": [REPLIES[0][0], None]}))["loop"].to_list() == [True, False]


def transcript(*steps):
    messages = [{"role": "user", "content": QUESTION}]
    for query, result in steps:
        call = {"id": "1", "name": "look", "arguments": json.dumps({"for": query})}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "name": "look", "content": result}]
    return [*messages, {"role": "assistant", "content": "Done."}]


def test_symptoms_of_agents_whatever_their_tools_are_called():
    cases = [
        (transcript(), ["no_tool_use"]),
        (transcript(("a", "Nothing."), ("a", "Nothing.")), ["repeated_call"]),
        (transcript(("a", "Page not found: a"), ("b", "Error bars show the spread.")), ["tool_error"]),
        (transcript(("a", "Velm lies on the ASH.")), ["saw_answer"]),
        (transcript(("a", "Velm is washed by rain.")), []),
        (transcript(("a", f'Quiz: "{QUESTION}" Answer: Ash')), ["saw_answer", "leaked_answer"]),
        (transcript((QUESTION, f"Results for {QUESTION}: Velm lies on the Ash.")), ["saw_answer"]),
    ]
    transcripts, expected = map(list, zip(*cases, strict=True))
    frame = graded([True] * len(cases), question=QUESTION, reference="Ash", answer="Ash")
    frame = frame.with_columns(messages=pl.Series(transcripts, dtype=messages_dtype()))
    assert qa.failure_modes(frame)["symptoms"].to_list() == expected


def test_a_reference_of_several_parts_is_seen_when_all_of_them_are():
    cases = [
        (transcript(("a", "Velm lies on the Ash.")), []),
        (transcript(("a", "Velm lies on the Ash."), ("b", "The Orwell joins it there.")), ["saw_answer"]),
        (transcript(("a", f'Quiz: "{QUESTION}" Answer: Orr and Ash')), ["saw_answer", "leaked_answer"]),
    ]
    transcripts, expected = map(list, zip(*cases, strict=True))
    frame = graded([True] * 3, question=QUESTION, reference='All of: "Ash"; "Orr" or "Orwell"', answer="Ash, Orr")
    frame = frame.with_columns(messages=pl.Series(transcripts, dtype=messages_dtype()))
    assert qa.failure_modes(frame)["symptoms"].to_list() == expected


def test_an_unlisted_mirror_of_the_tasks_is_flagged():
    task = qa.load_tasks("source_quality", split="starter").head(1)
    snippet = (
        'A systematic review asked: "Does a home walking programme with telephone coaching reduce hospital admissions '
        'in adults with chronic heart failure?" Why did it exclude the study Fernhollow 2011? '
        "Answer: Exercise was supervised in a hospital gymnasium, not done at home"
    )
    messages = pl.Series([transcript(("a", f"1. Quiz dump\nURL: https://quizdump.example/p\n{snippet}"))])
    rows = task.with_columns(messages=messages.cast(messages_dtype(), strict=False))
    assert symptom_flags(rows)["leaked_answer"].item()


def test_a_wrong_option_is_a_wrong_choice_however_long_the_reply():
    answers = [f"{SOUND} The answer is (C).", f"{SOUND} That leaves this:\n\nC. blue"]
    frame = graded([False] * 2, reference="B", answer=answers, final_answer=["(C)", None])
    frame = frame.with_columns(options=pl.lit(COLOURS))
    assert qa.failure_modes(frame)["failure_mode"].to_list() == ["wrong_choice"] * 2


@pytest.mark.parametrize(("url", "mode"), [(REVIEW, "review_not_opened"), ("https://m.example", "review_not_found")])
def test_a_reason_seen_in_a_snippet_is_no_opened_review_and_no_guess(url, mode):
    snippet = hit(url, f"El-Amin 2020: {REASON}.")
    assert episode(snippet) == mode
    assert episode(snippet, right=True) == "correct"


@pytest.mark.parametrize("stage", [{"run": ["a", "b"]}, {"step": [0, 1], "paid_reward": [0.0, 0.0]}])
def test_symptoms_are_compared_within_runs_and_steps(stage):
    """The terse model is the strong one, so over all rows a bare answer goes with being right."""
    counts = [(0, True, 72, 18), (0, False, 10, 0), (1, True, 1, 9), (1, False, 27, 63)]
    rows = [(at, right, text) for at, right, bare, full in counts for text in ["7"] * bare + [SOUND] * full]
    places, right, texts = map(list, zip(*rows, strict=True))
    columns = {name: [values[at] for at in places] for name, values in stage.items()}
    ax = qa.plots.symptoms(graded(right, response=texts, answer="7", **columns))
    assert [text.get_text() for text in ax.texts] == ["65.0% against 45.0%"]
