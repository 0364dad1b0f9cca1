"""The slow part of `status`: look up places and prices, and read a log with its real reader."""

import time
from bisect import bisect_left

from msgspec import json
from msgspec.structs import astuple
from platformdirs import user_config_path

from cachebill.app.status.state import File, State, Step, mark_of, stamp
from cachebill.billing.price import price, quote_for
from cachebill.cache.diagnose.counters import left_in_cache, written_lifetime
from cachebill.cache.model.request import context_tokens, rules_of
from cachebill.catalog.cache_rules import Family
from cachebill.catalog.context import default_compactions
from cachebill.catalog.fetched import fetched_file
from cachebill.catalog.files import DATA
from cachebill.catalog.settings import FILE_NAME, load_settings
from cachebill.core.call import Call
from cachebill.core.identity import SIDE_THREAD, TRANSCRIPT
from cachebill.core.prompt import Lifetime
from cachebill.sources.agents.claude_code import Transcript
from cachebill.sources.format import possible_places
from cachebill.sources.io.log import Checkpoint
from cachebill.sources.io.values import read_time
from cachebill.sources.read import read_calls

_LONGEST_PROMPT = 2**24
_PRICE_SECTIONS = ("prices", "price_rules", "discounts")
_LEARNED_CALLS = 20  # of a file, from its end


def new_state(midnight: float) -> State:
    settings = (FILE_NAME, user_config_path("cachebill", appauthor=False) / FILE_NAME, fetched_file(), DATA)
    usual = default_compactions().usual
    return State(
        midnight=midnight,
        settings={str(path): stamp(str(path)) for path in settings},
        has_own_prices=any(load_settings().section(name, list, []) for name in _PRICE_SECTIONS),
        places=[],
        placed=0,
        next_scan=0,
        compaction=(usual.summary, usual.kept, usual.regrowth, usual.most_regrown),
        terms={},
        files={},
    )


def look_up_places(state: State) -> None:
    places = possible_places().items()
    state["places"] = [(str(place.resolve()), format.name, format.file_name) for place, format in places]
    state["placed"], state["next_scan"] = time.time(), 0


def read_file(state: State, path: str, old: File, is_own: bool) -> File:
    """The file's calls from its checkpoint on, added to those before."""
    start = old.get("checkpoint")
    reading = read_calls([path], starts={path: Checkpoint(*start)} if start else {})
    file = File(calls=dict(old.get("calls", {})) if start else {})
    if "last" in old:
        file["last"] = old["last"]
    for call in reading.calls:
        price(call)
        known = file["calls"].get(name := call.record or call.id)
        if not (known and (known[1] or 0) > (call.cost or 0)):
            file["calls"][name] = (call.started or 0, call.cost, call.session, context_tokens(call).prompt)
        if call.thread and SIDE_THREAD not in call.thread and call.tokens.prompt:
            _follow(file, call)
    for call in reading.calls[-_LEARNED_CALLS:]:
        _learn_terms(state, call)
    end = reading.checkpoints.get(path)
    active = {session for started, _, session, _ in file["calls"].values() if started >= state["midnight"]}
    if not is_own and not (active and end and end.offset):
        file["calls"] = {name: spent for name, spent in file["calls"].items() if spent[2] in active}
        if not active and not (end and not end.offset):
            return File(is_pruned=True)
    if end:
        file["checkpoint"], file["offset"], file["mark"] = astuple(end), end.offset, mark_of(path, end.offset)
        if end.format == TRANSCRIPT:
            transcript = json.decode(end.state, type=Transcript)
            file["asked"] = read_time(transcript.threads[transcript.latest].asked) or 0
    return file


def _follow(file: File, call: Call) -> None:
    last, tokens, rules = file.get("last"), context_tokens(call), rules_of(call)
    if last and (call.started or 0) < last["started"]:
        return
    if last and last["session"] != call.session and call.source != TRANSCRIPT:
        last = None  # a database holds many conversations
    before = Lifetime.LONG if last and last["is_long"] else Lifetime.SHORT
    file["last"] = Step(
        session=call.session,
        project=call.project,
        started=call.started or 0,
        prompt=tokens.prompt,
        cached=left_in_cache(tokens, rules),
        output=tokens.output + tokens.reasoning,
        opening=min(last["opening"], tokens.prompt) if last else tokens.prompt,
        is_long=written_lifetime(tokens, before) is Lifetime.LONG,
        rates=astuple(call.rates) if call.rates else (),
        seconds=(rules.kept_seconds(Lifetime.SHORT), rules.kept_seconds(Lifetime.LONG)),
    )


def _learn_terms(state: State, call: Call) -> None:
    """Note the rates for the shortcut, where a call like this costs just its tokens times them."""
    usage, rules, size = call.usage, rules_of(call), min(context_tokens(call).prompt, _LONGEST_PROMPT)
    if not (usage and call.started and call.provider == "anthropic" and rules.family is Family.MARKERS):
        return
    rows = state["terms"].setdefault((call.model, usage.tier, usage.region, int(call.started // 86400)), [])
    quote = quote_for(call, usage, size)
    if any(least <= size <= most for _, least, most, _ in rows) or not quote or quote.request_fee:
        return
    if not quote.guessed and quote.rates.output == quote.rates.reasoning:
        least = bisect_left(range(size), True, key=lambda n: quote_for(call, usage, n) == quote)
        above = bisect_left(
            range(size, _LONGEST_PROMPT), True, key=lambda n: quote_for(call, usage, n) != quote
        )
        seconds = (rules.kept_seconds(Lifetime.SHORT), rules.kept_seconds(Lifetime.LONG))
        rows.append((astuple(quote.rates), least, size + above - 1, seconds))
