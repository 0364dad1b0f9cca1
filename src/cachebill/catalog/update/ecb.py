"""Read the ECB's reference rates, as XML or as CSV, and merge them."""

import csv
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from fractions import Fraction
from xml.etree.ElementTree import ParseError, fromstring

from msgspec import convert

from cachebill.catalog.exchange_rates import fixing_of, load_exchange_rate
from cachebill.catalog.fetched import Fetched
from cachebill.core.errors import InputError

Fixings = dict[date, dict[str, Decimal]]  # units per euro

# The dollar has never moved this far from any earlier fixing.
_WILDEST_MOVE = 2


def read_fixings(text: str) -> Fixings:
    """Empty if the text is not from the ECB."""
    fixings: Fixings = {}
    for day, currency, rate in _from_xml(text) if text.lstrip().startswith("<") else _from_csv(text):
        if currency and rate and rate != "N/A":
            fixings.setdefault(convert(day, date), {})[currency] = convert(rate, Decimal)
    return fixings


def _from_xml(text: str) -> Iterator[tuple[str | None, str | None, str | None]]:
    try:
        days = fromstring(text).iterfind(".//{*}Cube[@time]")
    except ParseError:
        return
    yield from ((day.get("time"), cube.get("currency"), cube.get("rate")) for day in days for cube in day)


def _from_csv(text: str) -> Iterator[tuple[str | None, str | None, str | None]]:
    reader = csv.DictReader(text.splitlines())
    columns = set(reader.fieldnames or ())
    if {"TIME_PERIOD", "CURRENCY", "OBS_VALUE"} <= columns:
        yield from ((row["TIME_PERIOD"], row["CURRENCY"], row["OBS_VALUE"]) for row in reader)
    elif {"Date", "USD"} <= columns:
        yield from ((row["Date"], name, row[name]) for row in reader for name in columns - {"Date"})


def merge_fixings(fetched: Fetched, fixings: Fixings, today: date) -> int:
    """Keep the rates that are not known yet, and return the number of their days."""
    new = {}
    for day, rates in fixings.items():
        known = fixing_of(day.isoformat())
        if not all(rate.is_finite() and 0 < rate < 10**9 for rate in rates.values()):
            raise InputError(f"a rate of {day} is not a positive number")
        if all(
            known.get(name, "N/A") != "N/A" and Decimal(known[name]) == rate for name, rate in rates.items()
        ):
            continue
        if (day - today).days > 1:
            raise InputError(f"it has rates for {day}, which is yet to come")
        if not (dollar := rates.get("USD") or known.get("USD")):
            continue  # every conversion starts from the dollar
        if not 1 / _WILDEST_MOVE < Fraction(dollar) * load_exchange_rate("EUR", day).per_usd < _WILDEST_MOVE:
            raise InputError(f"{dollar} USD per euro on {day} is absurd")
        new[day.isoformat()] = fetched.exchange_rates.get(day.isoformat(), {}) | rates
    fetched.exchange_rates.update(new)
    return len(new)
