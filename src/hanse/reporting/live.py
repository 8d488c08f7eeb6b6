"""A run's report while it runs, on loopback. The page reloads itself, and only reads the folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from hanse.core.errors import InputError
from hanse.net import loopback
from hanse.reporting import page
from hanse.runtime import summary
from hanse.runtime.folder import RunFolder


class _Handler(BaseHTTPRequestHandler):
    timeout = 10  # A silent caller's thread ends after this many seconds.

    def __init__(self, folder: RunFolder, *arguments: Any) -> None:
        self._folder = folder
        with suppress(ConnectionError):
            super().__init__(*arguments)

    def do_GET(self) -> None:
        # After DNS rebinding, another site's page would reach this port under its own name.
        if not loopback.is_loopback(self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.BAD_REQUEST, "Not a loopback host")
        if self.path != "/":
            return self.send_error(HTTPStatus.NOT_FOUND)
        try:
            html = page.live(summary.fold(self._folder))
        except InputError as error:
            html = page.waiting(str(error))
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(html.encode(errors="replace"))
        return None

    def log_message(self, format: str, *arguments: Any) -> None:
        """Keep requests out of the terminal."""


@contextmanager
def shown(folder: RunFolder, port: int) -> Iterator[str]:
    """Serve the report until the context ends, and give its address."""
    with ThreadingHTTPServer(("", 0), partial(_Handler, folder), bind_and_activate=False) as web:
        web.socket.close()
        web.socket = loopback.listen("127.0.0.1", port)
        Thread(target=web.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield loopback.url_of(web.socket)
        finally:
            web.shutdown()
