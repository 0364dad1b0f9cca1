"""Every test runs in a scratch HOME, without provider variables, and with seeded randomness."""

import os
import sys
import tarfile
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from cachebill.cli import main

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).resolve().parents[2] / "shared"
_FOREIGN_PREFIXES = tuple(
    "ANTHROPIC AWS AZURE CACHEBILL CLAUDE CLINE CODEX COPILOT CORTECS DEEPSEEK EUROUTER GEMINI GITHUB GOOGLE "  # noqa: SIM905
    "IONOS MISTRAL MSWEA OPENAI OPENCLAW OPENROUTER PI_ QWEN REQUESTY XAI XDG".split()
)


@pytest.fixture(scope="session", autouse=True)
def _no_real_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_FOREIGN_PREFIXES) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        temporary = str(tmp_path_factory.mktemp("tmp"))  # the spool falls back on it
        patch.setenv("TMPDIR", temporary)
        patch.setattr("tempfile.tempdir", temporary)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("TZ", "UTC")
        patch.delenv("COLUMNS", raising=False)  # readline sets it for pytest's workers
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty HOME that is also the working folder."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.chdir(folder)
    time.tzset()  # an earlier test may have changed TZ
    _forget_settings()
    yield folder
    if interceptors := sys.modules.get("cachebill.live.runtime.interceptor"):
        interceptors.process_wide[:] = None, None  # undo `instrument`


def _forget_settings():
    """Clear the `load_*` caches of the catalog, which hold what `cachebill.toml` said."""
    for name, module in list(sys.modules.items()):
        if name.startswith("cachebill."):
            for attribute, value in list(vars(module).items()):
                if attribute.startswith("load_") and hasattr(value, "cache_clear"):
                    value.cache_clear()


@pytest.fixture
def configure(home):
    """Write `cachebill.toml`."""

    def write(text):
        (home / "cachebill.toml").write_text(text)
        _forget_settings()

    return write


@pytest.fixture
def cli():
    """Run the command in this process: `cli("audit", path, "--json").stdout`."""
    return lambda *args, **options: CliRunner().invoke(
        main, [str(arg) for arg in args], catch_exceptions=False, **options
    )


@pytest.fixture(scope="session")
def corpus():
    if not (SHARED / "corpus").is_dir():
        pytest.skip("the recorded corpus is not at ../shared/corpus")
    return SHARED / "corpus"


@pytest.fixture(scope="session")
def unpacked(corpus, tmp_path_factory):
    """`unpacked("codex")` is the folder with that archive of `corpus/logs`."""
    root = tmp_path_factory.mktemp("logs")

    def unpack(name):
        if not (root / name).exists():
            with tarfile.open(corpus / "logs" / name / f"{name}.tar.gz") as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4 on
                archive.extractall(root / name)
        return root / name

    return unpack


@pytest.fixture
def no_managed_settings(home):
    """An administrator's settings for coding agents are looked for in `home/managed`, not on this machine."""
    from msgspec.structs import replace

    from cachebill.catalog.clients import load_clients

    for name, client in load_clients().items():
        if config := client.config:
            moved = replace(config, managed_files=(str(home / "managed" / config.file),))
            load_clients()[name] = replace(client, config=moved)


@pytest.fixture
def eager_autopilot(monkeypatch):
    """A wrapped client marks its very first call, as the proxy does."""
    from cachebill.cache.optimize.autopilot import Autopilot

    start = Autopilot.__init__
    monkeypatch.setattr(Autopilot, "__init__", lambda self, *_: start(self))
