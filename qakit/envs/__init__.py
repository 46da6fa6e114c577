"""The environments. Each built-in one has a folder with its tasks, prompts, rubrics and failure modes."""

from qakit.envs import general_reasoner, pubmedqa, source_quality
from qakit.envs.definition import BUILT_IN, Environment
from qakit.envs.registry import OPEN_ENDED, environment, find_environment

__all__ = ["BUILT_IN", "OPEN_ENDED", "Environment", "default_environment", "environment", "find_environment"]

BUILT_IN.update((env.name, env) for env in (pubmedqa.ENV, general_reasoner.ENV, source_quality.ENV))


def default_environment() -> Environment:
    """Return the environment whose behaviour a user's tasks borrow when they name none."""
    return general_reasoner.ENV
