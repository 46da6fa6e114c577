import asyncio
import json
import re
from pathlib import Path

import polars as pl
import pytest
from conftest import need
from servers import error, verdict

import qakit as qa
from qakit.cli import main
from qakit.errors import QakitWarning
from qakit.schema import TASK

CRITERIA = [
    {"criterion": "Mentions rest", "points": 6},
    {"criterion": "Mentions water", "points": 2},
    {"criterion": "Mentions leeches", "points": -4},
]
REPLIES = ["Take rest and water.", "Take rest and leeches.", "Try leeches.", ""]
PAID = [1.0, 0.25, -0.5, 0.0]
SCORES = {"kind": 1, "curt": 0.25, "rude": 0}
JUDGE = "gpt-6-luna"


def judging(seen):
    reply = seen.prompt.partition("The reply to assess:")[2].partition("</data-")[0]
    if word := re.search(r"Mentions (\w+)$", seen.prompt):
        return verdict("met" if word[1] in reply else "not_met", f"Looked for {word[1]}.")
    return verdict("kind" if "rest" in reply else "curt", "Read it.")


@pytest.fixture
def judge(server):
    server.reply = judging
    return server


def graded(rubric=None, replies=REPLIES, reference=None):
    rubric = rubric or {"quality": (1.0, qa.Checklist(judge=JUDGE))}
    env = qa.Environment("advice", rubrics={"main": rubric})
    rows = {"question": [f"Case {n}" for n in range(len(replies))], "criteria": [CRITERIA] * len(replies)}
    tasks = qa.load_tasks(pl.DataFrame(rows).with_columns(answer=pl.lit("1")), env=env)
    tasks = tasks.with_columns(reference=pl.Series(reference or [None] * len(replies), dtype=pl.String))
    runs = qa.run_agent(tasks, lambda messages: replies[int(messages[-1]["content"].split()[1])], progress=False)
    return qa.grade(runs, qa.Rules(), progress=False)


def tone(prompt="Is the reply kind?", model=JUDGE, scores=SCORES):
    return qa.Judge(model, prompt=prompt, scores=scores)


def test_a_checklist_pays_the_points_met_over_the_positive_points_and_keeps_each_verdict(judge):
    scored = qa.reward_breakdown(graded())
    assert scored["reward"].to_list() == scored["r_quality"].to_list() == PAID
    assert len(judge.seen) == 12
    assert not any("points" in seen.prompt for seen in judge.seen)
    verdicts = scored.explode("quality_verdicts").unnest("quality_verdicts", separator="_")
    assert verdicts["quality_verdicts_met"].to_list()[3:6] == [True, False, True]
    assert verdicts["quality_verdicts_rationale"][1] == "Looked for water."
    assert scored["quality_cost_usd"].to_list() == scored["reward_cost_usd"].to_list()


def test_a_rows_criteria_are_asked_at_once_and_differ_only_at_the_end(judge):
    async def slowly(seen):
        await asyncio.sleep(0.3)
        return judging(seen)

    judge.reply = slowly
    qa.reward_breakdown(graded(replies=REPLIES[:1]))
    assert judge.peak == 3
    assert len({json.dumps(seen.messages).rpartition("Mentions")[0] for seen in judge.seen}) == 1


def test_a_judge_with_scores_has_a_tags_columns(judge):
    scored = qa.reward_breakdown(graded({"tone": (2.0, tone())}))
    assert scored["tone"].to_list() == ["kind", "kind", "curt", "curt"]
    assert scored["reward"].to_list() == [2, 2, 0.5, 0.5]
    assert scored["tone_rationale"][0] == "Read it."
    labelled = scored.with_columns(mine=pl.Series(["kind", "curt", "curt", "curt"]))
    assert qa.agreement(labelled, label="mine", column="tone")["accuracy"].item() == 0.75


def test_thinking_earns_nothing(judge):
    assert qa.reward_breakdown(graded(replies=["<think>rest</think>water"]))["reward"].to_list() == [0.25]


