"""Edit requests before they are sent: the autopilot and the other switches, for hook and proxy."""

import time
import zlib
from base64 import b64decode, b64encode
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from itertools import islice
from secrets import randbits
from threading import Lock
from typing import Any

from msgspec import Raw, Struct, json, msgpack
from xxhash import xxh3_64_hexdigest

from cachebill.app.editing.rewrite import Rewriter
from cachebill.app.editing.switches import Switches as Switches
from cachebill.billing.price import rates_for
from cachebill.cache.model.request import BYTES_PER_TOKEN, context_tokens, is_plain
from cachebill.cache.optimize.autopilot import Autopilot, Decision, summary_of
from cachebill.cache.optimize.holds import AnswerTimes
from cachebill.cache.optimize.keep_warm import Idle, KeepWarm
from cachebill.cache.optimize.pings import Watched, ping_request, watch_marks
from cachebill.cache.optimize.summary import Summary, chain_of
from cachebill.catalog.cache_rules import CacheRules, rules_for
from cachebill.core.call import Call, Exchange
from cachebill.core.money import Money
from cachebill.core.prompt import MarkerPlan, Prompt, PromptTree
from cachebill.core.usage import Rates
from cachebill.wire.dialects.anthropic.prewarm import is_prewarm, make_prewarm, obstacle
from cachebill.wire.edit.caching import add_cache_key, apply_plan, has_unknown_markers
from cachebill.wire.edit.draft import DraftRequest, parsed_after_edit, read_draft
from cachebill.wire.edit.effort_items import Turns
from cachebill.wire.json.raw import open_object
from cachebill.wire.registry import LAYOUTS
from cachebill.wire.request_metadata import RequestMetadata
from cachebill.wire.timeouts import stated_timeout

# Decisions need only the ratios between rates, so a model without a price gets the usual ones.
_USUAL_RATES = Rates(100, 10, 125, 200, 0, 0)
_BACK_OFF_SECONDS = 600
_LONGEST_BACK_OFF = 86_400
_MOST_PREFIXES = 100_000
_MOST_UNTOLD = 200
# A watched call keeps its body as written, as sent and in the HTTP library, and some objects for each block.
_BODY_COPIES, _BYTES_PER_BLOCK = 3, 400


@dataclass(eq=False)
class Edit:
    body: bytes
    changed: bool  # false: the original is sent, and the edit only tracks the call
    as_sent: Call  # with the application's markers
    parsed: RequestMetadata  # of `body`, for the meter
    notes: list[str] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)  # to set, on its pings too
    decision: Decision | None = None
    without_markers: "Edit | None" = None  # what to send if ours are refused
    longest_hold: float = 0  # seconds
    sender: Any = None  # for the caller: whatever it needs to send this call's pings


@dataclass(frozen=True, eq=False)
class Ping:
    """Send `body` the way `edit` was sent, and meter it as a call."""

    body: bytes
    idle: Idle[Watched[Edit]]

    @property
    def edit(self) -> Edit:
        return self.idle.payload[2]

    @property
    def model(self) -> str:
        return f"{self.edit.as_sent.provider} {self.edit.as_sent.model}"

    @property
    def worst(self) -> Money:
        return self.idle.worst

    def is_hit(self, answer: Call) -> bool:
        request, mark, _ = self.idle.payload
        cached = request.offsets[mark.depth]
        return answer.tokens.cache_read >= cached - request.margin(cached)


class _Saved(Struct):
    habits: Raw
    sorted_from_start: list[int]
    autopilot: list[bytes] = []
    cursor: int = 0


