"""Each real program's own log, found in its usual place, against the bill of the emulator that it called."""

import json
from decimal import Decimal

import pytest
from support.more_programs import Cline, CopilotCli, Pi, QwenCode
from support.programs import OpenCode

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("kind", [OpenCode, Pi, QwenCode, CopilotCli, Cline])
def test_the_log_gives_the_bill_and_its_parts(kind, home, cachebill_emulator, cli):
    program, emulator = kind(home), cachebill_emulator
    emulator.follow({"steps": [*program.reading([2000] * 4), {}]})
    program.run(emulator.url)
    assert emulator.progress["steps"] == 5
    [row] = json.loads(cli("report", "--by", "agent", "--json").stdout)["rows"]
    # OpenCode does not log the call to a small model that gives a session its title.
    billed = [call for call in emulator.calls if kind is not OpenCode or "haiku" not in call.model]
    assert (row["agent"], row["calls"]) == (kind.client, len(billed))
    assert Decimal(row["cost_usd"]) == sum(call.cost_usd for call in billed)
    assert json.loads(cli("status", "--json").stdout)["session_usd"] == row["cost_usd"]
    parts = json.loads(cli("profile", "--by", "part", "--json").stdout)["rows"]
    assert 7000 < sum(each["tokens_added"] for each in parts if each["part"] == "tool_result") < 12_000
