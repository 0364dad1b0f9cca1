"""The profile as a tree of frames, and where each goes in a flame graph."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from cachebill.cache.profile.charges import Charge
from cachebill.cache.profile.tools import server_of
from cachebill.core.content import Part
from cachebill.dashboard.pages.words import PARTS

_MOST_CHILDREN = 12  # the others are gathered in a frame that opens in turn
_ROWS = 3
_THINNEST = 0.15  # percent
_TOOL_PARTS = (Part.TOOL_DEFINITION, Part.TOOL_CALL, Part.TOOL_RESULT)


class _Leaf(NamedTuple):
    path: tuple[str, ...]
    part: Part
    charge: Charge


@dataclass
class Frame:
    id: str
    label: str
    cost: int
    size: int  # the cost, or without prices the tokens billed
    part: str  # the largest within it, for its colour
    children: list["Frame"] = field(default_factory=list)  # the largest first


class Box(NamedTuple):
    frame: Frame
    opens: Frame  # the frame itself, or for a leaf its parent
    row: int
    x: float
    width: float


def flame_graphs(costs: Mapping[tuple[Part, str], Charge]) -> dict[str, Frame]:
    """The bill by part and then tool, and where the log names tools, the other way round."""
    is_priced = any(charge.cost for charge in costs.values())
    by_part = [_Leaf((PARTS[part], *_tool(part, name)), part, one) for (part, name), one in costs.items()]
    by_tool = [
        _Leaf((*(_tool(part, name) or ["No tool"]), PARTS[part]), part, one)
        for (part, name), one in costs.items()
    ]
    trees = {"By part": by_part} | ({"By tool": by_tool} if any(name for _, name in costs) else {})
    return {name: _frame(name, "The whole bill", leaves, 0, is_priced) for name, leaves in trees.items()}


def _tool(part: Part, name: str) -> list[str]:
    if not name:
        return ["Unnamed tools"] if part in _TOOL_PARTS else []
    if server := server_of(name):
        return [f"MCP server {server}", name.partition(f"{server}__")[2] or name]
    return [name]


def _frame(address: str, label: str, leaves: list[_Leaf], depth: int, is_priced: bool) -> Frame:
    def size(own: list[_Leaf]) -> int:
        return sum(max(leaf.charge.cost if is_priced else leaf.charge.tokens_billed, 0) for leaf in own)

    groups: dict[str, list[_Leaf]] = defaultdict(list)
    for leaf in leaves:
        if leaf.path[depth:] and (leaf.charge.cost or size([leaf])):
            groups[leaf.path[depth]].append(leaf)
    names = sorted(groups, key=lambda name: -size(groups[name]))
    shown = names if len(names) <= _MOST_CHILDREN else names[: _MOST_CHILDREN - 1]
    children = [_frame(f"{address}/{name}", name, groups[name], depth + 1, is_priced) for name in shown]
    if others := names[len(shown) :]:
        rest = [leaf for name in others for leaf in groups[name]]
        children.append(_frame(f"{address}+", f"{len(others):,} others", rest, depth, is_priced))
    largest = max(leaves, key=lambda leaf: size([leaf]), default=None)
    return Frame(
        f"frame-{xxh3_64_hexdigest(ascii(address).encode())}",
        label,
        sum(leaf.charge.cost for leaf in leaves),
        size(leaves),
        largest.part if largest else Part.UNKNOWN,
        children,
    )


def opened(frame: Frame, above: tuple[Frame, ...] = ()) -> Iterator[tuple[Frame, tuple[Frame, ...]]]:
    """Every frame that can be opened, with those above it."""
    yield frame, above
    for child in frame.children:
        if child.children:
            yield from opened(child, (*above, frame))


def boxes(frame: Frame, row: int = 0, x: float = 0, width: float = 100) -> Iterator[Box]:
    """The rows below an opened frame."""
    for child in frame.children if row < _ROWS and frame.size else ():
        own = width * child.size / frame.size
        if own >= _THINNEST:
            yield Box(child, child if child.children else frame, row, x, own)
            yield from boxes(child, row + 1, x, own)
        x += own
