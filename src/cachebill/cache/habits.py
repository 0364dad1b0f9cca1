"""What the autopilot learns: for each prefix, and each kind of position, what caching would have saved.

Every use of a prefix adds to two running sums: what a short and a long lifetime would have saved
against no cache, in units of its fresh price. The leader is followed. A prefix seen for the first
time has no sums yet, so it takes the average of the earlier prefixes in its kind of position.
"""

from msgspec import Struct, msgpack

from cachebill.cache.request import Request, salt
from cachebill.core.prompt import Level, Lifetime, Node
from cachebill.core.usage import Rates

_MOST_PREFIXES = 200_000
_MOST_KINDS = 20_000
# Old evidence fades, so that a change in the traffic wins within some dozens of calls.
_PREFIX_MEMORY = 0.97
_KIND_MEMORY = 200  # prefixes
_LARGE_BYTES = 2000
# With no evidence, instructions and running conversations are taken to repeat soon, and questions not.
_REPEATS, _ONE_OFF = (0.5, -0.3), (-0.1, -0.9)
_PRIOR_WEIGHT = 0.5  # in prefixes


class _Kind(Struct, array_like=True, gc=False):
    prefixes: float = 0
    tokens: float = 0
    short: float = 0  # the sums of its prefixes, weighted by tokens
    long: float = 0

    def mean(self, prior: tuple[float, float]) -> tuple[float, float]:
        if not self.tokens:
            return prior
        trust = self.prefixes / (self.prefixes + _PRIOR_WEIGHT)
        short, long = self.short / self.tokens, self.long / self.tokens
        return trust * short + (1 - trust) * prior[0], trust * long + (1 - trust) * prior[1]


class Prefix(Struct, array_like=True, gc=False):
    used_at: float
    kinds: tuple[int, int]  # its kind of position in all traffic, and in its own application
    expected_short: float  # what its kind promised when it was first seen
    expected_long: float
    short: float = 0
    long: float = 0
    followers: int = 0  # different blocks that came after it


class _State(Struct):
    version: int
    prefixes: dict[int, Prefix]
    kinds: dict[int, _Kind]


class Habits:
    def __init__(self) -> None:
        self._state = _State(1, {}, {})

    def dump(self) -> bytes:
        """Fingerprints and sums, without text."""
        return msgpack.encode(self._state)

    def load(self, saved: bytes) -> None:
        self._state = msgpack.decode(saved, type=_State)

    def note(self, request: Request, rates: Rates) -> list[Prefix]:
        """Learn from a request as it arrives. Returns the record of each of its prefixes."""
        now = request.time if request.time is not None else 0.0
        rules, prefixes, kinds = request.rules, self._state.prefixes, self._state.kinds
        hit = 1 - rates.cache_read / rates.input
        miss_short, miss_long = (
            1 - rates.cache_write_short / rates.input,
            1 - rates.cache_write_long / rates.input,
        )
        records: list[Prefix] = []
        start = 0
        for key, end in zip(request.keys, request.offsets, strict=True):
            if (record := prefixes.get(key)) is None:
                break
            pause, record.used_at = now - record.used_at, now
            short = hit if pause <= rules.short_seconds else miss_short
            long = hit if pause <= rules.seconds(Lifetime.LONG) else miss_long
            record.short = record.short * _PREFIX_MEMORY + short
            record.long = record.long * _PREFIX_MEMORY + long
            for kind_key in record.kinds:
                if kind := kinds.get(kind_key):
                    kind.short += short * (end - start)
                    kind.long += long * (end - start)
            records.append(record)
            start = end
        if 0 < len(records) < len(request.path):
            records[-1].followers += 1
        records += self._first_sights(request, len(records), now, (miss_short, miss_long))
        if len(prefixes) > _MOST_PREFIXES or len(kinds) > _MOST_KINDS:
            self._forget()
        return records

    def _first_sights(
        self, request: Request, known: int, now: float, miss: tuple[float, float]
    ) -> list[Prefix]:
        path, kinds = request.path, self._state.kinds
        turn = min(sum(node.block.role == "assistant" and node.part <= 0 for node in path), 3)
        everywhere = salt(f"{request.call.provider} {request.call.model}")
        application = request.keys[0] if known else everywhere + 1
        expectations: dict[int, tuple[float, float]] = {}
        records = []
        for node in path[known:]:
            position = _position(node, path[-1], turn)
            own = (everywhere ^ position, application ^ position)
            if position not in expectations:
                prior = _REPEATS if turn or node.block.level is not Level.MESSAGES else _ONE_OFF
                for key in own:
                    prior = kinds.setdefault(key, _Kind()).mean(prior)
                expectations[position] = prior
            tokens = request.offsets[node.depth] - request.tokens_at(node.depth - 1)
            for key in own:
                _add_first_sight(kinds[key], tokens, miss)
            record = Prefix(now, own, *expectations[position], followers=int(node is not path[-1]))
            self._state.prefixes[request.keys[node.depth]] = record
            records.append(record)
        return records

    def _forget(self) -> None:
        """Keep the half that was used last."""
        state = self._state
        recent = sorted(state.prefixes.items(), key=lambda item: item[1].used_at)[-_MOST_PREFIXES // 2 :]
        state.prefixes = dict(recent)
        if len(state.kinds) > _MOST_KINDS:
            common = sorted(state.kinds.items(), key=lambda item: item[1].prefixes)[-_MOST_KINDS // 2 :]
            state.kinds = dict(common)


def _add_first_sight(kind: _Kind, tokens: int, miss: tuple[float, float]) -> None:
    keep = 1 - 1 / _KIND_MEMORY
    kind.prefixes = kind.prefixes * keep + 1
    kind.tokens = kind.tokens * keep + tokens
    kind.short = kind.short * keep + miss[0] * tokens
    kind.long = kind.long * keep + miss[1] * tokens


def _position(node: Node, tip: Node, turn: int) -> int:
    block = node.block
    is_large = block.size > _LARGE_BYTES
    if block.level is not Level.MESSAGES:
        return salt(f"{block.level} {min(node.index, 4) if block.level is Level.SYSTEM else 0} {is_large}")
    in_last_message = node.index == tip.index
    return salt(f"{block.role} {block.kind} {turn} {in_last_message} {node is tip} {is_large}")
