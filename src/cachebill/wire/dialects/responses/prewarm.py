"""Requests that only write the cache: `prompt_cache_options.prewarm`."""

from typing import Any


def prewarm_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """From those of `responses.create`."""
    rest, extra = dict(arguments), arguments.get("extra_body") or {}
    options = {
        **rest.pop("prompt_cache_options", {}),
        **extra.get("prompt_cache_options", {}),
        "prewarm": True,
    }
    return rest | {"extra_body": {**extra, "prompt_cache_options": options}}  # older SDKs lack the argument
