"""Find where a model fails, what a reward pays for, and whether a grader can be trusted."""

import lazy_loader as _lazy

__version__ = "0.2.0"

# __init__.pyi lists the public names. Each is imported when it is first used.
__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
