"""The proxy's Prometheus metrics. Sums stay exact until they are scraped."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cachebill.core.call import Call
from cachebill.live.runtime.counters import COUNTERS, FAULTS_HELP, STATES, Groups, counts_of, label_name
from cachebill.live.runtime.faults import faults


class Metrics(Collector):
    def __init__(self) -> None:
        self._groups = Groups()
        self._sums: dict[str, Counter[tuple[str, ...]]] = {name: Counter() for name in COUNTERS}

    def count(self, call: Call) -> None:
        group = self._groups.of(call)
        for name, value, amount in counts_of(call):
            self._sums[name][(*group, value) if value else group] += amount

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for name, counter in COUNTERS.items():
            labels = [
                "provider",
                "model",
                *map(label_name, self._groups.tags),
                *filter(None, [counter.label]),
            ]
            family = CounterMetricFamily(f"cachebill_{name}", counter.help, labels=labels)
            for values, total in list(self._sums[name].items()):
                family.add_metric(values, total / counter.divisor)
            yield family
        problems = CounterMetricFamily("cachebill_faults", FAULTS_HELP, labels=["step"])
        for step, count in list(faults.counts.items()):
            problems.add_metric([step], count)
        yield problems
        for name, (meaning, only_grows, read) in STATES.items():
            yield (CounterMetricFamily if only_grows else GaugeMetricFamily)(
                f"cachebill_{name}", meaning, read()
            )
