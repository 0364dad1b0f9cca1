"""`cachebill.wrap` and `cachebill.instrument`: meter one SDK client, or all of a process."""

import os
from collections.abc import Callable, Mapping
from decimal import Decimal
from inspect import iscoroutinefunction
from typing import Any, TypedDict, TypeVar, Unpack

from cachebill.app.editing.editor import Switches
from cachebill.cache.optimize.keep_warm import DAILY_CAP
from cachebill.core.call import Call
from cachebill.core.errors import InputError
from cachebill.core.money import Money, from_usd
from cachebill.live.adapters import httpx_adapter
from cachebill.live.adapters.libraries import hook_libraries
from cachebill.live.adapters.sdks import sdk_of
from cachebill.live.runtime.call_sites import carry_sites
from cachebill.live.runtime.interceptor import Interceptor, process_wide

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

    It takes the clients of anthropic, openai, google-genai, mistralai, httpx and httpx2, sync or async, and
    the `bedrock-runtime` of boto3 and aiobotocore. Wrapping a client again replaces its options.

    tags: attributes of every call, such as `{"app": "shop"}`; `cachebill.tags` adds to them.
    on_call: receives each priced and diagnosed call, in the thread that made it.
    record: a file to append an exchange log to, with prompts and answers.
    provider: whose prices and cache rules apply, where the URL does not tell.
    optimize, stable_tools, keep_warm, pin, effort: the switches that edit requests.
    keep_warm_cap: the most USD that all processes of the ledger spend on keep-warm pings in a day.
    """
    sdk = sdk_of(client)
    options.setdefault("provider", sdk.provider)
    sdk.attach(client, _interceptor(**options))
    return client


def instrument(**options: Unpack[Options]) -> None:
    """Meter every model call in this process, by clients made before or after, with the options of `wrap`.

    Other requests are not touched. Calling it again replaces its options. They also apply to a wrapped
    client, whose own options come first.
    """
    process_wide[-1] = _interceptor(**options)
    hook_libraries()


def transport(inner: Any, **options: Unpack[Options]) -> Any:
    """A metered httpx or httpx2 transport around `inner`, with the options of `wrap`."""
    if not (hasattr(inner, "handle_request") or hasattr(inner, "handle_async_request")):
        raise TypeError(f"expected a transport such as httpx.HTTPTransport(), not {type(inner).__name__}")
    return httpx_adapter.Transport(inner, _interceptor(**options))


def _interceptor(
    tags: Mapping[str, object] | None = None,
    on_call: Callable[[Call], object] | None = None,
    record: str | os.PathLike[str] | None = None,
    provider: str = "",
    keep_warm_cap: Decimal | float | str | None = None,
    **switches: Any,
) -> Interceptor:
    if on_call is not None and (not callable(on_call) or iscoroutinefunction(on_call)):
        raise TypeError("on_call must be a plain function; it can start a task if it has to wait")
    carry_sites()
    cap = DAILY_CAP if keep_warm_cap is None else amount_of("keep_warm_cap", keep_warm_cap)
    return Interceptor(
        Switches(**switches, daily_cap=cap), tags=tags, on_call=on_call, record=record, provider=provider
    )


def amount_of(name: str, usd: Decimal | float | str) -> Money:
    try:
        if (amount := from_usd(str(usd))) >= 0:
            return amount
    except (ArithmeticError, ValueError):
        pass
    raise InputError(f"{name} must be an amount of USD such as 2.50, not {usd!r}")
