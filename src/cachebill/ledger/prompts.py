"""Prompts without their text, stored so that a call takes room only for what is new in it.

Blocks are grouped into runs, and runs into longer runs. A run ends where its content says so, not at a
fixed position. A change therefore makes new runs only around itself, even at the start of a long prompt.
"""

import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import attrgetter
from typing import TypeAlias
from zlib import crc32

from msgspec import Struct, json, msgpack
from xxhash import xxh3_64_intdigest

from cachebill.core.content import Item
from cachebill.core.fingerprint import MODULUS, Sketch
from cachebill.core.prompt import Block, Level, MarkerPlan, Node, Prompt, extend

Fetch: TypeAlias = Callable[[Collection[int]], Iterable[tuple[int, str]]]
_RUN_ENDS = 4  # on average, a run ends after this many members
_LONGEST_RUN = 16
_RESUME_EVERY = 16  # blocks
_HELD_IN_MEMORY = 300_000


class Outline(Struct, omit_defaults=True, gc=False):
    parts: bytes  # the keys of its blocks and runs, packed
    plan: MarkerPlan
    dialect: str
    settings: dict[str, str] = {}
    held_by_server: bool = False
    traits: dict[str, str] = {}
    agent: str = ""


class _StoredBlock(Struct, omit_defaults=True, gc=False):
    """The defaults are the commonest values, which then take no room."""

    digest: int
    size: int
    sketch: Sketch
    level: Level = Level.MESSAGES
    role: str = "user"
    kind: str = "text"
    markable: bool = True
    section: str = "messages"
    step: int = 1  # its index less that of the block before, so it is the same after a message is dropped
    part: int = 0
    items: tuple[Item, ...] = ()


_beside_blocks = attrgetter(*Outline.__struct_fields__[1:])  # a `Prompt` has these in the same order
_decode_part = json.Decoder(_StoredBlock | bytes).decode


def _packed(keys: list[int]) -> bytes:
    """Half as long in JSON as a list of numbers."""
    return struct.pack(f"<{len(keys)}Q", *keys)


def _keys(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(packed) // 8}Q", packed)


class PromptWriter:
    """Turns prompts into outlines, and collects the parts that those refer to."""

    def __init__(self) -> None:
        self.parts: dict[int, Node | list[int]] = {}
        # By prefix, the unfinished run of each height, so that a longer prompt can go on from there.
        self._open_runs: dict[int, list[list[int]]] = {}

    def outline(self, prompt: Prompt) -> Outline:
        new: list[Node] = []
        node: Node | None = prompt.tip
        while node is not None and node.id not in self._open_runs:
            new.append(node)
            node = node.parent
        runs = [run.copy() for run in self._open_runs[node.id]] if node else [[]]
        for node in reversed(new):
            place = (crc32(node.section.encode()) << 28) + (_step(node) << 14) + node.part
            self.parts[key := (node.block.digest + place) % MODULUS] = node
            self._append(runs, key)
            if not node.depth % _RESUME_EVERY:  # for prompts that branch off before this one's end
                self._open_runs[node.id] = [run.copy() for run in runs]
        self._open_runs[prompt.tip.id] = runs
        parts = _packed([key for run in reversed(runs) for key in run])
        return Outline(parts, *_beside_blocks(prompt))

    def _append(self, runs: list[list[int]], key: int) -> None:
        for height, run in enumerate(runs):
            run.append(key)
            if len(run) == 1 or (key % _RUN_ENDS and len(run) < _LONGEST_RUN):
                return
            key = xxh3_64_intdigest(msgpack.encode(run)) % MODULUS
            self.parts[key], runs[height] = run, []
        runs.append([key])

    def encode(self, key: int) -> str:
        part = self.parts[key]
        if isinstance(part, list):
            return json.encode(_packed(part)).decode()
        b = part.block
        facts = (b.digest, b.size, b.full_sketch, b.level, b.role, b.kind, b.markable)
        return json.encode(_StoredBlock(*facts, part.section, _step(part), part.part, b.items)).decode()


def _step(node: Node) -> int:
    return node.index - _last_index(node.parent, node.section)


def _last_index(node: Node | None, section: str) -> int:
    return node.index if node and node.section == section else 0


class PromptLoader:
    """Rebuilds prompts so that equal prefixes are the same objects, as in a `PromptTree`."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._parts: dict[int, _StoredBlock | bytes] = {}
        self._blocks: dict[int, Block] = {}
        self._nodes: dict[tuple[int, int], Node] = {}  # by the prefix before a part, and the part

    def load(self, outlines: list[Outline | None]) -> Iterator[Prompt | None]:
        """One at a time, since long prompts that share no prefix take much memory."""
        if len(self._parts) > _HELD_IN_MEMORY:
            self._parts, self._blocks = {}, {}
        wanted = {key for outline in outlines if outline for key in _keys(outline.parts)}
        while wanted := {key for key in wanted if key not in self._parts}:
            fetched = {key: _decode_part(body) for key, body in self._fetch(wanted)}
            self._parts |= fetched
            wanted = {key for part in fetched.values() if isinstance(part, bytes) for key in _keys(part)}
        return (self._prompt(outline) if outline else None for outline in outlines)

    def _prompt(self, outline: Outline) -> Prompt | None:
        if len(self._nodes) > _HELD_IN_MEMORY:
            self._nodes = {}
        try:
            tip = self._extended(None, outline.parts)
        except KeyError:
            return None  # pruned while we were reading
        return Prompt(tip, *_beside_blocks(outline))

    def _extended(self, tip: Node | None, keys: bytes) -> Node:
        for key in _keys(keys):
            if (node := self._nodes.get(step := (tip.id if tip else 0, key))) is None:
                part = self._parts[key]
                node = self._extended(tip, part) if isinstance(part, bytes) else self._node(tip, part)
                self._nodes[step] = node
            tip = node
        assert tip
        return tip

    def _node(self, parent: Node | None, b: _StoredBlock) -> Node:
        if (block := self._blocks.get(b.digest)) is None:
            block = Block(
                b.digest, b.size, b.level, b.role, b.kind, b.markable, None, b.sketch, None, b.items
            )
            self._blocks[b.digest] = block
        return extend(parent, block, b.section, _last_index(parent, b.section) + b.step, b.part)
