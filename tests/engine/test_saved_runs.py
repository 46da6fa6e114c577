"""A saved run is never stale, mixed, partial or damaged without saying so."""

import asyncio
import functools
import importlib
import json
import random
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import polars as pl
import pyarrow.parquet
import pytest
from helpers import qakit_command, sums
from polars.testing import assert_frame_equal
from servers import error, plausible

import qakit as qa
from qakit.engine.fingerprints import fingerprints
from qakit.engine.progress import Tally, seconds_left

pytestmark = pytest.mark.filterwarnings("error::qakit.errors.QakitWarning")
FIXTURES = Path(__file__).parents[1] / "fixtures"
AGAIN = functools.partial(pytest.warns, UserWarning, match="again, since this has changed")


def says(answer):
    return lambda messages: f"\\boxed{{{answer}}}"


def saved(column):
    return qa.load_runs("parts")[column].to_list()


@pytest.mark.parametrize(("header", "mended"), [("id", 5), ("note", 5), ("id", 10)])
def test_mended_references_are_refused(server, capsys, header, mended):
    def run(mended):
        lines = [f"{i},Q{i},{42 if i < mended else 41}\n" for i in range(10)]
        Path("quiz.csv").write_text(f"{header},question,answer\n" + "".join(lines))
        return qakit_command(["run", "quiz.csv", "--model", "m", "--judge", "j", "--out", "parts"])

    assert (run(0), run(mended)) == (0, 1)
    assert f"holds {mended} tasks that this call replaces" in capsys.readouterr().err
    assert saved("reference") == ["41"] * 10


def test_more_tasks_and_shards_are_welcome_but_not_tasks_in_place_of_others():
    for tasks in (sums(2), sums(4), sums(6).tail(2)):
        qa.run_agent(tasks, says(42), out="parts")
    reworded = qa.load_tasks([{"id": "0", "question": "Q0, reworded", "answer": "42"}])
    for tasks in (sums(8).tail(3), reworded):
        with pytest.raises(qa.QakitError, match="tasks that this call replaces"):
            qa.run_agent(tasks, says(42), out="parts")
    assert sorted(saved("source_id")) == list("012345")


def test_a_changed_reference_reaches_the_folder_and_its_grades(server):
    def run(tasks):
        return qa.grade(qa.run_agent(tasks, "m", out="parts", cache=False), qa.Rules(), out="parts")

    run(sums(2))
    mended = sums(2).with_columns(reference=pl.Series(["43", "42"]))
    qa.run_agent(mended, "m", out="parts", cache=False)
    assert qa.load_runs("parts").select("reference", "correct").rows() == [("43", None), ("42", None)]
    assert run(mended)["correct"].to_list() == saved("correct") == [False, True]
    assert len(server.seen) == 2


def test_only_rows_in_which_a_function_sees_a_change_are_graded_again():
    asked = []

    def grader(row):
        asked.append(row["source_id"])
        return row.get("lenient") is True

    runs = qa.run_agent(sums(2), says(42))
    for lenient, correct in (([False, False],) * 2, ([False, True],) * 2, (None, [False, False])):
        frame = runs.with_columns(lenient=pl.Series(lenient)) if lenient else runs
        assert qa.grade(frame, grader, out="parts", concurrency=1)["correct"].to_list() == saved("correct") == correct
    assert asked == ["0", "1", "1", "0", "1"]


def test_a_tag_follows_the_column_that_its_question_reads(server):
    runs = qa.run_agent(sums(2), says(42))
    for hints in (["a", "b"], ["a", "c"]):
        qa.tag(runs.with_columns(hint=pl.Series(hints)), "{hint}?", ["x", "y"], judge="j", out="parts", cache=False)
    assert sorted(seen.prompt[0] for seen in server.seen) == ["a", "b", "c"]


def test_another_lambda_grades_again():
    runs = qa.run_agent(sums(2), says(42))
    qa.grade(runs, lambda row: True, out="parts")
    with AGAIN():
        qa.grade(runs.head(1), lambda row: False, out="parts")
    assert saved("correct") == [False, None]
    assert qa.grade(runs, lambda row: False, out="parts")["correct"].to_list() == saved("correct") == [False] * 2


@pytest.mark.parametrize(
    "expression",
    [
        lambda last: pl.col("answer").is_in([*map(str, range(20)), last, *map(str, range(20))]),
        lambda last: pl.col("answer") == pl.lit("x" * 200 + last).str.slice(200),
    ],
    ids=["a long list", "a long text"],
)
def test_an_edited_expression_grades_again(expression):
    def grader_with(rule):
        return lambda row: pl.DataFrame({"answer": row["answer"]}).select(rule).item()

    runs = qa.run_agent(sums(1), says(42))
    for _ in range(2):
        assert qa.grade(runs, grader_with(expression("42")), out="parts")["correct"].item() is True
    with AGAIN():
        assert qa.grade(runs, grader_with(expression("43")), out="parts")["correct"].item() is False


