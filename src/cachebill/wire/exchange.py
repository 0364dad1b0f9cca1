"""Turn an exchange of any dialect into a call."""

import re
from functools import lru_cache
from urllib.parse import unquote

from msgspec import MsgspecError, Struct

from cachebill.catalog.hosts import UNKNOWN_HOST, Host, host_for, host_named, maker_of
from cachebill.catalog.names import same_model
from cachebill.core.call import Call, Exchange
from cachebill.core.errors import InputError
from cachebill.core.prompt import PromptTree
from cachebill.core.usage import NO_TOKENS, Usage
from cachebill.wire.answer import Answer, Body
from cachebill.wire.asked import Asked, read_request
from cachebill.wire.bodies import answer_body, read_answer, text_at
from cachebill.wire.converse.usage import read_headers
from cachebill.wire.stated import stated_cost

_INFERENCE_PATH = re.compile(
    r"(?:/(?:messages|completions|responses|compact|embeddings|embed|rerank|chat|ocr|interactions"
    r"|converse|converse-stream|invoke|invoke-with-response-stream|generations|edits|transcriptions|speech)"
    r"|:\w*(?:[gG]enerateContent|[eE]mbedContents?|[pP]redict)|/ai/run/.+)/?$"
)
_FREE_PATH = re.compile(r"count[-_]?tokens|/input_tokens|/tokenize|/moderations|/threads/", re.IGNORECASE)
_MODEL_IN_PATH = re.compile(
    r"/model/(.+)/(?:converse|invoke)|/models/([^/:]+):|/deployments/([^/]+)|/ai/run/(.+)"
)
_PLAUSIBLE_TIMES = range(1_500_000_000, 4_000_000_000)


class _Route(Struct, frozen=True, gc=False):
    """What the address alone says."""

    host: Host
    inference: bool
    free: bool
    model: str
    region: str
    upstream: str
    batch: bool


def read_call(exchange: Exchange, tree: PromptTree | None = None, *, self_dated: bool = False) -> Call | None:
    """The unpriced call, or None if the exchange is no inference call.

    An exchange without a time takes the answer's own, if `self_dated` or if it has no URL either.
    """
    route = load_route(exchange.url.partition("?")[0], exchange.provider)
    if route.free:
        return None
    try:
        body, final = answer_body(exchange)
        call = _assemble(exchange, route, body, final)
    except MsgspecError as error:
        raise InputError(f"the answer cannot be read: {error}") from None
    except RecursionError:
        raise InputError("the exchange is nested too deeply") from None
    if call is None:
        return None
    if call.started is None and (self_dated or not exchange.url):
        created = body.get("created") or body.get("created_at")
        if isinstance(created, int | float) and _PLAUSIBLE_TIMES.start < created < _PLAUSIBLE_TIMES.stop:
            call.started = float(created)
    if tree is not None and exchange.request is not None:
        from cachebill.wire.prompts import split_prompt

        call.prompt = split_prompt(exchange, tree)
    return call


def _assemble(exchange: Exchange, route: _Route, body: Body, final: bool) -> Call | None:
    answer = read_answer(body)
    asked = None if exchange.request is None else read_request(exchange.request)
    requested = route.model or (asked.model_name() if asked else "")
    if answer.usage is None and not (route.inference or (not exchange.url and (answer.model or requested))):
        return None
    host = route.host
    model, upstream = (answer.model or requested).removeprefix("models/"), route.upstream
    if host.router:
        model, upstream = _served_by_router(host, exchange.response_headers or {}, body, model, upstream)
    elif host.model_in_url and route.model and "application-inference-profile" not in route.model:
        model = route.model
    elif host.id == UNKNOWN_HOST:
        host = load_bare_host(
            model,
            "provider" in body and "/" in model,
            "usage" in body and text_at(body, "object") == "" and "stopReason" in body,
        )
    usage = _usage(exchange, host, body, answer)
    call = Call(exchange.id or answer.id or "", exchange.started, host.id, model, usage)
    if usage:
        usage.lower_bound = not final
        _add_terms(usage, route, asked)
    call.response_id = answer.id or ""
    call.hint = answer.hint
    call.upstream = upstream
    call.effort = (asked.effort() if asked else "") or text_at(body, "reasoning", "effort")
    if requested and requested != model and not same_model(requested, model):
        call.requested_model = requested
    call.session = exchange.sequence
    call.account = exchange.account
    call.status = exchange.status
    call.committed = exchange.committed
    call.first_byte_ms = exchange.first_byte_ms
    call.labels = exchange.tags
    return call


def _usage(exchange: Exchange, host: Host, body: Body, answer: Answer) -> Usage | None:
    usage = answer.usage or (read_headers(exchange.response_headers) if exchange.response_headers else None)
    stated = stated_cost(body, host.cost, exchange.request_headers) if host.cost else None
    if usage and (usage.tokens != NO_TOKENS or usage.extras):
        usage.stated = stated
        return usage
    if exchange.status >= 400 or (stated and stated.amount):
        return Usage(NO_TOKENS, stated=stated)
    # All-zero counts in a successful answer mean that they were not reported.
    return None


def _add_terms(usage: Usage, route: _Route, asked: Asked | None) -> None:
    usage.region = usage.region or route.region
    if route.batch:
        usage.tier = "batch"
    elif asked and not usage.tier and (window := asked.completion_window()):
        usage.tier = f"background-{window}"


def _served_by_router(
    host: Host, headers: dict[str, str], body: Body, model: str, upstream: str
) -> tuple[str, str]:
    """Headers come first: a router that fell back to another model may hide that in the body."""
    upstream = headers.get(host.upstream_header) or text_at(body, "provider") or upstream
    model = headers.get(host.model_header) or model
    return (model.removeprefix(f"{upstream}/") if host.model_header else model), upstream


@lru_cache(maxsize=1024)
def load_bare_host(model: str, routed: bool, converse: bool) -> Host:
    return maker_of(model) or Host(UNKNOWN_HOST)


@lru_cache(maxsize=1024)
def load_route(url: str, provider: str) -> _Route:
    host = (host_named(provider) or Host(provider)) if provider else host_for(url)
    path = unquote(url)
    model = next(filter(None, found.groups())) if (found := _MODEL_IN_PATH.search(path)) else ""
    groups = found.groupdict("") if (found := re.search(host.url_pattern, path)) else {}
    return _Route(
        host,
        inference=bool(_INFERENCE_PATH.search(path)),
        free=bool(_FREE_PATH.search(path)),
        model=model
        if "application-inference-profile" in model or not model.startswith("arn:")
        else model.rpartition("/")[2],
        region=groups.get("region", ""),
        upstream=groups.get("upstream", ""),
        batch="/batches" in path,
    )
