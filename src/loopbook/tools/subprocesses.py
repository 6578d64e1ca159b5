"""Finds the subprocesses that a write left running, even after the process that started them has died.

`os.environ` cannot carry a call's key, since concurrent calls share it. A subprocess gets one of two tags instead:

- An environment variable, which a wrapper of `Popen.__init__` adds and descendants inherit.
- On Linux, a marker: the descriptor of an empty in-memory file that is named after the key. `os.system`, `os.fork`
  and `os.posix_spawn` pass it on, and a `multiprocessing` child opens its own. A child that inherits the marker of a
  concurrent write can delay that write's retry, but never cause one.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from msgspec import Struct

VARIABLE = "LOOPBOOK_CALL_KEYS"
POPEN_ENV_INDEX = 10  # of `env` among the positional parameters
INHERITABLE_FLAGS = 0  # without MFD_CLOEXEC

_inherited_call_keys = os.environ.get(VARIABLE, "")
_call_keys: ContextVar[str] = ContextVar("call_keys")
_running_call_keys: list[str] = []


class _Marker(Struct):
    """Unpickling it, as a `multiprocessing` child does before it calls its target, opens the marker."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_marker, (self.name,)


@contextmanager
def tag_subprocesses(call_key: str) -> Iterator[None]:
    """Tag each subprocess that starts in this context with `call_key`."""
    _wrap_popen()
    _wrap_process_start()
    descriptor = _open_marker(_build_marker_name(call_key))
    token = _call_keys.set(f"{_call_keys.get(_inherited_call_keys)} {call_key}".lstrip())
    _running_call_keys.append(call_key)
    try:
        yield
    finally:
        _running_call_keys.remove(call_key)
        if descriptor is not None:
            os.close(descriptor)
        _call_keys.reset(token)


def _get_call_keys() -> str:
    """A thread that a tool starts has no context, so it may be working for any running write."""
    if call_keys := _call_keys.get(""):
        return call_keys
    thread = threading.current_thread()
    if thread is threading.main_thread() or thread.name.startswith("loopbook-"):
        return _inherited_call_keys
    return " ".join([_inherited_call_keys, *_running_call_keys]).strip()


def _build_marker_name(call_key: str) -> str:
    return f"loopbook-{call_key}-{os.getpid()}"


def _open_marker(name: str) -> int | None:
    """The marker's descriptor, or None if the system cannot create one."""
    memfd_create = _load_memfd_create()
    descriptor = memfd_create(name.encode(), INHERITABLE_FLAGS) if memfd_create else -1
    return descriptor if descriptor >= 0 else None


@cache
def _load_memfd_create() -> Callable[[bytes, int], int] | None:
    """Portable builds of Python have no `os.memfd_create`, although the C library has the function."""
    import ctypes

    return getattr(ctypes.CDLL(None), "memfd_create", None) if sys.platform == "linux" else None


@cache
def _wrap_popen() -> None:
    original: Any = subprocess.Popen.__init__

    @wraps(original)
    def initialize_process(self: Any, *args: Any, **kwargs: Any) -> None:
        if (call_keys := _get_call_keys()) and len(args) <= POPEN_ENV_INDEX:
            environment = kwargs.get("env")
            kwargs["env"] = {**(os.environ if environment is None else environment), VARIABLE: call_keys}
        original(self, *args, **kwargs)

    subprocess.Popen.__init__ = initialize_process  # type: ignore[method-assign]


@cache
def _wrap_process_start() -> None:
    """The `spawn` and `forkserver` start methods do not use `Popen`, and pass on no descriptors."""
    from multiprocessing.process import BaseProcess

    original = BaseProcess.start

    @wraps(original)
    def start_process(self: Any) -> None:
        if call_keys := _get_call_keys().split():
            self._loopbook_markers = [_Marker(_build_marker_name(call_key)) for call_key in call_keys]
        original(self)

    BaseProcess.start = start_process  # type: ignore[method-assign]


def find_subprocess(call_key: str) -> int | None:
    """The id of a running process on this machine that is tagged with `call_key`."""
    import psutil

    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):  # it has exited, or belongs to another user
            is_tagged = call_key in psutil.Process(pid).environ().get(VARIABLE, "") or _has_marker(pid, call_key)
            if is_tagged and pid != os.getpid():
                return int(pid)
    return None


def _has_marker(pid: int, call_key: str) -> bool:
    """False for the process that executes the write itself, whose id ends the marker's name."""
    prefix = f"/memfd:loopbook-{call_key}-"
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):  # it has been closed
            target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
            if target.startswith(prefix) and not target.startswith(f"{prefix}{pid} "):
                return True
    return False
