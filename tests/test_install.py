"""The README's two paths, with cachebill installed outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.tool_loops import Agent

pytestmark = pytest.mark.slow
ROOT = Path(__file__).resolve().parents[1]
APP = """
import json, os, sys, urllib.request, uuid

for order in range(6):
    rules = "Answer from the handbook. " * 2000
    text = rules if os.path.exists("fixed") else f"Request {uuid.uuid4()}. {rules}"
    system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]
    body = {"model": "claude-sonnet-5-5", "max_tokens": 50, "system": system}
    body["messages"] = [{"role": "user", "content": f"Where is order {order}?"}]
    url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"content-type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
"""


@pytest.fixture(scope="module", params=["wheel", "git"])
def shell(request, tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("installed"), f"git+{ROOT.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if request.param == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
        (source,) = folder.glob("*.whl")
    elif not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    python = ["--python", folder / "venv/bin/python"]
    subprocess.run([*pip, *python, "install", "--no-compile", source], check=True)

    def run(line, answers=""):
        variables = os.environ | {"PATH": f"{folder / 'venv/bin'}:/usr/bin:/bin", "PYTHONPATH": ""}
        done = subprocess.run(line, shell=True, env=variables, input=answers, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return " ".join(done.stdout.split())

    return run


def path_after(words):
    readme = (ROOT / "README.md").read_text("utf-8")
    return re.search(rf"{words}.*?```sh\n(.*?)```", readme, re.DOTALL)[1].splitlines()


def test_a_coding_agents_user(shell, home):
    Agent(steps=(200,), pauses=0).write_transcripts(home / ".claude/projects/shop")
    audit, apply = path_after("If you use a coding agent")
    assert "autoCompactWindow" in shell(audit)
    shell(apply, answers="y\n" * 5)
    assert "autoCompactWindow" in (home / ".claude/settings.json").read_text()
    shell("cachebill audit --example --html report.html")
    assert "<svg" in (home / "report.html").read_text("utf-8")


def test_an_applications_author(shell, home, cachebill_emulator, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", cachebill_emulator.url)
    (home / "app.py").write_text(APP)
    before, audit, after, compare = path_after("If you write an application")
    shell(before)
    assert re.search(r"volatile_value.*app\.py:11", shell(audit))
    first = cachebill_emulator.bill_usd
    (home / "fixed").touch()
    shell(after)
    second = cachebill_emulator.bill_usd - first
    assert second < first / 2
    assert f"({1 - second / first:.0%}) less" in shell(compare)
