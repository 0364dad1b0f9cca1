"""An audit of a large ledger replays a sample, and remembers its findings."""

import json
from datetime import datetime, timedelta

import pytest
from support import logs, traffic

from cachebill.app.auditing import memo, review, sampling

pytestmark = pytest.mark.parametrize("location", ["sqlite", "clickhouse"], indirect=True)


def findings(cli, *arguments):
    audit = json.loads(cli("audit", "--json", *arguments).stdout)
    return {found["cause"]: found for found in audit["findings"]}, audit


def test_a_sample_gives_exact_losses_and_near_savings(cli, home, location, monkeypatch):
    log = logs.write(home / "log.jsonl", *traffic.mixed_calls(2400, per_hour=2000))
    cli("import", log)
    monkeypatch.setattr(sampling, "_MOST_CALLS", 5000)
    monkeypatch.setattr(sampling, "_WINDOW_CALLS", 60)
    for options in ([], ["--where", "app=expired", "--where", "app=healthy"]):
        (sampled, audit), (whole, expected) = findings(cli, *options), findings(cli, log, *options)
        assert "Savings are estimated from a replay of" in " ".join(audit["notes"])
        assert sampled.keys() == whole.keys() >= {"expired"}
        for cause, found in whole.items():
            assert (sampled[cause]["calls"], sampled[cause]["lost_usd"]) == (
                found["calls"],
                found["lost_usd"],
            )
            # A saving is a gain less a cost, so its error follows the loss and not its own size.
            error = float(sampled[cause]["saving_usd"]) - float(found["saving_usd"])
            assert abs(error) <= 0.05 * float(found["lost_usd"])
        error = float(audit["saving_usd"]) - float(expected["saving_usd"])
        assert abs(error) <= 0.05 * sum(float(found["lost_usd"]) for found in whole.values())


@pytest.mark.parametrize("apps", [3, 200])
def test_a_sample_is_split_by_application_like_the_whole(cli, home, location, monkeypatch, apps):
    def app(line):
        visit = int(line["id"].split("-")[1])
        return "large" if visit % 3 == 0 else f"tenant-{visit % apps}"

    lines = [line | {"tags": {"app": app(line)}} for line in traffic.mixed_calls(2400, per_hour=2000)]
    cli("import", log := logs.write(home / "log.jsonl", *lines))
    monkeypatch.setattr(sampling, "_MOST_CALLS", 5000)
    monkeypatch.setattr(sampling, "_WINDOW_CALLS", 30)
    sampled, whole = (
        sorted((one["cause"], one["calls"], one["lost_usd"]) for one in findings(cli, *at)[1]["findings"])
        for at in ([], [log])
    )
    assert sampled == whole
    assert len(traffic.FAULTS) < len(whole) <= 9 * len(traffic.FAULTS)


def test_traffic_that_recurs_hours_later_keeps_its_savings_in_a_sample(cli, home, location, monkeypatch):
    def later(line, hours):
        time = datetime.fromisoformat(line["time"]) + timedelta(hours=hours)
        return line | {"id": f"{hours} {line['id']}", "time": time.isoformat()}

    lines = list(traffic.mixed_calls(300, per_hour=2000))
    untimed = [line | {"id": f"untimed {line['id']}", "time": None} for line in lines[:20]]
    log = logs.write(home / "log.jsonl", *(later(line, 7 * n) for n in range(6) for line in lines))
    cli("import", log, other := logs.write(home / "untimed.jsonl", *untimed))
    monkeypatch.setattr(sampling, "_MOST_CALLS", 5000)
    monkeypatch.setattr(sampling, "_WINDOW_CALLS", 40)
    sampled, whole = (findings(cli, *at, "--timezone", "Asia/Kathmandu")[0] for at in ([], [log, other]))
    assert sampled.keys() == whole.keys()
    for cause in ("volatile_value", "tool_order"):
        assert float(sampled[cause]["saving_usd"]) == pytest.approx(
            float(whole[cause]["saving_usd"]), rel=0.05
        )


