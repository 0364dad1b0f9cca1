import json

from hypothesis import assume, given
from hypothesis import strategies as st
from msgspec.json import encode
from support.requests import conversations, meaning

from cachebill.cache.check.validity import rejections
from cachebill.cache.model.prompt_cache import PromptCache
from cachebill.cache.model.request import TokenEstimator, last_long_depth
from cachebill.cache.optimize.planner import Planner
from cachebill.cache.optimize.reuse import ReuseStatistics
from cachebill.cache.optimize.scorecard import Permission
from cachebill.core.call import Exchange
from cachebill.core.prompt import PromptTree
from cachebill.core.usage import Rates
from cachebill.wire.edit.caching import apply_plan
from cachebill.wire.edit.draft import read_draft

_steps = st.tuples(
    st.sampled_from([1, 400, 5000]),
    st.sampled_from([Permission.ADD, Permission.LENGTHEN, Permission.REPLACE]),
)


@given(conversations(), st.lists(_steps, min_size=12, max_size=12), st.sampled_from([None, "5m", "1h"]))
def test_a_valid_request_stays_valid_and_keeps_its_cache_unless_it_may_be_replaced(traffic, steps, top_level):
    (url, bodies), tree, cache, reuse, now = traffic, PromptTree(), PromptCache(), ReuseStatistics(), 1.8e9
    for written, (pause, permission) in zip(bodies * 3, steps, strict=False):
        now += pause
        if top_level and url.endswith("/messages"):
            written = written | {"cache_control": {"type": "ephemeral", "ttl": top_level}}
        draft = read_draft(Exchange(url=url, request=encode(written), started=now), tree)
        assume(draft)
        request = TokenEstimator().request(draft.call)
        if rejections(draft.prompt, request.rules):
            continue
        own, forecast = request.marks, reuse.note(request, Rates(100, 10, 125, 200, 0, 0), 0)
        request.replan(Planner(request, forecast, cache.longest_entry(request), cache).plan(permission))
        cache.serve(request)
        if request.plan != draft.prompt.plan:
            apply_plan(draft.body, draft.prompt, request.plan, request.rules)
        sent = read_draft(Exchange(url=url, request=encode(draft.body)), tree)
        assert meaning(json.loads(encode(draft.body))) == meaning(written)
        assert rejections(sent.prompt, request.rules) == []
        assert TokenEstimator().request(sent.call).marks == request.marks
        if own and permission is not Permission.REPLACE:
            assert request.marks[-1].depth >= own[-1].depth
            assert (last_long_depth(request.marks) >= 0) >= (last_long_depth(own) >= 0)
