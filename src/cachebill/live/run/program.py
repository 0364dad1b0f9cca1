"""Run a program to its end, metered."""

import asyncio
import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory

from cachebill.app.access import address_of, listen
from cachebill.app.editing.switches import Switches
from cachebill.billing.budgets import load_budgets
from cachebill.core.errors import CachebillError
from cachebill.core.query import Total
from cachebill.live.proxy.upstreams import Upstream
from cachebill.live.run.environment import Routes
from cachebill.live.run.signals import passing_on, wait
from cachebill.live.run.tally import Tally, total_in
from cachebill.live.runtime.interceptor import Interceptor

_LOOPBACK = "127.0.0.1"


class CannotStartError(CachebillError):
    def __init__(self, name: str, error: OSError) -> None:
        super().__init__(f"cannot run {name}: {error.strerror}")
        self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126  # as in a shell


def run_program(
    command: Sequence[str],
    switches: Switches,
    upstreams: Sequence[str],
    tags: dict[str, str],
    record: str | None,
) -> tuple[int, Total]:
    """Its exit code, and the sums of its calls."""
    load_budgets()  # a mistake in a hard limit stops the start
    record = record and str(Path(record).expanduser().absolute())
    with (
        listen(_LOOPBACK, 0) as listener,
        TemporaryDirectory(prefix="cachebill-", ignore_cleanup_errors=True) as folder,
    ):
        routes = Routes(address_of(_LOOPBACK, listener), upstreams)
        interceptor = Interceptor(switches, tags=tags, record=record, count=Tally(Path(folder)).count)
        environment = routes.environment(switches=asdict(switches), tags=tags, record=record, folder=folder)
        try:
            child = Popen(command, env=environment, close_fds=False)  # such as a socket from systemd
        except OSError as error:
            raise CannotStartError(command[0], error) from None
        with passing_on(child), _proxy(listener, routes.upstreams, interceptor):
            code = wait(child)
        return code, total_in(Path(folder))


@contextmanager
def _proxy(
    listener: socket.socket, upstreams: dict[str, Upstream], interceptor: Interceptor
) -> Iterator[None]:
    stop: Future[None] = Future()

    async def serve_until_stopped() -> None:
        from cachebill.live.proxy.metrics import Metrics  # slow to load, so the program does not wait for it
        from cachebill.live.proxy.server import serve

        await serve(listener, upstreams, interceptor, Metrics(), "", lambda: asyncio.wrap_future(stop))

    with ThreadPoolExecutor(1, "cachebill proxy") as thread:
        serving = thread.submit(asyncio.run, serve_until_stopped())
        try:
            yield
        finally:
            stop.set_result(None)
            serving.result()
