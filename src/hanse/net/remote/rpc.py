"""Connects parties by gRPC: a stream of packets each way, under mutual TLS with pinned
certificates."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import grpc
from cryptography import x509

from hanse.core.errors import InputError
from hanse.net import certificates
from hanse.net.certificates import Certificate, Key
from hanse.net.remote import packets
from hanse.net.remote.proxy import Proxy, explain
from hanse.net.settings import UNIX

_SERVICE, _METHOD = "hanse.Party", "Link"
_OPTIONS = [
    ("grpc.max_receive_message_length", packets.MAX_BYTES),
    ("grpc.enable_retries", 0),
    # The flow-control window is fixed, or each link's buffers would grow to much of a model.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2**21),
    ("grpc.service_config_disable_resolution", 1),
]
_PROBE_SECONDS = 3  # This is short, since a party that is told to stop waits for its probe.
_WRONG_CERTIFICATE = "CERTIFICATE_VERIFY_FAILED"  # gRPC passes on this name from BoringSSL.

Serve = Callable[[str, Iterator[bytes], Callable[[], object]], Iterator[bytes]]
"""This function is given a caller's name, the packets that it sends, and a way to hang up. It
returns the packets to send back."""


class Listener:
    """Accepts connections from the parties whose certificates are pinned in `callers`."""

    def __init__(
        self,
        address: str,
        key: Key,
        own: Certificate,
        callers: Mapping[str, Certificate],
        serve: Serve,
    ) -> None:
        self._callers = callers
        self._serve = serve
        self._handshakes: deque[float] = deque(maxlen=10_000)
        handlers = {_METHOD: grpc.stream_stream_rpc_method_handler(self._answer)}
        max_calls = 4 * len(callers) + 4  # A lost connection may linger beside its successor.
        self._server = grpc.server(
            ThreadPoolExecutor(max_calls, thread_name_prefix="link"),
            [grpc.method_handlers_generic_handler(_SERVICE, handlers)],
            options=[*_OPTIONS, ("grpc.so_reuseport", 0), ("grpc.max_concurrent_streams", 1)],
            maximum_concurrent_rpcs=max_calls,
        )
        tls = grpc.ssl_server_certificate_configuration(
            [(certificates.key_pem(key), own.pem)], b"".join(c.pem for c in callers.values())
        )
        credentials = grpc.dynamic_ssl_server_credentials(tls, self._note_handshake, True)
        try:
            self._server.add_secure_port(address, credentials)
        except RuntimeError:
            raise InputError(
                f"Cannot listen on {address}. Either the port is taken, as when this party is "
                "running already, or that is not an address of this machine. Behind a router or "
                'in a container, set bind = "0.0.0.0:PORT" in the --local file.'
            ) from None
        self._server.start()

    def turned_away(self, seconds: float) -> int:
        """Count the connections that have gone `seconds` without proving who they are.

        Each is counted only once. gRPC reports no failed handshake, but it does ask for our
        certificate at each attempt, so attempts are noted then and struck off when they succeed.
        """
        count = 0
        before = time.monotonic() - seconds
        with suppress(IndexError):
            while self._handshakes[0] <= before:
                self._handshakes.popleft()
                count += 1
        return count

    def close(self) -> None:
        self._server.stop(grace=0.5).wait()

    def _note_handshake(self) -> None:
        self._handshakes.append(time.monotonic())

    def _answer(self, incoming: Iterator[bytes], context: Any) -> Iterator[bytes]:
        # TLS also passes a certificate that a pinned one has signed. Only the pinned one will do.
        shown = x509.load_pem_x509_certificate(context.auth_context()["x509_pem_cert"][0])
        party = next((name for name, c in self._callers.items() if c.parsed == shown), None)
        if party is None:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "")
        assert party
        with suppress(IndexError):
            self._handshakes.pop()
        return self._serve(party, _until_it_ends(incoming), context.cancel)


@dataclass(frozen=True)
class Failure:
    """Says why a call got no greeting."""

    text: str
    cause: Literal["certificate", "proxy", "absence"] = "absence"


class Call:
    """Makes one attempt to reach a listener, on a connection of its own."""

    def __init__(
        self,
        address: str,
        key: Key,
        own: Certificate,
        listener: Certificate,
        outgoing: Iterator[bytes],
        proxy: Proxy | None = None,
        timeout: float | None = None,
    ) -> None:
        self._address = address
        self._key = key
        self._own = own
        self._proxy = proxy
        tls = grpc.ssl_channel_credentials(listener.pem, certificates.key_pem(key), own.pem)
        options = [
            *_OPTIONS,
            ("grpc.ssl_target_name_override", certificates.HOST_NAME),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.http_proxy", proxy.url) if proxy else ("grpc.enable_http_proxy", 0),
        ]
        target = address if address.startswith(UNIX) else f"dns:///{address}"
        self._channel = grpc.secure_channel(target, tls, options)
        self._stream = self._channel.stream_stream(f"/{_SERVICE}/{_METHOD}")(outgoing, timeout)
        self.incoming = _until_it_ends(self._stream)
        self.hang_up = self._stream.cancel
        self.close = self._channel.close

    def failure(self) -> Failure:
        """Work out why the call got no greeting.

        gRPC gives most causes only as text. If its wording changes, the cause is taken for an
        absence, so that the caller keeps trying.
        """
        details = self._stream.details() or ""
        proxy = self._proxy
        if _WRONG_CERTIFICATE in details:
            text = "it shows another certificate than the job's, or one out of date"
            return Failure(text, "certificate")
        status = re.search(r"proxy returned response code (\d+)", details)
        if proxy and status:
            code = int(status[1])
            return Failure(explain(proxy, code), "proxy" if code < 500 else "absence")
        closed = re.search("Socket closed|Broken pipe|reset by peer", details)
        unknown = self._stream.code() == grpc.StatusCode.UNAUTHENTICATED
        if unknown or (closed and self._reaches_a_listener()):
            return Failure("it does not accept our certificate", "certificate")
        if closed:
            return Failure(f"{proxy or 'something on the way'} closes the connection")
        if "resolving" in details or "lookup failed" in details:
            return Failure(f"the host name of {proxy or 'that address'} is not known")
        return Failure(f"{proxy} does not answer" if proxy else "nobody answers there")

    def _reaches_a_listener(self) -> bool:
        """Say whether a TLS handshake gets as far as the other side's certificate.

        A listener refuses ours by closing the connection, and gRPC has the same words for a proxy
        or a router that closes it. So we call again and trust only our own certificate. That
        fails in a way of its own if, and only if, a listener has shown one.
        """
        own = self._own
        probe = Call(self._address, self._key, own, own, iter(()), self._proxy, _PROBE_SECONDS)
        try:
            return _WRONG_CERTIFICATE in (probe._stream.details() or "")
        finally:
            probe.close()


def _until_it_ends(stream: Iterable[bytes]) -> Iterator[bytes]:
    with suppress(grpc.RpcError):
        yield from stream
