"""The `hanse` command as a process that can be held just before one of its changes to the disk.

Each is forked from a server that has done the imports, so it starts at once.
"""

import multiprocessing
import os
import signal
import sys
import threading
from multiprocessing.connection import wait

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *(f"hanse.api.{name}" for name in ("joining", "monitoring", "records", "running")),
        *("hanse.cli.commands", "tests.faults", "jinja2", "scipy.sparse"),
        *("scipy.special", "hanse.net.remote.rpc", "pytest"),
        "hanse.jobs.horizontal.algorithms.fedavg.roles",
        *(f"hanse.jobs.{kind}" for kind in ("horizontal", "vertical", "transfer", "swarm", "vote")),
    ]
)
_CHANGES = "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.truncate"
_PATIENCE = 180  # seconds


class Command:
    def __init__(self, folder, *arguments, hold_at=-1):
        """`hold_at` counts its changes under `folder`, from the first after it has the lock."""
        self._line, theirs = _CONTEXT.Pipe()
        self._output, output = _CONTEXT.Pipe(duplex=False)  # a file would feel the full disk
        self._changes, self._said = _CONTEXT.RawValue("i", 0), None
        given = str(folder), list(map(str, arguments)), hold_at, self._changes, theirs, output
        self.process = _CONTEXT.Process(target=_main, args=given)
        self.process.start()
        output.close()
        self._theirs = theirs

    @property
    def changes(self):
        return self._changes.value

    def is_held(self):
        """Wait until it is held, or has ended."""
        return self._line in wait([self._line, self.process.sentinel], _PATIENCE)

    def release(self):
        self._line.send(None)

    def signal(self, number):
        os.kill(self.process.pid, number)

    def wait(self):
        """Give its exit code."""
        self.process.join(_PATIENCE)
        assert self.process.exitcode is not None, "it never ended"
        return self.process.exitcode

    @property
    def said(self):
        if self._said is None:
            self.wait()
            os.set_blocking(self._output.fileno(), False)
            with open(self._output.fileno(), "rb", closefd=False) as output:
                self._said = (output.read() or b"").decode()
        return self._said


def _main(folder, arguments, hold_at, changes, line, output):
    from hanse import cli

    turn, locked = threading.Lock(), threading.Event()

    def count(event, details):
        if event == "fcntl.flock":
            locked.set()
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in _CHANGES) and locked.is_set() and _is_under(folder, details[0]):
            with turn:
                # It counts first, so that a signal which ends the wait leads to no second one.
                changes.value += 1
                if changes.value == hold_at + 1:
                    line.send(None)
                    line.recv()

    os.chdir(folder)
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    sys.stdout, sys.stderr = (os.fdopen(one, "w", 1, closefd=False) for one in (1, 2))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's is ignored
    sys.argv = ["hanse", *arguments]
    sys.addaudithook(count)
    cli.main()


def _is_under(folder, path):
    if not isinstance(path, str | os.PathLike) or os.fspath(path).endswith(".lock"):
        return False
    return not os.path.isabs(path) or os.fspath(path).startswith(folder)  # noqa: PTH117
