"""Exact money: whole femto-dollars inside, `Decimal` at the edges."""

from collections.abc import Iterable
from decimal import Context, Decimal
from typing import TypeAlias

from msgspec import Struct

# 10^-15 USD. A price per million tokens with nine decimals is still a whole number per token.
Money: TypeAlias = int

_DIGITS = 15
USD: Money = 10**_DIGITS
# The default context keeps 28 digits, too few for 10^12 USD to the femto-dollar.
EXACT = Context(prec=60)
_LEAST_SHOWN = USD // 10**10  # less is only what a division left over


def from_usd(amount: Decimal | int | str) -> Money:
    return round(Decimal(amount).scaleb(_DIGITS, EXACT))


def to_usd(money: Money) -> Decimal:
    """The amount without trailing zeros. Print it with `format(amount, "f")`."""
    whole, fraction = divmod(money, USD)
    return Decimal(money).scaleb(-_DIGITS, EXACT).normalize(EXACT) if fraction else Decimal(whole)


def to_usd_or_none(money: Money | None) -> Decimal | None:
    return None if money is None else to_usd(money)


def rounded(money: Money, digits: int = 2) -> str:
    """Cents, and more decimals only where those would show fewer significant `digits`: 4.00, 0.67, 0.0045."""
    if abs(money) < _LEAST_SHOWN:
        return "0.00"
    decimals = max(2, digits - 1 - to_usd(money).adjusted()) if abs(money) < USD else 2
    text = f"{to_usd(money).quantize(Decimal(1).scaleb(-decimals), context=EXACT):,f}"
    return text.removesuffix("0") if decimals == 3 else text


def known_sum(amounts: Iterable[Money | None]) -> Money | None:
    """Add up the known amounts. Return None if they come to zero and some amount is unknown."""
    amounts = list(amounts)
    return sum(filter(None, amounts)) or (None if None in amounts else 0)


def scale(money: Money, factor: Decimal) -> Money:
    return round(EXACT.multiply(money, factor))


class Stated(Struct, frozen=True, omit_defaults=True, gc=False):
    """A cost as the provider stated it, in whole units of its own currency."""

    amount: Decimal
    currency: str = "USD"
