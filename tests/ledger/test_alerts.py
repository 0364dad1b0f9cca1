"""Alerts on made-up days of traffic, on recorded traffic, and at a webhook."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace
from support.ledgers import DAY, RATES, START, missed, priced_call
from support.weeks import HourlyTraffic, steady

from cachebill.app.auditing.alerts import find_alerts
from cachebill.app.auditing.webhook import load_webhook, notify
from cachebill.app.traffic import FileTraffic
from cachebill.core.errors import SettingsError
from cachebill.core.miss import Cause
from cachebill.core.money import USD
from cachebill.core.query import Selection
from cachebill.core.usage import Tokens
from cachebill.ledger.open import open_ledger

ALL = Selection()


def days(*changes, calls=50, app="shop", seed=None):
    """One day for each dict, from 2026-10-20. With a seed, each call hits by chance."""
    chance = random.Random(seed)
    traffic = []
    for day, change in enumerate(changes):
        fields = {"labels": {"app": app}, **change}
        hits, is_long, markup = fields.pop("hits", 0.9), fields.pop("long", False), fields.pop("markup", None)
        for number in range(calls):
            is_hit = (number / calls if seed is None else chance.random()) < hits
            written = 0 if is_hit else 10_000
            tokens = Tokens(0, 10_000 - written, 0 if is_long else written, written if is_long else 0)
            call = priced_call(f"{app}{day}-{number}", START + day * DAY + number, tokens, **fields)
            call.diagnosis = None if is_hit else missed(Cause.VOLATILE_VALUE, written, 10**12)
            call.reported = None if markup is None else call.computed * (100 + markup) // 100
            traffic.append(call)
    return traffic


def alerts_of(calls, selection=ALL):
    return find_alerts(FileTraffic(calls), selection)


def gist(calls):
    return [(alert.kind, alert.since.day, alert.until and alert.until.day) for alert in alerts_of(calls)]


def test_a_fallen_hit_rate_has_its_day_figures_cause_and_money():
    [alert] = alerts_of(days(*[{}] * 5, *[{"hits": 0.5}] * 3) + days(*[{}] * 8, app="bot"))
    assert (alert.kind, alert.since, alert.app) == ("hit_rate_fell", date(2026, 10, 25), "shop")
    assert (alert.before, alert.after) == ("90% hit rate", "50% hit rate")
    assert "volatile_value" in alert.likely_cause
    assert alert.per_day == 20 * 10_000 * (RATES.cache_write_short - RATES.cache_read)


@pytest.mark.parametrize("was_long", [True, False])
def test_a_change_of_lifetime_is_seen_on_its_first_day(was_long):
    assert gist(days(*[{"long": was_long}] * 4, {"long": not was_long})) == [("ttl_changed", 24, None)]


def test_a_change_that_is_over_is_told_only_if_it_lasted():
    usual, poor = [{}] * 4, [{"hits": 0.2}]
    assert gist(days(*usual, *poor, *usual)) == []
    assert gist(days(*usual, *poor * 3, *usual)) == [("hit_rate_fell", 24, 26)]


def test_a_weak_day_before_a_change_is_not_taken_for_its_start():
    assert gist(days(*[{}] * 4, {"hits": 0.78}, *[{"hits": 0.1}] * 3)) == [("hit_rate_fell", 25, None)]


@pytest.mark.parametrize(("calls", "hits"), [(20, 0.5), (25, 0.9), (100, 0.7)])
def test_steady_traffic_raises_nothing_by_chance(calls, hits):
    for seed in range(10):
        assert gist(days(*[{"hits": hits, "markup": 1}] * 30, calls=calls, seed=seed)) == []


def test_quiet_days_and_improvements_raise_nothing():
    assert gist(days(*[{"long": True}] * 5, *[{"hits": 0, "markup": 50}] * 5, calls=19)) == []
    assert gist(days(*[{"hits": 0.2}] * 5, *[{"hits": 0.9}] * 5)) == []


def test_billing_above_the_list_has_the_excess_a_day():
    calls = days({"markup": 0}, {"markup": 10}, {"markup": 10})
    [alert] = alerts_of(calls)
    assert (alert.kind, alert.since.day) == ("billed_above_list", 21)
    assert alert.per_day == sum(call.computed for call in calls[:50]) // 10


@pytest.mark.parametrize(
    ("provider", "requested", "served", "is_told"),
    [
        ("anthropic", "claude-opus-4-5", "claude-sonnet-4-5", True),
        ("anthropic", "claude-sonnet-4-5", "claude-sonnet-4-20250514", True),
        ("anthropic", "claude-sonnet-4", "claude-sonnet-4-5", True),
        ("openai", "gpt-4o", "gpt-4o-mini", True),
        ("llm.example", "big", "small", True),
        ("anthropic", "claude-sonnet-4-0", "claude-sonnet-4-20250514", False),
        ("azure", "our-chat-deployment", "gpt-4o", False),
        ("openai", "gpt-4", "gpt-4-0613", False),
        ("mistral", "mistral-large-latest", "mistral-large-2512", False),
        ("xai", "grok-3-mini", "grok-3-mini-high", False),
    ],
)
def test_one_substituted_call_is_told_but_an_alias_is_not(provider, requested, served, is_told):
    calls = days({}, {"provider": provider, "requested_model": requested, "model": served}, calls=1)
    assert gist(calls) == [("model_substituted", 21, None)] * is_told


def test_the_first_day_is_that_of_the_selected_zone():
    calls = days({"markup": 10})
    assert alerts_of(calls, Selection(zone=ZoneInfo("America/New_York")))[0].since == date(2026, 10, 19)


def test_budgets_hold_for_a_tag_and_a_month(configure):
    configure(
        """budgets = [
            {tag = "app", monthly_usd = 2.5}, {tag = "app=big", monthly_usd = 100}, {monthly_usd = 23}
        ]"""
    )
    calls = [call for app in ("small", "big") for call in days(*[{"computed": USD}] * 14, calls=1, app=app)]
    found = {(one.tag, str(one.since), one.per_day) for one in alerts_of(calls) if one.kind == "budget"}
    assert found == {("app=small", "2026-10-22", USD), (None, "2026-10-31", 2 * USD)}
    assert alerts_of(calls, Selection(since=START + 8 * DAY)) == alerts_of(calls)


@pytest.mark.parametrize(
    "budget",
    [
        "monthly_usd = -1",
        "monthly_usd = nan",
        'tag = "a="\nmonthly_usd = 1',
        "usd = 1",
        "enforce = true",
        'tag = "cause"\ndaily_usd = 1\nenforce = true',
    ],
)
def test_a_wrong_budget_names_its_section(configure, budget):
    configure(f"[[budgets]]\n{budget}")
    with pytest.raises(SettingsError, match="budgets"):
        alerts_of([])


def test_a_daily_budget_is_told_once_for_each_run_of_days(configure):
    configure('budgets = [{tag = "app", daily_usd = 1.5}]')
    calls = days(*({"computed": usd * USD} for usd in (2, 2, 1, 1, 2, 2)), calls=1)
    assert gist(calls) == [("budget", 24, None), ("budget", 20, 21)]


@pytest.mark.parametrize(("limit", "kinds"), [(18, ["budget"]), (25, ["budget_forecast"]), (30, [])])
def test_a_budget_that_will_be_passed_is_told_once_a_month(configure, limit, kinds):
    configure(f'budgets = [{{tag = "app", monthly_usd = {limit}}}]')
    calls = days(*[{"computed": USD}] * 31, calls=1)  # until 19 November
    found = [alert for alert in alerts_of(calls) if alert.since.month == 11]
    assert [alert.kind for alert in found] == kinds
    if kinds == ["budget_forecast"]:
        assert found[0].after == "30.00 USD expected in 2026-11"
        assert [alert.key for alert in alerts_of(calls[:-3])] == [found[0].key]


def test_a_new_app_is_a_spike_but_a_move_to_another_model_is_not():
    usual = [{}] * 9
    assert gist(days(*usual, {"model": "claude-sonnet-4-6"})) == []
    [alert] = alerts_of(days(*usual, {}) + days(*usual, {}, calls=1000, app="new")[-1000:])
    assert (alert.kind, alert.since.day, alert.app) == ("spend_spike", 29, None)


def test_a_spike_hides_no_later_one_unless_it_is_weekly():
    usual, dear = {"computed": USD // 100}, {"computed": USD}
    calls = days(*[usual] * 9, dear, usual, usual, dear, usual, usual, usual, dear)
    assert gist(calls) == [("spend_spike", 29, 29), ("spend_spike", 1, 1)]


@pytest.mark.parametrize(
    ("case", "kind", "hour", "after"),
    [
        ("spend-spike", "spend_spike", 0, "2.34 USD an hour"),
        ("evening-deploy", "hit_rate_fell", 21, "0% hit rate"),
    ],
)
def test_the_last_hours_of_a_case_alert(cli, corpus, case, kind, hour, after):
    [alert] = json.loads(cli("audit", corpus.parent / f"cases/apps/{case}.jsonl.xz", "--json").stdout)[
        "alerts"
    ]
    assert (alert["kind"], alert["since"], alert["hour"], alert["after"]) == (kind, "2027-01-01", hour, after)


@pytest.mark.parametrize("seed", range(2, 8))
def test_nights_and_weekends_are_quiet_and_changes_in_them_are_not(seed):
    def kinds(hours):
        return {alert.kind for alert in find_alerts(HourlyTraffic(hours), ALL) if not alert.until}

    hours = steady(seed, 21)
    assert not any(kinds(hours[:end]) for end in range(24, len(hours), 17))
    for factors, kind in (((29, 1), "spend_spike"), ((1, 0), "hit_rate_fell")):
        changed = steady(seed, 21, lambda hour, factors=factors: factors if hour >= 400 else (1, 1))
        assert any(kind in kinds(changed[:end]) for end in range(402, 480, 3))


def test_a_ledger_raises_what_files_do(ledger, configure):
    configure('budgets = [{tag = "app", monthly_usd = 1}]')
    calls = days(*[{"long": True}] * 3, {"hits": 0.1, "markup": 9, "requested_model": "claude-opus-4-5"})
    ledger.add(calls)
    assert len({alert.kind for alert in alerts_of(calls)}) == 5
    assert find_alerts(ledger, ALL) == alerts_of(calls)


def test_the_recorded_substitution_is_found(cli, corpus):
    [alert] = json.loads(cli("audit", corpus / "evanto/exchanges.jsonl.gz", "--json").stdout)["alerts"]
    assert (alert["kind"], alert["since"]) == ("model_substituted", "2026-10-19")
    assert (alert["before"], alert["after"]) == ("asked for claude-sonnet-5", "served by claude-4-6-sonnet")


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(500 if len(self.server.bodies) == 1 else 200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def posts(configure):
    """The bodies that reach a webhook, which refuses the first."""
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        configure(f'[alerts]\nwebhook = "http://127.0.0.1:{server.server_port}/secret"')
        yield server.bodies
        server.shutdown()


def test_a_webhook_gets_each_alert_until_it_has_accepted_it(posts, caplog):
    for _ in range(3):
        notify(alerts_of(days({"markup": 10}, app="<!channel>")))
    refused, accepted = posts
    assert refused == accepted
    [alert] = accepted["alerts"]
    assert (alert["kind"], alert["since"]) == ("billed_above_list", "2026-10-20")
    assert "<" not in accepted["text"]
    assert "webhook failed" in caplog.text
    assert "secret" not in caplog.text


def test_a_fleet_posts_an_alert_once(posts, location):
    posts.append("the one that is refused")
    open_ledger().close()
    alerts = alerts_of(days({"markup": 10}))
    with ThreadPoolExecutor(4) as fleet:
        assert any([*fleet.map(notify, [alerts] * 4)])
    assert len(posts) == 2


def test_a_change_that_was_told_in_the_evening_is_not_told_again_next_day(posts):
    posts.append("the one that is refused")
    [alert] = alerts_of(days(*[{}] * 5, {"hits": 0}))
    notify([replace(alert, since=date(2026, 10, 24), hour=23)])
    notify([alert])
    assert len(posts) == 2


@pytest.mark.parametrize(
    ("url", "format"),
    [
        ("https://hooks.slack.com/services/T0/B0/x", "slack"),
        ("https://prod-1.westeurope.logic.azure.com:443/workflows/x", "teams"),
        ("https://a.b.environment.api.powerplatform.com/powerautomate/x", "teams"),
        ("https://hooks.slack.com.example/x", "json"),
    ],
)
def test_the_address_tells_the_format(monkeypatch, url, format):
    monkeypatch.setenv("CACHEBILL_WEBHOOK", url)
    assert load_webhook() == (url, format)


@pytest.mark.parametrize("format", ["slack", "teams"])
def test_chat_tools_get_plain_text_within_their_size_limit(posts, configure, home, format):
    configure(f'{(home / "cachebill.toml").read_text()}\nformat = "{format}"')
    notify(alerts_of(days({"markup": 10}, app="<!channel>" + "ü" * 900)) * 40, once=False)
    [body] = posts
    assert len(json.dumps(body, ensure_ascii=False, separators=",:").encode()) <= 28_000
    if format == "slack":
        assert body.keys() == {"text", "mrkdwn"} and "&lt;!channel&gt;" in body["text"]
        lines = body["text"].splitlines()
    else:
        [attachment] = body["attachments"]
        assert (body["type"], attachment["contentType"]) == (
            "message",
            "application/vnd.microsoft.card.adaptive",
        )
        lines = [block["inlines"][0]["text"] for block in attachment["content"]["body"]]
    assert len(lines) > 10 and lines[-1].startswith(f"{41 - len(lines)} more")


def test_an_audit_of_files_posts_its_alerts_and_stores_nothing(posts, cli, corpus, home):
    result = cli("audit", corpus / "evanto/exchanges.jsonl.gz", "--json")
    assert result.exit_code == 0
    assert [post["alerts"] for post in posts] == [json.loads(result.stdout)["alerts"]]
    assert not (home / ".local").exists()
