"""A real PostgreSQL on loopback, from the system's own package."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.federation import free_address

PASSWORD = "c0rrect-h0rse"
_FOUND = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
_INITDB = next(filter(None, _FOUND), None)

needs_postgres = pytest.mark.skipif(not _INITDB, reason="PostgreSQL's server is not installed")


@contextmanager
def server():
    """Give the URL of a new server. It refuses to run as root, so root runs it as nobody."""
    programs = Path(_INITDB).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None
    host, port = free_address().split(":")

    def run(program, *arguments):
        command = [programs / program, "--pgdata", f"{folder}/data", *arguments]
        subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        run("initdb", "-U", "ana", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N")
        options = f"-h {host} -p {port} -k {folder} -F"
        run("pg_ctl", "start", "--wait", "--log", "log", "--options", options)
        try:
            yield f"postgresql://ana:{PASSWORD}@{host}:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode", "immediate")
