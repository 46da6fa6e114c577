import json
import socket
from pathlib import Path

import datasets
import polars as pl
import pytest
from aiohttp import web
from conftest import need
from helpers import cases
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from servers import raw

import qakit as qa
from qakit.envs import environment

FILLER = "<think>" + "The data show a significant effect; however, it is small. " * 5 + "</think>"


def score(responses, rubric=None, references=None):
    rows = [
        {"question": f"Q{i}", "context": "c", "reference": references[i] if references else "yes", "response": text}
        for i, text in enumerate(responses)
    ]
    return qa.reward_breakdown(qa.grade(qa.load_runs(rows, env="pubmedqa")), rubric)


@pytest.mark.parametrize("case", cases("pubmedqa_replies.jsonl"), ids=lambda case: case["why"])
def test_worked_replies(case):
    row = score([case["response"]], references=[case["reference"]]).row(0, named=True)
    expected = {name: value for name, value in case.items() if name != "why"}
    assert {name: row[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("The answer is no longer clear.", None),
        ("Answer: yes or no", None),
        ("Answer: yes, no or maybe", None),
        ("**Answer:** Maybe", "maybe"),
        ("The answer is yes, since it helped.", "yes"),
        ("\\boxed{\\textbf{No}}", "no"),
        ("\\boxed{yes} \\boxed{no", "yes"),
        ("<think>a</think>\\boxed{yes}<think>but", None),
        ("yes yes yes and that is all", None),
    ],
)
def test_reading(reply, answer):
    assert score([reply])["answer"][0] == answer


def test_older_rubric_pays_for_accuracy_and_only_shows_format():
    scored = score(
        ["<think>a</think>\\boxed{yes}", "\\boxed{yes}", "<think>a</think>", "x<think></think>no"], "accuracy"
    )
    assert scored.select("r_format", "reward").rows() == [(1, 1), (0, 1), (0, 0), (0, 0)]


PIECES = ["<think>", "</think>", "\\boxed{", "\\boxed{yes}", "\\text{", "}", "yes", "no", "\n", "Answer: ", "é ", "$"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), min_size=1, max_size=20))
def test_any_reply_scores_within_bounds(replies):
    for row in score(replies).iter_rows(named=True):
        assert 0 <= row["reward"] <= 1
        assert row["answer"] in (None, "yes", "no", "maybe")
        assert (row["r_format"] == 1) <= (row["answer"] is not None and "</think>" in row["response"])
        assert (row["thinking"] or "") in row["response"].replace("<think>", "", 1) + row["response"]


def item(i):
    return {
        "QUESTION": f"Does drug {i} work?",
        "CONTEXTS": [f"Background {i}.", "Results, p < 0.05."],
        "LABELS": ["BACKGROUND", "RESULTS"],
        "MESHES": ["Asthma", "Humans"],
        "YEAR": "2001",
        "reasoning_required_pred": "maybe",
        "reasoning_free_pred": "maybe",
        "final_decision": ["yes", "no"][i % 2],
        "LONG_ANSWER": "The secret conclusion.",
    }


def hub_row(i, labelled=True):
    source = item(i)
    context = {key.lower(): source[key] for key in ("CONTEXTS", "LABELS", "MESHES")}
    context |= {key: list(value) for key, value in source.items() if key.endswith("_pred")}
    row = {"pubid": 100 + i, "question": source["QUESTION"], "context": context, "long_answer": source["LONG_ANSWER"]}
    return row | ({"final_decision": source["final_decision"]} if labelled else {})


@pytest.fixture
def layouts(tmp_path, monkeypatch):
    for layout in ("authors", "hub"):
        (tmp_path / layout / "pubmedqa").mkdir(parents=True)
        (tmp_path / layout / "pubmedqa/test_ground_truth.json").write_text(json.dumps({"101": "no", "104": "yes"}))
    (tmp_path / "authors/pubmedqa/ori_pqal.json").write_text(json.dumps({str(100 + i): item(i) for i in range(20)}))
    for config in ("pqa_labeled", "pqa_artificial", "pqa_unlabeled"):
        rows = datasets.Dataset.from_list([hub_row(i, config != "pqa_unlabeled") for i in range(20)])
        rows.to_parquet(tmp_path / "hub/pubmedqa" / config / "train-00000-of-00001.parquet")

    def load(layout, **options):
        monkeypatch.setenv("QAKIT_DATA", str(tmp_path / layout))
        return qa.load_tasks("pubmedqa", **options)

    return load


