import csv
import io
import json
from decimal import Decimal

import pytest
from support.logs import answer, as_lines, assistant_line, exchange, write

import cachebill
from cachebill.core.money import from_usd
from cachebill.views import figures

HOUR = 3600
ONE_CALL = Decimal("0.0045")


@pytest.fixture
def log(home):
    """Calls at noon, 23:30 and 12:00 the next day, UTC."""
    return write(
        home / "log.jsonl",
        exchange("a", 0, tags={"customer": "acme"}),
        exchange("b", 11.5 * HOUR, tags={"customer": "=cmd()\x1b[2J"}),
        exchange("c", 24 * HOUR),
    )


@pytest.fixture
def expired(home):
    """A second call after a pause of ten minutes writes 100,000 tokens again."""
    lines = [assistant_line(answer(f"m{n}", fresh=0, write=100_000), 600 * n) for n in (0, 1)]
    return write(home / "session.jsonl", *lines)


@pytest.fixture
def rows(cli):
    def report(*args, key="day"):
        document = json.loads(cli("report", *args, "--json").stdout)
        return {row[key]: row["calls"] for row in document["rows"]}

    return report


def test_the_report_has_the_documented_keys(cli, log):
    document = json.loads(cli("report", log, "--by", "day,model", "--json").stdout)
    total = document["total"]
    assert (total["calls"], total["unpriced_calls"], total["cost_usd"]) == (3, 0, "0.0135")
    assert (total["tokens"]["input"], total["hit_rate"], total["weighted_input_tokens"]) == (3000, 0, 3000)
    assert document["rows"][0].keys() == {"day", "model", *total}


def test_days_are_cut_in_the_local_zone_unless_another_is_named(rows, log, monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Berlin")
    assert rows(log) == rows(log, "--timezone", "+01:00") == {"2026-03-10": 1, "2026-03-11": 2}
    assert rows(log, "--timezone", "UTC") == {"2026-03-10": 2, "2026-03-11": 1}


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        (["--until", "2026-03-10"], 2),
        (["--since", "20260311"], 1),
        (["--since", "2026-03", "--until", "2026-03"], 3),
        (["--since", "2026-03-10T12:00", "--until", "2026-03-10T23:30Z"], 1),
        (["--since", "7d"], 0),
        (["--where", "customer=acme"], 1),
        (["--where", "customer=acme", "--where", "customer="], 2),
        (["--where", "customer=acme", "--where", "provider=openai"], 0),
    ],
)
def test_selections(rows, log, options, calls):
    assert sum(rows(log, *options).values()) == calls


@pytest.mark.parametrize(
    "options",
    [
        ["--since", "01/02/2026"],
        ["--since", "2026-03-12", "--until", "2026-03-10"],
        ["--timezone", "Mars/Olympus"],
        ["--where", "acme"],
        ["--currency", "XYZ"],
    ],
)
def test_a_bad_option_is_named_and_exits_with_2(cli, log, options):
    result = cli("report", log, *options)
    assert result.exit_code == 2
    assert options[1] in result.stderr


def test_a_misspelt_key_is_pointed_out(cli, log):
    assert "no call has a tag 'modle'" in cli("report", log, "--by", "modle").stderr


@pytest.mark.parametrize("command", [["report", "--by", "customer"], ["calls"]])
def test_users_text_cannot_run_in_a_spreadsheet_or_a_terminal(cli, log, command):
    cells = [cell for row in csv.reader(io.StringIO(cli(*command, log, "--csv").stdout)) for cell in row]
    assert "'=cmd()\\x1b[2J" in cells
    assert "\x1b[2J" not in cli(*command, log, color=True).stdout


def test_each_call_is_converted_at_its_own_days_rate(cli, log):
    calls = [
        json.loads(line) for line in cli("calls", log, "--currency", "eur", "--json").stdout.splitlines()
    ]
    total = json.loads(cli("report", log, "--by", "month", "--currency", "EUR", "--json").stdout)["total"]
    assert calls[0]["cost"] == calls[1]["cost"] != calls[2]["cost"]
    assert abs(sum(Decimal(call["cost"]) for call in calls) - Decimal(total["cost"])) < Decimal("1e-14")
    assert (total["currency"], total["cost_usd"]) == ("EUR", "0.0135")


def test_an_unknown_model_is_unpriced_and_named(cli, home):
    log = write(home / "log", exchange(response=answer(model="claude-unheard-of")))
    total = json.loads(cli("audit", log, "--json").stdout)["total"]
    assert (total["cost_usd"], total["unpriced_calls"]) == (None, 1)
    text = cli("audit", log).stdout
    assert all(part in text for part in ("Unknown cost", "claude-unheard-of", "cachebill.toml"))


