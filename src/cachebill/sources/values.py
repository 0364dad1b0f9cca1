"""Decode the JSON and the times that logs hold."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from cachebill.core.errors import InputError

T = TypeVar("T")

# What reading one bad record can raise.
BAD_RECORD = (ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_PAIR_OR_HALF = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_UNITS = (1, 1e3, 1e6, 1e9)
_LAST_SECOND = 1e10  # in the year 2286
# A question older than this many seconds is not what started the call.
_LONGEST_WAIT = 1200


def decode(decoder: Callable[[bytes], T], data: bytes) -> T:
    """JavaScript writes half a character when it cuts a string. That must not cost us the record."""
    try:
        return decoder(data)
    except msgspec.DecodeError:
        if not _SURROGATE.search(data):
            raise
    return decoder(_PAIR_OR_HALF.sub(lambda match: match[1] or rb"\ufffd", data))


def read_time(value: datetime | str | float | None) -> float | None:
    """Unix seconds from ISO 8601 (UTC unless it says otherwise), or from seconds to nanoseconds."""
    if not value:
        return None
    moment = _parse(value) if isinstance(value, str) else value
    if isinstance(moment, datetime):
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    else:
        seconds = next((moment / unit for unit in _UNITS if 0 < moment < _LAST_SECOND * unit), -1)
    if not 0 <= seconds < _LAST_SECOND:
        raise InputError(f"the time {str(value)[:40]} is out of range")
    return seconds


def start_of_call(asked: float | None, written: float | None) -> float | None:
    """Agents log an answer when it is finished. The question before it is nearer to the start."""
    return asked if asked and written and 0 <= written - asked <= _LONGEST_WAIT else written


def _parse(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"the time {text[:40]!r} is not ISO 8601, such as 2026-10-19T08:00:00Z") from None
