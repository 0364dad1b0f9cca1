"""Traffic that was written after autopilot's constants were fixed. Do not tune on it."""

import random

from benchmarks.workloads import Body, Stream, arrivals, text, tool_definitions, user_turn


def _answer(rng: random.Random, tokens: int) -> Body:
    return {"role": "assistant", "content": text(rng, tokens)}


def email_threads(rng: random.Random) -> Stream:
    """Replies come after minutes or after hours."""
    system = text(rng, 2500)
    for now in arrivals(rng, 240):
        messages: list[Body] = []
        for _ in range(rng.randint(1, 7)):
            messages = [*messages, user_turn(text(rng, rng.randint(300, 2500)))]
            yield now, {"system": system, "messages": messages}
            messages = [*messages, _answer(rng, 300)]
            now += 10 + rng.lognormvariate(7, 1.5)


def sliding_windows(rng: random.Random) -> Stream:
    """Chats that keep their last six exchanges, so that a long one stops repeating."""
    system = text(rng, 1400)
    for now in arrivals(rng, 300):
        messages: list[Body] = []
        for _ in range(rng.randint(3, 25)):
            messages = [*messages[-12:], user_turn(text(rng, rng.randint(50, 400)))]
            yield now, {"system": system, "messages": messages}
            messages = [*messages, _answer(rng, rng.randint(300, 900))]
            now += 4 + rng.expovariate(1 / 35)


def evaluation_sweeps(rng: random.Random) -> Stream:
    """Each run tries a new prompt with the same examples on some items."""
    examples = [turn for _ in range(8) for turn in (user_turn(text(rng, 400)), _answer(rng, 100))]
    for now in arrivals(rng, 5000):
        system = text(rng, 700)
        for _ in range(rng.choice((3, 10, 60))):
            yield now, {"system": system, "messages": [*examples, user_turn(text(rng, 400))]}
            now += rng.uniform(1.5, 4)


def compacting_agents(rng: random.Random) -> Stream:
    """The instructions name the session, a person pauses between tasks, and long contexts are summarised."""
    tools, rules = tool_definitions(rng, 15), text(rng, 3000)
    for now in arrivals(rng, 2500):
        system = [{"type": "text", "text": part} for part in (rules, text(rng, 900))]
        messages = [user_turn(text(rng, 80))]
        for _ in range(rng.randint(15, 90)):
            yield now, {"tools": tools, "system": system, "messages": messages}
            now += rng.uniform(2, 20)
            if len(messages) > 60:
                messages = [user_turn(text(rng, 2000))]
            elif rng.random() < 0.15:
                messages = [*messages, _answer(rng, 250), user_turn(text(rng, 60))]
                now += rng.lognormvariate(4.5, 1.3)
            else:
                call = {"type": "tool_use", "id": text(rng, 4), "name": "tool_1", "input": {}}
                found = text(rng, int(rng.lognormvariate(6, 1.1)) + 10)
                result = {"type": "tool_result", "tool_use_id": call["id"], "content": found}
                messages = [
                    *messages,
                    {"role": "assistant", "content": [call]},
                    {"role": "user", "content": [result]},
                ]


def popular_articles(rng: random.Random) -> Stream:
    """Most articles are asked about once, and a few for hours."""
    system = text(rng, 600)
    articles: list[str] = []
    for now in arrivals(rng, 25):
        is_new = not articles or rng.random() < 0.55
        articles.append(text(rng, rng.randint(1500, 9000)) if is_new else rng.choice(articles[-150:]))
        yield now, {"system": system, "messages": [user_turn(articles[-1], text(rng, 30))]}


LATER = {
    shape.__name__: shape
    for shape in (email_threads, sliding_windows, evaluation_sweeps, compacting_agents, popular_articles)
}
