"""`cachebill prices`: look up, update and check."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from support.answers import OPENROUTER, completion, message, priced, usd

from cachebill.catalog.fetched import fetched_file
from cachebill.catalog.prices import catalog_version


def save(name, document):
    Path(name).write_text(document if isinstance(document, str) else json.dumps(document))
    return name


def openrouter(prompt, model="acme/new", **more):
    return {"data": [{"id": model, "pricing": {"prompt": prompt, "completion": "0.00001", **more}}]}


def routed(time, model="acme/new"):
    return usd(completion(model, 10**6, 0), OPENROUTER, time)


def test_a_model_is_compared_across_hosts_with_its_cache_rules(cli):
    shown = json.loads(cli("prices", "claude-sonnet-5", "--at", "2026-10-19", "--json").stdout)
    assert (shown["provider"], shown["input"], shown["cache_write_long"]) == ("anthropic", "2", "4")
    assert shown["cache_rules"]["short_seconds"] == 300
    markups = {(offer["provider"], offer["upstream"]): offer["markup"] for offer in shown["offers"]}
    assert (markups["eurouter", None], markups["cortecs", "google"]) == (0.1, 0.1084)
    text = cli("prices", "claude-sonnet-5").stdout
    assert "+10.0%" in text
    assert "Evanto Media AG" in text


def test_an_unknown_model_says_how_to_add_it_and_the_advice_works(cli, configure):
    result = cli("prices", "house-model")
    assert result.exit_code == 2
    configure(result.stderr[result.stderr.index("[[prices]]") :])
    assert json.loads(cli("prices", "house-model", "--json").stdout)["output"] == "5"


def test_past_calls_keep_past_prices_in_any_order_of_lists(cli):
    before = catalog_version()
    cli("prices", "update", save("list-2026-11-01.json", openrouter("0.000003")))
    cli("prices", "update", save("old.json", openrouter("0.000002")), "--date", "2026-10-01")
    assert [routed(day) for day in ("2026-10-31", "2026-11-01")] == ["2", "3"]
    assert catalog_version() != before


def test_an_update_does_not_reprice_what_the_installed_data_knew(cli):
    before = routed("2026-10-19", "openai/gpt-5.4")
    cli("prices", "update", save("2026-12-01.json", openrouter("0.000009", "openai/gpt-5.4")))
    assert [routed(day, "openai/gpt-5.4") for day in ("2026-10-19", "2026-12-02")] == [before, "9"]


def test_a_list_that_repeats_itself_adds_nothing(cli):
    cli("prices", "update", save("2026-11-01.json", openrouter("0.000003")))
    again = json.loads(
        cli("prices", "update", save("2026-11-02.json", openrouter("0.000003")), "--json").stdout
    )
    assert (again["lists"][0]["new"], again["lists"][0]["changed"]) == (0, 0)


def test_openrouters_hours_and_upstreams_are_read(cli):
    night = {"utc_start": 2200, "utc_end": 200, "utc_days": ["monday"], "prompt": "0.000001"}
    endpoint = {
        "provider_name": "Chutes",
        "pricing": {"prompt": "0.000008", "completion": "0", "discount": 0.5},
    }
    general = save("a.json", openrouter("0.000003", overrides=[night]))
    upstreams = save("b.json", {"data": {"id": "acme/new", "endpoints": [endpoint]}})
    cli("prices", "update", general, upstreams, "--date", "2026-10-01")
    assert [routed(time) for time in ("2026-10-19T23:00", "2026-10-19T12:00", "2026-10-20T23:00")] == [
        "1",
        "3",
        "3",
    ]
    call = priced(completion("acme/new", 10**6, 0) | {"provider": "Chutes"}, OPENROUTER)
    assert (call.cost_usd, call.estimated) == (4, False)


def test_newer_genai_prices_bring_their_own_dates(cli):
    history = [
        {"prices": {"input_mtok": 2, "output_mtok": 10}},
        {"constraint": {"start_date": "2026-12-15"}, "prices": {"input_mtok": 1, "output_mtok": 5}},
    ]
    model = {"id": "claude-sonnet-5-5", "match": {"or": [{"equals": "claude-sonnet-5-5"}]}, "prices": history}
    feed = {"units": {}, "providers": [{"id": "anthropic", "api_pattern": "", "models": [model]}]}
    assert cli("prices", "update", save("feed.json", feed)).exit_code == 0
    assert [usd(message(), time=day) for day in ("2026-12-14", "2026-12-15")] == ["0.003", "0.0015"]


def test_a_second_hand_list_fills_gaps_and_its_disagreement_is_shown(cli):
    entry = {"litellm_provider": "anthropic", "input_cost_per_token": 3e-06, "output_cost_per_token": 1e-05}
    result = cli(
        "prices", "update", save("2026-10-01.json", {"claude-sonnet-5-5": entry, "claude-new": entry})
    )
    assert (usd(message()), usd(message("claude-new"))) == ("0.003", "0.004")
    assert "3 (litellm)" in result.stdout
    assert "3 (litellm)" in cli("prices", "claude-sonnet-5-5").stdout


@pytest.mark.parametrize(
    "content",
    [
        "<html>Bad gateway</html>",
        '{"data": [{"id": "acme/new", "pri',
        "[" * 100_000,
        {"data": []},
        {"data": [{"pricing": {"prompt": "1e-6"}}]},
        openrouter("-0.000003"),
        openrouter("3"),
        openrouter("0.0003"),
        openrouter("0"),
        openrouter("NaN"),
        openrouter("1e999999"),
        openrouter("0.000003", currency="XYZ"),
        "Date,USD\n2026-12-01,109.3\n",
    ],
    ids=range(13),
)
def test_an_absurd_download_changes_nothing(cli, content):
    cli("prices", "update", save("2026-10-01.json", openrouter("0.000003")))
    before = fetched_file().read_bytes()
    result = cli("prices", "update", save("download", content))
    assert (result.exit_code, fetched_file().read_bytes()) == (2, before)
    assert "changed nothing" in result.stderr


def test_lists_are_fetched_from_urls_and_a_failure_spares_the_rest(cli, home):
    save("models", openrouter("0.000003"))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=home)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        base = f"http://127.0.0.1:{server.server_port}"
        result = cli("prices", "update", f"{base}/gone?key=secret", f"{base}/models", "--json")
        server.shutdown()
    assert [each["status"] for each in json.loads(result.stdout)["lists"]] == ["failed", "merged"]
    assert (result.exit_code, routed(None), "secret" in result.stdout) == (2, "3", False)


@pytest.mark.parametrize(
    "rates",
    [
        "<e xmlns='urn:ecb'><Cube time='2026-12-31'><Cube currency='USD' rate='1.25'/></Cube></e>",
        "\ufeffFREQ,CURRENCY,TIME_PERIOD,OBS_VALUE\r\nD,USD,2026-12-31,1.25\r\n",
        "Date,USD,JPY,\n2026-12-31,1.25,N/A,\n",
    ],
)
def test_newer_exchange_rates_are_used(cli, rates):
    assert cli("prices", "update", save("rates", rates)).exit_code == 0
    assert priced(completion(cost=10**6), provider="cortecs", time="2026-12-31").reported_usd == 1.25


def test_the_published_lists_load_and_the_shipped_rows_equal_evantos(cli, corpus):
    folders = [corpus / "raw/prices", corpus / "raw/fx"]
    lists = json.loads(cli("prices", "update", *folders, "--json").stdout)["lists"]
    assert {each["source"] for each in lists if each["status"] == "merged"} == {
        "ecb",
        "litellm",
        "models.dev",
        "openrouter",
        "xai",
    }
    check = partial(cli, "prices", "check", corpus / "evanto/exchanges.jsonl.gz", "--json")
    shipped = check().stdout
    assert cli("prices", "update", corpus / "evanto/prices", "--date", "2026-10-19").exit_code == 0
    assert check().stdout == shipped
    assert "listed price of nebius" in shipped
