"""The general judge prompt of releases 31aa79b and 58288b3, after which the tuner's drafts are named."""

_RELEASED_ENDING = "Say unsure only if the reference is too unclear to compare with."


def released_prompt(default: str) -> str:
    """Return the default prompt as it was released. Only its last paragraph has changed."""
    return default.rpartition("\n\n")[0] + "\n\n" + _RELEASED_ENDING
