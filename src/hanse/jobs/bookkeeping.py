"""A run's ledger, as roles use it. The leader keeps it, and every other party has a copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from hanse.disclosure import Fact
from hanse.events import Booked, Credited, Event, Spent, Stepped, read_events
from hanse.incentives import money
from hanse.kind import EVENTS, Job, RoleContext
from hanse.ledger.copy import Copy
from hanse.ledger.entries import Line, PrivacySpent
from hanse.ledger.inline import InlineKeeper
from hanse.ledger.keeper import Keeper
from hanse.ledger.keeping import Post
from hanse.net.channel import Lost
from hanse.outputs import Outputs

KEPT = Fact("For the ledger: signatures, and models' hashes.", ("Countersigned", "Enrolled"))
"""A disclosure lists this among what the leader learns."""
COPIED = Fact("The ledger: who took part in each step, and models' hashes.", ("Enrol", "Post"))
"""A disclosure lists this among what every other party learns."""


def keeper(context: RoleContext, job: Job) -> Keeper:
    """Open the leader's ledger, which may be no shorter than when it was last closed."""
    closing = last_closing(context.folder)
    least = closing.entries if closing else 0
    kind = InlineKeeper if context.is_inline else Keeper
    return kind(context.folder, context.identity, context.channels, job.payment_budget(), least)


def copy(context: RoleContext, job: Job) -> Copy:
    """Open the copy of a party that does not lead."""
    leader = context.channels[next(iter(job.contacts()))]
    own_model = partial(model_hash, context)
    return Copy(context.folder, context.identity, leader, job.payment_budget(), own_model)


def last_closing(folder: Path) -> Booked | None:
    """Give the event of the ledger's last closing, as the party has recorded it."""
    closings = list(read_events(folder / EVENTS, Booked))
    return closings[-1] if closings else None


def model_hash(context: RoleContext) -> str | None:
    """Give the hash of the party's model file, if it has written one."""
    return Outputs(context.folder).model()


def pay_shares(keeper: Keeper, step: int, credited: Credited) -> None:
    """Share the run's budget out by Shapley value.

    A run that is taken further shares the same budget out anew, and enters the differences.
    """
    state = keeper.state
    values = {
        name: 0.0 if name in state.forfeited else credit.value
        for name, credit in credited.parties.items()
    }
    shares = money.share_out(float(state.terms.budget.run_budget), values)
    lines = [
        Line(party=name, pay=pay - state.owed[name])
        for name, pay in shares.items()
        if pay != state.owed[name]
    ]
    if lines:
        keeper.enter("shares", step, lines)


def announce(context: RoleContext, ledger: Keeper | Copy) -> None:
    """Emit the ledger's head and what each party is owed, if the ledger is closed."""
    state = ledger.state
    if state.closed and state.head:
        lines = state.last.lines if state.terms.budget.pays else []
        owed = {line.party: float(line.pay) for line in lines}
        context.emit(Booked(len(state.hashes), state.head, owed))


def countersign(context: RoleContext, ledger: Copy, post: Post) -> None:
    """Answer a post of a leader that uses `kept`, and announce the ledger once it is complete."""
    ledger.answer(post)
    if ledger.complete:
        announce(context, ledger)


@contextmanager
def kept(context: RoleContext, job: Job) -> Iterator[RoleContext]:
    """Keep the ledger for a leader that needs every party to the end.

    This yields a context that also enters each step that is emitted to it. The other parties
    countersign all of those at once, when the ledger is closed.
    """
    ledger = keeper(context, job)
    me = context.identity.name
    step = max(ledger.state.turns[me], default=0)
    spent: Spent | None = None

    def emit(event: Event) -> None:
        nonlocal step, spent
        context.emit(event)
        if isinstance(event, Spent):
            spent = event
        elif isinstance(event, Stepped):
            step = event.step
            names = [me, *context.channels] if event.parties > 1 else [me]
            lines = [Line(party=name) for name in names]
            ledger.enter("step", step, lines, spent=privacy_spent(spent))
        elif isinstance(event, Credited):
            pay_shares(ledger, step, event)

    yield replace(context, emit=emit)
    others = list(context.channels)
    complete = ledger.close(step, others, model_hash(context), spent=privacy_spent(spent))
    if complete != set(others):
        raise Lost("A party left before the ledger was closed.")
    announce(context, ledger)


@contextmanager
def copied(context: RoleContext, job: Job) -> Iterator[None]:
    """Keep the copy of a party whose leader uses `kept`, and wait for the closing at the end."""
    ledger = copy(context, job)
    yield
    ledger.await_closing()
    announce(context, ledger)


def privacy_spent(spent: Spent | None) -> PrivacySpent | None:
    """Give a spent budget as the ledger writes it."""
    if not spent:
        return None
    return PrivacySpent(epsilon=money.exact(spent.epsilon), delta=money.exact(spent.delta))