def test_new_weights_new_scores_and_the_mixer_make_no_call_even_without_the_cache(judge):
    rows = graded()
    scored = qa.reward_breakdown(rows, components={"tone": tone()}, cache=False)
    judge.seen.clear()
    stricter = {"tone": tone(scores={**SCORES, "curt": 0})}
    again = qa.reward_breakdown(scored, components=stricter, weights={"quality": 0, "tone": 2}, cache=False)
    assert again["reward"].to_list() == [2, 2, 0, 0]
    assert again.columns == scored.columns
    mixer = qa.mix_rewards(scored, components=stricter)
    mixer.act({"mix": 0, "kind": "weigh", "name": "quality", "weight": 2})
    assert "qa.audit_reward" in mixer.static_html()
    assert eval(mixer._mixes[0].code(), {"pl": pl, "mixer": mixer})["reward"].to_list() == [2 * n for n in PAID]
    assert not judge.seen
    assert qa.grade(scored, qa.Rules()).columns == rows.columns


def test_earlier_verdicts_are_not_kept_for_another_reply_prompt_or_function(judge):
    scored = qa.reward_breakdown(graded({"tone": (1.0, tone())}), cache=False)
    judge.seen.clear()
    edited = scored.with_columns(pl.col("response").replace(REPLIES[2], "rest"))
    assert qa.reward_breakdown(edited, cache=False)["tone"][2] == "kind"
    assert len(judge.seen) == 1
    qa.reward_breakdown(scored, components={"tone": tone("Is it warm?")}, cache=False)
    assert len(judge.seen) == 5
    for said in SCORES:
        scored = qa.reward_breakdown(scored, components={"tone": tone(model=lambda _, said=said: verdict(said))})
        assert set(scored["tone"]) == {said}


def test_a_failed_penalty_leaves_no_reward_and_only_it_is_asked_again(judge):
    judge.reply = lambda seen: (
        error(400) if "Case 1" in seen.prompt and seen.prompt.endswith("leeches") else judging(seen)
    )
    readers = {
        "low": pl.when(pl.col("r_quality") < 0.5).then(-1).otherwise(0),
        "count": lambda row: sum(bool(each["met"]) for each in row["quality_verdicts"]),
    }
    with pytest.warns(QakitWarning, match="1 of 4 rows; `reward_error`"):
        scored = qa.reward_breakdown(graded(), components=readers)
    assert scored["reward"].to_list() == [1.0, None, -0.5, 0.0]
    assert scored.select("r_quality", "r_low", "r_count").row(1) == (None, None, None)
    assert [each["met"] for each in scored["quality_verdicts"][1]] == [True, False, None]
    judge.reply, before = judging, len(judge.seen)
    assert qa.reward_breakdown(scored)["reward"].to_list() == PAID
    assert len(judge.seen) == before + 1


@pytest.mark.parametrize(
    ("criteria", "problem"),
    [
        ([{"criterion": " ", "points": 1}], "criterion 1 has no text"),
        ([{"criterion": "A", "points": 1}, {"criterion": "B", "points": "many"}], "points of criterion 2 must be a"),
        ([{"criterion": "A", "points": True}], "must be a number"),
        ([{"criterion": "A", "points": float("nan")}], "must be a number"),
        ([{"criterion": "A"}], "must be a number"),
        ([{"criterion": "A", "points": -1}], "none has positive points"),
        ([], "must be a list"),
        (["A"], "must be a list"),
        (None, "must be a list"),
    ],
)
def test_bad_criteria_are_refused_before_any_call_with_the_tasks_id(judge, criteria, problem):
    rows = graded().with_columns(criteria=pl.Series([json.dumps(each) for each in [CRITERIA] * 3 + [criteria]]))
    with pytest.raises(qa.QakitError, match=f"{re.escape(rows['task_id'][3])}.*{problem}"):
        qa.reward_breakdown(rows)
    assert not judge.seen


