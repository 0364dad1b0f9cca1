"""A reverse proxy on loopback that ends TLS and serves one server under a path, as nginx is often set up."""

import ssl
import subprocess
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class TlsProxy(ThreadingHTTPServer):
    def __init__(self, upstream, prefix, folder):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.upstream, self.prefix = urlsplit(upstream).netloc, prefix
        self.url = f"https://127.0.0.1:{self.server_port}{prefix}"
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1"
        subprocess.run(
            [*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, address):
        """A browser first refuses the certificate, and then connects again."""
        if not isinstance(sys.exception(), ssl.SSLError):
            super().handle_error(request, address)

    def close(self):
        self.shutdown()
        self.server_close()


class _Forward(BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith(self.server.prefix):
            self.send_error(404)
            return
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {**self.headers, "X-Forwarded-Proto": "https"}
        with closing(HTTPConnection(self.server.upstream)) as upstream:
            upstream.request(self.command, f"/{self.path.removeprefix(self.server.prefix)}", body, headers)
            answer = upstream.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass
