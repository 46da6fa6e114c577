import json

import polars as pl
import pytest
from helpers import messages_dtype
from hypothesis import given
from hypothesis import strategies as st
from simulations import graded

import qakit as qa

REVIEW = "https://pmc.ncbi.nlm.nih.gov/articles/PMC1234567/"
REASON = "Not a randomised controlled trial"


def modes(frame):
    return qa.failure_modes(frame)["failure_mode"].to_list()


def test_modes_of_any_environment():
    rows = [
        (None, "error", None, "error"),
        (None, "skipped", None, "ungraded"),
        (None, "answered", None, "ungraded"),
        (True, "max_tokens", "correct", "correct"),
        (False, "max_tokens", "no_answer", "truncated"),
        (False, "max_turns", "no_answer", "max_turns"),
        (False, "refused", "no_answer", "refusal"),
        (False, "no_answer", "no_answer", "no_answer"),
        (False, "answered", "unsure", "unsure"),
        (False, "answered", "incorrect", "wrong_answer"),
    ]
    correct, stop, verdict, expected = map(list, zip(*rows, strict=True))
    frame = graded(correct, stop=stop, verdict=verdict, reference="Paris", answer="Rome")
    assert modes(frame) == expected
    assert modes(frame.clear()) == []
    assert qa.failure_modes(frame).drop("failure_mode", "suspect_reference", "symptoms").equals(frame)


SPEEDS = ["2.5 m/s", "7 m/s", "9 m/s"]
MUSING = (
    "The speed follows from the distance and the time, but the distance depends on the slope of the track, which would "
    "have to be measured first. Friction matters too, and so does the wind."
)
REPLIES = [
    ("The cart rolls on, so we add one. " * 30 + "The cart", "loop"),
    (f"{MUSING} We divide the distance by the time, which gives us the", "truncated"),
    ("The speed of a cart on a level track depends upo", "truncated"),
    ("The cart covers the track in four seconds. So its speed is 10 / 4 = 2", "truncated"),
    ("The cart covers the whole track in four seconds. T", "truncated"),
    ("I'm sorry, but I can't help with that.", "refusal"),
    ("The cart is fast. The answer is (F).", "not_an_option"),
    (MUSING, "not_an_option"),
    ("The speed is 10 / 4 = 2.5 m/s. The answer is (B).", "answer_contradicts_working"),
    ("The cart is fast. The answer is (B).", None),
    ("The cart is fast. " + "The answer is (B). " * 30, None),
]


@pytest.mark.parametrize("env", [None, "general_reasoner", "carts"])
def test_symptoms_name_the_failure_in_every_environment(env):
    task = {"question": "How fast is the cart?", "reference": "C", "options": SPEEDS}
    if env == "carts":
        qa.Environment("carts")
    runs = qa.load_runs([{**task, "response": reply} for reply, _ in REPLIES])
    frame = qa.grade(runs, lambda row: False, progress=False).with_columns(env=pl.lit(env, pl.String))
    finished = "wrong_answer" if env == "carts" else "wrong_choice"
    assert modes(frame) == [mode or finished for _, mode in REPLIES]
    assert set(modes(frame.with_columns(correct=True))) == {"correct"}


@pytest.mark.parametrize(
    "ending",
    ["The closest is (B), I suppose.", "That leaves 7 m/s, more or less.", "I pick 7 m/s", "That leaves B", "\nB"],
)
def test_an_option_named_in_passing_was_chosen(ending):
    frame = graded([False], reference="C", answer=f"{MUSING} {ending}").with_columns(options=SPEEDS)
    assert modes(frame)[0] in ("wrong_choice", "wrong_answer")


def test_an_environment_keeps_its_own_modes():
    own = {"loop": pl.col("answer").str.contains("cart")}
    qa.Environment("own_carts", failure_modes=own)
    frame = graded([False] * 2, env="own_carts", reference="C", answer=["The cart is fast. The answer is (F).", "F"])
    assert modes(frame.with_columns(options=SPEEDS)) == ["loop", "not_an_option"]


def lookup(result, answer, reference="Oslo"):
    messages = [{"role": "user", "content": "Where was she born?"}]
    if result:
        call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "1", "content": result})
    messages.append({"role": "assistant", "content": answer})
    return {"question": "Where was she born?", "reference": reference, "messages": messages}


def test_modes_of_any_agent_with_tools():
    cases = [
        (lookup(None, "Rome"), "never_looked"),
        (lookup("She lived in Rome.", "Rome"), "never_saw"),
        (lookup("Error: no page named Oslo", "Rome"), "never_saw"),
        (lookup("Born in Oslo, she lived in Rome.", "Rome"), "saw_and_missed"),
        (lookup("Born in Oslo, she lived in Rome.", "It is Oslo or Rome. The answer is Rome."), "saw_and_missed"),
        (lookup("Born in Oslo.", "She was born in Oslo."), "wrong_answer"),
        (lookup("She lived in Rome.", "no", reference="yes"), "wrong_answer"),
        (lookup("Born in Oslo.", "Rome", reference="In the city that is the capital of Norway"), "wrong_answer"),
        (lookup("She lived in Rome.", "I don't know."), "refusal"),
    ]
    frame = qa.grade(qa.load_runs([row for row, _ in cases]), lambda row: False, progress=False)
    assert modes(frame) == [mode for _, mode in cases]
    assert modes(frame.head(1)) == ["wrong_answer"]  # nothing shows that it had tools


