"""A minimal Messages API on loopback, requests for it, and the running of servers. Linux only."""

import asyncio
import itertools
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

MODEL = "claude-sonnet-4-6"
EVENTS = 200
_BLOCK_BYTES = 2000
_serials = itertools.count()


def request_body(kilobytes: int, all_new: bool = False, **fields: object) -> bytes:
    """A conversation in blocks of 2 KB. Its last turn is new each time; with `all_new`, every turn is."""
    serial, blocks = next(_serials), kilobytes * 1000 // _BLOCK_BYTES

    def text(turn: int) -> str:
        return f"Turn {turn} of {serial if all_new or turn == blocks - 1 else 0}. ".ljust(_BLOCK_BYTES, "x")

    turns = [
        {"role": "user" if turn % 2 else "assistant", "content": text(turn)} for turn in range(1, blocks)
    ]
    request = {"model": MODEL, "max_tokens": 999, "system": text(0), "messages": turns}
    return json.dumps(request | fields).encode()


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


async def _answer(request: web.BaseRequest) -> web.StreamResponse:
    """`max_tokens` events, `top_k` milliseconds apart: two fields that every proxy passes on."""
    body = b"".join([chunk async for chunk in request.content.iter_any()])
    usage = {"input_tokens": len(body) // 4, "output_tokens": 1}
    message = {"id": f"msg_{next(_serials)}", "type": "message", "role": "assistant", "model": MODEL}
    if b'"top_k"' not in body:
        content = [{"type": "text", "text": "word " * 100}]
        return web.json_response(message | {"content": content, "stop_reason": "end_turn", "usage": usage})
    asked = json.loads(body)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(_event("message_start", message=message | {"content": [], "usage": usage}))
    await response.write(_event("content_block_start", index=0, content_block={"type": "text", "text": ""}))
    word = _event("content_block_delta", index=0, delta={"type": "text_delta", "text": "word " * 4})
    for _ in range(asked["max_tokens"]):
        await response.write(word)
        await asyncio.sleep(asked["top_k"] / 1000)
    ending = _event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": EVENTS})
    await response.write(_event("content_block_stop", index=0) + ending + _event("message_stop"))
    return response


async def _serve(port: int) -> None:
    await asyncio.get_running_loop().create_server(web.Server(_answer), "127.0.0.1", port, backlog=1024)
    await asyncio.Event().wait()


@dataclass(frozen=True)
class Server:
    url: str
    pid: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_mb(self) -> float:
        return (
            int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
        )


@contextmanager
def server(command: Sequence[str | Path], path: str = "", **variables: str) -> Iterator[Server]:
    """Run `command`, whose last argument is to be a free port, until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [*command, str(port)], env=os.environ | variables, stdout=quiet, stderr=quiet
    ) as process:
        try:
            while not _listens(port):
                if process.poll() is not None:
                    raise RuntimeError(f"{command} exited with {process.returncode}")
                time.sleep(0.1)
            yield Server(f"http://127.0.0.1:{port}{path}", process.pid)
        finally:
            process.terminate()


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def provider() -> AbstractContextManager[Server]:
    return server([sys.executable, __file__])


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
