"""The classes that extend those of verifiers 0.3.1. Importing this needs that version."""

from collections.abc import Callable
from typing import Any

import verifiers as vf

from qakit.adapters._verifiers_arguments import earlier_turns, episode_of
from qakit.adapters.scorer import Score, Scorer
from qakit.agent.ending import OUT_OF_TURNS, AnswerFormat, outcome
from qakit.agent.loop import Agent, reminder
from qakit.agent.text_calls import calls_in_text
from qakit.engine.calls import Json, RowUsage
from qakit.engine.failures import RowFailed
from qakit.errors import QakitError
from qakit.messages import read_messages, text_of, to_plain_turn

# qakit's keys in a rollout's state.
_COMPONENTS = "qakit_scores"  # None for a rollout that failed
_USAGE = "qakit_usage"

_DECIMALS = 12  # as in reward_breakdown, so that equal rewards compare as equal


class NoReward(vf.InfraError):
    """The judge or the search failed."""


def _outcome(answer_format: AnswerFormat, state: Any) -> Json:
    """Read a rollout as far as it has been played."""
    if steps := state.get("trajectory"):
        messages = [*steps[-1]["prompt"], *steps[-1]["completion"]]
        cut_off = bool(steps[-1]["is_truncated"])
    else:  # the first request failed, or the state was made by hand to try the rubric
        messages = [*state["prompt"], *(state.get("completion") or ())]
        cut_off = False
    plain = [each if isinstance(each, dict) else each.model_dump() for each in messages]
    return outcome(answer_format, read_messages(plain), cut_off, earlier=earlier_turns(state["info"]))


def _episode(answer_format: AnswerFormat, state: Any) -> Json:
    episode = episode_of(state["info"], state["answer"], _outcome(answer_format, state))
    episode["model"] = state.get("model")
    usage = state.get("usage") or {}
    for name in ("input_tokens", "output_tokens"):
        if name in usage:
            episode[name] = int(usage[name])
    if state.get("prompt_too_long"):
        episode["stop"] = "max_tokens"
    return episode


def _service_failure(state: Any) -> Exception | None:
    """Tell a service's failure from the model's own: an empty reply or a filled context window is scored."""
    error = state.get("error")
    if isinstance(error, vf.EmptyModelResponseError) and "no content" in str(error):
        return None
    if error is not None:
        return error
    if state.get("timed_out"):
        return vf.InfraError("The rollout timed out.")
    if state.get("prompt_too_long") and not state["trajectory"]:
        return vf.OverlongPromptError("The prompt does not fit the model's context window.")
    return None


def _component_reader(name: str) -> Callable[..., float]:
    def read(state: Any) -> float:
        # verifiers needs a number even beside an error: None breaks its sums, and NaN vf-eval's display.
        components = state[_COMPONENTS] or {}
        return components.get(name) or 0.0

    read.__name__ = name
    return read


class Rewards(vf.Rubric):
    """One reward function per component.

    They only read what was scored before them, because verifiers turns an exception in a reward function into a 0.
    """

    def __init__(self, scorer: Scorer, strict: bool, parser: Any) -> None:
        readers = [_component_reader(name) for name in scorer.weights]
        super().__init__(readers, list(scorer.weights.values()), parser)
        if scorer.may_be_undecided:
            self.add_metric(_component_reader("undecided"))
        self._scorer = scorer
        self._strict = strict

    async def score_rollout(self, state: Any) -> None:
        await self._record_components([state])
        await super().score_rollout(state)
        state["reward"] = round(state["reward"], _DECIMALS)

    async def score_group(self, states: list[Any]) -> None:
        await self._record_components(states)
        scored = [state for state in states if state[_COMPONENTS] is not None]
        failed = [state for state in states if state[_COMPONENTS] is None]
        if scored:
            await super().score_group(scored)
        for state in failed:  # a group of its own, so that it is no part of the others' advantages, and has none
            await super().score_group([state])
        for state in states:
            state["reward"] = round(state["reward"], _DECIMALS)

    async def _record_components(self, states: list[Any]) -> None:
        finished = []
        for state in states:
            state[_COMPONENTS] = None
            if failure := _service_failure(state):
                state["error"] = failure
            else:
                finished.append(state)
        for state, score in zip(finished, await self._scores(finished), strict=True):
            if score.failure:
                self.logger.error(f"No reward for this rollout: {score.failure}")
                state["error"] = NoReward(score.failure)
            else:
                state[_COMPONENTS] = {"undecided": float(score.undecided), **score.components}
        unrewarded = [state["error"] for state in states if state[_COMPONENTS] is None]
        if unrewarded and self._strict:
            why = str(unrewarded[0].__cause__ or unrewarded[0]).rstrip(".")
            raise QakitError(
                f"A rollout has no reward, which verifiers would count as 0: {why}. "
                "To mark such rollouts with an error and go on, load the environment with strict=False."
            )

    async def _scores(self, states: list[Any]) -> list[Score]:
        if not states:
            return []
        try:
            return await self._scorer.score_async([_episode(self._scorer.env.answer_format, each) for each in states])
        except QakitError as error:
            return [Score(reward=None, components={}, verdict=None, failure=str(error))] * len(states)


class Episodes(vf.MultiTurnEnv):
    """`run_agent`'s episode, with verifiers asking the model. `agent` takes a task's split, which picks its search."""

    def __init__(self, agent: Callable[[str | None], Agent], scorer: Scorer, strict: bool, **datasets: Any) -> None:
        self._agent = agent
        self._scorer = scorer
        self._answer_format = scorer.env.answer_format
        usual = agent(None)
        parser = vf.Parser(extract_fn=lambda reply: self._answer_format.read(reply) or "")
        super().__init__(
            max_turns=usual.max_turns,
            system_prompt=usual.system or None,
            tool_defs=[tool.schema for tool in usual.tools.values()] or None,
            parser=parser,
            rubric=Rewards(scorer, strict, parser),
            **datasets,
        )

    async def setup_state(self, state: Any) -> Any:
        # A missing key ends the run, before the model is paid.
        self._scorer.require_keys(has_reference=bool(state["answer"]))
        state[_USAGE] = RowUsage()
        return state

    @vf.stop(priority=50)
    async def episode_ended(self, state: Any) -> bool:
        if not state["trajectory"]:
            return False
        played = _outcome(self._answer_format, state)
        if played["stop"] == OUT_OF_TURNS.stop:
            return False
        if self._answer_format.tool or played["stop"] == "max_tokens":
            return True
        tools = self._agent(state["info"]["split"]).tools
        return not (tools and calls_in_text(played["response"], tools))

    async def env_response(self, messages: Any, state: Any, **kwargs: Any) -> list[Any]:
        agent = self._agent(state["info"]["split"])
        called = [call.model_dump() for call in messages[-1].tool_calls or ()]
        written = None if called else calls_in_text(text_of(messages[-1].model_dump()["content"]), agent.tools)
        if written:
            called = written.calls
        try:
            results = await self._scorer.run_tools(agent.tools, called, state[_USAGE])
        except (RowFailed, QakitError) as failure:
            raise NoReward(str(failure)) from None
        said = []
        for call, result in zip(called, results, strict=True):
            if written:  # the transcript has no call for a tool's message to answer
                turn = to_plain_turn({"role": "tool", "name": call["name"], "content": result})
                said.append(vf.UserMessage(content=turn["content"]))
            else:
                said.append(vf.ToolMessage(tool_call_id=call["id"], content=result))
        turns_left = self.max_turns - len(state["trajectory"])
        if text := reminder(self._answer_format, turns_left):
            said.append(vf.UserMessage(content=text))
        return said
