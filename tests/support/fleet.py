"""Several editors in one process, as workers behind a balancer that share the reference cache."""

import json
import random
from collections import deque
from itertools import groupby
from operator import itemgetter

from cachebill.app.editing.editor import Editor, Switches, summaries_in
from cachebill.billing.price import price
from cachebill.core.call import Exchange
from cachebill.core.money import USD
from cachebill.core.prompt import PromptTree
from cachebill.wire.exchange import read_call

from .reference_bill import FIRST_BYTE_MS, MODEL, Provider
from .reference_cache import ANTHROPIC, START

_NO_HOLDS = {"x-stainless-read-timeout": "1"}


def run_editors(traffic, workers=1, lag=0, forgets=False, **switches):
    """The bill and the reported saving. Workers hear of a call `lag` calls later, or never if it is None.

    Calls of the same time are all sent before any is answered.
    """

    def new_editor():
        return Editor(tree, Switches(optimize=True, **switches), is_server=False)

    def send(at, body):
        editor, request = new_editor() if forgets else balancer.choice(editors), json.dumps(MODEL | body)
        exchange = Exchange(url=ANTHROPIC.url, request=request.encode(), started=START.timestamp() + at)
        exchange.request_headers = _NO_HOLDS
        return editor, editor.edit(exchange)

    tree, balancer, provider, journal, saving = PromptTree(b"key"), random.Random(0), Provider(), deque(), 0
    editors = [new_editor() for _ in range(workers)]
    for at, together in groupby(traffic, itemgetter(0)):
        for editor, edit in [send(*one) for one in together]:
            answer = provider.answer(at, json.loads(edit.body))
            call = read_call(Exchange(url=ANTHROPIC.url, response=answer, started=START.timestamp() + at))
            call.first_byte_ms = FIRST_BYTE_MS
            price(call)
            editor.settle(edit, call)
            saving += call.autopilot_saving
            if workers > 1 and lag is not None:
                journal.extend(summaries_in(editor.news()))
        while len(journal) > (lag or 0):
            summary = journal.popleft()
            for other in editors:
                other.hear(summary)
    return provider.bill, saving / USD
