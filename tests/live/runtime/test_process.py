"""No way of ending or forking a process loses more than it must."""

import signal
import subprocess
import sys
import textwrap
import time

import pytest
from support.live import ASK, stored
from support.provider import Reply

PRELUDE = """
import multiprocessing, os, signal, sys, threading, time
import cachebill, httpx
client = cachebill.wrap(httpx.Client(base_url=sys.argv[1], limits=httpx.Limits(max_keepalive_connections=0)))
ASK = {ask!r}
def ask(times=1):
    for _ in range(times):
        client.post("/v1/messages", json=ASK).raise_for_status()
"""


@pytest.fixture
def run(provider):
    def run_script(script, first=""):
        code = first + PRELUDE.format(ask=ASK) + textwrap.dedent(script)
        return subprocess.run(
            [sys.executable, "-c", code, provider.url], capture_output=True, text=True, timeout=60
        )

    return run_script


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("pass", 0),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)", -signal.SIGTERM),
        ("time.sleep(1); os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
    ],
)
def test_ending_loses_no_finished_call(ending, code, run):
    done = run(f"ask(20); {ending}")
    assert (done.returncode, done.stderr, len(stored())) == (code, "", 20)


def test_a_call_from_an_exit_handler_that_runs_after_ours_is_stored(run):
    done = run("ask()", first="import atexit; atexit.register(lambda: ask())")
    assert (done.stderr, len(stored())) == ("", 2)


def test_sigterm_in_the_middle_of_metering_waits_for_it(run):
    done = run("""
        from cachebill.live.runtime import meter
        price = meter.price
        meter.price = lambda call: (signal.raise_signal(signal.SIGTERM), price(call))
        cachebill.wrap(client, on_call=print)
        ask(); time.sleep(30)
    """)
    assert done.returncode == -signal.SIGTERM and [bool(call.cost) for call in stored()] == [True]


@pytest.mark.parametrize(
    "method",
    [
        "Meter.account_of",
        "Optimizer.plan_for",
        "ResponseCapture.feed",
        "WriteQueue.flush",
        "Delivery.before_fork",
    ],
)
def test_sigterm_waits_for_each_part_that_holds_a_lock_or_a_call(method, run):
    """Each method is entered from unprotected code, so only its own class can make the signal wait."""
    began = time.monotonic()
    done = run(f"""
        def signal_on_entry(frame, event, _):
            if event == "call" and frame.f_code.co_qualname == {method!r}:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGTERM)
                print("deferred", end="", flush=True)
        cachebill.wrap(client, optimize=True).headers["x-api-key"] = "dummy"
        sys.setprofile(signal_on_entry)
        ask(); cachebill.flush()
        os.fork() or os._exit(0)
        time.sleep(30)
    """)
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "deferred")
    assert time.monotonic() - began < 25


def test_a_stream_open_at_exit_is_stored_as_a_lower_bound(run, provider):
    provider.will(Reply(pause_after=2))
    run("""
        request = client.build_request("POST", "/v1/messages", json=ASK | {"stream": True})
        next(lines := client.send(request, stream=True).iter_lines())
    """)
    assert [call.usage.lower_bound for call in stored()] == [True]


def test_forked_workers_store_their_own_calls_once(run):
    done = run("""
        import warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        ask(3)
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=ask, args=(5,)) for _ in range(3)]
        for worker in workers:
            worker.start()
        with fork.Pool(2) as pool:  # leaving the block terminates them
            pool.map(ask, [2] * 4)
        ask()
        if os.fork() == 0:
            time.sleep(0.5)  # outlive the parent
            ask(4)
            os._exit(0)
    """)
    assert (done.stderr, len(stored())) == ("", 3 + 15 + 8 + 1 + 4)


def test_a_full_disk_fails_no_call_and_is_reported_at_exit(run):
    done = run("""
        import resource
        ask(); cachebill.flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
        ask(7)
    """)
    assert done.returncode == 0 and "7 call(s) could not be stored" in done.stderr
    assert len(stored()) == 1
