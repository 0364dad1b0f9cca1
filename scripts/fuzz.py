"""Fuzz one of cachebill's readers: `python scripts/fuzz.py logs --seconds 60`. It needs the extra `fuzz`.

Seeds are cut from the recorded corpus. Each distinct fault is printed once and its input saved;
the run goes on, and exits with 1. `python scripts/fuzz.py logs --again FILE` repeats one input.
"""

import argparse
import json
import lzma
import os
import random
import re
import shutil
import sqlite3
import sys
import tempfile
import time
import traceback
from contextlib import closing, suppress
from importlib import import_module
from itertools import islice
from pathlib import Path

import atheris
from click.testing import CliRunner
from mutations import mutate, shortened

with atheris.instrument_imports(include=["cachebill"]):
    import cachebill
    from cachebill.app.applying.config_file import ConfigFile
    from cachebill.app.auditing.audit import EXAMPLE
    from cachebill.app.editing.editor import Editor, Switches
    from cachebill.billing.price import price
    from cachebill.cli import main
    from cachebill.core.errors import InputError
    from cachebill.core.prompt import PromptTree
    from cachebill.sources.format import all_formats
    from cachebill.sources.io.files import Unpacker, find_files
    from cachebill.sources.io.problems import Problems
    from cachebill.sources.read import read_calls, read_exchanges
    from cachebill.wire.exchange import read_call

    all_formats()
    for module in (
        "app.pricing.price_update",
        "app.finance.reconcile",
        "app.status.full_read",
        "views.status",
    ):
        import_module(f"cachebill.{module}")

ROOT = Path(__file__).resolve().parents[1]
CORPUS = ROOT.parent / "shared" / "corpus"
INPUT = "input"
LONGEST = 60_000
AGENT_CHANGE = {"limit": 90000, "env": {"SEARCH": "true"}, "servers": {"docs": {"deny": ["find", "get"]}}}
AGENT_SETTINGS = {
    "settings.json": [
        '{\n  // mine\n  "limit": 1, /**/ "env": {"K": "\\""},"servers": {"docs": {"deny": ["x",]}}\n}\n',
        '{"limit": null, "env": {}, "servers": {"docs": {"deny": []}}, "other": [1.5, {"a": true}]}',
    ],
    "config.toml": [
        '#:schema\nlimit = 1_0 # mine\n\n[env]\nKEY = "a"\n\n[servers.docs]\ndeny = [\n  "x", # slow\n]\n',
        "servers.docs.command = 'a'\nenv = { KEY = 'a' }\n[[skills]]\npath = '''a\nb'''\n",
        "[servers.docs.env]\nA = 1\n[env]\n[servers]\nother = {}\n[servers.docs]\ncommand = 'a'",
    ],
}
STATUS_INPUT = {
    "transcript_path": "session.jsonl",
    "model": {"id": "claude-sonnet-5"},
    "cost": {"total_cost_usd": 0.0},
    "prompt_cache": {"expires_at": 1_800_000_000},
    "rate_limits": {"five_hour": {"used_percentage": 23.5}},
}


def run(*commands):
    for command in commands:
        CliRunner().invoke(main, command.split(), catch_exceptions=False)


def logs():
    run(f"calls {INPUT} --json", f"report {INPUT} --json")


def commands():
    os.environ["CACHEBILL_LEDGER"] = "ledger"
    for file in Path().glob("ledger*"):
        file.unlink()
    run(f"import {INPUT}", "audit --json", "report --by week,model", "export --format focus", "calls")
    run(f"audit {INPUT} --all --html page --excerpts --currency EUR --timezone Pacific/Kiritimati")
    run(f"check {INPUT} --baseline {INPUT}", f"replay {INPUT} --policy autopilot --stable-tools --emit out")
    run(f"replay {INPUT}", f"export {INPUT} --statement model", f"reconcile {INPUT}")
    run(f"export {INPUT} --format jsonl -o out", "calls out --csv")


