"""The emulator's HTTP side: which host and API a request is for, the clock, and the log."""

import asyncio
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from aiohttp import web
from msgspec import Struct, ValidationError, convert, json, structs

from cachebill.catalog.hosts import host_named, maker_of
from cachebill.core.call import Exchange
from cachebill.core.errors import InputError
from cachebill.core.money import to_usd
from cachebill.lab.api import Api, ResponseOptions, all_apis
from cachebill.lab.archive import Archive
from cachebill.lab.emulator.clock import Clock
from cachebill.lab.emulator.faults import PlantedFaults
from cachebill.lab.emulator.headers import HOST_HEADER, TIME_HEADER
from cachebill.lab.emulator.provider import Provider, Served
from cachebill.lab.emulator.script import Player
from cachebill.wire.answer import Body
from cachebill.wire.bodies import text_at
from cachebill.wire.credentials import credential_in

LATENCY = 0.05  # seconds
# Even without latency, two calls that name the same start do not see each other's entries.
_LEAST_LATENCY = 1e-5
_LARGEST_REQUEST = 64 * 2**20


class _Advance(Struct, forbid_unknown_fields=True):
    seconds: float


class Emulator:
    def __init__(
        self, host: str = "", latency: float = LATENCY, log: Path | None = None, **faults: Any
    ) -> None:
        self.host = host  # to act as where a request names none
        self.latency = latency
        self._clock = Clock()
        self._archive = Archive(log) if log else None
        self._provider = Provider(PlantedFaults())
        self.plant(**faults)

    def advance(self, seconds: float) -> None:
        """Move the clock ahead."""
        self._clock.advance(seconds)

    def plant(self, **faults: Any) -> None:
        """Set fields of `PlantedFaults`. The others keep their values."""
        try:
            self._provider.faults = convert(structs.asdict(self._provider.faults) | faults, PlantedFaults)
        except ValidationError as error:
            raise InputError(f"not a fault that can be planted: {error}") from None

    def follow(self, script: Mapping[str, Any]) -> None:
        """Answer from this script, which has the fields of `Script`, from its first step on."""
        self._provider.player = Player(script)

    @property
    def progress(self) -> dict[str, int]:
        """How many steps of the script, and how many summaries, were asked for so far."""
        player = self._provider.player
        return {"steps": player.played, "summaries": player.summaries} if player else {}

    @property
    def bill_usd(self) -> Decimal:
        """At list prices, since the start or the last reset."""
        return to_usd(self._provider.bill)

    def reset(self) -> None:
        """Empty the cache and the bill, and remove all faults and the script."""
        self._provider = Provider(PlantedFaults())

    def application(self) -> web.Application:
        application = web.Application(client_max_size=_LARGEST_REQUEST)
        application.router.add_get("/_emulator", self._state)
        application.router.add_post("/_emulator/{action:advance|plant|follow|reset}", self._control)
        application.router.add_route("*", "/{path:.*}", self._answer)
        return application

    async def _state(self, request: web.Request) -> web.Response:
        state = {"time": self._clock.now(), "faults": self._provider.faults, "bill_usd": self.bill_usd}
        return _json(state | self.progress)

    async def _control(self, request: web.Request) -> web.Response:
        action, body = request.match_info["action"], await request.read()
        try:
            if action == "advance":
                self.advance(json.decode(body, type=_Advance).seconds)
            elif action == "plant":
                self.plant(**json.decode(body, type=dict[str, Any]))
            elif action == "follow":
                self.follow(json.decode(body, type=dict[str, Any]))
            else:
                self.reset()
        except (ValueError, RecursionError) as error:
            return _json({"error": {"message": str(error)}}, 400)
        return await self._state(request)

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        api = next((api for api in all_apis().values() if re.search(api.served_paths, request.path)), None)
        if request.method != "POST" or not api:
            paths = ", ".join(api.path for api in all_apis().values())
            return _json(all_apis()["chat"].error(404, f"the emulator answers POST on {paths}"), 404)
        body = await request.read()
        try:
            model = text_at(json.decode(body, type=Body), "model")
        except (ValueError, RecursionError) as error:
            return _json(api.error(400, f"the body is not a JSON object: {error}"), 400)
        exchange = Exchange(
            url=f"http://{request.host}{request.path}",
            provider=self._host_for(request, model, api.usual_host),
            started=self._clock.now(),
            request=body,
            first_byte_ms=1000 * max(self.latency, _LEAST_LATENCY),
        )
        served = self._serve(request, exchange, api)
        exchange.response_headers = served.headers | {TIME_HEADER: repr(exchange.started)}
        if self._archive:
            self._archive.add(structs.replace(exchange, response=served.body))
        if TIME_HEADER not in request.headers:  # a client that sends its own time need not really wait
            await asyncio.sleep(self.latency)
        if served.options.streams:
            return await _stream(request, api, served, exchange.response_headers)
        return _json(served.body, exchange.status, exchange.response_headers)

    def _serve(self, request: web.Request, exchange: Exchange, api: Api) -> Served:
        key = credential_in(request.headers, request.raw_path)
        try:
            if TIME_HEADER in request.headers:
                exchange.started = self._clock.reach(float(request.headers[TIME_HEADER]))
            return self._provider.serve(structs.replace(exchange, account=key), api)
        except (ValueError, RecursionError) as error:
            exchange.status = 400
            return Served(api.error(400, str(error)), ResponseOptions())

    def _host_for(self, request: web.Request, model: str, usual_host: str) -> str:
        if host := host_named(request.path.split("/")[1]):
            return host.id
        if named := request.headers.get(HOST_HEADER) or self.host:
            return named
        # Several vendors speak OpenAI's APIs, each under its own rules.
        maker = maker_of(model) if usual_host == "openai" else None
        return maker.id if maker else usual_host


def _json(body: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        body=json.encode(body), status=status, headers=headers, content_type="application/json"
    )


async def _stream(
    request: web.Request, api: Api, served: Served, headers: dict[str, str]
) -> web.StreamResponse:
    body = {
        name: value for name, value in served.body.items() if name != "usage" or served.options.streams_usage
    }
    response = web.StreamResponse(headers=headers | {"content-type": "text/event-stream"})
    try:
        await response.prepare(request)
        for event in api.stream(body):
            await response.write(event)
    except ConnectionError:
        pass  # the client has read enough
    return response
