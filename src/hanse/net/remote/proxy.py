"""Chooses the HTTP proxy, if any, that the environment names for an address.

gRPC reads only the lower-case variables, and never says that it used one. So the choice is made
here, by gRPC's own rules for the hosts that are exempt, and handed to it.
"""

import ipaddress
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from hanse.net.loopback import is_loopback
from hanse.net.settings import UNIX

PROXY_VARIABLES = "grpc_proxy", "https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY"
EXEMPTION_VARIABLES = "no_grpc_proxy", "no_proxy", "NO_PROXY"


@dataclass(frozen=True)
class Proxy:
    """Describes a proxy, and names the environment variable that it came from."""

    variable: str
    address: str
    url: str = field(repr=False)
    """This is the address with its scheme, and with any user and password."""

    def __str__(self) -> str:
        return f"the proxy {self.address} in {self.variable}"


def choose(address: str, warn: Callable[[str], None]) -> Proxy | None:
    """Return the proxy through which to dial `HOST:PORT`, or `None` to dial it directly."""
    variable, value = _first_set(PROXY_VARIABLES)
    if not value or address.startswith(UNIX) or _is_exempt(address.rpartition(":")[0].strip("[]")):
        return None
    scheme, _, location = (value if "://" in value else f"http://{value}").partition("://")
    if scheme.lower() != "http":
        warn(f"{variable} is not an http:// proxy, so {address} is dialled directly.")
        return None
    proxy = Proxy(variable, location.rpartition("@")[2].rstrip("/"), f"http://{location}")
    if is_loopback(address) and not is_loopback(proxy.address):
        return None  # No other machine can reach our loopback.
    return proxy


def explain(proxy: Proxy, status: int) -> str:
    """Explain the HTTP status with which a proxy refused to connect."""
    if status == 407:
        advice = "Give them as http://USER:PASSWORD@HOST:PORT"
        return f"{proxy} answers 407, and wants a user and password. {advice}"
    if status < 500:
        advice = "Have it allow CONNECT to that host and port, or add the host to no_proxy"
        return f"{proxy} answers {status}, and refuses to connect. {advice}"
    return f"{proxy} answers {status}, and cannot reach it"


def _is_exempt(host: str) -> bool:
    _, exemptions = _first_set(EXEMPTION_VARIABLES)
    for entry in filter(None, map(str.strip, exemptions.lower().split(","))):
        if entry == "*" or host.lower().endswith(entry):
            return True
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False


def _first_set(variables: tuple[str, ...]) -> tuple[str, str]:
    """Return the name and value of the first variable that is set, even if it is empty."""
    name = next((name for name in variables if name in os.environ), "")
    return name, os.environ.get(name, "").strip()
