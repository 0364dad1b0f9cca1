"""Edit a request's markers, cache key and tool order. All else keeps its bytes."""

from typing import Any

from msgspec import Raw, json

from cachebill.catalog.cache_rules import CacheRules
from cachebill.core.fingerprint import sort_keys
from cachebill.core.prompt import Level, MarkerPlan, Prompt
from cachebill.wire.layout import Layout
from cachebill.wire.prompts import LAYOUTS
from cachebill.wire.rawjson import find, opened


def takes_markers(dialect: str, rules: CacheRules) -> bool:
    return rules.accepts_markers and rules.family in LAYOUTS[dialect].families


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
    """Name the calls that belong on one machine, unless the caller has."""
    if not rules.key_field or rules.key_field in body or dialect not in ("chat", "responses"):
        return False
    body[rules.key_field] = key
    return True


class ToolOrder:
    """Sorts tools, and spells equal definitions as they were first seen.

    Sorting a schema's keys would also be stable, but models fill in arguments in schema order.
    """

    _REMEMBERED = 10_000

    def __init__(self) -> None:
        self._first_seen: dict[bytes, Raw] = {}

    def apply(self, body: dict[str, Any], dialect: str) -> None:
        """`body` must hold no markers on its tools."""
        section = next(section for section in LAYOUTS[dialect].sections if section.level is Level.TOOLS)
        if not isinstance(tools := find(body, section.path), list):
            return
        for position in range(len(tools) if section.part_keys else 0):
            for key in section.part_keys:
                if isinstance(declarations := find({"": opened(tools, position)}, ("", key)), list):
                    self._sort(declarations)
        self._sort(tools)

    def _sort(self, tools: list[Any]) -> None:
        if len(self._first_seen) > self._REMEMBERED:
            self._first_seen.clear()
        spellings = sorted((sort_keys(text), text) for text in map(json.encode, tools))
        tools[:] = [self._first_seen.setdefault(meaning, Raw(text)) for meaning, text in spellings]
