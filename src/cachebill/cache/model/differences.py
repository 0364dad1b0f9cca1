"""How two blocks differ: exactly while their text is at hand, else by their sketches."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import islice

from cachebill.cache.thresholds import SCATTERED_BYTES, SCATTERED_SHARE, SHORT_SPAN, WORTH_A_SKETCH_BYTES
from cachebill.core.fingerprint import tool_name
from cachebill.core.miss import Excerpt
from cachebill.core.prompt import Block, Node

_CONTEXT = 40
_DIGITS = b"0123456789"
_PROBE = 24  # bytes
_MONTH = (
    "(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz]|ene|abr|ago|dic|f[eé]v|avr|jui|ao[uû]|d[eé]c)"
    r"[^\W\d]{0,7}\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th|er|\.)?"
_WEEKDAY = (
    "(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|(?:mon|diens|donners|frei|sams|sonn)tag|mittwoch"
    "|mon|tue|wed|thu|fri|sat|sun)"
)
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|20\d\d[01]\d[0-3]\d\b|\d{4}年\d\d?月\d\d?日"
    rf"|{_DAY}[ -](?:of |de )?{_MONTH}(?:,?[ -](?:de )?\d{{4}})?"
    rf"|\b{_MONTH} {_DAY}\b(?:,? \d{{4}})?|\b{_MONTH} \d{{4}}"
)
# In order of precedence where they overlap.
_VALUES = {
    "uuid": r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32}\b",
    "time": r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?|\b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b",
    "date": rf"(?:\b{_WEEKDAY},? )?(?:{_DATE})|\b(?:[a-z]{{3,6}}day)\b(?<!today)(?<!holiday)",
}
# Tells the date of the day from a fixed one, such as a founding date.
_SPEAKS_OF_NOW = (
    r"\b(today|current\w*|now|date|time\w*|as of|it is|generated|heute|datum|aktuell\w*)\b[^.\n]*$"
)
SURE_TO_CHANGE = tuple(_VALUES)


@dataclass(frozen=True, slots=True)
class Difference:
    head: int  # equal bytes at the start
    stable: int  # bytes of the later block that the earlier one has too
    is_short: bool  # the rest of the text is equal
    # Names the kind of value that changed. Most differences are dismissed before anyone asks.
    find_kind: Callable[[], str] = str
    doubt: int = 0  # the bytes of `stable` that a sketch cannot vouch for
    is_guess: bool = False  # made from sketches

    @property
    def kind(self) -> str:
        return self.find_kind() if self.is_short else ""


def common_head(before: Block, after: Block) -> int:
    if before.text is None or after.text is None:
        return before.sketch.shared_ends(after.sketch)[0]
    return equal_start(before.text, after.text)


def difference(before: Block, after: Block) -> Difference:
    if before.text is None or after.text is None:
        return _sketched_difference(before, after)
    old, new = before.text, after.text
    head, tail = _equal_ends(old, new)
    old_span, new_span = old[head : len(old) - tail], new[head : len(new) - tail]
    changed = len(new_span)
    is_short = max(len(old_span), changed) <= SHORT_SPAN
    if not is_short and abs(len(old) - len(new)) <= SHORT_SPAN:
        # Several values far apart leave the text between them as it was.
        only_values = before.sketch.masked == after.sketch.masked
        most = SCATTERED_BYTES if only_values else min(SCATTERED_BYTES, int(SCATTERED_SHARE * changed))
        if (scattered := _new_bytes(old_span, new_span, most)) <= most:
            changed, is_short = scattered // 2, True
    stable = max(min(len(new) - changed, after.size), 0)
    return Difference(head, stable, is_short, partial(_value_kind, old, new, head))


def _new_bytes(old: bytes, new: bytes, most: int) -> int:
    """About how much of `new` is not in `old` near the same place. Counting stops past `most`."""
    starts = range(0, len(new), _PROBE)
    absent = (
        at for at in starts if new[at : at + _PROBE] not in old[max(at - SHORT_SPAN, 0) : at + SHORT_SPAN]
    )
    return _PROBE * len(list(islice(absent, most // _PROBE + 1)))


def _sketched_difference(before: Block, after: Block) -> Difference:
    head, tail = before.sketch.shared_ends(after.sketch)
    kind = after.full_sketch.changed_value(before.full_sketch)
    if before.sketch.masked == after.sketch.masked:
        return Difference(head, after.size, True, lambda: kind or "number", is_guess=True)
    unsure = 2 * max(before.sketch.step, after.sketch.step) + SHORT_SPAN
    if abs(before.size - after.size) <= SHORT_SPAN and after.size - head - tail <= unsure:
        stable = after.size if head or tail else 0
        kind = kind if stable else ""  # two unrelated texts can both hold a date
        return Difference(
            head, stable, True, lambda: kind or "text", max(stable - head - tail, 0), is_guess=True
        )
    return Difference(head, min(head + tail, after.size), False, is_guess=True)


def is_shuffled(before: Block, after: Block) -> bool:
    """Whether the two hold the same words in another order, as when a list is not sorted."""
    if before.size != after.size or not before.sketch.letters == after.sketch.letters != 0:
        return False
    if before.text is None or after.text is None:
        return before.sketch.masked != after.sketch.masked  # 09:12 and 09:21 have the same letters too
    if before.text.translate(None, _DIGITS) == after.text.translate(None, _DIGITS):
        return False
    old, new = (sorted(re.split(rb"\\n|[^\w\x80-\xff]+", text)) for text in (before.text, after.text))
    return old == new


def excerpt(before: Block, after: Block) -> Excerpt | None:
    if before.text is None or after.text is None:
        return None
    old, new = before.text, after.text
    head, tail = _equal_ends(old, new)
    # Widen the difference to whole words.
    start = max(new.rfind(b" ", 0, head) + 1, new.rfind(b"\n", 0, head) + 1, head - _CONTEXT)
    rest = re.match(rb"\S{0,%d}" % _CONTEXT, new[len(new) - tail :])
    tail -= rest.end() if rest else 0

    def shown(text: bytes) -> str:
        return text[: 2 * _CONTEXT].decode(errors="ignore") + "…" * (len(text) > 2 * _CONTEXT)

    end = len(new) - tail
    return Excerpt(
        shown(new[max(start - _CONTEXT, 0) : start]),
        shown(old[start : len(old) - tail]),
        shown(new[start:end]),
        shown(new[end : end + _CONTEXT]),
    )


def tools_excerpt(before: list[Block], after: list[Block]) -> Excerpt | None:
    """The names that differ between two lists of tools, within those that do not."""
    if any(block.text is None for block in before + after):
        return None
    old, new = ([tool_name(block.text or b"") for block in side] for side in (before, after))
    if old == new:
        return None
    head, tail = _equal_ends(old, new)
    return Excerpt(
        _clipped("".join(f"{name}, " for name in new[:head][-2:])),
        _clipped(", ".join(old[head : len(old) - tail])),
        _clipped(", ".join(new[head : len(new) - tail])),
        _clipped("".join(f", {name}" for name in new[len(new) - tail :][:2])),
    )


def _clipped(text: str) -> str:
    return text[:SHORT_SPAN] + "…" * (len(text) > SHORT_SPAN)


def find_value(block: Block) -> tuple[str, int, Excerpt] | None:
    """The kind, byte offset and context of the first value that looks filled in at run time."""
    text = (block.text or b"").decode(errors="ignore")
    matches = [
        (match.start(), kind, match) for kind, pattern in _patterns() for match in pattern.finditer(text)
    ]
    for start, kind, match in sorted(matches, key=lambda found: found[0]):
        lead = text[max(start - _CONTEXT, 0) : start]
        if kind == "uuid" or not lead.strip() or re.search(_SPEAKS_OF_NOW, lead, re.IGNORECASE):
            trail = text[match.end() : match.end() + _CONTEXT]
            return kind, len(text[:start].encode()), Excerpt(lead, "", match[0], trail)
    return None


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    return [(kind, re.compile(pattern, re.IGNORECASE)) for kind, pattern in _VALUES.items()]


def _value_kind(old: bytes, new: bytes, head: int) -> str:
    lead = new[max(head - _CONTEXT, 0) : head].decode(errors="ignore")
    windows = [lead + text[head : head + _CONTEXT].decode(errors="ignore") for text in (old, new)]
    return _kind_after(lead, *windows)


@lru_cache(maxsize=1)  # the diagnoser asks twice
def _kind_after(lead: str, *windows: str) -> str:
    for kind, pattern in _patterns():
        if all(
            any(m.start() <= len(lead) <= m.end() for m in pattern.finditer(window)) for window in windows
        ):
            return kind
    word_start = len(re.sub(r"\w*\Z", "", lead))
    words = [re.split(r"\W", window[word_start:])[0] for window in windows]
    if all(word.isdigit() for word in words):
        return "counter"
    return "name" if all(word.istitle() for word in words) else "text"


def _equal_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    head = equal_start(old, new)
    return head, equal_start(old[head:][::-1], new[head:][::-1])


def equal_start(one: Sequence[object], other: Sequence[object]) -> int:
    low, high = 0, min(len(one), len(other))
    if one[:high] == other[:high]:
        return high
    while low < high:
        middle = (low + high + 1) // 2
        if one[low:middle] == other[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


class Siblings:
    """Finds, among the blocks that followed one prefix, the few that may resemble a new one."""

    def __init__(self) -> None:
        self._latest: dict[int, Node] = {}
        self._alike: dict[tuple[int, int | bytes], Node] = {}

    def add(self, parent: int, node: Node) -> None:
        previous = self._latest.get(parent)
        self._latest[parent] = node
        if previous:  # most prefixes never branch, and so never need a sketch
            self._alike.update(dict.fromkeys(self._traits(parent, previous.block), previous))

    def near(self, parent: int, node: Node) -> list[Node]:
        if (latest := self._latest.get(parent)) is None:
            return []
        found = [self._alike.get(trait) for trait in self._traits(parent, node.block)]
        return [
            other
            for other in dict.fromkeys([latest, *found])
            if other and other.block.digest != node.block.digest
        ]

    def _traits(self, parent: int, block: Block) -> list[tuple[int, int | bytes]]:
        if block.size < WORTH_A_SKETCH_BYTES:
            return []
        sketch = block.sketch
        traits: tuple[int | bytes, ...] = (
            sketch.masked,
            sketch.sorted_keys,
            sketch.letters,
            sketch.heads[:4],
            sketch.tails[:4],
            block.size // SHORT_SPAN,  # for names at both ends
        )
        return [(parent, trait) for trait in traits]
