"""The same calls give the same answer, whichever way they come in and whichever ledger keeps them.

Only commands and `wrap` are used, so these tests hold however the inside is arranged.
"""

import json
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from functools import cache, partial
from types import SimpleNamespace

import pytest
from support import logs, traffic
from support.reference_cache import ANTHROPIC, exchanges, words
from support.scenarios import conversation, interleaved, questions
from support.workers import Workers

from cachebill.core.query import Selection
from cachebill.ledger.open import open_ledger
from tests.cache.diagnose.test_causes import ALL, PLANTED, each

SLOW = pytest.mark.slow
both_ledgers = pytest.mark.parametrize("location", ["sqlite", "clickhouse"], indirect=True)
sqlite_only = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


@pytest.fixture(scope="module")
def workers():
    with Workers() as started:
        yield started


# What is compared


def output(cli, *arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def answer(cli, *paths):
    """Calls and findings, with each call known by its time, since live calls get ids of their own."""
    calls = [json.loads(line) for line in output(cli, "calls", *paths, "--json").splitlines()]
    audit = json.loads(output(cli, "audit", *paths, "--json"))
    total = audit["total"]
    times = {call["id"]: call["time"] for call in calls}
    findings = {(one["cause"], one["at"], one["tags"].get("app")): one for one in audit["findings"]}
    assert len(findings) == len(audit["findings"])
    return {
        "calls": [(call["time"], call["model"], call["tokens"], call["cost_usd"]) for call in calls],
        "total": total | {"lost_usd": None},
        "causes": {call["time"]: (call["cause"], call["at"]) for call in calls if call["cause"]},
        "findings": {
            key: (found["calls"], sorted(times[id] for id in found["call_ids"]))
            for key, found in findings.items()
        },
        "losses": amounts("lost_usd", {call["time"]: call for call in calls} | findings | {"all": total}),
        "savings": amounts("saving_usd", findings | {"all": audit}),
    }


def amounts(key, records):
    return {name: float(record[key]) for name, record in records.items() if record[key] is not None}


def causes(answer):
    return Counter(cause for cause, _ in answer["causes"].values())


def assert_same(ours, expected, savings=True):
    for part in ("calls", "total", "causes", "findings"):
        assert ours[part] == expected[part], part
    # A ledger has no text, and fingerprints place a change less exactly.
    for part in ("losses", "savings") if savings else ("losses",):
        assert ours[part] == pytest.approx(expected[part], rel=0.01), part


# The cases


def healthy(host):
    chats = [conversation(host, 4, name=n, start=7 * n + 2) for n in range(3)]
    return interleaved(*chats, questions(host, 4))


def moved_model(host):
    return each(conversation(host), model=lambda n, ask: "claude-opus-5-5" if n > 3 else None)


def summarised(host):
    return each(
        conversation(host, 9),
        turns=lambda n, ask: (words(200, "summary"), *ask.turns[11:]) if n > 6 else ask.turns,
    )


def unlucky(host):
    return each(conversation(host), unlucky=lambda n, ask: n == 5)


def transcript():
    """Counters only: a coding agent's session with a pause, a change of model and a miss for no reason."""
    seconds = cached = 0
    for step in range(12):
        seconds += 900 if step == 3 else 20
        read, size = 0 if step in (3, 6, 9) else cached, 20_000 + 1000 * step
        model = logs.MODEL if step < 6 else "claude-opus-4-5"
        message = logs.answer(f"msg_{step}", model, fresh=3, read=read, write=size - read)
        yield logs.assistant_line(message, seconds)
        cached = size


def _cases():
    """By name: the causes that the file must show, and a function that makes its lines."""

    def case(cause, make, host):
        return f"{make.__name__}-{host.model}", ({cause} - {None}, cache(partial(lines, make, host)))

    def lines(make, host):
        asks = make(host)
        return list(exchanges(host, asks[0] if isinstance(asks, tuple) else asks))

    # Hosts take turns, which keeps this quick. The planted causes' own tests cover every pair.
    for number, (cause, plant, hosts) in enumerate(PLANTED):
        yield case(cause, plant, hosts[number % len(hosts)])
    yield from (case(None, healthy, host) for host in ALL[::2])
    yield case("model_changed", moved_model, ANTHROPIC)
    yield case("compacted", summarised, ANTHROPIC)
    yield case("provider_miss", unlucky, ANTHROPIC)
    yield "counters_only", ({"expired", "model_changed", "unknown"}, lambda: list(transcript()))


CASES = dict(_cases())
# A live call always has its prompt and its time to first byte.
LIVE_CASES = [name for name in CASES if not name.startswith(("counters_only", "parallel_without_timing"))]
_from_files = {}


def on_both_ledgers(cases):
    """A new ClickHouse ledger takes a while, so three cases in four wait there for the slow run."""
    quick = [(case, "sqlite") for case in cases] + [(case, "clickhouse") for case in cases[::4]]
    slow = [pytest.param(case, "clickhouse", marks=SLOW) for case in cases if case not in cases[::4]]
    return pytest.mark.parametrize(("case", "location"), quick + slow, indirect=["location"])


@pytest.fixture
def lines(case):
    return CASES[case][1]()


@pytest.fixture
def expected(cli, home, case, lines):
    if case not in _from_files:
        _from_files[case] = answer(cli, logs.write(home / "whole.jsonl", *lines))
    assert set(causes(_from_files[case])) == CASES[case][0]
    return _from_files[case]


# The ways in


@on_both_ledgers(list(CASES))
@pytest.mark.parametrize("order", ["012", "201"], ids=["in_order", "shuffled"])
def test_import_in_pieces(cli, home, location, order, case, lines, expected):
    for piece in map(int, order):
        start, end = (len(lines) * edge // 3 for edge in (piece, piece + 1))
        if case == "counters_only":
            start = 0  # a transcript grows; a file that starts anywhere else is another thread
        output(cli, "import", logs.write(home / f"piece{piece}.jsonl", *lines[start:end]))
    assert_same(answer(cli), expected)


@on_both_ledgers(LIVE_CASES)
def test_live_calls(cli, workers, location, lines, expected):
    """The third worker's calls are stored only after an audit has seen the later ones of the others."""
    dealt = [(number % 4, line) for number, line in enumerate(lines)]
    early = [pair for pair in dealt[: len(dealt) * 2 // 3] if pair[0] != 2]
    workers.send(early)
    output(cli, "audit")
    workers.send(pair for pair in dealt if pair not in early)
    assert_same(answer(cli), expected)


@sqlite_only
@pytest.mark.parametrize("case", CASES)
def test_export_then_import(cli, home, monkeypatch, location, lines, expected):
    output(cli, "import", logs.write(home / "log.jsonl", *lines))
    output(cli, "export", "-o", home / "export.jsonl")
    monkeypatch.setenv("CACHEBILL_LEDGER", str(home / "new.sqlite"))
    output(cli, "import", home / "export.jsonl")
    assert_same(answer(cli), expected, savings=False)  # an export has no prompts to replay


# At scale


@sqlite_only
def test_a_busy_hour_loses_what_its_record_loses(cli, home, workers, location):
    workers.deal(traffic.returning_customers(4000), record=home / "record.jsonl")
    stored, recorded = (
        [(found["cause"], found["calls"], found["lost_usd"], found["saving_usd"]) for found in findings]
        for paths in ([], [home / "record.jsonl"])
        for findings in [json.loads(output(cli, "audit", *paths, "--json"))["findings"]]
    )
    # 4,000 times 1,100 tokens, at 2.50 USD a million instead of 0.20.
    assert [(cause, calls, float(lost)) for cause, calls, lost, _ in recorded] == [("expired", 4000, 10.12)]
    assert stored == recorded


@pytest.mark.parametrize(
    ("calls", "per_hour", "location"),
    [
        (400, 400, "sqlite"),
        pytest.param(50_000, 50_000, "sqlite", marks=SLOW),
        pytest.param(12_000, 50_000, "clickhouse", marks=SLOW),
    ],
    indirect=["location"],
)
def test_mixed_causes_in_one_hour(cli, home, workers, location, calls, per_hour):
    lines = traffic.mixed_calls(calls, per_hour=per_hour)
    for _ in range(4):
        workers.deal((next(lines) for _ in range(calls // 4)), record=home / "record.jsonl")
        output(cli, "audit")
    recorded = answer(cli, home / "record.jsonl")
    assert len(recorded["calls"]) == calls
    assert set(causes(recorded)) >= {fault.__name__ for fault in traffic.FAULTS}
    stored = answer(cli)
    if calls > 10_000:  # the ledger's audit replays a sample, and lists only those calls
        for one in (stored, recorded):
            one["findings"] = {key: count for key, (count, _) in one["findings"].items()}
        assert stored["savings"]["all"] == pytest.approx(recorded["savings"]["all"], rel=0.1)
    assert_same(stored, recorded, savings=calls <= 10_000)


@sqlite_only
@pytest.mark.parametrize(
    ("way", "steps", "fault", "cause"),
    [
        pytest.param("live", 300, {"clock": True}, "volatile_value", id="clock-live"),
        pytest.param("import", 300, {"clock": True}, "volatile_value", id="clock-import"),
        pytest.param("live", 300, {"window": 50}, "history_edited", id="window-live"),
        pytest.param("import", 300, {"window": 50}, "history_edited", id="window-import"),
        pytest.param("live", 900, {"clock": True}, "volatile_value", id="long", marks=SLOW),
    ],
)
def test_a_faulty_tool_loop_stores_under_4_kb_a_call(cli, home, workers, location, way, steps, fault, cause):
    def stored_bytes():
        with closing(sqlite3.connect(location)) as file:
            return len(file.serialize())

    output(cli, "audit")
    empty, lines = stored_bytes(), traffic.tool_loop(steps, **fault)
    if way == "live":
        workers.send((0, line) for line in lines)
    else:
        output(cli, "import", logs.write(home / "loop.jsonl", *lines))
    audit = json.loads(output(cli, "audit", "--json"))
    assert (audit["total"]["calls"], audit["findings"][0]["cause"]) == (steps, cause)
    assert (stored_bytes() - empty) / steps < 4000


# Reading changes nothing


@pytest.fixture
def stored_rows(request, location):
    def in_sqlite():
        with closing(sqlite3.connect(location)) as file:
            return list(file.iterdump())

    def in_clickhouse():
        """Merges rewrite rows at any time, so this is the number of each table's last write."""
        return request.getfixturevalue("shards")[0].run(
            "SELECT table, partition, max(max_block_number), max(data_version) FROM system.parts "
            f"WHERE database = '{location.rpartition('/')[2]}' "
            "GROUP BY table, partition ORDER BY table, partition"
        )

    return in_clickhouse if "://" in location else in_sqlite


@both_ledgers
@pytest.mark.parametrize("command", ["report", "audit"])
def test_local_prices_change_the_output_only(cli, home, location, stored_rows, command):
    output(cli, "import", logs.write(home / "log.jsonl", *exchanges(ANTHROPIC, unlucky(ANTHROPIC))))
    usual = json.loads(output(cli, command, "--json"))
    before = stored_rows()
    assert before

    (folder := home / "other").mkdir()
    (folder / "cachebill.toml").write_text('[[discounts]]\nprovider = "anthropic"\npercent = 50\n')
    run = [sys.executable, "-m", "cachebill", command, "--json"]
    local = json.loads(subprocess.run(run, cwd=folder, capture_output=True, check=True).stdout)

    def figures(shown):
        found = [one[key] for one in shown.get("findings", ()) for key in ("lost_usd", "saving_usd")]
        return [float(text) for text in (shown["total"]["cost_usd"], *found) if text]

    assert figures(local) == pytest.approx([usd / 2 for usd in figures(usual)])
    assert stored_rows() == before
    assert json.loads(output(cli, command, "--json")) == usual


@both_ledgers
def test_local_cache_rules_change_the_output_only(cli, home, workers, location):
    lines = list(exchanges(ANTHROPIC, unlucky(ANTHROPIC)))
    log = logs.write(home / "log.jsonl", *lines)
    workers.deal(lines)
    (folder := home / "other").mkdir()
    (folder / "cachebill.toml").write_text('[[cache_rules]]\nmodels = "claude"\nshort_seconds = 1\n')

    def there(*arguments):
        run = [sys.executable, "-m", "cachebill", *map(str, arguments)]
        done = subprocess.run(run, cwd=folder, capture_output=True, text=True)
        return SimpleNamespace(exit_code=done.returncode, stdout=done.stdout, stderr=done.stderr)

    usual, local = answer(cli, log), answer(there, log)
    assert (causes(usual), causes(local)) == ({"provider_miss": 1}, {"expired": 1})
    assert_same(answer(there), local)  # which also catches up
    assert len(output(there, "calls", "--where", "cause=expired", "--json").splitlines()) == 1
    assert_same(answer(cli), usual)

    output(there, "prices", "store")
    assert_same(answer(cli), usual)
    with open_ledger() as ledger:
        assert ledger.totals(Selection(), ["cause"]).keys() == {(None,), ("expired",)}
