"""Audit a real agent's own logs, apply the advice, and run the same session again."""

import json
from decimal import Decimal
from random import Random

import pytest
from support.programs import ClaudeCode, Codex

from cachebill.lab.emulator.server import RunningEmulator

pytestmark = [pytest.mark.agents, pytest.mark.usefixtures("no_managed_settings")]


def even(program):
    """One long turn of like steps."""
    return [[*program.reading([2000] * 150), {}]], 3000


def uneven(program):
    """Three turns with a resume between them, of steps that vary widely, and with long summaries."""
    random = Random(7)
    sizes = [
        [min(int(random.lognormvariate(6.9, 1.1)), 8000) for _ in range(steps)] for steps in (70, 25, 85)
    ]
    return [
        [*program.reading(one, (20, 80, 600), seed), {"tokens": 400}] for seed, one in enumerate(sizes)
    ], 7000


def bill_of(program, turns, summary_tokens):
    with RunningEmulator(latency=0) as emulator:
        for number, steps in enumerate(turns):
            emulator.follow({"steps": steps, "summary_tokens": summary_tokens})
            program.run(emulator.url, resume=number > 0)
            assert emulator.progress["steps"] == len(steps)
        return emulator.bill_usd


def close_the_loop(cli, program, session, kind):
    before = bill_of(program, *session)
    audit = json.loads(cli("audit", "--json").stdout)
    assert Decimal(audit["total"]["cost_usd"]) == before
    (advice,) = [one for one in audit["recommendations"] if one["kind"] == kind]
    assert "Applied." in cli("apply", kind, "--yes").stdout

    after = bill_of(program, *session)
    audit = json.loads(cli("audit", "--json").stdout)
    assert Decimal(audit["total"]["cost_usd"]) == before + after
    low, forecast, high = (Decimal(advice[f"{one}_usd"]) for one in ("low", "saving", "high"))
    saved, reported = before - after, Decimal(audit["applied"][0]["saved_usd"])
    print(f"\nbill {before:.2f}, forecast {forecast:.3f} ({low:.3f} to {high:.3f}),", end=" ")
    print(f"saved {saved:.3f}, later audit {reported:.3f}, {advice['settings']!s:.60}")
    assert low <= saved <= high
    assert abs(saved - forecast) <= forecast / 5
    assert abs(reported - saved) <= saved / 100


@pytest.mark.parametrize("shape", [even, uneven])
@pytest.mark.parametrize("kind", [ClaudeCode, Codex])
def test_compacting_earlier_saves_what_was_forecast(kind, shape, home, cli):
    program = kind(home)
    close_the_loop(cli, program, shape(program), "compact")


@pytest.mark.parametrize("kind", ["lifetime", "unused_tools"])
def test_claude_codes_other_settings_save_what_was_forecast(kind, home, cli):
    program = ClaudeCode(home)
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text('{"promptCacheTtl": "1h"}')
    close_the_loop(cli, program, ([[*program.reading([1500] * 25), {}]], 3000), kind)
