"""What the autopilot learns: for each prefix, and each kind of position, what caching would have saved.

Every use of a prefix adds to two running sums: what a short and a long lifetime would have saved
against no cache, in units of its fresh price. The leader is followed. A prefix with little record
of its own leans on the earlier prefixes in its kind of position.
"""

from collections import Counter
from functools import cache
from typing import NamedTuple, TypeAlias

from msgspec import Struct, msgpack

from cachebill.cache.model.request import Request, salt
from cachebill.core.prompt import Level, Lifetime, Node
from cachebill.core.usage import Rates

# The saving of a short and of a long lifetime.
Outlook: TypeAlias = tuple[float, float]

_MOST_PREFIXES = 200_000
_MOST_KINDS = 20_000
# Old evidence fades, so that a change in the traffic wins in the end.
_PREFIX_MEMORY = 30  # uses
_KIND_MEMORY = 300  # requests
_GAP_MEMORY, _LONGEST_GAP = 4, 600  # calls, and seconds
_LARGE_BYTES = 2000
# With no evidence, instructions and running conversations are taken to repeat soon, and questions not.
_REPEATS, _ONE_OFF = (0.6, 0.5), (-0.1, -0.9)
# Where calls are this share of the short lifetime apart, instructions will soon pause for longer than it.
_SPARSE_GAP, _REPEATS_LATE = 0.07, (0.6, 1.2)
_TOOL_STEP = salt("a step of a tool loop")
_PRIOR_WEIGHT = 5  # requests
_LEAD_WEIGHT = 5
_YOUTH = 60  # requests
_YOUTH_BONUS = 1.5  # how many more rescues a brand-new kind expects for each that it has seen
# In short lifetimes: the age at which a record has seen about half of its reads, and half of the rescues,
# which are the reads that only a long lifetime gets.
_READ_DELAY, _RESCUE_DELAY = 0.3, 6
_KIND_WEIGHT = 4  # the most uses that a kind's record counts for


class _Kind(Struct, array_like=True, gc=False):
    requests: float = 0
    tokens: float = 0
    short: float = 0  # the sums of its prefixes, weighted by tokens
    long: float = 0
    rescued: float = 0  # the part of `long` that came from pauses which only it outlasted
    born: float = 0

    def outlook(self, prior: Outlook, now: float, miss: Outlook, short_seconds: int) -> Outlook:
        """A write is paid at once and read later, so a young record counts only as far as reads were due."""
        if not self.tokens:
            return prior
        age, mature = max(now - self.born, 0) / short_seconds, (self.requests / _KIND_MEMORY) ** 2
        reads_due = max(age / (age + _READ_DELAY), mature)
        rescues_due = max((age - 1) / (age + _RESCUE_DELAY), mature)
        short = self.short / self.tokens - (1 - reads_due) * miss[0]
        lead = (self.long - self.short) / self.tokens - (1 - rescues_due) * (miss[1] - miss[0])
        lead += _YOUTH_BONUS * self.rescued / self.tokens * _YOUTH / (_YOUTH + self.requests)
        short = self._blended(short, reads_due, prior[0], _PRIOR_WEIGHT)
        return short, short + self._blended(lead, rescues_due, prior[1] - prior[0], _LEAD_WEIGHT)

    def _blended(self, seen: float, due: float, prior: float, weight: float) -> float:
        return (self.requests * seen + weight * prior) / (self.requests * due + weight)

    def add_first_sight(self, tokens: int, miss: Outlook) -> None:
        keep = 1 - 1 / _KIND_MEMORY
        self.requests = self.requests * keep + 1
        self.tokens = self.tokens * keep + tokens
        self.short = self.short * keep + miss[0] * tokens
        self.long = self.long * keep + miss[1] * tokens
        self.rescued *= keep


class _Prefix(Struct, array_like=True, gc=False):
    used_at: float
    kinds: tuple[int, int]  # its kind of position in all traffic, and in its own application
    repeats: bool  # whether its position suggests so, before any evidence
    followers: int  # different blocks that came after it
    short: float = 0
    long: float = 0


class _State(Struct):
    version: int
    prefixes: dict[int, _Prefix]
    kinds: dict[int, _Kind]
    called_at: float = 0
    gap: float = 0  # the usual seconds between calls


class Forecast(NamedTuple):
    outlooks: list[Outlook]  # of each block
    branches: list[int]  # the depths after which prompts have gone different ways
    repeated: int  # the tokens that were sent before, within the longest lifetime