def test_upstreams_set_billed_against_listed(cli, home):
    counts = {"prompt_tokens": 1000, "completion_tokens": 100, "cost": 0.009}
    body = {"model": "anthropic/claude-sonnet-4.5", "provider": "Anthropic", "choices": [], "usage": counts}
    log = write(home / "log", exchange(url="https://openrouter.ai/api/v1/chat/completions", response=body))
    assert cli("report", log, "--by", "upstream").stdout.splitlines()[1].split()[-3:] == [
        "0.0090",
        "0.0045",
        "+100.0%",
    ]


def test_first_bytes_of_hits_stand_against_misses(cli, home):
    hit = exchange("hit", response=answer(read=9000), first_byte_ms=300)
    assert "300 ms / 1,200 ms" in cli("report", write(home / "log", hit, exchange(first_byte_ms=1200))).stdout


def test_standard_input_is_read_and_broken_lines_go_to_standard_error(cli):
    result = cli("calls", "-", "--json", input=as_lines(exchange(), b"{cut"))
    assert Decimal(json.loads(result.stdout)["cost_usd"]) == ONE_CALL
    assert (result.exit_code, "<stdin>:2" in result.stderr) == (0, True)


def test_an_unknown_file_gets_the_list_of_formats(cli, home):
    result = cli("audit", write(home / "notes.txt", b"hello"))
    assert result.exit_code == 2
    assert "notes.txt" in result.stderr and "Claude Code transcripts" in result.stderr


def test_with_nothing_to_read_the_audit_says_what_to_do(cli):
    assert "audit --example" in cli().stdout
    assert json.loads(cli("audit", "--json").stdout)["total"]["calls"] == 0


def test_paths_store_nothing(cli, log, home):
    assert cli("audit", log).exit_code == 0
    assert list(home.rglob("*")) == [log]


def test_a_filter_does_not_change_a_cause(cli, expired):
    call = json.loads(cli("calls", expired, "--since", "2026-03-10T12:05", "--json").stdout)
    assert (call["id"], call["cause"], call["lost_usd"]) == ("m1", "expired", "0.345")


def test_a_report_diagnoses_when_asked_for_causes(rows, expired):
    assert rows(expired, "--by", "cause", key="cause") == {"expired": 1, None: 1}
    assert rows(expired, "--where", "cause=expired") == {"2026-03-10": 1}


def test_the_library_gives_the_audit_as_objects(expired):
    audit = cachebill.audit(expired, timezone="UTC", currency="CCU")
    (finding,) = audit.findings
    assert (audit.total.calls, finding.cause, finding.lost_usd) == (2, "expired", Decimal("0.345"))
    assert audit.shown.findings[0].lost == 100 * finding.lost
    assert "API list prices" in audit.notes[0]


def test_the_example_shows_its_three_faults_on_one_screen(cli):
    findings = json.loads(cli("audit", "--example", "--json").stdout)["findings"]
    paying = [finding["cause"] for finding in findings if Decimal(finding["saving_usd"] or 0) > 0]
    assert paying == ["volatile_value", "expired", "tool_order"]
    assert all(finding["fix"].startswith("Nothing to change") for finding in findings[3:])
    text = cli("audit", "--example").stdout
    assert all(part in text for part in ("synthetic", "system[0]", "Today is", "«", "together save"))
    assert len(text.splitlines()) <= 40


def test_one_call_is_explained_block_by_block(cli):
    from cachebill.app.auditing.audit import EXAMPLE

    listed = cli("calls", EXAMPLE, "--where", "cause=volatile_value", "--json").stdout.splitlines()
    call_id = json.loads(listed[0])["id"]
    full = json.loads(cli("calls", EXAMPLE, "--id", call_id, "--json").stdout)
    assert "written" in {block["fate"] for block in full["blocks"]}
    assert "volatile_value" in cli("calls", EXAMPLE, "--id", call_id).stdout
    assert cli("calls", EXAMPLE, "--id", "nothing").exit_code == 2


@pytest.mark.parametrize(
    ("usd", "text"),
    [
        ("0", "0.00"),
        ("0.00000012", "0.00000012"),
        ("0.0134", "0.013"),
        ("0.05", "0.05"),
        ("0.0999", "0.10"),
        ("0.6708", "0.67"),
        ("-0.5", "-0.50"),
        ("1e12", "1,000,000,000,000.00"),
    ],
)
def test_amounts_are_short_and_never_hide_a_cost(usd, text):
    assert figures.amount(from_usd(usd)) == text


def test_recorded_transcripts_cost_and_lose_what_is_known(corpus):
    audit = cachebill.audit(corpus / "logs/claude-code")
    assert round(audit.total.cost_usd, 2) == Decimal("1162.46")
    assert 100 < sum(finding.lost_usd for finding in audit.findings if finding.cause == "expired") < 112


def test_every_recorded_exchange_is_read(corpus):
    audit = cachebill.audit(*corpus.glob("e*/*.jsonl.gz"))
    assert audit.total.calls > 3200
    assert audit.warnings == []
