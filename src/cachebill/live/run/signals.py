"""Wait for a child process, and pass on the signals that are meant for it."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import Popen

_NAMES = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGWINCH")
_PASSED_ON = {getattr(signal, name) for name in _NAMES if hasattr(signal, name)}
_KILLED_BY = 128  # plus the signal's number, as shells report it
_SI_KERNEL = 0x80


@contextmanager
def passing_on(child: Popen[bytes]) -> Iterator[None]:
    """Start threads only within this block, so that they leave the signals to `wait`.

    A terminal sends Ctrl-C to the child itself. Many programs take a second one as an order to quit at once.
    """

    def pass_on(number: int, _: object) -> None:
        if number != signal.SIGINT or sys.platform == "linux" or not sys.stdin.isatty():
            child.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    if sys.platform == "linux":
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
    try:
        yield
    finally:
        if sys.platform == "linux":
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in before.items():
            signal.signal(number, handler)


def wait(child: Popen[bytes]) -> int:
    """Its exit code. Only Linux says who sent a signal; elsewhere the handlers of `passing_on` guess."""
    while sys.platform == "linux" and child.poll() is None:
        sent = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, 1)
        # A hang-up may reach only the session's leader.
        if (
            sent
            and sent.si_signo in _PASSED_ON
            and (sent.si_code != _SI_KERNEL or sent.si_signo == signal.SIGHUP)
        ):
            child.send_signal(sent.si_signo)
    code = child.wait()
    return code if code >= 0 else _KILLED_BY - code
