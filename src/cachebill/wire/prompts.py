"""Split a request into the chain of blocks that a cache sees."""

from typing import Any, cast

import msgspec
from msgspec import Raw, json
from xxhash import xxh3_64_intdigest

from cachebill.catalog.cache_rules import CacheRules, rules_for
from cachebill.catalog.clients import client_in
from cachebill.core.call import Exchange
from cachebill.core.errors import InputError
from cachebill.core.prompt import Level, Marker, MarkerPlan, Node, Prompt, PromptTree
from cachebill.wire.blocks import (
    MISPLACED,
    ItemReader,
    Part,
    after_programmatic_calls,
    check_block_count,
    parse_item,
)
from cachebill.wire.json.raw import find, open_object, parsed
from cachebill.wire.layout import Layout, Section, lifetime_named
from cachebill.wire.redaction import may_hold_credential, redact_item
from cachebill.wire.registry import LAYOUTS
from cachebill.wire.route import load_route
from cachebill.wire.traits import other_fields, shortened, tool_traits

_LIFETIME_NAMES = {"", "5m", "1h", "30m", "12h"}
# A setting that has its default value is treated as absent.
_DEFAULTS: tuple[object, ...] = (
    "auto",
    "standard",
    "medium",
    True,
    {"type": "auto"},
    {"auto": {}},
    {"type": "text"},
    {"type": "disabled"},
)


def layout_of(url: str, body: dict[str, Any]) -> Layout | None:
    """The layout that matches the URL and the body best. None: the request has no prompt."""
    path = url.partition("?")[0]
    candidates = [layout for layout in LAYOUTS.values() if layout.sections[-1].path[0] in body]
    best = max(candidates, key=lambda layout: layout.match(path, body), default=None)
    return best if best and best.match(path, body) else None


def split_prompt(exchange: Exchange, tree: PromptTree, body: dict[str, Any] | None = None) -> Prompt | None:
    """`body` is the request, if the caller has opened it already."""
    if exchange.request is None:
        return None
    if exchange.parsed and exchange.parsed.key_id == tree.fingerprinter.name(""):
        return cast(Prompt, exchange.parsed.prompt)
    try:
        body = body or open_object(exchange.request, repair=True)
        layout = layout_of(exchange.url, body)
        if layout is None:
            return None
        host = load_route(exchange.url.partition("?")[0], exchange.provider).host
        return _Chain(layout, tree, rules_for(host.id, "")).split(body, exchange.request_headers)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the request cannot be read: {error}") from None