class ReuseStatistics:
    def __init__(self) -> None:
        self._state = _State(1, {}, {})

    def dump(self) -> bytes:
        """Fingerprints and sums, without text."""
        return msgpack.encode(self._state)

    def load(self, saved: bytes) -> None:
        self._state = msgpack.decode(saved, type=_State)

    def note(self, request: Request, rates: Rates, unready: float) -> Forecast:
        """Learn from a request as it arrives, and say what caching its blocks promises.

        A prefix that was sent less than `unready` seconds ago may not be readable yet.
        """
        miss = (1 - rates.cache_write_short / rates.input, 1 - rates.cache_write_long / rates.input)
        self._note_gap(request.time or 0)
        repeated = self._repeated(request, unready)
        known = self._note_repeats(request, 1 - rates.cache_read / rates.input, miss)
        if 0 < len(known) < len(request.path):
            known[-1].followers += 1
        new = self._first_sights(request, len(known))
        forecast = Forecast(
            self._outlooks(known + new, request, miss),
            [depth for depth, prefix in enumerate(known) if prefix.followers > 1],
            repeated,
        )
        # Charged only now, or a block's own write would argue against it before it can be read.
        tokens: Counter[int] = Counter()
        for depth, prefix in enumerate(new, len(known)):
            for key in prefix.kinds:
                tokens[key] += request.offsets[depth] - request.tokens_at(depth - 1)
        for key, count in tokens.items():
            self._state.kinds.setdefault(key, _Kind(born=request.time or 0)).add_first_sight(count, miss)
        self._forget_if_full()
        return forecast

    def _note_gap(self, now: float) -> None:
        state = self._state
        if state.called_at and (gap := min(now - state.called_at, _LONGEST_GAP)) > 0:
            state.gap += (gap - state.gap) / (_GAP_MEMORY if state.gap else 1)
        state.called_at = max(now, state.called_at)

    def _repeated(self, request: Request, unready: float) -> int:
        now, longest, tokens = request.time or 0, request.rules.seconds(request.lifetimes[-1]), 0
        for key, end in zip(request.keys, request.offsets, strict=True):
            if (prefix := self._state.prefixes.get(key)) is None or not unready <= abs(
                now - prefix.used_at
            ) <= longest:
                break
            tokens = end
        return tokens if tokens >= request.rules.minimum else 0

    def _note_repeats(self, request: Request, hit: float, miss: Outlook) -> list[_Prefix]:
        now, prefixes, kinds = request.time or 0.0, self._state.prefixes, self._state.kinds
        short_seconds, long_seconds = request.rules.short_seconds, request.rules.seconds(Lifetime.LONG)
        keep, start, known = 1 - 1 / _PREFIX_MEMORY, 0, []
        for key, end in zip(request.keys, request.offsets, strict=True):
            if (prefix := prefixes.get(key)) is None:
                break
            pause, prefix.used_at = now - prefix.used_at, max(now, prefix.used_at)
            short = hit if pause <= short_seconds else miss[0]
            long = hit if pause <= long_seconds else miss[1]
            prefix.short, prefix.long = prefix.short * keep + short, prefix.long * keep + long
            for kind_key in prefix.kinds:
                if kind := kinds.get(kind_key):
                    kind.short += short * (end - start)
                    kind.long += long * (end - start)
                    if long > short:
                        kind.rescued += (long - short) * (end - start)
            known.append(prefix)
            start = end
        return known

    def _first_sights(self, request: Request, known: int) -> list[_Prefix]:
        path, tip = request.path, request.path[-1]
        turn = min(sum(node.block.role == "assistant" and node.part <= 0 for node in path), 3)
        everywhere = _everywhere(request)
        application = request.keys[0] if known else everywhere + 1
        new = []
        for node in path[known:]:
            position = _position(node, tip, turn)
            repeats = bool(turn) or node.block.level is not Level.MESSAGES
            kinds = (everywhere ^ position, application ^ position)
            new.append(_Prefix(request.time or 0.0, kinds, repeats, followers=int(node is not tip)))
        self._state.prefixes.update(zip(request.keys[known:], new, strict=True))
        return new

    def _outlooks(self, prefixes: list[_Prefix], request: Request, miss: Outlook) -> list[Outlook]:
        @cache
        def of_kinds(keys: tuple[int, ...], outlook: Outlook) -> Outlook:
            for key in keys:
                if kind := self._state.kinds.get(key):
                    outlook = kind.outlook(outlook, request.time or 0, miss, request.rules.short_seconds)
            return outlook

        is_sparse = self._state.gap > _SPARSE_GAP * request.rules.short_seconds
        instructions = _REPEATS_LATE if is_sparse else _REPEATS
        steps = of_kinds((_everywhere(request) ^ _TOOL_STEP, request.keys[0] ^ _TOOL_STEP), _REPEATS)
        is_loop = request.path[0].block.level is Level.TOOLS
        outlooks = []
        for prefix, node in zip(prefixes, request.path, strict=True):
            if node.block.level is not Level.MESSAGES:
                short, long = of_kinds(prefix.kinds, instructions)
            else:
                short, long = of_kinds(prefix.kinds, _REPEATS if prefix.repeats else _ONE_OFF)
                if (
                    is_loop and short > 0 and steps[1] > steps[0]
                ):  # steps last only as long as the turns before them
                    long = max(long, short + steps[1] - steps[0])
            weight = _KIND_WEIGHT / max(short, long, _KIND_WEIGHT)
            outlooks.append((prefix.short + weight * short, prefix.long + weight * long))
        return outlooks

    def _forget_if_full(self) -> None:
        state = self._state
        if len(state.prefixes) > _MOST_PREFIXES:
            by_age = sorted(state.prefixes.items(), key=lambda item: item[1].used_at)
            state.prefixes = dict(by_age[-_MOST_PREFIXES // 2 :])
        if len(state.kinds) > _MOST_KINDS:
            by_use = sorted(state.kinds.items(), key=lambda item: item[1].requests)
            state.kinds = dict(by_use[-_MOST_KINDS // 2 :])


def _everywhere(request: Request) -> int:
    return salt(f"{request.call.provider} {request.call.model}")


def _position(node: Node, tip: Node, turn: int) -> int:
    block = node.block
    is_large = block.size > _LARGE_BYTES
    if block.level is not Level.MESSAGES:
        return salt(f"{block.level} {min(node.index, 4) if block.level is Level.SYSTEM else 0} {is_large}")
    if block.kind in ("tool_call", "tool_result", "thinking"):
        return _TOOL_STEP
    return salt(f"{block.role} {turn} {node.index == tip.index} {node is tip} {is_large}")
