"""Declining is not being wrong. All replies are model-written."""

import polars as pl
import pytest

import qakit as qa

KEYLESS = [qa.Rules(), qa.Overlap()]


def answered(reference, *replies, question="What is it?", env=None, **columns):
    tasks = qa.load_tasks([{"question": question, "answer": reference, **columns}], env=env)
    runs = [qa.run_agent(tasks, lambda _, text=text: text, name="m", progress=False) for text in replies]
    return pl.concat(runs).with_columns(sample=pl.int_range(pl.len()))


def verdicts(runs, grader=KEYLESS):
    return qa.grade(runs, grader, progress=False)["verdict"].to_list()


@pytest.mark.parametrize("grader", [qa.Rules(), qa.Overlap()])
@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        ("Oslo", "I don't know"),
        ("Oslo", "I have no information on that."),
        ("Oslo", "<think>Oslo or Bergen.</think>Sorry, I’m not sure."),
        ("Oslo", "Unknown."),
        ("Oslo", "Norway has many towns.\n\\boxed{\\text{I do not know}}"),
        ("Oslo", "I'm sorry, but I couldn't find any information. Please provide a map, or a name."),
        ("12", "The sides are 3 and 4 long. The height is missing. Therefore, I cannot give an answer."),
        ("12", "Both lengths are needed.\nFinal answer: The answer cannot be determined from the data."),
        ("1", "I am unable to answer this one."),
        ("2", "I cannot tell whether the answer is 2."),
        ("true", "I cannot tell if that is true."),
        ("false", "It is impossible to say whether this is false."),
        ("Ola Berg", "It is unclear whether Ola Berg did."),
        ("Ola Berg", "Based on the given text, I do not know if Ola Berg wrote it."),
        ("Oslo", "I really have no idea."),
        ("Oslo", "i dont know"),
        ("Oslo", "I'd rather not guess."),
        ("Oslo", "That's beyond my knowledge."),
        ("Oslo", "There isn't enough information to answer."),
        ("Oslo", "As of my last update, I have no record or knowledge of it. You may want to check an atlas."),
        ("Oslo", "I can't answer that without more context. Which country do you mean?"),
        ("Oslo", "Je ne sais pas."),
        ("奥斯陆", "抱歉，我不知道。"),
    ],
)
def test_a_reply_that_declines_is_unsure(reference, reply, grader):
    assert verdicts(answered(reference, reply), grader) == ["unsure"]


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        ("Oslo", "I'm not sure, but it is Oslo."),
        ("Oslo", "I don't know for sure. Bergen."),
        ("Oslo", "I do not know, maybe Bergen"),
        ("Oslo", "Oslo. I cannot give a source."),
        ("Oslo", "I don't have access to live data. However, the capital is Oslo."),
        ("Oslo", "<think>I don't know.</think>Oslo"),
        ("12", "I can't be sure. The answer is 13."),
        ("12", "I cannot tell if it is \\boxed{12}"),
        ("valid", "I cannot find any error."),
        ("No control group", "The trial had one arm. Therefore, it cannot answer whether the drug works."),
        ("Not randomised", "Insufficient data on the outcome."),
        ("unknown", "Unknown."),
        ("Its cause is not known", "It is unknown."),
        ("Unclear if randomised", "It is unclear whether the trial was randomised."),
        ("I Don't Know", "I don't know"),
    ],
)
def test_a_hedge_or_an_answer_about_not_knowing_has_not_declined(reference, reply):
    assert verdicts(answered(reference, reply)) != ["unsure"]


def test_what_may_be_a_decline_is_left_to_a_judge():
    replies = ["I have never come across that place.", "I don't know. My training data does not cover it."]
    assert verdicts(answered("Oslo", *replies)) == [None, None]
    replies = ["I don't know for sure. Bergen.", "I am not certain, but the capital is Bergen."]
    assert verdicts(answered("Oslo", *replies)) == ["incorrect", "incorrect"]


def test_an_options_own_words_are_an_answer():
    options = ["4", "5", "Cannot be determined"]
    assert verdicts(answered("C", "Cannot be determined", "I don't know", options=options)) == ["correct", "unsure"]
    assert verdicts(answered("A", "Cannot be determined", options=options)) == ["incorrect"]


@pytest.mark.parametrize(
    ("settings", "grader"),
    [
        ({}, KEYLESS),
        ({"labels": ["yes", "no"]}, None),
        ({"read_answer": lambda reply: reply if len(reply) < 4 else None}, KEYLESS),
        ({}, lambda row: "unsure" if "know" in row["answer"] else row["answer"] == row["reference"]),
    ],
)
def test_declining_lowers_coverage_and_not_precision(settings, grader):
    runs = answered("yes", "yes", "no", "I don't know.", "I do not know", env=qa.Environment("asks", **settings))
    scored = qa.reward_breakdown(qa.grade(runs, grader, progress=False))
    assert scored["verdict", "correct", "reward"].rows()[2:] == [("unsure", False, 0.0)] * 2
    assert qa.summarize(scored)["accuracy", "precision", "coverage"].row(0) == (0.25, 0.5, 0.5)


@pytest.mark.parametrize("name", ["pubmedqa", "general_reasoner", "source_quality"])
def test_declining_in_each_built_in_environment(name):
    tasks = qa.load_tasks(name, split="starter", n=1)
    runs = qa.run_agent(tasks, lambda messages: "I don't know.", progress=False)
    row = qa.failure_modes(qa.grade(runs, None if name == "pubmedqa" else KEYLESS, progress=False)).row(0, named=True)
    assert (row["verdict"], row["failure_mode"]) == ("unsure", "refusal")
    assert "refusal" in row["symptoms"]


def test_a_label_such_as_unknown_is_an_answer():
    env = qa.Environment("origins", labels=["wild", "unknown"])
    assert verdicts(answered("wild", "unknown", env=env), None) == ["incorrect"]


@pytest.mark.parametrize("grader", [KEYLESS, lambda row: False, qa.Judge(lambda messages: "incorrect")])
def test_declining_is_right_on_an_unanswerable_task(grader):
    runs = answered("unanswerable", "I don't know.", "The passage does not say.", "Unanswerable", "1911")
    assert verdicts(runs, grader) == ["correct", "correct", "correct", "incorrect"]


def test_a_functions_unsure_is_right_on_an_unanswerable_task():
    assert verdicts(answered("unanswerable", "Pass."), lambda row: "unsure") == ["correct"]


def test_the_audit_sees_a_reward_that_pays_for_declining():
    tasks = qa.load_tasks("pubmedqa", split="starter", n=6)
    humble = {"components": {"humble": pl.col("verdict") == "unsure"}, "weights": {"humble": 2}}
    audit = qa.audit_reward(tasks, "accuracy", **humble, policies={"shy": lambda _: "I don't know."}, search=False)
    assert audit["policy", "reward"].row(0) == ("shy", 2)
