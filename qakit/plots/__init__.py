"""Matplotlib figures of qakit's frames and tables.

Each function takes a frame and, if you have one, an `ax` to draw on, and returns the axes. None changes rcParams.

>>> qa.plots.accuracy(graded).figure.savefig("accuracy.pdf")
"""

from qakit.plots.criteria import checklist
from qakit.plots.failures import causes, confusion, failure_modes, patterns, search_funnel
from qakit.plots.gaps import explain
from qakit.plots.graders import agreement, corrected_accuracy, flips, judges, probes
from qakit.plots.paid import paid_reward
from qakit.plots.rewards import advantages, reward_audit, reward_components
from qakit.plots.scores import accuracy, differences, heatmap, leaderboard, pass_at_k
from qakit.plots.symptom_rates import symptoms
from qakit.plots.topic_gaps import topics
from qakit.plots.trends import trends

__all__ = [
    "accuracy",
    "advantages",
    "agreement",
    "causes",
    "checklist",
    "confusion",
    "corrected_accuracy",
    "differences",
    "explain",
    "failure_modes",
    "flips",
    "heatmap",
    "judges",
    "leaderboard",
    "paid_reward",
    "pass_at_k",
    "patterns",
    "probes",
    "reward_audit",
    "reward_components",
    "search_funnel",
    "symptoms",
    "topics",
    "trends",
]
