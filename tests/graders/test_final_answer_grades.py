"""Keyless grades, failure modes and votes work from the final answer."""

import warnings

import polars as pl
import pytest

import qakit as qa

GASES = ["Oxygen", "Carbon dioxide", "Helium", "Neon"]


def runs_of(reference, answers, question="What is it?", options=None):
    rows = pl.DataFrame({"question": question, "reference": reference, "prediction": answers})
    runs = qa.load_runs(rows)
    return runs.with_columns(options=pl.lit(options, pl.List(pl.String))) if options else runs


def graded(runs):
    return qa.grade(runs, [qa.Rules(), qa.Overlap()], progress=False)


def check(reference, right, wrong, **task):
    answers = [*right, *wrong]
    verdicts = graded(runs_of(reference, answers, **task))["correct"]
    assert dict(zip(answers, verdicts, strict=True)) == {answer: answer in right for answer in answers}


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        ("5", ["x = 5"], ["Take 5 from both sides. Therefore x = 10.", "5 Millionen"]),
        ("12", ["3×4=12"], ["3×4=12, so the triangle has area **6**.", "12 a day for 3 days is 36.\n#### 36"]),
        ("25", ["The answer is 15 + 10 = 25."], ["The answer is 25 + 10 = 35."]),
        ("7", ["It is 7."], ["It could be 3 or a number that is odd. or 7"]),
        ("84", ["84.0"], ["85"]),
        ("1/3", ["0.\\overline{3}", "$.\\bar{3}$"], ["0.\\overline{30}", "0.0\\overline{3}"]),
        ("-2.1\\overline{6}", ["-13/6", "-\\frac{13}{6}", "-2.167"], ["-2.\\overline{16}", "13/6"]),
        ("12", ["3 and 4 give \\fbox{12}", "3, 4: <|begin_of_box|>12<|end_of_box|>"], ["\\fbox{7} or \\fbox{12}"]),
        ("\\frac{\\sqrt{2}}{2}", ["Halve 2: \\framebox{$\\frac{\\sqrt{2}}{2}$}"], ["\\framebox{$\\sqrt{2}$}"]),
        ("0.829", ["~0.83"], ["~0.93"]),
        ("7970", ["7.97$10^3$"], ["7.97$10^4$"]),
        ("gamma*B", ["γB"], ["2γB"]),
        ("3.1 J K<sup>-1</sup>", ["3.1 $\\mathrm{J~K}^{-1}$"], ["4.1 J/K"]),
        ("420 TeV", ["4.2*1e5 GeV"], ["4.2*1e4 GeV"]),
        ("1889", ["答案是1889。", "这座塔建于1889年。", "१८८९"], ["这座塔建于1890年。"]),
        ("1889年", ["1889", "建于一八八九年。"], ["1890年"]),
        ("70000", ["7万", "七万", "大约有7万人"], ["7亿"]),
        ("7", ["七"], ["7万", "这个镇有7万人。"]),
        ("3.5", ["3,5"], ["3,6"]),
        ("100000", ["1,00,000", "1 lakh"], ["10,00,000"]),
        ("मेला", ["गाँव में मेला लगता है"], ["माला"]),
        ("カス", ["答えはカスです"], ["ガス"]),
        ("กรุงเทพ", ["เมืองหลวงคือกรุงเทพ"], ["เชียงใหม่"]),
        ("北京市（Beijing）", ["首都是北京市。", "北京"], ["不是北京市", "北京市或上海市", "南京市"]),
    ],
)
def test_the_result_counts_however_it_is_spelt(reference, right, wrong):
    check(reference, right, wrong)


def test_one_is_true_only_on_a_question_of_true_or_false():
    check("1.0", ["True"], ["False"], question="True or false: every square is a rectangle.")
    check("1.0", [], ["True"], question="What is the limit?")


def test_a_choice_is_its_letter_its_text_or_both():
    right = ["B", "(b)", "carbon dioxide", "B. Carbon dioxide", "Carbon dioxide (B)", "我选择B", "Not A. Answer: B"]
    check("B", right, ["A", "Helium", "B. Helium", "A or B", "A, B"], options=GASES)
    check("B", ["0.5", "1/2", "B) 0.5"], ["2", "1"], options=["2", "0.50", "1"])
    check("A, C", ["AC", "C and A", "Oxygen and Helium", "A) Oxygen, C) Helium"], ["C", "A, B, C"], options=GASES)


def test_the_judge_sees_the_options():
    seen = []

    def judge(messages):
        seen.append(messages[-1]["content"])
        return "correct"

    qa.grade(runs_of("B", ["B"], options=GASES), qa.Judge(judge), cache=False, progress=False)
    assert "B. Carbon dioxide" in seen[0]


@pytest.mark.parametrize(
    ("reference", "answers", "options"),
    [
        ("0.5", ["0.5", "The answer is 1/2.", "\\frac{1}{2}", "2", "2"], None),
        ("B", ["B", "B. Carbon dioxide", "carbon dioxide", "A", "A"], GASES),
    ],
)
def test_equal_answers_vote_together(reference, answers, options):
    assert qa.pass_at_k(graded(runs_of(reference, answers, options=options)), k=5)["majority"].item() == 1


def test_a_reference_is_suspect_when_runs_agree_in_other_words():
    answers = ["0.5", "So the answer is 1/2.", "\\frac{1}{2}"]
    runs = runs_of("3", answers).with_columns(run=pl.Series(["a", "b", "c"]))
    assert qa.failure_modes(graded(runs))["suspect_reference"].all()


