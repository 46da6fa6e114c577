import json

import polars as pl
import pytest
from helpers import answers

import qakit as qa
from qakit.engine.calls import Execution, RowUsage
from qakit.engine.engine import Engine
from qakit.engine.failures import RowFailed
from qakit.graders.structured import ask_for_object, object_schema
from qakit.models.backend import as_backend
from qakit.pipeline.grade import grade_rows, graders_for
from qakit.schema import GRADE

pytestmark = pytest.mark.filterwarnings("ignore::qakit.errors.QakitWarning")


def says(verdict, seen=None):
    def judge(messages):
        if seen is not None:
            seen.append(messages[-1]["content"])
        return json.dumps({"reasoning": "So.", "verdict": verdict})

    return judge


def played(env, reply="\\boxed{Red}"):
    rows = [{"question": "Blood?", "answer": "red", "hint": "H1"}, {"question": "Sky?", "answer": "blue", "hint": "H2"}]
    return qa.run_agent(qa.load_tasks(rows, env=env), lambda messages: reply, progress=False)


def verdicts(runs, grader=None):
    return qa.grade(runs, grader, progress=False).select("grader", "correct").rows()


def broken(row):
    raise KeyError("colour")


@pytest.mark.parametrize(
    "grader", [None, qa.Rules(), [qa.Rules(), qa.Overlap()], qa.Judge(says("unsure"), votes=3), broken]
)
def test_one_row_is_graded_as_its_frame_is(grader):
    runs = answers(*"abcdefgh").with_columns(
        env=pl.lit("pubmedqa"),
        answer=pl.Series(["yes", " YES ", "no", "I would say yes", " ", None, "yes", "yes"]),
        reference=pl.Series(["yes"] * 7 + [None]),
        stop=pl.Series(["answered"] * 5 + ["max_tokens", "error", "answered"]),
    )
    graders = graders_for("pubmedqa", grader)

    rows = Engine(Execution()).run(lambda calls: grade_rows(graders, runs, calls))
    assert pl.DataFrame(rows, schema=GRADE).equals(qa.grade(runs, grader, progress=False).select(*GRADE))


def test_labels_are_matched_exactly_unless_the_environment_has_a_grader():
    plain = qa.Environment("colours", labels=["red", "blue"])
    assert verdicts(played(plain)) == [("exact", True), ("exact", False)]
    lenient = qa.Environment("colours", labels=["red", "blue"], grader=lambda row: row["hint"] == "H2")
    assert verdicts(played(lenient)) == [("<lambda>", False), ("<lambda>", True)]
    assert verdicts(played(lenient), qa.Overlap()) == [("overlap", True), ("overlap", False)]


def test_a_judge_takes_the_environments_prompt_and_the_columns_that_it_names():
    seen = []
    env = qa.Environment("colours", judge_prompt="Given {hint}, is {answer} a {reference}?")
    qa.grade(played(env), qa.Judge(says("correct", seen)), progress=False)
    assert sorted(text[:9] for text in seen) == ["Given H1,", "Given H2,"]


def test_graders_are_keyed_by_environment_or_name():
    first, second = qa.Environment("first"), qa.Environment("second", grader=qa.Overlap())
    runs = pl.concat([played(first), played(second)])
    for key in (first, "first"):
        assert [name for name, _ in verdicts(runs, {key: lambda row: True})] == ["<lambda>"] * 2 + ["overlap"] * 2
    with pytest.raises(qa.QakitError, match="no environment 'frist'"):
        qa.grade(runs, {"frist": qa.Rules()})


def test_an_undefined_environment_is_needed_only_for_its_defaults():
    runs = answers("Paris").with_columns(env=pl.lit("never_defined"))
    assert verdicts(runs, qa.Rules()) == [("rules", True)]
    assert verdicts(runs, qa.Judge(says("correct"), prompt="Be fair."))[0][1] is True
    for grader in (None, qa.Judge(says("correct"))):
        with pytest.raises(qa.QakitError, match="never_defined"):
            qa.grade(runs, grader)


def test_a_key_goes_to_a_copy_of_the_grader(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    (judge,) = graders_for("pubmedqa", qa.Judge(qa.Model("gpt-6-luna", base_url="https://api.openai.com/v1")))
    judge.with_key("given-key").backends[0].require_key("judge")
    with pytest.raises(qa.QakitError, match="needs a key"):
        judge.backends[0].require_key("judge")


def test_an_unreadable_object_is_asked_for_once_more():
    def ask(*replies):
        left = list(replies)
        backend = as_backend(lambda messages: left.pop(0))
        request = {"system": "S", "prompt": "P", "schema": object_schema(cause={"type": "string"})}
        return Engine(Execution()).run(lambda calls: ask_for_object(backend, calls=calls, usage=RowUsage(), **request))

    assert ask("Hmm.", '<think>So.</think>```json\n{"Cause": "\\sqrt 2"}\n```') == {"cause": "\\sqrt 2"}
    with pytest.raises(RowFailed, match="unreadable, twice"):
        ask("Hmm.", "Well.", '{"cause": "late"}')


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[({"choices": bad}, "choices must be") for bad in (None, 3, "ab", ["a"], ["a", "A"], ["a", 1], ["a", " "])],
        *[({"question": bad}, "question must be") for bad in (None, ["a", "b"])],
        *[({"name": bad}, "name must be") for bad in (None, "", 3)],
        ({"name": "correct"}, "'correct' is one of qakit's"),
        ({"name": "grade"}, "'grade_cost_usd' is one of qakit's"),
        ({"judge": qa.Rules()}, "not a Rules"),
    ],
)
def test_tag_names_a_bad_argument(arguments, message):
    with pytest.raises(qa.QakitError, match=message):
        qa.tag(answers("x"), **{"question": "Why?", "choices": ["a", "b"], "judge": says("a"), **arguments})


def test_tags_go_with_their_answers_and_the_users_column_stays():
    runs = played(None).with_columns(tone=pl.lit("mine"))
    for choice in ("calm", "rude"):
        runs = qa.tag(runs, "Tone?", ["calm", "rude"], judge=says(choice), name="tone", progress=False)
    assert runs.select("tone", "source_tone").unique().rows() == [("rude", "mine")]
    assert "tone" in qa.grade(runs, qa.Overlap(), progress=False).columns
    again = qa.run_agent(runs, lambda messages: "Other", progress=False)
    assert [name for name in again.columns if "tone" in name] == ["source_tone"]
