"""Connections to the coordinator's port, under TLS 1.3 with both certificates pinned."""

import asyncio
import base64
import os
import re
import ssl
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cryptography.hazmat.primitives.serialization import Encoding

from hanse.core.settings import COORDINATOR
from hanse.net.certificates import HOST_NAME, Certificate, key_pem
from hanse.net.remote import proxy
from hanse.site.members import Members
from hanse.site.relay.messages import RELEASE, Purpose, Release
from hanse.site.relay.streams import SILENCE_SECONDS, Broken, Stream


class Unreachable(OSError):
    """The coordinator cannot be reached, or will not have us. The message says why."""


def split(address: str) -> tuple[str, int]:
    """Give the host and the port of `HOST:PORT`."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def context(members: Members, trusted: Iterable[Certificate], listens: bool) -> ssl.SSLContext:
    """Give settings for TLS that show our certificate, and demand one of the `trusted`."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if listens else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.verify_mode = ssl.CERT_REQUIRED
    if listens:
        tls.num_tickets = 0  # Each connection proves its key afresh.
    tls.load_verify_locations(cadata="".join(one.pem.decode() for one in trusted))
    with _as_file(members.own.pem) as certificate, _as_file(key_pem(members.key)) as key:
        tls.load_cert_chain(certificate, key)
    return tls


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """Give the path of a pipe that holds a few bytes, since `ssl` reads keys only from paths.

    The key's own file will not do, as it may be in the middle of a renewal.
    """
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    try:
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)


def shows(stream: Stream, certificate: Certificate) -> bool:
    """Say whether the other end has shown this very certificate, and not one that it signed."""
    shown: bytes = stream.writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    return shown == certificate.parsed.public_bytes(Encoding.DER)


class Dialler:
    """Opens a site's connections to the coordinator.

    The coordinator's own site is a site like any other, which comes in by a Unix socket.
    """

    def __init__(self, members: Members, sockets: Path, warn: Callable[[str], None]) -> None:
        self._members = members
        self._sockets = sockets
        self._warn = warn
        self._terms: object = None
        self.renew()

    def renew(self) -> bool:
        """Take up the certificates and the address, and say whether any has changed."""
        members = self._members
        terms = members.address, members.own.pem, members.accepted[COORDINATOR].pem
        if terms == self._terms:
            return False
        self._terms = terms
        self._coordinator = self._members.accepted[COORDINATOR]
        self._tls = context(self._members, [self._coordinator], listens=False)
        return True

    async def open(self, purpose: Purpose) -> Stream:
        """Connect, compare releases, and say what the connection is for."""
        stream = None
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                stream = await self._connect()
                await self._greet(stream)
                await stream.send(purpose)
            return stream
        except BaseException as error:
            if stream:
                stream.abort()
            if isinstance(error, Broken) and not isinstance(error, Unreachable):
                raise Unreachable("nobody answers there") from None
            raise

    async def _connect(self) -> Stream:
        if self._members.name == COORDINATOR:
            return Stream(*await asyncio.open_unix_connection(self._sockets / COORDINATOR))
        address = self._members.address
        via = proxy.choose(address, self._warn)
        stream = await (_through(via, address) if via else _directly(address))
        wrong = Unreachable("it shows another certificate than the federation's, or an expired one")
        try:
            await stream.writer.start_tls(self._tls, server_hostname=HOST_NAME)
        except ssl.SSLCertVerificationError:
            raise wrong from None
        if not shows(stream, self._coordinator):
            stream.abort()
            raise wrong
        return stream

    async def _greet(self, stream: Stream) -> None:
        try:
            await stream.send(Release())
            theirs: Release = await stream.receive(Release)
        except Broken:
            # Under TLS 1.3 a caller learns only now that its certificate was refused.
            raise Unreachable("it does not accept our certificate") from None
        if theirs.release != RELEASE:
            raise Unreachable(
                f"it runs {theirs.release}, and this site {RELEASE}. Install the same release"
            )


async def _directly(address: str) -> Stream:
    return Stream(*await asyncio.open_connection(*split(address)))


async def _through(via: proxy.Proxy, address: str) -> Stream:
    """Ask an HTTP proxy for a connection to the address."""
    url = urlsplit(via.url)
    request = f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n"
    if url.username:
        login = unquote(f"{url.username}:{url.password or ''}")
        request += f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"
    try:
        stream = Stream(*await asyncio.open_connection(url.hostname, url.port or 80))
        stream.writer.write(f"{request}\r\n".encode())
        answer = await stream.reader.readuntil(b"\r\n\r\n")
    except (*Broken, ValueError, asyncio.LimitOverrunError):
        raise Unreachable(f"{via} does not answer") from None
    found = re.match(rb"HTTP/\S+ (\d{3})", answer)
    status = int(found[1]) if found else 502
    if status // 100 != 2:
        stream.abort()
        raise Unreachable(proxy.explain(via, status))
    return stream
