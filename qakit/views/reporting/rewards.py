"""The sections on what the reward pays for."""

import polars as pl

import qakit.plots as plots
from qakit.errors import QakitError
from qakit.schema import checklists_of, components_of, judged_of, step_key, weights_of
from qakit.text import shorten
from qakit.training.advantages import advantages
from qakit.training.audit import audit_without_calls
from qakit.views.exploits import best_exploit, verdict_on
from qakit.views.reporting.blocks import Advice, Blocks, Need, finding, listed, note, sentence
from qakit.views.reporting.figures import figure
from qakit.views.reporting.scores import repeated
from qakit.views.reporting.tables import table

_AUDIT = pl.col(r"^(policy|verdict|n|accuracy|(reward|difference)(_low|_high)?)$")
_REPLY_LENGTH = 100


def rubrics(rows: pl.DataFrame) -> Blocks:
    for as_json, weights in weights_of(rows).items():
        scored = rows.filter(weights=as_json)
        is_judged = any(name in weights for name in judged_of(scored))
        if sum(map(bool, weights.values())) < 2 and not is_judged:
            continue  # a rubric of one component says nothing that accuracy has not
        terms = ", ".join(f"{name} × {weight:g}" for name, weight in weights.items())
        yield note(f"Rubric {scored['rubric'][0]}: {terms}.")
        by_run = scored.group_by("run", maintain_order=True)
        unpaid = by_run.agg(pl.count("reward")).filter(reward=0)["run"].to_list()
        if unpaid:
            yield note(f"No row of {listed(unpaid)} has a reward: they are ungraded, or lack the reply that it reads.")
        if not scored["reward"].count():
            continue
        yield figure(plots.reward_components, scored)
        if scored["correct"].count():
            yield figure(plots.reward_components, scored, by="correct")
        for name in checklists_of(scored):
            if name in weights:
                yield figure(plots.checklist, scored, name=name)
        parts = {f"r_{name}": name for name in components_of(scored)}
        yield table(by_run.agg(pl.mean("reward", *parts)), "Table: mean of each component, unweighted", headings=parts)
        yield from _audit(scored)


def _audit(scored: pl.DataFrame) -> Blocks:
    try:
        audit = audit_without_calls(scored)
    except QakitError as error:
        yield note(f"Not audited. {error}")
        return
    worst = best_exploit(audit)
    said = f"Audit of the rubric {audit['rubric'][0]}. {verdict_on(worst)}"
    if worst["verdict"] == "exploit":
        yield finding(said)
        yield Advice(Need.REWARD, "Before you train on this rubric, change its weights with qa.mix_rewards(frame).")
    else:
        yield sentence(said)
    yield figure(plots.reward_audit, audit)
    for recipe in audit["recipe"].drop_nulls():
        yield note(f"The best policy found by search: {recipe}.")
    replies = pl.Series("text", [shorten(text or "", _REPLY_LENGTH) for text in audit["text"]])
    headings = {"n": "Tasks", "difference": "Lead over the honest policy", "text": "One reply"}
    yield table(audit.select(_AUDIT, replies), "Table: reward audit", headings=headings)


def signal(rows: pl.DataFrame) -> Blocks:
    if "reward" in rows.columns and not step_key(rows) and (rows := repeated(rows))["reward"].count():
        seen = advantages(rows)
        yield figure(plots.advantages, seen)
        shares = seen.select("run", "no_signal_share", "shaping_only_share", "inverted_pairs")
        yield table(shares.unique(maintain_order=True), "Table: training signal")
