"""Hook the HTTP libraries' classes, and so every client of the process, whenever it was made."""

import sys
from collections.abc import Callable
from functools import cache, partial
from inspect import iscoroutinefunction
from typing import Any

from cachebill.app.editing.switches import Switches
from cachebill.live.adapters import httpx_adapter
from cachebill.live.runtime.call_sites import carry_sites
from cachebill.live.runtime.capture import is_sending
from cachebill.live.runtime.faults import Guard, faults
from cachebill.live.runtime.hooks import hook, when_imported
from cachebill.live.runtime.interceptor import Interceptor, json_body, process_wide
from cachebill.live.runtime.limits import blocks
from cachebill.live.runtime.transport import HttpRequest
from cachebill.wire.model_requests import asks_a_model, may_ask_a_model

_OVER_GRPC = ("xai_sdk", "google.generativeai", "vertexai.generative_models")
_DEEPEST_TRANSPORT = 4
# Base URLs whose calls are metered at the other end, by the proxy of `cachebill run`.
metered_elsewhere: list[str] = []


@cache
def hook_libraries() -> None:
    carry_sites()
    for module, owner, method, wrapper in _HOOKS:
        when_imported(module, partial(_attach, owner, method, wrapper))
    for module in _OVER_GRPC:
        when_imported(module, lambda sdk: faults.report(sdk.__name__, "its calls over gRPC are not metered"))


def _attach(owner: str, method: str, wrapper: Callable[..., Any], module: Any) -> None:
    try:
        hook(getattr(module, owner), method, wrapper)
    except (AttributeError, TypeError):
        problem = f"this version has no {owner}.{method} to hook, so its calls are not metered"
        faults.report(module.__name__, problem)


def _interceptor_for(describe: Callable[[], HttpRequest]) -> Interceptor | None:
    """None unless the request is a call to a model that nothing else meters."""
    interceptor = process_wide[-1] or process_wide[0]
    if (interceptor or blocks.get()) and not is_sending.get():
        with Guard("metering"):
            request = describe()
            is_ours = not request.url.startswith(tuple(metered_elsewhere))
            if is_ours and asks_a_model(request.url, partial(json_body, request)):
                return interceptor or Interceptor(Switches())  # a budget holds without `instrument`
    return None


def _route_httpx(route: Callable[..., Any], client: Any, url: Any) -> Any:
    transport = route(client, url)
    return _HttpxTransport(transport) if may_ask_a_model(url.path) else transport


class _HttpxTransport:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def handle_request(self, request: Any) -> Any:
        return self._for(request).handle_request(request)

    def handle_async_request(self, request: Any) -> Any:
        return self._for(request).handle_async_request(request)

    def _for(self, request: Any) -> Any:
        # A transport with an `app` calls the application itself, whose own calls are the ones to meter.
        if request.method != "POST" or hasattr(self._inner, "app"):
            return self._inner
        interceptor = _interceptor_for(partial(httpx_adapter.outline, request))
        if not interceptor or _is_metered(self._inner):
            return self._inner
        is_signed = request.headers.get("authorization", "").startswith("AWS4-")
        return httpx_adapter.Transport(self._inner, interceptor, _calling_signer() if is_signed else None)


def _is_metered(transport: object, depth: int = _DEEPEST_TRANSPORT) -> bool:
    """Whether it is a `cachebill.transport`, or sends through one. That has options of its own."""
    if isinstance(transport, httpx_adapter.Transport):
        return True
    members = getattr(transport, "__dict__", {}).values() if depth else ()
    return any(_is_metered(inner, depth - 1) for inner in members if _is_transport(inner.__class__))


@cache
def _is_transport(kind: type) -> bool:
    """httpcore's pools have the same methods, but send through no transport."""
    sends = hasattr(kind, "handle_async_request") or (
        hasattr(kind, "handle_request") and hasattr(kind, "close")
    )
    return sends and not kind.__module__.startswith("httpcore")


