"""Reading replies: thinking, stated answers, calls left in the text, and labels saved on the first reading."""

import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qakit as qa
from qakit.adapters.trl import reward_function
from qakit.labels.store import save_label
from qakit.replies import after_thinking, final_answer, read_free_text, read_label, stated_answers

THINKING_FORMATS = [
    "<think>{}</think>{}",
    "[THINK]{}[/THINK]{}",
    "◁think▷{}◁/think▷{}",
    "<thinking>{}</thinking>{}",
    "<reasoning>{}</reasoning>{}",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "analysis{}assistantfinal{}",
]
STATEMENTS = [
    "$\\boxed{{{}}}$.",
    "<answer>{}</answer>",
    "#### {}",
    "Final answer: {}",
    "So the answer is **{}**.",
    "**Answer: {}**",
    "### Final Answer\n\n{}",
    "The final answer is:\n\\[\n{}\n\\]",
    "答案是{}。",
    "Die Antwort lautet {}.",
]
LABELS = ("yes", "no", "maybe")


def tasks_of(reference="41", env="general_reasoner"):
    return qa.load_tasks(pl.DataFrame({"question": ["What is 40 plus 1?"], "reference": [reference]}), env=env)


def loaded(*replies, reference="41"):
    return qa.load_runs(pl.DataFrame({"question": "How many?", "reference": reference, "response": list(replies)}))


def submission(*answers):
    calls = [{"function": {"name": "answer", "arguments": json.dumps({"answer": each})}} for each in answers]
    return {"role": "assistant", "content": None, "tool_calls": calls}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Paris", "Paris"),
        ("Take 5 from both sides. Therefore x = 10.", "x = 10"),
        ("3×4=12, so the triangle has area **6**.", "6"),
        ("<answer>Oslo</answer> Wait. <answer>Bergen</answer>", "Bergen"),
        ("<reasoning>I get 42, less 2.</reasoning><answer>40</answer>", "40"),
        ("<answer>2*x**3 + x**2</answer>", "2*x**3 + x**2"),
        ("我选择B", "B"),
        ("The answer is St. Louis. It lies on a river.", "St. Louis"),
        ("The answer is B. This follows from the above.", "B"),
        ("The answer is 4. If the answer is 5, the sum is odd.", "4"),
        ("The answer is (B).\n\nQ: And in winter?\nA: The answer is (C).", "(B)"),
        ("#### Step 1\nAdd them.\nThe answer is 3.\n#### Notes\nNone.", "3"),
        ("The answer is 5. No, I made a mistake. Therefore x = 6.", "x = 6"),
        ("Iron rusts.\nHence option C is correct.", "C"),
        ("$x = \\boxed{2}$ or $x = \\boxed{3}$", "2 or 3"),
        ("It rains a great deal in the hills. " * 10, None),
    ],
)
def test_final_answer(text, expected):
    assert final_answer(text) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Per hour \\boxed{12}.\n\nFinal answer: 36", "36"),
        ("Leaves run \\boxed{6CO_2 + 6H_2O}.\n\nAnswer: B", "B"),
        ("\\boxed{5}. So the answer is 5 apples.", "5"),
        ("\\boxed{\\frac{1}{2}}. The answer is 0.5.", "\\frac{1}{2}"),
        ("\\boxed{5}. This answer is consistent with the table.", "5"),
        ("12 a day is 36.\n#### 36", "12 a day is 36.\n#### 36"),
    ],
)
def test_the_answer_changes_only_where_a_box_was_not_the_last_word(reply, expected):
    assert read_free_text(reply) == expected


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(THINKING_FORMATS),
    st.lists(st.tuples(st.sampled_from(STATEMENTS), st.integers(-999, 999)), min_size=1, max_size=4),
)
def test_the_last_statement_counts_and_a_draft_never_does(thinking, said):
    text = "\n\nLet us look again.\n\n".join(form.format(number) for form, number in said)
    reply = thinking.format("Perhaps \\boxed{1000}.", text)
    assert [each.text for each in stated_answers(after_thinking(reply))] == [str(number) for _, number in said]
    assert final_answer(read_free_text(reply)) == str(said[-1][1])


PIECES = ["answer is ", "Answer:", "\\boxed{", "}", "<answer>", "</answer>", "####", "**", "\n", ". So ", "=", "5", "İ"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_statements_come_in_order_and_lie_in_the_text(text):
    places = [place for each in stated_answers(text) for place in (each.start, each.end)]
    assert [0, *places, len(text)] == sorted([0, *places, len(text)])
    assert final_answer(text) != ""


@pytest.mark.parametrize("form", THINKING_FORMATS)
def test_every_thinking_format_is_read_and_paid_alike(form):
    reply = form.format("Perhaps \\boxed{yes}.", "\\boxed{no}")
    row = loaded(reply).row(0, named=True)
    assert (row["thinking"], row["answer"], row["final_answer"]) == ("Perhaps \\boxed{yes}.", "no", "no")
    usual = THINKING_FORMATS[0].format("Perhaps \\boxed{yes}.", "\\boxed{no}")
    paid = reward_function("pubmedqa")([reply, usual], reference=["no", "no"])
    assert paid[0] == paid[1]
    assert read_label(form.partition("{}")[0] + "Perhaps \\boxed{yes}, but", LABELS) is None


def test_thinking_in_a_chunk_or_a_key_is_kept():
    chunks = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "text", "text": "\\boxed{no}"},
    ]
    completions = [
        [{"role": "assistant", "content": chunks}],
        [{"role": "assistant", "content": "\\boxed{no}", "thinking": "Hm."}],
        "<think>Hm.</think>\\boxed{no}",
    ]
    assert len(set(reward_function("pubmedqa")(completions, reference=["no"] * 3))) == 1


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<think>Pain fell.</think><answer>yes</answer>", "yes"),
        ("\\boxed{p < 0.05}\nAnswer: no", "no"),
        ("\\boxed{yes} or \\boxed{no}", None),
        ("\\boxed{yes}\n\\boxed{no}", "no"),
    ],
)
def test_labels(reply, expected):
    assert read_label(reply, LABELS) == expected


