"""Group misses into findings, each with its best fix and what that saves."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial

from cachebill.cache.advise.agents import trigger_of
from cachebill.cache.advise.applications import find_applications
from cachebill.cache.advise.fixes import describe, fixes_for
from cachebill.cache.advise.hidden import after_fix, followed_by
from cachebill.cache.advise.misses import Misses
from cachebill.cache.advise.savings import Candidate, Savings
from cachebill.cache.advise.split import OTHERS, Cell, cell_of, split
from cachebill.cache.model.differences import excerpt, tools_excerpt
from cachebill.cache.simulate.run import Recording
from cachebill.cache.thresholds import COMMON_TAG_SHARE, HIDES_A_FAULT_BELOW, SECOND_FIX_GAIN
from cachebill.core.call import Call
from cachebill.core.identity import record_key
from cachebill.core.miss import Cause, Excerpt, Finding, Weight
from cachebill.core.money import Money
from cachebill.core.prompt import Level, Node
from cachebill.core.recommendation import Kind
from cachebill.core.usage import Tokens

_MOST_FAULTS = 3  # one behind another
_ITSELF, _NOTHING = Weight(1, 1), Weight(0, 0)


@dataclass(frozen=True)
class Review:
    findings: list[Finding]  # largest loss first
    saving: Money | None  # of the fixes that pay, replayed together
    fixed_input: dict[int, Tokens] = field(default_factory=dict)  # after those fixes, by `id()` of the call


def review(
    calls: Iterable[Call], weights: dict[str, Weight] | None = None, keys: dict[Cell, Cell] | None = None
) -> Review:
    """`calls` are diagnosed and in time order.

    A sample has `weights`, by record, for the calls that count, and the `keys` that split the whole.
    """
    calls = list(calls)
    if not any(call.miss for call in calls):
        return Review([], None)

    def weight(call: Call) -> Weight:
        return _ITSELF if weights is None else weights.get(record_key(call), _NOTHING)

    recording = Recording(calls)
    savings = Savings(recording, weight)
    found: list[tuple[Candidate, Finding]] = []
    for misses in _groups(calls, recording, keys):
        best = _with_hidden_fault(_best(misses, savings), savings, recording, _MOST_FAULTS)
        found.append((best, _finding(best, savings, weight)))
    together = savings.best_together([candidate for candidate, _ in found])
    for candidate, finding in found:
        if finding.saving is not None and finding.saving <= 0:
            finding.fix += (
                " That pays only together with the other fixes."
                if candidate in together
                else " On this traffic that would not pay."
            )
    findings = sorted((finding for _, finding in found), key=lambda one: (-(one.lost or 0), -one.calls))
    is_known = any(finding.saving is not None for finding in findings)
    return Review(findings, savings.of(together) or 0 if is_known else None, savings.fixed_input(together))


def _best(misses: Misses, savings: Savings) -> Candidate:
    candidates = [savings.candidate(misses, fix) for fix in fixes_for(misses)]
    gains = [max(savings.of([one]) or 0, 0) for one in candidates]
    # Whole numbers, since a float cannot hold an amount exactly.
    pairs = zip(candidates, gains, strict=True)
    return next(one for one, gain in pairs if 100 * gain >= one.fix.enough_percent * max(gains))


def _with_hidden_fault(first: Candidate, savings: Savings, recording: Recording, faults: int) -> Candidate:
    """If a fix wins back little of its loss, add the fix for the fault that its calls then show."""
    misses, saving = first.misses, savings.of([first]) or 0
    lost = savings.loss(misses) or 0
    if faults == 1 or not misses.prompted or not first.replayed or saving >= HIDES_A_FAULT_BELOW * lost:
        return first
    copies = after_fix(first, recording)
    # Calls that had a fault of their own already have their finding.
    ours = {id(copies[id(call)]) for call in misses.calls if id(call) in copies}
    fixed = Recording(copies.values())
    later = Savings(fixed, lambda _: _ITSELF)
    behind = [
        _with_hidden_fault(_best(group, later), later, fixed, faults - 1)
        for group in _groups(fixed.calls, fixed, None)
        if 2 * sum(id(call) in ours for call in group.calls) > len(group.calls)
    ]
    both = [savings.candidate(misses, followed_by(first, one, copies)) for one in behind if one.replayed]
    best = max(both, key=lambda one: savings.of([one]) or 0, default=first)
    return best if (savings.of([best]) or 0) > max(saving, 0) + SECOND_FIX_GAIN * lost else first


def _groups(calls: list[Call], recording: Recording, keys: dict[Cell, Cell] | None) -> list[Misses]:
    earlier: dict[int, Call] = {}
    by_id: dict[str, Call] = {}
    sizes: dict[Cell, tuple[int, int]] = {}
    missed = []
    for call in calls:
        if miss := call.miss:
            missed.append((call, miss.cause, cell := cell_of(call)))
            lost, count = sizes.get(cell, (0, 0))
            sizes[cell] = lost + (miss.lost or 0), count + 1
            if miss.earlier_id in by_id:
                earlier[id(call)] = by_id[miss.earlier_id]
        by_id[call.id] = call
    # A ledger has no sums by what the prompts show, so a sample cannot be split by that.
    untagged = [call for call in recording.with_prompts if not call.tags.get("app")]
    numbers = {} if keys else find_applications(untagged, earlier)
    keys = keys or split(sizes)
    named = {(key.cause, key.app) for key in keys.values()}

    def reached(key: Cell, number: int | None) -> list[Call]:
        def is_its_app(app: str) -> bool:
            return app == key.app or (key.app == OTHERS and bool(app) and (key.cause, app) not in named)

        return [
            call
            for call in recording.calls
            if call.source == key.source
            and key.provider in (call.provider, OTHERS)
            and is_its_app(call.tags.get("app", ""))
            and number in (None, numbers.get(id(call), 0))
        ]

    continued = _continued(recording.with_prompts)
    groups: dict[tuple[Cell, int | None], Misses] = {}
    for call, cause, cell in missed:
        # Prompts below the minimum are too short to show an application.
        number = numbers.get(id(call), 0) if numbers and cause is not Cause.BELOW_MINIMUM else None
        if (key := (keys.get(cell, cell), number)) not in groups:
            groups[key] = Misses(cause, [], {}, recording.request, continued, cache(partial(reached, *key)))
            groups[key].is_told_by_prompts = bool(number)
        groups[key].calls.append(call)
        if id(call) in earlier:
            groups[key].earlier[id(call)] = earlier[id(call)]
    return list(groups.values())


def _continued(calls: list[Call]) -> set[int]:
    inner: set[int] = set()
    for call in calls:
        node = call.prompt and call.prompt.tip.parent
        while node and node.id not in inner and node.block.level is Level.MESSAGES:
            inner.add(node.id)
            node = node.parent
    return inner


def _finding(best: Candidate, savings: Savings, weight: Callable[[Call], Weight]) -> Finding:
    misses, fix, miss = best.misses, best.fix, best.misses.miss
    ids = [call.id for call in misses.calls]
    finding = Finding(misses.cause, miss.at or None, ids, savings.loss(misses), fix.text, savings.of([best]))
    finding.calls = round(sum(weight(call).calls for call in misses.calls))
    finding.miss_groups = sorted({call.miss.group for call in misses.calls if call.miss})
    finding.tags = _common_tags(misses.calls, weight)
    finding.call_sites = _call_sites(misses.calls, weight)
    finding.detail, finding.value_kind = fix.detail or describe(misses), miss.value_kind
    finding.settings = fix.settings
    if misses.cause is Cause.EXPIRED:
        finding.kind = Kind.KEEP_WARM if fix.scenario and fix.scenario.keep_warm else Kind.LIFETIME
    if misses.agent:
        finding.client, finding.trigger = misses.agent, trigger_of(misses)
        finding.at = miss.at if miss.at.endswith("]") else None  # otherwise it is a field of the request
    elif misses.is_told_by_prompts:
        finding.detail += f" This is the application that sent {misses.worst.id or 'these calls'}."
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


def _common_tags(calls: list[Call], weight: Callable[[Call], Weight]) -> dict[str, str]:
    counts: dict[tuple[str, str], float] = defaultdict(float)
    weights = [float(weight(call).calls) for call in calls]
    for call, count in zip(calls, weights, strict=True):
        for tag in call.tags.items():
            counts[tag] += count
    least = COMMON_TAG_SHARE * sum(weights)
    return dict(sorted(tag for tag, count in counts.items() if count > least and tag[1]))


def _call_sites(calls: list[Call], weight: Callable[[Call], Weight]) -> list[str]:
    counts: dict[str, float] = defaultdict(float)
    for call in calls:
        if call.call_site:
            counts[call.call_site] += weight(call).calls
    return sorted(counts, key=lambda site: (-counts[site], site))


def _changed_tools(mine: Node, theirs: Node) -> Excerpt | None:
    before, after = ([n.block for n in tip.path() if n.block.level is Level.TOOLS] for tip in (theirs, mine))
    edits = (excerpt(old, new) for old, new in zip(before, after, strict=False) if old.digest != new.digest)
    return tools_excerpt(before, after) or next(edits, None)
