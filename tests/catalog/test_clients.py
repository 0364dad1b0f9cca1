import pytest

from cachebill.catalog import clients
from cachebill.core.call import Call
from cachebill.core.prompt import Lifetime


@pytest.mark.parametrize(
    ("facts", "client"),
    [
        ({"source": "claude-stream"}, "claude-code"),
        ({"source": "codex-exec"}, "codex"),
        ({"source": "live", "provider": "chatgpt.com"}, "codex"),
        ({"source": "opencode", "provider": "chatgpt.com"}, "opencode"),
        ({"source": "some-agent", "thread": "t"}, "some-agent"),
        ({"source": "live", "labels": {"agent": "opencode"}}, "opencode"),
        ({"source": "otel", "labels": {"agent": "triage"}}, ""),
        ({"source": "live"}, ""),
    ],
)
def test_the_client_of_a_call(facts, client):
    call = Call(**{"id": "a", "started": 0, "provider": "openai", "model": "m", "usage": None} | facts)
    assert clients.client_of(call) == client


@pytest.mark.parametrize(
    ("client", "wanted", "settings", "given"),
    [
        ("claude-code", 150_000, {"autoCompactWindow": 183_000}, 150_000),
        ("claude-code", 20_000, {"autoCompactWindow": 100_000}, 67_000),
        ("claude-code", 990_000, {"autoCompactWindow": 1_000_000}, 967_000),
        ("codex", 150_000, {"model_auto_compact_token_limit": 150_000}, 150_000),
    ],
)
def test_a_compaction_threshold_allows_for_the_offset_and_the_limits(client, wanted, settings, given):
    change = clients.compact_at(client, wanted)
    assert (change.settings, change.tokens) == (settings, given)
    assert f"{given:,} tokens" in change.sentence


def test_settings_are_nested_as_in_the_clients_file():
    both = clients.cache_lifetime("claude-code", Lifetime.LONG, subagents=True)
    assert both.settings == {"promptCacheTtl": "1h", "subagentPromptCacheTtl": "1h"}
    assert clients.cache_lifetime("claude-code", Lifetime.SHORT).settings == {"promptCacheTtl": "5m"}
    assert clients.defer_tools("claude-code").settings == {"env": {"ENABLE_TOOL_SEARCH": "true"}}


def test_only_tools_that_the_client_can_leave_out_are_listed():
    names = ["shell", "mcp__docs__find_page", "*", "Bash"]
    denied = clients.drop_tools("claude-code", names).settings
    assert denied == {"permissions": {"deny": ["mcp__docs__find_page", "shell"]}}
    disabled = clients.drop_tools("codex", names).settings
    assert disabled == {"mcp_servers": {"docs": {"disabled_tools": ["find_page"]}}}
    assert clients.droppable_tools("codex", names) == ["mcp__docs__find_page"]


@pytest.mark.parametrize("client", ["codex", "opencode", "some-agent", ""])
def test_a_client_without_the_setting_gets_none(client):
    assert clients.cache_lifetime(client, Lifetime.LONG) is None
    assert clients.defer_tools(client) is None
    assert clients.drop_tools(client, ["shell"]) is None
