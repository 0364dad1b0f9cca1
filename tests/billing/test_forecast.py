from datetime import date, timedelta

from hypothesis import given
from hypothesis import strategies as st

from cachebill.billing.forecast import month_end_forecast

TODAY = date(2026, 11, 11)


def history(days, cost):
    return {day: cost(day) for day in (TODAY - timedelta(back) for back in range(days + 1))}


@given(st.lists(st.integers(10, 30), min_size=7, max_size=7), st.integers(10, 60), st.floats(0, 1))
def test_a_weekly_pattern_is_forecast_exactly_at_any_time_of_day(week, days, share):
    costs = history(days, lambda day: week[day.weekday()])
    costs[TODAY] = int(costs[TODAY] * share)
    assert month_end_forecast(costs, TODAY) == sum(week[date(2026, 11, n).weekday()] for n in range(1, 31))


def test_days_without_calls_are_free():
    costs = {day: cost for day, cost in history(20, lambda day: 10).items() if day.weekday() < 5}
    assert month_end_forecast(costs, TODAY) == 210


def test_one_dear_day_is_not_expected_again_in_full():
    costs = history(20, lambda day: 1000 if day.day == 9 else 10)
    assert month_end_forecast(costs, TODAY) == 1290 + 3 * 20


def test_a_short_history_gives_its_mean_or_nothing():
    assert month_end_forecast(history(3, lambda day: 10), TODAY) == 230
    assert month_end_forecast(history(2, lambda day: 10), TODAY) is None
    assert month_end_forecast({}, TODAY) is None
