"""The `cachebill_emulator` fixture. pytest loads this module in every run, so it imports nothing of ours."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from cachebill.lab.emulator.server import RunningEmulator


@pytest.fixture
def cachebill_emulator(tmp_path_factory: pytest.TempPathFactory) -> "Iterator[RunningEmulator]":
    """A loopback stand-in for the Anthropic, OpenAI and Gemini APIs that bills by cachebill's cache model."""
    from cachebill.lab.emulator.server import RunningEmulator

    with RunningEmulator(log=tmp_path_factory.mktemp("emulator") / "exchanges.jsonl") as emulator:
        yield emulator
