"""Ask a model in each of a framework's ways, then again past a budget, and print what the refusals were."""

import asyncio
import inspect
import json

import cachebill
from cachebill.live.runtime.allowance import Reservation

CLAUDE, GPT = "claude-opus-4-8", "gpt-5-mini"
QUESTION = "Where is my order? " * 1000  # long enough to be cached
MESSAGES = [{"role": "user", "content": QUESTION}]
ways = []
way = ways.append


def drive():
    attempts, ask_for_room = [], Reservation._pauses
    Reservation._pauses = lambda reservation: attempts.append(1) or ask_for_room(reservation)
    refusals, loop = {}, asyncio.new_event_loop()
    asyncio.set_event_loop(loop)

    def follow(way):
        return loop.run_until_complete(way()) if inspect.iscoroutinefunction(way) else way()

    for one in ways:
        with cachebill.tags(way=one.__name__):
            follow(one)
        attempts.clear()
        try:
            with cachebill.budget(usd=0, name="nightly"):
                follow(one)
        except Exception as error:
            refusals[one.__name__] = [len(attempts), type(error).__name__, str(error)]
    print(json.dumps(refusals))
