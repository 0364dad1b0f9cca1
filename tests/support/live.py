"""Real SDK clients pointed at the scripted provider, and a real proxy process."""

import asyncio
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version

import cachebill
from cachebill.core.query import Selection
from cachebill.ledger.open import open_ledger

KEY = "sk-planted-0123456789abcdef"
PROMPT = "a confidential question"
MESSAGES = [{"role": "user", "content": PROMPT}]
CLAUDE = "claude-sonnet-4-6"
BEDROCK_CLAUDE = "global.anthropic.claude-sonnet-4-6"
ASK = {"model": CLAUDE, "max_tokens": 99, "messages": MESSAGES}


def stored():
    """The ledger's calls, once this process has written its own."""
    cachebill.flush()
    with open_ledger() as ledger:
        return list(ledger.calls(Selection()))


def eventually(find, seconds=10):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


class Sdk:
    """One way to ask, and one to stream, whatever the SDK. Async ones run on a loop of their own."""

    def __init__(self, name, url, retries=0, timeout=10):
        self.name = name
        self._loop = asyncio.new_event_loop()
        kind, _, mode = name.partition("-")
        self.client, self._ask, self._stream = _BUILDERS[kind](url, mode == "async", retries, timeout)

    def ask(self):
        return self._done(self._ask())

    def stream(self, stop_after=None):
        """How many events were read. With `stop_after`, the reader hangs up."""
        stream = self._done(self._stream())
        events = aiter(stream) if hasattr(stream, "__aiter__") else iter(stream)
        step = anext if hasattr(stream, "__aiter__") else next
        seen = 0
        while seen != stop_after and self._done(step(events, None)) is not None:
            seen += 1
        names = ("aclose", "close") if hasattr(stream, "__aiter__") else ("close",)
        owners = (stream, getattr(stream, "response", None))
        self._done(next(getattr(one, name) for one in owners for name in names if hasattr(one, name))())
        return seen

    def close(self):
        if self._loop.is_closed():
            return
        if hasattr(self.client, "aio"):
            self._done(self.client.aio.aclose())
        self._done(self._loop.shutdown_asyncgens())
        self._loop.close()

    def _done(self, result):
        async def wait():
            return await result

        return self._loop.run_until_complete(wait()) if hasattr(result, "__await__") else result


def _anthropic(url, is_async, retries, timeout):
    import anthropic

    kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    client = kind(api_key=KEY, base_url=url, max_retries=retries, timeout=timeout)
    return client, lambda: client.messages.create(**ASK), lambda: client.messages.create(**ASK, stream=True)


def _openai(url, is_async, retries, timeout):
    import openai

    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return kind(api_key=KEY, base_url=f"{url}/v1", max_retries=retries, timeout=timeout)


def _chat(*settings):
    client = _openai(*settings)
    ask = {"model": "gpt-5-mini", "messages": MESSAGES}
    return (
        client,
        lambda: client.chat.completions.create(**ask),
        lambda: client.chat.completions.create(**ask, stream=True, stream_options={"include_usage": True}),
    )


def _responses(*settings):
    client = _openai(*settings)
    ask = {"model": "gpt-5-mini", "input": PROMPT}
    return client, lambda: client.responses.create(**ask), lambda: client.responses.create(**ask, stream=True)


def _google(url, is_async, retries, timeout):
    from google import genai

    retry = {"attempts": retries + 1, "initial_delay": 0.01, "jitter": 0.01}
    options = {"base_url": url, "timeout": int(timeout * 1000), "retry_options": retry}
    client = genai.Client(api_key=KEY, http_options=options)
    models, ask = (
        (client.aio if is_async else client).models,
        {"model": "gemini-2.5-flash", "contents": PROMPT},
    )
    return client, lambda: models.generate_content(**ask), lambda: models.generate_content_stream(**ask)


def _mistral(url, is_async, retries, timeout):
    package = "mistralai" if version("mistralai").startswith("1.") else "mistralai.client"
    sdk, utils = import_module(package), import_module(f"{package}.utils")
    retry = utils.RetryConfig("backoff", utils.BackoffStrategy(1, 10, 1, 5000), False) if retries else None
    client = sdk.Mistral(api_key=KEY, server_url=url, timeout_ms=int(timeout * 1000), retry_config=retry)
    chat, ask = client.chat, {"model": "mistral-medium-latest", "messages": MESSAGES}
    complete, stream = (chat.complete_async, chat.stream_async) if is_async else (chat.complete, chat.stream)
    return client, lambda: complete(**ask), lambda: stream(**ask)


def bedrock_client(url, retries=0, timeout=10):
    import boto3
    from botocore.config import Config

    return boto3.client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=url,
        aws_access_key_id="AKIDPLANTED",
        aws_secret_access_key=KEY,
        config=Config(read_timeout=timeout, retries={"total_max_attempts": retries + 1}),
    )


def _converse(url, is_async, retries, timeout):
    client = bedrock_client(url, retries, timeout)
    ask = {"modelId": BEDROCK_CLAUDE, "messages": [{"role": "user", "content": [{"text": PROMPT}]}]}
    return client, lambda: client.converse(**ask), lambda: client.converse_stream(**ask)["stream"]


def _invoke(url, is_async, retries, timeout):
    client = bedrock_client(url, retries, timeout)
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99, "messages": MESSAGES})
    ask = {"modelId": BEDROCK_CLAUDE, "body": body}
    return (
        client,
        lambda: client.invoke_model(**ask)["body"].read(),
        lambda: client.invoke_model_with_response_stream(**ask)["body"],
    )


_BUILDERS = {
    "anthropic": _anthropic,
    "chat": _chat,
    "responses": _responses,
    "google": _google,
    "mistral": _mistral,
    "converse": _converse,
    "invoke": _invoke,
}
SDKS = [*_BUILDERS, "anthropic-async", "chat-async", "responses-async", "google-async", "mistral-async"]


@dataclass
class RunningProxy:
    url: str
    process: subprocess.Popen
    log: object  # a path

    def stop(self):
        self.process.terminate()
        return self.process.wait(20)


@contextmanager
def running_proxy(folder, *options):
    log = folder / f"proxy-{time.monotonic_ns()}.log"
    with log.open("w") as errors:
        command = [sys.executable, "-m", "cachebill", "proxy", "--port", "0", *map(str, options)]
        process = subprocess.Popen(command, stderr=errors, stdout=errors)
    try:
        found = eventually(lambda: re.search(r"http://[\d.:]+", log.read_text()) or process.poll(), 30)
        assert process.poll() is None, log.read_text()
        yield RunningProxy(found[0], process, log)
    finally:
        process.kill()
        process.wait()
