"""Choose one request's markers and their lifetimes from a forecast."""

from dataclasses import dataclass

from cachebill.cache.model.prompt_cache import Hit, PromptCache
from cachebill.cache.model.request import Request, last_long_depth
from cachebill.cache.optimize.reuse import Forecast
from cachebill.cache.optimize.scorecard import Permission
from cachebill.catalog.cache_rules import Family
from cachebill.core.prompt import Level, Lifetime, Marker, MarkerPlan

# A marker below the minimum is ignored free of charge, so an estimate gets the benefit of the doubt.
MINIMUM_SLACK = 0.8


@dataclass(slots=True)
class Planner:
    request: Request
    forecast: Forecast
    hit: Hit
    cache: PromptCache

    def plan(self, permission: Permission = Permission.REPLACE) -> MarkerPlan:
        request, hit = self.request, self.hit
        long_end, end = (hit.depth, hit.depth) if permission is Permission.READ else self._ends()
        needed = [depth for depth in dict.fromkeys((end, long_end)) if depth > hit.depth]
        if hit.tokens and not self._reached(needed):
            needed.append(hit.depth)
        last_long = long_end if long_end > hit.depth else -1
        if permission in (Permission.ADD, Permission.LENGTHEN):
            return self._with_own_markers(needed, last_long, permission is Permission.LENGTHEN)
        depths = self._fitting(needed + self._branch_points(max(needed, default=-1)))

        # Long markers must come first, and a marker within the hit repeats what was paid for.
        long_seconds = request.rules.long_seconds if Lifetime.LONG in request.lifetimes else None
        last_long = max([last_long, *(d for d in depths if d <= hit.depth and self._paid(d) == long_seconds)])
        explicit_only = request.rules.family is Family.MESSAGE_ENDS
        return MarkerPlan(_markers(depths, last_long), explicit_only=explicit_only)

    def _with_own_markers(self, needed: list[int], last_long: int, may_lengthen: bool) -> MarkerPlan:
        """Cache at least as much as the application asks for, and at least as long."""
        request, written = self.request, self.request.plan
        if not all(request.path[marker.depth].block.markable for marker in written.markers):
            return written
        own = [mark.depth for mark in reversed(request.marks)]
        first = own[:1] + needed + own[1:] if may_lengthen else own + needed
        depths = self._fitting(first + self._branch_points(max(first, default=-1)))
        last_long = max(last_long if may_lengthen else -1, last_long_depth(request.marks))
        automatic = written.automatic
        if own and all(marker.depth != own[0] for marker in written.markers):  # the provider places it
            depths = [depth for depth in depths if depth < own[0]]
            automatic = Lifetime.LONG if last_long >= own[0] else automatic
        elif automatic:  # it takes a slot, and must agree with the marker on the last block
            depths = depths[: request.rules.max_markers - 1]
            automatic = Lifetime.LONG if last_long >= max(depths, default=0) else automatic
        return MarkerPlan(_markers(depths, last_long), automatic, written.explicit_only)

    def _fitting(self, depths: list[int]) -> list[int]:
        return list(dict.fromkeys(depths))[: self.request.rules.max_markers]

    def _ends(self) -> tuple[int, int]:
        """Where the long-lived and the cached part should end: the pair with the largest expected saving."""
        request, start = self.request, self.hit.depth
        may_go_long = Lifetime.LONG in request.lifetimes and self._hit_will_last()
        best, best_ends = 0.0, (start, start)
        short_sum = long_sum = 0.0
        switch_gain, switch_at = 0.0, start  # of writing long instead of short up to there
        counted = request.tokens_at(start)
        for depth, (short, long) in enumerate(self.forecast.outlooks[start + 1 :], start + 1):
            # A block that takes no marker is read only with the next that does, and shares its outlook.
            if self._can_mark(depth):
                tokens, counted = request.offsets[depth] - counted, request.offsets[depth]
                short_sum += tokens * short
                long_sum += tokens * long
                if may_go_long and long_sum - short_sum > switch_gain:
                    switch_gain, switch_at = long_sum - short_sum, depth
                if short_sum + switch_gain > best:
                    best, best_ends = short_sum + switch_gain, (switch_at, depth)
        return best_ends

    def _hit_will_last(self) -> bool:
        """A long write on top of a short-lived hit is wasted, unless other prompts keep that warm."""
        short = self.request.rules.short_seconds
        weak = next((d for d in range(self.hit.depth, -1, -1) if self._paid(d) == short), None)
        return weak is None or any(weak <= depth <= self.hit.depth for depth in self.forecast.branches)

    def _reached(self, depths: list[int]) -> bool:
        """Every block counts, even where a run of them should count once: a miss costs more than a slot."""
        rules = self.request.rules
        return rules.family is Family.MARKERS and any(d - self.hit.depth < rules.lookback for d in depths)

    def _branch_points(self, end: int) -> list[int]:
        """Where other prompts part from this one, or are likely to; the most useful first."""
        request, path = self.request, self.request.path
        inner = [depth for depth in range(end) if self._can_mark(depth)]
        known = [depth for depth in reversed(self.forecast.branches) if depth < end and self._can_mark(depth)]
        instructions = [depth for depth in inner if path[depth].block.level is not Level.MESSAGES][-1:]
        new = [depth for depth in inner if depth > self.hit.depth]
        largest = sorted(new, key=lambda depth: -path[depth].block.size)[:1]
        large = [depth for depth in largest if path[depth].block.size > request.rules.minimum]
        return known[:1] + instructions + known[1:] + large

    def _can_mark(self, depth: int) -> bool:
        request = self.request
        return (
            request.path[depth].block.markable
            and request.offsets[depth] >= MINIMUM_SLACK * request.rules.minimum
        )

    def _paid(self, depth: int) -> int:
        return self.cache.paid_seconds(self.request.keys[depth])


def _markers(depths: list[int], last_long: int) -> tuple[Marker, ...]:
    return tuple(Marker(d, Lifetime.LONG if d <= last_long else Lifetime.SHORT) for d in sorted(depths))
