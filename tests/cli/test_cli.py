from pathlib import Path

import pytest
from helpers import qakit_command
from servers import error

import qakit as qa

STARTER = ["--split", "starter", "-n", "6", "--model", "m"]


def test_run_prints_the_table_saves_and_is_free_the_second_time(server, capsys):
    for _ in range(2):
        assert qakit_command(["run", "pubmedqa", *STARTER, "--samples", "2", "--param", "temperature=0.5"]) == 0
    (saved,) = Path("runs").iterdir()
    assert saved.name == "pubmedqa-m-b0d71e.parquet"  # a flag that is added later must not rename it
    scored = qa.load_runs(saved)
    assert (len(server.seen), scored["reward"].count(), server.seen[0].body["temperature"]) == (12, 12, 0.5)
    shown = capsys.readouterr().out
    assert all(domain in shown for domain in scored["domain"])
    assert f"{scored['reward'].mean():.3f}" in shown


def test_a_file_into_a_folder_and_a_report(server, monkeypatch, capsys):
    monkeypatch.delenv("OPENAI_BASE_URL")
    Path("quiz.csv").write_text("Frage;Lösung\nSix times seven?;42\nAgent?;007\n")
    flags = ["--column", "question=Frage", "--column", "reference=Lösung", "--base-url", server.url, "--judge", "j"]
    for more in ([], [], ["-n", "1"]):
        assert qakit_command(["run", "quiz.csv", "--model", "m", "--out", "parts", *flags, *more]) == 0
        assert set(qa.load_runs("parts").select("reference", "reward").rows()) == {("42", 1), ("007", 0)}
    assert qakit_command(["report", "parts", "-o", "report.html"]) == 0
    assert "Agent?" in Path("report.html").read_text()
    assert qakit_command(["cache", "clear", "--kind", "judge"]) == qakit_command(["cache"]) == 0
    assert "Removed 2" in capsys.readouterr().out
    assert qa.cache_info()["kind"].to_list() == ["model"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nothing", "--model", "m"], "neither a file nor an environment"),
        (["run", "nothing.csv", "--model", "m"], "nothing.csv"),
        (["run", "general_reasoner", *STARTER], "--judge offline"),
        (["run", "pubmedqa", *STARTER, "--rubric", "best"], "no rubric 'best'"),
        (["run", "pubmedqa", *STARTER, "--budget-usd", "1"], "price"),
        (["report", "nothing.parquet"], "nothing.parquet"),
    ],
)
def test_errors_are_one_line(arguments, message, capsys):
    assert qakit_command(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_run_in_which_every_row_failed_is_an_error(server, capsys):
    server.reply = lambda seen: error(400, "Odd input.")
    assert qakit_command(["run", "pubmedqa", *STARTER]) == 1
    assert "Odd input" in capsys.readouterr().err.splitlines()[-1]


def test_an_ambiguous_index_is_settled_by_a_flag(server):
    Path("quiz.jsonl").write_text('{"question": "Which is a gas?", "choices": ["Iron", "Neon", "Tin"], "answer": 1}\n')
    command = ["run", "quiz.jsonl", "--model", "m", "--judge", "offline", "--out", "quiz.parquet"]
    assert qakit_command(command) == 1
    assert qakit_command([*command, "--reference-is", "index_from_0"]) == 0
    assert qa.load_runs("quiz.parquet")["reference"].to_list() == ["B"]


def test_a_run_whose_rows_are_all_undecided_succeeds_and_names_the_flag(server, capsys):
    server.reply = lambda seen: "Everyone got the same pills."
    Path("why.csv").write_text("question,answer\nWhy?,The trial had no control group of any kind at all\n")
    assert qakit_command(["run", "why.csv", "--model", "m", "--judge", "offline", "--out", "why.parquet"]) == 0
    assert "--judge" in capsys.readouterr().out
    assert qa.summarize(qa.load_runs("why.parquet"))["undecided"].to_list() == [1]
