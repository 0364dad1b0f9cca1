"""Numbers as people read them."""

from cachebill.core.money import Money, rounded

UNKNOWN = "–"
TOKEN_LABELS = {
    "input": "fresh input",
    "cache_read": "cache read",
    "cache_write_short": "cache write, short",
    "cache_write_long": "cache write, long",
    "output": "output",
    "reasoning": "reasoning",
}


def amount(money: Money | None) -> str:
    return UNKNOWN if money is None else rounded(money)


def precise(money: Money | None) -> str:
    """For amounts that are checked against each other, where a small difference matters."""
    return UNKNOWN if money is None else rounded(money, digits=4)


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
