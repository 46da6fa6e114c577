from . import plots
from .analysis.advantages import advantages
from .analysis.audit import audit_reward
from .analysis.comparison import compare
from .analysis.estimate_cost import estimate_cost
from .analysis.failures import failure_modes
from .analysis.grading import agreement, corrected_accuracy, flips
from .analysis.leaderboard import leaderboard
from .analysis.patterns import patterns
from .analysis.reward_breakdown import reward_breakdown
from .analysis.scores import pass_at_k, summarize
from .analysis.tasks import summarize_tasks
from .analysis.trends import trends
from .engine.cache import cache_info, clear_cache
from .envs.definition import Environment
from .errors import QakitError
from .graders.judge import Judge
from .graders.overlap import Overlap
from .graders.rules import Rules
from .models.model import Model
from .pipeline.align_judge import align_judge
from .pipeline.diagnose import diagnose
from .pipeline.exclusion_tasks import exclusion_tasks
from .pipeline.export import export
from .pipeline.grade import grade
from .pipeline.load_example import load_example
from .pipeline.load_runs import load_runs
from .pipeline.load_tasks import load_tasks
from .pipeline.probe_grader import probe_grader
from .pipeline.run_agent import run_agent
from .pipeline.tag import tag
from .pipeline.with_labels import with_labels
from .search.library import Library
from .search.tavily import Tavily
from .views.explorer import explore
from .views.mixer import mix_rewards
from .views.tuner import tune

__all__ = [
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
    "reward_breakdown",
    "run_agent",
    "summarize",
    "summarize_tasks",
    "tag",
    "trends",
    "tune",
    "with_labels",
]
