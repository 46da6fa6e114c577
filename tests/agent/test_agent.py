"""Tool arguments, messages, endings, and what an environment gives the agent."""

import json
import pickle
import warnings

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import call

import qakit as qa
from qakit.agent.ending import outcome
from qakit.agent.tools import from_function
from qakit.envs import environment
from qakit.errors import QakitWarning
from qakit.messages import read_messages, to_chat
from qakit.pipeline.run_agent import agent_for
from qakit.replies import read_label

QUESTIONS = [{"question": "What is 3 + 4?", "answer": "7"}]


def python(code: str) -> str:
    """Run code."""
    return code


PYTHON = from_function(python)


def run(tasks, model, **options):
    return qa.run_agent(tasks, model, progress=False, **options).row(0, named=True)


def use_once(tool, **arguments):
    """A model that calls one tool and then answers."""
    return lambda messages: "\\boxed{7}" if messages[-1]["role"] == "tool" else call(tool, **arguments)


def results(row):
    return [message["content"] for message in row["messages"] if message["role"] == "tool"]


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes").mkdir()
    for number in range(12):
        (tmp_path / "notes" / f"{number}.txt").write_text(f"Otters, part {number}.")
    return tmp_path / "notes"


def test_code_reaches_a_tool_as_it_was_written():
    code = "v = 3\nu = 4\n\ttext = r'\\d'"
    assert results(run(qa.load_tasks(QUESTIONS), use_once("python", code=code), tools=[python])) == [code]


@given(
    st.lists(st.sampled_from([*"\n\t\r\f\b\\\"'`é,}", "u", "imes", "rac", "ight", "abla", "o ", "ext"])).map("".join)
)
def test_valid_json_arrives_unchanged(code):
    once = json.dumps({"code": code})
    assert PYTHON.arguments(once) == PYTHON.arguments(json.dumps(once)) == {"code": code}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'{"code": "v = 3\nu = 4",}', "v = 3\nu = 4"),
        (r"{'code': 'a = 1\nb = 2'}", "a = 1\nb = 2"),
        (r'{"code": "import re\nre.split(\"\d\", s)"}', 'import re\nre.split("\\d", s)'),
        (r'{"code": "\alpha \times \frac{1}{2}"}', r"\alpha \times \frac{1}{2}"),
    ],
)
def test_near_json_is_repaired(written, meant):
    assert PYTHON.arguments(written) == {"code": meant}


@pytest.mark.parametrize("latex", [r"\nu", r"2 \times 3", r"\frac{1}{2}"])
@pytest.mark.parametrize("comma", ["", ","])
def test_an_answer_is_read_as_latex(latex, comma):
    tool = environment("general_reasoner").answer_format.tool
    assert tool.arguments(f'{{"answer": "{latex}"{comma}}}') == {"answer": latex}


def test_search_on_tasks_that_do_not_search(notes):
    tasks = qa.load_tasks(QUESTIONS)
    for search in (True, qa.Library(notes)):
        with pytest.raises(qa.QakitError, match=r"general_reasoner have no search.*search=True"):
            run(tasks, lambda messages: "7", search=search)
    for nonsense in (12345, 0, "tavily", []):
        with pytest.raises(qa.QakitError, match="search must be False"):
            run(tasks, lambda messages: pytest.fail("no call may be made"), search=nonsense)


def test_search_is_no_cause_for_a_warning_where_it_is_off_or_some_tasks_use_it(notes):
    tasks = qa.load_tasks(QUESTIONS)
    mixed = pl.concat([tasks, qa.load_tasks("source_quality", split="starter", n=1)], how="diagonal_relaxed")
    with warnings.catch_warnings(action="error", category=QakitWarning):
        run(tasks, lambda messages: "7", search=False)
        run(mixed, lambda messages: "7", search=qa.Library(notes))


@pytest.mark.parametrize(("count", "described"), [(3, "five"), (5, "five"), (10, "10")])
def test_the_agent_sees_all_of_a_librarys_results(notes, count, described):
    tasks = qa.load_tasks(QUESTIONS, env=qa.Environment("otters", search=True))
    row = run(tasks, use_once("web_search", query="otters"), search=qa.Library(notes, results=count))
    assert results(row)[0].count("URL: ") == count
    about = json.loads(row["config"])["tools"][0]["description"]
    assert about == f"Search for documents. Gives {described} titles, URLs and snippets."


def test_a_wrapper_around_a_library_is_not_bypassed(notes):
    class FirstOnly:
        library = qa.Library(notes)
        cache_key = None

        def __getattr__(self, name):
            return getattr(self.library, name)

        def search(self, query):
            return self.library.search(query)[:1]

    tasks = qa.load_tasks(QUESTIONS, env=qa.Environment("otters", search=True))
    assert results(run(tasks, use_once("web_search", query="otters"), search=FirstOnly()))[0].count("URL: ") == 1


