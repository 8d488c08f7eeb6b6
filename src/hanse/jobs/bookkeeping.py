"""A run's ledger, as roles use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from hanse.disclosure import Fact
from hanse.events import Booked, Credited, Event, Spent, Stepped, read_events
from hanse.incentives import money
from hanse.kind import EVENTS, Job, RoleContext
from hanse.ledger.entries import Line, PrivacySpent
from hanse.ledger.keeping import Copy, Keeper
from hanse.net.channel import Lost
from hanse.outputs import Outputs

KEPT = Fact("For the ledger: signatures, and models' hashes.", ("Countersigned", "Enrolled"))
COPIED = Fact("The ledger: who took part in each step, and models' hashes.", ("Enrol", "Post"))


def keeper(site: RoleContext, job: Job) -> Keeper:
    closing = last_closing(site.folder)
    least = closing.entries if closing else 0
    return Keeper(site.folder, site.identity, site.channels, job.payment_budget(), least)


def last_closing(folder: Path) -> Booked | None:
    """How the party's events say that its ledger was last closed."""
    closings = read_events(folder / EVENTS, Booked)
    return closings[-1] if closings else None


def copy(site: RoleContext, job: Job) -> Copy:
    leader = site.channels[next(iter(job.contacts()))]
    return Copy(site.folder, site.identity, leader, job.payment_budget(), partial(model, site))


def model(site: RoleContext) -> str | None:
    return Outputs(site.folder).model()


def pay_shares(keeper: Keeper, step: int, credited: Credited) -> None:
    """A run that is taken further shares the same budget out anew, and enters the differences."""
    book = keeper.state
    values = {n: one.value * (n not in book.forfeited) for n, one in credited.parties.items()}
    shares = money.share_out(float(book.terms.budget.run_budget), values).items()
    if lines := [Line(party=n, pay=pay - book.owed[n]) for n, pay in shares if pay != book.owed[n]]:
        keeper.enter("shares", step, lines)


def announce(site: RoleContext, ledger: Keeper | Copy) -> None:
    book = ledger.state
    if book.closed and book.head:
        owed = {line.party: float(line.pay) for line in book.last.lines if book.terms.budget.pays}
        site.emit(Booked(len(book.hashes), book.head, owed))


@contextmanager
def kept(site: RoleContext, job: Job) -> Iterator[RoleContext]:
    """For a leader that needs every party to the end. What it emits to the site is entered, and
    the others vouch for all of that at the closing."""
    ledger, me = keeper(site, job), site.identity.name
    step = max(ledger.state.turns[me], default=0)
    spent: Spent | None = None

    def emit(event: Event) -> None:
        nonlocal step, spent
        site.emit(event)
        if isinstance(event, Spent):
            spent = event
        elif isinstance(event, Stepped):
            step, names = event.step, [me, *site.channels] if event.parties > 1 else [me]
            ledger.enter("step", step, [Line(party=name) for name in names], spent=privacy(spent))
        elif isinstance(event, Credited):
            pay_shares(ledger, step, event)

    yield replace(site, emit=emit)
    told = ledger.close(step, list(site.channels), model(site), spent=privacy(spent))
    if told != site.channels.keys():
        raise Lost("A party left before the ledger was closed.")
    announce(site, ledger)


@contextmanager
def copied(site: RoleContext, job: Job) -> Iterator[None]:
    ledger = copy(site, job)
    yield
    ledger.await_closing()
    announce(site, ledger)


def privacy(spent: Spent | None) -> PrivacySpent | None:
    if not spent:
        return None
    return PrivacySpent(epsilon=money.exact(spent.epsilon), delta=money.exact(spent.delta))
