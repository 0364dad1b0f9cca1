"""Optimise live requests: edit them, hold parallel calls, send keep-warm pings and share what was learned."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path

from cachebill.app.editing.editor import Edit, Editor, Ping, Switches, summaries_in
from cachebill.cache.optimize.summary import Summary
from cachebill.catalog.efforts import check_level
from cachebill.catalog.files import replace_file
from cachebill.core.call import Call, Exchange
from cachebill.core.errors import LedgerError
from cachebill.core.fingerprint import Fingerprinter
from cachebill.core.identity import PING_TAGS
from cachebill.core.prompt import PromptTree
from cachebill.ledger.private_files import data_folder
from cachebill.live.runtime.faults import Guard, faults
from cachebill.live.runtime.meter import Meter
from cachebill.live.runtime.pacer import Pacer
from cachebill.live.runtime.ping_cap import PingCap
from cachebill.live.runtime.process import at_exit, at_flush
from cachebill.live.runtime.send_plan import Hold, Latch, SendPlan
from cachebill.live.runtime.sigterm import defers_sigterm
from cachebill.live.runtime.transport import EditedRequest
from cachebill.wire.edit.pins import honours_pin

Sender = Callable[[SendPlan], None]

_FILE_INTERVAL, _SERVER_INTERVAL = 0.02, 1.0  # seconds between looks at the ledger's journal
_LONGEST_WAIT = 1  # for the ledger, at the start and in `flush`
_MOST_HEARD = 500  # calls in one step; a worker that falls further behind skips the older ones
_SAVE_EVERY = 30
_TEXT_BUDGET = 16 * 2**20
_log = logging.getLogger("cachebill")


@cache
def shared_optimizer(meter: Meter, switches: Switches, is_proxy: bool) -> "Optimizer":
    """Clients with the same switches share what they learn, and wait for each other's cache writes."""
    return Optimizer(meter, switches, is_proxy)


