"""A conversation's context by part, and the bill against the compaction threshold."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

from cachebill.core.content import Part
from cachebill.core.money import Money
from cachebill.dashboard.pages.charts import (
    BarSegment,
    Picture,
    Scale,
    Tick,
    money_scale,
    short_number,
    stack,
)
from cachebill.dashboard.queries.contexts import ContextHistory, ContextStep, ThresholdCurve

# From the bottom of a bar up, which is about the order of a prompt.
INPUT_PARTS = (
    Part.TOOL_DEFINITION,
    Part.INSTRUCTIONS,
    Part.OPENING,
    Part.SUMMARY,
    Part.USER,
    Part.ASSISTANT,
    Part.TOOL_CALL,
    Part.TOOL_RESULT,
    Part.UNKNOWN,
)
_LABEL_ROOM = 9  # percent


class ContextBar(NamedTuple):
    step: ContextStep
    x: float
    pieces: list[BarSegment]


class ContextChart(NamedTuple):
    bars: list[ContextBar]
    parts: list[Part]  # those that occur
    advised: str  # the points of a polyline: the context under the advised threshold


class Point(NamedTuple):
    tokens: int
    bill: Money
    x: float
    y: float


class ThresholdChart(NamedTuple):
    points: list[Point]
    money: Scale
    thresholds: list[Tick]

    @property
    def line(self) -> str:
        return " ".join(f"{point.x:.2f},{point.y:.2f}" for point in self.points)


def context_chart(picture: Picture, history: ContextHistory) -> ContextChart:
    """Its bars stand below those of the picture, on the same scale."""
    scale, bars = picture.tokens, []
    for bar in picture.bars:
        step = history.steps[bar.turn.number - 1]
        bars.append(
            ContextBar(step, bar.x, stack(step.parts, 100 - scale.y(step.parts.total()), INPUT_PARTS))
        )
    sizes = [(bar.x, bar.step.would_hold) for bar in bars] if history.compactions else []
    points = " ".join(f"{x:.2f},{max(scale.y(size), 0):.2f}" for x, size in sizes if size)
    return ContextChart(
        bars, [part for part in INPUT_PARTS if any(bar.step.parts[part] for bar in bars)], points
    )


def threshold_chart(curve: ThresholdCurve) -> ThresholdChart:
    """Thresholds are on a logarithmic axis, since halving one matters alike at any size."""
    bills = [curve.as_sent, *curve.bills.values()]
    scale = money_scale(max(bills), max(min(*bills, max(bills) * 9 // 10), 0))
    least, most = log(min(curve.bills)), log(max(curve.bills))
    points = [
        Point(
            tokens,
            bill,
            4 + 92 * (log(tokens) - least) / (most - least) if most > least else 50,
            scale.y(bill),
        )
        for tokens, bill in curve.bills.items()
    ]
    return ThresholdChart(points, scale, _spaced(points))


def _spaced(points: Sequence[Point]) -> list[Tick]:
    ticks: list[Tick] = []
    for point in points:
        if not ticks or point.x - ticks[-1].at >= _LABEL_ROOM:
            ticks.append(Tick(point.x, short_number(point.tokens)))
    return ticks