@pytest.mark.parametrize(
    ("reference", "answer", "options", "mode"),
    [
        ("586 BCE", "597 BCE", None, "wrong_answer"),
        ("4", "Subtract 8 from 4. The answer is -4.", None, "wrong_sign"),
        ("B", "It is a noble gas. The answer is Helium.", GASES, "wrong_choice"),
    ],
)
def test_failure_modes_read_the_final_answer(reference, answer, options, mode):
    assert qa.failure_modes(graded(runs_of(reference, [answer], options=options)))["failure_mode"].item() == mode


def test_verdicts_on_real_reasoning_agree_with_the_authors(data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        runs = qa.load_example("theoremqa").filter(pl.col("run") == "GPT-4")
    agreement = qa.agreement(graded(runs), label="source_correct")
    assert agreement["kappa"].item() >= 0.88
    assert agreement["false_accept"].item() <= 0.1


WORKING = "First we set up the equation 3x + 4 = 19, so that x = 5, and go through the cases that remain. " * 3
EXPLANATION = "Plants take in one of these gases by day, and give off another, as any book on botany tells. " * 3


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        ("18", ["(c) 18", r"\boxed{\textbf{(C) } 18}"], [r"\boxed{\textbf{(C) } 19}"]),
        (r"\textbf{(C)}\ 18", ["18", "C"], ["17"]),
        ("[12, 8, 5]", ["[12, 8, 5] mW", "[12mW, 8mW, 5mW]", "{12, 8, 5}"], ["[12, 8, 6] mW", "[12x, 8x, 5x]"]),
        ("52_8", ["52"], ["53_8"]),
        ("4:30 p.m.", [r"4:30 \text{ PM}"], ["4:30 AM"]),
        ("1937-12-05", ["December 5, 1937", "5 December 1937"], ["December 6, 1937"]),
        (r"\emptyset", [r"\text{no solution}"], ["0"]),
        (r"\infty", ["infinity"], ["-infinity"]),
        (r"n \equiv 1 \pmod 4", [r"n \equiv 1 \pmod{4}"], [r"n \equiv 3 \pmod{4}"]),
        (r"\{x \mid 1<x<3\}", ["(1,3)"], ["[1,3]"]),
        ("x_1=1, x_2=-3", [r"x=-3 \text{ or } x=1"], ["x=1, x=3"]),
        (r"2\sqrt{2}", [r"2\sqrt{2}\ \text{cm}"], [r"3\sqrt{2}\ \text{cm}"]),
        ("np.sqrt(2)/2", [r"\frac{\sqrt2}{2}"], [r"\sqrt2"]),
        (r"\log_2 3", [r"\frac{\ln 3}{\ln 2}"], [r"\log_3 2"]),
        (r"\frac{\hbar^2 k^2}{2m}", [r"E=\dfrac{k^2\hbar^2}{2m}"], [r"\dfrac{k^2\hbar^2}{m}"]),
        (r"\frac{q}{\epsilon_0}", [r"q/\varepsilon_0"], [r"q\varepsilon_0"]),
        (r"\frac{\pi}{4}", [r"\int_0^1 \frac{dx}{1+x^2} = \frac{\pi}{4}"], [r"\int_0^1 f = \frac{\pi}{2}"]),
    ],
)
def test_a_label_a_unit_or_another_notation_changes_nothing(reference, right, wrong):
    check(reference, right, wrong)


def test_a_scale_word_counts_unless_the_question_sets_it():
    check("660", ["$660 billion"], ["$660 million"], question="What is the GDP, in billions of dollars?")
    check("660", [], ["$660 billion"], question="What is the GDP?")


def test_a_number_that_only_describes_the_result_is_not_the_answer():
    replies = [WORKING + "Therefore, the chance of 3 heads is 1/8.", WORKING + "She makes **$0.125** from 3 eggs."]
    check("1/8", replies, [])
    check("3", ["There are 3 heads, which is 1/8 of them."], [*replies, WORKING + "Next we compute 3 ×"])


def test_an_answer_may_come_before_its_explanation():
    check("42", [f"42\n\n{WORKING}"], [f"42\n\n{WORKING}Therefore, x = 40."])
    check("No", [f"No, it is not. {WORKING}Thus, 91 = 7 × 13."], [f"Yes, it is. {WORKING}Thus, 91 = 91."])
    right = [f"B\n\n{EXPLANATION}Thus, they clean the air.", f"**B) Carbon dioxide**\n\n{EXPLANATION}Thus, they grow."]
    gone_through = f"B. Carbon dioxide\n\nNo.\n\nC. Helium\n\nYes. {EXPLANATION}\n\nSo C is the one."
    check("B", right, [gone_through], options=GASES)


def test_what_follows_or_surrounds_an_answer_does_not_replace_it():
    right = [
        "\\boxed{12}\n\nIf n were odd, the answer would be 13.",
        "```python\nanswer = a * b\n```\n```output\n12\n```\nSo there are 12.",
        "The answer is 12<|im_end|>",
        "If we round down, the answer would be 12.",
    ]
    rows = pl.DataFrame({"question": "How many?", "reference": "12", "response": right})
    assert graded(qa.load_runs(rows))["correct"].to_list() == [True] * len(right)


def test_the_boxes_of_a_question_s_parts_are_one_answer():
    replies = ["(a) It is \\boxed{5}.\n\n**(b)** It is \\boxed{12}.", "(a) It is \\boxed{5}, so it is \\boxed{12}."]
    scored = graded(
        qa.load_runs(pl.DataFrame({"question": "Solve.", "reference": "(a) 5; (b) 12", "response": replies}))
    )
    assert scored.select("final_answer", "correct").rows() == [("5, 12", True), ("12", False)]
