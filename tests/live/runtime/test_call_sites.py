"""Each call keeps the application's line, whatever stands between that line and the request."""

import asyncio
import importlib
import json
import sys
from functools import partial

import httpx2
import pytest
from support.live import ASK, stored

import cachebill
from cachebill.live.runtime.source_files import Owner, classify

FRAMEWORK = """
import asyncio, contextvars, threading
from concurrent.futures import ThreadPoolExecutor
import anyio.to_thread

pool = ThreadPoolExecutor(1)

def direct(send):
    send()

def in_pool(send):
    pool.submit(contextvars.copy_context().run, send).result()

def in_thread(send):
    (thread := threading.Thread(target=send)).start()
    thread.join()

async def _later(send):
    await asyncio.sleep(0)
    send()

async def _nested(send):
    await asyncio.gather(_later(send))

def in_own_loop(send):
    asyncio.run(_nested(send))

_loop = asyncio.new_event_loop()

def in_shared_loop(send):
    if not _loop.is_running():
        threading.Thread(target=_loop.run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(_nested(send), _loop).result()

async def in_task(send):
    await asyncio.create_task(_nested(send), context=contextvars.Context())

async def in_executor(send):
    await asyncio.to_thread(send)

async def in_anyio_thread(send):
    await anyio.to_thread.run_sync(send)
"""
APPLICATION = """
def plain(work, send):
    work(send)
    work(send)

async def awaiting(work, send):
    await work(send)
    await work(send)
"""


@pytest.fixture
def load(home, monkeypatch):
    def write_and_import(path, text):
        (file := home / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        monkeypatch.syspath_prepend(file.parent)
        sys.modules.pop(file.stem, None)
        return importlib.import_module(file.stem)

    return write_and_import


@pytest.fixture
def send(provider):
    with cachebill.wrap(httpx2.Client(base_url=provider.url)) as client:
        yield partial(client.post, "/v1/messages", json=ASK)


@pytest.mark.parametrize("way", ["direct", "in_pool", "in_thread", "in_own_loop", "in_shared_loop"])
def test_the_line_that_called_a_framework(load, send, way):
    work = getattr(load("site-packages/some_framework.py", FRAMEWORK), way)
    load("shop/own_code.py", APPLICATION).plain(work, send)
    assert [(call.site, call.function) for call in stored()] == [
        ("shop/own_code.py:3", "plain"),
        ("shop/own_code.py:4", "plain"),
    ]


@pytest.mark.parametrize("way", ["in_task", "in_executor", "in_anyio_thread"])
def test_the_line_that_awaits_a_framework(load, send, way):
    work = getattr(load("site-packages/some_framework.py", FRAMEWORK), way)
    asyncio.run(load("shop/own_code.py", APPLICATION).awaiting(work, send))
    assert [call.site for call in stored()] == ["shop/own_code.py:7", "shop/own_code.py:8"]


def test_files_are_named_from_the_root_of_their_repository(home, monkeypatch):
    (home / ".git").mkdir()
    (home / "services/api").mkdir(parents=True)
    monkeypatch.chdir(home / "services/api")
    assert classify("agents/main.py") == (Owner.APPLICATION, "services/api/agents/main.py")


@pytest.mark.parametrize("folder", ["site-packages", "task"])
def test_an_installed_application_is_told_from_its_libraries(home, folder):
    for name in ("shop", "openai", "other"):
        (info := home / folder / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "RECORD").write_text(f"{name}/main.py,,\n")
    (home / folder / "shop-1.dist-info/direct_url.json").write_text("{}")
    owners = [classify(f"{home}/{folder}/{name}/main.py")[0] for name in ("shop", "openai", "other")]
    assert owners == [Owner.APPLICATION, Owner.LIBRARY, Owner.UNKNOWN]


def test_the_trace_is_the_current_one_or_else_the_header_s(send):
    from opentelemetry import trace

    header = {"traceparent": f"00-{'a' * 32}-{'1' * 16}-01"}
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(0xBEEF, 1, False))):
        send(headers=header)
    send(headers=header)
    send(headers={"traceparent": "nonsense"})
    assert [call.trace_id for call in stored()] == [f"{0xBEEF:032x}", "a" * 32, ""]


def test_the_site_reaches_recordings_exports_and_annotations(cli, home, load, provider):
    with cachebill.wrap(httpx2.Client(base_url=provider.url), record="calls.jsonl") as client:
        text = "def ask(client, body):\n    client.post('/v1/messages', json=body)"
        marker = {"type": "text", "text": "", "cache_control": {"type": "ephemeral"}}
        load("a,b/own_code.py", text).ask(client, ASK | {"system": [marker]})
    assert cachebill.flush()
    assert "::error file=a%2Cb/own_code.py,line=2," in cli("check", "calls.jsonl", "--github").stdout
    (home / "export.jsonl").write_text(cli("export", "--format", "jsonl").stdout)
    for path in ("calls.jsonl", "export.jsonl"):
        call = json.loads(cli("calls", path, "--json").stdout)
        assert (call["site"], call["function"]) == ("a,b/own_code.py:2", "ask")
    for command in (["profile"], ["profile", "calls.jsonl"], ["report"]):
        [row] = json.loads(cli(*command, "--by", "site", "--json").stdout)["rows"]
        assert (row["site"], row["cost_usd"]) == (call["site"], call["cost_usd"])


def test_a_tag_named_site_still_groups_reports(cli, send):
    with cachebill.tags(site="berlin"):
        send()
    assert stored()[0].call_site
    assert [row["site"] for row in json.loads(cli("report", "--by", "site", "--json").stdout)["rows"]] == [
        "berlin"
    ]
