"""A script's process: how it is started, waited for, and ended with its whole process group."""

import os
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hanse.core import storage
from hanse.core.errors import InputError, RunError
from hanse.kind import SCRIPT_LOG
from hanse.script import link
from hanse.script.link import ScriptLink

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 5  # A script that has closed its link is given this long to exit.
_LOG_LINES = 6  # An error quotes so many of the log's last lines.
_LOG_BYTES = 1500
_GUARD = "read line; kill -s KILL 0"
"""This shell leads the script's process group, and kills the group once its input ends. The input
is a pipe from Hanse, so that happens even if Hanse itself is killed."""
_NO_TELEMETRY = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class ScriptFailed(RunError):
    """A script has crashed, has ended too soon, or has not answered in time."""

    def __init__(self, headline: str, output: str) -> None:
        super().__init__(f"{headline} {output}".strip())
        self.headline = headline
        self.output = output
        """This quotes the script's last lines, which may show its party's data."""


@dataclass(frozen=True)
class Command:
    """Says how a party's script is started."""

    title: str
    """Messages call the script by this, as in "train.py at north"."""
    arguments: Sequence[str]
    folder: Path
    variables: Mapping[str, str]
    deadline: float
    """The script has so many seconds for each answer."""


class ScriptProcess:
    """A running script, with the link to it."""

    def __init__(
        self,
        command: Command,
        process: subprocess.Popen[bytes],
        end: socket.socket,
        log: Path,
        log_start: int,
    ) -> None:
        """The log's bytes before `log_start` are from earlier processes."""
        self._command = command
        self._process = process
        self._socket = end
        self._log = log
        self._log_start = log_start
        self.link = ScriptLink(end, self._check_alive)
        self.expect("before it called hanse.rounds")

    def expect(self, when: str) -> None:
        """Start the clock for an answer. `when` says where the script is, for any error."""
        self._when = when
        self._asked = time.monotonic()

    def await_answer(self, check_wanted: Callable[[], None]) -> None:
        """Wait until an answer begins. If `check_wanted` raises, it can be awaited again later."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        while not poller.poll(1000 * _POLL_SECONDS):
            self._check_alive()
            check_wanted()

    def await_exit(self, check_wanted: Callable[[], None]) -> None:
        """Wait for the script's end, and raise `ScriptFailed` unless it ends well."""
        while self._process.poll() is None:
            self._check_clock()
            check_wanted()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL_SECONDS)
        if self._process.returncode:
            raise self._ended()

    @contextmanager
    def explaining_end(self) -> Iterator[None]:
        """Turn the end of the link into an error that says what became of the script."""
        try:
            yield
        except (EOFError, ConnectionError):
            raise self._ended() from None

    def _check_alive(self) -> None:
        """The link stays open after the script's end if a worker of its `DataLoader` has it too."""
        if self._process.poll() is not None and not self._has_unread_bytes():
            raise EOFError
        self._check_clock()

    def _has_unread_bytes(self) -> bool:
        with suppress(TimeoutError):
            return bool(self._socket.recv(1, socket.MSG_PEEK))
        return False

    def _check_clock(self) -> None:
        deadline = self._command.deadline
        if time.monotonic() - self._asked > deadline:
            advice = "If its work takes that long, raise network.deadline."
            raise self._failure(f"hung {self._when}: it gave no answer in {deadline:g} s. {advice}")

    def _ended(self) -> ScriptFailed:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        code = self._process.returncode
        if not code:
            advice = "It must run its loop over hanse.rounds to the end."
            return self._failure(f"stopped {self._when}. {advice}")
        if code > 0:
            return self._failure(f"crashed {self._when}, with exit code {code}.")
        hint = " The machine may be out of memory." if code == -signal.SIGKILL else ""
        return self._failure(f"was killed {self._when}, by signal {-code}.{hint}")

    def _failure(self, what: str) -> ScriptFailed:
        with self._log.open("rb") as file:
            file.seek(max(self._log_start, self._log.stat().st_size - _LOG_BYTES))
            lines = file.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
        quoted = "".join(f"\n  {''.join(filter(str.isprintable, line))}" for line in lines)
        output = f"Its output ends:{quoted}\nAll of it is in {self._log}." if lines else ""
        return ScriptFailed(f"{self._command.title} {what}", output)


@contextmanager
def running(command: Command, party_folder: Path) -> Iterator[ScriptProcess]:
    """Run a script for as long as the block lasts, and add its output to the party's log."""
    log = party_folder / SCRIPT_LOG
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        ours.settimeout(_POLL_SECONDS)
        with storage.writing(log):
            opener = partial(os.open, mode=storage.FILE_MODE)
            output = stack.enter_context(open(log, "ab", opener=opener))
        log_start = output.tell()
        imports = [stack.enter_context(_hanse_alone()), os.environ.get("PYTHONPATH")]
        variables = {
            **os.environ,
            **command.variables,
            **_NO_TELEMETRY,
            "PYTHONPATH": os.pathsep.join(filter(None, imports)),
            "PYTHONUNBUFFERED": "1",
            link.SOCKET_VARIABLE: str(theirs.fileno()),
        }
        guard = stack.enter_context(
            subprocess.Popen(["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, process_group=0)
        )
        try:
            process = subprocess.Popen(
                command.arguments,
                cwd=command.folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                process_group=guard.pid,
            )
        except OSError as error:
            raise InputError(f"Cannot start {command.arguments[0]}: {error.strerror}.") from None
        stack.callback(_end, process, group=guard.pid)
        theirs.close()
        yield ScriptProcess(command, process, ours, log, log_start)


def _end(process: subprocess.Popen[bytes], group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    process.kill()  # It may have left the group.
    process.wait()


@contextmanager
def _hanse_alone() -> Iterator[str]:
    """Give a folder from which any interpreter imports this Hanse, and none of its dependencies."""
    with tempfile.TemporaryDirectory(prefix="hanse-") as folder:
        Path(folder, "hanse").symlink_to(Path(link.__file__).resolve().parents[1])
        yield folder
