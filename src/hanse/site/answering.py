"""Answers the owner's requests, which come over the control socket."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from hanse.core.errors import HanseError, InputError, listing, suggestion
from hanse.core.settings import COORDINATOR
from hanse.site import requests, submission
from hanse.site.agent import REFUSED, Agent
from hanse.site.approval import Approvals
from hanse.site.context import SiteContext, read_local
from hanse.site.participation import Participation
from hanse.site.records import OwnState
from hanse.site.relay.streams import Broken, Stream
from hanse.site.submission import MOST_NAME_LENGTH, Signed, Submission
from hanse.site.tasks import messages as tasks
from hanse.site.views import JobView

_PATIENCE_SECONDS = 30
"""A request waits no longer than this for news, so that it ends even if its asker has left."""


class OwnerRequests:
    """Does what the owner asks of a running site."""

    def __init__(self, context: SiteContext, agent: Agent, renew: Callable[[], None]) -> None:
        self._context = context
        self._agent = agent
        self._renew = renew

    async def serve(self, stream: Stream) -> None:
        """Answer the one request of a connection."""
        with suppress(*Broken):
            request = await stream.receive(requests.Request)
            try:
                reply = requests.Reply(await self._answer(request))
            except HanseError as error:
                reply = requests.Reply(error=str(error), bad_input=isinstance(error, InputError))
            await stream.send(reply)
        stream.close()

    async def _answer(self, request: requests.Request) -> Any:
        context = self._context
        match request:
            case requests.ListJobs(str(id)):
                case = context.approvals.case(id)
                review = msgspec.to_builtins(case) if case else None
                return [msgspec.structs.replace(self._view(id), review=review)]
            case requests.ListJobs():
                return [self._view_of(*job) for job in context.records.jobs.all()]
            case requests.AwaitChange(id, detail, needs_approval):
                await self._until(lambda: self._view(id).standing != (detail, needs_approval))
                return self._view(id)
            case requests.ListMembers():
                return context.members.views()
            case requests.ListBudgets():
                return self._approvals().budgets()
            case requests.EndRanges(id, by):
                self._view(id)  # This refuses an unknown id.
                context.approvals.end_ranges(id)
                with context.records.changing():
                    context.records.note(id, "narrowed", by, "Its approval covers no further jobs.")
            case requests.Submit():
                return await self._submit(request)
            case requests.Decide():
                await self._decide(request)
            case requests.Check(id):
                await self._check(id)
            case requests.Cancel(id, by):
                self._agent.cancel(self._open_part(id), by)
            case requests.Accept(name, fingerprint, by):
                context.members.accept(name, fingerprint, by)
                self._renew()
            case requests.Remove(name, by):
                context.members.remove(name, by)
                self._renew()
        return None

    async def _submit(self, request: requests.Submit) -> str:
        context = self._context
        members = context.members
        context.records.jobs.check_room(context.name, context.local.site)
        if request.predicts and not self._view(request.predicts).has_models:
            raise InputError(f"Job {request.predicts} has not finished, and so has no model.")
        task = tasks.Parse(request.job, bool(request.predicts), request.asks)
        outcome = await context.launcher.do(task)
        if isinstance(outcome, tasks.Failed):
            raise InputError(outcome.error)
        known = members.accepted | members.offered
        for name in outcome.answer:
            if name not in known:
                raise InputError(
                    f"The federation has no member {name!r}. {suggestion(name, known)}"
                )
        context.records.jobs.check_room(
            context.name, context.local.site
        )  # Others may have come meanwhile.
        unsigned = Submission(
            name=request.name[:MOST_NAME_LENGTH],
            job=request.job,
            parties=outcome.answer,
            predicts=request.predicts,
            asks=request.asks,
            submitter=context.name,
            certificate=members.own.fingerprint,
            coordinator=members.accepted[COORDINATOR].fingerprint,
            time=time.time(),
            nonce=secrets.token_bytes(16),
        )
        part = self._agent.submit(submission.sign(unsigned, members.key), request.by)
        await self._until(lambda: part.state.delivered or self._agent.trouble is not None)
        if part.state.detail.startswith(REFUSED):
            raise InputError(part.state.detail)
        return part.id

    async def _decide(self, request: requests.Decide) -> None:
        id = request.id
        part = await self._reviewed(id)
        decision = part.state.decision
        if decision and decision.approved and not request.approved:
            raise InputError(f"Job {id} has been approved here, by {decision.by}. Cancel it.")
        # A person may give the submission's fingerprint, which is checked here, or the review's.
        seen = None if request.fingerprint == part.signed.fingerprint else request.fingerprint
        if decision and decision.approved and not (seen or request.ranges):
            return
        approvals = self._approvals()
        if request.approved:
            verdict = approvals.approve(id, request.by, seen, request.ranges)
        else:
            verdict = approvals.reject(id, request.by, request.reason)
        part.take(verdict)
        if request.ranges:
            self._apply_rules_again(approvals)
        if request.approved and verdict.status != "approved":
            raise InputError(" ".join(verdict.reasons))

    async def _check(self, id: str) -> None:
        part = await self._reviewed(id)
        if part.state.decision:
            raise InputError(f"Job {id} has been decided here, by {part.state.decision.by}.")
        self._approvals()  # A slip in the local file is refused now, and does not fail the job.
        self._agent.review(part)
        await self._await_review(part)

    async def _reviewed(self, id: str) -> Participation:
        """Give this site's part in an open job, once its review is done."""
        part = self._open_part(id)
        if not part.is_party:
            raise InputError(f"This site has no part in job {id}, and so nothing to decide.")
        await self._await_review(part)
        return self._open_part(id)

    async def _await_review(self, part: Participation) -> None:
        while part.state.part == "reviewing" and not part.state.has_ended:
            await self._agent.news.wait()

    def _approvals(self) -> Approvals:
        """Give the site's decisions under its policy as that is now."""
        return Approvals(self._context.folder.path, *read_local(self._context.local_file))

    def _apply_rules_again(self, approvals: Approvals) -> None:
        """Let an approval of ranges cover the jobs that are waiting already."""
        for part in list(self._agent.parts.values()):
            case = approvals.case(part.id) if part.state.part == "asking" else None
            if case:
                part.take(approvals.consider(case.review))

    async def _until(self, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while not condition():
                    await self._agent.news.wait()

    def _open_part(self, id: str) -> Participation:
        if id not in self._agent.parts:
            raise InputError(f"Job {id} has ended. {self._view(id).detail}")
        return self._agent.parts[id]

    def _view(self, id: str) -> JobView:
        part = self._agent.parts.get(id)
        found = (part.signed, part.state) if part else self._context.records.jobs.get(id)
        if not found:
            raise InputError(f"This site knows no job {listing([id])}. hanse jobs lists them.")
        return self._view_of(id, *found)

    def _view_of(self, id: str, signed: Signed, state: OwnState) -> JobView:
        context = self._context
        if id in self._agent.parts:
            state = self._agent.parts[id].state
        trouble = self._agent.trouble
        return state.view(
            signed, context.name, context.folder, trouble and f"the coordinator: {trouble}"
        )
