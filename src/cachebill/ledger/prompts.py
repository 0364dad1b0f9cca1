"""Prompts without their text: each prefix node and each block once, and an outline per call."""

from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

from msgspec import Struct, json

from cachebill.core.fingerprint import Sketch
from cachebill.core.prompt import Block, Level, MarkerPlan, Node, Prompt, extend

# Nodes and blocks share one table. A node goes by its id and a block by `~digest`, which is negative.
Fetch: TypeAlias = Callable[[Collection[int]], Iterable[tuple[int, str]]]
_NODES_IN_MEMORY = 500_000


class Outline(Struct, array_like=True, gc=False):
    tip: int
    plan: MarkerPlan
    dialect: str
    settings: dict[str, str]
    held_by_server: bool


class _NodePart(Struct, array_like=True, gc=False):
    parent: int | None
    shortcut: int | None  # a far ancestor, so that a long chain is fetched in a few rounds
    block: int
    section: str
    index: int
    part: int


class _BlockPart(Struct, array_like=True, gc=False):
    size: int
    level: Level
    role: str
    kind: str
    markable: bool
    sketch: Sketch


def outline_of(prompt: Prompt) -> Outline:
    return Outline(prompt.tip.id, prompt.plan, prompt.dialect, prompt.settings, prompt.held_by_server)


def parts_of(prompts: Iterable[Prompt]) -> dict[int, Node | Block]:
    parts: dict[int, Node | Block] = {}
    for prompt in prompts:
        node: Node | None = prompt.tip
        while node is not None and node.id not in parts:
            parts[node.id] = node
            parts[~node.block.digest] = node.block
            node = node.parent
    return parts


def encode_part(part: Node | Block) -> str:
    stored: _NodePart | _BlockPart
    if isinstance(part, Block):
        stored = _BlockPart(part.size, part.level, part.role, part.kind, part.markable, part.sketch)
    else:
        # As in a Fenwick tree, the shortcut clears the lowest set bit of the depth.
        far = part.parent
        while far is not None and far.depth > part.depth & (part.depth - 1):
            far = far.parent
        parent, shortcut = (node.id if node else None for node in (part.parent, far))
        stored = _NodePart(parent, shortcut, ~part.block.digest, part.section, part.index, part.part)
    return json.encode(stored).decode()


def fetch_nodes(tips: Iterable[int], fetch: Fetch, known: Collection[int] = ()) -> dict[int, _NodePart]:
    """The tips and all their ancestors, as far as they are stored and not known."""
    found: dict[int, _NodePart] = {}
    wanted: set[int | None] = set(tips)
    while ids := [key for key in wanted if key is not None and key not in found and key not in known]:
        fetched = {key: json.decode(body, type=_NodePart) for key, body in fetch(ids)}
        found |= fetched
        wanted = {key for part in fetched.values() for key in (part.parent, part.shortcut)}
    return found


class PromptLoader:
    """Rebuilds prompts so that equal prefixes are the same objects, as in a `PromptTree`."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._nodes: dict[int, Node] = {}
        self._blocks: dict[int, Block] = {}

    def load(self, outlines: list[Outline | None]) -> list[Prompt | None]:
        if len(self._nodes) > _NODES_IN_MEMORY:
            self._nodes, self._blocks = {}, {}
        parts = fetch_nodes({outline.tip for outline in outlines if outline}, self._fetch, self._nodes)
        if missing := {part.block for part in parts.values() if part.block not in self._blocks}:
            for key, body in self._fetch(missing):
                b = json.decode(body, type=_BlockPart)
                self._blocks[key] = Block(~key, b.size, b.level, b.role, b.kind, b.markable, None, b.sketch)
        return [self._prompt(outline, parts) if outline else None for outline in outlines]

    def _prompt(self, outline: Outline, parts: dict[int, _NodePart]) -> Prompt | None:
        chain = []
        key: int | None = outline.tip
        while key is not None and key not in self._nodes:
            if key not in parts or parts[key].block not in self._blocks:
                return None  # pruned while we were reading
            chain.append(parts[key])
            key = parts[key].parent
        for part in reversed(chain):
            parent = None if part.parent is None else self._nodes[part.parent]
            node = extend(parent, self._blocks[part.block], part.section, part.index, part.part)
            self._nodes[node.id] = node
        tip = self._nodes[outline.tip]
        return Prompt(tip, outline.plan, outline.dialect, outline.settings, outline.held_by_server)