def agents(name=INPUT):
    run(f"audit {name} --json", f"profile {name} --by part,name,branch", f"blocks {name}")
    run(f"report {name} --by agent --subscription 20")


def databases():
    """Each line is a table's name and one of its rows."""
    Path("agent.db").unlink(missing_ok=True)
    with closing(sqlite3.connect("agent.db")) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for line in Path(INPUT).read_bytes().splitlines():
            with suppress(
                ValueError, TypeError, AttributeError, OverflowError, RecursionError, sqlite3.Error
            ):
                table, row = json.loads(line)
                cells = [json.dumps(cell) if isinstance(cell, dict | list) else cell for cell in row.values()]
                database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(row)})")
                database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", cells)
    agents("agent.db")


def status():
    """The first line is its input, the rest a transcript. Read in parts or at once, that costs the same."""
    given, _, transcript = Path(INPUT).read_bytes().partition(b"\n")

    def show(content, is_first=False):
        if is_first:
            shutil.rmtree(".cache/cachebill/status", ignore_errors=True)
        Path("session.jsonl").write_bytes(content)
        result = CliRunner().invoke(main, ["status", "--json"], input=given, catch_exceptions=False)
        assert re.fullmatch(r"\$[ -~]+\n", CliRunner().invoke(main, ["status"], input=given).output)
        return json.loads(result.stdout)["session_usd"]

    show(transcript[: len(transcript) // 3], is_first=True)
    show(transcript[: len(transcript) * 2 // 3])
    assert (
        show(transcript) == show(transcript, is_first=True) or read_calls(["session.jsonl"]).problems.broken
    )


def editor():
    switches = Switches(optimize=True, stable_tools=True, keep_warm=True, pin="a", effort="low")
    editing = Editor(PromptTree(), switches)
    for exchange in read_exchanges([INPUT], Problems()):
        with suppress(InputError):
            cachebill.cost(exchange.response or exchange.stream or b"", exchange.request, exchange.url)
        with suppress(InputError):
            if exchange.request and (edit := editing.edit(exchange)) and (call := read_call(exchange)):
                price(call)
                editing.settle(edit, call)
                editing.due_pings((exchange.started or time.time()) + 280)


def prices():
    for file in Path().glob(".local/share/cachebill/*"):
        file.unlink()
    run(f"prices update {INPUT}", "prices gpt-5", "calls log --currency EUR")


def invoices():
    run(f"reconcile log --against {INPUT}", f"reconcile {INPUT} --json")


def settings():
    Path(INPUT).replace("cachebill.toml")
    for module in [module for name, module in sys.modules.items() if name.startswith("cachebill.")]:
        for name, value in vars(module).items():
            if name.startswith("load_") and hasattr(value, "cache_clear"):
                value.cache_clear()
    run("audit log --currency EUR", "replay log --effort low --pin a", "prices claude-sonnet-5")


def agent_settings():
    """A file is refused and left alone, or it takes the change, and undoing that restores what it means."""
    content = Path(INPUT).read_bytes()
    for path in map(Path, AGENT_SETTINGS):
        path.write_bytes(content)
        try:
            file = ConfigFile(path)
            before, edits = meaning(file), file.change(AGENT_CHANGE)
        except InputError:
            assert path.read_bytes() == content
            continue
        file.save()
        file = ConfigFile(path)
        assert file.change(AGENT_CHANGE) == [] and file.undo(edits) == []
        file.save()
        assert meaning(ConfigFile(path)) == before


def meaning(file):
    return json.dumps(file.values, sort_keys=True, default=str)


TARGETS = {
    logs: ["logs", "raw/cassettes", "raw/har", "exchanges"],
    commands: ["exchanges/sequences.jsonl.gz", "evanto/exchanges.jsonl.gz", "logs/codex"],
    agents: ["agents", "logs/pi", "logs/mini-swe-agent"],
    databases: [],
    status: ["logs/claude-code"],
    editor: ["exchanges"],
    prices: ["raw/prices", "raw/fx", "evanto/prices"],
    invoices: ["logs/anthropic-console", "logs/openrouter"],
    settings: [],
    agent_settings: [],
}


def seeds(target):
    """Each file in a shortened form; for the settings, the shipped rules and the examples of the docs."""
    if target is agent_settings:
        yield from (text.encode() for texts in AGENT_SETTINGS.values() for text in texts)
    if target in (agents, databases):
        yield from agent_seeds(target)
    if target is settings:
        for table in (ROOT / "src/cachebill/catalog/data").glob("*_rules.toml"):
            yield from re.findall(rb"^\[\[.*?\n\n", table.read_bytes(), re.DOTALL | re.MULTILINE)
        for page in (ROOT / "docs").glob("*.md"):
            yield from re.findall(rb"```toml\n(.*?)```", page.read_bytes(), re.DOTALL)
    for path in find_files([CORPUS / place for place in TARGETS[target]], Problems()):
        for _, _, stream in islice(Unpacker(path, Problems(), lambda size: None), 6):
            content = stream.read()
            try:
                yield json.dumps(shortened(json.loads(content))).encode()
            except ValueError:
                lines = content.splitlines(keepends=True)
                if b'"url"' in lines[0]:
                    starts = random.sample(range(len(lines)), min(len(lines), 60))
                    yield from (b"".join(lines[start : start + 3]) for start in starts)
                else:
                    yield b"".join(line for line in lines[:100] if len(line) < 3000)


def agent_seeds(target):
    """The tests' logs, since the corpus lacks some agents."""
    sys.path.append(str(ROOT / "tests"))
    logs = import_module("support.agent_logs")
    steps = [logs.Step(5, 0, 20_000, 50), logs.Step(5, 20_000, 900, 60, 10), logs.Step(5, 0, 22_000, 70, 999)]
    for writer in logs.WRITERS:
        with tempfile.TemporaryDirectory() as folder:
            path = writer(Path(folder), steps)
            if path.suffix.startswith(".json") == (target is agents):
                yield path.read_bytes() if target is agents else b"\n".join(rows_of(path))


def rows_of(path):
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for row in map(dict, database.execute(f"SELECT * FROM {table}")):
                row |= {key: json.loads(cell) for key, cell in row.items() if str(cell).startswith("{")}
                yield json.dumps([table, row], default=str).encode()


def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("the fuzzer stays offline")


def fuzz(target, seconds):
    faults, end = set(), time.monotonic() + seconds

    def attempt(data):
        Path(INPUT).write_bytes(data)
        try:
            target()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            if (fault := (type(error), frames[-1].filename, frames[-1].lineno)) not in faults:
                faults.add(fault)
                (saved := Path(f"fault-{len(faults)}").absolute()).write_bytes(data)
                print(f"{saved}: {error!r:.200}", *traceback.format_list(frames[-4:]), sep="\n", flush=True)
        if time.monotonic() > end:
            os._exit(bool(faults))

    Path("seeds").mkdir()
    for number, seed in enumerate(seeds(target)):
        first_line = json.dumps(STATUS_INPUT).encode() + b"\n" if target is status else b""
        Path(f"seeds/{number}").write_bytes((first_line + seed)[:LONGEST])
    options = [f"-max_len={LONGEST}", "-timeout=30", "-len_control=0"]
    atheris.Setup([sys.argv[0], "seeds", *options], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    names = {target.__name__: target for target in TARGETS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=names)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--again", type=lambda path: Path(path).read_bytes(), metavar="FILE")
    arguments = parser.parse_args()
    os.chdir(tempfile.mkdtemp(prefix="fuzz-"))
    os.environ.clear()
    os.environ["HOME"] = str(Path.cwd())
    sys.addaudithook(refuse_network)
    with lzma.open(EXAMPLE) as example:
        Path("log").write_bytes(b"".join(islice(example, 6)))
    if arguments.again is None:
        fuzz(names[arguments.target], arguments.seconds)
    else:
        Path(INPUT).write_bytes(arguments.again)
        names[arguments.target]()