def test_savings_appear_when_the_logs_follow_their_export(cli, home, location):
    log = logs.write(home / "log.jsonl", *traffic.mixed_calls(60, per_hour=200))
    cli("export", log, "-o", home / "export.jsonl")
    cli("import", home / "export.jsonl")
    assert not float(findings(cli)[1]["saving_usd"] or 0)
    cli("import", log)
    expected = float(findings(cli, log)[1]["saving_usd"])
    assert float(findings(cli)[1]["saving_usd"] or 0) == pytest.approx(expected, rel=0.01)


def test_findings_are_remembered_until_the_calls_or_the_prices_change(
    cli, home, location, configure, monkeypatch
):
    lines = list(traffic.mixed_calls(120, per_hour=200))
    cli("import", logs.write(home / "first.jsonl", *lines[:60]))
    first = findings(cli)
    with monkeypatch.context() as patch:
        patch.setattr(review, "_review", lambda *calls: pytest.fail("replayed again"))
        assert findings(cli) == first
    cli("import", log := logs.write(home / "all.jsonl", *lines))
    assert findings(cli)[0].keys() == findings(cli, log)[0].keys() > first[0].keys()
    configure("[[discounts]]\npercent = 50\n")
    assert float(findings(cli)[1]["saving_usd"]) == pytest.approx(
        float(findings(cli, log)[1]["saving_usd"]), rel=0.01
    )


@pytest.mark.parametrize("most_calls", [100_000, 3000], ids=["whole", "sampled"])
def test_a_few_new_calls_update_the_losses_without_a_replay(cli, home, location, monkeypatch, most_calls):
    def add(start, end):  # as a pick-up or a live call does, which keep the memo
        with monkeypatch.context() as patch:
            patch.setattr("cachebill.app.ledger.forget_findings", lambda: None)
            cli("import", logs.write(home / f"{start}.jsonl", *lines[start:end]))
        return findings(cli, logs.write(home / "all.jsonl", *lines[:end]))

    def losses(found):
        return {cause: (one["calls"], one["lost_usd"]) for cause, one in found.items()}

    monkeypatch.setattr(sampling, "_MOST_CALLS", most_calls)
    monkeypatch.setattr(sampling, "_WINDOW_CALLS", 20)
    monkeypatch.setattr(memo, "QUICK_CALLS", 500)
    monkeypatch.setattr(memo, "_MOST_GROWTH", 0.07)
    monkeypatch.setattr(memo, "_MOST_GROWTH_OF_A_FINDING", 0.5)
    lines = list(traffic.mixed_calls(600, per_hour=500))
    lines += traffic.mixed_calls(60, per_hour=5000, start=7200)
    add(0, 600)
    first, _ = findings(cli)
    expected, _ = add(600, 624)
    with monkeypatch.context() as patch:
        patch.setattr(review, "_review", lambda *calls: pytest.fail("replayed again"))
        carried, audit = findings(cli)
    assert losses(carried) == losses(expected) != losses(first)
    assert "Savings and parts leave out the last 24 of the calls." in audit["notes"]

    add(624, 648)  # small steps add up
    assert "leave out" not in " ".join(findings(cli)[1]["notes"])


def test_a_new_kind_of_miss_is_replayed_at_once(cli, home, location, monkeypatch):
    monkeypatch.setattr("cachebill.app.ledger.forget_findings", lambda: None)
    monkeypatch.setattr(memo, "QUICK_CALLS", 1)
    monkeypatch.setattr(memo, "_MOST_GROWTH", 100)
    monkeypatch.setattr(memo, "_MOST_GROWTH_OF_A_FINDING", 100)
    lines = list(traffic.mixed_calls(120, per_hour=200))
    cli(
        "import", logs.write(home / "first.jsonl", *(one for one in lines if one["tags"]["app"] != "expired"))
    )
    assert "expired" not in findings(cli)[0]
    cli("import", logs.write(home / "all.jsonl", *lines))
    assert "expired" in findings(cli)[0]
