"""Change a request's markers where the traffic before it shows that this pays, and measure the saving.

Three models of the provider's cache run side by side: with the requests as they were sent, as the
application wrote them, and as the planner would send them if it had a free hand. The last is the trial.
"""

from copy import copy
from dataclasses import dataclass
from math import inf
from secrets import randbits
from typing import TypeVar
from zlib import crc32

from msgspec import Struct, msgpack
from msgspec.structs import replace

from cachebill.cache.model.prompt_cache import Hit, PromptCache
from cachebill.cache.model.request import Request, TokenEstimator, salt
from cachebill.cache.optimize.counterfactual import Outcome
from cachebill.cache.optimize.holds import HOLD_SECONDS
from cachebill.cache.optimize.planner import MINIMUM_SLACK, Planner
from cachebill.cache.optimize.reuse import Forecast, ReuseStatistics
from cachebill.cache.optimize.scorecard import Permission, Scorecard
from cachebill.cache.optimize.summary import Summary, chain_of
from cachebill.core.call import Call
from cachebill.core.money import Money
from cachebill.core.prompt import Level, Marker, MarkerPlan
from cachebill.core.usage import Rates, Tokens

T = TypeVar("T")

_SWEEP_EVERY = 2000  # decisions
_MOST_COUNTS = 200_000
_MOST_REMEMBERED = 5000
# One conversation in this many keeps its markers, so that the counts go on showing who else reads them.
_CONTROL_EVERY = 16
_CONTROL_SECONDS = 86_400  # after which other prompts are chosen


@dataclass(eq=False, slots=True)
class Decision:
    id: int
    request: Request  # with the chosen plan
    written: Request
    scorecard: Scorecard
    expected: Hit
    is_sure_to_read: bool
    trial: tuple[MarkerPlan, Hit] | None
    written_hit: Hit | None = None
    was_held: bool = False

    @property
    def plan(self) -> MarkerPlan:
        return self.request.plan

    @property
    def reads(self) -> int | None:
        """The key of the entry that it counts on."""
        return self.request.keys[self.expected.depth] if self.expected.tokens else None

    @property
    def writes(self) -> list[int]:
        """The keys of the entries that it makes."""
        request, least = self.request, MINIMUM_SLACK * self.request.rules.minimum
        depths = (mark.depth for mark in request.marks if mark.depth > self.expected.depth)
        return [request.keys[depth] for depth in depths if request.offsets[depth] >= least]


class _Records(Struct):
    scorecards: dict[int, Scorecard] = {}
    heard: dict[int, None] = {}  # the ids of the latest calls, which the journal may repeat
    # For each set of tools that a switch has sorted, the application's one spelling of it, or 0 for many.
    spellings: dict[int, int] = {}
    decisions: int = 0
    now: float = 0
    answer_seconds: float = HOLD_SECONDS  # until the latest answer began


