"""Markers that the API would reject."""

from itertools import pairwise

from cachebill.cache.model.request import marks_of
from cachebill.catalog.cache_rules import CacheRules, Family
from cachebill.core.prompt import Lifetime, MarkerPlan, Prompt


def rejections(prompt: Prompt, rules: CacheRules) -> list[tuple[str, str]]:
    """Each fault with its place. Empty for a valid request."""
    if not rules.marked:
        return []
    path, plan = prompt.tip.path(), prompt.plan
    faults = []
    if "unknown_lifetime" in prompt.settings:
        faults.append(("", f"a marker's ttl must be {rules.short_name!r} or {rules.long_name!r}"))
    if "misplaced_marker" in prompt.settings:
        faults.append(
            ("", "a cache marker on a deferred tool, a `clear_at` message or a programmatic tool call")
        )
    if rules.family is not Family.MARKERS:
        return faults

    count = len(plan.markers) + bool(plan.automatic)
    if count > rules.max_markers:
        place = path[plan.markers[-1].depth].place
        faults.append((place, f"{count} cache markers, but at most {rules.max_markers} are allowed"))
    for marker in plan.markers:
        node = path[marker.depth]
        if node.block.kind == "thinking" or not node.block.size:
            faults.append((node.place, "a cache marker on thinking or on empty text"))
    if plan.automatic and not rules.takes_top_level_marker(prompt.dialect):
        faults.append(("", "this host takes no top-level cache marker"))

    automatic = marks_of(MarkerPlan(automatic=plan.automatic), path, rules)
    if automatic and any(one.depth == automatic[0].depth and one != automatic[0] for one in plan.markers):
        faults.append((path[automatic[0].depth].place, "its ttl differs from that of the top-level marker"))
    marks = marks_of(plan, path, rules)
    for earlier, later in pairwise(marks):
        if rules.long_markers_first and (earlier.lifetime, later.lifetime) == (Lifetime.SHORT, Lifetime.LONG):
            faults.append(
                (path[later.depth].place, f"a {rules.long_name} marker after a {rules.short_name} one")
            )
    return faults
