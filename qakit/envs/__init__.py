"""The environments: one file or folder each, with its tasks, prompt, tools, answer and rubrics."""

from qakit.envs import general_reasoner, pubmedqa, source_quality
from qakit.envs.definition import Environment
from qakit.errors import QakitError

ENVIRONMENTS = {env.name: env for env in (pubmedqa.ENV, general_reasoner.ENV, source_quality.ENV)}


def environment(name: str | None) -> Environment:
    if name not in ENVIRONMENTS:
        raise QakitError(f"There is no environment {name!r}. Choose from: {', '.join(ENVIRONMENTS)}.")
    return ENVIRONMENTS[name]