class _Chain:
    """One prompt being built. Items seen before cost one hash and one look-up."""

    def __init__(self, layout: Layout, tree: PromptTree, rules: CacheRules) -> None:
        self._layout = layout
        self._tree = tree
        self._unseen = rules.unseen_block.encode()
        self._markable = rules.markable.get(layout.name, ())
        self._tip: Node | None = None
        self._ttls: list[tuple[int, str]] = []
        self._has_image = False
        self._traits: dict[str, int] = {}

    def split(self, body: dict[str, Any], headers: dict[str, str] | None) -> Prompt | None:
        for section in self._layout.sections:
            if items := find(body, section.path):
                self._add_section(section, items if isinstance(items, list) else [items])
        if self._tip is None:
            return None
        plan, inherited = self._layout.automatic_plan(body)
        lifetimes = {depth: lifetime_named(ttl or inherited) for depth, ttl in self._ttls if ttl != MISPLACED}
        markers = tuple([Marker(*marker) for marker in lifetimes.items()])
        # Other agents put Claude Code's first sentence before their own.
        agent = next((name for name, value in reversed(self._traits.items()) if not value), "")
        traits = {name: shortened(value) for name, value in self._traits.items() if value}
        return Prompt(
            self._tip,
            MarkerPlan(markers, plan.automatic, plan.explicit_only),
            self._layout.name,
            self._block_settings() | read_settings(self._layout, body, self._tree),
            held_by_server=any(find(body, (name,)) for name in self._layout.server_state),
            traits=traits | other_fields(self._layout, body, headers, self._tree.fingerprinter),
            agent=agent,
        )

    def _add_section(self, section: Section, items: list[Any]) -> None:
        check_block_count(len(items))
        memo = self._tree.parsed
        salt = xxh3_64_intdigest(
            f"{self._layout.name} {section.name} {hash(self._markable)}".encode() + self._unseen
        )
        tip = self._tip
        index = 0
        for item in items:
            raw = item if isinstance(item, Raw) else json.encode(item)
            key = xxh3_64_intdigest(raw, salt ^ (tip.id + index if tip else index))
            step = memo.get(key)
            if step is None:
                step = memo[key] = self._step(tip, section, raw, index, salt)
            tip, counts, ttls, has_image, trait = step
            index += counts
            if trait:
                self._traits[trait[0]] = self._traits.get(trait[0], 0) + trait[1]
            if ttls or has_image:
                self._ttls += ttls
                self._has_image |= has_image
        self._tip = tip

    def _step(
        self, tip: Node | None, section: Section, raw: Raw | bytes, index: int, salt: int
    ) -> tuple[Node | None, bool, tuple[tuple[int, str], ...], bool, tuple[str, int] | None]:
        """The chain after one item, whether it counts as an index, its markers, any image, and its trait.

        A trait is a name with a fingerprint, or a coding agent's name with 0.
        """
        leading = tip is None or tip.block.level is not Level.MESSAGES
        key = (xxh3_64_intdigest(raw, salt), leading)
        parts: list[Part] | None
        parts, trait = self._tree.parsed.get(key, (None, None))
        if parts is None:
            item, text = parse_item(raw), bytes(raw)
            if may_hold_credential(item, text):  # excerpts quote a block's text
                item = parse_item(redact_item(text, section.path[0], self._tree.fingerprinter))
            if section.level is Level.TOOLS:
                trait = tool_traits(item, self._layout, self._tree.fingerprinter)
            parts = ItemReader(self._layout, section, self._tree, self._markable).read(item, leading)
            is_system = any(part.block and part.block.level is Level.SYSTEM for part in parts)
            if is_system and (agent := client_in(text)):
                trait = agent, 0
            if self._unseen and leading and section.level is Level.SYSTEM and self._unseen in bytes(raw)[:80]:
                parts = []
            self._tree.parsed[key] = parts, trait
        check_block_count(len(parts) + (tip.depth + 1 if tip else 0))
        if self._layout.has_programmatic_calls and any(
            p.block and p.block.kind == "tool_result" for p in parts
        ):
            parts = after_programmatic_calls(parts, tip, self._tree)
        ttls = []
        for part in parts:
            if part.block:
                tip = self._tree.node(tip, part.block, section.name, index, part.position)
            if part.ttl == MISPLACED:
                ttls.append((-1, MISPLACED))
            elif part.ttl is not None and tip:
                ttls.append((tip.depth, part.ttl))
        is_bare_marker = len(parts) == 1 and not parts[0].block and not section.part_keys
        is_bare_marker = is_bare_marker and parts[0].ttl != MISPLACED
        return tip, not is_bare_marker, tuple(ttls), any(part.has_image for part in parts), trait

    def _block_settings(self) -> dict[str, str]:
        settings = {"images": "yes"} if self._has_image else {}
        for _, ttl in self._ttls:
            if ttl not in _LIFETIME_NAMES:
                settings["misplaced_marker" if ttl == MISPLACED else "unknown_lifetime"] = "yes"
        return settings


def read_settings(layout: Layout, body: dict[str, Any], tree: PromptTree) -> dict[str, str]:
    settings = {}
    for name, paths in layout.setting_paths.items():
        for path in paths:
            if path[0] not in body or (value := find(body, path)) is None:
                continue
            if name == "effort":
                settings[name] = str(value).lower()[:16]
            elif (value := parsed(value)) not in _DEFAULTS:
                settings[name] = tree.fingerprinter.name(json.encode(value, order="sorted").decode())
    return settings
