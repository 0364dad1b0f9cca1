"""`cachebill apply`, in a scratch HOME that holds the agents' logs."""

import json
import re
import shlex
import time
import tomllib
from datetime import UTC, datetime

import httpx
import pytest
from support.dashboard import running_dashboard

from cachebill.app.applying.apply import propose
from cachebill.catalog.clients import drop_tools
from cachebill.core.money import USD
from cachebill.core.recommendation import Kind, Recommendation

pytestmark = pytest.mark.usefixtures("no_managed_settings")
SETTINGS = '{\n  // mine\n  "env": {"ANTHROPIC_API_KEY": "sk-secret"},\n  "model": "opus"\n}\n'


def session(home, name, start, steps=120, growth=3000, pause=5, expired=False):
    lines = []
    for step in range(steps):
        prompt, when = 20_000 + step * growth, datetime.fromtimestamp(start + step * pause, UTC).isoformat()
        read = 0 if expired or not step else prompt - growth
        usage = {
            "input_tokens": 3,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": prompt - read,
        }
        message = {
            "id": f"msg_{name}_{step + 1:020}1",
            "model": "claude-sonnet-5-5",
            "stop_reason": "end_turn",
        }
        line = {"type": "assistant", "uuid": "u", "sessionId": name, "timestamp": when}
        lines.append(json.dumps(line | {"message": message | {"usage": usage}}) + "\n")
    (home / ".claude/projects/shop").mkdir(parents=True, exist_ok=True)
    (home / f".claude/projects/shop/{name}.jsonl").write_text("".join(lines))


@pytest.fixture
def settings(home):
    """Of a user with one long conversation, and one with breaks."""
    session(home, "long", time.time() - 90 * 86400)
    session(home, "breaks", time.time() - 89 * 86400, steps=20, growth=2000, pause=600, expired=True)
    (home / ".claude/settings.json").write_text(SETTINGS)
    return home / ".claude/settings.json"


def test_pages_suggest_apply_for_the_calls_that_they_show(cli, home, settings):
    with running_dashboard(".claude/projects", "--timezone", "UTC") as dashboard:
        page = httpx.get(f"{dashboard.url}savings?since=99d&model=claude-sonnet-5-5").text
    options = "--from .claude/projects --since 99d --timezone UTC --where model=claude-sonnet-5-5"
    assert f"cachebill apply compact {options}<" in page
    cli("audit", ".claude/projects", "--since", "99d", "--html", "report.html")
    assert "cachebill apply compact --from PATH --since 99d<" in (home / "report.html").read_text()


def test_only_the_users_own_dashboard_tells_what_was_applied(cli, settings):
    with running_dashboard() as own, running_dashboard("--token", "a-long-secret") as shared:
        assert "cachebill apply compact" in httpx.get(f"{own.url}savings").text
        version = httpx.get(f"{own.url}version").json()
        cli("apply", "compact", "--yes")
        for _ in range(200):
            if httpx.get(f"{own.url}version").json() != version:
                break
            time.sleep(0.1)
        page = httpx.get(f"{own.url}savings").text
        others = httpx.get(f"{shared.url}savings", headers={"x-cachebill-token": "a-long-secret"}).text
    assert "Applied to Claude Code" in page and "cachebill apply compact" not in page
    assert "Applied to" not in others and "cachebill apply compact" in others


def test_yes_leaves_out_what_changes_answers_unless_it_is_named(cli, settings):
    output = cli("apply", "--yes").stdout
    assert "cachebill apply compact --yes" in output
    assert settings.read_text() == SETTINGS.replace('"opus"', '"opus",\n  "promptCacheTtl": "1h"')
    cli("apply", "compact", "--yes")
    assert "autoCompactWindow" in settings.read_text()
    assert cli("apply", "--yes").stdout.count("Nothing to change") == 2

    cli("apply", "--undo")
    assert "autoCompactWindow" not in settings.read_text() and "promptCacheTtl" in settings.read_text()
    cli("apply", "--undo")
    assert settings.read_text() == SETTINGS and "Nothing to undo" in cli("apply", "--undo").stdout


def test_it_shows_each_change_and_asks_and_neither_prints_nor_stores_a_key(cli, settings, home):
    for answers in ("", "n\nn\n"):
        output = cli("apply", input=answers).stdout
        assert '+ promptCacheTtl = "1h"' in output and "+ autoCompactWindow = " in output
        assert settings.read_text() == SETTINGS
    output = cli("apply", input="y\ny\n").stdout
    assert "sk-secret" not in output + next(home.rglob("applied.json")).read_text()
    cli("apply", "lifetime", "--undo")
    assert "autoCompactWindow" in settings.read_text() and "promptCacheTtl" not in settings.read_text()


def test_naming_a_kind_applies_only_that_and_a_new_file_goes_again(cli, settings):
    settings.unlink()
    cli("apply", "compact", "--yes")
    assert list(json.loads(settings.read_text())) == ["autoCompactWindow"]
    cli("apply", "--undo")
    assert not settings.exists()


def test_a_limit_is_only_ever_tightened(cli, settings):
    settings.write_text('{"autoCompactWindow": 100000}')
    assert "Nothing to change" in cli("apply", "compact", "--yes").stdout
    settings.write_text('{"autoCompactWindow": 900000}')
    assert "- autoCompactWindow = 900000" in cli("apply", "compact", "--yes").stdout


