"""Finding an environment by the name that a frame carries. Nothing is ever imported because of a name."""

from qakit.envs.definition import BUILT_IN, USER_DEFINED, Environment
from qakit.errors import QakitError


class _OpenEnded(Environment):
    """The environment of tasks without a reference, if they name none. It asks for no form of answer."""

    built_in = True
    content = ()


OPEN_ENDED = _OpenEnded("open_ended", system="")


def find_environment(name: str | None) -> Environment | None:
    """Return the environment of this name, or None if this process never defined it."""
    fallback = OPEN_ENDED if name == OPEN_ENDED.name else None  # a user's own may have that name
    return None if name is None else BUILT_IN.get(name) or USER_DEFINED.get(name) or fallback


def environment(wanted: str | Environment | None) -> Environment:
    """Return the environment that an argument stands for, or raise an error that says how to define it."""
    if isinstance(wanted, Environment):
        return wanted
    if not isinstance(wanted, str):
        raise QakitError(f"An environment is a name or a qa.Environment, not {wanted!r}.")
    if found := find_environment(wanted):
        return found
    raise QakitError(
        f"There is no environment {wanted!r}. Choose from: {', '.join([*BUILT_IN, *USER_DEFINED])}. "
        f"If it is your own, first run or import the code that makes qa.Environment({wanted!r}, ...)."
    )
