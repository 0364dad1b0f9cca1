"""Trajectories of mini-swe-agent, which hold the provider's whole answers."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from msgspec import Raw, Struct, json

from cachebill.core.call import Call, Exchange
from cachebill.core.content import Part
from cachebill.sources.agents.conversation import Conversation
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import folders_in

MINI = "mini-swe-agent"
_PARTS = {"system": Part.INSTRUCTIONS, "assistant": Part.ASSISTANT}


class _Extra(Struct, gc=False):
    response: Raw = Raw()


class _Message(Struct, gc=False):
    role: str | None = None
    content: Raw = Raw()
    tool_calls: Raw = Raw()
    extra: _Extra | None = None
    # With the Responses API, the answer is itself the message.
    object: str | None = None
    output: Raw = Raw()


class _Trajectory(Struct, gc=False):
    instance_id: str | None = None
    messages: list[Raw] = []


def _step(log: Log, run: Conversation, text: Raw) -> Call | None:
    from cachebill.wire.exchange import read_call

    message, call = json.decode(text, type=_Message), None
    answer = text if message.object == "response" else message.extra and message.extra.response
    if answer and (billed := read_call(Exchange(response=answer))) and billed.usage:
        # Runs of one task have the same name, so the first answer names the thread.
        run.thread = run.thread or f"{run.session}@{billed.id or billed.started}".replace("/", "")
        name = billed.id or f"{run.thread}:{billed.tokens.prompt}"
        call = run.next_call(name, billed.started, billed.provider, billed.model, billed.usage)
        call.response_id, call.upstream = billed.response_id, billed.upstream
        call.record = f"{name}:{billed.started}:{billed.tokens.prompt}"
    if message.object == "response":
        run.note(log, Part.ASSISTANT, message.output)
    elif part := _PARTS.get(message.role or ""):
        run.note(log, part, message.content)
        run.note(log, Part.TOOL_CALL, message.tool_calls, "bash")
    elif run.thread:  # after the task, the agent sends only what its one tool printed
        run.note(log, Part.TOOL_RESULT, message.content or message.output, "bash")
    else:
        run.note(log, Part.USER, message.content)
    return call


def _calls(log: Log, trajectory: _Trajectory) -> Iterator[Call]:
    run = Conversation(MINI, trajectory.instance_id or Path(log.name).name.partition(".")[0])
    return log.each(((log.line, text) for text in trajectory.messages), partial(_step, log, run))


def _recognises(sample: Sample) -> bool:
    return sample.has("info", "messages") and (
        sample.has("trajectory_format") or sample.get("info", "model_stats") is not None
    )


def _usual_places() -> list[Path]:
    """It keeps only its last interactive run."""
    from platformdirs import user_config_path

    roots = folders_in("MSWEA_GLOBAL_CONFIG_DIR") or [user_config_path(MINI)]
    return [root / "last_mini_run.traj.json" for root in roots]


FORMAT = Format(
    name=MINI,
    title="mini-swe-agent trajectories",
    recognises=_recognises,
    read=lambda log: chain.from_iterable(log.records(_Trajectory, partial(_calls, log))),
    usual_places=_usual_places,
)
