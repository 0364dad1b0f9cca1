"""Find the model, host and tier that a scenario names, for each call's own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction

from cachebill.app.pricing.prices import Offer, known_host, look_up
from cachebill.billing.price import load_tariff
from cachebill.cache.simulate.targets import Target
from cachebill.catalog.cache_rules import Family, rules_for
from cachebill.catalog.hosts import host_named, maker_of
from cachebill.catalog.names import without_vendor
from cachebill.catalog.tokenizers import token_ratio
from cachebill.core.cache_status import CacheStatus
from cachebill.core.call import Call
from cachebill.core.errors import InputError

_STANDARD = ("standard", "default")


def find_targets(
    calls: Iterable[Call], model: str, provider: str, tier: str, notes: list[str]
) -> Callable[[Call], Target | None]:
    """Models that the host or the tier does not offer stay as they are, with a note."""
    provider, tier = provider and known_host(provider), tier.strip().lower()
    targets: dict[Target, Target] = {}
    missing: dict[str, InputError] = {}
    for own in dict.fromkeys(_own(call) for call in calls if _can_move(call)):
        try:
            targets[own] = _in_tier(_target(own, model, provider), tier)
        except InputError as error:
            missing[own.model] = error
    if missing and not targets:
        raise next(iter(missing.values()))
    if missing:
        notes.append(f"The scenario leaves {', '.join(missing)} unchanged, having no such price for it.")
    notes += _assumptions(targets)
    return lambda call: targets.get(_own(call)) if _can_move(call) else None


def _own(call: Call) -> Target:
    return Target(call.provider, call.model, call.upstream)


def _can_move(call: Call) -> bool:
    """An embedding is no job for a chat model."""
    return call.rates is not None and call.cache_status is not CacheStatus.NO_OUTPUT


def _target(own: Target, model: str, provider: str) -> Target:
    if not model and provider in ("", own.provider):
        return own
    now, offer = datetime.now(UTC), None
    maker = maker_of(without_vendor(own.model))
    if not provider and not (maker and maker.id == own.provider):
        with suppress(InputError):  # a router or a cloud is kept if it has the other model too
            offer = _exact(look_up(model, now, own.provider).offers[0])
    offer = offer or look_up(model or without_vendor(own.model), now, provider).offers[0]
    if provider and not _is_offered(offer):
        raise InputError(
            f"{provider} lists no price for {model or own.model!r}; see `cachebill prices MODEL`"
        )
    return Target(offer.provider, offer.model, offer.upstream)


def _exact(offer: Offer) -> Offer | None:
    return None if offer.quote.estimated else offer


def _is_offered(offer: Offer) -> bool:
    """The catalog lends a maker's price to any host, as an estimate, even to a rival maker."""
    host = host_named(offer.provider)
    is_other_maker = host is not None and bool(host.closed_models) and host is not maker_of(offer.model)
    return not (offer.quote.estimated and is_other_maker and host is not None and not host.resells)


def _in_tier(target: Target, tier: str) -> Target:
    if not tier or tier in _STANDARD:
        return target._replace(tier="" if tier else None)
    now = datetime.now(UTC).timestamp()
    usual, asked = (
        load_tariff(target.provider, target.model, one, "", target.upstream).quote(now, 0)
        for one in ("", tier)
    )
    if not asked or not usual or asked.rates == usual.rates:
        raise InputError(
            f"no {tier!r} tier is known for {target.model} at {target.provider}; see `cachebill prices MODEL`"
        )
    return target._replace(tier=tier)


def _assumptions(targets: dict[Target, Target]) -> Iterator[str]:
    ratios: dict[Fraction | None, list[str]] = defaultdict(list)
    for own, target in targets.items():
        if without_vendor(target.model) != without_vendor(own.model):
            ratios[token_ratio(target.model, own.model)].append(own.model)
    for ratio, models in ratios.items():
        named = models[0] + (f" and {len(models) - 1} more" if models[1:] else "")
        if ratio is None:
            yield f"How the new tokenizer compares with that of {named} is unknown, so the counts are kept."
        elif ratio != 1:
            yield f"The new model counts {float(ratio):.2f} tokens for each of {named}."
    families = {(_family(own), _family(target)) for own, target in targets.items()}
    if any(after is Family.MARKERS and before is not after for before, after in families):
        yield "The new model is given markers behind the instructions and at the end of each prompt."
    if any(target.tier == "batch" for target in targets.values()):
        yield "Cache hits are kept as they were, though a batch does not guarantee them."


def _family(target: Target) -> Family:
    return rules_for(target.provider, target.model).family
