"""What was stored in each released format opens whole."""

import json
import tarfile

import pytest
from msgspec.structs import asdict, replace
from support.old_files import without_additions

from cachebill.app.editing.editor import Editor
from cachebill.core.prompt import PromptTree
from cachebill.core.query import Selection
from cachebill.ledger.entry import FORMAT
from cachebill.ledger.open import open_ledger
from cachebill.wire.exchange import read_call
from scripts.make_old_files import CALLS, FOLDER, SWITCHES, contents, example_exchanges


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request, home):
    with tarfile.open(FOLDER / f"format_{request.param}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4 on
        archive.extractall(home)
    return home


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
        assert [node.id for node in old] == [node.id for node in new]
        for then, now in zip(old, new, strict=True):
            stored = {name: value for name, value in asdict(then.block.sketch).items() if value}
            assert stored.items() <= asdict(now.block.full_sketch).items()


def test_autopilot_goes_on_from_what_it_had_learned(folder):
    with open_ledger(folder / "ledger.sqlite") as ledger:
        editor = Editor(PromptTree(ledger.key), SWITCHES)
    editor.load((folder / "learned").read_bytes())
    known = set(editor._autopilot.reuse._state.prefixes)
    for exchange in example_exchanges():
        editor.edit(replace(exchange, response=None))
    editor.load(editor.dump())
    assert set(editor._autopilot.reuse._state.prefixes) == known


def test_an_old_ledger_can_be_audited_and_replayed(cli, folder):
    environment = {"CACHEBILL_LEDGER": str(folder / "ledger.sqlite")}
    audit = json.loads(cli("audit", "--json", env=environment).stdout)
    assert audit["total"]["calls"] == CALLS
    assert "volatile_value" in {finding["cause"] for finding in audit["findings"]}
    assert json.loads(cli("replay", "--json", env=environment).stdout)["calls_with_prompts"] == CALLS
