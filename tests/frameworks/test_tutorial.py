"""Follow docs/tutorial.md to the letter. Every file, command and edit is taken from that page."""

import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from support.servers import get, serving

from cachebill.lab.texts import filler

pytestmark = pytest.mark.frameworks
PAGE = (Path(__file__).resolve().parents[2] / "docs/tutorial.md").read_text("utf-8")
CALLS = 40


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", PAGE)


def test_from_run_to_a_passing_gate(home, metered, cachebill_emulator, monkeypatch):
    def with_emulator(commands):
        return commands.replace("cachebill run", shlex.join(metered))

    def shell(commands):
        return subprocess.run(["sh", "-ec", with_emulator(commands)], capture_output=True, text=True)

    def serve(command):
        """What the emulator billed for the traffic."""
        billed = cachebill_emulator.bill_usd
        with serving(shlex.split(with_emulator(command)), workers=4) as (url, log):

            def ask(number):
                return get(f"{url}/ask?question=Order+{number}", customer=f"c{number % 4}")

            ask(0)
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(ask, range(1, CALLS)))
        assert f"cachebill: {CALLS} calls" in log.read_text()
        return cachebill_emulator.bill_usd - billed

    def as_json(command):
        return json.loads(shell(f"{command.strip()} --json").stdout)

    first_run, reading, second_run, comparing, gate = blocks("sh")
    for text in blocks("python"):
        (home / text.split()[1]).write_text(text)
    (home / "handbook.md").write_text(filler("handbook", 20_000))
    (home / "pytest.ini").write_text("[pytest]\nfilterwarnings = error::pytest.PytestWarning")
    service, [site] = home / "service.py", re.findall(r"`(service\.py:\d+)`", PAGE)
    assert "model.ainvoke" in service.read_text().splitlines()[int(site.partition(":")[2]) - 1]
    monkeypatch.setenv("GITHUB_ACTIONS", "true")

    before = serve(first_run)
    audit, report, profile = map(as_json, reading.splitlines())
    [finding] = audit["findings"]
    assert (finding["cause"], finding["call_sites"]) == ("volatile_value", [site])
    assert Decimal(audit["total"]["cost_usd"]) == before
    assert sorted((row["customer"], row["calls"]) for row in report["rows"]) == [
        (f"c{n}", 10) for n in range(4)
    ]
    assert {row["site"] for row in profile["rows"]} == {site} and profile["rows"][0]["part"] == "instructions"
    assert f"from    {site}" in shell(reading).stdout and finding["value_kind"] == "time"
    failed = shell(gate)
    assert failed.returncode == 1 and "::error file=service.py,line=18" in failed.stdout, failed

    [diff] = blocks("diff")
    old, new = ("".join(re.findall(rf"(?m)^[{sign}](.*\n)", diff)) for sign in "-+")
    service.write_text(service.read_text().replace(old, new))
    saved = before - serve(second_run)
    assert float(finding["saving_usd"]) == pytest.approx(float(saved), rel=0.05)
    comparison = as_json(comparing)
    assert (comparison["verdict"], Decimal(comparison["saving_usd"])) == ("saved", saved)
    passed = shell(gate)
    assert passed.returncode == 0 and "cachebill: 5 calls" in passed.stderr, passed
