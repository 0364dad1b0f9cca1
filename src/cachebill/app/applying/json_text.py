"""Change one value of a JSON text, and leave every other byte as it is. Comments are allowed."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

EMPTY = "{\n}\n"
_STRING, _COMMENT = r'"(?:[^"\\]|\\.)*"', r"//[^\n]*|/\*.*?\*/"
_GAP = re.compile(rf"(?:\s|{_COMMENT})*+", re.DOTALL)
_SCALAR = re.compile(rf"{_STRING}|[\w.+-]+")
_NOT_JSON = re.compile(rf"({_STRING})|{_COMMENT}|,(?={_GAP.pattern}[\]}}])", re.DOTALL)


@dataclass
class _Value:
    start: int
    end: int = 0
    key_start: int = 0  # in an array, the same as `start`
    comma: int | None = None  # the one after it
    members: "list[tuple[str | int, _Value]]" = field(default_factory=list)

    def at(self, path: Sequence[str | int]) -> "_Value":
        """Of two equal keys, the last counts."""
        return dict(self.members)[path[0]].at(path[1:]) if path else self


def parse(text: str) -> Any:
    return json.loads(_NOT_JSON.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text))


def spelling(text: str, path: Sequence[str | int]) -> str:
    value = _scan(text, 0).at(path)
    return text[value.start : value.end]


def put(text: str, path: Sequence[str | int], spelled: str) -> str:
    """Replace a value, or add it at the end of its object or array."""
    parent, key = _scan(text, 0).at(path[:-1]), path[-1]
    if old := dict(parent.members).get(key):
        return text[: old.start] + spelled + text[old.end :]
    member = spelled if isinstance(key, int) else f"{json.dumps(key)}: {spelled}"
    place = len(text[: parent.end - 1].rstrip())
    closing = text[place : parent.end - 1]
    if not parent.members:
        return text[:place] + (f"{_indent(closing)}  " if "\n" in closing else "") + member + text[place:]
    last = parent.members[-1][1]
    space = _indent(text[len(text[: last.key_start].rstrip()) : last.key_start]) or " "
    if "\n" not in space and _ends_in_comment(text[last.end : place]):
        space = f"{_indent(closing)}  "
    if last.comma is not None:
        return f"{text[:place]}{space}{member},{text[place:]}"
    return f"{text[: last.end]},{text[last.end : place]}{space}{member}{text[place:]}"


def remove(text: str, path: Sequence[str | int]) -> str:
    parent = _scan(text, 0).at(path[:-1])
    value = parent.at(path[-1:])
    start = len(text[: value.key_start].rstrip())
    rest = (
        text[value.end :] if value.comma is None else text[value.end : value.comma] + text[value.comma + 1 :]
    )
    previous = max((one.end for _, one in parent.members if one.end <= start), default=parent.start)
    if _ends_in_comment(text[previous:start]) and not re.match(r"\s*\n", rest):
        start = value.key_start
    if value.comma is None and len(parent.members) > 1 and (comma := parent.members[-2][1].comma):
        return text[:comma] + text[comma + 1 : start] + rest
    return text[:start] + rest


def _ends_in_comment(gap: str) -> bool:
    """One that would swallow the rest of the line."""
    return "//" in gap.rpartition("\n")[2]


def _indent(space: str) -> str:
    return space[max(space.rfind("\n"), 0) :]


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _scan(text: str, position: int) -> _Value:
    """The places in a text that `parse` accepts."""
    value = _Value(position := _skip(text, position))
    if scalar := _SCALAR.match(text, position):
        value.end = scalar.end()
        return value
    position = _skip(text, position + 1)
    while text[position] not in "]}":
        member = _scan(text, position)
        key: str | int = len(value.members)
        if text[value.start] == "{":
            key, member = json.loads(text[position : member.end]), _scan(text, _skip(text, member.end) + 1)
        member.key_start, position = position, _skip(text, member.end)
        if text[position] == ",":
            member.comma, position = position, _skip(text, position + 1)
        value.members.append((key, member))
    value.end = position + 1
    return value
