"""Where a chart's marks go. Positions are percentages, so that a chart stretches and its text does not."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from itertools import accumulate, pairwise
from math import ceil, floor, log10
from typing import NamedTuple, TypeVar

from cachebill.app.planning.plan import ModelPlan, Plan
from cachebill.cache.diagnose.conversations import Turn
from cachebill.cache.model.request import context_tokens
from cachebill.core.money import USD
from cachebill.dashboard.queries.overview import Overview, Period

K = TypeVar("K", bound=str)
# From the bottom of a bar up, which is the order of a prompt.
KINDS = ("cache_read", "cache_write_short", "cache_write_long", "input", "output", "reasoning", "other")
_GRID_LINES = 5
_FEWEST_LABELS, _MOST_SLOTS_A_LABEL = 8, 12
_DATE_SLOTS = 5  # the width of a label
_FEWEST_SLOTS = 8  # so that a few bars do not grow into blocks
_BAR_SHARE = 0.76  # of its slot
_PAUSE_SLOTS = 1.5  # what a pause adds for each tenfold of its length
_LABEL_ROOM = 6  # percent, between the labels of pauses
_DATE_FORMATS = {"hour": "%H:00", "day": "%d %b", "week": "%d %b", "month": "%b %Y"}


class Tick(NamedTuple):
    at: float
    label: str


class Scale(NamedTuple):
    """A vertical axis."""

    bottom: float
    top: float
    ticks: list[Tick]

    def y(self, value: float) -> float:
        return 100 * (self.top - value) / (self.top - self.bottom)


class BarSegment(NamedTuple):
    kind: str
    y: float
    height: float


class Column(NamedTuple):
    period: Period
    x: float  # of the middle
    pieces: list[BarSegment]
    hit_y: float | None


class Timeline(NamedTuple):
    columns: list[Column]
    slot: float
    bar: float
    money: Scale
    rate: Scale
    dates: list[Tick]

    @property
    def is_wide(self) -> bool:
        """Whether every date has room on a phone, where a column is 1 em wide."""
        return len(self.columns) >= _DATE_SLOTS * len(self.dates)

    @property
    def rate_lines(self) -> list[tuple[Column, Column]]:
        return list(pairwise(column for column in self.columns if column.hit_y is not None))


class Bar(NamedTuple):
    turn: Turn
    x: float  # of the middle
    top: float
    pieces: list[BarSegment]
    lost: BarSegment | None  # the tokens that could have been read
    start: float  # of the pause before it
    alive_until: float  # within that pause
    labelled: bool  # whether the pause is long, and there is room to say so


class Picture(NamedTuple):
    bars: list[Bar]
    slot: float
    bar: float
    tokens: Scale

    @property
    def slots(self) -> int:
        return round(100 / self.slot)


class Curve(NamedTuple):
    lines: dict[str, str]  # the points of each polyline
    money: Scale
    turns: list[Tick]


def round_scale(largest: float, label: Callable[[float], str], least: float = 0) -> Scale:
    rough = (largest - least or 1) / _GRID_LINES
    power = 10.0 ** floor(log10(rough))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= rough)
    first = floor(least / step)
    steps = max(ceil(largest / step) - first, 1)
    ticks = [Tick(100 - 100 * n / steps, label((first + n) * step)) for n in range(steps + 1)]
    return Scale(first * step, (first + steps) * step, ticks)


def short_number(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:.9f}".rstrip("0").rstrip(".")


def money_scale(largest: int, least: int = 0) -> Scale:
    return round_scale(max(largest, 0) or USD, lambda money: short_number(money / USD), least)


def stack(parts: Mapping[K, int], height: float, order: Sequence[K]) -> list[BarSegment]:
    """The parts share the height. A negative one, such as a discount, shrinks the others."""
    sizes = {kind: parts[kind] for kind in order if parts.get(kind, 0) > 0}
    whole = sum(sizes.values())
    tops = accumulate(sizes.values())
    return [
        BarSegment(kind, 100 - height * top / whole, height * size / whole)
        for (kind, size), top in zip(sizes.items(), tops, strict=True)
    ]


def timeline(overview: Overview) -> Timeline:
    periods = overview.periods
    money = money_scale(max(period.total.cost for period in periods))
    rate = Scale(0, 1, [Tick(100 - share, f"{share}%") for share in (0, 50, 100)])
    slot = 100 / len(periods)
    columns = [
        Column(
            period,
            (place + 0.5) * slot,
            stack(period.total.cost_by_kind, 100 - money.y(max(period.total.cost, 0)), KINDS),
            None if period.total.hit_rate is None else rate.y(period.total.hit_rate),
        )
        for place, period in enumerate(periods)
    ]
    pattern = _DATE_FORMATS[overview.unit]
    if overview.unit == "hour" and len(overview.days) > 1:
        pattern = f"%a {pattern}"
    if periods[-1].start - periods[0].start > timedelta(days=300) and overview.unit != "month":
        pattern += " %y"
    step = min(ceil(len(columns) / _FEWEST_LABELS), _MOST_SLOTS_A_LABEL)
    dates = [Tick(column.x, column.period.start.strftime(pattern)) for column in columns[step // 2 :: step]]
    return Timeline(columns, slot, _BAR_SHARE * min(slot, 100 / _FEWEST_SLOTS), money, rate, dates)


def picture(turns: Sequence[Turn]) -> Picture:
    """A gap grows with the logarithm of its pause: seconds and days must fit one picture."""
    gaps = [0, *(_PAUSE_SLOTS * log10(1 + max(turn.pause or 0, 0) / 30) for turn in turns[1:])]
    gaps = [
        gap * max(1, len(turns) / 50) if turn.outlived else gap for gap, turn in zip(gaps, turns, strict=True)
    ]
    slot = 100 / (len(turns) + sum(gaps))
    middles = [(end - 0.5) * slot for end in accumulate(gap + 1 for gap in gaps)]
    scale = round_scale(max(_GRID_LINES, *(context_tokens(turn.call).prompt for turn in turns)), short_number)
    width = min(slot, 100 / _FEWEST_SLOTS)
    labelled = _labelled_pauses(turns, middles)
    bars = [
        _bar(turn, x, start, scale, turn.number in labelled)
        for turn, x, start in zip(turns, middles, [middles[0], *middles], strict=False)
    ]
    return Picture(bars, width, width * _BAR_SHARE, scale)


def _bar(turn: Turn, x: float, start: float, scale: Scale, labelled: bool) -> Bar:
    tokens, miss = context_tokens(turn.call), turn.call.miss
    top = scale.y(tokens.prompt)
    parts = {"cache_read": tokens.cache_read, "cache_write_short": tokens.written, "input": tokens.input}
    lost = None
    if miss and miss.tokens:
        y = max(scale.y(tokens.cache_read + miss.tokens), top)
        lost = BarSegment("lost", y, scale.y(tokens.cache_read) - y)
    alive = (turn.lifetime or 0) / turn.pause if turn.outlived and turn.pause else bool(turn.lifetime)
    return Bar(
        turn, x, top, stack(parts, 100 - top, KINDS), lost, start, start + (x - start) * alive, labelled
    )


def _labelled_pauses(turns: Sequence[Turn], middles: list[float]) -> set[int]:
    """The turns whose pause gets a label: the longest pauses, as long as labels do not overlap."""
    pauses = [
        (turn.pause, turn.number, (start + end) / 2)
        for turn, (start, end) in zip(turns[1:], pairwise(middles), strict=True)
        if turn.pause and (turn.outlived or len(turns) <= 2 * _FEWEST_SLOTS)
    ]
    placed: dict[int, float] = {}
    for _, number, x in sorted(pauses, reverse=True):
        if all(abs(x - other) >= _LABEL_ROOM for other in placed.values()):
            placed[number] = x
    return set(placed)


def cost_curve(plan: Plan, model: ModelPlan) -> Curve:
    """The cost per turn of a workload with several turns."""
    options = {"uncached": model.uncached, "cached": model.cached}
    costs = {name: list(map(plan.shown, option.bill.per_turn)) for name, option in options.items()}
    scale, last = money_scale(max(map(max, costs.values()))), plan.workload.turns - 1
    lines = {
        name: " ".join(f"{100 * turn / last:.2f},{scale.y(cost):.2f}" for turn, cost in enumerate(values))
        for name, values in costs.items()
    }
    step = ceil((last + 1) / 10)
    return Curve(
        lines, scale, [Tick(100 * turn / last, f"{turn + 1:,}") for turn in range(0, last + 1, step)]
    )


def bar_width(value: int, largest: int) -> float:
    return max(100 * value / largest, 0) if largest > 0 else 0
