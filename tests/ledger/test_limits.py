"""Hard limits and alerts of a fleet of real processes, on each kind of ledger."""

import subprocess
import sys

from support import spenders
from support.provider import Provider, Reply

from cachebill.core.query import Selection


def test_a_fleet_passes_its_limit_by_one_call_and_alerts_once(ledger, configure):
    with Provider() as provider, Provider() as hook:
        provider.reply_to = lambda request: Reply(delay=0.03)
        configure(
            f'[alerts]\nwebhook = "{hook.url}"\n[[budgets]]\ntag = "app"\ndaily_usd = 0.05\nenforce = true'
        )
        fleet = [subprocess.Popen([sys.executable, spenders.__file__, provider.url, "4"]) for _ in range(3)]
        assert [worker.wait(100) for worker in fleet] == [0, 0, 0]
    assert len(provider.received) == ledger.totals(Selection(), ())[()].calls == 31  # at 0.00165 USD each
    assert [[alert["tag"] for alert in post.json["alerts"]] for post in hook.received] == [["app=shop"]]
    assert ledger.notes("lease:") == {}
