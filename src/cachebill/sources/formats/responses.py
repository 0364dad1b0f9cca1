"""Bare answers of any provider, as an SDK dumps them."""

from collections.abc import Iterator

from msgspec import Raw

from cachebill.core.call import Exchange
from cachebill.sources.format import Format, Sample
from cachebill.sources.log import Log


def _recognises(sample: Sample) -> bool:
    return sample.has_any("usageMetadata", "usage_metadata") or (
        sample.has("usage")
        and sample.has_any("model", "choices", "output", "content", "message", "stopReason")
    )


def _read(log: Log) -> Iterator[Exchange]:
    return log.records(Raw, lambda body: Exchange(response=body))


FORMAT = Format(
    name="response", title="bare provider responses", recognises=_recognises, read=_read, is_generic=True
)
