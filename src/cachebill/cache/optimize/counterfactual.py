"""What a call would have been billed under other markers, given what the provider really did."""

from cachebill.cache.model.prompt_cache import Hit, checked_depths, counts_after
from cachebill.cache.model.request import Request
from cachebill.core.prompt import Level
from cachebill.core.usage import Tokens


class Outcome:
    """A request as it was sent, the hit that we expected for it, and the provider's counts."""

    def __init__(self, sent: Request, expected: Hit, tokens: Tokens) -> None:
        self._sent, self._tokens = sent, tokens
        self._expected = _remeasured(sent, expected)
        surplus, margin = tokens.cache_read - self._expected.tokens, sent.margin(self._expected.tokens)
        self.missed = surplus < -margin
        self.read_from_others = surplus > margin  # calls that we have not heard of left that entry
        depth = min(range(len(sent.path)), key=lambda at: abs(sent.offsets[at] - tokens.cache_read))
        self._read = Hit(depth if tokens.cache_read else -1, tokens.cache_read)

    def on_trial(self, request: Request, hit: Hit) -> Tokens:
        """`hit` is what known calls left. Unknown ones may not follow the trial, so they earn it nothing."""
        return counts_after(request, self._corrected(request, hit))

    def as_written(self, request: Request, hit: Hit, others_send_the_same: bool) -> Tokens:
        is_unedited = request.marks == self._sent.marks and request.keys == self._sent.keys
        if is_unedited and (hit.depth == self._expected.depth or self.read_from_others):
            return self._tokens
        hit = self._corrected(request, hit)
        if self.read_from_others and others_send_the_same:
            hit = max(hit, self._left_by_others(request), key=lambda one: one.tokens)
        return counts_after(request, hit)

    def _corrected(self, request: Request, hit: Hit) -> Hit:
        """A miss of the provider's own making would have happened under any markers."""
        hit, read = _remeasured(request, hit), self._read
        if self.missed and hit.depth <= self._expected.depth and read.tokens < hit.tokens:
            return read
        is_expected = request.rules.marked and hit.depth == self._expected.depth and not self.read_from_others
        is_near = abs(hit.tokens - read.tokens) <= request.doubt(hit.tokens)
        is_the_real_hit = hit.tokens and (is_expected or is_near)
        return Hit(hit.depth, read.tokens) if is_the_real_hit else hit

    def _left_by_others(self, request: Request) -> Hit:
        """As much of the real read as other workers would have cached with the application's markers."""
        read, path, marked = self._read, request.path, [mark.depth for mark in request.marks]
        if not request.rules.marked or read.depth in marked:
            return read
        # The read's depth is only an estimate, so any earlier request that ends near or after it will do.
        ends = {node.depth - 1 for node in path[read.depth :] if node.block.role == "assistant"}
        is_in_turns = path[read.depth].block.level is Level.MESSAGES
        if is_in_turns and len(path) - 1 in marked and ends & checked_depths(request):
            return read
        depth = max((depth for depth in marked if depth < read.depth), default=-1)
        return (
            Hit(depth, request.offsets[depth]) if request.tokens_at(depth) >= request.rules.minimum else Hit()
        )


def _remeasured(request: Request, hit: Hit) -> Hit:
    """The hit was found before the answer told the prompt's size."""
    tokens = request.tokens_at(hit.depth) if request.rules.marked else min(hit.tokens, request.total)
    return Hit(hit.depth, tokens) if tokens >= request.rules.minimum else Hit()
