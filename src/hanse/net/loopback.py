"""Listening sockets for Hanse's HTTP servers, and the test of whether a host is this machine."""

import ipaddress
import socket
from urllib.parse import urlsplit

from hanse.core.errors import InputError


def is_loopback(host: str) -> bool:
    """Say whether an address or a Host header names this machine. No name is looked up."""
    try:
        name = host if host == "::1" else urlsplit(f"//{host}").hostname
        return name == "localhost" or ipaddress.ip_address(name or "").is_loopback
    except ValueError:
        return False


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, or raise an `InputError` that says why that failed."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen at {host}, port {port}: {error}") from None


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    """Return the URL at which a listening socket is reached."""
    host, port = listener.getsockname()[:2]
    if ":" in host:
        host = f"[{host}]"
    return f"{scheme}://{host}:{port}"
