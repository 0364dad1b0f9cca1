"""Group misses into findings, and price each fix by replaying the traffic with it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from cachebill.cache.fixes import Fix, Misses, describe, fixes_for
from cachebill.cache.model import PromptCache
from cachebill.cache.repairs import Repair, chained, unchanged
from cachebill.cache.request import Request, is_modelled, measured
from cachebill.cache.spans import excerpt, tools_excerpt
from cachebill.cache.threads import thread_saving
from cachebill.core.call import Call
from cachebill.core.miss import Cause, Excerpt, Finding, Miss
from cachebill.core.money import Money
from cachebill.core.prompt import Level, Node

# Their place moves with the conversation, so it does not tell one fault from another.
_MOVING_SECTIONS = ("messages[", "input[", "contents[")
# Each finding costs a replay, so a cause's other places share one.
_MOST_PLACES = 8
# A joint replay mends the content before it places markers on it.
_MARKER_CAUSES = (Cause.EXPIRED, Cause.BELOW_MINIMUM, Cause.NO_MARKER, Cause.MARKER_MISPLACED, Cause.LOOKBACK)


@dataclass(frozen=True)
class Review:
    findings: list[Finding]  # largest loss first
    saving: Money | None  # of all fixes that pay, replayed together


def review(calls: Iterable[Call]) -> Review:
    """`calls` are diagnosed and in time order."""
    traffic = _Traffic(list(calls))
    findings = []
    paying: list[tuple[Misses, Fix]] = []
    for misses in traffic.groups():
        options = [(traffic.saving([(misses, fix)]), fix) for fix in fixes_for(misses)]
        saving, fix = max(options, key=lambda option: max(option[0] or 0, 0))
        findings.append(_finding(misses, fix, saving))
        if saving and saving > 0:
            paying.append((misses, fix))
    findings.sort(key=lambda finding: (-(finding.lost or 0), -finding.calls))
    savings = [finding.saving for finding in findings if finding.saving is not None]
    if len(paying) > 1:
        return Review(
            findings, traffic.saving(sorted(paying, key=lambda one: one[0].cause in _MARKER_CAUSES))
        )
    return Review(findings, max([0, *savings]) if savings else None)


def _place(miss: Miss) -> str:
    """What tells two faults with one cause apart. Missing markers are one fault, wherever they belong."""
    lacks_marker = miss.cause in (Cause.NO_MARKER, Cause.MARKER_MISPLACED) and miss.at.endswith("]")
    if lacks_marker:
        return "" if miss.offset is None else "within a block"
    return "" if miss.at.startswith(_MOVING_SECTIONS) else miss.at


def _finding(misses: Misses, fix: Fix, saving: Money | None) -> Finding:
    miss = misses.miss
    losses = [call.miss.lost for call in misses.calls if call.miss and call.miss.lost is not None]
    text = fix.text if saving is None or saving > 0 else f"{fix.text} On this traffic that would not pay."
    ids = [call.id for call in misses.calls]
    finding = Finding(misses.cause, miss.at or None, ids, sum(losses) if losses else None, text, saving)
    finding.detail, finding.value_kind = describe(misses), miss.value_kind
    if misses.cause in (Cause.TOOL_ORDER, Cause.TOOLS_CHANGED):
        finding.excerpt = _changed_tools(*misses.pairs[-1]) if misses.pairs else None
    elif miss.offset is not None:
        shown = (
            change
            for change in reversed(misses.changes)
            if change.after.place == miss.at and change.difference
        )
        for change in shown:
            if change.difference and (found := excerpt(change.before.block, change.after.block)):
                finding.offset, finding.excerpt = change.difference.head, found
                break
        else:
            finding.offset = miss.offset
    return finding


def _changed_tools(mine: Node, theirs: Node) -> Excerpt | None:
    before, after = ([n.block for n in tip.path() if n.block.level is Level.TOOLS] for tip in (theirs, mine))
    edits = (excerpt(old, new) for old, new in zip(before, after, strict=False) if old.digest != new.digest)
    return tools_excerpt(before, after) or next(edits, None)


class _Traffic:
    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls
        self._modelled = [call for call in calls if is_modelled(call)] if any(c.miss for c in calls) else []
        self._request = measured(self._modelled)
        self._roots = [call.prompt.tip.path()[0].id for call in self._modelled if call.prompt]

    @cached_property
    def _as_sent(self) -> dict[int, Money]:
        return _input_costs(self._modelled, self._request, unchanged)

    def groups(self) -> list[Misses]:
        groups: dict[tuple[Cause, str], Misses] = {}
        places = self._costliest_places()
        continued = self._continued()
        by_id: dict[str, Call] = {}
        for call in self._calls:
            if miss := call.miss:
                key = (miss.cause, _place(miss) if _place(miss) in places[miss.cause] else "")
                group = groups.setdefault(key, Misses(miss.cause, [], {}, self._request, continued))
                group.calls.append(call)
                if earlier := by_id.get(miss.earlier_id):
                    group.earlier[id(call)] = earlier
            by_id[call.id] = call
        return list(groups.values())

    def _costliest_places(self) -> dict[Cause, list[str]]:
        lost: dict[Cause, Counter[str]] = defaultdict(Counter)
        for call in self._calls:
            if miss := call.miss:
                lost[miss.cause][_place(miss)] += miss.tokens
        return {cause: [at for at, _ in places.most_common(_MOST_PLACES)] for cause, places in lost.items()}

    def _continued(self) -> set[int]:
        inner: set[int] = set()
        for call in self._modelled:
            node = call.prompt and call.prompt.tip.parent
            while node and node.id not in inner and node.block.level is Level.MESSAGES:
                inner.add(node.id)
                node = node.parent
        return inner

    def saving(self, fixes: list[tuple[Misses, Fix]]) -> Money | None:
        """Both bills come from the model, so that its errors cancel out."""
        on_prompts = [
            (misses, fix.repair) for misses, fix in fixes if fix.repair and is_modelled(misses.worst)
        ]
        on_counters = [call for misses, _ in fixes for call in misses.calls if not call.prompt]
        savings = [thread_saving(self._calls, on_counters)]
        if on_prompts and any(misses.worst.rates for misses, _ in on_prompts):
            involved = {id(call) for misses, _ in on_prompts for call in misses.involved}
            calls = self._sharing_a_cache(involved)
            repaired = _input_costs(calls, self._request, chained(repair() for _, repair in on_prompts))
            savings.append(sum(self._as_sent[key] - cost for key, cost in repaired.items()))
        known = [saving for saving in savings if saving is not None]
        return sum(known) if known else None

    def _sharing_a_cache(self, involved: set[int]) -> list[Call]:
        """Prompts with different first blocks have next to nothing to do with each other."""
        pairs = list(zip(self._modelled, self._roots, strict=True))
        roots = {(call.model, root) for call, root in pairs if id(call) in involved}
        return [call for call, root in pairs if (call.model, root) in roots]


def _input_costs(calls: list[Call], request: Callable[[Call], Request], repair: Repair) -> dict[int, Money]:
    cache = PromptCache()
    served = ((call, cache.serve(repair(request(call)))) for call in calls)
    return {id(call): call.rates.input_cost(tokens) if call.rates else 0 for call, tokens in served}