def _calling_signer() -> httpx_adapter.Signer | None:
    """How the Anthropic or OpenAI client that is making this request signs it for AWS."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__") in ("anthropic._base_client", "openai._base_client"):
            return getattr(frame.f_locals.get("self"), "_prepare_request", None)
    return None


def _send_aiohttp(
    send: Callable[..., Any], session: Any, method: str, str_or_url: Any, **options: Any
) -> Any:
    if method.upper() == "POST" and may_ask_a_model(f"/{str_or_url}"):
        from cachebill.live.adapters.aiohttp_adapter import SessionRequest

        request = SessionRequest(send, session, str_or_url, options)
        if interceptor := _interceptor_for(request.describe):
            return request.through(interceptor)
    return send(session, method, str_or_url, **options)


def _send_urllib3(
    send: Callable[..., Any], pool: Any, method: str, url: str, *args: Any, **options: Any
) -> Any:
    if method.upper() == "POST" and may_ask_a_model(url):
        from cachebill.live.adapters.urllib_adapter import Urllib3Adapter

        adapter = Urllib3Adapter(send, pool, url, *args, **options)
        if interceptor := _interceptor_for(adapter.describe):
            return interceptor.send(adapter)
    return send(pool, method, url, *args, **options)


def _send_urllib(send: Callable[..., Any], handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
    if req.get_method() == "POST" and may_ask_a_model(req.selector):
        from cachebill.live.adapters.urllib_adapter import UrllibAdapter

        adapter = UrllibAdapter(partial(send, handler, http_class, **options), req)
        if interceptor := _interceptor_for(adapter.describe):
            return interceptor.send(adapter)
    return send(handler, http_class, req, **options)


def _send_lm15(send: Callable[..., Any], transport: Any, request: Any) -> Any:
    if request.method == "POST" and may_ask_a_model(request.url):
        from cachebill.live.adapters.lm15_adapter import Lm15Adapter

        adapter = Lm15Adapter(partial(send, transport), request)
        if interceptor := _interceptor_for(adapter.describe):
            return interceptor.send_async(adapter) if iscoroutinefunction(send) else interceptor.send(adapter)
    return send(transport, request)


def _send_boto(send: Callable[..., Any], client: Any, *args: Any, **options: Any) -> Any:
    """Only the client can sign an edited request, so it is hooked above its HTTP library."""
    if type(client).__name__ == "BedrockRuntime":
        with Guard("hooking a bedrock-runtime client"):
            from cachebill.live.adapters import boto_adapter

            boto_adapter.hook_unless_wrapped(client, _bedrock_interceptor)
    return send(client, *args, **options)


def _bedrock_interceptor(describe: Callable[[], HttpRequest]) -> Interceptor | None:
    interceptor = _interceptor_for(describe)
    return interceptor and interceptor.for_provider("bedrock")


_HOOKS: tuple[tuple[str, str, str, Callable[..., Any]], ...] = (
    ("httpx", "Client", "_transport_for_url", _route_httpx),
    ("httpx", "AsyncClient", "_transport_for_url", _route_httpx),
    ("httpx2", "Client", "_transport_for_url", _route_httpx),
    ("httpx2", "AsyncClient", "_transport_for_url", _route_httpx),
    ("aiohttp", "ClientSession", "_request", _send_aiohttp),
    ("urllib3", "HTTPConnectionPool", "urlopen", _send_urllib3),
    ("urllib.request", "AbstractHTTPHandler", "do_open", _send_urllib),
    ("dspy._vendor.lm15.transports", "StdlibTransport", "stream", _send_lm15),
    ("dspy._vendor.lm15.transports", "StdlibAsyncTransport", "_do_stream", _send_lm15),
    ("botocore.client", "BaseClient", "_make_request", _send_boto),
    ("aiobotocore.client", "AioBaseClient", "_make_request", _send_boto),
)
