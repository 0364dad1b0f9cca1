"""Totals by any keys, in US dollars and in the currency to show."""

from collections.abc import Iterable, Sequence
from datetime import date
from fractions import Fraction

from msgspec import Struct

from cachebill.app.subscriptions import Value
from cachebill.billing.currency import Converter, converted
from cachebill.billing.totals import combined, regrouped
from cachebill.core.agents import COPILOT
from cachebill.core.query import PERIODS, RATE_DAY, Group, Selection, Total, Totals
from cachebill.sources.format import is_coding_agent

_NAMED_MODELS = 3
CAVEAT_KEYS = ("model", "source")


class Sums(Struct):
    usd: Total
    shown: Total  # the same, with each call's money converted at its own day's rate

    @property
    def rate(self) -> Fraction:
        """The average exchange rate of the cost."""
        return Fraction(self.shown.cost or 1, self.usd.cost or 1)


class Breakdown:
    """The answer to one grouped query, which can be regrouped by any of its keys."""

    def __init__(
        self, traffic: Totals, selection: Selection, by: Iterable[str], converter: Converter
    ) -> None:
        needs_rates = converter.currency != "USD"
        self._keys = _with_rate_day(by, converter.currency)
        self._cells = {
            group: Sums(total, _in_currency(total, group[-1], converter) if needs_rates else total)
            for group, total in traffic.totals(selection, self._keys).items()
        }
        self.total = _added(list(self._cells.values()))

    def by(self, *keys: str) -> dict[Group, Sums]:
        """Periods in order; otherwise the dearest first."""
        members = regrouped(self._cells.items(), self._keys, keys)
        rows = {group: _added(cells) for group, cells in members.items()}

        def order(group: Group) -> tuple[object, ...]:
            periods = [value or "~" for key, value in zip(keys, group, strict=True) if key in PERIODS]
            return periods, -rows[group].usd.cost, str(group)

        return {group: rows[group] for group in sorted(rows, key=order)}

    def caveats(self) -> list[str]:
        """What a reader must know to trust the total. It needs the `CAVEAT_KEYS`."""
        total, notes = self.total.usd, []
        sources = {source: sums.usd for (source,), sums in self.by("source").items()}
        agents = set(filter(is_coding_agent, sources))
        if any(source in agents and not 0 < each.billed == each.cost for source, each in sources.items()):
            notes.append(
                "Coding agents' calls are at API list prices; a subscription is not billed this way."
            )
        if total.unpriced_calls:
            notes.append(f"Not in the cost: {total.unpriced_calls:,} of the calls, {self._why_unpriced()}.")
        if total.estimated_calls:
            notes.append(f"The price is an estimate for {total.estimated_calls:,} of the calls.")
        streams = sum(
            min(sums.usd.estimated_calls, sums.usd.lower_bound_calls)
            for (_, source), sums in self.by(*CAVEAT_KEYS).items()
            if source not in agents
        )
        if streams:
            notes.append(
                f"Tokens are estimated for {streams:,} of the calls, whose streams lack their final counts. "
                'Chat Completions sends them only with stream_options={"include_usage": true}.'
            )
        if without_input := sources.get(COPILOT, Total()).lower_bound_calls:
            notes.append(
                f"Input is not in the cost for {without_input:,} of the calls: "
                "Copilot CLI logged only their output, and no sum at exit."
            )
        if others := total.lower_bound_calls - streams - without_input:
            notes.append(
                f"Output is a lower bound for {others:,} of the calls: the log lacks their final count."
            )
        return notes

    def _why_unpriced(self) -> str:
        models = [
            model or "an unnamed model"
            for (model,), sums in self.by("model").items()
            if sums.usd.cost_usd is None and sums.usd.tokens.prompt
        ]
        if not models:
            return "which have no usage or no known price"
        others = f" and {len(models) - _NAMED_MODELS} more" if len(models) > _NAMED_MODELS else ""
        return (
            f"without usage or without a price ({', '.join(models[:_NAMED_MODELS])}{others}). "
            "Add prices under [[prices]] in cachebill.toml"
        )


def _with_rate_day(by: Iterable[str], currency: str) -> list[str]:
    return list(dict.fromkeys(by if currency == "USD" else [*by, RATE_DAY]))


def _in_currency(total: Total, day: str | None, converter: Converter) -> Total:
    return converted(total, converter.rate(date.fromisoformat(day) if day else None))


def average_rate(sums: list[Sums]) -> Fraction:
    """The exchange rate of these calls' losses, or of their cost where they lost nothing."""
    both = _added(sums)
    return Fraction(both.shown.lost or both.shown.cost or 1, both.usd.lost or both.usd.cost or 1)


def _added(cells: list[Sums]) -> Sums:
    if len(cells) == 1:
        return cells[0]
    return Sums(combined(cell.usd for cell in cells), combined(cell.shown for cell in cells))


class Report(Struct):
    by: Sequence[str]
    rows: dict[Group, Sums]
    total: Sums
    currency: str
    notes: list[str]
    subscriptions: Sequence[Value] = ()


def report_keys(by: Sequence[str], currency: str) -> list[str]:
    """All the keys that `make_report` groups by."""
    return _with_rate_day([*by, *CAVEAT_KEYS], currency)


def make_report(traffic: Totals, selection: Selection, by: Sequence[str], currency: str = "USD") -> Report:
    converter = Converter(currency)
    breakdown = whole = Breakdown(
        traffic, selection, (*[key for key in by if key in PERIODS], *CAVEAT_KEYS), converter
    )
    if not {*by} <= {*PERIODS, *CAVEAT_KEYS}:
        # A ledger has each tag summed up by itself, but not beside model and source.
        breakdown = Breakdown(traffic, selection, by, converter)
    notes = [*whole.caveats(), *converter.notes]
    return Report(by, breakdown.by(*by), breakdown.total, currency, notes)
