"""The evidence for changing an application's markers: a trial on paper, and the real balance."""

from enum import IntEnum
from math import exp

from msgspec import Struct

from cachebill.core.money import Money
from cachebill.core.usage import Rates, Tokens

_TRIAL_MEMORY = 100  # calls
_BALANCE_MEMORY = 2000
_LEAD = 0.03  # of the bill, which the trial must be ahead by
_DROP_LEAD = 2  # calls' cost
# Dropping a marker saves a small fee and risks a large read, perhaps one that no call here shows.
_LOST_READ_WEIGHT = 4
# Editing stops while the real loss exceeds this share of the bill and the cost of a few calls: the more, the
# further the trial is ahead.
_LOSS_SHARE, _LOSS_SHARE_IN_LEAD = 0.0025, 0.0075
_LEAST_LOSS_CALLS, _MOST_LOSS_CALLS = 1, 4
# No write fee may take the loss past this share of the bill. A short run is counted as so many calls.
_MOST_LOSS_SHARE, _LEAST_RUN_CALLS = 0.0125, 500
_ANSWER_SECONDS = 600  # after which a call is taken to be lost
_HOPE, _PAYBACK_SECONDS = 0.9, 300  # the share of recent write fees that is expected back, and how soon
_BETS, _FIRST_CALLS = 1, 3  # how many of the first calls get a marker without any evidence
_PARTIAL_VIEW_CALLS = 100


class Permission(IntEnum):
    NONE = 0
    READ = 1  # markers that read what earlier edits wrote, in a request that has none
    ADD = 2  # markers beside the application's
    LENGTHEN = 3  # and longer lifetimes
    REPLACE = 4  # and fewer or shorter markers


class Scorecard(Struct, array_like=True):
    """For the calls of one model that are marked in one style. All sums fade."""

    calls: float = 0
    bill: float = 0  # as written
    added: float = 0  # the trial's gain from caching more or longer than the application
    dropped: float = 0  # and from caching less
    unproven: dict[int, float] = {}  # saved write fees, by the minute until which a read may undo them
    long_bill: float = 0
    saved: float = 0  # what the edits really saved
    invested: float = 0  # the trial's fees for writes that are too recent to have been read
    invested_at: float = 0
    has_read: bool = False  # on trial
    last_read_missed: bool = False  # really
    bets: int = _BETS
    partial_view: int = 0  # for how many more calls we assume that others share the cache unseen
    long_calls: float = 0
    in_flight: dict[int, tuple[Money, float]] = {}  # the fees of unanswered calls, each with its time

    @property
    def may_bet(self) -> bool:
        return self.bets > 0 and self.calls < _FIRST_CALLS

    @property
    def _one_call(self) -> float:
        return self.bill / max(self.calls, 1)

    def reserve(self, id_: int, fee: Money, as_written: Money, now: float) -> bool:
        """Whether a call may pay `fee` above its cost as written, even if all fees in flight are lost."""
        self.in_flight = {key: one for key, one in self.in_flight.items() if one[1] > now - _ANSWER_SECONDS}
        calls_to_come = max(_LEAST_RUN_CALLS - self.long_calls, 0)
        bill = self.long_bill + as_written + calls_to_come * (self._one_call or as_written)
        if fee + sum(other for other, _ in self.in_flight.values()) > _MOST_LOSS_SHARE * bill + self.saved:
            return False
        self.in_flight[id_] = fee, now
        return True

    def release(self, id_: int) -> None:
        self.in_flight.pop(id_, None)

    def permission(self, is_marked: bool, sure_gain: Money, fresh_cost: Money) -> Permission:
        """For a call whose repeated part would have saved `sure_gain`, and that costs so much uncached."""
        one_call = self._one_call
        promise = self.added + sure_gain + (_HOPE * self.invested if self.has_read or sure_gain else 0)
        stake = min(max(promise, _LEAST_LOSS_CALLS * one_call), _MOST_LOSS_CALLS * one_call)
        share = _LOSS_SHARE if self.added < _LEAD * self.bill else _LOSS_SHARE_IN_LEAD
        if (loss := -self.saved - share * self.long_bill) > stake:
            # A read that misses is a write, so even reading must stop somewhere.
            is_hopeless = self.last_read_missed and loss > stake + one_call
            return Permission.NONE if is_marked or is_hopeless else Permission.READ
        if not is_marked:  # it reads nothing as written, so unseen calls can only add to the gain
            return Permission.REPLACE if promise > 0 else Permission.READ
        lead = _LEAD * self.bill - min(self.saved, 0)
        # Small calls whose writes went unread prove nothing about a much larger one.
        is_proven = self.dropped > _DROP_LEAD * max(one_call, fresh_cost)
        if is_proven and not self.partial_view and self.added + self.dropped > lead:
            return Permission.REPLACE
        if self.added <= lead:
            return Permission.NONE
        return Permission.ADD if self.partial_view else Permission.LENGTHEN

    def add_trial(self, written: Tokens, trial: Tokens, rates: Rates, now: float, seconds: int) -> None:
        """Compare one call's counts. `seconds` is the longest lifetime that it asks for as written."""
        keep = 1 - 1 / _TRIAL_MEMORY
        self.calls = self.calls * keep + 1
        self.bill = self.bill * keep + rates.input_cost(written)
        self.added *= keep
        self.dropped *= keep
        read = max(written.cache_read, trial.cache_read)
        on_writes = _cost_after(read, written, rates) - _cost_after(read, trial, rates)
        on_reads = rates.input_cost(written) - rates.input_cost(trial) - on_writes
        self.added += max(on_reads, 0) + min(on_writes, 0)
        age, self.invested_at = max(now - self.invested_at, 0), max(now, self.invested_at)
        self.invested = self.invested * keep * exp(-age / _PAYBACK_SECONDS) - min(on_writes, 0)
        self.has_read |= on_reads > 0
        self.dropped += _LOST_READ_WEIGHT * min(on_reads, 0)
        if on_writes > 0:
            minute = int(now + seconds) // 60 + 1
            self.unproven[minute] = self.unproven.get(minute, 0) + on_writes
        for minute in [minute for minute in self.unproven if minute * 60 <= now]:
            self.dropped += self.unproven.pop(minute)

    def add_result(self, as_written: Money, saving: Money, read_from_others: bool) -> None:
        keep = 1 - 1 / _BALANCE_MEMORY
        self.long_calls = self.long_calls * keep + 1
        self.long_bill = self.long_bill * keep + as_written
        self.saved = self.saved * keep + saving
        self.partial_view = _PARTIAL_VIEW_CALLS if read_from_others else max(self.partial_view - 1, 0)


def _cost_after(start: int, tokens: Tokens, rates: Rates) -> Money:
    """Of the tokens from `start` on. A prompt is read first, then written long, then short, then fresh."""
    long_end = max(start, tokens.cache_read + tokens.cache_write_long)
    end = max(start, tokens.cache_read + tokens.written)
    return rates.input_cost(Tokens(tokens.prompt - end, 0, end - long_end, long_end - start))
