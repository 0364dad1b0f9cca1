"""Keyed fingerprints, which let prompts be compared after their text is gone."""

import os
import re
from struct import Struct as Packing
from zlib import adler32

from msgspec import Struct, json
from xxhash import xxh3_128_digest

# Fingerprints stay below this prime, so they fit a signed 64-bit column.
MODULUS = 2**61 - 1
_MOST_STEPS = 16
_HASH_BYTES = 4
_SHORTEST_STEP = 64
CHUNK_BYTES = 256  # about the size of a content-defined chunk
MOST_CHUNKS = 64  # in a sketch. A longer text is sampled
_CHUNK = Packing("<II")  # its fingerprint and its start
# Three arbitrary permutations of the byte values, for `Sketch.letters`.
_SCRAMBLES = [bytes(pow(byte + 1, power, 257) - 1 for byte in range(256)) for power in (3, 7, 11)]
# What dates, times, counters and UUIDs are made of.
_VALUE_CHARACTERS = b"0123456789abcdefABCDEF"
_VALUE_KINDS = ("uuid", "time", "date")
# One group for each kind. It begins with one set of characters, which makes the search fast.
_VALUE = rb"""(?x) [-\d] (?:
    ( (?<=-) (?:[\da-fA-F]{4}-){3} [\da-fA-F]{12} | [\da-f]{24,31}\b )
  | (?<=\d) (?<!\d\d) (?:
        ( \d?:\d\d (?::\d\d (?:\.\d+)?)? | (?<=1) [6-9]\d{8} (?:\d{3} | \.\d+)? \b )
      | ( \d{3} [-/.]\d\d?[-/.]\d\d? | \d? [-/.]\d\d?[-/.] (?:\d{4}|\d\d)
        | \d? [a-z.]{0,2} ,?[ ] (?:[^\s\d]{2,10}[ ]){0,3} 20\d\d\b )
))"""
_VALUE_ENTRY = Packing("<B2s")  # a kind, and the fingerprint of all values of that kind


