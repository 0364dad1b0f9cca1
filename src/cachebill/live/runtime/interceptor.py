"""The path of every metered request, whichever library sends it."""

import asyncio
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from cachebill.app.auditing.webhook import load_webhook
from cachebill.app.editing.editor import Switches
from cachebill.core.call import Call, Exchange
from cachebill.live.runtime import telemetry
from cachebill.live.runtime.allowance import Reservation
from cachebill.live.runtime.call_sites import current_site, current_trace_id
from cachebill.live.runtime.capture import ResponseCapture
from cachebill.live.runtime.encoding import decoder_for
from cachebill.live.runtime.faults import Guard
from cachebill.live.runtime.limits import Limits, settle
from cachebill.live.runtime.meter import Job
from cachebill.live.runtime.optimizer import Sender, shared_optimizer
from cachebill.live.runtime.process import finished, flush, shared_meter, shared_recorder
from cachebill.live.runtime.redirects import provider_at
from cachebill.live.runtime.send_plan import SendPlan
from cachebill.live.runtime.tagging import clean_tags, current_tags
from cachebill.live.runtime.transport import (
    AsyncTransportAdapter,
    BaseAdapter,
    HttpRequest,
    Response,
    TransportAdapter,
)
from cachebill.sources.captures.http import safe_headers, without_secrets
from cachebill.wire.credentials import credential_in
from cachebill.wire.redaction import redact
from cachebill.wire.subscriptions import is_subscription

# Access tokens change every hour, so they do not identify an account.
_SHORT_LIVED = ("ya29.", "eyJ", "sk-ant-oat", "bedrock-api-key-")
_JSON_OBJECT = re.compile(rb"\s*\{")
_log = logging.getLogger("cachebill")
# Those of `cachebill run` and then of `instrument`. Their options also apply to wrapped clients.
process_wide: "list[Interceptor | None]" = [None, None]


class _Draft(NamedTuple):
    exchange: Exchange  # as the application wrote it
    credential: str
    secret_headers: list[str]  # the values, to be masked in a recording
    reservation: Reservation | None  # under a hard limit
    observers: telemetry.Observers

    @property
    def is_over_budget(self) -> bool:
        return bool(self.reservation and self.reservation.is_spent)


