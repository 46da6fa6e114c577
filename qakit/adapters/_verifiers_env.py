"""The classes that extend verifiers' own. Importing this needs verifiers."""

from collections.abc import Callable
from typing import Any

import verifiers as vf

from qakit.adapters._episodes import Scorer, in_thread, run_tools
from qakit.agent.ending import outcome, transcript
from qakit.agent.loop import Agent, reminder
from qakit.engine.calls import Json, RowUsage
from qakit.engine.retry import RowFailed
from qakit.errors import QakitError

__all__: list[str] = []


class NoReward(vf.InfraError):
    """The judge or the search failed."""


def _played(state: Any) -> Json:
    """Give the outcome of a rollout so far."""
    steps = state.get("trajectory")
    messages = [*steps[-1]["prompt"], *steps[-1]["completion"]] if steps else state["prompt"]
    if not steps and state.get("completion"):  # a state made by hand, to try the rubric
        messages = [*messages, *state["completion"]]
    read = transcript([each if isinstance(each, dict) else each.model_dump() for each in messages])
    return outcome(state["info"]["env"], read, bool(steps and steps[-1]["is_truncated"]))


def _failure(state: Any) -> Exception | None:
    """Tell a service's failure from the model's own: an empty reply or a filled context window is scored."""
    error = state.get("error")
    if isinstance(error, vf.EmptyModelResponseError) and "no content" in str(error):
        return None
    if error is None and state.get("timed_out"):
        return vf.InfraError("The rollout timed out.")
    if error is None and state.get("prompt_too_long") and not state["trajectory"]:
        return vf.OverlongPromptError("The prompt does not fit the model's context window.")
    return error


def _row(state: Any) -> Json:
    task, usage = dict(state["info"]), state.get("usage") or {}
    played = _played(state)
    prompt = next((each["content"] for each in played["messages"] if each["role"] == "user"), None)
    return {
        **task.pop("columns", {}),
        **task,
        **played,
        **{name: int(usage[name]) for name in ("input_tokens", "output_tokens") if name in usage},
        **({"stop": "max_tokens"} if state.get("prompt_too_long") else {}),
        "prompt": prompt,
        "reference": state["answer"],
        "model": state.get("model"),
    }


class Rewards(vf.Rubric):
    """One reward function per component. They only read what was scored before them, because verifiers turns an
    exception in a reward function into a reward of 0."""

    def __init__(self, scorer: Scorer, strict: bool, parser: Any) -> None:
        weights = scorer.check()
        super().__init__([self._reader(name) for name in weights], list(weights.values()), parser)
        self._scorer, self._strict = scorer, strict

    @staticmethod
    def _reader(name: str) -> Callable[..., float]:
        def read(state: Any) -> float:
            # verifiers needs a number even beside an error: None breaks its sums, and NaN vf-eval's display.
            return float((state["qakit_scores"] or {}).get(f"r_{name}") or 0.0)

        read.__name__ = name
        return read

    async def _grade(self, states: list[Any]) -> None:
        sound = []
        for state in states:
            state["qakit_scores"] = None
            if failure := _failure(state):
                state["error"] = failure
            else:
                sound.append(state)
        try:
            rows = await in_thread(lambda: self._scorer([_row(state) for state in sound]).to_dicts()) if sound else []
        except QakitError as error:
            rows = [{"failure": str(error)}] * len(sound)
        for state, row in zip(sound, rows, strict=True):
            if row["failure"]:
                self.logger.error(f"No reward for this rollout: {row['failure']}")
                state["error"] = NoReward(row["failure"])
            else:
                state["qakit_scores"] = {name: value for name, value in row.items() if name.startswith("r_")}
        for state in states:
            if self._strict and isinstance(state.get("error"), NoReward):
                raise QakitError(
                    f"A rollout has no reward, which verifiers would count as 0: {str(state['error']).rstrip('.')}. "
                    "To mark such rollouts with an error and go on, load the environment with strict=False."
                )

    async def score_rollout(self, state: Any) -> None:
        await self._grade([state])
        await super().score_rollout(state)
        state["reward"] = round(state["reward"], 12)

    async def score_group(self, states: list[Any]) -> None:
        await self._grade(states)
        # A failed rollout is a group of its own, so that it is no part of the others' advantages, and has none.
        if graded := [state for state in states if state["qakit_scores"] is not None]:
            await super().score_group(graded)
        for state in states:
            if state["qakit_scores"] is None:
                await super().score_group([state])
            state["reward"] = round(state["reward"], 12)


class Episodes(vf.MultiTurnEnv):
    """`run_agent`'s episode, with verifiers asking the model. `agent` is told whether a task is a starter task."""

    def __init__(self, agent: Callable[[bool], Agent], scorer: Scorer, strict: bool, **datasets: Any) -> None:
        usual = agent(False)
        parser = vf.Parser(extract_fn=lambda reply: usual.env.read_answer(reply) or "")
        super().__init__(
            max_turns=usual.max_turns,
            system_prompt=usual.system or None,
            tool_defs=[tool.schema for tool in usual.tools.values()] or None,
            parser=parser,
            rubric=Rewards(scorer, strict, parser),
            **datasets,
        )
        self._agent, self._scorer = agent, scorer

    async def setup_state(self, state: Any) -> Any:
        self._scorer.require_keys()  # this ends the run, before the model is paid
        state["qakit_usage"] = RowUsage()
        return state

    @vf.stop(priority=50)
    async def episode_ended(self, state: Any) -> bool:
        return bool(state["trajectory"]) and _played(state)["stop"] != "max_turns"

    async def env_response(self, messages: Any, state: Any, **kwargs: Any) -> list[Any]:
        agent = self._agent(state["info"]["split"] == "starter")
        called = [call.model_dump() for call in messages[-1].tool_calls]
        try:
            results = await run_tools(agent.tools, called, state["qakit_usage"], self._scorer.cache)
        except (RowFailed, QakitError) as failure:
            raise NoReward(str(failure)) from None
        said = [
            vf.ToolMessage(tool_call_id=call["id"], content=text) for call, text in zip(called, results, strict=True)
        ]
        if text := reminder(agent.env, self.max_turns - len(state["trajectory"])):
            said.append(vf.UserMessage(content=text))
        return said