def test_it_says_what_outranks_the_setting(cli, settings, home, monkeypatch):
    assert "outranks" not in cli("apply", "compact", input="n\n").stdout
    settings.write_text(
        '{"autoCompactEnabled": false, "modelSettings": {"opus": {"autoCompactWindow": 900000}}}'
    )
    for path, text in {
        "managed/settings.json": '{"autoCompactWindow": 500000}',
        "shop/.claude/settings.local.json": '{"env": {"DISABLE_AUTO_COMPACT": "1"}}',
        "shop/.claude/settings.json": "not JSON",
    }.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
    monkeypatch.chdir(home / "shop")
    monkeypatch.setenv("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "400000")
    output = cli("apply", "compact", "--yes").stdout
    assert output.count("Warning:") == 5
    for name in (
        "AUTO_COMPACT_WINDOW",
        "autoCompactEnabled",
        "modelSettings.opus",
        "managed/",
        "DISABLE_AUTO",
    ):
        assert name in output


def test_a_broken_file_is_left_alone(cli, settings, home):
    settings.write_text('{"model": ')
    result = cli("apply", "--yes")
    assert (result.exit_code, settings.read_text()) == (2, '{"model": ') and "left as it is" in result.stderr
    assert not list(home.rglob("applied.json"))


def test_codex_tools_are_switched_off_only_for_servers_that_the_file_defines(home, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(home))
    (home / "config.toml").write_text("[mcp_servers.docs]\ncommand = 'docs'\n")
    change = drop_tools("codex", ["mcp__docs__find", "mcp__other__get"])
    proposal = propose(Recommendation(Kind.UNUSED_TOOLS, "", USD, USD, USD, change.settings, "codex"), USD)
    proposal.file.save()
    servers = tomllib.loads((home / "config.toml").read_text())["mcp_servers"]
    assert servers == {"docs": {"command": "docs", "disabled_tools": ["find"]}}
    assert "mcp_servers.other is not defined" in proposal.warnings[0]


def test_later_audits_say_what_was_really_saved(cli, home):
    session(home, "before", time.time() - 90 * 86400)
    cli("apply", "compact", "--yes")
    audit = json.loads(cli("audit", "--json").stdout)
    ((advice,), (applied,)) = audit["recommendations"], audit["applied"]
    assert (applied["forecast_usd"], applied["saved_usd"]) == (advice["saving_usd"], None)

    session(home, "after", time.time() + 1, growth=500)
    later = json.loads(cli("audit", "--json").stdout)
    (applied,), before = later["applied"], float(audit["total"]["cost_usd"])
    saved = 2 * before - float(later["total"]["cost_usd"])
    assert (float(applied["saved_usd"]), applied["saved_share"]) == pytest.approx((saved, saved / before))
    assert f"{saved:.2f} USD" in cli("audit").stdout
    assert json.loads(cli("audit", "--example", "--json").stdout)["applied"] == []

    next(home.rglob("applied.json")).write_text("[{")
    assert "applied.json is damaged" in " ".join(cli("audit").stdout.split())


def test_on_a_large_ledger_the_saving_is_measured_again_after_a_tenth_more_calls(cli, home, monkeypatch):
    monkeypatch.setattr("cachebill.app.auditing.memo.QUICK_CALLS", 100)
    session(home, "before", time.time() - 90 * 86400)
    cli("apply", "compact", "--yes")
    start, measured = time.time() + 1, []
    for steps in (50, 54, 60):
        session(home, "after", start, steps, growth=500)
        measured += json.loads(cli("audit", "--json").stdout)["applied"]
    assert [one["calls"] for one in measured] == [50, 50, 60]
    assert measured[0] == measured[1]


def test_a_limit_that_was_applied_is_judged_again_only_by_later_calls(cli, home):
    session(home, "before", time.time() - 90 * 86400)
    cli("apply", "compact", "--yes")
    session(home, "after", time.time() + 1, steps=2000, growth=40, pause=0.01)
    before = float(json.loads(cli("report", "--until", "30d", "--json").stdout)["total"]["cost_usd"])
    whole = float(json.loads(cli("report", "--json").stdout)["total"]["cost_usd"])
    output = " ".join(cli("apply", "compact", input="n\n").stdout.split())
    assert "- autoCompactWindow" in output and f"of {whole - before:.2f}." in output


def test_suggested_commands_judge_the_same_calls(cli, settings, home):
    (home / ".claude/projects").rename(home / "old logs")
    audit = cli("audit", "old logs", "--since", "100d", "--where", "session=long").stdout
    output = cli(*shlex.split(re.search("`cachebill (apply.*)`", audit)[1]), input="n\n").stdout
    assert re.search(r"saves [\d.]+ USD", audit)[0] in " ".join(output.split())
    output = cli("apply", "--yes", "--from", "old logs").stdout
    cli(*shlex.split(re.search("To apply it: cachebill (.*)", output)[1]))
    assert "autoCompactWindow" in settings.read_text()


def test_advice_that_was_applied_says_so_and_how_to_see_what_is_left(cli, home):
    session(home, "before", time.time() - 90 * 86400)
    cli("apply", "compact", "--yes")
    session(home, "after", time.time() + 2, steps=2000, growth=40, pause=0.01)
    (advice,) = json.loads(cli("audit", "--json").stdout)["recommendations"]
    assert "Already applied" in advice["change"] and "Already applied" in " ".join(
        cli("audit").stdout.split()
    )
    left = cli("audit", *advice["change"].split()[-2:]).stdout
    assert "2,000 calls" in left and "Already" not in left and "`cachebill apply compact --since" in left


def test_the_audit_points_to_apply_until_it_is_done(cli, settings):
    assert "`cachebill apply lifetime compact`" in cli("audit").stdout
    cli("apply", "--yes")
    assert "`cachebill apply compact`" in cli("audit").stdout
