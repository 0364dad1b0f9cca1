"""Likely cache breakers in a request that has no other to be compared with."""

from cachebill.cache.model.differences import find_value
from cachebill.cache.model.request import Request
from cachebill.cache.thresholds import NOTABLE_TOKENS
from cachebill.core.miss import Cause, Finding
from cachebill.core.prompt import Level


def lint(request: Request) -> list[Finding]:
    instructions = [node for node in request.path if node.block.level is not Level.MESSAGES]
    if not instructions or request.total < request.rules.minimum:
        return []
    ids, findings = [request.call.id], []
    # What follows the last marker is sent fresh anyway, and so is the end of an automatic prefix.
    cached_to = request.marks[-1].depth if request.marks else len(request.path)
    for node in instructions[: cached_to + 1]:
        found = find_value(node.block)
        if found and (
            request.rules.marked or _much_follows(request, node.depth, found[1], len(instructions))
        ):
            kind, offset, excerpt = found
            fix = f"Move the changing value out of {node.place}, into a block after the cached part."
            detail = (
                f"This {kind} looks filled in at run time, which would break the cache whenever it changes."
            )
            findings.append(
                Finding(Cause.VOLATILE_VALUE, node.place, ids, None, fix, None, detail, offset, kind, excerpt)
            )
    last = instructions[-1]
    if request.rules.marked and not request.marks and request.offsets[last.depth] >= request.rules.minimum:
        fix = f"Put a cache marker on {last.place}."
        findings.append(
            Finding(Cause.NO_MARKER, last.place, ids, None, fix, None, "Nothing asks for caching.")
        )
    return findings


def _much_follows(request: Request, depth: int, offset: int, instructions: int) -> bool:
    return request.offsets[instructions - 1] - request.tokens_at(depth - 1, offset) > NOTABLE_TOKENS
