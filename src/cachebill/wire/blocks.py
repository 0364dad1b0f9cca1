"""Turn one item of a request (a tool, a system block, a message) into blocks in canonical form.

Two spellings that a provider treats alike give the same block: a string or a list of one text
part, any JSON whitespace or escaping, any order of a part's own keys, with or without a marker.
"""

from typing import Any, NamedTuple

from msgspec import Raw, json

from cachebill.core.content import MEDIA_BYTES
from cachebill.core.errors import InputError
from cachebill.core.prompt import Block, Level, Node, PromptTree
from cachebill.wire.items import items_in
from cachebill.wire.json.repair import decode
from cachebill.wire.layout import Layout, Section

MAX_BLOCKS = 100_000
MAX_NESTING = 200  # within one item, so that later steps have enough stack to parse a block again
_MOST_PARALLEL_CALLS = 200
_OPAQUE = {"signature", "encrypted_content", "thoughtSignature", "thought_signature"}
_ENCODED = {"data", "bytes", "file_data", "url", "image_url"}
_IMAGE_NAMES = {"image", "image_url", "input_image"}
_ROLES = {"developer": "system", "model": "assistant", "function": "tool"}
_ENVELOPE = {"role", "type", "id", "status", "annotations", "refusal"}
_PLAIN_TEXT = {"type", "text", "annotations", "logprobs"}
_KINDS = {
    name: kind
    for kind, names in {
        "tool_call": "tool_use toolUse functionCall function_call custom_tool_call tool_calls",
        "tool_result": "tool_result toolResult functionResponse function_response tool_call_id call_id",
        "thinking": "thinking redacted_thinking reasoning reasoningContent fallback",
        "media": "image image_url input_image document file input_file input_audio inlineData inline_data",
    }.items()
    for name in names.split()
}
# The TTL of a marker that names none. A TTL of `None` means that there is no marker.
INHERITED = ""
# In place of the TTL of a marker for which the API refuses the request.
MISPLACED = "misplaced"


class Part(NamedTuple):
    block: Block | None  # None: only a marker, which applies to the block before it
    position: int  # in its message; -1 for the item itself
    ttl: str | None
    has_image: bool = False


def check_block_count(count: int) -> None:
    if count > MAX_BLOCKS:
        raise InputError(f"the request has more than {MAX_BLOCKS:,} blocks")


def parse_item(raw: Raw | bytes) -> Any:
    item, text = decode(json.decode, raw), bytes(raw)
    if len(text) > 2 * MAX_NESTING and text.count(b"{") + text.count(b"[") > MAX_NESTING:
        level = [item]
        for _ in range(MAX_NESTING + 1):
            contents = (one.values() if isinstance(one, dict) else one for one in level)
            if not (
                level := [inner for each in contents for inner in each if isinstance(inner, dict | list)]
            ):
                return item
        raise InputError(f"the request is nested more than {MAX_NESTING} levels deep")
    return item