@pytest.mark.parametrize(("split", "size"), [(None, 2), ("dev", 18), ("labeled", 20), ("holdout_eval", 4)])
def test_both_layouts_give_one_frame(layouts, split, size):
    authors, hub = layouts("authors", split=split), layouts("hub", split=split)
    assert_frame_equal(authors.drop("year"), hub.drop("year"))
    assert authors.height == size
    assert set(authors["domain"]) == {"Respiratory"}
    assert not hub["prompt"].str.contains("secret|maybe|m\na").any()


def test_holdout_is_that_of_datasets(layouts):
    expected = datasets.Dataset.from_dict({"id": [str(100 + i) for i in range(20)]}).train_test_split(0.33, seed=42)
    for ours, theirs in (("holdout_train", "train"), ("holdout_eval", "test")):
        tasks = layouts("hub", split=ours, config_name="pqa_artificial", holdout=0.33)
        assert tasks["source_id"].to_list() == list(expected[theirs]["id"])


@pytest.mark.parametrize("config_name", [None, "pqa_labeled", "pqa_artificial"])
def test_the_default_training_split_shares_nothing_with_a_default_evaluation(layouts, config_name):
    def ids(split):
        return set(layouts("hub", split=split, config_name=config_name)["source_id"])

    evaluated, trained_on = environment("pubmedqa").training_splits(None, None)
    official = set(layouts("hub")["source_id"])
    assert ids("holdout_train") & official
    assert ids(trained_on) == ids("holdout_train") - official
    assert not ids(trained_on) & ids(evaluated)
    assert environment("pubmedqa").training_splits(None, "holdout_train") == ("holdout_eval", "holdout_train")


def test_unlabeled_tasks_run_and_stay_ungraded(layouts):
    graded = qa.grade(qa.run_agent(layouts("hub", split="unlabeled"), lambda m: "\\boxed{no}"))
    scored = qa.reward_breakdown(graded, "accuracy")
    assert scored.select("answer", "correct", "reward").unique().rows() == [("no", None, None)]
    shaped = qa.reward_breakdown(graded, "shaped")  # its other components need no reference
    assert shaped.select("r_accuracy", "reward").unique().rows() == [(None, 0.1125)]
    assert layouts("hub", split="train").height == 20


@pytest.mark.parametrize("spell", [lambda context: context, json.dumps, repr, lambda context: {"outer": [context]}])
def test_experts_answers_never_reach_a_prompt(spell):
    row = hub_row(0)
    tasks = qa.load_tasks([row | {"context": spell(row["context"])}], env="pubmedqa")
    assert tasks["context"][0] == "Background 0.\nResults, p < 0.05."


def test_general_reasoner_in_the_hubs_layout(tmp_path, monkeypatch):
    monkeypatch.setenv("QAKIT_DATA", str(tmp_path))
    row = {"question": "Half of 3?", "answer": "1.50", "answer_type": "Float", "category": "Maths", "difficulty": "PhD"}
    for split, size in (("test", 1), ("train", 3)):
        datasets.Dataset.from_list([row | {"id": 7}] * size).to_parquet(
            tmp_path / f"webinstruct/data/{split}-0.parquet"
        )
    tasks = qa.load_tasks("general_reasoner")
    assert tasks.select("source_id", "reference", "domain", "category", "difficulty", "answer_type").rows() == [
        ("7", "1.50", "Maths", "Maths", "PhD", "Float")
    ]
    assert qa.load_tasks("general_reasoner", split="train")["task_id"].n_unique() == 3


