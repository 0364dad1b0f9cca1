"""Which sums are kept ahead of time, and how a span of time is pieced together from them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from cachebill.core.query import FIELDS, Group

QUARTER, HOUR, DAY = 900, 3600, 86400
# Bucket sizes, each a multiple of the next. No zone's period begins inside a quarter of an hour.
GRAINS = (16 * DAY, DAY, 6 * HOUR, HOUR, QUARTER)
_FINER = dict(pairwise(GRAINS))


class Cube(NamedTuple):
    """Sums for each bucket of time and each combination of values of `keys`."""

    name: str
    keys: tuple[str, ...]
    grains: tuple[int, ...] = (16 * DAY, DAY, HOUR)
    sparse: bool = False  # leaves out the calls that have no value for the first key


# Charts and alerts cut this one by local day, so it has every grain.
MAIN = Cube("main", ("provider", "model", "requested_model", "app"), GRAINS)
DETAIL = Cube(
    "detail",
    ("provider", "model", "upstream", "cause", "miss_group", "cache_status", "effort", "source", "app"),
)
_SPARSE_FIELDS = ("session", "thread", "project", "site")
FIELD_CUBES = (MAIN, DETAIL, *(Cube(key, (key,), sparse=True) for key in _SPARSE_FIELDS))
TAG_PREFIX = "tag:"


def tag_cubes(key: str) -> tuple[Cube, Cube]:
    """The cubes of a tag, alone and by model. The second has no hourly sums, which would be too many."""
    alone = Cube(TAG_PREFIX + key, (key,), sparse=True)
    return alone, Cube(f"model,{alone.name}", (key, "model"), (16 * DAY, DAY), sparse=True)


def cubes_with(keys: Iterable[str]) -> Iterator[Cube]:
    """The cubes of the fields, and those of the tags among the keys."""
    yield from FIELD_CUBES
    for key in set(keys).difference(FIELDS):
        yield from tag_cubes(key)


def cube_for(keys: Collection[str]) -> Cube | None:
    """The first cube that has all these keys. None means that the calls must be read."""
    return next((cube for cube in cubes_with(keys) if set(keys) <= set(cube.keys)), None)


class TimeSpan(NamedTuple):
    start: float
    end: float
    rollup: int = 0  # the store's name for the sums of exactly this span; zero to read the calls


def cover(
    buckets: Iterable[TimeSpan],
    since: float,
    until: float,
    grains: Collection[int],
    label_at: Callable[[float], Group],
) -> Iterator[tuple[Group, TimeSpan]]:
    """The fewest spans that make up the selected part of the buckets, none of them in two periods."""
    for start, end, rollup in buckets:
        first, last = max(start, since), min(end, until)
        if first >= last:
            continue
        size = int(end - start)
        label = label_at(first)
        if size == QUARTER or label == label_at(max(first, last - 1)):
            if rollup and size in grains and (first, last) == (start, end):
                yield label, TimeSpan(start, end, rollup)
                continue
            if not rollup or size <= min(grains, default=size):
                yield label, TimeSpan(first, last)
                continue
        step = _FINER[size]
        parts = [TimeSpan(part, part + step, rollup) for part in range(int(start), int(end), step)]
        yield from cover(parts, since, until, grains, label_at)
