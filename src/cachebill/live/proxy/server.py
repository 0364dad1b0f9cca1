"""Run the proxy until it is told to stop."""

import asyncio
import logging
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import ClientSession, ClientTimeout, DummyCookieJar, TCPConnector, web

from cachebill.billing.budgets import load_budgets
from cachebill.live.proxy.handler import Proxy
from cachebill.live.proxy.metrics import Metrics
from cachebill.live.proxy.upstreams import Upstream
from cachebill.live.runtime.alert_watch import shared_alert_watch
from cachebill.live.runtime.faults import faults
from cachebill.live.runtime.interceptor import Interceptor
from cachebill.live.runtime.process import flush

_CONNECT_SECONDS = 30
# Container runtimes kill a process ten seconds after asking it to stop.
_GRACE_SECONDS = 4
_LONGEST_HEADER = 64 * 2**10


async def serve(
    listener: socket.socket,
    upstreams: dict[str, Upstream],
    interceptor: Interceptor,
    metrics: Metrics,
    token: str,
    until: Callable[[], Awaitable[None]],
) -> None:
    """`until` is called once the proxy is ready."""
    load_budgets()  # a mistake in a hard limit stops the start
    async with _plain_session() as session:
        server = web.Server(
            Proxy(session, upstreams, interceptor, metrics, token).handle,
            handler_cancellation=True,  # a client that hangs up stops the generation it pays for
            auto_decompress=False,
            access_log=None,
            logger=_discreet_logger(),
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        runner = web.ServerRunner(server, shutdown_timeout=_GRACE_SECONDS)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        shared_alert_watch(interceptor.meter).start(at_once=True)
        await until()
        await runner.cleanup()
    flush()


async def until_signalled(ready: Callable[[], None]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # on Windows
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    ready()
    await stop.wait()


def _plain_session() -> ClientSession:
    """A session that adds no headers, keeps no cookies and has no timeout once it is connected."""
    return ClientSession(
        connector=TCPConnector(limit=0),
        timeout=ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        cookie_jar=DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        max_field_size=_LONGEST_HEADER,
    )


def _discreet_logger() -> logging.Logger:
    """aiohttp quotes a malformed request in its log, key and all."""

    def report_only(record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(error := record.exc_info[1], Exception):
            faults.report("proxy", error)
        return False

    logger = logging.Logger("cachebill.server", logging.ERROR)
    logger.addFilter(report_only)
    return logger