def test_pubmedqa_modes():
    frame = graded([False] * 3, env="pubmedqa", reference=["maybe", "no", "no"], answer=["yes", "maybe", "yes"])
    assert modes(frame) == ["overconfident", "hedged", "opposite"]


@pytest.mark.parametrize(
    ("reference", "answer", "mode"),
    [
        ("100", "103", "near_miss"),
        ("2.5 km", "2450 m", "near_miss"),
        ("$1,200.50", "x = 1190", "near_miss"),
        ("100", "110", "wrong_answer"),
        ("-981.7 J", "981.7 J", "wrong_sign"),
        (r"\frac{1}{2}", "-0.5", "wrong_sign"),
        ("1.6e-19 C", r"1.6 \times 10^{-16} C", "wrong_scale"),
        ("5 km", "500 m", "wrong_scale"),
        ("12%", "1.2%", "wrong_scale"),
        ("12%", "12", "wrong_scale"),
        ("5 km", "5 m", "wrong_unit"),
        ("5 kg", "5 N", "wrong_unit"),
        ("$5", "€5", "wrong_unit"),
        ("5 m", "5 meters", "wrong_answer"),
        ("0", "0.001", "wrong_answer"),
        ("B", "(C) the mitochondria", "wrong_choice"),
        ("B", "b", "wrong_answer"),
        ("C. Baxter Kruger", "A. A. Milne", "wrong_answer"),
    ],
)
def test_general_reasoner_modes(reference, answer, mode):
    assert modes(graded([False], reference=reference, answer=answer)) == [mode]


def test_an_option_given_in_words_is_a_choice():
    frame = graded([False], question="How many? A) 100 B) 101 C) 7", reference="100", answer="101")
    assert modes(frame) == ["wrong_choice"]


QUANTITIES = st.from_regex(r"-?\$?\d{1,3}(\.\d)?(e-?\d{1,3})?(%| m| km| °C| K| cats)?", fullmatch=True) | st.text()


@given(QUANTITIES, QUANTITIES)
def test_any_wrong_answer_gets_a_documented_mode(reference, answer):
    assert f"`{modes(graded([False], reference=reference, answer=answer))[0]}`" in qa.failure_modes.__doc__


def test_a_reference_is_suspect_when_nearly_every_run_gives_the_same_other_answer():
    answers = {"agree": "bbbBa", "scatter": "bcdbb", "right": "aaaaa"}
    letters = list("".join(answers.values()))
    tasks = [task for task in answers for _ in range(5)]
    frame = graded(
        [each == "a" for each in letters], task_id=tasks, run=list("12345") * 3, answer=letters, reference="a"
    )
    assert qa.failure_modes(frame)["suspect_reference"].to_list() == [True] * 5 + [False] * 10
    one_run = graded([False] * 5, task_id="t", answer="b", reference="a")
    assert not qa.failure_modes(one_run)["suspect_reference"].any()


def episode(*results, review=REVIEW, right=False):
    messages = [{"role": "user", "content": "Why?"}]
    for number, (tool, url, text) in enumerate(results):
        call = {"id": str(number), "name": tool, "arguments": json.dumps({"url": url})}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "name": tool, "tool_call_id": str(number), "content": text})
    columns = {"review_url": review, "excluded_study_ref": "El‐Amin 2020", "reference": REASON, "answer": "x"}
    frame = graded([right], env="source_quality", **columns)
    return modes(frame.with_columns(messages=pl.Series([messages], dtype=messages_dtype())))[0]


def hit(url, snippet=""):
    return "web_search", None, f"1. A review\nURL: {url}\n{snippet}"


def page(text, url=REVIEW):
    return "fetch_url", url, f"URL: {url}\nPage 2 of 9\n{text}"


@pytest.mark.parametrize(
    ("review", "url", "same"),
    [
        (REVIEW, "http://www.ncbi.nlm.nih.gov/pmc/articles/pmc1234567?report=classic#s3", True),
        (REVIEW, "https://europepmc.org/article/PMC/1234567", True),
        (REVIEW, "https://pmc.ncbi.nlm.nih.gov/articles/PMC12345678/", False),
        (
            "https://doi.org/10.1002/14651858.CD010254.pub2",
            "cochranelibrary.com/10.1002%2F14651858.CD010254/full",
            True,
        ),
        ("https://reviews.example/a", "http://www.reviews.example/a/?utm_source=x#top", True),
        ("https://reviews.example/?id=1", "https://reviews.example/?id=2", False),
    ],
)
def test_a_review_is_found_under_any_form_of_its_address(review, url, same):
    assert episode(hit(url), review=review) == ("review_not_opened" if same else "review_not_found")


