"""What a process shares between its wrapped clients, and what happens to it at fork, exit and SIGTERM."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from cachebill.ledger.open import ledger_location
from cachebill.live.runtime.hooks import hook
from cachebill.live.runtime.meter import Meter
from cachebill.live.runtime.recorder import Recorder
from cachebill.live.runtime.sigterm import on_sigterm
from cachebill.live.runtime.transport import Listener
from cachebill.live.runtime.write_queue import WriteQueue

_EXIT_TIMEOUT = 5
_STUCK_LEDGER_TIMEOUT = 3  # at exit, when the calls are safe in the spool

open_answers: set[Listener] = set()
finished = threading.Event()
at_exit: list[Callable[[], None]] = []
at_flush: list[Callable[[float], None]] = []  # each gets the deadline
_meters: dict[str, Meter] = {}
_recorders: dict[Path, Recorder] = {}
_setup = threading.RLock()


def shared_meter() -> Meter:
    location = ledger_location()
    with _setup:
        _watch_exit_and_fork()
        on_sigterm(finish)
        if location not in _meters:
            _meters[location] = Meter(location)
        return _meters[location]


def shared_recorder(file: str | os.PathLike[str]) -> Recorder:
    path = Path(file).expanduser().absolute()
    with _setup:
        if path not in _recorders:
            _recorders[path] = Recorder(path)
        return _recorders[path]


def write_queues() -> list[WriteQueue[Any]]:
    """All queues, in the order in which calls pass through them."""
    return _in_memory() + [meter.delivery.queue for meter in list(_meters.values())]


def _in_memory() -> list[WriteQueue[Any]]:
    metering = [queue for meter in list(_meters.values()) for queue in (meter.inbox, meter.outbox)]
    return metering + [recorder.queue for recorder in list(_recorders.values())]


def measure_waiting(deadline: float) -> None:
    for meter in list(_meters.values()):
        meter.inbox.flush(deadline)


def flush(timeout: float = _EXIT_TIMEOUT) -> bool:
    """Wait until every finished call is in the ledger. False if some are not after `timeout` seconds.

    Needed only where the process is frozen between requests.
    """
    deadline = time.monotonic() + timeout
    for step in at_flush:
        step(deadline)
    # The first delivery can learn the ledger's key, and then its calls go through the queues again.
    return _flush_once(deadline) and _flush_once(deadline)


def _flush_once(deadline: float) -> bool:
    results = [queue.flush(deadline) for queue in _in_memory()]
    for meter in list(_meters.values()):
        queue = meter.delivery.queue
        give_up = time.monotonic() + _STUCK_LEDGER_TIMEOUT - queue.stuck_for
        results.append(queue.flush(min(deadline, give_up) if finished.is_set() else deadline))
    return all(results)


def finish() -> None:
    """Store all calls, marking those in flight as interrupted, and log how many could not be stored."""
    for answer in list(open_answers):
        answer.end(complete=False)
    finished.set()
    flush()
    for step in at_exit:
        step()
    for queue in _in_memory():
        queue.report_loss()
    for meter in list(_meters.values()):
        meter.delivery.report_waiting()


@cache
def watch_worker_exit(pid: int) -> None:
    """Workers of `multiprocessing` skip `atexit`, and forget finalizers made before they started."""
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, finish, exitpriority=0)


@cache
def _watch_exit_and_fork() -> None:
    atexit.register(finish)
    # These skip `atexit`. Forking job queues such as RQ end each job's process with `os._exit`.
    hook(os, "_exit", _exit)
    hook(os, "execv", _exec)
    hook(os, "execve", _exec)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_start_child)


def _exit(leave: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    try:
        if not finished.is_set():
            finish()
    finally:
        leave(*args, **kwargs)


def _exec(become: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
    """Metering goes on, since this may fail. `os.execvp` tries it with each folder of PATH."""
    if os.path.exists(path):  # noqa: PTH110
        flush()
    become(path, *args, **kwargs)


def _before_fork() -> None:
    _setup.acquire()
    for meter in _meters.values():
        meter.before_fork()


def _after_fork(in_child: bool = False) -> None:
    for meter in _meters.values():
        meter.after_fork(in_child)
    _setup.release()


def _start_child() -> None:
    _after_fork(in_child=True)
    open_answers.clear()
    finished.clear()
    for queue in write_queues():
        queue.reset()
