"""`cachebill.budget`: a hard limit on one run, with the threads, tasks and processes that it starts."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache, partial
from multiprocessing.process import BaseProcess
from typing import Any
from weakref import WeakValueDictionary

from cachebill.core.money import Money
from cachebill.ledger.rollups import DAY
from cachebill.live.adapters.libraries import hook_libraries
from cachebill.live.runtime.allowance import Allowance, Scope, lock
from cachebill.live.runtime.decorating import block_or_decorator
from cachebill.live.runtime.hooks import hook
from cachebill.live.runtime.limits import blocks
from cachebill.live.runtime.tagging import carry_into_jobs, holding
from cachebill.live.wrap import amount_of

_shared: WeakValueDictionary[Scope, "_Block"] = WeakValueDictionary()


@block_or_decorator
def budget(usd: Decimal | float | str, name: str = "") -> Iterator[None]:
    """Meter the model calls of this block, and refuse them with `BudgetExceeded` once they have cost `usd`.

    It also holds in the tasks, threads, pool jobs and `multiprocessing` processes that the block starts.
    Blocks nest, and a call counts in each. `name` is for the error's message.
    """
    _install_hooks()
    outer = blocks.get()
    block = _Block(
        f"the budget {name!r}" if name else "this run's budget", amount_of("usd", usd), is_block=True
    )
    block.tag = f"budget-{len(outer) + 1}"
    with holding(blocks, (*outer, block)):
        yield


class _Block(Allowance):
    """It is counted in memory until it reaches another process, and from then on through the ledger."""

    tag = ""

    def share(self) -> Scope:
        with lock:
            if not self.scope:
                self.scope = Scope(self.tag, os.urandom(6).hex(), time.time() // DAY * DAY)
                _shared[self.scope] = self
            return self.scope

    def __reduce__(self) -> tuple[Any, ...]:
        return _joined, (self.share(), self.name, self.limit, self.outside)


def _joined(scope: Scope, name: str, limit: Money, outside: Money) -> _Block:
    return _shared.setdefault(scope, _Block(name, limit, scope, is_block=True, outside=outside))


@cache
def _install_hooks() -> None:
    hook_libraries()
    carry_into_jobs(_within_blocks)
    hook(threading.Thread, "start", _start)
    hook(BaseProcess, "start", _start)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_share_blocks, after_in_child=_reset_blocks)


def _within_blocks(job: Callable[..., Any]) -> Callable[..., Any]:
    return partial(_run_within, blocks.get(), job)


def _run_within(own: tuple[Allowance, ...], job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _install_hooks()  # a spawned process has none yet
    with holding(blocks, own):
        return job(*args, **kwargs)


def _start(start: Callable[[Any], None], worker: Any) -> None:
    if blocks.get():
        worker.run = _within_blocks(worker.run)
    start(worker)


def _share_blocks() -> None:
    for block in blocks.get():
        assert isinstance(block, _Block)
        block.share()


def _reset_blocks() -> None:
    for block in _shared.values():
        block.reset()
