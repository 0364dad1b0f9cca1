"""A call as the cache model takes it: blocks measured in tokens, and keyed as its host would."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf

from msgspec import Struct, msgpack, structs
from xxhash import xxh3_64_intdigest

from cachebill.cache.thresholds import NOTABLE_TOKENS, SIZE_ERROR
from cachebill.catalog.cache_rules import CacheRules, Family, rules_for
from cachebill.catalog.efforts import efforts_for
from cachebill.core.call import Call
from cachebill.core.identity import WITHOUT_ADDRESS
from cachebill.core.miss import Cause
from cachebill.core.prompt import Level, Lifetime, Marker, MarkerPlan, Node
from cachebill.core.usage import Tokens

# For requests that were never sent, and so have no count to scale to.
BYTES_PER_TOKEN = 4
# The count of a shorter prompt is mostly framing.
_TELLING_BYTES = 2000


class Observed(Struct, gc=False):
    """How a recorded call's real read departed from the model's. Every scenario inherits the departure."""

    read: int
    expected: int  # what the model reads as the call was sent, knowing only the calls in the log
    missed: bool = False  # the host gave clearly less than that
    by_own_fault: bool = False  # its fault cost more than the model knows, so a repair ends that miss
    warm_keys: list[int] = []  # the prefix that it read although no call in the log had left it
    hit_rate: float = 1  # the share of any further tokens that this host can be trusted to read


@dataclass(slots=True)
class Request:
    """Replay varies one with `dataclasses.replace`."""

    call: Call
    rules: CacheRules
    path: list[Node]
    offsets: list[int]  # tokens up to and including each block
    total: int
    plan: MarkerPlan
    settings: dict[str, str]
    upstream: str
    time: float | None
    answers_at: float  # when what it writes becomes readable
    sees_until: float  # it reads only what was readable by then
    counted: tuple[int, ...] = ()  # the offsets that a provider has stated; the others are estimates
    warm: int = 0  # the leading blocks that counts prove were cached, by calls that the log does not show
    observed: Observed | None = None

    ids: list[int] = field(init=False)  # of each prefix, as the model sees it
    keys: list[int] = field(init=False)  # the same, within one cache and under its settings
    root_key: int = field(init=False)
    marks: list[Marker] = field(init=False)  # where entries are written

    def __post_init__(self) -> None:
        call, path = self.call, self.path
        self.ids = _ids_without_old_thinking(path) if self.rules.strips_thinking else [n.id for n in path]
        scope = f"{call.provider} {call.account} {call.model} {self.upstream}"
        breakers = self.rules.breakers
        salts = _salts(scope, *[(item, breakers.get(item[0])) for item in self.settings.items()])
        self.root_key = salts[0]
        self.keys = [id_ ^ salts[node.block.level] for id_, node in zip(self.ids, path, strict=True)]
        self.marks = marks_of(self.plan, path, self.rules)

    def replan(self, plan: MarkerPlan) -> None:
        self.plan, self.marks = plan, marks_of(plan, self.path, self.rules)

    def settings_up_to(self, level: Level, settings: dict[str, str]) -> list[tuple[str, str]]:
        """Those of `settings` that entries at `level` depend on."""
        breakers = self.rules.breakers
        return [item for item in sorted(settings.items()) if _LEVELS[breakers.get(item[0])] <= level]

    def tokens_at(self, depth: int, next_bytes: int = 0) -> int:
        """Tokens up to block `depth` (-1: none), and `next_bytes` into the following one."""
        start = self.offsets[depth] if depth >= 0 else 0
        if not next_bytes:
            return start
        size = max(self.path[depth + 1].block.size, next_bytes)
        return start + (self.offsets[depth + 1] - start) * next_bytes // size

    def doubt(self, tokens: int) -> int:
        """How far an estimated offset may be from the truth."""
        return int(SIZE_ERROR * min(abs(tokens - known) for known in (0, self.total, *self.counted)))

    def margin(self, tokens: int) -> int:
        """How far a read may lie from an expected one of `tokens` through rounding and estimates alone."""
        rules = self.rules
        return NOTABLE_TOKENS + rules.step_tokens + rules.uncached_tail + self.doubt(tokens)

    def unchanged_blocks(self, keys: list[int]) -> int:
        """How many of its leading blocks have these keys."""
        pairs = enumerate(zip(self.keys, keys, strict=False))
        return next((depth for depth, (a, b) in pairs if a != b), min(len(self.keys), len(keys)))

    @property
    def asks_for_caching(self) -> bool:
        return bool((self.plan.markers or self.plan.automatic) and self.rules.max_markers)

    @property
    def lifetimes(self) -> tuple[Lifetime, ...]:
        return self.rules.lifetimes(self.call.prompt.dialect if self.call.prompt else "")


_LEVELS: dict[str | None, float] = {None: inf, "nothing": inf} | {
    level.name.lower(): level for level in Level
}


@lru_cache(maxsize=4096)
def salt(scope: str) -> int:
    return xxh3_64_intdigest(scope.encode(errors="replace")) >> 3


@lru_cache(maxsize=4096)
def _salts(scope: str, *settings: tuple[tuple[str, str], str | None]) -> list[int]:
    """For each level. Each setting comes with the first level that depends on it."""
    up_to = (sorted(item for item, first in settings if _LEVELS[first] <= level) for level in Level)
    return [salt(f"{scope} {items}") for items in up_to]


def rules_of(call: Call) -> CacheRules:
    """The host's rules for the model, in the call's API and under the retention that its answer states."""
    rules = rules_for(call.provider, call.model, call.started)
    if call.prompt and call.prompt.dialect in rules.uncached_dialects:
        has_cached = call.tokens.cache_read or call.tokens.written
        if not has_cached and call.source not in WITHOUT_ADDRESS:
            return structs.replace(rules, max_markers=0)
    if call.usage and not rules.marked and (stated := rules.retentions.get(call.usage.retention)):
        return structs.replace(rules, short_seconds=stated[0], lingers_seconds=stated[1])
    return rules


def marks_of(plan: MarkerPlan, path: list[Node], rules: CacheRules) -> list[Marker]:
    """The request's own markers, and the one that the provider places."""
    if not rules.marked or not rules.max_markers:
        return []
    marks = list(plan.markers)
    if rules.family is Family.MESSAGE_ENDS:
        lifetime = None if plan.explicit_only else plan.automatic or Lifetime.SHORT
        eligible = (node for node in reversed(path) if node.block.role != "assistant")
    else:
        lifetime = plan.automatic
        eligible = (node for node in reversed(path) if node.block.kind != "thinking" and node.block.size)
    if lifetime and (last := next(eligible, None)) and not (marks and marks[-1].depth >= last.depth):
        marks.append(Marker(last.depth, lifetime))
    if rules.lifetimes_are_separate:
        # A long marker covers the earlier ones too.
        covered = last_long_depth(marks)
        marks = [Marker(mark.depth, Lifetime.LONG) if mark.depth < covered else mark for mark in marks]
    return marks[-rules.max_markers :] if rules.family is Family.MESSAGE_ENDS else marks


def last_long_depth(marks: list[Marker]) -> int:
    return max((mark.depth for mark in marks if mark.lifetime is Lifetime.LONG), default=-1)


def _ids_without_old_thinking(path: list[Node]) -> list[int]:
    """Dropping a thinking block makes every prefix after it another one."""
    last_turn = next(
        (n.depth for n in reversed(path) if n.block.role == "user" and n.block.kind == "text"), 0
    )
    ids, dropped = [], 0
    for node in path:
        dropped += node.block.kind == "thinking" and node.depth < last_turn
        ids.append(node.id + dropped)
    return ids


class TokenEstimator:
    """Measures blocks in tokens: by size, scaled between the counts that providers have stated."""

    def __init__(self) -> None:
        self._counts: dict[str, dict[int, int]] = {}  # per model, by prefix
        self._density: dict[str, float] = {}  # per model, tokens per byte
        self._marked: set[int] = set()  # the prefixes that have carried a marker

    def __len__(self) -> int:
        return sum(map(len, self._counts.values())) + len(self._marked)

    def dump(self) -> bytes:
        return msgpack.encode((self._counts, self._density, self._marked))

    def load(self, saved: bytes) -> None:
        shape = tuple[dict[str, dict[int, int]], dict[str, float], set[int]]
        self._counts, self._density, self._marked = msgpack.decode(saved, type=shape)

    def request(self, call: Call, total: int | None = None) -> Request:
        """`call` must have a prompt. Its own cache counts are not used."""
        prompt = call.prompt
        assert prompt
        path = prompt.tip.path()
        counts = self._counts.setdefault(call.model, {})
        known = [(node.depth, counts[node.id]) for node in path if node.id in counts]
        if total is None:
            total = context_tokens(call).prompt or self._guess_total(call.model, path, known)
        offsets, counted = _interpolate(path, known, total)

        settings = prompt.settings
        if settings.get("effort") == efforts_for(call.provider, call.model).default:
            settings = {name: value for name, value in settings.items() if name != "effort"}
        time = call.started
        return Request(
            call,
            rules_of(call),
            path,
            offsets,
            total,
            prompt.plan,
            settings,
            call.upstream,
            time,
            answers_at=-inf if time is None else time + (call.first_byte_ms or 0) / 1000,
            sees_until=inf if time is None else time,
            counted=counted,
        )

    def _guess_total(self, model: str, path: list[Node], known: list[tuple[int, int]]) -> int:
        start, tokens = (path[known[-1][0]].end, known[-1][1]) if known else (0, 0)
        return max(tokens + int((path[-1].end - start) * self._density.get(model, 1 / BYTES_PER_TOKEN)), 1)

    def learn(self, request: Request, tokens: Tokens) -> None:
        """Note the offsets that the billed counts give away."""
        counts = self._counts.setdefault(request.call.model, {})
        path, marks = request.path, request.marks
        if not tokens.prompt or request.call.is_uncounted or not is_plain(request.call):
            return
        counts.setdefault(path[-1].id, tokens.prompt)
        if path[-1].end > _TELLING_BYTES:
            self._density[request.call.model] = tokens.prompt / path[-1].end
        if not marks or not (cached := tokens.cache_read + tokens.written):
            return
        if request.rules.family is Family.MARKERS or tokens.written or request.plan.explicit_only:
            counts[path[marks[-1].depth].id] = cached
        long_marks = [mark for mark in marks[:-1] if mark.lifetime is Lifetime.LONG]
        if long_marks and tokens.cache_write_long and tokens.cache_write_short:
            counts[path[long_marks[-1].depth].id] = tokens.cache_read + tokens.cache_write_long
        self._marked.update(path[mark.depth].id for mark in marks)
        read = tokens.cache_read
        if 0 < read < cached and read not in request.counted:
            # The read ended at an entry that no count has measured yet, so at some call's marker.
            marked = (node.depth for node in path if node.id in self._marked)
            depth = min(marked, key=lambda at: abs(request.offsets[at] - read))
            if path[depth].id not in counts and abs(request.offsets[depth] - read) < read:
                counts[path[depth].id] = read


