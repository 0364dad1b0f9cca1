"""Describe what an agent's log shows of its prompts. A reader puts these items into `Call.added`."""

import re

from msgspec import Raw
from stringzilla import contains  # type: ignore[import-not-found]

from cachebill.core.call import Call
from cachebill.core.content import MEDIA_BYTES, REPEAT_BYTES, Item, Part, link_of, tool_named
from cachebill.core.fingerprint import Fingerprinter
from cachebill.core.miss import Trigger

_ENCODED = re.compile(rb'(?:"data": ?"|;base64,)[^" ]{200,}')
_LOOKBACK = 20  # blocks; a marker further on does not find the entry before it
_REWRITING = (Part.INSTRUCTIONS, Part.TOOL_DEFINITION, Part.SUMMARY)


def item_of(
    fingerprinter: Fingerprinter,
    part: Part,
    content: bytes | Raw,
    name: object = None,
    call_id: object = None,
) -> Item:
    """`content` is text or JSON. `fingerprinter` is the log's, which has one only if items are wanted."""
    size, digest = len(content), 0
    if size >= REPEAT_BYTES:
        text = bytes(content)
        digest = fingerprinter.of(text)
        if contains(text, b"base64"):
            rest, pictures = _ENCODED.subn(b"", text)
            size = len(rest) + pictures * MEDIA_BYTES
    return Item(part, size, tool_named(name), link_of(call_id), digest)


def trigger_of(call: Call) -> Trigger | None:
    """For agents that log all they add to a prompt, and keep their instructions within a turn."""
    added = call.added or ()
    parts = {item.part for item in added}
    if Part.USER in parts:
        return Trigger.NEW_TURN
    is_step = Part.TOOL_RESULT in parts and parts.isdisjoint(_REWRITING)
    is_out_of_reach = call.tokens.written and len(added) >= _LOOKBACK
    return Trigger.APPENDED if is_step and not is_out_of_reach else None
