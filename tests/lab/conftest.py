import json
from itertools import count

import pytest


@pytest.fixture
def emulator(cachebill_emulator):
    cachebill_emulator.latency = 0
    return cachebill_emulator


@pytest.fixture
def probe(cli):
    """Run a probe into a new folder unless `out` names one. The result has `.claims` by name."""
    folders = (f"run-{number}" for number in count())

    def run(target, model, url, *options, out=None):
        out = out or next(folders)
        result = cli(
            "probe", target, "--model", model, "--base-url", url, "--out", out, "--yes", "--json", *options
        )
        result.document = json.loads(result.stdout or "{}")
        result.claims = {claim["name"]: claim for claim in result.document.get("claims", ())}
        result.wrong = {
            name for name, claim in result.claims.items() if claim["status"] in ("refuted", "deviates")
        }
        return result

    return run
