"""Open a server's port. Only loopback may go without a token."""

import socket
from ipaddress import ip_address

from cachebill.core.errors import CachebillError

TOKEN_HEADER = "x-cachebill-token"


def listen(host: str, port: int, token: str) -> socket.socket:
    if not token and not is_loopback(host):
        raise CachebillError(f"{host} is open to other machines, so set --token or CACHEBILL_TOKEN")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise CachebillError(
            f"cannot listen on {host}:{port}: {error.strerror}. Try --port or --host"
        ) from None


def address_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
