"""Find the hard limits that apply to a request, and how much of them it needs."""

from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, date, datetime, time
from urllib.parse import urlsplit

from cachebill.billing.budgets import Budget, load_budgets, same_for_spellings
from cachebill.billing.price import rates_for
from cachebill.catalog.hosts import host_named
from cachebill.core.call import Call, Exchange
from cachebill.core.money import USD, Money
from cachebill.core.tally import value_reader
from cachebill.live.runtime.allowance import Allowance, Reservation, Scope, lock
from cachebill.live.runtime.budget_keeper import shared_keeper
from cachebill.live.runtime.faults import Guard, faults
from cachebill.live.runtime.meter import Meter
from cachebill.wire.exchange import read_call
from cachebill.wire.request_metadata import most_output_tokens

_BYTES_PER_TOKEN = 3  # English has about 4
_UNSTATED_OUTPUT_TOKENS = 32_000
_UNPRICED_CEILING = USD // 4  # the answer may name a model with a price, as for a deployment

# The `cachebill.budget` blocks around the caller.
blocks: ContextVar[tuple[Allowance, ...]] = ContextVar("cachebill_budgets", default=())
# The address at which the proxy got the request that it is forwarding.
received_at: ContextVar[str] = ContextVar("cachebill_received_at", default="")


class Limits:
    def __init__(self, meter: Meter) -> None:
        self._keeper = shared_keeper(meter)
        self._enforced: list[Budget] = []
        with Guard("budgets are not enforced"):
            self._enforced = [
                budget
                for budget in load_budgets()
                if any(limit.enforce for limits in budget.limits.values() for limit in limits)
            ]

    def reservation_for(self, exchange: Exchange) -> Reservation | None:
        """None if no limit applies. The exchange gets the tags by which the ledger finds a block's calls."""
        if not (self._enforced or blocks.get()):
            return None
        with Guard("budgets are not enforced"):
            call, keeper = read_call(exchange), self._keeper
            if not (call and (call.model or host_named(call.provider))):
                return None
            estimates = _estimates(call, exchange.request)
            with lock:  # or a block could get its scope half-way
                found = [
                    keeper.track(one) if one.scope else one for one in (*blocks.get(), *self._rows_for(call))
                ]
                if not (allowances := list(dict.fromkeys(found))):
                    return None
                keeper.destinations.add(urlsplit(exchange.url).netloc.rpartition("@")[2])
                tags = {one.scope.key: one.scope.value for one in blocks.get() if one.scope}
                exchange.tags = (exchange.tags or {}) | tags
                return Reservation(allowances, *estimates, keeper.is_enforcing, keeper.ask, received_at.get())
        return None

    def _rows_for(self, call: Call) -> Iterator[Allowance]:
        for budget in self._enforced:
            value = (budget.key and value_reader(budget.key, UTC)(call)) or ""
            if amounts := [limit.amount for limit in budget.limits_of(value) if limit.enforce]:
                since = datetime.combine(budget.first_day(date.today()), time()).timestamp()
                period = "daily" if budget.period == "day" else "monthly"
                name = f"the {period} budget for {budget.tag(value) or 'all calls'}"
                yield Allowance(
                    name, min(amounts), Scope(budget.key, same_for_spellings(budget.key, value), since)
                )


def _estimates(call: Call, request: bytes | None) -> tuple[Money, Money]:
    """The most that a request should cost, and what it counts as if the answer does not tell."""
    tokens = len(request or b"") // _BYTES_PER_TOKEN
    if not (rates := rates_for(call.provider, call.model, None, tokens)):
        return _UNPRICED_CEILING, 0
    dearest = max(rates.input, rates.cache_write_short, rates.cache_write_long)
    output = most_output_tokens(request or b"{}", _UNSTATED_OUTPUT_TOKENS) * max(
        rates.output, rates.reasoning
    )
    return tokens * dearest + output, tokens * rates.input


def settle(reservation: Reservation, call: Call | None) -> None:
    if call and call.usage and call.cost is None:
        faults.report("budgets", f"{call.model!r} has no price, so its calls do not count")
    reservation.settle(call.cost if call else None)
