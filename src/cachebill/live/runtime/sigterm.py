"""Store what has been metered before SIGTERM ends the process."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from traceback import walk_stack
from types import FrameType
from typing import TypeVar

from cachebill.live.runtime.hooks import hook

_set_handler = signal.signal
_Class = TypeVar("_Class", bound=type)
_REPEAT_SECONDS = 0.005
_repeating: set[int] = set()  # process ids, since a forked child does not inherit the thread
_protected_modules: set[str] = {__name__}  # a second signal must not interrupt the shutdown


def defers_sigterm(cls: _Class) -> _Class:
    """Make SIGTERM wait while the main thread runs code from the module of this class.

    Use it on a class that holds a lock which the shutdown needs, or a call that is in no queue yet.
    """
    _protected_modules.add(cls.__module__)
    return cls


def on_sigterm(shutdown: Callable[[], None]) -> None:
    """Run `shutdown` on SIGTERM. An application with its own handler keeps it, and ends through `atexit`."""
    _replace_default(shutdown)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with suppress(ValueError):  # only the main thread may set a handler
            _set_handler(signal.SIGTERM, partial(_handle, shutdown))


@cache
def _replace_default(shutdown: Callable[[], None]) -> None:
    """A server such as uvicorn restores the default action and raises the signal, which skips `atexit`."""

    def set_handler(original: Callable[..., object], signalnum: int, handler: object) -> object:
        is_default = signalnum == signal.SIGTERM and handler == signal.SIG_DFL
        return original(signalnum, partial(_handle, shutdown) if is_default else handler)

    hook(signal, "signal", set_handler)


def _handle(shutdown: Callable[[], None], number: int, frame: FrameType | None) -> None:
    if any(caller.f_globals.get("__name__") in _protected_modules for caller, _ in walk_stack(frame)):
        if (pid := os.getpid()) not in _repeating:
            _repeating.add(pid)
            threading.Thread(
                target=_repeat, args=(signal.getsignal(number),), name="cachebill sigterm"
            ).start()
        return
    try:
        shutdown()
    finally:
        _set_handler(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _repeat(handler: object) -> None:
    """Keep sending SIGTERM: Python misses a signal that comes just as the main thread starts to wait."""
    time.sleep(_REPEAT_SECONDS)
    while signal.getsignal(signal.SIGTERM) is handler:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_REPEAT_SECONDS)
