"""The price catalog, its updates, and stated against computed costs."""

from collections.abc import Iterator
from datetime import date
from decimal import Context

from msgspec import structs

from cachebill.app.pricing.price_update import SourceResult, Update
from cachebill.app.pricing.prices import ModelPrices, Offer
from cachebill.billing.currency import Converter
from cachebill.billing.gaps import Gap
from cachebill.billing.tariff import Quote
from cachebill.catalog.cache_rules import CacheRules, Family
from cachebill.catalog.disagreements import Disagreement
from cachebill.catalog.efforts import EffortRules
from cachebill.catalog.fetched import load_fetched
from cachebill.catalog.price_rows import FEES, MILLION, PER, Price
from cachebill.core.money import Money, to_usd
from cachebill.core.usage import TOKEN_KINDS
from cachebill.views.data import Record, money_text
from cachebill.views.figures import UNKNOWN, plural, precise
from cachebill.views.terminal import bold, notes, paragraph, table
from cachebill.views.text import printable

_COLUMNS = {
    "input": "input",
    "cache_read": "read",
    "cache_write_short": "write",
    "cache_write_long": "long write",
    "output": "output",
}
_FAMILIES = {
    Family.MARKERS: "written where the request sets a marker",
    Family.MESSAGE_ENDS: "written at markers and at the end of the latest message",
    Family.AUTOMATIC: "automatic for every prefix",
}
_DISAGREEMENTS_SHOWN = 10
_FIVE_DIGITS = Context(prec=5)


def prices_record(prices: ModelPrices) -> Record:
    """Tokens are priced per million and fees per thousand, in USD."""
    return {
        **offer_record(prices.offers[0]),
        "time": prices.when,
        "variants": [{"when": label, **_quote_record(quote)} for label, quote in prices.variants.items()],
        "history": [
            {"since": _since(row), "hours": row.hours, "currency": row.currency, "source": row.source}
            | _written(row.rates)
            for row in prices.history
        ],
        "offers": [offer_record(offer) for offer in prices.offers],
        "disagreements": [_disagreement_record(each) for each in prices.disagreements],
        "cache_rules": prices.cache_rules,
        "efforts": structs.asdict(prices.efforts) | {"accepted": prices.efforts.levels()},
    }


def offer_record(offer: Offer) -> Record:
    return {
        "provider": offer.provider,
        "model": offer.model,
        "upstream": offer.upstream or None,
        **_quote_record(offer.quote),
        "markup": None if offer.markup is None else round(float(offer.markup), 4),
        "source": offer.quote.row.source,
        "since": _since(offer.quote.row),
        "checked": _checked(offer.quote.row),
    }


def _quote_record(quote: Quote) -> Record:
    return dict.fromkeys(TOKEN_KINDS) | _written(quote.units) | {"estimated": quote.estimated}


def _written(rates: dict[str, Money]) -> Record:
    return {unit: money_text(rate * PER[unit]) for unit, rate in rates.items()}


def _since(row: Price) -> date | None:
    return None if row.since == date.min else row.since


def _checked(row: Price) -> date | None:
    return load_fetched().checked.get(row.source, row.checked)


def prices_lines(prices: ModelPrices, converter: Converter) -> Iterator[str]:
    first, day = prices.offers[0], prices.when.date()

    def written(quote: Quote, unit: str) -> str:
        if unit not in quote.units:
            return UNKNOWN
        return "~" * quote.estimated + _rate(converter.convert(quote.units[unit] * PER[unit], day))

    def cells(quote: Quote) -> list[str]:
        return [written(quote, unit) for unit in _COLUMNS]

    yield bold(
        printable(f"{first.model} at {_seller(first)} on {day}, {converter.currency} per million tokens")
    )
    variants = {"standard": first.quote, **prices.variants}
    yield from table(["", *_COLUMNS.values()], ([label, *cells(quote)] for label, quote in variants.items()))
    others = [
        f"{unit.replace('_', ' ')} {written(first.quote, unit)} per {'1,000' if unit in FEES else 'million'}"
        for unit, rate in first.quote.units.items()
        if unit not in TOKEN_KINDS or (unit == "reasoning" and rate != first.quote.rates.output)
    ]
    yield from paragraph("; ".join(others), label="Also:   ")
    yield from paragraph(_cache_sentence(prices.cache_rules), label="Cache:  ")
    yield from paragraph(_effort_sentence(prices.efforts), label="Effort: ")
    yield from paragraph(_origin(first.quote.row), label="Source: ")
    if len(prices.history) > 1:
        yield from ("", *_history_lines(prices.history))
    if len(prices.offers) > 1:
        rows = (
            [
                _seller(offer),
                offer.model,
                *cells(offer.quote),
                _markup(offer),
                _origin(offer.quote.row).partition(" ")[0].rstrip(","),
            ]
            for offer in prices.offers
        )
        yield from ("", *table(["host", "model", *_COLUMNS.values(), "mark-up", "source"], rows, labels=2))
    yield from _disagreement_lines(prices.disagreements)
    yield ""
    legend = f"{UNKNOWN} not listed: such cache tokens cost the input rate. ~ estimated."
    credits = sorted({source for offer in prices.offers if "CC BY" in (source := offer.quote.row.source)})
    yield from notes([legend, *(f"Source: {credit}." for credit in credits), *converter.notes])


