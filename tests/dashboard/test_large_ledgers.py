"""Where a ledger has too many calls to replay, the pages estimate, say so, and still lead to every call."""

import html
import re
from contextlib import closing
from datetime import UTC
from urllib.parse import parse_qsl

import pytest

from cachebill.app.auditing import sampling
from cachebill.app.traffic import open_traffic
from cachebill.core.query import Selection
from cachebill.dashboard.pages.served import Pages, Source, Visit
from cachebill.dashboard.queries import analysis, comparison, conversations
from cachebill.dashboard.queries.analysis import Analysis
from cachebill.dashboard.queries.feed import Feed
from cachebill.dashboard.queries.filters import Filters


@pytest.fixture
def feed(cli, unpacked, monkeypatch):
    """The limits are lowered until the 10,592 calls of the Claude Code corpus pass them all."""
    cli("import", unpacked("claude-code"))
    for module, name in [
        (sampling, "_MOST_CALLS"),
        (analysis, "MOST_REPLAYED"),
        (comparison, "MOST_REPLAYED"),
        (conversations, "MOST_CALLS"),
        (conversations, "NEWEST_CALLS"),
    ]:
        monkeypatch.setattr(module, name, 500)
    feed = Feed((), lambda warn: open_traffic(()))
    with closing(feed.traffic), closing(feed.for_replays):
        yield feed


def test_estimates_stay_near_the_replay_of_all_calls(feed, unpacked):
    sampled, whole = (
        Analysis(one, Selection()) for one in (feed.traffic, open_traffic([unpacked("claude-code")]))
    )
    assert whole.sample.is_whole and not sampled.sample.is_whole
    costs, exact = sampled.contexts.costs(), whole.contexts.costs()
    assert sum(one.cost for one in costs.values()) == pytest.approx(whole.total.cost)
    for key, charge in exact.items():
        assert costs[key].cost == pytest.approx(charge.cost, abs=0.05 * whole.total.cost), key
    for estimate, outcome in zip(
        sampled.policies.replay.outcomes, whole.policies.replay.outcomes, strict=True
    ):
        assert estimate.cost == pytest.approx(outcome.cost, rel=0.1), outcome.policy
    for limit, bill in sampled.curves[0].bills.items():
        assert bill == pytest.approx(whole.curves[0].bills[limit], rel=0.15), limit


def test_pages_say_what_they_leave_out_and_findings_lead_to_old_calls(feed):
    pages = Pages(feed, Source("Ledger"), Filters(currency="USD"), UTC)

    def draw(page, query=""):
        pairs = parse_qsl(html.unescape(query))
        return pages.analysed(Visit(page, Filters.from_query(pairs), dict(pairs)))

    findings = draw("findings")
    assert "Savings are estimated" in findings and "Savings are estimated" in draw("savings")
    assert all("These are estimates" in draw(page) for page in ("profile", "compaction", "policies"))
    assert all("leaves out" in draw(page) for page in ("conversations", "compare"))
    query, call_id = re.search(r'href="\./conversation\?([^"]+)">([^<]+)', findings).groups()
    assert call_id in draw("conversation", query)
