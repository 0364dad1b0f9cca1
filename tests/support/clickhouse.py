"""Real ClickHouse servers on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import sysconfig
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

_PLACES = (sysconfig.get_path("scripts"), os.environ["PATH"], "/usr/sbin")
BINARY = shutil.which("clickhouse-server", path=os.pathsep.join(_PLACES))
CLUSTER = "fleet"
PASSWORD = "dummy-password"

_CONFIG = """<yandex>
  <logger><level>warning</level><log>{folder}/server.log</log></logger>
  <listen_host>127.0.0.1</listen_host>
  <http_port>{http_port}</http_port>
  <tcp_port>{tcp_port}</tcp_port>
  <path>{folder}/data/</path>
  <users_config>users.xml</users_config>
  <timezone>UTC</timezone>
  <mark_cache_size>5368709120</mark_cache_size>
  <remote_servers><{cluster}>{shards}</{cluster}></remote_servers>
</yandex>"""
_SHARD = "<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>"
_ACCESS = "<networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota>"
_USERS = f"""<yandex>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users>
    <default><password/>{_ACCESS}</default>
    <billing><password>{PASSWORD}</password>{_ACCESS}</billing>
  </users>
</yandex>"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.http_port, self.tcp_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self.http_port}"

    def configure(self, cluster):
        self.folder.mkdir(parents=True)
        shards = "".join(_SHARD.format(server.tcp_port) for server in cluster)
        (self.folder / "config.xml").write_text(_CONFIG.format(cluster=CLUSTER, shards=shards, **vars(self)))
        (self.folder / "users.xml").write_text(_USERS)

    def start(self):
        self.process = subprocess.Popen(
            [BINARY, f"--config-file={self.folder}/config.xml"],
            cwd=self.folder,
            env={"CLICKHOUSE_WATCHDOG_ENABLE": "0"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        deadline = time.monotonic() + 60
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"clickhouse-server did not start; see {self.folder}/server.log")
            time.sleep(0.05)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def run(self, sql):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.address}/", sql.encode(), timeout=600) as answer:
            return answer.read().decode()

    def _answers(self):
        try:
            return self.run("SELECT 1")
        except OSError:
            return False


def start_cluster(folder, shards):
    servers = [Server(folder / f"shard{number}") for number in range(shards)]
    for server in servers:
        server.configure(servers)
        server.start()
    return servers


class Embedded(HTTPServer):
    """The current engine, through chdb, behind ClickHouse's HTTP interface."""

    def __init__(self, folder):
        from chdb.session import Session

        super().__init__(("127.0.0.1", 0), _Statement)
        self.session = Session(str(folder))
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def kill(self):
        self.shutdown()
        self.server_close()
        self.session.close()


class _Statement(BaseHTTPRequestHandler):
    def do_POST(self):
        sql = self.rfile.read(int(self.headers["Content-Length"])).decode()
        settings = ", ".join(f"{name} = {value}" for name, value in parse_qsl(urlsplit(self.path).query))
        try:
            self.server.session.query(f"SET {settings}")
            status, body = 200, self.server.session.query(sql, "JSONCompact").bytes()
        except RuntimeError as error:
            status, body = 500, str(error).encode()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
