"""Numbers as people read them."""

from decimal import Decimal

from cachebill.core.money import EXACT, USD, Money, to_usd

UNKNOWN = "–"


def amount(money: Money | None) -> str:
    """Cents, or four decimals below 1; an amount that is not zero never looks like zero."""
    if money is None:
        return UNKNOWN
    if money == 0 or abs(money) >= USD:
        decimals = 2
    else:
        decimals = max(4, 1 - to_usd(money).adjusted())
    return f"{to_usd(money).quantize(Decimal(1).scaleb(-decimals), context=EXACT):,f}"


def money(value: Money | None, currency: str = "USD") -> str:
    return "unknown" if value is None else f"{amount(value)} {currency}"


def count(number: int) -> str:
    """Exact up to five digits, then such as 123.5k or 1.5B."""
    for size, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M")):
        if number >= size - size // 20_000:
            return f"{number / size:,.1f}{suffix}"
    return f"{number / 1000:.1f}k" if number >= 100_000 else f"{number:,}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
