"""`cachebill.warm`: write a prompt to the cache before its first real call."""

from typing import Any

from cachebill.core.errors import InputError
from cachebill.wire.dialects.anthropic import prewarm as anthropic
from cachebill.wire.dialects.responses import prewarm as responses
from cachebill.wire.subscriptions import is_subscription


def warm(client: Any, **request: Any) -> Any:
    """Send `request` so that it fills the cache and generates nothing. Returns what the SDK returns.

    It takes the arguments of Anthropic's `messages.create` or of OpenAI's `responses.create`. Give it the
    model, tools, system prompt, thinking and effort of the real calls. A wrapped client meters it.
    """
    request.pop("stream", None)
    if is_subscription(str(getattr(client, "base_url", "")), None, str(getattr(client, "auth_token", ""))):
        raise InputError("a subscription takes no pre-warm requests; use an API key")
    if hasattr(client, "messages"):
        return client.messages.create(**anthropic.prewarm_arguments(request))
    if hasattr(client, "responses") and hasattr(client, "_client"):
        return client.responses.create(**responses.prewarm_arguments(request))
    raise TypeError(f"only anthropic and openai clients can pre-warm, not a {type(client).__name__}")
