import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import qakit as qa
from tests.helpers import qakit_command, sums

FIXTURES = Path(__file__).parents[1] / "fixtures"


def table(path, answer="1", questions=("One?", "Two?"), **more):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame([{"question": q, "reference": "1", "response": answer, **more} for q in questions]).write_csv(path)


def sizes(source, **arguments):
    runs = qa.load_runs(source, **arguments)
    assert not runs.select("run", "task_id", "sample").is_duplicated().any()
    return dict(runs.group_by("run").len().rows())


def vf_run(folder, **about):
    shutil.copytree(FIXTURES / "peers/vf-0.1.3", folder)
    metadata = Path(folder, "metadata.json")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | about))


def test_a_list_a_glob_and_a_folder_load_each_file_once():
    table("runs/a.csv")
    table("runs/deep/b[1].csv")
    table("runs/.ipynb_checkpoints/a-checkpoint.csv")
    Path("runs/README.md").write_text("Notes")
    Path("runs/latest").symlink_to("deep")
    Path("runs/deep/up").symlink_to("..")
    both = ["runs/a.csv", Path("runs/deep/b[1].csv")]
    for source in (
        both,
        tuple(both),
        set(both),
        iter(both),
        "runs",
        "runs/*",
        ["runs", "./runs/a.csv", "runs/deep/*.csv"],
    ):
        assert sizes(source) == {"a": 2, "b[1]": 2}
    for source, message in (("runs/*.tsv", "matches no run"), ([*both, "runs/c.csv"], r"c\.csv")):
        with pytest.raises(qa.QakitError, match=message):
            qa.load_runs(source)
    with pytest.raises(qa.QakitError, match="would merge"):
        qa.load_runs(both, name="one")


def test_files_of_one_name_are_told_apart_by_their_folders():
    table("x/answers.csv")
    table("y/answers.csv", questions=["Three?"])
    assert sizes("*/answers.csv") == {"answers (x)": 2, "answers (y)": 1}


def test_a_models_files_are_one_run_until_a_task_repeats():
    table("runs/a.csv", model="m")
    table("runs/b.csv", model="m", questions=["Three?"])
    assert sizes("runs") == {"m": 3}
    assert sizes("runs", name="mine") == {"mine": 3}
    table("runs/b.csv", model="m")
    table("runs/c.csv", model="m (a.csv)")
    assert sizes("runs") == {"m (a.csv) (a.csv)": 2, "m (b.csv)": 2, "m (a.csv) (c.csv)": 2}


def test_two_runs_of_one_model_are_told_apart_by_their_time():
    vf_run("evals/1a", time="10:40:24")
    vf_run("evals/2b", time="11:00:00")
    vf_run("evals/3c", model="other")
    assert sizes("evals") == {"m (2026-12-25 10:40)": 4, "m (2026-12-25 11:00)": 4, "other": 4}
    vf_run("again", time="10:40:59")
    assert sorted(sizes(["evals/1a", "again"])) == ["m (2026-12-25 10:40:24)", "m (2026-12-25 10:40:59)"]


def test_a_log_in_two_formats_is_loaded_once():
    folder = FIXTURES / "harnesses/promptfoo"
    with pytest.warns(UserWarning, match="same run"):
        assert sizes(folder) == sizes(folder / "results.json")
    assert len(sizes(FIXTURES / "peers")) == 5


def test_other_data_is_named_and_left_out_but_damage_is_an_error():
    table("runs/a.csv")
    Path("runs/scores.csv").write_text("model,accuracy\na,0.5\n")
    Path("runs/config.json").write_text('{"seed": 1}')
    Path("runs/empty.csv").touch()
    with pytest.warns(UserWarning, match=r"config\.json, runs/empty\.csv, runs/scores\.csv"):
        assert sizes("runs") == {"a": 2}
    with pytest.raises(qa.QakitError, match=r"runs/scores\.csv"):
        qa.load_runs(["runs/a.csv", "runs/scores.csv"])
    Path("runs/b.jsonl").write_text('{"question": "One?", "reference": "1", "response": "1"}\n{"question": "Tw')
    with pytest.raises(qa.QakitError, match=r"runs/b\.jsonl.*cut off"):
        qa.load_runs("runs")


@pytest.mark.parametrize(
    ("name", "text"), [("b.csv", 'question,gold,response\nOne?,1,"It is'), ("b.json", '[{"question": "One?", "go')]
)
def test_a_damaged_table_beside_logs_is_an_error(name, text):
    vf_run("runs/1a")
    Path("runs", name).write_text(text)
    with pytest.raises(qa.QakitError, match=f"runs/{name}.*cut off"):
        qa.load_runs("runs")


@pytest.mark.parametrize("load", [qa.load_runs, qa.load_tasks])
def test_a_path_that_is_too_long_is_refused(load):
    with pytest.raises(qa.QakitError, match="too long"):
        load("a" * 5000 + ".csv")


def test_the_run_that_lacks_tasks_is_named():
    tasks = qa.load_tasks([{"id": each, "question": f"{each}?", "answer": "1"} for each in "xy"])
    Path("whole.csv").write_text("id,response\nx,1\ny,1\n")
    Path("half.csv").write_text("id,response\nx,1\n")
    with pytest.warns(UserWarning, match="half has answers to 1 of the 2 tasks"):
        qa.load_runs(["whole.csv", "half.csv"], tasks=tasks)


def test_the_advice_for_a_folder_has_been_tried():
    Path("runs").mkdir()
    for name in "ab":
        Path(f"runs/{name}.csv").write_text("question,answer,prediction,gold\nOne?,1,2,1\n")
    with pytest.raises(qa.QakitError, match="pass columns="):
        qa.load_runs("runs")


def test_saved_folders_and_trainers_folders_side_by_side():
    for name in "ab":
        qa.run_agent(sums(2), lambda messages: "1", name=name, out=f"saved/{name}", progress=False)
        Path(f"trained/{name}/rollouts").mkdir(parents=True)
        for step in (1, 2):
            line = {"input": "One?", "output": "1", "gts": "1", "score": 1.0, "step": step}
            Path(f"trained/{name}/rollouts/{step}.jsonl").write_text(json.dumps(line) + "\n")
    assert sizes("saved") == sizes("saved/*/*.parquet") == {"a": 2, "b": 2}
    assert sizes("trained", steps=2) == {"rollouts (a)": 1, "rollouts (b)": 1}
    for source in ("trained/a", "trained/a/rollouts/*.jsonl", ["trained/a", "trained/a/rollouts/1.jsonl"]):
        assert sizes(source) == {"rollouts": 2}


def test_a_report_takes_the_same_sources():
    vf_run("evals/1a", time="10:40:24")
    vf_run("evals/2b", time="11:00:00")
    assert not qakit_command(["report", "evals/*", "evals/1a"])
    page = Path("report.html").read_text("utf-8")
    assert "m (2026-12-25 10:40)" in page
    assert "m (2026-12-25 11:00)" in page


def test_a_folder_of_real_runs_is_named_by_model(data):
    assert list(sizes(data / "wiki_search").values()) == [100] * 7
    assert sizes(data / "wiki_search/gpt-5*") == {"gpt-5-mini": 100, "gpt-5-nano": 100}
