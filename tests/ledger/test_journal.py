import os
import time

from cachebill.ledger.open import open_ledger


def test_another_process_reads_the_latest_messages_in_order_and_then_the_new_ones(ledger):
    for message in ("one", "two", "it's three"):
        ledger.append_journal(message)
    with open_ledger() as other:
        messages, cursor = other.journal(0, 2)
        assert messages == ["two", "it's three"]
        ledger.append_journal("four")
        assert other.journal(cursor, 10)[0][-1] == "four"


def test_old_messages_are_dropped(ledger, monkeypatch):
    monkeypatch.setattr("cachebill.ledger.sqlite.store._JOURNAL_ROWS", 1)
    with monkeypatch.context() as past:
        past.setattr(time, "time", lambda: 1.7e9)
        ledger.append_journal("old")
    monkeypatch.setattr(os, "urandom", bytes)
    ledger.append_journal("new")
    assert ledger.journal(0, 10)[0] == ["new"]