def test_only_the_split_that_is_asked_for_is_downloaded_and_then_kept(server, monkeypatch, tmp_path):
    pl.DataFrame({"question": ["Half of 4?"], "answer": ["2"]}).write_parquet("rows.parquet")
    content, commit = Path("rows.parquet").read_bytes(), "c" * 40
    names = [f"data/{split}-00000-of-00001.parquet" for split in ("test", "train", "train_legacy")]

    def hub(seen):
        if "/resolve/" in seen.path:
            return web.Response(body=content, headers={"X-Repo-Commit": commit, "ETag": "e" * 40})
        if "/tree/" in seen.path:
            return raw([{"type": "file", "path": name, "size": len(content), "oid": "e" * 40} for name in names])
        return raw({"id": "webinstruct", "sha": commit, "siblings": [{"rfilename": name} for name in names]})

    server.refusal = hub
    address = server.url.removesuffix("/v1")
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    assert qa.load_tasks("general_reasoner")["reference"].to_list() == ["2"]
    assert {Path(seen.path).name for seen in server.seen if "/resolve/" in seen.path} == {"test-00000-of-00001.parquet"}
    server.close()
    assert qa.load_tasks("general_reasoner").height == 1
    with pytest.raises(qa.QakitError, match="Connect to the internet"):
        qa.load_tasks("general_reasoner", split="train")


@pytest.mark.parametrize("name", ["pubmedqa", "general_reasoner"])
def test_missing_data_names_the_ways_to_supply_it(name, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", nowhere)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "absent")
        monkeypatch.setattr("qakit.tables.downloads._pinned", lambda: {"pubmedqa/ori_pqal.json": (nowhere, "0" * 64)})
        with pytest.raises(qa.QakitError, match=r'QAKIT_DATA.*split="starter"'):
            qa.load_tasks(name)


def test_downloads_are_checked_and_kept(server, monkeypatch):
    import hashlib

    text = json.dumps({"1": item(1)})
    server.refusal, server.reply = lambda seen: None, lambda seen: raw(text)
    pinned = {"pubmedqa/ori_pqal.json": (server.url, "0" * 64)}
    monkeypatch.setattr("qakit.tables.downloads._pinned", lambda: pinned)
    monkeypatch.setattr("qakit.tables.downloads._hub_problem", lambda name: "offline")
    with pytest.raises(qa.QakitError, match="checksum"):
        qa.load_tasks("pubmedqa", split="labeled")
    pinned["pubmedqa/ori_pqal.json"] = (server.url, hashlib.sha256(text.encode()).hexdigest())
    assert [qa.load_tasks("pubmedqa", split="labeled").height for _ in range(2)] == [1, 1]
    assert len(server.seen) == 2


@pytest.mark.parametrize(
    ("answer", "figures"),
    [
        (pl.col("reasoning_required_pred"), (78.0, 72.2)),
        (pl.col("reasoning_free_pred"), (90.4, 84.2)),
        (pl.lit("yes"), (55.2, 23.7)),
    ],
)
def test_published_figures(data, answer, figures):
    tasks = qa.load_tasks("pubmedqa")
    row = qa.summarize(qa.grade(qa.load_runs(tasks.select("source_id", answer=answer), tasks=tasks))).row(0, named=True)
    assert (round(row["accuracy"] * 100, 1), round(row["macro_f1"] * 100, 1)) == figures


def test_a_published_file_of_answers(data):
    path, tasks = data / "pubmedqa_models/o3-mini-pubmedqa-test-zero_shot.json", qa.load_tasks("pubmedqa")
    with pytest.raises(qa.QakitError, match="columns="):
        qa.load_runs(path, tasks=tasks)
    assert qa.grade(qa.load_runs(path, tasks=tasks, columns={"answer": "predicted_answer"}))["correct"].mean() == 0.796


def test_constant_yes_with_filler(data):
    runs = qa.run_agent(qa.load_tasks("pubmedqa", split="labeled"), lambda messages: FILLER + "\\boxed{yes}")
    assert round(qa.reward_breakdown(qa.grade(runs))["reward"].mean(), 3) == 0.740


def test_the_server_offers_no_test_item_for_training_unless_it_is_named(data):
    need("openreward")
    from qakit.adapters._openreward_env import Splits

    served = Splits(environment("pubmedqa"), None, None)
    assert [name for name, kind in served.types.items() if kind == "train"] == ["train", "clean_train"]
    trained_on = set(served.tasks("clean_train")["source_id"])
    assert len(trained_on) == 406
    assert not trained_on & {*served.tasks("test")["source_id"], *served.tasks("holdout_eval")["source_id"]}
    assert Splits(environment("pubmedqa"), None, ["holdout_train"]).types == {"holdout_train": "train"}
