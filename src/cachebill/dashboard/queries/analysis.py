"""Results that need individual calls. Each is computed on first use, and kept for the other pages."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from cachebill.app.auditing.audit import Audit, add_outcomes, make_audit
from cachebill.app.report import CAVEAT_KEYS, Breakdown
from cachebill.app.traffic import FileTraffic
from cachebill.billing.currency import Converter
from cachebill.cache.diagnose.conversations import Conversation, loss_of
from cachebill.core.call import Call
from cachebill.core.miss import Cause, Finding
from cachebill.core.query import Selection, Total, Traffic
from cachebill.dashboard.queries.contexts import ContextHistory, Contexts, ThresholdCurve
from cachebill.dashboard.queries.conversations import Conversations, TimelineWindow, call_key
from cachebill.dashboard.queries.policies import Policies, replay_policies
from cachebill.dashboard.queries.sample import MOST_REPLAYED, Sample, take_sample


@dataclass(frozen=True)
class Case:
    finding: Finding  # in the analysis's currency
    index: int  # among the audit's findings


class Analysis:
    def __init__(
        self,
        traffic: Traffic,
        selection: Selection,
        currency: str = "USD",
        audit: Audit | None = None,
        with_outcomes: bool = False,
    ) -> None:
        self.traffic, self.selection, self.converter = traffic, selection, Converter(currency)
        breakdown = Breakdown(traffic, selection, CAVEAT_KEYS, self.converter)
        self.total = breakdown.total.shown
        self.notes = [*breakdown.caveats(), *self.converter.notes]
        self._audit, self._with_outcomes = audit, with_outcomes

    @property
    def audit(self) -> Audit:
        if self._audit is None:
            audit = make_audit(self.traffic, self.selection, self.converter.currency)
            if self._with_outcomes:
                add_outcomes(audit, self.traffic, self.selection)
            self._audit = audit
        return self._audit

    @cached_property
    def audit_of_misses(self) -> Audit:
        """It may lack the recommendations, which take most of the time on a large ledger."""
        if self._audit or not self.conversations.left_out:
            return self.audit
        return make_audit(self.traffic, self.selection, self.converter.currency, self.sample.review())

    @cached_property
    def cases(self) -> list[Case]:
        """The findings by net saving. Those whose fix does not pay or cannot be replayed follow, by loss."""
        cases = [Case(finding, index) for index, finding in enumerate(self.audit_of_misses.shown.findings)]
        return sorted(cases, key=lambda case: -max(case.finding.saving or 0, 0))

    def calls_of(self, case: Case) -> list[Call]:
        """The largest loss first. Of a large ledger, only those in the sample."""
        ids, cause = dict.fromkeys(case.finding.call_ids), case.finding.cause
        return sorted((call for id_ in ids for call in self._missed[cause, id_]), key=loss_of, reverse=True)

    @cached_property
    def _missed(self) -> dict[tuple[Cause, str], list[Call]]:
        missed = defaultdict(list)
        for call in self.sample.selected if self.conversations.left_out else self.conversations.calls:
            if call.miss:
                missed[call.miss.cause, call.id].append(call)
        return missed

    def case_number(self, call: Call) -> int | None:
        """The number of the call's finding, counted from 1."""
        return self._case_numbers.get((call.cause, call.id))

    def number_of_finding(self, index: int) -> int:
        return next((number for number, case in enumerate(self.cases, 1) if case.index == index), 1)

    @cached_property
    def _case_numbers(self) -> dict[tuple[Cause | None, str], int]:
        numbered = enumerate((case.finding for case in self.cases), 1)
        return {(one.cause, id_): number for number, one in numbered for id_ in one.call_ids}

    @cached_property
    def sample(self) -> Sample:
        return take_sample(self.traffic, self.selection, self.total.calls, self.converter)

    @cached_property
    def policies(self) -> Policies:
        return replay_policies(self.sample, self.total)

    @cached_property
    def contexts(self) -> Contexts:
        return Contexts(self.sample, self.total)

    @cached_property
    def curves(self) -> list[ThresholdCurve]:
        return self.contexts.curves(self.audit.shown.recommendations)

    @cached_property
    def conversations(self) -> Conversations:
        return Conversations(self.traffic, self.selection, self.total.calls)

    def history_of(self, conversation: Conversation) -> ContextHistory:
        """A sample may lack the conversation, so there it is replayed alone."""
        is_sampled = self.total.calls > MOST_REPLAYED and not isinstance(self.traffic, FileTraffic)
        if not is_sampled and self.sample.is_whole:
            contexts = self.contexts
        else:
            alone = take_sample(FileTraffic(conversation.calls), Selection(), 0, self.converter)
            contexts = Contexts(alone, self.total_of(conversation))
        return contexts.history(conversation.calls, self.audit.shown.recommendations)

    def highlights(self, count: int) -> list[TimelineWindow]:
        """The worst call of each finding, then the conversations that lost most."""
        windows: list[TimelineWindow] = []
        conversations = self.conversations
        worst = (call for case in self.cases for call in self.calls_of(case)[:1])
        for key in map(call_key, chain(worst, (one.worst for one in conversations.all))):
            if len(windows) == count:
                break
            if key in conversations and not any(key in window for window in windows):
                windows.append(conversations.window(key))
        return windows

    def total_of(self, conversation: Conversation) -> Total:
        """The conversation's total, in the currency of the analysis."""
        return Breakdown(FileTraffic(conversation.calls), Selection(), (), self.converter).total.shown
