"""The real programs obey the settings that the catalog names, as `apply` writes them."""

import json
import sys

import pytest
from support.programs import ClaudeCode, Codex

import cachebill
from cachebill.app.applying.config_file import ConfigFile
from cachebill.app.applying.precedence import own_file
from cachebill.catalog import clients
from cachebill.core.prompt import Lifetime

pytestmark = pytest.mark.agents

MCP_SERVER = """
import json, sys
tools = [{"name": "find", "description": "Pages. " * 600, "inputSchema": {"type": "object"}}]
server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "docs", "version": "1"}}
for request in map(json.loads, sys.stdin):
    hello = server | {"protocolVersion": request.get("params", {}).get("protocolVersion")}
    if "id" in request:
        result = {"initialize": hello, "tools/list": {"tools": tools}}.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
DOCS = {"command": sys.executable, "args": ["-c", MCP_SERVER]}


def write(client, change):
    file = ConfigFile(own_file(clients.client_named(client).config))
    file.change(change.settings)
    file.save()


def last_request(emulator):
    return json.loads(emulator.log.read_text().splitlines()[-1])["request"]


def test_claude_code_writes_for_an_hour_and_leaves_out_a_denied_tool(home, cachebill_emulator):
    program, emulator = ClaudeCode(home), cachebill_emulator
    program.run(emulator.url)
    assert "Agent" in {tool["name"] for tool in last_request(emulator)["tools"]}
    write(program.client, clients.cache_lifetime(program.client, Lifetime.LONG))
    write(program.client, clients.drop_tools(program.client, ["Agent"]))
    program.run(emulator.url)
    assert "Agent" not in {tool["name"] for tool in last_request(emulator)["tools"]}
    before, after = (call.tokens for call in emulator.calls)
    assert before.written == before.cache_write_short > 0 and after.written == after.cache_write_long > 0


def test_claude_codes_own_log_shows_what_a_resume_changed(home, cachebill_emulator):
    program, emulator = ClaudeCode(home), cachebill_emulator
    program.run(emulator.url, ENABLE_TOOL_SEARCH="false")
    servers = json.dumps({"mcpServers": {"docs": DOCS}})
    program.run(
        emulator.url,
        "--disallowedTools",
        "Write",
        "--mcp-config",
        servers,
        resume=True,
        ENABLE_TOOL_SEARCH="false",
    )
    (finding,) = cachebill.audit(home / program.logs).findings
    assert (
        (finding.cause, finding.trigger)
        == (emulator.calls[-1].cause, "resume")
        == ("tools_changed", "resume")
    )


def test_codex_accepts_a_disabled_tool(home):
    program = Codex(home)
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text('[mcp_servers.docs]\ncommand = "docs"\n')
    write(program.client, clients.drop_tools(program.client, ["mcp__docs__find"]))
    assert json.loads(program.command(["mcp", "get", "docs", "--json"], {}).stdout)["disabled_tools"] == [
        "find"
    ]
