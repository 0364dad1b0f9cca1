"""One model's prices at every host and router: `cachebill prices MODEL`."""

from collections.abc import Iterator
from datetime import datetime
from difflib import get_close_matches
from fractions import Fraction

from msgspec import Struct

from cachebill.billing.price import load_tariff
from cachebill.billing.tariff import Quote
from cachebill.catalog.cache_rules import CacheRules, rules_for
from cachebill.catalog.disagreements import Disagreement, disagreements
from cachebill.catalog.efforts import EffortRules, efforts_for
from cachebill.catalog.hosts import host_id, maker_of
from cachebill.catalog.names import without_vendor
from cachebill.catalog.price_rows import Price
from cachebill.catalog.price_rules import price_rules_for
from cachebill.catalog.prices import (
    find_listing,
    listed_providers,
    load_own_prices,
    load_shelf,
    own_rows,
    upstreams_of,
)
from cachebill.core.errors import InputError

_HOW_TO_ADD = """Run `cachebill prices update`, or add it to cachebill.toml, in USD per million tokens:

  [[prices]]
  model = "{model}"
  input = 1.00
  cache_read = 0.10
  output = 5.00"""


class Offer(Struct):
    provider: str
    model: str
    upstream: str
    quote: Quote
    markup: Fraction | None = None  # of input plus output, over the maker's price


class ModelPrices(Struct):
    """All offers, and the details of the first: the maker's, or that of the provider asked for."""

    when: datetime
    offers: list[Offer]
    variants: dict[str, Quote]  # by their condition
    history: list[Price]
    disagreements: list[Disagreement]
    cache_rules: CacheRules
    efforts: EffortRules


def look_up(model: str, when: datetime, provider: str = "") -> ModelPrices:
    maker = maker_of(without_vendor(model))
    only = host_id(provider) if provider else ""
    listed = _offer(maker.id, model, "", when) if maker else None
    offers = [each for each in _offers(model, listed, only, when) if each]
    if not offers:
        raise InputError(_unknown(model, only))
    if listed and (base := listed.quote.rates.input + listed.quote.rates.output):
        for offer in offers:
            offer.markup = Fraction(offer.quote.rates.input + offer.quote.rates.output, base) - 1
    offers.sort(
        key=lambda o: (not (maker and o.provider == maker.id), o.quote.rates.input + o.quote.rates.output)
    )
    first = offers[0]
    rows = find_listing(first.provider, first.model, first.upstream).rows
    return ModelPrices(
        when,
        offers,
        dict(_variants(first, rows + own_rows(first.provider, first.model), when)),
        [row for row in rows if not (row.tier or row.above)],
        [
            each
            for pair in dict.fromkeys((o.provider, o.model) for o in offers)
            for each in disagreements(*pair, when.date())
        ],
        rules_for(first.provider, first.model, when.timestamp()),
        efforts_for(first.provider, first.model),
    )


def _offers(model: str, listed: Offer | None, only: str, when: datetime) -> Iterator[Offer | None]:
    names = dict.fromkeys(
        (model, listed.quote.row.model) if listed and "*" not in listed.quote.row.model else (model,)
    )
    named_by_user = {row.provider for row in load_own_prices() if "*" not in row.provider}
    found = False
    for provider in [only] if only else dict.fromkeys((*listed_providers(), *named_by_user)):
        shelf = load_shelf(provider)
        models = [own for name in names for own in (shelf.model_named(name), *shelf.models_like(name)) if own]
        if listed and provider == listed.provider:
            models = [shelf.model_named(model) or model]
        if not models and (only or any(row.provider != "*" for row in own_rows(provider, model))):
            models = [model]
        for own in dict.fromkeys(models):
            general = not shelf.rows.get(own) or any(not row.upstream for row in shelf.rows[own])
            for upstream in ([""] if general else []) + upstreams_of(provider, own):
                found = True
                yield _offer(provider, own, upstream, when)
    if not found:
        yield _offer("*", model, "", when)


def _offer(provider: str, model: str, upstream: str, when: datetime) -> Offer | None:
    quote = load_tariff(provider, model, "", "", upstream).quote(when.timestamp(), 0)
    return Offer(provider, model, upstream, quote) if quote else None


def _variants(offer: Offer, rows: list[Price], when: datetime) -> Iterator[tuple[str, Quote]]:
    rules = price_rules_for(offer.provider, offer.model, when.date())
    tiers = {row.tier for row in rows} | {tier for tier, factor in rules.tiers.items() if factor}
    cases = [
        (f"above {above:,} tokens", "", "", above + 1) for above in sorted({row.above for row in rows} - {0})
    ]
    cases += [(tier, tier, "", 0) for tier in sorted(tiers - {""})]
    cases += [(f"region: {region}", "", region, 0) for region in rules.regions]
    for label, tier, region, prompt in cases:
        tariff = load_tariff(offer.provider, offer.model, tier, region, offer.upstream)
        if (quote := tariff.quote(when.timestamp(), prompt)) and quote.rates != offer.quote.rates:
            yield label, quote


def _unknown(model: str, provider: str) -> str:
    known = {
        own for each in ([provider] if provider else listed_providers()) for own in load_shelf(each).rows
    }
    close = get_close_matches(model.lower()[:100], sorted(known), cutoff=0.75)
    hint = f" Similar names: {', '.join(close)}." if close else ""
    return f"no price for {model!r}{provider and f' at {provider}'}.{hint}\n{_HOW_TO_ADD.format(model=model)}"
