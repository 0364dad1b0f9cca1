"""A request as a cache sees it: a chain of blocks, its markers and its settings."""

from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from cachebill.core.content import Item
from cachebill.core.fingerprint import MODULUS, Fingerprinter, Sketch

_TEXT_BUDGET = 64 * 2**20
TOOL_KEYS, DEFERRED_TOOLS = "tool keys", "deferred tools"  # among `Prompt.traits`


class Level(IntEnum):
    """The parts of a prompt in cache order. A change loses its own level and all later ones."""

    TOOLS = 0
    SYSTEM = 1
    MESSAGES = 2


class Lifetime(StrEnum):
    SHORT = "short"  # the provider's default
    LONG = "long"


class Block(Struct, eq=False, gc=False):
    """A tool definition or one part of a message, without its marker."""

    digest: int
    size: int  # bytes of text, or the equivalent for an image or a file
    level: Level
    role: str  # empty for tools; else system, user, assistant or tool
    kind: str  # text, tool, tool_call, tool_result, thinking, media or other
    markable: bool
    text: bytes | None = None  # plain for `text` blocks, else JSON; None once it is forgotten
    known_sketch: Sketch | None = None
    fingerprinter: Fingerprinter | None = None
    items: tuple[Item, ...] = ()  # the tools that it defines, calls or answers, or a summary
    has_values: bool = False  # in its sketch

    @property
    def sketch(self) -> Sketch:
        if self.known_sketch is None:
            assert self.fingerprinter and self.text is not None
            self.known_sketch = self.fingerprinter.sketch(self.text, is_tool=self.kind == "tool")
        return self.known_sketch

    @property
    def full_sketch(self) -> Sketch:
        """With its `values`, which are slow to find, and needed only where a text is gone."""
        if not self.has_values and self.text and self.fingerprinter and self.kind in ("text", "tool"):
            self.known_sketch = replace(self.sketch, values=self.fingerprinter.values(self.text))
            self.has_values = True
        return self.sketch

    def forget_text(self) -> None:
        self.known_sketch = self.full_sketch
        self.text = None


# Do not add `gc=False`: Python would then free a long chain recursively and overflow the stack.
class Node(Struct, eq=False):
    """A prefix: one block and all before it. Equal prefixes have equal ids, in every process."""

    id: int
    parent: "Node | None"
    block: Block
    section: str  # the request's field, such as `messages`
    index: int  # within that field
    part: int  # within that message; -1 where it has no parts
    depth: int  # blocks before this one
    end: int  # bytes up to and including this one

    @property
    def place(self) -> str:
        item = f"{self.section}[{self.index}]"
        return f"{item}.content[{self.part}]" if self.part > 0 else item

    def path(self) -> "list[Node]":
        nodes = []
        node: Node | None = self
        while node is not None:
            nodes.append(node)
            node = node.parent
        nodes.reverse()
        return nodes


def extend(parent: Node | None, block: Block, section: str, index: int, part: int) -> Node:
    step = block.digest + (crc32(section.encode()) << 28) + (index << 14) + part
    if parent is None:
        return Node(step % MODULUS, None, block, section, index, part, 0, block.size)
    node_id = (parent.id * 0x1F3D5B79A2C4E681 + step) % MODULUS
    return Node(node_id, parent, block, section, index, part, parent.depth + 1, parent.end + block.size)


class Marker(Struct, frozen=True, omit_defaults=True, gc=False):
    depth: int  # of the last block it covers
    lifetime: Lifetime = Lifetime.SHORT


class MarkerPlan(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a request asks of the cache."""

    markers: tuple[Marker, ...] = ()  # on blocks, in prompt order
    # A marker that the provider places: Anthropic's top-level one, or OpenAI's implicit one.
    automatic: Lifetime | None = None
    explicit_only: bool = False  # switches off the marker that a provider places unasked


@dataclass(slots=True, eq=False)
class Prompt:
    """Apart from `Block.text`, nothing here reveals what was sent."""

    tip: Node
    plan: MarkerPlan
    dialect: str
    # Parameters that some cache depends on, by dialect-free name. Free text is fingerprinted.
    settings: dict[str, str] = field(default_factory=dict)
    held_by_server: bool = False  # the body shows only the end of the real prompt
    # Fingerprints of what no cache is documented to depend on: other fields by name, and the tools' spelling.
    traits: dict[str, str] = field(default_factory=dict)
    agent: str = ""  # the coding agent whose instructions these are


class PromptTree:
    """Shares blocks and prefixes between prompts, so memory follows new text only.

    Past `text_budget` bytes, the oldest blocks keep a sketch instead of their text.
    """

    def __init__(self, key: bytes | None = None, text_budget: int = _TEXT_BUDGET) -> None:
        self.fingerprinter = Fingerprinter(key)
        self.parsed: dict[Any, Any] = {}  # `wire`'s memo of what it has split before
        self._nodes: dict[int, Node] = {}
        self._blocks: dict[int, Block] = {}
        self._with_text: deque[Block] = deque()
        self._text_room = text_budget

    def __len__(self) -> int:
        return len(self._nodes)

    def clear(self, key: bytes | None = None) -> None:
        """Free the memory of a long-lived tree. Under the same key, equal prefixes keep their ids."""
        for block in self._with_text:
            self._text_room += len(block.text or b"")
            block.forget_text()
        for memory in (self.parsed, self._nodes, self._blocks, self._with_text):
            memory.clear()
        if key:
            self.fingerprinter = Fingerprinter(key)

    def block(self, text: bytes, size: int, level: Level, role: str, kind: str, markable: bool) -> Block:
        digest = self.fingerprinter.of(text, f"{level}{role}{kind}".encode())
        key = digest if markable else ~digest  # the same text may take a marker in one place only
        block = self._blocks.get(key)
        if block is None:
            block = Block(digest, size, level, role, kind, markable, text, None, self.fingerprinter)
            self._blocks[key] = block
            self._with_text.append(block)
            self._text_room -= len(text)
            while self._text_room < 0:
                oldest = self._with_text.popleft()
                self._text_room += len(oldest.text or b"")
                oldest.forget_text()
        return block

    def unmarkable(self, block: Block) -> Block:
        if block.text is None:
            return replace(block, markable=False)
        twin = self.block(block.text, block.size, block.level, block.role, block.kind, False)
        twin.items = block.items
        return twin

    def node(self, parent: Node | None, block: Block, section: str, index: int, part: int) -> Node:
        node = extend(parent, block, section, index, part)
        known = self._nodes.setdefault(node.id, node)
        # Hosts differ in which blocks take a marker.
        return known if known.parent is parent and known.block.markable == block.markable else node
