"""Shifts in how a model's traffic uses the cache."""

from collections.abc import Callable, Iterator
from datetime import datetime, time, timedelta
from functools import partial
from math import sqrt
from statistics import median, stdev
from typing import NamedTuple

from msgspec.structs import replace

from cachebill.billing.days import (
    BUSY_CALLS,
    LASTING_DAYS,
    Day,
    Hours,
    busy,
    is_lasting,
    last_day_if_over,
    pooled,
)
from cachebill.billing.forecast import WEEK
from cachebill.billing.totals import combined
from cachebill.core.alert import Alert, AlertKind
from cachebill.core.money import Money
from cachebill.core.query import Total

_HIT_RATE_FALL = 0.1
_HOURLY_FALL = 0.25  # higher, because every hour is looked at
_ALIKE, _VERY_ALIKE = 2, 1.25  # factors between the calls of two days
_HOUR = timedelta(hours=1)
_LIFETIME_SHIFT = 0.5
_BASELINE_DAYS = 28
_TELLING_DAYS = 5
# A shift must exceed so many standard deviations: of the differences between days, and of chance
# among calls. The second is high because every stretch of days is tried.
_DAY_DEVIATIONS, _CHANCE_DEVIATIONS = 3, 4
_MAD_TO_DEVIATION = 1.48


class Shift(NamedTuple):
    before: list[Day]
    after: list[Day]


# The largest new cause of loss, if any.
Blame = Callable[[Shift], str | None]
_Share = Callable[[Total], float]


def hit_rate_fell(
    days: list[Day], hours: Hours, model: str | None, app: str | None, blame: Blame
) -> Iterator[Alert]:
    """`hours` are those of the last days, or empty if this traffic has ended."""
    days = [day for day in busy(days) if day.total.tokens.prompt]
    holds = False
    for shift in _falls(days, _hit_rate, _HIT_RATE_FALL, partial(_is_unusual, hours)):
        until = last_day_if_over(shift.after, days)
        holds |= until is None
        yield replace(_fall_alert(shift, blame, model, app), until=until, per_day=_extra_per_day(shift))
    if not holds and (found := _fall_in_hours(hours)):
        start, shift = found
        # What a usual day costs more, at the new hit rate.
        size = median(day.total.uncached_input_cost for day in days[-WEEK:] or shift.after)
        extra, seen = _extra_per_day(shift), shift.after[0].total.uncached_input_cost
        per_day = extra and extra * max(int(size), seen) // seen
        yield replace(
            _fall_alert(shift, blame, model, app), since=start.date(), hour=start.hour, per_day=per_day
        )


def _fall_alert(shift: Shift, blame: Blame, model: str | None, app: str | None) -> Alert:
    cause = blame(shift)
    return Alert(
        kind=AlertKind.HIT_RATE_FELL,
        since=shift.after[0].date,
        model=model,
        app=app,
        before=f"{_hit_rate(pooled(shift.before)):.0%} hit rate",
        after=f"{_hit_rate(pooled(shift.after)):.0%} hit rate",
        likely_cause=(
            f"Most of the new loss is from {cause}."
            if cause
            else "Fewer prompts repeat earlier ones, or the log cannot show what changed in them."
        ),
    )


def _is_unusual(hours: Hours, shift: Shift) -> bool:
    """Whether the first day and most others are also low among days like them.

    Entries expire between rare calls, and nights and weekends have other work, so their hit rate differs.
    """
    low = []
    for day in shift.after:
        earlier = shift.before
        if hours and day.date == (last := _last_hour(hours)).date():  # it may have had only its night
            if len(earlier) == 1 and _first_hour(hours, earlier[0]) > _first_hour(hours, day):
                return False  # the log began later in its first day
            so_far = [Day(date, combined(totals[: last.hour + 1])) for date, totals in hours.items()]
            earlier = [one for one in so_far if one.date < shift.after[0].date and one.total.calls] or earlier
        alike = _alike(earlier, day)
        if not alike and day.total.calls * _VERY_ALIKE >= median(other.total.calls for other in earlier):
            alike = earlier  # more traffic is no reason for fewer hits
        least = _HIT_RATE_FALL * (2 if len(alike) < LASTING_DAYS else 0.5)
        is_low = _lowest(alike) - _hit_rate(day.total) >= least
        low.append(is_low and _is_low_by_hour(hours, alike, day))
        if low[0] and len(shift.after) == 1:
            return _is_real(Shift(alike, [day]), _hit_rate, _HIT_RATE_FALL)
    return low[0] and 2 * sum(low) > len(low)


def _is_low_by_hour(hours: Hours, alike: list[Day], day: Day) -> bool:
    """A day is not low just because more of its calls came in hours that never hit, such as a batch's."""
    earlier = [hours[other.date] for other in alike if other.date in hours]
    if not (earlier and day.date in hours):
        return True
    usual = [combined(totals).hit_rate for totals in zip(*earlier, strict=True)]
    expected = sum(
        total.tokens.prompt * (_lowest(alike) if rate is None else rate)
        for total, rate in zip(hours[day.date], usual, strict=True)
    )
    return expected / day.total.tokens.prompt - _hit_rate(day.total) >= _HIT_RATE_FALL


