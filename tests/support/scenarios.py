"""Healthy traffic for the reference cache, to plant faults in."""

from support.reference_cache import Ask, words

RULES = words(6000, "rules")


def questions(host, count=8, gap=30, **fields):
    """Short questions under one marked system prompt."""
    fields = {"system": (RULES,), "marks": {-2: host.seconds}} | fields
    return [Ask(n * gap, turns=(words(15, f"question {n}"),), **fields) for n in range(count)]


def conversation(host, count=8, gap=30, name="", start=0, size=500, **fields):
    """A growing conversation, marked after its system prompt and on its last block."""
    fields = {"system": (RULES,)} | fields
    marks = {len(fields.get("tools", ())) + len(fields["system"]) - 1: host.seconds, -1: host.seconds}
    turns = [words(size, f"turn {name} {n}") for n in range(2 * count)]
    return [
        Ask(start + n * gap, turns=tuple(turns[: 2 * n + 1]), **{"marks": marks} | fields)
        for n in range(count)
    ]


def interleaved(*streams):
    return sorted((ask for stream in streams for ask in stream), key=lambda ask: ask.at)
