"""Real coding agents whose logs cachebill reads, but whose settings it does not know."""

import os
import shutil

from support.agent_logs import write
from support.programs import Program

_MODEL, _TASK = "claude-sonnet-4-5", "Read the notes."


def _with_node():
    return {"PATH": f"{os.path.dirname(shutil.which('node') or '/usr/bin/node')}:/usr/bin:/bin"}  # noqa: PTH120


class Pi(Program):
    client, binary = "pi", "@earendil-works/pi-coding-agent/dist/cli.js"

    def read_step(self, file):
        return {"tool": "read", "input": {"path": str(file)}}

    def run(self, url):
        write(self.home / ".pi/agent/models.json", {"providers": {"anthropic": {"baseUrl": url}}})
        variables = {"ANTHROPIC_API_KEY": "dummy", "PI_OFFLINE": "1", "PI_TELEMETRY": "0"} | _with_node()
        return self.command(["--provider", "anthropic", "--model", _MODEL, "-p", _TASK], variables)


class QwenCode(Program):
    client, binary = "qwen-code", "@qwen-code/qwen-code/cli.js"

    def read_step(self, file):
        return {"tool": "read_file", "input": {"file_path": str(file)}}

    def run(self, url):
        offline = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
        write(self.home / ".qwen/settings.json", offline)
        variables = {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_MODEL": "gpt-4.1"}
        return self.command(["--auth-type", "openai", "-p", _TASK], variables | _with_node())


class CopilotCli(Program):
    client, binary = "copilot-cli", "@github/copilot-*/copilot"

    def read_step(self, file):
        return {"tool": "view", "input": {"path": str(file)}}

    def run(self, url):
        provider = {"TYPE": "anthropic", "BASE_URL": url, "API_KEY": "dummy"}
        variables = {f"COPILOT_PROVIDER_{name}": value for name, value in provider.items()}
        variables |= {"COPILOT_MODEL": _MODEL, "COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}
        return self.command(["-p", _TASK], variables)


class Cline(Program):
    client, binary = "cline", "@cline/cli-*/bin/cline"

    def read_step(self, file):
        return {"tool": "read_files", "input": {"files": [{"path": str(file)}]}}

    def run(self, url):
        variables = {"CLINE_TELEMETRY_DISABLED": "1", "CLINE_NO_AUTO_UPDATE": "1"}
        variables["CLINE_SESSION_BACKEND_MODE"] = "local"  # no daemon
        self.command(["auth", "-p", "openai", "-k", "dummy", "-m", "gpt-4.1", "-b", f"{url}/v1"], variables)
        return self.command(["--act", "--auto-approve", "true", "--timeout", "30", _TASK], variables)
