"""Run an emulator on loopback, in a thread of its own."""

import asyncio
from pathlib import Path
from threading import Thread
from typing import Any, Self

from aiohttp import web

from cachebill.app.access import address_of, listen
from cachebill.app.traffic import open_traffic
from cachebill.core.call import Call
from cachebill.core.query import Selection
from cachebill.lab.emulator.emulator import Emulator

_LOOPBACK = "127.0.0.1"


class RunningEmulator(Emulator):
    """Serves while it is entered as a context manager."""

    def __init__(self, port: int = 0, log: Path | None = None, **options: Any) -> None:
        super().__init__(log=log, **options)
        self.log = log
        self._listener = listen(_LOOPBACK, port)
        self.url = address_of(_LOOPBACK, self._listener)

    def url_for(self, host: str) -> str:
        """The base URL at which it acts as this host of the catalog, such as a router."""
        return f"{self.url}/{host}"

    @property
    def calls(self) -> list[Call]:
        """All calls in its log so far, priced and diagnosed."""
        return list(open_traffic([self.log]).calls(Selection())) if self.log else []

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, name="cachebill emulator", daemon=True)
        self._thread.start()
        self._runner = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    async def _start(self) -> web.AppRunner:
        runner = web.AppRunner(self.application(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, self._listener).start()
        return runner

    def __exit__(self, *error: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
