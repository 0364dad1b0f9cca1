"""Describe what an agent's log shows of its prompts. A reader puts these items into `Call.added`."""

import re

from msgspec import Raw
from stringzilla import contains  # type: ignore[import-not-found]

from cachebill.core.content import MEDIA_BYTES, REPEAT_BYTES, Item, Part, link_of, tool_named
from cachebill.core.fingerprint import Fingerprinter

_ENCODED = re.compile(rb'(?:"data": ?"|;base64,)[^" ]{200,}')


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
