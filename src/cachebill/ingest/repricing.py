"""Show a ledger at the reader's own prices and cache rules, without changing what others see."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from operator import add, sub

from msgspec.structs import replace

from cachebill.billing.price import price
from cachebill.billing.totals import select, totals_by
from cachebill.catalog.prices import catalog_version, same_local_prices
from cachebill.core.call import Call
from cachebill.core.identity import record_key
from cachebill.core.query import Group, Selection, Total
from cachebill.ingest.rules import OwnDiagnoses, store_rules
from cachebill.ledger.entry import moment_of
from cachebill.ledger.ledger import Ledger
from cachebill.ledger.rollups import DAY

_SLOW_CALLS = 100_000  # repricing more than this for one answer deserves a hint
_CALLS_AT_ONCE = 10_000


def repriced(stored: Call) -> Call:
    call = copy(stored)
    price(call)
    if call.rates == stored.rates:
        return call
    if call.miss:
        from cachebill.cache.diagnose.loss import at_own_rates

        call.diagnosis = at_own_rates(call)
    if call.autopilot_saving and stored.rates and stored.rates.input and call.rates:
        call.autopilot_saving = call.autopilot_saving * call.rates.input // stored.rates.input
    return call


def store_prices(ledger: Ledger, everywhere: bool = False) -> int:
    """Store our prices and cache rules, and say how many days were repriced.

    Unless asked to do it `everywhere`, it follows only the changes that hold for all users of the ledger.
    """
    catalog = catalog_version()
    days = {
        day: versions
        for day, versions in ledger.stale_days(catalog).items()
        if everywhere or ("://" not in ledger.name and all(map(same_local_prices, versions)))
    }
    ledger.reprice(catalog, days, repriced)
    store_rules(ledger, everywhere)
    return len(days)


class PricedLedger:
    """A `Traffic`. Days that were stored with other prices are repriced as they are read."""

    def __init__(
        self, ledger: Ledger, warn: Callable[[str], None] = lambda message: None, diagnosed: bool = True
    ) -> None:
        self.ledger = ledger
        self.tag_keys, self.close = ledger.tag_keys, ledger.close
        self._warn: Callable[[str], None] | None = warn
        self._own = OwnDiagnoses(ledger, diagnosed, warn)

    def calls(self, selection: Selection) -> Iterator[Call]:
        if not (self._own.changes(selection) and selection.needs_causes()):
            return self.as_shown(self.ledger.calls(selection), selection)
        where = tuple(one for one in selection.where if not Selection(where=(one,)).needs_causes())
        calls = self.as_shown(self.ledger.calls(replace(selection, where=where)), selection)
        return (call for call in calls if select([call], selection))

    def as_shown(self, stored: Iterable[Call], days: Selection) -> Iterator[Call]:
        """Stored calls at our prices and, on the days of that selection, under our rules."""
        stale = self.ledger.stale_days(catalog_version())
        own = {record_key(new): new for _, new in self._own.changes(days)}
        for call in stored:
            if own and (new := own.get(record_key(call))):
                yield repriced(replace(new, prompt=call.prompt))
            else:
                yield repriced(call) if moment_of(call) // DAY in stale else call

    def totals(self, selection: Selection, by: Sequence[str]) -> dict[Group, Total]:
        totals, count = self.ledger.totals(selection, by), 0

        def exchange(changes: list[tuple[Call, Call]]) -> None:
            for side, operation in enumerate((sub, add)):
                calls = select([pair[side] for pair in changes], selection)
                for group, total in totals_by(calls, by, selection.zone).items():
                    totals[group] = operation(totals.get(group, Total()), total)

        stale = self.ledger.facts_on(sorted(self.ledger.stale_days(catalog_version())), selection)
        while stored := list(islice(stale, _CALLS_AT_ONCE)):
            exchange([(old, new) for old in stored if (new := repriced(old)) != old])
            count += len(stored)
        exchange([(repriced(old), repriced(new)) for old, new in self._own.changes(selection)])
        if count > _SLOW_CALLS and self._warn:
            self._warn(
                f"{count:,} calls are stored with other prices than yours, so each command reprices them. "
                "`cachebill prices store` stores yours."
            )
            self._warn = None
        return {group: total for group, total in totals.items() if total.calls > 0}
