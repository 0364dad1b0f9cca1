"""What the messages and attachments in Claude Code's logs add to the next prompt."""

from msgspec import MsgspecError, Raw, Struct, json

from cachebill.core.content import Item, Part
from cachebill.core.fingerprint import Fingerprinter
from cachebill.sources.agents.items import item_of

_SUMMARY = b'"This session is being continued from a previous conversation'
# These attachments are not sent.
_UNSENT = (
    "hook_success",
    "hook_system_message",
    "hook_cancelled",
    "hook_non_blocking_error",
    "prompt_snapshot",
)
_USERS_OWN = ("queued_command", "file", "directory", "edited_text_file")
# These listings are sent only while their tool is.
_OF_TOOLS = {"skill_listing": "Skill", "agent_listing_delta": "Agent"}


class _Block(Struct, gc=False):
    type: str = ""
    id: object = None
    name: object = None
    tool_use_id: object = None
    text: Raw = Raw()
    thinking: Raw = Raw()
    input: Raw = Raw()
    content: Raw = Raw()
    source: Raw = Raw()


class _Typed(Struct, gc=False):
    type: str = ""


_BLOCKS, _TYPED = json.Decoder(list[_Block]), json.Decoder(_Typed)


def message_items(fingerprinter: Fingerprinter, part: Part, content: Raw) -> list[Item]:
    """`part` is that of plain text in this message."""
    try:
        blocks = _BLOCKS.decode(content) if _starts(content, b"[") else [_Block(text=content)]
    except (MsgspecError, UnicodeError):
        blocks = [_Block(content=content)]
    items = []
    for block in blocks:
        if block.tool_use_id:
            items.append(item_of(fingerprinter, Part.TOOL_RESULT, block.content, None, block.tool_use_id))
        elif block.type.endswith("tool_use"):
            items.append(item_of(fingerprinter, Part.TOOL_CALL, block.input, block.name, block.id))
        elif block.type.endswith("thinking"):
            items.append(Item(Part.REASONING, len(block.thinking)))
        elif body := block.text or block.source or block.content:
            is_summary = part is Part.USER and _starts(body, _SUMMARY)
            items.append(item_of(fingerprinter, Part.SUMMARY if is_summary else part, body))
    return items


def attachment_items(fingerprinter: Fingerprinter, attachment: Raw) -> list[Item]:
    """Mostly reminders and listings, which Claude Code adds to the user's message."""
    if not _starts(attachment, b"{") or (kind := _TYPED.decode(attachment).type) in _UNSENT:
        return []
    part = Part.USER if kind in _USERS_OWN else Part.INSTRUCTIONS
    return [item_of(fingerprinter, part, attachment, _OF_TOOLS.get(kind))]


def _starts(text: Raw, start: bytes) -> bool:
    return bytes(memoryview(text)[: len(start)]) == start
