"""Commands of the environment that scripts/test-frameworks makes, with dummy keys and no telemetry."""

import os
import subprocess
from pathlib import Path

import pytest

BUILD = Path(__file__).resolve().parents[2] / "build"
_VARIABLES = {
    "ANTHROPIC_API_KEY": "dummy",
    "OPENAI_API_KEY": "dummy",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "NODE_PATH": str(BUILD / "vercel/node_modules"),
}


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    if not (BUILD / "frameworks").is_dir():
        pytest.skip("the frameworks are not installed; scripts/test-frameworks installs them")
    monkeypatch.setenv("PATH", str(BUILD / "frameworks/bin"), prepend=os.pathsep)
    for name, value in _VARIABLES.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def metered(cachebill_emulator):
    """`cachebill run`, with the emulator in the providers' place."""
    url = cachebill_emulator.url
    return ["cachebill", "run", f"--upstream=anthropic={url}", f"--upstream=openai={url}/v1"]


@pytest.fixture
def run(metered):
    def to_its_end(*command):
        done = subprocess.run([*metered, *command], capture_output=True, text=True, timeout=280)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done

    return to_its_end