def _history_lines(history: list[Price]) -> list[str]:
    rows = (
        [
            f"{_since(row) or 'at first'}"
            + (f" {row.hours[0]:04}–{row.hours[1]:04} UTC" if row.hours else ""),
            row.currency,
            *(_rate(row.rates[unit] * MILLION) if unit in row.rates else UNKNOWN for unit in _COLUMNS),
            row.source.partition(" ")[0],
        ]
        for row in history
    )
    return table(["listed since", "", *_COLUMNS.values(), "source"], rows, labels=2)


def _rate(money: Money) -> str:
    return f"{to_usd(money).normalize(_FIVE_DIGITS):,f}"


def _seller(offer: Offer) -> str:
    return (
        f"{offer.provider} > {offer.upstream}" if offer.upstream else offer.provider.replace("*", "any host")
    )


def _markup(offer: Offer) -> str:
    return UNKNOWN if offer.markup is None else f"{float(offer.markup):+.1%}"


def _origin(row: Price) -> str:
    return f"{row.source}, checked {checked}" if (checked := _checked(row)) else row.source


def _cache_sentence(rules: CacheRules) -> str:
    if rules.family is Family.NONE:
        return "none"
    lifetimes = " or ".join(
        f"{seconds // 60} min" for seconds in (rules.short_seconds, rules.long_seconds) if seconds
    )
    sentence = f"{_FAMILIES[rules.family]}, from {rules.minimum:,} tokens, for {lifetimes}"
    if rules.assumed:
        return f"not known for this model; assumed as for its relatives: {sentence}"
    return sentence if rules.documented else f"not documented; assumed {sentence}"


def _effort_sentence(rules: EffortRules) -> str:
    if not rules.levels():
        return "no levels are known"
    parts = [", ".join(level + " (default)" * (level == rules.default) for level in rules.levels())]
    parts += [
        f"not {' or '.join(levels)} in the {api} API" for api, levels in rules.refused_by_dialect.items()
    ]
    if not rules.accepted:
        parts.append("sent as a thinking budget")
    if rules.changes_in_place:
        parts.append("can change within a conversation and keep the cache")
    return "; ".join(parts)


def _disagreement_record(each: Disagreement) -> Record:
    return structs.asdict(each) | {
        "used": money_text(each.used * MILLION),
        "other": money_text(each.other * MILLION),
    }


def _disagreement_lines(found: list[Disagreement]) -> Iterator[str]:
    if not found:
        return
    rows = (
        [
            d.provider,
            d.model,
            _COLUMNS[d.unit],
            *(
                f"{_rate(rate * MILLION)} ({source.partition(' ')[0]})"
                for rate, source in ((d.used, d.used_source), (d.other, d.other_source))
            ),
        ]
        for d in found[:_DISAGREEMENTS_SHOWN]
    )
    yield from ("", bold(f"Sources disagree on {plural(len(found), 'rate')} (USD per million tokens)"))
    yield from table(["host", "model", "rate", "used", "other"], rows, labels=3)
    if len(found) > _DISAGREEMENTS_SHOWN:
        yield from notes(["These are the largest; --json lists all."])


def update_record(update: Update) -> Record:
    return {
        "lists": update.outcomes,
        "disagreements": [_disagreement_record(d) for d in update.disagreements],
    }


def update_lines(update: Update) -> Iterator[str]:
    merged = [outcome for outcome in update.outcomes if outcome.status == "merged"]
    rows = [
        [o.source, str(o.day), *(f"{number:,}" for number in (o.entries, o.new, o.changed, len(o.left_out)))]
        for o in merged
    ]
    header = ["source", "as of", "entries", "new", "changed", "left out"]
    yield from table(header, rows, labels=2) if rows else ["Nothing changed."]
    yield from _disagreement_lines(update.disagreements)


def update_warnings(outcome: SourceResult) -> Iterator[str]:
    if outcome.status != "merged":
        yield f"{outcome.location} {outcome.status} and changed nothing: {outcome.reason}"
    if outcome.left_out:
        count = plural(len(outcome.left_out), "absurd price")
        yield f"{outcome.location}: left out {count}, such as {outcome.left_out[0]}"


def gap_record(gap: Gap) -> Record:
    return {
        "provider": gap.provider,
        "model": gap.model,
        "calls": len(gap.call_ids),
        "reported_usd": money_text(gap.reported),
        "computed_usd": money_text(gap.computed),
        "reason": gap.reason,
        "call_ids": gap.call_ids,
    }


def gap_lines(stating: int, gaps: list[Gap]) -> Iterator[str]:
    differing = sum(len(gap.call_ids) for gap in gaps)
    yield bold(f"{plural(stating, 'call')} with a stated cost; ours is the same for {stating - differing:,}.")
    for gap in gaps:
        costs = f"stated {precise(gap.reported)}, ours {precise(gap.computed)} USD"
        yield from (
            "",
            printable(f"{gap.model} at {gap.provider}, {plural(len(gap.call_ids), 'call')}: {costs}"),
        )
        yield from paragraph(gap.reason, indent="  ")
