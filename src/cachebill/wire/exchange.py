"""Turn an exchange of any dialect into a call."""

from collections.abc import Callable

from msgspec import MsgspecError

from cachebill.catalog.hosts import UNKNOWN_HOST, Host
from cachebill.catalog.names import same_model
from cachebill.core.call import Call, Exchange
from cachebill.core.errors import InputError
from cachebill.core.prompt import TOOL_KEYS, PromptTree
from cachebill.core.usage import NO_TOKENS, Tokens, Usage
from cachebill.wire.accounts import account_in_region
from cachebill.wire.answer import MAX_AMOUNT, Answer, Body
from cachebill.wire.bodies import answer_body, read_answer, text_at
from cachebill.wire.dialects.converse.usage import read_headers
from cachebill.wire.request_metadata import RequestMetadata, asks_only_long_writes, read_request
from cachebill.wire.route import Route, load_likely_host, load_route
from cachebill.wire.stated_cost import stated_cost

# Recorders replace creation times with 0 or the like.
_EARLIEST, _LATEST = 1_500_000_000, 4_000_000_000


def read_call(
    exchange: Exchange,
    tree: PromptTree | None = None,
    *,
    self_dated: bool = False,
    warn: Callable[[str], None] | None = None,
) -> Call | None:
    """The unpriced call, or None if the exchange is not an inference call.

    An exchange without a time takes the answer's own, if `self_dated` or if it has no URL either.
    With `warn`, a billed request that cannot be split gives a warning and a call without a prompt.
    """
    route = load_route(exchange.url.partition("?")[0], exchange.provider)
    if route.free:
        return None
    try:
        body, final = answer_body(exchange)
        call = _assemble(exchange, route, body, final)
    except (MsgspecError, TypeError, UnicodeError) as error:
        raise InputError(f"the answer cannot be read: {error}") from None
    except RecursionError:
        raise InputError("the exchange is nested too deeply") from None
    if call is None:
        return None
    if call.started is None and (self_dated or not exchange.url):
        created = body.get("created") or body.get("created_at")
        if isinstance(created, int | float) and _EARLIEST < created < _LATEST:
            call.started = float(created)
    if tree is not None and exchange.request is not None:
        from cachebill.wire.items import tools_called
        from cachebill.wire.prompts import split_prompt  # slow to load, and `cost()` needs no prompt

        try:
            call.prompt = split_prompt(exchange, tree)
        except InputError as error:
            if not (warn and call.usage):
                raise
            warn(f"its prompt, as {error}")
        if call.prompt and TOOL_KEYS in call.prompt.traits:
            call.called = tools_called(exchange)
        if exchange.lost_markers and call.prompt:
            from cachebill.wire.proven_markers import with_proven_markers

            call.prompt = with_proven_markers(call.prompt, call.tokens)
    return call


def _assemble(exchange: Exchange, route: Route, body: Body, final: bool) -> Call | None:
    answer = read_answer(body)
    request = exchange.parsed or (None if exchange.request is None else read_request(exchange.request))
    requested = route.model or (request.model if request else "")
    if answer.usage is None and not (route.inference or (not exchange.url and (answer.model or requested))):
        return None
    response_id = answer.id or ""
    model = (answer.model or requested or route.opaque_model).removeprefix("models/")
    host, upstream = route.host, route.upstream
    if host.id == UNKNOWN_HOST:
        host = load_likely_host(model, response_id[: response_id.find("-") + 1])
    if host.priced_as_requested and (route.model or (requested and same_model(requested, model))):
        model = requested
    if host.router:
        model, upstream = _served_by_router(host, exchange.response_headers or {}, body, model, upstream)
    usage = _usage(exchange, host, body, answer)
    if exchange.status < 400 and not (usage and final):
        from cachebill.wire.estimate import estimate_usage

        usage = estimate_usage(exchange, body, model, usage)
    call = Call(exchange.id or response_id, exchange.started, host.id, model, usage, "", response_id)
    if usage:
        usage.lower_bound |= not final and exchange.status < 400
        if request or route.region or route.batch:
            _add_terms(usage, route, request)
        if host.unsplit_writes:
            _split_writes(usage, exchange.request)
    call.hint = answer.hint
    call.upstream = upstream
    echoed_effort = text_at(body, "reasoning", "effort") if "reasoning" in body else ""
    call.effort = (request and request.effort) or echoed_effort
    if requested and requested != model and not same_model(requested, model):
        call.requested_model = requested
    call.account = account_in_region(exchange, route)
    call.status = exchange.status
    call.committed = exchange.committed
    call.first_byte_ms = exchange.first_byte_ms
    call.labels, call.session = exchange.tags, exchange.sequence
    call.call_site, call.function, call.trace_id = exchange.call_site, exchange.function, exchange.trace_id
    if tags := exchange.tags:
        # A report groups by the call's own `session` and `project`, which would hide tags of these names.
        call.session, call.project = call.session or tags.get("session", ""), tags.get("project", "")
    return call


def _usage(exchange: Exchange, host: Host, body: Body, answer: Answer) -> Usage | None:
    usage = answer.usage or (read_headers(exchange.response_headers) if exchange.response_headers else None)
    stated = stated_cost(body, host.cost, exchange.request_headers) if host.cost else None
    if usage and usage.extras and max(usage.extras.values()) > MAX_AMOUNT:
        raise InputError("a count of tool uses or media is absurd")
    if usage and (usage.tokens.output or usage.tokens != NO_TOKENS or usage.extras):
        usage.stated = stated
        return usage
    if exchange.status >= 400 or (stated and stated.amount):
        return Usage(NO_TOKENS, stated=stated)
    # All-zero counts in a successful answer mean that they were not reported.
    return None


def _add_terms(usage: Usage, route: Route, request: RequestMetadata | None) -> None:
    usage.region = usage.region or route.region
    if route.batch:
        usage.tier = "batch"
    elif request and request.completion_window and not usage.tier:
        usage.tier = f"background-{request.completion_window}"


def _split_writes(usage: Usage, request: object) -> None:
    if (written := usage.tokens.cache_write_short) and asks_only_long_writes(request):
        usage.tokens += Tokens(cache_write_short=-written, cache_write_long=written)


def _served_by_router(
    host: Host, headers: dict[str, str], body: Body, model: str, upstream: str
) -> tuple[str, str]:
    """Headers come first: a router that fell back to another model may hide that in the body."""
    upstream = headers.get(host.upstream_header) or text_at(body, "provider") or upstream
    model = headers.get(host.model_header) or model
    if host.priced_as_requested and "/" in model:
        upstream = upstream or model.partition("/")[0]
    return (model.removeprefix(f"{upstream}/") if host.model_header else model), upstream