@defers_sigterm
class Optimizer:
    def __init__(self, meter: Meter, switches: Switches, is_proxy: bool) -> None:
        if switches.effort is not None:
            check_level(switches.effort)
        self._switches, self._meter, self._is_proxy = switches, meter, is_proxy
        self._lock = meter.lock  # the fork and SIGTERM handlers already wait for this lock
        self._load()
        self._start()
        if switches.saves_money:
            at_exit.append(self._save)
            at_flush.append(self._flush)
            self._pacer.wait(_LONGEST_WAIT)  # a process may live for one call only
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_child)

    def _load(self) -> None:
        self._key = self._meter.key
        self._file = _state_file(self._key, self._switches)
        learned = None
        with Guard("loading what was learned"), suppress(FileNotFoundError):
            learned = self._file.read_bytes() if self._file else None
        self._use(learned)

    def _use(self, learned: bytes | None) -> None:
        tree = PromptTree(self._key, _TEXT_BUDGET)
        self._editor = Editor(tree, self._switches, self._is_proxy)
        # A pin may be required by law or contract, so it still applies when other edits are refused.
        self._pin_only = Editor(tree, Switches(pin=self._switches.pin)) if self._switches.pin else None
        self._latches: dict[int, Latch] = {}
        self._heard: set[str] = set()
        self._unsaved = False
        if learned:
            with Guard("loading what was learned"):
                self._editor.load(learned)

    def _start(self) -> None:
        is_server = "://" in self._meter.location
        self._pacer = Pacer("autopilot", self._step, _SERVER_INTERVAL if is_server else _FILE_INTERVAL)
        self._cap = PingCap(self._switches.daily_cap)
        self._stepped_at, self._saved_at = 0.0, time.monotonic()
        # A server makes a part of every insert, so it gets fewer and larger messages.
        self._least_pause = _SERVER_INTERVAL / 2 if is_server else 0

    def _start_child(self) -> None:
        """A child keeps what was learned, and leaves pings and calls in flight to its parent."""
        self._use(self._editor.dump())
        self._start()

    def plan_for(self, exchange: Exchange, sender: Sender) -> SendPlan:
        """`sender` sends another body over this request's transport, for keep-warm pings."""
        with self._lock:
            plain = self._unedited_plan(exchange)
            with Guard("editing"):
                if edit := self._editor.edit(exchange):
                    edit.sender = sender
                    return self._edited_plan(edit, plain)
            return plain

    def _unedited_plan(self, exchange: Exchange) -> SendPlan:
        if self._pin_only and (edit := self._pin_only.edit(exchange)):
            return SendPlan(_edited_request(edit), settle=self._check_pin, parsed=edit.parsed)
        return SendPlan()

    def _edited_plan(self, edit: Edit, plain: SendPlan) -> SendPlan:
        self._unsaved = True
        for note in edit.notes:
            _tell_once(note)
        plan = self._with_fallbacks(edit, plain)
        if decision := edit.decision:
            self._pacer.nudge()  # so that the saving is measured against all calls up to this one
            self._latches = {key: latch for key, latch in self._latches.items() if latch.seconds_left}
            if edit.longest_hold and (latch := self._latches.get(decision.reads or 0)):
                plan.behind, decision.was_held = Hold(latch, edit.longest_hold), True
            if writes := decision.writes:
                plan.latch = Latch()
                self._latches |= dict.fromkeys(writes, plan.latch)
        return plan

    def _with_fallbacks(self, edit: Edit, plain: SendPlan) -> SendPlan:
        """Our markers are given up first, then the other edits. Those are tried again on the next call."""
        settle = partial(self._settle, self._editor, edit)
        plan = SendPlan(_edited_request(edit), settle=settle, parsed=edit.parsed)
        if simpler := edit.without_markers:
            simpler.sender = edit.sender
            plan.fallback = self._with_fallbacks(simpler, plain)
            # A refusal is blamed on an edit only if the request is then accepted without it.
            plan.fallback.on_accepted = partial(self._back_off, edit)
        elif plan.edited != plain.edited:
            refused = partial(
                faults.report, "editing", "an edited request was refused, and went out unedited"
            )
            plan.fallback = replace(plain, on_accepted=refused)
        return plan

    def _back_off(self, edit: Edit) -> None:
        with self._lock:
            self._editor.rejected(edit)
        faults.report("editing", "our cache markers were refused, so that model keeps its own for a while")

    def _settle(self, editor: Editor, edit: Edit, call: Call) -> None:
        self._check_pin(call)
        with self._lock:
            editor.settle(edit, call)
        if edit.decision:
            self._pacer.nudge()

    def _check_pin(self, call: Call) -> None:
        if (pin := self._switches.pin) and honours_pin(call.provider, pin, call.upstream) is False:
            faults.report("pin", f"{call.provider} served a call from {call.upstream!r}, not from {pin!r}")

    def _flush(self, deadline: float) -> None:
        if not self._pacer.is_running:  # a forked child that made no call
            return
        self._stepped_at = 0
        self._pacer.wait(min(deadline - time.monotonic(), _LONGEST_WAIT))

    def _step(self) -> None:
        if (now := time.monotonic()) - self._stepped_at < self._least_pause:
            return
        self._stepped_at = now
        if now - self._saved_at >= _SAVE_EVERY:
            self._saved_at = now
            self._save()
        try:
            self._share()
        except LedgerError:
            self._editor.set_cut_off(True)
            raise
        self._editor.set_cut_off(False)
        if self._switches.keep_warm:
            self._send_pings()

    def _share(self) -> None:
        """Tell the other workers of our calls, and hear of theirs."""
        with self._meter.delivery.ledger() as ledger:
            if ledger.key != self._key:  # a host's first contact with a server
                with self._lock:
                    self._load()
            editor = self._editor
            if news := editor.news():
                ledger.append_journal(news)
                self._heard.add(news)
            messages, cursor = ledger.journal(editor.cursor, _MOST_HEARD)
        summaries: list[Summary] = []
        for message in reversed(messages):
            if message not in self._heard and len(summaries) < _MOST_HEARD:
                with Guard("hearing from other workers"):
                    summaries += reversed(summaries_in(message))
        for summary in reversed(summaries):
            with Guard("hearing from other workers"), self._lock:
                editor.hear(summary)
                self._unsaved = True
            time.sleep(0)  # let a request have the lock
        editor.cursor, self._heard = cursor, set(messages)

    def _send_pings(self) -> None:
        with self._meter.delivery.ledger() as ledger:
            self._cap.settle(ledger)
        with self._lock:
            pings = self._editor.due_pings(time.time(), self._cap.room)
        for ping in pings:
            is_allowed = False
            with Guard("keep-warm"), self._meter.delivery.ledger() as ledger:
                is_allowed = self._cap.reserve(ledger, ping)
            if is_allowed:
                edited = EditedRequest(ping.body, ping.edit.headers)
                ping.edit.sender(SendPlan(edited, tags=PING_TAGS, settle=partial(self._settle_ping, ping)))
            else:
                ping.idle.stop()

    def _settle_ping(self, ping: Ping, call: Call) -> None:
        self._cap.answered(ping, call)
        self._editor.settle_ping(ping, call)
        self._pacer.nudge()

    def _save(self) -> None:
        if self._file and self._unsaved:
            with Guard("saving what was learned"):
                with self._lock:
                    learned, self._unsaved = self._editor.dump(), False
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                replace_file(self._file, learned)


def _state_file(key: bytes | None, switches: Switches) -> Path | None:
    """The file is named after the ledger's key, since its fingerprints are valid only with that key."""
    if not (key and switches.saves_money):
        return None
    return data_folder() / "learned" / Fingerprinter(key).name(f"{switches.optimize} {switches.stable_tools}")


def _edited_request(edit: Edit) -> EditedRequest | None:
    return EditedRequest(edit.body, edit.headers) if edit.changed else None


@lru_cache(maxsize=256)
def _tell_once(note: str) -> None:
    _log.warning("cachebill: %s", note)
