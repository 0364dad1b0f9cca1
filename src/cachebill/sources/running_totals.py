"""Add what Claude Code's own running totals hold beyond its logged calls, such as summaries and side calls.

The difference is added to a logged call, as further passes. That way it is stored once however often the
log is read, and it is dropped if a better record, such as the proxy's, replaces that call.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import astuple, replace

from cachebill.catalog.hosts import maker_of
from cachebill.catalog.names import same_model
from cachebill.core.call import Call
from cachebill.core.identity import SIDE_THREAD, STREAM, TRANSCRIPT, UNLOGGED, is_stand_in, record_key
from cachebill.core.joining import distinct
from cachebill.core.money import Stated
from cachebill.core.usage import Pass, Tokens, Usage, sum_of_tokens
from cachebill.wire.answer import MAX_AMOUNT, Count

_Sums = Counter[tuple[str, str]]  # by model and kind
_KINDS = ("input", "read", "written", "output")  # those that every version states
_PICO = 10**12
# Long prompts can have a higher price, which a sum of short ones must not reach.
_SHORT_PROMPT = 100_000
_MOST_PASSES = 100
_OUTPUT_WEIGHT = 5
Dollars = Annotated[float, Meta(ge=0, le=MAX_AMOUNT)]


class ModelUsage(Struct, rename="camel", gc=False):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_input_tokens: Count = 0
    cache_creation_input_tokens: Count = 0
    long_writes: Count = field(name="cacheCreationEphemeral1hInputTokens", default=None)
    web_search_requests: Count = 0
    usd: Dollars | None = field(name="costUSD", default=None)


class RunningTotal(Struct, gc=False):
    """A transcript's `cost-state` line, or the `result` that ends a printed run."""

    session: str
    models: dict[str, ModelUsage]
    file: str = ""
    # Of a transcript:
    time: float = 0  # of the last call before it
    began: float | None = None  # when counting began; a fork takes this over together with the total
    is_fork: bool = False
    # Of a printed run:
    records: list[str] | None = None  # the `record_key` of each call
    own: Tokens = Tokens()  # the main conversation in this run alone
    most_hidden: int | None = None  # the cached input that its unprinted calls can have; None if unknown


def with_totals(calls: Iterable[Call], totals: list[RunningTotal]) -> Iterable[Call]:
    """The records, plus amended copies of those that the totals add to. Pass whole sessions."""
    if not totals:
        return calls
    calls, sessions = list(calls), {total.session for total in totals}
    settlement = _Settlement([c for c in calls if c.session in sessions and c.source in (TRANSCRIPT, STREAM)])
    for total in sorted((t for t in totals if t.records is None), key=lambda t: (t.time, _size(t))):
        settlement.settle_transcript(total)
    # Printed runs may have no time. A continued total only grows, so its size gives the order.
    for total in sorted((t for t in totals if t.records is not None), key=_size):
        settlement.settle_run(total)
    return [*calls, *settlement.amended.values()]


class _Settlement:
    def __init__(self, records: list[Call]) -> None:
        self._calls = {record_key(call): call for call in distinct(records)}
        self.logged: dict[str, list[Call]] = defaultdict(list)  # each session's transcripts, in time order
        for call in sorted(records, key=_time):
            if call.source == TRANSCRIPT:
                self.logged[call.session].append(call)
        self._ends: Counter[str] = Counter()  # how many of those its totals have covered
        self._settled: set[str] = set()
        self._families: dict[object, list[RunningTotal]] = defaultdict(list)
        self._last_total: dict[str, RunningTotal] = {}
        self._runs: list[RunningTotal] = []
        self._last_call: dict[str, Call] = {}
        self.amended: dict[str, Call] = {}

    def settle_transcript(self, total: RunningTotal) -> None:
        logged = self.logged[total.session]
        # A subagent's calls can follow its parent's last call, but not the first call of the next run.
        end = bisect_right(logged, total.time, key=_time)
        while end < len(logged) and SIDE_THREAD in logged[end].thread:
            end += 1
        start, self._ends[total.session] = self._ends[total.session], end
        calls = self._claim(map(record_key, logged[start:end]))
        family = self._families[total.began or (logged[0].thread if logged else None)]
        previous, self._last_total[total.session] = self._last_total.get(total.session), total
        earlier = [each for each in family if each is previous] or family[::-1]
        # The calls of a run that was killed are in no total, so there may be no exact fit.
        base = _base(total, [previous] if previous else earlier, calls) or _base(total, earlier, [])
        counted = [call for call in calls if _time(call) >= (total.began or 0)]
        if base:
            # A fork's copies are in its parent's total, also where the parent's calls were not read.
            is_parent = base.session != total.session and not self.logged[base.session]
            self._amend(total, base.models, [c for c in calls if not is_parent or _time(c) > base.time])
        elif not (earlier or total.is_fork) or len(counted) < len(calls):
            fits = _covers(total.models, {}, calls)
            self._amend(total, {}, calls if fits or not counted else counted)
        family.append(total)

    def settle_run(self, total: RunningTotal) -> None:
        family, records = self._families[STREAM, total.session], total.records or []
        earlier = family[::-1]
        family.append(total)
        self._runs.append(total)
        calls, logged = self._claim(records), self.logged[total.session]
        if len(calls) < len(set(records)) or (logged and all(map(is_stand_in, calls))):
            return  # a copy of the run, or its transcript, already covers these calls
        if times := [_time(call) for call in calls if call.source == TRANSCRIPT]:
            first, last = min(times), max(times)
            calls += self._claim(record_key(call) for call in logged if first <= _time(call) <= last)
        main = [call for call in calls if SIDE_THREAD not in call.thread]
        model = main[-1].model if main else ""
        if base := _base(total, earlier, calls):
            self._amend(total, base.models, calls)
        elif not _holds_earlier_runs(total, {}, model, calls):
            self._amend(total, {}, calls)
        elif (base := _base(total, self._runs[-2::-1], calls)) and not _holds_earlier_runs(
            total, base.models, model, calls
        ):
            self._amend(total, base.models, calls)  # a fork, which does not name its parent
        else:
            self._amend(replace(total, models={model: model_usage(total.own)}), {}, main)

    def _claim(self, records: Iterable[str]) -> list[Call]:
        """Return the calls that no earlier total has covered, and mark them as covered."""
        new = [key for key in dict.fromkeys(records) if key in self._calls and key not in self._settled]
        self._settled.update(new)
        return [self._calls[key] for key in new]

    def _amend(self, total: RunningTotal, base: dict[str, ModelUsage], calls: list[Call]) -> None:
        if calls:
            main = [call for call in calls if SIDE_THREAD not in call.thread]
            self._last_call[total.session] = (main or calls)[-1]
        if (last := self._last_call.get(total.session)) is None:
            return
        gap = _gap(total.models, base, calls)
        for call in calls:
            if call.usage and call.usage.lower_bound:
                self._usage(call).lower_bound = False
        # A printed run costs what it states, unless Claude Code had to guess another vendor's price.
        is_stated = total.records is not None and all(load_maker(m) == "anthropic" for m in total.models)
        shares: list[tuple[list[Call], int]] = []
        for model in dict.fromkeys(model for model, _ in gap):
            peers = [call for call in calls if call.model == model] or [last]
            size = max(call.tokens.prompt for call in peers)
            states_lifetimes = any(each.long_writes is not None for each in total.models.values())
            _add_gap(self._usage(peers[-1]), gap, model, size, states_lifetimes)
            shares.append((peers, gap[model, "usd"]))
        for peers, amount in shares:
            if is_stated and amount:
                _share_out(amount, list(map(self._usage, peers)))

    def _usage(self, call: Call) -> Usage:
        if (key := record_key(call)) not in self.amended:
            self.amended[key] = replace(call, usage=replace(call.usage or Usage(Tokens())))
        return self.amended[key].usage  # type: ignore[return-value]


@lru_cache(maxsize=256)
def load_maker(model: str) -> str:
    """Claude Code can be pointed at other vendors' models."""
    maker = maker_of(model)
    return maker.id if maker else "anthropic"


def _time(call: Call) -> float:
    return call.started or 0


def _size(total: RunningTotal) -> int:
    return sum(_counts(each)[kind] for each in total.models.values() for kind in _KINDS)


def _base(total: RunningTotal, earlier: list[RunningTotal], calls: list[Call]) -> RunningTotal | None:
    """The earlier total that this one continues: the difference must cover the calls since then."""
    return next((each for each in earlier if each.models and _covers(total.models, each.models, calls)), None)


