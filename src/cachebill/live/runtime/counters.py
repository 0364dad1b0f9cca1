"""What a call adds to the metrics, for Prometheus and OpenTelemetry alike. Labels are bounded."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import astuple

from cachebill.catalog.settings import load_settings
from cachebill.core.call import Call
from cachebill.core.money import USD
from cachebill.core.usage import TOKEN_KINDS
from cachebill.live.runtime.process import open_answers, write_queues

_LONGEST_LABEL = 100
_OTHER = "other"


class Counted(NamedTuple):
    help: str
    unit: str
    label: str = ""  # besides those of the group
    divisor: int = 1  # gives the exported unit


COUNTERS = {
    "calls": Counted("Calls, by class of HTTP status.", "{call}", "status"),
    "unpriced_calls": Counted("Calls without a price or without usage.", "{call}"),
    "cost_usd": Counted("Cost as reported, else as computed.", "{USD}", divisor=USD),
    "tokens": Counted("Tokens, in disjoint kinds.", "{token}", "kind"),
    "cache_misses": Counted("Calls that missed the cache.", "{call}", "cause"),
    "lost_usd": Counted("Money lost to cache misses.", "{USD}", "cause", USD),
}
FAULTS_HELP = "What went wrong in metering."
# Name: help, whether it only grows, and how to read it.
STATES: dict[str, tuple[str, bool, Callable[[], int]]] = {
    "dropped_calls": ("Calls that could not be stored.", True, lambda: unstored()[1]),
    "waiting_calls": ("Calls not stored yet.", False, lambda: unstored()[0]),
    "open_calls": ("Calls in flight.", False, lambda: len(open_answers)),
}


class _Section(Struct, forbid_unknown_fields=True):
    labels: tuple[str, ...] = ("app",)
    max_label_sets: Annotated[int, Meta(ge=1)] = 100
    spans: bool = True

    def __post_init__(self) -> None:
        taken = {"provider", "model", *(one.label for one in COUNTERS.values())}
        for name in map(label_name, self.labels):
            if name in taken or not name[:1].isalpha():
                raise ValueError(f"{name!r} cannot be a label: it is taken, or does not begin with a letter")
            taken.add(name)


@cache
def load_metrics_settings() -> _Section:
    return load_settings().section("metrics", _Section, _Section())


def label_name(tag: str) -> str:
    return re.sub(r"\W", "_", tag, flags=re.ASCII)


class Groups:
    """The values of `provider`, `model` and the tags that the user chose as labels."""

    def __init__(self) -> None:
        settings = load_metrics_settings()
        self.tags, self._most = settings.labels, settings.max_label_sets
        self._seen: set[tuple[str, ...]] = set()

    def of(self, call: Call) -> tuple[str, ...]:
        values = (call.model, *(call.tags.get(tag, "") for tag in self.tags))
        group = (call.provider, *(value[:_LONGEST_LABEL] for value in values))
        # A failed call may name any model, so it never starts a new label group.
        if len(self._seen) < self._most and call.status < 400:
            self._seen.add(group)
        return group if group in self._seen else (call.provider, *[_OTHER] * len(values))


def counts_of(call: Call) -> Iterator[tuple[str, str, int]]:
    """The counter, the value of its own label, and the amount. An unknown amount would read as zero."""
    yield "calls", f"{call.status // 100}xx", 1
    yield "unpriced_calls", "", int(call.cost is None)
    if call.cost is not None:
        yield "cost_usd", "", call.cost
    for kind, tokens in zip(TOKEN_KINDS, astuple(call.tokens), strict=True):
        yield "tokens", kind, tokens
    if call.miss:
        yield "cache_misses", call.miss.cause.value, 1
        if call.miss.lost is not None:
            yield "lost_usd", call.miss.cause.value, call.miss.lost


def unstored() -> tuple[int, int]:
    """How many calls wait to be stored, and how many were dropped."""
    return sum(map(len, write_queues())), sum(queue.dropped for queue in write_queues())