@pytest.mark.parametrize(
    ("results", "mode"),
    [
        ([("fetch_url", REVIEW, "Error: no such page")], "review_not_opened"),
        ([page(f"Jones 2019 | {REASON}")], "reason_not_reached"),
        ([page(f"El-Amin 2020a | {REASON}")], "reason_not_reached"),
        ([page("El-Amin 2020 {published data only} Zinc: a randomised controlled trial")], "reason_not_reached"),
        ([page(f"EL-AMIN\u00a02020 {REASON}")], "misread"),
        ([page("El-Amin 2020"), page(REASON)], "misread"),
        ([page("El-Amin 2020 This trial was controlled but not randomized")], "misread"),
        ([page("| [El-Amin 2020](#ref3) | Not RCT |")], "misread"),
        ([page("PMCID: PMC1234567. Abstract", url="https://doi.org/10.1/x")], "reason_not_reached"),
    ],
)
def test_the_reason_counts_as_seen_only_beside_its_study(results, mode):
    assert episode(*results) == mode
    assert episode(*results, right=True) == ("correct" if mode == "misread" else "guessed")


def test_answers_without_a_transcript_get_no_step():
    assert modes(graded([True, False], env="source_quality", reference="a", answer="b")) == ["correct", "wrong_answer"]


def scripted(task, steps, answer):
    """Make an agent that takes these steps, whatever it is told, and then submits."""
    url, label = task["review_url"], task["excluded_study_ref"]
    calls = {
        "search": ("web_search", {"query": task["research_question"]}),
        "stray": ("web_search", {"query": "xylophone"}),
        "mistype": ("fetch_url", {"url": url + "-x"}),
        "open": ("fetch_url", {"url": url}),
        "guess": ("fetch_url", {"url": url, "find": f"{label} was {task['reference']}"}),
        "find": ("fetch_url", {"url": url, "find": label}),
    }
    script = [*(calls[step] for step in steps), ("submit_answer", {"explanation": "", "answer": answer})]

    def agent(messages):
        turn = sum(message["role"] == "assistant" for message in messages)
        name, arguments = script[turn]
        return {
            "role": "assistant",
            "tool_calls": [{"id": str(turn), "name": name, "arguments": json.dumps(arguments)}],
        }

    return agent


@pytest.mark.parametrize(
    ("steps", "right", "mode"),
    [
        ([], False, "never_searched"),
        (["stray"], False, "review_not_found"),
        (["search"], False, "review_not_opened"),
        (["search", "mistype"], False, "review_not_opened"),
        (["search", "open"], False, "reason_not_reached"),
        (["search", "guess"], False, "reason_not_reached"),
        (["search", "open", "find"], False, "misread"),
        (["find"], False, "misread"),
        ([], True, "guessed"),
        (["search", "open"], True, "guessed"),
        (["search", "find"], True, "correct"),
    ],
)
def test_a_scripted_agent_is_given_the_step_it_missed(steps, right, mode):
    tasks = qa.load_tasks("source_quality", split="starter").gather_every(9)
    for task in tasks.iter_slices(1):
        row = task.row(0, named=True)
        runs = qa.run_agent(task, scripted(row, steps, row["reference"] if right else "It rained"), progress=False)
        assert modes(qa.grade(runs, lambda row: row["answer"] == row["reference"], progress=False)) == [mode]


@pytest.mark.parametrize("reply", [None, "The answer is A."])
def test_a_replaced_answer_counts_and_its_old_final_answer_does_not(reply):
    frame = graded([False] * 3, task_id="t", run=list("123"), reference="100", answer=["103", "-100", "Answer: 1000"])
    stale = frame.with_columns(response=pl.lit(reply, pl.String), final_answer=pl.lit("A"))
    found = qa.failure_modes(stale)
    assert found["failure_mode"].to_list() == ["near_miss", "wrong_sign", "wrong_scale"]
    assert not found["suspect_reference"].any()
    assert found["final_answer"].to_list() == ["A"] * 3
    assert qa.failure_modes(stale.with_columns(answer=pl.lit("7"), final_answer="run"))["suspect_reference"].all()


def test_an_option_in_words_joins_the_votes_for_its_letter():
    answers = ["B", "(B)", "B", "Rome", "C", "B", "B", "C", "Rome", "C"]
    frame = graded([False] * 10, task_id=list("sssssttttt"), run=list("12345") * 2, reference="A", answer=answers)
    frame = frame.with_columns(options=["Paris", "Rome", "Oslo"], final_answer="answer")
    assert qa.failure_modes(frame)["suspect_reference"].to_list() == [True] * 5 + [False] * 5


def test_a_reference_is_suspect_only_where_another_is_proposed():
    frame = graded([False] * 6, task_id=list("sssttt"), run=list("123") * 2, reference="7", answer=list("777888"))
    frame = frame.with_columns(question="task_id")
    assert qa.failure_modes(frame)["suspect_reference"].to_list() == [False] * 3 + [True] * 3
    assert dict(qa.summarize_tasks(frame)["task_id", "proposed_reference"].rows()) == {"s": None, "t": "8"}
