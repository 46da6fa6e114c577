"""What verifiers 0.3 and 0.4 share: from `load_environment`'s arguments to tasks, an agent and a scorer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.adapters.scorer import Scorer
from qakit.adapters.settings import read_judge, read_search
from qakit.agent.loop import Agent
from qakit.conversations import EARLIER, first_reply
from qakit.engine.calls import Json
from qakit.envs import Environment
from qakit.errors import QakitError, check_count
from qakit.loading.load_tasks import load_tasks
from qakit.pipeline.reward_breakdown import Component
from qakit.pipeline.run_agent import agent_for
from qakit.schema import TASK


@dataclass(frozen=True)
class Source:
    """Where the tasks come from."""

    env: Environment
    tasks: Any
    config_name: str | None
    split: str | None
    train_split: str | None

    def splits(self) -> tuple[str | None, str | None]:
        """Return the split that is evaluated and the one that is trained on."""
        if self.tasks is not None:
            return self.split, self.train_split
        if not self.env.splits:
            raise QakitError(f"{self.env.name} has no tasks of its own. Pass tasks=, a file or a frame.")
        return self.env.training_splits(self.split, self.train_split)

    def rows(self, split: str | None, scorer: Scorer) -> pl.DataFrame:
        """Return `question`, `answer`, and the rest of each task as JSON in `info`: another process may score it."""
        options: dict[str, Any] = {} if self.config_name is None else {"config_name": self.config_name}
        if self.tasks is None:
            tasks = load_tasks(self.env.name, split=split, **options)
        else:
            tasks = load_tasks(self.tasks, env=self.env, split=split, **options)
        self.env.check(tasks)
        scorer.check(tasks)
        fields = [pl.col(name) for name in TASK if name not in ("prompt", "reference")]
        if tasks.width > len(TASK):
            # The source's own columns are nested, because verifiers gives some keys of `info` a meaning.
            fields.append(pl.struct(pl.exclude(*TASK)).alias("columns"))
        return tasks.select(question="prompt", answer="reference", info=pl.struct(fields).struct.json_encode())


def earlier_turns(info: Json) -> list[Json] | None:
    """Return the earlier turns of one of `Source.rows`."""
    turns: list[Json] | None = info.get("columns", {}).get(EARLIER)
    return turns


def episode_of(info: Json, reference: str | None, played: Json) -> Json:
    """Join one of `Source.rows` with the outcome of its rollout, for the scorer."""
    task = dict(info)
    source_columns = task.pop("columns", {})
    given = played["messages"][: first_reply(played["messages"], earlier_turns(info))]
    prompt = next((each["content"] for each in reversed(given) if each["role"] == "user"), None)
    return {**source_columns, **task, **played, "prompt": prompt, "reference": reference}


@dataclass
class Rollouts:
    """How the tasks are played and scored."""

    env: Environment
    rubric: str | None
    components: Mapping[str, Component] | None
    weights: Mapping[str, float] | None
    judge: Any
    search: Any
    system: str | None
    max_turns: int | None
    cache: bool
    concurrency: int

    def __post_init__(self) -> None:
        if self.max_turns is not None:
            check_count("max_turns", self.max_turns)
        if isinstance(self.judge, Mapping) and "api_key" in self.judge:
            raise QakitError(
                "verifiers saves its arguments with the run, so a judge's settings cannot hold api_key. "
                'Put the key in an environment variable, and name it: "api_key_env": "JUDGE_API_KEY".'
            )
        self.scorer = Scorer(
            self.env,
            read_judge(self.judge),
            self.rubric,
            self.components,
            self.weights,
            cache=self.cache,
            concurrency=self.concurrency,
        )
        self._search = read_search(self.search)
        self._agents: dict[str | None, Agent] = {}

    def agent(self, split: str | None) -> Agent:
        """Return the agent for a task's split, which picks its search."""
        if split not in self._agents:
            self._agents[split] = agent_for(
                self.env, search=self._search, split=split, system=self.system, max_turns=self.max_turns
            )
        return self._agents[split]
