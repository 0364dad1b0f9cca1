"""The spool's files, and which ledgers get the coding agents' logs."""

import json
import os
from pathlib import Path

import pytest
from support.ledgers import priced_call, varied_calls
from support.logs import answer, assistant_line, write

from cachebill.ledger.open import ledger_location, open_ledger
from cachebill.ledger.spool import Batch, Spool, decode_batch, encode_batch


def drained(spool):
    found = []
    spool.drain(lambda calls, catalog, _: found.extend((call.id, catalog) for call in calls))
    return found


def test_a_batch_comes_back_as_it_was():
    calls = list(varied_calls(60))
    assert decode_batch(encode_batch(Batch(calls, "v1", True))) == (calls, "v1", True)


def test_a_process_stores_its_own_batches_without_decoding_and_as_another_would(monkeypatch):
    calls, spool, found = list(varied_calls(60)), Spool(ledger_location()), []
    for start in (0, 20, 40):
        spool.put(calls[start : start + 20], "v1")
    on_disk = [call for path in sorted(spool.folder.iterdir()) for call in decode_batch(path.read_bytes())[0]]
    monkeypatch.delattr("cachebill.ledger.spool.decode_batch")
    spool.drain(lambda batch, *_: found.extend(batch))
    assert found == on_disk == calls and not list(spool.folder.iterdir())


def test_each_batch_keeps_its_ledger_and_its_catalog(home):
    one, other = Spool(str(home / "one")), Spool(str(home / "other"))
    for spool, name, catalog in ((one, "a", "v1"), (other, "b", "v1"), (one, "c", "v2")):
        spool.put([priced_call(name)], catalog)
    assert (drained(one), drained(one), drained(other)) == ([("a", "v1"), ("c", "v2")], [], [("b", "v1")])


def test_a_half_written_batch_is_set_aside_and_a_draft_waits_for_its_writer(monkeypatch, caplog):
    spool = Spool(ledger_location())
    for name in "abc":
        spool.put([priced_call(name)], "v1")
    cut, _, unfinished = sorted(spool.folder.iterdir())
    cut.write_bytes(cut.read_bytes()[:-20])
    unfinished.rename(unfinished.with_suffix(".draft"))
    spool = Spool(ledger_location())  # the next process
    assert drained(spool) == [("b", "v1")] and cut.with_suffix(".damaged").name in caplog.text
    monkeypatch.setattr("cachebill.ledger.spool._ABANDONED_SECONDS", 0)
    assert drained(spool) == [("c", "v1")]


def test_calls_in_the_systems_temporary_folder_reach_a_process_with_another_one(home, monkeypatch):
    (home / ".local").touch()
    monkeypatch.setattr("cachebill.ledger.spool._SYSTEM_TEMPORARY", [home / "system"])
    monkeypatch.setattr("tempfile.tempdir", str(home / "system"))
    assert Spool(ledger_location()).put([priced_call("a")], "v1")
    monkeypatch.setattr("tempfile.tempdir", str(home / "own"))
    assert drained(Spool(ledger_location())) == [("a", "v1")]


def test_a_temporary_folder_that_others_can_use_is_not_used(home, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(home))
    (home / ".local").touch()
    spool = Spool(ledger_location())
    assert spool.put([priced_call("a")], "v1")
    (home / f"cachebill-spool-{os.getuid()}").chmod(0o777)
    assert not spool.put([priced_call("b")], "v1") and drained(spool) == []


@pytest.fixture
def look(cli, home):
    write(home / ".claude/projects/private/s1.jsonl", assistant_line(answer("msg_1"), 0))

    def calls_and_notice():
        result = cli("report", "--json")
        return json.loads(result.stdout)["total"]["calls"], "import --agents" in result.stderr

    return calls_and_notice


def test_agents_logs_reach_a_shared_ledger_only_when_asked(location, look, cli, monkeypatch):
    open_ledger().close()
    if "://" not in location:
        Path(location).chmod(0o660)
    assert look() == (0, True)
    monkeypatch.setenv("CACHEBILL_PICK_UP", "never")
    assert look() == (0, False)
    assert "1 new" in cli("import", "--agents").stdout


def test_a_private_file_gets_them_unasked_and_so_does_the_default_ledger(look, home, monkeypatch):
    open_ledger().close()
    Path(ledger_location()).chmod(0o644)
    assert look() == (1, False)
    monkeypatch.setenv("CACHEBILL_LEDGER", str(home / "mine.sqlite"))
    assert look() == (1, False)


def test_asking_wrongly_is_an_error(cli, monkeypatch):
    assert "Give a PATH" in cli("import").stderr
    assert "No coding agent's logs" in cli("import", "--agents").stderr
    monkeypatch.setenv("CACHEBILL_PICK_UP", "no")
    assert "must be always or never" in cli("report").stderr
