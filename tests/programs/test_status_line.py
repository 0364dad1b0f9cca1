"""The status line in the real Claude Code, on a terminal."""

import os
import pty
import re
import select
import shlex
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

import pytest
from support.agent_logs import write
from support.programs import ClaudeCode

pytestmark = pytest.mark.agents
_ESCAPES = re.compile(rb"\x1b\[[0-9;?<>]*[a-zA-Z]|\s")


@contextmanager
def on_a_terminal(program, url):
    """Yields a function that returns all that was drawn so far, without blanks."""
    variables = {"HOME": str(program.home), "PATH": "/usr/bin:/bin", "TERM": "xterm", "TZ": "UTC"}
    variables |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", "DISABLE_AUTOUPDATER": "1"}
    variables |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    answers = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
    answers["projects"] = {str(program.project): {"hasTrustDialogAccepted": True}}
    write(program.home / ".claude.json", answers)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 200))
    drawn = bytearray()

    def screen():
        while select.select([ours], [], [], 0.2)[0]:
            drawn.extend(os.read(ours, 2**16))
        return _ESCAPES.sub(b"", drawn).decode(errors="replace")

    command = [program.path, "--model", "claude-sonnet-5-5", "Read the notes."]
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, cwd=program.project, env=variables, **terminal) as process:
        try:
            yield screen
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_the_bar_shows_the_true_bill_with_its_summary_call(home, cachebill_emulator):
    program, emulator, shown = ClaudeCode(home), cachebill_emulator, home / "shown"
    command = f"{shlex.quote(sys.executable)} -m cachebill status | tee -a {shlex.quote(str(shown))}"
    settings = {"statusLine": {"type": "command", "command": command}, "autoCompactWindow": 100_000}
    write(home / ".claude/settings.json", settings)
    emulator.follow({"steps": [*program.reading([8000] * 9), {}]})
    shown.touch()

    def is_right():
        bill = f"${emulator.bill_usd:.2f}"
        costs = re.escape(f"{bill} session | {bill} today")
        return re.search(rf"{costs} \| \d+k context \| next step .* \([45] min\), then", shown.read_text())

    with on_a_terminal(program, emulator.url) as screen:
        end = time.monotonic() + 60
        while not (emulator.progress["steps"] == 10 and is_right()) and time.monotonic() < end:
            screen()
        assert is_right(), screen()[-2000:]
        assert emulator.progress["summaries"] == 1
        assert "session|$" in screen()