def measured(calls: Iterable[Call]) -> Callable[[Call], Request]:
    """A way to turn each of these calls into a request, with the offsets that all of them reveal."""
    estimator = TokenEstimator()
    bursts: dict[tuple[str, float], float] = {}  # by a parallel call's id and start: the first one's start
    for call in calls:
        estimator.learn(estimator.request(call), context_tokens(call))
        if (miss := call.miss) and miss.cause is Cause.PARALLEL_START and call.started is not None:
            previous = round(call.started - (miss.pause or 0), 3)
            bursts[call.id, round(call.started, 3)] = bursts.get((miss.earlier_id, previous), previous)

    def request(call: Call) -> Request:
        sent = estimator.request(call)
        if bursts and (first := bursts.get((call.id, round(call.started or 0, 3)))):
            sent.sees_until = first - 1e-2
        return sent

    return request


def is_modelled(call: Call) -> bool:
    """Whether the model can replay the call: it shows its whole prompt, and its size."""
    return bool(call.prompt and not call.prompt.held_by_server and call.tokens.prompt)


def context_tokens(call: Call) -> Tokens:
    """The counts of the pass that was given the request's prompt."""
    for one in call.usage.passes if call.usage else ():
        if one.kind != "advisor":
            return one.tokens
    return call.tokens


def is_plain(call: Call) -> bool:
    """Whether the counts describe the request's prompt and nothing more."""
    usage = call.usage
    ran_tools = usage and usage.extras and any(not name.endswith("tokens") for name in usage.extras)
    return not ran_tools and not (call.prompt and call.prompt.held_by_server)


def _interpolate(
    path: list[Node], known: list[tuple[int, int]], total: int
) -> tuple[list[int], tuple[int, ...]]:
    offsets: list[int] = []
    counted = []
    start_tokens = start_bytes = 0
    for depth, tokens in [*known, (len(path) - 1, total)]:
        if depth < len(offsets) or not start_tokens <= tokens <= total:
            continue
        per_byte = (tokens - start_tokens) / (path[depth].end - start_bytes or 1)
        for node in path[len(offsets) : depth]:
            offsets.append(start_tokens + int((node.end - start_bytes) * per_byte))
        offsets.append(tokens)
        counted.append(tokens)
        start_tokens, start_bytes = tokens, path[depth].end
    return offsets, tuple(counted)
