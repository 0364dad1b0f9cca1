"""Report calls to the application's OpenTelemetry. Nothing of it is imported unless the application has."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cachebill.catalog.hosts import host_named
from cachebill.core.call import Call
from cachebill.core.money import USD
from cachebill.live.runtime.counters import (
    COUNTERS,
    FAULTS_HELP,
    STATES,
    Groups,
    counts_of,
    load_metrics_settings,
)
from cachebill.live.runtime.faults import Guard, faults
from cachebill.live.runtime.process import measure_waiting
from cachebill.wire.route import operation_of

_ON_SPANS = ("calls", "unpriced_calls", "cost_usd", "lost_usd")
_sums: WeakKeyDictionary[Any, Counter[str]] = WeakKeyDictionary()


class Observers(NamedTuple):
    span: Any  # the current one, if it is being recorded
    instruments: "_Instruments | None"


def current_observers() -> Observers:
    span = instruments = None
    with Guard("OpenTelemetry"):
        if get_span := getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None):
            span = get_span() if get_span().is_recording() and load_metrics_settings().spans else None
        if get_provider := getattr(sys.modules.get("opentelemetry.metrics"), "get_meter_provider", None):
            instruments = _instruments(get_provider())
    return Observers(span, instruments)


def report(call: Call, url: str, observers: Observers) -> None:
    """The caller holds the meter's lock."""
    with Guard("OpenTelemetry"):
        if observers.span and observers.span.is_recording():
            _annotate(observers.span, call, url)
        if observers.instruments:
            observers.instruments.add(call, url)


def _annotate(span: Any, call: Call, url: str) -> None:
    """Sums over the span's calls, and an event for each. Token counts on the span would be counted twice."""
    own = {name: amount for name, _, amount in counts_of(call) if name in _ON_SPANS}
    if call.cost is not None and not call.miss:
        own["lost_usd"] = 0
    (sums := _sums.setdefault(span, Counter())).update(own)
    cause = {"cachebill.cause": call.cause.value} if call.cause else {}
    span.set_attributes(_named(sums) | cause)
    usage = {f"gen_ai.usage.{name}": count for name, count in _usage(call).items()}
    about = _about(url, call.provider, call.model, call.requested_model or call.model)
    response = {"gen_ai.response.id": call.response_id} if call.response_id else {}
    span.add_event("cachebill.call", about | response | usage | _named(own) | cause)


def _named(amounts: dict[str, int]) -> dict[str, float]:
    return {f"cachebill.{name}": _exported(name, amount) for name, amount in amounts.items()}


def _exported(name: str, amount: int) -> float:
    return amount / USD if COUNTERS[name].divisor == USD else amount


def _about(url: str, provider: str, model: str, requested: str) -> dict[str, str]:
    host = host_named(provider)
    return {
        "gen_ai.operation.name": operation_of(url),
        "gen_ai.provider.name": (host and host.otel_name) or provider,
        "gen_ai.request.model": requested,
        "gen_ai.response.model": model,
    }


def _usage(call: Call) -> dict[str, int]:
    """In the conventions, input includes the cache's tokens and output includes reasoning."""
    tokens = call.tokens
    counts = {
        "input_tokens": tokens.prompt,
        "cache_read.input_tokens": tokens.cache_read,
        "cache_write.input_tokens": tokens.written,
        "output_tokens": tokens.output + tokens.reasoning,
        "reasoning.output_tokens": tokens.reasoning,
    }
    return {name: count for name, count in counts.items() if count}


@cache
def _instruments(provider: Any) -> "_Instruments | None":
    """None for the API's own stand-in, which it has until the application sets a provider."""
    is_stand_in = type(provider).__module__.startswith("opentelemetry.metrics")
    return None if is_stand_in else _Instruments(provider.get_meter("cachebill"))


class _Instruments:
    def __init__(self, meter: Any) -> None:
        self._groups = Groups()
        self._counter = cache(meter.create_counter)
        self._embeddings = meter.create_histogram(
            "gen_ai.client.embeddings.operation.input_tokens", "{token}"
        )
        meter.create_observable_counter("cachebill.faults", [_observe_faults], "{fault}", FAULTS_HELP)
        for name, (meaning, only_grows, read) in STATES.items():
            create = (
                meter.create_observable_counter if only_grows else meter.create_observable_up_down_counter
            )
            create(f"cachebill.{name}", [partial(_observe, read)], "{call}", meaning)

    def add(self, call: Call, url: str) -> None:
        provider, model, *values = self._groups.of(call)
        labels = _about(url, provider, model, (model == call.model and call.requested_model) or model)
        labels |= {tag: value for tag, value in zip(self._groups.tags, values, strict=True) if value}
        for name, value, amount in counts_of(call):
            counter = COUNTERS[name]
            own = {f"cachebill.{counter.label}": value} if value else {}
            if amount > 0:
                instrument = self._counter(f"cachebill.{name}", counter.unit, counter.help)
                instrument.add(_exported(name, amount), labels | own)
        if labels["gen_ai.operation.name"] == "embeddings":
            failure = {"error.type": str(call.status)} if call.status >= 400 else {}
            self._embeddings.record(call.tokens.prompt, labels | failure)
            return
        for name, count in _usage(call).items():
            modality = {} if name.startswith("reasoning") else {"gen_ai.token.modality": "unknown"}
            self._counter(f"gen_ai.client.inference.usage.{name}", "{token}").add(count, labels | modality)


def _observe(read: Callable[[], int], options: object) -> Iterable[object]:
    from opentelemetry.metrics import Observation

    return [Observation(read())]


def _observe_faults(options: object) -> Iterable[object]:
    from opentelemetry.metrics import Observation

    measure_waiting(time.monotonic() + 1)  # this runs before each export, which so includes the latest calls
    return [Observation(count, {"cachebill.step": step}) for step, count in list(faults.counts.items())]
