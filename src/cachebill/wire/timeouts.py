"""The time-out that a client states in its request."""

from collections.abc import Mapping
from contextlib import suppress

# Anthropic's and OpenAI's SDKs, Google's, and Envoy; each with its unit in seconds.
_HEADERS = {
    "x-stainless-timeout": 1,
    "x-stainless-read-timeout": 1,
    "x-server-timeout": 1,
    "x-envoy-expected-rq-timeout-ms": 0.001,
}


def stated_timeout(headers: Mapping[str, str] | None) -> float | None:
    """The shortest, in seconds. `headers` have lower-case names."""
    stated = []
    for name, unit in _HEADERS.items():
        with suppress(ValueError):
            stated.append(float((headers or {}).get(name, "")) * unit)
    return min((seconds for seconds in stated if seconds > 0), default=None)