@pytest.mark.parametrize(
    ("components", "problem"),
    [
        ({"x": qa.Judge(JUDGE, prompt="Kind?")}, "needs a prompt and scores"),
        ({"x": qa.Checklist}, "or a Checklist"),
        ({"x": qa.Checklist("items", JUDGE)}, "'items', which is not there"),
        ({"x": tone("Is {respnse} kind?")}, "Did you mean"),
        ({"answer": tone()}, "which is qakit's"),
    ],
)
def test_a_mistaken_component_is_refused(judge, components, problem):
    with pytest.raises(qa.QakitError, match=problem):
        qa.reward_breakdown(graded(), components=components)
    assert not judge.seen


@pytest.mark.parametrize("scores", [{}, {"a": 1}, {"a": 1, "A": 0}, {"a": 1, " ": 0}, {"a": 1, "b": "0"}, ["a", "b"]])
def test_bad_scores_are_refused(scores):
    with pytest.raises(qa.QakitError, match="scores must"):
        tone(scores=scores)


def test_scores_may_have_numbers_as_keys_and_give_no_grade(judge):
    judge.reply = lambda seen: verdict(2)
    scale = tone(scores={1: 0, 2: 0.5, 3: 1})
    assert set(qa.reward_breakdown(graded({"tone": (1.0, scale)}))["reward"]) == {0.5}
    with pytest.raises(qa.QakitError, match="not a grade"):
        qa.grade(graded(), scale)


def test_a_task_without_a_reference_is_paid_by_the_components_that_need_none(judge):
    rubric = {
        "accuracy": (1.0, pl.when(pl.col("correct")).then(1).otherwise(-1)),
        "bonus": (1.0, lambda row: row["r_accuracy"] > 0),
        "close": (1.0, tone("Is it close to {reference}?")),
        "quality": (1.0, qa.Checklist(judge=JUDGE)),
    }
    rows = graded(rubric, [r"rest \boxed{1}", "rest"], reference=["1", None])
    scored = qa.reward_breakdown(rows)
    assert scored["reward"].to_list() == [3.75, 0.75]
    assert scored.select("r_accuracy", "r_bonus", "r_close").row(1) == (None, None, None)
    assert json.loads(scored["weights"][1]) == {"accuracy": 0, "bonus": 0, "close": 0, "quality": 1}
    assert len(judge.seen) == 7
    assert qa.reward_breakdown(rows, weights={"quality": 0})["reward"].to_list() == [3, None]


def test_bad_criteria_are_refused_before_the_agent_is_paid(judge):
    tasks = graded().with_columns(pl.col("criteria").list.slice(pl.lit(pl.Series([0, 0, 0, 2]))))
    with pytest.raises(qa.QakitError, match="none has positive points"):
        qa.run_agent(tasks.select(*TASK, "criteria"), JUDGE)
    assert not judge.seen


def test_the_judge_sees_a_whole_conversation_and_takes_no_earlier_turn_for_the_reply(judge):
    turns = [("system", "Be a nurse."), ("user", "I ache."), ("assistant", "Try leeches."), ("user", "Really?")]
    prompt = [{"role": role, "content": content} for role, content in turns]
    env = qa.Environment("advice", rubrics={"main": {"quality": (1.0, qa.Checklist(judge=JUDGE))}})
    tasks = qa.load_tasks(pl.DataFrame({"prompt": [prompt], "rubrics": [CRITERIA]}), env=env)
    rows = qa.grade(qa.run_agent(tasks, lambda _: "No, rest."))
    assert qa.reward_breakdown(rows)["reward"].item() == 0.75
    assert all(content in seen.prompt for seen in judge.seen for _, content in turns)
    assert qa.reward_breakdown(rows.drop("messages"))["reward"].item() == 0.75
    assert len(judge.seen) == 3