class Sketch(Struct, frozen=True, omit_defaults=True, gc=False):
    """Enough about a block to tell how it differs from another."""

    sorted_keys: int  # equal for JSON that differs in key order only
    masked: int  # equal for text that differs in a few numbers and ids only
    heads: bytes  # fingerprints of ever longer beginnings, `step` bytes apart
    tails: bytes  # and of endings
    step: int
    name: int = 0  # of a tool
    letters: int = 0  # equal for texts with the same bytes in another order; 0 in ledgers of format 1
    chunks: bytes = b""
    values: bytes = b""  # its UUIDs, times and dates, in the order in which the kinds first appear

    def changed_value(self, other: "Sketch") -> str:
        """The first kind of value that both texts hold, and that differs between them."""
        theirs = dict(_VALUE_ENTRY.iter_unpack(other.values))
        changed = (
            kind for kind, own in _VALUE_ENTRY.iter_unpack(self.values) if theirs.get(kind, own) != own
        )
        return next((_VALUE_KINDS[kind] for kind in changed), "")

    def chunk_starts(self) -> dict[int, int]:
        """By fingerprint, in the text's order. Equal text has equal chunks wherever it stands."""
        return dict(_CHUNK.iter_unpack(self.chunks))

    def shared_ends(self, other: "Sketch") -> tuple[int, int]:
        """How many bytes, at least, the two texts share at their start and at their end."""
        step = max(self.step, other.step)

        def shared(mine: bytes, theirs: bytes) -> int:
            length = step
            while (own := _nth(mine, length // self.step)) and own == _nth(theirs, length // other.step):
                length += step
            return length - step

        return shared(self.heads, other.heads), shared(self.tails, other.tails)


def _nth(hashes: bytes, number: int) -> bytes:
    return hashes[(number - 1) * _HASH_BYTES : number * _HASH_BYTES]


class Fingerprinter:
    """xxh3 shortens the text and keyed BLAKE2 hides it: without the key, no guess can be checked."""

    def __init__(self, key: bytes | None) -> None:
        """Without a key, the fingerprints are for this process only."""
        from hashlib import blake2b  # slow to load, and totals need no fingerprints

        from pyfastcdc import FastCDC

        self._keyed = blake2b(key=key or os.urandom(32), digest_size=8)
        # Chunk boundaries could reveal a text, so they are keyed too. Without a key they are repeatable.
        self._chunk_key = blake2b(key=key or b"", digest_size=4, person=b"chunks")
        self._chunker = FastCDC(CHUNK_BYTES, seed=self.of(b"chunks") if key else 0)

    def _digest(self, data: bytes | memoryview, label: bytes = b"") -> bytes:
        keyed = self._keyed.copy()
        keyed.update(xxh3_128_digest(data) + label)
        return keyed.digest()

    def of(self, data: bytes, label: bytes = b"") -> int:
        return int.from_bytes(self._digest(data, label)) % MODULUS

    def name(self, secret: str) -> str:
        """A stand-in for a credential, a cache key or a setting's value."""
        return self._digest(secret.encode(errors="replace")).hex()

    def sketch(self, text: bytes, is_tool: bool) -> Sketch:
        # Steps are powers of two, so texts of different sizes are hashed at some common lengths.
        step = max(_SHORTEST_STEP, 1 << (len(text) // _MOST_STEPS).bit_length())
        view = memoryview(text)
        lengths = range(step, len(text) + 1, step)
        return Sketch(
            sorted_keys=self.of(sort_keys(text) if is_tool else _sort_members(text)),
            masked=self.of(_mask_values(text)),
            heads=b"".join([self._digest(view[:length])[:_HASH_BYTES] for length in lengths]),
            tails=b"".join([self._digest(view[-length:])[:_HASH_BYTES] for length in lengths]),
            step=step,
            name=self.of(tool_name(text).encode()) if is_tool else 0,
            letters=self.of(
                b"".join([adler32(text.translate(table)).to_bytes(4)[2:] for table in _SCRAMBLES])
            ),
            chunks=self._chunks(text) if len(text) >= 2 * CHUNK_BYTES else b"",
        )

    def values(self, text: bytes) -> bytes:
        """For `Sketch.values`."""
        found: dict[int, list[bytes]] = {}
        for match in re.finditer(_VALUE, text):
            found.setdefault((match.lastindex or 1) - 1, []).append(match[0])
        return b"".join([_VALUE_ENTRY.pack(kind, self._digest(b" ".join(found[kind]))) for kind in found])

    def _chunks(self, text: bytes) -> bytes:
        starts: dict[int, int] = {}
        for chunk in self._chunker.cut_buf(text):
            keyed = self._chunk_key.copy()
            keyed.update(xxh3_128_digest(chunk.data))
            starts.setdefault(int.from_bytes(keyed.digest()), chunk.offset)
        highest = sorted(starts)[:MOST_CHUNKS][-1]
        return b"".join([_CHUNK.pack(chunk, start) for chunk, start in starts.items() if chunk <= highest])


def _mask_values(text: bytes) -> bytes:
    """Remove digits and ids. Some words are kept whole, so that two tables of numbers still differ."""
    words = text.split()
    sample = words[len(words) * 5 // 8 : len(words) * 6 // 8 + 1]
    return text.translate(None, _VALUE_CHARACTERS) + b"".join(sample)


def _sort_members(text: bytes) -> bytes:
    """Unlike `sort_keys`, this also reaches JSON within prose or within a string."""
    if b'":' not in text:
        return text
    return b",".join(sorted(map(bytes.strip, text.replace(b"{", b",").replace(b"}", b",").split(b","))))


def tool_name(definition: bytes) -> str:
    """Find `name` at the top level or one below. A built-in tool without one is named by its definition."""
    tool = json.decode(definition)
    layers = [tool, *tool.values()] if isinstance(tool, dict) else []
    names = (str(layer["name"]) for layer in layers if isinstance(layer, dict) and "name" in layer)
    return next(names, None) or sort_keys(definition).decode()


def sort_keys(document: bytes) -> bytes:
    return json.encode(json.decode(document), order="sorted")
