"""What a Python process does under `cachebill run`. It loads little until it loads an HTTP library."""

import json
import os
import sys
from importlib.util import find_spec

from cachebill.live.runtime.hooks import hook, when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RUN_VARIABLE = "CACHEBILL_RUN"
# Each module that `instrument` hooks or warns of, and the last that a start from within cachebill waits for.
TRIGGERS = (
    *("httpx", "httpx2", "aiohttp", "urllib3", "urllib.request", "botocore.client", "aiobotocore.client"),
    "dspy._vendor.lm15.transports",
    *("xai_sdk", "google.generativeai", "vertexai.generative_models", "cachebill.live.wrap"),
)


def prepare() -> None:
    if RUN_VARIABLE in os.environ and find_spec("msgspec"):
        _Child(json.loads(os.environ[RUN_VARIABLE])).prepare()


class _Child:
    def __init__(self, run: "dict[str, Any]") -> None:
        self._run = run
        self._has_started = False

    def prepare(self) -> None:
        """This process calls providers directly, while the programs that it starts still find the proxy."""
        for name, (direct, proxied) in self._run["variables"].items():
            if os.environ.get(name) == proxied:
                del os.environ[name]
                os.environ.update({} if direct is None else {name: direct})
                os.putenv(name, proxied)  # which children inherit, and `os.environ` does not show
        hook(os, "execve", self._become)  # as launchers such as `poetry run` do
        when_imported("subprocess", lambda module: hook(module.Popen, "__init__", self._open_process))
        for name in TRIGGERS:
            when_imported(name, self._start)

    def _open_process(self, start: "Any", *args: "Any", **options: "Any") -> None:
        start(*args, **options | ({"env": self._with_proxy(options["env"])} if options.get("env") else {}))

    def _become(self, execve: "Any", path: "Any", argv: "Any", env: "Any") -> None:
        execve(path, argv, self._with_proxy(env))

    def _with_proxy(self, given: "Any") -> "Any":
        """A child's variables, which may be a copy of `os.environ`."""
        if RUN_VARIABLE not in dict(given):
            return given
        variables = self._run["variables"].items()
        unchanged = {name: proxied for name, (direct, proxied) in variables if given.get(name) == direct}
        return {**given, **unchanged}

    def _start(self, _: object) -> None:
        if self._has_started:
            return
        self._has_started = True
        try:
            from cachebill.live.run.metering import start

            start(self._run)
        except Exception as error:
            if type(error) is ImportError and "partially initialized module 'cachebill" in str(error):
                self._has_started = False  # the application is importing cachebill itself
            else:
                print(f"cachebill: process {os.getpid()} is not metered: {error}", file=sys.stderr)