@pytest.mark.parametrize(("answers", "expected"), [(("41", "42"), None), (("41", "41.0"), "41")])
def test_two_answers_at_once(answers, expected):
    runs = qa.run_agent(tasks_of(), lambda messages: submission(*answers), cache=False, progress=False)
    assert runs.select("answer", "final_answer").row(0) == (expected, expected)


WRITTEN_CALLS = [
    '<tool_call>\n{"name": "look_up", "arguments": {"word": "sum"}}\n</tool_call>',
    '[TOOL_CALLS][{"name": "look_up", "arguments": {"word": "sum"}}]',
    '[TOOL_CALLS]look_up[ARGS]{"word": "sum"}',
    "<tool_call>\n<function=look_up>\n<parameter=word>\nsum\n</parameter>\n</function>\n</tool_call>",
    'analysisLook.assistantcommentary to=functions.look_up json{"word": "sum"}',
    '{"name": "look_up", "parameters": {"word": "sum"}}',
]


@pytest.mark.parametrize("call", WRITTEN_CALLS)
def test_a_call_left_in_the_text_is_run(call):
    def look_up(word: str) -> str:
        return f"{word} 41"

    def model(messages):
        return submission(messages[-1]["content"]) if messages[-1]["role"] == "tool" else call

    runs = qa.run_agent(tasks_of(), model, tools=[look_up], cache=False, progress=False)
    assert runs.select("answer", "turns").row(0) == ("sum 41", 2)


@pytest.mark.filterwarnings("ignore")
def test_a_loaded_call_that_never_ran_is_ungraded():
    answered = '<tool_call>{"name": "answer", "arguments": {"answer": "41"}}</tool_call>'
    graded = qa.grade(loaded(WRITTEN_CALLS[0], answered), qa.Rules(), progress=False)
    assert graded["correct"].to_list() == [None, True]


def test_labels_saved_on_the_first_reading_still_attach(tmp_path):
    runs = loaded("Per hour \\boxed{12}.\nFinal answer: 36", "◁think▷Hm.◁/think▷7", "Hourly \\boxed{13}.\nAnswer: 39")
    task = runs["task_id"][0]
    store = tmp_path / "labels.jsonl"
    first = [
        {"qakit_labels": 1, "task_id": task, "answer": answer, "label": True, "note": "seen"}
        for answer in ("12", "◁think▷Hm.◁/think▷7")
    ]
    store.write_text("".join(json.dumps(each) + "\n" for each in first))
    assert qa.with_labels(runs, store)["label"].to_list() == [True, True, None]
    save_label({"task_id": task, "answer": "13"}, True, path=store)  # about another row, whose answer is 13
    save_label(runs.row(1, named=True), False, path=store)
    with pytest.warns(match="match no row"):
        assert qa.with_labels(runs, store)["label"].to_list() == [True, False, None]


def test_a_saved_run_without_final_answers_gets_them(tmp_path):
    loaded("So the answer is 41.").drop("final_answer").write_parquet(tmp_path / "run.parquet")
    assert qa.load_runs(tmp_path / "run.parquet")["final_answer"].to_list() == ["41"]


@pytest.mark.parametrize(
    ("after", "final"),
    [
        ("Now, let's summarize all the answers:\nThe answer is A.", "(C)"),
        ("Now, let's总结以上答案：\nThe answer is (A, D, F).", "(C)"),
        ("Now, combining all the answers: the answer is (D).", "(D)"),
        ("Now, let's summarize the final answers:\nThe answer is A.\nThe answer is G.", "(C)"),
        ("Final Answer: (1) B, (2) E, (3) C.", "(C)"),
        ("Final Answer: B, E, B, A, C", "(C)"),
        ("Final Answer: A, B, C, E", "A, B, C, E"),
        ("Wait, I misread the unit. The answer is D.", "D"),
        ("Final Answer: The answer is (", "(C)"),
        ("Final Answer: The answer is ...", "(C)"),
    ],
)
def test_a_recap_or_an_unfinished_statement_does_not_replace_the_choice(after, final):
    runs = qa.load_runs([{"question": "Which?", "reference": "C", "response": f"The answer is (C).\n\n{after}"}])
    assert runs["final_answer"][0] == final


@pytest.mark.parametrize("command", ["\\boxed", "\\fbox", "\\framebox"])
def test_every_box_command_is_read_alike(command):
    assert read_free_text(f"Halve it: ${command}{{\\frac{{1}}{{2}}}}$.") == "\\frac{1}{2}"
    assert final_answer(f"{command}{{2}} or \\boxed{{3}}") == "2 or 3"
    assert read_label(f"It works. {command}{{Yes}}", ("yes", "no")) == "yes"