def _covers(models: dict[str, ModelUsage], base: dict[str, ModelUsage], calls: list[Call]) -> bool:
    return all(n >= 0 for (_, kind), n in _difference(models, base, calls).items() if kind in _KINDS)


def _holds_earlier_runs(
    total: RunningTotal, base: dict[str, ModelUsage], model: str, calls: list[Call]
) -> bool:
    gap = _gap(total.models, base, calls)
    return total.most_hidden is not None and gap[model, "read"] + gap[model, "written"] > total.most_hidden


def _gap(models: dict[str, ModelUsage], base: dict[str, ModelUsage], calls: list[Call]) -> _Sums:
    return +_difference(models, base, calls)


def _difference(models: dict[str, ModelUsage], base: dict[str, ModelUsage], calls: list[Call]) -> _Sums:
    """The total minus its base and the calls. Totals name the requested model, and calls the served one."""
    passes: dict[str, list[Tokens]] = defaultdict(list)
    searches: Counter[str] = Counter()
    for call in calls:
        if usage := call.usage:
            for each in usage.passes or (Pass("message", usage.tokens),):
                passes[each.model or call.model].append(each.tokens)
            if usage.extras:
                searches[call.model] += usage.extras.get("web_search", 0)
    names = {name: _served_as(name.partition("[")[0], passes) for name in {*models, *base}}
    if passes.keys() - set(names.values()):  # a relay answered with other models, so only sums compare
        names = dict.fromkeys([*names, *passes], calls[-1].model)
    logged = {name: model_usage(sum_of_tokens(each), searches[name]) for name, each in passes.items()}
    sums: _Sums = Counter()
    for sign, part in ((1, models), (-1, base), (-1, logged)):
        for name, usage_of_model in part.items():
            for kind, count in _counts(usage_of_model).items():
                sums[names.get(name, name), kind] += sign * count
    return sums


def _served_as(name: str, served: Iterable[str]) -> str:
    return name if name in served else next((each for each in served if same_model(name, each)), name)


def model_usage(tokens: Tokens, searches: int = 0) -> ModelUsage:
    output = tokens.output + tokens.reasoning
    return ModelUsage(
        tokens.input, output, tokens.cache_read, tokens.written, tokens.cache_write_long, searches
    )


def _counts(usage: ModelUsage) -> dict[str, int]:
    *counts, usd = astuple(usage)
    kinds = ("input", "output", "read", "written", "long", "searches")
    return {kind: n or 0 for kind, n in zip(kinds, counts, strict=True)} | {"usd": round((usd or 0) * _PICO)}


def _add_gap(usage: Usage, gap: _Sums, model: str, size: int, states_lifetimes: bool) -> None:
    fresh, read, written, output = (gap[model, kind] for kind in _KINDS)
    if fresh or read or written or output:
        like_the_call = written if usage.tokens.cache_write_long else 0
        long = min(gap[model, "long"], written) if states_lifetimes else like_the_call
        tokens = Tokens(fresh, read, written - long, long, output)
        usage.passes = (usage.passes or (Pass("message", usage.tokens),)) + in_passes(
            UNLOGGED, tokens, model, size
        )
        usage.tokens += tokens
    if searches := gap[model, "searches"]:
        usage.extras = dict(Counter(usage.extras) + Counter(web_search=searches))


def in_passes(kind: str, tokens: Tokens, model: str, size: int = 0) -> tuple[Pass, ...]:
    """Split the sum of several calls into equal passes, each at most about as long as a call of `size`."""
    parts = min(tokens.prompt // max(size, _SHORT_PROMPT) + 1, _MOST_PASSES)
    return tuple(
        Pass(kind, Tokens(*[(count + part) // parts for count in astuple(tokens)]), model)
        for part in range(parts)
    )


def _share_out(picodollars: int, usages: list[Usage]) -> None:
    weights = [
        int(u.tokens.weighted_input) + _OUTPUT_WEIGHT * (u.tokens.output + u.tokens.reasoning) + 1
        for u in usages
    ]
    left = sum(weights)
    for usage, weight in zip(usages, weights, strict=True):
        share = picodollars * weight // left
        picodollars, left = picodollars - share, left - weight
        usage.stated = Stated((usage.stated.amount if usage.stated else 0) + Decimal(share) / _PICO, "USD")