class Autopilot:
    """It sees only the past: its own calls, and those that other workers have told it of."""

    def __init__(self, will_remember: bool = True) -> None:
        """`will_remember` says that later calls are sure to learn from the first."""
        self._will_remember = will_remember
        self.is_cut_off = False  # from other workers, who may be reading what its markers write
        self.reuse = ReuseStatistics()
        self._sent, self._written, self._trial = PromptCache(), PromptCache(), PromptCache()
        self._estimator = TokenEstimator()
        self._records = _Records()
        self._unanswered: dict[int, Decision] = {}
        self._failed: dict[int, MarkerPlan] = {}  # by the key of the whole prompt

    def decide(
        self,
        call: Call,
        rates: Rates,
        written: Call | None = None,
        plan: MarkerPlan | None = None,
        may_wait: bool = True,
    ) -> Decision:
        """`call` has no answer yet. `written` is the call before other switches, and `plan` is imposed.

        `may_wait` says that the call can be held for an entry that another is writing.
        """
        request = self._estimator.request(call)
        request.sees_until = inf  # a call waits for an entry that is still being written
        if request.time is not None and call.first_byte_ms is None:
            request.answers_at = request.time + self._records.answer_seconds
        unready = 0 if may_wait else self._records.answer_seconds
        as_written = self._estimator.request(written) if written else copy(request)
        scorecard = self._records.scorecards.get(style := _style(request)) or Scorecard()
        _remember(self._records.scorecards, style, scorecard)
        seen = copy(request)  # without the entries that will not be ready for it
        if not may_wait and request.time is not None:
            seen.sees_until = request.time
        id_, trial = randbits(63), None
        if (earlier := self._failed.pop(request.keys[-1], None)) is not None:
            plan = earlier if plan is None else plan  # a retry is no sign that prompts repeat
        elif call.prompt and request.rules.takes_markers(call.prompt.dialect):
            forecast = self.reuse.note(request, rates, unready)
            trial = self._try(copy(seen), forecast)
            if plan is None:
                plan = self._plan(id_, seen, forecast, scorecard, rates)
        if plan is not None:
            request.replan(plan)
            seen.replan(plan)
        ready, expected = self._sent.lookup(seen), _served(self._sent, request)
        is_sure = expected.tokens > 0 and expected == ready
        decision = Decision(id_, request, as_written, scorecard, expected, is_sure, trial)
        _remember(self._unanswered, decision.id, decision)
        self._tidy(request.time)
        return decision

    def _plan(
        self, id_: int, request: Request, forecast: Forecast, scorecard: Scorecard, rates: Rates
    ) -> MarkerPlan:
        sure_gain = forecast.repeated * (rates.input - rates.cache_read)
        permission = scorecard.permission(bool(request.marks), sure_gain, request.total * rates.input)
        if permission is Permission.NONE:
            return request.plan
        if permission is Permission.REPLACE and request.marks and (self.is_cut_off or _is_control(request)):
            permission = Permission.LENGTHEN
        planner = Planner(request, forecast, self._sent.longest_entry(request), self._sent)
        # A job that forgets all after each call would lose the same bet every time.
        will_learn = self._will_remember or self._records.decisions
        if permission is Permission.READ and scorecard.may_bet and will_learn:
            markers = tuple(Marker(marker.depth) for marker in planner.plan().markers)
            scorecard.bets -= bool(markers)
            return replace(request.plan, markers=markers)
        plan, as_written = planner.plan(permission), self._cost(request, request.plan, rates)
        fee = self._cost(request, plan, rates) - as_written
        if fee <= 0 or scorecard.reserve(id_, fee, as_written, request.time or 0):
            return plan
        # Reading is free, unless the entry is not ready.
        reading = request.plan if request.marks else planner.plan(Permission.READ)
        return reading if self._cost(request, reading, rates) <= as_written else request.plan

    def _cost(self, request: Request, plan: MarkerPlan, rates: Rates) -> Money:
        (planned := copy(request)).replan(plan)
        return rates.input_cost(self._sent.expect(planned))

    def _try(self, request: Request, forecast: Forecast) -> tuple[MarkerPlan, Hit]:
        request.replan(Planner(request, forecast, self._trial.longest_entry(request), self._trial).plan())
        return request.plan, _served(self._trial, request)

    def abandon(self, decision: Decision) -> None:
        """The provider answered with an error."""
        decision.scorecard.release(decision.id)
        self._unanswered.pop(decision.id, None)
        _remember(self._failed, decision.request.keys[-1], decision.plan)

    def settle(self, decision: Decision, tokens: Tokens, rates: Rates, first_byte_ms: float | None) -> Money:
        """Learn from the answer's counts. Returns the input cost as written, minus that as sent."""
        _remember(self._records.heard, decision.id, None)
        self._records.answer_seconds = min((first_byte_ms or 0) / 1000, HOLD_SECONDS)
        self._estimator.learn(decision.request, tokens)
        sent = self._estimator.request(decision.request.call, tokens.prompt)
        is_rewritten = decision.written.call is not sent.call
        written = (
            self._estimator.request(decision.written.call, tokens.prompt) if is_rewritten else copy(sent)
        )
        sent.replan(decision.plan)
        decision.request, decision.written = sent, written
        hit = self._written_hit(decision, (first_byte_ms or 0) / 1000)
        outcome = Outcome(sent, decision.expected, tokens)
        counts = outcome.as_written(written, hit, self._has_one_spelling(sent, written))
        saving = rates.input_cost(counts) - rates.input_cost(tokens)
        decision.scorecard.release(decision.id)
        decision.scorecard.add_result(rates.input_cost(counts), saving, outcome.read_from_others)
        if decision.is_sure_to_read:
            decision.scorecard.last_read_missed = outcome.missed
        if decision.trial:
            (trial := copy(sent)).replan(decision.trial[0])
            seconds = max((sent.rules.seconds(mark.lifetime) for mark in written.marks), default=0)
            trial_counts = outcome.on_trial(trial, decision.trial[1])
            decision.scorecard.add_trial(counts, trial_counts, rates, sent.time or 0, seconds)
        return saving

    def _written_hit(self, decision: Decision, answer_seconds: float) -> Hit:
        """Found as late as can be, when more of the other workers' calls are known, but in order of start."""
        self._unanswered.pop(decision.id, None)
        started = decision.written.time or 0
        earlier = [one for one in self._unanswered.values() if (one.written.time or 0) <= started]
        for one in [*earlier, decision]:
            self._unanswered.pop(one.id, None)
            if one.written_hit is None:
                request = one.written
                if request.time is not None:
                    request.answers_at = request.time + (answer_seconds if one is decision else HOLD_SECONDS)
                    # Without a hold, the counts show whether the entry was ready.
                    request.sees_until = request.time if one.was_held else inf
                one.written_hit = _served(self._written, request)
        return decision.written_hit or Hit()

    def _has_one_spelling(self, sent: Request, written: Request) -> bool:
        if sent.call is written.call or not (tools := sum(n.block.level is Level.TOOLS for n in sent.path)):
            return True
        ours, theirs = sent.path[tools - 1], written.path[tools - 1]
        known = self._records.spellings.get(ours.id, theirs.id)
        _remember(self._records.spellings, ours.id, known if known == theirs.id else 0)
        return known == theirs.id

    def learn(self, summary: Summary) -> Request | None:
        """Take in a ping or another worker's call. Returns it as sent, unless it is a ping or known."""
        if summary.id in self._records.heard:
            return None
        _remember(self._records.heard, summary.id, None)
        call = summary.call(summary.chain)
        if summary.is_ping:
            (request := self._estimator.request(call)).replan(summary.plan)
            self._sent.serve(request)
            return None
        written = summary.call(summary.written) if summary.written else None
        decision = self.decide(call, summary.rates, written, summary.plan, summary.was_held)
        del self._unanswered[decision.id]
        decision.id, decision.was_held = summary.id, summary.was_held
        self.settle(decision, summary.tokens, summary.rates, summary.first_byte_ms)
        return decision.request

    def dump(self) -> list[bytes]:
        """All but `reuse`."""
        caches = [cache.dump(self._records.now) for cache in (self._sent, self._written, self._trial)]
        return [msgpack.encode(self._records), self._estimator.dump(), *caches]

    def load(self, saved: list[bytes]) -> None:
        self._records = msgpack.decode(saved[0], type=_Records)
        self._estimator.load(saved[1])
        for cache, part in zip((self._sent, self._written, self._trial), saved[2:], strict=True):
            cache.load(part)

    def _tidy(self, now: float | None) -> None:
        records = self._records
        records.decisions += 1
        records.now = now or records.now
        if records.decisions % _SWEEP_EVERY == 0:
            for cache in (self._sent, self._written, self._trial):
                cache.sweep(records.now)
            if len(self._estimator) > _MOST_COUNTS:
                self._estimator = TokenEstimator()


