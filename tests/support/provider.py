"""A scripted provider on loopback. It answers each API in its own shape, or misbehaves as told."""

import base64
import gzip
import json
import socket
import struct
import threading
import time
import uuid
import zlib
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = "a confidential answer"
# Every answer bills the same tokens.
FRESH, READ, OUTPUT = 100, 2000, 50


@dataclass
class Reply:
    status: int = 200
    body: bytes | None = None  # default: the API's usual answer
    headers: dict = field(default_factory=dict)
    gzip: bool = False
    delay: float = 0  # before the headers
    words: int = 3  # text events in a stream
    cut_after: int | None = None  # events, after which the connection breaks
    pause_after: int | None = None  # events, after which the stream waits for `Provider.resume`
    usage: dict | None = None  # of Anthropic's Messages


@dataclass
class Received:
    method: str
    path: str
    headers: object
    body: bytes
    time: float

    @property
    def json(self):
        return json.loads(self.body)


class Provider(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.script = deque()
        self.reply_to = lambda request: Reply()  # once the script has run out
        self.resume = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def will(self, *replies):
        self.script.extend(replies)

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def __exit__(self, *error):
        self.resume.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        request = Received(self.command, self.path, self.headers, self._read_body(), time.monotonic())
        self.server.received.append(request)
        reply = self.server.script.popleft() if self.server.script else self.server.reply_to(request)
        kind, answer = answer_for(request.path, request.body, reply)
        time.sleep(reply.delay)
        self.send_response(reply.status)
        encoding = {"content-encoding": "gzip"} if reply.gzip else {}
        for name, value in ({"content-type": kind} | encoding | reply.headers).items():
            self.send_header(name, value)
        if isinstance(answer, bytes):
            self._send_whole(gzip.compress(answer) if reply.gzip else answer, reply)
        else:
            self._send_events(answer, reply)

    do_GET = do_DELETE = do_PUT = do_POST

    def _read_body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _send_whole(self, body, reply):
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if reply.cut_after is None else body[: len(body) // 2])
        if reply.cut_after is not None:
            self._break()

    def _send_events(self, events, reply):
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        zipper = zlib.compressobj(wbits=31)
        for sent, event in enumerate(events):
            if sent == reply.pause_after:
                self.server.resume.wait(10)
            if sent == reply.cut_after:
                return self._break()
            self._chunk(zipper.compress(event) + zipper.flush(zlib.Z_SYNC_FLUSH) if reply.gzip else event)
        if reply.gzip:
            self._chunk(zipper.flush())
        return self._chunk(b"")

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _break(self):
        time.sleep(0.05)  # aiohttp drops what it has buffered once it sees the break
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)


def answer_for(path, body, reply):
    """The content type, and a whole body or a list of events."""
    if reply.body is not None:
        return "application/json", reply.body
    if reply.status >= 400:
        error = {"type": "api_error", "message": "scripted", "code": reply.status}
        return "application/json", _json({"type": "error", "error": error, "message": "scripted"})
    api = next((api for mark, api in _APIS.items() if mark in path), None)
    if api is None:
        return "application/json", b'{"data": []}'
    request = json.loads(body)
    whole, events = api(request, reply)
    if path.endswith("-stream"):
        return "application/vnd.amazon.eventstream", [_frame(event) for event in events]
    if request.get("stream") or "alt=sse" in path:
        return "text/event-stream", [_sse(event) for event in events]
    return "application/json", _json(whole)


def _json(value):
    return json.dumps(value).encode()


def _sse(event):
    if event == "[DONE]":
        return b"data: [DONE]\n\n"
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    return name + b"data: " + _json(event) + b"\n\n"


def _frame(event):
    if "type" in event:
        event = {"chunk": {"bytes": base64.b64encode(_json(event)).decode()}}
    ((kind, payload),) = event.items()
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in fields.items()
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(_json(payload)), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + _json(payload)
    return frame + struct.pack(">I", zlib.crc32(frame))


def _messages(request, reply):
    usage = reply.usage or {"input_tokens": FRESH, "cache_read_input_tokens": READ, "output_tokens": OUTPUT}
    message = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request.get("model", "claude-sonnet-4-6"),
    }
    whole = {
        **message,
        "content": [{"type": "text", "text": ANSWER}],
        "stop_reason": "end_turn",
        "usage": usage,
    }
    word = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ANSWER}}
    return whole, [
        {
            "type": "message_start",
            "message": {**message, "content": [], "usage": usage | {"output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *[word] * reply.words,
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": OUTPUT}},
        {"type": "message_stop"},
    ]


def _chat(request, reply):
    usage = {
        "prompt_tokens": FRESH + READ,
        "completion_tokens": OUTPUT,
        "total_tokens": FRESH + READ + OUTPUT,
        "prompt_tokens_details": {"cached_tokens": READ},
    }
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": request["model"]}
    choice = {"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
    chunk = {**head, "object": "chat.completion.chunk"}
    word = {**chunk, "choices": [{"index": 0, "delta": {"content": ANSWER}, "finish_reason": None}]}
    counted = "stream_options" in request or "mistral" in request["model"]
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [
        *[word] * reply.words,
        *[{**chunk, "choices": [], "usage": usage}] * counted,
        "[DONE]",
    ]


def _responses(request, reply):
    usage = {
        "input_tokens": FRESH + READ,
        "input_tokens_details": {"cached_tokens": READ},
        "output_tokens": OUTPUT,
        "total_tokens": FRESH + READ + OUTPUT,
    }
    head = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "model": request["model"], "output": []}
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
    whole = {**head, "status": "completed", "output": [message], "usage": usage}
    return whole, [
        {"type": "response.created", "response": {**head, "status": "in_progress", "usage": None}},
        *[{"type": "response.output_text.delta", "delta": ANSWER}] * reply.words,
        {"type": "response.completed", "response": whole},
    ]


def _gemini(request, reply):
    def chunk(output, **ending):
        usage = {
            "promptTokenCount": FRESH + READ,
            "cachedContentTokenCount": READ,
            "candidatesTokenCount": output,
            "totalTokenCount": FRESH + READ + output,
        }
        candidate = {"content": {"role": "model", "parts": [{"text": ANSWER}]}, **ending}
        return {"candidates": [candidate], "usageMetadata": usage, **head}

    head = {"modelVersion": "gemini-2.5-flash", "responseId": uuid.uuid4().hex}
    whole = chunk(OUTPUT, finishReason="STOP")
    return whole, [*[chunk(1)] * reply.words, whole]


def _converse(request, reply):
    usage = {
        "inputTokens": FRESH,
        "cacheReadInputTokens": READ,
        "outputTokens": OUTPUT,
        "totalTokens": FRESH + READ + OUTPUT,
    }
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    message = {"role": "assistant", "content": [{"text": ANSWER}]}
    return {"output": {"message": message}, "stopReason": "end_turn", **metadata}, [
        {"messageStart": {"role": "assistant"}},
        *[{"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": ANSWER}}}] * reply.words,
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": metadata},
    ]


_APIS = {
    "count_tokens": None,
    "/messages": _messages,
    "/invoke": _messages,
    "/chat/completions": _chat,
    "/responses": _responses,
    "enerateContent": _gemini,
    "/converse": _converse,
}
