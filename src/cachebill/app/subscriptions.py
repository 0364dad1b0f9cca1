"""What coding agents' calls would have cost at list prices, against the monthly fee that the user pays."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal, InvalidOperation
from fractions import Fraction

from msgspec import Struct

from cachebill.billing.totals import combined
from cachebill.catalog.settings import load_settings
from cachebill.core.agents import AGENT
from cachebill.core.errors import InputError
from cachebill.core.money import Money, from_usd
from cachebill.core.query import Selection, Total, Totals
from cachebill.sources.format import is_coding_agent

VALUE_KEYS = ("month", AGENT)
ALL_AGENTS = ""  # a fee that names no agent covers those without a fee of their own


class Value(Struct):
    month: str
    agent: str
    total: Total
    fee: Money  # for the selected part of the month

    @property
    def multiple(self) -> float | None:
        return None if self.total.known_cost is None or not self.fee else self.total.cost / self.fee


def stated_fees(options: Iterable[str]) -> dict[str, Money]:
    """By agent, from options such as `codex=20`, else from the settings."""
    pairs = [option.rpartition("=")[::2] for option in options]
    listed = load_settings().section("subscriptions", dict[str, Decimal], {})
    return {agent.strip(): _fee(str(amount)) for agent, amount in pairs or listed.items()}


def _fee(text: str) -> Money:
    try:
        if Decimal("0.01") <= (amount := Decimal(text)) < 10**9:
            return from_usd(amount)
    except InvalidOperation:
        pass
    raise InputError(f"a subscription is a monthly fee in USD, such as 200 or claude-code=200, not {text!r}")


def subscription_values(traffic: Totals, selection: Selection, fees: dict[str, Money]) -> list[Value]:
    """For each calendar month with calls."""
    groups: dict[tuple[str, str], list[Total]] = {}
    for (month, agent), total in traffic.totals(selection, VALUE_KEYS).items() if fees else ():
        payer = agent if agent in fees else ALL_AGENTS if is_coding_agent(agent) else None
        if month and payer is not None and payer in fees:
            groups.setdefault((month, payer), []).append(total)
    return [
        Value(month, agent, combined(totals), round(fees[agent] * _selected_share(month, selection)))
        for (month, agent), totals in sorted(groups.items())
    ]


def _selected_share(month: str, selection: Selection) -> Fraction:
    first = datetime.strptime(month, "%Y-%m").replace(tzinfo=selection.zone)
    start, end = first.timestamp(), (first + timedelta(days=31)).replace(day=1).timestamp()
    selected = min(selection.until or end, end) - max(selection.since or start, start)
    return Fraction(round(selected), round(end - start))