def summary_of(decision: Decision, tokens: Tokens, rates: Rates, first_byte_ms: float | None) -> Summary:
    call, written = decision.request.call, decision.written.call
    who = (decision.id, call.started, call.provider, call.model, call.account)
    chains = (chain_of(call), None if written is call else chain_of(written))
    return Summary(*who, *chains, decision.plan, tokens, rates, first_byte_ms, decision.was_held)


def _served(cache: PromptCache, request: Request) -> Hit:
    cache.settle(request, hit := cache.lookup(request))
    return hit


def _style(request: Request) -> int:
    """Tells applications apart by where they put their markers, since their text may never repeat."""
    places = {(request.path[mark.depth].block.level.name, mark.lifetime.name) for mark in request.marks}
    return salt(f"{request.call.provider} {request.call.model} {sorted(places)}")


def _is_control(request: Request) -> bool:
    """The hash is unkeyed, so that workers with different ledgers choose the same prompts."""
    marked = request.path[: request.marks[-1].depth + 1]
    node = next((node for node in marked if node.block.level is Level.MESSAGES), marked[-1])
    day = int(request.time or 0) // _CONTROL_SECONDS
    return ((crc32(node.block.text) if node.block.text else node.id) + day) % _CONTROL_EVERY == 0


def _remember(latest: dict[int, T], key: int, value: T) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > _MOST_REMEMBERED:
        del latest[next(iter(latest))]
