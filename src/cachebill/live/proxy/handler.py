"""The metering proxy: `/<provider>/...` goes to that provider, byte for byte and chunk by chunk."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from urllib.parse import unquote
from uuid import uuid4

from aiohttp import ClientError, ClientResponse, ClientSession, web
from multidict import CIMultiDict
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from cachebill.app.access import TOKEN_HEADER, carries_token, names_this_machine
from cachebill.catalog.clients import client_sending
from cachebill.core.agents import AGENT
from cachebill.core.errors import BudgetExceeded
from cachebill.core.identity import CALL_HEADER, CALL_NAME_PREFIX
from cachebill.live.adapters.aiohttp_adapter import MeteredSession
from cachebill.live.adapters.refusals import NO_RETRY, refusal_body
from cachebill.live.proxy.metrics import Metrics
from cachebill.live.proxy.upstreams import OWN_PATHS, Upstream
from cachebill.live.runtime import tagging
from cachebill.live.runtime.capture import call_name
from cachebill.live.runtime.counters import unstored
from cachebill.live.runtime.encoding import LARGEST_BODY, readable_only
from cachebill.live.runtime.interceptor import Interceptor
from cachebill.live.runtime.limits import received_at

# These describe one connection, not the message.
_HOP_BY_HOP = ("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade")
_HOP_BY_HOP_TO_PROXIES = ("proxy-authenticate", "proxy-authorization", "proxy-connection")
_NOT_FORWARDED = ("host", "expect", TOKEN_HEADER, tagging.HEADER)


class Proxy:
    def __init__(
        self,
        session: ClientSession,
        upstreams: dict[str, Upstream],
        interceptor: Interceptor,
        metrics: Metrics,
        token: str,
    ) -> None:
        self._upstreams = upstreams
        self._sessions = {
            name: MeteredSession(session, interceptor.for_provider(upstream.provider))
            for name, upstream in upstreams.items()
        }
        self._inbox = interceptor.meter.inbox
        self._metrics = metrics
        self._token = token

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path, _, query = request.raw_path.partition("?")
        name, slash, rest = path.removeprefix("/").partition("/")
        if name in OWN_PATHS and name != "metrics":
            waiting, dropped = unstored()
            return web.json_response({"status": "ok", "waiting_calls": waiting, "dropped_calls": dropped})
        # On other paths, the bearer token is the provider's key.
        if self._token and not carries_token(request.headers, self._token, or_as_bearer=name == "metrics"):
            return _error(401, f"send the proxy's token in the {TOKEN_HEADER} header")
        if name == "metrics":
            if not (self._token or names_this_machine(request.headers)):
                return _error(403, "ask for the metrics at localhost, or start the proxy with --token")
            await asyncio.to_thread(self._inbox.flush, time.monotonic() + 1)
            return web.Response(
                body=self._metrics.render(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4}
            )
        if name not in self._upstreams:
            names = ", ".join(sorted(self._upstreams))
            return _error(
                404, f"the path must begin with one of {names}; add others with --upstream NAME=URL"
            )
        if ".." in unquote(rest).replace("\\", "/").split("/"):
            return _error(400, "the path must not contain `..`")
        if request.headers.get("upgrade", "").lower() == "websocket":
            # On this status Codex falls back to HTTP at once. On others it tries five times more.
            return _error(426, "WebSockets are not forwarded; use HTTP, or connect to the provider directly")
        return await self._forward(request, name, slash + rest, query)

    async def _forward(
        self, request: web.BaseRequest, name: str, path: str, query: str
    ) -> web.StreamResponse:
        upstream = self._upstreams[name]
        call_name.set(own_name := CALL_NAME_PREFIX + uuid4().hex)
        received_at.set(request.host)
        headers = _end_to_end(request.headers, _NOT_FORWARDED)
        if offered := headers.get("accept-encoding"):
            headers["accept-encoding"] = readable_only(offered)
        tags = tagging.parse_tags(",".join(request.headers.getall(tagging.HEADER, ())))
        if agent := client_sending(request.headers.get("user-agent", "")):
            tags = {AGENT: agent} | tags
        try:
            with tagging.using_tags(tags):
                answer = await self._sessions[name].request(
                    request.method,
                    upstream.url_for(path, query),
                    headers=headers,
                    data=await _body(request),
                    allow_redirects=False,
                    proxy=upstream.outbound_proxy,
                )
        except BudgetExceeded as error:
            return web.json_response(refusal_body(error), status=error.status_code, headers=NO_RETRY)
        except (ClientError, TimeoutError, ValueError) as error:
            # The error's own text may hold the URL, and with it a key.
            status = 504 if isinstance(error, TimeoutError) else 502
            return _error(status, f"no answer from {name} at {upstream.base.host}: {type(error).__name__}")
        async with answer:
            return await _relay(answer, request, own_name)


async def _body(request: web.BaseRequest) -> bytes | AsyncIterator[bytes] | None:
    """The whole body, or a stream of it where it is too large to hold."""
    if not request.body_exists:
        return None
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks: list[bytes] = []
    size = 0
    while size <= LARGEST_BODY:
        if not (chunk := await request.content.readany()):
            return b"".join(chunks)
        chunks.append(chunk)
        size += len(chunk)

    async def stream() -> AsyncIterator[bytes]:
        while chunks:
            yield chunks.pop(0)
        async for chunk in request.content.iter_any():
            yield chunk

    return stream()


async def _relay(answer: ClientResponse, request: web.BaseRequest, own_name: str) -> web.StreamResponse:
    response = web.StreamResponse(
        status=answer.status, reason=answer.reason, headers=_end_to_end(answer.headers)
    )
    response.headers.setdefault(CALL_HEADER, own_name)
    try:
        await response.prepare(request)
        while chunk := await answer.content.readany():
            await response.write(chunk)
    except (ClientError, OSError):
        # Drop the connection, or the client would take a truncated response for a complete one.
        if request.transport:
            request.transport.close()
    return response


def _end_to_end(headers: Mapping[str, str], also_drop: tuple[str, ...] = ()) -> CIMultiDict[str]:
    kept = CIMultiDict(headers)
    named = kept.get("connection", "").replace(",", " ").split()
    for name in (*_HOP_BY_HOP, *_HOP_BY_HOP_TO_PROXIES, *named, *also_drop):
        kept.popall(name, None)
    return kept


def _error(status: int, message: str) -> web.Response:
    """An error in the format that providers' SDKs show to their user."""
    error = {"type": "proxy_error", "message": f"cachebill proxy: {message}"}
    return web.json_response({"type": "error", "error": error}, status=status)
