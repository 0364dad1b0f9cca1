"""Fold a streamed answer into the body that a plain answer would have had.

Counts are running totals in every dialect, so a later event overwrites field by field.
Only events that can bear on the bill are decoded.
"""

import re
import struct
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import json

from cachebill.wire.answer import Body

# Quotes inside generated text are escaped, so text cannot look like these.
_BILLING = re.compile(
    rb'"(?:usage(?:Metadata)?"\s*:\s*\{|billed_units"|cost"|error"\s*:\s*\{|groundingMetadata"|amazon-bedrock-inv)'
)
_LAST_WORD = re.compile(
    rb'"(?:message_delta|message-end|response\.(?:completed|incomplete|failed)|interaction\.completed?)"'
    rb'|"(?:finishReason|finish_reason|stopReason|blockReason)"\s*:\s*"\w|"amazon-bedrock-inv|^\[DONE\]'
)
_DATA_LINES = re.compile(rb"^data: ?(.*(?:\ndata:.*)*)", re.MULTILINE)
# Keys under which an event wraps parts of the answer.
_ENVELOPES = ("message", "response", "delta", "interaction", "metadata", "x_groq")
_PRELUDE = struct.Struct(">II4x")  # the lengths of an AWS frame and of its headers, and a checksum
_CHECKSUM_BYTES = 4


def fold_stream(stream: bytes) -> tuple[Body, bool]:
    """The answer so far, and whether the stream reached its final counts."""
    payloads = list(_payloads(stream))
    wanted = payloads[:1] + list(filter(_BILLING.search, payloads[1:]))
    return fold_events(_decoded(wanted)), any(map(_LAST_WORD.search, reversed(payloads)))


def fold_events(events: Iterable[object]) -> Body:
    body: Body = {}
    for event in events:
        if isinstance(event, dict):
            for part in (event, *map(event.get, _ENVELOPES)):
                if isinstance(part, dict):
                    _overwrite(body, part)
    return body


def _overwrite(old: Body, new: Body) -> None:
    for key, value in new.items():
        if isinstance(value, dict):
            if not isinstance(old.get(key), dict):
                old[key] = {}
            _overwrite(old[key], value)
        # Some hosts close with zeros or empty strings where they mean "as before".
        elif value or old.get(key) is None:
            old[key] = value


def _decoded(payloads: Iterable[bytes]) -> Iterator[object]:
    for payload in payloads:
        # The last event of a cut stream is incomplete.
        with suppress(ValueError):
            yield json.decode(payload)


def _payloads(stream: bytes) -> Iterator[bytes]:
    if stream.startswith(b"\0"):
        yield from _aws_payloads(stream)
        return
    text = stream.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n").lstrip()
    if text.startswith(b"{"):
        yield from text.splitlines()
        return
    for data in _DATA_LINES.findall(text):
        yield data.replace(b"\ndata:", b"\n")


def _aws_payloads(stream: bytes) -> Iterator[bytes]:
    start = 0
    while start + _PRELUDE.size <= len(stream):
        length, headers = _PRELUDE.unpack_from(stream, start)
        if length < _PRELUDE.size + headers + _CHECKSUM_BYTES or start + length > len(stream):
            return
        payload = stream[start + _PRELUDE.size + headers : start + length - _CHECKSUM_BYTES]
        if b'"bytes"' in payload:  # InvokeModel wraps the model's own events
            with suppress(ValueError, LookupError, TypeError):
                payload = b64decode(json.decode(payload)["bytes"])
        yield payload
        start += length
