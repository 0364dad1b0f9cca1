"""Asking first, the cap, keys, failures, waiting and resuming, against a server that is no emulator."""

import json
import socket
import time
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest

from cachebill.lab.probe import client

KEY = "sk-dummy-0123456789"
CLAUDE = ("anthropic", "claude-sonnet-5-5")


@pytest.fixture
def clock(monkeypatch):
    """The probe's real time, in which a sleep passes at once. Sleeping beyond `patience` is a Ctrl-C."""
    clock = SimpleNamespace(now=time.time(), slept=0, patience=1e9, monotonic=time.monotonic)

    def sleep(seconds):
        if clock.slept > clock.patience:
            raise KeyboardInterrupt
        clock.now += seconds + 1e-3
        clock.slept += seconds

    clock.time, clock.sleep = lambda: clock.now, sleep
    monkeypatch.setattr(client, "time", clock)
    return clock


@pytest.fixture
def server(clock, monkeypatch):
    """Caches marked system prompts for 300 s. `failures` maps a request's number to a status; 0 hangs up."""
    seen = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.received.append(self.headers)
            status = server.failures.get(len(server.received), 200)
            system = json.dumps(request["system"])
            size = len(system) // 4 * ("cache_control" in system)
            is_hit = status == 200 and clock.now - seen.get(system, 0) < 300
            seen[system] = clock.now
            usage = {"input_tokens": 9, "output_tokens": 1}
            usage["cache_read_input_tokens" if is_hit else "cache_creation_input_tokens"] = size
            if status:
                self.send_response(status)
                self.send_header("retry-after", "7")
                self.send_header("location", f"{server.url}/elsewhere")
                self.end_headers()
                body = {"usage": usage} if status == 200 else {"error": {"message": f"no luck with {KEY}"}}
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.received, server.failures = f"http://127.0.0.1:{server.server_port}", [], {}
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_nothing_is_sent_without_a_yes(server, cli, home, answer):
    result = cli(
        "probe", "anthropic", "--model", CLAUDE[1], "--base-url", server.url, "--out", "run", input=answer
    )
    assert (result.exit_code, server.received, list(home.iterdir())) == (2, [], [])
    assert "lifetime" in result.stderr and "cost at most" in result.stderr


def test_it_stops_at_the_cap_and_goes_on_later(emulator, probe):
    stopped = probe(*CLAUDE, emulator.url, "--max-cost", "0.1", out="run")
    assert stopped.exit_code == 2 and "spending cap" in stopped.stderr
    assert (
        0.05 < sum(call.cost_usd for call in emulator.calls) == Decimal(stopped.document["spent_usd"]) <= 0.1
    )
    finished = probe(*CLAUDE, emulator.url, out="run")
    assert (finished.exit_code, finished.wrong) == (0, set())
    sent = len(emulator.calls)
    assert probe(*CLAUDE, emulator.url, out="run").claims == finished.claims
    assert len(emulator.calls) == sent

    fresh = probe(*CLAUDE, emulator.url)
    assert len(emulator.calls) == 2 * sent
    most = float(fresh.stderr.split("cost at most ")[1].split()[0])
    assert float(fresh.document["spent_usd"]) < most


def test_the_key_is_sent_but_neither_stored_nor_shown(server, probe, home):
    server.failures = {2: 401}
    result = probe(*CLAUDE, server.url, out="run")
    assert (result.exit_code, [headers["x-api-key"] for headers in server.received]) == (2, [KEY, KEY])
    assert "HTTP 401: no luck with [redacted]" in result.stderr
    assert KEY not in result.output + "".join(path.read_text() for path in (home / "run").iterdir())


def test_a_redirect_is_not_followed(server, probe):
    server.failures = {1: 302}
    assert (probe(*CLAUDE, server.url).exit_code, len(server.received)) == (2, 1)


def test_it_backs_off_as_long_as_a_429_asks(server, probe, clock):
    server.failures = {3: 429, 4: 429}
    result = probe(*CLAUDE, server.url, "--only", "repeat")
    assert (result.exit_code, result.claims["caching"]["status"]) == (0, "confirmed")
    assert 14 < clock.slept < 20


def test_failed_calls_are_no_evidence(server, probe):
    server.failures = dict.fromkeys(range(3, 99), 500) | {4: 0}
    result = probe(*CLAUDE, server.url, "--only", "repeat,minimum")
    assert result.exit_code == 2 and "keep failing" in result.stderr
    assert result.claims["caching"]["status"] == result.claims["minimum"]["status"] == "not_measured"


def test_a_server_that_is_down_is_named(clock, probe):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = probe(*CLAUDE, f"http://127.0.0.1:{unused.getsockname()[1]}", "--only", "tokens")
    assert result.exit_code == 2 and "failed with no connection" in result.stderr


def test_a_real_server_is_waited_for_and_a_wait_is_taken_up_again(server, probe, clock, home):
    clock.patience = 1000
    assert probe(*CLAUDE, server.url, "--only", "lifetime", out="run").exit_code == 130
    with (home / "run/exchanges.jsonl").open("a") as archive:
        archive.write('{"id": "torn')
    sent, clock.patience = len(server.received), 1e9
    result = probe(*CLAUDE, server.url, "--only", "lifetime", out="run")
    assert (len(server.received) - sent, round(clock.slept / 60)) == (3, 61)
    statuses = [result.claims[name]["status"] for name in ("lifetime", "expiry", "renewal", "long_lifetime")]
    assert statuses == ["confirmed", "confirmed", "confirmed", "deviates"]
    assert not result.claims["lifetime"]["emulated"]


def test_a_trial_that_missed_its_time_begins_anew(server, probe, clock):
    clock.patience = 100
    probe(*CLAUDE, server.url, "--only", "lifetime", out="run")
    clock.now, clock.patience = clock.now + 9000, 1e9
    claim = probe(*CLAUDE, server.url, "--only", "lifetime", out="run").claims["lifetime"]
    assert (claim["status"], claim["detail"]) == ("confirmed", "read after 270 s; gone after 330 s")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("own", "set OWN_KEY"),
        ("nowhere", "cannot tell where"),
        ("compatible", "--base-url"),
        ("own --base-url http://me:secret@{address}", "no user name"),
        ("own --base-url ftp://{address}/secret", "http://"),
        ("own --key-variable sk-secret", "--key-variable"),
        ("own --key-variable ANTHROPIC_API_KEY --only repeat,typo", "unknown experiment 'typo'"),
        ("own --key-variable ANTHROPIC_API_KEY --pin ovh", "routers"),
        ("own --max-cost nan", "--max-cost"),
        ("", "Name a TARGET"),
    ],
)
def test_a_wrong_command_is_explained(server, configure, cli, arguments, message):
    configure(f'[hosts.own]\nbase_url = "{server.url}"\nkey_variable = "OWN_KEY"')
    words = arguments.format(address=server.url.removeprefix("http://")).split()
    result = cli("probe", *words, "--model", "m", "--out", "run", "--yes")
    assert (result.exit_code, server.received) == (2, [])
    assert message in result.stderr and "secret" not in result.stderr
