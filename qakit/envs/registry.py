"""Finding an environment by the name that a frame carries. Nothing is ever imported because of a name."""

from typing import TYPE_CHECKING

from qakit.errors import QakitError

if TYPE_CHECKING:
    from qakit.envs.definition import Environment

BUILT_IN: dict[str, "Environment"] = {}
_OWN: dict[str, "Environment"] = {}


def remember(env: "Environment") -> None:
    """Make this the environment that its name stands for. The latest wins, so that a cell can be run again."""
    if not env.built_in:
        _OWN[env.name] = env


def find_environment(name: str | None) -> "Environment | None":
    """Give the environment of this name, or None if this process never defined it."""
    return None if name is None else BUILT_IN.get(name) or _OWN.get(name)


def environment(wanted: "str | Environment | None") -> "Environment":
    """Give the environment that an argument stands for, or say how to define it."""
    if not isinstance(wanted, str):
        from qakit.envs.definition import Environment

        if isinstance(wanted, Environment):
            return wanted
        raise QakitError(f"An environment is a name or a qa.Environment, not {wanted!r}.")
    if found := find_environment(wanted):
        return found
    raise QakitError(
        f"There is no environment {wanted!r}. Choose from: {', '.join([*BUILT_IN, *_OWN])}. "
        f"If it is your own, first run or import the code that makes qa.Environment({wanted!r}, ...)."
    )
