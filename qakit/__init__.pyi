from . import plots
from .engine.cache import cache_info, clear_cache
from .envs.definition import Environment
from .errors import QakitError
from .failures.diagnosis.diagnose import diagnose
from .failures.explain import explain
from .failures.modes import failure_modes
from .failures.patterns import patterns
from .failures.tool_steps import tool_steps
from .failures.topics import with_topics
from .graders.components import Checklist
from .graders.judge import Judge
from .graders.overlap import Overlap
from .graders.rules import Rules
from .labels.agreement import agreement, flips
from .labels.alignment.align_judge import align_judge
from .labels.corrected import corrected_accuracy
from .labels.probe_grader import probe_grader
from .labels.with_labels import with_labels
from .loading.exclusion_tasks import exclusion_tasks
from .loading.load_example import load_example
from .loading.load_runs import load_runs
from .loading.load_tasks import load_tasks
from .models.model import Model
from .pipeline.estimate_cost import estimate_cost
from .pipeline.grade import grade
from .pipeline.reward_breakdown import reward_breakdown
from .pipeline.run_agent import run_agent
from .pipeline.tag import tag
from .scores.comparison import compare
from .scores.leaderboard import leaderboard
from .scores.samples import pass_at_k
from .scores.summary import summarize
from .scores.tasks import summarize_tasks
from .search.library import Library
from .search.tavily import Tavily
from .training.advantages import advantages
from .training.audit import audit_reward
from .training.export import export
from .training.trend import trends
from .views.explorer.widget import explore
from .views.mixer.widget import mix_rewards
from .views.reporting.page import report
from .views.tuner.widget import tune

__version__: str

__all__ = [
    "Checklist",
    "Environment",
    "Judge",
    "Library",
    "Model",
    "Overlap",
    "QakitError",
    "Rules",
    "Tavily",
    "advantages",
    "agreement",
    "align_judge",
    "audit_reward",
    "cache_info",
    "clear_cache",
    "compare",
    "corrected_accuracy",
    "diagnose",
    "estimate_cost",
    "exclusion_tasks",
    "explain",
    "explore",
    "export",
    "failure_modes",
    "flips",
    "grade",
    "leaderboard",
    "load_example",
    "load_runs",
    "load_tasks",
    "mix_rewards",
    "pass_at_k",
    "patterns",
    "plots",
    "probe_grader",
    "report",
    "reward_breakdown",
    "run_agent",
    "summarize",
    "summarize_tasks",
    "tag",
    "tool_steps",
    "trends",
    "tune",
    "with_labels",
    "with_topics",
]
