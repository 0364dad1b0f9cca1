"""Before against after, for the terminal and for programs."""

from collections.abc import Callable, Iterator

from cachebill.app.compare import Comparison, Side
from cachebill.core.money import Money
from cachebill.views import figures
from cachebill.views.data import Record, flat, money_text, total_record, write_csv
from cachebill.views.recommendations import part_name
from cachebill.views.terminal import bold, notes, paragraph, table

_EFFECTS = {
    "volume": "Volume: more or fewer calls to each model",
    "price": "Price: rates, hosts, tiers, new models",
    "efficiency": "Efficiency: tokens per call, and caching",
}


def _side_record(side: Side) -> Record:
    return total_record(side.sums.usd) | {
        "conversations": side.conversations,
        "cost_per_call_usd": money_text(side.per_call),
        "cost_per_conversation_usd": money_text(side.per_conversation),
        "mean_context_tokens": side.mean_context,
    }


def comparison_record(result: Comparison) -> Record:
    low, high = result.interval or (None, None)
    amounts = {"saving": result.saving, "low": low, "high": high}
    amounts |= {name: getattr(result.effects, name, None) for name in _EFFECTS}
    record: Record = {"before": _side_record(result.before), "after": _side_record(result.after)}
    record |= {f"{name}_usd": money_text(money) for name, money in amounts.items()}
    if result.currency != "USD":
        record |= {name: money_text(_shown(result, money)) for name, money in amounts.items()}
        record["currency"] = result.currency
    parts = [
        {"part": one.part, "name": one.name or None}
        | {"before_per_call_usd": money_text(one.before), "after_per_call_usd": money_text(one.after)}
        for one in result.moved
    ]
    return record | {"verdict": result.verdict, "parts": parts, "notes": result.notes}


def write_comparison_csv(result: Comparison) -> None:
    sides = [{"side": name} | flat(_side_record(getattr(result, name))) for name in ("before", "after")]
    write_csv(list(sides[0]), sides)


def verdict(result: Comparison) -> str:
    if result.saving is None:
        return "There is too little data: each side needs calls with a price."
    saving, calls = _shown(result, result.saving) or 0, figures.plural(result.after.calls, "later call")
    would_be = result.after.sums.usd.cost + result.saving
    share = f" ({abs(result.saving) / would_be:.0%})" if would_be > 0 else ""
    amount = f"{figures.money(abs(saving), result.currency)}{share} {'less' if saving >= 0 else 'more'}"
    text = f"The {calls} cost {amount} than such calls did before."
    if result.interval is None:
        return f"{text} With so little data, that may be chance."
    low, high = (figures.amount(_shown(result, end)) for end in result.interval)
    chance = " That may be chance." if result.verdict == "no_clear_change" else ""
    return f"{text} The 95% interval of the saving is {low} to {high}.{chance}"


def comparison_lines(result: Comparison) -> list[str]:
    tables = (line for header, rows in comparison_tables(result) for line in ("", *table(header, rows)))
    return [*map(bold, paragraph(verdict(result))), *tables, *notes(result.notes)]


def comparison_tables(result: Comparison) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Each with its header."""
    currency = result.currency

    def amount(money: Money | None) -> str:
        return figures.amount(_shown(result, money))

    def row(label: str, value: Callable[[Side], float | None], text: Callable[..., str]) -> list[str]:
        old, new = value(result.before), value(result.after)
        change = f"{new / old - 1:+.0%}" if old and new is not None else figures.UNKNOWN
        return [label, text(old), text(new), change]

    sides = [
        row("Calls", lambda side: side.sums.usd.calls, figures.count),
        row("Conversations", lambda side: side.if_priced(side.conversations), _count),
        row(f"Cost, {currency}", lambda side: side.sums.shown.known_cost, figures.amount),
        row("  per call", lambda side: side.per_call, amount),
        row("  per conversation", lambda side: side.per_conversation, amount),
        row("Mean context, tokens", lambda side: side.if_priced(side.mean_context), _count),
        [*row("Hit rate", lambda side: side.sums.usd.hit_rate, figures.percent)[:-1], ""],
    ]
    yield ["", "Before", "After", "Change"], sides
    if result.effects:
        causes = [[label, amount(getattr(result.effects, name))] for name, label in _EFFECTS.items()]
        yield ["The bill changed through", currency], causes
    if result.moved:
        moved = [
            [part_name(one.part, one.name), amount(one.before), amount(one.after)] for one in result.moved
        ]
        yield [f"Parts that moved, {currency} per call", "Before", "After"], moved


def _count(count: int | None) -> str:
    return figures.UNKNOWN if count is None else figures.count(count)


def _shown(result: Comparison, money: Money | None) -> Money | None:
    return money and round(money * result.rate)
