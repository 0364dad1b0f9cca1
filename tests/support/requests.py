"""Hypothesis strategies for request bodies of every dialect that takes markers."""

from hypothesis import strategies as st

URLS = {
    "anthropic": "https://api.anthropic.com/v1/messages",
    "converse": "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-sonnet-5/converse",
    "router": "https://openrouter.ai/api/v1/chat/completions",
    "chat": "https://api.openai.com/v1/chat/completions",
    "responses": "https://api.openai.com/v1/responses",
}
_MODELS = {"anthropic": "claude-sonnet-5", "router": "anthropic/claude-sonnet-5"}

_texts = st.sampled_from(
    ["", " ", "Hi ü", 'say "cache_control"', "rule " * 1500, "fact " * 3000, "note " * 400]
)
_kinds = st.sampled_from(["text", "text", "text", "thinking", "tool"])
_parts = st.lists(
    st.tuples(_kinds, _texts, st.sampled_from([None, None, "5m", "1h"])), min_size=1, max_size=4
)


@st.composite
def conversations(draw):
    """A URL, and the requests of a conversation that grows, with markers wherever a caller might put them."""
    api = draw(st.sampled_from(sorted(URLS)))
    system, turns = draw(_parts), draw(st.lists(_parts, min_size=1, max_size=7))
    as_strings, tools = draw(st.booleans()), draw(st.lists(st.sampled_from("abc"), unique=True))
    sizes = range(1, len(turns) + 1, 2)
    return URLS[api], [_body(api, tools, system, turns[:size], as_strings) for size in sizes]


def _body(api, tools, system, turns, as_strings):
    def content(parts, role):
        blocks = [block for part in parts for block in _blocks(api, role, *part)]
        is_plain = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
        return blocks[0]["text"] if as_strings and is_plain else blocks

    roles = ("user", "assistant")
    messages = [
        {"role": roles[n % 2], "content": content(parts, roles[n % 2])} for n, parts in enumerate(turns)
    ]
    system = content(system, "system")
    tools = [{"name": name, "description": f"{name} " * 900, "z": {"b": 1.50, "a": 2}} for name in tools]
    if api == "converse":
        return {
            "toolConfig": {"tools": [{"toolSpec": t} for t in tools]},
            "system": system,
            "messages": messages,
        }
    body = {"model": _MODELS.get(api, "gpt-6.1-sol"), "tools": tools, "unknown_field": [1, {"x": None}]}
    if api == "anthropic":
        return body | {"system": system, "messages": messages}
    return body | {
        "input" if api == "responses" else "messages": [{"role": "system", "content": system}, *messages]
    }


def _blocks(api, role, kind, text, ttl):
    if api == "converse":
        return [{"text": text}, *[{"cachePoint": {"type": "default", "ttl": ttl}}] * bool(ttl)]
    block = {"type": "text", "text": text}
    if api == "responses":
        block["type"] = "output_text" if role == "assistant" else "input_text"
    if api == "anthropic" and (role, kind) == ("assistant", "thinking"):
        return [{"type": "thinking", "thinking": text, "signature": "c2ln"}]
    if api == "anthropic" and kind == "tool" and role != "system":
        use = {"type": "tool_use", "id": "t", "name": "a", "input": {"cache_control": text}}
        block = use if role == "assistant" else {"type": "tool_result", "tool_use_id": "t", "content": text}
    if ttl and api in ("chat", "responses"):
        block["prompt_cache_breakpoint"] = {"mode": "explicit"}
    elif ttl:
        block["cache_control"] = {"type": "ephemeral", "ttl": ttl}
    return [block]


def meaning(value, key=""):
    """What the model sees: no markers or cache options, and strings as lists of one text."""
    if key == "input" and isinstance(value, dict):
        return value
    if isinstance(value, dict):
        hidden = (
            "cache_control",
            "prompt_cache_breakpoint",
            "prompt_cache_options",
            "prompt_cache_key",
            "session_id",
        )
        if "text" in value:
            hidden += ("type",)
        return {name: meaning(inner, name) for name, inner in value.items() if name not in hidden}
    if isinstance(value, list):
        return [meaning(item) for item in value if not (isinstance(item, dict) and "cachePoint" in item)]
    return [{"text": value}] if key in ("system", "content") else value
