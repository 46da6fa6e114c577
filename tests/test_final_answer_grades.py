"""Keyless grades, failure modes and votes work from the final answer."""

import warnings

import polars as pl
import pytest

import qakit as qa
from qakit.graders.maths import checker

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
    assert qa.pass_at_k(graded(runs_of(reference, answers, options=options)), k=1)["majority"].item() == 1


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


@pytest.mark.slow
def test_a_dead_maths_process_leaves_the_row_ungraded(monkeypatch):
    start = checker._child.start

    def start_and_die():
        process = start()
        process.kill()
        return process

    runs = runs_of("y^2-49", ["(y-7)(y+7)"])
    checker._child.stop()
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="died"):
        patch.setattr(checker._child, "start", start_and_die)
        assert graded(runs)["correct"].item() is None
    assert graded(runs)["correct"].item() is True


def test_verdicts_on_real_reasoning_agree_with_the_authors(data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        runs = qa.load_example("theoremqa").filter(pl.col("run") == "GPT-4")
    agreement = qa.agreement(graded(runs), label="source_correct")
    assert agreement["kappa"].item() >= 0.88
    assert agreement["false_accept"].item() <= 0.1
