"""Edit a request's markers, cache key and tool order. All else keeps its bytes."""

import re
from typing import Any

from msgspec import Raw, json

from cachebill.catalog.cache_rules import CacheRules
from cachebill.core.fingerprint import sort_keys
from cachebill.core.prompt import Level, MarkerPlan, Prompt
from cachebill.wire.json.raw import find, opened
from cachebill.wire.layout import Layout
from cachebill.wire.registry import LAYOUTS

_SCOPED_MARKER = re.compile(rb'"cache_control"\s*:\s*\{[^{}]*"scope"')


def has_unknown_markers(body: dict[str, Any], prompt: Prompt) -> bool:
    """Whether the request has a marker that a plan cannot express, and that an edit would lose or break."""
    if prompt.settings.keys() & {"unknown_lifetime", "misplaced_marker"}:
        return True
    # Bedrock passes these fields on to the model, where a marker among them may count.
    if b'"cache_control"' in json.encode(body.get("additionalModelRequestFields")):
        return True
    return bool((prompt.plan.markers or prompt.plan.automatic) and _SCOPED_MARKER.search(json.encode(body)))


def apply_plan(body: dict[str, Any], prompt: Prompt, plan: MarkerPlan, rules: CacheRules) -> None:
    """Replace the markers of `body`, from which `prompt` was split, by `plan`."""
    layout = LAYOUTS[prompt.dialect]
    if prompt.plan.markers:
        for section in layout.sections:
            _remove_markers(layout, find(body, section.path), section.part_keys)
    layout.write_automatic(body, plan, rules)
    path = prompt.tip.path()
    # From the end, because a marker that is a list element shifts those after it.
    for marker in reversed(plan.markers):
        layout.write_marker(*layout.parts_around(body, path[marker.depth]), marker.lifetime, rules)


def _remove_markers(layout: Layout, items: Any, part_keys: tuple[str, ...]) -> None:
    if not isinstance(items, list):
        return
    names = [f'"{key}"'.encode() for key in layout.marker_keys]
    for position in reversed(range(len(items))):
        if isinstance(items[position], Raw):
            text = bytes(items[position])
            if not any(name in text for name in names):
                continue
        if not isinstance(item := opened(items, position), dict):
            continue
        for key in layout.marker_keys:
            item.pop(key, None)
        if not item:
            del items[position]
        for key in ("content",) if opened(item, "type") == "tool_result" else part_keys:
            _remove_markers(layout, opened(item, key), ())


def add_cache_key(body: dict[str, Any], dialect: str, rules: CacheRules, key: str) -> bool:
    """Set the key that routes related calls to one machine, unless the caller has set one."""
    if not rules.key_field or rules.key_field in body or not LAYOUTS[dialect].takes_cache_key:
        return False
    body[rules.key_field] = key
    return True


def sort_tools(body: dict[str, Any], dialect: str) -> None:
    """Sort the tools and their keys, so every process sends the same bytes. They must hold no markers."""
    section = next(section for section in LAYOUTS[dialect].sections if section.level is Level.TOOLS)
    if not isinstance(tools := find(body, section.path), list):
        return
    for position in range(len(tools)):
        for key in section.part_keys:
            if isinstance(declarations := find(opened(tools, position), (key,)), list):
                _sort(declarations)
    _sort(tools)


def _sort(definitions: list[Any]) -> None:
    definitions[:] = map(Raw, sorted(sort_keys(json.encode(definition)) for definition in definitions))