def test_a_library_takes_an_encoding(tmp_path):
    (tmp_path / "a.txt").write_bytes("Выдры".encode("koi8-r"))
    for encoding in ("koi8-r", "latin-1"):
        library = pickle.loads(pickle.dumps(qa.Library(tmp_path / "a.txt", encoding=encoding)))
        text = "Выдры".encode("koi8-r").decode(encoding)
        assert library.fetch(library.search(text)[0]["url"]) == text


@pytest.mark.parametrize(
    ("env", "reply", "answer", "stop"),
    [
        ("general_reasoner", "So \\boxed{7}. To check this, we", "7", "answered"),
        ("general_reasoner", "So \\boxed{7", None, "max_tokens"),
        ("general_reasoner", "<think>Maybe \\boxed{7}, or", None, "max_tokens"),
        ("general_reasoner", "The sum is 7, unless", None, "max_tokens"),
        ("pubmedqa", "<think>Hm.</think>\\boxed{Yes} since the", "yes", "answered"),
        ("pubmedqa", "The answer is yes. But", None, "max_tokens"),
    ],
)
def test_a_cut_off_reply_reads_the_same_live_loaded_and_played_elsewhere(env, reply, answer, stop):
    tasks = qa.load_tasks(env, split="starter", n=1)
    live = run(tasks, lambda messages: {"message": {"content": reply}, "finish_reason": "length"})
    rows = [{"task_id": tasks["task_id"][0], "response": reply, "stop": "length"}]
    loaded = qa.load_runs(rows, tasks=tasks).row(0, named=True)
    played = outcome(environment(env).answer_format, read_messages(reply, "assistant"), cut_off=True)
    assert [(row["answer"], row["stop"]) for row in (live, loaded, played)] == [(answer, stop)] * 3


def test_an_environment_brings_its_tools_reader_and_turns():
    env = qa.Environment("sums", tools=[python], read_answer=lambda text: text.split()[-1], max_turns=2)
    tasks = qa.load_tasks(QUESTIONS, env=env)
    row = run(tasks, lambda messages: "<think>8?</think>It is 7" if len(messages) > 2 else call("python", code="3+4"))
    assert (results(row), row["answer"]) == (["3+4"], "7")
    assert [tool["name"] for tool in json.loads(row["config"])["tools"]] == ["python"]
    row = run(tasks, lambda messages: call("python", code="3+4"))
    assert (row["turns"], row["stop"]) == (2, "max_turns")
    assert list(agent_for(env).tools) == ["python"]


@pytest.mark.parametrize(("mistake", "said"), [(int, "raised ValueError"), (str.split, "returned a list")])
def test_a_faulty_reader_is_named(mistake, said):
    env = qa.Environment("sums", read_answer=lambda text: mistake(text) if text == "seven" else None)
    with pytest.raises(qa.QakitError, match=f"'sums': read_answer {said}.*seven"):
        run(qa.load_tasks(QUESTIONS, env=env), lambda messages: "seven")


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("\\boxed{\\text{not enough info}}", "Not enough info"),
        ("The answer is **not enough info**.", "Not enough info"),
        ("Answer: 1.", "1"),
        ("Answer: 1.5", None),
        ("\\boxed{C*}", "C*"),
        ("\\boxed{c}", None),
        ("Answer: C, or 1", None),
    ],
)
def test_any_labels_are_read(reply, label):
    assert read_label(reply, ("Not enough info", "1", "C", "C*")) == label


@pytest.mark.parametrize(
    "spelt",
    [
        {"id": "a", "type": "function", "function": {"name": "add", "arguments": '{"x": 1}'}},
        {"id": "a", "name": "add", "arguments": {"x": 1}},
        {"id": "a", "function": "add", "arguments": {"x": 1}},
        json.dumps({"id": "a", "name": "add", "arguments": '{"x": 1}'}),
    ],
)
def test_every_spelling_of_a_call_reads_alike_and_survives_export(spelt):
    asked = {"role": "assistant", "reasoning_content": "Hm.", "content": [{"text": "Adding."}], "tool_calls": [spelt]}
    messages = read_messages([asked, {"role": "tool", "tool_call_id": "a", "content": "2"}])
    assert messages[0]["content"] == "<think>Hm.</think>Adding."
    assert messages[0]["tool_calls"] == [{"id": "a", "name": "add", "arguments": '{"x": 1}'}]
    assert messages[1]["name"] == "add"
    assert read_messages(to_chat(messages)) == messages


def test_arguments_nested_too_deeply_are_the_models_mistake():
    def total(numbers: list) -> int:
        """Add up."""
        return sum(numbers)

    nested = call("total")
    nested["tool_calls"][0]["function"]["arguments"] = '{"numbers": ' + "[" * 700 + "]" * 700 + "}"
    runs = qa.run_agent(qa.load_tasks(QUESTIONS), lambda messages: "7" if messages[2:] else nested, tools=[total])
    assert runs["messages"][0][3]["content"] == "Error: The arguments are nested too deeply."
    assert runs["answer"][0] == "7"
