"""How one call is sent: with which body, after which other call, and what to send if it is refused."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from cachebill.cache.optimize.holds import HOLD_SECONDS
from cachebill.core.call import Call
from cachebill.live.runtime.faults import faults
from cachebill.live.runtime.transport import CannotEditError, EditedRequest

# Statuses with which providers refuse a request's content. Bedrock uses 403, and routers 404.
_REFUSALS = (400, 403, 404, 413, 422)


class Latch:
    """Lets threads and tasks wait until a call's response begins, when its cache entry becomes readable."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + HOLD_SECONDS
        self.opened: Future[None] = Future()

    @property
    def seconds_left(self) -> float:
        return 0 if self.opened.done() else max(0, self._deadline - time.monotonic())

    def open(self) -> None:
        if not self.opened.done():
            self.opened.set_result(None)


@dataclass(frozen=True, slots=True)
class Hold:
    """One call's wait for a latch."""

    latch: Latch
    seconds: float  # at most

    def wait(self) -> None:
        wait([self.latch.opened], min(self.seconds, self.latch.seconds_left))

    async def wait_async(self) -> None:
        with suppress(RuntimeError):  # under another event loop than asyncio's, the call is not held
            opened = asyncio.wrap_future(self.latch.opened, loop=asyncio.get_running_loop())
            await asyncio.wait([opened], timeout=min(self.seconds, self.latch.seconds_left))


@dataclass(slots=True)
class SendPlan:
    """By default, the request goes out at once and as it is."""

    edited: EditedRequest | None = None
    fallback: "SendPlan | None" = None
    behind: Hold | None = None
    latch: Latch | None = None  # which other calls wait for
    tags: dict[str, str] = field(default_factory=dict)
    on_accepted: Callable[[], None] | None = None
    settle: Callable[[Call], None] | None = None
    parsed: object = None  # for `Exchange.parsed`

    def is_refused(self, status: int) -> bool:
        return self.fallback is not None and status in _REFUSALS

    @contextmanager
    def underway(self) -> Iterator[None]:
        """Release the waiting calls however this one ends. An edit that cannot be sent is only logged."""
        try:
            yield
        except CannotEditError:
            faults.report("editing", "a signed request could not be signed again, so it went out unedited")
        finally:
            if self.latch:
                self.latch.open()
