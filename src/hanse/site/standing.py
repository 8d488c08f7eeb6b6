"""Starts a site, and keeps it running."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hanse.core.errors import InputError, RunError
from hanse.core.settings import COORDINATOR
from hanse.site.agent import Agent
from hanse.site.answering import OwnerRequests
from hanse.site.approval import Approvals
from hanse.site.context import SiteContext, read_local
from hanse.site.control import Site
from hanse.site.folder import CONTROL, SiteFolder
from hanse.site.members import Members, read_federation
from hanse.site.records import Records
from hanse.site.relay.connecting import Dialler
from hanse.site.relay.hub import Hub
from hanse.site.relay.streams import Stream
from hanse.site.tasks.launcher import Launcher
from hanse.site.views import LogEntry

PathName = str | os.PathLike[str]
_LOOK_SECONDS = 2
"""A site looks this often for changes to its federation file, its key and the certificates."""
_REMIND_SECONDS = 86_400


class RunningSite(Site):
    """A site that runs in a thread of this process."""

    def __init__(self, folder: Path, ended: Future[None]) -> None:
        super().__init__(folder)
        self._ended = ended

    def serve_forever(self) -> None:
        """Wait for as long as the site runs, and raise if it fails."""
        # A signal may land on any thread, and Python acts on it only when this one wakes.
        while wait([self._ended], timeout=1).not_done:
            pass
        self._ended.result()


@contextmanager
def run_site(
    federation: PathName,
    *,
    party: str,
    out: PathName,
    key: PathName | None = None,
    local: PathName | None = None,
    listener: Callable[[LogEntry], None] = lambda entry: None,
) -> Iterator[RunningSite]:
    """Run an organisation's site for as long as a `with` block lasts.

    Args:
        federation: The file that gives every member's certificate, and the coordinator's address.
        party: This organisation's name in it.
        out: The site's folder, which keeps its records and its runs.
        key: The file of its key, which is by default `NAME.key`.
        local: The file of its data sets and its policy.
        listener: This is shown each entry of the log as it is made.
    """
    if os.name != "posix":
        raise InputError("A site needs Linux or macOS. On Windows, use WSL or a container.")
    folder = SiteFolder(Path(out).absolute())
    local_file = Path(local).absolute() if local else None
    files = Path(federation).absolute(), Path(key or f"{party}.key").absolute(), local_file
    started: Future[Callable[[], object]] = Future()
    ended: Future[None] = Future()

    def live() -> None:
        try:
            asyncio.run(_live(party, folder, *files, listener, started))
        except BaseException as error:
            (ended if started.done() else started).set_exception(error)
        else:
            ended.set_result(None)

    thread = threading.Thread(target=live, name="site", daemon=True)
    thread.start()
    stop = started.result()
    try:
        yield RunningSite(folder.path, ended)
    finally:
        with suppress(RuntimeError):  # The site may have failed, and its loop be closed.
            stop()
        thread.join()
    ended.result()


async def _live(
    name: str,
    folder: SiteFolder,
    federation: Path,
    key: Path,
    local_file: Path | None,
    listener: Callable[[LogEntry], None],
    started: Future[Callable[[], object]],
) -> None:
    local, local_folder = read_local(local_file)
    read_federation(name, federation, key)  # Wrong files are refused before a folder is made.
    supervisor = _Supervisor()
    launcher = Launcher()
    with ExitStack() as stack:
        stack.enter_context(_claimed(folder))
        # A folder that has records must have these.
        approvals = Approvals(folder.path, local, local_folder)
        folder.records.touch(0o600)
        records = stack.enter_context(closing(Records(folder.records, listener)))
        if (owner := records.claim(name)) != name:
            raise InputError(f"{folder.path} is the site of {owner}. Use another --out.")
        sockets = stack.enter_context(folder.sockets())
        members = Members(name, federation, key, records)
        context = SiteContext(
            folder=folder,
            sockets=sockets,
            local_file=local_file,
            local=local,
            records=records,
            approvals=approvals,
            members=members,
            dialler=Dialler(members, sockets, records.warn),
            launcher=launcher,
            spawn=supervisor.spawn,
        )
        try:
            stack.enter_context(closing(await _open(context)))
            loop = asyncio.get_running_loop()
            started.set_result(lambda: loop.call_soon_threadsafe(supervisor.stop))
            await supervisor.stopped
        finally:
            await supervisor.cancel_all()
            await launcher.close()


async def _open(context: SiteContext) -> asyncio.Server:
    """Start all that a site does, and give the server of its control socket."""
    members = context.members
    hub = Hub(context) if context.name == COORDINATOR else None
    agent = Agent(context)

    def renew() -> None:
        if context.dialler.renew():
            agent.reconnect()
        if hub:
            hub.renew()
        agent.reconsider()

    async def keep_house() -> None:
        while True:
            agent.reconsider()  # This warns of certificates that are due for renewal.
            for _ in range(round(_REMIND_SECONDS / _LOOK_SECONDS)):
                await context.launcher.tend(
                    any(part.may_start_soon for part in agent.parts.values())
                )
                await asyncio.sleep(_LOOK_SECONDS)
                if members.reload():
                    renew()

    def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        context.spawn(answerer.serve(Stream(reader, writer)))

    answerer = OwnerRequests(context, agent, renew)
    if members.key_file.stat().st_mode & 0o077:
        context.records.warn(
            f"Others on this machine can read {members.key_file}. Give it chmod 600."
        )
    if hub:
        context.spawn(hub.serve())
    context.spawn(agent.stay_connected())
    context.spawn(keep_house())
    return await asyncio.start_unix_server(answer, context.sockets / CONTROL)


@contextmanager
def _claimed(folder: SiteFolder) -> Iterator[None]:
    """Hold a site's folder, close all in it to other users, and clear away what a kill has left."""
    path = folder.path
    sockets = path / "sockets"
    lock = FileLock(path / ".site.lock", mode=0o600)
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        held = lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"A site is running in {path} already.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Use another --out.") from None
    with held:
        for private in (sockets, path / "runs", path / "output"):
            private.mkdir(0o700, exist_ok=True)
            private.chmod(0o700)
        for stale in sockets.iterdir():
            stale.unlink()
        yield


class _Supervisor:
    """Keeps a site's tasks. If one fails, the site stops, so that it is never half alive."""

    def __init__(self) -> None:
        self.stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._note_end)
        return task

    def stop(self) -> None:
        if not self.stopped.done():
            self.stopped.set_result(None)

    async def cancel_all(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _note_end(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not self.stopped.done():
            failure = RunError(f"The site has stopped: {type(error).__name__}: {error}")
            failure.__cause__ = error
            self.stopped.set_exception(failure)
