"""Bare request bodies. They have no usage: `check` simulates it."""

from collections.abc import Iterator
from itertools import count

from msgspec import Raw

from cachebill.core.call import Exchange
from cachebill.sources.format import Format, Sample
from cachebill.sources.log import Log


def _recognises(sample: Sample) -> bool:
    if sample.has_any("usage", "choices", "usageMetadata"):
        return False
    if sample.has("contents"):
        return isinstance(sample.get("contents"), list | str)
    if sample.has("input"):
        return sample.has("model")
    return sample.has("messages") and (
        sample.has_any("model", "modelId", "anthropic_version", "inferenceConfig")
        or sample.get("messages", 0, "role") is not None
    )


def _read(log: Log) -> Iterator[Exchange]:
    numbers = count(1)
    return log.records(Raw, lambda body: Exchange(id=f"{log.name}#{next(numbers)}", request=body))


FORMAT = Format(
    name="request",
    title="bare request bodies",
    recognises=_recognises,
    read=_read,
    has_requests=True,
    is_generic=True,
)
