"""The whole probe against the emulator, with and without planted faults."""

import csv
import json

import pytest

from cachebill.catalog.cache_rules import rules_for

TARGETS = [
    ("anthropic", "claude-sonnet-5-5"),
    ("openai-responses", "gpt-6.1-sol"),
    ("openai-chat", "gpt-5-mini"),
    ("xai", "grok-4.7"),
    ("gemini", "gemini-3.8-flash"),
    ("mistral", "magistral-medium-latest"),
    ("deepseek", "deepseek-v4-flash"),
    ("ionos", "openai/gpt-oss-120b"),
    ("cortecs", "gpt-oss-120b"),
    ("eurouter", "claude-sonnet-5"),
    ("requesty", "anthropic/claude-sonnet-5"),
    ("openrouter", "anthropic/claude-sonnet-5"),
    ("compatible", "gpt-oss-120b"),
]
CACHING = [target for target in TARGETS if target[0] != "ionos"]
ROUTERS = TARGETS[8:12]
CLAUDE = TARGETS[0]


def verdict(result, name):
    return result.claims[name]["status"], result.claims[name]["measured"]


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_without_a_fault_nothing_is_refuted(target, emulator, probe):
    result = probe(*target, emulator.url)
    assert (result.exit_code, result.wrong) == (0, set())
    expected = {"caching", "effort_levels", "effort_obeyed", "reasoning_counted", "text_size", "model_served"}
    if target in CACHING:
        expected |= {"lifetime", "effort_change", "tools_change", "tool_order", "key_order", "parallel_start"}
    if target in ROUTERS:
        expected |= {"stated_cost", "list_price", "pinned_routing", "minimum", "renewal", "expiry"}
    assert {result.claims[name]["status"] for name in expected} == {"confirmed"}
    assert all(claim["source"] and claim["emulated"] for claim in result.claims.values())


@pytest.mark.parametrize("target", CACHING, ids=str)
def test_faults_of_the_cache_are_caught(target, emulator, probe):
    emulator.plant(no_caching=True)
    result = probe(*target, emulator.url, "--only", "repeat,lifetime")
    assert verdict(result, "caching") == ("refuted", False)
    assert verdict(result, "lifetime") == ("unmeasurable", None)

    emulator.plant(no_caching=False, minimum=3072)
    result = probe(*target, emulator.url, "--only", "repeat,minimum")
    assert (result.wrong, verdict(result, "minimum")) == ({"minimum"}, ("deviates", 3072))

    emulator.plant(minimum=None, lifetime=120)
    result = probe(*target, emulator.url, "--only", "lifetime")
    assert result.wrong == {"lifetime"}
    # The shortest wait is a tenth of the claim, and leaves only an upper bound if it is too long.
    assert result.claims["lifetime"]["measured"] == (120 if rules_for(*target).short_seconds < 1200 else None)


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_ignored_effort_and_a_swapped_model_are_caught(target, emulator, probe):
    emulator.plant(ignore_effort=True)
    assert probe(*target, emulator.url, "--only", "effort").wrong == {"effort_obeyed"}
    emulator.plant(swap_model="claude-haiku-5-5")
    assert verdict(probe(*target, emulator.url, "--only", "cost"), "model_served") == (
        "refuted",
        "claude-haiku-5-5",
    )


@pytest.mark.parametrize("target", ROUTERS, ids=str)
def test_a_dearer_upstream_is_caught_and_named(target, emulator, probe):
    dear = "anthropic" if target[0] == "requesty" else "beta"
    emulator.plant(upstreams={"alpha": 1, dear: 1.5})
    result = probe(*target, emulator.url, "--only", "routing")
    assert result.wrong == {"list_price", "stated_cost"}
    assert verdict(result, "list_price") == ("deviates", 50)
    assert f"({dear}: " in result.claims["list_price"]["detail"]


def test_an_ignored_pin_is_caught_and_blames_no_cache_rule(emulator, probe):
    emulator.plant(ignore_pins=True)
    assert probe("cortecs", "claude-sonnet-5", emulator.url).wrong == {"pinned_routing"}


