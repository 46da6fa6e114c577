"""The hash of a user's code: that of its cloudpickle, which holds its defaults, closure and the globals it uses.

The pickle is never stored or loaded.
"""

import contextlib
import functools
import hashlib
import site
import socket
import ssl
import sys
import sysconfig
import threading
from pathlib import Path
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import cloudpickle

_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    f"{Path(__file__).parents[1]}/",
)
# An API client holds these. They cannot be pickled, and decide no result.
_HANDLES = (type(threading.Lock()), type(threading.RLock()), threading.local, socket.socket, ssl.SSLContext)
_CACHED_FUNCTION = type(functools.cache(len))


def _is_users(module_name: str) -> bool:
    """Return whether a module is the user's own, as opposed to Python's, qakit's or an installed library's."""
    file = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
    return module_name == "__main__" or (isinstance(file, str) and not file.startswith(_LIBRARY_FOLDERS))


class _StablePickler(cloudpickle.Pickler):
    """Leaves out what differs between two processes that run the same code, so that a restarted kernel resumes."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # without its file name and line numbers
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, _CACHED_FUNCTION):  # it would be pickled by name, which hides an edit
            return [value.__wrapped__]
        return type(value).__name__ if isinstance(value, _HANDLES) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and _is_users(value.__module__):  # cloudpickle would give the class a random id
            members = {
                name: member
                for name, member in vars(value).items()
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
            }
            return str, (value.__qualname__,), (value.__bases__, members)
        return super().reducer_override(value)


def code_hash(code: list[Any]) -> str | None:
    """Return a hash of some functions or objects, or None if they cannot be pickled."""
    checksum = hashlib.sha256()
    # By default a function in an importable module is pickled by name, which hides an edit.
    by_name = set(sys.modules) - cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as registered:
        try:
            for module in {sys.modules[name] for name in by_name if _is_users(name)}:
                if module.__name__ in by_name:
                    cloudpickle.register_pickle_by_value(module)
                    registered.callback(cloudpickle.unregister_pickle_by_value, module)
            _StablePickler(SimpleNamespace(write=checksum.update)).dump(code)
        except Exception:  # pickling runs the objects' own code, which may raise anything
            return None
    return checksum.hexdigest()[:12]
