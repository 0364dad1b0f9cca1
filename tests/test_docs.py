"""Run the examples of the README, the manual and the help texts, on small files and loopback stand-ins."""

import json
import lzma
import re
import shlex
import signal
import socket
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.logs import MODEL

import cachebill
from cachebill.app.auditing.audit import EXAMPLE
from cachebill.catalog.settings import SECTIONS
from cachebill.cli import main
from scripts import make_reference

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
HELPS = {
    "cachebill": main.help,
    **{context.command_path: context.command.help for context in make_reference.commands()},
}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Variables, then the command up to a comment or a wide gap.
COMMAND = re.compile(
    r"(?:^ *|&& \.venv/bin/)((?:\w+=(?:\$\(.*?\)|\S+) )*)cachebill((?: [^ #\n]+)*)", re.MULTILINE
)
LOOPBACK = "127.0.0.1"
# The example of a new log format leaves out its imports.
FORMAT_IMPORTS = """
from msgspec import Struct
from cachebill.core.call import Call
from cachebill.core.usage import Tokens, Usage
from cachebill.sources.format import Format
from cachebill.sources.io.values import read_time
from cachebill.wire.answer import Count
"""


def blocks(name, language):
    if name == "tutorial.md":  # tests/frameworks runs it
        return []
    return [text for kind, text in FENCE.findall(PAGES[name].read_text("utf-8")) if kind == language]


def pages_with(language):
    return [name for name in PAGES if blocks(name, language)]


def shell_examples():
    texts = [text for name in PAGES for text in blocks(name, "sh")]
    texts += [text.partition("\b")[2] for text in HELPS.values()]
    return sorted({match for text in texts for match in COMMAND.findall(text)})


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    refused, resolve = [], socket.getaddrinfo

    def resolve_loopback(host, *arguments, **options):
        if host != LOOPBACK:
            refused.append(host)
            raise socket.gaierror(f"{host} is not one of this test's servers")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    yield
    assert not refused


@pytest.fixture(scope="module")
def short_log():
    return b"".join(lzma.decompress(EXAMPLE.read_bytes()).splitlines(keepends=True)[:8])


@pytest.fixture
def files(home, short_log):
    """What the examples name."""
    logs = ("logs/app", "tests/cassettes/app", "calls", "requests", "main", "new", "old")
    logs += ("runs/february/exchanges", "runs/january/exchanges")
    cortecs = {"id": "gpt-oss-120b", "pricing": {"input_token": 0.04, "output_token": 0.2, "currency": "EUR"}}
    texts = {
        "claude_api_cost.csv": f"usage_date_utc,model,token_type,cost_usd\n2026-10-05,{MODEL},output,0.15\n",
        "claude_api_tokens.csv": "usage_date_utc,model_version,usage_input_tokens_no_cache,"
        f"usage_output_tokens\n2026-10-05,{MODEL},0,10000\n",
        "openrouter_activity.csv": "generation_id,created_at,model_permaslug,tokens_prompt,tokens_completion,"
        "cost_total\ngen-1,2026-10-05 08:00:00,anthropic/claude-sonnet-4.5,1000,0,0.003\n",
        "saved/cortecs.json": json.dumps({"data": [cortecs]}),
    }
    contents = {f"{name}.jsonl": short_log for name in logs}
    for name, content in (contents | {name: text.encode() for name, text in texts.items()}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(content)
    with tarfile.open("old-logs.tar.gz", "w:gz") as archive:
        archive.add("logs")


@pytest.fixture
def admin_url(monkeypatch):
    """An admin API whose reports are empty."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"data": [], "has_more": false}')

    monkeypatch.setenv("ANTHROPIC_ADMIN_KEY", "test")
    with HTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://{LOOPBACK}:{server.server_port}"
        server.shutdown()


def start_and_stop(arguments):
    command = [sys.executable, "-m", "cachebill", *arguments, "--port=0"]
    command += [f"--host={LOOPBACK}"] if "--host" in arguments else []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert f"http://{LOOPBACK}:" in server.stderr.readline()
            server.send_signal(signal.SIGTERM)
            assert server.wait(20) == 0
        finally:
            server.kill()


def stand_in(arguments, fixture):
    """What to add to a command that would ask a provider."""
    match arguments:
        case ["probe", target, *_] if target != "--from":
            return ["--base-url", fixture("cachebill_emulator").url_for(target), "--yes"]
        case ["reconcile", "--against", "anthropic", *_]:
            return ["--base-url", fixture("admin_url")]
        case ["prices", "update"]:
            return ["saved"]
    return []


@pytest.mark.parametrize(("variables", "line"), shell_examples())
def test_a_command_line_runs(cli, files, request, monkeypatch, variables, line):
    for name in re.findall(r"(\w+)=", variables):
        monkeypatch.setenv(name, "a-value-for-the-test")
    arguments = shlex.split(line)
    name = arguments[0] if arguments else "audit"
    if name in ("proxy", "ui", "emulate"):
        start_and_stop(arguments)
    elif name == "run":  # tests/frameworks runs real programs
        assert "saw no call" in cli(*arguments[: arguments.index("--")], sys.executable, "-c", "").stderr
    else:
        result = cli(*arguments, *stand_in(arguments, request.getfixturevalue))
        assert result.exit_code in ((0, 1) if name in ("check", "reconcile") else (0,)), result.output


@pytest.mark.parametrize("name", pages_with("python"))
def test_the_python_of_a_page_runs(files, cachebill_emulator, monkeypatch, name):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", cachebill_emulator.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
    names = {"__name__": __name__}
    for text in blocks(name, "python"):
        exec(FORMAT_IMPORTS + text if "FORMAT = " in text else text, names)
    for test in [value for key, value in names.items() if key.startswith("test_")]:
        test(cachebill_emulator)
    assert cachebill.flush()


@pytest.mark.parametrize("name", pages_with("toml"))
def test_the_settings_of_a_page_are_accepted(cli, configure, files, name):
    readers = (
        "audit logs --currency EUR",
        "replay logs --pin alpha",
        f"plan --model {MODEL},gpt-6.1-sol --prefix 9k",
        f"prices {MODEL}",
    )
    for text in blocks(name, "toml"):
        configure(text)
        for line in readers:
            result = cli(*line.split())
            assert result.exit_code == 0, result.output


@pytest.mark.parametrize("name", ["README.md", "audit.md"])
def test_the_sample_output_is_what_the_example_shows(cli, name):
    sample, shown = blocks(name, "text")[0], cli("audit", "--example").stdout
    assert [line for line in sample.splitlines() if line not in shown] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_resolve(name):
    page = PAGES[name]
    text = FENCE.sub("", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    assert name == "README.md" or f"(docs/{name})" in PAGES["README.md"].read_text("utf-8")


def test_the_reference_is_current():
    text = make_reference.PAGE.read_text("utf-8")
    assert text == make_reference.page(), "run python scripts/make_reference.py"
    source = "".join(file.read_text("utf-8") for file in ROOT.glob("src/**/*.py"))
    names = [f"[{section}" for section in SECTIONS] + re.findall(r"\bCACHEBILL_[A-Z_]+", source)
    assert [name for name in names if name not in text] == []