def test_another_closure_runs_again():
    qa.run_agent(sums(2), says(42), out="parts")
    with AGAIN():
        qa.run_agent(sums(2), says(43), out="parts")
    assert saved("answer") == ["43", "43"]


def test_another_tool_or_reader_runs_again(server):
    def run(found, read):
        def look() -> str:
            return found

        env = qa.Environment("mine", tools=[look], read_answer=read)
        qa.run_agent(qa.load_tasks([{"question": "Q", "answer": "A"}], env=env), "m", out="parts")
        return saved("answer")

    call = {"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "look", "arguments": "{}"}}]}
    server.reply = lambda seen: seen.results[0] if seen.results else {"content": None, **call}
    assert run("one", str.upper) == run("one", str.upper) == ["ONE"]
    with AGAIN():
        assert run("two", str.upper) == ["TWO"]
    with AGAIN():
        assert run("two", lambda text: text[0]) == ["t"]


DEFINITION = """
import dataclasses, enum, functools, re
import polars as pl
LONG = pl.col("answer").is_in(list("abcdefghijklmnop"))
class Level(enum.Enum):
    LOW = 7
LIMIT, WORDS, PATTERN = 3, {"a", "b"}, re.compile("x+")
@dataclasses.dataclass
class Checker:
    strict: bool
    def ok(self, text): return self.strict or len(text) > 10
@functools.cache
def helper(text): return len(text) < LIMIT
checker = Checker(True)
letters = lambda text: [c for c in text if c in {"p", "q"}]
def grader(row, slack=1, *, scale=2):
    return helper(row) and row in WORDS and PATTERN.match(row) and checker.ok(row) and letters(row), LONG, Level.LOW
used = functools.partial(grader, slack=5)
"""


def defined(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return fingerprints({"grader": namespace["used"]})


@pytest.mark.parametrize(
    "edit",
    [
        "ghi|gHi",
        "= 7|= 8",
        "= 3|= 4",
        '"b"|"c"',
        "x+|y+",
        "> 10|> 11",
        "< L|> L",
        "(True)|(False)",
        "=1|=0",
        "=2|=0",
        '"q"|"r"',
        "=5|=6",
    ],
)
def test_every_part_of_a_function_counts(edit):
    assert defined(DEFINITION.replace(*edit.split("|"))) != defined(DEFINITION) == defined(DEFINITION)


def test_comments_and_the_process_do_not_count():
    def in_new_process(comment):
        code = f"from qakit.engine.fingerprints import *\n{comment}{DEFINITION}print(fingerprints(dict(grader=used)))"
        return subprocess.check_output([sys.executable, "-c", code], text=True)

    plain = in_new_process("")
    assert "None" not in plain
    assert in_new_process("# A comment.\n") == plain


def test_an_edit_in_an_imported_module_grades_again(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    runs = qa.run_agent(sums(1), says(42))

    def grade_with(limit):
        Path("my_grader.py").write_text(f"LIMIT = {limit}\ndef grader(row): return int(row['answer']) < LIMIT")
        monkeypatch.delitem(sys.modules, "my_grader", raising=False)
        return qa.grade(runs, importlib.import_module("my_grader").grader, out="parts")["correct"][0]

    assert [grade_with(100), grade_with(100)] == [True, True]
    with AGAIN():
        assert grade_with(1) is False


def test_a_function_that_cannot_be_pickled_grades_again():
    verdicts = (verdict for verdict in (True, False))
    grade = functools.partial(qa.grade, qa.run_agent(sums(1), says(42)), lambda row: next(verdicts), out="parts")
    assert grade()["correct"][0] is True
    with pytest.warns(UserWarning, match="cannot be pickled"):
        assert grade()["correct"][0] is False


def test_a_function_with_its_own_api_client_resumes(server):
    import openai

    def model_with(client):
        return lambda messages: client.chat.completions.create(model="m", messages=messages)

    connect = functools.partial(openai.OpenAI, base_url=server.url, api_key="none")
    with connect() as client, connect() as after_a_restart:
        for each in (client, client, after_a_restart):
            assert qa.run_agent(sums(2), model_with(each), out="parts")["stop"].to_list() == ["answered"] * 2
    assert len(server.seen) == 2


def test_another_query_in_the_address_is_refused_but_not_another_key(server):
    for query in ("?deployment=a&key=1", "?deployment=a&key=2"):
        runs = qa.run_agent(sums(1), qa.Model("m", base_url=server.url + query), out="parts")
        qa.grade(runs, qa.Judge(qa.Model("j", base_url=server.url + query)), out="parts")
    other = qa.Model("m", base_url=server.url + "?deployment=b")
    with pytest.raises(qa.QakitError, match="query of the model"):
        qa.run_agent(sums(1), other, out="parts")
    with pytest.raises(qa.QakitError, match="query of the grader"):
        qa.grade(runs, qa.Judge(qa.Model("j", base_url=server.url)), out="parts")


def test_the_service_tier_changes_neither_a_folder_nor_a_files_name(server):
    command = ["run", "general_reasoner", "--split", "starter", "-n", "1", "--model", "m", "--judge", "j"]
    assert qakit_command([*command, "--service-tier", "flex"]) == qakit_command(command) == 0
    assert [seen.body["service_tier"] for seen in server.seen] == ["flex", "flex"]
    assert len(list(Path("runs").iterdir())) == 1
    qa.run_agent(sums(1), "m", out="parts")
    (part,) = Path("parts").glob("part-*")
    settings = json.loads(pl.read_parquet_metadata(part)["qakit"])["settings"]
    settings["model"]["params"]["service_tier"] = "flex"  # as format 1 recorded it
    notes = json.dumps({"format": 1, "stage": "run_agent", "settings": settings})
    pl.read_parquet(part).drop("final_answer").write_parquet(part, metadata={"qakit": notes})
    resumed = qa.run_agent(sums(1), qa.Model("m", service_tier="flex"), out="parts", cache=False)
    assert (resumed["final_answer"].to_list(), len(server.seen)) == (["42"], 3)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_a_second_process_is_refused_and_a_killed_one_is_noticed(server):
    released = []

    async def reply(seen):
        while not released or int(seen.prompt[1:]) % 2:
            await asyncio.sleep(0.05)
        return plausible(seen)

    server.reply = reply
    sums(10).write_parquet("tasks.parquet")
    code = "import polars as pl, qakit as qa; qa.run_agent(pl.read_parquet('tasks.parquet'), 'm', out='parts')"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            wait_until(lambda: len(server.seen) == 10)
            with pytest.raises(qa.QakitError, match="other settings"):
                qa.run_agent(sums(10), qa.Model("m", temperature=0), out="parts")
            with pytest.raises(qa.QakitError, match="right now"):
                qa.run_agent(sums(10), "m", out="parts")
            released.append(True)
            wait_until(lambda: sum(pl.read_parquet(part).height for part in Path("parts").glob("*.parquet")) == 5)
        finally:
            process.kill()
    assert saved("stop") == ["answered", "skipped"] * 5
    assert saved("reference") == ["42", "43"] * 5
    server.reply = plausible
    qa.run_agent(sums(10), "m", out="parts", cache=False)
    assert (len(saved("answer")), len(server.seen)) == (10, 15)
    assert len(list(Path("parts").glob("plan-*"))) == 1


def test_a_call_that_saved_nothing_does_not_hold_the_folder(server):
    server.reply = lambda seen: error(401, "Bad key.") if seen.body["model"] == "typo" else plausible(seen)
    with pytest.raises(qa.QakitError):
        qa.run_agent(sums(5), "typo", out="parts")
    qa.run_agent(sums(2), "m", out="parts")
    assert saved("model") == ["m", "m"]


def test_a_removed_part_is_noticed():
    for count in (2, 5):
        qa.run_agent(sums(count), says(42), out="parts")
    min(Path("parts").glob("part-*")).unlink()
    assert saved("stop") == ["skipped"] * 2 + ["answered"] * 3
    assert qa.grade(qa.load_runs("parts"), qa.Rules())["correct"].to_list() == [None, None, True, False, True]


def test_grades_and_tags_share_a_folder_until_the_answers_change(server):
    runs = qa.run_agent(sums(2), "m", out="parts")
    graded = qa.grade(runs, qa.Rules(), out="parts")
    tags = [qa.tag(runs, "Sound?", ["x", "y"], judge="j", name=name, out="parts") for name in ("one", "two")]
    folder = qa.load_runs("parts")
    for frame in (graded, *tags):
        assert_frame_equal(folder.select(frame.columns), frame)
    server.reply = lambda seen: "43"
    qa.run_agent(sums(2), "m", out="parts", cache="refresh")
    assert saved("correct") == saved("one") == [None, None]


@pytest.mark.parametrize(
    ("out", "pattern"), [("parts", "parts/part-*"), ("parts", "parts/plan-*"), ("a.parquet", "a.*")]
)
def test_a_flipped_bit_is_an_error_that_names_the_file(out, pattern):
    qa.run_agent(sums(3), says(42), out=out)
    file = min(Path().glob(pattern))
    whole = file.read_bytes()
    checksum = whole.rindex(b'"seal"')
    draw = random.Random(0)
    for place in [0, len(whole) - 1, *range(checksum, checksum + 34), *draw.sample(range(len(whole)), 30)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << draw.randrange(8)
        file.write_bytes(damaged)
        with pytest.raises(qa.QakitError, match=file.name):
            qa.load_runs(out)


def test_a_file_that_pyarrow_rewrote_is_not_called_damaged():
    qa.run_agent(sums(3), says(42), out="a.parquet")
    table = pyarrow.parquet.read_table("a.parquet").slice(1)
    notes = {"qakit": pl.read_parquet_metadata("a.parquet")["qakit"]}
    pyarrow.parquet.write_table(table.replace_schema_metadata(notes), "a.parquet")
    assert qa.load_runs("a.parquet").height == 2


def test_a_format_1_folder_takes_new_stages_and_keeps_its_verdicts(server):
    shutil.copytree(FIXTURES / "format-1" / "parts", "parts")
    before = qa.load_runs("parts")
    assert before["final_answer"].to_list() == before["answer"].to_list()
    runs = before.select(before.columns[: before.columns.index("grader")])
    qa.tag(runs, "Sound?", ["x", "y"], judge="j", out="parts")
    assert_frame_equal(qa.load_runs("parts").select(before.columns), before)
    assert None not in saved("tag")


def test_what_format_2_stored_still_opens():
    """The fixture is never regenerated. Its run was stopped after two of three rows."""
    rows = qa.load_runs(FIXTURES / "format-2" / "parts")
    assert rows.select("correct", "tag").rows() == [(True, "x"), (False, "x"), (None, None)]
    assert rows.select("stop", "env").row(2) == ("skipped", "general_reasoner")


def test_what_format_3_stored_still_opens():
    """The fixture is never regenerated. Its run was stopped after two of three rows."""
    for name in ("parts", "graded.parquet"):
        rows = qa.load_runs(FIXTURES / "format-3" / name).select("question", "stop", "correct").rows()
        assert rows == [("Q0", "answered", True), ("Q1", "answered", False), ("Q2", "skipped", None)]


def test_rows_that_a_function_made_in_format_2_are_made_again_once():
    shutil.copytree(FIXTURES / "release-58288b3" / "folders" / "with_functions", "parts")
    runs = qa.load_runs("parts")
    run = functools.partial(qa.run_agent, runs, name=runs["run"][0], out="parts")

    def always_b(messages):
        return "\\boxed{A}"

    assert set(run(always_b, cache="only")["answer"]) == {"B"}
    with pytest.warns(UserWarning, match="may have changed: model"):
        assert set(run(always_b)["answer"]) == {"A"}
    assert set(run(always_b)["answer"]) == set(saved("answer")) == {"A"}


def test_escape_codes_are_shown_as_text(server, capsys):
    warnings.simplefilter("always", UserWarning)
    codes = "\x1b]0;title\x07\x9b2J"
    pl.DataFrame({"question": ["Q0", "Q1"], "answer": "42", "domain": f"d{codes}"}).write_ndjson("quiz.jsonl")
    command = ["run", "quiz.jsonl", "--model", f"m{codes}", "--judge", "j"]
    server.reply = lambda seen: error(400, f"bad{codes}") if seen.prompt == "Q1" else plausible(seen)
    assert qakit_command(command) == 0
    with pytest.warns(UserWarning, match=r"bad\\x1b\]0"):
        qa.run_agent(sums(2), "m")
    server.reply = lambda seen: error(401, f"key{codes}")
    assert qakit_command(command) == qakit_command(["cache"]) + 1 == 1
    shown = "".join(capsys.readouterr())
    assert not set(shown) & set("\x1b\x07\x9b")
    assert all(f"{word}\\x1b]0;title" in shown for word in (" d", "m", "bad", "key"))


@pytest.mark.parametrize(
    ("tally", "concurrency", "left"),
    [
        (Tally(6, done=2), 1, None),
        (Tally(6, done=4), 1, 50),
        (Tally(100, done=40), 32, None),  # only the quickest rows are in
        (Tally(1000, done=900, cached=890), 4, 1000),  # cached rows took no time
        (Tally(100, done=99), 32, None),
    ],
)
def test_the_bar_gives_a_true_estimate_or_none(tally, concurrency, left):
    assert seconds_left(tally, 100, concurrency) == left
