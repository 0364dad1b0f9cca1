"""Flawed records and a hostile environment, through the commands."""

import json
import os
import signal
import subprocess
import sys
from decimal import Decimal

import pytest
from support.logs import MODEL, answer, as_lines, assistant_line, exchange, write

import cachebill
from cachebill.core.errors import InputError

MARKER = {"cache_control": {"type": "ephemeral"}}
REQUEST = {"model": MODEL, "system": "word " * 2000, "messages": [{"role": "user", "content": "Hi"}]}
COMMANDS = [
    "audit log --html page --excerpts --currency EUR --timezone Pacific/Kiritimati",
    "calls log",
    "report log --by week,app",
    "replay log --policy both --stable-tools --effort low --emit out",
    "export log --format focus",
    "import log",
    "audit",
]


def flawed(where, flaw):
    """A call of 0.0045 USD with `flaw`, which is JSON text, as the value at the dotted path."""
    record = inner = json.loads(json.dumps(exchange(request=REQUEST, tags={"app": "shop"})))
    *path, last = (int(key) if key.isdigit() else key for key in where.split("."))
    for key in path:
        inner = inner[key]
    inner[last] = "FLAW"
    return as_lines(record).replace(b'"FLAW"', flaw)


def total(cli, *paths):
    return json.loads(cli("report", *paths, "--json").stdout)["total"]


@pytest.mark.parametrize(
    ("where", "flaw"),
    [
        *(
            (where, text)
            for where in ("request.messages.0.content", "request.model", "response.content", "tags.app")
            for text in (rb'"cut \ud83d"', b'"caf\xe9"')
        ),
        ("request.temperature", b"NaN"),
        ("response.logprobs", b'["NaN \\" NaN", -Infinity]'),
        ("request.system", b"-1"),
        ("request.tools", b'["bare text"]'),
        ("request.system", b"[[]]"),
        ("request.messages.0", b'"bare text"'),
        ("request.messages.0.content", b'[{"number": 1e999}]'),
        ("time", b'"0001-01-01T00:00:00Z"'),
        ("time", b'"9999-12-31T23:59:59-12:00"'),
        ("time", b"1e300"),
        ("first_byte_ms", b"NaN"),
        ("status", b"1" + b"0" * 30),
    ],
)
def test_a_flaw_beside_the_usage_never_loses_the_cost(cli, home, where, flaw):
    (home / "log").write_bytes(flawed(where, flaw) + as_lines(exchange("b", 5, request=REQUEST)))
    for command in COMMANDS:
        assert cli(*command.split()).exit_code == 0, command
    assert cli("check", "log").exit_code in (0, 1)
    assert [total(cli, *paths)["cost_usd"] for paths in (["log"], ["out"], [])] == ["0.009"] * 3


def test_a_dropped_time_is_reported(cli, home):
    (home / "log").write_bytes(flawed("time", b'"0001-01-01T00:00:00Z"'))
    result = cli("calls", "log", "--json")
    assert "log:1: its time, which is out of range" in result.stderr
    assert json.loads(result.stdout)["time"] is None


def test_a_model_name_with_half_a_character_still_counts(cli, home):
    (home / "log").write_bytes(flawed("response.model", rb'"claude\ud800"'))
    assert total(cli, "log")["tokens"]["input"] == 1000


@pytest.mark.parametrize(
    ("where", "flaw"),
    [
        ("response.usage.input_tokens", b"NaN"),
        ("response.usage.output_tokens", b"-1"),
        ("response.usage.server_tool_use", b'{"web_search_requests": 1000000000000000}'),
    ],
)
def test_an_absurd_count_is_reported_and_stops_no_import(cli, home, where, flaw):
    (home / "log").write_bytes(flawed(where, flaw) + as_lines(exchange("b")))
    assert "skipped 1 broken record" in cli("import", "log").stderr
    assert total(cli)["calls"] == 1


@pytest.mark.parametrize("tool", [{"name": "search"}, "bare text"])
def test_tools_may_appear_where_the_system_prompt_came_first(cli, home, tool):
    first, response = REQUEST | MARKER, answer(fresh=3, write=3000)
    second = first | {"tools": [tool]}
    write(home / "log", exchange("a", 0, response, request=first), exchange("b", 9, response, request=second))
    assert cli("audit", "log").exit_code == 0


@pytest.mark.parametrize("text", [rb"\ud83d", b"\xff"])
def test_cost_reads_past_flawed_text(text):
    body = json.dumps(answer() | {"content": "TEXT"}).encode().replace(b"TEXT", text)
    parsed = answer() | {"content": "\ud83d"}
    for response in (body, b"data: " + body + b"\n\n", parsed, [parsed]):
        assert cachebill.cost(response, {"system": "\ud83d"}).cost_usd == Decimal("0.0045")
    with pytest.raises(InputError):
        cachebill.cost(answer(fresh="\ud83d"))


