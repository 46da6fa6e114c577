import json
import pickle
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qakit as qa
from qakit.graders import overlap, rules
from qakit.graders.maths import checker
from qakit.graders.quantities import Match

CASES = [
    json.loads(line) for line in (Path(__file__).parents[1] / "cases/rule_pairs.jsonl").read_text("utf-8").splitlines()
]
OZONE = "Which gas harms ozone?\n(a) Chlorofluorocarbons\n(b) Nitrogen\n(c) Argon"
TOWER = "9^{9^{9^{9}}}"


def verdicts(grader, pairs, question="What is it?"):
    rows = [{"question": question, "reference": reference, "answer": answer} for reference, answer in pairs]
    runs = qa.load_runs(pl.DataFrame(rows), columns={"answer": "answer"})
    graded = qa.grade(runs, [grader, lambda row: False], progress=False)
    assert graded["grade_error"].is_null().all()
    return [
        verdict if by in ("rules", "overlap") else None for by, verdict in graded.select("grader", "verdict").rows()
    ]


def check(grader, expected, table, question="What is it?"):
    pairs = [tuple(line.strip().replace("<br>", "\n").split(" :: ")) for line in table.strip().splitlines()]
    found = verdicts(grader, pairs, question)
    assert [(*pair, verdict) for pair, verdict in zip(pairs, found, strict=True) if verdict != expected] == []


def test_rules_give_an_allowed_verdict_on_every_case():
    found = verdicts(qa.Rules(), [(case["reference"], case["answer"]) for case in CASES])
    assert [case for case, verdict in zip(CASES, found, strict=True) if verdict not in case["allowed"]] == []


def test_the_number_in_a_name_counts_though_the_question_has_that_number():
    pairs = [("HLA-DRB1", "HLA-DRB3"), ("HLA-DRB3", "HLA-DRB1"), ("HLA-DRB1", "the gene HLA-DRB1")]
    found = verdicts(qa.Overlap(), pairs, "Which gene goes with type 1 diabetes?")
    assert found == ["incorrect", "incorrect", "correct"]


def test_rules_accept_what_is_certainly_the_same():
    table = r"""
        The Eiffel Tower :: eiffel tower.
        June 22, 1942 :: The answer is June 22 1942
        21 :: twenty-one
        3 million :: 3,000,000
        50% :: \boxed{\frac{1}{2}}
        1 1/2 :: 1.5
        100 °C :: 373.15 K
        64680 Newtons :: 64.68 kN
        2024 mi/hr :: 2024 mph
        9.81 m/s^2 :: {eq}9.81\ \text{m s}^{-2}{/eq}
        8.314 J/(mol K) :: 8.314 J/mol/K
        5 Nm :: 5 N·m
        \pi :: 3.14
        6 :: 2(3)
        -2 :: \sqrt[3]{-8}
        0 :: \sqrt{2}\sqrt{3}-\sqrt{6}
        x^2-1 :: (x-1)(x+1)
        28/3 * pi * r^2 * h :: \frac{28\pi r^2 h}{3}
        y=2x+1 :: 2x-y+1=0
        x=1, y=2 :: y=2 and x=1
        (3,4] :: 3 < x \leq 4
        \{1\pm\sqrt{5}\} :: \{1-\sqrt{5}, 1+\sqrt{5}\}
        \frac{3\pi}{4} :: 135^\circ
        <0, -1> :: \begin{pmatrix}0\\-1\end{pmatrix}
        False :: No.
    """
    check(qa.Rules(), "correct", table)


def test_rules_reject_what_is_certainly_different():
    table = r"""
        1995 :: 1996
        $5 :: €5
        0 :: 0.0001
        42 :: 42 million
        2³ :: 23
        2^{500} :: 2^{500}+1
        1.6e-19 x :: 3.2e-19 x
        I^2 R :: I R
        \gamma+1 :: \gamma+2
        (1,2) :: (2,1)
        2+3i :: 2-3i
        yes :: maybe
    """
    check(qa.Rules(), "incorrect", table)


