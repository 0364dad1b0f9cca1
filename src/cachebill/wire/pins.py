"""Hold a router to one upstream, in its own syntax, and check that it kept to it."""

import re
from typing import Any

from cachebill.catalog.hosts import host_named
from cachebill.catalog.pins import load_pin_rules
from cachebill.wire.rawjson import drop, find, put


def set_pin(body: dict[str, Any], provider: str, upstream: str) -> bool:
    """Allow only `upstream`, with fallbacks off. False, and no edit, where there is no way to say so."""
    rules = load_pin_rules(provider)
    if rules.list_field:
        pin: dict[str, Any] = {rules.list_field: [upstream]}
    elif rules.in_model_name and isinstance(model := find(body, ("model",)), str):
        prefix, _, name = model.partition("/")
        if prefix in rules.not_upstreams:
            return False
        pin = {"model": f"{upstream}/{name or model}"}
    else:
        return False
    for field, value in (pin | rules.sets).items():
        put(body, tuple(field.split(".")), value)
    for field in rules.drops:
        drop(body, tuple(field.split(".")))
    return True


def honours_pin(provider: str, upstream: str, served: str) -> bool | None:
    """Whether `served`, as in `Call.upstream`, is the pinned `upstream`. None: the answer names nobody."""
    return _identity(provider, upstream) == _identity(provider, served) if served else None


def _identity(provider: str, name: str) -> str:
    """Equal for `Amazon Bedrock`, `aws-bedrock` and `bedrock/eu`: answers name no endpoint variant."""
    slug = re.sub(r"[ .]", "-", re.split("[/@]", name.lower())[0].strip())
    slug = load_pin_rules(provider).slugs.get(slug, slug)
    known = host_named(slug)
    return re.sub("[-_]", "", known.id if known else slug)
