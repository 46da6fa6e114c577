"""The classes that extend those of verifiers 0.4. Importing this needs that version."""

import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

import verifiers.v1 as vf

from qakit.adapters._verifiers_arguments import Rollouts, Source, earlier_turns, episode_of
from qakit.agent.ending import outcome
from qakit.agent.loop import rollout
from qakit.conversations import EARLIER, opening
from qakit.engine.calls import Calls, Execution, Json, RowUsage
from qakit.engine.engine import Engine
from qakit.errors import QakitError
from qakit.messages import read_messages
from qakit.models.hosted import Hosted
from qakit.models.model import Model
from qakit.models.turn import Turn

# The policy changes under one name, so its replies are never cached. verifiers bounds their number and their time.
_POLICY_CALLS = Engine(Execution(concurrency=2**16, cache=False))
_POLICY_SECONDS = 24 * 3600


class _Policy(Hosted):
    """The model under evaluation or training, behind the endpoint at which verifiers records a rollout."""

    async def ask(self, turn: Turn, calls: Calls, usage: RowUsage, **options: Any) -> Json:
        ask = super().ask
        return await _POLICY_CALLS.submit(lambda own_calls: ask(turn, own_calls, usage, **options))

    def _read(self, content: bytes, turn: Turn) -> Json:
        # In training each turn's first call is `call_0`. Making the ids distinct would split the trace at every turn.
        return super()._read(content, turn._replace(messages=()))


class QakitData(vf.TaskData):
    answer: str | None
    info: Json
    held_out: bool = False  # in the split that is evaluated by default


class QakitState(vf.State):
    rollouts: Any = None
    played: Json | None = None  # `run_agent`'s columns, once QakitHarness has reached the episode's end


class QakitTaskConfig(vf.TaskConfig):
    """Arguments of `load_environment`. Those that are set replace the package's."""

    rubric: str | None = None
    weights: dict[str, float] | None = None
    judge: str | dict[str, Any] | None = None
    search: str | None = None
    max_turns: int | None = None
    cache: bool | None = None
    concurrency: int | None = None


class QakitTasksetConfig(vf.TasksetConfig):
    """Arguments of `load_environment`. Those that are set replace the package's."""

    split: str | None = None
    config_name: str | None = None
    tasks: str | None = None
    task: QakitTaskConfig = QakitTaskConfig()


def _settings(config: Any, base: Any) -> Json:
    """Return the values that are set, among the fields that a config adds to its base class."""
    return {name: value for name, value in config if name not in base.model_fields and value is not None}


class QakitTask(vf.Task[QakitData, QakitState, QakitTaskConfig]):
    _rollouts_for: ClassVar[Callable[[str], Rollouts]]

    @classmethod
    def rollouts(cls, config: QakitTaskConfig) -> Rollouts:
        """Return the one that all tasks with these settings share. A trainer's workers make tasks from their data."""
        return cls._rollouts_for(json.dumps(_settings(config, vf.TaskConfig)))

    async def setup(self, trace: vf.Trace, runtime: vf.Runtime) -> None:
        rollouts = self.rollouts(self.config)
        seat = trace.agent.config
        if self.data.held_out and seat.client.type == "train":
            raise QakitError("The default split is for evaluation. Set the taskset's `split` to the one to train on.")
        if rollouts.agent(self.data.info["split"]).tools and not isinstance(seat.harness, QakitHarnessConfig):
            raise QakitError(f"Only the package's own harness has its tools. Leave out harness.id {seat.harness.id}.")
        rollouts.scorer.require_keys(has_reference=self.data.answer is not None)
        trace.state.rollouts = rollouts

    @vf.reward
    async def qakit_rubric(self, trace: vf.Trace) -> Json:
        """Record a reward for each component. A failure is the trace's error, which verifiers leaves out of means."""
        scorer = self.rollouts(self.config).scorer
        messages = read_messages([message.model_dump() for message in trace.messages])
        played = trace.state.played or outcome(
            scorer.env.answer_format, messages, trace.is_truncated, earlier=earlier_turns(self.data.info)
        )
        tokens = {}
        if usage := trace.usage:
            tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.completion_tokens}
        episode = episode_of(self.data.info, self.data.answer, {**tokens, **played, "model": trace.agent.config.model})
        (score,) = await scorer.score_async([episode])
        if score.failure:
            raise QakitError(score.failure)
        for name, weight in scorer.weights.items():
            if (value := score.components[name]) is not None:
                trace.record_reward(name, value, weight)
        if scorer.may_be_undecided:
            trace.record_metric("undecided", float(score.undecided))
        return {}


