"""`cachebill.TagMiddleware`: tags for all calls that a web request leads to."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from cachebill.live.runtime.faults import Guard
from cachebill.live.runtime.tagging import header_text, serving_request, tag_request


class TagMiddleware:
    """ASGI middleware that tags a request's calls, also in its threads, streamed answer and background tasks.

    headers: the request header that holds each tag, such as `{"customer": "x-customer"}`.
    tags: a function from the ASGI scope to more tags. `cachebill.tag_request` adds others later.
    """

    def __init__(
        self,
        app: Callable[..., Awaitable[None]],
        headers: Mapping[str, str] | None = None,
        tags: Callable[[Any], Mapping[str, object]] | None = None,
    ) -> None:
        self.app, self._tags = app, tags
        self._headers = {tag: name.lower().encode() for tag, name in (headers or {}).items()}

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        with serving_request():
            with Guard("tags"):
                sent = dict(scope["headers"])
                tag_request(
                    **{tag: header_text(sent[name]) for tag, name in self._headers.items() if sent.get(name)}
                )
                if self._tags:
                    tag_request(**self._tags(scope))
            return await self.app(scope, receive, send)
