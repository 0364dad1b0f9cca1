"""The path of every metered request, whichever library sends it."""

import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any

from cachebill.app.faults import Guard
from cachebill.app.meter import Job
from cachebill.core.call import Call, Exchange
from cachebill.live.attempt import Attempt
from cachebill.live.encoding import decoder_for
from cachebill.live.line import AnyLine, AsyncLine, Line, Request, Response
from cachebill.live.process import shared_meter, shared_recorder
from cachebill.live.tagging import clean_tags, current_tags
from cachebill.sources.http import safe_headers, without_secrets

# Access tokens change every hour, so they do not identify an account.
_SHORT_LIVED = ("ya29.", "eyJ", "sk-ant-oat", "bedrock-api-key-")
_JSON_OBJECT = re.compile(rb"\s*\{")
_log = logging.getLogger("cachebill")


class Tap:
    """The options of one wrapped client or proxy."""

    def __init__(
        self,
        switches: Any,
        *,
        tags: Mapping[str, object] | None = None,
        on_call: Callable[[Call], object] | None = None,
        count: Callable[[Call], object] | None = None,
        record: str | os.PathLike[str] | None = None,
        provider: str = "",
    ) -> None:
        """The caller waits for `on_call`, but not for `count`."""
        self._tags = clean_tags(tags or {})
        self._on_call, self._count = on_call, count
        self._provider = provider
        self._recorder = shared_recorder(record) if record else None
        self.meter = shared_meter()

    def for_provider(self, provider: str) -> "Tap":
        twin = copy(self)
        twin._provider = provider
        return twin

    def send(self, line: Line[Response]) -> Response:
        if (attempt := self._attempt(line)) is None:
            return line.send(None)
        with attempt.sending(line):
            return attempt.follow(line, line.send(None))

    async def send_async(self, line: AsyncLine[Response]) -> Response:
        if (attempt := self._attempt(line)) is None:
            return await line.send_async(None)
        with attempt.sending(line):
            return attempt.follow(line, await line.send_async(None))

    def _attempt(self, line: AnyLine[Any]) -> Attempt | None:
        with Guard("metering"):
            request = line.describe()
            done = partial(self._finish, request.credential)
            return Attempt(self._exchange(request), done, keep_text=bool(self._recorder))
        return None

    def _exchange(self, request: Request) -> Exchange:
        body, credential = request.body, request.credential
        if body and (encoding := request.headers.get("content-encoding")):
            body = None
            with Guard("reading a request"):
                body = decoder_for(encoding)(request.body or b"")
        lasting = credential and not request.signed and not credential.startswith(_SHORT_LIVED)
        return Exchange(
            url=without_secrets(request.url),
            provider=self._provider,
            id=os.urandom(12).hex(),
            started=round(time.time(), 6),
            request=body if body and _JSON_OBJECT.match(body) else None,
            request_headers=safe_headers(request.headers),
            account=self.meter.tree.fingerprinter.name(credential) if lasting else "",
            tags=self._tags | current_tags() or None,
        )

    def _finish(self, credential: str, exchange: Exchange) -> None:
        def then(call: Call) -> None:
            if self._count:
                self._count(call)
            if self._recorder:
                self._recorder.add(exchange, credential)

        job = Job(exchange, then)
        if not self._on_call:
            self.meter.submit(job)
        elif call := self.meter.measure(job):
            try:
                self._on_call(call)
            except Exception:
                _log.exception("cachebill: on_call raised")
