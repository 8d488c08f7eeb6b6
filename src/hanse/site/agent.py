"""A site's side of its standing link: it takes in jobs, reports on them, and reconnects.

The coordinator is trusted with nothing but the order of work. A site checks each job's signature
itself, against certificates that its owner has accepted, and plays only what it has approved.
"""

import asyncio
import ctypes
import gc
from contextlib import suppress

from cryptography.x509 import DuplicateExtension, UnsupportedGeneralNameType

from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.net.certificates import Certificate
from hanse.site.context import SiteContext
from hanse.site.participation import Participation
from hanse.site.records import OwnState
from hanse.site.relay import messages
from hanse.site.relay.connecting import Unreachable
from hanse.site.relay.streams import Broken, SiteLink
from hanse.site.submission import Signed

REFUSED = "Refused by the coordinator."
_REVIEWS_AT_ONCE = 2
_CLOSING_SECONDS = 1
"""A job's tunnels have closed by this long after its end."""
_MOST_HELD = 1000
"""A site holds this many jobs of submitters whose certificates it has yet to accept."""
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2


class Agent:
    """Keeps a site's open jobs, and its link to the coordinator."""

    def __init__(self, context: SiteContext) -> None:
        self.parts: dict[str, Participation] = {}
        self.trouble: str | None = "it has not been reached yet"
        """This says why there is no link to the coordinator, or is `None` if there is one."""
        self.news = asyncio.Event()
        """This is set, and replaced, whenever anything changes."""
        self._context = context
        self._link: SiteLink | None = None
        self._offered: set[str] = set()
        self._held: dict[str, messages.Offer] = {}
        self._reviews = asyncio.Semaphore(_REVIEWS_AT_ONCE)
        for _, signed, state in list(context.records.jobs.all(only_open=True)):
            state.status = "waiting"
            self._open(signed, state)

    async def stay_connected(self) -> None:
        """Keep a link to the coordinator, until cancelled."""
        context = self._context
        pause = _FIRST_PAUSE_SECONDS
        while True:
            greeting = messages.Attend(context.local.site.running, list(self.parts))
            try:
                await self._attend(SiteLink(await context.dialler.open(greeting)))
            except Unreachable as error:
                self.trouble = str(error)
                if context.name != COORDINATOR:
                    where = f"the coordinator at {context.members.address}"
                    context.records.warn(f"Cannot reach {where}: {error}.")
            except Broken:
                if self.trouble is None:  # The link was good until now, so try again soon.
                    pause = _FIRST_PAUSE_SECONDS
                self.trouble = "the connection was lost"
            self._announce()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def reconnect(self) -> None:
        if self._link:
            self._link.close()

    def submit(self, signed: Signed, by: str) -> Participation:
        """Record a job of this site's own, and send it as soon as there is a link."""
        part = self._add(signed, OwnState(delivered=False), "submitted", by)
        if self.trouble is None:
            self._send(messages.Submit(signed))
        return part

    def review(self, part: Participation) -> None:
        """Have a job that is undecided here reviewed, as soon as it is that job's turn."""
        part.review(self._reviews)

    def cancel(self, part: Participation, by: str) -> None:
        self._send(messages.Cancel(part.id))
        part.end("cancelled", f"Cancelled by {self._context.name}.", by)

    def reconsider(self) -> None:
        """Go on with whatever has waited for a certificate."""
        held, self._held = self._held, {}
        for offer in held.values():
            self._take_offer(offer)
        for part in list(self.parts.values()):
            members = self._context.members
            if part.state.part == "running" and members.unaccepted(part.submission.parties):
                part.pause()
            self._changed(part)
        for member in self._context.members.views():
            if member.warning:
                self._context.records.warn(member.warning)

    async def _attend(self, link: SiteLink) -> None:
        self._link = link
        try:
            while True:
                self._hear(await link.receive(messages.FromCoordinator))
                self._announce()
        finally:
            link.close()
            self._link = None
            self._offered.clear()
            self._held.clear()
            self._context.members.present = ()
            for part in list(self.parts.values()):
                part.pause()
                part.state.status = "waiting"

    def _hear(self, message: messages.FromCoordinator) -> None:
        members = self._context.members
        match message:
            case messages.Occupied():
                raise Unreachable(f"another site is connected there as {members.name}")
            case messages.Roster(certificates):
                members.offered = _loaded(certificates)
                self.reconsider()
            case messages.Presence(present):
                members.present = present
            case messages.Offer():
                self._take_offer(message)
            case messages.Update():
                self._take_update(message)
            case messages.UpToDate():
                self._catch_up()
            case messages.Refused(id, reason):
                if (part := self.parts.get(id)) and not part.state.delivered:
                    part.end("rejected", f"{REFUSED} {reason}")
            case messages.Ring(id, attempt, token):
                tunnels = self.parts[id].tunnels if id in self.parts else None
                if tunnels and tunnels.attempt == attempt:
                    tunnels.answer(token)

    def _take_offer(self, offer: messages.Offer) -> None:
        """Check a job that the coordinator passes on, and say how our part in it stands."""
        id, signed = offer.id, offer.signed
        try:
            known = self._context.records.jobs.get(id)
            if signed.id != id or (known and known[0].body != signed.body):
                raise InputError("The job was altered after it was signed.")
            if id in self.parts:
                self._offered.add(id)
                self._changed(self.parts[id])
            elif known:
                self._send(_last_word(id, known[1]))
            else:
                self._take_new(offer)
        except InputError as error:
            self._context.records.warn(f"Refused a job that the coordinator passed on. {error}")
            self._send(
                messages.Report(id, "rejected", note=str(error)[: messages.MOST_NOTE_LENGTH])
            )
            if id in self.parts:
                self.parts[id].end("rejected", f"Refused by {self._context.name}. {error}")

    def _take_new(self, offer: messages.Offer) -> None:
        context = self._context
        members = context.members
        claimed = offer.signed.read()
        submitter = claimed.submitter
        if members.unaccepted([submitter]):
            if submitter not in members.offered or len(self._held) >= _MOST_HELD:
                raise InputError(f"This site has accepted no certificate of {submitter}.")
            self._held[offer.id] = offer
            self._send(messages.Report(offer.id, "unseen", unaccepted=[submitter]))
            return
        offer.signed.verify(members.accepted[submitter], members.accepted[COORDINATOR])
        if context.name not in (COORDINATOR, submitter, *claimed.parties):
            raise InputError("This site has no part in the job.")
        context.records.jobs.check_room(submitter, context.local.site)
        self._offered.add(offer.id)
        self._changed(self._add(offer.signed, OwnState(), "received", submitter))

    def _take_update(self, update: messages.Update) -> None:
        if part := self.parts.get(update.id):
            part.follow(update)
        elif update.status not in ("waiting", "running"):
            self._held.pop(update.id, None)

    def _catch_up(self) -> None:
        """Send what was submitted while there was no link, and end what the coordinator lacks."""
        self.trouble = None
        with self._context.records.changing():
            self._context.records.note(None, "connected", "", self._context.members.address)
        for part in list(self.parts.values()):
            if not part.state.delivered:
                self._send(messages.Submit(part.signed))
            elif part.id not in self._offered:
                part.end("failed", "The coordinator has no record of this job.")

    def _add(self, signed: Signed, state: OwnState, what: str, by: str) -> Participation:
        submission = signed.read()
        state.parties = dict.fromkeys(submission.parties, "unseen")
        state.detail = "Waiting for its parties to check the job."
        records = self._context.records
        with records.changing():
            records.jobs.add(signed, submission.submitter, state)
            records.note(signed.id, what, by, submission.name)
        return self._open(signed, state)

    def _open(self, signed: Signed, state: OwnState) -> Participation:
        part = self.parts[signed.id] = Participation(self._context, signed, state, self._changed)
        self.review(part)
        return part

    def _changed(self, part: Participation) -> None:
        if part.state.has_ended:
            self._forget(part)
        elif part.is_party and part.id in self._offered:
            self._send(part.report())
        self._announce()

    def _forget(self, part: Participation) -> None:
        """Let go of a job that has ended, and then of the memory of its tunnels."""
        self._offered.discard(part.id)
        if self.parts.pop(part.id, None):
            asyncio.get_running_loop().call_later(_CLOSING_SECONDS, _return_memory)

    def _announce(self) -> None:
        """Wake all that wait for `news`."""
        self.news.set()
        self.news = asyncio.Event()

    def _send(self, message: messages.FromSite) -> None:
        if self._link:
            self._link.send(message)


def _return_memory() -> None:
    """Hand the buffers of closed TLS connections back to the operating system.

    Each connection is a cycle of references, and glibc keeps the gaps that its buffers leave.
    """
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _last_word(id: str, state: OwnState) -> messages.FromSite:
    """Answer the offer of a job that has ended here. It never runs again."""
    if state.status == "cancelled":
        return messages.Cancel(id)
    return messages.Report(id, "rejected", state.played, "The job has ended there already.")


def _loaded(pems: dict[str, bytes]) -> dict[str, Certificate]:
    """Read the certificates that the coordinator offers, less any that no member could use."""
    found = {}
    for name, pem in pems.items():
        with suppress(InputError, ValueError, DuplicateExtension, UnsupportedGeneralNameType):
            certificate = Certificate.load(pem, name)
            if name != COORDINATOR and certificate.can_listen:
                found[name] = certificate
    return found
