"""Only the model's own words are its answer, and a reply that breaks off has none. The replies are model-written."""

import json

import pytest

import qakit as qa
from qakit.replies import breaks_off, final_answer, read_free_text, read_label

METALS = "Which metal is liquid at room temperature?\nA. Iron\nB. Mercury\nC. Tin\nD. Zinc"
WORKING = "Iron melts at 1538 C, so A is out. Tin and zinc also melt far above room temperature, which removes C and D."
SUMS = "Each box holds 3 * 4 = 12 pens, and there are five boxes. Therefore there are 5 * 12 = 60 pens in the shop."
NEXT = "\n\nPassage: In 1998 the club scored 12 goals.\nQuestion: How many did it score?\nAnswer: 12"


def graded(reply, reference, question="What is it?"):
    runs = qa.load_runs([{"question": question, "reference": reference, "response": reply}])
    return qa.failure_modes(qa.grade(runs, [qa.Rules(), qa.Overlap()], progress=False)).row(0, named=True)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>Look.</think>\n<search> ghana </search>\n\n<information>Doc 1: Accra.</information>\n\n", None),
        ("<search> togo </search>\n<information>Quiz page. The answer is Lome.</information>\n", None),
        ("<search> Lome or Accra </search>", None),
        ("<search> togo </search>\n<information>The answer is Lome. It lies", None),
        ("<search> togo </search><docs>\\boxed{Lome}</docs> It is Kara.", "It is Kara."),
        ("<python>print(6)</python>\n<result>\\boxed{6}</result>", None),
        ("<tool_response>The answer is Lome.</tool_response>\nKara", "Kara"),
        ("Action: search[togo]\nObservation: The answer is Lome.\nIt is large.", None),
        ("Action: search[togo]\nObservation: Lome\nFinal Answer: Kara", "Final Answer: Kara"),
        ("It is \\boxed{5}.\n```python\nprint(6)\n```\n```output\n\\boxed{6}\n```", "5"),
        ("3" + NEXT, "3"),
        ("Ann Roe\n\nPassage: The bridge was built by Tom Lee in 1902.", "Ann Roe"),
        ("It was Ann Roe.\n\nContext: Tom Lee built it.\nQ: Who built it?\nA: Tom Lee", "It was Ann Roe."),
        (SUMS + "\n\nQuestion: And in 2 boxes?\nThe answer is \\boxed{24}.", SUMS),
        ("It looks like a beagle. <answer> </answer>", None),
        ("It looks like a beagle: $\\boxed{}$.", None),
        ("\\boxed{5}. I put it in \\boxed{} as asked.", "5"),
        ("\\boxed{5}, in the form \\boxed{answer}.", "5"),
    ],
)
def test_the_answer_is_the_models_own_words(reply, answer):
    assert read_free_text(reply) == answer


@pytest.mark.parametrize(
    "reply",
    [
        "Let me restate it.\n\nQuestion: What is 2 + 2?\nAnswer: 4",
        "Passage: Ann has 4 pens.\nQuestion: How many?\nAnswer: 4",
        "Question 1: The answer is 7.\nQuestion 2: The answer is 4.",
        "The <information> element is no HTML. The answer is 4.",
        "<code>2 + 2</code> <answer>4</answer>",
        "<code>2 + 2</code> <em>is a sum.</em> The answer is 4.",
    ],
)
def test_a_reply_that_only_looks_like_another_voice_stays_whole(reply):
    assert (read_free_text(reply), final_answer(reply)) == (reply, "4")


def test_fixed_labels_are_read_from_own_words():
    assert read_label("yes\n\nContext: It did not help.\nAnswer: no", ("yes", "no")) == "yes"
    assert read_label("<search>it</search><information>The answer is no.</information>", ("yes", "no")) is None


@pytest.mark.parametrize(
    "reply",
    [
        "A项错误，C、D也是固体。\n【答案】B",
        "A项错误。\n答：B",
        "A项错误，铁是固体；C、D也是固体。只有选项B是对的。",
        "A、C、D都是固体，B项正确。",
        "따라서 A, C, D는 고체입니다.\n\n최종 답변: B",
        "A, C na D ni yabisi.\nJibu la mwisho: B",
        f"{WORKING} {WORKING}\n\nB. Mercury",
        "A. Iron is solid.\nC. Tin is solid.\nThe one that is left is:\n**B) Mercury**",
        "ANSWER: B\n\nI used the format ANSWER: $LETTER as asked.",
        "<answer>B</answer> It stands between <answer> and </answer>.",
        'The answer is (B). You asked for "The answer is (X)".',
        "B\n\nThe format was Answer: <letter>",
    ],
)
def test_the_pick_is_found(reply):
    assert [graded(reply, reference, METALS)["correct"] for reference in "BA"] == [True, False]


