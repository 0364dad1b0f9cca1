"""Stored structs are positional. If this fails, add your field last, or raise the version and convert."""

import json
import tarfile

import pytest

from cachebill.core.prompt import PromptTree
from cachebill.core.query import Selection
from cachebill.ledger.open import open_ledger
from cachebill.ledger.store import SCHEMA_VERSION
from cachebill.wire.exchange import read_call
from scripts.make_old_files import CALLS, FOLDER, contents, example_exchanges


@pytest.fixture(params=range(1, SCHEMA_VERSION + 1))
def folder(request, home):
    with tarfile.open(FOLDER / f"format_{request.param}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4 on
        archive.extractall(home)
    return home


def without_additions(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_additions(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list):
        return [without_additions(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_every_stored_field_keeps_its_value(folder):
    then = json.loads((folder / "contents.json").read_text())
    assert len(then["calls"]) == CALLS
    assert then["habits"]["prefixes"]
    assert without_additions(contents(folder), then) == then


def test_new_prompts_still_compare_with_the_stored_ones(folder):
    with open_ledger(folder / "ledger.sqlite") as ledger:
        stored, tree = list(ledger.calls(Selection())), PromptTree(ledger.key)
    for call, exchange in zip(stored, example_exchanges(), strict=True):
        old, new = call.prompt.tip.path(), read_call(exchange, tree).prompt.tip.path()
        assert [(node.id, node.block.sketch) for node in old] == [
            (node.id, node.block.sketch) for node in new
        ]


def test_an_old_ledger_can_be_audited_and_replayed(cli, folder):
    environment = {"CACHEBILL_LEDGER": str(folder / "ledger.sqlite")}
    audit = json.loads(cli("audit", "--json", env=environment).stdout)
    assert audit["total"]["calls"] == CALLS
    assert "volatile_value" in {finding["cause"] for finding in audit["findings"]}
    assert json.loads(cli("replay", "--json", env=environment).stdout)["calls_with_prompts"] == CALLS
