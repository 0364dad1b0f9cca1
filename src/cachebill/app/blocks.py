"""Five-hour blocks with their burn rate, and where the current one is heading."""

import time

from msgspec import Struct
from msgspec.structs import replace

from cachebill.app.report import CAVEAT_KEYS, Breakdown, Sums
from cachebill.app.traffic import FileTraffic
from cachebill.billing.blocks import BLOCK_SECONDS, HOUR, Block, blocks_of
from cachebill.billing.currency import Converter
from cachebill.core.money import Money
from cachebill.core.query import Selection, Traffic

# Each block depends on the one before, back to a pause of five hours.
_LOOK_BACK = 7 * 86400
_SHORTEST_SPAN = 60  # seconds; a rate from less says nothing


class Row(Struct):
    block: Block
    sums: Sums
    seconds_left: float | None  # None once it has ended

    def per_hour(self, amount: Money | None) -> Money | None:
        seconds = round(self.block.busy_seconds)
        return None if amount is None or seconds < _SHORTEST_SPAN else amount * HOUR // seconds

    @property
    def tokens_per_minute(self) -> int | None:
        tokens = self.sums.usd.tokens
        hourly = self.per_hour(tokens.prompt + tokens.output + tokens.reasoning)
        return hourly and round(hourly / 60)

    def projected(self, amount: Money | None) -> Money | None:
        """At its end, if the burn rate holds."""
        if amount is None or self.seconds_left is None or (rate := self.per_hour(amount)) is None:
            return None
        return amount + rate * round(self.seconds_left) // HOUR


class Blocks(Struct):
    rows: list[Row]
    currency: str
    notes: list[str]


def make_blocks(traffic: Traffic, selection: Selection, currency: str, only_active: bool) -> Blocks:
    """The blocks that have a call in the selected time, each in full."""
    now, converter = time.time(), Converter(currency)
    since = max(selection.since or 0, now - BLOCK_SECONDS) if only_active else selection.since
    until = selection.until
    wider = replace(selection, since=since and since - _LOOK_BACK, until=until and until + BLOCK_SECONDS)
    calls = traffic.calls(wider)
    blocks = [
        block
        for block in blocks_of(calls)
        if any((since or 0) <= (call.started or 0) < (until or float("inf")) for call in block.calls)
        and (now < block.end or not only_active)
    ]
    rows = [
        Row(
            block,
            Breakdown(FileTraffic(block.calls), Selection(), (), converter).total,
            block.end - now if block.start <= now < block.end else None,
        )
        for block in blocks
    ]
    shown = FileTraffic([call for block in blocks for call in block.calls])
    notes = [*Breakdown(shown, Selection(), CAVEAT_KEYS, converter).caveats(), *converter.notes]
    if undated := sum(call.started is None for call in calls):
        notes.append(f"In no block: {undated:,} of the calls, which have no time.")
    return Blocks(rows, currency, notes)