class ItemReader:
    def __init__(self, layout: Layout, section: Section, tree: PromptTree, markable: tuple[str, ...]) -> None:
        self._markable = markable
        self._layout = layout
        self._section = section
        self._tree = tree

    def read(self, item: Any, leading: bool) -> list[Part]:
        """`leading` says that no conversation comes before, so a system message is the system prompt."""
        section = self._section
        if not isinstance(item, dict):
            item = self._layout.text_as_list(section, str(item))[0]
        role = self._role(item)
        level = Level.SYSTEM if role == "system" and leading else section.level
        key = next((key for key in section.part_keys if item.get(key)), None)
        if key is None or item.get("type") == "reasoning":
            for part_key in section.part_keys:
                item.pop(part_key, None)
            if item.get("defer_loading"):
                return [] if self._take_marker(item) is None else [Part(None, -1, MISPLACED)]
            return [self._part(item, -1, level, role, {})]

        content = item.pop(key)
        own_ttl = self._take_marker(item)
        rest = {name: value for name, value in item.items() if value and name not in _ENVELOPE}
        parts = [self._part(rest, -1, level, role, item)] if rest else []
        position = 0
        is_regular = isinstance(content, list | str)  # we read other shapes, but cannot add a marker to them
        content = content if isinstance(content, list) else [content]
        check_block_count(len(content))
        for part in content:
            parts.append(self._part(part, position, level, role, item if is_regular else None))
            position += parts[-1].block is not None
        return parts if own_ttl is None else [*parts, Part(None, -1, own_ttl)]

    def _role(self, item: dict[str, Any]) -> str:
        if self._section.level is not Level.MESSAGES:
            return "system" if self._section.level is Level.SYSTEM else ""
        if role := item.get("role"):
            return _ROLES.get(str(role), str(role))
        if "type" not in item:
            return "user"
        return "tool" if str(item["type"]).endswith("_output") else "assistant"

    def _take_marker(self, part: dict[str, Any]) -> str | None:
        ttl = None
        for key in self._layout.marker_keys:
            if isinstance(marker := part.pop(key, None), dict):
                ttl = str(marker.get("ttl") or INHERITED)
        return ttl

    def _part(
        self, part: Any, position: int, level: Level, role: str, message: dict[str, Any] | None
    ) -> Part:
        if not isinstance(part, dict):
            part = {"text": str(part)}
        ttl = self._take_marker(part)
        if not part:
            return Part(None, position, ttl)
        if part.get("type") == "tool_result":
            ttl = self._open_result(part, ttl)

        present = {name: part[name] for name in sorted(part) if part[name] is not None}
        is_text = isinstance(present.get("text"), str) and present.keys() <= _PLAIN_TEXT
        measure = _Measure()
        if is_text and role != "tool" and level is not Level.TOOLS:
            kind, text = "text", present["text"].encode()
            size, filled = len(text), bool(text.strip())
        else:
            kind = "tool" if level is Level.TOOLS else "tool_result" if role == "tool" else _kind(present)
            text = json.encode({"text": present["text"]} if is_text else present)
            size = len(text) + (0 if is_text or kind == "tool" else measure.correction(present))
            filled = not is_text or bool(present["text"].strip())
        is_envelope = position < 0 and bool(self._section.part_keys)
        markable = filled and kind != "thinking" and not is_envelope
        if message is None or self._layout.block_type(self._section, message, part) not in self._markable:
            markable = False
        if message and self._layout.refuses_marker(message, part):
            markable, ttl = False, None if ttl is None else MISPLACED
        block = self._tree.block(text, max(size, 1) if filled else 0, level, role, kind, markable)
        block.items = block.items or items_in(present, kind, text, size, self._tree.fingerprinter)
        return Part(block, position, ttl, measure.has_image)

    def _open_result(self, result: dict[str, Any], ttl: str | None) -> str | None:
        """Give a tool result its list form. A marker inside counts as the result's own."""
        content = result.get("content")
        if isinstance(content, str):
            result["content"] = [{"text": content, "type": "text"}]
        elif isinstance(content, list):
            for number, inner in enumerate(content):
                if isinstance(inner, dict):
                    inner_ttl = self._take_marker(inner)
                    ttl = inner_ttl if ttl is None else ttl
                    content[number] = dict(sorted(inner.items()))
        return ttl


def after_programmatic_calls(parts: list[Part], tip: Node | None, tree: PromptTree) -> list[Part]:
    """`parts`, where the results of calls that refuse a marker refuse one too."""
    links: set[int] = set()
    for _ in range(_MOST_PARALLEL_CALLS):
        if not tip or tip.block.kind != "tool_result":
            break
        tip = tip.parent
    while tip and tip.block.role == "assistant":
        if tip.block.kind == "tool_call" and not tip.block.markable:
            links.update(item.link for item in tip.block.items)
        tip = tip.parent
    return [
        part._replace(block=tree.unmarkable(block), ttl=None if part.ttl is None else MISPLACED)
        if (block := part.block) and any(item.link in links for item in block.items)
        else part
        for part in parts
    ]


def _kind(part: dict[str, Any]) -> str:
    names = (str(part["type"]),) if "type" in part else part
    return next((_KINDS[name] for name in names if name in _KINDS), "other")


class _Measure:
    """Sizes stand for tokens, so signatures and base64 must not count by their bytes."""

    has_image = False

    def correction(self, value: Any, name: str = "") -> int:
        if isinstance(value, dict):
            self.has_image |= name == "image" or "image" in value or str(value.get("type")) in _IMAGE_NAMES
            return sum([self.correction(inner, key) for key, inner in value.items()])
        if isinstance(value, list):
            return sum(map(self.correction, value))
        if isinstance(value, str):
            if name in _OPAQUE:
                return -len(value)
            if name in _ENCODED and len(value) > 200 and " " not in value[:200]:
                return MEDIA_BYTES - len(value)
        return 0
