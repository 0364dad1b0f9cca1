from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from cachebill.core.money import USD, from_usd, scale, to_usd


@given(st.integers(-(10**13) * USD, 10**13 * USD))
def test_money_survives_the_trip_through_decimal(money):
    assert from_usd(to_usd(money)) == money


def test_amounts_have_no_trailing_zeros():
    assert [str(to_usd(from_usd(text))) for text in ("100.00", "0.0250", "0")] == ["100", "0.025", "0"]


def test_a_trillion_dollars_keep_their_last_digit():
    assert scale(10**12 * USD + 10, Decimal("1.1")) == 11 * 10**11 * USD + 11
