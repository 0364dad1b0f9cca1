"""A uvicorn server on a free port of loopback, and requests to it."""

import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

from support.live import eventually


@contextmanager
def serving(command, workers=1):
    """Its URL and the path of its log. It is stopped as a deployment would stop it, with SIGTERM."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log, variables = Path(f"server-{port}.log"), os.environ | {"UVICORN_PORT": str(port)}
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=variables, stdout=output, stderr=output) as server,
    ):
        try:
            eventually(lambda: log.read_text().count("startup complete") == workers or server.poll(), 200)
            assert server.poll() is None, log.read_text()
            eventually(lambda: "Uvicorn running" in log.read_text())
            yield f"http://127.0.0.1:{port}", log
        finally:
            server.terminate()


def get(url, customer):
    with urlopen(Request(url, headers={"x-customer": customer}), timeout=100) as response:
        return response.read()
