"""Tasks that are conversations.

A task's `prompt` is its last user message. The messages before that, its own system message included, are in the
optional column `earlier_turns`. So `prompt` is always text, and conversations can be concatenated with other tasks.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from qakit.errors import QakitError
from qakit.frames import nested
from qakit.messages import Json, message, read_messages
from qakit.schema import MESSAGE

EARLIER = "earlier_turns"
_TURNS = pl.List(MESSAGE)
_ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT_PARTS = (None, "text", "input_text", "output_text", "thinking", "reasoning")


def read_turns(given: Iterable[Any], where: str) -> list[Json]:
    """Return a prompt's messages in qakit's form, refusing what a model could not be shown whole."""
    given = list(given)
    for number, each in enumerate(given, 1):
        if not isinstance(each, Mapping) or each.get("role") not in _ROLES:
            raise QakitError(f"{where}: message {number} needs a `role` ({', '.join(_ROLES)}) and a `content`.")
        content = each.get("content")
        parts = content if isinstance(content, list) else ()
        kinds = [part.get("type") for part in parts if isinstance(part, Mapping)]
        if isinstance(content, Mapping) or any(kind not in _TEXT_PARTS for kind in kinds):
            raise QakitError(f"{where}: message {number} is not all text, which is all that qakit can show a model.")
        if content is None and not each.get("tool_calls"):
            raise QakitError(f"{where}: message {number} has no `content`. Fill it in, or remove the message.")
    return [each | {"role": "system"} if each["role"] == "developer" else each for each in read_messages(given)]


def split_conversation(given: Iterable[Any], where: str) -> tuple[list[Json], str]:
    """Return a conversation's earlier turns, and its last user message."""
    turns = read_turns(given, where)
    last = max((at for at, each in enumerate(turns) if each["role"] != "system"), default=None)
    if last is None or turns[last]["role"] != "user" or not turns[last]["content"].strip():
        raise QakitError(f"{where}: the conversation must end with the user's message, which the model is to answer.")
    return turns[:last] + turns[last + 1 :], turns[last]["content"]


def earlier_column(cells: Iterable[Sequence[Json] | None]) -> pl.Series:
    return nested(EARLIER, (cell or None for cell in cells), _TURNS)


def has_earlier_turns(frame: pl.DataFrame) -> bool:
    return frame.schema.get(EARLIER) == _TURNS


def split_prompts(frame: pl.DataFrame) -> pl.DataFrame:
    """Put into qakit's form the lists of messages that a user has written into `prompt` or `earlier_turns`."""

    def cells(name: str) -> Iterable[tuple[Any, str]]:
        return zip(frame[name].to_list(), (f"The `{name}` of task {task}" for task in frame["task_id"]), strict=True)

    if isinstance(frame.schema.get("prompt"), pl.List | pl.Array):
        split = [split_conversation(cell or (), where) for cell, where in cells("prompt")]
        prompts = pl.Series([prompt for _, prompt in split], dtype=pl.String)
        frame = frame.with_columns(earlier_column(earlier for earlier, _ in split), prompt=prompts)
        return with_last_questions(frame, pl.lit(True))
    kind = frame.schema.get(EARLIER)
    if isinstance(kind, pl.List) and isinstance(kind.inner, pl.Struct) and not has_earlier_turns(frame):
        return frame.with_columns(earlier_column(read_turns(cell or (), where) for cell, where in cells(EARLIER)))
    return frame


def with_last_questions(tasks: pl.DataFrame, among: pl.Expr) -> pl.DataFrame:
    """Make `prompt` the question of those tasks whose last message asks something else, as "Are you sure?" does."""
    if "question" not in tasks.columns:
        return tasks
    asks_another = among & ~pl.col("prompt").str.contains(pl.col("question"), literal=True)
    return tasks.with_columns(question=pl.when(asks_another).then("prompt").otherwise("question"))


def whole_prompt(frame: pl.DataFrame) -> pl.Expr:
    """Return the text of all of a task's messages, by which to measure or compare prompts."""
    if not has_earlier_turns(frame):
        return pl.col("prompt")
    earlier = pl.col(EARLIER).list.eval(pl.element().struct["content"]).list.join("\n\n")
    return pl.concat_str(earlier, "prompt", separator="\n\n", ignore_nulls=True).alias("prompt")


def opening(system: str | None, task: Mapping[str, Any]) -> list[Json]:
    """Return the messages that a model is sent. `system` follows the task's own, since many servers take only one."""
    earlier = task.get(EARLIER) if isinstance(task.get(EARLIER), list) else None
    turns = [{key: value for key, value in each.items() if value is not None} for each in earlier or ()]
    if system and turns and turns[0]["role"] == "system":
        system = f"{turns.pop(0)['content']}\n\n{system}"
    told = [{"role": "system", "content": system}] if system else []
    return [*told, *turns, {"role": "user", "content": task["prompt"]}]


def openings(frame: pl.DataFrame, system: pl.Expr | None = None) -> pl.Expr:
    """Return `opening` for each row, in the form of the `messages` column."""
    if system is None and not has_earlier_turns(frame):  # `drop_nulls` is slow on lists of messages
        return pl.concat_list(message("user", pl.col("prompt")))
    system = pl.lit(None, pl.String) if system is None else system
    earlier = []
    if has_earlier_turns(frame):
        turns = pl.col(EARLIER).fill_null([])
        first = turns.list.first()
        has_own = first.struct["role"].eq_missing("system")
        own = pl.when(has_own).then(first.struct["content"])
        system = pl.when(system.is_null()).then(own).otherwise(pl.concat_str(own + "\n\n", system, ignore_nulls=True))
        earlier = [pl.when(has_own).then(turns.list.slice(1)).otherwise(turns)]
    told = pl.when(system.is_not_null()).then(message("system", system))
    return pl.concat_list(told, *earlier, message("user", pl.col("prompt"))).list.drop_nulls()


def first_reply(messages: Sequence[Mapping[str, Any]], earlier: Any) -> int:
    """Return where the model's own part of a transcript starts. The replies in `earlier` came with the task."""
    given = sum(each["role"] == "assistant" for each in earlier) if isinstance(earlier, list) else 0
    replies = [at for at, each in enumerate(messages) if each["role"] == "assistant"]
    return replies[given] if given < len(replies) else len(messages)
