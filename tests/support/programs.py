"""Real coding agents, run against a loopback server with a scratch HOME, a dummy key and no telemetry."""

import json
import subprocess
from pathlib import Path
from random import Random

import pytest

from cachebill.lab.texts import filler

INSTALLED = Path(__file__).resolve().parents[2] / "build" / "agents" / "node_modules"


class Program:
    """An agent in a HOME of its own, with a project folder to work in."""

    def __init__(self, home):
        found = [path for path in sorted(INSTALLED.glob(self.binary)) if path.is_file()]
        if not found:
            pytest.skip(f"{self.client} is not installed; scripts/test-agents installs it")
        self.path, self.home, self.project = found[0], home, home / "project"
        self.project.mkdir(exist_ok=True)

    def reading(self, sizes, say=(50,), seed=0):
        """Steps that each read a new file. `sizes` and `say` are in tokens."""
        steps, random = [], Random(seed)
        for number, tokens in enumerate(sizes):
            file = self.project / f"notes-{seed}-{number}.txt"
            file.write_text(filler(file.name, 4 * tokens).replace(". ", ".\n"))
            steps.append(self.read_step(file) | {"tokens": random.choice(say)})
        return steps

    def command(self, arguments, variables):
        variables = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"} | variables
        done = subprocess.run(
            [self.path, *arguments],
            cwd=self.project,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return done


class ClaudeCode(Program):
    client, binary, logs = "claude-code", "@anthropic-ai/claude-code-*/claude", ".claude/projects"

    def read_step(self, file):
        return {"tool": "Read", "input": {"file_path": str(file)}}

    def run(self, url, *options, resume=False, **variables):
        variables |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", "DISABLE_AUTOUPDATER": "1"}
        variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        more = ["--continue"] if resume else []
        return self.command(
            ["-p", "Read the notes.", "--model", "claude-sonnet-5-5", *more, *options], variables
        )


class Codex(Program):
    client, binary, logs = "codex", "@openai/codex-*/vendor/*/*/codex", ".codex/sessions"

    def read_step(self, file):
        return {"tool": "exec_command", "input": {"cmd": f"cat {file.name}", "login": False}}

    def run(self, url, resume=False, as_openai=True):
        """`as_openai` redirects the built-in provider. Otherwise it is one of the user's own."""
        provider = f'{{name="cachebill", base_url="{url}/v1", env_key="CODEX_API_KEY", wire_api="responses"}}'
        own = ['model_provider="cachebill"', f"model_providers.cachebill={provider}"]
        settings = [f'openai_base_url="{url}/v1"'] if as_openai else own
        # Its sandbox needs rights that a container may lack, and the scripts only read their own files.
        settings += ['model="gpt-5.5"', 'sandbox_mode="danger-full-access"', "analytics.enabled=false"]
        settings += ["check_for_update_on_startup=false", "features.plugins=false", "features.apps=false"]
        options = [word for setting in settings for word in ("-c", setting)]
        more = ["resume", "--last"] if resume else []
        arguments = ["exec", "--skip-git-repo-check", *options, *more, "Read the notes."]
        return self.command(arguments, {"CODEX_API_KEY": "dummy"})


class OpenCode(Program):
    client, binary = "opencode", "opencode-*-*/bin/opencode"

    def read_step(self, file):
        return {"tool": "read", "input": {"filePath": str(file)}}

    def run(self, url):
        config = {"provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}, "share": "disabled"}
        (self.project / "opencode.json").write_text(json.dumps(config))
        offline = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        variables = {f"OPENCODE_DISABLE_{name}": "1" for name in offline} | {"ANTHROPIC_API_KEY": "dummy"}
        return self.command(
            ["run", "--pure", "-m", "anthropic/claude-sonnet-4-6", "Read the notes."], variables
        )