def test_rules_pass_on_what_is_in_doubt():
    table = r"""
        5 m :: 5
        5 C :: 5 °C
        -230 kJ :: -230 kJ/mol
        50% :: 50
        9.81 :: 9.79
        42 :: 42 or more
        1,2 :: 2,1
        1,2 :: 12
        x=1 :: y=1
        \ln x :: \log x
        \sqrt{x^2} :: x
        x^2/2 + C :: \frac{x^2+2}{2}+C
        H2O :: HO2
        Co :: CO
        no :: on
        3-1 :: 4-2
        2017-18 :: 2017-2018
        C. Baxter Kruger :: C
        Paris :: London
        1 m :: 1 m**9**9**9
    """
    check(qa.Rules(), None, table)


def test_rules_pass_on_what_a_convention_or_a_misreading_could_explain():
    table = r"""
        $12.50 :: $12.54
        x = 12.50 :: 12.54
        €1.000 :: €1000
        (500) :: -500
        25 bps :: 0.25%
        5 ppm :: 5 mg/L
        1.54 A :: 0.154 nm
        50 Hz :: 50 rad/s
        3000 rpm :: 50 Hz
        2 Gy :: 2 Sv
        200 Calories :: 200 kcal
        -30° :: 330°
        AaBb :: aabb
        CoCl2 :: COCl2
        120/80 :: 150/100
        10%-20% :: 20%-30%
        2×3 :: 3×2
        1960s :: 60s
        2 :: ii
    """
    check(qa.Rules(), None, table)
    check(qa.Rules(), "correct", "5 A :: 5 amps\n$1.2M :: $1,200,000\n2.50 :: 2.503\n1 kcal :: 4.184 kJ\nDNA :: dna")


@pytest.mark.parametrize(
    ("question", "pair", "otherwise"),
    [
        ("What is the rise in temperature?", "10 K :: 10 °C", "incorrect"),
        ("How much heat is released?", "-286 kJ :: 286 kJ", "incorrect"),
        ("What was revenue, in millions?", "45 :: $45 million", "incorrect"),
        ("What is the rate?", "12.5 :: 0.125", "incorrect"),
        ("Is it so?\nA. True\nB. False", "B :: F", "incorrect"),
        ("Convert 5 km to metres.", "5000 m :: 5 km", "correct"),
        ("Give pi to five decimal places.", "3.14159 :: 3.14", "correct"),
        ("Write 12 as a product of primes.", "2^2*3 :: 12", "correct"),
    ],
)
def test_the_question_can_put_a_verdict_in_doubt(question, pair, otherwise):
    check(qa.Rules(), None, pair, question)
    check(qa.Rules(), otherwise, pair)


def test_choices_are_read_with_the_questions_options():
    check(qa.Rules(), "correct", "a :: (A)\na :: A. Chlorofluorocarbons\na :: chlorofluorocarbons\nArgon :: C", OZONE)
    check(qa.Rules(), "incorrect", "a :: Option B\na :: Nitrogen", OZONE)
    check(qa.Rules(), None, "a :: b) Chlorofluorocarbons\na :: A or B\na :: a) x b) y", OZONE)
    check(qa.Overlap(), "correct", "a :: I think it is chlorofluorocarbons\na :: Option A, since it reacts", OZONE)
    check(qa.Overlap(), "incorrect", "a :: A or B\na :: a gas\na :: Not A\na :: a) x b) y", OZONE)


def test_the_questions_own_expression_is_no_answer():
    assert verdicts(qa.Rules(), [("(x-1)(x+1)", "x^2 - 1")], "Factor x^2-1.") == [None]
    assert verdicts(qa.Overlap(), [("(x-1)(x+1)", "x^2 - 1")], "Factor x^2-1.") == ["incorrect"]


def test_any_alias_is_right_and_all_must_differ_to_be_wrong():
    assert verdicts(qa.Rules(), [(["1757", "1799"], "1799"), (["1757", "1799"], "1612"), (["8", "Eve"], "9")]) == [
        "correct",
        "incorrect",
        None,
    ]


def test_tolerance_widens_decimals_but_not_whole_numbers():
    pairs = [("9.81", "9.79"), ("500 m", "502 m"), ("1995", "1996")]
    assert verdicts(pickle.loads(pickle.dumps(qa.Rules(tolerance=0.01))), pairs) == ["correct", "correct", "incorrect"]
    with pytest.raises(qa.QakitError, match="tolerance"):
        qa.Rules(tolerance=5)


