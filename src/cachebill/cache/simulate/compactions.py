"""Measure the compactions in a log, so that those of a scenario cost what the user's own do."""

from collections.abc import Iterable, Iterator, Sequence
from math import sqrt
from statistics import fmean, median

from msgspec import Struct
from msgspec.structs import replace

from cachebill.cache.profile.context import Step
from cachebill.catalog.context import Compaction, Compactions, default_compactions

REGROWTH_STEPS = 20  # in which an agent reads again what it has lost
_ENOUGH = 5  # with fewer of the user's own compactions, the range also covers the defaults' regrowth
_CLEAR_OF_NOISE = 1.5  # standard errors
_AGENTS_DIFFER = 5000  # by about this many tokens of regrowth


class RealCompaction(Struct, gc=False):
    summary: int
    kept: int
    regrowth: float
    noise: float  # the standard error of `regrowth`
    opening_read: float
    summary_reads: bool


def is_summary_call(step: Step, following: Step) -> bool:
    """Some logs have the summary call as the last one before the compaction."""
    return following.is_compacted and 0 < following.summary <= 2 * step.call.tokens.output


def usual_growth(steps: Sequence[Step]) -> list[int]:
    return [step.growth for step in steps if step.number > 1 and step.growth >= 0]


def real_compactions(steps: Sequence[Step]) -> Iterator[RealCompaction]:
    """Of one conversation."""
    places = [at for at, step in enumerate(steps) if step.is_compacted and at]
    windows = {at + offset for at in places for offset in range(1, REGROWTH_STEPS + 1)}
    others = usual_growth([step for at, step in enumerate(steps) if at not in windows]) if places else []
    mean = fmean(others or [0])
    spread = sqrt(fmean([(growth - mean) ** 2 for growth in others] or [0]))
    for at, end in zip(places, [*places[1:], len(steps)], strict=False):
        before, step = steps[at - 1], steps[at]
        after = usual_growth(steps[at + 1 : min(at + 1 + REGROWTH_STEPS, end)])
        is_logged, tokens = is_summary_call(before, step), before.call.tokens
        yield RealCompaction(
            tokens.output + tokens.reasoning
            if is_logged
            else min(step.summary, default_compactions().dear.summary),
            step.prompt - step.opening,
            sum(after) - mean * len(after),
            spread * sqrt(len(after) * (1 + len(after) / max(len(others), 1))),
            min(step.call.tokens.cache_read / max(step.opening, 1), 1),
            not is_logged or 2 * tokens.cache_read > before.prompt or before.call.cause == "expired",
        )


def calibrate(found: Iterable[RealCompaction], is_coding_agent: bool, uses_tools: bool = True) -> Compactions:
    """Means, since a bill is a sum. The range spans their middle half, and the noise in their regrowth."""
    real, defaults = list(found), default_compactions()
    if not real and is_coding_agent:
        return defaults
    if not real:  # an application attaches nothing again, and without tools it cannot read again
        cheap, usual, dear = (
            replace(one, kept=one.summary, regrowth=one.regrowth if uses_tools else 0)
            for one in (defaults.cheap, defaults.usual, defaults.dear)
        )
        return Compactions(cheap, usual, dear)
    summary = round(fmean([one.summary for one in real if one.summary] or [defaults.usual.summary]))
    kept = sorted(one.kept for one in real)
    regrowth = fmean([one.regrowth for one in real])
    noise = sqrt(sum(one.noise**2 for one in real)) / len(real)
    most = regrowth + 2 * noise if len(real) >= _ENOUGH else max(regrowth + noise, defaults.usual.regrowth)
    terms = median(one.opening_read for one in real), 2 * sum(one.summary_reads for one in real) >= len(real)
    mean, quarter = round(fmean(kept)), len(kept) // 4
    return Compactions(
        Compaction(summary, min(kept[quarter], mean), max(round(regrowth - 2 * noise), 0), *terms),
        Compaction(summary, mean, _likely(regrowth, noise), *terms),
        Compaction(summary, max(kept[-1 - quarter], mean), max(round(most), 0), *terms),
        len(real),
    )


def _likely(regrowth: float, noise: float) -> int:
    """None unless it stands out. A noisy one that does is likely too high, so the default weighs in."""
    if regrowth <= _CLEAR_OF_NOISE * noise:
        return 0
    trust = _AGENTS_DIFFER**2 / (_AGENTS_DIFFER**2 + noise**2)
    return round(trust * regrowth + (1 - trust) * min(default_compactions().usual.regrowth, regrowth))
