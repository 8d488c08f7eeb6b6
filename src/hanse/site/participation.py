"""One job at one site: its review, the decision on it, and the process that plays it."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import msgspec

from hanse.core.documents import SWEEP
from hanse.site.approval import Request, Verdict
from hanse.site.context import SiteContext
from hanse.site.records import OwnState
from hanse.site.relay import messages
from hanse.site.relay.messages import MOST_NOTE_LENGTH
from hanse.site.relay.tunnels import Tunnels
from hanse.site.submission import Signed
from hanse.site.tasks import messages as tasks
from hanse.site.tasks.launcher import Process
from hanse.site.views import Decision, Progress, Status

MOST_SETBACKS = 10
"""A job fails once this many attempts in a row were cut short here, with no step made."""
_GRACE_SECONDS = 5
"""When a job ends elsewhere, its process here has this long to record how it ended."""
_ALERT_SECONDS = 60
"""For this long after any news of a job, it counts as about to start."""
_CUT_OFF = tasks.Failed("A connection to another party was lost.", is_passing=True)


class Participation:
    """Follows a job that has not ended, and plays this site's part in it if it has one."""

    def __init__(
        self,
        context: SiteContext,
        signed: Signed,
        state: OwnState,
        changed: Callable[["Participation"], None],
    ) -> None:
        self.id = signed.id
        self.signed = signed
        self.submission = signed.read()
        self.state = state
        self.is_party = context.name in self.submission.parties
        self.tunnels: Tunnels | None = None
        self._context = context
        self._changed = changed
        self._work: asyncio.Task[None] | None = None
        self._process: Process | None = None
        self._progress: Progress | None = None
        self._heard_at = time.monotonic()
        if state.part == "running":
            state.part = "interrupted"

    @property
    def may_start_soon(self) -> bool:
        """Whether there has lately been news of the job. One with no news may wait for days."""
        return self.is_party and time.monotonic() - self._heard_at < _ALERT_SECONDS

    def report(self) -> messages.Report:
        """Give all that the coordinator is told of this site's part."""
        state = self.state
        unaccepted = self._context.members.unaccepted(self.submission.parties)
        return messages.Report(
            self.id, state.part, state.played, state.note, unaccepted, self._progress
        )

    def review(self, turns: asyncio.Semaphore) -> None:
        """Have the job reviewed, unless that is done. It waits for one of the `turns`."""
        if self.is_party and self.state.part in ("reviewing", "asking"):
            self.state.part = "reviewing"
            self._work = self._context.spawn(self._review(turns))

    def take(self, verdict: Verdict) -> None:
        """Record what the rules or a person have decided."""
        state = self.state
        if verdict.status == "waiting":
            state.part = "asking"
            self._save()
            return
        by = verdict.by or ""
        reason = " ".join(verdict.reasons)
        state.part = verdict.status
        state.note = verdict.told[:MOST_NOTE_LENGTH]
        state.decision = Decision(verdict.status == "approved", by, time.time(), reason)
        self._save(verdict.status, by, reason or f"Fingerprint {self.signed.fingerprint}.")

    def follow(self, update: messages.Update) -> None:
        """Take up the coordinator's news, and start or stop the process to match."""
        state = self.state
        self._heard_at = time.monotonic()
        state.detail = update.detail
        state.parties = update.parties
        state.progress = update.progress
        if update.status not in ("waiting", "running"):
            self.end(update.status, update.detail)
            return
        state.status = update.status
        state.attempt = update.attempt
        if update.status == "waiting" or update.attempt != state.played:
            self.pause()
        is_due = update.status == "running" and update.attempt > state.played
        if not state.delivered:
            state.delivered = True
            self._save()
        if is_due and self.is_party and state.part in ("approved", "interrupted", "finished"):
            self._start(update.attempt)

    def pause(self) -> None:
        """Stop the process at once. The next attempt resumes it."""
        if self.state.part == "running" and self._work:
            self._work.cancel()
            self.state.part = "interrupted"
            self._save("paused", "", "Another party, or the coordinator, was lost.")

    def end(self, status: Status, detail: str, by: str = "") -> None:
        """Record that the job has ended, for good."""
        state = self.state
        if status == "finished" and self.is_party and state.part != "finished":
            status = "failed"
            detail = "The coordinator ended the job before this site had."
        state.status = status
        state.detail = detail
        state.delivered = True
        self._context.approvals.withdraw(self.id)
        self._save(status, by, detail)
        if self._process and status != "failed":
            self._process.interrupt()
        if self._work and not self._work.done():
            grace = _GRACE_SECONDS if self._process else 0
            asyncio.get_running_loop().call_later(grace, self._work.cancel)
            # A review that is under way may yet reserve a part of the budget.
            self._work.add_done_callback(lambda _: self._context.approvals.withdraw(self.id))

    def _request(self) -> Request:
        submission = self.submission
        return Request(
            id=self.id,
            submitter=submission.submitter,
            party=self._context.name,
            job=submission.job,
            model=submission.predicts,
        )

    async def _review(self, turns: asyncio.Semaphore) -> None:
        context = self._context
        if refusal := self._fault_of_model():
            self.take(Verdict(status="rejected", by=context.name, reasons=[refusal], told=refusal))
            return
        local = str(context.local_file) if context.local_file else None
        task = tasks.Review(
            self._request(), self.submission.parties, local, str(context.folder.path)
        )
        async with turns:
            outcome = await context.launcher.do(task)
        if self.state.has_ended:
            return
        if isinstance(outcome, tasks.Done):
            self.take(msgspec.convert(outcome.answer, Verdict))
        else:
            self._fail(outcome)

    def _fault_of_model(self) -> str | None:
        """Say why a joint prediction cannot use the model that it names, if it cannot."""
        model = self.submission.predicts
        if not model:
            return None
        if found := self._context.records.jobs.get(model):
            signed, state = found
            trained = signed.read()
            is_played_sweep = SWEEP in trained.job and state.has_ended and state.played
            if not trained.predicts and (state.part == "finished" or is_played_sweep):
                return None
        return f"It has trained no model in job {model}."

    def _start(self, attempt: int) -> None:
        context = self._context
        state = self.state
        peers = [name for name in self.submission.parties if name != context.name]
        if context.members.unaccepted(peers):
            state.part = "interrupted"
            state.played = attempt
            self._save()
            return
        if self.submission.predicts and attempt > MOST_SETBACKS:
            # Each attempt could ask about other rows, so one approval covers only a few.
            told = f"{context.name} answers no more than {MOST_SETBACKS} attempts at a prediction."
            self._fail(tasks.Failed(told, told))
            return
        assert state.decision
        what = "resumed" if state.played else "started"
        state.part = "running"
        state.played = attempt
        self._save(what, state.decision.by, self.submission.name)
        self.tunnels = Tunnels(self.id, attempt, peers, context.sockets, context.dialler)
        accepted = context.members.accepted
        task = tasks.Play(
            request=self._request(),
            asks=self.submission.asks_of(context.name),
            name=self.submission.name,
            fingerprint=self.signed.fingerprint,
            local=str(context.local_file) if context.local_file else None,
            folder=str(context.folder.path),
            key=str(context.members.key_file),
            certificates={name: accepted[name].pem.decode() for name in self.submission.parties},
            listen=str(self.tunnels.listen),
            dial={peer: str(path) for peer, path in self.tunnels.dial.items()},
        )
        tunnels = self.tunnels
        self._work = context.spawn(self._play(task, tunnels))
        self._work.add_done_callback(lambda _: tunnels.close())

    async def _play(self, task: tasks.Play, tunnels: Tunnels) -> None:
        await tunnels.open()
        async with self._context.launcher.running(task, self._advance) as process:
            self._process = process
            tunnels.serve(process.is_sound)
            try:
                ends: list[asyncio.Future[Any]] = [process.outcome, tunnels.broken]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                if self.state.has_ended:
                    await process.outcome
            finally:
                self._process = None
            outcome = process.outcome.result() if process.outcome.done() else _CUT_OFF
            self._conclude(outcome)
            if process.outcome.done():
                await tunnels.drain(_GRACE_SECONDS)

    def _advance(self, progress: Progress) -> None:
        if progress != self._progress:
            self.state.setbacks = 0
        self._progress = progress
        self._changed(self)

    def _conclude(self, outcome: tasks.Outcome) -> None:
        state = self.state
        if isinstance(outcome, tasks.Done):
            state.part = "finished"
            self._save()
        elif not outcome.is_passing:
            self._fail(outcome)
        elif state.has_ended:
            state.part = "interrupted"
            self._save()
        elif state.setbacks + 1 < MOST_SETBACKS:
            state.setbacks += 1
            state.part = "interrupted"
            self._save("paused", "", outcome.error)
        else:
            told = f"{MOST_SETBACKS} attempts in a row were cut short at {self._context.name}."
            self._fail(tasks.Failed(f"{told} {outcome.error}", told))

    def _fail(self, failure: tasks.Failed) -> None:
        state = self.state
        state.part = "failed"
        state.error = failure.error
        state.note = failure.told[:MOST_NOTE_LENGTH]
        self._save("error", "", failure.error)

    def _save(self, what: str = "", by: str = "", text: str = "") -> None:
        """Write the state, with an entry for the log if there is one, and then pass it on."""
        records = self._context.records
        with records.changing():
            records.jobs.save(self.id, self.state)
            if what:
                records.note(self.id, what, by, text)
        self._changed(self)
