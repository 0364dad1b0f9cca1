"""Decode the JSON and the times that logs hold."""

import re
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from cachebill.core.errors import InputError

T = TypeVar("T")

# What reading one bad record can raise.
BAD_RECORD = (ValueError, msgspec.MsgspecError, RecursionError)
_ESCAPE = re.compile(rb"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.")
_LAST_SECOND = 1e10  # in the year 2286


def decode(decoder: msgspec.json.Decoder[T], data: bytes | msgspec.Raw) -> T:
    """JavaScript writes half a character when it cuts a string. That must not cost us the record."""
    try:
        return decoder.decode(data)
    except msgspec.DecodeError as error:
        if "surrogate" not in str(error) and "unexpected end of" not in str(error):
            raise
    return decoder.decode(_ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], bytes(data)))


def read_time(value: str | float | None) -> float | None:
    """Unix seconds from ISO 8601 (UTC unless it says otherwise), or from seconds to nanoseconds."""
    if not value:
        return None
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value)
            seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        else:
            seconds = next((value / unit for unit in (1, 1e3, 1e6, 1e9) if value < _LAST_SECOND * unit), -1)
    except ValueError:
        raise InputError(
            f"the time {str(value)[:40]!r} is not ISO 8601, such as 2026-10-19T08:00:00Z"
        ) from None
    if not 0 <= seconds < _LAST_SECOND:
        raise InputError(f"the time {value!r} is out of range")
    return seconds