class Interceptor:
    """Meters, and optionally edits, the requests of one wrapped client, proxy or process."""

    def __init__(
        self,
        switches: Switches,
        *,
        tags: Mapping[str, object] | None = None,
        on_call: Callable[[Call], object] | None = None,
        count: Callable[[Call], object] | None = None,
        record: str | os.PathLike[str] | None = None,
        provider: str = "",
        is_proxy: bool = False,
    ) -> None:
        """The application's call waits for `on_call`, while `count` may run in the background."""
        self._tags = clean_tags(tags or {})
        self._on_calls, self._counts = [on_call] if on_call else [], [count] if count else []
        self._provider = provider
        self._recorders = [shared_recorder(record)] if record else []
        self.meter = shared_meter()
        self._optimizer = None if switches == Switches() else shared_optimizer(self.meter, switches, is_proxy)
        self._limits = Limits(self.meter)
        self._alerts = None
        with Guard("alerts"):
            if load_webhook()[0]:
                from cachebill.live.runtime.alert_watch import shared_alert_watch

                self._alerts = shared_alert_watch(self.meter)

    def for_provider(self, provider: str) -> "Interceptor":
        twin = copy(self)
        twin._provider = provider
        return twin

    def _with_process_options(self) -> "Interceptor":
        merged = self
        for outer in reversed(process_wide):
            if outer and outer is not self:
                merged = copy(merged)
                merged._tags = outer._tags | merged._tags
                merged._on_calls = _both(merged._on_calls, outer._on_calls)
                merged._counts = _both(merged._counts, outer._counts)
                merged._recorders = _both(merged._recorders, outer._recorders)
                merged._provider = merged._provider or outer._provider
                merged._optimizer = merged._optimizer or outer._optimizer
        return merged

    def send(self, adapter: TransportAdapter[Response]) -> Response:
        self = self._with_process_options()
        if (draft := self._draft(adapter)) is None:
            return adapter.send(None)
        if draft.reservation:
            draft.reservation.wait()
        with draft.reservation or nullcontext():
            return self._send(adapter, draft, self._plan_for(draft, partial(self._ping, adapter, draft)))

    async def send_async(self, adapter: AsyncTransportAdapter[Response]) -> Response:
        self = self._with_process_options()
        if (draft := self._draft(adapter)) is None:
            return await adapter.send_async(None)
        pinger = partial(self._ping_async, adapter, draft, _running_loop())
        if draft.reservation:
            await draft.reservation.wait_async()
        with draft.reservation or nullcontext():
            return await self._send_async(adapter, draft, self._plan_for(draft, pinger))

    def _send(self, adapter: TransportAdapter[Response], draft: _Draft, plan: SendPlan) -> Response:
        with plan.underway():
            if plan.behind:
                plan.behind.wait()
            with self._capture(draft, plan).sending(adapter) as capture:
                response = capture.follow(adapter, adapter.send(plan.edited))
            if not capture.refused:
                return response
            with Guard("editing"):
                adapter.drain(response)
        return self._send(adapter, draft, plan.fallback or SendPlan())

    async def _send_async(
        self, adapter: AsyncTransportAdapter[Response], draft: _Draft, plan: SendPlan
    ) -> Response:
        with plan.underway():
            if plan.behind:
                await plan.behind.wait_async()
            with self._capture(draft, plan).sending(adapter) as capture:
                response = capture.follow(adapter, await adapter.send_async(plan.edited))
            if not capture.refused:
                return response
            with Guard("editing"):
                await adapter.drain_async(response)
        return await self._send_async(adapter, draft, plan.fallback or SendPlan())

    def _ping(self, adapter: TransportAdapter[Any], draft: _Draft, plan: SendPlan) -> None:
        def send() -> None:
            with Guard("keep-warm"), self._capture(draft, plan).sending(adapter) as capture:
                adapter.drain(capture.follow(adapter, adapter.send(plan.edited)))

        if not draft.is_over_budget:
            threading.Thread(target=send, name="cachebill ping", daemon=True).start()

    def _ping_async(
        self,
        adapter: AsyncTransportAdapter[Any],
        draft: _Draft,
        loop: asyncio.AbstractEventLoop | None,
        plan: SendPlan,
    ) -> None:
        async def send() -> None:
            with Guard("keep-warm"), self._capture(draft, plan).sending(adapter) as capture:
                await adapter.drain_async(capture.follow(adapter, await adapter.send_async(plan.edited)))

        if loop and loop.is_running() and not draft.is_over_budget:  # its connections belong to that loop
            asyncio.run_coroutine_threadsafe(send(), loop)

    def _draft(self, adapter: BaseAdapter[Any]) -> _Draft | None:
        with Guard("metering"):
            request = adapter.describe()
            credential = credential_in(request.headers, request.url)
            lasting = credential and not request.signed and not credential.startswith(_SHORT_LIVED)
            headers = safe_headers(request.headers)
            url, body = without_secrets(request.url), json_body(request)
            exchange = Exchange(
                url=url,
                provider=self._provider or provider_at(url, body),
                started=time.time(),
                request=body,
                request_headers=headers,
                account=self.meter.account_of(credential) if lasting else "",
                tags=self._tags | current_tags(),
                trace_id=current_trace_id(request.headers),
            )
            if site := current_site():
                exchange.call_site, exchange.function = f"{site.file}:{site.line}", site.function
            secret = [value for name, value in request.headers.items() if name.lower() not in headers]
            if self._alerts:
                self._alerts.start()
            reservation = self._limits.reservation_for(exchange)
            return _Draft(exchange, credential, secret, reservation, telemetry.current_observers())
        return None

    def _plan_for(self, draft: _Draft, sender: Sender) -> SendPlan:
        exchange = draft.exchange
        if (
            self._optimizer
            and exchange.request
            and not is_subscription(exchange.url, exchange.request_headers, draft.credential)
        ):
            with Guard("editing"):
                return self._optimizer.plan_for(exchange, sender)
        return SendPlan()

    def _capture(self, draft: _Draft, plan: SendPlan) -> ResponseCapture:
        exchange = replace(
            draft.exchange,
            id=os.urandom(12).hex(),
            started=round(time.time(), 6),
            request=plan.edited.body if plan.edited else draft.exchange.request,
            tags=(draft.exchange.tags or {}) | plan.tags or None,
        )
        done = partial(self._finish, plan, draft)
        capture = ResponseCapture(exchange, plan, done, keep_text=bool(self._recorders))
        if draft.reservation:
            draft.reservation.answer = capture
        return capture

    def _finish(self, plan: SendPlan, draft: _Draft, exchange: Exchange) -> None:
        def then(call: Call) -> None:
            if plan.settle:
                with Guard("editing"):
                    plan.settle(call)
            for count in self._counts:
                count(call)
            telemetry.report(call, exchange.url, draft.observers)
            for recorder in self._recorders:
                redacted = redact(exchange, self.meter.tree.fingerprinter, draft.secret_headers)
                recorder.add(redacted, draft.credential)

        job = Job(exchange, then)
        # These four need the call before the application goes on.
        is_awaited = self._on_calls or plan.settle or draft.reservation or draft.observers.span
        call = None
        if not is_awaited or self.meter.busy_here:
            self.meter.submit(job)
        else:
            call = self.meter.measure(job)
        if draft.reservation:
            settle(draft.reservation, call)
        if call:
            self._tell(call)
        if finished.is_set() and not self.meter.busy_here:  # a later exit handler made this call
            flush()

    def _tell(self, call: Call) -> None:
        for on_call in self._on_calls:
            try:
                on_call(call)
            except Exception:
                _log.exception("cachebill: on_call raised")


def _both(own: list[Any], others: list[Any]) -> list[Any]:
    return own + [one for one in others if one not in own]


def json_body(request: HttpRequest) -> bytes | None:
    body = request.body or b""
    if encoding := request.headers.get("content-encoding"):
        packed, body = body, b""
        with Guard("reading a request"):
            body = decoder_for(encoding)(packed)
    return body if _JSON_OBJECT.match(body) else None


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