def _lowest(days: list[Day]) -> float:
    """The lowest hit rate, but for one day in eight, so that an earlier incident hides no new one."""
    return sorted(_hit_rate(day.total) for day in days)[len(days) // 8] if days else 0


def _first_hour(hours: Hours, day: Day) -> int:
    return next((hour for hour, total in enumerate(hours.get(day.date, ())) if total.calls), 0)


def _alike(earlier: list[Day], day: Day) -> list[Day]:
    """Workdays for a workday and weekends for a weekend, with about as many calls; else any with as many."""

    def within(factor: float) -> list[Day]:
        least, most = day.total.calls / factor, day.total.calls * factor
        return [
            other for other in earlier if other.total.tokens.prompt and least <= other.total.calls <= most
        ]

    return [other for other in within(_ALIKE) if other.is_weekend == day.is_weekend] or within(_VERY_ALIKE)


def _fall_in_hours(hours: Hours) -> tuple[datetime, Shift] | None:
    """The start of the last hours, up to 24, whose hit rate is far below that of any day at that time."""
    if not hours:
        return None
    last, best, found = _last_hour(hours), 0.0, None
    for start in (last - back * _HOUR for back in range(24)):
        now = _sum_of_hours(hours, start, last)
        if now.calls < BUSY_CALLS or not now.tokens.prompt:
            continue
        gaps = [last.date() - day for day in sorted(hours)[:-1]]
        earlier = [Day(last.date() - gap, _sum_of_hours(hours, start - gap, last - gap)) for gap in gaps]
        shift = Shift(_alike(earlier, Day(last.date(), now)), [Day(last.date(), now)])
        lowest = _lowest(shift.before)
        if lowest - _hit_rate(now) < _HOURLY_FALL:
            break  # the latest hours must show the fall themselves
        weight = (lowest - _hit_rate(now)) * sqrt(now.calls)
        if weight > best and len(shift.before) > 1 and _is_real(shift, _hit_rate, _HOURLY_FALL):
            best, found = weight, (start, shift)
    return found


def _last_hour(hours: Hours) -> datetime:
    day = max(hours)
    return datetime.combine(day, time(max(hour for hour, total in enumerate(hours[day]) if total.calls)))


def _sum_of_hours(hours: Hours, start: datetime, last: datetime) -> Total:
    moments = (start + count * _HOUR for count in range((last - start) // _HOUR + 1))
    return combined(hours[moment.date()][moment.hour] for moment in moments if moment.date() in hours)


def ttl_changed(days: list[Day], model: str | None, app: str | None) -> Iterator[Alert]:
    days = [day for day in busy(days) if day.total.tokens.written]
    for share, lifetime in ((_long_share, "short"), (lambda total: 1 - _long_share(total), "long")):
        for shift in _falls(days, share, _LIFETIME_SHIFT):
            yield Alert(
                kind=AlertKind.TTL_CHANGED,
                since=shift.after[0].date,
                until=last_day_if_over(shift.after, days),
                model=model,
                app=app,
                before=f"{_long_share(pooled(shift.before)):.0%} of writes long-lived",
                after=f"{_long_share(pooled(shift.after)):.0%} of writes long-lived",
                likely_cause=f"A client update or a setting switched to the {lifetime} cache lifetime.",
                per_day=_extra_per_day(shift),
            )


def _hit_rate(total: Total) -> float:
    return total.hit_rate or 0


def _long_share(total: Total) -> float:
    return total.tokens.cache_write_long / total.tokens.written


def _falls(
    days: list[Day], share: _Share, least: float, counts: Callable[[Shift], bool] = bool
) -> Iterator[Shift]:
    """Stretches of days on which a share stays at least `least` below that of the usual days before."""
    shares = {day.date: share(day.total) for day in days}
    usual, position = days[:1], 1
    while position < len(days):
        before = usual[-_BASELINE_DAYS:]
        level = median(shares[day.date] for day in before)
        end = position
        # Once begun, a stretch goes on until the share is at least half-way back.
        while end < len(days) and level - shares[days[end].date] >= (least if end == position else least / 2):
            end += 1
        shift = Shift(before, days[position:end])
        if shift.after and is_lasting(shift.after, days) and _is_real(shift, share, least) and counts(shift):
            yield shift
            position = end
        else:
            usual.append(days[position])
            position += 1


def _is_real(shift: Shift, share: _Share, least: float) -> bool:
    earlier, later = ([share(day.total) for day in days] for days in shift)
    level = median(earlier)
    fall = level - median(later)
    if level - later[0] < fall / 4:
        return False  # a weak day that happened to precede the change
    if len(earlier) < LASTING_DAYS:
        least *= 1.8  # too few days to know how much they usually differ
    between_days = _MAD_TO_DEVIATION * median(abs(value - level) for value in earlier)
    before, after = map(pooled, shift)
    overall = share(before + after)
    chance = sqrt(overall * (1 - overall) * (1 / before.calls + 1 / after.calls))
    if len(earlier) >= _TELLING_DAYS:  # traffic can be far steadier than independent calls would be
        chance = min(chance, 3 * stdev(earlier) * sqrt(1 / len(earlier) + 1 / len(later)))
    beats_chance = share(before) - share(after) >= _CHANCE_DEVIATIONS * chance
    return beats_chance and fall >= max(least, _DAY_DEVIATIONS * between_days)


def _extra_per_day(shift: Shift) -> Money | None:
    """What input cost after the shift, less what it would have at the earlier share of its uncached price."""
    before, after = map(pooled, shift)
    if not (before.uncached_input_cost and after.uncached_input_cost):
        return None
    as_before = before.cache_saving * after.uncached_input_cost // before.uncached_input_cost
    return (as_before - after.cache_saving) // len(shift.after)
