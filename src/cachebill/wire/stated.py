"""The cost that an answer states, in its true unit."""

from decimal import Decimal
from typing import Any

from msgspec import convert

from cachebill.catalog.hosts import CostField
from cachebill.core.errors import InputError
from cachebill.core.money import EXACT, Stated
from cachebill.wire.answer import Body
from cachebill.wire.bodies import text_at, value_at

_MAX_AMOUNT = 10**24


def stated_cost(body: Body, cost: CostField, request_headers: dict[str, str] | None) -> Stated | None:
    value = value_at(body, *cost.field.split("."))
    if value is None:
        return None
    amount = _amount(value)
    if value_at(body, "usage", "is_byok"):
        # With the user's own key, `cost` is only the router's fee.
        amount = EXACT.add(
            amount, _amount(value_at(body, "usage", "cost_details", "upstream_inference_cost") or 0)
        )
    asked = (request_headers or {}).get(cost.currency_header, "").upper()
    if asked and asked != cost.currency:
        return Stated(amount, asked)
    return Stated(
        EXACT.multiply(amount, cost.unit), text_at(body, "usage", "cost_currency").upper() or cost.currency
    )


def _amount(value: Any) -> Decimal:
    amount = convert(value, Decimal)
    if not amount.is_finite() or not 0 <= amount <= _MAX_AMOUNT:
        raise InputError(f"the stated cost {amount} is negative or absurd")
    return amount