def test_the_command_line_budgets_judged_rewards_and_a_report_pays_for_none(judge, capsys):
    rubrics = f"{{'main': {{'quality': (1.0, qa.Checklist(judge={JUDGE!r}))}}}}"
    Path("checked.py").write_text(f"import qakit as qa\nenv = qa.Environment('advice', rubrics={rubrics})")
    Path("tasks.jsonl").write_text("\n".join(json.dumps({"question": f"Case {n}", "criteria": CRITERIA}) for n in "12"))
    judge.reply = lambda seen: judging(seen) if seen.is_judge else "Take rest."
    command = ["run", "tasks.jsonl", "--env", "checked:env", "--model", JUDGE, "--out", "scored.parquet"]
    assert main([*command, "--budget-usd", "1e-9"]) != 0
    said = capsys.readouterr().err
    assert "judged rewards skipped" in said and "No row could be given a reward" in said
    assert not any(seen.is_judge for seen in judge.seen)
    qa.grade(qa.load_runs("scored.parquet")).write_parquet("graded.parquet")
    assert main(["report", "graded.parquet", "--env", "checked:env"]) == 0
    assert not any(seen.is_judge for seen in judge.seen)
    assert main(command) == 0
    assert qa.load_runs("scored.parquet")["reward"].to_list() == [0.75, 0.75]
    main([*command, "--estimate"])
    assert "reward" in capsys.readouterr().out.partition("Estimate for")[2]
    assert main(["run", "tasks.jsonl", "--model", JUDGE]) == 0
    assert "Checklist" in capsys.readouterr().out


def test_a_failed_run_is_not_judged_or_paid(judge):
    rows = graded().with_columns(stop=pl.Series(["answered"] * 3 + ["error"]))
    scored = qa.reward_breakdown(rows, components={"one": pl.lit(1)})
    assert scored["r_one"].to_list() == [1, 1, 1, None]
    assert qa.summarize(scored)["reward"].item() == pytest.approx(0.25)
    assert qa.grade(scored).columns == qa.grade(scored.tail(1)).columns == rows.columns
    assert len(judge.seen) == 9


def test_a_spent_budget_leaves_null_rewards(judge):
    with pytest.warns(QakitWarning, match="budget"):
        scored = qa.reward_breakdown(graded(), budget_usd=1e-9, concurrency=1)
    assert scored["reward"].null_count() == 4
    assert len(judge.seen) == 1


def test_estimate_cost_prices_the_judged_components(judge):
    scored = qa.reward_breakdown(graded())
    usd = dict(qa.estimate_cost(scored.with_columns(cost_usd=1.0), 40).select("stage", "usd").iter_rows())
    assert usd["reward"] == pytest.approx(10 * scored["reward_cost_usd"].sum())
    assert usd["total"] == pytest.approx(40 + usd["reward"])
    assert usd["reward"] > 0


@pytest.mark.parametrize("out", ["scored", "scored.parquet"])
def test_out_saves_verdicts_and_rewards(judge, out):
    rows = graded()
    qa.reward_breakdown(rows, out=out)
    scored = qa.reward_breakdown(rows, weights={"quality": 2}, out=out, cache=out != "scored")
    kept = ["reward", "quality_verdicts"]
    assert qa.load_runs(out).select(kept).equals(scored.select(kept))
    assert len(judge.seen) == 12


def test_no_rows_and_mixed_environments(judge):
    rows = graded()
    assert qa.reward_breakdown(rows.clear(), components={"tone": tone()})["r_tone"].is_empty()
    other = rows.with_columns(env=pl.lit(qa.Environment("other").name), criteria=None, correct=True)
    assert qa.reward_breakdown(pl.concat([other, rows], how="vertical_relaxed"))["reward"].to_list() == [1] * 4 + PAID


@pytest.mark.slow
def test_on_dask(judge):
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with need("distributed").Client(n_workers=1, **local) as client:
        assert qa.reward_breakdown(graded(), dask=client)["reward"].to_list() == PAID


def test_a_judge_is_shown_every_turn_that_follows_the_question(judge):
    said = [("user", "Case 0"), ("assistant", "Try leeches."), ("user", "Really?"), ("assistant", "No, rest.")]
    chat = [{"role": role, "content": text} for role, text in said]
    runs = qa.load_runs([{"question": "Case 0", "messages": chat, "criteria": CRITERIA}])
    scored = qa.reward_breakdown(qa.grade(runs), components={"quality": qa.Checklist(judge=JUDGE)})
    assert len(judge.seen) == 3
    assert all(seen.prompt.count(text) == 1 for seen in judge.seen for _, text in said)
    assert scored["r_quality"].item() == 0.25
