"""`cachebill.wrap`: find where an SDK client sends its requests, and meter there."""

import os
from collections.abc import Callable, Mapping
from decimal import Decimal
from inspect import iscoroutinefunction
from typing import Any, TypedDict, TypeVar, Unpack

from cachebill.app.editor import Switches
from cachebill.app.faults import faults
from cachebill.cache.keepwarm import DAILY_CAP
from cachebill.core.call import Call
from cachebill.core.errors import InputError
from cachebill.core.money import Money, from_usd
from cachebill.live import httpx_line
from cachebill.live.tap import Tap

Client = TypeVar("Client")


class Options(TypedDict, total=False):
    tags: Mapping[str, object] | None
    on_call: Callable[[Call], object] | None
    record: str | os.PathLike[str] | None
    provider: str
    optimize: bool
    stable_tools: bool
    keep_warm: bool
    keep_warm_cap: Decimal | float | str
    pin: str | None
    effort: str | None


def wrap(client: Client, **options: Unpack[Options]) -> Client:
    """Meter every call of an SDK client, and return that same client.

    It takes the clients of anthropic, openai, google-genai, mistralai, boto3's `bedrock-runtime`,
    httpx and httpx2, sync or async. Wrapping a client again replaces its options.

    tags: attributes of every call, such as `{"app": "shop"}`; `cachebill.tags` adds to them.
    on_call: receives each priced and diagnosed call, in the thread that made it.
    record: a file to append an exchange log to, with prompts and answers.
    provider: whose prices and cache rules apply, where the URL does not tell.
    optimize, stable_tools, keep_warm, pin, effort: the switches that edit requests.
    keep_warm_cap: the most USD that this process spends on keep-warm pings in a day.
    """
    hook = _hook_for(client)
    if hook is _hook_boto:
        options.setdefault("provider", "bedrock")
    hook(client, _tap(**options))
    return client


def transport(inner: Any, **options: Unpack[Options]) -> Any:
    """A metered httpx or httpx2 transport around `inner`, with the options of `wrap`."""
    if not (hasattr(inner, "handle_request") or hasattr(inner, "handle_async_request")):
        raise TypeError(f"expected a transport such as httpx.HTTPTransport(), not {type(inner).__name__}")
    return httpx_line.Transport(inner, _tap(**options))


def _tap(
    tags: Mapping[str, object] | None = None,
    on_call: Callable[[Call], object] | None = None,
    record: str | os.PathLike[str] | None = None,
    provider: str = "",
    keep_warm_cap: Decimal | float | str | None = None,
    **switches: Any,
) -> Tap:
    if on_call is not None and (not callable(on_call) or iscoroutinefunction(on_call)):
        raise TypeError("on_call must be a plain function; it can start a task if it has to wait")
    cap = DAILY_CAP if keep_warm_cap is None else _amount(keep_warm_cap)
    return Tap(
        Switches(**switches, daily_cap=cap), tags=tags, on_call=on_call, record=record, provider=provider
    )


def _amount(usd: Decimal | float | str) -> Money:
    try:
        if (amount := from_usd(str(usd))) >= 0:
            return amount
    except (ArithmeticError, ValueError):
        pass
    raise InputError(f"keep_warm_cap must be an amount of USD such as 2.50, not {usd!r}")


def _hook_for(client: Any) -> Callable[[Any, Tap], None]:
    if _is_http_client(client):
        return httpx_line.hook
    if _is_http_client(getattr(client, "_client", None)):
        return _hook_anthropic_or_openai
    if hasattr(getattr(client, "_api_client", None), "_httpx_client"):
        return _hook_google
    if hasattr(client, "sdk_configuration"):
        return _hook_mistral
    if type(client).__name__ == "BedrockRuntime" and not hasattr(client, "__aenter__"):
        return _hook_boto
    raise TypeError(
        f"cannot wrap a {type(client).__name__}: pass a client of anthropic, openai, google-genai, "
        "mistralai, boto3's bedrock-runtime, httpx or httpx2, or send its calls through `cachebill proxy`"
    )


def _is_http_client(thing: object) -> bool:
    return bool(httpx_line.library_of(thing)) and hasattr(thing, "_transport_for_url")


def _meter_attribute(owner: Any, name: str, tap: Tap, sign: httpx_line.Signer | None = None) -> None:
    if _is_http_client(http_client := getattr(owner, name)):
        setattr(owner, name, httpx_line.hooked_view(http_client, tap, sign))
    elif http_client is not None:
        raise TypeError(f"cannot meter a {type(http_client).__name__}: give the SDK an httpx2 client")


def _hook_anthropic_or_openai(client: Any, tap: Tap) -> None:
    _meter_attribute(client, "_client", tap, sign=getattr(client, "_prepare_request", None))


def _hook_mistral(client: Any, tap: Tap) -> None:
    _meter_attribute(client.sdk_configuration, "client", tap)
    _meter_attribute(client.sdk_configuration, "async_client", tap)


def _hook_google(client: Any, tap: Tap) -> None:
    api = client._api_client
    if getattr(api, "_use_google_auth_sync", bool)():
        faults.report("metering", "google-genai's calls with a client certificate are not metered")
    _meter_attribute(api, "_httpx_client", tap)
    _meter_attribute(api, "_async_httpx_client", tap)
    # The SDK's own async client only passes requests on, to one client for each event loop.
    outer = api._async_httpx_client
    if for_loop := getattr(type(outer), "_client_for_running_loop", None):
        outer._client_for_running_loop = lambda: httpx_line.hooked_view(for_loop(outer), tap)

    async def metered_session() -> Any:
        from cachebill.live.aiohttp_line import metered

        return metered(await type(api)._get_aiohttp_session(api), tap)

    api._get_aiohttp_session = metered_session


def _hook_boto(client: Any, tap: Tap) -> None:
    from cachebill.live import boto_line

    boto_line.hook(client, tap)
