"""What the request formats have in common: where a prompt's blocks and markers stand."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from cachebill.catalog.cache_rules import CacheRules, Family
from cachebill.core.errors import InputError
from cachebill.core.prompt import Level, Lifetime, MarkerPlan, Node
from cachebill.wire.answer import Match
from cachebill.wire.json.raw import Path, find, opened

CACHE_CONTROL = "cache_control"
_VERSION = re.compile(r"_\d{8}$")  # of a built-in tool


@dataclass(frozen=True)
class Section:
    """A list in the request, or a string that stands for a list of one."""

    name: str
    path: Path
    level: Level
    part_keys: tuple[str, ...] = ()  # where an item keeps its parts; without, the item is one block


class Layout(ABC):
    """The defaults are Anthropic's conventions, which routers share. A dialect overrides what differs."""

    name: ClassVar[str]
    sections: ClassVar[tuple[Section, ...]]  # in cache order, so the conversation is the last
    setting_paths: ClassVar[dict[str, tuple[Path, ...]]] = {}
    budget_paths: ClassVar[tuple[Path, ...]] = ()  # of the thinking budget that came before effort levels
    output_limit_path: ClassVar[Path] = ()  # of a limit that a budget must stay below
    sampling_paths: ClassVar[tuple[Path, ...]] = (("temperature",), ("top_p",), ("top_k",))
    turns_levels_into_budgets: ClassVar[bool] = False
    has_effort_items: ClassVar[bool] = False  # turns that change the effort from there on
    effort_item_beta: ClassVar[str] = ""
    effort_item_comes_first: ClassVar[bool] = False  # before the user turn that it is meant for
    server_state: ClassVar[tuple[str, ...]] = ()  # fields that refer to a prefix kept by the server
    marker_keys: ClassVar[tuple[str, ...]] = (CACHE_CONTROL,)
    has_programmatic_calls: ClassVar[bool] = False  # neither they nor their results take a marker
    takes_cache_key: ClassVar[bool] = False
    takes_pings: ClassVar[bool] = False  # requests that renew the cache and generate nothing

    @abstractmethod
    def match(self, path: str, body: dict[str, Any]) -> Match:
        """Whether a request that has this layout's conversation field is in its dialect."""

    def body_from_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The request body for the keyword arguments of the SDK's call. It may change `arguments`."""
        return arguments

    def arguments_from_body(self, body: dict[str, Any]) -> dict[str, Any]:
        return body

    def text_part(self, text: str) -> dict[str, Any]:
        return {"type": "text", "text": text}

    def block_type(self, section: Section, message: dict[str, Any], part: dict[str, Any]) -> str:
        """The name to look for among the host's `markable` types. Empty where no marker may stand."""
        name = part.get("type") or ("custom" if section.level is Level.TOOLS else "text")
        return _VERSION.sub("", str(name))

    def refuses_marker(self, message: dict[str, Any], part: dict[str, Any]) -> bool:
        """Whether a marker here fails the request, although the block's type takes one."""
        return False

    def automatic_plan(self, body: dict[str, Any]) -> tuple[MarkerPlan, Any]:
        """The request's top-level cache options, and the TTL that markers without their own inherit."""
        control = find(body, (CACHE_CONTROL,))
        return MarkerPlan(
            automatic=lifetime_named(opened(control, "ttl")) if isinstance(control, dict) else None
        ), None

    def write_automatic(self, body: dict[str, Any], plan: MarkerPlan, rules: CacheRules) -> None:
        body.pop(CACHE_CONTROL, None)
        if plan.automatic and rules.family is Family.MARKERS:
            body[CACHE_CONTROL] = cache_control(plan.automatic, rules)

    def write_marker(self, parts: list[Any], position: int, lifetime: Lifetime, rules: CacheRules) -> None:
        opened(parts, position)[CACHE_CONTROL] = cache_control(lifetime, rules)

    def effort_item(self, body: dict[str, Any]) -> dict[str, Any] | None:
        """The turn that changes the effort, still without a level. None if this request cannot take one."""
        return None

    def text_as_list(self, section: Section, text: str) -> list[Any]:
        return [{"role": "user", "content": text} if section.part_keys else self.text_part(text)]

    def parts_around(self, body: dict[str, Any], node: Node) -> tuple[list[Any], int]:
        """The list that holds `node`, and its position there. Plain strings become blocks."""
        section = next(section for section in self.sections if section.name == node.section)
        items = find(body, section.path)
        if isinstance(items, str):
            items = find(body, section.path[:-1])[section.path[-1]] = self.text_as_list(section, items)
        item = _object_at(items, node.index)
        if node.part < 0:
            return items, node.index
        key = next(key for key in section.part_keys if opened(item, key))
        if isinstance(parts := opened(item, key), str):
            parts = item[key] = [self.text_part(parts)]
        _object_at(parts, node.part)
        return parts, node.part


def _object_at(items: Any, position: int) -> dict[str, Any]:
    """We read many shapes of content, but can add a marker only to the shape that the API defines."""
    item = opened(items, position) if isinstance(items, list) and position < len(items) else None
    if not isinstance(item, dict):
        raise InputError("the request cannot take a marker: its content is not a list of objects")
    return item


def lifetime_named(ttl: Any) -> Lifetime:
    return Lifetime.LONG if ttl in ("1h", "12h") else Lifetime.SHORT


def cache_control(lifetime: Lifetime, rules: CacheRules, kind: str = "ephemeral") -> dict[str, str]:
    return {"type": kind, "ttl": rules.long_name} if lifetime is Lifetime.LONG else {"type": kind}
