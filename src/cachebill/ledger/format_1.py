"""Read the rows of ledger format 1, where fields were known by position and a prompt was a chain of nodes."""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

from msgspec import convert, json

from cachebill.core.agents import agent_tags
from cachebill.core.call import Call
from cachebill.core.fingerprint import Sketch
from cachebill.core.identity import LIVE
from cachebill.core.miss import Evidence
from cachebill.core.prompt import Block, Level, MarkerPlan, Node, Prompt, extend
from cachebill.ledger.entry import Entry
from cachebill.ledger.prompts import Fetch

# The fields of each struct, by the name of the field that holds it.
_FIELDS = {
    "call": """id started provider model usage source response_id session thread project effort hint upstream
        requested_model account status committed first_byte_ms labels prompt record file line rates computed
        reported estimated expected_read miss autopilot_saving""",
    "usage": "tokens tier region lower_bound passes extras stated",
    "tokens": "input cache_read cache_write_short cache_write_long output reasoning",
    "rates": "input cache_read cache_write_short cache_write_long output reasoning",
    "passes": "kind tokens model",
    "stated": "amount currency",
    "miss": "cause tokens lost at offset value_kind earlier_id pause stable",
    "plan": "markers automatic explicit_only",
    "markers": "depth lifetime",
    "sketch": "sorted_keys masked heads tails step name",
}
_AGENTS = {name: name.removesuffix("-exec") for name in ("claude-code", "codex", "codex-exec", "gemini-cli")}


def read_rows(rows: Sequence[str], fetch: Fetch) -> list[Entry]:
    """Entries whose calls hold their prompts. `fetch` reads the table `parts`."""
    decoded = [json.decode(row) for row in rows]
    tips = _load_nodes({outline[0] for _, outline, *_ in decoded if outline}, fetch)
    entries = []
    for values, outline, records, serial, revision in decoded:
        fields = _named("call", values)
        call = convert(fields | {"diagnosis": _diagnosis(fields, bool(outline))}, Call)
        if agent := _AGENTS.get(call.source):
            call.labels = agent_tags(agent) | call.tags
        if outline and (tip := tips.get(outline[0])):
            call.prompt = Prompt(tip, convert(_named("plan", outline[1]), MarkerPlan), *outline[2:])
        entries.append(Entry(call, records, serial, revision))
    return entries


def _named(field: str, values: Any) -> Any:
    if field not in _FIELDS or not isinstance(values, list):
        return values
    if field in ("passes", "markers") and not (values and not isinstance(values[0], list)):
        return [_named(field, member) for member in values]
    return {name: _named(name, value) for name, value in zip(_FIELDS[field].split(), values, strict=False)}


def _diagnosis(call: dict[str, Any], has_prompt: bool) -> dict[str, Any] | None:
    miss = call["miss"]
    if miss is None and call["expected_read"] is None:
        return None
    # Format 1 has no evidence level. These value kinds at a multiple of 64 bytes came from fingerprints.
    is_sketched = miss and miss["value_kind"] in ("number", "text") and miss["offset"] % 64 == 0
    evidence = (Evidence.FINGERPRINTS if is_sketched else Evidence.TEXT) if has_prompt else Evidence.COUNTERS
    diagnosis = {"evidence": evidence, "expected_read": call["expected_read"], "miss": miss}
    if call["source"] == LIVE:
        # It waits to be diagnosed again. Which calls its process saw is unknown, so it gets its own run.
        return diagnosis | {"run": crc32(call["id"].encode())}
    return diagnosis | {"engine": 1}


def _load_nodes(tips: set[int], fetch: Fetch) -> dict[int, Node]:
    """A row of a node holds its parent, a far ancestor, its block, and its place."""
    rows: dict[int, list[Any]] = {}
    wanted = tips
    while wanted := {key for key in wanted if key is not None and key not in rows}:
        fetched = {key: json.decode(body) for key, body in fetch(wanted)}
        rows |= fetched
        wanted = {key for row in fetched.values() for key in row[:2]}
    blocks = {key: _block(~key, *json.decode(body)) for key, body in fetch({row[2] for row in rows.values()})}
    nodes: dict[int, Node] = {}
    for key in tips:
        chain = []
        while key in rows and key not in nodes and rows[key][2] in blocks:
            chain.append(key)
            key = rows[key][0]
        for link in reversed(chain) if key is None or key in nodes else ():  # else it was pruned in part
            parent, _, block, *place = rows[link]
            nodes[link] = extend(nodes.get(parent), blocks[block], *place)
    return nodes


def _block(digest: int, size: int, level: int, role: str, kind: str, markable: bool, sketch: Any) -> Block:
    known_sketch = convert(_named("sketch", sketch), Sketch)
    return Block(digest, size, Level(level), role, kind, markable, None, known_sketch)