def test_overlap_accepts_other_wordings():
    table = r"""
        Jane Austen :: Austen wrote it
        Bhimrao Ramji Ambedkar :: B. R. Ambedkar
        Paris :: Not Rome but Paris
        1995 :: in 1995
        5 m :: The rod is 500 cm long
        $2.18 billion :: It made $2.2 billion worldwide
        1,2 :: Maximum = 2, Minimum = 1
        \frac{41}{12} :: \dfrac{41}{12} \text{ km}
        no :: No, it does not.
        maybe :: The evidence is mixed.<br>Final answer: maybe
        Not a randomised controlled trial :: Not RCT
        Not RCT :: The study was not a randomized controlled trial
        Non‐randomised study :: Participants were not randomised
        No control group :: The study lacked a control group
        北京 :: 北京市
    """
    check(qa.Overlap(), "correct", table)


def test_overlap_rejects_denials_guesses_and_rivals():
    table = r"""
        Paris :: It isn't Paris, it is Rome
        Paris :: Paris is not the answer
        Paris :: London or Paris
        42 :: 42 is wrong
        42 :: It could be 41, 42, or 43
        5 m :: It is 5 km
        July 4, 1776 :: July 9, 1776
        Mount Whitney :: It is Mount McKinley
        Henry VII :: Henry VIII
        sodium sulfate :: sodium sulfite
        hypertension :: hypotension
        2:1 :: 1:2
        S :: Let's begin.
        Selim I :: I forget
        social and economic equality :: We shall see
        x+1 :: so it must be x+1+y
        yes :: yes or no
        no :: There is no doubt: yes
        RCT :: Not an RCT
        Not a randomised controlled trial :: It was a randomised controlled trial
        Wrong population :: Wrong intervention
        Follow-up less than 6 months :: Follow-up more than 6 months
        Ineligible comparator :: Eligible comparator
        Hepatitis A :: Hepatitis B
        Co :: CO
    """
    check(qa.Overlap(), "incorrect", table)
    # The question may have asked for several.
    check(qa.Overlap(), None, "Paris :: Paris, France\nParis :: Paris, Rome")
    check(qa.Overlap(), "correct", "Paris :: Paris, France", "What is the capital of France?")
    check(qa.Overlap(), None, "Paris :: London, Paris, Rome\nParis :: 1. London<br>2. Paris<br>3. Rome")


def test_overlap_gives_nothing_for_repeating_the_question():
    question = "Which is larger, Paris or Rome?"
    check(qa.Overlap(), "incorrect", f"Paris :: {question}\nParis :: {question.upper()}\nParis :: Rome", question)
    check(qa.Overlap(), "correct", f"Paris :: {question} Paris.", question)


PIECES = [*"019.,-/^{}()$%\\ \n*'", "e", "or", "not", "km", "°", "²", "\\boxed{", "\\frac", "answer is", "İ", "٣", "ß"]
TEXTS = st.one_of(st.text(max_size=30), st.lists(st.sampled_from(PIECES), max_size=10).map("".join))


@given(TEXTS, TEXTS, TEXTS)
def test_any_text_is_graded_and_overlap_never_contradicts_rules(question, reference, answer):
    row = {"question": question, "reference": reference, "answer": answer}
    certain, likely = rules.decide(row), overlap.decide(row)
    assert certain is None or certain.verdict == likely.verdict


@given(st.integers(-(10**9), 10**9).filter(bool), st.integers(-30, 30))
def test_numbers_are_compared_relative_to_their_size(digits, power):
    def verdict(answer):
        return rules.decide({"reference": f"{digits}e{power}", "answer": answer}).verdict

    assert verdict(f"{digits:,} \\times 10^{{{power}}}") == "correct"
    assert verdict(f"{2 * digits}e{power}") == verdict(f"{-digits}e{power}") == "incorrect"


def test_no_text_is_run_as_code(tmp_path):
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    answers = [code, f"${code}$", f"\\boxed{{{code}}}", f"1 {code}", f"x_{{{code}}}", f"\\text{{{code}}}+1"]
    assert (
        verdicts(qa.Rules(), [(reference, answer) for reference in ("x+1", "1 m") for answer in answers]) == [None] * 12
    )
    # The parser holds even for text that it would never be given.
    assert all(checker.compare_maths("x+1", answer, 0) < Match.LIKELY for answer in answers)
    assert not (tmp_path / "ran").exists()


