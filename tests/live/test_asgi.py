"""The middleware against plain ASGI. tests/frameworks has it in FastAPI."""

import asyncio

import anyio.to_thread

import cachebill
from cachebill.live.runtime.tagging import current_tags


def serve(app, *customers):
    async def all_at_once():
        scopes = [{"type": "http", "path": "/ask", "headers": [(b"x-customer", name)]} for name in customers]
        await asyncio.gather(*(app(scope, None, None) for scope in scopes))
        assert current_tags() == {}

    asyncio.run(all_at_once())


def test_each_request_keeps_its_tags_wherever_they_were_added():
    seen = []

    async def app(scope, receive, send):
        customer = current_tags()["customer"]

        async def stream():
            await asyncio.sleep(0.01)
            with cachebill.tags(route="inner"):
                seen.append(current_tags())

        async with anyio.create_task_group() as group:
            await anyio.to_thread.run_sync(lambda: cachebill.tag_request(user=customer.upper()))
            group.start_soon(stream)

    inner = cachebill.TagMiddleware(app, tags=lambda scope: {"route": scope["path"], "v": 2})
    serve(cachebill.TagMiddleware(inner, headers={"customer": "X-Customer"}), b"a", "é".encode(), b"\xfc")
    expected = [{"customer": name, "route": "inner", "v": "2", "user": name.upper()} for name in "aéü"]
    assert sorted(seen, key=lambda tags: tags["customer"]) == expected


def test_a_shared_worker_does_not_keep_the_first_request_s_customer():
    seen, workers, queue = [], [], asyncio.Queue()

    async def work():
        while True:
            await queue.get()
            seen.append(current_tags())
            queue.task_done()

    async def app(scope, receive, send):
        workers.append(workers or asyncio.create_task(work()))
        await queue.put(None)
        await queue.join()

    serve(cachebill.TagMiddleware(app, headers={"customer": "x-customer"}), b"a", b"b")
    assert seen == [{}, {}]


def test_tasks_that_nobody_awaits_keep_their_customer_but_a_worker_fed_by_a_list_does_not():
    seen, tasks = [], []

    async def note(name, delay):
        await asyncio.sleep(delay)
        seen.append((name, current_tags().get("customer")))

    async def stream(name):
        await note(name, 0)

    async def summarize(name):
        await note(name, 0.02)

    async def work(name):
        await note(None, 0.02)

    async def app(scope, receive, send):
        name = current_tags()["customer"]
        if job := {"a": stream, "b": summarize, "c": summarize, "d": work}.get(name):
            tasks.append(asyncio.create_task(job(name)))
        await (asyncio.sleep(0.005) if job else asyncio.wait(tasks))

    serve(cachebill.TagMiddleware(app, headers={"customer": "x-customer"}), b"a", b"b", b"c", b"d", b"e")
    assert set(seen) == {("a", "a"), ("b", "b"), ("c", "c"), (None, None)}


def test_a_mistake_in_tagging_is_logged_and_the_request_is_served(caplog, expected_faults):
    served = []

    async def app(scope, receive, send):
        served.append(current_tags())

    cachebill.tag_request(customer="a")
    serve(cachebill.TagMiddleware(app, {"customer": "x-customer"}, lambda scope: scope["user"]), b"a")
    assert served == [{"customer": "a"}] and "outside a request" in caplog.text
    expected_faults.add("tags")
