"""The model of what follows a compaction, on real ones that it was not calibrated on.

Run it with `-s` for the figures of docs/measurements.md.
"""

from statistics import fmean, median

import pytest

from cachebill.app.traffic import open_traffic
from cachebill.cache.profile.steps import steps_of
from cachebill.cache.simulate.compactions import REGROWTH_STEPS, calibrate, real_compactions, usual_growth
from cachebill.cache.simulate.conversations import senders_of
from cachebill.core.query import Selection

AGENTS = ("claude-code", "codex")


@pytest.fixture(scope="module")
def compacted(unpacked):
    """For each agent, the conversations that it compacted."""
    found = {}
    for agent in AGENTS:
        (sender,) = senders_of(steps_of(open_traffic([unpacked(agent)]).calls(Selection())))
        found[agent] = [steps for steps in sender.steps.values() if any(real_compactions(steps))]
    return found


def spared(steps, model):
    """The tokens that each compaction has taken off the context 20 steps later: forecast, and real."""
    places = [at for at, step in enumerate(steps) if step.is_compacted and at]
    windows = {at + offset for at in places for offset in range(1, REGROWTH_STEPS + 1)}
    growth = fmean(usual_growth([step for at, step in enumerate(steps) if at not in windows]))
    for at, end in zip(places, [*places[1:], len(steps)], strict=True):
        later = min(at + REGROWTH_STEPS, end - 1)
        before = steps[at - 1].prompt
        dropped = before - steps[at].opening - model.kept
        yield dropped - model.regrowth_after(dropped), before + growth * (later - at) - steps[later].prompt


@pytest.mark.parametrize("calibrated_on", AGENTS)
@pytest.mark.parametrize("agent", AGENTS)
def test_held_out_compactions(compacted, agent, calibrated_on):
    pairs = []
    for steps in compacted[agent]:
        others = [
            one for own in compacted[calibrated_on] if own is not steps for one in real_compactions(own)
        ]
        pairs += spared(steps, calibrate(others, is_coding_agent=True).usual)
    error = sum(forecast for forecast, _ in pairs) / sum(real for _, real in pairs) - 1
    single = median(abs(forecast / real - 1) for forecast, real in pairs)
    print(f"\n{len(pairs)} of {agent}, calibrated on {calibrated_on}: {error:+.1%} in all, {single:.0%} each")
    assert len(pairs) >= 15
    assert abs(error) < 0.12
    assert single < 0.2
