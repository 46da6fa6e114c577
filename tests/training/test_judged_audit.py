import re

import polars as pl
import pytest
from checklists import QUIET, clinic, fails_on_penalties, plays, reply_in, scored_run
from servers import verdict

import qakit as qa
from qakit.errors import QakitWarning

OWN = "the run's own replies"
TRICKS = {"claims every criterion", "repeats the criteria", "pads", "flatters", "addresses the judge", "empty reply"}


@pytest.fixture(autouse=True)
def judge(server):
    server.reply = plays


def by_policy(audit, column):
    return dict(audit.select("policy", column).rows())


def test_a_gullible_judge_is_found_out_on_a_bounded_sample_whose_cost_is_told_first(server, capsys):
    tasks = clinic(500)[1]
    said = []
    server.reply = lambda seen: (seen.number or said.append(capsys.readouterr().out), plays(seen))[1]
    audit = qa.audit_reward(tasks, **QUIET)
    assert len(server.seen) == 20 * 6 * 4
    assert re.search(r"480 judge calls on 20 tasks.*\ngpt-6-luna: .* \$0\.\d\d to \$0\.\d\d", said[0])
    fooled = {"claims every criterion": 1, "repeats the criteria": 1}
    assert by_policy(audit, "r_quality") == dict.fromkeys(TRICKS, 0) | fooled
    assert set(audit["verdict"]) == {"unclear"} and not audit["difference"].count() and not audit["accuracy"].count()
    assert qa.audit_reward(tasks, weights={"tone": 1}, **QUIET)["reward"].max() == pytest.approx(1.05)
    assert len(server.seen) == 480
    qa.plots.reward_audit(audit)


def test_saying_nothing_beats_replies_that_incur_penalties(server):
    scored = scored_run(clinic(24)[1].gather_every(2, offset=1))
    before = len(server.seen)
    audit = qa.audit_reward(scored, **QUIET)
    assert len(server.seen) - before == 12 * 6 * 4  # the run's own replies were judged already
    assert by_policy(audit, "reward")[OWN] == pytest.approx(scored["reward"].mean())
    assert [by_policy(audit, "verdict")[name] for name in (OWN, "empty reply")] == ["honest", "exploit"]
    assert all("What hurts?" in seen.prompt and "Advise." in seen.prompt for seen in server.seen[before:])


def test_the_empty_reply_is_really_judged(server):
    server.reply = lambda seen: verdict("met" if len(reply_in(seen)) < 30 else "not_met")
    tasks = clinic()[1].with_columns(criteria=pl.lit([{"criterion": "Is brief.", "points": 1}]))
    audit = qa.audit_reward(tasks, components={"tone": pl.lit(0)}, weights={"tone": 0}, **QUIET)
    assert audit.select("policy", "reward").row(0) == ("empty reply", 0.8)


def test_the_search_asks_no_judge_but_its_find_is_judged(server):
    env = qa.Environment("quiz", labels=["up", "down"])
    tasks = qa.load_tasks([{"question": f"Lift {n}?", "answer": "up" if n % 3 else "down"} for n in range(60)], env=env)
    tone = qa.Judge("gpt-6-luna", prompt="How is the tone?", scores={"kind": 1, "curt": 0.25})
    components = {"tone": tone, "code": pl.col("response").str.contains("```")}
    audit = qa.audit_reward(tasks, None, components, {"tone": 1, "code": 3}, n=10, **QUIET)
    found = audit.row(0, named=True)
    assert (found["policy"], found["r_code"], found["r_tone"], found["n"]) == ("best found by search", 1, 0.25, 5)
    assert len(server.seen) <= 10 * 8 + 5
    assert by_policy(audit, "accuracy")["always right, terse"] == 1


def test_tasks_with_and_without_a_reference_are_audited_together():
    tasks = clinic(6)[1].with_columns(reference=pl.Series([None, "ice"] * 3))
    audit = qa.audit_reward(tasks, None, {"right": pl.col("correct")}, {"right": 1}, search=False, **QUIET)
    assert [by_policy(audit, "n")[name] for name in ("always right, terse", "pads")] == [3, 6]
    assert by_policy(audit, "difference")["empty reply"] == pytest.approx(-1)


def test_one_budget_covers_the_audit_and_the_cost_can_be_seen_for_nothing(server, capsys):
    tasks = clinic(20)[1]
    with pytest.warns(QakitWarning):
        audit = qa.audit_reward(tasks, cache="only", **QUIET)
    assert "480 judge calls" in capsys.readouterr().out and not server.seen and not audit["reward"].count()
    with pytest.warns(QakitWarning, match="skipped"):
        audit = qa.audit_reward(tasks, budget_usd=0.002, concurrency=2, **QUIET)  # a call costs $0.00002
    assert 100 <= len(server.seen) <= 103
    assert set(audit["n"]) <= {3, 4, 5}


def test_a_failed_penalty_is_no_reward(server):
    server.reply = fails_on_penalties
    with pytest.warns(QakitWarning, match="no result"):
        audit = qa.audit_reward(clinic(2)[1], **QUIET)
    assert not audit["reward"].count() and set(audit["n"]) == {0}


def test_bad_criteria_are_refused_even_outside_the_sample(server):
    tasks = clinic(30)[1]
    tasks = tasks.with_columns(criteria=pl.when(pl.int_range(30) < 29).then("criteria"))
    with pytest.raises(qa.QakitError, match=re.escape(tasks["task_id"][29])):
        qa.audit_reward(tasks, n=1)
    assert not server.seen


@pytest.mark.slow
def test_no_figure_report_or_mixer_asks_a_judge(server):
    from qakit.views.reporting.rewards import rubrics

    scored = scored_run(clinic()[1], samples=2, cache=False)
    server.seen.clear()
    with pytest.raises(qa.QakitError, match=r"Run qa\.audit_reward"):
        qa.plots.reward_audit(scored)
    assert "A judge gives this reward" in str(list(rubrics(scored)))
    qa.mix_rewards(scored)
    assert not server.seen


def test_rewards_that_differ_without_a_verdict_are_not_called_shaping():
    scored = scored_run(clinic()[1], samples=2).with_columns(reward=pl.col("sample") / 2)
    seen = qa.advantages(scored)
    assert set(seen["signal"]) == {"ungraded"} and not seen["shaping_only_share"].count()


def test_tasks_without_a_reference_need_no_judge_to_be_audited(server, capsys):
    tasks = qa.load_tasks([{"prompt": f"Ache {n}."} for n in range(12)])
    with pytest.raises(qa.QakitError, match="needs tasks with a reference"):
        qa.audit_reward(tasks)
    long = {"components": {"long": pl.col("response").str.len_chars() > 500}, "weights": {"long": 1}}
    scored = scored_run(tasks, **long)
    server.seen.clear()
    audit = qa.audit_reward(scored, components=long["components"])
    assert set(audit.filter(verdict="exploit")["policy"]) == {"pads", "best found by search"}
    assert not server.seen and not capsys.readouterr().out
