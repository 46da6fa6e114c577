"""What `Overlap` decides, and what it leaves to a judge."""

import polars as pl
import pytest

import qakit as qa
from qakit.adapters.trl import reward_function

FILLER = "".join(
    f"The {people} have studied this for a long time, and there is much to say about how the {people} did so. "
    for people in ("French", "Dutch", "Swiss", "Irish", "Danes", "Poles", "Czechs")
)


def correct(reference, answer, question="What is it?"):
    runs = qa.load_runs(pl.DataFrame({"question": [question], "reference": [reference], "response": [answer]}))
    return qa.grade(runs, [qa.Rules(), qa.Overlap()], progress=False)["correct"].item()


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("This is a commentary, not an original research study.", "The paper is an editorial."),
        ("myocardial infarction", f"{FILLER}She had a heart attack."),
        ("5", f"There were 3 arms. {FILLER}Visit 5 was optional. Each arm had 40 people."),
        ("Mount Whitney", "The highest peak there, as any atlas shows, is Mount McKinley in Alaska."),
    ],
)
def test_what_takes_reading_is_undecided(reference, answer):
    assert correct(reference, answer) is None


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("anthocyanin", f"{FILLER}\n\n**Anthocyanin** builds up.\n\nOthers:\n- carotene, lutein, or tannin\n\nMore?"),
        ("Danube", f"Some say the Rhine, the Elbe or the Seine. {FILLER}The city lies on the Danube."),
        ("1889", f"{FILLER}The tower opened in 1889. It still stands."),
        ("This is a narrative review, not a trial.", f"{FILLER}It is a narrative review rather than a trial."),
        ("only x=0", "x is 0"),
        ("Paris", "La capitale est Paris."),
        ("AB+", "Her blood type is AB positive."),
        ("C++", "It was written in C++."),
    ],
)
def test_a_plain_match_is_accepted_in_any_reply(reference, answer):
    assert correct(reference, answer) is True


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("1889", f"{FILLER}The tower opened in 1890."),
        ("B", f"{FILLER}So it is option C."),
        ("B", "Option B needs one more look. " * 12),
        ("x^2 + 1", f"{FILLER}So we get $x^2 + 2$."),
        (r"$\lfloor\frac{4 t-3}{9}\rfloor$", r"\boxed{\lfloor\frac{4 t-3}{7}\rfloor}"),
        (r"$r s-\lfloor r / 5\rfloor$", r"\boxed{r s-\lfloor r / 7\rfloor}"),
        (r"\lceil \frac{n+2}{3} \rceil", r"\lceil \frac{n+2}{5} \rceil"),
        ("dill, mint, sage, thyme", "dill, mint, sage, fennel"),
        ("factor of 3", r"\frac{3}{x}"),
        ("only x=0", "It is below zero."),
        ("AB+", "AB-"),
        ("O-", "Her blood type is O+."),
        ("A", "A+"),
        ("B+", "B"),
        ("type O negative", "type O positive"),
        ("C++", "C#"),
        ("C", "It was written in C++."),
        ("CD4+ T cells", "CD4- T cells"),
        ("B♭ major", "B major"),
        ("Na+", "Na"),
        ("A*", "A"),
        ("A", "A*"),
        ("α-amylase", "β-amylase"),
        ("L-dopa", "D-dopa"),
        ("(+)-menthol", "(-)-menthol"),
        ("π+ meson", "π- meson"),
    ],
)
def test_another_number_option_formula_or_sign_is_wrong(reference, answer):
    assert correct(reference, answer) is False


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("Danube", "Rhine Danube Elbe Seine Volga Thames"),
        ("Danube", "danube rhine elbe"),
        ("Danube", "It could be Rhine Danube Elbe Seine."),
        ("Danube", "the Rhine and the Danube"),
        ("Danube", "Rhine/Danube"),
        ("Danube", "Danube, Rhine"),
        ("Danube", "Rhine, Danube"),
        ("Danube", "The answer is Danube, Rhine."),
        ("Danube", r"\boxed{Danube; Rhine}"),
        ("1889", "1889, 1890"),
        ("Danube", "Danube, Rhine, Elbe"),
        ("Danube", "- Rhine\n- Danube\n- Elbe"),
        ("Danube", "It is the Rhine. It is the Danube. It is the Elbe."),
        ("Danube", "Rivers that come to mind include the Danube, the Rhine and the Elbe."),
        ("Mount Whitney", "Mount Whitney or Mount Elbert"),
        ("Jane Austen", "Mary Shelley Jane Austen George Eliot"),
        ("1889", "1887 1888 1889 1890"),
        ("1889", "1888, 1889, 1890"),
        ("x + 1", "x + 1 or 2x or x^2"),
        ("北京", "上海 北京 广州"),
        ("北京", "北京上海"),
        ("Danube", "Danube Rhine"),
        ("Danube", "rhine Danube"),
        ("Danube", "Danube (Rhine)"),
        ("Danube", "Danube & Rhine"),
        ("Danube", "Danube the Rhine the Elbe"),
        ("Danube", "It is the Danube and the Rhine."),
        ("Danube", "Probably the Danube but it could be the Rhine"),
        ("mercury", "mercury gallium"),
        ("mercury", "mercury-gallium"),
        ("mercury", "It is mercury. It is gallium."),
        ("Москва", "Москва Киев"),
        ("Jane Austen", "Austen Dickens"),
        ("1889", "1889 1890"),
        ("1889", "1880-1889"),
        ("12", "12 apples 13 apples"),
        ("5 m", "5 m 6 m"),
    ],
)
def test_a_list_of_guesses_is_never_right_or_paid(reference, answer):
    assert not correct(reference, answer)
    reward = reward_function("general_reasoner", judge="offline")
    assert reward([answer, reference], question=["What is it?"] * 2, reference=[reference] * 2) == [0, 1]


@pytest.mark.parametrize(
    ("question", "reference", "answer", "right"),
    [
        ("What is the capital of Peru?", "Lima", "The capital of Peru is Lima Quito.", None),
        ("What is the capital of Peru?", "Lima", "Lima Peru", True),
        ("Which of Mars, Venus and Earth is hottest?", "Venus", "Venus Mars", None),
        ("Which of Mars, Venus and Earth is hottest?", "Venus", "Venus is hotter than Mars.", True),
        ("Which peak is highest?", "Everest", "Probably Mount Everest", True),
        ("Who found radium?", "Marie Curie", "Marie Salomea Curie", True),
        ("In which year did it open?", "1889", "March 31, 1889", True),
        ("Which is noble?\nA. red oxygen\nB. neon gas", "B", "I would take neon gas here", True),
        ("Which is noble?\nA. red oxygen\nB. neon gas", "B", "I would take the gas that is neon", None),
        ("Which is noble?\nA. red oxygen\nB. neon gas", "B", "I would take neon gas and red oxygen", False),
    ],
)
def test_a_second_name_is_a_guess_unless_something_explains_it(question, reference, answer, right):
    assert correct(reference, answer, question) is right


@pytest.mark.parametrize(
    ("question", "reference", "answer", "right"),
    [
        ("What was the firm's capex (in USD millions)?", "1320", "Capex was $1,320 million.", True),
        ("What were its assets, in billions of dollars?", "4.6", "It held $4.6 billion in assets that year.", True),
        ("What were its assets, in billions of dollars?", "4.6", "The firm's assets are $4.6 million.", False),
        ("What were its assets?", "4.6", "The firm's assets are $4.6 billion.", False),
    ],
)
def test_a_sentence_may_repeat_the_scale_that_the_question_sets(question, reference, answer, right):
    assert correct(reference, answer, question) is right