class Editor:
    """Safe to share between threads. `tree` must be its own, and have the ledger's key for `load` to work."""

    def __init__(self, tree: PromptTree, switches: Switches, is_server: bool = True) -> None:
        """A server lives to see what its first edit brings. Another process may end after one call."""
        self._tree, self._switches = tree, switches
        self._lock = Lock()
        self._rewriter = Rewriter(tree, switches)
        self._autopilot = Autopilot(is_server)
        self._keep_warm: KeepWarm[Watched[Edit]] = KeepWarm(switches.daily_cap)
        self._back_off: dict[tuple[str, str], tuple[float, float]] = {}  # until when, and for how long
        self._answer_times: dict[tuple[str, str], AnswerTimes] = defaultdict(AnswerTimes)
        self._untold: deque[Summary] = deque(maxlen=_MOST_UNTOLD)
        self.cursor = 0  # how far the ledger's journal has been heard

    def edit(self, exchange: Exchange) -> Edit | None:
        """None: send the request as it is. `exchange` has a request and a start time, but no answer."""
        with self._lock:
            if len(self._tree) > _MOST_PREFIXES:
                self._tree.clear()
            if (written := read_draft(exchange, self._tree)) is None:
                return None
            notes: list[str] = []
            sent, call = self._rewriter.rewrite(written.exchange, written.call, notes)
            edit = Edit(sent.request, sent is not written.exchange, call, sent.parsed, notes)
            draft = (
                DraftRequest(sent, open_object(sent.request), call, sent.parsed.prompt)
                if edit.changed
                else written
            )
            if self._switches.effort:
                conversation = Turns(draft.body, draft.prompt.dialect)
                edit.headers = conversation.needed_headers(exchange.request_headers or {})
            if self._switches.saves_money and not (draft.prompt.held_by_server or is_prewarm(draft.body)):
                edit = self._optimize(edit, draft, written.call)
            return edit if edit.changed or edit.decision or notes else None

    def _optimize(self, edit: Edit, draft: DraftRequest, written: Call) -> Edit:
        exchange, body, call, prompt = draft
        rules, model = rules_for(call.provider, call.model), (call.provider, call.model)
        may_steer = (
            self._switches.optimize
            and self._back_off.get(model, (0, 0))[0] <= (call.started or time.time())
            and not has_unknown_markers(body, prompt)
        )
        plan, answers = None, self._answer_times[model]
        edit.longest_hold = answers.longest_hold(stated_timeout(exchange.request_headers)) if may_steer else 0
        if rules.takes_markers(prompt.dialect) or self._switches.stable_tools:
            rates = rates_for(call.provider, call.model, call.started)
            edit.decision = self._autopilot.decide(
                call,
                rates if rates and rates.input else _USUAL_RATES,
                None if written is call else written,
                None if may_steer else prompt.plan,
                may_wait=edit.longest_hold > 0,
            )
            plan = edit.decision.plan
        if not may_steer:
            return edit
        if not steer_cache(body, prompt, plan, rules):
            return edit
        parsed = parsed_after_edit(draft, plan, self._tree)
        return replace(edit, body=json.encode(body), changed=True, parsed=parsed, without_markers=edit)

    def rejected(self, edit: Edit) -> None:
        """The provider took the request only without our markers. Pause them, for longer each time."""
        key = (edit.as_sent.provider, edit.as_sent.model)
        with self._lock:
            if edit.decision and edit.as_sent.prompt:
                edit.decision.request.replan(edit.as_sent.prompt.plan)
            now, (until, seconds) = edit.as_sent.started or time.time(), self._back_off.get(key, (0, 0))
            if now >= until:  # parallel calls count as one refusal
                seconds = min(2 * seconds or _BACK_OFF_SECONDS, _LONGEST_BACK_OFF)
                self._back_off[key] = now + seconds, seconds

    def settle(self, edit: Edit, call: Call) -> None:
        """`call` is the priced answer to the edit. Learns from it, and sets `call.autopilot_saving`."""
        tokens, prompt, decision = context_tokens(call), edit.as_sent.prompt, edit.decision
        if not (decision and prompt):
            return
        with self._lock:
            if call.status < 400 and call.first_byte_ms is not None:
                self._answer_times[edit.as_sent.provider, edit.as_sent.model].add(call.first_byte_ms / 1000)
            if not tokens.prompt or call.is_uncounted or not is_plain(call):
                self._autopilot.abandon(decision)
                return
            answer = (decision, tokens, call.rates or _USUAL_RATES, call.first_byte_ms)
            saving = self._autopilot.settle(*answer)
            call.autopilot_saving = saving if call.rates else None
            if decision.request.rules.marked:
                self._untold.append(summary_of(*answer))
            is_cached = tokens.cache_read or tokens.written
            if self._switches.keep_warm and is_cached and LAYOUTS[prompt.dialect].takes_pings:
                edit.as_sent.rates, edit.without_markers = call.rates, None
                size = _BODY_COPIES * len(edit.body) + _BYTES_PER_BLOCK * prompt.tip.depth
                watch_marks(self._keep_warm, decision.request, edit, size)

    def due_pings(self, now: float, most: int | None = None) -> list[Ping]:
        pings = []
        with self._lock:
            for _, idle in islice(self._keep_warm.due(now, punctual=False), most):
                request, mark, edit = idle.payload
                body, prompt = open_object(edit.body), request.call.prompt
                if prompt and not (obstacle(body) or has_unknown_markers(body, prompt)):
                    marked = Prompt(prompt.tip, request.plan, prompt.dialect)
                    apply_plan(body, marked, ping_request(request, mark, now).plan, request.rules)
                    make_prewarm(body, request.path[mark.depth])
                    pings.append(Ping(json.encode(body), idle))
        return pings

    def settle_ping(self, ping: Ping, answer: Call) -> None:
        """The saving includes the hits that pings cause, so it also bears their cost."""
        answer.autopilot_saving = None if answer.cost is None else -answer.cost
        (request, mark, _), call = ping.idle.payload, ping.edit.as_sent
        with self._lock:
            if not ping.is_hit(answer):
                ping.idle.stop()
            if answer.tokens.prompt:
                who = (randbits(63), answer.started, call.provider, call.model, call.account)
                plan, rates = ping_request(request, mark, 0).plan, answer.rates or _USUAL_RATES
                summary = Summary(*who, chain_of(call), None, plan, answer.tokens, rates, None, is_ping=True)
                self._autopilot.learn(summary)
                self._untold.append(summary)

    def news(self) -> str:
        """A message for the other workers about the calls since the last one. Empty if there were none."""
        summaries = [self._untold.popleft() for _ in range(len(self._untold))]
        return b64encode(zlib.compress(msgpack.encode(summaries), 1)).decode() if summaries else ""

    def hear(self, summary: Summary) -> None:
        with self._lock:
            if (request := self._autopilot.learn(summary)) and self._switches.keep_warm:
                for key in request.keys:
                    self._keep_warm.used(key, request.time or 0)

    def set_cut_off(self, is_cut_off: bool) -> None:
        """While it cannot hear of other workers' calls, it drops none of the application's markers."""
        self._autopilot.is_cut_off = is_cut_off

    def dump(self) -> bytes:
        """What was learned: keyed fingerprints and sums, no text."""
        with self._lock:
            habits, openings = Raw(self._autopilot.reuse.dump()), list(self._rewriter.sorted_from_start)
            return msgpack.encode(_Saved(habits, openings, self._autopilot.dump(), self.cursor))

    def load(self, saved: bytes) -> None:
        """Raises `msgspec.DecodeError`, and changes nothing, if `saved` is damaged."""
        state, autopilot = msgpack.decode(saved, type=_Saved), Autopilot()
        autopilot.reuse.load(bytes(state.habits))
        if state.autopilot:
            autopilot.load(state.autopilot)
        with self._lock:
            self._autopilot, self.cursor = autopilot, state.cursor
            self._rewriter.sorted_from_start = dict.fromkeys(state.sorted_from_start)


def summaries_in(news: str) -> list[Summary]:
    return msgpack.decode(zlib.decompress(b64decode(news)), type=list[Summary])


def steer_cache(body: dict[str, Any], prompt: Prompt, plan: MarkerPlan | None, rules: CacheRules) -> bool:
    """Apply a plan, add a cache key where the host needs one, and say whether `body` changed."""
    replanned = plan is not None and plan != prompt.plan
    if plan is not None and replanned:
        apply_plan(body, prompt, plan, rules)
    # Other hosts route by the prompt's start anyway. There a key would only split or crowd their caches.
    if not rules.needs_key or prompt.tip.end < rules.minimum * BYTES_PER_TOKEN:
        return replanned
    # The hash is unkeyed: every machine must derive the same value, and the host sees the text anyway.
    first = prompt.tip.path()[0].block.text
    key = f"cachebill-{xxh3_64_hexdigest(first[:256])}" if first else None
    return bool(key and add_cache_key(body, prompt.dialect, rules, key)) or replanned