def test_a_saved_conversation_is_in_no_known_format(cli, home):
    write(home / "run", {"info": {}, "messages": [{"role": "user", "content": "Hi"}]})
    assert "no known format" in cli("audit", "run").stderr


def test_a_providers_daily_report_points_to_reconcile(cli, home):
    (home / "cost.csv").write_text("usage_date_utc,model,cost_usd\n2026-03-10,Claude,1.00\n")
    assert "reconcile --against" in cli("audit", "cost.csv").stderr


@pytest.mark.parametrize(
    "settings",
    [
        '[[discounts]]\nprovider = "{}"\npercent = 5',
        '[[prices]]\nprovider = "{}"\nmodel = "m"\ninput = 1',
        '[[cache_rules]]\nhosts = ["{}"]\nminimum = 1',
        '[hosts.{}]\nregion = "eu"',
    ],
)
def test_a_provider_name_that_matches_nothing_is_pointed_out(cli, home, configure, settings):
    write(home / "log", exchange(provider="inhouse"))
    configure(settings.format("opnai"))
    assert "no host is called 'opnai'" in (warning := cli("report", "log").stderr)
    assert "Did you mean 'openai'?" in warning
    for name in ("openai", "inhouse"):
        configure(settings.format(name))
        assert not cli("report", "log").stderr


@pytest.mark.parametrize("number", ["nan", "1e-99999999", "1" + "0" * 400], ids=range(3))
def test_an_absurd_number_in_the_settings_is_named(cli, home, configure, number):
    configure(f"[[discounts]]\npercent = {number}")
    result = cli("audit", write(home / "log", exchange()))
    assert (result.exit_code, "percent is" in result.stderr) == (2, True)


def test_a_ledger_with_threads_lists_only_its_tags(cli, home):
    cli(
        "import",
        write(home / "agent", assistant_line(answer())),
        write(home / "log", exchange(tags={"a": "b"})),
    )
    assert cli("calls", "--csv").stdout.splitlines()[0].endswith("trace_id,tag:a,tag:agent")


def test_a_free_model_can_be_replayed(cli, home, configure):
    configure('[[prices]]\nmodel = "*"\ninput = 0\noutput = 0')
    assert cli("replay", write(home / "log", exchange(request=REQUEST))).exit_code == 0


def test_a_stated_cost_that_differs_is_explained(cli, home):
    response = {"model": "sonar", "usage": {"prompt_tokens": 1000, "cost": {"total_cost": 0.5}}}
    write(home / "log", exchange(response=response, url="https://api.perplexity.ai/chat/completions"))
    assert "billed above the listed price" in cli("calls", "log", "--id", "a").stdout
    assert "billed above the listed price" in json.loads(cli("audit", "log", "--json").stdout)["notes"][0]


@pytest.mark.parametrize(("size", "usd"), [("low", "0.006"), ("medium", "0.009"), ("high", "0.013")])
def test_perplexitys_request_fee_follows_the_search_context(size, usd):
    response = {"model": "sonar", "usage": {"prompt_tokens": 1000, "search_context_size": size}}
    assert cachebill.cost(response).cost_usd == Decimal(usd)


@pytest.mark.parametrize("arguments", [["calls", "~nobody-here/log"], ["report", "--by", "\udcff"]])
def test_a_bad_argument_is_an_error(cli, arguments):
    assert cli(*arguments).exit_code == 2


def shell(command, **options):
    line = f"exec {sys.executable} -m cachebill {command}"
    return subprocess.Popen(line, shell=True, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize(
    ("command", "status"),
    [("--help", 0), ("audit log", 0), ("calls log --json", 0), ("check log --min-hit-rate 1", 1)],
)
def test_a_closed_pipe_is_quiet_and_keeps_a_verdict(home, command, status):
    write(home / "log", exchange(request=REQUEST))
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe, shell(command, stdout=pipe) as process:
        assert (process.communicate()[1], process.returncode) == ("", status)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("command", "status"), [("export log >/dev/full", 2), ("export log >&-", 0), ("calls - <&- >&-", 0)]
)
def test_a_full_disk_or_a_closed_stream_gives_no_traceback(home, command, status):
    write(home / "log", exchange())
    with shell(command) as process:
        assert len(process.communicate()[1].splitlines()) == bool(status)
    assert process.returncode == status


def test_ctrl_c_exits_quietly(home):
    os.mkfifo("log")
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    # Opening a named pipe waits until the command reads it.
    with shell("audit log", preexec_fn=restore) as process, (home / "log").open("w"):
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("", 130)


def test_files_are_read_without_a_writable_home(home):
    log = write(home / "log", exchange())
    for command, status in (("audit log", 0), ("import log", 2), ("audit log --html log/page", 2)):
        with shell(command, env={"HOME": str(log)}, stdout=subprocess.DEVNULL) as process:
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == status
