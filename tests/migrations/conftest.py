import textwrap
from pathlib import Path

import pytest

from qakit.envs import environment, prompts


@pytest.fixture
def released_prompt():
    """Return the releases' general judge prompt, as a user copies it from the changelog."""
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
    block = changelog.partition('  OLD_PROMPT = """\\\n')[2].partition('"""')[0]
    return textwrap.dedent(block)


@pytest.fixture
def with_released_prompt(released_prompt, monkeypatch):
    """Take the changelog's upgrade step for the releases' programs, whose calls must not be edited."""
    monkeypatch.setattr(environment("general_reasoner"), "judge_prompt", released_prompt)
    monkeypatch.setattr(prompts, "JUDGE_PROMPT", released_prompt)
