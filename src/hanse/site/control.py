"""The owner's handle on a site. The commands and the console both work through it.

It talks to the running site over a Unix socket in the site's folder, which only the owner may
enter. So it can be used from any thread or process of that user, and from no web page.
"""

import getpass
import os
import re
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hanse.core import documents
from hanse.core.documents import Document
from hanse.core.errors import InputError, RunError, listing
from hanse.site import requests
from hanse.site.approval import Budget
from hanse.site.folder import CONTROL, SiteFolder
from hanse.site.records import Records
from hanse.site.relay.streams import LENGTH_BYTES, MAX_BYTES, framed
from hanse.site.submission import Asks
from hanse.site.views import ENDED, JobView, LogEntry, MemberView

T = TypeVar("T")
_RETRY_SECONDS = 0.5


class NotRunning(InputError):
    """No site is running in the folder."""


class Site:
    """Lists, approves and follows the jobs of the site whose folder this is.

    Where a method takes `by`, that names the person for the log, and is by default the user.
    Where it takes a job's id, the start of that will do if no other job's starts so.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = SiteFolder(Path(folder))

    def name(self) -> str:
        """Give the name of the organisation whose site this is."""
        with self._records() as records:
            return records.owner()

    def jobs(self) -> list[JobView]:
        """Give every job that concerns this site, the oldest first, whether or not it runs."""
        try:
            return self._ask(requests.ListJobs(), list[JobView])
        except NotRunning:
            with self._records() as records:
                name = records.owner()
                lacking = "this site to be started"
                jobs = records.jobs.all()
                return [state.view(signed, name, self.folder, lacking) for _, signed, state in jobs]

    def full_id(self, start: str) -> str:
        """Give the id of the one job whose id starts so."""
        is_possible = re.fullmatch("[0-9a-fA-F]+", start)
        with self._records() as records:
            found = records.jobs.ids_starting(start.lower()) if is_possible else []
        if not found:
            raise InputError(f"This site knows no job {listing([start])}. hanse jobs lists them.")
        if len(found) > 1:
            raise InputError(f"{start!r} could be {listing(found)}. Give more of the job's id.")
        return found[0]

    def job(self, id: str) -> JobView:
        """Give one job."""
        return self._ask(requests.ListJobs(self.full_id(id)), list[JobView])[0]

    def members(self) -> list[MemberView]:
        """Give the coordinator and the members, with any newcomers."""
        return self._ask(requests.ListMembers(), list[MemberView])

    def budgets(self) -> list[Budget]:
        """Give what each data set has spent of its privacy budget."""
        return self._ask(requests.ListBudgets(), list[Budget])

    def log(self, id: str | None = None) -> list[LogEntry]:
        """Give all that the site has done, or all that it has done about one job, in order."""
        with self._records() as records:
            return records.log(id and self.full_id(id))

    def submit(
        self,
        job: Document,
        *,
        overrides: Mapping[str, Any] | None = None,
        sweep: Mapping[str, Sequence[Any]] | None = None,
        predict_with: str | None = None,
        reasons: int = 0,
        monitor: bool = False,
        by: str | None = None,
    ) -> str:
        """Sign a job and put it in the federation's queue, and give its id.

        With `predict_with`, the id of a finished job, this asks for a joint prediction with that
        job's model, for the data sets that `job` names. It can add `reasons` to each row, or with
        `monitor` report on the rows in place of listing them. A sweep is submitted as one job.
        """
        if (reasons or monitor) and not predict_with:
            raise InputError("--reasons and --monitor need a model. Give --predict-with.")
        if reasons and monitor:
            raise InputError("--monitor lists no rows, and so gives no --reasons.")
        try:
            asks = msgspec.convert({"reasons": reasons, "monitor": bool(monitor)}, Asks)
        except msgspec.ValidationError:
            raise InputError("--reasons takes a small whole number.") from None
        table, _ = documents.read(job)
        documents.amend(table, overrides or {}, sweep)
        name = "job" if isinstance(job, Mapping) else Path(job).stem
        name = name.encode(errors="replace").decode()
        model = self.full_id(predict_with) if predict_with else None
        return self._ask(requests.Submit(name, table, model, asks, by or user()), str)

    def follow(self, id: str) -> Iterator[JobView]:
        """Give a job each time that its status or its need for approval changes, until it ends.

        This goes on through a restart of the site.
        """
        id = self.full_id(id)
        standing = "", False
        while True:
            try:
                job = self._ask(requests.AwaitChange(id, *standing), JobView)
            except NotRunning:
                time.sleep(_RETRY_SECONDS)
                stored = [one for one in self.jobs() if one.id == id]
                if not stored:
                    raise
                job = stored[0]
            if job.standing != standing or job.status in ENDED:
                yield job
            if job.status in ENDED:
                return
            standing = job.standing

    def wait(self, id: str) -> JobView:
        """Wait until a job has ended, in whatever way, and give it."""
        *_, last = self.follow(id)
        return last

    def approve(
        self,
        id: str,
        *,
        fingerprint: str | None = None,
        ranges: Mapping[str, Sequence[float]] | None = None,
        by: str | None = None,
    ) -> None:
        """Let a job use this site's data. With a `fingerprint`, the job must have that one.

        With `ranges`, such as `{"model.l2": (0, 1)}`, this also covers the submitter's later jobs
        that differ only within those.
        """
        try:
            covered = msgspec.convert(ranges or {}, dict[str, list[float]])
        except msgspec.ValidationError:
            raise InputError("A range is a lowest and a highest number, as [0.1, 1].") from None
        decision = requests.Decide(self.full_id(id), True, by or user(), "", fingerprint, covered)
        self._ask(decision, type(None))

    def check(self, id: str) -> JobView:
        """Review a job that waits for a person again, after its data or the local file has changed.

        The site's rules may then decide it. This gives the job with its new review.
        """
        self._ask(requests.Check(self.full_id(id)), type(None))
        return self.job(id)

    def end_ranges(self, id: str, *, by: str | None = None) -> None:
        """Let the ranges that a job was approved with cover no further jobs."""
        self._ask(requests.EndRanges(self.full_id(id), by or user()), type(None))

    def reject(self, id: str, reason: str = "", *, by: str | None = None) -> None:
        """Refuse a job. The job's other sites are shown the `reason`."""
        self._ask(requests.Decide(self.full_id(id), False, by or user(), reason), type(None))

    def cancel(self, id: str, *, by: str | None = None) -> None:
        """End a job at every site, whether it waits or runs."""
        self._ask(requests.Cancel(self.full_id(id), by or user()), type(None))

    def accept(self, name: str, fingerprint: str, *, by: str | None = None) -> None:
        """Accept a newcomer's or a renewed certificate, which must have this fingerprint."""
        self._ask(requests.Accept(name, fingerprint, by or user()), type(None))

    def remove(self, name: str, *, by: str | None = None) -> None:
        """Stop accepting a member's certificate."""
        self._ask(requests.Remove(name, by or user()), type(None))

    def _ask(self, request: requests.Request, answer: type[T]) -> T:
        with socket.socket(socket.AF_UNIX) as connection:
            try:
                with self.folder.sockets() as sockets:
                    connection.connect(str(sockets / CONTROL))
                connection.sendall(framed(_encoded(request)))
                with connection.makefile("rb") as incoming:
                    reply = msgspec.msgpack.decode(
                        incoming.read()[LENGTH_BYTES:], type=requests.Reply
                    )
            except PermissionError:
                raise self._not_ours() from None
            except (FileNotFoundError, NotADirectoryError, ConnectionError, msgspec.DecodeError):
                raise self._not_running() from None
        if reply.error:
            raise InputError(reply.error) if reply.bad_input else RunError(reply.error)
        return msgspec.convert(reply.answer, answer)

    def _records(self) -> closing[Records]:
        if not self.folder.records.is_file():
            raise self._not_running()
        if not os.access(self.folder.records, os.W_OK):
            raise self._not_ours()
        return closing(Records(self.folder.records))

    def _not_running(self) -> NotRunning:
        return NotRunning(f"No site is running in {self.folder.path}. Start it with hanse site.")

    def _not_ours(self) -> InputError:
        return InputError(f"Only its owner may use the site in {self.folder.path}.")


def _encoded(request: requests.Request) -> bytes:
    try:
        content = msgspec.msgpack.encode(request)
    except (TypeError, OverflowError, UnicodeEncodeError) as error:
        raise InputError(f"That cannot be sent to a site: {error}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"The job is larger than the limit of {documents.MAX_BYTES // 1024} KiB.")
    return content


def user() -> str:
    """Name whoever runs this process, for the log."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user that has no name.
        return f"user {os.getuid()}"
