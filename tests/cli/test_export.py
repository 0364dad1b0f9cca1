import csv
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.logs import answer, exchange, write

from cachebill.billing.statement import apportion, rounded
from cachebill.core.money import USD


@pytest.fixture
def log(home):
    """Three customers at 0.0045 USD each in March, and one of them again in April."""
    names = ["=cmd()", "Müller; Söhne", "acme"]
    calls = [exchange(name, tags={"customer": name}) for name in names]
    return write(home / "log.jsonl", *calls, exchange("late", 30 * 86_400, tags={"customer": "acme"}))


def rows(text, **options):
    return list(csv.DictReader(text.splitlines(), **options))


def test_csv_has_a_row_per_call_and_runs_no_formula(cli, log):
    first, *others = rows(cli("export", log).stdout)
    assert (first["tag:customer"], first["cost_usd"], first["input_tokens"]) == ("'=cmd()", "0.0045", "1000")
    assert len(others) == 3


def test_german_csv_opens_in_excel(cli, log, home):
    cli("export", log, "--locale", "de", "-o", "de.csv")
    text = (home / "de.csv").read_text("utf-8")
    row = rows(text, delimiter=";")[1]
    assert text.startswith("\ufeffid;")
    assert (row["tag:customer"], row["cost_usd"]) == ("Müller; Söhne", "0,0045")


def test_json_lines_are_read_again_without_loss(cli, corpus, home):
    sources = [
        *(corpus / "exchanges" / name for name in ("billed.jsonl.gz", "usage.jsonl.gz")),
        corpus / "logs/openrouter",
        corpus / "logs/bedrock",
    ]
    cli("export", *sources, "-o", "calls.jsonl")
    query = ("--by", "day,source,model,user", "--json")
    original = cli("report", *sources, *query).stdout
    assert json.loads(original)["total"]["calls"] > 400
    assert cli("report", home / "calls.jsonl", *query).stdout == original


def test_an_export_adds_nothing_to_the_ledger_it_came_from(cli, log):
    cli("import", log)
    cli("export", "-o", "calls.jsonl")
    cli("import", "calls.jsonl")
    assert json.loads(cli("report", "--json").stdout)["total"]["calls"] == 4


@pytest.mark.parametrize(
    ("since", "expected"), [("2026-04", [(Decimal("0.0045"), "acme", 4)]), ("2026-05", [])]
)
def test_parquet_keeps_exact_money_and_tags(cli, log, since, expected):
    duckdb = pytest.importorskip("duckdb")
    cli("export", log, "--since", since, "-o", "calls.parquet")
    query = "SELECT cost_usd, tags['customer'], month(time) FROM 'calls.parquet'"
    assert duckdb.sql(query).fetchall() == expected


def test_focus_rows_add_up_to_the_bill_and_show_list_prices(cli, home, configure):
    configure("[[discounts]]\npercent = 20\n")
    searched = answer(read=5000, server_tool_use={"web_search_requests": 1})
    log = write(home / "log", exchange(response=searched), exchange("b", response=answer(model="mystery")))
    result = cli("export", log, "--format", "focus")
    *used, fee = rows(result.stdout)
    assert sum(Decimal(row["BilledCost"]) for row in (*used, fee)) == Decimal("0.0128")
    assert [row["ListUnitPrice"] for row in used] == ["3", "0.3", "15"]
    for row in used:
        assert Decimal(row["ListUnitPrice"]) * Decimal(row["PricingQuantity"]) == Decimal(row["ListCost"])
    assert (fee["ChargePeriodEnd"], fee["BillingPeriodEnd"]) == (
        "2026-03-11T00:00:00Z",
        "2026-04-01T00:00:00Z",
    )
    assert "left out 1 of the calls" in result.stderr


def test_a_statements_rounded_lines_add_up(cli, log):
    lines = rows(cli("export", log, "--statement", "customer").stdout)
    assert [(line["month"], line["line"], line["amount"]) for line in lines] == [
        *[("2026-03", "item", amount) for amount in ("0.01", "0.00", "0.00")],
        ("2026-03", "total", "0.01"),
        ("2026-04", "item", "0.00"),
        ("2026-04", "total", "0.00"),
    ]


def test_a_statement_in_yen_has_no_decimals_and_marks_what_is_unpriced(cli, home, configure):
    configure("[currency.per_usd]\nJPY = 1000\n")
    log = write(home / "log", exchange(), exchange("b", response=answer(model="mystery"), tags={"team": "x"}))
    result = cli("export", log, "--statement", "team,model", "--currency", "JPY", "--json")
    lines = map(json.loads, result.stdout.splitlines())
    assert [(line["amount"], line["unpriced_calls"]) for line in lines] == [("5", 0), (None, 1), ("5", 1)]


@given(st.lists(st.integers(0, 10**12 * USD), min_size=1))
def test_apportioned_amounts_add_up_and_move_less_than_a_cent(amounts):
    total = rounded(sum(amounts), "EUR")
    shares = apportion(amounts, total, "EUR")
    assert sum(shares) == total
    assert all(abs(share - amount) < USD // 100 for share, amount in zip(shares, amounts, strict=True))


def test_an_input_is_never_overwritten(cli, log):
    before = log.read_bytes()
    assert cli("export", log, "-o", log).exit_code == 2
    assert log.read_bytes() == before
