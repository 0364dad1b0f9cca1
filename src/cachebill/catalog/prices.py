"""Find the rows that price a model: the user's, ours, fetched ones and those of genai-prices."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

from msgspec import Struct, convert, json
from xxhash import xxh3_64_hexdigest

from cachebill.catalog.base_prices import base_list, base_providers, base_version
from cachebill.catalog.exchange_rates import history_file, load_fixed_rates
from cachebill.catalog.fetched import load_fetched
from cachebill.catalog.hosts import Host, host_named, load_hosts, maker_of, matches
from cachebill.catalog.names import model_key, spellings, without_vendor
from cachebill.catalog.price_rows import Discount, Price, Rule, read_rows
from cachebill.catalog.settings import FILE_NAME, load_settings
from cachebill.catalog.shipped import DATA, read_shipped
from cachebill.core.errors import SettingsError

# Compilations that lag behind the providers. They only fill gaps; the later one is preferred.
SECOND_HAND = ("models.dev", "litellm")


class Listing(Struct, frozen=True):
    """The catalog's rows for one model, oldest first."""

    rows: list[Price]
    exact: bool = True  # False: they stand in for a price that the catalog lacks


class _Shelf(Struct):
    """One provider's rows."""

    names: dict[str, str]
    rows: dict[str, list[Price]]


def find_listing(provider: str, model: str, upstream: str = "") -> Listing:
    host = host_named(provider) or Host(provider)
    plain = without_vendor(model)
    maker = maker_of(plain)
    closed = maker is not None and matches(plain, maker.closed_models)
    for seller in (host.id, *host.resells):
        if rows := _rows_at(seller, model, by_key=seller == host.id and host.router):
            return _of_upstream(rows, upstream, same_everywhere=closed or not host.router)
    if maker and (closed or maker.id == host.id) and (rows := _rows_at(maker.id, plain, by_key=True)):
        return Listing(rows, exact=maker.id == host.id or maker.id in host.resells)
    return Listing([])


def _rows_at(provider: str, model: str, by_key: bool) -> list[Price]:
    shelf = load_shelf(provider)
    name = next((shelf.names[each] for each in spellings(model) if each in shelf.names), None)
    if name is None and by_key:
        name = next((own for each, own in shelf.names.items() if model_key(each) == model_key(model)), None)
    rows = shelf.rows.get(name or "", [])
    best = max(map(_trust, rows), default=0)
    return sorted((row for row in rows if _trust(row) == best), key=lambda row: row.since)


def _trust(row: Price) -> int:
    return SECOND_HAND.index(row.source) if row.source in SECOND_HAND else len(SECOND_HAND)


def _of_upstream(rows: list[Price], upstream: str, same_everywhere: bool) -> Listing:
    if upstream and (own := [row for row in rows if same_upstream(row.upstream, upstream)]):
        return Listing(own)
    general = [row for row in rows if not row.upstream]
    if len(general) == len(rows):
        return Listing(rows, exact=same_everywhere)
    return Listing(general or [row for row in rows if row.upstream == rows[0].upstream], exact=False)


def same_upstream(one: str, other: str) -> bool:
    return re.sub(r"[\W_]", "", one).lower() == re.sub(r"[\W_]", "", other).lower()


@cache
def load_shelf(provider: str) -> _Shelf:
    base = base_list(provider)
    shelf = _Shelf(dict(base.names), defaultdict(list))
    for row in base.rows:
        shelf.rows[row.model].append(row)
    added = [row for row in _shipped()[0] if row.provider == provider] + load_fetched().prices_of(provider)
    for row in added:
        # A second-hand row for a snapshot must not hide the first-hand rows of its model.
        known = spellings(row.model) if row.source in SECOND_HAND else (row.model, f"{row.model}*")
        name = next((base.names[each] for each in known if each in base.names), row.model)
        shelf.names.setdefault(row.model, name)
        shelf.rows[name].append(row)
    return shelf


def listed_providers() -> list[str]:
    return list(dict.fromkeys((*load_hosts(), *base_providers(), *load_fetched().prices)))


def own_rows(provider: str, model: str, upstream: str = "") -> list[Price]:
    """The user's rows for a model, in the order in which they take over."""
    return [
        row
        for row in load_own_prices()
        if applies_to(row.provider, row.model, provider, model)
        and (not row.upstream or same_upstream(row.upstream, upstream))
    ]


def discounts_for(provider: str, model: str) -> list[Discount]:
    return [each for each in load_discounts() if applies_to(each.provider, each.model, provider, model)]


def applies_to(provider_pattern: str, model_pattern: str, provider: str, model: str) -> bool:
    host = host_named(provider_pattern)
    return matches(provider.lower(), [host.id if host else provider_pattern]) and any(
        name == model_pattern or matches(name, [model_pattern]) for name in spellings(model)
    )


def rules_for(provider: str, model: str) -> list[Rule]:
    name = without_vendor(model)
    return [
        rule for rule in _shipped()[1] if matches(provider, rule.providers) and matches(name, rule.models)
    ]


@cache
def _shipped() -> tuple[list[Price], list[Rule]]:
    lists = read_shipped("prices.toml")["lists"]
    rows = [row for each in lists for row in read_rows(each.pop("prices"), **each)]
    return rows, convert(read_shipped("price_rules.toml")["rules"], list[Rule])


@cache
def load_own_prices() -> list[Price]:
    settings = load_settings()
    try:
        rows = list(read_rows(settings.section("prices", list[dict[str, Any]], []), source=FILE_NAME))
    except ValueError as error:
        raise SettingsError(f"{settings.path}: in [[prices]]: {error}") from None
    return sorted(rows, key=lambda row: (row.since, row.above, row.provider != "*", bool(row.upstream)))


@cache
def load_discounts() -> list[Discount]:
    return load_settings().section("discounts", list[Discount], [])


def catalog_version() -> str:
    """Changes whenever a price, a rule, an exchange rate or one of the user's settings for them does."""
    files = [(DATA / name).read_bytes() for name in ("prices.toml", "price_rules.toml")]
    own = (load_hosts(), load_own_prices(), load_discounts(), load_fixed_rates())
    return xxh3_64_hexdigest(
        json.encode((base_version(), history_file().stat().st_size, files, load_fetched(), own))
    )
