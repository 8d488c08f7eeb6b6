"""The keys that say how parties reach each other, and how long they wait."""

import ipaddress
import re
import socket
from typing import Annotated

import msgspec

from hanse.core.errors import InputError, listing
from hanse.core.settings import Settings

Seconds = Annotated[float, msgspec.Meta(ge=0.1, le=1e6)]

_ADDRESS = re.compile(r"(?:[A-Za-z0-9][\w.-]{0,252}|\[[0-9A-Fa-f:.]+\]):(\d{1,5})", re.ASCII)


class Contact(Settings, frozen=True):
    certificate: str | None = None
    address: str | None = None

    def __post_init__(self) -> None:
        check_address(self.address, "address")


class Timing(Settings, frozen=True):
    wait: Seconds = 600.0
    silence: Seconds = 20.0
    rejoin: Seconds = 20.0
    deadline: Seconds = 3600.0
    max_message_mb: Annotated[int, msgspec.Meta(ge=1, le=4000)] = 2000


def check_address(address: str | None, key: str) -> None:
    """A host and a port and nothing else, since gRPC would act on a scheme such as `unix:`."""
    if address is not None and not (
        (found := _ADDRESS.fullmatch(address)) and 0 < int(found[1]) < 2**16
    ):
        raise InputError(
            f'{key} cannot be {listing([address])}. Give a host and a port, as "bank.example:7443".'
        )


def check_can_be_dialled(address: str, key: str) -> None:
    """Refuse the addresses that stand for every interface, in any of their spellings."""
    host = address.rpartition(":")[0]
    try:
        found = ipaddress.ip_address(host[1:-1] if "[" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return  # it is a name
    if found.is_unspecified:
        raise InputError(
            f"{key} cannot be {listing([address])}, which other machines cannot dial. Give the "
            f'name or address by which they reach this one, and put bind = "{address}" in the '
            "listener's --local file."
        )
