from datetime import date

import pytest
from currency_converter import CurrencyConverter

from cachebill.billing.currency import Converter
from cachebill.core.errors import InputError
from cachebill.core.money import USD


def test_amounts_agree_with_currency_converter():
    oracle, day = CurrencyConverter(), date(2026, 10, 19)
    for currency in ("EUR", "JPY", "CHF"):
        converter = Converter(currency.lower())
        assert converter.convert(7 * USD, day) / USD == pytest.approx(oracle.convert(7, "USD", currency, day))
        assert converter.notes == []


def test_a_weekend_or_holiday_takes_the_last_rate_without_a_note():
    euro = Converter("EUR")
    assert euro.convert(USD, date(2026, 4, 6)) == euro.convert(USD, date(2026, 4, 2))
    assert euro.notes == []


def test_a_day_after_the_newest_rate_is_noted():
    euro = Converter("EUR")
    euro.convert(USD, date(2099, 1, 1))
    assert "newest known ECB rate" in euro.notes[0]


def test_a_fixed_rate_is_used_and_noted(configure):
    configure("currency.per_usd = { eur = 0.9 }")
    euro = Converter("EUR")
    assert euro.convert(10 * USD, None) == 9 * USD
    assert "fixed rate of 0.9" in euro.notes[0]


def test_a_consumption_unit_is_a_cent():
    assert Converter("CCU").convert(USD, None) == 100 * USD


def test_an_unknown_currency_is_refused():
    with pytest.raises(InputError, match="XYZ"):
        Converter("xyz")
