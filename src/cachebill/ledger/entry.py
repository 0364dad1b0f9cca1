"""A call as it is stored, and the columns that queries see of it."""

import json as lenient_json
from operator import attrgetter

from msgspec import Struct, json, structs, to_builtins
from xxhash import xxh3_64_intdigest

from cachebill.core.call import Call
from cachebill.core.identity import is_stand_in, record_key, response_key, session_key
from cachebill.core.miss import Diagnosis
from cachebill.core.query import FIELDS, Selection
from cachebill.ledger.prompts import Outline

# Calls without a time are filed this many seconds before their commit day: before any real time,
# and a whole number of the largest rollup buckets.
UNTIMED_SHIFT = 16 * 86400 * 2**18
_YEAR_1, _YEAR_10000 = -62135596800.0, 253402300800.0
_fields = attrgetter(*FIELDS)
NEVER_WAITS = 2**31 - 1

# Raise this when a column is added, which a new field of `Total` or `FIELDS` does, or a rollup changes.
# Opening an older ledger then migrates it. A new field of a stored struct needs only a default.
FORMAT = 2
INTEGER_COLUMNS = ("format", "serial", "record", "response", "engine")
TEXT_COLUMNS = (*FIELDS, "entry", "diagnosis")
COLUMNS = (*INTEGER_COLUMNS, *TEXT_COLUMNS)


class Entry(Struct, omit_defaults=True, gc=False):
    call: Call  # without its prompt
    records: dict[str, int]  # by format, the records that were merged into the call
    serial: int  # orders calls of equal time
    revision: int  # grows with every change
    outline: Outline | None = None

    @property
    def key(self) -> int:
        """The hash of the call's first record. Merging more records does not change it."""
        return next(iter(self.records.values()))

    @property
    def moment(self) -> float:
        return moment_of(self.call)

    @property
    def fields(self) -> list[str]:
        return [value or "" for value in _fields(self.call)]

    @property
    def tags(self) -> dict[str, str]:
        return {key: value for key, value in self.call.tags.items() if value}

    @property
    def engine(self) -> int:
        """The engine version of the call's full diagnosis. If it is not the current one, the call waits."""
        if not (self.outline or self.call.thread):
            return NEVER_WAITS
        return self.call.diagnosis.engine if self.call.diagnosis else 0

    def revised(self, call: Call) -> "Entry":
        """The next revision. A concurrent revision from a new record gets a higher number and wins."""
        return structs.replace(self, call=call, revision=self.revision + 1)

    def columns(self) -> list[object]:
        """The values of `COLUMNS`. The facts and the diagnosis are stored apart."""
        call = self.call
        facts = structs.replace(self, call=structs.replace(call, diagnosis=None))
        documents = _encode(facts).decode(), _encode(call.diagnosis).decode()
        keys = [FORMAT, self.serial, self.key, response_hash(call), self.engine]
        return [*keys, *self.fields, *documents]


def decode_entry(facts: str, diagnosis: str) -> Entry:
    entry = _decode_facts(facts)
    entry.call.diagnosis = _decode_diagnosis(diagnosis)
    return entry


_encode = json.Encoder().encode
_decode_facts = json.Decoder(Entry).decode
_decode_diagnosis = json.Decoder(Diagnosis | None).decode


def moment_of(call: Call) -> float:
    return (call.committed or 0.0) - UNTIMED_SHIFT if call.started is None else call.started


def is_untimed(moment: float) -> bool:
    return moment < _YEAR_1


def moments_of(selection: Selection) -> tuple[float, float]:
    """The inclusive start and exclusive end. Any time limit excludes the calls without a time."""
    if selection.since is None and selection.until is None:
        return -2.0 * UNTIMED_SHIFT, _YEAR_10000
    since = _YEAR_1 if selection.since is None else selection.since
    return since, _YEAR_10000 if selection.until is None else selection.until


def record_hash(call: Call) -> int:
    return _hash(record_key(call))


def response_hash(call: Call) -> int:
    """Zero where the call has no response key. A stand-in is found by its session instead."""
    if is_stand_in(call):
        return session_hash(call.source, call.session)
    key = response_key(call)
    return _hash(key) if key else 0


def session_hash(source: str, session: str) -> int:
    return _hash(session_key(source, session))


def _hash(key: str) -> int:
    return xxh3_64_intdigest(key.encode("utf-8", "replace")) - 2**63


def facts_of(call: Call) -> Call:
    """What may be stored: no prompt, no file name, and no text that UTF-8 cannot hold."""
    facts = structs.replace(call, prompt=None, file="", line=0)
    try:
        _encode(facts)
    except UnicodeEncodeError:
        text = lenient_json.dumps(to_builtins(facts), ensure_ascii=False)
        return json.decode(text.encode(errors="replace"), type=Call)
    return facts
