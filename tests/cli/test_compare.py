"""`cachebill compare`, on traffic whose true saving is known."""

import json
import random
from decimal import Decimal

import pytest
from support.logs import answer, exchange, write
from support.tool_loops import Agent

DAY, AT = 86_400, ("--at", "2026-03-11")


@pytest.fixture
def compare(cli, home):
    def run(lines, *options):
        return json.loads(cli("compare", write(home / "log.jsonl", *lines), *options, "--json").stdout)

    return run


def day(number, count=20, **fields):
    return [
        exchange(f"{number}-{n}", number * DAY + n, answer(f"m{number}-{n}", **fields)) for n in range(count)
    ]


def test_calls_without_a_time_are_said_to_be_on_neither_side(compare):
    lines = [*day(0), *day(1), exchange("undated", response=answer("m"), time=None)]
    assert "On neither side: 1 of the calls, which have no time." in compare(lines, *AT)["notes"]
    assert not any("neither" in note for note in compare(lines, *AT, "--since", "2026-03")["notes"])


def test_unpriced_calls_do_not_pass_for_empty_ones(cli, home):
    log = write(home / "log.jsonl", *day(0, model="house"), *day(1, model="house"))
    rows = [line.split() for line in cli("compare", log, *AT).stdout.splitlines()]
    assert ["Mean", "context,", "tokens", "–", "–", "–"] in rows and ["Conversations", "–", "–", "–"] in rows


def test_equal_sides_differ_by_no_remainder_of_a_division(cli):
    sides = "--before", "app=support", "--after", "model=claude-sonnet-4-6"
    assert "cost 0.00 USD" in cli("compare", "--example", "--where", "app=support", *sides).stdout


def effects(result):
    return [Decimal(result[f"{name}_usd"]) for name in ("volume", "price", "efficiency")]


@pytest.mark.parametrize(
    ("later", "expected", "verdict"),
    [
        ({"count": 60}, ("0.18", 0, 0), "no_clear_change"),
        ({"model": "claude-haiku-4-5"}, (0, "-0.06", 0), "saved"),
        ({"fresh": 0, "read": 1000}, (0, 0, "-0.054"), "saved"),
        ({"count": 10, "fresh": 2000}, ("-0.045", 0, "0.03"), "cost_more"),
    ],
)
def test_volume_price_and_efficiency_are_told_apart(compare, later, expected, verdict):
    result = compare([*day(0), *day(1, **later)], *AT)
    assert effects(result) == list(map(Decimal, expected))
    assert sum(effects(result)) == Decimal(result["after"]["cost_usd"]) - Decimal(
        result["before"]["cost_usd"]
    )
    assert result["verdict"] == verdict


def test_the_saving_of_a_change_is_found_on_other_work(compare):
    before = Agent(steps=(45,) * 6, pauses=0, tags={"release": "1"})
    unchanged = before.but(seed=2, steps=(45,) * 9, starts=DAY, tags={"release": "2"})
    after = unchanged.but(clear_at=25_000)
    result = compare(
        [*before.exchanges(), *after.exchanges()], "--before", "release=1", "--after", "release=2"
    )
    assert Decimal(result["low_usd"]) < unchanged.bill - after.bill < Decimal(result["high_usd"])
    assert (result["before"]["conversations"], result["after"]["conversations"]) == (6, 9)
    assert result["after"]["mean_context_tokens"] < result["before"]["mean_context_tokens"]
    assert (result["parts"][0]["part"], result["parts"][0]["name"]) == ("tool_result", "read")


def test_summary_calls_are_a_cost_of_the_change(compare):
    before = Agent(steps=(45, 30), pauses=0, tags={"release": "1"})
    after = before.but(starts=DAY, compact_at=25_000, tags={"release": "2"})
    result = compare(
        [*before.exchanges(), *after.exchanges()], "--before", "release=1", "--after", "release=2"
    )
    assert result["after"]["calls"] > result["before"]["calls"]
    assert Decimal(result["saving_usd"]) == pytest.approx(before.bill - after.bill, rel=Decimal("0.001"))


def test_pings_are_a_cost_of_the_change(compare):
    pings = [line | {"tags": {"cachebill": "keep-warm"}} for line in day(2, fresh=10)]
    result = compare([*day(0), *day(1), *pings], *AT)
    assert Decimal(result["volume_usd"]) == 0 > Decimal(result["saving_usd"])
    assert result["after"]["conversations"] == 20


def test_chance_is_seldom_taken_for_a_saving(compare):
    def sessions(seed):
        choose = random.Random(seed)
        for number in range(24):
            size = round(choose.lognormvariate(9, 0.7))
            for n in range(choose.randint(1, 6)):
                name = f"{number}-{n}"
                yield exchange(name, number // 12 * DAY + n, answer(name, fresh=size), sequence=str(number))

    results = [compare(sessions(seed), *AT) for seed in range(40)]
    assert results[0]["after"]["conversations"] == 12
    assert sum(result["verdict"] != "no_clear_change" for result in results) <= 5


def test_too_little_data_is_said(compare, cli, home):
    few = compare([*day(0), *day(1, count=3, fresh=10)], *AT)
    assert (few["verdict"], few["low_usd"]) == ("too_little_data", None)
    assert "may be chance" in " ".join(cli("compare", home / "log.jsonl", *AT).stdout.split())
    assert compare(day(0), *AT)["saving_usd"] is None


def test_the_ledger_gives_what_the_files_do(compare, cli, home):
    from_files = compare([*day(0), *day(1, fresh=500)], *AT)
    cli("import", home / "log.jsonl")
    assert json.loads(cli("compare", *AT, "--json").stdout) == from_files


@pytest.mark.parametrize("options", [(), ("--before", "a=1"), (*AT, "--before", "a=1", "--after", "a=2")])
def test_the_sides_must_be_named_one_way(cli, options):
    result = cli("compare", "--example", *options)
    assert result.exit_code == 2
    assert "--at WHEN" in result.stderr