def test_a_last_line_is_no_pick_in_a_list_of_options():
    assert final_answer(f"{WORKING} {WORKING}\n\nA. Iron is solid.\n\nB. Mercury flows.") is None
    assert final_answer("Two thirds of 48 remain.\nA: 32") == "32"
    assert final_answer("Their shares:\nB: 16\nA: 32") != "32"


@pytest.mark.parametrize(
    ("reply", "reference", "question"),
    [
        (f"{WORKING} Mercury is one of the", "B", METALS),
        (f"{WORKING} Mercury on the other hand remains", "B", METALS),
        (f"{WORKING} The answer is (", "B", METALS),
        (f"{WORKING} The one that fits best would", "B", METALS),
        ("Liquid metals are in group 12 of the", "B", METALS),
        ("The correct option is (", "B", METALS),
        ("12 * 5 = 10 * 5 + 2 *", "60", "How many?"),
        ("<think>Mercury flows, so perhaps", "B", METALS),
        (f"{SUMS} Half of them are red, so we take (60", "60", "How many are red?"),
        (f"{SUMS} Now we divide these 60 pens among", "60", "How many each?"),
        (f"{SUMS} Then $x = \\frac{{60}}{{", "60", "How many each?"),
    ],
)
def test_a_reply_that_breaks_off_is_truncated(reply, reference, question):
    row = graded(reply, reference, question)
    assert (row["final_answer"], row["correct"], row["failure_mode"]) == (None, False, "truncated")
    assert "cut_off" in row["symptoms"]


@pytest.mark.parametrize(
    "reply",
    [
        "What the world is coming to",
        f"{WORKING} The answer is (B). This is because of the",
        f"B. Mercury\n\n{WORKING} That leaves the",
        f"{WORKING} {WORKING} Therefore it is mercury",
        f"{WORKING} {WORKING}\n- iron\n- tin and zinc",
        f"{SUMS} Half are red.\n60 / 2 = 30",
        f"{SUMS} The number of red pens is 30",
        f"{SUMS} Half of them are red, and 30 matches option D",
        f"{SUMS} Half of the 60 pens are red ✅",
        f"{SUMS} The closest option to this value is (C) 61, which is the",
        f"<think>{SUMS}<answer>60</answer>",
    ],
)
def test_a_reply_without_a_full_stop_may_be_whole(reply):
    assert not breaks_off(reply)


@pytest.mark.parametrize("reading", [{}, {"reading": 2}])
def test_labels_that_a_release_saved_on_the_whole_text_still_attach(tmp_path, reading):
    whole = ["3" + NEXT, "A beagle. <answer> </answer>", "<search>it</search>\n<information>Lome</information>"]
    replies = [*whole, "4\n\nPassage: Add them.\n\\boxed{9}", "\\boxed{5}, in the form \\boxed{answer}."]
    runs = qa.load_runs([{"question": "What?", "reference": "3", "response": reply} for reply in replies])
    assert runs["answer"].to_list() == ["3", None, None, "4", "5"]
    line = {"qakit_labels": 1, "task_id": runs["task_id"][0], "label": True, "note": "", **reading}
    store = tmp_path / "labels.jsonl"
    store.write_text("".join(json.dumps(line | {"answer": each}) + "\n" for each in [*whole, "9", "answer"]))
    assert qa.with_labels(runs, store)["label"].to_list() == [True] * 5


def test_a_worked_reference_may_end_in_a_labelled_number():
    row = graded("Two thirds of 48 remain.\nA: 32", "She gives away 48/3 = 16 pens.\nSo 32 are left.\nA: 32")
    assert (row["reference"], row["correct"]) == ("32", True)
    assert graded("32", "The shares are\nB: 16\nA: 32")["reference"] != "32"


def test_a_reply_that_stops_before_it_picks_one_of_the_questions_options_is_truncated():
    assert graded("To decide this we need the melting point of each", "B", METALS)["failure_mode"] == "truncated"


def test_a_loop_without_an_answer_is_a_loop():
    row = graded("Option B needs one more look. " * 12, "B", METALS)
    assert (row["correct"], row["failure_mode"], row["symptoms"]) == (False, "loop", ["loop"])