def test_grading_goes_on_after_an_answer_that_never_finishes():
    assert verdicts(qa.Rules(), [("2", TOWER), ("3\\sqrt{2}", "\\sqrt{18}")]) == [None, "correct"]


def test_formulas_as_programs_print_them():
    right = r"""
        sin(x)**2 + C :: -cos(2*x)/2 + C
        2*x**2 + 4*x + C :: 2(x + 1)^2 + C
        x*asin(x) - 1 :: -1 + x \arcsin(x)
        -12*y**3/5 + 7*y**2 - y + 3 :: (3 - y + 7y^{2} - 2.4y^{3})
    """
    check(qa.Overlap(), "correct", right)
    wrong = r"""
        sin(x)**2 + C :: cos(2*x)/2 + C
        C*x + 1 :: C*x + 2
        5*x**10 + 9*x**3/2 + C :: 5*x^10 + 9.5*x^3 + C
        x*asin(x) - sqrt(1 - x**2) :: x*asin(x) + sqrt(1 - x**2)
        2*Integral(x**2*cos(x), x) + C :: 2*x**2*cos(x) + C
    """
    check(qa.Overlap(), "incorrect", wrong)
    check(qa.Overlap(), "incorrect", "6*x**3 + 3*x :: (2x^2 + 1)(3x)", question="Multiply (2*x**2 + 1)*(3*x).")


@pytest.mark.parametrize(
    ("question", "pair"),
    [
        ("Which version of the library added it?", "2.20 :: 2.2"),
        ("Which Python release added match?", "3.10 :: 3.1"),
        ("What is the ICD-9 code for diabetes with ketoacidosis?", "250.10 :: 250.1"),
        ("What is the ICD-9 code for it, uncontrolled?", "250.12 :: 250.1"),
        ("What is the ZIP code of Allston?", "02134 :: 2134"),
        ("Which section covers refunds?", "4.1 :: 4.10"),
        ("On what date does it open?", "6/8 :: 3/4"),
        ("What is 2 to the power 10?", "1024 :: 2^{10}"),
        ("What is ten cubed?", "1000 :: 10^3"),
        ("What is 17 times 23?", r"391 :: 17 \times 23"),
        ("What is 144 divided by 12?", "12 :: 144/12"),
        ("What is the square root of 1.44?", r"1.2 :: \sqrt{1.44}"),
    ],
)
def test_an_identifier_is_no_quantity_and_the_questions_own_sum_is_no_answer(question, pair):
    check(qa.Rules(), None, pair, question)
    check(qa.Overlap(), "incorrect", pair, question)


@pytest.mark.parametrize(
    ("question", "pair", "verdict"),
    [
        ("Welche Fassung von Python brachte match?", "3.10 :: 3.1", None),
        ("Combien font 2 puissance 10 ?", "1024 :: 2^{10}", None),
        ("On what date does it open?", "3/4 :: 4/3", None),
        ("Which version added it?", "3.10 :: 3.10", "correct"),
        ("Which version added it?", "3.10 :: 2.7", "incorrect"),
        ("Which chapter is it in?", "4 :: four", "correct"),
        ("How much does the new edition cost?", "12.50 :: 12.5", "correct"),
        ("What is the mass in kg?", "2.50 :: 2.5", "correct"),
        ("What is the least x^2+y^2 if x^2+2*y^2=1?", "0.5 :: 1/2", "correct"),
        ("A coin is tossed 2 times. How likely is 1 head?", "0.5 :: 1/2", "correct"),
        ("What is 3 divided by 4?", r"3/4 :: \frac{3}{4}", "correct"),
        ("What is 2 to the power 10?", "1024 :: 1,024", "correct"),
        ("What is 2 to the power 10?", "1024 :: 2^{11}", "incorrect"),
    ],
)
def test_rules_still_decide_what_is_certain_of_identifiers_and_sums(question, pair, verdict):
    check(qa.Rules(), verdict, pair, question)


def test_an_option_is_not_picked_by_another_with_its_value():
    question = "Which version added it?\nA. 3.1\nB. 3.10\nC. 2.7"
    assert verdicts(qa.Rules(), [("B", "3.10"), ("B", "3.1")], question) == ["correct", "incorrect"]
