"""Find where a model fails, what a reward pays for, and whether a grader can be trusted."""

import importlib
from typing import Any

_HOMES = {
    "QakitError": "errors",
    "Model": "models.model",
    "Judge": "graders.judge",
    "Rules": "graders.rules",
    "Overlap": "graders.overlap",
    "Tavily": "search.tavily",
    "Library": "search.library",
    "load_tasks": "pipeline.load_tasks",
    "run_agent": "pipeline.run_agent",
    "grade": "pipeline.grade",
    "reward_breakdown": "pipeline.reward_breakdown",
    "load_runs": "pipeline.load_runs",
    "exclusion_tasks": "pipeline.exclusion_tasks",
    "load_example": "pipeline.load_example",
    "summarize": "analysis.scores",
    "compare": "analysis.comparison",
    "pass_at_k": "analysis.scores",
    "failure_modes": "analysis.failures",
    "tag": "analysis.tagging",
    "audit_reward": "analysis.rewards",
    "advantages": "analysis.rewards",
    "agreement": "analysis.grading",
    "flips": "analysis.grading",
    "corrected_accuracy": "analysis.grading",
    "with_labels": "analysis.labels",
    "probe_grader": "analysis.probes",
    "export": "analysis.exports",
    "explore": "views.explorer",
    "tune": "views.tuner",
    "mix_rewards": "views.mixer",
    "cache_info": "engine.cache",
    "clear_cache": "engine.cache",
}
__all__ = [*_HOMES, "plots"]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("qakit.plots")
    if name in _HOMES:
        return getattr(importlib.import_module(f"qakit.{_HOMES[name]}"), name)
    raise AttributeError(name)
