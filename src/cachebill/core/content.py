"""What prompts hold, without their text: the parts that a bill is charged to."""

from enum import StrEnum
from zlib import crc32

from msgspec import Struct

from cachebill.core.money import Money

# An image counts about 1,500 tokens, however many bytes encode it.
MEDIA_BYTES = 6000
# Shorter content is cheap to repeat, so it gets no fingerprint.
REPEAT_BYTES = 400
_LONGEST_NAME = 128


class Part(StrEnum):
    INSTRUCTIONS = "instructions"
    TOOL_DEFINITION = "tool_definition"
    OPENING = "opening"  # a first prompt that the log does not split
    USER = "user"
    ASSISTANT = "assistant"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    SUMMARY = "summary"
    UNKNOWN = "unknown"
    OUTPUT = "output"
    REASONING = "reasoning"  # as an `Item`: thinking that is sent back, which logs show only in part
    FEES = "fees"


class Item(Struct, frozen=True, omit_defaults=True, gc=False):
    """One thing in a prompt, such as a message or a tool's result."""

    part: Part
    size: int  # in bytes
    name: str = ""  # of the tool. A result may leave it to its call
    link: int = 0  # equal for a tool's call and its result
    digest: int = 0  # a keyed fingerprint of long content


class Share(Struct, frozen=True):
    """A part of the bill."""

    part: Part
    name: str
    cost: Money


def link_of(call_id: object) -> int:
    return crc32(call_id.encode(errors="replace")) if isinstance(call_id, str) else 0


def tool_named(name: object) -> str:
    return name[:_LONGEST_NAME] if isinstance(name, str) else ""
