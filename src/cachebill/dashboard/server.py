"""The dashboard's server. No request changes anything."""

import asyncio
import socket
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger
from aiohttp.typedefs import Handler

from cachebill.core.errors import CachebillError, InputError
from cachebill.dashboard.guards import TokenGuard, check_host
from cachebill.dashboard.pages.render import SERVED_POLICY
from cachebill.dashboard.pages.served import ANALYSED, Pages, Visit
from cachebill.dashboard.queries.feed import Feed
from cachebill.dashboard.queries.filters import Filters

_HEADERS = {
    "content-security-policy": SERVED_POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
_REFRESH_TIMEOUT = 0.1  # seconds; a slower refresh shows on the next poll
# SQLite gives up the interpreter's lock at every row. Beside a replay, each would wait 5 ms to get it back.
_SWITCH_SECONDS = 2e-5


def serve(listener: socket.socket, feed: Feed, pages: Pages, token: str, ready: Callable[[], None]) -> None:
    """Until SIGINT or SIGTERM."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    # aiohttp's log quotes a malformed request, token and all.
    server_logger.addFilter(
        lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
    )
    dashboard = Dashboard(feed, pages)
    app = web.Application(middlewares=[TokenGuard(token).check if token else check_host, dashboard.errors])
    app.on_response_prepare.append(_add_headers)
    app.router.add_get("/", dashboard.overview)
    app.router.add_get(f"/{{page:{'|'.join(ANALYSED)}}}", dashboard.analysed)
    app.router.add_get("/{page:planner}", dashboard.planner)
    app.router.add_get("/calls.csv", dashboard.csv)
    app.router.add_get("/version", dashboard.version)
    web.run_app(
        app,
        sock=listener,
        print=lambda banner: ready(),
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
    )


class Dashboard:
    def __init__(self, feed: Feed, pages: Pages) -> None:
        self._feed, self._pages = feed, pages
        # Replays queue on a thread of their own, so the overview never waits for one.
        self._replays = ThreadPoolExecutor(1)
        self._refreshing: asyncio.Task[None] | None = None

    async def overview(self, request: web.Request) -> web.Response:
        await self._refresh()
        return _html(await asyncio.to_thread(self._pages.overview, self._visit(request)))

    async def analysed(self, request: web.Request) -> web.Response:
        await self._refresh()
        return _html(
            await asyncio.wrap_future(self._replays.submit(self._pages.analysed, self._visit(request)))
        )

    async def planner(self, request: web.Request) -> web.Response:
        await self._refresh()
        return _html(await asyncio.to_thread(self._pages.planner, self._visit(request)))

    async def csv(self, request: web.Request) -> web.Response:
        await self._refresh()
        file = tempfile.TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115  the response closes it
        await asyncio.to_thread(self._pages.write_csv, self._visit(request).filters, file)
        file.seek(0)
        headers = {"content-disposition": 'attachment; filename="calls.csv"'}
        return web.Response(body=file, content_type="text/csv", charset="utf-8", headers=headers)

    async def version(self, request: web.Request) -> web.Response:
        await self._refresh()
        return web.json_response({"version": self._feed.version, "problem": self._feed.problem})

    @web.middleware
    async def errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPNotFound:
            return _html(self._pages.error(self._visit(request), "there is no page at this address"), 404)
        except InputError as error:
            return _html(await asyncio.to_thread(self._pages.refusal, self._visit(request), str(error)), 400)
        except CachebillError as error:
            return _html(self._pages.error(self._visit(request), str(error)), 503)

    async def _refresh(self) -> None:
        """New calls may show on the next poll, but no page is drawn at prices that have been changed."""
        has_old_prices = self._feed.has_old_prices
        if has_old_prices and self._refreshing:
            await asyncio.wait([self._refreshing])  # it may have begun before the change
        if is_new := not self._refreshing or self._refreshing.done():
            self._refreshing = asyncio.create_task(asyncio.to_thread(self._feed.refresh))
        if self._refreshing and (is_new or has_old_prices):
            await asyncio.wait([self._refreshing], timeout=None if has_old_prices else _REFRESH_TIMEOUT)

    def _visit(self, request: web.Request) -> Visit:
        filters = Filters.from_query(request.query.items()).over(self._pages.given)
        return Visit(request.match_info.get("page", "overview"), filters, request.query)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _html(text: str, status: int = 200) -> web.Response:
    return web.Response(text=text, status=status, content_type="text/html")