@pytest.mark.parametrize("minimum", [128, 256, 600, 1024, 8192])
def test_the_search_finds_the_real_minimum(minimum, emulator, probe):
    emulator.plant(minimum=minimum)
    assert verdict(probe(*CLAUDE, emulator.url, "--only", "minimum"), "minimum") == ("deviates", minimum)


def test_a_longer_lifetime_is_no_expiry_on_time(emulator, probe):
    emulator.plant(lifetime=1800)
    assert probe(*CLAUDE, emulator.url, "--only", "lifetime").wrong == {"expiry"}


def test_verdicts_need_nothing_but_bodies_and_times(emulator, probe, cli, home):
    emulator.plant(minimum=2048, lifetime=60)
    result = probe(*CLAUDE, emulator.url, out="run")
    lines = [json.loads(line) for line in (home / "run/exchanges.jsonl").read_text().splitlines()]
    bare = [{key: value for key, value in line.items() if key not in ("tags", "sequence")} for line in lines]
    (home / "bare.jsonl").write_text("\n".join(map(json.dumps, bare)))
    for archive in ("run", "bare.jsonl"):
        assert (
            json.loads(cli("probe", "--from", archive, "--json").stdout)["claims"]
            == result.document["claims"]
        )
    assert {id_ for claim in result.claims.values() for id_ in claim["call_ids"]} <= {
        line["id"] for line in lines
    }


def test_adopted_overrides_turn_deviations_into_confirmations(emulator, probe, cli, configure, home):
    emulator.plant(minimum=2048, lifetime=60)
    assert probe(*CLAUDE, emulator.url, out="run").wrong == {"minimum", "lifetime"}
    configure((home / "run/overrides.toml").read_text())
    rules = rules_for(*CLAUDE)
    assert (rules.minimum, rules.short_seconds) == (2048, 60)
    assert rules_for("anthropic", "claude-opus-5-5").minimum == 512
    emulator.reset()
    assert probe(*CLAUDE, emulator.url).wrong == set()


def test_wrong_rules_for_efforts_and_breakers_are_corrected(emulator, probe, cli, configure, home):
    probe(*CLAUDE, emulator.url, "--only", "effort,breakers", out="run")
    wrong = '[[efforts]]\naccepted = ["none", "high"]\n'
    wrong += '[[cache_rules]]\nlookback = 10\nbreakers = { effort = "tools" }\n'

    def deviations():
        claims = json.loads(cli("probe", "--from", "run", "--out", "run", "--json").stdout)["claims"]
        return {claim["name"] for claim in claims if claim["status"] in ("deviates", "refuted")}

    configure(wrong)
    assert deviations() == {"effort_levels", "effort_change", "lookback"}
    configure(wrong + (home / "run/overrides.toml").read_text())
    assert deviations() == set()


def test_runs_are_compared_and_set_side_by_side(emulator, probe, cli, home):
    probe(*CLAUDE, emulator.url, "--only", "minimum", out="old")
    emulator.plant(minimum=1024)
    probe("gemini", "gemini-3.8-flash", emulator.url, "--only", "repeat", out="new")
    result = probe(*CLAUDE, emulator.url, "--only", "minimum", "--baseline", "old", out="new")
    (change,) = result.document["changes"]
    assert (change["after"]["name"], change["before"]["measured"], change["after"]["measured"]) == (
        "minimum",
        512,
        1024,
    )
    with (home / "new/matrix.csv").open() as file:
        cells = [(row["model"], row["minimum"]) for row in csv.DictReader(file)]
    assert cells == [("claude-sonnet-5-5", "deviates: 1024"), ("gemini-3.8-flash", "unmeasurable")]
    assert "| minimum | confirmed: 512 | deviates: 1024 |" in (home / "new/matrix.md").read_text()
    text = cli("probe", "--from", "new", "--baseline", "old").stdout
    assert "Changed since the baseline" in text and "emulator is a model" in text
    assert cli("probe", "--from", "new", "--csv").stdout.startswith("target,provider,model")
