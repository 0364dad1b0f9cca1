"""Recommend the same model at a cheaper host, or at a cheaper upstream of the same router."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from cachebill.billing.price import reprice
from cachebill.cache.recommend.judging import MOST_OF_THE_SAVING, Scale
from cachebill.cache.simulate.ranges import saving_range
from cachebill.cache.simulate.run import AS_SENT
from cachebill.cache.simulate.targets import Target, rebill
from cachebill.catalog.cache_rules import rules_for
from cachebill.catalog.clients import client_of
from cachebill.catalog.files import nested
from cachebill.catalog.hosts import Host, host_named, maker_of, matches
from cachebill.catalog.names import same_model, without_vendor
from cachebill.catalog.pins import load_pin_rules
from cachebill.core.call import Call
from cachebill.core.errors import InputError
from cachebill.core.money import Money
from cachebill.core.recommendation import Kind, Recommendation
from cachebill.core.usage import Tokens, sum_of_tokens

if TYPE_CHECKING:
    from cachebill.app.pricing.prices import Offer

_REPLAYED = 2  # of the offers that look cheapest
_GUESSED = 0.1  # with more of the cost at estimated prices, a saving is not known


def cheaper_hosts(calls: Sequence[Call], scale: Scale) -> Iterator[Recommendation]:
    """A region or a tier was chosen on purpose, and a coding agent's host is rarely its user's choice."""
    groups: dict[tuple[str, str], list[Call]] = defaultdict(list)
    for call in calls:
        if call.rates and call.usage and not (call.usage.region or call.usage.tier or client_of(call)):
            groups[call.provider, call.model].append(call)
    for (provider, model), own in groups.items():
        maker = _maker_if_closed(model)
        cost = scale.total((call, call.cost or 0) for call in own)
        if cost < scale.least or (maker and maker.id == provider):
            continue
        tokens, paid = sum_of_tokens(call.tokens for call in own), sum(map(_explained, own))
        if sum(call.cost or 0 for call in own if call.estimated and call.reported is None) > paid * _GUESSED:
            continue
        offers = [
            one for one in _offers(provider, model, maker) if one.quote.rates.cost(tokens) < 0.99 * paid
        ]
        offers.sort(key=lambda one: one.quote.rates.cost(tokens))
        at_home = [one for one in offers if one.provider == provider][:1]
        chosen = [*at_home, *[one for one in offers if one.provider != provider][:_REPLAYED]]
        if found := [_recommendation(own, one, scale) for one in chosen]:
            best = max(one.saving for one in found)
            yield next(one for one in found if one.saving >= min(int(best * MOST_OF_THE_SAVING), best))


def _explained(call: Call) -> Money:
    """What was billed above the list price may be a tier or a fee, which another host charges too."""
    return min(call.cost or 0, call.computed or 0)


def _maker_if_closed(model: str) -> Host | None:
    plain = without_vendor(model)
    return maker if (maker := maker_of(plain)) and matches(plain, maker.closed_models) else None


def _offers(provider: str, model: str, maker: Host | None) -> Iterator["Offer"]:
    """Firm, paid prices. A closed model is taken only from its maker: a cheaper reseller is suspect."""
    from cachebill.app.pricing.prices import look_up

    try:
        offers = look_up(without_vendor(model), datetime.now(UTC)).offers
    except InputError:
        return
    for offer in offers:
        host, rates = host_named(offer.provider), offer.quote.rates
        is_same = same_model(without_vendor(offer.model), without_vendor(model)) and ":" not in offer.model
        if not (is_same and host and rates.input and rates.output) or offer.quote.estimated:
            continue
        if offer.provider == provider:
            if offer.upstream and _pin(offer):
                yield offer
        elif host is maker_of(without_vendor(model)) or (host.serves_open_models and not maker):
            yield offer


def _recommendation(calls: list[Call], offer: "Offer", scale: Scale) -> Recommendation:
    target, first = Target(offer.provider, offer.model, offer.upstream), calls[0]
    pairs = list(zip(calls, rebill(calls, lambda _: target, AS_SENT).calls, strict=True))
    savings = [scale.total((old, _explained(old) - (new.cost or 0)) for old, new in pairs)]
    if not rules_for(offer.provider, offer.model).documented:  # its cache may never hit
        uncached = ((old, reprice(new, new.tokens, Tokens(new.tokens.prompt))[1]) for old, new in pairs)
        savings.append(scale.total((old, _explained(old) - cost) for old, cost in uncached))
    if offer.provider == first.provider:
        text, settings = (
            f"Pin {first.model} to the upstream {offer.upstream} at {offer.provider}.",
            _pin(offer),
        )
    else:
        host = host_named(offer.provider)
        text = f"Call {first.model} at {offer.provider} instead of {first.provider}."
        settings = {"host": offer.provider, "model": offer.model}
        if host and host.base_url:
            settings["base_url"] = host.base_url
    text += " Check its terms on data" + ("." if _maker_if_closed(first.model) else ", and its quantisation.")
    return Recommendation(Kind.HOST, text, *saving_range(*savings), settings)


def _pin(offer: "Offer") -> dict[str, Any]:
    rules = load_pin_rules(offer.provider)
    slug = rules.slugs.get(offer.upstream.lower(), offer.upstream)
    if rules.in_model_name:
        return {"model": f"{slug}/{without_vendor(offer.model)}"}
    return nested({rules.list_field: [slug], **rules.sets}) if rules.list_field else {}