class QakitHarnessConfig(vf.HarnessConfig):
    pass


class QakitHarness(vf.Harness[QakitHarnessConfig]):
    """`run_agent`'s own loop, in this process: the same messages, tools, reminders and turn limit."""

    APPENDS_SYSTEM_PROMPT = True
    EXECUTES_CODE = False
    NEEDS_CONTAINER = False

    async def launch(
        self, ctx: Any, trace: vf.Trace, runtime: Any, endpoint: str, secret: str, mcp_urls: Any, data: QakitData
    ) -> vf.ProgramResult:
        rollouts: Rollouts = trace.state.rollouts
        model = Model(ctx.model, base_url=endpoint, api_key=secret, api="chat", timeout=_POLICY_SECONDS)
        agent = replace(rollouts.agent(data.info["split"]), model=_Policy(model), system=data.system_prompt or "")
        given = read_messages(
            data.prompt if isinstance(data.prompt, str) else [each.model_dump() for each in data.prompt]
        )
        task = {EARLIER: given[:-1], "prompt": given[-1]["content"]}
        played = await rollouts.scorer.engine.submit(lambda calls: rollout(agent, task, 0, calls, RowUsage()))
        if played["stop"] == "error":
            raise QakitError(played["error"])
        messages = read_messages([*opening(agent.system, task), *played.pop("messages")])
        trace.state.played = outcome(agent.answer_format, messages, earlier=task[EARLIER]) | played
        return vf.ProgramResult(exit_code=0, stdout="", stderr="")


class QakitEnvConfig(vf.SingleAgentEnvConfig):
    # verifiers' default is a hosted sandbox. The harness runs no program, so it needs none.
    agent: vf.AgentConfig = vf.AgentConfig(runtime=vf.SubprocessConfig())


class QakitEnv(vf.Env[QakitEnvConfig]):
    def __init__(self, config: QakitEnvConfig) -> None:
        harness = config.agent.harness
        if harness and harness.id == "null":  # verifiers' name for a plain loop with the task's tools, which ours is
            config = config.model_copy(update={"agent": config.agent.model_copy(update={"harness": None})})
        super().__init__(config)
        # A mistake in the settings ends the run here, before the model is paid.
        scorer = self.taskset.task_type().rollouts(config.taskset.task).scorer
        scorer.require_keys(has_reference=not scorer.is_judged)  # a judged reward's tasks may need no grader

    async def run(self, task: QakitTask, agents: vf.Agents) -> None:
        await agents.agent.run(task)

    async def finalize(self, task: QakitTask, episode: vf.Episode) -> None:
        for trace in episode.traces:
            if trace.is_timeout:  # verifiers would count a slow server or judge as a wrong answer
                trace.rewards.clear()
                trace.record_error(vf.TaskError("The rollout timed out, so it has no reward."))


def taskset_class(source: Source, defaults: Rollouts) -> Any:
    """Make the class that a package exports, beside its attributes `Harness` and `Env`."""

    class Task(QakitTask):
        _rollouts_for = staticmethod(functools.cache(lambda settings: replace(defaults, **json.loads(settings))))

    class Taskset(vf.Taskset[Task, QakitTasksetConfig]):
        Harness = QakitHarness
        Env = QakitEnv

        def load(self) -> Iterator[Task]:
            chosen = replace(source, **_settings(self.config, vf.TasksetConfig))
            split, train_split = chosen.splits()
            held_out = chosen.split is None and split != train_split
            rollouts = Task.rollouts(self.config.task)
            for prompt, answer, as_json in chosen.rows(split, rollouts.scorer).iter_rows():
                info = json.loads(as_json)
                turns = opening(rollouts.agent(info["split"]).system, {EARLIER: earlier_turns(info), "prompt": prompt})
                system = turns.pop(0)["content"] if turns[0]["role"] == "system" else None
                prompt = turns if len(turns) > 1 else prompt
                data = QakitData(
                    id=info["task_id"], prompt=prompt, system_prompt=system, answer=answer, info=info, held_out=held_out
                )
                yield Task(data, self.config.task)

    return Taskset
